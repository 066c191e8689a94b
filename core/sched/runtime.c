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

static bool unmapped_mark;

/* Where the kernel cannot wipe the page, it stays false and each call asks for the process id. */
static bool *map_fork_mark(void)
{
    bool *mark =
        mmap(NULL, sizeof *mark, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mark == MAP_FAILED)
        return &unmapped_mark;
    *mark = madvise(mark, sizeof *mark, MADV_WIPEONFORK) == 0;
    return mark;
}

bool trp_add_tier(trp_runtime *runtime)
{
    uint32_t count = runtime->worker_count, first = trp_tiered_count(runtime);
    /* Each is cleared when its fork is first used. */
    trp_tile_range *ranges = trp_alloc_aligned(
        &runtime->heap, (size_t)count * TRP_FORK_LEVELS * count * sizeof *ranges, TRP_CACHE_LINE);
    for (uint32_t i = 0; ranges && i < count; i++) {
        trp_worker *worker = &runtime->workers[first + i];
        *worker = (trp_worker){.runtime = runtime,
                               .index = first + i,
                               .tile_index = i,
                               .kind = first ? TRP_SUBSTITUTE_WORKER : TRP_PRIMARY_WORKER};
        for (size_t level = 0; level < TRP_FORK_LEVELS; level++, ranges += count)
            worker->forks[level] =
                (trp_fork){.ranges = ranges, .owner = first + i, .owner_tile_index = i};
    }
    if (ranges)
        atomic_store(&runtime->tiered_count, first + count);
    return ranges;
}

static trp_status start(trp_runtime *runtime, const trp_runtime_options *options, trp_error *error)
{
    size_t count = options->workers, most = count * (options->no_workers ? 1 : 1 + TRP_SUBSTITUTES);
    runtime->worker_count = (uint32_t)count;
    runtime->not_forked = map_fork_mark();
    runtime->threads = trp_calloc(&runtime->heap, most, sizeof *runtime->threads);
    runtime->workers =
        trp_alloc_aligned(&runtime->heap, most * sizeof(trp_worker), _Alignof(trp_worker));
    if (!runtime->threads || !runtime->workers || !trp_add_tier(runtime))
        return trp_fail_nomem(error);
    if (options->no_workers) {
        runtime->host_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        if (runtime->host_fd < 0 || !trp_open_poller(runtime))
            return trp_fail(error, TRP_ERR_NOMEM, "cannot make the runtime's descriptor: %s",
                            strerror(errno));
        return TRP_OK;
    }
    for (size_t i = 0; i < count; i++)
        if (!trp_thread_start(&runtime->threads[i], trp_thread_main, runtime))
            return trp_fail(error, TRP_ERR_NOMEM, "the system refused worker thread %zu of %zu",
                            i + 1, count);
    return TRP_OK;
}

/* Accepts a half-built runtime. */
static void shut_down(trp_runtime *runtime)
{
    atomic_store(&runtime->exiting, true);
    atomic_fetch_add(&runtime->wake_count, 1);
    trp_futex_wake(&runtime->wake_count, INT_MAX);
    trp_wake_poller(runtime);
    trp_wake_substitutes(runtime);
    for (uint32_t i = 0; i < trp_tiered_count(runtime); i++)
        if (runtime->threads[i])
            pthread_join(runtime->threads[i], NULL);
    trp_offload_shut_down(runtime);
    /* Their actors have ended, so this releases them. */
    trp_fire_timers(runtime, TRP_FOREVER);
    trp_empty_poller(runtime);
    trp_release_undelivered(runtime);
    if (runtime->trace.tracer)
        runtime->trace.stop(runtime->trace.tracer);
    trp_runtime_release(runtime);
}

void trp_runtime_retain(trp_runtime *runtime)
{
    atomic_fetch_add_explicit(&runtime->references, 1, memory_order_relaxed);
}

void trp_runtime_release(trp_runtime *runtime)
{
    if (trp_is_forked(runtime) || atomic_fetch_sub(&runtime->references, 1) > 1)
        return;
    for (size_t slot = TRP_ATTACHMENTS; slot-- > 0;)
        if (runtime->attachment_types[slot])
            runtime->attachment_types[slot]->destroy(
                atomic_exchange(&runtime->attachments[slot], NULL));
    if (runtime->trace.tracer)
        runtime->trace.destroy(runtime->trace.tracer);
    if (trp_has_no_workers(runtime))
        close(runtime->host_fd);
    trp_close_poller(runtime);
    trp_free_names(runtime);
    if (runtime->not_forked != &unmapped_mark)
        munmap(runtime->not_forked, sizeof *runtime->not_forked);
    trp_allocator heap = runtime->allocator;
    trp_slots_release(&runtime->slots, &heap);
    for (uint32_t i = 0; i < trp_tiered_count(runtime); i += runtime->worker_count)
        trp_free(&heap, runtime->workers[i].forks->ranges);
    trp_free(&heap, runtime->workers);
    trp_free(&heap, runtime->threads);
    trp_free(&heap, runtime);
}

static void *allocate_or_reclaim(void *context, size_t size, size_t alignment)
{
    trp_runtime *runtime = context;
    const trp_allocator *allocator = &runtime->allocator;
    void *memory = allocator->allocate(allocator->context, size, alignment);
    void *attachment = memory ? NULL : trp_runtime_attached(runtime, 0);
    if (attachment && !trp_is_forked(runtime) && runtime->attachment_types[0]->reclaim(attachment))
        memory = allocator->allocate(allocator->context, size, alignment);
    return memory;
}

