/* What a worker runs next.
 *
 * Moving an actor to another core costs more than many messages, so a worker keeps the tasks it
 * wakes and runs the newest first. It offers them to others only when they prove to be worth it:
 * when its messages are slow, or when they have waited a whole time slice. */
#include "sched/scheduler.h"

/* Messages that take this long are worth moving to another core. */
#define HEAVY_MESSAGE (2 * TRP_MICROSECOND)
/* A look at the clock costs as much as a few light messages. */
#define MAX_STRIDE 16
#define MAX_STOLEN 32

void trp_share(trp_runtime *runtime, trp_task *task)
{
    trp_shared_push(&runtime->shared, task);
    trp_call_worker(runtime);
}

void trp_share_deque(trp_worker *worker)
{
    for (trp_task *task; trp_deque_steal(&worker->deque, &task, 1);)
        trp_share(worker->runtime, task);
}

bool trp_offer(trp_worker *worker)
{
    if (!atomic_load(&worker->offering))
        atomic_store(&worker->offering, true);
    return trp_call_worker(worker->runtime);
}

void trp_arrange_queue_checks(trp_worker *worker)
{
    worker->queue_checks_arranged = true;
    atomic_store(&worker->wants_queue_checks, true);
    trp_request_queue_checks(worker->runtime);
}

bool trp_tasks_visible(trp_runtime *runtime)
{
    for (uint32_t i = 0; i < trp_tiered_count(runtime); i++)
        if (atomic_load(&runtime->workers[i].offering))
            return true;
    return atomic_load(&runtime->shared.size) > 0;
}

/* Moves up to half of the victim's tasks to the thief's deque. */
static void steal_from(trp_worker *thief, trp_worker *victim)
{
    trp_task *stolen[MAX_STOLEN];
    int32_t size = trp_deque_size(&victim->deque), half = (TRP_MAX(size, 0) + 1) / 2;
    size_t count = trp_deque_steal(&victim->deque, stolen, (size_t)TRP_MIN(half, MAX_STOLEN));
    if (trp_deque_size(&victim->deque) <= 0)
        atomic_store(&victim->offering, false);
    trp_count(&thief->steals, count);
    if (count && trp_tracing(thief->runtime))
        trp_record_moment(
            thief->runtime,
            (trp_event){.kind = TRP_EVENT_STEAL, .share = {count, victim->tile_index + 1}}, NULL);
    while (count > 0)
        trp_schedule(thief, stolen[--count]);
}

static trp_task *steal(trp_worker *thief)
{
    trp_runtime *runtime = thief->runtime;
    if (atomic_load(&thief->offering))
        atomic_store(&thief->offering, false);
    for (uint32_t step = 1, count = trp_tiered_count(runtime); step < count; step++) {
        trp_worker *victim = &runtime->workers[(thief->index + step) % count];
        if (!atomic_load(&victim->offering) ||
            (thief->waiting.group && atomic_load(&victim->group) != thief->waiting.group))
            continue;
        steal_from(thief, victim);
        trp_task *task = trp_deque_pop(&thief->deque);
        if (task)
            return task;
    }
    return NULL;
}

static trp_task *take_shared(trp_worker *worker)
{
    trp_shared_queue *shared = &worker->runtime->shared;
    if (!worker->waiting.group)
        return trp_shared_pop(shared, trp_classes_of(worker));
    trp_task *task = trp_shared_take(shared, worker->waiting.group);
    return task || !worker->waiting.helps_out ? task : trp_shared_take(shared, TRP_SYSTEM_GROUP);
}

static trp_task *find_task(trp_worker *worker)
{
    worker->shared_first = false;
    worker->slice_end = 0;
    trp_task *task = take_shared(worker);
    if (!task)
        task = trp_deque_pop(&worker->deque);
    if (!task && trp_classes_of(worker) == TRP_ANY_CLASS)
        task = steal(worker);
    if (task)
        trp_call_replacements(worker->runtime);
    return task;
}

bool trp_work(trp_worker *worker)
{
    trp_task *task = worker->shared_first ? NULL : trp_deque_pop(&worker->deque);
    if (!task)
        task = find_task(worker);
    if (!task)
        return trp_help(worker);
    trp_begin_task(worker, task);
    task->run(worker, task);
    trp_want_no_helpers(worker);
    return true;
}

unsigned trp_classes_held_up(trp_worker *worker, uint64_t now)
{
    trp_runtime *runtime = worker->runtime;
    trp_poll_if_due(runtime, now);
    unsigned classes = atomic_load(&runtime->shared.classes);
    if (atomic_load(&runtime->next_timer) <= now - TRP_SLICE)
        classes |= 1u << TRP_CLASS_MESSAGES;
    return classes && !trp_call_worker(runtime) ? classes : 0;
}

uint64_t trp_measure_progress(trp_runtime *runtime)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < runtime->worker_count; i++) {
        trp_worker *worker = &runtime->workers[i];
        total += atomic_load(&worker->messages) + atomic_load(&worker->checkpoints_passed) +
                 atomic_load(&worker->departures);
    }
    return total;
}

