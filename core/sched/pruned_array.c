#include "sched/pruned_array.h"

#include "base/heap.h"

#include <string.h>

bool trp_prune_array(trp_runtime *runtime, const trp_allocator *allocator, trp_pruned_array *array,
                     size_t entry_size, bool (*keep)(trp_runtime *runtime, void *entry))
{
    char *entries = array->entries;
    size_t kept = 0;
    for (size_t i = 0; i < array->count; i++)
        if (keep(runtime, entries + i * entry_size))
            memmove(entries + kept++ * entry_size, entries + i * entry_size, entry_size);
    array->count = kept;
    size_t capacity = 2 * kept + 8;
    if (array->capacity > 2 * kept && array->capacity <= 4 * capacity)
        return true;
    void *resized = trp_calloc(allocator, capacity, entry_size);
    if (!resized)
        return kept < array->capacity;
    if (kept)
        memcpy(resized, entries, kept * entry_size);
    trp_free(allocator, entries);
    *array = (trp_pruned_array){resized, kept, capacity};
    return true;
}
