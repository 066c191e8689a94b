/* The figures by which work is cut up. They suit most cores of the last ten years. */
#pragma once

#include "routines.h"

enum {
    /* The share of a core's private cache that one operand's block may take. */
    TRP_BLOCK_BYTES = 256 << 10,
    /* Less work than this is over before another worker could join in. */
    TRP_SPLIT_CYCLES = 8000,
    /* More tasks than workers let a fast one take over from a slow one. But it starts with cold
     * caches, so that pays only in long launches. */
    TRP_TASKS_PER_WORKER = 4,
};

/* Cycles for one dot product that has k along the lanes. */
static inline double trp_dot_cycles(int64_t depth, int64_t lanes)
{
    return 2 * (double)trp_cpu_ceil_div(depth, lanes) + 16;
}

/* How many tasks to aim for. */
static inline int64_t trp_task_goal(const trp_cpu_device *device, double cycles)
{
    int64_t workers = (int64_t)device->pool.workers;
    double worthwhile = 2 * cycles / TRP_SPLIT_CYCLES;
    if (workers == 1 || worthwhile < 2)
        return 1;
    if (worthwhile < (double)workers)
        return (int64_t)worthwhile;
    return workers * (worthwhile < 128 * (double)workers ? 1 : TRP_TASKS_PER_WORKER);
}
