/* Parallel loops.
 *
 * The caller posts a loop in its worker. The tiles fall into one range for each worker, who runs
 * its own from the front, then the others from the back. A worker gets the same range in every loop
 * of one caller, so its cache stays useful from loop to loop.
 *
 * What a short loop costs is the cache lines that cross between cores, so only two do for each
 * helper: the post, which helpers just read, and the state of its range. Nobody sets the ranges up:
 * one whose state bears another loop's number is whole. The caller waits for every open claim, so a
 * helper may read the loop's function and context only while it has one. */
#include "sched/scheduler.h"

#include "base/float_env.h"

#include <sched.h>

/* How long a helper waits for the next task of the same caller. */
#define GRACE_TIME (2 * TRP_MICROSECOND)
#define SPINS_PER_LOOK 16
#define CONTEXT_LINES 3
/* Tiles that take less than this together share one look at the clock. */
#define BRIEF_TILES (20 * TRP_MICROSECOND)

/* A post is the loop's number above its count of portions, which is 0 once all are taken. A range's
 * state is that number above the claims being run, and the portions gone from each end. */
#define NUMBER_MASK (~UINT64_C(0) << 32)
enum {
    MOST_PORTIONS = 0x7ff, /* In one range. */
    FRONT_PORTION = 1,
    BACK_PORTION = 1 << 11,
    OPEN_CLAIM = 1 << 22,
};

/* Checkpoints between the tiles of one loop, on one worker. */
typedef struct pace {
    uint64_t last_look;
    size_t countdown, stride;
} pace;

/* A loop's first tile is spared the clock. */
#define FIRST_PACE ((pace){.countdown = 1, .stride = 1})

/* One worker's part in one loop. */
typedef struct participant {
    trp_worker *worker;
    trp_fork *fork;
    uint64_t post;
    uint32_t range_count;
    uint64_t tiles_run;
    pace pace;
    trp_launch_part part; /* A helper's, from its first tile on. */
    bool is_traced;
    uint32_t outer_run;
    trp_event event;
} participant;

static uint32_t count_ranges(const trp_runtime *runtime, uint64_t post)
{
    return TRP_MIN((uint32_t)post, runtime->worker_count);
}

/* The first portion is in no range: the caller starts on it without asking. */
static uint32_t range_start(const participant *self, uint32_t range)
{
    uint32_t portions = (uint32_t)self->post;
    return TRP_MAX((range * portions + self->range_count - 1) / self->range_count, 1);
}

/* Asked before each tile. */
static bool skips_tile(trp_worker *worker, pace *self)
{
    trp_launch_part *part = trp_current_part;
    if (!part || !part->scope->is_interruptible)
        return false;
    if (self->countdown-- == 0) {
        uint64_t now = trp_now();
        self->stride = now - self->last_look < BRIEF_TILES ? 2 * self->stride : 1;
        *self = (pace){now, self->stride - 1, self->stride};
        trp_pass_checkpoint(worker, part, now);
    }
    return atomic_load_explicit(&part->scope->has_stopped, memory_order_relaxed);
}

static void run_portions(participant *self, uint32_t first_portion, uint32_t portions)
{
    const trp_fork *fork = self->fork;
    if (!self->tiles_run && (self->is_traced = trp_tracing(self->worker->runtime))) {
        self->event = (trp_event){.run = fork->traced_run,
                                  .kind = TRP_EVENT_TILES,
                                  .share.other = fork->owner_tile_index + 1};
        self->outer_run = trp_begin_slice(self->worker->runtime, &self->event);
    }
    void *context = atomic_load_explicit(&fork->context, memory_order_relaxed);
    size_t first = first_portion * fork->portion_size;
    size_t count = TRP_MIN(portions * fork->portion_size, fork->tiles - first);
    trp_worker *worker = self->worker;
    if (!self->tiles_run && worker->index != fork->owner)
        trp_begin_part(&self->part, fork->scope);
    bool was_in_tile = worker->in_tile;
    worker->in_tile = true;
    for (size_t tile = first; tile < first + count && !skips_tile(worker, &self->pace); tile++)
        fork->run(context, tile, worker->tile_index);
    worker->in_tile = was_in_tile;
    self->tiles_run += count;
}

static void wake_owner(trp_fork *fork)
{
    if (atomic_load(&fork->slept_on) && atomic_exchange(&fork->slept_on, 0))
        trp_futex_wake(&fork->slept_on, 1);
}

