/* Topics. A publication is one allocation, with a message for each subscriber. */
#include "base/heap.h"
#include "sched/pruned_array.h"
#include "sched/slots.h"

#include <troupe/service.h>

typedef struct subscriber {
    trp_actor actor;
    uint32_t kind;
    trp_overflow overflow;
    int32_t missed;
    bool has_left;
    /* The array is also a chained hash table. These are positions plus one, or 0: of the first in
     * the bucket that has this entry's position, and of the next in this entry's own bucket. */
    uint32_t first, next;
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

static uint32_t *bucket_of(const trp_topic *topic, trp_actor actor)
{
    uint64_t hash = trp_index_of(actor) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    return &subscriber_at(topic, hash % topic->subscribers.capacity)->first;
}

static void add_to_bucket(trp_topic *topic, size_t position)
{
    subscriber *entry = subscriber_at(topic, position);
    uint32_t *first = bucket_of(topic, entry->actor);
    entry->next = *first;
    *first = (uint32_t)position + 1;
}

/* By either of its addresses. */
static subscriber *find(const trp_topic *topic, trp_actor actor)
{
    for (uint32_t link = topic->subscribers.count ? *bucket_of(topic, actor) : 0; link;) {
        subscriber *entry = subscriber_at(topic, link - 1);
        if (trp_urgent(entry->actor) == trp_urgent(actor))
            return entry;
        link = entry->next;
    }
    return NULL;
}

static bool is_subscribed(trp_runtime *runtime, void *entry)
{
    const subscriber *each = entry;
    return !each->has_left && trp_is_alive(runtime, each->actor);
}

/* False if there is no room for one more. */
static bool prune(trp_topic *topic)
{
    bool has_room = trp_prune_array(topic->runtime, trp_runtime_allocator(topic->runtime),
                                    &topic->subscribers, sizeof(subscriber), is_subscribed);
    for (size_t i = 0; i < topic->subscribers.capacity; i++)
        subscriber_at(topic, i)->first = 0;
    for (size_t i = 0; i < topic->subscribers.count; i++)
        add_to_bucket(topic, i);
    return has_room;
}

static subscriber *find_or_add(trp_topic *topic, trp_actor actor)
{
    subscriber *entry = find(topic, actor);
    if (entry)
        return entry;
    if (topic->subscribers.count == topic->subscribers.capacity && !prune(topic))
        return NULL;
    size_t position = topic->subscribers.count++;
    entry = subscriber_at(topic, position);
    *entry = (subscriber){actor, .first = entry->first};
    add_to_bucket(topic, position);
    return entry;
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
    subscriber *entry = find_or_add(topic, actor);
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
        prune(topic);
    pthread_mutex_unlock(&topic->lock);
    if (!self)
        return TRP_ERR_NOMEM;
    drop(self, unsent + 1);
    return TRP_OK;
}
