/* Mailboxes, and an actor's life from spawn to end.
 *
 * Senders push onto the inbox. The actor's worker takes the whole stack at once and reverses it, so
 * the runtime never touches a message after its handler has begun. */
#include "sched/scheduler.h"

#define MAX_BACKOFF 256

void trp_release_message(trp_message *message)
{
    trp_set_mark(message, 0);
    if (message->release)
        message->release(message);
}

void trp_discard(trp_message *message)
{
    if (message->internal.to & TRP_CARRIES_REPLY) {
        trp_notice *outcome = TRP_CONTAINER_OF(message, trp_notice, message);
        trp_release_message(outcome->reply);
        outcome->reply = NULL;
    }
    trp_release_message(message);
}

void trp_discard_and_refuse(trp_runtime *runtime, trp_message *message, int32_t reason)
{
    trp_actor reply_to = message->reply_to;
    trp_discard(message);
    trp_refuse(runtime, reply_to, reason);
}

void trp_release_undelivered(trp_runtime *runtime)
{
    for (trp_message *message = atomic_exchange(&runtime->undelivered, NULL), *next; message;
         message = next) {
        next = message->internal.next;
        trp_discard(message);
    }
}

__attribute__((noinline)) static void discard_later(trp_runtime *runtime, trp_message *message)
{
    trp_message *first = atomic_load(&runtime->undelivered);
    do
        message->internal.next = first;
    while (!atomic_compare_exchange_weak(&runtime->undelivered, &first, message));
    if (!first)
        trp_share(runtime, &runtime->release_task);
}

static trp_message *stack_of(uintptr_t inbox)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the flags share the pointer's word.
    return (trp_message *)(inbox & ~(uintptr_t)TRP_INBOX_FLAGS);
}

/* ---- Receiving ---- */

/* Moves an inbox's messages to the front of the pending ones, and returns how many they are. */
static inline uint32_t take_inbox(trp_slot *slot, _Atomic uintptr_t *inbox, uintptr_t replacement)
{
    trp_message *reversed = slot->pending;
    uint32_t count = 0;
    for (trp_message *message = stack_of(atomic_exchange(inbox, replacement)), *older; message;
         message = older) {
        older = message->internal.next;
        message->internal.next = reversed;
        reversed = message;
        count++;
    }
    slot->pending = reversed;
    uint32_t before = atomic_load_explicit(&slot->pending_count, memory_order_relaxed);
    atomic_store_explicit(&slot->pending_count, before + count, memory_order_relaxed);
    return count;
}

static bool is_stopping(trp_slot *slot)
{
    return trp_stage_of(atomic_load(&slot->life)) % TRP_STAGES == TRP_STAGE_STOPPING;
}

/* A slow sender may have meant the slot's previous actor. */
static bool is_stray(const trp_slot *slot, const trp_message *message)
{
    return (message->internal.to & ~(TRP_CARRIES_REPLY | TRP_ADMITTED | TRP_URGENT)) != slot->name;
}

static inline trp_message *take_pending(trp_runtime *runtime, trp_slot *slot)
{
    trp_message *message = slot->pending;
    slot->pending = message->internal.next;
    uint32_t count = atomic_load_explicit(&slot->pending_count, memory_order_relaxed);
    atomic_store_explicit(&slot->pending_count, count - 1, memory_order_relaxed);
    if (message->internal.to & TRP_ADMITTED) {
        atomic_fetch_add(&slot->taken, 1);
        if (atomic_load(&slot->room_watched) && !is_stopping(slot))
            trp_announce_room(runtime, slot);
    }
    return message;
}

static void discard_pending(trp_runtime *runtime, trp_slot *slot, int32_t reason)
{
    while (slot->pending) {
        trp_message *message = take_pending(runtime, slot);
        if (is_stray(slot, message))
            discard_later(runtime, message);
        else if (trp_is_supervised(slot->behavior))
            trp_discard_and_refuse(runtime, message, reason);
        else
            trp_discard(message);
    }
}

static void end(trp_worker *worker, trp_slot *slot)
{
    trp_runtime *runtime = worker->runtime;
    int32_t reason = (int32_t)atomic_load(&slot->life);
    discard_pending(runtime, slot, reason);
    take_inbox(slot, &slot->inbox, TRP_INBOX_CLOSED | TRP_INBOX_SCHEDULED);
    if (atomic_load(&slot->urgent_inbox) != TRP_INBOX_UNUSED)
        take_inbox(slot, &slot->urgent_inbox, TRP_INBOX_CLOSED | TRP_INBOX_SCHEDULED);
    discard_pending(runtime, slot, reason);
    if (slot->behavior->stopped)
        slot->behavior->stopped(runtime, slot->state, reason);
    /* A watcher sets its hint, then reads the stage: one of us sees the other. */
    atomic_store(&slot->life, (uint64_t)(trp_stage_of(slot->name) + TRP_STAGE_ENDED) << 32);
    if (atomic_load(&slot->end_watched))
        trp_announce_end(runtime, slot, reason);
    trp_slot_give_back(&runtime->slots, &worker->free_slots, slot);
}

