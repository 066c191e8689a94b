/* Requests and waits. Each has a short-lived actor, its relay, that takes the first of a reply, a
 * timeout and a watch's notice. Whatever comes later finds the relay gone. */
#include "base/heap.h"
#include "sched/scheduler.h"

#include <troupe/trace.h>

struct relay;

typedef struct relay_notice {
    trp_notice notice;
    struct relay *relay;
} relay_notice;

typedef struct relay {
    trp_runtime *runtime;
    trp_actor self, target;
    trp_message *request; /* Until it is sent. */
    bool for_room;        /* There is no request: it waits for room in the target's mailbox. */
    uint64_t deadline;
    /* The relay sets its own timer and watch, on `begin`, so that they cannot race with its end. */
    relay_notice begin, timer, watch;
    atomic_uint holders; /* The actor, and each of those three while it is out. */
    trp_status status;
    trp_message *reply;
    trp_notice *outcome; /* Where the result goes; if NULL, a thread waits on the latch. */
    trp_latch latch;
} relay;

static void drop(relay *self)
{
    if (atomic_fetch_sub(&self->holders, 1) > 1)
        return;
    trp_runtime *runtime = self->runtime;
    trp_notice *outcome = self->outcome;
    if (!outcome) {
        trp_latch_open(&self->latch);
        return;
    }
    if (!self->request) {
        outcome->message.status = (int32_t)self->status;
        outcome->reply = self->reply;
        if (self->reply)
            outcome->message.internal.to |= TRP_CARRIES_REPLY;
        trp_deliver(runtime, &outcome->message);
    }
    trp_free(&runtime->heap, self);
}

static void take_back(trp_message *message)
{
    drop(TRP_CONTAINER_OF(message, relay_notice, notice.message)->relay);
}

static trp_notice *lend(relay *self, relay_notice *notice)
{
    *notice =
        (relay_notice){.notice.message = {take_back, .internal.to = self->self}, .relay = self};
    atomic_fetch_add(&self->holders, 1);
    return &notice->notice;
}

static void begin(relay *self)
{
    trp_runtime *runtime = self->runtime;
    trp_notice *watch = lend(self, &self->watch);
    if ((self->for_room ? trp_watch_room : trp_watch)(runtime, self->target, self->self, watch) !=
        TRP_OK) {
        /* By way of the mailbox, behind any reply that the target sent before it ended. */
        watch->message.status = TRP_ERR_GONE;
        trp_deliver(runtime, &watch->message);
    }
    if (self->deadline == TRP_FOREVER)
        return;
    uint64_t now = trp_now(), delay = self->deadline - TRP_MIN(now, self->deadline);
    if (trp_send_after(runtime, self->self, lend(self, &self->timer), delay) != TRP_OK)
        drop(self);
}

typedef struct refusal {
    trp_message message;
    trp_runtime *runtime;
} refusal;

static void free_refusal(trp_message *message)
{
    trp_free(&((refusal *)message)->runtime->heap, message);
}

static void relay_receive(trp_runtime *runtime, trp_actor actor, void *state, trp_message *message)
{
    relay *self = state;
    if (message == &self->begin.notice.message) {
        begin(self);
        drop(self);
        return;
    }
    if (message->release == free_refusal) {
        self->status = (trp_status)message->status;
        free_refusal(message);
        trp_stop(runtime, actor, 0);
        return;
    }
    if (message == &self->timer.notice.message) {
        self->status = TRP_ERR_TIMEOUT;
    } else if (message == &self->watch.notice.message) {
        self->status = self->for_room ? (trp_status)message->status : TRP_ERR_GONE;
    } else {
        self->status = TRP_OK;
        self->reply = message;
    }
    trp_stop(runtime, actor, 0);
    if (!self->reply)
        drop(self);
}

static void relay_stopped(trp_runtime *runtime, void *state, int32_t reason)
{
    (void)reason;
    relay *self = state;
    unsigned cancelled = trp_cancel(runtime, &self->timer.notice);
    cancelled += trp_cancel(runtime, &self->watch.notice);
    atomic_fetch_sub(&self->holders, cancelled);
    drop(self);
}

static const trp_behavior relaying = {relay_receive, relay_stopped, .kind = "relay"};

bool trp_is_awaited(trp_runtime *runtime, trp_actor reply_to)
{
    return trp_has_behavior(runtime, reply_to, &relaying);
}

