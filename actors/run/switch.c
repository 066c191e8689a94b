/* The switch actor, which begins an If that data decides.
 *
 * Receives: one message, when the condition is known.
 * Sends:    arrow 1 to the `then` branch, or arrow 0 to the other. The untaken one gets nothing. */
#include "actors/run/tracing.h"

static void choose(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self, (void)message;
    const trp_frame_actor *actor = state;
    int64_t *slots = actor->frame->slots;
    trp_shape_program_run(&actor->plan->symbols, slots);
    bool then = slots[actor->plan->condition] != 0;
    trp_trace_branch(state, then);
    trp_fire(actor, then);
}

const trp_behavior trp_switch_actor = {choose, .kind = "switch", .name = trp_frame_actor_name};
