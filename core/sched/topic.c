/* Topics. A publication is one allocation, with a message for each subscriber. */
#include "base/heap.h"
#include "sched/pruned_table.h"
#include "sched/slots.h"

#include <troupe/service.h>

typedef struct subscriber {
    trp_table_links links;
    trp_actor actor;
    uint32_t kind;
    trp_overflow overflow;
    int32_t missed;
    bool has_left;
} subscriber;

struct trp_topic {
    trp_runtime *runtime;
    pthread_mutex_t lock; /* Held over the sends, which call none of the user's code. */
    trp_pruned_array subscribers;
};

typedef struct envelope {
    trp_message message;
    struct publication *publication;
} envelope;

typedef struct publication {
    trp_allocator allocator;
    void *payload;
    void (*release)(void *payload);
    atomic_size_t references;
    envelope envelopes[];
} publication;

trp_status trp_topic_create(trp_runtime *runtime, trp_topic **out)
{
    *out = NULL;
    trp_status status = trp_check_usable(runtime, NULL);
    if (status != TRP_OK)
        return status;
    if (!(*out = trp_calloc(trp_runtime_heap(runtime), 1, sizeof **out)))
        return TRP_ERR_NOMEM;
    **out = (trp_topic){runtime, PTHREAD_MUTEX_INITIALIZER};
    trp_runtime_retain(runtime);
    return TRP_OK;
}

void trp_topic_destroy(trp_topic *topic)
{
    if (!topic || trp_runtime_is_forked(topic->runtime))
        return;
    trp_runtime *runtime = topic->runtime;
    trp_free(trp_runtime_heap(runtime), topic->subscribers.entries);
    trp_free(trp_runtime_heap(runtime), topic);
    trp_runtime_release(runtime);
}

static subscriber *subscriber_at(const trp_topic *topic, size_t position)
{
    return (subscriber *)topic->subscribers.entries + position;
}

/* By either of its addresses. */
static bool is_actor(const void *entry, const void *actor)
{
    return trp_urgent(((const subscriber *)entry)->actor) == trp_urgent(*(const trp_actor *)actor);
}

static bool is_subscribed(trp_runtime *runtime, void *entry)
{
    const subscriber *each = entry;
    return !each->has_left && trp_is_alive(runtime, each->actor);
}

static const trp_table_type by_actor = {sizeof(subscriber), is_actor, is_subscribed};

static uint32_t hash_of(trp_actor actor)
{
    return trp_index_of(actor) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

static subscriber *find(const trp_topic *topic, trp_actor actor)
{
    return trp_table_find(&by_actor, &topic->subscribers, hash_of(actor), &actor);
}

trp_status trp_subscribe(trp_topic *topic, trp_actor actor, uint32_t kind, trp_overflow overflow)
{
    if ((unsigned)overflow > TRP_OVERFLOW_STOPS)
        return TRP_ERR_ARGUMENT;
    trp_status status = trp_check_usable(topic->runtime, NULL);
    if (status != TRP_OK)
        return status;
    if (!trp_is_alive(topic->runtime, actor))
        return TRP_ERR_GONE;
    pthread_mutex_lock(&topic->lock);
    subscriber *entry = find(topic, actor);
    if (!entry)
        entry = trp_table_add(&by_actor, topic->runtime, &topic->subscribers, hash_of(actor));
    if (entry) {
        entry->actor = actor;
        entry->kind = kind;
        entry->overflow = overflow;
        entry->has_left = false;
    }
    pthread_mutex_unlock(&topic->lock);
    return entry ? TRP_OK : TRP_ERR_NOMEM;
}

void trp_unsubscribe(trp_topic *topic, trp_actor actor)
{
    if (trp_runtime_is_forked(topic->runtime))
        return;
    pthread_mutex_lock(&topic->lock);
    subscriber *entry = find(topic, actor);
    if (entry) {
        entry->has_left = true;
        entry->missed = 0;
    }
    pthread_mutex_unlock(&topic->lock);
}

static void drop(publication *self, size_t references)
{
    if (atomic_fetch_sub(&self->references, references) > references)
        return;
    if (self->release)
        self->release(self->payload);
    trp_allocator allocator = self->allocator;
    trp_free(&allocator, self);
}

static void release_envelope(trp_message *message)
{
    drop(((envelope *)message)->publication, 1);
}

const void *trp_payload_of(const trp_message *message)
{
    return ((const envelope *)message)->publication->payload;
}

static bool send_to(trp_runtime *runtime, subscriber *to, publication *self, envelope *own)
{
    if (to->has_left)
        return false;
    *own = (envelope){{release_envelope, to->kind, to->missed}, self};
    trp_status status = trp_send(runtime, to->actor, &own->message);
    to->missed = status == TRP_OK ? 0 : to->missed + (to->missed < INT32_MAX);
    if (status == TRP_ERR_FULL && to->overflow == TRP_OVERFLOW_STOPS)
        trp_stop(runtime, to->actor, TRP_ERR_FULL);
    return status == TRP_OK;
}

trp_status trp_publish(trp_topic *topic, void *payload, void (*release)(void *payload))
{
    trp_status status = trp_check_usable(topic->runtime, NULL);
    if (status != TRP_OK)
        return status;
    const trp_allocator *allocator = trp_runtime_allocator(topic->runtime);
    pthread_mutex_lock(&topic->lock);
    size_t count = topic->subscribers.count, unsent = 0;
    publication *self = trp_alloc_aligned(allocator, sizeof *self + count * sizeof(envelope),
                                          _Alignof(publication));
    if (self) {
        *self = (publication){*allocator, payload, release, count + 1};
        for (size_t i = 0; i < count; i++)
            unsent += !send_to(topic->runtime, subscriber_at(topic, i), self, &self->envelopes[i]);
    }
    if (unsent)
        trp_table_prune(&by_actor, topic->runtime, &topic->subscribers);
    pthread_mutex_unlock(&topic->lock);
    if (!self)
        return TRP_ERR_NOMEM;
    drop(self, unsent + 1);
    return TRP_OK;
}
