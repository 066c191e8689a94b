/* Long independent runs of small launches, which become parallel actors. */
#include "actors/model/report.h"
#include "fixture.h"

FIXTURE_SUITE(paths);

enum {
    SIDE = 64,
    DEPTH = 40
};

/* Each layer moves the columns one place to the left and adds `step`, so that a layer which is
 * lost, repeated or given the other path's memory shows. */
static void add_path(trp_builder *b, const char *name, float step)
{
    trp_builder_constant(b, TEXT("%s_step", name), TRP_F32, "", &step);
    trp_builder_node(b, "Identity", "x", TEXT("%s0", name));
    for (int i = 1; i <= DEPTH; i++) {
        trp_builder_node(b, "MatMul", TEXT("%s%d, %s", name, i - 1, name),
                         TEXT("%s_moved%d", name, i));
        trp_builder_node(b, "Add", TEXT("%s_moved%d, %s_step", name, i, name),
                         TEXT("%s%d", name, i));
    }
}

/* Makes "a40" and "b40" of x [32, 64]. The first moves to the left, and the second to the right. */
static trp_builder *two_paths(void)
{
    static float left[SIDE][SIDE], right[SIDE][SIDE];
    for (int i = 0; i < SIDE; i++)
        left[(i + 1) % SIDE][i] = right[i][(i + 1) % SIDE] = 1;
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, "32, 64");
    trp_builder_constant(b, "a", TRP_F32, "64, 64", left);
    trp_builder_constant(b, "b", TRP_F32, "64, 64", right);
    add_path(b, "a", 1);
    add_path(b, "b", 100);
    return b;
}

static size_t kernel_actors(trp_model *model)
{
    trp_region region = {.heap = &heap.allocator};
    trp_model_report report;
    assert_ok(trp_model_describe(model, NULL, 0, 0, &region, &report, &error));
    trp_region_release(&region);
    return report.kernel_actors;
}

static const trp_tensor *counting(void)
{
    static float elements[32 * SIDE];
    for (size_t i = 0; i < TRP_COUNTOF(elements); i++)
        elements[i] = (float)i;
    return tensor(TRP_F32, 2, (int64_t[]){32, SIDE}, elements);
}

static float end_of_path(size_t at, size_t shift, float step)
{
    size_t row_start = at - at % SIDE;
    return (float)(row_start + (at + shift) % SIDE) + DEPTH * step;
}

Test(paths, two_heavy_runs_get_an_actor_each_and_memory_of_their_own)
{
    trp_builder *b = two_paths();
    trp_builder_outputs(b, "a40, b40");
    trp_model *model = build(b);
    cr_assert_eq(kernel_actors(model), 4, "one forks, two work and one joins");
    const trp_tensor *x = counting();
    for (int round = 0; round < 50; round++) {
        trp_tensor *outputs[2];
        assert_ok(trp_model_run(model, &(trp_input){NULL, x}, 1, outputs, 2, &error));
        const float *first = trp_tensor_data(outputs[0]), *second = trp_tensor_data(outputs[1]);
        size_t wrong = 0;
        for (size_t i = 0; i < trp_tensor_count(x); i++)
            wrong += first[i] != end_of_path(i, DEPTH, 1) ||
                     second[i] != end_of_path(i, SIDE - DEPTH, 100);
        cr_assert_eq(wrong, 0);
        trp_tensor_release(outputs[0]);
        trp_tensor_release(outputs[1]);
    }
}

Test(paths, they_join_rightly_in_concurrent_runs_and_under_a_limit)
{
    trp_builder *b = two_paths();
    trp_builder_node(b, "Concat", "a40, b40", "both");
    trp_builder_int(b, "axis", 0);
    trp_builder_node(b, "ReduceMin", "both", "least");
    trp_builder_node(b, "ReduceMax", "both", "most");
    trp_builder_outputs(b, "least, most");
    request job = {build(b), {counting()}, "[1, 1] 40; [1, 1] 6047"};
    cr_assert_eq(kernel_actors(job.model), 4);
    run_concurrently(4, 10, &job, 1);
    set_limit_for_one_run(job.model, job.inputs[0]);
    run_concurrently(4, 10, &job, 1);
}

/* The first write to an output allocates it, which two paths must not race to do. */
Test(paths, no_two_write_one_output)
{
    trp_builder *b = two_paths();
    trp_builder_node(b, "Concat", "a40, b40", "both");
    trp_builder_int(b, "axis", 0);
    trp_builder_outputs(b, "both");
    trp_region region = {.heap = &heap.allocator};
    trp_model_report report;
    assert_ok(trp_model_describe(build(b), NULL, 0, 0, &region, &report, &error));
    size_t actors[2], count = 0;
    for (size_t i = 0; i < report.launch_count; i++)
        for (size_t j = 0; j < report.launches[i].node_count; j++)
            if (strcmp(report.launches[i].nodes[j], "both") == 0 && count < 2)
                actors[count++] = report.launches[i].actor;
    trp_region_release(&region);
    cr_assert(count == 2 && actors[0] == actors[1]);
}

Test(paths, a_failed_allocation_in_either_ends_the_run_and_spoils_nothing)
{
    for (size_t n = 1, fired = true; fired; n++) {
        const trp_tensor *x = counting();
        trp_builder *b = two_paths();
        trp_builder_node(b, "ReduceMax", "a40", "first");
        trp_builder_node(b, "ReduceMax", "b40", "second");
        trp_builder_outputs(b, "first, second");
        trp_model *model = build(b);
        heap.failing_call = heap.calls + n;
        outcome got = RUN(model, x);
        fired = heap.calls >= heap.failing_call;
        heap.failing_call = 0;
        /* An allocation is tried again if there was a cache to free. */
        if (!fired || got.status != TRP_ERR_NOMEM)
            assert_gives(got, "[1, 1] 2087; [1, 1] 6047");
        assert_gives(RUN(model, x), "[1, 1] 2087; [1, 1] 6047");
        fixture_close();
        fixture_open();
    }
}
