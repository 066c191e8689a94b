/* Threads that are not the runtime's own, and handlers, waiting or working in a worker's place. */
#include "sched/scheduler.h"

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

/* For the rare waits that nobody can ring for: sleeps an eighth of the time waited so far. */
static void doze(trp_latch *latch, uint64_t since)
{
    uint64_t now = trp_now();
    trp_latch_sleep(latch, now + TRP_MIN((now - since) / 8 + TRP_MICROSECOND, TRP_MILLISECOND / 2));
}

/* Works until the visit's latch opens (true) or there has been nothing to do for a while. */
static bool work_while_closed(trp_worker *worker)
{
    uint64_t give_up = 0;
    while (!trp_latch_is_open(worker->visit.latch)) {
        if (trp_work(worker)) {
            give_up = 0;
            continue;
        }
        uint64_t now = trp_now();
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

/* The handler's thread keeps its seat, since no other thread may be there to take it. */
static trp_status run_nested(trp_worker *worker, void (*start)(void *), void *context,
                             trp_latch *latch)
{
    trp_visit outer = worker->visit;
    if (outer.depth == MAX_WAIT_DEPTH)
        return TRP_ERR_LIMIT;
    worker->visit = (trp_visit){.latch = latch, .depth = outer.depth + 1};
    worker->slice_end = 0;
    start(context);
    for (uint64_t since = 0; !work_while_closed(worker); doze(latch, since))
        since = since ? since : trp_now();
    worker->visit = outer;
    return TRP_OK;
}

static void start_in_seat(trp_worker *worker, void (*start)(void *), void *context)
{
    /* The one task that `start` wakes runs at once, so nobody need be woken to watch over it. */
    bool alone = worker->needs_no_patrol;
    worker->needs_no_patrol = true;
    start(context);
    worker->needs_no_patrol = alone;
    if (!alone && trp_deque_size(&worker->deque) > 1)
        trp_start_patrol(worker);
    worker->countdown = worker->stride = UNTIMED_MESSAGES;
}

static void work_and_leave(trp_worker *worker, trp_latch *latch)
{
    worker->visit.latch = latch;
    work_while_closed(worker);
    trp_return_seat(worker);
}

static void await(trp_runtime *runtime, trp_latch *latch)
{
    if (!trp_has_no_workers(runtime)) {
        trp_latch_sleep(latch, TRP_FOREVER);
        return;
    }
    for (uint64_t since = trp_now(); !trp_latch_is_open(latch); doze(latch, since)) {
        trp_worker *worker = trp_borrow_seat(runtime);
        if (worker)
            work_and_leave(worker, latch);
    }
}

trp_status trp_run_until(trp_runtime *runtime, void (*start)(void *), void *context,
                         trp_latch *latch, bool urgent)
{
    if (trp_is_forked(runtime))
        return TRP_ERR_FORKED;
    trp_worker *worker = trp_current_worker(runtime);
    if (worker)
        return run_nested(worker, start, context, latch);
    queued_start queued = {{run_queued_start}, start, context};
    /* Only an urgent caller overtakes those that already wait. */
    bool first_in_line =
        urgent || trp_has_no_workers(runtime) || !atomic_load(&runtime->shared.size);
    worker = first_in_line ? trp_borrow_seat(runtime) : NULL;
    if (worker) {
        start_in_seat(worker, start, context);
        work_and_leave(worker, latch);
    } else {
        trp_shared_push(&runtime->shared, &queued.task, urgent);
        trp_call_worker(runtime);
    }
    if (!trp_latch_is_open(latch))
        await(runtime, latch);
    return TRP_OK;
}

trp_status trp_wait_until(trp_runtime *runtime, void (*start)(void *), void *context,
                          trp_latch *latch)
{
    if (trp_is_forked(runtime) || trp_has_no_workers(runtime) || trp_current_worker(runtime))
        return trp_run_until(runtime, start, context, latch, false);
    start(context);
    for (uint64_t give_up = trp_now() + TRP_SPIN_TIME;
         !trp_latch_is_open(latch) && trp_now() < give_up;)
        trp_spin_pause();
    await(runtime, latch);
    return TRP_OK;
}

int trp_runtime_fd(const trp_runtime *runtime)
{
    return runtime->host_fd;
}

trp_status trp_runtime_poll(trp_runtime *runtime, uint64_t budget_ns)
{
    if (trp_is_forked(runtime))
        return TRP_ERR_FORKED;
    if (!trp_has_no_workers(runtime) || trp_current_worker(runtime))
        return TRP_ERR_ARGUMENT;
    trp_worker *worker = trp_borrow_seat(runtime);
    if (worker) {
        uint64_t deadline = trp_deadline_after(budget_ns);
        worker->visit.deadline = deadline;
        worker->countdown = 2; /* The first message is not asked to yield. */
        trp_fire_timers(runtime, trp_now());
        while (worker->last_look < deadline && trp_work(worker))
            ;
        trp_return_seat(worker);
    }
    trp_ring(runtime);
    return TRP_OK;
}

/* False if a seat is busy. */
static bool count_departures(trp_runtime *runtime, uint64_t *out_total)
{
    *out_total = 0;
    for (uint32_t i = 0; i < runtime->worker_count; i++) {
        if (atomic_load(&runtime->workers[i].seat) >= TRP_SEAT_BUSY)
            return false;
        *out_total += atomic_load(&runtime->workers[i].departures);
    }
    return true;
}

/* Work may move while we look, but not without some seat being busy or left meanwhile. */
static bool is_quiet(trp_runtime *runtime)
{
    uint64_t before, after;
    return count_departures(runtime, &before) && !atomic_load(&runtime->offload.unfinished) &&
           !atomic_load(&runtime->shared.size) && count_departures(runtime, &after) &&
           before == after;
}

trp_status trp_runtime_drain(trp_runtime *runtime, uint64_t timeout_ns)
{
    if (trp_is_forked(runtime))
        return TRP_ERR_FORKED;
    if (trp_current_worker(runtime))
        return TRP_ERR_ARGUMENT;
    uint64_t since = trp_now(), deadline = trp_deadline_after(timeout_ns);
    for (trp_latch never = {0};; doze(&never, since)) {
        if (trp_has_no_workers(runtime))
            trp_runtime_poll(runtime, deadline - TRP_MIN(trp_now(), deadline));
        if (is_quiet(runtime))
            return TRP_OK;
        if (trp_now() >= deadline)
            return TRP_ERR_TIMEOUT;
    }
}
