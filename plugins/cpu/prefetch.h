/* Asking for a cache line that is about to be written, which another core may hold. */
#pragma once

static inline void trp_cpu_prefetch_to_write(const void *address)
{
#ifdef __x86_64__
    /* The compiler would use the instruction only if told that the processor has it. */
    __asm__("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}