__attribute__((noinline)) static void receive_traced(trp_runtime *runtime, trp_slot *slot,
                                                     trp_message *message)
{
    const trp_behavior *behavior = slot->behavior;
    trp_event event = {.kind = TRP_EVENT_HANDLER,
                       .handler = {.actor = slot->name, .depth = trp_slot_depth(slot)}};
    trp_read_stamp(runtime, message, &event);
    trp_set_mark(message, 0);
    const char *kind = behavior->kind ? behavior->kind : "actor";
    trp_copy_text(event.handler.actor_kind, sizeof event.handler.actor_kind, kind);
    char name[TRP_NAME_CAPACITY]; /* The handler may free the original. */
    trp_copy_name(name, behavior->name ? behavior->name(slot->state) : kind);
    uint32_t outer_run = trp_begin_slice(runtime, &event);
    behavior->receive(runtime, slot->name, slot->state, message);
    trp_end_slice(runtime, &event, name, outer_run);
}

static inline void receive(trp_worker *worker, trp_slot *slot, trp_message *message)
{
    if (is_stray(slot, message)) {
        discard_later(worker->runtime, message);
        return;
    }
    trp_count(&worker->messages, 1);
    if (trp_tracing(worker->runtime)) {
        receive_traced(worker->runtime, slot, message);
        return;
    }
    trp_set_mark(message, 0);
    slot->behavior->receive(worker->runtime, slot->name, slot->state, message);
}

/* Sees to a stop, urgent messages and a pause. False if the actor is no longer this worker's. */
__attribute__((noinline)) static bool handle_alerts(trp_worker *worker, trp_slot *slot)
{
    while (!is_stopping(slot)) {
        /* The hint is cleared before the look at what it stands for. */
        if (atomic_load(&slot->alerted) && atomic_exchange(&slot->alerted, false))
            continue;
        if (!slot->urgent_count)
            slot->urgent_count = take_inbox(slot, &slot->urgent_inbox, TRP_INBOX_SCHEDULED);
        if (!slot->urgent_count) {
            if (!atomic_load(&slot->paused))
                return true;
            if (is_stopping(slot)) /* The poke of a stop may just have been taken. */
                break;
            atomic_store(&slot->alerted, true);
            uintptr_t empty = TRP_INBOX_SCHEDULED;
            if (atomic_compare_exchange_strong(&slot->urgent_inbox, &empty, TRP_INBOX_IDLE))
                return false;
        } else if (trp_must_yield(worker)) {
            atomic_store(&slot->alerted, true);
            trp_share(worker->runtime, &slot->task);
            return false;
        } else {
            slot->urgent_count--;
            receive(worker, slot, take_pending(worker->runtime, slot));
        }
    }
    end(worker, slot);
    return false;
}

/* False if more has come. Otherwise `out_next` is the actor that this worker runs next, or NULL.
 * The one atomic operation serves both to make this actor idle and to pop that one. */
static inline bool try_going_idle(trp_worker *worker, trp_slot *slot, trp_task **out_next)
{
    uintptr_t empty = TRP_INBOX_SCHEDULED;
    /* A thread that waits for something looks at it between tasks. */
    bool pops =
        !worker->waiting.latch && !worker->shared_first && trp_deque_begin_pop(&worker->deque);
    if (!atomic_compare_exchange_strong(&slot->inbox, &empty, TRP_INBOX_IDLE)) {
        if (pops)
            trp_deque_cancel_pop(&worker->deque);
        return false;
    }
    *out_next = pops ? trp_deque_finish_pop(&worker->deque) : NULL;
    return true;
}

/* Returns the next actor to run, or NULL. */
static inline trp_task *run_actor(trp_worker *worker, trp_slot *slot)
{
    for (bool has_remote_sender = false;;) {
        if (atomic_load(&slot->alerted) && !handle_alerts(worker, slot))
            return NULL;
        if (!slot->pending) {
            if (has_remote_sender)
                trp_let_messages_gather(worker);
            trp_task *next;
            if (try_going_idle(worker, slot, &next))
                return next;
            has_remote_sender =
                atomic_load_explicit(&slot->last_sender, memory_order_relaxed) != worker;
            take_inbox(slot, &slot->inbox, TRP_INBOX_SCHEDULED);
        } else if (trp_must_yield(worker)) {
            trp_share(worker->runtime, &slot->task);
            return NULL;
        } else {
            receive(worker, slot, take_pending(worker->runtime, slot));
        }
    }
}

