/* Recording which blocks are in use. */
#include "actors/memory/memory.h"

#include "sched/tracing.h"

static void record(const trp_memory_block *block, trp_runtime *runtime, uint64_t total,
                   const char *taker, uint32_t run, uint64_t now)
{
    trp_event *event = trp_open_event(
        runtime, taker ? TRP_EVENT_BLOCK_TAKEN : TRP_EVENT_BLOCK_GIVEN, run, now, now);
    if (!event)
        return;
    event->memory.id = block->traced;
    event->memory.bytes = block->capacity;
    event->memory.total = total;
    trp_close_event(runtime, event, taker);
}

void trp_trace_block_taken(trp_runtime *runtime, trp_memory_block *block, const char *taker,
                           uint32_t run, uint64_t now)
{
    trp_tracer *tracer = trp_tracing(runtime);
    if (!tracer)
        return;
    block->traced_by = runtime;
    block->recording = atomic_load(&tracer->recording);
    block->traced = atomic_fetch_add_explicit(&tracer->blocks, 1, memory_order_relaxed);
    uint64_t total = atomic_fetch_add(&tracer->block_bytes, block->capacity) + block->capacity;
    record(block, runtime, total, taker, run, now);
}

void trp_trace_block_given(trp_memory_block *block)
{
    trp_runtime *runtime = block->traced_by;
    trp_tracer *tracer = runtime ? trp_tracing(runtime) : NULL;
    if (!tracer || block->recording != atomic_load(&tracer->recording))
        return;
    block->traced_by = NULL;
    uint64_t total = atomic_fetch_sub(&tracer->block_bytes, block->capacity) - block->capacity;
    record(block, runtime, total, NULL, 0, trp_recent_edge());
}
