/* Running on a device with memory of its own. Its launches are queued in a batch, which runs when
 * the host needs a result or the segment ends. The kernel actor hears of the end by a message. */
#pragma once

#include "actors/run/frame.h"

/* The data of a block that stands for a device's memory. */
typedef struct trp_device_block {
    const trp_device *device;
    void *address;
} trp_device_block;

/* The memory that a block stands for, on either side. NULL for no block. */
static inline char *trp_block_address(trp_memory_block *block)
{
    return !block           ? NULL
           : block->discard ? ((trp_device_block *)block->data)->address
                            : block->data;
}

/* As trp_frame_reserve, in the device's memory. The contents are not preserved. */
TRP_MUST_USE trp_status trp_reserve_on_device(trp_frame_actor *actor, trp_memory_block **block,
                                              size_t size, trp_error *error);

/* Opens the actor's batch at this step, unless it is open. */
TRP_MUST_USE trp_status trp_open_batch(trp_frame_actor *actor, const trp_step *step,
                                       trp_error *error);
/* Whether the open batch must run before this step. */
bool trp_ends_batch(const trp_frame *frame, const trp_step *step);
/* Runs the open batch off the workers, then sends the actor `batch.done`. */
void trp_run_batch(trp_frame_actor *actor);

/* A block that stands for the device's memory, and holds `contents` unless that is NULL. */
TRP_MUST_USE trp_status trp_new_device_block(const trp_device *device, size_t capacity,
                                             const void *contents, trp_memory_block **out,
                                             trp_error *error);