/* A worker's deque holds only actors. */
static void run_actors(trp_worker *worker, trp_task *task)
{
    while ((task = run_actor(worker, TRP_CONTAINER_OF(task, trp_slot, task)))) {
        trp_want_no_helpers(worker);
        trp_begin_task(worker, task);
    }
}

/* ---- Sending ---- */

static inline void wake(trp_runtime *runtime, trp_slot *slot)
{
    trp_worker *worker = trp_current_worker(runtime);
    if (worker)
        trp_schedule(worker, &slot->task);
    else
        trp_share(runtime, &slot->task);
}

static void poke(trp_runtime *runtime, trp_slot *slot, _Atomic uintptr_t *inbox)
{
    if (atomic_fetch_or(inbox, TRP_INBOX_SCHEDULED | TRP_INBOX_POKED) == TRP_INBOX_IDLE)
        wake(runtime, slot);
}

__attribute__((noinline)) static trp_status push_urgent(trp_runtime *runtime, trp_slot *slot,
                                                        trp_message *message)
{
    uintptr_t inbox = TRP_INBOX_UNUSED;
    atomic_compare_exchange_strong(&slot->urgent_inbox, &inbox, TRP_INBOX_SCHEDULED);
    /* An actor is stopped, then reads whether the inbox is in use: one of us sees the other. */
    if (trp_stage_of(atomic_load(&slot->life)) !=
        trp_stage_of(message->internal.to & ~TRP_CARRIES_REPLY))
        return TRP_ERR_GONE;
    do {
        if (inbox & TRP_INBOX_CLOSED)
            return TRP_ERR_GONE;
        message->internal.next = stack_of(inbox);
    } while (!atomic_compare_exchange_weak(&slot->urgent_inbox, &inbox,
                                           (uintptr_t)message | TRP_INBOX_SCHEDULED));
    atomic_store(&slot->alerted, true);
    if (inbox == TRP_INBOX_IDLE)
        wake(runtime, slot);
    else
        poke(runtime, slot, &slot->inbox);
    return TRP_OK;
}

/* Counts one more message in, unless that would pass `capacity`. */
static bool admit(trp_slot *slot, uint32_t capacity)
{
    uint32_t accepted = atomic_load(&slot->accepted);
    do {
        if (accepted - atomic_load_explicit(&slot->seen_taken, memory_order_relaxed) < capacity)
            continue;
        uint32_t taken = atomic_load(&slot->taken);
        if ((int32_t)(accepted - taken) >= (int64_t)capacity)
            return false;
        atomic_store_explicit(&slot->seen_taken, taken, memory_order_relaxed);
    } while (!atomic_compare_exchange_weak(&slot->accepted, &accepted, accepted + 1));
    return true;
}

__attribute__((always_inline)) static inline trp_status
push(trp_runtime *runtime, trp_slot *slot, trp_message *message, uint32_t capacity)
{
    if (capacity) {
        if (!admit(slot, capacity))
            return TRP_ERR_FULL;
        message->internal.to |= TRP_ADMITTED;
    }
    atomic_store_explicit(&slot->last_sender, trp_current_worker(runtime), memory_order_relaxed);
    for (uint32_t backoff = 16;; backoff = TRP_MIN(2 * backoff, MAX_BACKOFF)) {
        uintptr_t inbox = atomic_load_explicit(&slot->inbox, memory_order_relaxed);
        if (inbox & TRP_INBOX_CLOSED) {
            atomic_fetch_sub(&slot->accepted, capacity != 0);
            return TRP_ERR_GONE;
        }
        message->internal.next = stack_of(inbox);
        if (atomic_compare_exchange_strong(&slot->inbox, &inbox,
                                           (uintptr_t)message | TRP_INBOX_SCHEDULED)) {
            /* An exact count would double the cost of a send. */
            uint32_t below =
                stack_of(inbox) ? atomic_load_explicit(&slot->stacked, memory_order_relaxed) : 0;
            atomic_store_explicit(&slot->stacked, below + 1, memory_order_relaxed);
            if (inbox == TRP_INBOX_IDLE)
                wake(runtime, slot);
            return TRP_OK;
        }
        /* Senders that take turns in bursts move the cache line far less often. */
        for (uint32_t i = 0; i < backoff; i++)
            trp_spin_pause();
    }
}

