#include "graph/weights.h"

#include "graph/literal.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#define COPY_TILE ((size_t)2 << 20)
#define MOST_GROWTHS 16
/* A weight that has been loaded this often stays, or many small uses would each load it. */
#define MOST_LOADS 4

void trp_weights_begin(trp_weights *model_store, trp_weights *plan_store)
{
    model_store->region.parent = plan_store->region.parent;
    model_store->overflow = model_store->growths < MOST_GROWTHS ? NULL : plan_store;
}

void trp_weights_release(trp_weights *store)
{
    for (trp_weight *weight = store->newest; weight; weight = weight->next)
        trp_weight_drop(weight);
    TRP_EACH (literal, store->held)
        trp_free(store->region.heap, (void *)(*literal)->data);
    trp_region_release(&store->region);
}

trp_weight *trp_weights_find(trp_weights *store, const trp_key *key, size_t size)
{
    if (store->overflow && !trp_map_get(&store->by_key, key->bytes, key->size))
        store = store->overflow;
    void **slot = trp_map_slot(&store->region, &store->by_key, key->bytes, key->size);
    if (!*slot) {
        trp_weight *weight = TRP_NEW(&store->region, trp_weight);
        *weight = (trp_weight){.store = store, .next = store->newest, .size = size};
        *slot = store->newest = weight;
    }
    return *slot;
}

static void *reserve(trp_weights *store, size_t size)
{
    size = trp_align_up(size, TRP_CACHE_LINE);
    char *block;
    if (size >= store->slab_size) {
        block = trp_region_alloc_bulk(&store->region, size);
    } else {
        if (!store->slab_next || size > (size_t)(store->slab_end - store->slab_next)) {
            /* Layers repeat their sizes, so a multiple of this one is likely to be filled. */
            const size_t unit = TRP_MAX(size, 1);
            const size_t slab = (store->slab_size + unit - 1) / unit * unit;
            store->slab_next = trp_region_alloc_bulk(&store->region, slab);
            store->slab_end = store->slab_next + slab;
        }
        block = store->slab_next;
        store->slab_next += size;
    }
    store->held_bytes += size;
    return block;
}

typedef struct copy_job {
    const trp_literal *from;
    char *to;
    atomic_bool has_failed;
    trp_error error;
} copy_job;

static void copy_tile(void *context, size_t tile, size_t worker)
{
    (void)worker;
    copy_job *job = context;
    const trp_literal *from = job->from;
    size_t start = tile * COPY_TILE, size = TRP_MIN(COPY_TILE, from->size - start);
    trp_error error;
    if (trp_read_literal(from, start, size, job->to + start, &error) != TRP_OK &&
        !atomic_exchange(&job->has_failed, true))
        job->error = error;
}

static void copy_literal(trp_weights *store, const trp_literal *literal, void *to)
{
    copy_job job = {literal, to};
    size_t tiles = (literal->size + COPY_TILE - 1) / COPY_TILE;
    store->pool->parallel_for(store->pool->runtime, tiles, copy_tile, &job);
    if (job.has_failed)
        trp_raise(&store->region, job.error.status, "%s", job.error.message);
}

static void own_literal(trp_weights *store, trp_literal *literal, void *home)
{
    copy_literal(store, literal, home);
    literal->data = home;
    literal->home = TRP_LITERAL_OWNED;
}

static bool can_load(const trp_weight *weight)
{
    return weight->compute || (weight->literal && weight->literal->home != TRP_LITERAL_DROPPED);
}

bool trp_weight_has_elements(const trp_weight *weight)
{
    return weight->copy || can_load(weight);
}

static void require_elements(const trp_weight *weight)
{
    if (!trp_weight_has_elements(weight))
        trp_raise(&weight->store->region, TRP_ERR_UNSUPPORTED,
                  "these input sizes need a weight in a form that was not kept at load");
}

static bool is_in_place(const trp_literal *literal)
{
    return literal && literal->data &&
           (uintptr_t)literal->data % trp_dtype_size(literal->dtype) == 0;
}

