/* The static memory plan: which tensors may share memory is fixed at compile time, and their
 * offsets are worked out for each set of sizes. */
#pragma once

#include "base/region.h"

typedef struct trp_arena_item {
    int32_t count; /* The slot that holds its number of elements. */
    int32_t element_size;
    size_t first, last; /* The steps between which it is alive. */
    /* The items that some order of execution has alive with it; or, if `alone`, all. */
    TRP_LIST(int32_t) conflicts;
    bool alone;
} trp_arena_item;

typedef TRP_LIST(trp_arena_item) trp_arena_plan;

typedef struct trp_arena_extent {
    size_t offset, size;
    int32_t order; /* For the solver. */
} trp_arena_extent;

typedef enum trp_arena_layout {
    TRP_ARENA_TIGHT,
    TRP_ARENA_CENTRED, /* A little larger, to suit the caches of several workers. */
    /* For sizes that creep up from run to run: each item gets a little spare room, and extents that
     * were filled by an earlier call, or zeroed, stay as long as they fit. */
    TRP_ARENA_GROWING,
} trp_arena_layout;

/* Fills one extent for each item, and returns the arena's size. An item whose size is negative gets
 * no room: the launch that would write it fails, if it is reached. */
size_t trp_arena_solve(const trp_arena_plan *plan, const int64_t *slots, trp_arena_layout layout,
                       trp_arena_extent *extents);

/* The most bytes that are alive at once, which no arena can be smaller than. */
size_t trp_arena_floor(trp_region *region, const trp_arena_plan *plan,
                       const trp_arena_extent *extents);
