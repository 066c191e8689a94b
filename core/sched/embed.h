/* What the layers above the scheduler need of it beyond the public API. */
#pragma once

#include <troupe/actor.h>

#include <pthread.h>
#include <stdatomic.h>

/* A mutex that is held for less time than it takes to sleep, so that waiters spin first. */
#define TRP_BRIEF_LOCK PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP

/* The user's allocator, behind a second try that follows the attachment's `reclaim`. It is valid
 * while the runtime is retained. */
const trp_allocator *trp_runtime_heap(trp_runtime *runtime);
/* The user's own. A copy can free what came from the heap, even once the runtime has gone. */
const trp_allocator *trp_runtime_allocator(trp_runtime *runtime);

/* Each of the user's objects retains its runtime, so that they may be released in any order.
 * trp_runtime_destroy ends the threads and actors, and the last release frees the rest. */
void trp_runtime_retain(trp_runtime *runtime);
void trp_runtime_release(trp_runtime *runtime);
/* Set once trp_runtime_destroy has been called. */
const atomic_bool *trp_runtime_closing(trp_runtime *runtime);

/* The worker whose place this thread has, or had last. Threads that are busy at once mostly differ,
 * so it says which copy of something they should use. */
size_t trp_home_worker(const trp_runtime *runtime);

/* In the child of a fork, another thread may have held any lock, and descriptors are shared with
 * the parent. So nothing is done there, not even a release. */
bool trp_runtime_is_forked(const trp_runtime *runtime);
/* Errors: TRP_ERR_FORKED, TRP_ERR_GONE. */
TRP_MUST_USE trp_status trp_check_usable(trp_runtime *runtime, trp_error *error);

#define TRP_ATTACHMENTS 3

typedef struct trp_attachment_type {
    trp_status (*create)(trp_runtime *runtime, void **out, trp_error *error);
    /* An allocation has failed: frees what is only cached. False if there was nothing. Only the
     * first slot's is asked. */
    bool (*reclaim)(void *attachment);
    /* At the runtime's last release, from the last slot to the first. */
    void (*destroy)(void *attachment);
    size_t slot;
} trp_attachment_type;

/* The attachment in the type's slot, made by the first call whose `create` succeeds.
 *
 * Errors: those of `create` and trp_check_usable. */
TRP_MUST_USE trp_status trp_runtime_attachment(trp_runtime *runtime,
                                               const trp_attachment_type *type, void **out,
                                               trp_error *error);

/* The same, once it has been made. */
void *trp_runtime_attached(trp_runtime *runtime, size_t slot);

/* ---- The runtime's own actors ---- */

/* Actors that do one job, such as a model's run. A thread that waits for the job runs these and no
 * others. Their handlers call none of the user's, and they are stopped after the user's actors. */
typedef uint32_t trp_group;
enum {
    TRP_USER_GROUP,
    TRP_SYSTEM_GROUP, /* Nobody waits for it. */
};
trp_group trp_new_group(trp_runtime *runtime);

/* Tasks that wait for a worker queue by class, and the classes take turns: see queue.c. */
typedef enum trp_task_class {
    TRP_CLASS_MESSAGES,
    TRP_CLASS_STARTED_RUNS,
    TRP_CLASS_BLOCKING_RUNS,
    TRP_CLASS_URGENT,
    TRP_CLASS_COUNT,
} trp_task_class;

TRP_MUST_USE trp_status trp_spawn_in_group(trp_runtime *runtime, const trp_behavior *behavior,
                                           void *state, trp_group group, trp_task_class class,
                                           trp_actor *out_actor);
void trp_set_class(trp_runtime *runtime, trp_actor actor, trp_task_class class);

/* Sends past any capacity to the message's `internal.to`, or releases it. */
void trp_deliver(trp_runtime *runtime, trp_message *message);

/* Opens once, for one waiter. All zeros is closed. */
typedef struct trp_latch {
    _Atomic uint32_t state;
} trp_latch;

