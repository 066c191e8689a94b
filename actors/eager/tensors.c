/* Reading arrays as tensors, and taking tensors in. */
#include "actors/eager/calls.h"
#include "actors/eager/import.h"
#include "actors/eager/stream.h"
#include "tensor/tensor.h"

trp_status trp_await_elements(trp_stream *stream, trp_array *array, bool must_be_dense,
                              trp_array **out, trp_error *error)
{
    *out = NULL;
    if (!array)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the array is NULL");
    trp_status status = trp_check_usable(stream->eager->engine->runtime, error);
    if (status != TRP_OK)
        return status;
    bool copies =
        array->kind != TRP_ARRAY_TENSOR || (must_be_dense && !trp_is_row_major(&array->layout));
    /* PyTorch, for one, cannot take a negative stride. */
    for (int axis = 0; axis < array->layout.rank; axis++)
        copies |= !must_be_dense && array->layout.strides[axis] < 0;
    if (!copies && !stream->task_count && trp_store_is_ready(array->ref.store)) {
        *out = trp_array_keep(array);
        return TRP_OK;
    }
    trp_lock_eager(stream->eager);
    if (copies)
        array = trp_copy_array(stream, array);
    else
        array->references++;
    if (array) {
        trp_force_store(stream, array->ref.store);
        trp_await_stream(stream, array->ref.store);
    }
    if ((status = array ? trp_array_status(array, error) : trp_fail_nomem(error)) == TRP_OK)
        *out = array;
    else
        trp_drop_array(stream, array);
    trp_unlock_eager(stream->eager);
    return status;
}

static void destroy_read_tensor(trp_tensor *tensor)
{
    trp_array *array = (trp_array *)tensor->owner;
    trp_free(array->eager->engine->heap, tensor);
    trp_array_release(array);
}

trp_status trp_array_read(trp_stream *stream, trp_array *array, trp_tensor **out, trp_error *error)
{
    *out = NULL;
    trp_status status = trp_await_elements(stream, array, true, &array, error);
    if (status != TRP_OK)
        return status;
    trp_tensor *tensor = *out = trp_calloc(array->eager->engine->heap, 1, sizeof *tensor);
    if (!tensor) {
        trp_array_release(array);
        return trp_fail_nomem(error);
    }
    const trp_array_layout *layout = &array->layout;
    *tensor = (trp_tensor){
        layout->dtype, (size_t)layout->rank, 1, trp_first_element(array), destroy_read_tensor,
        array};
    for (int axis = 0; axis < layout->rank; axis++)
        tensor->count *= (size_t)(tensor->dims[axis] = layout->dims[axis]);
    return TRP_OK;
}

trp_array *trp_array_from_tensor(trp_stream *stream, trp_tensor *tensor)
{
    if (!tensor)
        return trp_refused_array(stream, TRP_ERR_ARGUMENT, "the tensor is NULL");
    const trp_array *source = tensor->destroy == destroy_read_tensor ? tensor->owner : NULL;
    if (!source || source->eager != stream->eager)
        return trp_add_to_scope(stream, trp_array_of_tensor(stream, tensor));
    /* One that was read from an array joins its store again, so that their uses stay in order. */
    source->ref.store->references++;
    trp_array *array = trp_new_array(stream, source->ref, &source->layout);
    trp_tensor_release(tensor);
    return trp_add_to_scope(stream, array);
}
