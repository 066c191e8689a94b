/* The plugin's table: picks an instruction set, and hands each launch to its family. */
#include "cpu.h"

#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

extern const trp_cpu_isa trp_baseline_isa, trp_avx2_isa, trp_avx512_isa;

/* Each needs all that those before it need. */
static const struct {
    const char *name, *description;
    const trp_cpu_isa *isa;
} levels[] = {
#ifdef TRP_PORTABLE_LANES
    {"baseline", "portable vectors", &trp_baseline_isa},
#elif defined __x86_64__
    {"baseline", "x86-64 baseline (SSE2)", &trp_baseline_isa},
    {"avx2", "x86-64 with AVX2 and FMA", &trp_avx2_isa},
    {"avx512", "x86-64 with AVX-512", &trp_avx512_isa},
#elif defined __aarch64__
    {"baseline", "arm64 with NEON", &trp_baseline_isa},
#else
    {"baseline", "portable vectors", &trp_baseline_isa},
#endif
};

/* The compiler's checks include the operating system's support for the wider registers. */
static size_t highest_level(void)
{
#if defined __x86_64__ && !defined TRP_PORTABLE_LANES
    /* Not every compiler's __builtin_cpu_supports knows F16C. */
    unsigned eax, ebx, features = 0, edx;
    __get_cpuid(1, &eax, &ebx, &features, &edx);
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(features & bit_F16C))
        return 0;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return 1;
#endif
    return TRP_COUNTOF(levels) - 1;
}

static trp_status choose_level(size_t *out, trp_error *error)
{
    *out = highest_level();
    const char *limit = getenv("TROUPE_CPU_ISA");
    if (!limit || !*limit)
        return TRP_OK;
    for (size_t level = 0; level < TRP_COUNTOF(levels); level++) {
        if (strcmp(limit, levels[level].name) == 0) {
            *out = TRP_MIN(highest_level(), level);
            return TRP_OK;
        }
    }
    return trp_cpu_fail(error, TRP_ERR_ARGUMENT,
                        "TROUPE_CPU_ISA is '%s'; expected baseline or, on x86-64, avx2 or avx512",
                        limit);
}

static trp_status open_device(const trp_host *host, void **out_device, trp_error *error)
{
    size_t level;
    trp_status status = choose_level(&level, error);
    if (status != TRP_OK)
        return status;
    const trp_cpu_device opened = {.host = host,
                                   .pool.workers = 1,
                                   .isa = levels[level].isa,
                                   .description = levels[level].description};
    trp_cpu_device *device = trp_cpu_alloc(&opened, sizeof *device);
    if (!device)
        return trp_cpu_fail_nomem(error);
    *device = opened;
    *out_device = device;
    return TRP_OK;
}

static void close_device(void *device)
{
    trp_cpu_free(device, device);
}

static const char *describe(void *device)
{
    return ((const trp_cpu_device *)device)->description;
}

static void set_thread_pool(void *device, const trp_thread_pool *pool)
{
    ((trp_cpu_device *)device)->pool = *pool;
}

static bool is_kernel_registered(void *opaque, const trp_launch *launch)
{
    const trp_cpu_device *device = opaque;
    for (const trp_cpu_family *const *family = device->isa->families; *family; family++)
        if ((*family)->supports(launch))
            return true;
    return false;
}

static trp_status prepare(void *opaque, const trp_launch *const *launches, size_t count,
                          trp_prepared *out, trp_error *error)
{
    const trp_cpu_device *device = opaque;
    for (const trp_cpu_family *const *family = device->isa->families; *family; family++) {
        if (!(*family)->supports(launches[0]))
            continue;
        *out = (trp_prepared){.launch_count = 1};
        trp_status status = (*family)->prepare(device, launches, count, out, error);
        if (status != TRP_OK)
            return status;
        if (out->kernel) {
            *(trp_cpu_kernel *)out->kernel = (trp_cpu_kernel){*family, device};
            return TRP_OK;
        }
    }
    return trp_cpu_fail(error, TRP_ERR_UNSUPPORTED, "the CPU has no kernel for this launch");
}

static const trp_cpu_family *family_of(const void *kernel)
{
    return ((const trp_cpu_kernel *)kernel)->family;
}

static void release(void *device, void *kernel)
{
    if (family_of(kernel)->release)
        family_of(kernel)->release(kernel);
    trp_cpu_free(device, kernel);
}

static trp_status bind(void *kernel, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *error)
{
    *out_workspace = 0;
    return family_of(kernel)->bind(kernel, launches, binding, out_workspace, error);
}

static trp_status launch(const trp_call *call)
{
    return family_of(call->kernel)->launch(call);
}

const trp_plugin *trp_plugin_query(uint32_t host_abi_version)
{
    static const trp_plugin plugin = {
        .abi_version = TRP_PLUGIN_ABI,
        .size = sizeof plugin,
        .name = "cpu",
        .open = open_device,
        .close = close_device,
        .describe = describe,
        .prepare = prepare,
        .release = release,
        .bind = bind,
        .launch = launch,
        .extra = {.set_thread_pool = set_thread_pool, .is_kernel_registered = is_kernel_registered},
        .allows_skipped_tiles = true,
    };
    return host_abi_version == TRP_PLUGIN_ABI ? &plugin : NULL;
}
