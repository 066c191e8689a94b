/* The memory that a run takes, and is charged for. */
#include "actors/run/frame.h"

#include "actors/run/tracing.h"

#include <string.h>

trp_status trp_frame_charge_scratch(trp_frame *frame, size_t bytes, trp_error *error)
{
    size_t before = frame->scratch_charged;
    while (before < bytes && !atomic_compare_exchange_weak(&frame->scratch_charged, &before, bytes))
        continue;
    return before < bytes
               ? trp_memory_charge(frame->engine->memory, &frame->claim, bytes - before, error)
               : TRP_OK;
}

trp_status trp_frame_enlarge(trp_frame *frame, trp_memory_block **block, size_t size, size_t kept,
                             trp_error *error)
{
    size_t held = *block ? (*block)->capacity : 0;
    trp_memory *memory = frame->engine->memory;
    /* Doubling keeps a loop's appends linear. */
    size = kept ? TRP_MAX(size, 2 * held) : size;
    trp_status status =
        trp_memory_charge(memory, &frame->claim, trp_memory_capacity(size) - held, error);
    if (status != TRP_OK)
        return status;
    /* The first is the workspace, and the last the arena. */
    bool is_brief = block == frame->blocks || block == &frame->blocks[frame->plan->block_count];
    trp_memory_block *larger = (is_brief ? trp_memory_borrow : trp_memory_take)(memory, size);
    if (!larger)
        return trp_fail(error, TRP_ERR_NOMEM, "out of memory: the run needs %zu more bytes", size);
    trp_trace_run_took(frame, larger);
    if (larger->capacity > TRP_MOST_KEPT)
        atomic_store_explicit(&frame->block_set.has_large, true, memory_order_relaxed);
    if (*block && kept)
        memcpy(larger->data, (*block)->data, kept);
    trp_memory_give(*block);
    *block = larger;
    return TRP_OK;
}
