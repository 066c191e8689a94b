/* Messages cut in order from blocks. A block counts those that have not been released, and the last
 * frees it. A list of free messages would cost the sender a cache miss for each. */
#include "base/heap.h"
#include "sched/scheduler.h"

#include <troupe/service.h>

#define MIN_BLOCK_BYTES ((size_t)16 << 10)
/* A huge page. */
#define MAX_BLOCK_BYTES ((size_t)2 << 20)
/* Blocks of that size that a pool keeps for reuse: the kernel must zero each new one. */
#define SPARES 4
#define ALIGNMENT _Alignof(max_align_t)

typedef struct trp_message_block {
    atomic_size_t references; /* Its messages, and the pool's while this is its current block. */
    trp_message_pool *pool;
    size_t bytes;
} block;

/* Before each message. */
typedef struct prefix {
    block *owner;
} prefix;

struct trp_message_pool {
    char gap[TRP_CACHE_LINE]; /* From the pools of other senders. */
    trp_allocator allocator;
    atomic_size_t references; /* Its owner, and each block but the spares. */
    _Atomic(block *) spares[SPARES];
    size_t stride, block_bytes;
    block *current;
    size_t count, left; /* Of messages in it. */
    char *next;
};

trp_status trp_message_pool_create(trp_runtime *runtime, size_t size, trp_message_pool **out)
{
    *out = NULL;
    if (size < sizeof(trp_message) || size > UINT32_MAX)
        return TRP_ERR_ARGUMENT;
    trp_status status = trp_check_usable(runtime, NULL);
    if (status != TRP_OK)
        return status;
    const trp_allocator *allocator = trp_runtime_allocator(runtime);
    if (!(*out = trp_calloc(allocator, 1, sizeof **out)))
        return TRP_ERR_NOMEM;
    (*out)->allocator = *allocator;
    (*out)->stride = trp_align_up(size + sizeof(prefix), ALIGNMENT);
    (*out)->references = 1;
    (*out)->block_bytes = MIN_BLOCK_BYTES;
    return TRP_OK;
}

static block *take_spare(trp_message_pool *pool)
{
    block *spare = NULL;
    for (size_t i = 0; i < SPARES && !spare; i++)
        spare = atomic_exchange(&pool->spares[i], NULL);
    return spare;
}

static void free_spares(trp_message_pool *pool)
{
    for (block *spare; (spare = take_spare(pool));)
        trp_free(&pool->allocator, spare);
}

static void drop_pool(trp_message_pool *pool)
{
    if (atomic_fetch_sub(&pool->references, 1) > 1)
        return;
    free_spares(pool);
    trp_allocator allocator = pool->allocator;
    trp_free(&allocator, pool);
}

static void drop(block *owner, size_t references)
{
    if (atomic_fetch_sub(&owner->references, references) > references)
        return;
    trp_message_pool *pool = owner->pool;
    for (size_t i = 0; i < SPARES && owner && owner->bytes == MAX_BLOCK_BYTES; i++)
        owner = atomic_exchange(&pool->spares[i], owner);
    trp_free(&pool->allocator, owner);
    drop_pool(pool);
}

void trp_flush_releases(trp_worker *worker)
{
    block *owner = worker->released.block;
    worker->released.block = NULL;
    if (owner)
        drop(owner, worker->released.count);
}

/* Only its own runtime's allocator is sure to outlast a worker. */
static bool may_free_later(const trp_worker *worker, const block *owner)
{
    return worker && worker->runtime->allocator.release == owner->pool->allocator.release &&
           worker->runtime->allocator.context == owner->pool->allocator.context;
}

/* A worker counts a run of messages from one block, and drops them with one atomic operation. */
static void release(trp_message *message)
{
    block *owner = ((prefix *)message - 1)->owner;
    trp_worker *worker = trp_thread_worker;
    if (worker && worker->released.block == owner) {
        worker->released.count++;
    } else if (may_free_later(worker, owner)) {
        trp_flush_releases(worker);
        worker->released.block = owner;
        worker->released.count = 1;
    } else {
        drop(owner, 1);
    }
}

/* Blocks are sized by how many messages are out. When a sender outruns its receiver, the page
 * faults of small blocks would cost more than the sends. */
static void retire_block(trp_message_pool *pool)
{
    size_t out = atomic_load_explicit(&pool->current->references, memory_order_relaxed) - 1;
    if (out > pool->count / 2)
        pool->block_bytes = TRP_MIN(2 * pool->block_bytes, MAX_BLOCK_BYTES);
    else if (out < pool->count / 8)
        pool->block_bytes = TRP_MAX(pool->block_bytes / 2, MIN_BLOCK_BYTES);
    drop(pool->current, 1);
}

__attribute__((noinline)) static bool replace_block(trp_message_pool *pool)
{
    if (pool->current)
        retire_block(pool);
    size_t offset = trp_align_up(sizeof(block) + sizeof(prefix), ALIGNMENT);
    size_t bytes = TRP_MAX(pool->block_bytes, offset + pool->stride);
    if (bytes < MAX_BLOCK_BYTES)
        free_spares(pool);
    pool->current = bytes == MAX_BLOCK_BYTES ? take_spare(pool) : NULL;
    if (!pool->current && !(pool->current = trp_alloc_bulk(&pool->allocator, bytes))) {
        pool->block_bytes = MIN_BLOCK_BYTES;
        return false;
    }
    pool->left = pool->count = (bytes - offset) / pool->stride;
    *pool->current = (block){pool->count + 1, pool, bytes};
    atomic_fetch_add(&pool->references, 1);
    pool->next = (char *)pool->current + offset;
    return true;
}

trp_message *trp_message_pool_take(trp_message_pool *pool)
{
    if (!pool->left && !replace_block(pool))
        return NULL;
    trp_message *message = (trp_message *)pool->next;
    ((prefix *)message - 1)->owner = pool->current;
    pool->next += pool->stride;
    pool->left--;
    *message = (trp_message){release};
    return message;
}

void trp_message_pool_destroy(trp_message_pool *pool)
{
    if (!pool)
        return;
    if (pool->current)
        drop(pool->current, pool->left + 1);
    drop_pool(pool);
}
