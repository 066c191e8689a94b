/* The gather actor, which ends an If by forwarding the addresses and sizes of its results.
 *
 * Receives: one message, from the branch that was taken. Its port says which that was.
 * Sends:    one message to what follows the If. */
#include "actors/run/tracing.h"

static int32_t gather(trp_frame_actor *actor, uint32_t branch, size_t *steps)
{
    (void)steps;
    if (!trp_frame_has_failed(actor->frame))
        TRP_EACH (step, actor->plan->steps[branch])
            trp_do_step(actor, step);
    return 0;
}

const trp_frame_behavior trp_gather_actor = {
    {trp_frame_receive, .kind = "gather", .name = trp_frame_actor_name}, gather};
