#include "fixture.h"

#include <dlpack/dlpack.h>

EAGER_SUITE(calls);

Test(calls, a_bad_call_fails_everything_computed_from_it)
{
    trp_array *sum = trp_array_add(s, arange(s, TRP_F32, 3), arange(s, TRP_F32, 4));
    cr_assert_eq(trp_array_status(sum, NULL), TRP_ERR_SHAPE);
    expect_failure(trp_array_sqrt(s, sum), TRP_ERR_SHAPE, "[3] and [4]");
    trp_array *x = arange(s, TRP_F32, 3);
    expect_failure(TRP_ARRAY_OP(s, "Frobnicate", x), TRP_ERR_UNSUPPORTED, "Frobnicate");
    expect_failure(TRP_ARRAY_OP(s, "Softmax axis", x), TRP_ERR_ARGUMENT, "NAME=VALUE");
    expect_failure(trp_array_wrap(s, TRP_F32, 1, (int64_t[]){2}, NULL, NULL), TRP_ERR_ARGUMENT,
                   "address");
    cr_assert_neq(trp_array_status(TRP_ARRAY_OP(s, "Add", x, NULL), NULL), TRP_OK);
}

Test(calls, attributes_are_read_from_the_text)
{
    trp_array *x = trp_array_sub(s, arange(s, TRP_F32, 6), trp_array_int(s, 4));
    cr_assert_eq(element(s, TRP_ARRAY_OP(s, "LeakyRelu alpha=0.25", x), 0), -1);
    trp_array *grid = trp_array_reshape(s, x, 2, (int64_t[]){2, -1});
    cr_assert_eq(element(s, TRP_ARRAY_OP(s, "Transpose perm=1,0", grid), 1), -1);
    cr_assert_eq(element(s, TRP_ARRAY_OP(s, "Einsum equation=ij,ij->i", grid, grid), 1), 2);
    cr_assert_eq(trp_array_dtype(TRP_ARRAY_OP(s, "Cast to=float16", x)), TRP_F16);
    expect_failure(TRP_ARRAY_OP(s, "RandomUniformLike seed=1.0", x), TRP_ERR_UNSUPPORTED, "seed");
    expect_failure(TRP_ARRAY_OP(s, "Softmax axis=0 axis=0", x), TRP_ERR_ARGUMENT, "given twice");
}

Test(calls, a_mean_keeps_its_axis)
{
    trp_array *grid = trp_array_reshape(s, arange(s, TRP_F32, 6), 2, (int64_t[]){2, 3});
    trp_array *mean = trp_array_mean(s, grid, -1);
    cr_assert(trp_array_rank(mean) == 2 && trp_array_dims(mean)[1] == 1);
    cr_assert_eq(element(s, mean, 1), 4);
}

Test(calls, data_may_decide_a_shape)
{
    trp_array *odd = TRP_ARRAY_OP(s, "Mod", arange(s, TRP_I32, LARGE), trp_array_int(s, 2));
    trp_array *found = TRP_ARRAY_OP(s, "NonZero", odd);
    cr_assert_eq(trp_array_dims(found)[1], LARGE / 2);
    cr_assert_eq(element(s, found, 2), 5);
}

Test(calls, views_share_and_other_results_do_not)
{
    float data[] = {1, 2, 3, 4};
    trp_array *x = trp_array_wrap(s, TRP_F32, 1, (int64_t[]){4}, NULL, data);
    trp_array *same = trp_array_cast(s, x, TRP_F32);
    cr_assert_eq(trp_array_assign(s, trp_array_slice(s, x, 0, 3, 0, -2), trp_array_int(s, 9), NULL),
                 TRP_OK);
    cr_assert_eq(trp_stream_wait(s, NULL), TRP_OK);
    cr_assert_arr_eq(data, ((float[]){1, 9, 3, 9}), sizeof data);
    cr_assert_eq(element(s, same, 1), 2);
    trp_array *repeated = TRP_ARRAY_OP(s, "Expand", x, trp_array_ints(s, 2, (int64_t[]){2, 4}));
    cr_assert_eq(trp_array_assign(s, repeated, x, NULL), TRP_ERR_ARGUMENT);
}

