/* The one place that asks what the processor has, and that reads TROUPE_CPU_ISA. */
#include "tuning.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined __x86_64__ && !defined TRP_PORTABLE_LANES
#define HAS_X86_BUILDS
#include <cpuid.h>
#elif defined __aarch64__ && !defined TRP_PORTABLE_LANES
#define HAS_NEON_BUILD
#include <sys/auxv.h>
#endif

extern const trp_cpu_isa trp_baseline_isa, trp_avx2_isa, trp_avx512_isa;

/* From the slowest. A level uses these features and no others. */
static const struct {
    const char *name, *description;
    const trp_cpu_isa *isa;
    uint32_t features;
} levels[] = {
#ifdef HAS_X86_BUILDS
    {"baseline", "x86-64 baseline (SSE2)", &trp_baseline_isa},
    {"avx2", "x86-64 with AVX2 and FMA", &trp_avx2_isa, TRP_CPU_AVX2},
    {"avx2-vnni", "x86-64 with AVX2, FMA and VNNI", &trp_avx2_isa, TRP_CPU_AVX2 | TRP_CPU_AVX_VNNI},
    {"avx512", "x86-64 with AVX-512", &trp_avx512_isa, TRP_CPU_AVX2 | TRP_CPU_AVX512},
    {"avx512-vnni", "x86-64 with AVX-512 and VNNI", &trp_avx512_isa,
     TRP_CPU_AVX2 | TRP_CPU_AVX512 | TRP_CPU_AVX512_VNNI},
    {"avx512-paired", "x86-64 with AVX-512, VNNI and paired products", &trp_avx512_isa,
     TRP_CPU_AVX2 | TRP_CPU_AVX512 | TRP_CPU_AVX512_VNNI | TRP_CPU_SPARE_ADDERS},
#elif defined HAS_NEON_BUILD
    {"baseline", "arm64 with NEON", &trp_baseline_isa},
    {"dotprod", "arm64 with NEON and dot products", &trp_baseline_isa, TRP_CPU_NEON_DOT},
#else
    {"baseline", "portable vectors", &trp_baseline_isa},
#endif
};

/* The compiler's checks include the operating system's support for the wider registers. */
static uint32_t detect_features(void)
{
    uint32_t found = 0;
#ifdef HAS_X86_BUILDS
    /* Not every compiler's __builtin_cpu_supports knows F16C and AVX-VNNI. */
    unsigned basic = 0, extended = 0, unused;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid_count(7, 1, &extended, &unused, &unused, &unused);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (basic & bit_F16C))
        found |= TRP_CPU_AVX2;
    if (extended >> 4 & 1)
        found |= TRP_CPU_AVX_VNNI;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        found |= TRP_CPU_AVX512;
    if (__builtin_cpu_supports("avx512vnni"))
        found |= TRP_CPU_AVX512_VNNI;
    if (__builtin_cpu_is("amd"))
        found |= TRP_CPU_SPARE_ADDERS;
#elif defined HAS_NEON_BUILD
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
        found |= TRP_CPU_NEON_DOT;
#endif
    return found;
}

/* Not positive if the C library cannot tell. */
static int64_t level2_cache_bytes(void)
{
#ifdef _SC_LEVEL2_CACHE_SIZE
    return sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
    return 0;
#endif
}

trp_status trp_cpu_read_hardware(trp_cpu_device *device, trp_error *error)
{
    const char *limit = getenv("TROUPE_CPU_ISA");
    int level = (int)TRP_COUNTOF(levels) - 1;
    while (limit && *limit && level >= 0 && strcmp(limit, levels[level].name) != 0)
        level--;
    if (level < 0)
        return trp_cpu_fail(
            error, TRP_ERR_ARGUMENT,
            "TROUPE_CPU_ISA is '%s'; expected baseline or, on x86-64, avx2, "
            "avx2-vnni, avx512, avx512-vnni or avx512-paired, or, on arm64, dotprod",
            limit);
    /* Pairing runs without spare adders too, so it can be asked for, and tested, anywhere. */
    const uint32_t found = detect_features() | (limit && *limit ? TRP_CPU_SPARE_ADDERS : 0);
    while (level > 0 && (levels[level].features & ~found))
        level--;
    device->isa = levels[level].isa;
    device->description = levels[level].description;
    device->features = levels[level].features;
    device->block_bytes = trp_block_bytes_for(level2_cache_bytes());
    return TRP_OK;
}
