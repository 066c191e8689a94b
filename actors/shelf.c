#include "actors/shelf.h"

static size_t class_step(size_t size)
{
    return (size_t)1 << (63 - __builtin_clzll(size) - TRP_CLASS_STEP_BITS);
}

size_t trp_memory_capacity(size_t size)
{
    size = TRP_MAX(size, (size_t)1 << TRP_SMALLEST_BLOCK_BITS);
    return trp_align_up(size, class_step(size));
}

static size_t class_of(size_t capacity)
{
    size_t doublings = (size_t)(63 - __builtin_clzll(capacity) - TRP_SMALLEST_BLOCK_BITS);
    return (doublings << TRP_CLASS_STEP_BITS) + capacity / class_step(capacity) -
           (1u << TRP_CLASS_STEP_BITS);
}

/* With the lock held. */
static void count(trp_shelf *shelf, size_t added, size_t removed)
{
    atomic_store_explicit(&shelf->bytes, shelf->bytes + added - removed, memory_order_relaxed);
}

trp_memory_block *trp_shelf_take(trp_shelf *shelf, size_t capacity)
{
    trp_memory_block **first = &shelf->blocks[class_of(capacity)];
    pthread_mutex_lock(&shelf->lock);
    trp_memory_block *block = *first;
    if (block) {
        *first = block->next;
        count(shelf, 0, capacity);
    }
    pthread_mutex_unlock(&shelf->lock);
    return block;
}

void trp_shelf_put(trp_shelf *shelf, trp_memory_block *block)
{
    trp_memory_block **first = &shelf->blocks[class_of(block->capacity)];
    pthread_mutex_lock(&shelf->lock);
    block->next = *first;
    *first = block;
    count(shelf, block->capacity, 0);
    pthread_mutex_unlock(&shelf->lock);
}

void trp_shelf_collect(trp_shelf *shelf, uint64_t tick, trp_memory_block **list)
{
    pthread_mutex_lock(&shelf->lock);
    for (size_t i = 0; shelf->bytes > 0 && i < TRP_COUNTOF(shelf->blocks); i++) {
        trp_memory_block **link = &shelf->blocks[i];
        while (*link && (*link)->idle_since >= tick)
            link = &(*link)->next;
        while (*link) {
            trp_memory_block *block = *link;
            *link = block->next;
            count(shelf, 0, block->capacity);
            block->next = *list;
            *list = block;
        }
    }
    pthread_mutex_unlock(&shelf->lock);
}
