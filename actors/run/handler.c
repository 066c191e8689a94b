/* The handler that a frame's actors share.
 *
 * A message costs as much as a tiny launch. So an actor that fires one arrow, at an actor that
 * waits for no other, has that one act at once in the same handler. It is idle, since control
 * reaches it only along that arrow. */
#include "actors/run/device_queue.h"
#include "actors/run/tracing.h"
#include "base/float_env.h"

static bool joins_paths(const trp_plan_actor *plan)
{
    return plan->kind == TRP_ACTOR_KERNEL && plan->arrivals > 1;
}

void trp_find_successors(trp_frame_actor *actor)
{
    const trp_plan *plan = actor->frame->plan;
    /* A device's answer could come while the actor still acts. Only a mailbox makes it wait. */
    const int32_t count = plan->device ? 0 : TRP_MIN(actor->plan->arrow_count, 2);
    for (int32_t i = 0; i < count; i++) {
        const trp_arrow arrow = plan->arrows.items[actor->plan->first_arrow + i];
        if (arrow.to >= 0 && !joins_paths(&plan->actors.items[arrow.to]))
            actor->successors[i] =
                (struct trp_successor){&actor->frame->actors[arrow.to], arrow.port};
    }
}

/* Moves `*actor` on to the last that acted, and returns what that one asks for. */
static int32_t act_in_turn(trp_frame_actor **actor, uint32_t port)
{
    TRP_USE_DEFAULT_FLOAT_ENV;
    trp_frame *frame = (*actor)->frame;
    /* A trace shows every message. */
    const size_t most_steps = trp_tracing(frame->engine->runtime) ? 0 : TRP_BRIEF_STEPS;
    trp_frame_check_interruption(frame);
    trp_frame_scope launches;
    trp_begin_launches(&launches, frame, true);
    int32_t next;
    for (size_t steps = 0;;) {
        next = (*actor)->behavior->act(*actor, port, &steps);
        if (next < 0 || steps >= most_steps || !(*actor)->successors[next].actor)
            break;
        port = (*actor)->successors[next].port;
        *actor = (*actor)->successors[next].actor;
    }
    trp_end_part(&launches.part);
    return next;
}

void trp_frame_receive(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self;
    trp_frame_actor *actor = state;
    bool resumes = message == &actor->resume || message == &actor->batch.done.message;
    if (!resumes && joins_paths(actor->plan) && ++actor->arrived < actor->plan->arrivals)
        return;
    actor->arrived = 0;

    const int32_t next = act_in_turn(&actor, message->kind);
    if (next == TRP_YIELD)
        trp_send(runtime, actor->name, &actor->resume);
    else if (next == TRP_RUN_BATCH)
        trp_run_batch(actor);
    else if (next == TRP_FIRE_ALL)
        for (int32_t arrow = actor->plan->arrow_count; arrow-- > 0;)
            trp_fire(actor, arrow);
    else
        trp_fire(actor, next);
}
