/* The state that the scheduler's files share.
 *
 * A worker is not a thread, but the right to run handlers and tiles, with the queue that goes with
 * it. Any of the runtime's threads may claim any idle worker, and so may a blocking caller. So the
 * workers bound how many threads are busy. A thread that cannot release its worker, as in the
 * middle of a launch, lends its turn to a substitute: see substitute.c.
 *
 * Atomic operations that name no order are sequentially consistent on purpose: most are one half
 * of a store-then-load handshake. tests/sched/scheduler.pml models the central ones. */
#pragma once

#include "sched/pruned_array.h"
#include "sched/slots.h"
#include "sched/tracing.h"

#include <unistd.h>

/* How long a thread looks for work before it sleeps: about the cost of sleeping and waking. */
#define TRP_SPIN_TIME (20 * TRP_MICROSECOND)
/* How long a helper spins between the loops of a task that is still running, and how long a caller
 * spins for the last tiles. A sleep here would stall the whole task for the time of a wake-up. */
#define TRP_LINGER_TIME (250 * TRP_MICROSECOND)
/* Parallel loops nested deeper than this on one worker run on that worker alone. */
#define TRP_FORK_LEVELS 3
/* After this long, tasks that wait get their turn. */
#define TRP_SLICE (100 * TRP_MICROSECOND)
/* A handler that yields loses its caches, so it is asked to less often. */
#define TRP_LONG_SLICE TRP_MILLISECOND
/* A worker that spends this long in one handler may be waiting for a lock that a blocked caller
 * holds, so nobody waits for it any longer. */
#define TRP_STALL_TIME (100 * TRP_MILLISECOND)
/* For each worker. */
#define TRP_SUBSTITUTES 4

enum {
    TRP_WORKER_FREE,
    TRP_WORKER_CALLED,    /* A thread has been woken for it. */
    TRP_WORKER_SEARCHING, /* A thread spins for it, touching nothing: a caller may still take it. */
    TRP_WORKER_BUSY,
    TRP_WORKER_HELPING, /* Plus a number for the parallel loops that it serves. */
};

typedef void trp_tile_runner(void *context, size_t tile, size_t worker);

typedef struct trp_tile_range {
    _Alignas(TRP_CACHE_LINE) _Atomic uint64_t state;
} trp_tile_range;

/* Where a worker posts a parallel loop that others may join: see parallel.c. */
typedef struct trp_fork {
    _Alignas(TRP_CACHE_LINE) _Atomic uint64_t post;
    trp_tile_runner *run;
    _Atomic(void *) context;
    size_t tiles, portion_size;
    trp_launch_scope *scope;
    _Atomic trp_group group;
    uint32_t traced_run;
    atomic_int cpu; /* Where the owner ran as it posted. */

    /* Seldom written. */
    _Alignas(TRP_CACHE_LINE) trp_tile_range *ranges; /* One for each worker. */
    uint32_t owner, owner_tile_index;
    _Atomic uint32_t slept_on;

    _Alignas(TRP_CACHE_LINE) uint64_t loops; /* The owner's alone. */
} trp_fork;

/* What a thread that has claimed a worker for a blocking call is waiting for. */
typedef struct trp_wait_state {
    trp_latch *latch;
    uint64_t deadline; /* Of a poll; otherwise 0. */
    uint32_t depth;    /* Of waits inside handlers. */
    /* If set, the thread runs only this group's tasks; or with `helps_out`, any but the user's. */
    trp_group group;
    bool helps_out;
} trp_wait_state;

