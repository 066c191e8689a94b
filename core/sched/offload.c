/* Threads for work that blocks. They start on demand, and sleep with no timer when idle. */
#include "base/heap.h"
#include "sched/scheduler.h"

/* With the lock held. NULL when the pool ends. */
static trp_notice *await_job(trp_offload_pool *pool)
{
    while (!pool->first && !pool->exiting)
        pthread_cond_wait(&pool->changed, &pool->lock);
    trp_notice *job = pool->first;
    if (job)
        pool->first = job->internal.next;
    return job;
}

static void *offload_main(void *context)
{
    trp_runtime *runtime = context;
    trp_offload_pool *pool = &runtime->offload;
    for (;;) {
        pthread_mutex_lock(&pool->lock);
        trp_notice *job = await_job(pool);
        pthread_mutex_unlock(&pool->lock);
        if (!job)
            return NULL;
        /* The runtime's own actors outlive the user's, and their work is always done. */
        if (atomic_load(&runtime->closing) &&
            !trp_live_slot(&runtime->slots, job->message.internal.to)) {
            trp_release_message(&job->message);
        } else {
            job->internal.work(job);
            trp_deliver(runtime, &job->message);
        }
        atomic_fetch_sub(&pool->unfinished, 1);
    }
}

/* Adds a thread if all are taken and there may be more. False if the pool has none at all. */
static bool staff(trp_runtime *runtime)
{
    trp_offload_pool *pool = &runtime->offload;
    if (!pool->threads)
        pool->threads = trp_calloc(&runtime->heap, pool->thread_limit, sizeof *pool->threads);
    if (pool->threads && pool->thread_count < pool->thread_limit &&
        pool->thread_count <= atomic_load(&pool->unfinished))
        pool->thread_count +=
            trp_thread_start(&pool->threads[pool->thread_count], offload_main, runtime);
    return pool->thread_count > 0;
}

trp_status trp_offload(trp_runtime *runtime, void (*work)(trp_notice *), trp_actor to,
                       trp_notice *notice)
{
    trp_status status = trp_address_notice(runtime, notice, to);
    if (status != TRP_OK)
        return status;
    notice->message.status = TRP_OK;
    notice->internal.work = work;
    trp_offload_pool *pool = &runtime->offload;
    pthread_mutex_lock(&pool->lock);
    bool staffed = staff(runtime);
    if (staffed) {
        *(pool->first ? &pool->last->internal.next : &pool->first) = notice;
        pool->last = notice;
        atomic_fetch_add(&pool->unfinished, 1);
        pthread_cond_signal(&pool->changed);
    }
    pthread_mutex_unlock(&pool->lock);
    return staffed ? TRP_OK : trp_refuse_notice(notice, TRP_ERR_NOMEM);
}

void trp_offload_shut_down(trp_runtime *runtime)
{
    trp_offload_pool *pool = &runtime->offload;
    pthread_mutex_lock(&pool->lock);
    pool->exiting = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    trp_free(&runtime->heap, pool->threads);
}
