/* The memory-manager actor. Runs take and give blocks by direct calls; it does what can wait.
 *
 * Receives: `admit`, when a run has ended while others wait for the budget; `poll`, every 2 ms
 *           while any waits; and `timer`, every 2 s while anything is cached.
 * Sends:    nothing itself. A claim that it grants starts its run. */
#include "actors/memory/manager.h"

#include "base/heap.h"

static void receive(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self;
    trp_memory *memory = state;
    if (message == &memory->timer.message)
        trp_trim_pool(memory);
    else
        trp_admit_claims(memory, message);
}

/* Blocks that come back later are freed at once, and the last of them releases the runtime. */
static void stopped(trp_runtime *runtime, void *state, int32_t reason)
{
    (void)runtime, (void)reason;
    trp_memory *memory = state;
    for (size_t i = 0; i <= memory->workers; i++) {
        pthread_mutex_lock(&memory->free_lists[i].lock);
        memory->free_lists[i].is_closed = true;
        pthread_mutex_unlock(&memory->free_lists[i].lock);
    }
    trp_memory_reclaim(memory);
}

trp_status trp_memory_create(trp_runtime *runtime, trp_memory **out)
{
    static const trp_behavior behavior = {receive, stopped, .kind = "memory"};
    const trp_allocator *heap = trp_runtime_heap(runtime);
    size_t workers = trp_runtime_workers(runtime);
    trp_memory *memory = trp_alloc_aligned(
        heap, sizeof *memory + (workers + 1) * sizeof(trp_free_lists), _Alignof(trp_memory));
    if (!memory)
        return TRP_ERR_NOMEM;
    *memory = (trp_memory){runtime, heap, .workers = workers, .lock = TRP_BRIEF_LOCK};
    for (size_t i = 0; i <= workers; i++)
        memory->free_lists[i] = (trp_free_lists){TRP_BRIEF_LOCK};
    trp_status status = trp_spawn_in_group(runtime, &behavior, memory, TRP_SYSTEM_GROUP,
                                           TRP_CLASS_MESSAGES, &memory->self);
    if (status == TRP_OK)
        *out = memory;
    else
        trp_memory_destroy(memory);
    return status;
}

void trp_memory_destroy(trp_memory *memory)
{
    if (!memory)
        return;
    pthread_mutex_destroy(&memory->lock);
    trp_free(memory->heap, memory);
}
