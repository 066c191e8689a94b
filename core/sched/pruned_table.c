#include "sched/pruned_table.h"

#include "sched/embed.h"

#include <string.h>

static trp_table_links *entry_at(const trp_table_type *type, const trp_pruned_array *table,
                                 size_t position)
{
    return (trp_table_links *)((char *)table->entries + position * type->entry_size);
}

static uint32_t *bucket_of(const trp_table_type *type, const trp_pruned_array *table, uint32_t hash)
{
    return &entry_at(type, table, hash % table->capacity)->first;
}

static void add_to_bucket(const trp_table_type *type, trp_pruned_array *table, size_t position)
{
    trp_table_links *entry = entry_at(type, table, position);
    uint32_t *first = bucket_of(type, table, entry->hash);
    entry->next = *first;
    *first = (uint32_t)position + 1;
}

void *trp_table_find(const trp_table_type *type, const trp_pruned_array *table, uint32_t hash,
                     const void *key)
{
    for (uint32_t link = table->count ? *bucket_of(type, table, hash) : 0; link;) {
        trp_table_links *entry = entry_at(type, table, link - 1);
        if (entry->hash == hash && type->has_key(entry, key))
            return entry;
        link = entry->next;
    }
    return NULL;
}

bool trp_table_prune(const trp_table_type *type, trp_runtime *runtime, trp_pruned_array *table)
{
    bool has_room = trp_prune_array(runtime, trp_runtime_allocator(runtime), table,
                                    type->entry_size, type->keep);
    for (size_t i = 0; i < table->capacity; i++)
        entry_at(type, table, i)->first = 0;
    for (size_t i = 0; i < table->count; i++)
        add_to_bucket(type, table, i);
    return has_room;
}

void *trp_table_add(const trp_table_type *type, trp_runtime *runtime, trp_pruned_array *table,
                    uint32_t hash)
{
    if (table->count == table->capacity && !trp_table_prune(type, runtime, table))
        return NULL;
    trp_table_links *entry = entry_at(type, table, table->count);
    memset(entry + 1, 0, type->entry_size - sizeof *entry);
    entry->hash = hash;
    add_to_bucket(type, table, table->count++);
    return entry;
}
