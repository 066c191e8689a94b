/* Arrays, and the stores that hold their elements. An array is a strided view of a store. */
#pragma once

#include "actors/memory/memory.h"
#include "tensor/strides.h"

#include <stdatomic.h>
#include <troupe/eager.h>

#define TRP_MAX_DEFERRED_INPUTS 3
/* Handing less work than this to another core costs more than doing it. */
#define TRP_TINY_BYTES ((size_t)32 << 10)

typedef struct trp_eager trp_eager;
typedef struct trp_sized_op trp_sized_op;

typedef struct trp_array_layout {
    trp_dtype dtype;
    int32_t rank;
    int64_t dims[TRP_MAX_RANK], strides[TRP_MAX_RANK];
} trp_array_layout;

/* A store's elements from `offset` on. Their layout is known from elsewhere. */
typedef struct trp_store_ref {
    struct trp_store *store;
    int64_t offset;
} trp_store_ref;

/* Elements that arrays share. */
typedef struct trp_store {
    atomic_size_t references;
    /* It has its elements and has not failed, and no write is queued. Read without the lock. */
    atomic_bool is_ready;
    char *data; /* NULL until its first writer starts. */
    size_t size;
    trp_error *failure;
    trp_memory_block *block;
    void (*release)(void *owner); /* For memory that came from outside. */
    void *owner;
    bool is_external;

    /* Counts of the tasks that were queued on it, and of those that have ended: see stream.c. */
    uint64_t uses, uses_done, writes, writes_done;

    /* While it is deferred: the call that would compute it. */
    const trp_sized_op *op;
    trp_store_ref inputs[TRP_MAX_DEFERRED_INPUTS];
    const trp_stream *stream;
    size_t deferred_calls; /* Its own, and those that its inputs need. */
    bool was_fused;        /* Into another call, so a second reader has it stored instead. */
    struct trp_store *next, **link; /* In the list of deferred, released or spare stores. */

    size_t deferred_readers;
    _Alignas(16) char small[64]; /* Holds the elements, if they fit. */
} trp_store;

struct trp_array {
    trp_eager *eager;
    atomic_size_t references;
    enum {
        TRP_ARRAY_TENSOR,
        TRP_ARRAY_SCALAR,
        TRP_ARRAY_LIST
    } kind;
    trp_store_ref ref;
    trp_array *older; /* In its scope, or among the spares. */
    trp_array_layout layout;
};

static inline bool trp_store_is_ready(const trp_store *store)
{
    return atomic_load_explicit(&store->is_ready, memory_order_acquire);
}

static inline void trp_set_store_ready(trp_store *store, bool is_ready)
{
    atomic_store_explicit(&store->is_ready, is_ready, memory_order_release);
}

static inline bool trp_may_overlap(const trp_store *a, const trp_store *b)
{
    uintptr_t p = (uintptr_t)a->data, q = (uintptr_t)b->data;
    return a == b ||
           ((a->is_external || b->is_external) && p && q && p < q + b->size && q < p + a->size);
}

static inline bool trp_same_layout(const trp_array_layout *a, const trp_array_layout *b)
{
    bool same = a->dtype == b->dtype && a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = a->dims[axis] == b->dims[axis] && a->strides[axis] == b->strides[axis];
    return same;
}

static inline char *trp_first_element(const trp_array *array)
{
    return array->ref.store->data +
           array->ref.offset * (int64_t)trp_dtype_size(array->layout.dtype);
}

/* These need no lock. `own` is the calling thread's stream, whose spares they use, or NULL */

/* Both have one reference; NULL if memory ran out. The array takes that of `ref`, even then. */
trp_store *trp_new_store(trp_stream *stream, size_t size);
trp_array *trp_new_array(trp_stream *stream, trp_store_ref ref, const trp_array_layout *layout);
/* The arrays for an op's outputs, each new or a view of `viewed`. False if memory ran out. */
bool trp_make_results(trp_stream *stream, const trp_sized_op *op, trp_store_ref viewed,
                      trp_array **outputs);
bool trp_allocate_store(trp_eager *eager, trp_stream *own, trp_store *store);
void trp_drop_store(trp_eager *eager, trp_stream *own, trp_store *store);
void trp_drop_array(trp_stream *own, trp_array *array);
void trp_drop_spares(trp_stream *stream);
trp_array *trp_failed_array(trp_stream *stream, const trp_error *error);
/* Gives the reference to the stream's scope. NULL stands for running out of memory. */
trp_array *trp_add_to_scope(trp_stream *stream, trp_array *array);
bool trp_is_row_major(const trp_array_layout *layout);

/* These need the lock, unless no other thread can reach the store yet. */

void trp_fail_store(trp_eager *eager, trp_store *store, const trp_error *error);
void trp_defer_call(trp_stream *stream, trp_store *store, const trp_sized_op *op,
                    const trp_store_ref *inputs);
void trp_end_deferral(trp_eager *eager, trp_store *store);
