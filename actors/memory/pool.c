/* The pool of blocks: taking, giving back, and freeing what is not worth keeping. */
#include "actors/memory/manager.h"

#include "base/heap.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each worker has free lists for blocks up to this size, so that short runs share no lock. */
#define SMALL_BLOCK ((size_t)32 << 10)
#define TRIM_PERIOD_NS 2000000000u
/* The cache may always hold this much, however little is in use. */
#define LEAST_CACHE ((size_t)1 << 20)
#define MOST_EXPECTED_SCRATCH ((size_t)4 << 20)
#define WORTH_UNMAPPING ((size_t)128 << 10)

static size_t cached_bytes(const trp_memory *memory)
{
    size_t bytes = 0;
    for (size_t i = 0; i <= memory->workers; i++)
        bytes += memory->free_lists[i].bytes;
    return bytes;
}

static bool try_take(trp_block_set *block_set)
{
    return !atomic_exchange(&block_set->is_taken, true);
}

static void let_go(trp_block_set *block_set)
{
    atomic_store_explicit(&block_set->is_taken, false, memory_order_release);
}

/* The large blocks go first. */
static void collect_cached(trp_memory *memory, uint64_t tick, size_t bytes, trp_memory_block **list)
{
    for (size_t i = memory->workers + 1; bytes > 0 && i-- > 0;) {
        pthread_mutex_lock(&memory->free_lists[i].lock);
        size_t collected = trp_free_lists_collect(&memory->free_lists[i], tick, bytes, list);
        pthread_mutex_unlock(&memory->free_lists[i].lock);
        bytes -= TRP_MIN(collected, bytes);
    }
}

/* Unlinks the blocks that have been unused since before `tick`. Call with the lock held. */
static trp_memory_block *collect(trp_memory *memory, uint64_t tick, bool *out_more)
{
    trp_memory_block *stale = NULL;
    for (trp_block_set *block_set = memory->block_sets; block_set; block_set = block_set->next) {
        if (!try_take(block_set)) {
            *out_more = true;
            continue;
        }
        if (!block_set->is_empty && block_set->idle_since < tick) {
            for (size_t i = 0; i < block_set->count; i++) {
                if (block_set->blocks[i]) {
                    block_set->blocks[i]->next = stale;
                    stale = block_set->blocks[i];
                    block_set->blocks[i] = NULL;
                }
            }
            block_set->is_empty = true;
        }
        *out_more |= !block_set->is_empty;
        let_go(block_set);
    }
    collect_cached(memory, tick, SIZE_MAX, &stale);
    *out_more |= cached_bytes(memory) > 0;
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

void trp_trim_pool(trp_memory *memory)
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

static trp_memory_block *take_from(trp_free_lists *lists, size_t least, size_t most)
{
    pthread_mutex_lock(&lists->lock);
    trp_memory_block *block = trp_free_lists_take(lists, least, most);
    pthread_mutex_unlock(&lists->lock);
    return block;
}

/* Before a new block: what is in use and what is cached stay within twice the recent peak of the
 * first, and within the limit if they can. */
static void make_room(trp_memory *memory, size_t capacity)
{
    trp_memory_block *unused = NULL;
    pthread_mutex_lock(&memory->lock);
    size_t cached = cached_bytes(memory), total = memory->allocated + capacity;
    size_t *peaks = memory->recent_peaks;
    peaks[0] = TRP_MAX(peaks[0], total - TRP_MIN(cached, total));
    size_t most = 2 * TRP_MAX(peaks[0], peaks[1]) + LEAST_CACHE;
    if (memory->limit && memory->reserved + memory->held + cached > memory->limit)
        unused = collect(memory, UINT64_MAX, &(bool){false});
    else if (total > most)
        collect_cached(memory, UINT64_MAX, total - most, &unused);
    pthread_mutex_unlock(&memory->lock);
    free_blocks(memory, unused);
}

void trp_count_allocated(trp_memory *memory, size_t bytes)
{
    size_t allocated = atomic_fetch_add(&memory->allocated, bytes) + bytes, peak = memory->peak;
    while (peak < allocated && !atomic_compare_exchange_weak(&memory->peak, &peak, allocated))
        continue;
}

/* A cached block may be up to `most` bytes, which spares the page faults of a new one. */
static trp_memory_block *take(trp_memory *memory, size_t size, size_t most)
{
    if (size > PTRDIFF_MAX / 4)
        return NULL;
    size_t capacity = trp_memory_capacity(size);
    bool is_small = capacity <= SMALL_BLOCK;
    trp_free_lists *lists =
        &memory->free_lists[is_small ? trp_home_worker(memory->runtime) : memory->workers];
    trp_memory_block *block = take_from(
        lists, capacity, is_small || memory->limit ? capacity : trp_memory_capacity(most));
    /* Work moves between workers, and its blocks follow. */
    for (size_t i = 0; !block && is_small && i < memory->workers; i++)
        if (memory->free_lists[i].bytes >= capacity &&
            (block = take_from(&memory->free_lists[i], capacity, capacity)))
            block->lists = lists;
    if (block)
        return block;

    make_room(memory, capacity);
    block = trp_alloc_bulk(memory->heap, sizeof *block + capacity);
    if (!block)
        return NULL;
    trp_runtime_retain(memory->runtime);
    *block = (trp_memory_block){.memory = memory, .lists = lists, .capacity = capacity};
    trp_count_allocated(memory, capacity);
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
    trp_memory_counters counters = {.cached = cached_bytes(memory),
                                    .peak_in_runs = memory->peak_reserved};
    for (trp_block_set *block_set = memory->block_sets; block_set; block_set = block_set->next) {
        if (!try_take(block_set))
            continue;
        for (size_t i = 0; i < block_set->count; i++)
            if (block_set->blocks[i] && !block_set->blocks[i]->discard)
                counters.cached += block_set->blocks[i]->capacity;
        let_go(block_set);
    }
    /* Blocks come and go meanwhile. */
    size_t allocated = memory->allocated;
    counters.live = allocated - TRP_MIN(counters.cached, allocated);
    counters.peak = memory->peak;
    pthread_mutex_unlock(&memory->lock);
    return counters;
}

/* The block is all that keeps the manager alive, so neither is touched once it is in a free list.
 */
static void cache_block(trp_free_lists *lists, trp_memory_block *block, bool as_scratch)
{
    trp_memory *memory = block->memory;
    block->idle_since = memory->tick;
    block->next = NULL;
    pthread_mutex_lock(&lists->lock);
    if (!lists->is_closed) {
        if (!as_scratch)
            trp_free_lists_put(lists, block);
        if (!as_scratch || !lists->scratch || lists->scratch->capacity < block->capacity)
            block = as_scratch ? trp_free_lists_swap_scratch(lists, block) : NULL;
        set_timer(memory);
    }
    pthread_mutex_unlock(&lists->lock);
    if (block)
        free_blocks(memory, block);
}

void trp_memory_give(trp_memory_block *block)
{
    if (block && block->discard) {
        block->discard(block);
    } else if (block && !trp_runtime_is_forked(block->memory->runtime)) {
        trp_trace_block_given(block);
        cache_block(block->lists, block, false);
    }
}

trp_memory_block *trp_memory_take_scratch(trp_memory *memory, size_t size)
{
    trp_free_lists *lists = &memory->free_lists[trp_home_worker(memory->runtime)];
    pthread_mutex_lock(&lists->lock);
    trp_memory_block *block = trp_free_lists_swap_scratch(lists, NULL);
    pthread_mutex_unlock(&lists->lock);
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
            cache_block(&memory->free_lists[i], block, true);
    }
}

