/* A clock for traces, at half the cost of trp_now: it counts the processor's
 * cycles since a recent reading of that. It runs a little slow, so that the next reading is not
 * behind it.
 */
#pragma once

#include "sched/wait.h"

/* About 50 us. This bounds the error too, should a thread move to a core that counts otherwise. */
#define TRP_STOPWATCH_CYCLES (UINT64_C(1) << 17)
#define TRP_STOPWATCH_SHIFT 24

typedef struct trp_stopwatch {
    uint64_t time, cycles;
} trp_stopwatch;

/* Elsewhere trp_now is about as quick, so the stopwatch always turns to that. */
static inline uint64_t trp_cycles(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

/* Nanoseconds a cycle, shifted left; or 0. It takes a fifth of a millisecond to find out. */
static inline uint64_t trp_stopwatch_rate(void)
{
    uint64_t first = trp_cycles(), began = trp_now(), passed;
    while ((passed = trp_now() - began) < 200 * TRP_MICROSECOND)
        ;
    uint64_t cycles = trp_cycles() - first;
    return cycles ? ((passed - passed / 1024) << TRP_STOPWATCH_SHIFT) / cycles : 0;
}

static inline uint64_t trp_stopwatch_read(trp_stopwatch *watch, uint64_t rate)
{
    uint64_t cycles = trp_cycles() - watch->cycles;
    if (rate && cycles < TRP_STOPWATCH_CYCLES)
        return watch->time + (cycles * rate >> TRP_STOPWATCH_SHIFT);
    watch->time = trp_now();
    watch->cycles = trp_cycles();
    return watch->time;
}
