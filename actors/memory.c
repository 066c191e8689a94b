#include "actors/memory.h"

#include "actors/shelf.h"
#include "actors/trace/hooks.h"
#include "base/error.h"
#include "base/heap.h"
#include "sched/embed.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each worker has a shelf for blocks up to this size, so that short runs share no lock. */
#define SMALL_BLOCK ((size_t)32 << 10)
#define TRIM_PERIOD_NS 2000000000u
#define PATROL_PERIOD_NS 2000000u
/* The cache may always hold this much, however little is in use. */
#define LEAST_CACHE ((size_t)1 << 20)
#define MOST_EXPECTED_SCRATCH ((size_t)4 << 20)
#define WORTH_UNMAPPING ((size_t)128 << 10)

struct trp_memory {
    trp_runtime *runtime;
    const trp_allocator *heap;
    trp_actor self;
    atomic_size_t limit;
    _Atomic uint64_t tick;
    atomic_bool timer_is_set;
    atomic_size_t expected_scratch; /* What every worker has been given. */
    size_t workers;

    _Alignas(TRP_CACHE_LINE) pthread_mutex_t lock; /* It comes before a shelf's. */
    size_t reserved, peak_reserved;
    atomic_size_t allocated, peak;
    size_t recent_peaks[2]; /* Of the bytes in use: in this tick, and the one before. */
    size_t handler_claims;  /* Those that have been granted. */
    bool admission_is_due, patrol_is_due;
    trp_holding *holdings;
    trp_claim *waiting;
    trp_notice timer, patrol;
    trp_message admit;
    trp_shelf shelves[]; /* One for each worker, then one for large blocks. */
};

static size_t shelved_bytes(const trp_memory *memory)
{
    size_t bytes = 0;
    for (size_t i = 0; i <= memory->workers; i++)
        bytes += memory->shelves[i].bytes;
    return bytes;
}

static bool try_take(trp_holding *holding)
{
    return !atomic_exchange(&holding->is_taken, true);
}

static void let_go(trp_holding *holding)
{
    atomic_store_explicit(&holding->is_taken, false, memory_order_release);
}

/* The large blocks go first. */
static void collect_shelved(trp_memory *memory, uint64_t tick, size_t bytes,
                            trp_memory_block **list)
{
    for (size_t i = memory->workers + 1; bytes > 0 && i-- > 0;) {
        pthread_mutex_lock(&memory->shelves[i].lock);
        size_t collected = trp_shelf_collect(&memory->shelves[i], tick, bytes, list);
        pthread_mutex_unlock(&memory->shelves[i].lock);
        bytes -= TRP_MIN(collected, bytes);
    }
}

/* Unlinks the blocks that have been unused since before `tick`. Call with the lock held. */
static trp_memory_block *collect(trp_memory *memory, uint64_t tick, bool *out_more)
{
    trp_memory_block *stale = NULL;
    for (trp_holding *holding = memory->holdings; holding; holding = holding->next) {
        if (!try_take(holding)) {
            *out_more = true;
            continue;
        }
        if (!holding->is_empty && holding->idle_since < tick) {
            for (size_t i = 0; i < holding->count; i++) {
                if (holding->blocks[i]) {
                    holding->blocks[i]->next = stale;
                    stale = holding->blocks[i];
                    holding->blocks[i] = NULL;
                }
            }
            holding->is_empty = true;
        }
        *out_more |= !holding->is_empty;
        let_go(holding);
    }
    collect_shelved(memory, tick, SIZE_MAX, &stale);
    *out_more |= shelved_bytes(memory) > 0;
    return stale;
}

static void free_blocks(trp_memory *memory, trp_memory_block *block)
{
    size_t page = (size_t)getpagesize();
    for (trp_memory_block *next; block; block = next) {
        next = block->next;
        if (block->discard) {
            block->discard(block);
            continue;
        }
        memory->allocated -= block->capacity;
        /* An allocator may keep what is freed; this gives the pages back regardless. */
        if (block->capacity >= WORTH_UNMAPPING) {
            size_t lead = -(uintptr_t)block->data % page;
            madvise(block->data + lead, (block->capacity - lead) / page * page, MADV_DONTNEED);
        }
        trp_free(memory->heap, block);
        trp_runtime_release(memory->runtime);
    }
}

