/* What the CPU plugin's kernels share: the device, and the table by which each family plugs in. */
#pragma once

#include <troupe/plugin.h>

#define TRP_COUNTOF(array) (sizeof(array) / sizeof *(array))
#define TRP_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TRP_MAX(a, b) ((a) > (b) ? (a) : (b))
/* Kernels are specialised by inlining, and keep vectors in registers by unrolling. Builds for
 * ASan or a debugger need neither, and compile ten times as fast. TSan would run too slowly. */
#if defined __SANITIZE_ADDRESS__ || !defined __OPTIMIZE__
#define TRP_INLINE static inline
#define TRP_UNROLL
#else
#define TRP_INLINE static inline __attribute__((always_inline))
#define TRP_UNROLL _Pragma("GCC unroll 32")
#endif
#ifdef __clang__
/* A loop that it cannot unroll is still right. */
#pragma clang diagnostic ignored "-Wpass-failed"
#endif
#define TRP_CACHE_LINE 64

/* In a file compiled once for each instruction set, TRP_ISA(x) is trp_avx2_x and so on. */
#define TRP_ISA(name) TRP_ISA_EXPAND(TRP_ISA_NAME, name)
#define TRP_ISA_EXPAND(isa, name) TRP_ISA_PASTE(isa, name)
#define TRP_ISA_PASTE(isa, name) trp_##isa##_##name

typedef struct trp_cpu_family trp_cpu_family;

/* What one instruction set's build offers. */
typedef struct trp_cpu_isa {
    const trp_cpu_family *const *families; /* In order of preference, ending in NULL. */
    const struct trp_cpu_machine *machine;
    const struct trp_dense_routines *routines;
    const struct trp_microkernel *microkernels; /* Ending in a row of zeros. */
} trp_cpu_isa;

enum {
    TRP_CPU_AVX2 = 1 << 0,   /* With FMA and F16C. */
    TRP_CPU_AVX512 = 1 << 1, /* F, BW, DQ and VL. */
    TRP_CPU_AVX_VNNI = 1 << 2,
    TRP_CPU_AVX512_VNNI = 1 << 3,
    TRP_CPU_NEON_DOT = 1 << 4,
    TRP_CPU_SPARE_ADDERS = 1 << 5, /* Two vector adders beside the multipliers, as in AMD's Zen. */
};

typedef struct trp_cpu_device {
    const trp_host *host;
    trp_thread_pool pool; /* One worker until the host sets its own. */
    const trp_cpu_isa *isa;
    const char *description;
    uint32_t features;   /* Those that kernels may use. */
    int64_t block_bytes; /* The share of a core's own cache that one operand's block may take. */
} trp_cpu_device;

/* Fills in the device from `isa` on. */
trp_status trp_cpu_read_hardware(trp_cpu_device *device, trp_error *error);

/* The first member of every kernel. The plugin fills it in once `prepare` has returned. */
typedef struct trp_cpu_kernel {
    const trp_cpu_family *family;
    const trp_cpu_device *device;
} trp_cpu_kernel;

/* As in trp_plugin. `prepare` is called only if the family supports the first launch, with
 * out->launch_count set to 1. It may leave out->kernel NULL to pass to the next family. */
struct trp_cpu_family {
    bool (*supports)(const trp_launch *launch);
    trp_status (*prepare)(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t count, trp_prepared *out, trp_error *error);
    /* Frees what the kernel points to, but not the kernel. May be NULL. */
    void (*release)(void *kernel);
    trp_status (*bind)(void *kernel, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *error);
    trp_status (*launch)(const trp_call *call);
};

/* Zeroed and on a cache line; NULL on failure. */
void *trp_cpu_alloc(const trp_cpu_device *device, size_t size);
void trp_cpu_free(const trp_cpu_device *device, void *memory);

/* Both return the status, and accept a NULL error. */
trp_status trp_cpu_fail(trp_error *error, trp_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
trp_status trp_cpu_fail_nomem(trp_error *error);

extern _Thread_local int64_t trp_cpu_cycles_to_checkpoint;
bool trp_cpu_pass_checkpoint(const trp_cpu_device *device);

/* Asked before about so many cycles of work, in any loop that can be long. Once it has said that
 * the launch must stop it goes on saying so, and what the launch has written may be anything. */
static inline bool trp_cpu_must_stop(const trp_cpu_device *device, int64_t cycles)
{
    return (trp_cpu_cycles_to_checkpoint -= cycles) < 0 && trp_cpu_pass_checkpoint(device);
}

/* In bind. */
static inline void trp_cpu_declare_scratch(const trp_cpu_device *device, int64_t bytes,
                                           int64_t tiles)
{
    device->pool.declare_scratch(device->pool.runtime, (size_t)bytes, (size_t)tiles);
}

/* The calling worker's memory for a tile, or NULL. `out_is_kept`, which may be NULL, says that an
 * earlier tile of the same loop was the last to use it. */
static inline char *trp_cpu_scratch(const trp_cpu_device *device, size_t tile, int64_t bytes,
                                    bool *out_is_kept)
{
    bool is_kept;
    char *scratch = device->pool.scratch(device->pool.runtime, (size_t)bytes, &is_kept);
    /* The pool does not hear of a loop that stays on this thread. */
    if (out_is_kept)
        *out_is_kept = is_kept && tile > 0;
    return scratch;
}

/* A single tile runs here, as worker 0, without a call to the pool. */
static inline void trp_cpu_parallel_for(const trp_cpu_device *device, size_t tiles,
                                        trp_tile_fn *run, void *context)
{
    if (tiles > 1 && device->pool.workers > 1) {
        device->pool.parallel_for(device->pool.runtime, tiles, run, context);
        return;
    }
    for (size_t tile = 0; tile < tiles && !trp_cpu_must_stop(device, 0); tile++)
        run(context, tile, 0);
}

static inline void *trp_cpu_address(trp_buffer buffer)
{
    return (void *)((uintptr_t)buffer.handle + (uintptr_t)buffer.offset);
}

static inline int trp_cpu_dtype_size(trp_dtype dtype)
{
    static const uint8_t sizes[] = {
        [TRP_BOOL] = 1, [TRP_U8] = 1,   [TRP_I8] = 1,  [TRP_U16] = 2, [TRP_I16] = 2,
        [TRP_F16] = 2,  [TRP_BF16] = 2, [TRP_U32] = 4, [TRP_I32] = 4, [TRP_F32] = 4,
        [TRP_U64] = 8,  [TRP_I64] = 8,  [TRP_F64] = 8};
    return sizes[dtype];
}

static inline int64_t trp_cpu_ceil_div(int64_t count, int64_t unit)
{
    return (count + unit - 1) / unit;
}

static inline int64_t trp_cpu_round_up(int64_t count, int64_t unit)
{
    return trp_cpu_ceil_div(count, unit) * unit;
}
