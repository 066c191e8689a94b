/* One launch of a plan, as the tools show it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct trp_launch_report {
    const char *primitive; /* "area", "matmul", ... */
    const char *method;    /* The plugin's word for how, or NULL. */
    const char *device;
    const char *fallback; /* Why it is not on the model's device, or NULL. */
    const char *shape;    /* Of its first result, such as "[batch, seq, 384]". */
    const char *const *nodes;
    size_t node_count;
    size_t actor;
    const char *op; /* Of its first node, or NULL. */
    const struct trp_dataflow *flow;
    /* Only if runs were timed. */
    uint64_t calls, nanoseconds;
    double flops, bytes, constant_bytes; /* For one call. */
} trp_launch_report;
