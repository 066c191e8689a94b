/* Arrays, the stores that they share, the lock on those, and the scopes that own arrays. */
#include "actors/eager/plans.h"

#define MAX_SPARES 256

void trp_lock_eager(trp_eager *eager)
{
    pthread_mutex_lock(&eager->lock);
    eager->lock_depth++;
}

void trp_unlock_eager(trp_eager *eager)
{
    trp_store *released = --eager->lock_depth ? NULL : eager->released;
    if (released)
        eager->released = NULL;
    pthread_mutex_unlock(&eager->lock);
    for (trp_store *next; released; released = next) {
        next = released->next;
        released->release(released->owner);
        trp_free(eager->engine->heap, released);
    }
}

/* A runtime that is being destroyed has stopped the deleter actor, so a release would call the
 * user's deleter from here. The list is left to the next unlock, at the latest that in
 * trp_stream_destroy. */
void trp_unlock_eager_in_handler(trp_eager *eager)
{
    if (*eager->engine->closing) {
        eager->lock_depth--;
        pthread_mutex_unlock(&eager->lock);
    } else {
        trp_unlock_eager(eager);
    }
}

static void free_array(trp_array *array)
{
    trp_engine *engine = array->eager->engine;
    trp_free(engine->heap, array);
    trp_runtime_release(engine->runtime);
}

trp_store *trp_new_store(trp_stream *stream, size_t size)
{
    trp_store *store = stream->spare_stores;
    if (store) {
        stream->spare_stores = store->next;
        stream->spare_store_count--;
    } else if (!(store = trp_calloc(stream->eager->engine->heap, 1, sizeof *store))) {
        return NULL;
    }
    /* A spare has no task left, and its other fields were cleared as it was dropped. */
    atomic_store_explicit(&store->references, 1, memory_order_relaxed);
    trp_set_store_ready(store, false);
    store->size = size;
    store->data = size <= sizeof store->small ? store->small : NULL;
    return store;
}

static trp_memory_block *take_spare_block(trp_stream *stream, size_t capacity)
{
    for (size_t i = stream->spare_block_count; i-- > 0;) {
        trp_memory_block *block = stream->spare_blocks[i];
        if (block->capacity == capacity) {
            stream->spare_blocks[i] = stream->spare_blocks[--stream->spare_block_count];
            return block;
        }
    }
    /* Makes room for one of the size that is wanted now. */
    if (stream->spare_block_count == TRP_SPARE_BLOCKS) {
        trp_memory_give(stream->spare_blocks[0]);
        stream->spare_blocks[0] = stream->spare_blocks[--stream->spare_block_count];
    }
    return NULL;
}

bool trp_allocate_store(trp_eager *eager, trp_stream *own, trp_store *store)
{
    if (store->data)
        return true;
    if (own)
        store->block = take_spare_block(own, trp_memory_capacity(store->size));
    if (store->block || (store->block = trp_memory_take(eager->engine->memory, store->size)))
        store->data = store->block->data;
    return store->data != NULL;
}

void trp_defer_call(trp_stream *stream, trp_store *store, const trp_sized_op *op,
                    const trp_store_ref *inputs)
{
    trp_eager *eager = stream->eager;
    store->op = op;
    store->stream = stream;
    store->deferred_calls = 1;
    store->was_fused = false;
    op->cache->references++;
    for (size_t i = 0; i < op->input_count; i++) {
        trp_store *input = (store->inputs[i] = inputs[i]).store;
        if (!input)
            continue;
        input->references++;
        input->deferred_readers++;
        store->deferred_calls += input->op ? input->deferred_calls : 0;
    }
    store->link = &eager->deferred;
    if ((store->next = eager->deferred))
        store->next->link = &store->next;
    eager->deferred = store;
}