void trp_memory_give_scratch(trp_memory_block *block)
{
    cache_block(&block->memory->free_lists[trp_home_worker(block->memory->runtime)], block, true);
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

static void give_all(trp_block_set *block_set)
{
    for (size_t i = 0; i < block_set->count; i++) {
        trp_memory_give(block_set->blocks[i]);
        block_set->blocks[i] = NULL;
    }
}

void trp_memory_register(trp_memory *memory, trp_block_set *block_set)
{
    block_set->is_empty = true;
    pthread_mutex_lock(&memory->lock);
    block_set->link = &memory->block_sets;
    if ((block_set->next = memory->block_sets))
        block_set->next->link = &block_set->next;
    memory->block_sets = block_set;
    pthread_mutex_unlock(&memory->lock);
}

void trp_memory_withdraw(trp_memory *memory, trp_block_set *block_set)
{
    pthread_mutex_lock(&memory->lock);
    if ((*block_set->link = block_set->next))
        block_set->next->link = block_set->link;
    pthread_mutex_unlock(&memory->lock);
    give_all(block_set);
}

void trp_memory_resume(trp_memory *memory, trp_block_set *block_set, bool keeps)
{
    if (!try_take(block_set)) {
        pthread_mutex_lock(&memory->lock);
        block_set->is_taken = true;
        pthread_mutex_unlock(&memory->lock);
    }
    /* From here on, the timer goes on until the set is empty. */
    set_timer(memory);
    if (!keeps)
        give_all(block_set);
}

void trp_memory_rest(trp_memory *memory, trp_block_set *block_set, bool keeps)
{
    if (!keeps)
        give_all(block_set);
    for (size_t i = 0; block_set->has_large && i < block_set->count; i++) {
        trp_memory_block *block = block_set->blocks[i];
        if (block && block->capacity > TRP_MOST_KEPT && !block->discard) {
            block_set->blocks[i] = NULL;
            trp_memory_give(block);
        }
    }
    atomic_store_explicit(&block_set->has_large, false, memory_order_relaxed);
    block_set->is_empty = !keeps;
    block_set->idle_since = memory->tick;
    let_go(block_set);
}
