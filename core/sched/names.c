/* Actors' names. An actor knows nothing of its own: the entries of those that have stopped are
 * ignored, and dropped when the table is full. */
#include "base/heap.h"
#include "sched/scheduler.h"

#include <string.h>
#include <troupe/service.h>

typedef struct trp_named_actor {
    char *name;
    trp_actor actor;
} entry;

/* The first entry whose name is not less. */
static size_t position_of(const trp_name_table *table, const char *name)
{
    size_t low = 0;
    for (size_t high = table->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(table->entries[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static entry *find(const trp_name_table *table, const char *name)
{
    size_t at = position_of(table, name);
    return at < table->count && strcmp(table->entries[at].name, name) == 0 ? &table->entries[at]
                                                                           : NULL;
}

static bool make_room(trp_runtime *runtime, trp_name_table *table)
{
    if (table->count < table->capacity)
        return true;
    size_t kept = 0;
    for (size_t i = 0; i < table->count; i++)
        if (trp_is_alive(runtime, table->entries[i].actor))
            table->entries[kept++] = table->entries[i];
        else
            trp_free(&runtime->allocator, table->entries[i].name);
    table->count = kept;
    entry *entries = trp_calloc(&runtime->allocator, 2 * kept + 8, sizeof *entries);
    if (!entries)
        return false;
    for (size_t i = 0; i < kept; i++)
        entries[i] = table->entries[i];
    trp_free(&runtime->allocator, table->entries);
    table->entries = entries;
    table->capacity = 2 * kept + 8;
    return true;
}

static trp_status add(trp_runtime *runtime, const char *name, trp_actor actor)
{
    trp_name_table *table = &runtime->names;
    entry *known = find(table, name);
    if (known && trp_is_alive(runtime, known->actor))
        return TRP_ERR_ARGUMENT;
    if (known) {
        known->actor = actor;
        return TRP_OK;
    }
    size_t size = strlen(name) + 1;
    char *copy = make_room(runtime, table) ? trp_calloc(&runtime->allocator, size, 1) : NULL;
    if (!copy)
        return TRP_ERR_NOMEM;
    size_t at = position_of(table, name);
    memmove(&table->entries[at + 1], &table->entries[at], (table->count++ - at) * sizeof(entry));
    table->entries[at] = (entry){memcpy(copy, name, size), actor};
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
    const entry *known = find(&runtime->names, name);
    trp_actor actor = known ? known->actor : 0;
    pthread_mutex_unlock(&runtime->names.lock);
    return trp_is_alive(runtime, actor) ? actor : 0;
}

void trp_free_names(trp_runtime *runtime)
{
    for (size_t i = 0; i < runtime->names.count; i++)
        trp_free(&runtime->allocator, runtime->names.entries[i].name);
    trp_free(&runtime->allocator, runtime->names.entries);
}
