/* Stores of constants and their packed forms.
 *
 * A model's store holds what derives from its large literals, and serves every variant of its
 * plan. Each plan has another for the rest. While a store is in use, its region's parent is the
 * compiler's. */
#pragma once

#include "backend/registry.h"
#include "base/map.h"
#include "graph/source.h"

/* A constant at least this large is dropped after loading if only its packed form is used. */
#define TRP_LARGE_WEIGHT ((size_t)64 << 10)

typedef struct trp_weight {
    struct trp_weights *store;
    struct trp_weight *next;
    size_t size;
    trp_literal *literal;
    void *copy;     /* Its own allocation: a folded result, or a literal that had to be aligned. */
    void *new_home; /* Where its literal goes when the store is settled. */
    bool kept;      /* A plan points at its elements. */
} trp_weight;

typedef struct trp_weights {
    trp_region region;
    const trp_thread_pool *pool;
    const trp_device *packer; /* The device that is preparing one of a plan's kernels. */
    size_t slab_size;         /* Large blocks are cut from slabs, so that they share huge pages. */
    char *slab_next, *slab_end;
    trp_map by_key, packed;
    trp_map streams; /* Of random numbers: where each has got to. */
    trp_weight *newest;
    size_t held_bytes;
    size_t settled_entries, growths; /* How many compilations have added entries. */
    struct trp_weights *overflow;    /* If set, it takes what this store does not hold yet. */
} trp_weights;

/* Begins a compilation. Callers' inputs can ask for new variants without end, so after some have
 * added to the model's store, the others add only to their own, which goes when they do. */
void trp_weights_begin(trp_weights *model_store, trp_weights *plan_store);

void trp_weights_release(trp_weights *store);

/* Added with no elements if absent. Equal keys must mean equal elements. */
trp_weight *trp_weights_find(trp_weights *store, const trp_key *key, size_t size);

/* Perhaps unaligned; NULL if they were dropped. */
const void *trp_weight_elements(const trp_weight *weight);
/* Aligned, and valid until the store is settled. Raises if they were dropped. */
const void *trp_weight_borrow(trp_weight *weight);
/* Aligned, and valid from when the store is settled until it is released. */
const void *trp_weight_keep(trp_weight *weight);
/* Its address in a device's own memory. It is uploaded once, and freed with its store. */
void *trp_weight_upload(trp_weight *weight, const trp_device *device);
/* The compiler has read some of its elements as numbers, and so will each variant. */
void trp_weight_note_peek(trp_weight *weight);
/* Room for the elements of a weight that has none. */
void *trp_weight_allocate(trp_weight *weight);
void trp_weight_drop(trp_weight *weight);

/* Ends a compilation: copies what plans point at, and drops large results that none does. */
void trp_weights_settle(trp_weights *store);

/* Ends loading: copies the borrowed literals that a variant may need, and forgets the others. */
void trp_weights_detach(trp_weights *store, trp_source *source, bool keep_large);

/* trp_host.pack. */
trp_status trp_weights_pack(const trp_operand *constant, uint64_t form, size_t size,
                            trp_pack_fn *fill, void *context, const void **out_packed,
                            trp_error *error);
