/* Nested strided axes, walked by one flat row-major position. */
#pragma once

#include "cpu.h"

/* Zeroed, it has one position, at offset 0. */
typedef struct trp_axes {
    int32_t rank;
    int64_t dims[TRP_MAX_RANK], strides[TRP_MAX_RANK];
} trp_axes;

/* Adds an innermost axis, merged with the one before if their strides allow. */
void trp_axes_append(trp_axes *axes, int64_t dim, int64_t stride);
/* An operand's first `rank` axes, less `skipped` (which may be -1). */
trp_axes trp_axes_of(const trp_operand *operand, int rank, int skipped);
int64_t trp_axes_count(const trp_axes *axes);
/* Whether every position is at offset 0. */
bool trp_axes_are_broadcast(const trp_axes *axes);
int64_t trp_axes_offset(const trp_axes *axes, int64_t position);
void trp_axes_offsets(const trp_axes *axes, int64_t first, int64_t count, int64_t *offsets);
/* No `count` neighbouring positions reach further than this, if no stride is negative. */
int64_t trp_axes_most_reach(const trp_axes *axes, int64_t count);

/* Offsets may lead outside the buffer, to padding that is never read. */
static inline void *trp_offset_by(const void *base, int64_t bytes)
{
    return (void *)((uintptr_t)base + (uintptr_t)bytes);
}

/* Stops at a size that no allocation can have, so that a sum of a few more cannot wrap. */
static inline int64_t trp_capped_product(int64_t a, int64_t b)
{
    const int64_t cap = INT64_MAX / 16;
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) || product > cap ? cap : product;
}

/* The size of each of the fewest even parts that are no larger than `limit`. */
static inline int64_t trp_even_part(int64_t count, int64_t limit)
{
    return count ? trp_cpu_ceil_div(count, trp_cpu_ceil_div(count, limit)) : 1;
}
