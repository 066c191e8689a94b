/* Where a run writes its state's next values, and the zeros that they start from. */
#include "actors/run/state_values.h"

#include <string.h>

static trp_status take_zeros(trp_memory *memory, const trp_device *device, size_t size,
                             trp_memory_block **out, trp_error *error)
{
    trp_memory_block *zeros = trp_memory_take(memory, size);
    if (!zeros)
        return trp_fail_nomem(error);
    memset(zeros->data, 0, zeros->capacity);
    if (!device) {
        *out = zeros;
        return TRP_OK;
    }
    trp_status status = trp_new_device_block(device, zeros->capacity, zeros->data, out, error);
    trp_memory_give(zeros);
    return status;
}

trp_status trp_fill_with_zeros(trp_state_values *state, size_t index, int rank, const int64_t *dims,
                               const trp_device *device, trp_error *error)
{
    const trp_pair *pair = &state->pairing->pairs[index];
    size_t bytes;
    trp_memory_block *block = NULL;
    trp_status status = trp_check_elements(pair->stored, (size_t)rank, dims, &bytes, error);
    if (status != TRP_OK ||
        (status = trp_memory_check_limit(state->memory, bytes, error)) != TRP_OK ||
        (status = take_zeros(state->memory, pair->on_device ? device : NULL, bytes, &block, error)))
        return status;
    trp_memory_set_held(state->memory, block, block->capacity);
    trp_state_value *value = &state->items[index];
    value->tensor = (trp_tensor){pair->dtype, (size_t)rank, bytes / trp_dtype_size(pair->stored),
                                 .owner = state->pairing};
    memcpy(value->tensor.dims, dims, (size_t)rank * sizeof *dims);
    trp_set_value_block(value, block);
    return TRP_OK;
}

static trp_status grow_mapping(trp_frame *frame, trp_memory_block **block, size_t size,
                               trp_error *error)
{
    trp_memory *memory = frame->engine->memory;
    size_t capacity = trp_memory_capacity(size), before = *block ? (*block)->capacity : 0;
    trp_status status = trp_memory_charge(memory, &frame->claim, capacity - before, error);
    if (status != TRP_OK)
        return status;
    trp_memory_block *larger = trp_memory_map(memory, *block, capacity);
    if (!larger)
        return trp_fail(error, TRP_ERR_NOMEM, "out of memory: the state needs %zu bytes", size);
    *block = larger;
    return TRP_OK;
}

/* If it takes a new block, the plan's own copy of the past fills that. */
static trp_status make_room(trp_frame *frame, const trp_pair *pair, trp_state_value *value,
                            size_t size, trp_error *error)
{
    trp_memory_block *block = value->block;
    bool is_own = block->sharers == 0;
    if (is_own && size <= block->capacity)
        return TRP_OK;
    /* Doubling keeps the copies linear, and a mapping's spare pages cost nothing. But under a limit
     * they would count, so there the steps are those of the pool's sizes. */
    size_t room = pair->axis == TRP_NO_AXIS || frame->claim.counted ? size : 2 * size;
    if (is_own && block->is_mapped) {
        trp_status status = grow_mapping(frame, &block, room, error);
        trp_set_value_block(value, block);
        return status;
    }
    if (pair->on_device)
        return trp_reserve_on_device(frame->actors, &value->next_block, room, error);
    if (pair->axis != TRP_NO_AXIS && trp_memory_would_map(frame->engine->memory, room))
        return grow_mapping(frame, &value->next_block, room, error);
    return trp_frame_reserve(frame, &value->next_block, room, 0, error);
}

