/* A runtime's threads: they sleep until a worker is called, search, work, and sleep again.
 *
 * The sleepers also keep time. One sets its alarm for the next timer. While a worker is idle and
 * another has queued work for itself, one checks the queues, in case that work is stuck behind a
 * long handler. One sleeps on the watched descriptors: see poller.c. With none of these, nothing
 * wakes. */
#include "sched/scheduler.h"

#include <sched.h>
#include <sys/timerfd.h>

/* A stuck task is found by the second check at the latest, so it waits less than a millisecond. */
#define QUEUE_CHECK_PERIOD (400 * TRP_MICROSECOND)
/* A worker that handles fewer messages than this between checks is holding its tasks up. */
#define MIN_MESSAGES_PER_CHECK 32
#define GATHER_TIME (2 * TRP_MICROSECOND)

static void set_host_timer(trp_runtime *runtime)
{
    pthread_mutex_lock(&runtime->host_lock);
    bool called = atomic_load(&runtime->workers[0].state) == TRP_WORKER_CALLED;
    uint64_t time = called ? 1 : atomic_load(&runtime->next_timer);
    /* A time in the past makes the descriptor readable, and 0 disarms it. */
    struct itimerspec setting = {.it_value = trp_timespec(time == TRP_FOREVER ? 0 : time)};
    timerfd_settime(runtime->host_fd, TFD_TIMER_ABSTIME, &setting, NULL);
    pthread_mutex_unlock(&runtime->host_lock);
}

void trp_wake_sleeper(trp_runtime *runtime)
{
    if (trp_has_no_workers(runtime)) {
        set_host_timer(runtime);
    } else if (atomic_load(&runtime->sleepers)) {
        atomic_fetch_add(&runtime->wake_count, 1);
        if (!trp_futex_wake(&runtime->wake_count, 1))
            trp_wake_poller(runtime);
    }
}

static bool needs_queue_checks(trp_runtime *runtime)
{
    bool wanted = false;
    for (uint32_t i = 0; i < trp_tiered_count(runtime) && !wanted; i++)
        wanted = atomic_load(&runtime->workers[i].wants_queue_checks);
    for (uint32_t i = 0; i < runtime->worker_count && wanted; i++)
        if (atomic_load(&runtime->workers[i].state) < TRP_WORKER_BUSY)
            return true;
    return false;
}

void trp_request_queue_checks(trp_runtime *runtime)
{
    if (!atomic_load(&runtime->has_queue_checker) && needs_queue_checks(runtime))
        trp_wake_sleeper(runtime);
}

static void check_queues(trp_runtime *runtime)
{
    for (uint32_t i = 0; i < trp_tiered_count(runtime); i++) {
        trp_worker *worker = &runtime->workers[i];
        if (!atomic_load(&worker->wants_queue_checks))
            continue;
        uint64_t messages = atomic_load_explicit(&worker->messages, memory_order_relaxed);
        if (messages - atomic_exchange(&worker->messages_at_check, messages) <
                MIN_MESSAGES_PER_CHECK &&
            trp_deque_size(&worker->deque) > 0)
            trp_offer(worker);
    }
}

void trp_keep_time(trp_runtime *runtime, uint64_t now)
{
    trp_fire_timers(runtime, now);
    trp_poll_if_due(runtime, now);
    uint64_t due = atomic_load(&runtime->next_queue_check);
    if (now >= due &&
        atomic_compare_exchange_strong(&runtime->next_queue_check, &due, now + QUEUE_CHECK_PERIOD))
        check_queues(runtime);
}

/* Takes, keeps or gives up the queue checks. True if they are this thread's. */
static bool settle_queue_checks(trp_runtime *runtime, bool mine)
{
    if (mine) {
        if (needs_queue_checks(runtime))
            return true;
        atomic_store(&runtime->has_queue_checker, false);
    }
    return needs_queue_checks(runtime) && !atomic_exchange(&runtime->has_queue_checker, true);
}

/* The time of the next timer if no other sleeper will wake by then; otherwise TRP_FOREVER. */
static uint64_t take_alarm(trp_runtime *runtime)
{
    uint64_t next = atomic_load(&runtime->next_timer), alarm = atomic_load(&runtime->alarm);
    while (next < alarm)
        if (atomic_compare_exchange_weak(&runtime->alarm, &alarm, next))
            return next;
    return TRP_FOREVER;
}

