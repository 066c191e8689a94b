/* Actors: a state, a handler and a mailbox, run by a runtime's workers.
 *
 * An actor handles one message at a time, and those from one sender in the order sent. Any thread
 * may call these functions, handlers included. Only trp_send_wait and trp_ask block. */
#ifndef TROUPE_ACTOR_H
#define TROUPE_ACTOR_H

#include <troupe/runtime.h>

/* Names an actor within its runtime. It needs no freeing, is never 0 and is never used again. */
typedef uint64_t trp_actor;

/* Embed one in a struct of your own; a send allocates and copies nothing.
 *
 * A call that returns TRP_OK takes the message, and later passes it exactly once to either the
 * handler or `release`. From then on it may be freed or sent again. After an error it is still
 * yours. Until then, a call that is given it again fails with TRP_ERR_ARGUMENT. */
typedef struct trp_message {
    /* Called, on any thread, if the message cannot be delivered. May be NULL. */
    void (*release)(struct trp_message *message);
    uint32_t kind;      /* Yours. */
    int32_t status;     /* Yours; but the runtime sets it in a notice. */
    trp_actor reply_to; /* Yours; but trp_request and trp_ask set it. */
    struct {
        struct trp_message *next;
        trp_actor to;
        uint64_t stamp;
        uint32_t mark, run;
    } internal;
} trp_message;

/* What the actors of one kind do. It must outlive them. */
typedef struct trp_behavior {
    void (*receive)(trp_runtime *runtime, trp_actor self, void *state, trp_message *message);
    /* Called once, after the last `receive` and before watchers hear of the end. May be NULL. */
    void (*stopped)(trp_runtime *runtime, void *state, int32_t reason);
    /* The most messages that may wait in the mailbox. 0: no bound. */
    uint32_t capacity;
    /* For traces; both may be NULL. `name` is called before `receive`, and its result copied. */
    const char *kind;
    const char *(*name)(void *state);
} trp_behavior;

/* Errors: TRP_ERR_NOMEM, TRP_ERR_GONE (the runtime is being destroyed). */
TRP_API TRP_MUST_USE trp_status trp_spawn(trp_runtime *runtime, const trp_behavior *behavior,
                                          void *state, trp_actor *out_actor);

/* Ends an actor once its running handler, if any, has returned. Queued messages are released.
 * `reason` is yours; by custom 0 is a normal end. Does not wait: see trp_watch.
 *
 * Errors: TRP_ERR_GONE (already stopped). */
TRP_API trp_status trp_stop(trp_runtime *runtime, trp_actor actor, int32_t reason);

/* Queues a message. An actor woken by a handler runs next on the same worker.
 *
 * Errors: TRP_ERR_GONE (the actor has stopped), TRP_ERR_FULL (its mailbox is at capacity). */
TRP_API trp_status trp_send(trp_runtime *runtime, trp_actor to, trp_message *message);

/* As trp_send, and wakes another worker: for tens of microseconds of work or more, when this
 * worker has other things to do. */
TRP_API trp_status trp_send_heavy(trp_runtime *runtime, trp_actor to, trp_message *message);

/* As trp_send, but waits for room in a full mailbox. Handlers should prefer trp_watch_room.
 *
 * Errors: TRP_ERR_GONE, TRP_ERR_TIMEOUT, TRP_ERR_NOMEM. */
TRP_API TRP_MUST_USE trp_status trp_send_wait(trp_runtime *runtime, trp_actor to,
                                              trp_message *message, uint64_t timeout_ns);

/* The number of messages that wait in an actor's mailbox; 0 if it has stopped. An estimate while
 * several threads send to it at once. */
TRP_API size_t trp_mailbox_depth(trp_runtime *runtime, trp_actor actor);

/* False once the actor has been asked to stop. */
TRP_API bool trp_is_alive(trp_runtime *runtime, trp_actor actor);

/* A second address of the same actor, for use wherever a message is sent or delivered. What goes to
 * it overtakes the ordinary messages, and passes a full or paused mailbox. */
TRP_API trp_actor trp_urgent(trp_actor actor);

/* Between these two the actor gets only urgent messages. The others stay in its mailbox, and count
 * against its capacity. So have what it waits for sent to trp_urgent(self).
 *
 * Threads: only the actor's own handler. */
TRP_API void trp_pause(trp_runtime *runtime, trp_actor self);
TRP_API void trp_resume(trp_runtime *runtime, trp_actor self);

/* ---- Notices ---- */

/* A message that the runtime holds until something happens, then delivers to the actor `to`, even
 * past its capacity. It is owned as any message is. */
