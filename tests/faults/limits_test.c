/* Small graphs that ask for a great deal. The allocator's cap shows that they do not get it. */
#include "actors/model/report.h"
#include "graph/source.h"
#include "tests/actors/fixture.h"

static void setup(void)
{
    fixture_open();
    heap.most_bytes = (size_t)64 << 20;
}

TestSuite(limits, .init = setup, .fini = fixture_close, .timeout = 120);

static trp_builder *with_input(void)
{
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, "1");
    return b;
}

static void assert_refused(trp_builder *b, const char *words)
{
    trp_model *model;
    trp_builder_outputs(b, "y");
    cr_assert_eq(trp_builder_finish(b, NULL, &model, &error), TRP_ERR_LIMIT, "%s", error.message);
    assert_says(error.message, words);
}

static trp_builder *adding_zeros(int64_t rows, int64_t columns)
{
    trp_builder *b = with_input();
    trp_builder_constant(b, "shape", TRP_I64, "2", (int64_t[]){rows, columns});
    trp_builder_node(b, "ConstantOfShape", "shape", "zeros");
    trp_builder_node(b, "Add", "zeros, x", "y");
    return b;
}

Test(limits, inputs_that_ask_for_ever_new_variants_take_bounded_memory)
{
    heap.most_bytes = 0; /* It counts freed bytes too. */
    static float table[256][128];
    for (size_t row = 0; row < TRP_COUNTOF(table); row++)
        table[row][0] = (float)row;
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, "1, 128");
    trp_builder_input(b, "scales", TRP_F32, "2");
    trp_builder_constant(b, "table", TRP_F32, "256, 128", table);
    trp_builder_node(b, "Resize", "table,, scales", "resized");
    trp_builder_string(b, "mode", "linear");
    trp_builder_node(b, "Gemm", "x, resized", "product");
    trp_builder_int(b, "transB", 1);
    trp_builder_node(b, "ReduceMax", "product", "y");
    trp_builder_outputs(b, "y");
    trp_model *model = build(b);

    const trp_tensor *x = tensor(TRP_F32, 2, (int64_t[]){1, 128}, NULL), *scales = FLOATS(1, 1);
    size_t weight_bytes[80];
    for (size_t round = 0; round < TRP_COUNTOF(weight_bytes); round++) {
        *(float *)trp_tensor_data(scales) = 1.5f + (float)round * 1e-5f;
        assert_gives(RUN(model, x, scales), "[1, 1] 255");
        trp_region region = {&trp_system_allocator};
        trp_model_report report;
        assert_ok(trp_model_describe(model, (trp_input[]){{NULL, x}, {NULL, scales}}, 2, 0, &region,
                                     &report, &error));
        weight_bytes[round] = report.weight_bytes;
        trp_region_release(&region);
    }
    cr_assert_eq(weight_bytes[79], weight_bytes[39]);
}

Test(limits, a_constant_whose_size_overflows_is_refused)
{
    assert_refused(adding_zeros((int64_t)1 << 32, (int64_t)1 << 32), "too large");
    assert_refused(adding_zeros((int64_t)1 << 23, (int64_t)1 << 23), "too large");
}

Test(limits, a_huge_constant_is_not_made_at_load)
{
    trp_builder *b = adding_zeros(1 << 20, 1 << 20);
    trp_builder_outputs(b, "y");
    trp_model *model = build(b);
    assert_ok(trp_runtime_set_memory_limit(runtime, 1 << 20, &error));
    assert_says(RUN(model, FLOATS(1)).text, "memory limit is 1048576");
}

Test(limits, a_huge_sum_of_constants_is_not_worked_out_at_load)
{
    trp_builder *b = with_input();
    trp_builder_constant(b, "shape", TRP_I64, "2", (int64_t[]){1 << 20, 1 << 20});
    trp_builder_node(b, "ConstantOfShape", "shape", "zeros");
    trp_builder_node(b, "ReduceSum", "zeros", "y");
    trp_builder_outputs(b, "y");
    cr_assert_eq(trp_model_output_count(build(b)), 1);
}

