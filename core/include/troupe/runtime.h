/* A runtime: one pool of workers, shared by actors, parallel loops and models.
 *
 * Any thread may call these functions unless one says otherwise. In the child of a fork, every
 * call on the parent's runtime that returns a status returns TRP_ERR_FORKED, and releasing its
 * objects does nothing. */
#ifndef TROUPE_RUNTIME_H
#define TROUPE_RUNTIME_H

#include <troupe/base.h>

typedef struct trp_runtime trp_runtime;

#define TRP_MAX_WORKERS 256
/* Times are in nanoseconds. This one never passes. */
#define TRP_FOREVER UINT64_MAX

/* Zero everything, set `size` to sizeof(trp_runtime_options), then set what you need. */
typedef struct trp_runtime_options {
    size_t size;
    /* 0: as many as the affinity mask and the cgroup's CPU quota allow. */
    size_t workers;
    /* Copied. NULL: the C library's. */
    const trp_allocator *allocator;
    /* The most threads that trp_offload may start. 0: 16. */
    size_t blocking_threads;
    /* Start no workers: actors run in trp_runtime_poll, trp_runtime_drain and trp_ask. */
    bool no_workers;
} trp_runtime_options;

/* `options` may be NULL. */
TRP_API TRP_MUST_USE trp_status trp_runtime_create(const trp_runtime_options *options,
                                                   trp_runtime **out_runtime, trp_error *error);

/* Waits until no message is queued or being handled and no offloaded work is left. It does not
 * wait for timers, descriptors or a paused mailbox, but does for a supervised child's restart.
 *
 * Threads: not a handler or a tile.
 * Errors:  TRP_ERR_TIMEOUT. */
TRP_API trp_status trp_runtime_drain(trp_runtime *runtime, uint64_t timeout_ns);

/* Lets running handlers and offloaded work return, stops every actor with TRP_ERR_CANCELLED and
 * releases every undelivered message. Accepts NULL. In the child of a fork it does nothing.
 *
 * Threads:   not a handler or a tile, and no other thread of yours may still be using `runtime`.
 *            Others may be releasing its objects.
 * Ownership: its runs are cancelled. Its models, tensors and other objects stay yours to release,
 * at any time; calls on them return TRP_ERR_GONE. The allocator must outlive the last. */
TRP_API void trp_runtime_destroy(trp_runtime *runtime);

/* The most handlers and tiles that run at once. At least 1. */
TRP_API size_t trp_runtime_workers(const trp_runtime *runtime);

/* Calls run(context, tile, worker) for each tile below `tiles`, on this thread and on idle
 * workers, and returns when all are done. `worker` is below trp_runtime_workers, and no two running
 * tiles of one call share it. Calls nest, and allocate nothing. */
TRP_API void trp_parallel_for(trp_runtime *runtime, size_t tiles,
                              void (*run)(void *context, size_t tile, size_t worker),
                              void *context);

/* For a runtime with no workers: a descriptor that is readable when trp_runtime_poll has work to
 * do. Only wait on it; do not read or close it. -1 for a runtime with workers. */
TRP_API int trp_runtime_fd(const trp_runtime *runtime);

/* Handles messages until none is ready or `budget_ns` has passed. A handler is never interrupted,
 * and one runs even on a budget of 0. The descriptor stays readable if work is left.
 *
 * Threads: not a handler or a tile.
 * Errors:  TRP_ERR_ARGUMENT (the runtime has workers). */
TRP_API trp_status trp_runtime_poll(trp_runtime *runtime, uint64_t budget_ns);

typedef struct trp_runtime_counters {
    size_t size; /* Set to sizeof(trp_runtime_counters) before the call. */
    /* Totals since the runtime began. */
    uint64_t messages; /* Given to a handler. */
    uint64_t steals;   /* Actors that one worker took from another. */
    uint64_t sleeps;   /* Times that a worker's thread went to sleep. */
    /* At this moment. */
    uint64_t actors;
    uint64_t queued;          /* Messages in all mailboxes. */
    uint64_t deepest_mailbox; /* Messages in the fullest one. */
} trp_runtime_counters;

/* Stops nothing, so the figures are not of one instant. It visits every actor. */
TRP_API void trp_runtime_read_counters(trp_runtime *runtime, trp_runtime_counters *counters);

#endif
