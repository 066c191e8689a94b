#include "sched/queue.h"

/* One in this many turns goes to an ordinary task, so that none starves. */
#define FAIR_TURN 64

size_t trp_deque_steal(trp_deque *deque, trp_task **tasks, size_t limit)
{
    if (atomic_exchange_explicit(&deque->robbed, true, memory_order_acquire))
        return 0;
    uint32_t oldest = atomic_load_explicit(&deque->oldest, memory_order_relaxed);
    size_t count = 0;
    for (; count < limit; count++, oldest++) {
        tasks[count] = atomic_exchange(&deque->cells[oldest % TRP_DEQUE_CAPACITY], NULL);
        if (!tasks[count])
            break;
    }
    atomic_store_explicit(&deque->oldest, oldest, memory_order_release);
    atomic_store_explicit(&deque->robbed, false, memory_order_release);
    return count;
}

void trp_shared_push(trp_shared_queue *queue, trp_task *task, bool urgent)
{
    trp_task_line *line = &queue->lines[urgent];
    task->next = NULL;
    pthread_mutex_lock(&queue->lock);
    *(line->first ? &line->last->next : &line->first) = task;
    line->last = task;
    atomic_store_explicit(&queue->has_urgent, queue->lines[true].first, memory_order_relaxed);
    atomic_fetch_add(&queue->size, 1);
    pthread_mutex_unlock(&queue->lock);
}

trp_task *trp_shared_pop(trp_shared_queue *queue)
{
    if (!atomic_load(&queue->size))
        return NULL;
    pthread_mutex_lock(&queue->lock);
    bool urgent = queue->lines[true].first &&
                  (!queue->lines[false].first || ++queue->overtakings % FAIR_TURN);
    trp_task *task = queue->lines[urgent].first;
    if (task) {
        queue->lines[urgent].first = task->next;
        atomic_store_explicit(&queue->has_urgent, queue->lines[true].first, memory_order_relaxed);
        atomic_fetch_sub(&queue->size, 1);
    }
    pthread_mutex_unlock(&queue->lock);
    return task;
}
