/* What a service builds from actors: supervisors, names, routers, topics and message pools.
 *
 * Any thread may call these functions, handlers included. None of them blocks. */
#ifndef TROUPE_SERVICE_H
#define TROUPE_SERVICE_H

#include <troupe/actor.h>

/* ---- Supervision ---- */

/* Zero the structure and set `size`; zeros are the defaults, and so is a NULL pointer to it. */
typedef struct trp_supervisor_options {
    size_t size;      /* sizeof(trp_supervisor_options) */
    trp_actor parent; /* A supervisor of this one. */
    bool one_for_all; /* A failure restarts all children, once all have stopped. */
    /* With more failures than this within the window, the supervisor itself fails, with the reason
     * of the last. Without a parent it then ends. The defaults are 5 and 10 s. */
    uint32_t most_restarts;
    uint64_t window_ns;
    /* The wait before a restart. It doubles, up to the window, with each failure of the same child,
     * until that child has run for a whole window. The wait counts towards no window, of
     * this supervisor or of one above it. */
    uint64_t backoff_ns;
} trp_supervisor_options;

/* A supervisor's children end after it does. Send it no messages; they are released.
 *
 * Errors: those of trp_spawn, TRP_ERR_GONE (the parent has stopped), TRP_ERR_ARGUMENT. */
TRP_API TRP_MUST_USE trp_status trp_spawn_supervisor(trp_runtime *runtime,
                                                     const trp_supervisor_options *options,
                                                     trp_actor *out_supervisor);

/* What the children of one kind do. A child fails by returning a reason other than 0. */
typedef struct trp_child_behavior {
    int32_t (*receive)(trp_runtime *runtime, trp_actor self, void *state, trp_message *message);
    /* These may be NULL. `start` is called at first and at each restart. Each `start`, even one
     * that fails, is followed by one `stop`. `release` is called once, when the actor ends for
     * good. */
    int32_t (*start)(trp_runtime *runtime, trp_actor self, void *state);
    void (*stop)(trp_runtime *runtime, void *state, int32_t reason);
    void (*release)(trp_runtime *runtime, void *state);
    uint32_t capacity; /* As in trp_behavior. */
    const char *kind;
} trp_child_behavior;

/* Spawns an actor that is restarted in place: its address, state, mailbox, timers and watches last.
 * Requests that it had received and not answered fail at once with its reason. trp_stop ends it for
 * good. `behavior` must outlive it. After an error, none of its functions is called.
 *
 * Errors: those of trp_spawn, TRP_ERR_GONE (the supervisor has stopped), TRP_ERR_ARGUMENT. */
TRP_API TRP_MUST_USE trp_status trp_spawn_child(trp_runtime *runtime, trp_actor supervisor,
                                                const trp_child_behavior *behavior, void *state,
                                                trp_actor *out_actor);

/* ---- Names ---- */

/* Gives an actor a name, which is copied, until it stops.
 *
 * Errors: TRP_ERR_ARGUMENT (a live actor has the name), TRP_ERR_GONE, TRP_ERR_NOMEM. */
TRP_API TRP_MUST_USE trp_status trp_register(trp_runtime *runtime, const char *name,
                                             trp_actor actor);
/* 0 if no live actor has the name. */
TRP_API trp_actor trp_lookup(trp_runtime *runtime, const char *name);

/* ---- Routers ---- */

typedef struct trp_router trp_router;

typedef enum trp_routing {
    TRP_ROUND_ROBIN,
    TRP_SHORTEST_MAILBOX,
    TRP_BY_KEY, /* A key keeps to its actor for as long as that lives. */
} trp_routing;

/* `actors` is copied. Errors: TRP_ERR_ARGUMENT, TRP_ERR_NOMEM, TRP_ERR_GONE. */
TRP_API TRP_MUST_USE trp_status trp_router_create(trp_runtime *runtime, trp_routing routing,
                                                  const trp_actor *actors, size_t count,
                                                  trp_router **out);
/* The live actor to send the next message or request to; 0 if all have stopped. */
TRP_API trp_actor trp_route(trp_router *router, uint64_t key);
/* Accepts NULL. The actors go on. */
TRP_API void trp_router_destroy(trp_router *router);

/* ---- Topics ---- */

typedef struct trp_topic trp_topic;

/* What happens to a subscriber whose mailbox is full. The publisher never waits. */
typedef enum trp_overflow {
    TRP_OVERFLOW_SKIPS, /* It misses the payload. Its next message's status counts those missed. */
    TRP_OVERFLOW_STOPS, /* It is stopped, with TRP_ERR_FULL. */
} trp_overflow;

/* Errors: TRP_ERR_NOMEM, TRP_ERR_GONE. */
TRP_API TRP_MUST_USE trp_status trp_topic_create(trp_runtime *runtime, trp_topic **out);
/* Accepts NULL. What has been published is still delivered. */
TRP_API void trp_topic_destroy(trp_topic *topic);

/* Until it stops or unsubscribes, the actor gets a message of this kind for each payload. All get
 * them in one order. When it has done with one, it calls message->release(message).
 *
 * A second call replaces the first. Errors: TRP_ERR_GONE, TRP_ERR_NOMEM, TRP_ERR_ARGUMENT. */
TRP_API TRP_MUST_USE trp_status trp_subscribe(trp_topic *topic, trp_actor actor, uint32_t kind,
                                              trp_overflow overflow);
TRP_API void trp_unsubscribe(trp_topic *topic, trp_actor actor);

/* Shares `payload` without a copy. `release`, which may be NULL, is called on any thread once the
 * last subscriber has done with it.
 *
 * Errors: TRP_ERR_NOMEM, TRP_ERR_GONE; the payload is then still yours. */
TRP_API TRP_MUST_USE trp_status trp_publish(trp_topic *topic, void *payload,
                                            void (*release)(void *payload));
/* Of a message from a topic. */
TRP_API const void *trp_payload_of(const trp_message *message);

/* ---- Message pools ---- */

/* For a sender of many short-lived messages, which malloc would slow because another thread frees
 * them. They come in blocks of 16 KiB, or up to 2 MiB while many are out, and one that is kept
 * keeps its block. After such a burst a pool may hold 10 MiB. One thread or actor at a time may
 * call these on one pool. */
typedef struct trp_message_pool trp_message_pool;

/* `size` is that of a struct that begins with a trp_message.
 *
 * Errors: TRP_ERR_ARGUMENT, TRP_ERR_NOMEM, TRP_ERR_GONE. */
TRP_API TRP_MUST_USE trp_status trp_message_pool_create(trp_runtime *runtime, size_t size,
                                                        trp_message_pool **out);
/* NULL if memory has run out. Only the trp_message is initialised. Whoever has done with it, on any
 * thread, calls message->release(message). */
TRP_API trp_message *trp_message_pool_take(trp_message_pool *pool);
/* Accepts NULL. Messages that are out stay valid until they are released. */
TRP_API void trp_message_pool_destroy(trp_message_pool *pool);

#endif
