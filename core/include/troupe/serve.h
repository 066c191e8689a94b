/* Running models inside a service: runs that do not block, limits, batching and figures.
 *
 * Any thread may call these functions, handlers and callbacks included. Options, completions, lists
 * of inputs and axes are copied. */
#ifndef TROUPE_SERVE_H
#define TROUPE_SERVE_H

#include "actor.h"
#include "model.h"

/* A run that was started. It ends exactly once, and is then passed to its completion. */
typedef struct trp_pending trp_pending;
typedef struct trp_queue trp_queue;

/* Zero the structure, and set `size` and one of `callback`, `actor` and `queue`. Whoever receives
 * the run there releases it. */
typedef struct trp_completion {
    size_t size; /* sizeof(trp_completion) */
    /* Called on a worker, or within trp_pending_cancel or trp_runtime_destroy. Keep it short. */
    void (*callback)(void *context, trp_pending *run);
    void *context; /* Also for the other two: see trp_pending_context. */
    /* Gets a message of this kind: see trp_pending_of. If it has stopped, the run is released. */
    trp_actor actor;
    uint32_t kind;
    trp_queue *queue;
} trp_completion;

/* Checks the inputs, queues a run and returns. After an error, no run began and none will end.
 *
 * Ownership: the tensors of `inputs` and of the options must stay as they are until the run ends.
 *            With `out`, you get a reference of your own, to cancel with and then release.
 * Errors:    TRP_ERR_FULL (busy: too many runs have not ended), and those of the inputs. */
TRP_API TRP_MUST_USE trp_status trp_model_start(trp_model *model, const trp_run_options *options,
                                                const trp_input *inputs, size_t input_count,
                                                const trp_completion *completion, trp_pending **out,
                                                trp_error *error);

/* Unless it finishes first, the run ends with TRP_ERR_CANCELLED: at once if it is still queued,
 * else within a few milliseconds. */
TRP_API void trp_pending_cancel(trp_pending *run);

/* Of a run that has ended: its status, and its first `output_count` outputs, which become yours to
 * release. Each is given once, and is NULL after that or after a failure.
 *
 * Errors: the run's, or TRP_ERR_ARGUMENT if it has not ended. */
TRP_API TRP_MUST_USE trp_status trp_pending_result(trp_pending *run, trp_tensor **outputs,
                                                   size_t output_count, trp_error *error);
TRP_API uint64_t trp_pending_tag(const trp_pending *run);
TRP_API void *trp_pending_context(const trp_pending *run);
/* The run that a message to a completion's actor stands for. */
TRP_API trp_pending *trp_pending_of(trp_message *message);
/* Accepts NULL. */
TRP_API void trp_pending_release(trp_pending *run);

/* ---- Queues, for a host with its own event loop ---- */

TRP_API TRP_MUST_USE trp_status trp_queue_create(trp_runtime *runtime, trp_queue **out,
                                                 trp_error *error);
/* Releases the runs in it, and those that end later. */
TRP_API void trp_queue_destroy(trp_queue *queue);
/* Readable while the queue holds a run. Only wait on it; do not read or close it. */
TRP_API int trp_queue_fd(const trp_queue *queue);
/* The run that ended first, or NULL. Never blocks. */
TRP_API trp_pending *trp_queue_pop(trp_queue *queue);

/* ---- Limits and batching ---- */

/* The most started runs, of each priority, that may not have ended. The default is 4096. */
TRP_API TRP_MUST_USE trp_status trp_runtime_set_run_limit(trp_runtime *runtime, size_t runs,
                                                          trp_error *error);

#define TRP_NO_BATCH_AXIS (-1)

/* Lets started runs that are queued together, with inputs of one shape, be done as one run of at
 * most `most_runs`. No run waits for company. Give an axis for each input and each output; an input
 * with TRP_NO_BATCH_AXIS must hold the same values in all. You vouch that the model treats the
 * entries of a batch apart. Results may differ in rounding from those of a run alone.
 *
 * Threads: call it before the model's first trp_model_start. */
TRP_API TRP_MUST_USE trp_status trp_model_enable_batching(trp_model *model, const int *input_axes,
                                                          const int *output_axes, size_t most_runs,
                                                          trp_error *error);

/* ---- Figures ---- */

#define TRP_HISTOGRAM_BUCKETS 32

/* Bucket i counts times below 2^i microseconds that no earlier one does; the last takes the rest.
 */
typedef struct trp_histogram {
    uint64_t counts[TRP_HISTOGRAM_BUCKETS];
    uint64_t total_ns;
} trp_histogram;

typedef struct trp_model_counters {
    size_t size; /* Set to sizeof(trp_model_counters) before the call. */
    uint64_t succeeded, failed;
    uint64_t batched;     /* Runs that were done together with others. */
    trp_histogram queued; /* From the call until a worker and memory were free. */
    trp_histogram running;
} trp_model_counters;

/* They count blocking runs too. */
TRP_API void trp_model_read_counters(const trp_model *model, trp_model_counters *counters);

/* For a model that replaces `old`: it takes that one's name in traces, and the two share its
 * counters from now on. So runs of `old` that are still in flight count too.
 *
 * Threads: call it before any other use of `model`.
 * Errors:  TRP_ERR_ARGUMENT (they are of different runtimes). */
TRP_API TRP_MUST_USE trp_status trp_model_inherit(trp_model *model, const trp_model *old,
                                                  trp_error *error);

/* Bytes of the memory manager's, which holds all tensors but weights and inputs. */
typedef struct trp_memory_counters {
    size_t size;           /* Set to sizeof(trp_memory_counters) before the call. */
    uint64_t live;         /* Held by runs in flight, and by results that you have not released. */
    uint64_t cached;       /* Kept for reuse. It returns to the system after a few idle seconds. */
    uint64_t peak;         /* The most that the two have been together. */
    uint64_t peak_in_runs; /* The most that runs under a memory limit have held. */
} trp_memory_counters;

TRP_API TRP_MUST_USE trp_status trp_runtime_read_memory(trp_runtime *runtime,
                                                        trp_memory_counters *counters,
                                                        trp_error *error);

#endif
