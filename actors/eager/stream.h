/* Queuing jobs on a stream, and waiting for them. All need the lock. */
#pragma once

#include "actors/eager/plans.h"

typedef struct trp_job_operand {
    trp_store *store;
    int64_t byte_offset; /* Of the lowest element that it reaches. */
} trp_job_operand;

/* What a job gives if data decides its results' shapes. All zeros at first. */
typedef struct trp_late_results {
    trp_tensor *tensors[TRP_MAX_CALL_OPERANDS];
    size_t count;
    trp_error error;
} trp_late_results;

/* One run of a plan. */
typedef struct trp_eager_job {
    trp_op_cache *cache;
    trp_sized_plan plan;
    trp_late_results *late;   /* If set, the caller must wait for the stream. */
    size_t read_count, count; /* Of its operands. Those after the read ones are written. */
} trp_eager_job;

/* These two need no lock. */

static inline trp_job_operand trp_input_operand(const trp_op_input *input, trp_store_ref ref)
{
    return (trp_job_operand){ref.store, (ref.offset + input->lowest) * input->element_size};
}

static inline trp_job_operand trp_output_operand(const trp_op_output *output, trp_store_ref ref)
{
    return (trp_job_operand){ref.store, (ref.offset + output->lowest) * output->element_size};
}

extern const trp_behavior trp_stream_actor, trp_stream_starter_actor;

/* The stream gets to it after trp_leave_stream or a wait. A failure goes to the job's results; at
 * once, if one is given. */
void trp_enqueue_job(trp_stream *stream, const trp_eager_job *job, const trp_job_operand *operands,
                     const trp_error *failure);
/* Records the failure of a launch, in one of its results and in the stream. */
void trp_fail_result(trp_stream *stream, trp_store *store, const trp_error *error);
/* Sees that the stream gets going, and unlocks. The outermost holder of the lock first waits if the
 * stream has fallen far behind. */
void trp_leave_stream(trp_stream *stream);
/* Waits for the stream's tasks, or for the writes to a `store` that is not deferred. The lock must
 * be held just once, and is free meanwhile. */
void trp_await_stream(trp_stream *stream, trp_store *store);
/* Waits for the stream's tasks, and then takes it off the shared lists. */
void trp_finish_stream(trp_stream *stream);

/* ---- fusion.c: makes a job of a call and the deferred calls that feed it; needs the lock ---- */

/* Queues the call. An input that is absent or constant has no store. `results` has a place for each
 * output that is no view; or, if the op is late, `late` takes them. */
void trp_submit_call(trp_stream *stream, const trp_sized_op *op, const trp_store_ref *inputs,
                     const trp_store_ref *results, trp_late_results *late);
/* If the store is deferred, queues the call that computes it. */
void trp_force_store(trp_stream *stream, trp_store *store);
/* Forces the deferred inputs that cannot be fused into the call. */
void trp_force_unfusable(trp_stream *stream, const trp_sized_op *op, const trp_store_ref *inputs);
