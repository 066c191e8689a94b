/* Recording runs, their memory and their branches. */
#include "actors/run/tracing.h"

#include <stdio.h>

static const char *owner_of(const trp_frame *frame)
{
    return frame->model_name ? frame->model_name : "eager";
}

const char *trp_frame_actor_name(void *state)
{
    trp_frame_actor *actor = state;
    if (!actor->title[0])
        snprintf(actor->title, sizeof actor->title, "%.32s %s %td", owner_of(actor->frame),
                 actor->behavior->base.kind, actor - actor->frame->actors);
    return actor->title;
}

void trp_trace_run_started(trp_frame *frame)
{
    trp_tracer *tracer = trp_tracing(frame->engine->runtime);
    /* An eager operator is no request of its own. */
    frame->run->traced = tracer && frame->model_name ? trp_new_run(tracer) : 0;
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
    for (size_t i = 0; i < frame->block_set.count; i++)
        if (frame->blocks[i])
            trp_trace_block_taken(frame->engine->runtime, frame->blocks[i], owner_of(frame),
                                  frame->run->traced, now);
}

void trp_trace_frame_resting(trp_frame *frame)
{
    if (!trp_tracing(frame->engine->runtime))
        return;
    for (size_t i = 0; i < frame->block_set.count; i++)
        if (frame->blocks[i])
            trp_trace_block_given(frame->blocks[i]);
}

void trp_trace_run_ended(trp_runtime *runtime, const char *model_name, const trp_run *run,
                         uint64_t now, trp_status status)
{
    trp_tracer *tracer = trp_tracing(runtime);
    if (!tracer)
        return;
    trp_event event = {TRP_EVENT_RUN, .run = run->traced ? run->traced : trp_new_run(tracer),
                       .began = run->called, .ended = now,
                       .request = {run->tag, status, run->traced_batch}};
    trp_record_run(runtime, &event, model_name);
}

void trp_trace_run_took(trp_frame *frame, trp_memory_block *block)
{
    if (trp_tracing(frame->engine->runtime))
        trp_trace_block_taken(frame->engine->runtime, block, owner_of(frame), frame->run->traced,
                              trp_recent_edge());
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
