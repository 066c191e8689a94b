/* What the runtime keeps between runs: blocks, index lists and variants. */
#include "fixture.h"

#include "actors/model/model.h"

#include <pthread.h>

SERVE_SUITE(cache);

#define MEGABYTE ((size_t)1 << 20)

static atomic_size_t held, most_held;

/* Each allocation is preceded by its size, and that of this header. */
static void *allocate_within(void *cap, size_t size, size_t alignment)
{
    alignment = TRP_MAX(alignment, 2 * sizeof(size_t));
    char *start = held + size <= *(size_t *)cap
                      ? trp_alloc_aligned(&trp_system_allocator, size + alignment, alignment)
                      : NULL;
    if (!start)
        return NULL;
    size_t *memory = (size_t *)(start + alignment), now = atomic_fetch_add(&held, size) + size;
    memory[-1] = size;
    memory[-2] = alignment;
    most_held = TRP_MAX(most_held, now);
    return memory;
}

static void release_within(void *cap, void *memory)
{
    (void)cap;
    held -= ((size_t *)memory)[-1];
    free((char *)memory - ((size_t *)memory)[-2]);
}

static void restart_within(size_t workers, size_t bytes)
{
    static size_t cap;
    stop_runtime();
    cap = bytes;
    queue = NULL;
    trp_allocator allocator = {allocate_within, release_within, &cap};
    trp_runtime_options options = {sizeof options, workers, &allocator};
    cr_assert_eq(trp_runtime_create(&options, &runtime, NULL), TRP_OK);
    most_held = held;
}

static trp_status run_at(trp_model *model, int64_t length)
{
    static float zeros[4 * MEGABYTE];
    trp_tensor *x;
    cr_assert_eq(trp_tensor_wrap(runtime, TRP_F32, 1, &length, zeros, &x, NULL), TRP_OK);
    trp_status status = run_now(model, (trp_run_options){0}, 1, &x);
    trp_tensor_release(x);
    return status;
}

Test(cache, blocks_stay_within_twice_the_peak_and_make_way_for_an_allocation)
{
    for (int is_capped = 0; is_capped < 2; is_capped++) {
        restart_within(2, (is_capped ? 20 : 1000) * MEGABYTE);
        trp_model *model = unary_model("Relu");
        for (int64_t i = 1; i <= 200; i++)
            cr_assert_eq(run_at(model, i * 1103515245 % (4 * (int64_t)MEGABYTE)), TRP_OK);
        cr_assert_lt(most_held, (2 * 16 + 3) * MEGABYTE);
        trp_tensor_release(filled(TRP_U8, 1, (int64_t[]){16 * MEGABYTE}, 0));
        trp_model_release(model);
    }
}

Test(cache, index_lists_are_counted_and_returned)
{
    restart_within(2, 1000 * MEGABYTE);
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, "n");
    trp_builder_constant(b, "pads", TRP_I64, "2", (int64_t[]){2, 2});
    trp_builder_node(b, "Pad", "x, pads", "y");
    trp_builder_string(b, "mode", "reflect");
    trp_model *model = build(b, "y");
    for (int64_t i = 0; i < 8; i++)
        cr_assert_eq(run_at(model, (int64_t)MEGABYTE + i), TRP_OK);
    cr_assert_lt(most_held, read_memory().peak + MEGABYTE);
    AWAIT(held < MEGABYTE);
    trp_model_release(model);
}

static trp_model *product;
static trp_tensor *matrix;

static void *multiply(void *unused)
{
    for (int i = 0; i < 3; i++)
        if (run_now(product, (trp_run_options){0}, 1, &matrix) != TRP_OK)
            abort();
    return unused;
}