void *trp_weight_allocate(trp_weight *weight)
{
    weight->copy = trp_alloc_bulk(weight->store->region.heap, weight->size);
    if (!weight->copy)
        trp_raise(&weight->store->region, TRP_ERR_NOMEM, "out of memory for a %zu-byte constant",
                  weight->size);
    return weight->copy;
}

void trp_weight_drop(trp_weight *weight)
{
    trp_free(weight->store->region.heap, weight->copy);
    weight->copy = NULL;
}

const void *trp_weight_borrow(trp_weight *weight)
{
    require_elements(weight);
    if (weight->copy && !weight->is_stale)
        return weight->copy;
    if (is_in_place(weight->literal))
        return weight->literal->data;
    if (!weight->copy)
        trp_weight_allocate(weight);
    weight->loads++;
    weight->is_stale = true;
    if (weight->literal)
        copy_literal(weight->store, weight->literal, weight->copy);
    else
        weight->compute(weight->context);
    weight->is_stale = false;
    return weight->copy;
}

const void *trp_weight_read(trp_weight *weight, size_t start, size_t size, void *room)
{
    const trp_literal *literal = weight->literal;
    if (weight->copy || !literal || literal->home == TRP_LITERAL_DROPPED || is_in_place(literal))
        return (const char *)trp_weight_borrow(weight) + start;
    trp_error error;
    trp_raise_on_error(&weight->store->region, trp_read_literal(literal, start, size, room, &error),
                       &error);
    return room;
}

void trp_weight_unload(trp_weight *weight)
{
    if (!weight->kept && !weight->pins && weight->size >= TRP_LARGE_WEIGHT && can_load(weight) &&
        weight->loads < MOST_LOADS)
        trp_weight_drop(weight);
}

float trp_weight_magnitude(trp_weight *weight)
{
    if (!weight->magnitude && !trp_weight_has_elements(weight))
        return NAN;
    int32_t room[8192], most = 0;
    for (size_t start = 0; !weight->magnitude && start < weight->size; start += sizeof room) {
        size_t size = TRP_MIN(sizeof room, weight->size - start);
        const int32_t *bits = trp_weight_read(weight, start, size, room);
        for (size_t i = 0; i < size / sizeof *bits; i++)
            most = TRP_MAX(most, bits[i] & INT32_MAX);
    }
    trp_weight_unload(weight);
    if (!weight->magnitude)
        weight->magnitude = (uint32_t)most + 1;
    float magnitude;
    memcpy(&magnitude, &(uint32_t){weight->magnitude - 1}, sizeof magnitude);
    return magnitude;
}

const void *trp_weight_keep(trp_weight *weight)
{
    require_elements(weight);
    trp_literal *literal = weight->literal;
    if (!literal && !weight->copy) {
        trp_weight_allocate(weight);
        weight->is_stale = true;
    }
    if (weight->copy && !weight->kept && !weight->new_home)
        weight->store->held_bytes += weight->size;
    weight->kept = true;
    if (literal)
        literal->is_plain_weight = false;
    if (weight->new_home || weight->copy)
        return weight->new_home ? weight->new_home : weight->copy;
    if (literal->home != TRP_LITERAL_BORROWED && is_in_place(literal))
        return literal->data;
    return weight->new_home = reserve(weight->store, literal->size);
}

void trp_weight_note_peek(trp_weight *weight)
{
    if (weight->size >= TRP_LARGE_WEIGHT)
        trp_weight_keep(weight);
}

static void unload_last_packed(trp_weights *store)
{
    if (store->last_packed)
        trp_weight_unload(store->last_packed);
    store->last_packed = NULL;
}

void trp_weights_finish(trp_weights *store)
{
    unload_last_packed(store);
    for (trp_weight *weight = store->newest; weight; weight = weight->next) {
        if (weight->new_home) {
            own_literal(store, weight->literal, weight->new_home);
            weight->new_home = NULL;
            trp_weight_drop(weight);
        } else if (weight->is_stale) {
            trp_weight_borrow(weight);
        }
    }
}

