/* Topics. A publication is one allocation, with a message for each subscriber. */
#include "base/heap.h"
#include "sched/embed.h"

#include <troupe/service.h>

typedef struct subscriber {
    trp_actor actor;
    uint32_t kind;
    trp_overflow overflow;
    int32_t missed;
} subscriber;

struct trp_topic {
    trp_runtime *runtime;
    pthread_mutex_t lock; /* Held over the sends, which call none of the user's code. */
    subscriber *subscribers;
    size_t count, capacity;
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
    trp_free(trp_runtime_heap(runtime), topic->subscribers);
    trp_free(trp_runtime_heap(runtime), topic);
    trp_runtime_release(runtime);
}

/* Drops `actor`, and those that have stopped. */
static void prune(trp_topic *topic, trp_actor actor)
{
    size_t kept = 0;
    for (size_t i = 0; i < topic->count; i++) {
        trp_actor each = topic->subscribers[i].actor;
        if (each != actor && trp_is_alive(topic->runtime, each))
            topic->subscribers[kept++] = topic->subscribers[i];
    }
    topic->count = kept;
}

static bool make_room(trp_topic *topic)
{
    if (topic->count < topic->capacity)
        return true;
    prune(topic, 0);
    const trp_allocator *allocator = trp_runtime_allocator(topic->runtime);
    subscriber *subscribers = trp_calloc(allocator, 2 * topic->count + 8, sizeof *subscribers);
    if (!subscribers)
        return false;
    for (size_t i = 0; i < topic->count; i++)
        subscribers[i] = topic->subscribers[i];
    trp_free(allocator, topic->subscribers);
    topic->subscribers = subscribers;
    topic->capacity = 2 * topic->count + 8;
    return true;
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
    bool has_room = make_room(topic);
    if (has_room)
        topic->subscribers[topic->count++] = (subscriber){actor, kind, overflow};
    pthread_mutex_unlock(&topic->lock);
    return has_room ? TRP_OK : TRP_ERR_NOMEM;
}

void trp_unsubscribe(trp_topic *topic, trp_actor actor)
{
    if (trp_runtime_is_forked(topic->runtime))
        return;
    pthread_mutex_lock(&topic->lock);
    prune(topic, actor);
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
    size_t unsent = 0;
    publication *self = trp_alloc_aligned(allocator, sizeof *self + topic->count * sizeof(envelope),
                                          _Alignof(publication));
    if (self) {
        *self = (publication){*allocator, payload, release, topic->count + 1};
        for (size_t i = 0; i < topic->count; i++)
            unsent += !send_to(topic->runtime, &topic->subscribers[i], self, &self->envelopes[i]);
    }
    if (unsent)
        prune(topic, 0);
    pthread_mutex_unlock(&topic->lock);
    if (!self)
        return TRP_ERR_NOMEM;
    drop(self, unsent + 1);
    return TRP_OK;
}
