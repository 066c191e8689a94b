/* What a seated thread runs next.
 *
 * Moving an actor to another core costs more than many messages, so a worker keeps the tasks it
 * wakes and runs the newest first. It offers them to others only when they prove to be worth it:
 * when its messages are slow, or when they have waited a whole time slice. */
#include "sched/scheduler.h"

/* After this long, tasks that wait get their turn. */
#define SLICE (100 * TRP_MICROSECOND)
/* A handler that yields loses its caches, so it is asked to less often. */
#define LONG_SLICE TRP_MILLISECOND
/* Messages that take this long are worth moving to another core. */
#define HEAVY_MESSAGE (2 * TRP_MICROSECOND)
/* A look at the clock costs as much as a few light messages. */
#define MAX_STRIDE 16
#define MAX_HAUL 32

void trp_share(trp_runtime *runtime, trp_task *task)
{
    trp_shared_push(&runtime->shared, task, false);
    trp_call_worker(runtime);
}

bool trp_offer(trp_worker *worker)
{
    if (!atomic_load(&worker->offering))
        atomic_store(&worker->offering, true);
    return trp_call_worker(worker->runtime);
}

void trp_start_patrol(trp_worker *worker)
{
    worker->needs_no_patrol = true;
    atomic_store(&worker->patrolled, true);
    trp_request_patrol(worker->runtime);
}

bool trp_tasks_visible(trp_runtime *runtime)
{
    for (uint32_t i = 0; i < runtime->worker_count; i++)
        if (atomic_load(&runtime->workers[i].offering))
            return true;
    return atomic_load(&runtime->shared.size) > 0;
}

/* Moves up to half of the victim's tasks to the thief's deque. */
static void rob(trp_worker *thief, trp_worker *victim)
{
    trp_task *haul[MAX_HAUL];
    int32_t size = trp_deque_size(&victim->deque), half = (TRP_MAX(size, 0) + 1) / 2;
    size_t count = trp_deque_steal(&victim->deque, haul, (size_t)TRP_MIN(half, MAX_HAUL));
    if (trp_deque_size(&victim->deque) <= 0)
        atomic_store(&victim->offering, false);
    trp_count(&thief->steals, count);
    if (count && trp_tracing(thief->runtime))
        trp_record_moment(thief->runtime,
                          (trp_event){.kind = TRP_EVENT_STEAL, .share = {count, victim->index + 1}},
                          NULL);
    while (count > 0)
        trp_schedule(thief, haul[--count]);
}

static trp_task *steal(trp_worker *thief)
{
    trp_runtime *runtime = thief->runtime;
    if (atomic_load(&thief->offering))
        atomic_store(&thief->offering, false);
    for (uint32_t step = 1; step < runtime->worker_count; step++) {
        trp_worker *victim = &runtime->workers[(thief->index + step) % runtime->worker_count];
        if (!atomic_load(&victim->offering))
            continue;
        rob(thief, victim);
        trp_task *task = trp_deque_pop(&thief->deque);
        if (task)
            return task;
    }
    return NULL;
}

static trp_task *find_task(trp_worker *worker)
{
    trp_runtime *runtime = worker->runtime;
    worker->shared_first = false;
    worker->slice_end = 0;
    trp_task *task = trp_shared_pop(&runtime->shared);
    if (!task)
        task = trp_deque_pop(&worker->deque);
    if (!task)
        task = steal(worker);
    if (task)
        trp_hand_on(runtime);
    return task;
}

bool trp_work(trp_worker *worker)
{
    trp_task *task = worker->shared_first ? NULL : trp_deque_pop(&worker->deque);
    if (!task)
        task = find_task(worker);
    if (!task)
        return trp_help(worker);
    task->run(worker, task);
    trp_want_no_helpers(worker);
    return true;
}

/* True if tasks wait that no idle worker will come for. */
static bool holds_up_others(trp_worker *worker)
{
    if (trp_deque_size(&worker->deque) > 0)
        return !trp_offer(worker);
    return atomic_load(&worker->runtime->shared.size) && !trp_call_worker(worker->runtime);
}

/* Starts the slice if need be. A handler that waits inside another's wait gets a longer one, since
 * each task that it gives way to may nest deeper still. */
static uint64_t slice_end(trp_worker *worker, uint64_t now)
{
    if (!worker->slice_end)
        worker->slice_end = now + (SLICE << TRP_MIN(worker->visit.depth, 10));
    return worker->slice_end;
}

static void adapt_stride(trp_worker *worker, uint64_t now)
{
    bool heavy =
        worker->last_look && now - worker->last_look > (uint64_t)worker->stride * HEAVY_MESSAGE;
    worker->stride = heavy || worker->visit.deadline ? 1 : TRP_MIN(2 * worker->stride, MAX_STRIDE);
    worker->countdown = worker->stride;
    worker->last_look = now;
    if (heavy && trp_deque_size(&worker->deque) > 0)
        trp_offer(worker);
}

bool trp_check_clock(trp_worker *worker)
{
    uint64_t now = trp_now();
    adapt_stride(worker, now);
    trp_fire_timers(worker->runtime, now);
    if (trp_host_is_expected(worker->runtime))
        trp_let_host_run(worker, now);
    if (trp_latch_is_open(worker->visit.latch) ||
        (worker->visit.deadline && now >= worker->visit.deadline))
        return true;
    if (now < slice_end(worker, now))
        return false;
    worker->slice_end = now + SLICE;
    if (!holds_up_others(worker))
        return false;
    /* The oldest local task joins the shared queue, whose head runs next: everyone gets a turn. */
    trp_task *oldest;
    if (trp_deque_steal(&worker->deque, &oldest, 1))
        trp_shared_push(&worker->runtime->shared, oldest, false);
    worker->shared_first = true;
    return true;
}

bool trp_should_yield(trp_runtime *runtime, bool urgent)
{
    trp_worker *worker = trp_current_worker(runtime);
    if (!worker)
        return false;
    if (atomic_load(&runtime->next_timer) < atomic_load(&runtime->alarm))
        trp_fire_timers(runtime, trp_now());
    if (!urgent && trp_host_is_expected(runtime))
        trp_let_host_run(worker, trp_now());
    bool yield = trp_latch_is_open(worker->visit.latch) ||
                 (worker->visit.deadline && trp_now() >= worker->visit.deadline);
    if (!yield && holds_up_others(worker)) {
        if (!urgent && !worker->visit.depth &&
            atomic_load_explicit(&runtime->shared.has_urgent, memory_order_relaxed))
            worker->slice_end = 1;
        uint64_t now = trp_now();
        yield = now >= slice_end(worker, now) + LONG_SLICE;
    }
    if (yield)
        worker->countdown = 0;
    return yield;
}