static bool is_spent(const trp_literal *literal)
{
    return literal->is_plain_weight && literal->is_packed;
}

void trp_weights_settle(trp_weights *store)
{
    size_t entries = store->by_key.count + store->packed.count;
    store->growths += entries > store->settled_entries;
    store->settled_entries = entries;
    store->overflow = NULL;
    store->last_packed = NULL;
    for (trp_weight *weight = store->newest; weight; weight = weight->next) {
        /* Only a compilation that failed leaves one stale. */
        if (weight->is_stale || (!weight->kept && weight->size >= TRP_LARGE_WEIGHT))
            trp_weight_drop(weight);
        weight->kept &= !weight->is_stale;
        weight->is_stale = false;
        weight->compute = NULL;
        weight->depth = weight->loads = weight->pins = 0;
    }
    TRP_EACH (each, store->held) {
        if (is_spent(*each)) {
            trp_free(store->region.heap, (void *)(*each)->data);
            (*each)->data = NULL;
            (*each)->home = TRP_LITERAL_DROPPED;
        }
    }
}

static void hold_literal(trp_weights *store, trp_literal *literal)
{
    const trp_literal original = *literal;
    literal->data = NULL;
    TRP_PUSH(&store->region, store->held, literal);
    literal->data = trp_weight_allocate(&(trp_weight){store, .size = literal->size});
    literal->home = TRP_LITERAL_HELD;
    copy_literal(store, &original, (void *)literal->data);
}

void trp_weights_detach(trp_weights *store, trp_source *source, bool keep_large)
{
    for (trp_weight *weight = store->newest; weight; weight = weight->next) {
        if (weight->literal && weight->kept && weight->copy) {
            weight->literal->data = weight->copy;
            weight->literal->home = TRP_LITERAL_OWNED;
        }
    }
    TRP_EACH (each, source->literals) {
        trp_literal *literal = *each;
        if (literal->home == TRP_LITERAL_OWNED)
            continue;
        if (literal->size < TRP_LARGE_WEIGHT) {
            own_literal(store, literal, reserve(store, literal->size));
        } else if (keep_large && !is_spent(literal)) {
            hold_literal(store, literal);
        } else {
            literal->data = NULL;
            literal->home = TRP_LITERAL_DROPPED;
        }
    }
}

typedef struct uploaded {
    const trp_device *device;
    void *address;
} uploaded;

static void free_uploaded(void *object)
{
    const uploaded *copy = object;
    if (copy->address)
        copy->device->table.memory.free(copy->device->state, copy->address);
}

/* Room for an address that the store will free. */
static uploaded *new_upload(trp_weights *store, const trp_device *device)
{
    uploaded *copy = TRP_COPY(&store->region, &(uploaded){device}, 1);
    trp_region_defer(&store->region, free_uploaded, copy);
    return copy;
}

/* Frees `spent`, which may be NULL, whether or not it raises. */
static void *upload(trp_weights *store, uploaded *copy, const void *bytes, size_t size, void *spent)
{
    trp_error error = {.message = "the device gave no reason"};
    void *address;
    trp_status status =
        copy->device->table.memory.allocate(copy->device->state, size, bytes, &address, &error);
    trp_free(store->region.heap, spent);
    trp_raise_on_error(&store->region, status, &error);
    store->held_bytes += size;
    return copy->address = address;
}

void *trp_weight_upload(trp_weight *weight, const trp_device *device)
{
    trp_weights *store = weight->store;
    const void *key[] = {weight, device};
    void **slot = trp_map_slot(&store->region, &store->packed, key, sizeof key);
    if (!*slot && weight->size > 0)
        *slot =
            upload(store, new_upload(store, device), trp_weight_borrow(weight), weight->size, NULL);
    trp_weight_unload(weight);
    return *slot;
}

