/* The switch actor, which begins an If that data decides.
 *
 * Receives: one message, when the condition is known.
 * Sends:    arrow 1 to the `then` branch, or arrow 0 to the other. The untaken one gets nothing. */
#include "actors/run/tracing.h"

static int32_t choose(trp_frame_actor *actor, uint32_t port, size_t *steps)
{
    (void)port, (void)steps;
    int64_t *slots = actor->frame->slots;
    trp_shape_program_run(&actor->plan->symbols, slots);
    bool then = slots[actor->plan->condition] != 0;
    trp_trace_branch(actor, then);
    return then;
}

const trp_frame_behavior trp_switch_actor = {
    {trp_frame_receive, .kind = "switch", .name = trp_frame_actor_name}, choose};
