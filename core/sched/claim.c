/* Claiming and releasing workers, and waking threads for them.
 *
 * No task is left unseen, because of one handshake. Whoever shares a task then reads the workers,
 * and calls a free one unless one is already called or searching. Whoever frees a worker, or makes
 * a searching one busy, then reads the queue. */
#include "sched/scheduler.h"

_Thread_local trp_worker *trp_thread_worker;
/* A thread that keeps to one worker finds it in its own cache. */
static _Thread_local uint32_t last_claimed;

static bool change_state(trp_worker *worker, uint32_t from, uint32_t to)
{
    return atomic_load(&worker->state) == from &&
           atomic_compare_exchange_strong(&worker->state, &from, to);
}

trp_worker *trp_change_any_worker(trp_runtime *runtime, uint32_t from, uint32_t to)
{
    for (uint32_t i = 0; i < runtime->worker_count; i++)
        if (change_state(&runtime->workers[i], from, to))
            return &runtime->workers[i];
    return NULL;
}

void trp_enter_worker(trp_worker *worker)
{
    worker->outer = trp_thread_worker;
    trp_thread_worker = worker;
    worker->waiting = (trp_wait_state){0};
    worker->countdown = worker->stride = 1;
    worker->last_look = worker->slice_end = 0;
    worker->shared_first = worker->must_yield = false;
    worker->queue_checks_arranged = worker->runtime->worker_count == 1;
}

static void clear_flag(atomic_bool *flag)
{
    if (atomic_load_explicit(flag, memory_order_relaxed))
        atomic_store_explicit(flag, false, memory_order_relaxed);
}

void trp_leave_worker(trp_worker *worker, uint32_t state)
{
    for (trp_task *task; (task = trp_deque_pop(&worker->deque));)
        trp_share(worker->runtime, task);
    trp_flush_releases(worker);
    clear_flag(&worker->offering);
    trp_want_no_helpers(worker);
    clear_flag(&worker->wants_queue_checks);
    trp_thread_worker = worker->outer;
    trp_count(&worker->departures, 1);
    atomic_store(&worker->state, state);
}

static trp_worker *claim_in_state(trp_runtime *runtime, uint32_t state)
{
    uint32_t index = last_claimed;
    for (uint32_t tried = 0; tried < runtime->worker_count; tried++, index++) {
        if (index >= runtime->worker_count)
            index = 0;
        if (change_state(&runtime->workers[index], state, TRP_WORKER_BUSY)) {
            last_claimed = index;
            return &runtime->workers[index];
        }
    }
    return NULL;
}

size_t trp_home_worker(const trp_runtime *runtime)
{
    const trp_worker *worker = trp_current_worker(runtime);
    return worker ? worker->tile_index : last_claimed < runtime->worker_count ? last_claimed : 0;
}

trp_worker *trp_claim_worker(trp_runtime *runtime)
{
    for (uint32_t state = TRP_WORKER_FREE; state < TRP_WORKER_BUSY; state++) {
        trp_worker *worker = claim_in_state(runtime, state);
        if (!worker)
            continue;
        trp_enter_worker(worker);
        if (state != TRP_WORKER_FREE || atomic_load(&runtime->shared.size))
            trp_call_replacements(runtime);
        return worker;
    }
    return NULL;
}

void trp_release_worker(trp_worker *worker)
{
    trp_runtime *runtime = worker->runtime;
    trp_leave_worker(worker, TRP_WORKER_FREE);
    if (trp_tasks_visible(runtime))
        trp_call_worker(runtime);
    trp_request_queue_checks(runtime);
}

bool trp_call_workers(trp_runtime *runtime, uint32_t wanted, uint32_t helping)
{
    uint32_t coming = 0;
    for (uint32_t i = 0; i < runtime->worker_count && coming < wanted; i++) {
        uint32_t state = atomic_load(&runtime->workers[i].state);
        coming += state == TRP_WORKER_CALLED || state == TRP_WORKER_SEARCHING || state == helping;
    }
    /* Each worker that is called calls two more, so that nobody pays for many system calls. */
    for (int calls = 0; coming < wanted && calls < 2; calls++, coming++) {
        if (!trp_change_any_worker(runtime, TRP_WORKER_FREE, TRP_WORKER_CALLED))
            break;
        trp_wake_sleeper(runtime);
    }
    return coming > 0;
}

bool trp_call_worker(trp_runtime *runtime)
{
    return trp_call_workers(runtime, 1, TRP_WORKER_SEARCHING);
}

void trp_call_replacements(trp_runtime *runtime)
{
    trp_call_workers(runtime, trp_tasks_visible(runtime) + trp_vacancies(runtime, NULL),
                     TRP_WORKER_SEARCHING);
}