typedef struct pack_job {
    const trp_operand *constant;
    uint64_t form;
    size_t size;
    trp_pack_fn *fill; /* If NULL, the next. */
    trp_try_pack_fn *try_fill;
    void *context;
    const void **out_packed;
} pack_job;

static void *fill_packed(trp_weights *store, const pack_job *job, const char *first)
{
    bool is_uploaded = store->packer && trp_has_own_memory(store->packer);
    uploaded *copy = is_uploaded ? new_upload(store, store->packer) : NULL;
    void *packed = copy ? trp_alloc_bulk(store->region.heap, job->size) : reserve(store, job->size);
    if (!packed)
        trp_raise(&store->region, TRP_ERR_NOMEM, "out of memory for a %zu-byte constant",
                  job->size);
    trp_error error = {.message = "the device gave no reason"};
    trp_status status = TRP_OK;
    if (job->fill)
        job->fill(job->context, first, packed);
    else
        status = job->try_fill(job->context, first, packed, &error);
    if (status != TRP_OK) {
        trp_free(store->region.heap, copy ? packed : NULL);
        trp_raise(&store->region, status, "%s", error.message);
    }
    return copy ? upload(store, copy, packed, TRP_MAX(job->size, 1), packed) : packed;
}

static void pack(void *context)
{
    pack_job *job = context;
    const trp_operand *view = job->constant;
    trp_weight *weight = (trp_weight *)view->weight;
    trp_weights *store = weight->store;

    /* A batch that repeats one matrix shares its form, whatever its size. */
    uint64_t key[6 + 3 * TRP_MAX_RANK] = {(uintptr_t)weight, (uintptr_t)store->packer,
                                          view->dtype,       job->form,
                                          job->size,         (uint64_t)view->offset};
    size_t words = 6;
    for (int axis = 0; axis < view->rank && !weight->encoding; axis++) {
        if (view->dims[axis] != 1 && (view->strides[axis] != 0 || axis >= view->rank - 2)) {
            key[words++] = (uint64_t)(view->rank - axis);
            key[words++] = (uint64_t)view->dims[axis];
            key[words++] = (uint64_t)view->strides[axis];
        }
    }

    if (store->overflow && !trp_map_get(&store->packed, key, words * sizeof *key))
        store = store->overflow;
    void **slot = trp_map_slot(&store->region, &store->packed, key, words * sizeof *key);
    if (!*slot) {
        if (weight->store->last_packed != weight)
            unload_last_packed(weight->store);
        weight->store->last_packed = weight;
        const char *elements = trp_weight_borrow(weight);
        *slot =
            fill_packed(store, job, elements + view->offset * (int64_t)trp_dtype_size(view->dtype));
        trp_literal *literal = weight->wide ? weight->wide->literal : weight->literal;
        if (literal && store == weight->store)
            literal->is_packed = true;
        for (int i = 0; i < TRP_ENCODED_PARTS && store == weight->store; i++)
            if (weight->sources[i])
                weight->sources[i]->is_packed = true;
    }
    *job->out_packed = *slot;
}

static trp_status run_pack_job(pack_job job, trp_error *error)
{
    if (!job.constant->weight)
        return trp_fail(error, TRP_ERR_ARGUMENT, "only a constant operand can be packed");
    *job.out_packed = NULL;
    return trp_region_try(job.constant->weight->store->region.parent, pack, &job, error);
}

static trp_status host_try_pack(const trp_operand *constant, uint64_t form, size_t size,
                                trp_try_pack_fn *fill, void *context, const void **out_packed,
                                trp_error *error)
{
    return run_pack_job((pack_job){constant, form, size, NULL, fill, context, out_packed}, error);
}

static trp_status host_pack(const trp_operand *constant, uint64_t form, size_t size,
                            trp_pack_fn *fill, void *context, const void **out_packed,
                            trp_error *error)
{
    return run_pack_job((pack_job){constant, form, size, fill, NULL, context, out_packed}, error);
}

trp_host trp_weights_host(const trp_allocator *heap)
{
    return (trp_host){sizeof(trp_host), heap, host_pack, host_try_pack};
}
