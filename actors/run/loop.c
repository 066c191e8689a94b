/* The loop actor, for Loop and Scan.
 *
 * Receives: a message when the loop is reached, and one when each trip has ended.
 * Sends:    arrow 0 to the body for another trip, or arrow 1 to what follows the loop.
 *
 * A body of one segment goes round by itself, and sends only when its last trip has ended. */
#include "actors/run/device_queue.h"
#include "actors/run/tracing.h"

static void advance(trp_frame *frame, int32_t place)
{
    trp_memory_block **blocks = &frame->blocks[frame->plan->places.items[place].index];
    trp_memory_block *next = blocks[1];
    blocks[1] = blocks[0];
    frame->addresses[place] = trp_block_address(next);
    blocks[0] = next;
}

static bool goes_on(trp_frame *frame, const trp_plan_actor *loop)
{
    const int64_t *slots = frame->slots;
    return slots[loop->trip] < slots[loop->limit] && slots[loop->condition];
}

static bool begin_loop(trp_frame *frame, const trp_plan_actor *loop)
{
    trp_shape_program_run(&loop->symbols, frame->slots);
    frame->slots[loop->trip] = 0;
    TRP_EACH (place, loop->carried)
        frame->has_next[*place] = false;
    return goes_on(frame, loop);
}

bool trp_end_trip(trp_frame *frame, const trp_plan_actor *loop)
{
    frame->slots[loop->trip]++;
    TRP_EACH (place, loop->carried) {
        if (frame->has_next[*place])
            advance(frame, *place);
        frame->has_next[*place] = false;
    }
    return goes_on(frame, loop);
}

static int32_t iterate(trp_frame_actor *actor, uint32_t port, size_t *steps)
{
    trp_frame *frame = actor->frame;
    ++*steps;
    bool repeats = port != TRP_LAST_TRIP_ENDED &&
                   (port == TRP_TRIP_ENDED ? trp_end_trip : begin_loop)(frame, actor->plan);
    return repeats && !trp_frame_has_failed(frame) ? 0 : 1;
}

const trp_frame_behavior trp_loop_actor = {
    {trp_frame_receive, .kind = "loop", .name = trp_frame_actor_name}, iterate};
