#include "actors/memory/free_lists.h"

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

static void count(trp_free_lists *lists, size_t added, size_t removed)
{
    atomic_store_explicit(&lists->bytes, lists->bytes + added - removed, memory_order_relaxed);
}

static trp_memory_block *unlink_block(trp_free_lists *lists, trp_memory_block **link)
{
    trp_memory_block *block = *link;
    *link = block->next;
    count(lists, 0, block->capacity);
    return block;
}

trp_memory_block *trp_free_lists_take(trp_free_lists *lists, size_t least, size_t most)
{
    for (size_t i = class_of(least), last = class_of(most); i <= last; i++)
        if (lists->blocks[i])
            return unlink_block(lists, &lists->blocks[i]);
    return NULL;
}

void trp_free_lists_put(trp_free_lists *lists, trp_memory_block *block)
{
    trp_memory_block **first = &lists->blocks[class_of(block->capacity)];
    block->next = *first;
    *first = block;
    count(lists, block->capacity, 0);
}

trp_memory_block *trp_free_lists_swap_scratch(trp_free_lists *lists, trp_memory_block *block)
{
    trp_memory_block *before = lists->scratch;
    if ((lists->scratch = block))
        block->next = NULL;
    count(lists, block ? block->capacity : 0, before ? before->capacity : 0);
    return before;
}

size_t trp_free_lists_collect(trp_free_lists *lists, uint64_t tick, size_t bytes,
                              trp_memory_block **list)
{
    size_t before = lists->bytes;
    for (size_t i = 0; lists->bytes > 0 && i <= TRP_COUNTOF(lists->blocks); i++) {
        trp_memory_block **link =
            i < TRP_COUNTOF(lists->blocks) ? &lists->blocks[i] : &lists->scratch;
        while (*link && (*link)->idle_since >= tick)
            link = &(*link)->next;
        while (*link && before - lists->bytes < bytes) {
            trp_memory_block *block = unlink_block(lists, link);
            block->next = *list;
            *list = block;
        }
    }
    return before - lists->bytes;
}
