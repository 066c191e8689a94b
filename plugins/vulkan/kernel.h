/* A kernel is one launch's shader. Each family of primitives writes its own, and plans its work. */
#pragma once

#include "packing.h"
#include "pipeline.h"
#include "shader.h"

/* How a launch's work is laid out for one set of sizes. */
typedef struct trp_vk_plan {
    int64_t groups;
    uint32_t phases; /* Each dispatches all of the groups, and sees what the one before wrote. */
    double group_work;
    int64_t closing_groups; /* If not 0, one more phase has this many. */
    int64_t workspace;
    int32_t words[FAMILY_WORDS]; /* The shader's PLANNED(i). */
    bool takes_second;           /* Of the kernel's shaders. */
} trp_vk_plan;

typedef struct trp_vk_family {
    bool (*supports)(const trp_launch *launch); /* NULL if it has no limits of its own. */
    /* May set shader->method and shader->variant. */
    void (*write)(trp_vk_shader *shader);
    /* Every size is known, and the workspace is counted in bytes. */
    trp_vk_plan (*plan)(const trp_launch *launch, int64_t variant, const trp_vk_options *limits);
} trp_vk_family;

extern const trp_vk_family trp_vk_areas, trp_vk_products, trp_vk_pools, trp_vk_gathers,
    trp_vk_scatters, trp_vk_scans;

typedef struct trp_vk_kernel {
    trp_vk_device *device;
    trp_primitive primitive;
    const trp_vk_family *family; /* NULL for an upload or download. */
    int64_t variant;
    trp_vk_pipeline *pipelines[2];
    trp_vk_packed packed;
    char name[96];
    size_t operand_count, number_count;
    trp_vk_number numbers[]; /* Those that the shader reads from its table. */
} trp_vk_kernel;

typedef struct trp_vk_range {
    uint64_t begin, end;
    bool is_written;
} trp_vk_range;

typedef struct trp_vk_binding {
    trp_vk_plan plan;
    /* Of each operand, then of the workspace: the bytes that it spans, from its first element. */
    trp_vk_range reaches[TRP_MAX_OPERANDS + 1];
    int32_t words[]; /* The planned ones, then the kernel's numbers. */
} trp_vk_binding;

bool trp_vk_supports(void *opaque, const trp_launch *launch);
trp_status trp_vk_prepare(void *opaque, const trp_launch *const *launches, size_t count,
                          trp_prepared *out, trp_error *error);
void trp_vk_release(void *opaque, void *kernel);
trp_status trp_vk_bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error);

/* The product of the dims along a set of axes, or TRP_UNKNOWN. */
int64_t trp_vk_count(const int64_t *dims, trp_vk_axes axes);
/* For a shader with one thread for each point. */
trp_vk_plan trp_vk_plan_points(int64_t points, double work_each);
