/* The sort, for kernels that need an order. */
#pragma once

#include "cpu.h"

#define TRP_LONGEST_SORT (INT32_MAX - 64)
#define TRP_SORT_ARRAYS 4

/* A workspace is TRP_SORT_ARRAYS times this many int32_t. */
static inline int64_t trp_sort_room(int64_t n)
{
    return trp_cpu_round_up(n, TRP_CACHE_LINE / sizeof(int32_t));
}

/* The positions of the first k, from 1 to n, of f32 that are `step` bytes apart. They lie in the
 * workspace, and may be anything if the launch must stop. */
const int32_t *TRP_ISA(largest_first)(const trp_cpu_device *device, const char *row, int64_t step,
                                      int64_t n, int64_t k, int32_t *workspace);
