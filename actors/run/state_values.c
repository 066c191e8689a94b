#include "actors/run/state_values.h"

#include <string.h>

static void let_go(trp_memory *memory, trp_memory_block *block)
{
    if (!block || atomic_fetch_sub(&block->sharers, 1) > 0)
        return;
    block->sharers = 0;
    trp_memory_set_held(memory, block, 0);
    (block->is_mapped ? trp_memory_unmap : trp_memory_give)(block);
}

void trp_clear_values(trp_state_values *state)
{
    for (size_t i = 0; i < state->pairing->count; i++) {
        let_go(state->memory, state->items[i].block);
        state->items[i] = (trp_state_value){0};
    }
}

static void hold(trp_memory *memory, trp_memory_block *block)
{
    if (block && block->held != block->capacity)
        trp_memory_set_held(memory, block, block->capacity);
}

void trp_hold_state_values(trp_state_values *state)
{
    for (size_t i = 0; i < state->pairing->count; i++) {
        hold(state->memory, state->items[i].block);
        hold(state->memory, state->items[i].next_block);
    }
}

static void forget_run(trp_state_value *value)
{
    trp_memory_give(value->undo_log);
    value->undo_log = value->next_block = NULL;
    value->undo_size = 0;
    value->next.dtype = TRP_NO_DTYPE;
}

void trp_keep_next_values(trp_state_values *state)
{
    for (size_t i = 0; i < state->pairing->count; i++) {
        trp_state_value *value = &state->items[i];
        if (value->next.dtype) {
            trp_memory_block *block = value->next_block ? value->next_block : value->block;
            if (value->next_block)
                let_go(state->memory, value->block);
            hold(state->memory, block);
            value->tensor = value->next;
            value->tensor.owner = state->pairing;
            trp_set_value_block(value, block);
        }
        forget_run(value);
    }
}

static void restore_overwritten(trp_state_value *value)
{
    while (value->undo_size > 0) {
        const trp_undo_entry end = trp_read_undo_entry(value, &value->undo_size);
        memcpy(end.address, value->undo_log->data + value->undo_size, end.size);
    }
}

void trp_drop_next_values(trp_state_values *state)
{
    for (size_t i = 0; i < state->pairing->count; i++) {
        trp_state_value *value = &state->items[i];
        restore_overwritten(value);
        let_go(state->memory, value->next_block);
        forget_run(value);
    }
}
