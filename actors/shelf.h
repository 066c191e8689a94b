/* Unused blocks, sorted by capacity. */
#pragma once

#include "actors/memory.h"

#include <pthread.h>

/* Eight classes to each doubling, from the smallest block up. */
#define TRP_SMALLEST_BLOCK_BITS 9
#define TRP_CLASS_STEP_BITS 3

typedef struct trp_shelf {
    _Alignas(TRP_CACHE_LINE) pthread_mutex_t lock;
    atomic_size_t bytes;
    trp_memory_block *blocks[(64 - TRP_SMALLEST_BLOCK_BITS) << TRP_CLASS_STEP_BITS];
} trp_shelf;

/* NULL if it has none. */
trp_memory_block *trp_shelf_take(trp_shelf *shelf, size_t capacity);
void trp_shelf_put(trp_shelf *shelf, trp_memory_block *block);
/* Moves the blocks that have been idle since before `tick` to the front of `list`. */
void trp_shelf_collect(trp_shelf *shelf, uint64_t tick, trp_memory_block **list);
