/* Timers, in a pairing heap of the notices themselves: setting one allocates nothing and takes
 * constant time. A timer's children are a list like that of watches. */
#include "sched/scheduler.h"

/* Both are roots, in no list. Either may be NULL. */
static trp_notice *meld(trp_notice *a, trp_notice *b)
{
    if (!a || !b)
        return a ? a : b;
    bool a_first = a->internal.deadline <= b->internal.deadline;
    trp_notice *parent = a_first ? a : b;
    trp_link_notice(&parent->internal.child, a_first ? b : a);
    return parent;
}

static trp_notice *pop(trp_notice **list)
{
    trp_notice *first = *list;
    if (first)
        trp_unlink_notice(first);
    return first;
}

/* Melding in pairs, then from last pair to first, is what keeps the heap shallow. */
static trp_notice *meld_children(trp_notice *parent)
{
    trp_notice *pairs = NULL, *root = NULL;
    for (trp_notice *first; (first = pop(&parent->internal.child));)
        trp_link_notice(&pairs, meld(first, pop(&parent->internal.child)));
    while (pairs)
        root = meld(root, pop(&pairs));
    return root;
}

static void add_to_heap(trp_runtime *runtime, trp_notice *timers)
{
    trp_notice *root = meld(pop(&runtime->timers), timers);
    if (root)
        trp_link_notice(&runtime->timers, root);
    uint64_t next = root ? root->internal.deadline : TRP_FOREVER;
    if (next != atomic_load(&runtime->next_timer))
        atomic_store(&runtime->next_timer, next);
}

void trp_remove_timer(trp_runtime *runtime, trp_notice *timer)
{
    trp_unlink_notice(timer);
    add_to_heap(runtime, meld_children(timer));
}

void trp_fire_timers(trp_runtime *runtime, uint64_t now)
{
    while (atomic_load(&runtime->next_timer) <= now) {
        pthread_mutex_lock(&runtime->notice_lock);
        trp_notice *timer = runtime->timers;
        bool due = timer && timer->internal.deadline <= now;
        if (due)
            trp_remove_timer(runtime, timer);
        pthread_mutex_unlock(&runtime->notice_lock);
        if (!due)
            return;
        trp_deliver_or_defer(runtime, &timer->message);
    }
}

static trp_status send_at(trp_runtime *runtime, trp_actor to, trp_notice *notice, uint64_t deadline)
{
    trp_status status = trp_address_notice(runtime, notice, to);
    if (status != TRP_OK)
        return status;
    notice->message.status = TRP_ERR_TIMEOUT;
    notice->internal.deadline = deadline;
    pthread_mutex_lock(&runtime->notice_lock);
    add_to_heap(runtime, notice);
    bool soonest = runtime->timers == notice;
    pthread_mutex_unlock(&runtime->notice_lock);
    if (soonest && deadline < atomic_load(&runtime->alarm))
        trp_wake_sleeper(runtime);
    return TRP_OK;
}

trp_status trp_send_after(trp_runtime *runtime, trp_actor to, trp_notice *notice, uint64_t delay_ns)
{
    return send_at(runtime, to, notice, trp_deadline_after(delay_ns));
}

trp_status trp_repeat(trp_runtime *runtime, trp_actor to, trp_notice *timer, uint64_t period_ns)
{
    uint64_t last = timer->internal.deadline;
    return last ? send_at(runtime, to, timer, last + TRP_MIN(period_ns, TRP_FOREVER - last))
                : TRP_ERR_ARGUMENT;
}
