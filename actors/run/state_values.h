/* What a state holds, and how a run replaces it.
 *
 * A run never changes what a state holds until it has succeeded: it appends past the end, or writes
 * to a new block, or notes what it overwrites. Clones share blocks, and a run that would write to a
 * shared one gets its own. */
#pragma once

#include "actors/run/device_queue.h"

typedef struct trp_state_value {
    /* Its dims are the model's, and its elements are in the pair's form. */
    trp_tensor tensor;
    trp_memory_block *block; /* NULL before the first run. */

    /* The run's. */
    trp_tensor next;              /* It has no dtype until it is delivered. */
    trp_memory_block *next_block; /* NULL if it lies in `block`. */
    trp_memory_block *undo_log;
    size_t undo_size;
} trp_state_value;

typedef struct trp_state_values {
    trp_memory *memory;
    const trp_pairing *pairing;
    trp_state_value *items; /* One for each pair. */
} trp_state_values;

/* In an undo log it follows the old bytes, so the log is read from its end. */
typedef struct trp_undo_entry {
    char *address;
    size_t size;
} trp_undo_entry;

static inline void trp_set_value_block(trp_state_value *value, trp_memory_block *block)
{
    value->block = block;
    value->tensor.data = trp_block_address(block);
}

/* ---- state_values.c ---- */

void trp_clear_values(trp_state_values *state);
/* Has the run's new blocks count against the limit, before the run's own claim ends. */
void trp_hold_state_values(trp_state_values *state);
/* A run ends with one of these two. */
void trp_keep_next_values(trp_state_values *state);
void trp_drop_next_values(trp_state_values *state);

/* ---- state_updates.c ---- */

/* Gives a value that has none its first elements. `device` is the model's, if it has own memory. */
TRP_MUST_USE trp_status trp_fill_with_zeros(trp_state_values *state, size_t index, int rank,
                                            const int64_t *dims, const trp_device *device,
                                            trp_error *error);
/* Before a kernel that copies a past: finds room for the next value, where the past is if it can.
 */
TRP_MUST_USE trp_status trp_place_next_value(trp_frame *frame, const trp_kernel *copy,
                                             trp_error *error);
/* For a step that hands over a pair's next value. */
TRP_MUST_USE trp_status trp_deliver_to_state(trp_frame *frame, const trp_step *step,
                                             trp_error *error);

/* Whether the step would copy a past onto itself, and so is left out. */
static inline bool trp_is_needless(const trp_frame *frame, const trp_step *step)
{
    const trp_kernel *kernel = step->kernel;
    return kernel && kernel->in_place == TRP_COPIES_PAST &&
           frame->addresses[kernel->accesses[0].place] ==
               frame->addresses[kernel->accesses[1].place];
}

/* ---- undo_log.c ---- */

/* The entry that ends at `*at`, which it moves back to the start of that entry's old bytes. */
trp_undo_entry trp_read_undo_entry(const trp_state_value *value, size_t *at);
/* Before a scatter into a state's value: notes the elements that it will overwrite. */
TRP_MUST_USE trp_status trp_log_overwritten(trp_frame *frame, const trp_kernel *kernel,
                                            const trp_buffer *buffers, trp_error *error);
