/* Small macros that every folder uses. */
#pragma once

#include <troupe/base.h>

#define TRP_COUNTOF(array) (sizeof(array) / sizeof *(array))
#define TRP_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TRP_MAX(a, b) ((a) > (b) ? (a) : (b))
#define TRP_PRINTF(text, first) __attribute__((format(printf, text, first)))
#define TRP_CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define TRP_CACHE_LINE 64

/* `alignment` is a power of two. */
static inline size_t trp_align_up(size_t size, size_t alignment)
{
    return (size + alignment - 1) & ~(alignment - 1);
}

/* For qsort and bsearch. */
static inline int trp_compare_doubles(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}
