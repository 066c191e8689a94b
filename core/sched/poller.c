/* Watches on descriptors, polled by the runtime's own threads.
 *
 * One sleeper sleeps on the descriptors instead of the futex. It leaves only to answer a call, and
 * the sleeper that was woken for that call takes over. With no sleeper, the busy threads poll once
 * in a time slice.
 *
 * A watch is linked, then armed for one event. Reading and writing have an epoll set each, so that
 * arming one never changes the other and needs no lock. An event whose watch has been cancelled
 * finds an empty list, or a later watch, which then comes in vain. */
#include "base/heap.h"
#include "sched/scheduler.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#define EVENTS_AT_ONCE 64
/* An event holds the index of a list of watches, or one of these. */
#define WRITABLE_SET UINT64_MAX
#define HOST_TIMER (UINT64_MAX - 1)

static bool control(int set, int operation, int fd, uint32_t events, uint64_t list)
{
    return epoll_ctl(set, operation, fd, &(struct epoll_event){events, {.u64 = list}}) == 0;
}

static void close_descriptors(trp_poller *poller)
{
    int *fds[] = {&poller->sets[0], &poller->sets[1], &poller->wake_fd};
    for (size_t i = 0; i < TRP_COUNTOF(fds); i++) {
        if (*fds[i] >= 0)
            close(*fds[i]);
        *fds[i] = -1;
    }
}

