/* Where actors live. A slot is reused but never freed, so a stale name is safe to look up.
 *
 * A trp_actor is a slot's index in its low half, and the slot's stage in its high half. The stage
 * only grows: each life starts at a multiple of TRP_STAGES and passes through those below. */
#pragma once

#include "sched/queue.h"

enum {
    TRP_STAGE_LIVE,
    TRP_STAGE_STOPPING,
    TRP_STAGE_ENDED,
    TRP_STAGES = 4,
};

/* In an address, above every index. */
#define TRP_URGENT (UINT64_C(1) << 31)

static inline uint32_t trp_index_of(trp_actor actor)
{
    return (uint32_t)(actor % TRP_URGENT);
}

/* A slot's inbox is a stack of messages, newest first, with these in its low bits. Whoever sets
 * TRP_INBOX_SCHEDULED must schedule the actor.
 *
 * Urgent messages have a second inbox. An actor with nothing to do makes the ordinary one idle, and
 * a paused actor the urgent one, so that only the senders that matter wake it. */
enum {
    TRP_INBOX_IDLE = 0,
    TRP_INBOX_SCHEDULED = 1,
    TRP_INBOX_POKED = 2, /* Keeps the actor from going idle before it has seen a stop. */
    TRP_INBOX_CLOSED = 4,
    TRP_INBOX_FLAGS = 7,
    /* An urgent inbox that no actor of the slot has used need not be closed and opened. */
    TRP_INBOX_UNUSED = TRP_INBOX_POKED,
};

enum {
    TRP_PAUSED = 1,
    TRP_PAUSED_UNTIL_RESTART,
};

/* Senders and the actor's worker each keep to their own cache line. */
typedef struct trp_slot {
    _Alignas(TRP_CACHE_LINE) _Atomic uintptr_t inbox;
    _Atomic uintptr_t urgent_inbox;
    _Atomic uint64_t life; /* The stage in the high half, the reason for stopping in the low. */
    _Atomic uint32_t capacity;
    _Atomic uint32_t accepted;   /* Less `taken`, the messages that count against the capacity. */
    _Atomic uint32_t seen_taken; /* A past value of `taken`, to spare senders the other line. */
    _Atomic uint32_t stacked; /* In the inbox, if it has any. Senders that race may miss a few. */
    _Atomic(struct trp_worker *) last_sender; /* The last to push; NULL for an outside thread. */
    trp_notice *watches; /* Those for room first. Under the runtime's notice lock. */

    trp_task task; /* Its group and class, which are seldom written, end the senders' line. */
    trp_message *pending; /* Taken from the inbox, oldest first. */
    const trp_behavior *behavior;
    union {
        void *state;
        struct trp_slot *next_free;
    };
    trp_actor name;
    _Atomic uint32_t taken, pending_count;
    uint32_t urgent_count;  /* At the front of `pending`. */
    _Atomic uint8_t paused; /* 0, or one of the two above. */
    /* Hints: each may be set in vain, and saves a look elsewhere when it is not. The first stands
     * for a stop, a pause or an urgent message. */
    atomic_bool alerted, end_watched, room_watched;
} trp_slot;

_Static_assert(offsetof(trp_slot, task.run) == TRP_CACHE_LINE &&
                   sizeof(trp_slot) == 2 * (size_t)TRP_CACHE_LINE,
               "a slot is two cache lines");

static inline uint32_t trp_stage_of(uint64_t life_or_name)
{
    return (uint32_t)(life_or_name >> 32);
}

static inline uint32_t trp_slot_depth(trp_slot *slot)
{
    uint32_t depth = atomic_load(&slot->pending_count);
    return atomic_load(&slot->inbox) > TRP_INBOX_FLAGS ? depth + atomic_load(&slot->stacked)
                                                       : depth;
}

typedef struct trp_free_slots {
    trp_slot *first;
    size_t count;
} trp_free_slots;

/* Segments hold 64 slots at first, and double in size after every four. */
#define TRP_SEGMENT_BIAS 256
#define TRP_MAX_SLOTS (TRP_URGENT - TRP_SEGMENT_BIAS)

typedef struct trp_slot_table {
    trp_slot *segments[4 * 24];
    _Atomic uint32_t count; /* The slots below this are initialised. */
    _Alignas(TRP_CACHE_LINE) pthread_mutex_t lock;
    trp_free_slots free;
} trp_slot_table;

typedef struct trp_slot_place {
    uint32_t segment, segment_size, offset;
} trp_slot_place;

static inline trp_slot_place trp_slot_place_of(uint32_t index)
{
    uint32_t biased = index + TRP_SEGMENT_BIAS;
    uint32_t shift = 29 - (uint32_t)__builtin_clz(biased), size = 1u << shift;
    return (trp_slot_place){4 * (shift - 7) + (biased >> shift), size, biased & (size - 1)};
}

static inline trp_slot *trp_slot_at(trp_slot_table *table, uint32_t index)
{
    trp_slot_place place = trp_slot_place_of(index);
    return &table->segments[place.segment][place.offset];
}

/* The slot that has or had this name, or NULL if it is no name at all. */
static inline trp_slot *trp_slot_of(trp_slot_table *table, trp_actor actor)
{
    if (trp_index_of(actor) >= atomic_load_explicit(&table->count, memory_order_acquire) ||
        trp_stage_of(actor) % TRP_STAGES != TRP_STAGE_LIVE)
        return NULL;
    return trp_slot_at(table, trp_index_of(actor));
}

/* NULL unless the actor is live. It may stop at any moment after. */
static inline trp_slot *trp_live_slot(trp_slot_table *table, trp_actor actor)
{
    trp_slot *slot = trp_slot_of(table, actor);
    return slot && trp_stage_of(atomic_load(&slot->life)) == trp_stage_of(actor) ? slot : NULL;
}

/* `cache` is the calling worker's, or NULL. Returns NULL if memory has run out. */
trp_slot *trp_slot_take(trp_slot_table *table, trp_free_slots *cache, const trp_allocator *heap);
void trp_slot_give_back(trp_slot_table *table, trp_free_slots *cache, trp_slot *slot);
void trp_slots_empty_cache(trp_slot_table *table, trp_free_slots *cache);
void trp_slots_release(trp_slot_table *table, const trp_allocator *heap);
