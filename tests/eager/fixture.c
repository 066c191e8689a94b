#include "fixture.h"

#include "tensor/dtype.h"

#include <string.h>

counting_heap heap;
trp_runtime *runtime;
trp_stream *s;

void start_stream(void)
{
    counting_heap_init(&heap, 0);
    trp_runtime_options options = {sizeof options, 2, &heap.allocator};
    cr_assert_eq(trp_runtime_create(&options, &runtime, NULL), TRP_OK);
    cr_assert_eq(trp_stream_create(runtime, NULL, &s, NULL), TRP_OK);
}

void stop_stream(void)
{
    trp_stream_destroy(s);
    trp_runtime_destroy(runtime);
    cr_assert_eq(heap.live, 0);
}

trp_array *arange(trp_stream *stream, trp_dtype dtype, int64_t count)
{
    trp_tensor *tensor;
    if (trp_tensor_create(runtime, dtype, 1, &count, &tensor, NULL) == TRP_OK)
        for (int64_t i = 0; i < count; i++)
            trp_set_integer(dtype, trp_tensor_data(tensor), i, i);
    return trp_array_from_tensor(stream, tensor);
}

double element(trp_stream *stream, trp_array *array, int64_t index)
{
    trp_tensor *tensor;
    trp_error error;
    cr_assert_eq(trp_array_read(stream, array, &tensor, &error), TRP_OK, "%s", error.message);
    cr_assert_lt((size_t)index, trp_tensor_count(tensor));
    double value = trp_get_real(trp_tensor_dtype(tensor), trp_tensor_data(tensor), index);
    trp_tensor_release(tensor);
    return value;
}

void expect_failure(trp_array *array, trp_status status, const char *words)
{
    trp_tensor *tensor;
    trp_error error = {0};
    cr_assert_eq(trp_array_read(s, array, &tensor, &error), status, "%s", error.message);
    cr_assert_null(tensor);
    cr_assert(strstr(error.message, words), "'%s' lacks '%s'", error.message, words);
}
