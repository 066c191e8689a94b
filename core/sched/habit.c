/* When parallel loops are worth waking workers for.
 *
 * A wake-up costs its caller microseconds, and the worker comes tens of them later. So work that is
 * known to be long calls its helpers as it begins, and work that is known to be brief calls none
 * until it has kept coming for as long as they would take. */
#include "sched/scheduler.h"

#define WAKING_TIME (60 * TRP_MICROSECOND)
/* The first are slow, as their caches and pages are cold. */
#define LESSONS 3

_Thread_local trp_habit *trp_current_habit;

static bool is_long(const trp_habit *habit)
{
    return habit->work >= WAKING_TIME;
}

bool trp_is_learning(const trp_habit *habit)
{
    return habit && habit->lessons < LESSONS;
}

void trp_follow_habit(trp_runtime *runtime, trp_habit *habit)
{
    trp_current_habit = habit;
    trp_worker *worker = habit->helpers && is_long(habit) ? trp_current_worker(runtime) : NULL;
    if (worker) {
        atomic_store(&worker->helpers_wanted, habit->helpers);
        trp_call_expected_helpers(runtime);
    }
}

void trp_leave_habit(bool finished)
{
    trp_habit *habit = trp_current_habit;
    trp_current_habit = NULL;
    if (!finished || !trp_is_learning(habit))
        return;
    habit->work = habit->lessons++ ? TRP_MIN(habit->work, habit->work_so_far) : habit->work_so_far;
    habit->work_so_far = 0;
}

void trp_distrust_habit(void)
{
    if (trp_current_habit)
        *trp_current_habit = (trp_habit){.work = TRP_FOREVER, .lessons = LESSONS};
}

bool trp_is_worth_waking(trp_worker *worker, const trp_habit *habit)
{
    if (!habit || !habit->lessons || is_long(habit))
        return true;
    uint64_t now = trp_now();
    if (now - worker->last_unhelped > TRP_SPIN_TIME)
        worker->unhelped_since = now;
    worker->last_unhelped = now;
    return now - worker->unhelped_since >= WAKING_TIME;
}

uint32_t trp_expected_helpers(trp_runtime *runtime)
{
    uint32_t wanted = 0, helping = 0;
    for (uint32_t i = 0; i < trp_tiered_count(runtime); i++)
        wanted += atomic_load(&runtime->workers[i].helpers_wanted);
    for (uint32_t i = 0; i < runtime->worker_count && helping < wanted; i++)
        helping += atomic_load(&runtime->workers[i].seat) >= TRP_SEAT_HELPING;
    return wanted - helping;
}

void trp_call_expected_helpers(trp_runtime *runtime)
{
    trp_recruit(runtime, trp_expected_helpers(runtime), TRP_SEAT_SEARCHING);
}