/* A loop with no checkpoints may be under a lock, so its helpers leave it rather than pause. */
static bool is_called_away(const participant *self)
{
    trp_runtime *runtime = self->worker->runtime;
    const trp_launch_scope *scope = self->fork->scope;
    return !(scope && scope->is_interruptible) && self->worker->index != self->fork->owner &&
           (atomic_load_explicit(&runtime->shared.size, memory_order_relaxed) ||
            trp_events_are_unattended(runtime)) &&
           trp_classes_held_up(self->worker, trp_now());
}

/* Returns once every portion of the range is taken; or false, sooner, if a helper must leave. */
static bool run_range(participant *self, uint32_t range, bool own)
{
    uint32_t start = range_start(self, range), size = range_start(self, range + 1) - start;
    if (size == 0)
        return true;
    bool stays = true;
    _Atomic uint64_t *shared = &self->fork->ranges[range].state;
    uint64_t number = self->post & NUMBER_MASK, held = 0;
    for (uint64_t seen = atomic_load(shared); stays;) {
        uint64_t state = (seen & NUMBER_MASK) == number ? seen : number;
        /* That other number may be a later loop's. */
        if (state != seen && atomic_load(&self->fork->post) != self->post)
            return true;
        uint32_t front = state / FRONT_PORTION & MOST_PORTIONS;
        uint32_t left = size - front - (state / BACK_PORTION & MOST_PORTIONS);
        if (left == 0)
            break;
        /* Large claims while much is left save atomic operations; small ones balance the end. */
        uint32_t claim = left / 16 + 1;
        state += OPEN_CLAIM - held + (uint64_t)claim * (own ? FRONT_PORTION : BACK_PORTION);
        if (!atomic_compare_exchange_weak(shared, &seen, state))
            continue;
        held = OPEN_CLAIM;
        run_portions(self, start + front + (own ? 0 : left - claim), claim);
        seen = state; /* A guess, which spares a fetch of the line just to read it. */
        stays = !is_called_away(self);
    }
    if (held) {
        atomic_fetch_sub(shared, held);
        wake_owner(self->fork);
    }
    return stays;
}

/* `rank` is the worker's distance from the loop's caller. */
static void run_ranges(participant *self, uint32_t rank)
{
    for (uint32_t step = 0; step < self->range_count; step++) {
        uint32_t range = (rank + step) % self->range_count;
        if (!run_range(self, range, range == rank))
            break;
    }
    if (self->is_traced) {
        self->event.share.count = self->tiles_run;
        trp_end_slice(self->worker->runtime, &self->event, NULL, self->outer_run);
    }
}

static void take_part(participant *self, trp_worker *worker, trp_fork *fork, uint64_t post)
{
    self->worker = worker;
    self->fork = fork;
    self->post = post;
    self->range_count = count_ranges(worker->runtime, post);
    self->tiles_run = 0;
    self->pace = FIRST_PACE;
    self->is_traced = false;
}

/* The state of a worker that serves the loops of this fork. */
static uint32_t helping(const trp_runtime *runtime, const trp_fork *fork)
{
    return TRP_WORKER_HELPING + fork->owner * TRP_FORK_LEVELS +
           (uint32_t)(fork - runtime->workers[fork->owner].forks);
}

static uint32_t vacancies_of(trp_runtime *runtime, const trp_fork *fork, uint64_t post)
{
    uint32_t wanted = count_ranges(runtime, post) - 1, state = helping(runtime, fork);
    for (uint32_t i = 0; i < runtime->worker_count && wanted > 0; i++)
        wanted -= atomic_load(&runtime->workers[i].state) == state;
    return wanted;
}

uint32_t trp_vacancies(trp_runtime *runtime, const trp_worker *helper)
{
    uint32_t total = 0;
    for (uint32_t i = 0, count = trp_tiered_count(runtime); i < count; i++) {
        if (helper && runtime->workers[i].forks->owner_tile_index == helper->tile_index)
            continue;
        for (size_t level = 0; level < TRP_FORK_LEVELS; level++) {
            trp_fork *fork = &runtime->workers[i].forks[level];
            uint64_t post = atomic_load(&fork->post);
            total += (uint32_t)post ? vacancies_of(runtime, fork, post) : 0;
        }
    }
    return total;
}

/* ---- Helpers ---- */

/* The loop that a helper joined last. */
typedef struct service {
    trp_fork *fork;
    uint64_t post;
} service;

