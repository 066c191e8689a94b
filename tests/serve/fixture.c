#include "fixture.h"

#include "tensor/dtype.h"

#include <poll.h>

counting_heap heap;
trp_runtime *runtime;
trp_queue *queue;

static void create_runtime(size_t workers)
{
    counting_heap_init(&heap, 0);
    trp_runtime_options options = {sizeof options, workers, &heap.allocator,
                                   .no_workers = !workers};
    cr_assert_eq(trp_runtime_create(&options, &runtime, NULL), TRP_OK);
    cr_assert_eq(trp_queue_create(runtime, &queue, NULL), TRP_OK);
}

void stop_runtime(void)
{
    trp_queue_destroy(queue);
    trp_runtime_destroy(runtime);
    cr_assert_eq(heap.live, 0);
}

void start_runtime(void)
{
    create_runtime(2);
}

void restart_runtime(size_t workers)
{
    stop_runtime();
    create_runtime(workers);
}

trp_model *build(trp_builder *b, const char *outputs)
{
    trp_builder_outputs(b, outputs);
    trp_model *model;
    trp_error error;
    cr_assert_eq(trp_builder_finish(b, NULL, &model, &error), TRP_OK, "%s", error.message);
    return model;
}

trp_model *counter_model(void)
{
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, "n");
    trp_builder_input(b, "trips", TRP_I64, "");
    trp_builder_constant(b, "one", TRP_F32, "", &(float){1});
    trp_builder_node(b, "Loop", "trips,, x", "y");
    trp_builder_begin_graph(b, "body");
    trp_builder_input(b, "trip", TRP_I64, "");
    trp_builder_input(b, "goes", TRP_BOOL, "");
    trp_builder_input(b, "before", TRP_F32, "n");
    trp_builder_node(b, "Add", "before, one", "after");
    trp_builder_outputs(b, "goes, after");
    trp_builder_end_graph(b);
    return build(b, "y");
}

trp_model *stateful_model(void)
{
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "index", TRP_I64, "batch");
    trp_builder_input(b, "state", TRP_F32, "2, batch");
    trp_builder_input(b, "gain", TRP_F32, "");
    trp_builder_constant(b, "table", TRP_F32, "3", (float[]){10, 20, 30});
    trp_builder_node(b, "Gather", "table, index", "picked");
    trp_builder_node(b, "Mul", "picked, gain", "y");
    trp_builder_node(b, "Add", "state, y", "next");
    return build(b, "y, next");
}

trp_model *search_model(void)
{
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, "n");
    trp_builder_node(b, "Relu", "x", "positive");
    trp_builder_node(b, "NonZero", "positive", "positions");
    trp_builder_node(b, "Cast", "positions", "reals");
    trp_builder_int(b, "to", TRP_F32);
    trp_builder_node(b, "ReduceSum", "reals", "y");
    return build(b, "y");
}

trp_model *wall_model(void)
{
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, "n, 1");
    trp_builder_node(b, "Transpose", "x", "row");
    trp_builder_node(b, "Mul", "x, row", "square");
    trp_builder_constant(b, "across", TRP_I64, "1", &(int64_t){1});
    trp_builder_node(b, "ReduceMax", "square, across", "largest");
    trp_builder_node(b, "ReduceMax", "largest", "y");
    return build(b, "y");
}

trp_model *unary_model(const char *op)
{
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, "n");
    trp_builder_node(b, op, "x", "y");
    return build(b, "y");
}

trp_tensor *filled(trp_dtype dtype, size_t rank, const int64_t *dims, double value)
{
    trp_tensor *tensor;
    cr_assert_eq(trp_tensor_create(runtime, dtype, rank, dims, &tensor, NULL), TRP_OK);
    for (size_t i = 0; i < trp_tensor_count(tensor); i++)
        trp_set_real(dtype, trp_tensor_data(tensor), (int64_t)i, value);
    return tensor;
}

trp_tensor *scalar(trp_dtype dtype, double value)
{
    return filled(dtype, 0, NULL, value);
}

trp_pending *start(trp_model *model, trp_run_options options, size_t count,
                   trp_tensor *const *inputs)
{
    trp_input named[3];
    for (size_t i = 0; i < count; i++)
        named[i] = (trp_input){NULL, inputs[i]};
    options.size = sizeof options;
    trp_completion completion = {sizeof completion, .queue = queue};
    trp_pending *run;
    trp_error error;
    cr_assert_eq(trp_model_start(model, &options, named, count, &completion, &run, &error), TRP_OK,
                 "%s", error.message);
    return run;
}

trp_pending *next_ended(void)
{
    cr_assert_eq(poll(&(struct pollfd){trp_queue_fd(queue), POLLIN}, 1, 60000), 1);
    trp_pending *run = trp_queue_pop(queue);
    cr_assert_not_null(run);
    return run;
}

float result_of(trp_pending *run, trp_status expected)
{
    trp_tensor *output;
    trp_error error = {0};
    cr_assert_eq(trp_pending_result(run, &output, 1, &error), expected, "%s", error.message);
    float value = output ? *(float *)trp_tensor_data(output) : 0;
    trp_tensor_release(output);
    trp_pending_release(run);
    return value;
}

trp_status run_now(trp_model *model, trp_run_options options, size_t count,
                   trp_tensor *const *inputs)
{
    trp_input named[3];
    for (size_t i = 0; i < count; i++)
        named[i] = (trp_input){NULL, inputs[i]};
    options.size = sizeof options;
    trp_tensor *output;
    trp_status status = trp_model_run_with(model, &options, named, count, &output, 1, NULL);
    trp_tensor_release(output);
    return status;
}

trp_memory_counters read_memory(void)
{
    trp_memory_counters memory = {sizeof memory};
    cr_assert_eq(trp_runtime_read_memory(runtime, &memory, NULL), TRP_OK);
    return memory;
}