/* Returns a searching worker, or NULL when the runtime ends. */
static trp_worker *sleep_until_called(trp_runtime *runtime)
{
    trp_worker *worker;
    bool checks_queues = false;
    atomic_fetch_add(&runtime->sleepers, 1);
    for (;;) {
        /* Read first: a wake-up after this cuts the sleep short. */
        uint32_t wake_count = atomic_load(&runtime->wake_count);
        worker = trp_change_any_worker(runtime, TRP_WORKER_CALLED, TRP_WORKER_SEARCHING);
        if (worker || atomic_load(&runtime->exiting))
            break;
        checks_queues = settle_queue_checks(runtime, checks_queues);
        uint64_t alarm = take_alarm(runtime);
        uint64_t next_check = checks_queues ? atomic_load(&runtime->next_queue_check) : TRP_FOREVER;
        atomic_fetch_add_explicit(&runtime->sleeps, 1, memory_order_relaxed);
        uint64_t deadline = TRP_MIN(alarm, next_check);
        if (!trp_sleep_on_descriptors(runtime, wake_count, deadline))
            trp_futex_wait(&runtime->wake_count, wake_count, deadline);
        atomic_compare_exchange_strong(&runtime->alarm, &alarm, TRP_FOREVER);
        trp_keep_time(runtime, trp_now());
    }
    atomic_fetch_sub(&runtime->sleepers, 1);
    if (checks_queues)
        atomic_store(&runtime->has_queue_checker, false);
    if (atomic_load(&runtime->next_timer) < atomic_load(&runtime->alarm))
        trp_wake_sleeper(runtime);
    return worker;
}

static bool work_visible(const trp_worker *worker)
{
    return trp_tasks_visible(worker->runtime) || trp_vacancies(worker->runtime, worker) > 0;
}

void trp_let_messages_gather(trp_worker *worker)
{
    if (worker->waiting.latch || worker->waiting.deadline || trp_deque_size(&worker->deque) > 0)
        return;
    for (uint64_t end = trp_now() + GATHER_TIME; !work_visible(worker) && trp_now() < end;)
        trp_spin_pause();
    worker->last_look = 0;
}

/* True if the worker is now busy and this thread's; false if it is freed or a caller has taken it.
 * It waits longer for loops that a running task has yet to open. */
static bool search(trp_worker *worker)
{
    trp_runtime *runtime = worker->runtime;
    uint32_t expected = TRP_WORKER_SEARCHING;
    uint64_t began = trp_now(), give_up = began + TRP_SPIN_TIME;
    int cpu = sched_getcpu();
    atomic_store_explicit(&runtime->search_cpu, cpu, memory_order_relaxed);
    while (!work_visible(worker)) {
        if (atomic_load_explicit(&worker->state, memory_order_relaxed) != TRP_WORKER_SEARCHING)
            return false;
        uint64_t now = trp_now();
        if (trp_needs_poll(runtime))
            trp_poll_descriptors(runtime);
        trp_keep_time(runtime, now);
        if (now >= give_up && now < began + TRP_LINGER_TIME && trp_expected_helpers(runtime)) {
            give_up = now + TRP_SPIN_TIME;
            sched_yield(); /* It may have been woken on that task's own processor. */
        } else if (now >= give_up) {
            /* The recheck: work shared since the last look counted on this worker's search. */
            if (!atomic_compare_exchange_strong(&worker->state, &expected, TRP_WORKER_FREE) ||
                !work_visible(worker))
                return false;
            expected = TRP_WORKER_FREE;
            break;
        } else if (atomic_load_explicit(&runtime->waiter_cpu, memory_order_relaxed) == cpu) {
            trp_yield_processor(now);
        }
        trp_spin_pause();
    }
    return atomic_compare_exchange_strong(&worker->state, &expected, TRP_WORKER_BUSY);
}

void *trp_thread_main(void *context)
{
    trp_runtime *runtime = context;
    for (trp_worker *worker; (worker = sleep_until_called(runtime));) {
        trp_call_expected_helpers(runtime);
        while (search(worker)) {
            trp_request_queue_checks(runtime);
            trp_enter_worker(worker);
            while (trp_work(worker))
                ;
            trp_leave_worker(worker, TRP_WORKER_SEARCHING);
        }
        if (trp_tracing(runtime))
            trp_record_moment(runtime,
                              (trp_event){.tid = worker->index + 1, .kind = TRP_EVENT_SLEEP}, NULL);
    }
    return NULL;
}
