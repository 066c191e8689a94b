/* When parallel loops are worth waking workers for.
 *
 * A wake-up costs its caller microseconds, and the worker comes tens of them later. So work that is
 * known to be long calls its helpers as it begins, and work that is known to be brief calls none
 * until it has kept coming for as long as they would take. */
#include "sched/scheduler.h"

#define WAKING_TIME (60 * TRP_MICROSECOND)
/* The first are slow, as their caches and pages are cold. */
#define SAMPLES 3

_Thread_local trp_work_profile *trp_current_profile;

static bool is_long(const trp_work_profile *profile)
{
    return profile->work >= WAKING_TIME;
}

bool trp_is_learning(const trp_work_profile *profile)
{
    return profile && profile->samples < SAMPLES;
}

void trp_begin_profiled_work(trp_runtime *runtime, trp_work_profile *profile)
{
    trp_current_profile = profile;
    trp_worker *worker = profile->helpers && is_long(profile) ? trp_current_worker(runtime) : NULL;
    if (worker) {
        atomic_store(&worker->helpers_wanted, profile->helpers);
        trp_call_expected_helpers(runtime);
    }
}

void trp_end_profiled_work(bool finished)
{
    trp_work_profile *profile = trp_current_profile;
    trp_current_profile = NULL;
    if (!finished || !trp_is_learning(profile))
        return;
    profile->work =
        profile->samples++ ? TRP_MIN(profile->work, profile->work_so_far) : profile->work_so_far;
    profile->work_so_far = 0;
}

void trp_discard_work_profile(void)
{
    if (trp_current_profile)
        *trp_current_profile = (trp_work_profile){.work = TRP_FOREVER, .samples = SAMPLES};
}

bool trp_is_worth_waking(trp_worker *worker, const trp_work_profile *profile)
{
    if (!profile || !profile->samples || is_long(profile))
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
        helping += atomic_load(&runtime->workers[i].state) >= TRP_WORKER_HELPING;
    return wanted - helping;
}

void trp_call_expected_helpers(trp_runtime *runtime)
{
    trp_call_workers(runtime, trp_expected_helpers(runtime), TRP_WORKER_SEARCHING);
}
