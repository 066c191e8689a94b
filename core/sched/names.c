/* Actors' names. An actor knows nothing of its own: the entries of those that have stopped are
 * ignored, and dropped when the table is full. */
#include "base/heap.h"
#include "sched/scheduler.h"

#include <string.h>
#include <troupe/service.h>

typedef struct entry {
    char *name;
    trp_actor actor;
} entry;

/* The first entry whose name is not less. */
static size_t position_of(const trp_pruned_array *table, const char *name)
{
    const entry *entries = table->entries;
    size_t low = 0;
    for (size_t high = table->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(entries[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static entry *find(const trp_pruned_array *table, const char *name)
{
    size_t at = position_of(table, name);
    entry *entries = table->entries;
    return at < table->count && strcmp(entries[at].name, name) == 0 ? &entries[at] : NULL;
}

static bool keep_or_free(trp_runtime *runtime, void *element)
{
    entry *named = element;
    if (trp_is_alive(runtime, named->actor))
        return true;
    trp_free(&runtime->allocator, named->name);
    return false;
}

static trp_status add(trp_runtime *runtime, const char *name, trp_actor actor)
{
    trp_pruned_array *table = &runtime->names.sorted;
    entry *known = find(table, name);
    if (known && trp_is_alive(runtime, known->actor))
        return TRP_ERR_ARGUMENT;
    if (known) {
        known->actor = actor;
        return TRP_OK;
    }
    size_t size = strlen(name) + 1;
    bool has_room =
        table->count < table->capacity ||
        trp_prune_array(runtime, &runtime->allocator, table, sizeof(entry), keep_or_free);
    char *copy = has_room ? trp_calloc(&runtime->allocator, size, 1) : NULL;
    if (!copy)
        return TRP_ERR_NOMEM;
    size_t at = position_of(table, name);
    entry *entries = table->entries;
    memmove(&entries[at + 1], &entries[at], (table->count++ - at) * sizeof(entry));
    entries[at] = (entry){memcpy(copy, name, size), actor};
    return TRP_OK;
}

trp_status trp_register(trp_runtime *runtime, const char *name, trp_actor actor)
{
    if (trp_is_forked(runtime))
        return TRP_ERR_FORKED;
    if (!name)
        return TRP_ERR_ARGUMENT;
    if (!trp_is_alive(runtime, actor))
        return TRP_ERR_GONE;
    pthread_mutex_lock(&runtime->names.lock);
    trp_status status = add(runtime, name, actor);
    pthread_mutex_unlock(&runtime->names.lock);
    return status;
}

trp_actor trp_lookup(trp_runtime *runtime, const char *name)
{
    if (trp_is_forked(runtime) || !name)
        return 0;
    pthread_mutex_lock(&runtime->names.lock);
    const entry *known = find(&runtime->names.sorted, name);
    trp_actor actor = known ? known->actor : 0;
    pthread_mutex_unlock(&runtime->names.lock);
    return trp_is_alive(runtime, actor) ? actor : 0;
}

void trp_free_names(trp_runtime *runtime)
{
    entry *entries = runtime->names.sorted.entries;
    for (size_t i = 0; i < runtime->names.sorted.count; i++)
        trp_free(&runtime->allocator, entries[i].name);
    trp_free(&runtime->allocator, entries);
}
