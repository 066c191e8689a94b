/* Recording what a runtime does, and looking at each launch's results. See docs/tracing.md.
 *
 * Any thread may call these functions, while the runtime is at work. */
#ifndef TROUPE_TRACE_H
#define TROUPE_TRACE_H

#include <troupe/actor.h>

/* Zero everything, set `size` to sizeof(trp_trace_options), then set what you need. */
typedef struct trp_trace_options {
    size_t size;
    /* The file to write; it is replaced. The text is copied. */
    const char *path;
    /* 0: stream every event to `path`. Otherwise keep only the newest events, in this much memory,
     * and write them to `path` at the stop. */
    size_t keep_bytes;
    /* With keep_bytes: a run that takes longer than this saves what is kept, at most once a second.
     * For "a/b.json" the files are "a/b.1.json", "a/b.2.json" and so on. 0: never. */
    uint64_t slow_run_ns;
    /* The most such files. 0: 8. */
    size_t most_saves;
} trp_trace_options;

/* Errors: TRP_ERR_IO, TRP_ERR_ARGUMENT (also if it is already recording), TRP_ERR_NOMEM. */
TRP_API TRP_MUST_USE trp_status trp_trace_start(trp_runtime *runtime,
                                                const trp_trace_options *options, trp_error *error);

/* Completes the file, and blocks while it does. trp_runtime_destroy does so too.
 *
 * Errors: TRP_ERR_IO (any write since the start), TRP_ERR_ARGUMENT (it is not recording). */
TRP_API trp_status trp_trace_stop(trp_runtime *runtime, trp_error *error);

/* ---- Requests of your own ---- */

typedef struct trp_traced_request {
    uint64_t began;
    uint32_t id; /* 0 if nothing was being recorded. */
} trp_traced_request;

/* As trp_send. In a trace the message, and all that follows from it, is one request, like a model's
 * run. `out_request` is written before the send, so it may lie in the message. */
TRP_API trp_status trp_send_traced(trp_runtime *runtime, trp_actor to, trp_message *message,
                                   trp_traced_request *out_request);

/* The same, as trp_send_wait. The wait is part of the request. */
TRP_API TRP_MUST_USE trp_status trp_send_traced_wait(trp_runtime *runtime, trp_actor to,
                                                     trp_message *message, uint64_t timeout_ns,
                                                     trp_traced_request *out_request);

/* Ends the request. `name` is copied, and may be NULL. `tag` is yours. */
TRP_API void trp_trace_end_request(trp_runtime *runtime, const trp_traced_request *request,
                                   const char *name, uint64_t tag, trp_status status);

/* ---- Spans and counters of your own ----
 *
 * They do nothing unless a trace is being recorded. Names are copied. */

/* Pass the result to trp_trace_end_span on the same thread, within the same handler, and end the
 * innermost span first. */
TRP_API uint64_t trp_trace_begin_span(trp_runtime *runtime);
TRP_API void trp_trace_end_span(trp_runtime *runtime, uint64_t span, const char *name);

/* A point in the plot of that name. A value that is not finite is left out. */
TRP_API void trp_trace_counter(trp_runtime *runtime, const char *name, double value);

/* ---- The debug hook ---- */

/* A view of memory that a launch wrote. Strides are in elements. */
typedef struct trp_launch_result {
    trp_dtype dtype;
    size_t rank;
    const int64_t *dims, *strides;
    const void *data;
} trp_launch_result;

/* Valid during the call only. */
typedef struct trp_launch_info {
    const char *primitive;
    const char *node, *op;    /* The model's node that it is named after, and its operator. */
    const char *const *nodes; /* Every node fused into it. */
    size_t node_count;
    const trp_launch_result *results;
    size_t result_count;
} trp_launch_info;

/* Anything but TRP_OK fails the run, with the message in `error`, after the node's name. */
typedef trp_status trp_launch_hook(void *context, const trp_launch_info *launch, trp_error *error);

/* Calls the hook after each launch whose results are in host memory, on the thread that made it:
 * so possibly on several at once. NULL removes it. No run may be in flight. `context` is yours.
 *
 * Errors: TRP_ERR_NOMEM. */
TRP_API TRP_MUST_USE trp_status trp_set_launch_hook(trp_runtime *runtime, trp_launch_hook *hook,
                                                    void *context, trp_error *error);

#endif
