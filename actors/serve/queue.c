/* A queue of ended runs, with a descriptor that is readable while it holds any. */
#include "actors/serve/serve.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct trp_queue {
    trp_runtime *runtime;
    int fd;
    pthread_mutex_t lock;
    size_t references; /* The user's, and one for each run that is bound here. */
    bool is_closed;
    trp_pending_list ended;
};

trp_status trp_queue_create(trp_runtime *runtime, trp_queue **out, trp_error *error)
{
    *out = NULL;
    trp_engine *engine;
    trp_status status = trp_engine_of(runtime, &engine, error);
    if (status != TRP_OK)
        return status;
    trp_queue *queue = trp_calloc(engine->heap, 1, sizeof *queue);
    if (!queue)
        return trp_fail_nomem(error);
    *queue = (trp_queue){runtime, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), PTHREAD_MUTEX_INITIALIZER,
                         1, .ended.end = &queue->ended.first};
    if (queue->fd < 0) {
        status =
            trp_fail(error, TRP_ERR_IO, "cannot make a descriptor: %s", strerrordesc_np(errno));
        trp_free(engine->heap, queue);
        return status;
    }
    trp_runtime_retain(runtime);
    *out = queue;
    return TRP_OK;
}

trp_status trp_queue_expect(trp_queue *queue, trp_error *error)
{
    if (trp_runtime_is_forked(queue->runtime))
        return trp_check_usable(queue->runtime, error);
    pthread_mutex_lock(&queue->lock);
    queue->references++;
    pthread_mutex_unlock(&queue->lock);
    return TRP_OK;
}

void trp_queue_put(trp_queue *queue, trp_pending *pending)
{
    pthread_mutex_lock(&queue->lock);
    if (pending && !queue->is_closed) {
        if (!queue->ended.first)
            eventfd_write(queue->fd, 1);
        trp_list_append(&queue->ended, pending);
        pending = NULL;
    }
    bool is_last = --queue->references == 0;
    pthread_mutex_unlock(&queue->lock);
    trp_pending_release(pending);
    if (is_last) {
        close(queue->fd);
        pthread_mutex_destroy(&queue->lock);
        trp_runtime *runtime = queue->runtime;
        trp_free(trp_runtime_heap(runtime), queue);
        trp_runtime_release(runtime);
    }
}

trp_pending *trp_queue_pop(trp_queue *queue)
{
    if (trp_runtime_is_forked(queue->runtime))
        return NULL;
    pthread_mutex_lock(&queue->lock);
    trp_pending *pending = queue->ended.first;
    if (pending) {
        trp_list_remove(&queue->ended, pending);
        if (!queue->ended.first)
            eventfd_read(queue->fd, &(eventfd_t){0});
    }
    pthread_mutex_unlock(&queue->lock);
    return pending;
}

int trp_queue_fd(const trp_queue *queue)
{
    return queue->fd;
}

void trp_queue_destroy(trp_queue *queue)
{
    if (!queue || trp_runtime_is_forked(queue->runtime))
        return;
    pthread_mutex_lock(&queue->lock);
    queue->is_closed = true;
    pthread_mutex_unlock(&queue->lock);
    for (trp_pending *pending; (pending = trp_queue_pop(queue));)
        trp_pending_release(pending);
    trp_queue_put(queue, NULL);
}