Test(calls, a_chain_is_one_launch_with_no_memory_between)
{
    trp_array *x = arange(s, TRP_F32, LARGE);
    for (int round = 0; round < 2; round++) {
        trp_runtime_counters before = {sizeof before}, after = {sizeof after};
        trp_runtime_read_counters(runtime, &before);
        trp_array *y = x;
        for (int i = 0; i < 10; i++)
            y = trp_array_add(s, y, x);
        cr_assert_eq(element(s, y, 7), 77);
        trp_runtime_read_counters(runtime, &after);
        cr_assert_leq(after.messages - before.messages, 4);
    }
}

Test(calls, a_tiny_call_sends_no_message_and_allocates_nothing)
{
    trp_array *x = arange(s, TRP_F32, 16);
    trp_runtime_counters before = {sizeof before}, after = {sizeof after};
    size_t calls = 0;
    for (int round = 0; round < 100; round++) {
        if (round == 2) {

            cr_assert_eq(trp_runtime_drain(runtime, TRP_FOREVER), TRP_OK);
            trp_runtime_read_counters(runtime, &before);
            calls = heap.calls;
        }
        trp_scope scope = trp_scope_begin(s);
        trp_array_mul(s, x, trp_array_float(s, round));
        cr_assert_eq(trp_stream_wait(s, NULL), TRP_OK);
        trp_scope_end(s, scope);
    }
    trp_runtime_read_counters(runtime, &after);
    cr_assert_eq(after.messages, before.messages);
    cr_assert_eq(heap.calls, calls);
}

Test(calls, arrays_outlive_the_cache_that_planned_them)
{
    trp_array *x = arange(s, TRP_F32, LARGE);
    trp_array *pending = trp_array_add(s, x, x);
    for (int64_t start = 0; start < 5000; start++) {
        trp_scope scope = trp_scope_begin(s);
        cr_assert_eq(trp_array_dims(trp_array_slice(s, x, 0, start, LARGE, 1))[0], LARGE - start);
        trp_scope_end(s, scope);
    }
    cr_assert_eq(element(s, trp_array_add(s, pending, x), 5), 15);
}

Test(calls, new_sizes_compile_nothing)
{
    static float data[4000 * 8];
    for (size_t i = 0; i < sizeof data / sizeof *data; i++)
        data[i] = (float)(i % 8);
    size_t calls = 0;
    for (int64_t rows = 3000; rows < 3100; rows++) {
        calls = rows == 3001 ? heap.calls : calls;
        trp_scope scope = trp_scope_begin(s);
        trp_array *x = trp_array_wrap(s, TRP_F32, 2, (int64_t[]){rows, 8}, NULL, data);
        trp_array *sums = trp_array_sum(s, trp_array_mul(s, x, x), 0);
        cr_assert_eq(element(s, sums, 3), 9.0 * (double)rows);
        trp_scope_end(s, scope);
    }
    cr_assert_lt(heap.calls - calls, 100 * 8, "one compilation takes dozens of allocations");
}

Test(calls, a_shared_plan_still_checks_each_size)
{
    for (int64_t count = 300; count >= 297; count--) {
        trp_array *results[2], *k = trp_array_ints(s, 1, (int64_t[]){298});
        trp_array_op_multi(s, "TopK", 2, (trp_array *[]){arange(s, TRP_F32, count), k}, 2, results);
        if (count < 298)
            expect_failure(results[1], TRP_ERR_SHAPE, "297");
        else
            cr_assert(element(s, results[0], 1) == count - 2 &&
                      element(s, results[1], 0) == count - 1);
    }
}

Test(calls, a_repeated_call_sees_new_values_and_new_errors)
{
    trp_array *x = arange(s, TRP_I8, 100);
    for (int64_t i = 0; i < 130; i++) {
        trp_array *least = trp_array_min(s, x, trp_array_int(s, i));
        trp_array *at = trp_array_add(s, arange(s, TRP_I64, 1), trp_array_int(s, i));
        trp_array *picked = TRP_ARRAY_OP(s, "Gather", x, at);
        if (i < 100)
            cr_assert(element(s, picked, 0) == i && element(s, least, 99) == i);
        else
            expect_failure(picked, TRP_ERR_RANGE, "Gather");
        if (i > 127)
            expect_failure(least, TRP_ERR_RANGE, "does not fit");
    }
}

