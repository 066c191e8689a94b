/* A tile of accumulators, on which the area of a matmul or conv runs while they are in cache.
 *
 * The area is seen as a matrix. Its columns run along one chosen axis, and its rows are a flat
 * range over all the other axes, in order. */
#pragma once

#include "cpu.h"

/* A call has a fixed cost, so tiles of a thousand elements or more are best. */
typedef struct trp_cpu_tile {
    const void *results; /* Of the accumulator's type; adjacent along a row. */
    int64_t row_stride;  /* In elements. */
    int64_t first_row, rows;
    int64_t first_column, columns;
} trp_cpu_tile;

/* A product so small that its first operand fits in a vector, and so do its sums. They go to the
 * area in a register. */
typedef struct trp_tiny_product {
    trp_cpu_tile tile; /* With no `results`. */
    const float *b;    /* Each row is a vector. */
    int depth;
} trp_tiny_product;