typedef struct trp_notice {
    trp_message message;
    trp_message *reply; /* Set by trp_request. */
    struct {
        struct trp_notice *next, **link, *child;
        void (*work)(struct trp_notice *);
        uint64_t deadline;
    } internal;
} trp_notice;

/* A timer: delivers the notice, with status TRP_ERR_TIMEOUT, no sooner than `delay_ns` from now.
 *
 * Errors: TRP_ERR_GONE. */
TRP_API trp_status trp_send_after(trp_runtime *runtime, trp_actor to, trp_notice *notice,
                                  uint64_t delay_ns);

/* Sets a timer that has come for `period_ns` after it was last due, so that its ticks do not drift.
 * After a delay they come without a pause until they have caught up.
 *
 * Errors: TRP_ERR_GONE, TRP_ERR_ARGUMENT (it was not a timer). */
TRP_API trp_status trp_repeat(trp_runtime *runtime, trp_actor to, trp_notice *timer,
                              uint64_t period_ns);

typedef enum trp_readiness {
    TRP_READABLE,
    TRP_WRITABLE,
} trp_readiness;

/* Delivers the notice once, with status TRP_OK, when the descriptor is ready, at its end or in
 * error. It may come in vain, so make the descriptor non-blocking. Cancel it before a close.
 *
 * Errors: TRP_ERR_GONE, TRP_ERR_NOMEM, TRP_ERR_ARGUMENT (not open, or a regular file). */
TRP_API TRP_MUST_USE trp_status trp_watch_fd(trp_runtime *runtime, int fd, trp_readiness readiness,
                                             trp_actor to, trp_notice *notice);

/* Delivers the notice when `watched` has ended, with its reason as the status and `watched` as
 * reply_to.
 *
 * Errors: TRP_ERR_GONE (one of the two has already ended). */
TRP_API TRP_MUST_USE trp_status trp_watch(trp_runtime *runtime, trp_actor watched, trp_actor to,
                                          trp_notice *notice);

/* Delivers the notice when the mailbox of `watched` is at most half full (status TRP_OK) or
 * `watched` has ended (TRP_ERR_GONE), with `watched` as reply_to.
 *
 * Errors: TRP_ERR_GONE (one of the two has already ended). */
TRP_API TRP_MUST_USE trp_status trp_watch_room(trp_runtime *runtime, trp_actor watched,
                                               trp_actor to, trp_notice *notice);

/* Takes back a timer or a watch. False if it is too late: the notice is on its way, or has come.
 * A notice that is all zeros may be cancelled too, with the result false. */
TRP_API bool trp_cancel(trp_runtime *runtime, trp_notice *notice);

/* Calls work(notice), which may block, on a thread that is not a worker, then delivers the notice.
 *
 * Errors: TRP_ERR_GONE, TRP_ERR_NOMEM (no thread could be started). */
TRP_API TRP_MUST_USE trp_status trp_offload(trp_runtime *runtime, void (*work)(trp_notice *notice),
                                            trp_actor to, trp_notice *notice);

/* ---- Requests ----
 *
 * The receiver of a request answers with trp_send(runtime, request->reply_to, reply), now or later.
 * The reply may be the request itself. A late reply gets TRP_ERR_GONE or is released. */

/* Sends a request, and later delivers `outcome` to `from`. Its status is TRP_OK, and its `reply`
 * now belongs to `from`; or TRP_ERR_TIMEOUT; or TRP_ERR_GONE if `to` ended without a reply;
 * or the reason given to trp_refuse. If `outcome` cannot be delivered, it and the reply are both
 * released.
 *
 * Errors: those of trp_send and trp_spawn; both messages are then still yours. */
TRP_API TRP_MUST_USE trp_status trp_request(trp_runtime *runtime, trp_actor to,
                                            trp_message *request, uint64_t timeout_ns,
                                            trp_actor from, trp_notice *outcome);

/* Sends a request and waits for the reply. Unlike the others it always takes the request, and
 * releases it if it cannot be sent. Handlers should prefer trp_request.
 *
 * Errors: TRP_ERR_TIMEOUT, and those of trp_send and trp_spawn. */
TRP_API TRP_MUST_USE trp_status trp_ask(trp_runtime *runtime, trp_actor to, trp_message *request,
                                        uint64_t timeout_ns, trp_message **out_reply);

/* Whether `reply_to` is that of a request that still waits for its answer. */
TRP_API bool trp_is_awaited(trp_runtime *runtime, trp_actor reply_to);

/* Answers such a request with no reply: its status is `reason`, or TRP_ERR_GONE if that is 0. Does
 * nothing if it has been answered, or if `reply_to` is anything else. */
TRP_API void trp_refuse(trp_runtime *runtime, trp_actor reply_to, int32_t reason);

#endif
