#include "sched/slots.h"

#include "base/heap.h"

/* Slots are made, and moved to and from the workers' caches, this many at a time. */
#define BATCH ((size_t)64)

static void push(trp_free_slots *list, trp_slot *slot)
{
    slot->next_free = list->first;
    list->first = slot;
    list->count++;
}

static trp_slot *pop(trp_free_slots *list)
{
    trp_slot *slot = list->first;
    if (slot) {
        list->first = slot->next_free;
        list->count--;
    }
    return slot;
}

static void move_batch(trp_free_slots *from, trp_free_slots *to)
{
    for (size_t i = 0; i < BATCH && from->first; i++)
        push(to, pop(from));
}

static void make_batch(trp_slot_table *table, trp_free_slots *to, const trp_allocator *heap)
{
    uint32_t first = atomic_load_explicit(&table->count, memory_order_relaxed);
    if (first == TRP_MAX_SLOTS)
        return;
    trp_slot_place place = trp_slot_place_of(first);
    trp_slot **segment = &table->segments[place.segment];
    if (!*segment)
        *segment = trp_alloc_bulk(heap, place.segment_size * sizeof **segment);
    if (!*segment)
        return;
    for (uint32_t i = BATCH; i-- > 0;) {
        trp_slot *slot = &(*segment)[place.offset + i];
        *slot = (trp_slot){
            .inbox = TRP_INBOX_CLOSED | TRP_INBOX_SCHEDULED,
            .urgent_inbox = TRP_INBOX_UNUSED,
            .life = (uint64_t)TRP_STAGE_ENDED << 32,
            .name = first + i,
        };
        push(to, slot);
    }
    atomic_store_explicit(&table->count, first + BATCH, memory_order_release);
}

trp_slot *trp_slot_take(trp_slot_table *table, trp_free_slots *cache, const trp_allocator *heap)
{
    if (cache && cache->first)
        return pop(cache);
    pthread_mutex_lock(&table->lock);
    trp_free_slots *list = cache ? cache : &table->free;
    if (!table->free.first)
        make_batch(table, list, heap);
    else if (cache)
        move_batch(&table->free, cache);
    trp_slot *slot = pop(list);
    pthread_mutex_unlock(&table->lock);
    return slot;
}

void trp_slot_give_back(trp_slot_table *table, trp_free_slots *cache, trp_slot *slot)
{
    /* Another life would repeat an old name, so the slot retires. */
    if (trp_stage_of(slot->name) > UINT32_MAX - TRP_STAGES)
        return;
    if (cache->count == 4 * BATCH) {
        pthread_mutex_lock(&table->lock);
        move_batch(cache, &table->free);
        pthread_mutex_unlock(&table->lock);
    }
    push(cache, slot);
}

void trp_slots_empty_cache(trp_slot_table *table, trp_free_slots *cache)
{
    pthread_mutex_lock(&table->lock);
    while (cache->count > 0)
        move_batch(cache, &table->free);
    pthread_mutex_unlock(&table->lock);
}

void trp_slots_release(trp_slot_table *table, const trp_allocator *heap)
{
    for (size_t i = 0; i < TRP_COUNTOF(table->segments); i++)
        trp_free(heap, table->segments[i]);
}