/* True if tasks wait that no idle worker will come for. Those of a thread's own job can wait. */
static bool holds_up_others(trp_worker *worker, uint64_t now)
{
    bool holds_own = trp_deque_size(&worker->deque) > 0 && !trp_offer(worker);
    return (holds_own && !worker->waiting.group) || trp_classes_held_up(worker, now);
}

/* Starts the slice if need be. A handler that waits inside another's wait gets a longer one, since
 * each task that it gives way to may nest deeper still. */
static uint64_t slice_end(trp_worker *worker, uint64_t now)
{
    if (!worker->slice_end)
        worker->slice_end =
            now + (worker->waiting.group ? TRP_LONG_SLICE
                                         : TRP_SLICE << TRP_MIN(worker->waiting.depth, 10));
    return worker->slice_end;
}

static void adapt_stride(trp_worker *worker, uint64_t now)
{
    bool heavy =
        worker->last_look && now - worker->last_look > (uint64_t)worker->stride * HEAVY_MESSAGE;
    worker->stride =
        heavy || worker->waiting.deadline ? 1 : TRP_MIN(2 * worker->stride, MAX_STRIDE);
    worker->countdown = worker->stride;
    worker->last_look = now;
    if (heavy && trp_deque_size(&worker->deque) > 0)
        trp_offer(worker);
}

/* Does what falls due on a busy worker. True if the thread has other things to do than work. */
static bool do_periodic_work(trp_worker *worker, uint64_t now)
{
    if (trp_keeps_time(worker))
        trp_fire_timers(worker->runtime, now);
    trp_poll_if_due(worker->runtime, now);
    if (worker->class != TRP_CLASS_URGENT && trp_host_is_expected(worker->runtime))
        trp_let_host_run(worker, now);
    return trp_latch_is_open(worker->waiting.latch) ||
           (worker->waiting.deadline && now >= worker->waiting.deadline);
}

/* A handler that waits for its own job cannot leave it on the stack under another, so it lends the
 * worker out instead. */
static bool gives_way_in_place(trp_worker *worker, uint64_t now)
{
    const trp_wait_state *waiting = &worker->waiting;
    if (!waiting->group || !waiting->depth || waiting->helps_out)
        return false;
    trp_give_way(worker, trp_classes_held_up(worker, now));
    worker->slice_end = 0;
    return true;
}

bool trp_check_clock(trp_worker *worker)
{
    uint64_t now = trp_now();
    adapt_stride(worker, now);
    bool must_yield = worker->must_yield || trp_turn_is_over(worker, now);
    worker->must_yield = false;
    if (do_periodic_work(worker, now))
        return true;
    if (!must_yield) {
        if (now < slice_end(worker, now))
            return false;
        worker->slice_end = now + TRP_SLICE;
        if (!holds_up_others(worker, now))
            return false;
    }
    if (gives_way_in_place(worker, now))
        return false;
    /* The oldest local task joins the shared queue, which is served next: everyone gets a turn. */
    trp_task *oldest;
    if (trp_deque_steal(&worker->deque, &oldest, 1))
        trp_shared_push(&worker->runtime->shared, oldest);
    worker->shared_first = true;
    return true;
}

static void end_slice(trp_worker *worker)
{
    worker->must_yield = true;
    worker->countdown = 0;
}

/* With nothing at all to attend to, a handler is spared the clock. */
static bool may_need_to_yield(trp_worker *worker)
{
    trp_runtime *runtime = worker->runtime;
    return atomic_load(&runtime->shared.size) || trp_deque_size(&worker->deque) > 0 ||
           trp_events_are_unattended(runtime) || trp_host_is_expected(runtime) ||
           trp_latch_is_open(worker->waiting.latch) || worker->waiting.deadline ||
           worker->kind == TRP_SUBSTITUTE_WORKER;
}

bool trp_should_yield(trp_runtime *runtime)
{
    trp_worker *worker = trp_current_worker(runtime);
    if (!worker)
        return false;
    trp_count(&worker->checkpoints_passed, 1);
    if (!may_need_to_yield(worker))
        return false;
    uint64_t now = trp_now();
    bool yields = do_periodic_work(worker, now) || trp_turn_is_over(worker, now);
    if (!yields && holds_up_others(worker, now)) {
        bool is_overtaken = worker->class != TRP_CLASS_URGENT &&
                            atomic_load(&runtime->shared.classes) >> TRP_CLASS_URGENT;
        yields = is_overtaken ||
                 now >= slice_end(worker, now) + (worker->waiting.group ? 0 : TRP_LONG_SLICE);
    }
    if (!yields || gives_way_in_place(worker, now))
        return false;
    end_slice(worker);
    return true;
}

void trp_yield_to_blocking_runs(trp_runtime *runtime)
{
    trp_worker *worker = trp_current_worker(runtime);
    if (worker && atomic_load(&runtime->shared.classes) >> TRP_CLASS_BLOCKING_RUNS & 1)
        end_slice(worker);
}
