/* The state of a stream, and what all streams of a runtime share.
 *
 * One lock guards all that is shared, and launches run outside it. Making and dropping arrays needs
 * no lock, nor does a view or a tiny call that is in the stream's inline cache. */
#pragma once

#include "actors/eager/array.h"
#include "actors/run/frame.h"

#define TRP_INLINE_CACHE_BITS 7
#define TRP_SPARE_BLOCKS 8

typedef struct trp_op_cache trp_op_cache;

struct trp_eager {
    trp_engine *engine;
    trp_group group;      /* Of the streams and their frames. */
    pthread_mutex_t lock; /* Recursive, as arrays are dropped both with it and without. */
    size_t lock_depth;
    trp_store *released; /* Whose memory goes back to its owner once the lock is free. */
    trp_op_cache *cache;
    trp_store *deferred;
    trp_stream *blocked; /* Those whose first task waits for another stream. */
    trp_actor deleter;   /* Calls the deleters of DLPack tensors. */
    /* Streams with tasks that have not been woken, and the actor that will wake them shortly. */
    trp_stream *delayed;
    trp_actor starter;
    trp_notice start;
    bool start_is_due;
    /* What a call gives when there is no memory for an array of its own. */
    trp_array no_memory;
    trp_store no_memory_store;
    trp_error no_memory_error;
};

typedef struct trp_inline_entry {
    const trp_sized_op *op;
    trp_frame *frame; /* NULL for a view. */
} trp_inline_entry;

struct trp_stream {
    /* These are for the stream's own thread. */
    trp_eager *eager;
    const trp_device *cpu, *device;
    trp_array *newest;
    size_t array_count;
    trp_dtype precision;
    trp_store *spare_stores;
    trp_array *spare_arrays;
    trp_memory_block *spare_blocks[TRP_SPARE_BLOCKS];
    size_t spare_store_count, spare_array_count, spare_block_count;
    trp_op_cache *cache; /* A reference, which keeps its last op and inline cache alive. */
    trp_inline_entry inline_cache[(1 << TRP_INLINE_CACHE_BITS) + 1]; /* The last is for a new op. */

    /* These need the lock. */
    trp_actor actor;
    trp_message wake;
    struct trp_stream_task *first, **end;
    atomic_size_t task_count;
    bool is_woken, is_running, is_blocked, is_delayed;
    trp_stream *next_blocked, *next_delayed;
    trp_error failure; /* The first since trp_stream_wait. */
};

void trp_lock_eager(trp_eager *eager);
/* The outermost unlock gives the memory of the released stores back to its owners. */
void trp_unlock_eager(trp_eager *eager);
/* For the runtime's own handlers. */
void trp_unlock_eager_in_handler(trp_eager *eager);
