/* Sharing processors with the host's threads.
 *
 * When the workers keep every processor busy, Linux may leave a thread that has just woken waiting
 * for its next tick, which is up to 4 ms away. That would be most of an urgent run's latency, so
 * around such runs the workers yield often. */
#include "sched/scheduler.h"

#include <sched.h>

#define EXPECTED_FOR (1000 * TRP_MILLISECOND)
#define YIELD_PERIOD (20 * TRP_MICROSECOND)
/* A thread that keeps the processor for longer is busy too, and each yield gives it a whole slice.
 * So a thread spends at most one part in LOSS_RATIO on such yields, after a first few. */
#define BRIEF_TURN (500 * TRP_MICROSECOND)
#define LOSS_RATIO 32
#define MOST_DEBT (LOSS_RATIO * (10 * TRP_MILLISECOND))

/* When the time that this thread has lost will have been made up for. */
static _Thread_local uint64_t paid_off;

void trp_yield_processor(uint64_t now)
{
    if (paid_off > now + MOST_DEBT)
        return;
    sched_yield();
    uint64_t lost = trp_now() - now;
    if (lost > BRIEF_TURN)
        paid_off = TRP_MAX(paid_off, now) + LOSS_RATIO * TRP_MIN(lost, MOST_DEBT);
}

void trp_expect_host(trp_runtime *runtime, uint64_t now)
{
    /* Seldom written, as every worker reads it. */
    _Atomic uint64_t *until = &runtime->host_expected_until;
    if (atomic_load_explicit(until, memory_order_relaxed) < now + EXPECTED_FOR / 2)
        atomic_store_explicit(until, now + EXPECTED_FOR, memory_order_relaxed);
}

void trp_let_host_run(trp_worker *worker, uint64_t now)
{
    if (now < worker->next_host_yield)
        return;
    uint64_t until = atomic_load(&worker->runtime->host_expected_until);
    if (now >= until) {
        atomic_compare_exchange_strong(&worker->runtime->host_expected_until, &until, 0);
        return;
    }
    trp_yield_processor(now);
    worker->next_host_yield = trp_now() + YIELD_PERIOD;
}