void trp_end_deferral(trp_eager *eager, trp_store *store)
{
    const trp_sized_op *op = store->op;
    store->op = NULL;
    if ((*store->link = store->next))
        store->next->link = store->link;
    for (size_t i = 0; i < op->input_count; i++) {
        if (store->inputs[i].store) {
            store->inputs[i].store->deferred_readers--;
            trp_drop_store(eager, NULL, store->inputs[i].store);
        }
    }
    trp_drop_op_cache(op->cache);
}

/* True for the last one. Its only holder needs no atomic operation to know that. */
static bool drop_reference(atomic_size_t *references)
{
    return atomic_load_explicit(references, memory_order_acquire) == 1 ||
           atomic_fetch_sub(references, 1) == 1;
}

static bool drop_store_reference(trp_eager *eager, trp_store *store)
{
    if (trp_store_is_ready(store))
        return drop_reference(&store->references);
    /* Other threads can reach a deferred store with no reference to it. */
    trp_lock_eager(eager);
    bool is_last = drop_reference(&store->references);
    if (is_last && store->op)
        trp_end_deferral(eager, store);
    trp_unlock_eager(eager);
    return is_last;
}

void trp_drop_store(trp_eager *eager, trp_stream *own, trp_store *store)
{
    if (!store || !drop_store_reference(eager, store))
        return;
    if (store->failure && store->failure != &eager->no_memory_error)
        trp_free(eager->engine->heap, store->failure);
    if (store->release) {
        trp_lock_eager(eager);
        store->next = eager->released;
        eager->released = store;
        trp_unlock_eager(eager);
        return;
    }
    if (store->block && own && store->size <= TRP_TINY_BYTES &&
        own->spare_block_count < TRP_SPARE_BLOCKS)
        own->spare_blocks[own->spare_block_count++] = store->block;
    else if (store->block)
        trp_memory_give(store->block);
    if (!own || own->spare_store_count == MAX_SPARES) {
        trp_free(eager->engine->heap, store);
        return;
    }
    store->failure = NULL;
    store->block = NULL;
    store->is_external = false;
    store->next = own->spare_stores;
    own->spare_stores = store;
    own->spare_store_count++;
}

void trp_fail_store(trp_eager *eager, trp_store *store, const trp_error *error)
{
    if (store->failure)
        return;
    trp_set_store_ready(store, false);
    store->failure = trp_calloc(eager->engine->heap, 1, sizeof *error);
    if (store->failure)
        *store->failure = *error;
    else
        store->failure = &eager->no_memory_error;
}

trp_array *trp_new_array(trp_stream *stream, trp_store_ref ref, const trp_array_layout *layout)
{
    if (!ref.store)
        return NULL;
    trp_array *array = stream->spare_arrays;
    if (array) {
        stream->spare_arrays = array->older;
        stream->spare_array_count--;
    } else if ((array = trp_calloc(stream->eager->engine->heap, 1, sizeof *array))) {
        trp_runtime_retain(stream->eager->engine->runtime);
    } else {
        trp_drop_store(stream->eager, stream, ref.store);
        return NULL;
    }
    array->eager = stream->eager;
    atomic_store_explicit(&array->references, 1, memory_order_relaxed);
    array->kind = TRP_ARRAY_TENSOR;
    array->ref = ref;
    array->layout.dtype = layout->dtype;
    array->layout.rank = layout->rank;
    for (int axis = 0; axis < layout->rank; axis++) {
        array->layout.dims[axis] = layout->dims[axis];
        array->layout.strides[axis] = layout->strides[axis];
    }
    return array;
}

bool trp_make_results(trp_stream *stream, const trp_sized_op *op, trp_store_ref viewed,
                      trp_array **outputs)
{
    for (size_t i = 0; i < op->output_count; i++) {
        const trp_op_output *output = &op->outputs[i];
        trp_store_ref ref = {viewed.store, viewed.offset + output->offset};
        if (!output->is_view)
            ref = (trp_store_ref){trp_new_store(stream, output->size)};
        else
            ref.store->references++;
        if (!(outputs[i] = trp_new_array(stream, ref, &output->layout))) {
            while (i-- > 0)
                trp_drop_array(stream, outputs[i]);
            return false;
        }
    }
    return true;
}

