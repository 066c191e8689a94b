/* Arrays from the user's memory, tensors and numbers. */
#include "actors/eager/import.h"
#include "tensor/promote.h"
#include "tensor/tensor.h"

#include <inttypes.h>
#include <string.h>

static trp_status check_external_layout(trp_array_layout *layout, trp_dtype dtype, size_t rank,
                                        const int64_t *dims, const int64_t *strides,
                                        const void *data, trp_error *error)
{
    if (trp_dtype_is_indirect(dtype))
        return trp_fail(error, TRP_ERR_TYPE, "an array cannot hold strings or a sequence");
    size_t bytes;
    trp_status status = trp_check_elements(dtype, rank, dims, &bytes, error);
    if (status != TRP_OK || (status = trp_check_address(dtype, data, bytes, error)) != TRP_OK)
        return status;
    *layout = (trp_array_layout){dtype, (int32_t)rank};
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

trp_array *trp_external_array(trp_stream *stream, trp_dtype dtype, size_t rank, const int64_t *dims,
                              const int64_t *strides, void *data, void (*release)(void *),
                              void *owner)
{
    trp_array_layout layout;
    trp_error error;
    trp_status status = trp_check_usable(stream->eager->engine->runtime, &error);
    if (status == TRP_OK)
        status = check_external_layout(&layout, dtype, rank, dims, strides, data, &error);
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
    trp_set_store_ready(store, true);
    return trp_new_array(stream, (trp_store_ref){store, -reach.lowest}, &layout);
}

trp_array *trp_refused_array(trp_stream *stream, trp_status status, const char *message)
{
    trp_error error;
    trp_fail(&error, status, "%s", message);
    return trp_add_to_scope(stream, trp_failed_array(stream, &error));
}

trp_array *trp_array_wrap(trp_stream *stream, trp_dtype dtype, size_t rank, const int64_t *dims,
                          const int64_t *strides, void *data)
{
    return trp_add_to_scope(
        stream, trp_external_array(stream, dtype, rank, dims, strides, data, NULL, NULL));
}

static void release_owning_tensor(void *tensor)
{
    trp_tensor_release(tensor);
}

trp_array *trp_array_of_tensor(trp_stream *stream, trp_tensor *tensor)
{
    return trp_external_array(stream, tensor->dtype, tensor->rank, tensor->dims, NULL, tensor->data,
                              release_owning_tensor, tensor);
}

static trp_array *constant_array(trp_stream *stream, trp_dtype dtype, int32_t rank, size_t count,
                                 const void *elements)
{
    trp_error error;
    if (trp_check_usable(stream->eager->engine->runtime, &error) != TRP_OK)
        return trp_add_to_scope(stream, trp_failed_array(stream, &error));
    trp_store *store = trp_new_store(stream, count * trp_dtype_size(dtype));
    trp_array_layout layout = {dtype, rank, {(int64_t)count}, {1}};
    trp_array *array = trp_new_array(stream, (trp_store_ref){store}, &layout);
    if (array && !trp_allocate_store(stream->eager, stream, store)) {
        trp_drop_array(stream, array);
        array = NULL;
    } else if (array) {
        array->kind = rank ? TRP_ARRAY_LIST : TRP_ARRAY_SCALAR;
        if (count)
            memcpy(store->data, elements, store->size);
        trp_set_store_ready(store, true);
    }
    return trp_add_to_scope(stream, array);
}

trp_array *trp_array_bool(trp_stream *stream, bool value)
{
    return constant_array(stream, TRP_BOOL, 0, 1, &value);
}

trp_array *trp_array_int(trp_stream *stream, int64_t value)
{
    return constant_array(stream, TRP_I64, 0, 1, &value);
}

trp_array *trp_array_float(trp_stream *stream, double value)
{
    return constant_array(stream, TRP_F64, 0, 1, &value);
}

trp_array *trp_array_ints(trp_stream *stream, size_t count, const int64_t *values)
{
    if (count > TRP_MAX_RANK || (count > 0 && !values))
        return trp_refused_array(stream, TRP_ERR_ARGUMENT,
                                 "a list needs its values, and holds at most 16");
    return constant_array(stream, TRP_I64, 1, count, values);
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