/* The waiter may free the latch as soon as it is open, even before this returns. */
void trp_latch_open(trp_latch *latch);

typedef struct trp_job_wait {
    /* Must be short, and only it or what it sets off may open the latch. Work still queued when the
     * latch opens costs a wake-up, so open it last. */
    void (*start)(void *context);
    void *context;
    trp_latch *latch;
    trp_group group;
    bool urgent;
} trp_job_wait;

/* Calls `start` as a worker, then runs the group's actors on this thread until the latch opens.
 *
 * An outside thread takes an idle worker's place. If there is none, or once others have waited for
 * it, the workers do the rest while it sleeps. A handler keeps its place, and lends it out. */
void trp_wait_for_job(trp_runtime *runtime, const trp_job_wait *wait);
/* Whether this thread is inside a handler or a tile, and not inside that call or a launch. */
bool trp_is_in_handler(trp_runtime *runtime);

/* Locks a mutex that may be held for long. A worker does other work meanwhile. */
void trp_lock_slow_mutex(trp_runtime *runtime, pthread_mutex_t *mutex);

/* For a long handler to ask between steps. True if it has had its millisecond and work waits that
 * no idle worker can take, if urgent work does, or if the thread's own call is over: it should then
 * send itself a message and return. */
bool trp_should_yield(trp_runtime *runtime);
/* Ends this worker's time slice if a blocking run waits for a worker. */
void trp_yield_to_blocking_runs(trp_runtime *runtime);

/* Launches under way, as the threads that take part in them share it. */
typedef struct trp_launch_scope {
    /* If set, they may be paused at a checkpoint. Any thread may call it. */
    bool (*must_stop)(struct trp_launch_scope *scope);
    size_t declared_scratch, scratch_workers; /* By a kernel that is being bound. */
    bool is_interruptible; /* Each tile is a checkpoint, and is left out once they have stopped. */
    atomic_bool has_stopped, lacks_scratch;
} trp_launch_scope;

/* One thread's part in them. The helpers of their parallel loops each get one too. */
typedef struct trp_launch_part {
    trp_launch_scope *scope;
    struct trp_launch_part *outer;
    uint64_t busy_since, next_checkpoint; /* 0: not yet known. */
    /* The thread's scratch, which the part ends by releasing. */
    void *scratch;
    void (*release_scratch)(void *scratch);
    bool scratch_is_kept; /* It was last used in this same loop. */
} trp_launch_part;

extern _Thread_local trp_launch_part *trp_current_part;

static inline void trp_begin_part(trp_launch_part *part, trp_launch_scope *scope)
{
    *part = (trp_launch_part){scope, trp_current_part};
    trp_current_part = scope ? part : NULL;
}

static inline void trp_end_part(trp_launch_part *part)
{
    trp_current_part = part->outer;
    if (part->scratch)
        part->release_scratch(part->scratch);
}

/* Lets work that waits have the worker for a while. True if this thread's launch must stop. */
bool trp_checkpoint(trp_runtime *runtime);

/* Says that the host has threads whose wake-ups are urgent. For a second or so from `now`, busy
 * workers let those have the processor. */
void trp_expect_host(trp_runtime *runtime, uint64_t now);

/* What the parallel loops of some recurring work are like. All zeros is not yet known. */
typedef struct trp_work_profile {
    uint64_t work, work_so_far; /* In nanoseconds of one worker. */
    uint32_t helpers, samples;
} trp_work_profile;

/* Between these two, this thread's loops are that work's. It may go on later unless `finished`. */
void trp_begin_profiled_work(trp_runtime *runtime, trp_work_profile *profile);
void trp_end_profiled_work(bool finished);
/* Says that the work under way is not the same each time. */
void trp_discard_work_profile(void);

/* Nanoseconds on the monotonic clock. */
uint64_t trp_now(void);
