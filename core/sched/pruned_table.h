/* A pruned array that is also a chained hash table. Each entry begins with a trp_table_links. */
#pragma once

#include "sched/pruned_array.h"

typedef struct trp_table_links {
    uint32_t hash;
    /* Positions plus one, or 0: of the first in the bucket that has this entry's position, and of
     * the next in this entry's own bucket. */
    uint32_t first, next;
} trp_table_links;

typedef struct trp_table_type {
    size_t entry_size;
    bool (*has_key)(const void *entry, const void *key);
    bool (*keep)(trp_runtime *runtime, void *entry);
} trp_table_type;

/* NULL if absent. */
void *trp_table_find(const trp_table_type *type, const trp_pruned_array *table, uint32_t hash,
                     const void *key);
/* A new entry, all zeros but for its links. NULL if memory has run out. */
void *trp_table_add(const trp_table_type *type, trp_runtime *runtime, trp_pruned_array *table,
                    uint32_t hash);
/* As trp_prune_array. Memory is not reclaimed for it, so the caller may hold a lock. */
bool trp_table_prune(const trp_table_type *type, trp_runtime *runtime, trp_pruned_array *table);
