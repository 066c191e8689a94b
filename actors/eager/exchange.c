/* Arrays from and to the world outside: memory, numbers, tensors and DLPack. */
#include "actors/eager/eager.h"
#include "tensor/promote.h"
#include "tensor/tensor.h"

#include <dlpack/dlpack.h>
#include <inttypes.h>
#include <string.h>

static trp_status check_layout(trp_layout *layout, trp_dtype dtype, size_t rank,
                               const int64_t *dims, const int64_t *strides, const void *data,
                               trp_error *error)
{
    size_t bytes;
    trp_status status = trp_check_elements(dtype, rank, dims, &bytes, error);
    if (status != TRP_OK || (status = trp_check_address(dtype, data, bytes, error)) != TRP_OK)
        return status;
    *layout = (trp_layout){dtype, (int32_t)rank};
    trp_row_major_strides(layout->rank, dims, layout->strides);
    for (size_t axis = 0; axis < rank; axis++) {
        layout->dims[axis] = dims[axis];
        if (!strides || dims[axis] <= 1)
            continue;
        int64_t most = TRP_MAX_TENSOR_BYTES / dims[axis];
        if (strides[axis] > most || strides[axis] < -most)
            return trp_fail(error, TRP_ERR_LIMIT, "the stride of axis %zu is too large", axis);
        layout->strides[axis] = strides[axis];
    }
    return TRP_OK;
}

/* `release(owner)` is called in time, even on failure. */
static trp_array *external_array(trp_stream *stream, trp_dtype dtype, size_t rank,
                                 const int64_t *dims, const int64_t *strides, void *data,
                                 void (*release)(void *), void *owner)
{
    trp_layout layout;
    trp_error error;
    trp_status status = trp_check_usable(stream->eager->engine->runtime, &error);
    if (status == TRP_OK)
        status = check_layout(&layout, dtype, rank, dims, strides, data, &error);
    trp_store *store = status == TRP_OK ? trp_new_store(stream, 0) : NULL;
    if (!store) {
        if (release)
            release(owner);
        return status == TRP_OK ? NULL : trp_failed_array(stream, &error);
    }
    trp_reach reach = trp_reach_of(layout.rank, layout.dims, layout.strides);
    if (data)
        store->data = (char *)data + reach.lowest * (int64_t)trp_dtype_size(dtype);
    store->size = (size_t)reach.count * trp_dtype_size(dtype);
    store->release = release;
    store->owner = owner;
    store->is_external = true;
    trp_set_settled(store, true);
    return trp_new_array(stream, (trp_ref){store, -reach.lowest}, &layout);
}

static trp_array *refusal(trp_stream *stream, trp_status status, const char *message)
{
    trp_error error;
    trp_fail(&error, status, "%s", message);
    return trp_scoped(stream, trp_failed_array(stream, &error));
}

trp_array *trp_array_wrap(trp_stream *stream, trp_dtype dtype, size_t rank, const int64_t *dims,
                          const int64_t *strides, void *data)
{
    return trp_scoped(stream, external_array(stream, dtype, rank, dims, strides, data, NULL, NULL));
}

static void release_tensor(void *tensor)
{
    trp_tensor_release(tensor);
}

static void destroy_read_tensor(trp_tensor *tensor);

trp_array *trp_array_of_tensor(trp_stream *stream, trp_tensor *tensor)
{
    /* One that was read from an array joins its store again, so that their uses stay in order. */
    const trp_array *source = tensor->destroy == destroy_read_tensor ? tensor->owner : NULL;
    if (source && source->eager == stream->eager) {
        source->ref.store->references++;
        trp_array *array = trp_new_array(stream, source->ref, &source->layout);
        trp_tensor_release(tensor);
        return array;
    }
    return external_array(stream, tensor->dtype, tensor->rank, tensor->dims, NULL, tensor->data,
                          release_tensor, tensor);
}

trp_array *trp_array_from_tensor(trp_stream *stream, trp_tensor *tensor)
{
    if (!tensor)
        return refusal(stream, TRP_ERR_ARGUMENT, "the tensor is NULL");
    return trp_scoped(stream, trp_array_of_tensor(stream, tensor));
}

static trp_array *constant(trp_stream *stream, trp_dtype dtype, int32_t rank, size_t count,
                           const void *elements)
{
    trp_error error;
    if (trp_check_usable(stream->eager->engine->runtime, &error) != TRP_OK)
        return trp_scoped(stream, trp_failed_array(stream, &error));
    trp_store *store = trp_new_store(stream, count * trp_dtype_size(dtype));
    trp_layout layout = {dtype, rank, {(int64_t)count}, {1}};
    trp_array *array = trp_new_array(stream, (trp_ref){store}, &layout);
    if (array && !trp_allocate_store(stream->eager, stream, store)) {
        trp_drop_array(stream, array);
        array = NULL;
    } else if (array) {
        array->kind = rank ? TRP_ARRAY_LIST : TRP_ARRAY_SCALAR;
        if (count)
            memcpy(store->data, elements, store->size);
        trp_set_settled(store, true);
    }
    return trp_scoped(stream, array);
}

trp_array *trp_array_bool(trp_stream *stream, bool value)
{
    return constant(stream, TRP_BOOL, 0, 1, &value);
}

trp_array *trp_array_int(trp_stream *stream, int64_t value)
{
    return constant(stream, TRP_I64, 0, 1, &value);
}

trp_array *trp_array_float(trp_stream *stream, double value)
{
    return constant(stream, TRP_F64, 0, 1, &value);
}

trp_array *trp_array_ints(trp_stream *stream, size_t count, const int64_t *values)
{
    if (count > TRP_MAX_RANK || (count > 0 && !values))
        return refusal(stream, TRP_ERR_ARGUMENT, "a list needs its values, and holds at most 16");
    return constant(stream, TRP_I64, 1, count, values);
}