void trp_drop_array(trp_stream *own, trp_array *array)
{
    if (!array || array == &array->eager->no_memory || !drop_reference(&array->references))
        return;
    trp_drop_store(array->eager, own, array->ref.store);
    if (!own || own->spare_array_count == MAX_SPARES) {
        free_array(array);
        return;
    }
    array->older = own->spare_arrays;
    own->spare_arrays = array;
    own->spare_array_count++;
}

void trp_drop_spares(trp_stream *stream)
{
    const trp_allocator *heap = stream->eager->engine->heap;
    for (trp_store *store; (store = stream->spare_stores); trp_free(heap, store))
        stream->spare_stores = store->next;
    for (trp_array *array; (array = stream->spare_arrays); free_array(array))
        stream->spare_arrays = array->older;
    while (stream->spare_block_count > 0)
        trp_memory_give(stream->spare_blocks[--stream->spare_block_count]);
}

trp_array *trp_failed_array(trp_stream *stream, const trp_error *error)
{
    trp_array *array =
        trp_new_array(stream, (trp_store_ref){trp_new_store(stream, 0)}, &(trp_array_layout){0});
    if (array)
        trp_fail_store(stream->eager, array->ref.store, error);
    return array;
}

bool trp_is_row_major(const trp_array_layout *layout)
{
    int64_t strides[TRP_MAX_RANK];
    trp_row_major_strides(layout->rank, layout->dims, strides);
    for (int axis = 0; axis < layout->rank; axis++)
        if (layout->dims[axis] != 1 && layout->strides[axis] != strides[axis])
            return false;
    return true;
}

trp_array *trp_add_to_scope(trp_stream *stream, trp_array *array)
{
    if (!array)
        return &stream->eager->no_memory;
    array->older = stream->newest;
    stream->newest = array;
    stream->array_count++;
    return array;
}

trp_scope trp_scope_begin(trp_stream *stream)
{
    return (trp_scope)stream->array_count << 8 | stream->precision;
}

void trp_scope_end(trp_stream *stream, trp_scope scope)
{
    if (trp_runtime_is_forked(stream->eager->engine->runtime))
        return;
    for (; stream->array_count > scope >> 8; stream->array_count--) {
        trp_array *array = stream->newest;
        stream->newest = array->older;
        trp_drop_array(stream, array);
    }
    stream->precision = (trp_dtype)(scope & 0xff);
}

trp_status trp_scope_set_precision(trp_stream *stream, trp_dtype precision)
{
    if (precision == TRP_F64 || (precision != TRP_NO_DTYPE && !trp_dtype_is_float(precision)))
        return TRP_ERR_ARGUMENT;
    stream->precision = precision;
    return TRP_OK;
}

trp_array *trp_array_keep(trp_array *array)
{
    if (array == &array->eager->no_memory)
        trp_runtime_retain(array->eager->engine->runtime);
    array->references++;
    return array;
}

void trp_array_release(trp_array *array)
{
    if (array && array == &array->eager->no_memory)
        trp_runtime_release(array->eager->engine->runtime);
    else if (array && !trp_runtime_is_forked(array->eager->engine->runtime))
        trp_drop_array(NULL, array);
}

trp_dtype trp_array_dtype(const trp_array *array)
{
    return array->layout.dtype;
}

size_t trp_array_rank(const trp_array *array)
{
    return (size_t)array->layout.rank;
}

const int64_t *trp_array_dims(const trp_array *array)
{
    return array->layout.dims;
}

trp_status trp_array_status(const trp_array *array, trp_error *error)
{
    trp_status status = trp_check_usable(array->eager->engine->runtime, error);
    if (status != TRP_OK)
        return status;
    trp_lock_eager(array->eager);
    const trp_error *failure = array->ref.store->failure;
    status = failure ? trp_fail(error, failure->status, "%s", failure->message) : TRP_OK;
    trp_unlock_eager(array->eager);
    return status;
}