void trp_refuse(trp_runtime *runtime, trp_actor reply_to, int32_t reason)
{
    if (trp_is_forked(runtime) || !trp_is_awaited(runtime, reply_to))
        return;
    /* By way of the mailbox, behind any reply. */
    refusal *answer = trp_calloc(&runtime->heap, 1, sizeof *answer);
    if (!answer) {
        trp_stop(runtime, reply_to, 0);
        return;
    }
    *answer = (refusal){
        {free_refusal, .status = reason ? reason : TRP_ERR_GONE, .internal.to = reply_to}, runtime};
    trp_deliver(runtime, &answer->message);
}

/* Spawns the relay and sends its request. The hold on `begin` passes on with that, or is dropped.
 */
static trp_status launch(relay *self)
{
    self->status = TRP_ERR_GONE;
    atomic_init(&self->holders, 1);
    trp_message *begin_message = &lend(self, &self->begin)->message;
    trp_status status = trp_spawn(self->runtime, &relaying, self, &self->self);
    begin_message->internal.to = self->self;
    if (status != TRP_OK) {
        atomic_store(&self->holders, 1);
    } else if (self->request) {
        self->request->reply_to = self->self;
        status = trp_send(self->runtime, self->target, self->request);
    }
    if (status == TRP_OK) {
        self->request = NULL;
        trp_deliver(self->runtime, begin_message);
    } else {
        self->status = status;
        trp_stop(self->runtime, self->self, 0);
        drop(self);
    }
    return status;
}

trp_status trp_request(trp_runtime *runtime, trp_actor to, trp_message *request,
                       uint64_t timeout_ns, trp_actor from, trp_notice *outcome)
{
    trp_status status = trp_address_notice(runtime, outcome, from);
    if (status != TRP_OK)
        return status;
    if (trp_is_taken(runtime, request))
        return trp_refuse_notice(outcome, TRP_ERR_ARGUMENT);
    relay *self = trp_calloc(&runtime->heap, 1, sizeof *self);
    if (!self)
        return trp_refuse_notice(outcome, TRP_ERR_NOMEM);
    *self = (relay){runtime, .target = to, .request = request,
                    .deadline = trp_deadline_after(timeout_ns), .outcome = outcome};
    status = launch(self);
    return status == TRP_OK ? TRP_OK : trp_refuse_notice(outcome, status);
}

static void launch_for_waiter(void *context)
{
    launch(context);
}

static trp_status await_relay(relay *self)
{
    trp_status status = trp_wait_until(self->runtime, launch_for_waiter, self, &self->latch);
    return status == TRP_OK ? self->status : status;
}

trp_status trp_ask(trp_runtime *runtime, trp_actor to, trp_message *request, uint64_t timeout_ns,
                   trp_message **out_reply)
{
    *out_reply = NULL;
    if (trp_is_taken(runtime, request))
        return TRP_ERR_ARGUMENT;
    relay self = {runtime, .target = to, .request = request,
                  .deadline = trp_deadline_after(timeout_ns)};
    trp_status status = await_relay(&self);
    if (self.request)
        trp_release_message(request);
    *out_reply = self.reply;
    return status;
}

static trp_status send_wait_in_run(trp_runtime *runtime, trp_actor to, trp_message *message,
                                   uint64_t timeout_ns, uint32_t run)
{
    trp_status status;
    for (uint64_t deadline = 0;
         (status = trp_send_in_run(runtime, to, message, run)) == TRP_ERR_FULL;) {
        if (deadline && trp_now() >= deadline)
            return TRP_ERR_TIMEOUT;
        deadline = deadline ? deadline : trp_deadline_after(timeout_ns);
        relay self = {runtime, .target = to, .for_room = true, .deadline = deadline};
        status = await_relay(&self);
        if (status != TRP_OK && status != TRP_ERR_TIMEOUT)
            break;
    }
    return status;
}

trp_status trp_send_wait(trp_runtime *runtime, trp_actor to, trp_message *message,
                         uint64_t timeout_ns)
{
    return send_wait_in_run(runtime, to, message, timeout_ns, trp_traced_run());
}

trp_status trp_send_traced_wait(trp_runtime *runtime, trp_actor to, trp_message *message,
                                uint64_t timeout_ns, trp_traced_request *out_request)
{
    trp_status status = trp_send_traced(runtime, to, message, out_request);
    return status == TRP_ERR_FULL
               ? send_wait_in_run(runtime, to, message, timeout_ns, out_request->id)
               : status;
}
