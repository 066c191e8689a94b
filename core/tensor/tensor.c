#include "tensor/tensor.h"

#include "base/error.h"
#include "base/heap.h"
#include "sched/embed.h"

#include <string.h>

/* It has a copy of the allocator, and so needs nothing of its runtime. */
typedef struct heap_tensor {
    trp_tensor tensor;
    trp_allocator allocator;
} heap_tensor;

static void free_tensor(trp_tensor *tensor)
{
    trp_allocator allocator = ((heap_tensor *)tensor)->allocator;
    trp_free(&allocator, tensor);
}

trp_status trp_check_elements(trp_dtype dtype, size_t rank, const int64_t *dims, size_t *out_bytes,
                              trp_error *error)
{
    *out_bytes = 0;
    if (trp_dtype_size(dtype) == 0)
        return trp_fail(error, TRP_ERR_TYPE, "%d is not an element type", (int)dtype);
    if (rank > TRP_MAX_RANK)
        return trp_fail(error, TRP_ERR_LIMIT, "rank %zu is above the limit of %d", rank,
                        TRP_MAX_RANK);
    if (rank > 0 && !dims)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the dims are NULL");
    if (!trp_contiguous_bytes(dtype, rank, dims, out_bytes))
        return trp_fail(error, TRP_ERR_SHAPE, "shape %s is negative or too large",
                        trp_format_dims(rank, dims).text);
    return TRP_OK;
}

trp_status trp_check_address(trp_dtype dtype, const void *data, size_t bytes, trp_error *error)
{
    const size_t alignment = TRP_MIN(trp_dtype_size(dtype), sizeof(int64_t));
    if ((data || bytes == 0) && (uintptr_t)data % alignment == 0)
        return TRP_OK;
    return trp_fail(error, TRP_ERR_ARGUMENT, "%s elements need an address aligned to %zu bytes",
                    trp_dtype_name(dtype), alignment);
}

size_t trp_packed_strings_size(const trp_string *strings, size_t count)
{
    size_t size = count * (sizeof *strings + 1);
    for (size_t i = 0; i < count; i++)
        size = TRP_MIN(size + strings[i].size, (size_t)TRP_MAX_TENSOR_BYTES);
    return size;
}

void trp_pack_strings(void *to, const trp_string *strings, size_t count)
{
    trp_string *elements = to;
    char *text = (char *)(elements + count);
    for (size_t i = 0; i < count; i++) {
        elements[i] = (trp_string){text, strings[i].size};
        if (strings[i].size)
            text = mempcpy(text, strings[i].data, strings[i].size);
        *text++ = '\0';
    }
}

/* With `owns`, the elements follow the header. */
static trp_status new_tensor(trp_runtime *runtime, trp_dtype dtype, size_t rank,
                             const int64_t *dims, bool owns, void *data, trp_tensor **out,
                             trp_error *error)
{
    *out = NULL;
    if (!runtime)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the runtime is NULL");
    size_t bytes;
    trp_status status = trp_check_elements(dtype, rank, dims, &bytes, error);
    if (status != TRP_OK ||
        (!owns && (status = trp_check_address(dtype, data, bytes, error)) != TRP_OK))
        return status;

    const trp_allocator *heap = trp_runtime_heap(runtime);
    size_t header = trp_align_up(sizeof(heap_tensor), TRP_CACHE_LINE);
    trp_tensor *tensor = owns ? trp_alloc_bulk(heap, header + bytes) : trp_calloc(heap, 1, header);
    if (!tensor)
        return trp_fail_nomem(error);
    *tensor = (trp_tensor){dtype, rank, bytes / trp_dtype_size(dtype), data, free_tensor};
    ((heap_tensor *)tensor)->allocator = *trp_runtime_allocator(runtime);
    for (size_t axis = 0; axis < rank; axis++)
        tensor->dims[axis] = dims[axis];
    if (owns)
        tensor->data = memset((char *)tensor + header, 0, bytes);
    *out = tensor;
    return TRP_OK;
}

trp_status trp_tensor_create(trp_runtime *runtime, trp_dtype dtype, size_t rank,
                             const int64_t *dims, trp_tensor **out, trp_error *error)
{
    return new_tensor(runtime, dtype, rank, dims, true, NULL, out, error);
}

trp_status trp_tensor_wrap(trp_runtime *runtime, trp_dtype dtype, size_t rank, const int64_t *dims,
                           void *data, trp_tensor **out, trp_error *error)
{
    return new_tensor(runtime, dtype, rank, dims, false, data, out, error);
}

void trp_tensor_release(trp_tensor *tensor)
{
    if (tensor)
        tensor->destroy(tensor);
}

trp_dtype trp_tensor_dtype(const trp_tensor *tensor)
{
    return tensor->dtype;
}

size_t trp_tensor_rank(const trp_tensor *tensor)
{
    return tensor->rank;
}

const int64_t *trp_tensor_dims(const trp_tensor *tensor)
{
    return tensor->dims;
}

size_t trp_tensor_count(const trp_tensor *tensor)
{
    return tensor->count;
}

void *trp_tensor_data(const trp_tensor *tensor)
{
    return tensor->data;
}
