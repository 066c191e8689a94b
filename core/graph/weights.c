#include "graph/weights.h"

#include "tensor/dtype.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define COPY_TILE ((size_t)2 << 20)
#define MOST_GROWTHS 16

void trp_weights_begin(trp_weights *model_store, trp_weights *plan_store)
{
    model_store->region.parent = plan_store->region.parent;
    model_store->overflow = model_store->growths < MOST_GROWTHS ? NULL : plan_store;
}

void trp_weights_release(trp_weights *store)
{
    for (trp_weight *weight = store->newest; weight; weight = weight->next)
        trp_weight_drop(weight);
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
            store->slab_next = trp_region_alloc_bulk(&store->region, store->slab_size);
            store->slab_end = store->slab_next + store->slab_size;
        }
        block = store->slab_next;
        store->slab_next += size;
    }
    store->held_bytes += size;
    return block;
}

/* Pages of a file that has been read would otherwise count twice towards the peak. */
static void evict(const trp_literal *literal, size_t start, size_t size)
{
    if (!literal || literal->home != TRP_LITERAL_MAPPED || size < TRP_LARGE_WEIGHT)
        return;
    char *first = (char *)literal->data + start;
    size_t into_page = (uintptr_t)first % (size_t)getpagesize();
    madvise(first - into_page, size + into_page, MADV_DONTNEED);
}

typedef struct copy_job {
    const trp_literal *from;
    char *to;
} copy_job;

static void copy_tile(void *context, size_t tile, size_t worker)
{
    (void)worker;
    const copy_job *job = context;
    size_t start = tile * COPY_TILE;
    size_t size = TRP_MIN(COPY_TILE, job->from->size - start);
    memcpy(job->to + start, (const char *)job->from->data + start, size);
    evict(job->from, start, size);
}

static void own_literal(trp_weights *store, trp_literal *literal, void *home)
{
    copy_job job = {literal, home};
    size_t tiles = (literal->size + COPY_TILE - 1) / COPY_TILE;
    store->pool->parallel_for(store->pool->runtime, tiles, copy_tile, &job);
    literal->data = job.to;
    literal->home = TRP_LITERAL_OWNED;
}

const void *trp_weight_elements(const trp_weight *weight)
{
    return weight->copy ? weight->copy : weight->literal ? weight->literal->data : NULL;
}

static const void *required_elements(const trp_weight *weight)
{
    const void *elements = trp_weight_elements(weight);
    if (!elements)
        trp_raise(&weight->store->region, TRP_ERR_UNSUPPORTED,
                  "these input sizes need a weight in a form that was not kept at load");
    return elements;
}

static bool is_aligned(const trp_literal *literal)
{
    return (uintptr_t)literal->data % trp_dtype_size(literal->dtype) == 0;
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
    const void *elements = required_elements(weight);
    if (weight->copy || is_aligned(weight->literal))
        return elements;
    return memcpy(trp_weight_allocate(weight), elements, weight->size);
}

const void *trp_weight_keep(trp_weight *weight)
{
    required_elements(weight);
    if (weight->copy && !weight->kept)
        weight->store->held_bytes += weight->size;
    weight->kept = true;
    trp_literal *literal = weight->literal;
    if (weight->copy || (literal->home == TRP_LITERAL_OWNED && is_aligned(literal)))
        return trp_weight_elements(weight);
    if (!weight->new_home)
        weight->new_home = reserve(weight->store, literal->size);
    return weight->new_home;
}

void trp_weight_note_peek(trp_weight *weight)
{
    if (weight->size >= TRP_LARGE_WEIGHT)
        trp_weight_keep(weight);
}

void trp_weights_settle(trp_weights *store)
{
    size_t entries = store->by_key.count + store->packed.count;
    store->growths += entries > store->settled_entries;
    store->settled_entries = entries;
    store->overflow = NULL;
    for (trp_weight *weight = store->newest; weight; weight = weight->next)
        if (!weight->kept && weight->size >= TRP_LARGE_WEIGHT)
            trp_weight_drop(weight);
    /* Only now, so that these pages and those of a file being packed do not add up. */
    for (trp_weight *weight = store->newest; weight; weight = weight->next) {
        if (weight->new_home)
            own_literal(store, weight->literal, weight->new_home);
        weight->new_home = NULL;
    }
}

void trp_weights_detach(trp_weights *store, trp_source *source, bool keep_large)
{
    TRP_EACH (each, source->literals) {
        trp_literal *literal = *each;
        if (literal->home == TRP_LITERAL_OWNED)
            continue;
        if (keep_large || literal->size < TRP_LARGE_WEIGHT)
            own_literal(store, literal, reserve(store, literal->size));
        else
            literal->data = NULL;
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
    if (status != TRP_OK)
        trp_raise(&store->region, status, "%s", error.message);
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
            upload(store, new_upload(store, device), required_elements(weight), weight->size, NULL);
    return *slot;
}

typedef struct pack_job {
    const trp_operand *constant;
    uint64_t form;
    size_t size;
    trp_pack_fn *fill;
    void *context;
    const void *packed;
} pack_job;

static void *fill_packed(trp_weights *store, const pack_job *job, const char *first)
{
    if (!store->packer || !trp_has_own_memory(store->packer)) {
        void *packed = reserve(store, job->size);
        job->fill(job->context, first, packed);
        return packed;
    }
    uploaded *copy = new_upload(store, store->packer);
    void *draft = trp_alloc_bulk(store->region.heap, job->size);
    if (!draft)
        trp_raise(&store->region, TRP_ERR_NOMEM, "out of memory for a %zu-byte constant",
                  job->size);
    job->fill(job->context, first, draft);
    return upload(store, copy, draft, TRP_MAX(job->size, 1), draft);
}

static void pack(void *context)
{
    pack_job *job = context;
    const trp_operand *view = job->constant;
    const trp_weight *weight = view->weight;
    trp_weights *store = weight->store;

    /* A batch that repeats one matrix shares its form, whatever its size. */
    uint64_t key[6 + 3 * TRP_MAX_RANK] = {(uintptr_t)weight, (uintptr_t)store->packer,
                                          view->dtype,       job->form,
                                          job->size,         (uint64_t)view->offset};
    size_t words = 6;
    for (int axis = 0; axis < view->rank; axis++) {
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
        const char *elements = required_elements(weight);
        *slot =
            fill_packed(store, job, elements + view->offset * (int64_t)trp_dtype_size(view->dtype));
        evict(weight->literal, 0, weight->size);
    }
    job->packed = *slot;
}

trp_status trp_weights_pack(const trp_operand *constant, uint64_t form, size_t size,
                            trp_pack_fn *fill, void *context, const void **out_packed,
                            trp_error *error)
{
    if (!constant->weight)
        return trp_fail(error, TRP_ERR_ARGUMENT, "only a constant operand can be packed");
    pack_job job = {constant, form, size, fill, context};
    trp_status status = trp_region_try(constant->weight->store->region.parent, pack, &job, error);
    *out_packed = job.packed;
    return status;
}