trp_status trp_convert_scalar(const trp_array *scalar, trp_dtype dtype, void *out, trp_error *error)
{
    trp_dtype own = scalar->layout.dtype;
    const char *value = scalar->ref.store->data;
    if (own == TRP_F64) {
        trp_set_real(dtype, out, 0, trp_get_real(own, value, 0));
        return TRP_OK;
    }
    int64_t integer = trp_get_integer(own, value, 0);
    if (own == TRP_I64 && trp_dtype_is_integer(dtype) && !trp_integer_fits(dtype, integer))
        return trp_fail(error, TRP_ERR_RANGE, "the scalar %" PRId64 " does not fit in %s", integer,
                        trp_dtype_name(dtype));
    trp_set_integer(dtype, out, 0, integer);
    return TRP_OK;
}

/* ---- Out ---- */

static char *first_element(const trp_array *array)
{
    return array->ref.store->data +
           array->ref.offset * (int64_t)trp_dtype_size(array->layout.dtype);
}

/* Gives a reference to the array, or to a copy that can be shared, once it has its elements. */
static trp_status finished(trp_stream *stream, trp_array *array, bool must_be_dense,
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
    if (!copies && !stream->task_count && trp_is_settled(array->ref.store)) {
        *out = trp_array_keep(array);
        return TRP_OK;
    }
    trp_lock_eager(stream->eager);
    if (copies)
        array = trp_copy_array(stream, array);
    else
        array->references++;
    if (array)
        trp_await(stream, array->ref.store);
    if ((status = array ? trp_array_status(array, error) : trp_fail_nomem(error)) == TRP_OK)
        *out = array;
    else
        trp_drop_array(stream, array);
    trp_unlock_eager(stream->eager);
    return status;
}

static void *new_header(trp_array *array, size_t size)
{
    void *header = trp_calloc(array->eager->engine->heap, 1, size);
    if (!header)
        trp_array_release(array);
    return header;
}

static void free_header(void *header, trp_array *array)
{
    trp_free(array->eager->engine->heap, header);
    trp_array_release(array);
}

static void destroy_read_tensor(trp_tensor *tensor)
{
    free_header(tensor, (trp_array *)tensor->owner);
}

trp_status trp_array_read(trp_stream *stream, trp_array *array, trp_tensor **out, trp_error *error)
{
    *out = NULL;
    trp_status status = finished(stream, array, true, &array, error);
    if (status != TRP_OK)
        return status;
    trp_tensor *tensor = *out = new_header(array, sizeof *tensor);
    if (!tensor)
        return trp_fail_nomem(error);
    const trp_layout *layout = &array->layout;
    *tensor = (trp_tensor){layout->dtype,        (size_t)layout->rank, 1,
                           first_element(array), destroy_read_tensor,  array};
    for (int axis = 0; axis < layout->rank; axis++)
        tensor->count *= (size_t)(tensor->dims[axis] = layout->dims[axis]);
    return TRP_OK;
}

/* ---- DLPack ---- */

/* Named kDLBool from DLPack 0.8 on. */
#define DLPACK_BOOL 6

static DLDataType dlpack_type(trp_dtype dtype)
{
    uint8_t code = dtype == TRP_BOOL            ? DLPACK_BOOL
                   : dtype == TRP_BF16          ? kDLBfloat
                   : trp_dtype_is_float(dtype)  ? kDLFloat
                   : trp_dtype_is_signed(dtype) ? kDLInt
                                                : kDLUInt;
    return (DLDataType){code, (uint8_t)(8 * trp_dtype_size(dtype)), 1};
}

static void release_dlpack(void *owner)
{
    DLManagedTensor *managed = owner;
    if (managed->deleter)
        managed->deleter(managed);
}

trp_array *trp_array_from_dlpack(trp_stream *stream, DLManagedTensor *managed)
{
    if (!managed)
        return refusal(stream, TRP_ERR_ARGUMENT, "the DLPack tensor is NULL");
    const DLTensor *tensor = &managed->dl_tensor;
    trp_dtype dtype = TRP_BF16;
    for (; dtype != TRP_NO_DTYPE; dtype--) {
        DLDataType type = dlpack_type(dtype);
        if (type.bits && memcmp(&type, &tensor->dtype, sizeof type) == 0)
            break;
    }
    if (dtype == TRP_NO_DTYPE || tensor->device.device_type != kDLCPU) {
        release_dlpack(managed);
        return refusal(stream, TRP_ERR_UNSUPPORTED,
                       dtype ? "the DLPack tensor is not in host memory"
                             : "the DLPack tensor's element type is none of troupe's");
    }
    char *data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    return trp_scoped(stream, external_array(stream, dtype, (size_t)tensor->ndim, tensor->shape,
                                             tensor->strides, data, release_dlpack, managed));
}

static void delete_exported(DLManagedTensor *managed)
{
    free_header(managed, managed->manager_ctx);
}

trp_status trp_array_to_dlpack(trp_stream *stream, trp_array *array, DLManagedTensor **out,
                               trp_error *error)
{
    *out = NULL;
    trp_status status = finished(stream, array, false, &array, error);
    if (status != TRP_OK)
        return status;
    if (!(*out = new_header(array, sizeof **out)))
        return trp_fail_nomem(error);
    trp_layout *layout = &array->layout;
    **out = (DLManagedTensor){
        .dl_tensor = {first_element(array),
                      {kDLCPU, 0},
                      layout->rank,
                      dlpack_type(layout->dtype),
                      layout->dims,
                      layout->strides},
        .manager_ctx = array,
        .deleter = delete_exported,
    };
    return TRP_OK;
}
