/* The two queues of runnable tasks: a worker's own, and the one that all share. */
#pragma once

#include "sched/wait.h"

struct trp_worker;

typedef struct trp_task {
    trp_group group;
    _Atomic uint8_t class; /* A trp_task_class. */
    uint8_t times_overtaken;
    uint16_t waiter_cpu; /* 1 + the processor on which a thread sleeps until it is done, or 0. */
    void (*run)(struct trp_worker *worker, struct trp_task *task);
    struct trp_task *next; /* In the shared queue. */
} trp_task;

/* TRP_SYSTEM_GROUP stands for every group but the user's. */
static inline bool trp_is_in_group(const trp_task *task, trp_group group)
{
    return group == TRP_SYSTEM_GROUP ? task->group != TRP_USER_GROUP : task->group == group;
}

#define TRP_DEQUE_CAPACITY 1024

/* For a store that must be sequentially consistent, and that a read-modify-write follows. On x86
 * that is a full fence, and such a store would be a second. */
#ifdef __x86_64__
#define TRP_ORDER_BEFORE_RMW memory_order_relaxed
#else
#define TRP_ORDER_BEFORE_RMW memory_order_seq_cst
#endif

/* The owner pushes and pops the newest task; anyone may take the oldest. Whoever swaps NULL into a
 * cell has its task, so a push costs no atomic operation and a pop costs one. */
typedef struct trp_deque {
    _Atomic uint32_t oldest, end;
    atomic_bool has_thief; /* One thief at a time moves `oldest`. */
    _Atomic(trp_task *) cells[TRP_DEQUE_CAPACITY];
} trp_deque;

/* An estimate, which may be negative while a thief is at work. */
static inline int32_t trp_deque_size(trp_deque *deque)
{
    return (int32_t)(atomic_load_explicit(&deque->end, memory_order_relaxed) -
                     atomic_load_explicit(&deque->oldest, memory_order_acquire));
}

/* False if it is full. */
static inline bool trp_deque_push(trp_deque *deque, trp_task *task)
{
    if (trp_deque_size(deque) == TRP_DEQUE_CAPACITY)
        return false;
    uint32_t end = atomic_load_explicit(&deque->end, memory_order_relaxed);
    atomic_store_explicit(&deque->cells[end % TRP_DEQUE_CAPACITY], task, memory_order_release);
    atomic_store_explicit(&deque->end, end + 1, memory_order_relaxed);
    return true;
}

static inline trp_task *trp_deque_pop(trp_deque *deque)
{
    if (trp_deque_size(deque) <= 0)
        return NULL;
    uint32_t newest = atomic_load_explicit(&deque->end, memory_order_relaxed) - 1;
    trp_task *task = atomic_exchange(&deque->cells[newest % TRP_DEQUE_CAPACITY], NULL);
    if (task)
        atomic_store_explicit(&deque->end, newest, memory_order_relaxed);
    return task;
}

/* A pop in two halves, with no atomic operation of its own. Between them the caller must make a
 * sequentially consistent read-modify-write, which serves as the fence in this handshake: the owner
 * lowers `end`, then reads `has_thief`; a thief sets `has_thief`, then reads `end`.
 *
 * False if it is empty. Otherwise one of the next two must follow. */
static inline bool trp_deque_begin_pop(trp_deque *deque)
{
    if (trp_deque_size(deque) <= 0)
        return false;
    uint32_t newest = atomic_load_explicit(&deque->end, memory_order_relaxed) - 1;
    atomic_store_explicit(&deque->end, newest, TRP_ORDER_BEFORE_RMW);
    return true;
}

static inline void trp_deque_cancel_pop(trp_deque *deque)
{
    uint32_t newest = atomic_load_explicit(&deque->end, memory_order_relaxed);
    atomic_store_explicit(&deque->end, newest + 1, memory_order_relaxed);
}

/* NULL if a thief has taken the task. */
static inline trp_task *trp_deque_finish_pop(trp_deque *deque)
{
    uint32_t newest = atomic_load_explicit(&deque->end, memory_order_relaxed);
    _Atomic(trp_task *) *cell = &deque->cells[newest % TRP_DEQUE_CAPACITY];
    trp_task *task;
    if (__builtin_expect(atomic_load(&deque->has_thief), false)) {
        task = atomic_exchange(cell, NULL);
    } else {
        task = atomic_load_explicit(cell, memory_order_relaxed);
        atomic_store_explicit(cell, NULL, memory_order_relaxed);
    }
    if (!task)
        trp_deque_cancel_pop(deque);
    return task;
}

/* Takes up to `limit` tasks, oldest first; none if another thief is at work. */
size_t trp_deque_steal(trp_deque *deque, trp_task **tasks, size_t limit);

typedef struct trp_task_line {
    trp_task *first, *last;
    size_t length;
} trp_task_line;

#define TRP_ANY_CLASS ((1u << TRP_CLASS_COUNT) - 1)

/* First in, first out within each class, but for tasks that have a `waiter_cpu`. */
typedef struct trp_shared_queue {
    _Alignas(TRP_CACHE_LINE) atomic_size_t size;
    atomic_uint classes; /* A bit for each that has tasks. */
    pthread_mutex_t lock;
    trp_task_line lines[TRP_CLASS_COUNT];
    trp_task_class turn;
    size_t left_in_turn;
    uint32_t urgent_turns;
} trp_shared_queue;

void trp_shared_push(trp_shared_queue *queue, trp_task *task);
/* `classes` has a bit for each that may be taken. */
trp_task *trp_shared_pop(trp_shared_queue *queue, unsigned classes);
/* The first task that is in the group. */
trp_task *trp_shared_take(trp_shared_queue *queue, trp_group group);
/* False if another thread has taken it. */
bool trp_shared_withdraw(trp_shared_queue *queue, trp_task *task);