bool trp_memory_reclaim(trp_memory *memory)
{
    pthread_mutex_lock(&memory->lock);
    trp_memory_block *unused = collect(memory, UINT64_MAX, &(bool){false});
    pthread_mutex_unlock(&memory->lock);
    free_blocks(memory, unused);
    return unused;
}

static void set_timer(trp_memory *memory)
{
    if (!memory->timer_is_set && !atomic_exchange(&memory->timer_is_set, true))
        trp_send_after(memory->runtime, memory->self, &memory->timer, TRIM_PERIOD_NS);
}

static void trim(trp_memory *memory)
{
    /* Cleared first: whoever leaves a block after the search has passed it sets the timer. */
    memory->timer_is_set = false;
    bool more = false;
    pthread_mutex_lock(&memory->lock);
    trp_memory_block *stale = collect(memory, memory->tick++, &more);
    memory->recent_peaks[1] = more ? memory->recent_peaks[0] : 0;
    memory->recent_peaks[0] = 0;
    pthread_mutex_unlock(&memory->lock);
    free_blocks(memory, stale);
    if (stale)
        memory->expected_scratch = 0;
    if (more)
        set_timer(memory);
}

/* Call with the lock held. */
static bool try_reserve(trp_memory *memory, size_t bytes)
{
    size_t limit = memory->limit;
    if (limit && memory->reserved > 0 && memory->reserved + bytes > limit)
        return false;
    memory->reserved += bytes;
    memory->peak_reserved = TRP_MAX(memory->peak_reserved, memory->reserved);
    return true;
}

/* The first claim that waits for memory alone. Call with the lock held. */
static trp_claim *first_in_line(const trp_memory *memory)
{
    trp_claim *claim = memory->waiting;
    while (claim && claim->is_for_handler && memory->handler_claims == memory->workers)
        claim = claim->next;
    return claim;
}

/* Takes a waiting claim out of the line if it can be granted. Call with the lock held. */
static bool try_grant(trp_memory *memory, trp_claim **link)
{
    trp_claim *claim = *link;
    if (claim != first_in_line(memory) || !try_reserve(memory, claim->reserved))
        return false;
    memory->handler_claims += claim->is_for_handler;
    *link = claim->next;
    return true;
}

/* Call with the lock held. */
static trp_claim *next_to_go(trp_memory *memory)
{
    const trp_claim *first = first_in_line(memory);
    for (trp_claim **link = &memory->waiting, *claim; (claim = *link); link = &claim->next) {
        if (claim->gives_up(claim)) {
            claim->reserved = 0;
            claim->is_for_handler = false;
            *link = claim->next;
            return claim;
        }
        if (claim == first && try_grant(memory, link))
            return claim;
    }
    return NULL;
}

/* Call with the lock held. */
static void keep_patrolling(trp_memory *memory)
{
    if (memory->waiting && !memory->patrol_is_due) {
        memory->patrol_is_due = true;
        trp_send_after(memory->runtime, memory->self, &memory->patrol, PATROL_PERIOD_NS);
    }
}

static void receive(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self;
    trp_memory *memory = state;
    if (message == &memory->timer.message) {
        trim(memory);
        return;
    }
    pthread_mutex_lock(&memory->lock);
    *(message == &memory->admit ? &memory->admission_is_due : &memory->patrol_is_due) = false;
    for (trp_claim *claim; (claim = next_to_go(memory));) {
        pthread_mutex_unlock(&memory->lock);
        claim->granted(claim);
        pthread_mutex_lock(&memory->lock);
    }
    keep_patrolling(memory);
    pthread_mutex_unlock(&memory->lock);
}

/* Blocks that come back later are freed at once, and the last of them releases the runtime. */
static void stopped(trp_runtime *runtime, void *state, int32_t reason)
{
    (void)runtime, (void)reason;
    trp_memory *memory = state;
    for (size_t i = 0; i <= memory->workers; i++) {
        pthread_mutex_lock(&memory->shelves[i].lock);
        memory->shelves[i].is_closed = true;
        pthread_mutex_unlock(&memory->shelves[i].lock);
    }
    trp_memory_reclaim(memory);
}