typedef struct trp_worker {
    _Alignas(TRP_CACHE_LINE) _Atomic uint32_t state;
    _Atomic uint64_t departures;
    _Atomic uint32_t turn; /* Of a substitute: counts up, and is odd while it may run. */

    /* Seldom written, so that idle threads can spin on them without slowing this worker. */
    _Alignas(TRP_CACHE_LINE) atomic_bool offering; /* The deque holds work worth stealing. */
    _Atomic trp_group group;                       /* Of the running task. */
    trp_fork forks[TRP_FORK_LEVELS];
    /* By the running task, for its parallel loops. */
    _Alignas(TRP_CACHE_LINE) _Atomic uint32_t helpers_wanted;

    /* Work may get stuck in the deque. */
    _Alignas(TRP_CACHE_LINE) atomic_bool wants_queue_checks;
    _Atomic uint64_t messages_at_check;

    /* Written only by the thread that has claimed it. */
    _Alignas(TRP_CACHE_LINE) trp_runtime *runtime;
    struct trp_worker *outer; /* This thread's worker in another runtime. */
    trp_wait_state waiting;
    uint32_t index;      /* In the runtime's array. */
    uint32_t tile_index; /* What its tiles are told: a substitute has that of its primary. */
    uint32_t fork_level;
    trp_task_class class;                   /* Of the running task. */
    int32_t countdown, stride;              /* Messages until, and between, looks at the clock. */
    uint64_t last_look, slice_end;          /* 0: not yet known. */
    uint64_t next_host_yield;               /* See host_yield.c. */
    uint64_t unhelped_since, last_unhelped; /* See wake_policy.c. */
    bool queue_checks_arranged;             /* Or not needed. */
    bool shared_first, in_tile, must_yield;
    enum {
        TRP_PRIMARY_WORKER,
        TRP_SUBSTITUTE_WORKER,
        TRP_GUEST_WORKER, /* A blocked caller while all workers are stalled. It is in no array. */
    } kind;
    uint64_t turn_end;          /* Of a substitute. */
    uint64_t progress_at_stall; /* Until the workers get further, a substitute asks for no turn. */
    /* A substitute that has kept this worker's turn for too long, and which turn that is. */
    struct trp_worker *overdue;
    uint32_t overdue_turn;
    _Atomic uint64_t messages, steals, checkpoints_passed;
    trp_free_slots free_slots;
    struct {
        struct trp_message_block *block;
        size_t count;
    } released; /* See message_pool.c. */
    trp_deque deque;
} trp_worker;

typedef struct trp_offload_pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    trp_notice *first, *last;
    atomic_size_t unfinished;
    pthread_t *threads;
    size_t thread_count, thread_limit;
    bool exiting;
} trp_offload_pool;

/* See poller.c. The descriptors are -1 until the first watch, and the table is under the notice
 * lock. */
typedef struct trp_poller {
    int sets[2]; /* An epoll set for each trp_readiness. The first holds the second. */
    int wake_fd;
    trp_notice **watches; /* Two lists for each descriptor. */
    size_t list_count;
    atomic_size_t watch_count;
    atomic_bool has_sleeper;
    _Atomic uint64_t next_poll;
} trp_poller;

typedef struct trp_name_table {
    pthread_mutex_t lock;
    trp_pruned_array table;
} trp_name_table;

struct trp_runtime {
    trp_trace_port trace; /* First: see trp_trace_port_of. */
    trp_allocator heap, allocator;
    /* In tiers of `worker_count`: the primary workers, then as many substitutes as have been
     * needed. */
    trp_worker *workers;
    uint32_t worker_count;
    _Atomic uint32_t tiered_count;
    pthread_t *threads; /* Likewise; zero where none has been started. */
    int host_fd;        /* A timerfd if there are no threads; otherwise -1. */
    bool *not_forked;   /* On a page that a fork wipes. */
    pid_t process;
    uint32_t mark_key; /* Odd, so that no mark is 0. */
    atomic_bool closing, exiting;
    _Atomic(void *) attachments[TRP_ATTACHMENTS];
    _Atomic uint64_t host_expected_until; /* Or 0. */
    trp_slot_table slots;
    trp_shared_queue shared;

    /* Threads without a worker. */
    _Alignas(TRP_CACHE_LINE) _Atomic uint32_t wake_count;
    _Atomic uint32_t sleepers;
    atomic_bool has_queue_checker;
    atomic_int waiter_cpu;  /* Where an outside thread waits for a searcher's answer; or -1. */
    atomic_int search_cpu;  /* Where a thread last began to search. */
    _Atomic uint64_t alarm; /* The time at which one of them will wake for a timer. */
    _Atomic uint64_t next_queue_check, sleeps;

    _Alignas(TRP_CACHE_LINE) _Atomic uint64_t next_timer;
    trp_poller poller;
    _Alignas(TRP_CACHE_LINE) pthread_mutex_t notice_lock;
    trp_notice *timers;

    _Atomic(trp_message *) undelivered; /* Whoever adds the first shares the task. */
    trp_task release_task;

    atomic_size_t children_down; /* Supervised actors that await their start. */
    trp_name_table names;
    trp_offload_pool offload;
    pthread_mutex_t host_lock, attachment_lock, tier_lock;
    const trp_attachment_type *attachment_types[TRP_ATTACHMENTS];
    _Alignas(TRP_CACHE_LINE) atomic_size_t references;
    _Atomic trp_group groups;
};

