/* Threads that are not the runtime's own, and handlers, waiting or working in a worker's place. */
#include "sched/scheduler.h"

#include <sched.h>

/* Bounds the stack that handlers use when each waits and so runs the next. */
#define MAX_WAIT_DEPTH 256
/* A call of fewer messages than this never reads the clock. */
#define UNTIMED_MESSAGES 4

typedef struct queued_start {
    trp_task task;
    void (*start)(void *);
    void *context;
} queued_start;

static void run_queued_start(trp_worker *worker, trp_task *task)
{
    (void)worker;
    queued_start *queued = TRP_CONTAINER_OF(task, queued_start, task);
    queued->start(queued->context);
}

/* For the rare waits that nobody can end by a wake-up: sleeps an eighth of the time waited so far.
 */
static void sleep_briefly(trp_latch *latch, uint64_t since)
{
    uint64_t now = trp_now();
    trp_latch_sleep(latch, now + TRP_MIN((now - since) / 8 + TRP_MICROSECOND, TRP_MILLISECOND / 2));
}

/* Works until the wait's latch opens (true), there has been nothing to do for a while, or it is
 * the turn of tasks that this thread may not run. */
static bool work_while_closed(trp_worker *worker)
{
    uint64_t give_up = 0;
    while (!trp_latch_is_open(worker->waiting.latch)) {
        if (worker->shared_first && !trp_keeps_time(worker))
            return false;
        if (trp_work(worker)) {
            give_up = 0;
            continue;
        }
        uint64_t now = trp_now();
        if (trp_keeps_time(worker))
            trp_keep_time(worker->runtime, now);
        worker->last_look = 0;
        if (!give_up)
            give_up = now + TRP_SPIN_TIME;
        if (now >= give_up)
            return false;
        trp_spin_pause();
    }
    return true;
}

/* The last resort of a thread that waits for a job: another job may hold the memory that its own
 * needs, with no other thread to run it. False if there was no task. */
static bool help_out(trp_worker *worker)
{
    worker->waiting.helps_out = true;
    trp_fire_timers(worker->runtime, trp_now());
    bool worked = trp_work(worker);
    worker->waiting.helps_out = worker->shared_first = false;
    return worked;
}

/* ---- Waiting without a worker ---- */

static void work_and_leave(trp_worker *worker)
{
    /* With no workers, nobody else can do what the job waits for. */
    bool is_alone = trp_has_no_workers(worker->runtime) && worker->waiting.group;
    while (!work_while_closed(worker) && is_alone && !worker->shared_first && help_out(worker))
        continue;
    trp_release_worker(worker);
}

static trp_worker *claim_worker_for(trp_runtime *runtime, const trp_job_wait *wait)
{
    trp_worker *worker = trp_claim_worker(runtime);
    if (worker)
        worker->waiting = (trp_wait_state){wait->latch, .group = wait->group};
    return worker;
}

/* The workers may all be waiting for a lock that this thread holds, so it goes on without them. */
static void work_as_guest(trp_runtime *runtime, const trp_job_wait *wait)
{
    trp_worker guest = {
        .runtime = runtime, .fork_level = TRP_FORK_LEVELS, .kind = TRP_GUEST_WORKER};
    trp_enter_worker(&guest);
    guest.waiting = (trp_wait_state){wait->latch, .group = wait->group};
    guest.queue_checks_arranged = true;
    while (!trp_latch_is_open(wait->latch) && help_out(&guest))
        continue;
    trp_leave_worker(&guest, TRP_WORKER_FREE);
    trp_slots_empty_cache(&runtime->slots, &guest.free_slots);
}

static void sleep_or_work_until(trp_runtime *runtime, const trp_job_wait *wait, uint64_t deadline)
{
    if (!trp_has_no_workers(runtime)) {
        trp_latch_sleep(wait->latch, deadline);
        return;
    }
    for (uint64_t now = trp_now(), since = now; !trp_latch_is_open(wait->latch) && now < deadline;
         now = trp_now()) {
        trp_worker *worker = claim_worker_for(runtime, wait);
        if (worker) {
            work_and_leave(worker);
            since = wait->group && trp_tasks_visible(runtime) ? trp_now() : since;
        }
        sleep_briefly(wait->latch, since);
    }
}