trp_status trp_memory_create(trp_runtime *runtime, trp_memory **out)
{
    static const trp_behavior behavior = {receive, stopped, .kind = "memory"};
    const trp_allocator *heap = trp_runtime_heap(runtime);
    size_t workers = trp_runtime_workers(runtime);
    trp_memory *memory = trp_alloc_aligned(heap, sizeof *memory + (workers + 1) * sizeof(trp_shelf),
                                           _Alignof(trp_memory));
    if (!memory)
        return TRP_ERR_NOMEM;
    *memory = (trp_memory){runtime, heap, .workers = workers, .lock = TRP_BRIEF_LOCK};
    for (size_t i = 0; i <= workers; i++)
        memory->shelves[i] = (trp_shelf){TRP_BRIEF_LOCK};
    trp_status status = trp_spawn_in_group(runtime, &behavior, memory, TRP_SYSTEM_GROUP,
                                           TRP_CLASS_MESSAGES, &memory->self);
    if (status == TRP_OK)
        *out = memory;
    else
        trp_memory_destroy(memory);
    return status;
}

void trp_memory_destroy(trp_memory *memory)
{
    if (!memory)
        return;
    pthread_mutex_destroy(&memory->lock);
    trp_free(memory->heap, memory);
}

static trp_memory_block *take_from(trp_shelf *shelf, size_t least, size_t most)
{
    pthread_mutex_lock(&shelf->lock);
    trp_memory_block *block = trp_shelf_take(shelf, least, most);
    pthread_mutex_unlock(&shelf->lock);
    return block;
}

/* Before a new block: what is in use and what is cached stay within twice the recent peak of the
 * first, and within the limit if they can. */
static void make_room(trp_memory *memory, size_t capacity)
{
    trp_memory_block *unused = NULL;
    pthread_mutex_lock(&memory->lock);
    size_t cached = shelved_bytes(memory), total = memory->allocated + capacity;
    size_t *peaks = memory->recent_peaks;
    peaks[0] = TRP_MAX(peaks[0], total - TRP_MIN(cached, total));
    size_t most = 2 * TRP_MAX(peaks[0], peaks[1]) + LEAST_CACHE;
    if (memory->limit && memory->reserved + cached > memory->limit)
        unused = collect(memory, UINT64_MAX, &(bool){false});
    else if (total > most)
        collect_shelved(memory, UINT64_MAX, total - most, &unused);
    pthread_mutex_unlock(&memory->lock);
    free_blocks(memory, unused);
}

/* A cached block may be up to `most` bytes, which spares the page faults of a new one. */
static trp_memory_block *take(trp_memory *memory, size_t size, size_t most)
{
    if (size > PTRDIFF_MAX / 4)
        return NULL;
    size_t capacity = trp_memory_capacity(size);
    bool is_small = capacity <= SMALL_BLOCK;
    trp_shelf *shelf =
        &memory->shelves[is_small ? trp_home_worker(memory->runtime) : memory->workers];
    trp_memory_block *block = take_from(
        shelf, capacity, is_small || memory->limit ? capacity : trp_memory_capacity(most));
    /* Work moves between workers, and its blocks follow. */
    for (size_t i = 0; !block && is_small && i < memory->workers; i++)
        if (memory->shelves[i].bytes >= capacity &&
            (block = take_from(&memory->shelves[i], capacity, capacity)))
            block->shelf = shelf;
    if (block)
        return block;

    make_room(memory, capacity);
    block = trp_alloc_bulk(memory->heap, sizeof *block + capacity);
    if (!block)
        return NULL;
    trp_runtime_retain(memory->runtime);
    *block = (trp_memory_block){.memory = memory, .shelf = shelf, .capacity = capacity};
    size_t allocated = atomic_fetch_add(&memory->allocated, capacity) + capacity,
           peak = memory->peak;
    while (peak < allocated && !atomic_compare_exchange_weak(&memory->peak, &peak, allocated))
        continue;
    return block;
}

trp_memory_block *trp_memory_take(trp_memory *memory, size_t size)
{
    return take(memory, size, 2 * size);
}