static inline void address(trp_runtime *runtime, trp_message *message, trp_actor to)
{
    trp_set_mark(message, trp_mark_for(runtime, message));
    message->internal.to = to;
    message->internal.stamp = 0;
}

__attribute__((noinline)) static trp_status enqueue(trp_runtime *runtime, trp_slot *slot,
                                                    trp_actor to, trp_message *message)
{
    address(runtime, message, to);
    if (trp_tracing(runtime)) {
        message->internal.run = trp_traced_run();
        trp_stamp(runtime, message);
    }
    trp_status status = to & TRP_URGENT
                            ? push_urgent(runtime, slot, message)
                            : push(runtime, slot, message,
                                   atomic_load_explicit(&slot->capacity, memory_order_relaxed));
    if (status != TRP_OK)
        trp_set_mark(message, 0);
    return status;
}

static inline bool claim_if_idle(trp_slot *slot)
{
    uintptr_t idle = TRP_INBOX_IDLE;
    return atomic_load_explicit(&slot->inbox, memory_order_relaxed) == idle &&
           atomic_compare_exchange_strong(&slot->inbox, &idle, TRP_INBOX_SCHEDULED);
}

trp_status trp_send(trp_runtime *runtime, trp_actor to, trp_message *message)
{
    if (trp_is_forked(runtime))
        return TRP_ERR_FORKED;
    if (__builtin_expect(trp_is_taken(runtime, message), false))
        return TRP_ERR_ARGUMENT;
    trp_slot *slot = trp_live_slot(&runtime->slots, to);
    if (!slot)
        return TRP_ERR_GONE;
    if ((to & TRP_URGENT) || trp_tracing(runtime) ||
        atomic_load_explicit(&slot->capacity, memory_order_relaxed) || !claim_if_idle(slot))
        return enqueue(runtime, slot, to, message);
    /* The sender that wakes an actor owns it until it is scheduled, and can skip the stack. The
     * message is written only now, since the atomic operation would wait for those stores. */
    address(runtime, message, to);
    message->internal.next = NULL;
    slot->pending = message;
    atomic_store_explicit(&slot->pending_count, 1, memory_order_relaxed);
    wake(runtime, slot);
    return TRP_OK;
}

trp_status trp_send_heavy(trp_runtime *runtime, trp_actor to, trp_message *message)
{
    trp_status status = trp_send(runtime, to, message);
    trp_worker *worker = trp_current_worker(runtime);
    if (status == TRP_OK && worker && trp_deque_size(&worker->deque) > 0)
        trp_offer(worker);
    return status;
}

static bool deliver(trp_runtime *runtime, trp_message *message)
{
    trp_slot *slot = trp_live_slot(&runtime->slots, message->internal.to & ~TRP_CARRIES_REPLY);
    trp_set_mark(message, trp_mark_for(runtime, message));
    message->internal.stamp = 0;
    if (trp_tracing(runtime))
        trp_stamp(runtime, message);
    return slot && (message->internal.to & TRP_URGENT ? push_urgent(runtime, slot, message)
                                                      : push(runtime, slot, message, 0)) == TRP_OK;
}

void trp_deliver(trp_runtime *runtime, trp_message *message)
{
    if (!deliver(runtime, message))
        trp_discard(message);
}

void trp_deliver_or_defer(trp_runtime *runtime, trp_message *message)
{
    if (!deliver(runtime, message))
        discard_later(runtime, message);
}

trp_actor trp_urgent(trp_actor actor)
{
    return actor ? actor | TRP_URGENT : 0;
}

void trp_pause_as(trp_runtime *runtime, trp_actor self, uint8_t kind)
{
    trp_slot *slot = trp_live_slot(&runtime->slots, self);
    if (slot) {
        atomic_store(&slot->paused, kind);
        atomic_store(&slot->alerted, true);
    }
}

void trp_pause(trp_runtime *runtime, trp_actor self)
{
    trp_pause_as(runtime, self, TRP_PAUSED);
}

bool trp_awaits_restart(trp_runtime *runtime, trp_actor actor)
{
    trp_slot *slot = trp_live_slot(&runtime->slots, actor);
    return slot && atomic_load(&slot->paused) == TRP_PAUSED_UNTIL_RESTART;
}

void trp_resume(trp_runtime *runtime, trp_actor self)
{
    trp_slot *slot = trp_live_slot(&runtime->slots, self);
    if (slot)
        atomic_store(&slot->paused, 0);
}