static void await(trp_runtime *runtime, const trp_job_wait *wait)
{
    for (uint64_t before = TRP_FOREVER; !trp_latch_is_open(wait->latch);) {
        sleep_or_work_until(runtime, wait,
                            wait->group ? trp_now() + TRP_STALL_TIME / 2 : TRP_FOREVER);
        if (trp_latch_is_open(wait->latch))
            return;
        /* The job's tasks may be queued behind a handler that has stalled. */
        for (uint32_t i = 0; i < trp_tiered_count(runtime); i++)
            trp_share_deque(&runtime->workers[i]);
        if (trp_measure_progress(runtime) == before)
            work_as_guest(runtime, wait);
        before = trp_measure_progress(runtime);
    }
}

/* ---- Handlers ---- */

/* The thread keeps its worker, since no other thread may be there to take it. */
static void idle_in_handler(trp_worker *worker, uint64_t since)
{
    if (!worker->waiting.group ||
        (!trp_give_way(worker, trp_classes_held_up(worker, trp_now())) && !help_out(worker)))
        sleep_briefly(worker->waiting.latch, since);
}

static void wait_in_handler(trp_worker *worker, const trp_job_wait *wait, trp_task_class class)
{
    trp_wait_state outer = worker->waiting;
    trp_group outer_group = atomic_load_explicit(&worker->group, memory_order_relaxed);
    trp_task_class outer_class = worker->class;
    trp_launch_part outside_launches;
    trp_begin_part(&outside_launches, NULL);
    worker->waiting = (trp_wait_state){wait->latch, .depth = outer.depth + 1, .group = wait->group};
    worker->slice_end = 0;
    worker->shared_first = false;
    if (wait->group)
        trp_share_deque(worker);
    wait->start(wait->context);
    bool is_substitute = worker->kind == TRP_SUBSTITUTE_WORKER;
    /* Its primary runs the other actors, so a substitute need not. */
    for (uint64_t since = 0; (is_substitute && !wait->group) || !work_while_closed(worker);) {
        worker->class = class;
        if (is_substitute) {
            trp_end_turn(worker);
            await(worker->runtime, wait);
            trp_request_turn(worker);
            break;
        }
        idle_in_handler(worker, since = since ? since : trp_now());
    }
    trp_end_part(&outside_launches);
    worker->waiting = outer;
    atomic_store_explicit(&worker->group, outer_group, memory_order_relaxed);
    worker->class = outer_class;
}

void trp_lock_slow_mutex(trp_runtime *runtime, pthread_mutex_t *mutex)
{
    trp_worker *worker = trp_current_worker(runtime);
    if (!worker) {
        pthread_mutex_lock(mutex);
        return;
    }
    trp_share_deque(worker);
    for (uint64_t since = trp_now(); pthread_mutex_trylock(mutex) != 0;) {
        trp_give_way(worker, trp_classes_held_up(worker, trp_now()));
        sleep_briefly(&(trp_latch){0}, since);
    }
}

/* ---- Outside threads ---- */

static void start_as_worker(trp_worker *worker, void (*start)(void *), void *context)
{
    /* The one task that `start` wakes runs at once, so nobody need be woken to watch over it. */
    bool alone = worker->queue_checks_arranged;
    worker->queue_checks_arranged = true;
    start(context);
    worker->queue_checks_arranged = alone;
    if (!alone && trp_deque_size(&worker->deque) > 1)
        trp_arrange_queue_checks(worker);
    worker->countdown = worker->stride = UNTIMED_MESSAGES;
}

static void wait_outside(trp_runtime *runtime, const trp_job_wait *wait, trp_task_class class)
{
    queued_start queued = {
        {wait->group, class, .run = run_queued_start}, wait->start, wait->context};
    /* Only an urgent caller overtakes those that already wait. */
    bool first_in_line =
        wait->urgent || trp_has_no_workers(runtime) || !atomic_load(&runtime->shared.size);
    trp_worker *worker = first_in_line ? claim_worker_for(runtime, wait) : NULL;
    if (worker) {
        start_as_worker(worker, wait->start, wait->context);
        work_and_leave(worker);
    } else {
        /* With one worker, only the order would change. */
        if (runtime->worker_count > 1 && !wait->urgent)
            queued.task.waiter_cpu = (uint16_t)(sched_getcpu() + 1);
        trp_share(runtime, &queued.task);
    }
    await(runtime, wait);
}

void trp_wait_for_job(trp_runtime *runtime, const trp_job_wait *wait)
{
    trp_task_class class = wait->urgent ? TRP_CLASS_URGENT : TRP_CLASS_BLOCKING_RUNS;
    trp_worker *worker = trp_current_worker(runtime);
    if (worker)
        wait_in_handler(worker, wait, class);
    else
        wait_outside(runtime, wait, class);
}