trp_memory_block *trp_memory_borrow(trp_memory *memory, size_t size)
{
    return take(memory, size, TRP_MAX(size, memory->allocated));
}

trp_memory_counters trp_memory_read(trp_memory *memory)
{
    pthread_mutex_lock(&memory->lock);
    trp_memory_counters counters = {.cached = shelved_bytes(memory),
                                    .peak_in_runs = memory->peak_reserved};
    for (trp_holding *holding = memory->holdings; holding; holding = holding->next) {
        if (!try_take(holding))
            continue;
        for (size_t i = 0; i < holding->count; i++)
            if (holding->blocks[i] && !holding->blocks[i]->discard)
                counters.cached += holding->blocks[i]->capacity;
        let_go(holding);
    }
    /* Blocks come and go meanwhile. */
    size_t allocated = memory->allocated;
    counters.live = allocated - TRP_MIN(counters.cached, allocated);
    counters.peak = memory->peak;
    pthread_mutex_unlock(&memory->lock);
    return counters;
}

/* The block is all that keeps the manager alive, so neither is touched once it is on a shelf. */
static void shelve(trp_shelf *shelf, trp_memory_block *block, bool as_scratch)
{
    trp_memory *memory = block->memory;
    block->idle_since = memory->tick;
    block->next = NULL;
    pthread_mutex_lock(&shelf->lock);
    if (!shelf->is_closed) {
        if (!as_scratch)
            trp_shelf_put(shelf, block);
        if (!as_scratch || !shelf->scratch || shelf->scratch->capacity < block->capacity)
            block = as_scratch ? trp_shelf_swap_scratch(shelf, block) : NULL;
        set_timer(memory);
    }
    pthread_mutex_unlock(&shelf->lock);
    if (block)
        free_blocks(memory, block);
}

void trp_memory_give(trp_memory_block *block)
{
    if (block && block->discard) {
        block->discard(block);
    } else if (block && !trp_runtime_is_forked(block->memory->runtime)) {
        trp_trace_block_given(block);
        shelve(block->shelf, block, false);
    }
}

trp_memory_block *trp_memory_take_scratch(trp_memory *memory, size_t size)
{
    trp_shelf *shelf = &memory->shelves[trp_home_worker(memory->runtime)];
    pthread_mutex_lock(&shelf->lock);
    trp_memory_block *block = trp_shelf_swap_scratch(shelf, NULL);
    pthread_mutex_unlock(&shelf->lock);
    if (block && block->capacity >= size)
        return block;
    free_blocks(memory, block);
    return trp_memory_take(memory, size);
}

void trp_memory_expect_scratch(trp_memory *memory, size_t size)
{
    if (size <= atomic_load_explicit(&memory->expected_scratch, memory_order_relaxed) ||
        size > MOST_EXPECTED_SCRATCH)
        return;
    memory->expected_scratch = size = trp_memory_capacity(size);
    for (size_t i = 0; i < memory->workers; i++) {
        trp_memory_block *block = trp_memory_take(memory, size);
        if (block)
            shelve(&memory->shelves[i], block, true);
    }
}

void trp_memory_give_scratch(trp_memory_block *block)
{
    shelve(&block->memory->shelves[trp_home_worker(block->memory->runtime)], block, true);
}

static void give_tensor(trp_tensor *tensor)
{
    trp_memory_give(TRP_CONTAINER_OF(tensor, trp_memory_block, tensor));
}

trp_tensor *trp_block_as_tensor(trp_memory_block *block, trp_dtype dtype, size_t rank,
                                const int64_t *dims, size_t count)
{
    trp_tensor *tensor = &block->tensor;
    tensor->dtype = dtype;
    tensor->rank = rank;
    tensor->count = count;
    tensor->data = block->data;
    tensor->destroy = give_tensor;
    for (size_t axis = 0; axis < rank; axis++)
        tensor->dims[axis] = dims[axis];
    return tensor;
}

static void give_all(trp_holding *holding)
{
    for (size_t i = 0; i < holding->count; i++) {
        trp_memory_give(holding->blocks[i]);
        holding->blocks[i] = NULL;
    }
}