static inline bool trp_is_forked(const trp_runtime *runtime)
{
    return __builtin_expect(!*runtime->not_forked, false) && getpid() != runtime->process;
}

static inline bool trp_has_no_workers(const trp_runtime *runtime)
{
    return runtime->host_fd >= 0;
}

/* The primary workers and the substitutes: all that may have work. Only the first are woken for it.
 */
static inline uint32_t trp_tiered_count(trp_runtime *runtime)
{
    return atomic_load_explicit(&runtime->tiered_count, memory_order_acquire);
}

/* For a counter with one writer. */
static inline void trp_count(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

static inline void trp_want_no_helpers(trp_worker *worker)
{
    if (atomic_load_explicit(&worker->helpers_wanted, memory_order_relaxed))
        atomic_store_explicit(&worker->helpers_wanted, 0, memory_order_relaxed);
}

/* ---- runtime.c ---- */

/* Adds a substitute for each primary worker, or at first those. False if memory has run out. */
bool trp_add_tier(trp_runtime *runtime);

/* ---- claim.c: claiming and releasing workers, and waking threads for them ---- */

extern _Thread_local trp_worker *trp_thread_worker;

/* The calling thread's worker in this runtime, or NULL. */
static inline trp_worker *trp_current_worker(const trp_runtime *runtime)
{
    trp_worker *worker = trp_thread_worker;
    while (worker && __builtin_expect(worker->runtime != runtime, false))
        worker = worker->outer;
    return worker;
}

/* The first primary worker that it could move between these states, or NULL. */
trp_worker *trp_change_any_worker(trp_runtime *runtime, uint32_t from, uint32_t to);
/* For a thread that has just made the worker busy. */
void trp_enter_worker(trp_worker *worker);
/* Shares what is left in the deque, and sets the worker to `state`. */
void trp_leave_worker(trp_worker *worker, uint32_t state);
/* For an outside thread. NULL if no worker is idle. */
trp_worker *trp_claim_worker(trp_runtime *runtime);
void trp_release_worker(trp_worker *worker);
/* Makes sure that an idle worker will look for work. False if none is idle. */
bool trp_call_worker(trp_runtime *runtime);
/* Wakes workers until `wanted` are on their way or have the state `helping`. False if none. */
bool trp_call_workers(trp_runtime *runtime, uint32_t wanted, uint32_t helping);
/* For a worker that has stopped searching: others may have counted on it for the work in sight. */
void trp_call_replacements(trp_runtime *runtime);

/* ---- idle.c: threads with nothing to do ---- */

void *trp_thread_main(void *context);
/* Has a sleeping thread, or the host's loop, look again at the workers, timers and queues. */
void trp_wake_sleeper(trp_runtime *runtime);
/* Has a sleeping thread check the workers' queues, if there is need. */
void trp_request_queue_checks(trp_runtime *runtime);
/* Fires the timers and makes the queue check that are due. */
void trp_keep_time(trp_runtime *runtime, uint64_t now);
/* Pauses if there is nothing else to do. An actor that chased a sender on another core message by
 * message would move its mailbox's cache line twice for each. */
void trp_let_messages_gather(trp_worker *worker);

/* ---- worker.c: running tasks ---- */

void trp_share(trp_runtime *runtime, trp_task *task);
/* Invites idle workers to steal from this one. False if none is idle. */
bool trp_offer(trp_worker *worker);
void trp_arrange_queue_checks(trp_worker *worker);
/* Is a task waiting for any idle worker? */
bool trp_tasks_visible(trp_runtime *runtime);
/* Runs one task, or helps with parallel loops for a while. False if there was nothing to do. */
bool trp_work(trp_worker *worker);
bool trp_check_clock(trp_worker *worker);
/* Shares the tasks in the worker's deque. Any thread may call it. */
void trp_share_deque(trp_worker *worker);
/* A bit for each class whose tasks or timers wait, with no idle worker to come for them. */
unsigned trp_classes_held_up(trp_worker *worker, uint64_t now);

/* Grows as long as any primary worker gets anywhere. */
uint64_t trp_measure_progress(trp_runtime *runtime);

/* A thread that waits for a job leaves timers to others, as one may call the user's code. */
static inline bool trp_keeps_time(const trp_worker *worker)
{
    return !worker->waiting.group || worker->waiting.helps_out;
}

/* Runs the task next on this worker, unless its thread is waiting for another job. */
static inline void trp_schedule(trp_worker *worker, trp_task *task)
{
    if ((__builtin_expect(worker->waiting.group, 0) && task->group != worker->waiting.group) ||
        !trp_deque_push(&worker->deque, task))
        trp_share(worker->runtime, task);
    else if (!worker->queue_checks_arranged)
        trp_arrange_queue_checks(worker);
}

static inline void trp_begin_task(trp_worker *worker, trp_task *task)
{
    if (__builtin_expect(atomic_load_explicit(&worker->group, memory_order_relaxed) != task->group,
                         false))
        atomic_store_explicit(&worker->group, task->group, memory_order_relaxed);
    worker->class = atomic_load_explicit(&task->class, memory_order_relaxed);
}

/* Asked before each message. If true, the task must share itself and return. */
static inline bool trp_must_yield(trp_worker *worker)
{
    return --worker->countdown <= 0 && trp_check_clock(worker);
}

/* ---- substitute.c ---- */

/* Lets tasks of these classes run for a time slice while this thread sleeps. False if it cannot. */
bool trp_give_way(trp_worker *worker, unsigned classes);
/* For a substitute that is in the middle of something. It sleeps in the second until it may go on.
 */
void trp_end_turn(trp_worker *worker);
void trp_request_turn(trp_worker *worker);
/* For a substitute whose time slice has passed. */
bool trp_goes_on_urgently(trp_worker *worker, uint64_t now);

static inline bool trp_turn_is_over(trp_worker *worker, uint64_t now)
{
    return worker->kind == TRP_SUBSTITUTE_WORKER && now >= worker->turn_end &&
           !trp_goes_on_urgently(worker, now);
}

/* The classes that it may take from the shared queue. */
unsigned trp_classes_of(const trp_worker *worker);
/* For a part that may be paused. */
void trp_pass_checkpoint(trp_worker *worker, trp_launch_part *part, uint64_t now);
void trp_wake_substitutes(trp_runtime *runtime);

/* ---- host_yield.c ---- */

static inline bool trp_host_is_expected(trp_runtime *runtime)
{
    return atomic_load_explicit(&runtime->host_expected_until, memory_order_relaxed);
}

void trp_let_host_run(trp_worker *worker, uint64_t now);
/* Yields the processor, unless this thread has lately lost too much time that way. */
void trp_yield_processor(uint64_t now);

/* ---- parallel.c ---- */

/* How many more helpers the open loops could use: all of them, or those open to `helper`. */
uint32_t trp_vacancies(trp_runtime *runtime, const trp_worker *helper);
/* Helps with other workers' parallel loops until they stop coming. False if none was open. */
bool trp_help(trp_worker *worker);

/* ---- wake_policy.c ---- */

extern _Thread_local trp_work_profile *trp_current_profile;

/* Both accept NULL. */
bool trp_is_learning(const trp_work_profile *profile);
bool trp_is_worth_waking(trp_worker *worker, const trp_work_profile *profile);
/* How many more helpers the running tasks will want, whether or not a loop is open. */
uint32_t trp_expected_helpers(trp_runtime *runtime);
void trp_call_expected_helpers(trp_runtime *runtime);

/* ---- caller.c ---- */

/* Calls start(context), and waits until the latch opens. A handler's thread runs other actors
 * meanwhile, and so does any if there are no workers.
 *
 * Errors, before `start` is called: TRP_ERR_FORKED, TRP_ERR_LIMIT (waits nested too deeply). */
TRP_MUST_USE trp_status trp_wait_until(trp_runtime *runtime, void (*start)(void *), void *context,
                                       trp_latch *latch);

/* ---- actor.c ---- */

/* In a message's `to`, since no name has these bits. */
#define TRP_CARRIES_REPLY (UINT64_C(1) << 32) /* It is a notice that owns its `reply`. */
#define TRP_ADMITTED (UINT64_C(2) << 32)      /* It counts against the mailbox's capacity. */

/* A traced message's stamp has the low bits of the time, then a flag, then the sender's tid. */
#define TRP_STAMP_TIME_SHIFT 24
#define TRP_SENT_IN_SLICE (UINT32_C(1) << 23)

/* A message bears a mark from the call that takes it until it is passed on. Users need not zero a
 * message, so the mark is a number that chance contents will not hold: it depends on the address,
 * and on the process, whose children may reuse the memory. */
static inline uint32_t trp_mark_for(const trp_runtime *runtime, const trp_message *message)
{
    return (uint32_t)(uintptr_t)message ^ runtime->mark_key;
}

static inline void trp_set_mark(trp_message *message, uint32_t mark)
{
    __atomic_store_n(&message->internal.mark, mark, __ATOMIC_RELEASE);
}

static inline bool trp_is_taken(trp_runtime *runtime, const trp_message *message)
{
    return __atomic_load_n(&message->internal.mark, __ATOMIC_ACQUIRE) ==
               trp_mark_for(runtime, message) &&
           trp_index_of(message->internal.to) < atomic_load(&runtime->slots.count);
}

void trp_release_message(trp_message *message);
/* Releases a message that was sent but not handled, and any reply that it owns. */
void trp_discard(trp_message *message);
/* The same; then if it was a request, its sender hears `reason`. */
void trp_discard_and_refuse(trp_runtime *runtime, trp_message *message, int32_t reason);
/* Any thread may ask. False once the actor has stopped. */
bool trp_has_behavior(trp_runtime *runtime, trp_actor actor, const trp_behavior *behavior);
void trp_pause_as(trp_runtime *runtime, trp_actor self, uint8_t kind);
bool trp_awaits_restart(trp_runtime *runtime, trp_actor actor);
/* As trp_deliver, for a thread that may call none of the user's code: a worker does the release. */
void trp_deliver_or_defer(trp_runtime *runtime, trp_message *message);
void trp_release_undelivered(trp_runtime *runtime);

/* ---- notice.c, timer.c, offload.c ---- */

/* Addresses a notice, if the runtime and `to` can take it. */
TRP_MUST_USE trp_status trp_address_notice(trp_runtime *runtime, trp_notice *notice, trp_actor to);
/* Undoes that, and returns `status`. */
trp_status trp_refuse_notice(trp_notice *notice, trp_status status);
void trp_link_notice(trp_notice **link, trp_notice *notice);
void trp_unlink_notice(trp_notice *notice);
/* Moves a watch from its list to the front of `due`, to be delivered once the lock is dropped. */
void trp_collect_notice(trp_notice *notice, int32_t status, trp_message **due);
void trp_announce_end(trp_runtime *runtime, trp_slot *slot, int32_t reason);
void trp_announce_room(trp_runtime *runtime, trp_slot *slot);

/* With the notice lock held. */
void trp_remove_timer(trp_runtime *runtime, trp_notice *timer);
void trp_fire_timers(trp_runtime *runtime, uint64_t now);

void trp_offload_shut_down(trp_runtime *runtime);

/* ---- poller.c ---- */

/* With the notice lock held, or before the runtime is shared. On failure, errno says why. */
TRP_MUST_USE bool trp_open_poller(trp_runtime *runtime);
/* Releases the watches, once the threads have ended. */
void trp_empty_poller(trp_runtime *runtime);
void trp_close_poller(trp_runtime *runtime);

static inline bool trp_is_fd_watch(const trp_notice *notice)
{
    return notice->internal.child == notice;
}

/* Descriptors are watched, and no thread sleeps on them. */
static inline bool trp_needs_poll(trp_runtime *runtime)
{
    return atomic_load(&runtime->poller.watch_count) && !atomic_load(&runtime->poller.has_sleeper);
}

/* No sleeper will wake for the next timer, or for the descriptors. */
static inline bool trp_events_are_unattended(trp_runtime *runtime)
{
    return atomic_load(&runtime->next_timer) < atomic_load(&runtime->alarm) ||
           trp_needs_poll(runtime);
}

/* Delivers the watches that are ready. It neither blocks nor calls the user's code. */
void trp_poll_descriptors(trp_runtime *runtime);

/* For a busy thread: polls if there is need, at most once in a time slice. */
static inline void trp_poll_if_due(trp_runtime *runtime, uint64_t now)
{
    if (trp_needs_poll(runtime) &&
        now >= atomic_load_explicit(&runtime->poller.next_poll, memory_order_relaxed))
        trp_poll_descriptors(runtime);
}

/* If there is need, sleeps as on `wake_count`, but also until a descriptor is ready. */
bool trp_sleep_on_descriptors(trp_runtime *runtime, uint32_t wake_count, uint64_t deadline);
void trp_wake_poller(trp_runtime *runtime);

/* ---- message_pool.c, names.c, supervisor.c ---- */

void trp_flush_releases(trp_worker *worker);
bool trp_is_supervised(const trp_behavior *behavior);
void trp_free_names(trp_runtime *runtime);
