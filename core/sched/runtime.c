/* Making and ending a runtime. */
#include "base/error.h"
#include "base/heap.h"
#include "sched/cpu_count.h"
#include "sched/scheduler.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/timerfd.h>

#define DEFAULT_BLOCKING_THREADS 16

static trp_status read_options(const trp_runtime_options *given, trp_runtime_options *options,
                               trp_error *error)
{
    *options = (trp_runtime_options){0};
    if (given && given->size < sizeof given->size)
        return trp_fail(error, TRP_ERR_ARGUMENT,
                        "options.size is %zu; set it to sizeof(trp_runtime_options)", given->size);
    if (given)
        memcpy(options, given, TRP_MIN(given->size, sizeof *options));
    if (options->workers > TRP_MAX_WORKERS)
        return trp_fail(error, TRP_ERR_LIMIT, "%zu workers were asked for; the most is %d",
                        options->workers, TRP_MAX_WORKERS);
    if (options->no_workers && options->workers)
        return trp_fail(error, TRP_ERR_ARGUMENT, "no_workers is set, but workers is %zu, not 0",
                        options->workers);
    if (!options->allocator)
        options->allocator = &trp_system_allocator;
    if (!options->allocator->allocate || !options->allocator->release)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the allocator needs both allocate and release");
    if (!options->workers) {
        size_t usable = options->no_workers ? 1 : trp_usable_cpus();
        options->workers = TRP_MIN(usable, TRP_MAX_WORKERS);
    }
    if (!options->blocking_threads)
        options->blocking_threads = DEFAULT_BLOCKING_THREADS;
    return TRP_OK;
}

/* Where the kernel cannot wipe the page, it stays false and each call asks for the process id. */
static bool *map_fork_mark(void)
{
    bool *mark =
        mmap(NULL, sizeof *mark, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mark == MAP_FAILED)
        return NULL;
    *mark = madvise(mark, sizeof *mark, MADV_WIPEONFORK) == 0;
    return mark;
}

static trp_status start(trp_runtime *runtime, const trp_runtime_options *options, trp_error *error)
{
    size_t count = options->workers;
    runtime->not_forked = map_fork_mark();
    runtime->threads = trp_calloc(&runtime->heap, count, sizeof *runtime->threads);
    runtime->workers =
        trp_alloc_aligned(&runtime->heap, count * sizeof(trp_worker), _Alignof(trp_worker));
    runtime->ranges = trp_alloc_aligned(
        &runtime->heap, count * TRP_FORK_LEVELS * count * sizeof(trp_tile_range), TRP_CACHE_LINE);
    if (!runtime->not_forked || !runtime->threads || !runtime->workers || !runtime->ranges)
        return trp_fail_nomem(error);
    runtime->worker_count = (uint32_t)count;
    trp_tile_range *ranges = runtime->ranges;
    for (uint32_t i = 0; i < count; i++) {
        runtime->workers[i] = (trp_worker){.runtime = runtime, .index = i};
        for (size_t level = 0; level < TRP_FORK_LEVELS; level++, ranges += count)
            runtime->workers[i].forks[level] = (trp_fork){.ranges = ranges, .owner = i};
    }
    if (options->no_workers) {
        runtime->host_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        if (runtime->host_fd < 0)
            return trp_fail(error, TRP_ERR_NOMEM, "cannot make the runtime's descriptor: %s",
                            strerror(errno));
        return TRP_OK;
    }
    for (; runtime->thread_count < count; runtime->thread_count++)
        if (!trp_thread_start(&runtime->threads[runtime->thread_count], trp_thread_main, runtime))
            return trp_fail(error, TRP_ERR_NOMEM, "the system refused worker thread %u of %zu",
                            runtime->thread_count + 1, count);
    return TRP_OK;
}

/* Accepts a half-built runtime. */
static void dismantle(trp_runtime *runtime)
{
    atomic_store(&runtime->exiting, true);
    atomic_fetch_add(&runtime->bell, 1);
    trp_futex_wake(&runtime->bell, INT_MAX);
    for (uint32_t i = 0; i < runtime->thread_count; i++)
        pthread_join(runtime->threads[i], NULL);
    trp_offload_shut_down(runtime);
    /* Their actors have ended, so this releases them. */
    trp_fire_timers(runtime, TRP_FOREVER);
    if (runtime->trace.tracer)
        runtime->trace.destroy(runtime->trace.tracer);
    if (runtime->destroy_attachment)
        runtime->destroy_attachment(atomic_load(&runtime->attachment));
    if (trp_has_no_workers(runtime))
        close(runtime->host_fd);
    if (runtime->not_forked)
        munmap(runtime->not_forked, sizeof *runtime->not_forked);
    trp_allocator heap = runtime->heap;
    trp_slots_release(&runtime->slots, &heap);
    trp_free(&heap, runtime->ranges);
    trp_free(&heap, runtime->workers);
    trp_free(&heap, runtime->threads);
    trp_free(&heap, runtime);
}

