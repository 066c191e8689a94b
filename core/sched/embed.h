/* What the layers above the scheduler need of it beyond the public API. */
#pragma once

#include <troupe/actor.h>

#include <stdatomic.h>

/* A mutex that is held for less time than it takes to sleep, so that waiters spin first. */
#define TRP_BRIEF_LOCK PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP

const trp_allocator *trp_runtime_heap(trp_runtime *runtime);

/* The worker whose place this thread has, or had last. Threads that are busy at once mostly differ,
 * so it says which copy of something they should use. */
size_t trp_home_worker(const trp_runtime *runtime);

TRP_MUST_USE trp_status trp_check_not_forked(trp_runtime *runtime, trp_error *error);

/* The runtime's one attachment, made by the first call whose `create` succeeds. It is destroyed
 * with the runtime, after every actor has stopped. TRP_ERR_FORKED in the child of a fork. */
TRP_MUST_USE trp_status trp_runtime_attachment(
    trp_runtime *runtime, trp_status (*create)(trp_runtime *, void **out, trp_error *),
    void (*destroy)(void *), void **out, trp_error *error);

/* Sends past any capacity to the message's `internal.to`, or releases it. */
void trp_deliver(trp_runtime *runtime, trp_message *message);

/* Opens once, for one waiter. All zeros is closed. */
typedef struct trp_latch {
    _Atomic uint32_t state;
} trp_latch;

/* The waiter may free the latch as soon as it is open, even before this returns. */
void trp_latch_open(trp_runtime *runtime, trp_latch *latch);

/* Calls start(context) as a worker, then runs actors on this thread until the latch opens.
 *
 * The caller takes an idle worker's seat; if there is none, `start` waits its turn for a worker, or
 * if `urgent` goes ahead, and the caller sleeps. `start` must be short, and only it or what it sets
 * off may open the latch. Work still queued when the latch opens costs a wake-up, so open it last.
 * Handlers may call this.
 *
 * Errors, before `start` is called: TRP_ERR_FORKED, TRP_ERR_LIMIT (waits nested too deeply). */
TRP_MUST_USE trp_status trp_run_until(trp_runtime *runtime, void (*start)(void *), void *context,
                                      trp_latch *latch, bool urgent);

/* For a long handler to ask between steps. True if it has had its millisecond and work waits that
 * no idle worker can take, if an urgent caller waits and this work is not `urgent`, or if the
 * thread's own call is over: it should then send itself a message and return. */
bool trp_should_yield(trp_runtime *runtime, bool urgent);

/* Says that the host has threads whose wake-ups are urgent. For a second or so from `now`, busy
 * workers let those have the processor. */
void trp_expect_host(trp_runtime *runtime, uint64_t now);

/* What the parallel loops of some recurring work are like. All zeros is not yet known. */
typedef struct trp_habit {
    uint64_t work, work_so_far; /* In nanoseconds of one worker. */
    uint32_t helpers, lessons;
} trp_habit;

/* Between these two, this thread's loops are that work's. It may go on later unless `finished`. */
void trp_follow_habit(trp_runtime *runtime, trp_habit *habit);
void trp_leave_habit(bool finished);
/* Says that the work under way is not the same each time. */
void trp_distrust_habit(void);

/* Nanoseconds on the monotonic clock. */
uint64_t trp_now(void);