void trp_memory_enrol(trp_memory *memory, trp_holding *holding)
{
    holding->is_empty = true;
    pthread_mutex_lock(&memory->lock);
    holding->link = &memory->holdings;
    if ((holding->next = memory->holdings))
        holding->next->link = &holding->next;
    memory->holdings = holding;
    pthread_mutex_unlock(&memory->lock);
}

void trp_memory_withdraw(trp_memory *memory, trp_holding *holding)
{
    pthread_mutex_lock(&memory->lock);
    if ((*holding->link = holding->next))
        holding->next->link = holding->link;
    pthread_mutex_unlock(&memory->lock);
    give_all(holding);
}

void trp_memory_resume(trp_memory *memory, trp_holding *holding, bool keeps)
{
    if (!try_take(holding)) {
        pthread_mutex_lock(&memory->lock);
        holding->is_taken = true;
        pthread_mutex_unlock(&memory->lock);
    }
    /* From here on, the timer goes on until the holding is empty. */
    set_timer(memory);
    if (!keeps)
        give_all(holding);
}

void trp_memory_rest(trp_memory *memory, trp_holding *holding, bool keeps)
{
    if (!keeps)
        give_all(holding);
    for (size_t i = 0; holding->has_large && i < holding->count; i++) {
        trp_memory_block *block = holding->blocks[i];
        if (block && block->capacity > TRP_MOST_KEPT && !block->discard) {
            holding->blocks[i] = NULL;
            trp_memory_give(block);
        }
    }
    atomic_store_explicit(&holding->has_large, false, memory_order_relaxed);
    holding->is_empty = !keeps;
    holding->idle_since = memory->tick;
    let_go(holding);
}

static void give_back_room(trp_memory *memory, size_t bytes, bool was_for_handler)
{
    pthread_mutex_lock(&memory->lock);
    memory->handler_claims -= was_for_handler;
    memory->reserved -= bytes;
    bool wakes = memory->waiting && !memory->admission_is_due;
    memory->admission_is_due |= wakes;
    pthread_mutex_unlock(&memory->lock);
    if (wakes)
        trp_send(memory->runtime, memory->self, &memory->admit);
}

void trp_memory_set_limit(trp_memory *memory, size_t bytes)
{
    memory->limit = bytes;
    give_back_room(memory, 0, false);
}

void trp_memory_claim(trp_memory *memory, trp_claim *claim, size_t bytes)
{
    size_t limit = memory->limit;
    claim->reserved = TRP_MIN(bytes, limit);
    claim->used = claim->waiting_since = 0;
    claim->counted = limit > 0;
    bool granted = true;
    if (claim->counted || claim->is_for_handler) {
        pthread_mutex_lock(&memory->lock);
        trp_claim **link = &memory->waiting;
        while (*link && (*link)->urgent >= claim->urgent)
            link = &(*link)->next;
        claim->next = *link;
        *link = claim;
        if (!(granted = try_grant(memory, link))) {
            claim->waiting_since = trp_now();
            keep_patrolling(memory);
        }
        pthread_mutex_unlock(&memory->lock);
    }
    if (granted)
        claim->granted(claim);
}

trp_status trp_memory_charge(trp_memory *memory, trp_claim *claim, size_t bytes, trp_error *error)
{
    if (!claim->counted)
        return TRP_OK;
    trp_status status = TRP_OK;
    pthread_mutex_lock(&memory->lock);
    claim->used += bytes;
    if (memory->limit && claim->used > memory->limit)
        status = trp_fail(error, TRP_ERR_NOMEM,
                          "the run needs at least %zu bytes, and the memory limit is %zu",
                          claim->used, (size_t)memory->limit);
    else if (claim->used > claim->reserved && !try_reserve(memory, claim->used - claim->reserved))
        status = trp_fail(error, TRP_ERR_FULL, "other runs hold the memory");
    else
        claim->reserved = TRP_MAX(claim->reserved, claim->used);
    pthread_mutex_unlock(&memory->lock);
    return status;
}

void trp_memory_end_claim(trp_memory *memory, trp_claim *claim)
{
    if (claim->counted || claim->is_for_handler)
        give_back_room(memory, claim->reserved, claim->is_for_handler);
}
