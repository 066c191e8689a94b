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

static void discard(trp_message *message)
{
    if (message->internal.to & TRP_CARRIES_REPLY) {
        trp_notice *outcome = TRP_CONTAINER_OF(message, trp_notice, message);
        trp_release_message(outcome->reply);
        outcome->reply = NULL;
    }
    trp_release_message(message);
}

static trp_message *stack_of(uintptr_t inbox)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the flags share the pointer's word.
    return (trp_message *)(inbox & ~(uintptr_t)TRP_INBOX_FLAGS);
}

/* ---- Receiving ---- */

static void take_inbox(trp_slot *slot, uintptr_t replacement)
{
    trp_message *reversed = NULL;
    uint32_t count = 0;
    for (trp_message *message = stack_of(atomic_exchange(&slot->inbox, replacement)), *older;
         message; message = older) {
        older = message->internal.next;
        message->internal.next = reversed;
        reversed = message;
        count++;
    }
    slot->pending = reversed;
    atomic_store_explicit(&slot->pending_count, count, memory_order_relaxed);
}

static inline trp_message *take_pending(trp_runtime *runtime, trp_slot *slot)
{
    trp_message *message = slot->pending;
    slot->pending = message->internal.next;
    uint32_t count = atomic_load_explicit(&slot->pending_count, memory_order_relaxed);
    atomic_store_explicit(&slot->pending_count, count - 1, memory_order_relaxed);
    if (message->internal.to & TRP_ADMITTED) {
        atomic_fetch_add(&slot->taken, 1);
        if (atomic_load(&slot->room_watched) && !atomic_load(&slot->stop_asked))
            trp_announce_room(runtime, slot);
    }
    return message;
}

static void discard_pending(trp_runtime *runtime, trp_slot *slot)
{
    while (slot->pending)
        discard(take_pending(runtime, slot));
}

static void end(trp_worker *worker, trp_slot *slot, int32_t reason)
{
    trp_runtime *runtime = worker->runtime;
    discard_pending(runtime, slot);
    take_inbox(slot, TRP_INBOX_CLOSED | TRP_INBOX_SCHEDULED);
    discard_pending(runtime, slot);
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
    trp_copy_text(name, sizeof name, behavior->name ? behavior->name(slot->state) : kind);
    uint32_t outer_run = trp_begin_slice(runtime, &event);
    behavior->receive(runtime, slot->name, slot->state, message);
    trp_end_slice(runtime, &event, name, outer_run);
}

static void receive(trp_worker *worker, trp_slot *slot, trp_message *message)
{
    /* A slow sender may have meant the slot's previous actor. */
    if ((message->internal.to & ~(TRP_CARRIES_REPLY | TRP_ADMITTED)) != slot->name) {
        discard(message);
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

static void run_actor(trp_worker *worker, trp_task *task)
{
    trp_slot *slot = TRP_CONTAINER_OF(task, trp_slot, task);
    for (bool fed_from_afar = false;;) {
        if (atomic_load(&slot->stop_asked)) {
            uint64_t life = atomic_load(&slot->life);
            if (trp_stage_of(life) % TRP_STAGES == TRP_STAGE_STOPPING) {
                end(worker, slot, (int32_t)life);
                return;
            }
        }
        if (!slot->pending) {
            if (fed_from_afar)
                trp_let_messages_gather(worker);
            uintptr_t empty = TRP_INBOX_SCHEDULED;
            if (atomic_compare_exchange_strong(&slot->inbox, &empty, TRP_INBOX_IDLE))
                return;
            fed_from_afar = atomic_load_explicit(&slot->fed_by, memory_order_relaxed) != worker;
            take_inbox(slot, TRP_INBOX_SCHEDULED);
        } else if (trp_must_yield(worker)) {
            trp_share(worker->runtime, task);
            return;
        } else {
            receive(worker, slot, take_pending(worker->runtime, slot));
        }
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

static trp_status push(trp_runtime *runtime, trp_slot *slot, trp_message *message,
                       uint32_t capacity)
{
    if (capacity) {
        if (!admit(slot, capacity))
            return TRP_ERR_FULL;
        message->internal.to |= TRP_ADMITTED;
    }
    atomic_store_explicit(&slot->fed_by, trp_current_worker(runtime), memory_order_relaxed);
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

static inline trp_status post(trp_runtime *runtime, trp_slot *slot, trp_message *message,
                              uint32_t capacity)
{
    uintptr_t idle = TRP_INBOX_IDLE;
    if (capacity || atomic_load_explicit(&slot->inbox, memory_order_relaxed) != idle ||
        !atomic_compare_exchange_strong(&slot->inbox, &idle, TRP_INBOX_SCHEDULED))
        return push(runtime, slot, message, capacity);
    /* The sender that wakes an actor owns it until it is scheduled, and can skip the stack. */
    message->internal.next = NULL;
    slot->pending = message;
    atomic_store_explicit(&slot->pending_count, 1, memory_order_relaxed);
    wake(runtime, slot);
    return TRP_OK;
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
    trp_set_mark(message, trp_mark_for(runtime, message));
    message->internal.to = to;
    message->internal.stamp = 0;
    if (trp_tracing(runtime)) {
        message->internal.run = trp_traced_run();
        trp_stamp(runtime, message);
    }
    trp_status status =
        post(runtime, slot, message, atomic_load_explicit(&slot->capacity, memory_order_relaxed));
    if (status != TRP_OK)
        trp_set_mark(message, 0);
    return status;
}

trp_status trp_send_heavy(trp_runtime *runtime, trp_actor to, trp_message *message)
{
    trp_status status = trp_send(runtime, to, message);
    trp_worker *worker = trp_current_worker(runtime);
    if (status == TRP_OK && worker && trp_deque_size(&worker->deque) > 0)
        trp_offer(worker);
    return status;
}

void trp_deliver(trp_runtime *runtime, trp_message *message)
{
    trp_slot *slot = trp_live_slot(&runtime->slots, message->internal.to & ~TRP_CARRIES_REPLY);
    trp_set_mark(message, trp_mark_for(runtime, message));
    message->internal.stamp = 0;
    if (trp_tracing(runtime))
        trp_stamp(runtime, message);
    if (!slot || push(runtime, slot, message, 0) != TRP_OK)
        discard(message);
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
    slot->task.run = run_actor;
    __atomic_store_n(&slot->task.group, group, __ATOMIC_RELAXED); /* See stop_all. */
    atomic_store_explicit(&slot->task.class, class, memory_order_relaxed);
    slot->behavior = behavior;
    slot->state = state;
    atomic_store_explicit(&slot->capacity, behavior->capacity, memory_order_relaxed);
    atomic_store_explicit(&slot->seen_taken, atomic_load(&slot->taken), memory_order_relaxed);
    atomic_store_explicit(&slot->stop_asked, false, memory_order_relaxed);
    atomic_store_explicit(&slot->inbox, TRP_INBOX_IDLE, memory_order_release);
    atomic_store_explicit(&slot->life, (uint64_t)trp_stage_of(name) << 32, memory_order_release);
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
    atomic_store_explicit(&slot->stop_asked, true, memory_order_release);
    if (atomic_fetch_or(&slot->inbox, TRP_INBOX_SCHEDULED | TRP_INBOX_POKED) == TRP_INBOX_IDLE)
        wake(runtime, slot);
    return TRP_OK;
}
