#include "sched/queue.h"

#include <sched.h>

/* While urgent tasks wait, one in this many turns goes to another run, so that none starves. */
#define FAIR_TURN 64
/* A task may be overtaken so often, by those that are at most so far behind it. */
#define MOST_OVERTAKEN 4
#define LOOKAHEAD 8

size_t trp_deque_steal(trp_deque *deque, trp_task **tasks, size_t limit)
{
    if (atomic_exchange(&deque->has_thief, true))
        return 0;
    uint32_t oldest = atomic_load_explicit(&deque->oldest, memory_order_relaxed);
    int32_t size = (int32_t)(atomic_load(&deque->end) - oldest);
    size_t count = 0;
    for (; count < limit && (int32_t)count < size; count++, oldest++) {
        tasks[count] = atomic_exchange(&deque->cells[oldest % TRP_DEQUE_CAPACITY], NULL);
        if (!tasks[count])
            break;
    }
    atomic_store_explicit(&deque->oldest, oldest, memory_order_release);
    atomic_store_explicit(&deque->has_thief, false, memory_order_release);
    return count;
}

/* With the lock held. */
static void mark_class(trp_shared_queue *queue, trp_task_class class, bool has_tasks)
{
    unsigned others = atomic_load_explicit(&queue->classes, memory_order_relaxed) & ~(1u << class);
    atomic_store_explicit(&queue->classes, others | (unsigned)has_tasks << class,
                          memory_order_relaxed);
}

void trp_shared_push(trp_shared_queue *queue, trp_task *task)
{
    trp_task_class class = atomic_load_explicit(&task->class, memory_order_relaxed);
    trp_task_line *line = &queue->lines[class];
    task->next = NULL;
    pthread_mutex_lock(&queue->lock);
    *(line->length++ ? &line->last->next : &line->first) = task;
    line->last = task;
    mark_class(queue, class, true);
    atomic_fetch_add(&queue->size, 1);
    pthread_mutex_unlock(&queue->lock);
}

/* Removes the task after `previous`, or with NULL the first. */
static trp_task *remove_task(trp_shared_queue *queue, trp_task_class class, trp_task *previous)
{
    trp_task_line *line = &queue->lines[class];
    trp_task **link = previous ? &previous->next : &line->first, *task = *link;
    if (!(*link = task->next))
        line->last = previous;
    mark_class(queue, class, --line->length > 0);
    atomic_fetch_sub(&queue->size, 1);
    return task;
}

/* The ordinary classes take turns, so blocking and started runs share the workers evenly however
 * many of each wait. A turn is one run's time slice, or all the messages that waited as it began.
 * Urgent tasks go ahead, but alternate with messages, which are brief. */
static trp_task_class next_class(trp_shared_queue *queue, unsigned ready)
{
    bool has_messages = ready >> TRP_CLASS_MESSAGES & 1;
    unsigned ordinary = ready & ~(1u << TRP_CLASS_URGENT);
    queue->urgent_turns = ready == ordinary ? 0 : queue->urgent_turns + 1;
    if (!ordinary || queue->urgent_turns % FAIR_TURN)
        return has_messages && queue->urgent_turns % 2 == 0 ? TRP_CLASS_MESSAGES : TRP_CLASS_URGENT;
    while (!queue->left_in_turn || !(ordinary >> queue->turn & 1)) {
        queue->turn = (queue->turn + 1) % TRP_CLASS_URGENT;
        queue->left_in_turn =
            queue->turn == TRP_CLASS_MESSAGES ? queue->lines[TRP_CLASS_MESSAGES].length : 1;
    }
    queue->left_in_turn--;
    return queue->turn;
}

/* Waking a thread on another processor that is busy takes an interrupt, which can cost as much as a
 * small run. So a task whose waiter sleeps on this one may go a little ahead. */
static trp_task *remove_next(trp_shared_queue *queue, trp_task_class class)
{
    trp_task *first = queue->lines[class].first, *previous = first;
    const int here = first->waiter_cpu ? sched_getcpu() + 1 : 0;
    if (first->waiter_cpu == here || first->times_overtaken == MOST_OVERTAKEN)
        return remove_task(queue, class, NULL);
    for (int i = 0; i < LOOKAHEAD && previous->next; i++, previous = previous->next) {
        if (previous->next->waiter_cpu == here) {
            first->times_overtaken++;
            return remove_task(queue, class, previous);
        }
    }
    return remove_task(queue, class, NULL);
}

trp_task *trp_shared_pop(trp_shared_queue *queue, unsigned classes)
{
    if (!atomic_load(&queue->size))
        return NULL;
    pthread_mutex_lock(&queue->lock);
    unsigned ready = atomic_load_explicit(&queue->classes, memory_order_relaxed) & classes;
    trp_task *task = ready ? remove_next(queue, next_class(queue, ready)) : NULL;
    pthread_mutex_unlock(&queue->lock);
    return task;
}

trp_task *trp_shared_take(trp_shared_queue *queue, trp_group group)
{
    if (!atomic_load(&queue->size))
        return NULL;
    trp_task *found = NULL;
    pthread_mutex_lock(&queue->lock);
    /* A job's actors are never in the class of messages, which may be long. */
    for (trp_task_class class = group == TRP_SYSTEM_GROUP ? 0 : TRP_CLASS_STARTED_RUNS;
         !found && class < TRP_CLASS_COUNT; class ++) {
        trp_task *previous = NULL, *task = queue->lines[class].first;
        for (; task && !trp_is_in_group(task, group); task = task->next)
            previous = task;
        found = task ? remove_task(queue, class, previous) : NULL;
    }
    pthread_mutex_unlock(&queue->lock);
    return found;
}

bool trp_shared_withdraw(trp_shared_queue *queue, trp_task *task)
{
    trp_task_class class = atomic_load_explicit(&task->class, memory_order_relaxed);
    pthread_mutex_lock(&queue->lock);
    trp_task *previous = NULL, *each = queue->lines[class].first;
    for (; each && each != task; each = each->next)
        previous = each;
    if (each)
        remove_task(queue, class, previous);
    pthread_mutex_unlock(&queue->lock);
    return each;
}
