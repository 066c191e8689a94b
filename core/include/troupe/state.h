/* State: outputs that become the next run's inputs, such as a decoder's keys and values. */
#ifndef TROUPE_STATE_H
#define TROUPE_STATE_H

#include "model.h"

typedef struct trp_state_pair {
    const char *output; /* NULL: the input keeps the value that it was last given. */
    const char *input;
} trp_state_pair;

/* Makes the state of one conversation or stream, for trp_run_options.state. With no pairs, it pairs
 * present.X with past_key_values.X and present_X with past_X, and keeps the inputs
 * past_key_values.*.encoder.* that have no output.
 *
 * It starts as zeros, with no positions on an axis that grows, and with the batch size of the first
 * run's first input. It lives on the model's device, and counts against the memory limit.
 *
 * Threads:   any. A state does one thing at a time: while a run or one of the calls below uses it,
 *            the others fail with TRP_ERR_ARGUMENT.
 * Ownership: the pairs are not kept. The state keeps its model alive. */
TRP_API TRP_MUST_USE trp_status trp_state_create(trp_model *model, const trp_state_pair *pairs,
                                                 size_t pair_count, trp_state **out,
                                                 trp_error *error);

/* Accepts NULL. It does not wait: a run that uses the state goes on. */
TRP_API void trp_state_release(trp_state *state);

/* A state that goes on separately. The two share their memory until one of them writes to it. */
TRP_API TRP_MUST_USE trp_status trp_state_clone(trp_state *state, trp_state **out,
                                                trp_error *error);

/* Keeps at most the first `length` positions of each value that grows. If runs also write one that
 * does not, such as a preallocated cache, it fails with TRP_ERR_UNSUPPORTED and cuts nothing. */
TRP_API TRP_MUST_USE trp_status trp_state_truncate(trp_state *state, size_t length,
                                                   trp_error *error);

/* Makes it as it was before its first run, and frees its memory. */
TRP_API TRP_MUST_USE trp_status trp_state_reset(trp_state *state, trp_error *error);

/* The positions in its first value that grows, or 0; a preallocated cache does not count. It never
 * fails: during a run, it gives the length before that run. */
TRP_API size_t trp_state_length(const trp_state *state);

/* Its pairs, with NULL for both names past the last. They are valid until it is released. */
TRP_API trp_state_pair trp_state_pair_at(const trp_state *state, size_t index);

/* A copy of the value that this input would get, which you release; NULL before the first run. */
TRP_API TRP_MUST_USE trp_status trp_state_read(trp_state *state, const char *input,
                                               trp_tensor **out, trp_error *error);

#endif
