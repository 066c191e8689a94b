/* Runs of one plan that take their steps together, so that each weight is read once for all. */
#pragma once

#include "actors/run/frame.h"

/* Past this many rows a product is bound by arithmetic, and more would only add to the wait. */
#define TRP_MOST_IN_LOCKSTEP 16
/* A run that multiplies more rows by the weights, such as a prompt, would hold up the others. */
#define TRP_MOST_ROWS_IN_LOCKSTEP 8

/* Zero it, and spawn trp_lockstep_actor with it. All its runs at one time must have one plan. */
typedef struct trp_lockstep {
    trp_actor name;
    atomic_size_t arriving; /* Messages from frames that it has not yet received. */
    trp_message resume;
    bool will_resume;
    trp_frame *waiting, **waiting_end;
    trp_frame *members[TRP_MOST_IN_LOCKSTEP];
    size_t member_count;
    trp_memory_block *room; /* For joined launches. */
} trp_lockstep;

/* ---- lockstep.c ---- */

extern const trp_behavior trp_lockstep_actor;

/* Of a frame that has been fitted. */
bool trp_suits_lockstep(const trp_frame *frame);

/* ---- joined_launch.c ---- */

/* Launches a product by weights once, on the rows of all these frames. False if it has not, and
 * each must launch its own. */
bool trp_launch_joined(trp_frame *const *frames, size_t count, const trp_kernel *kernel,
                       trp_memory_block **room);
