/* Unused blocks, sorted by capacity. The caller holds the lists' lock. */
#pragma once

#include "actors/memory/memory.h"

#include <pthread.h>

/* Eight classes to each doubling, from the smallest block up. */
#define TRP_SMALLEST_BLOCK_BITS 9
#define TRP_CLASS_STEP_BITS 3

typedef struct trp_free_lists {
    _Alignas(TRP_CACHE_LINE) pthread_mutex_t lock;
    atomic_size_t bytes;
    bool is_closed;            /* Its runtime has been destroyed. */
    trp_memory_block *scratch; /* Its worker's, which stays in that worker's cache. */
    trp_memory_block *blocks[(64 - TRP_SMALLEST_BLOCK_BITS) << TRP_CLASS_STEP_BITS];
} trp_free_lists;

/* The smallest block of a capacity from `least` to `most`, or NULL. */
trp_memory_block *trp_free_lists_take(trp_free_lists *lists, size_t least, size_t most);
void trp_free_lists_put(trp_free_lists *lists, trp_memory_block *block);
/* Both blocks may be NULL. */
trp_memory_block *trp_free_lists_swap_scratch(trp_free_lists *lists, trp_memory_block *block);
/* Moves blocks that have been idle since before `tick` to the front of `list`, smallest first,
 * until they come to `bytes`. Returns what they came to. */
size_t trp_free_lists_collect(trp_free_lists *lists, uint64_t tick, size_t bytes,
                              trp_memory_block **list);
