/* Watches: notices that wait in a list of the actor they watch. */
#include "sched/scheduler.h"

trp_status trp_address_notice(trp_runtime *runtime, trp_notice *notice, trp_actor to)
{
    if (trp_is_forked(runtime))
        return TRP_ERR_FORKED;
    if (trp_is_taken(runtime, &notice->message))
        return TRP_ERR_ARGUMENT;
    if (!trp_live_slot(&runtime->slots, to))
        return TRP_ERR_GONE;
    trp_set_mark(&notice->message, trp_mark_for(runtime, &notice->message));
    notice->message.internal.to = to;
    notice->message.internal.run = trp_traced_run();
    notice->internal = (__typeof__(notice->internal)){0};
    return TRP_OK;
}

trp_status trp_refuse_notice(trp_notice *notice, trp_status status)
{
    trp_set_mark(&notice->message, 0);
    return status;
}

void trp_link_notice(trp_notice **link, trp_notice *notice)
{
    notice->internal.next = *link;
    notice->internal.link = link;
    if (*link)
        (*link)->internal.link = &notice->internal.next;
    *link = notice;
}

void trp_unlink_notice(trp_notice *notice)
{
    trp_notice *next = notice->internal.next;
    *notice->internal.link = next;
    if (next)
        next->internal.link = notice->internal.link;
    notice->internal.next = NULL;
    notice->internal.link = NULL;
}

void trp_collect_notice(trp_notice *notice, int32_t status, trp_message **due)
{
    trp_unlink_notice(notice);
    notice->message.status = status;
    notice->message.internal.next = *due;
    *due = &notice->message;
}

/* While a watch is held, its status says what it waits for. */
static bool is_for_room(const trp_notice *watch)
{
    return watch && watch->message.status == TRP_ERR_FULL;
}

static void collect_room_watches(trp_slot *slot, int32_t status, trp_message **due)
{
    while (is_for_room(slot->watches))
        trp_collect_notice(slot->watches, status, due);
}

static void unlock_and_deliver(trp_runtime *runtime, trp_message *due)
{
    pthread_mutex_unlock(&runtime->notice_lock);
    for (trp_message *next; due; due = next) {
        next = due->internal.next;
        trp_deliver(runtime, due);
    }
}

void trp_announce_end(trp_runtime *runtime, trp_slot *slot, int32_t reason)
{
    trp_message *due = NULL;
    pthread_mutex_lock(&runtime->notice_lock);
    atomic_store(&slot->end_watched, false);
    collect_room_watches(slot, TRP_ERR_GONE, &due);
    while (slot->watches)
        trp_collect_notice(slot->watches, reason, &due);
    unlock_and_deliver(runtime, due);
}

static bool has_room(trp_slot *slot)
{
    uint32_t capacity = atomic_load_explicit(&slot->capacity, memory_order_relaxed);
    uint32_t taken = atomic_load(&slot->taken);
    return !capacity || atomic_load(&slot->accepted) - taken <= capacity / 2;
}

void trp_announce_room(trp_runtime *runtime, trp_slot *slot)
{
    if (!has_room(slot))
        return;
    trp_message *due = NULL;
    pthread_mutex_lock(&runtime->notice_lock);
    atomic_store(&slot->room_watched, false);
    collect_room_watches(slot, TRP_OK, &due);
    unlock_and_deliver(runtime, due);
}

static trp_status watch(trp_runtime *runtime, trp_actor watched, trp_actor to, trp_notice *notice,
                        bool for_room)
{
    trp_status status = trp_address_notice(runtime, notice, to);
    if (status != TRP_OK)
        return status;
    trp_slot *slot = trp_slot_of(&runtime->slots, watched);
    if (!slot)
        return trp_refuse_notice(notice, TRP_ERR_GONE);
    notice->message.reply_to = watched & ~TRP_URGENT;
    notice->message.status = for_room ? TRP_ERR_FULL : TRP_OK;
    pthread_mutex_lock(&runtime->notice_lock);
    atomic_store(&slot->end_watched, true);
    bool ended = trp_stage_of(atomic_load(&slot->life)) - trp_stage_of(watched) >= TRP_STAGE_ENDED;
    trp_notice **link = &slot->watches;
    while (!for_room && is_for_room(*link))
        link = &(*link)->internal.next;
    if (!ended)
        trp_link_notice(link, notice);
    trp_message *due = NULL;
    if (!ended && for_room) {
        /* The actor takes a message, then reads this hint: one of us sees the room. */
        atomic_store(&slot->room_watched, true);
        if (has_room(slot))
            collect_room_watches(slot, TRP_OK, &due);
    }
    unlock_and_deliver(runtime, due);
    return ended ? trp_refuse_notice(notice, TRP_ERR_GONE) : TRP_OK;
}

trp_status trp_watch(trp_runtime *runtime, trp_actor watched, trp_actor to, trp_notice *notice)
{
    return watch(runtime, watched, to, notice, false);
}

trp_status trp_watch_room(trp_runtime *runtime, trp_actor watched, trp_actor to, trp_notice *notice)
{
    return watch(runtime, watched, to, notice, true);
}

bool trp_cancel(trp_runtime *runtime, trp_notice *notice)
{
    if (trp_is_forked(runtime))
        return false;
    pthread_mutex_lock(&runtime->notice_lock);
    bool held = notice->internal.link;
    if (held && notice->internal.deadline)
        trp_remove_timer(runtime, notice);
    else if (held)
        trp_unlink_notice(notice);
    if (held && trp_is_fd_watch(notice))
        atomic_fetch_sub(&runtime->poller.watch_count, 1);
    pthread_mutex_unlock(&runtime->notice_lock);
    if (held)
        trp_set_mark(&notice->message, 0);
    return held;
}