static void release_memory(void *context, void *memory)
{
    trp_free(&((trp_runtime *)context)->allocator, memory);
}

static void release_undelivered(trp_worker *worker, trp_task *task)
{
    (void)task;
    trp_release_undelivered(worker->runtime);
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
        .heap = {allocate_or_reclaim, release_memory, runtime},
        .allocator = *settings.allocator,
        .references = 1,
        .groups = TRP_SYSTEM_GROUP,
        .tier_lock = PTHREAD_MUTEX_INITIALIZER,
        .host_fd = -1,
        .process = getpid(),
        .mark_key = (uint32_t)getpid() * 0x9e3779b9U | 1,
        .slots.lock = PTHREAD_MUTEX_INITIALIZER,
        .shared.lock = TRP_BRIEF_LOCK,
        .waiter_cpu = -1,
        .alarm = TRP_FOREVER,
        .next_timer = TRP_FOREVER,
        .poller = {{-1, -1}, -1},
        .release_task = {TRP_USER_GROUP, TRP_CLASS_MESSAGES, .run = release_undelivered},
        .names.lock = PTHREAD_MUTEX_INITIALIZER,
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
        shut_down(runtime);
    return status;
}

/* False if every such actor had ended. */
static bool stop_all(trp_runtime *runtime, bool only_users)
{
    bool any = false;
    for (uint32_t i = 0; i < atomic_load(&runtime->slots.count); i++) {
        trp_slot *slot = trp_slot_at(&runtime->slots, i);
        uint32_t stage = trp_stage_of(atomic_load(&slot->life));
        if (only_users && __atomic_load_n(&slot->task.group, __ATOMIC_RELAXED) != TRP_USER_GROUP)
            continue;
        any |= stage % TRP_STAGES != TRP_STAGE_ENDED;
        trp_stop(runtime, (uint64_t)stage << 32 | i, TRP_ERR_CANCELLED);
    }
    return any;
}

/* A spawn that was under way may add an actor behind the sweep, so it sweeps until all is quiet. */
static void end_actors(trp_runtime *runtime, bool only_users)
{
    do
        stop_all(runtime, only_users);
    while (trp_runtime_drain(runtime, 100 * TRP_MILLISECOND) != TRP_OK ||
           stop_all(runtime, only_users));
}

void trp_runtime_destroy(trp_runtime *runtime)
{
    if (!runtime || trp_is_forked(runtime))
        return;
    atomic_store(&runtime->closing, true);
    /* The runtime's own actors see that it is closing, and first bring their jobs to an end. */
    end_actors(runtime, true);
    end_actors(runtime, false);
    shut_down(runtime);
}

size_t trp_runtime_workers(const trp_runtime *runtime)
{
    return runtime->worker_count;
}

const trp_allocator *trp_runtime_heap(trp_runtime *runtime)
{
    return &runtime->heap;
}

const trp_allocator *trp_runtime_allocator(trp_runtime *runtime)
{
    return &runtime->allocator;
}

const atomic_bool *trp_runtime_closing(trp_runtime *runtime)
{
    return &runtime->closing;
}

bool trp_runtime_is_forked(const trp_runtime *runtime)
{
    return trp_is_forked(runtime);
}

trp_status trp_check_usable(trp_runtime *runtime, trp_error *error)
{
    if (trp_is_forked(runtime))
        return trp_fail(error, TRP_ERR_FORKED,
                        "the runtime was made before a fork; make another in this process");
    if (atomic_load(&runtime->closing))
        return trp_fail(error, TRP_ERR_GONE, "the runtime has been destroyed");
    return TRP_OK;
}

trp_group trp_new_group(trp_runtime *runtime)
{
    /* A number that comes round again at worst lets two jobs help each other. */
    trp_group group;
    while ((group = atomic_fetch_add(&runtime->groups, 1) + 1) <= TRP_SYSTEM_GROUP)
        continue;
    return group;
}

trp_status trp_runtime_attachment(trp_runtime *runtime, const trp_attachment_type *type, void **out,
                                  trp_error *error)
{
    trp_status status = trp_check_usable(runtime, error);
    *out = status == TRP_OK ? trp_runtime_attached(runtime, type->slot) : NULL;
    if (*out || status != TRP_OK)
        return status;
    pthread_mutex_lock(&runtime->attachment_lock);
    *out = trp_runtime_attached(runtime, type->slot);
    if (!*out && (status = type->create(runtime, out, error)) == TRP_OK) {
        runtime->attachment_types[type->slot] = type;
        atomic_store(&runtime->attachments[type->slot], *out);
    }
    pthread_mutex_unlock(&runtime->attachment_lock);
    return status;
}

void *trp_runtime_attached(trp_runtime *runtime, size_t slot)
{
    return atomic_load(&runtime->attachments[slot]);
}

void trp_runtime_read_counters(trp_runtime *runtime, trp_runtime_counters *counters)
{
    trp_runtime_counters sum = {.size = counters->size, .sleeps = atomic_load(&runtime->sleeps)};
    for (uint32_t i = 0; i < trp_tiered_count(runtime); i++) {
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
