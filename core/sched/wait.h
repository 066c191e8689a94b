/* Clocks, spinning and sleeping. Deadlines are on the clock of trp_now. */
#pragma once

#include "base/common.h"
#include "sched/embed.h"

#include <pthread.h>
#include <time.h>

#define TRP_MICROSECOND UINT64_C(1000)
#define TRP_MILLISECOND UINT64_C(1000000)

/* Saturates at TRP_FOREVER. */
uint64_t trp_deadline_after(uint64_t delay);
struct timespec trp_timespec(uint64_t time);
uint64_t trp_nanoseconds(struct timespec time);

static inline void trp_spin_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Sleeps if `word` holds `expected`. May return early. */
void trp_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t deadline);
/* False if no thread slept on it. */
bool trp_futex_wake(_Atomic uint32_t *word, int threads);

enum {
    TRP_LATCH_CLOSED,
    TRP_LATCH_SLEPT_ON,
    TRP_LATCH_OPEN,
};

/* A NULL latch never opens. */
static inline bool trp_latch_is_open(trp_latch *latch)
{
    return latch && atomic_load_explicit(&latch->state, memory_order_acquire) == TRP_LATCH_OPEN;
}

void trp_latch_sleep(trp_latch *latch, uint64_t deadline);

/* Starts a thread that leaves the process's signals to the host's threads. After a failure
 * `*thread` is zero. */
TRP_MUST_USE bool trp_thread_start(pthread_t *thread, void *(*main)(void *), void *context);