Test(limits, a_rank_past_the_limit_is_refused)
{
    trp_builder *b = with_input();
    trp_builder_constant(b, "axes", TRP_I64, "16",
                         (int64_t[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
    trp_builder_node(b, "Unsqueeze", "x, axes", "y");
    assert_refused(b, "16");
}

/* Each level but the last is an If that data decides. */
static void nest(trp_builder *b, int levels, const char *result)
{
    if (levels == 0) {
        trp_builder_node(b, "Neg", "x", result);
        return;
    }
    short_text inner = text_of("y%d", levels);
    trp_builder_node(b, "If", "positive", result);
    trp_builder_begin_graph(b, "then_branch");
    nest(b, levels - 1, inner.text);
    trp_builder_outputs(b, inner.text);
    trp_builder_end_graph(b);
    trp_builder_begin_graph(b, "else_branch");
    trp_builder_outputs(b, "x");
    trp_builder_end_graph(b);
}

static trp_builder *nested(int levels)
{
    trp_builder *b = with_input();
    trp_builder_constant(b, "zero", TRP_F32, "", (float[]){0});
    trp_builder_node(b, "Greater", "x, zero", "positive");
    nest(b, levels, "y");
    return b;
}

Test(limits, nesting_works_up_to_the_limit_and_is_refused_past_it)
{
    trp_builder *b = nested(TRP_MAX_NESTING);
    trp_builder_outputs(b, "y");
    trp_model *model = build(b);
    assert_gives(RUN(model, FLOATS(2)), "[1] -2");
    assert_gives(RUN(model, FLOATS(-3)), "[1] -3");
    assert_refused(nested(TRP_MAX_NESTING + 1), "32");
}

Test(limits, one_node_too_many_is_refused)
{
    heap.most_bytes = (size_t)2 << 30;
    trp_builder *b = with_input();
    for (int i = 0; i < TRP_MAX_NODES; i++)
        trp_builder_node(b, "Neg", "x", TEXT("y%d", i));
    trp_builder_node(b, "Neg", "x", "y");
    assert_refused(b, "1000000 nodes");
}

Test(limits, a_size_from_an_input_is_checked_at_the_run)
{
    trp_builder *b = with_input();
    trp_builder_input(b, "shape", TRP_I64, "2");
    trp_builder_node(b, "Expand", "x, shape", "y");
    trp_builder_outputs(b, "y");
    trp_model *model = build(b);
    const trp_tensor *x = FLOATS(7);
    const int64_t sizes[] = {-1, (int64_t)1 << 32, (int64_t)1 << 62};
    for (size_t i = 0; i < TRP_COUNTOF(sizes); i++) {
        outcome got = RUN(model, x, INTEGERS(sizes[i], sizes[i]));
        cr_assert(got.status == TRP_ERR_SHAPE || got.status == TRP_ERR_LIMIT, "%s", got.text);
    }
    assert_gives(RUN(model, x, INTEGERS(1, 2)), "[1, 2] 7 7");
}

Test(limits, a_constant_that_doubles_at_each_node_is_not_made_at_load)
{
    heap.most_bytes = (size_t)256 << 20;
    trp_builder *b = with_input();
    trp_builder_constant(b, "c0", TRP_F32, "2", (float[]){1, 2});
    for (int i = 0; i < 36; i++) {
        trp_builder_node(b, "Concat", TEXT("c%d, c%d", i, i), TEXT("c%d", i + 1));
        trp_builder_int(b, "axis", 0);
    }
    trp_builder_node(b, "Add", "c36, x", "y");
    trp_builder_outputs(b, "y");
    cr_assert_eq(trp_model_output_count(build(b)), 1);
}

Test(limits, a_range_as_long_as_an_input_says_is_within_the_memory_limit)
{
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "end", TRP_I64, "");
    trp_builder_constant(b, "one", TRP_I64, "", (int64_t[]){1});
    trp_builder_constant(b, "axis", TRP_I64, "", (int64_t[]){0});
    trp_builder_node(b, "Range", "one, end, one", "numbers");
    trp_builder_node(b, "CumSum", "numbers, axis", "totals");
    trp_builder_node(b, "ReduceMax", "totals", "y");
    trp_builder_outputs(b, "y");
    trp_model *model = build(b);
    assert_ok(trp_runtime_set_memory_limit(runtime, 1 << 20, &error));
    assert_gives(RUN(model, SCALAR(5)), "[1] 10");
    assert_says(RUN(model, SCALAR(1 << 21)).text, "memory limit is 1048576");
}

/* Each level carries a list, and appends what the level within gives. */
static void nest_growing_loops(trp_builder *b, int level)
{
    trp_builder_node(b, "Loop", "trips,, x", TEXT("y%d", level));
    trp_builder_begin_graph(b, "body");
    trp_builder_input(b, TEXT("trip%d", level), TRP_I64, "");
    trp_builder_input(b, TEXT("go%d", level), TRP_BOOL, "");
    trp_builder_input(b, TEXT("list%d", level), TRP_F32, NULL);
    if (level > 0)
        nest_growing_loops(b, level - 1);
    trp_builder_node(b, "Concat", level ? TEXT("list%d, y%d", level, level - 1) : "list0, x",
                     TEXT("longer%d", level));
    trp_builder_int(b, "axis", 0);
    trp_builder_outputs(b, TEXT("go%d, longer%d", level, level));
    trp_builder_end_graph(b);
}

Test(limits, nested_loops_whose_sizes_change_do_not_double_the_work_at_each_level)
{
    trp_builder *b = with_input();
    trp_builder_input(b, "trips", TRP_I64, "");
    nest_growing_loops(b, 24);
    trp_builder_node(b, "ReduceSum", "y24", "y");
    trp_builder_outputs(b, "y");
    assert_gives(RUN(build(b), FLOATS(1), SCALAR(1)), "[1] 26");
}