static bool help_with(trp_worker *helper, trp_fork *fork, service *last)
{
    uint64_t post = atomic_load(&fork->post);
    if (!(uint32_t)post || (fork == last->fork && post == last->post))
        return false;
    trp_runtime *runtime = helper->runtime;
    uint32_t rank = helper->index - fork->owner_tile_index;
    rank += helper->index < fork->owner_tile_index ? runtime->worker_count : 0;
    trp_group group = atomic_load_explicit(&fork->group, memory_order_relaxed);
    if (rank == 0 || (helper->waiting.group && group != helper->waiting.group))
        return false;
    helper->class = TRP_CLASS_STARTED_RUNS;
    trp_prefetch_to_write(&fork->ranges[rank]);
    const char *context = atomic_load_explicit(&fork->context, memory_order_relaxed);
    for (uintptr_t line = 0; context && line < CONTEXT_LINES; line++)
        __builtin_prefetch(context + line * TRP_CACHE_LINE);
    if (fork != last->fork) {
        atomic_store(&helper->state, helping(runtime, fork));
        trp_call_replacements(runtime);
    }
    *last = (service){fork, post};

    participant self;
    take_part(&self, helper, fork, post);
    /* One with no range of its own lets those come first whose caches are warm. */
    for (int spins = 0; rank >= self.range_count && spins < SPINS_PER_LOOK; spins++)
        trp_spin_pause();
    run_ranges(&self, rank);
    if (self.tiles_run)
        trp_end_part(&self.part);
    /* The caller may be in a long tile, and others should not come for nothing meanwhile. */
    if (!self.tiles_run && atomic_load(&fork->post) == post)
        atomic_compare_exchange_strong(&fork->post, &post, post & NUMBER_MASK);
    return true;
}

static bool help_anyone(trp_worker *helper, service *last)
{
    trp_runtime *runtime = helper->runtime;
    for (uint32_t step = 1, count = trp_tiered_count(runtime); step < count; step++) {
        uint32_t owner = helper->index - step + (step > helper->index ? count : 0);
        for (uint32_t level = 0; level < TRP_FORK_LEVELS; level++)
            if (help_with(helper, &runtime->workers[owner].forks[level], last))
                return true;
    }
    return false;
}

static bool has_other_work(trp_worker *helper)
{
    return trp_deque_size(&helper->deque) > 0 || trp_tasks_visible(helper->runtime) ||
           trp_latch_is_open(helper->waiting.latch);
}

static bool help_with_next(trp_worker *helper, service *last)
{
    for (int spins = 0; spins < SPINS_PER_LOOK; spins++, trp_spin_pause())
        if (help_with(helper, last->fork, last))
            return true;
    return help_anyone(helper, last);
}

bool trp_help(trp_worker *worker)
{
    TRP_USE_DEFAULT_FLOAT_ENV;
    trp_runtime *runtime = worker->runtime;
    service last = {0};
    /* A tile that waits must not start another tile of its own loop under the same index. */
    if (worker->in_tile || worker->kind != TRP_PRIMARY_WORKER || !help_anyone(worker, &last))
        return false;
    for (uint64_t idle_since = 0, next_ask = 0; !has_other_work(worker);) {
        /* On a crowded machine the two may share a processor, and spinning would halve it. */
        if (sched_getcpu() == atomic_load_explicit(&last.fork->cpu, memory_order_relaxed))
            sched_yield();
        uint64_t now = trp_now();
        if (trp_keeps_time(worker))
            trp_keep_time(runtime, now);
        if (!idle_since) {
            idle_since = now;
            next_ask = now + GRACE_TIME;
        } else if (now >= next_ask) {
            if (now >= idle_since + TRP_LINGER_TIME ||
                !atomic_load_explicit(&runtime->workers[last.fork->owner].helpers_wanted,
                                      memory_order_relaxed))
                break;
            next_ask = now + GRACE_TIME;
        }
        if (help_with_next(worker, &last))
            idle_since = 0;
    }
    worker->last_look = 0;
    atomic_store(&worker->state, TRP_WORKER_BUSY);
    return true;
}

/* ---- The caller ---- */

static bool has_open_claims(trp_tile_range *range)
{
    return (uint32_t)atomic_load(&range->state) >= OPEN_CLAIM;
}

static void await_range(trp_fork *fork, trp_tile_range *range)
{
    uint64_t since = 0;
    for (uint32_t spins = 1; has_open_claims(range); spins++) {
        trp_spin_pause();
        if (spins % (4 * SPINS_PER_LOOK))
            continue;
        uint64_t now = trp_now();
        since = since ? since : now;
        if (now < since + TRP_LINGER_TIME)
            continue;
        atomic_store(&fork->slept_on, 1);
        if (has_open_claims(range))
            trp_futex_wait(&fork->slept_on, 1, TRP_FOREVER);
    }
}

/* Numbers come round again, so each round begins by clearing the ranges: to a state that no late
 * helper can have seen, and that has no open claim. No helper is taken to stall for a whole round
 * of 2^32 loops. */