trp_status trp_runtime_create(const trp_runtime_options *options, trp_runtime **out_runtime,
                              trp_error *error)
{
    *out_runtime = NULL;
    trp_runtime_options settings;
    trp_status status = read_options(options, &settings, error);
    if (status != TRP_OK)
        return status;
    trp_runtime *runtime =
        trp_alloc_aligned(settings.allocator, sizeof *runtime, _Alignof(trp_runtime));
    if (!runtime)
        return trp_fail_nomem(error);
    *runtime = (trp_runtime){
        .trace.lock = PTHREAD_MUTEX_INITIALIZER,
        .heap = *settings.allocator,
        .host_fd = -1,
        .process = getpid(),
        .slots.lock = PTHREAD_MUTEX_INITIALIZER,
        .shared.lock = TRP_BRIEF_LOCK,
        .alarm = TRP_FOREVER,
        .next_timer = TRP_FOREVER,
        .notice_lock = PTHREAD_MUTEX_INITIALIZER,
        .offload = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                    .thread_limit = settings.blocking_threads},
        .host_lock = PTHREAD_MUTEX_INITIALIZER,
        .attachment_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    status = start(runtime, &settings, error);
    if (status == TRP_OK)
        *out_runtime = runtime;
    else
        dismantle(runtime);
    return status;
}

/* False if every actor had ended. */
static bool stop_all(trp_runtime *runtime)
{
    bool any = false;
    for (uint32_t i = 0; i < atomic_load(&runtime->slots.count); i++) {
        uint32_t stage = trp_stage_of(atomic_load(&trp_slot_at(&runtime->slots, i)->life));
        any |= stage % TRP_STAGES != TRP_STAGE_ENDED;
        trp_stop(runtime, (uint64_t)stage << 32 | i, TRP_ERR_CANCELLED);
    }
    return any;
}

void trp_runtime_destroy(trp_runtime *runtime)
{
    if (!runtime || trp_is_forked(runtime))
        return;
    atomic_store(&runtime->closing, true);
    /* A spawn that was under way may add an actor behind the sweep, so sweep until all is quiet. */
    do
        stop_all(runtime);
    while (trp_runtime_drain(runtime, 100 * TRP_MILLISECOND) != TRP_OK || stop_all(runtime));
    dismantle(runtime);
}

size_t trp_runtime_workers(const trp_runtime *runtime)
{
    return runtime->worker_count;
}

const trp_allocator *trp_runtime_heap(trp_runtime *runtime)
{
    return &runtime->heap;
}

trp_status trp_check_not_forked(trp_runtime *runtime, trp_error *error)
{
    if (!trp_is_forked(runtime))
        return TRP_OK;
    return trp_fail(error, TRP_ERR_FORKED,
                    "the runtime was made before a fork; make another in this process");
}

trp_status trp_runtime_attachment(trp_runtime *runtime,
                                  trp_status (*create)(trp_runtime *, void **out, trp_error *),
                                  void (*destroy)(void *), void **out, trp_error *error)
{
    *out = NULL;
    if (trp_is_forked(runtime))
        return trp_check_not_forked(runtime, error);
    *out = atomic_load(&runtime->attachment);
    if (*out)
        return TRP_OK;
    trp_status status = TRP_OK;
    pthread_mutex_lock(&runtime->attachment_lock);
    *out = atomic_load(&runtime->attachment);
    if (!*out && (status = create(runtime, out, error)) == TRP_OK) {
        runtime->destroy_attachment = destroy;
        atomic_store(&runtime->attachment, *out);
    }
    pthread_mutex_unlock(&runtime->attachment_lock);
    return status;
}

void trp_runtime_read_counters(trp_runtime *runtime, trp_runtime_counters *counters)
{
    trp_runtime_counters sum = {.size = counters->size, .sleeps = atomic_load(&runtime->sleeps)};
    for (uint32_t i = 0; i < runtime->worker_count; i++) {
        sum.messages += atomic_load(&runtime->workers[i].messages);
        sum.steals += atomic_load(&runtime->workers[i].steals);
    }
    for (uint32_t i = 0; i < atomic_load(&runtime->slots.count); i++) {
        trp_slot *slot = trp_slot_at(&runtime->slots, i);
        if (trp_stage_of(atomic_load(&slot->life)) % TRP_STAGES == TRP_STAGE_ENDED)
            continue;
        uint64_t depth = trp_slot_depth(slot);
        sum.actors++;
        sum.queued += depth;
        sum.deepest_mailbox = TRP_MAX(sum.deepest_mailbox, depth);
    }
    memcpy(counters, &sum, TRP_MIN(sum.size, sizeof sum));
}
