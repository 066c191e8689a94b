#include "tests/import/fixture.h"

#include "tests/support/counting_heap.h"

#include <troupe/builder.h>
#include <troupe/runtime.h>

static counting_heap heap;
static trp_runtime *runtime;
static trp_model *model;

static void start(void)
{
    counting_heap_init(&heap, 0);
    trp_runtime_options options = {sizeof options, .workers = 1, .allocator = &heap.allocator};
    ASSERT_OK(trp_runtime_create(&options, &runtime, &error));
}

static void stop(void)
{
    trp_model_release(model);
    trp_runtime_destroy(runtime);
}

TestSuite(builder, .init = start, .fini = stop, .timeout = 60);

static trp_builder *begin(void)
{
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, " batch ,2");
    return b;
}

static trp_status finish(trp_builder *b)
{
    trp_builder_outputs(b, "y");
    return trp_builder_finish(b, NULL, &model, &error);
}

static void expect_result(const float *x, trp_bytes expected)
{
    trp_tensor *input, *output;
    ASSERT_OK(trp_tensor_wrap(runtime, TRP_F32, 2, (int64_t[]){1, 2}, (void *)x, &input, &error));
    ASSERT_OK(trp_model_run(model, &(trp_input){"x", input}, 1, &output, 1, &error));
    cr_assert_eq(trp_tensor_count(output) * sizeof(float), expected.size);
    cr_expect_arr_eq(trp_tensor_data(output), expected.data, expected.size);
    trp_tensor_release(output);
    trp_tensor_release(input);
}

/* The largest element of x times a wide matrix, whose last column is [4, 8] and the rest zeros. */
static trp_status build_wide_layer(void)
{
    float weights[2][300] = {[0][299] = 4, [1][299] = 8};
    trp_builder *b = begin();
    trp_builder_node(b, "ReduceMax", "h", "y");
    trp_builder_node(b, "MatMul", "x, w", "h");
    trp_builder_constant(b, "w", TRP_F32, "2, 300", weights);
    memset(weights, 0xff, sizeof weights);
    return finish(b);
}

Test(builder, copies_constants_and_sorts_nodes)
{
    ASSERT_OK(build_wide_layer());
    const trp_port *x = trp_model_input(model, 0);
    cr_expect(x->rank == 2 && strcmp(x->dim_names[0], "batch") == 0 && x->dims[1] == 2);
    expect_result((float[]){1, 2}, ARRAY(float, 20));
}

Test(builder, passes_each_kind_of_attribute)
{
    trp_builder *b = begin();
    trp_builder_node(b, "Constant", NULL, "most");
    trp_builder_tensor(b, "value", TRP_F32, "", (float[]){5});
    trp_builder_node(b, "Clip", "x,, most", "clipped");
    trp_builder_node(b, "LeakyRelu", "clipped", "leaky");
    trp_builder_float(b, "alpha", 0.5);
    trp_builder_node(b, "Constant", "", "scales");
    trp_builder_floats(b, "value_floats", (double[]){1, 10}, 2);
    trp_builder_node(b, "Mul", "leaky, scales", "scaled");
    trp_builder_node(b, "Constant", "", "pads");
    trp_builder_ints(b, "value_ints", (int64_t[]){0, 1, 0, 0}, 4);
    trp_builder_node(b, "Pad", "scaled, pads", "y");
    trp_builder_string(b, "mode", "edge");
    ASSERT_OK(finish(b));
    expect_result((float[]){-4, 9}, ARRAY(float, -2, -2, 50));
}

Test(builder, copies_a_list_of_strings)
{
    char activations[2][8] = {"Relu", "Tanh"};
    trp_builder *b = begin();
    trp_builder_constant(b, "axis", TRP_I64, "1", (int64_t[]){0});
    trp_builder_constant(b, "w", TRP_F32, "2, 1, 2", (float[]){1, 1, 100, 100});
    trp_builder_constant(b, "r", TRP_F32, "2, 1, 1", (float[]){0, 0});
    trp_builder_node(b, "Unsqueeze", "x, axis", "steps");
    trp_builder_node(b, "RNN", "steps, w, r", "y");
    trp_builder_int(b, "hidden_size", 1);
    trp_builder_string(b, "direction", "bidirectional");
    trp_builder_strings(b, "activations", (const char *[]){activations[0], activations[1]}, 2);
    memset(activations, 0, sizeof activations);
    ASSERT_OK(finish(b));
    expect_result((float[]){2, 3}, ARRAY(float, 5, 1));
}