bool trp_is_alive(trp_runtime *runtime, trp_actor actor)
{
    return trp_live_slot(&runtime->slots, actor);
}

bool trp_has_behavior(trp_runtime *runtime, trp_actor actor, const trp_behavior *behavior)
{
    trp_slot *slot = trp_live_slot(&runtime->slots, actor);
    return slot && __atomic_load_n(&slot->behavior, __ATOMIC_SEQ_CST) == behavior &&
           trp_is_alive(runtime, actor);
}

size_t trp_mailbox_depth(trp_runtime *runtime, trp_actor actor)
{
    trp_slot *slot = trp_live_slot(&runtime->slots, actor);
    return slot ? trp_slot_depth(slot) : 0;
}

/* ---- Beginning and ending ---- */

trp_status trp_spawn_in_group(trp_runtime *runtime, const trp_behavior *behavior, void *state,
                              trp_group group, trp_task_class class, trp_actor *out_actor)
{
    *out_actor = 0;
    if (trp_is_forked(runtime))
        return TRP_ERR_FORKED;
    if (!behavior || !behavior->receive)
        return TRP_ERR_ARGUMENT;
    if (atomic_load(&runtime->closing))
        return TRP_ERR_GONE;
    trp_worker *worker = trp_current_worker(runtime);
    trp_slot *slot =
        trp_slot_take(&runtime->slots, worker ? &worker->free_slots : NULL, &runtime->heap);
    if (!slot)
        return TRP_ERR_NOMEM;
    trp_actor name = slot->name + ((uint64_t)TRP_STAGES << 32);
    slot->name = name;
    slot->task.run = run_actors;
    __atomic_store_n(&slot->task.group, group, __ATOMIC_RELAXED); /* See stop_all. */
    atomic_store_explicit(&slot->task.class, class, memory_order_relaxed);
    __atomic_store_n(&slot->behavior, behavior, __ATOMIC_RELAXED); /* See trp_has_behavior. */
    slot->state = state;
    atomic_store_explicit(&slot->capacity, behavior->capacity, memory_order_relaxed);
    atomic_store_explicit(&slot->seen_taken, atomic_load(&slot->taken), memory_order_relaxed);
    slot->urgent_count = 0;
    atomic_store_explicit(&slot->paused, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->alerted, false, memory_order_relaxed);
    bool reopens =
        atomic_load_explicit(&slot->urgent_inbox, memory_order_relaxed) != TRP_INBOX_UNUSED;
    if (reopens)
        atomic_store_explicit(&slot->urgent_inbox, TRP_INBOX_SCHEDULED, memory_order_release);
    atomic_store_explicit(&slot->inbox, TRP_INBOX_IDLE, memory_order_release);
    atomic_store_explicit(&slot->life, (uint64_t)trp_stage_of(name) << 32, memory_order_release);
    /* A slow urgent sender to the previous actor may have pushed, and we have overwritten its poke.
     * This look is a write, so that a later push, and its poke, come after our stores. */
    if (reopens && stack_of(atomic_fetch_add(&slot->urgent_inbox, 0)))
        poke(runtime, slot, &slot->inbox);
    *out_actor = name;
    return TRP_OK;
}

trp_status trp_spawn(trp_runtime *runtime, const trp_behavior *behavior, void *state,
                     trp_actor *out_actor)
{
    return trp_spawn_in_group(runtime, behavior, state, TRP_USER_GROUP, TRP_CLASS_MESSAGES,
                              out_actor);
}

void trp_set_class(trp_runtime *runtime, trp_actor actor, trp_task_class class)
{
    trp_slot *slot = trp_live_slot(&runtime->slots, actor);
    if (slot)
        atomic_store_explicit(&slot->task.class, class, memory_order_relaxed);
}

trp_status trp_stop(trp_runtime *runtime, trp_actor actor, int32_t reason)
{
    if (trp_is_forked(runtime))
        return TRP_ERR_FORKED;
    trp_slot *slot = trp_slot_of(&runtime->slots, actor);
    uint64_t live = (uint64_t)trp_stage_of(actor) << 32;
    uint64_t stopping = live | (uint64_t)TRP_STAGE_STOPPING << 32 | (uint32_t)reason;
    if (!slot || !atomic_compare_exchange_strong(&slot->life, &live, stopping))
        return TRP_ERR_GONE;
    atomic_store_explicit(&slot->alerted, true, memory_order_release);
    poke(runtime, slot, &slot->inbox);
    /* An actor pauses, then reads its stage: one of us sees the other. */
    if (atomic_load(&slot->paused))
        poke(runtime, slot, &slot->urgent_inbox);
    return TRP_OK;
}