bool trp_open_poller(trp_runtime *runtime)
{
    trp_poller *poller = &runtime->poller;
    if (poller->sets[TRP_READABLE] >= 0)
        return true;
    int all = poller->sets[TRP_READABLE] = epoll_create1(EPOLL_CLOEXEC);
    bool opened = all >= 0 && (poller->sets[TRP_WRITABLE] = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
                  control(all, EPOLL_CTL_ADD, poller->sets[TRP_WRITABLE], EPOLLIN, WRITABLE_SET) &&
                  (trp_has_no_workers(runtime)
                       ? control(all, EPOLL_CTL_ADD, runtime->host_fd, EPOLLIN, HOST_TIMER)
                       : (poller->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0);
    if (!opened)
        close_descriptors(poller);
    return opened;
}

void trp_close_poller(trp_runtime *runtime)
{
    close_descriptors(&runtime->poller);
    trp_free(&runtime->allocator, (void *)runtime->poller.watches);
}

/* ---- Polling ---- */

static void collect(trp_poller *poller, size_t list, trp_message **due)
{
    while (poller->watches[list]) {
        trp_collect_notice(poller->watches[list], TRP_OK, due);
        atomic_fetch_sub(&poller->watch_count, 1);
    }
}

static void unlock_and_deliver(trp_runtime *runtime, trp_message *due)
{
    pthread_mutex_unlock(&runtime->notice_lock);
    /* As an outside thread would, so that the actors queue in order and for any worker. */
    trp_worker *worker = trp_thread_worker;
    trp_thread_worker = NULL;
    for (trp_message *next; due; due = next) {
        next = due->internal.next;
        trp_deliver_or_defer(runtime, due);
    }
    trp_thread_worker = worker;
}

void trp_empty_poller(trp_runtime *runtime)
{
    trp_message *due = NULL;
    pthread_mutex_lock(&runtime->notice_lock);
    for (size_t list = 0; list < runtime->poller.list_count; list++)
        collect(&runtime->poller, list, &due);
    unlock_and_deliver(runtime, due);
}

/* True if the set of writers has events. */
static bool poll_set(trp_runtime *runtime, trp_readiness readiness)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(runtime->poller.sets[readiness], events, EVENTS_AT_ONCE, 0);
    if (count <= 0)
        return false;
    bool has_writers = false;
    trp_message *due = NULL;
    pthread_mutex_lock(&runtime->notice_lock);
    while (count-- > 0) {
        uint64_t list = events[count].data.u64;
        has_writers |= list == WRITABLE_SET;
        if (list < runtime->poller.list_count)
            collect(&runtime->poller, list, &due);
    }
    unlock_and_deliver(runtime, due);
    return has_writers;
}

void trp_poll_descriptors(trp_runtime *runtime)
{
    atomic_store_explicit(&runtime->poller.next_poll, trp_now() + TRP_SLICE, memory_order_relaxed);
    if (poll_set(runtime, TRP_READABLE))
        poll_set(runtime, TRP_WRITABLE);
}

/* ---- Sleeping ---- */

bool trp_sleep_on_descriptors(trp_runtime *runtime, uint32_t wake_count, uint64_t deadline)
{
    trp_poller *poller = &runtime->poller;
    if (!trp_needs_poll(runtime) || atomic_exchange(&poller->has_sleeper, true))
        return false;
    struct pollfd ready[] = {{poller->sets[TRP_READABLE], POLLIN}, {poller->wake_fd, POLLIN}};
    uint64_t now = trp_now();
    struct timespec timeout = trp_timespec(deadline - TRP_MIN(now, deadline));
    /* A waker counts, then reads `has_sleeper`: one of us sees the other. */
    if (atomic_load(&runtime->wake_count) == wake_count)
        ppoll(ready, TRP_COUNTOF(ready), deadline == TRP_FOREVER ? NULL : &timeout, NULL);
    eventfd_t wakes;
    if (ready[1].revents)
        eventfd_read(poller->wake_fd, &wakes);
    atomic_store(&poller->has_sleeper, false);
    if (ready[0].revents)
        trp_poll_descriptors(runtime);
    return true;
}

void trp_wake_poller(trp_runtime *runtime)
{
    if (atomic_load(&runtime->poller.has_sleeper))
        eventfd_write(runtime->poller.wake_fd, 1);
}

/* ---- Watching ---- */

/* Takes the notice lock, and keeps it if the table can be made to hold the list. */
static trp_status lock_list(trp_runtime *runtime, int fd, size_t list)
{
    trp_poller *poller = &runtime->poller;
    pthread_mutex_lock(&runtime->notice_lock);
    while (list >= poller->list_count) {
        /* The allocator is the user's, and may reclaim memory, so it is not called under the lock.
         */
        pthread_mutex_unlock(&runtime->notice_lock);
        if (fcntl(fd, F_GETFD) < 0)
            return TRP_ERR_ARGUMENT;
        size_t count = 2 * list + 64;
        trp_notice **spare = (trp_notice **)trp_calloc(&runtime->heap, count, sizeof *spare);
        if (!spare)
            return TRP_ERR_NOMEM;
        pthread_mutex_lock(&runtime->notice_lock);
        bool opened = trp_open_poller(runtime);
        if (opened && count > poller->list_count) {
            trp_notice **old = poller->watches;
            for (size_t i = 0; i < poller->list_count; i++)
                if ((spare[i] = old[i]))
                    spare[i]->internal.link = &spare[i];
            poller->watches = spare;
            poller->list_count = count;
            spare = old;
        }
        pthread_mutex_unlock(&runtime->notice_lock);
        trp_free(&runtime->heap, (void *)spare);
        if (!opened)
            return TRP_ERR_NOMEM;
        pthread_mutex_lock(&runtime->notice_lock);
    }
    return TRP_OK;
}

static bool arm(int set, int fd, trp_readiness readiness, size_t list)
{
    uint32_t events = EPOLLONESHOT | (readiness == TRP_READABLE ? EPOLLIN : EPOLLOUT);
    while (!control(set, EPOLL_CTL_MOD, fd, events, list)) {
        if (errno == ENOENT && control(set, EPOLL_CTL_ADD, fd, events, list))
            break;
        if (errno != EEXIST)
            return false;
    }
    return true;
}

/* As trp_cancel, for a notice that may have been delivered and freed. */
static bool withdraw(trp_runtime *runtime, size_t list, trp_notice *own)
{
    pthread_mutex_lock(&runtime->notice_lock);
    trp_notice *held = runtime->poller.watches[list];
    while (held && held != own)
        held = held->internal.next;
    if (held) {
        trp_unlink_notice(own);
        atomic_fetch_sub(&runtime->poller.watch_count, 1);
    }
    pthread_mutex_unlock(&runtime->notice_lock);
    return held;
}

trp_status trp_watch_fd(trp_runtime *runtime, int fd, trp_readiness readiness, trp_actor to,
                        trp_notice *notice)
{
    if (fd < 0 || (readiness != TRP_READABLE && readiness != TRP_WRITABLE))
        return TRP_ERR_ARGUMENT;
    trp_status status = trp_address_notice(runtime, notice, to);
    if (status != TRP_OK)
        return status;
    trp_poller *poller = &runtime->poller;
    size_t list = 2 * (size_t)fd + readiness;
    if ((status = lock_list(runtime, fd, list)) != TRP_OK)
        return trp_refuse_notice(notice, status);
    notice->internal.child = notice;
    trp_link_notice(&poller->watches[list], notice);
    atomic_fetch_add(&poller->watch_count, 1);
    pthread_mutex_unlock(&runtime->notice_lock);
    if (!arm(poller->sets[readiness], fd, readiness, list)) {
        status = errno == ENOMEM || errno == ENOSPC ? TRP_ERR_NOMEM : TRP_ERR_ARGUMENT;
        return withdraw(runtime, list, notice) ? trp_refuse_notice(notice, status) : TRP_OK;
    }
    if (!trp_has_no_workers(runtime) && trp_needs_poll(runtime))
        trp_wake_sleeper(runtime);
    return TRP_OK;
}
