/* Turning a call into a job, with the deferred calls that feed it fused in. Both need the lock. */
#pragma once

#include "actors/eager/stream.h"

/* Queues the call. An input that is absent or constant has no store. `results` has a place for each
 * output that is no view; or, if the op is late, `late` takes them. */
void trp_submit_call(trp_stream *stream, const trp_sized_op *op, const trp_store_ref *inputs,
                     const trp_store_ref *results, trp_late_results *late);
/* If the store is deferred, queues the call that computes it. */
void trp_force_store(trp_stream *stream, trp_store *store);
/* Forces the deferred inputs that cannot be fused into the call. */
void trp_force_unfusable(trp_stream *stream, const trp_sized_op *op, const trp_store_ref *inputs);