trp_status trp_place_next_value(trp_frame *frame, const trp_kernel *copy, trp_error *error)
{
    const trp_state_values *state = frame->run->state;
    const trp_access *past = copy->accesses, *present = past + 1;
    int32_t index = frame->plan->places.items[present->place].index;
    trp_state_value *value = &state->items[index];
    int64_t count = frame->slots[present->block_count];
    if (count < 0 || count > TRP_MAX_TENSOR_BYTES / present->element_size)
        return trp_fail(error, TRP_ERR_LIMIT, "a state of %lld elements is too large",
                        (long long)count);
    trp_status status = make_room(frame, &state->pairing->pairs[index], value,
                                  (size_t)(count * present->element_size), error);
    frame->addresses[past->place] = value->tensor.data;
    frame->addresses[present->place] =
        value->next_block ? trp_block_address(value->next_block) : value->tensor.data;
    return status;
}

static bool has_infinite_half(const char *bytes, size_t size)
{
    typedef int16_t halves __attribute__((vector_size(16)));
    halves found = {0}, some;
    for (; size >= sizeof some; size -= sizeof some, bytes += sizeof some) {
        memcpy(&some, bytes, sizeof some);
        found |= (some & 0x7fff) == 0x7c00;
    }
    halves rest = {0};
    memcpy(&rest, bytes, size);
    found |= (rest & 0x7fff) == 0x7c00;
    uint64_t words[2];
    memcpy(words, &found, sizeof words);
    return words[0] | words[1];
}

/* Of a value on the host, in float16: looks at what this run has written. */
static bool has_overflowed(const trp_state_value *value, size_t bytes)
{
    if (value->next_block)
        return has_infinite_half(value->next_block->data, bytes);
    const size_t old = TRP_MIN(value->tensor.count * sizeof(uint16_t), bytes);
    bool found = has_infinite_half(value->block->data + old, bytes - old);
    for (size_t at = value->undo_size; at > 0 && !found;) {
        const trp_undo_entry entry = trp_read_undo_entry(value, &at);
        found = has_infinite_half(entry.address, entry.size);
    }
    return found;
}

trp_status trp_deliver_to_state(trp_frame *frame, const trp_step *step, trp_error *error)
{
    const trp_state_values *state = frame->run->state;
    const trp_pair *pair = step->pair;
    trp_state_value *value = &state->items[pair - state->pairing->pairs];
    size_t rank = (size_t)step->count, bytes;
    const int64_t *dims = rank ? &frame->slots[step->sources] : NULL;
    trp_status status =
        trp_check_elements(pair->stored ? pair->stored : step->dtype, rank, dims, &bytes, error);
    if (status != TRP_OK || (bytes == 0 && pair->is_written_once))
        return status;

    const trp_place *place = &frame->plan->places.items[step->from.place];
    if (place->kind == TRP_PLACE_BLOCK) {
        trp_memory_block **block = &frame->blocks[place->index];
        /* It has no block if nothing was written. */
        status = place->on_device ? trp_reserve_on_device(frame->actors, block, 0, error)
                                  : trp_frame_reserve(frame, block, 0, 0, error);
        if (status != TRP_OK)
            return status;
        value->next_block = *block;
        *block = NULL;
    }
    if (pair->dtype == TRP_F32 && pair->stored == TRP_F16 && !pair->on_device &&
        has_overflowed(value, bytes))
        return trp_fail(error, TRP_ERR_RANGE,
                        "output %zu passes 65504, the most that a state holds at the precision "
                        "'fast'; load the model without it",
                        pair->output);
    trp_tensor *next = &value->next;
    next->dtype = step->dtype;
    next->rank = rank;
    next->count = bytes / (size_t)step->from.element_size;
    /* The step has them in memory's order. */
    for (int axis = 0; axis < step->count; axis++)
        next->dims[axis] = dims[axis == pair->axis ? 0 : axis + (axis < pair->axis)];
    const trp_tensor *past = frame->run->inputs[pair->input];
    next->has_given_length = past && pair->axis != TRP_NO_AXIS &&
                             past->dims[pair->axis] == next->dims[pair->axis] &&
                             (past != &value->tensor || past->has_given_length);
    return TRP_OK;
}
