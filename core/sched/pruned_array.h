/* An array whose entries go stale unannounced, as when an actor stops. They are dropped when it is
 * full, which costs constant time for each entry added. All zeros is empty. */
#pragma once

#include <troupe/actor.h>

typedef struct trp_pruned_array {
    void *entries;
    size_t count, capacity;
} trp_pruned_array;

/* Keeps, in order, the entries for which `keep` is true, and leaves room for as many again. False
 * if memory has run out and there is no room for one more. */
bool trp_prune_array(trp_runtime *runtime, const trp_allocator *allocator, trp_pruned_array *array,
                     size_t entry_size, bool (*keep)(trp_runtime *runtime, void *entry));
