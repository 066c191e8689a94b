/* The state that the memory manager's files share. */
#pragma once

#include "actors/memory/free_lists.h"
#include "sched/embed.h"

struct trp_memory {
    trp_runtime *runtime;
    const trp_allocator *heap;
    trp_actor self;
    atomic_size_t limit;
    _Atomic uint64_t tick;
    atomic_bool timer_is_set;
    atomic_size_t expected_scratch; /* What every worker has been given. */
    size_t workers;

    _Alignas(TRP_CACHE_LINE) pthread_mutex_t lock; /* It comes before that of free lists. */
    size_t reserved, peak_reserved;
    atomic_size_t allocated, peak;
    atomic_size_t held;     /* By states. */
    size_t recent_peaks[2]; /* Of the bytes in use: in this tick, and the one before. */
    size_t handler_claims;  /* Those that have been granted. */
    bool admission_is_due, poll_is_due;
    trp_block_set *block_sets;
    trp_claim *waiting;
    trp_notice timer, poll;
    trp_message admit;
    trp_free_lists free_lists[]; /* One for each worker, then one for large blocks. */
};

/* ---- pool.c ---- */

/* Frees the blocks that have not been used since the call before. */
void trp_trim_pool(trp_memory *memory);

void trp_count_allocated(trp_memory *memory, size_t bytes);

/* ---- budget.c ---- */

/* Grants the waiting claims that now fit, and ends those that give up. */
void trp_admit_claims(trp_memory *memory, const trp_message *cause);