Test(builder, discarding_frees_everything)
{
    size_t before = heap.live;
    trp_builder *b = begin();
    trp_builder_constant(b, "w", TRP_F32, "2, 300", (float[600]){0});
    trp_builder_node(b, "If", "x", "y");
    trp_builder_begin_graph(b, "then_branch");
    cr_expect_gt(heap.live, before);
    trp_builder_discard(b);
    cr_expect_eq(heap.live, before);
}

Test(builder, builds_a_loop_body)
{
    trp_builder *b = begin();
    trp_builder_constant(b, "trips", TRP_I64, "", (int64_t[]){3});
    trp_builder_node(b, "Loop", "trips, , x", "y");
    trp_builder_begin_graph(b, "body");
    trp_builder_input(b, "trip", TRP_I64, "");
    trp_builder_input(b, "go", TRP_BOOL, "");
    trp_builder_input(b, "product", TRP_NO_DTYPE, NULL);
    trp_builder_node(b, "Mul", "product, x", "next");
    trp_builder_outputs(b, "go, next");
    trp_builder_end_graph(b);
    ASSERT_OK(finish(b));
    expect_result((float[]){2, 3}, ARRAY(float, 16, 81));
}

#define EXPECT_MISUSE(calls, status, words)       \
    do {                                          \
        trp_builder *b = begin();                 \
        calls;                                    \
        trp_builder_node(b, "Neg", "x", "y");     \
        EXPECT_FAILURE(finish(b), status, words); \
        cr_expect_null(model);                    \
    } while (0)

Test(builder, reports_the_first_misuse)
{
    EXPECT_MISUSE((trp_builder_int(b, "axis", 1), trp_builder_end_graph(b)), TRP_ERR_ARGUMENT,
                  "trp_builder_int(axis): this graph has no node yet");
    EXPECT_MISUSE(trp_builder_end_graph(b), TRP_ERR_ARGUMENT, "no sub-graph was begun");
    EXPECT_MISUSE((trp_builder_node(b, "If", "x", "z"), trp_builder_begin_graph(b, "then_branch")),
                  TRP_ERR_ARGUMENT, "lacks its trp_builder_end_graph");
    EXPECT_MISUSE(trp_builder_input(b, NULL, TRP_F32, ""), TRP_ERR_ARGUMENT, "NULL");
    EXPECT_MISUSE(trp_builder_input(b, "z", 14, ""), TRP_ERR_ARGUMENT, "14 is no element type");
    EXPECT_MISUSE(trp_builder_input(b, "z", TRP_F32, "2x3"), TRP_ERR_ARGUMENT, "\"2x3\"");
    EXPECT_MISUSE(trp_builder_input(b, "z", TRP_F32, "[2, 3]"), TRP_ERR_ARGUMENT, "\"[2, 3]\"");
    EXPECT_MISUSE(trp_builder_constant(b, "c", TRP_U8, "n", ""), TRP_ERR_ARGUMENT, "is numbers");
    EXPECT_MISUSE(trp_builder_constant(b, "c", TRP_U8, "1", NULL), TRP_ERR_ARGUMENT, "NULL");
    EXPECT_MISUSE(trp_builder_node(b, "Neg", "absent", "z"), TRP_ERR_FORMAT, "reads 'absent'");
    EXPECT_FAILURE(finish(trp_builder_create(NULL, 21)), TRP_ERR_ARGUMENT, "needs a runtime");
}

Test(builder, names_an_operator_of_another_domain)
{
    trp_builder *b = begin();
    trp_builder_node(b, "Neg", "x", "y");
    trp_builder_domain(b, "com.example", 1);
    EXPECT_FAILURE(finish(b), TRP_ERR_UNSUPPORTED, "com.example");
}

Test(builder, bounds_nesting)
{
    trp_builder *b = begin();
    for (int depth = 0; depth <= TRP_MAX_NESTING; depth++) {
        trp_builder_node(b, "If", "x", "y");
        trp_builder_begin_graph(b, "then_branch");
    }
    EXPECT_FAILURE(finish(b), TRP_ERR_LIMIT, "32 levels");
}

Test(builder, survives_each_failed_allocation)
{
    /* The first model also loads the plugin, which stays. */
    ASSERT_OK(build_wide_layer());
    for (size_t call = 1;; call++) {
        trp_model_release(model);
        heap.failing_call = heap.calls + call;
        trp_status status = build_wide_layer();
        bool fired = heap.calls >= heap.failing_call;
        cr_assert_eq(status, fired ? TRP_ERR_NOMEM : TRP_OK, "at %zu: %s", call, error.message);
        if (!fired) {
            cr_assert_gt(call, 3);
            break;
        }
    }
    stop();
    model = NULL;
    runtime = NULL;
    cr_expect_eq(heap.live, 0);
}
