/* Messages cut in order from blocks. A block counts those that have not been released, and the last
 * frees it. A list of free messages would cost the sender a cache miss for each. */
#include "base/heap.h"
#include "sched/embed.h"

#include <troupe/service.h>

#define BLOCK_BYTES ((size_t)16 << 10)

typedef struct block {
    _Alignas(max_align_t) atomic_size_t unreleased;
    trp_allocator allocator;
} block;

/* Before each message. */
typedef struct prefix {
    _Alignas(max_align_t) block *owner;
} prefix;

struct trp_message_pool {
    char gap[TRP_CACHE_LINE]; /* From the pools of other senders. */
    trp_allocator allocator;
    size_t stride, left;
    block *current;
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
    (*out)->stride = (2 + (size - 1) / sizeof(prefix)) * sizeof(prefix);
    return TRP_OK;
}

static void drop(block *owner, size_t messages)
{
    if (atomic_fetch_sub(&owner->unreleased, messages) > messages)
        return;
    trp_allocator allocator = owner->allocator;
    trp_free(&allocator, owner);
}

static void release(trp_message *message)
{
    drop(((prefix *)message - 1)->owner, 1);
}

trp_message *trp_message_pool_take(trp_message_pool *pool)
{
    if (!pool->left) {
        size_t count = BLOCK_BYTES / pool->stride + 1;
        pool->current = trp_alloc_aligned(&pool->allocator, sizeof(block) + count * pool->stride,
                                          _Alignof(block));
        if (!pool->current)
            return NULL;
        *pool->current = (block){count, pool->allocator};
        pool->next = (char *)(pool->current + 1);
        pool->left = count;
    }
    prefix *own = (prefix *)pool->next;
    own->owner = pool->current;
    pool->next += pool->stride;
    pool->left--;
    trp_message *message = (trp_message *)(own + 1);
    *message = (trp_message){release};
    return message;
}

void trp_message_pool_destroy(trp_message_pool *pool)
{
    if (!pool)
        return;
    if (pool->left)
        drop(pool->current, pool->left);
    trp_allocator allocator = pool->allocator;
    trp_free(&allocator, pool);
}