static uint64_t next_number(trp_fork *fork, uint32_t range_count)
{
    if ((uint32_t)fork->loops == 0) {
        for (uint32_t i = 0; i < range_count; i++)
            atomic_store(&fork->ranges[i].state, (fork->loops >> 32) % OPEN_CLAIM);
        fork->loops++;
    }
    return fork->loops++ << 32;
}

static bool has_free_worker(trp_runtime *runtime)
{
    for (uint32_t i = 0; i < runtime->worker_count; i++)
        if (atomic_load(&runtime->workers[i].state) == TRP_WORKER_FREE)
            return true;
    return false;
}

static void call_helpers(trp_worker *worker, trp_fork *fork, uint64_t post,
                         const trp_work_profile *profile)
{
    trp_runtime *runtime = worker->runtime;
    uint32_t helpers = count_ranges(runtime, post) - 1;
    bool wakes = false;
    /* A helper that leaves searches before it sleeps. Only with the others is a handshake needed.
     */
    if (vacancies_of(runtime, fork, post) > 0) {
        atomic_fetch_add(&fork->post, 0);
        if ((wakes = has_free_worker(runtime)) && !trp_is_worth_waking(worker, profile))
            return;
    }
    if (atomic_load_explicit(&worker->helpers_wanted, memory_order_relaxed) < helpers)
        atomic_store_explicit(&worker->helpers_wanted, helpers, memory_order_relaxed);
    if (wakes)
        trp_call_workers(runtime, helpers, helping(runtime, fork));
}

static void split(trp_worker *worker, size_t tiles, trp_tile_runner *run, void *context)
{
    trp_runtime *runtime = worker->runtime;
    trp_work_profile *profile = worker->in_tile ? NULL : trp_current_profile;
    trp_fork *fork = &worker->forks[worker->fork_level++];
    size_t most = (size_t)runtime->worker_count * MOST_PORTIONS;
    size_t portion_size = tiles <= most ? 1 : (tiles - 1) / most + 1;
    uint64_t post = next_number(fork, runtime->worker_count) + (tiles - 1) / portion_size + 1;
    int cpu = sched_getcpu();
    uint32_t traced_run = trp_traced_run();
    trp_launch_part *part = trp_current_part;
    trp_group group = part && part->scope->is_interruptible && !worker->in_tile
                          ? atomic_load_explicit(&worker->group, memory_order_relaxed)
                          : TRP_USER_GROUP;
    /* Nothing comes between these stores, so the line is taken from the helpers just once. */
    fork->run = run;
    fork->tiles = tiles;
    fork->portion_size = portion_size;
    fork->traced_run = traced_run;
    fork->scope = part ? part->scope : NULL;
    atomic_store_explicit(&fork->group, group, memory_order_relaxed);
    atomic_store_explicit(&fork->context, context, memory_order_relaxed);
    atomic_store_explicit(&fork->cpu, cpu, memory_order_relaxed);
    atomic_store_explicit(&fork->post, post, memory_order_release);

    participant self;
    take_part(&self, worker, fork, post);
    uint32_t helpers = self.range_count - 1;
    call_helpers(worker, fork, post, profile);
    trp_prefetch_to_write(fork->ranges);
    uint64_t began = trp_is_learning(profile) ? trp_now() : 0;
    run_portions(&self, 0, 1);
    run_ranges(&self, 0);
    if (began) {
        profile->work_so_far +=
            (uint64_t)((double)(trp_now() - began) * (double)tiles / (double)self.tiles_run);
        profile->helpers = TRP_MAX(profile->helpers, helpers);
    }
    atomic_store_explicit(&fork->post, post & NUMBER_MASK, memory_order_release);
    for (uint32_t i = 0; i < self.range_count; i++)
        await_range(fork, &fork->ranges[i]);
    worker->fork_level--;
}

void trp_parallel_for(trp_runtime *runtime, size_t tiles, trp_tile_runner *run, void *context)
{
    trp_worker *worker = trp_current_worker(runtime), *borrowed = NULL;
    bool divisible = tiles > 1 && runtime->worker_count > 1 && !trp_is_forked(runtime);
    if (divisible && !worker)
        worker = borrowed = trp_claim_worker(runtime);
    if (trp_current_part)
        trp_current_part->scratch_is_kept = false;
    if (divisible && worker && worker->fork_level < TRP_FORK_LEVELS) {
        split(worker, tiles, run, context);
    } else {
        pace checks = FIRST_PACE;
        for (size_t tile = 0; tile < tiles && !(worker && skips_tile(worker, &checks)); tile++)
            run(context, tile, worker ? worker->tile_index : 0);
    }
    if (borrowed)
        trp_release_worker(borrowed);
}