bool trp_is_in_handler(trp_runtime *runtime)
{
    const trp_worker *worker = trp_current_worker(runtime);
    return worker && !worker->waiting.group && !trp_current_part;
}

/* Spinning on the worker's own processor would only keep it from answering. There the thread sleeps
 * at once, and the worker yields to it where it would spin. */
static void wait_for_workers(trp_runtime *runtime, const trp_job_wait *wait)
{
    wait->start(wait->context);
    int cpu = sched_getcpu();
    if (cpu == atomic_load(&runtime->search_cpu)) {
        atomic_store(&runtime->waiter_cpu, cpu);
        await(runtime, wait);
        atomic_compare_exchange_strong(&runtime->waiter_cpu, &cpu, -1);
        return;
    }
    for (uint64_t give_up = trp_now() + TRP_SPIN_TIME;
         !trp_latch_is_open(wait->latch) && trp_now() < give_up;)
        trp_spin_pause();
    await(runtime, wait);
}

trp_status trp_wait_until(trp_runtime *runtime, void (*start)(void *), void *context,
                          trp_latch *latch)
{
    if (trp_is_forked(runtime))
        return TRP_ERR_FORKED;
    const trp_job_wait wait = {start, context, latch};
    trp_worker *worker = trp_current_worker(runtime);
    if (worker && worker->waiting.depth >= MAX_WAIT_DEPTH)
        return TRP_ERR_LIMIT;
    if (worker) {
        wait_in_handler(worker, &wait, TRP_CLASS_MESSAGES);
    } else if (trp_has_no_workers(runtime)) {
        wait_outside(runtime, &wait, TRP_CLASS_MESSAGES);
    } else {
        wait_for_workers(runtime, &wait);
    }
    return TRP_OK;
}

int trp_runtime_fd(const trp_runtime *runtime)
{
    return trp_has_no_workers(runtime) ? runtime->poller.sets[TRP_READABLE] : -1;
}

trp_status trp_runtime_poll(trp_runtime *runtime, uint64_t budget_ns)
{
    if (trp_is_forked(runtime))
        return TRP_ERR_FORKED;
    if (!trp_has_no_workers(runtime) || trp_current_worker(runtime))
        return TRP_ERR_ARGUMENT;
    trp_worker *worker = trp_claim_worker(runtime);
    if (worker) {
        uint64_t deadline = trp_deadline_after(budget_ns);
        worker->waiting.deadline = deadline;
        worker->countdown = 2; /* The first message is not asked to yield. */
        trp_fire_timers(runtime, trp_now());
        /* Even with no watch: the event of a cancelled one would keep the descriptor readable. */
        trp_poll_descriptors(runtime);
        while (worker->last_look < deadline && trp_work(worker))
            ;
        trp_release_worker(worker);
    }
    trp_wake_sleeper(runtime);
    return TRP_OK;
}

/* False if a worker is busy. */
static bool count_departures(trp_runtime *runtime, uint64_t *out_total)
{
    *out_total = 0;
    for (uint32_t i = 0; i < trp_tiered_count(runtime); i++) {
        if (atomic_load(&runtime->workers[i].state) >= TRP_WORKER_BUSY)
            return false;
        *out_total += atomic_load(&runtime->workers[i].departures);
    }
    return true;
}

/* Work may move while we look, but not without some worker being busy or left meanwhile. */
static bool is_quiet(trp_runtime *runtime)
{
    uint64_t before, after;
    return count_departures(runtime, &before) && !atomic_load(&runtime->offload.unfinished) &&
           !atomic_load(&runtime->children_down) && !atomic_load(&runtime->shared.size) &&
           count_departures(runtime, &after) && before == after;
}

trp_status trp_runtime_drain(trp_runtime *runtime, uint64_t timeout_ns)
{
    if (trp_is_forked(runtime))
        return TRP_ERR_FORKED;
    if (trp_current_worker(runtime))
        return TRP_ERR_ARGUMENT;
    uint64_t since = trp_now(), deadline = trp_deadline_after(timeout_ns);
    for (trp_latch never = {0};; sleep_briefly(&never, since)) {
        if (trp_has_no_workers(runtime))
            trp_runtime_poll(runtime, deadline - TRP_MIN(trp_now(), deadline));
        if (is_quiet(runtime))
            return TRP_OK;
        if (trp_now() >= deadline)
            return TRP_ERR_TIMEOUT;
    }
}
