#include "sched/wait.h"

#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SECOND (1000 * TRP_MILLISECOND)

uint64_t trp_nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

uint64_t trp_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return trp_nanoseconds(now);
}

uint64_t trp_deadline_after(uint64_t delay)
{
    uint64_t deadline;
    return __builtin_add_overflow(trp_now(), delay, &deadline) ? TRP_FOREVER : deadline;
}

struct timespec trp_timespec(uint64_t time)
{
    return (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND)};
}

void trp_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t deadline)
{
    struct timespec until = trp_timespec(deadline);
    /* Only the bitset form takes an absolute time. */
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
            deadline == TRP_FOREVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
}

bool trp_futex_wake(_Atomic uint32_t *word, int threads)
{
    return syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, threads) > 0;
}

void trp_latch_open(trp_latch *latch)
{
    /* The latch may be freed before the wake, which only uses its address as a key. */
    if (atomic_exchange(&latch->state, TRP_LATCH_OPEN) == TRP_LATCH_SLEPT_ON)
        trp_futex_wake(&latch->state, 1);
}

void trp_latch_sleep(trp_latch *latch, uint64_t deadline)
{
    uint32_t closed = TRP_LATCH_CLOSED;
    atomic_compare_exchange_strong(&latch->state, &closed, TRP_LATCH_SLEPT_ON);
    while (!trp_latch_is_open(latch) && trp_now() < deadline)
        trp_futex_wait(&latch->state, TRP_LATCH_SLEPT_ON, deadline);
}

bool trp_thread_start(pthread_t *thread, void *(*main)(void *), void *context)
{
    /* Crash reporters and profilers need these on the thread that caused them. */
    static const int own_signals[] = {SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (size_t i = 0; i < TRP_COUNTOF(own_signals); i++)
        sigdelset(&blocked, own_signals[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    bool started = pthread_create(thread, NULL, main, context) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started)
        pthread_setname_np(*thread, "troupe");
    else
        *thread = 0;
    return started;
}
