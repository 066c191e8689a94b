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

#define TRP_ENCODED_PARTS 3 /* Codes, scales and zero points. */

typedef struct trp_weight {
    struct trp_weights *store;
    struct trp_weight *next;
    size_t size;
    trp_literal *literal;
    void *copy;     /* Its own allocation: a folded result, or a literal that had to be read. */
    void *new_home; /* Where its literal goes when the compilation is finished. */
    bool kept;      /* A plan points at its elements. */
    bool is_stale;  /* It is kept, but `copy` has not been computed yet. */
    struct trp_weight *wide; /* If it is another weight in 16 bits, that one. */
    uint32_t magnitude;      /* One more than the bits of the largest f32, or 0 if not known. */
    const trp_encoding *encoding;            /* NULL if its elements are plain. */
    trp_literal *sources[TRP_ENCODED_PARTS]; /* Packing it counts as packing these. */

    /* During one compilation, a large constant is in memory only while it is being used. */
    void (*compute)(void *context); /* Fills `copy`; NULL unless it is folded. */
    void *context;
    int depth; /* Of the computations that this one sets off. */
    int loads, pins;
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
    trp_weight *last_packed; /* Still in memory, for the next form of it. */
    TRP_LIST(trp_literal *) held;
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

/* False if its elements were dropped. */
bool trp_weight_has_elements(const trp_weight *weight);
/* Aligned, and valid until the weight is unloaded or the store is settled. Raises if they were
 * dropped. */
const void *trp_weight_borrow(trp_weight *weight);
/* Some of its bytes, perhaps in `room`. It does not load the rest of a file. */
const void *trp_weight_read(trp_weight *weight, size_t start, size_t size, void *room);
/* Frees the elements of a large weight that is not pinned, if they can be had again. */
void trp_weight_unload(trp_weight *weight);
/* Of f32 elements. NaN if one is, or they were dropped. */
float trp_weight_magnitude(trp_weight *weight);
/* Aligned, and valid from when the compilation is finished until it is released. */
const void *trp_weight_keep(trp_weight *weight);
/* Its address in a device's own memory. It is uploaded once, and freed with its store. */
void *trp_weight_upload(trp_weight *weight, const trp_device *device);
/* The compiler has read some of its elements as numbers, and so will each variant. */
void trp_weight_note_peek(trp_weight *weight);
/* Room for the elements of a weight that has none. */
void *trp_weight_allocate(trp_weight *weight);
void trp_weight_drop(trp_weight *weight);

/* Fills in what the plan points at. It comes last, so that these and a weight that is being packed
 * do not add up. */
void trp_weights_finish(trp_weights *store);
/* Ends a compilation, even one that failed: drops the large constants that no plan points at. */
void trp_weights_settle(trp_weights *store);

/* Ends loading: copies the literals that a variant may need, and forgets the others. */
void trp_weights_detach(trp_weights *store, trp_source *source, bool keep_large);

/* What a plugin is opened with: it packs a constant into the store of its weight. */
trp_host trp_weights_host(const trp_allocator *heap);
