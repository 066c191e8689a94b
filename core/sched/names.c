/* Actors' names. An actor knows nothing of its own: the entries of those that have stopped are
 * ignored, and dropped when the table is full. */
#include "base/heap.h"
#include "base/map.h"
#include "sched/pruned_table.h"
#include "sched/scheduler.h"

#include <string.h>
#include <troupe/service.h>

typedef struct entry {
    trp_table_links links;
    char *name;
    trp_actor actor;
} entry;

static bool has_name(const void *element, const void *name)
{
    return strcmp(((const entry *)element)->name, name) == 0;
}

static bool keep_or_free(trp_runtime *runtime, void *element)
{
    entry *named = element;
    if (trp_is_alive(runtime, named->actor))
        return true;
    trp_free(&runtime->allocator, named->name);
    return false;
}

static const trp_table_type by_name = {sizeof(entry), has_name, keep_or_free};

static uint32_t hash_of(const char *name)
{
    return (uint32_t)trp_hash(0, name, strlen(name));
}

static entry *find(trp_runtime *runtime, const char *name)
{
    return trp_table_find(&by_name, &runtime->names.table, hash_of(name), name);
}

/* NULL if memory has run out. */
static entry *add(trp_runtime *runtime, const char *name)
{
    size_t size = strlen(name) + 1;
    char *copy = trp_calloc(&runtime->allocator, size, 1);
    entry *added =
        copy ? trp_table_add(&by_name, runtime, &runtime->names.table, hash_of(name)) : NULL;
    if (added)
        added->name = memcpy(copy, name, size);
    else
        trp_free(&runtime->allocator, copy);
    return added;
}

static trp_status give_name(trp_runtime *runtime, const char *name, trp_actor actor)
{
    entry *named = find(runtime, name);
    if (named && trp_is_alive(runtime, named->actor))
        return TRP_ERR_ARGUMENT;
    if (!named && !(named = add(runtime, name)))
        return TRP_ERR_NOMEM;
    named->actor = actor;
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
    trp_status status = give_name(runtime, name, actor);
    pthread_mutex_unlock(&runtime->names.lock);
    return status;
}

trp_actor trp_lookup(trp_runtime *runtime, const char *name)
{
    if (trp_is_forked(runtime) || !name)
        return 0;
    pthread_mutex_lock(&runtime->names.lock);
    const entry *known = find(runtime, name);
    trp_actor actor = known ? known->actor : 0;
    pthread_mutex_unlock(&runtime->names.lock);
    return trp_is_alive(runtime, actor) ? actor : 0;
}

void trp_free_names(trp_runtime *runtime)
{
    entry *entries = runtime->names.table.entries;
    for (size_t i = 0; i < runtime->names.table.count; i++)
        trp_free(&runtime->allocator, entries[i].name);
    trp_free(&runtime->allocator, entries);
}
