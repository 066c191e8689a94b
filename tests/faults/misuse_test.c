/* Wrong calls to the public API. Each gives a status and a reason, and harms nothing. */
#include "tests/actors/fixture.h"

FIXTURE_SUITE(misuse);

#define assert_fails(call, status, words)                \
    do {                                                 \
        cr_assert_eq(call, status, "%s", error.message); \
        assert_says(error.message, words);               \
    } while (0)

Test(misuse, tensors)
{
    trp_tensor *made;
    int64_t dims[TRP_MAX_RANK + 1] = {2, -1}, vast[] = {INT64_MAX, 4};
    float elements[3];
    assert_fails(trp_tensor_create(NULL, TRP_F32, 1, dims, &made, &error), TRP_ERR_ARGUMENT,
                 "runtime");
    assert_fails(trp_tensor_create(runtime, 14, 1, dims, &made, &error), TRP_ERR_TYPE, "14 is not");
    assert_fails(trp_tensor_create(runtime, TRP_F32, TRP_COUNTOF(dims), dims, &made, &error),
                 TRP_ERR_LIMIT, "rank 17");
    assert_fails(trp_tensor_create(runtime, TRP_F32, 1, NULL, &made, &error), TRP_ERR_ARGUMENT,
                 "dims");
    assert_fails(trp_tensor_create(runtime, TRP_F32, 2, dims, &made, &error), TRP_ERR_SHAPE,
                 "[2, -1]");
    assert_fails(trp_tensor_create(runtime, TRP_F32, 2, vast, &made, &error), TRP_ERR_SHAPE,
                 "too large");
    assert_fails(trp_tensor_wrap(runtime, TRP_F32, 1, dims, (char *)elements + 1, &made, &error),
                 TRP_ERR_ARGUMENT, "aligned to 4");
    assert_fails(trp_tensor_wrap(runtime, TRP_F32, 1, dims, NULL, &made, &error), TRP_ERR_ARGUMENT,
                 "address");
    cr_assert_null(made);
}

Test(misuse, loading)
{
    trp_model *model;
    assert_fails(trp_model_load(runtime, NULL, NULL, &model, &error), TRP_ERR_ARGUMENT, "path");
    assert_fails(trp_model_load_memory(runtime, NULL, 1, NULL, &model, &error), TRP_ERR_ARGUMENT,
                 "bytes");
    trp_model_options options = {.precision = TRP_I8};
    assert_fails(trp_model_load(runtime, GRAPH("affine"), &options, &model, &error),
                 TRP_ERR_ARGUMENT, "`size`");
    options.size = sizeof options;
    assert_fails(trp_model_load(runtime, GRAPH("affine"), &options, &model, &error),
                 TRP_ERR_ARGUMENT, "precision");
    cr_assert_null(model);
}

Test(misuse, running)
{
    trp_model *model = load(GRAPH("affine"));
    trp_input x = {NULL, tensor(TRP_F32, 2, (int64_t[]){1, 2}, NULL)};
    trp_tensor *outputs[3];
    assert_fails(trp_model_run(NULL, &x, 1, outputs, 1, &error), TRP_ERR_ARGUMENT, "NULL");
    assert_fails(trp_model_run(model, NULL, 1, outputs, 1, &error), TRP_ERR_ARGUMENT, "NULL");
    assert_fails(trp_model_run(model, &x, 1, NULL, 1, &error), TRP_ERR_ARGUMENT, "NULL");
    assert_fails(trp_model_run(model, &x, 1, outputs, 3, &error), TRP_ERR_ARGUMENT, "has 2");
    assert_fails(trp_model_start(model, NULL, &x, 1, NULL, NULL, &error), TRP_ERR_ARGUMENT,
                 "completion");
    assert_fails(trp_model_enable_batching(model, NULL, NULL, 2, &error), TRP_ERR_ARGUMENT, "NULL");
    assert_gives(RUN(model, x.tensor), "[1, 3] 5 7 9; [] 21");
}

Test(misuse, eager_calls)
{
    trp_stream *s;
    assert_ok(trp_stream_create(runtime, NULL, &s, &error));
    float elements[] = {1, 2, 3, 4};
    trp_array *x = trp_array_wrap(s, TRP_F32, 1, (int64_t[]){4}, NULL, elements);
    trp_array *sparse = trp_array_wrap(s, TRP_F32, 1, (int64_t[]){4}, &(int64_t){INT64_MAX}, x);
    assert_fails(trp_array_status(sparse, &error), TRP_ERR_LIMIT, "stride");
    assert_fails(trp_array_status(trp_array_from_tensor(s, NULL), &error), TRP_ERR_ARGUMENT,
                 "NULL");
    assert_fails(trp_array_status(trp_array_ints(s, 1, NULL), &error), TRP_ERR_ARGUMENT, "values");
    assert_fails(trp_array_status(TRP_ARRAY_OP(s, " ", x), &error), TRP_ERR_ARGUMENT, "operator");
    assert_fails(trp_array_assign(s, trp_array_int(s, 1), x, &error), TRP_ERR_ARGUMENT, "target");
    assert_fails(trp_array_assign(s, x, NULL, &error), TRP_ERR_ARGUMENT, "NULL");

    trp_array *halves[2];
    trp_array_op_multi(s, "Neg", 1, &x, 2, halves);
    cr_assert(trp_array_status(halves[0], NULL) && trp_array_status(halves[1], NULL));
    trp_array_op_multi(s, "Split num_outputs=2", 1, &x, 2, halves);
    assert_ok(trp_array_assign(s, halves[0], halves[1], &error));
    assert_ok(trp_stream_wait(s, &error));
    cr_assert_arr_eq(elements, ((float[]){3, 4, 3, 4}), sizeof elements);
    trp_stream_destroy(s);
}
