/* The memory manager: a pool of blocks, and the budget that runs share.
 *
 * Taking and giving are direct calls. Its actor admits the runs that had to wait, and returns
 * blocks that lie unused to the system. */
#pragma once

#include "tensor/tensor.h"

#include <stdatomic.h>
#include <troupe/serve.h>

typedef struct trp_memory trp_memory;

static inline size_t trp_tensor_bytes(const trp_tensor *tensor)
{
    return tensor->count * trp_dtype_size(tensor->dtype);
}

typedef struct trp_memory_block {
    trp_memory *memory;
    struct trp_free_lists *lists; /* Where it goes back to, whoever gives it. */
    struct trp_memory_block *next;
    size_t capacity;
    uint64_t idle_since; /* In ticks of the trimming timer. */
    /* Set if it stands for a device's memory, which is freed this way and never pooled. */
    void (*discard)(struct trp_memory_block *block);
    bool is_mapped; /* See trp_memory_map. */
    /* While states have it: how many more than one, and what it counts for against the limit. */
    atomic_int sharers;
    size_t held;
    /* While a trace counts it as in use: its runtime, which recording, and its number there. */
    trp_runtime *traced_by;
    uint32_t recording, traced;
    trp_tensor tensor; /* See trp_block_as_tensor. */
    _Alignas(TRP_CACHE_LINE) char data[];
} trp_memory_block;

TRP_MUST_USE trp_status trp_memory_create(trp_runtime *runtime, trp_memory **out);
/* Once its actor has stopped with the runtime, and every block has been given back. */
void trp_memory_destroy(trp_memory *memory);

/* The least capacity of the block that a request for `size` bytes gets. Under a limit it is exact.
 */
size_t trp_memory_capacity(size_t size);
/* NULL if the allocator refuses. A block retains the runtime. */
trp_memory_block *trp_memory_take(trp_memory *memory, size_t size);
/* Likewise, for a block that comes back soon, and so may be of any larger size. */
trp_memory_block *trp_memory_borrow(trp_memory *memory, size_t size);
trp_memory_counters trp_memory_read(trp_memory *memory);
/* Accepts NULL. */
void trp_memory_give(trp_memory_block *block);
/* Likewise, for the block that the calling worker keeps for its tiles. */
trp_memory_block *trp_memory_take_scratch(trp_memory *memory, size_t size);
void trp_memory_give_scratch(trp_memory_block *block);
/* Gives every worker scratch of this size now, so that one that helps later need not allocate. */
void trp_memory_expect_scratch(trp_memory *memory, size_t size);
/* Whether a block of this size that will grow is better mapped. Never with a user's allocator. */
bool trp_memory_would_map(const trp_memory *memory, size_t size);
/* A mapped block: a new one, or `old` made larger with no copy, though it may move. NULL if the
 * system refuses, which leaves `old` as it was. */
trp_memory_block *trp_memory_map(trp_memory *memory, trp_memory_block *old, size_t capacity);
/* In place of trp_memory_give. */
void trp_memory_unmap(trp_memory_block *block);
/* Frees every block that is not in use. False if there was none. */
bool trp_memory_reclaim(trp_memory *memory);
/* A tensor of the block's data. Releasing it gives the block back. */
trp_tensor *trp_block_as_tensor(trp_memory_block *block, trp_dtype dtype, size_t rank,
                                const int64_t *dims, size_t count);

/* Both do nothing unless a trace is being recorded. `run` is the taker's number there. */
void trp_trace_block_taken(trp_runtime *runtime, trp_memory_block *block, const char *taker,
                           uint32_t run, uint64_t now);
void trp_trace_block_given(trp_memory_block *block);

/* Frames outnumber the runs in flight, so larger blocks go back to the pool after each run. */
#define TRP_MOST_KEPT ((size_t)256 << 10)

/* A frame's blocks. It keeps the small ones between runs, until the manager wants them back. */
typedef struct trp_block_set {
    trp_memory_block **blocks;
    size_t count;
    atomic_bool has_large; /* It has taken one above TRP_MOST_KEPT. */
    /* The manager's. */
    atomic_bool is_taken; /* By a run; or by the manager, which then has its lock. */
    bool is_empty;
    uint64_t idle_since;
    struct trp_block_set *next, **link;
} trp_block_set;

void trp_memory_register(trp_memory *memory, trp_block_set *block_set);
void trp_memory_withdraw(trp_memory *memory, trp_block_set *block_set);
/* The blocks are their holder's between these two calls. Unless `keeps`, they go back at once. */
void trp_memory_resume(trp_memory *memory, trp_block_set *block_set, bool keeps);
void trp_memory_rest(trp_memory *memory, trp_block_set *block_set, bool keeps);

/* A run's share of the budget. No run waits while it holds one, so there is no deadlock. */
typedef struct trp_claim {
    size_t reserved, used;
    uint64_t waiting_since; /* 0 if it was granted at once. */
    bool counted;           /* There was a limit when it began. */
    bool urgent;
    /* A handler waits for it. Any number of them may, so as many are granted as there are workers.
     */
    bool is_for_handler;
    void (*granted)(struct trp_claim *claim);
    /* Asked now and then while it waits. If true, it is granted nothing, so that it can end. */
    bool (*gives_up)(struct trp_claim *claim);
    struct trp_claim *next;
} trp_claim;

void trp_memory_set_limit(trp_memory *memory, size_t bytes);

/* What states hold between runs leaves that much less of the limit for runs. */
void trp_memory_set_held(trp_memory *memory, trp_memory_block *block, size_t bytes);
/* TRP_ERR_NOMEM if a run could not have so many bytes even alone. */
TRP_MUST_USE trp_status trp_memory_check_limit(const trp_memory *memory, size_t bytes,
                                               trp_error *error);

/* Reserves `bytes`, or the whole limit if that is less, and calls claim->granted: at once if there
 * is room, else from the manager's actor: urgent claims first, then in order of asking. */
void trp_memory_claim(trp_memory *memory, trp_claim *claim, size_t bytes);
/* Counts more bytes as used, growing the reservation if it can.
 *
 * Errors: TRP_ERR_FULL (others hold the room: end the claim, and ask again for at least `used`),
 *         TRP_ERR_NOMEM (`used` is above the limit). */
TRP_MUST_USE trp_status trp_memory_charge(trp_memory *memory, trp_claim *claim, size_t bytes,
                                          trp_error *error);
void trp_memory_end_claim(trp_memory *memory, trp_claim *claim);