Test(cache, scratch_does_not_multiply_workers_by_runs)
{
    restart_within(32, 1000 * MEGABYTE);
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, "n, n");
    trp_builder_node(b, "MatMul", "x, x", "square");
    trp_builder_node(b, "Erf", "square", "y");
    product = build(b, "y");
    matrix = filled(TRP_F32, 2, (int64_t[]){256, 256}, 0);
    multiply(NULL);
    const uint64_t alone = read_memory().peak, tensors = 3 * sizeof(float[256][256]);
    pthread_t threads[32];
    for (size_t i = 0; i < 32; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, multiply, NULL), 0);
    for (size_t i = 0; i < 32; i++)
        pthread_join(threads[i], NULL);
    cr_assert_lt(read_memory().peak, 5 * alone + 32 * tensors);
    trp_tensor_release(matrix);
    trp_model_release(product);
}

/* Each value of `axis` needs a variant of its own, and one past the rank fails to compile. */
static trp_model *axis_model(void)
{
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, "1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2");
    trp_builder_input(b, "axis", TRP_I64, "1");
    trp_builder_node(b, "Unsqueeze", "x, axis", "y");
    return build(b, "y");
}

static trp_tensor *const *inputs_with_axis(int64_t axis, trp_tensor *inputs[2])
{
    inputs[0] = filled(TRP_F32, 12, (int64_t[]){1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2}, 1);
    inputs[1] = filled(TRP_I64, 1, (int64_t[]){1}, (double)axis);
    return inputs;
}

/* A compilation makes many allocations, and a run few. */
static bool compiles(trp_model *model, int64_t axis)
{
    trp_tensor *inputs[2];
    inputs_with_axis(axis, inputs);
    const size_t before = heap.calls;
    cr_assert_eq(run_now(model, (trp_run_options){0}, 2, inputs) == TRP_OK, axis <= 12);
    const size_t calls = heap.calls - before;
    trp_tensor_release(inputs[0]);
    trp_tensor_release(inputs[1]);
    return calls > 0;
}

Test(cache, the_variant_that_is_dropped_is_the_least_recently_used)
{
    trp_model *model = axis_model();
    for (int64_t axis = -10; axis < 10; axis++)
        cr_assert(compiles(model, axis));
    for (int64_t axis = 10; axis <= 11; axis++)
        cr_assert(compiles(model, axis));
    for (int round = 0; round < 8; round++)
        cr_assert(!compiles(model, 10 + round % 2));
    trp_model_release(model);
}

Test(cache, a_failed_compilation_is_remembered)
{
    trp_model *model = axis_model();
    cr_assert(compiles(model, 50) && compiles(model, 51));
    cr_assert(!compiles(model, 50) && !compiles(model, 51) && compiles(model, 3));
    trp_model_release(model);
}

Test(cache, runs_that_wait_for_a_compilation_hold_no_worker)
{
    trp_model *model = axis_model(), *other = unary_model("Neg");
    trp_tensor *inputs[2], *x = filled(TRP_F32, 1, (int64_t[]){1}, 5);
    inputs_with_axis(3, inputs);
    /* As a compilation does. */
    pthread_mutex_lock(&model->compile_lock);
    model->is_compiling = true;
    for (int i = 0; i < 8; i++)
        trp_pending_release(start(model, (trp_run_options){0}, 2, inputs));
    trp_pending_release(start(other, (trp_run_options){0}, 1, &x));
    cr_assert_eq(result_of(next_ended(), TRP_OK), -5);
    trp_pending_release(start(model, (trp_run_options){.timeout_ns = 1000000}, 2, inputs));
    result_of(next_ended(), TRP_ERR_TIMEOUT);
    model->is_compiling = false;
    pthread_mutex_unlock(&model->compile_lock);
    cr_assert(compiles(model, 4));
    for (int i = 0; i < 8; i++)
        cr_assert_eq(result_of(next_ended(), TRP_OK), 1);
    trp_tensor *tensors[] = {inputs[0], inputs[1], x};
    for (size_t i = 0; i < 3; i++)
        trp_tensor_release(tensors[i]);
    trp_model_release(model);
    trp_model_release(other);
}