Test(calls, dlpack_goes_out_and_in_with_no_copy)
{
    float data[] = {0, 1, 2, 3, 4, 5};
    trp_array *x = trp_array_wrap(s, TRP_F32, 2, (int64_t[]){2, 3}, NULL, data);
    DLManagedTensor *managed;
    cr_assert_eq(trp_array_to_dlpack(s, TRP_ARRAY_OP(s, "Transpose", x), &managed, NULL), TRP_OK);
    cr_assert_eq(managed->dl_tensor.data, data);
    cr_assert_eq(managed->dl_tensor.strides[1], 3);
    cr_assert(managed->dl_tensor.dtype.code == kDLFloat && managed->dl_tensor.dtype.bits == 32);
    cr_assert_eq(element(s, trp_array_from_dlpack(s, managed), 1), 3);

    cr_assert_eq(trp_array_to_dlpack(s, x, &managed, NULL), TRP_OK);
    managed->dl_tensor.device.device_type = kDLCUDA;
    expect_failure(trp_array_from_dlpack(s, managed), TRP_ERR_UNSUPPORTED, "host memory");
}

Test(calls, arrays_feed_a_model_and_take_its_output_with_no_copy)
{
    trp_builder *builder = trp_builder_create(runtime, 21);
    trp_builder_input(builder, "x", TRP_F32, "n");
    trp_builder_node(builder, "Neg", "x", "y");
    trp_builder_outputs(builder, "y");
    trp_model *model;
    cr_assert_eq(trp_builder_finish(builder, NULL, &model, NULL), TRP_OK);
    trp_tensor *input, *output, *again;
    cr_assert_eq(trp_array_read(s, trp_array_sqrt(s, arange(s, TRP_F32, LARGE)), &input, NULL),
                 TRP_OK);
    cr_assert_eq(trp_model_run(model, &(trp_input){"x", input}, 1, &output, 1, NULL), TRP_OK);
    void *elements = trp_tensor_data(output);
    trp_array *y = trp_array_from_tensor(s, output);
    cr_assert_eq(trp_array_read(s, y, &again, NULL), TRP_OK);
    cr_assert_eq(trp_tensor_data(again), elements);
    cr_assert_eq(element(s, y, 9), -3);
    trp_tensor_release(again);
    trp_tensor_release(input);
    trp_model_release(model);
}

static trp_status sum_after_update(float *data, float *out)
{
    trp_array *x = trp_array_wrap(s, TRP_F32, 1, (int64_t[]){LARGE}, NULL, data);
    trp_array *y =
        trp_array_add(s, trp_array_mul(s, x, trp_array_float(s, 2)), trp_array_int(s, 1));
    trp_status status = trp_array_update(s, "Add", trp_array_slice(s, y, 0, 1, 9, 1),
                                         trp_array_slice(s, y, 0, 0, 8, 1), NULL);
    trp_tensor *sum;
    if (status == TRP_OK &&
        (status = trp_array_read(s, trp_array_sum(s, y, 0), &sum, NULL)) == TRP_OK) {
        *out = *(float *)trp_tensor_data(sum);
        trp_tensor_release(sum);
    }
    return status;
}

Test(calls, each_failed_allocation_gives_a_status_and_leaks_nothing)
{
    static float zeros[LARGE];
    for (size_t n = 1;; n++) {
        heap.failing_call = heap.calls + n;
        float sum = 0;
        trp_status status = sum_after_update(zeros, &sum);
        bool fired = heap.calls >= heap.failing_call;
        cr_assert(status == TRP_OK ? sum == LARGE + 8 : status == TRP_ERR_NOMEM && fired, "at %zu",
                  n);
        stop_stream();
        start_stream();
        if (!fired) {
            cr_assert_gt(n, 10);
            break;
        }
    }
}
