/* Denormal weights would make products many times slower, so products treat them as zero. */
#pragma once

#include <stdint.h>

#ifdef __x86_64__
#include <xmmintrin.h>

static inline uint64_t trp_denormals_flush(void)
{
    const unsigned flush_results = 0x8000, flush_operands = 0x40, saved = _mm_getcsr();
    _mm_setcsr(saved | flush_results | flush_operands);
    return saved;
}

static inline void trp_denormals_restore(uint64_t saved)
{
    _mm_setcsr((unsigned)saved);
}
#elif defined __aarch64__
static inline void trp_denormals_restore(uint64_t saved)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(saved) : "memory");
}

static inline uint64_t trp_denormals_flush(void)
{
    const uint64_t flush = 1U << 24;
    uint64_t saved;
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
    trp_denormals_restore(saved | flush);
    return saved;
}
#else
static inline uint64_t trp_denormals_flush(void)
{
    return 0;
}

static inline void trp_denormals_restore(uint64_t saved)
{
    (void)saved;
}
#endif
