/* The gather actor, which ends an If by forwarding the addresses and sizes of its results.
 *
 * Receives: one message, from the branch that was taken. Its `kind` says which that was.
 * Sends:    one message to what follows the If. */
#include "actors/run/tracing.h"

static void gather(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self;
    trp_frame_actor *actor = state;
    if (!trp_frame_must_stop(actor->frame))
        TRP_EACH (step, actor->plan->steps[message->kind])
            trp_do_step(actor, step);
    trp_fire(actor, 0);
}

const trp_behavior trp_gather_actor = {gather, .kind = "gather", .name = trp_frame_actor_name};
