/* Recording runs, their memory and their branches. */
#include "actors/model.h"
#include "actors/trace/hooks.h"

#include <stdio.h>

static const char *owner_of(const trp_frame *frame)
{
    return frame->model_name ? frame->model_name : "eager";
}

const char *trp_frame_actor_name(void *state)
{
    static const char *const kinds[] = {
        [TRP_ACTOR_KERNEL] = "kernel",
        [TRP_ACTOR_SWITCH] = "switch",
        [TRP_ACTOR_GATHER] = "gather",
        [TRP_ACTOR_LOOP] = "loop",
    };
    trp_frame_actor *actor = state;
    if (!actor->title[0])
        snprintf(actor->title, sizeof actor->title, "%.32s %s %td", owner_of(actor->frame),
                 kinds[actor->plan->kind], actor - actor->frame->actors);
    return actor->title;
}

void trp_trace_run_started(trp_frame *frame)
{
    trp_tracer *tracer = trp_tracing(frame->engine->runtime);
    /* An eager operator is no request of its own. */
    frame->run->traced = tracer && frame->model_name ? trp_new_run(tracer) : 0;
}

static void record_block(trp_runtime *runtime, const trp_memory_block *block, uint64_t total,
                         const trp_frame *taker, uint64_t now)
{
    trp_event *event =
        trp_open_event(runtime, taker ? TRP_EVENT_BLOCK_TAKEN : TRP_EVENT_BLOCK_GIVEN,
                       taker ? taker->run->traced : 0, now, now);
    if (!event)
        return;
    event->memory.id = block->traced;
    event->memory.bytes = block->capacity;
    event->memory.total = total;
    trp_close_event(runtime, event, taker ? owner_of(taker) : NULL);
}

static void record_taking(trp_tracer *tracer, const trp_frame *frame, trp_memory_block *block,
                          uint64_t now)
{
    block->traced_by = frame->engine->runtime;
    block->recording = atomic_load(&tracer->recording);
    block->traced = atomic_fetch_add_explicit(&tracer->blocks, 1, memory_order_relaxed);
    uint64_t total = atomic_fetch_add(&tracer->block_bytes, block->capacity) + block->capacity;
    record_block(block->traced_by, block, total, frame, now);
}

void trp_trace_run_admitted(trp_frame *frame)
{
    trp_tracer *tracer = trp_tracing(frame->engine->runtime);
    if (!tracer)
        return;
    uint64_t now = frame->run->began ? frame->run->began : trp_recent_edge();
    if (frame->claim.counted && frame->claim.waiting_since)
        trp_record(frame->engine->runtime,
                   &(trp_event){TRP_EVENT_MEMORY_WAIT, .run = frame->run->traced,
                                .began = frame->claim.waiting_since, .ended = trp_now(),
                                .memory.bytes = frame->claim.reserved},
                   NULL);
    for (size_t i = 0; i < frame->holding.count; i++)
        if (frame->blocks[i])
            record_taking(tracer, frame, frame->blocks[i], now);
}

void trp_trace_frame_resting(trp_frame *frame)
{
    if (!trp_tracing(frame->engine->runtime))
        return;
    for (size_t i = 0; i < frame->holding.count; i++)
        if (frame->blocks[i])
            trp_trace_block_given(frame->blocks[i]);
}

void trp_trace_run_ended(const trp_model *model, const trp_run *run, uint64_t now,
                         trp_status status)
{
    trp_tracer *tracer = trp_tracing(model->engine->runtime);
    if (!tracer)
        return;
    trp_event event = {TRP_EVENT_RUN, .run = run->traced ? run->traced : trp_new_run(tracer),
                       .began = run->called, .ended = now,
                       .request = {run->tag, status, run->traced_batch}};
    trp_record_run(model->engine->runtime, &event, model->name);
}

void trp_trace_block_taken(trp_frame *frame, trp_memory_block *block)
{
    trp_tracer *tracer = trp_tracing(frame->engine->runtime);
    if (tracer)
        record_taking(tracer, frame, block, trp_recent_edge());
}

void trp_trace_block_given(trp_memory_block *block)
{
    trp_runtime *runtime = block->traced_by;
    trp_tracer *tracer = runtime ? trp_tracing(runtime) : NULL;
    if (!tracer || block->recording != atomic_load(&tracer->recording))
        return;
    block->traced_by = NULL;
    uint64_t total = atomic_fetch_sub(&tracer->block_bytes, block->capacity) - block->capacity;
    record_block(runtime, block, total, NULL, trp_recent_edge());
}

void trp_trace_branch(trp_frame_actor *actor, bool then)
{
    trp_runtime *runtime = actor->frame->engine->runtime;
    if (!trp_tracing(runtime))
        return;
    trp_event event = {.run = actor->frame->run->traced,
                       .kind = then ? TRP_EVENT_THEN : TRP_EVENT_ELSE};
    trp_record_moment(runtime, event, trp_frame_actor_name(actor));
}
