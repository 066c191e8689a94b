/* The kernel actor: it does a segment's steps in order.
 *
 * Receives: one message along each incoming arrow, and starts when all have come; its own `resume`,
 *           after it has yielded; and `batch.done`, when a device has run what it queued.
 * Sends:    one message along each outgoing arrow when it has finished, even if the run has failed.
 *           Several arrows begin parallel paths. */
#include "actors/run/device_queue.h"
#include "actors/run/tracing.h"
#include "base/float_env.h"

/* Returns how many brief steps it counts as. */
static size_t take_step(trp_frame_actor *actor, const trp_step *step)
{
    trp_frame *frame = actor->frame;
    if (frame->plan->weight_rows != TRP_NO_SLOT)
        trp_fetch_later_steps(actor, actor->next_step);
    actor->next_step++;
    if (step->kind != TRP_NODE_LOOP)
        trp_do_step(actor, step);
    else if (trp_end_trip(frame, &frame->plan->actors.items[step->to]))
        actor->next_step = 0;
    return !step->kernel || frame->sizing->kernels[step->kernel->index].is_brief ? 1
                                                                                 : TRP_BRIEF_STEPS;
}

/* False if the actor is to be resumed later. */
static bool take_steps(trp_runtime *runtime, trp_frame_actor *actor, size_t *taken)
{
    trp_frame *frame = actor->frame;
    const trp_steps steps = actor->plan->steps[0];
    for (size_t looked = 0; actor->next_step < steps.count;) {
        const trp_step *step = &steps.items[actor->next_step];
        const bool looks = *taken - looked >= TRP_BRIEF_STEPS;
        if ((looks ? trp_frame_must_stop(frame) : trp_frame_has_failed(frame)) ||
            (actor->batch.state && trp_ends_batch(frame, step)))
            break;
        /* A loop may be endless, so it goes through the scheduler even if no other work waits. */
        bool yields = step->kind == TRP_NODE_LOOP && *taken >= TRP_BRIEF_STEPS;
        if (step->kernel && looks) {
            looked = *taken;
            yields = trp_should_yield(runtime);
        }
        if (yields)
            return false;
        *taken += take_step(actor, step);
    }
    return true;
}

static int32_t run_segment(trp_frame_actor *actor, uint32_t port, size_t *steps)
{
    (void)port;
    trp_frame *frame = actor->frame;
    trp_runtime *runtime = frame->engine->runtime;
    trp_begin_profiled_work(runtime, &frame->sizing->work_profiles[actor - frame->actors]);
    bool finished = take_steps(runtime, actor, steps);
    trp_end_profiled_work(finished && frame->status == TRP_OK);
    if (!finished)
        return TRP_YIELD;
    if (actor->batch.state)
        return TRP_RUN_BATCH;
    actor->next_step = 0;
    return actor->plan->arrow_count == 1 ? 0 : TRP_FIRE_ALL;
}

const trp_frame_behavior trp_kernel_actor = {
    {trp_frame_receive, .kind = "kernel", .name = trp_frame_actor_name}, run_segment};

/* The same work for a tiny run, for which a message would cost as much. */
trp_status trp_frame_run_here(trp_frame *frame, trp_run *run)
{
    TRP_USE_DEFAULT_FLOAT_ENV;
    frame->run = run;
    frame->claim.counted = false;
    if (trp_frame_set_up(frame)) {
        trp_frame_scope launches;
        trp_begin_launches(&launches, frame, false);
        trp_begin_profiled_work(frame->engine->runtime, frame->sizing->work_profiles);
        TRP_EACH (step, frame->actors->plan->steps[0])
            if (!trp_frame_must_stop(frame))
                trp_do_step(frame->actors, step);
        trp_end_profiled_work(frame->status == TRP_OK);
        trp_end_part(&launches.part);
    }
    trp_end_strings(frame);
    trp_trace_frame_resting(frame);
    trp_memory_rest(frame->engine->memory, &frame->block_set, true);
    return atomic_load_explicit(&frame->status, memory_order_relaxed);
}
