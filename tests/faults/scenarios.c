#include "scenarios.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static trp_status need_model(belongings *own, const char *path)
{
    trp_model_options options = {sizeof options, own->device};
    return own->model ? TRP_OK : trp_model_load(own->runtime, path, &options, &own->model, &error);
}

static trp_status check(outcome got, const char *expected)
{
    if (got.status == TRP_OK)
        assert_gives(got, expected);
    memcpy(error.message, got.text, sizeof got.text);
    return got.status;
}

static trp_status run_on_four_numbers(belongings *own, const char *path, const char *expected)
{
    static const trp_tensor *x;
    x = x ? x : FLOATS(-1, 3, -9, 2);
    TRY(need_model(own, path));
    return check(RUN(own->model, x), expected);
}

trp_status heavy_products(belongings *own)
{
    return run_on_four_numbers(own, GRAPH("heavy"), "[] 1484.38");
}

trp_status nested_branches(belongings *own)
{
    return run_on_four_numbers(own, GRAPH("branches"), "[4] 1 -3 9 -2");
}

trp_status a_rank_chosen_by_data(belongings *own)
{
    return run_on_four_numbers(own, GRAPH("ranks"), "[1, 4] -2 6 -18 4");
}

trp_status sizes_from_data(belongings *own)
{
    return run_on_four_numbers(own, GRAPH("positives"), "[2] 6 4");
}

trp_status runs_under_a_limit(belongings *own)
{
    TRY(trp_runtime_set_memory_limit(own->runtime, 1 << 20, &error));
    return run_on_four_numbers(own, GRAPH("fragile"), "[2] 2 -7");
}

trp_status a_scanning_loop(belongings *own)
{
    static const trp_tensor *six;
    six = six ? six : SCALAR(6);
    TRY(need_model(own, GRAPH("collatz")));
    return check(RUN(own->model, six, six), "[] 4; [6] 3 10 5 16 8 4");
}

trp_status a_growing_loop(belongings *own)
{
    static const trp_tensor *trips, *x;
    trips = trips ? trips : SCALAR(3);
    x = x ? x : FLOATS(1);
    TRY(need_model(own, GRAPH("growing")));
    return check(RUN(own->model, trips, x), "[4] 1 1 2 4");
}

trp_status a_second_variant(belongings *own)
{
    static const trp_tensor *two, *three;
    two = two ? two : FLOATS(1, 2);
    three = three ? three : FLOATS(3, 4, 5);
    TRY(need_model(own, GRAPH("same_names")));
    TRY(check(RUN(own->model, two, three), "[2] -1 -2; [3] -3 -4 -5"));
    return check(RUN(own->model, two, two), "[2] -1 -2; [2] -1 -2");
}

/* The variant for a batch of one must get by on what the load kept of the weights. */
trp_status folded_and_packed_weights(belongings *own)
{
    static const trp_tensor *weights, *one_row, *two_rows;
    if (!weights) {
        weights = tensor(TRP_F32, 2, (int64_t[]){256, 256}, NULL);
        one_row = tensor(TRP_F32, 2, (int64_t[]){1, 256}, NULL);
        two_rows = tensor(TRP_F32, 2, (int64_t[]){2, 256}, NULL);
    }
    if (!own->model) {
        trp_builder *b = trp_builder_create(own->runtime, 21);
        trp_builder_input(b, "x", TRP_F32, "n, 256");
        trp_builder_input(b, "skip", TRP_F32, "n, 256");
        trp_builder_constant(b, "w", TRP_F32, "256, 256", trp_tensor_data(weights));
        trp_builder_node(b, "Neg", "w", "minus");
        trp_builder_node(b, "MatMul", "x, minus", "product");
        trp_builder_node(b, "Add", "product, skip", "sum");
        trp_builder_node(b, "ReduceMax", "sum", "y");
        trp_builder_outputs(b, "y");
        trp_model_options options = {sizeof options, own->device};
        TRY(trp_builder_finish(b, &options, &own->model, &error));
    }
    return check(RUN(own->model, one_row, two_rows), "[1, 1] -255");
}

static trp_status build_tokenizer(belongings *own)
{
    trp_builder *b = trp_builder_create(own->runtime, 21);
    trp_builder_input(b, "x", TRP_STRING, "n");
    trp_builder_constant(b, "tail", TRP_STRING, "", &(trp_string){" z\0z", 4});
    trp_builder_node(b, "StringConcat", "x, tail", "joined");
    trp_builder_node(b, "RegexFullMatch", "joined", "stays");
    trp_builder_string(b, "pattern", "(a|b).*");
    trp_builder_node(b, "Compress", "joined, stays", "kept");
    trp_builder_node(b, "StringSplit", "kept", "words, counts");
    trp_builder_node(b, "SplitToSequence", "words", "y");
    trp_builder_outputs(b, "y");
    trp_model_options options = {sizeof options, own->device};
    return trp_builder_finish(b, &options, &own->model, &error);
}

trp_status strings_in_a_sequence(belongings *own)
{
    static trp_string texts[] = {{"a", 1}, {0}, {"bc and more", 2}};
    if (!own->model)
        TRY(build_tokenizer(own));
    trp_tensor *x, *y;
    TRY(trp_tensor_wrap(own->runtime, TRP_STRING, 1, &(int64_t){3}, texts, &x, &error));
    trp_status status = trp_model_run(own->model, &(trp_input){"x", x}, 1, &y, 1, &error);
    trp_tensor_release(x);
    TRY(status);
    cr_assert(trp_tensor_dtype(y) == TRP_SEQUENCE && trp_tensor_count(y) == 2);
    const trp_string *words = trp_tensor_data(((trp_tensor **)trp_tensor_data(y))[1]);
    cr_assert_str_eq(words[0].data, "bc");
    cr_assert(words[1].size == 3 && memcmp(words[1].data, "z\0z", 4) == 0);
    trp_tensor_release(y);
    return TRP_OK;
}

static trp_pending *await_run(trp_runtime *own, trp_queue *queue)
{
    trp_pending *ended;
    while (!(ended = trp_queue_pop(queue))) {
        struct pollfd ready[] = {{trp_queue_fd(queue), POLLIN}, {trp_runtime_fd(own), POLLIN}};
        cr_assert_gt(poll(ready, TRP_COUNTOF(ready), 60000), 0, "a run never ended");
        if (ready[1].revents)
            cr_assert_eq(trp_runtime_poll(own, 0), TRP_OK);
    }
    return ended;
}

static trp_status collect(trp_runtime *own, trp_queue *queue)
{
    trp_pending *ended = await_run(own, queue);
    trp_tensor *outputs[2];
    trp_status status = trp_pending_result(ended, outputs, 2, &error);
    for (size_t i = 0; i < 2; i++) {
        cr_assert_eq(outputs[i] != NULL, status == TRP_OK);
        if (outputs[i])
            cr_assert_arr_eq(trp_tensor_data(outputs[i]), ((float[]){-1, -2}), 2 * sizeof(float));
        trp_tensor_release(outputs[i]);
    }
    trp_pending_release(ended);
    return status;
}

trp_status started_and_batched_runs(belongings *own)
{
    static const trp_tensor *x;
    x = x ? x : FLOATS(1, 2);
    TRY(need_model(own, GRAPH("same_names")));
    TRY(trp_model_enable_batching(own->model, (int[]){0, 0}, (int[]){0, 0}, 3, &error));
    trp_completion completion = {sizeof completion};
    TRY(trp_queue_create(own->runtime, &completion.queue, &error));
    trp_status status = TRP_OK;
    size_t started = 0;
    while (started < 4 && status == TRP_OK) {
        status = trp_model_start(own->model, NULL, (trp_input[]){{NULL, x}, {NULL, x}}, 2,
                                 &completion, NULL, &error);
        started += status == TRP_OK;
    }
    while (started-- > 0) {
        trp_status ended = collect(own->runtime, completion.queue);
        status = status == TRP_OK ? ended : status;
    }
    trp_queue_destroy(completion.queue);
    return status;
}

/* Each step adds to the sum of what the state holds. One that fails must leave that as it was. */
static trp_status step(belongings *own, trp_state *state, int64_t position, float *sum)
{
    static const trp_tensor *x, *positions[4];
    x = x ? x : tensor(TRP_F32, 2, (int64_t[]){1, 100}, NULL);
    if (!positions[position]) {
        positions[position] = tensor(TRP_I64, 1, (int64_t[]){1}, NULL);
        *(int64_t *)trp_tensor_data(positions[position]) = 100 * position;
    }
    trp_input inputs[] = {{"x", x}, {"at", positions[position]}};
    trp_run_options options = {sizeof options, .state = state};
    size_t length = trp_state_length(state);
    trp_tensor *y;
    trp_status status = trp_model_run_with(own->model, &options, inputs, 2, &y, 1, &error);
    if (status == TRP_OK) {
        *sum += 100 * *(float *)trp_tensor_data(x);
        cr_assert_eq(*(float *)trp_tensor_data(y), *sum);
        trp_tensor_release(y);
        return TRP_OK;
    }
    cr_assert_eq(trp_state_length(state), length);
    if (trp_state_read(state, "past", &y, NULL) == TRP_OK && y) {
        float held = 0;
        for (size_t i = 0; i < trp_tensor_count(y); i++)
            held += ((float *)trp_tensor_data(y))[i];
        cr_assert_eq(held, *sum);
        trp_tensor_release(y);
    }
    return status;
}

static trp_status converse(belongings *own, trp_state **states)
{
    float sum = 0;
    TRY(trp_state_create(own->model, NULL, 0, &states[0], &error));
    for (int64_t position = 0; position < 3; position++)
        TRY(step(own, states[0], position, &sum));
    TRY(trp_state_clone(states[0], &states[1], &error));
    TRY(step(own, states[1], 3, &(float){sum}));
    TRY(step(own, states[0], 3, &sum));
    trp_tensor *past;
    TRY(trp_state_read(states[1], "past", &past, &error));
    cr_assert_eq(trp_tensor_count(past), 400);
    trp_tensor_release(past);
    return TRP_OK;
}

static trp_status carry_state(belongings *own, bool scatters)
{
    if (!own->model) {
        trp_builder *b = trp_builder_create(own->runtime, 24);
        trp_builder_input(b, "x", TRP_F32, "1, 100");
        trp_builder_input(b, "at", TRP_I64, "1");
        trp_builder_input(b, "past", TRP_F32, scatters ? "1, 400" : "1, length");
        trp_builder_node(b, scatters ? "TensorScatter" : "Concat",
                         scatters ? "past, x, at" : "past, x", "present");
        trp_builder_int(b, "axis", 1);
        trp_builder_node(b, "ReduceSum", "present", "y");
        trp_builder_outputs(b, "y, present");
        trp_model_options options = {sizeof options, own->device};
        TRY(trp_builder_finish(b, &options, &own->model, &error));
    }
    trp_state *states[2] = {0};
    trp_status status = converse(own, states);
    trp_state_release(states[0]);
    trp_state_release(states[1]);
    return status;
}

trp_status a_growing_state(belongings *own)
{
    return carry_state(own, false);
}

trp_status a_scattered_state(belongings *own)
{
    return carry_state(own, true);
}

enum {
    WIDTH = 512,
    CONVERSATIONS = 3
};

/* Products by the identity that are worth sharing, and the sum of all that it has been fed. */
static trp_status need_heavy_decoder(belongings *own)
{
    static float identity[WIDTH][WIDTH];
    if (own->model)
        return TRP_OK;
    for (int i = 0; i < WIDTH; i++)
        identity[i][i] = 1;
    trp_builder *b = trp_builder_create(own->runtime, 21);
    trp_builder_input(b, "x0", TRP_F32, "steps, 512");
    trp_builder_input(b, "past", TRP_F32, "length, 512");
    trp_builder_constant(b, "w", TRP_F32, "512, 512", identity);
    for (int i = 0; i < 4; i++)
        trp_builder_node(b, "MatMul", text_of("x%d, w", i).text, text_of("x%d", i + 1).text);
    trp_builder_node(b, "Concat", "past, x4", "present");
    trp_builder_int(b, "axis", 0);
    trp_builder_node(b, "ReduceSum", "present", "y");
    trp_builder_outputs(b, "y, present");
    trp_model_options options = {sizeof options, own->device};
    return trp_builder_finish(b, &options, &own->model, &error);
}

/* Conversation i is fed i + 1 rows at a time. */
static trp_status talk_at_once(belongings *own, trp_state **states, trp_queue *queue)
{
    static const trp_tensor *rows[CONVERSATIONS];
    trp_status status = TRP_OK;
    size_t started = 0;
    while (started < CONVERSATIONS && status == TRP_OK) {
        if (!rows[started])
            rows[started] = tensor(TRP_F32, 2, (int64_t[]){(int64_t)started + 1, WIDTH}, NULL);
        trp_run_options options = {sizeof options, .tag = started, .state = states[started]};
        status = trp_model_start(own->model, &options, &(trp_input){"x0", rows[started]}, 1,
                                 &(trp_completion){sizeof(trp_completion), .queue = queue}, NULL,
                                 &error);
        started += status == TRP_OK;
    }
    while (started-- > 0) {
        trp_pending *ended = await_run(own->runtime, queue);
        trp_tensor *y;
        trp_status result = trp_pending_result(ended, &y, 1, &error);
        if (y)
            cr_assert_eq(*(float *)trp_tensor_data(y),
                         WIDTH * trp_state_length(states[trp_pending_tag(ended)]));
        trp_tensor_release(y);
        trp_pending_release(ended);
        status = status == TRP_OK ? result : status;
    }
    return status;
}

trp_status conversations_in_lockstep(belongings *own)
{
    TRY(need_heavy_decoder(own));
    trp_queue *queue;
    TRY(trp_queue_create(own->runtime, &queue, &error));
    trp_state *states[CONVERSATIONS] = {0};
    trp_status status = TRP_OK;
    for (size_t i = 0; i < CONVERSATIONS && status == TRP_OK; i++)
        status = trp_state_create(own->model, NULL, 0, &states[i], &error);
    for (int round = 0; round < 2 && status == TRP_OK; round++)
        status = talk_at_once(own, states, queue);
    for (size_t i = 0; i < CONVERSATIONS; i++)
        trp_state_release(states[i]);
    trp_queue_destroy(queue);
    trp_model_counters counters = {sizeof counters};
    trp_model_read_counters(own->model, &counters);
    cr_assert(status != TRP_OK || counters.batched > 0);
    return status;
}

/* Deferred and fused, written through overlapping views, tiny, and of a size that data decides. */
static trp_status compute(trp_stream *s)
{
    static float zeros[20000];
    trp_array *x = trp_array_wrap(s, TRP_F32, 1, (int64_t[]){TRP_COUNTOF(zeros)}, NULL, zeros);
    trp_array *y =
        trp_array_add(s, trp_array_mul(s, x, trp_array_float(s, 2)), trp_array_int(s, 1));
    TRY(trp_array_update(s, "Add", trp_array_slice(s, y, 0, 1, 9, 1),
                         trp_array_slice(s, y, 0, 0, 8, 1), &error));
    trp_array *twos = TRP_ARRAY_OP(s, "NonZero", trp_array_sub(s, y, trp_array_int(s, 1)));
    trp_tensor *sum;
    TRY(trp_array_read(s, trp_array_sum(s, twos, -1), &sum, &error));
    cr_assert_eq(*(int64_t *)trp_tensor_data(sum), 1 + 2 + 3 + 4 + 5 + 6 + 7 + 8);
    trp_tensor_release(sum);
    return TRP_OK;
}

trp_status eager_calls(belongings *own)
{
    if (!own->stream)
        TRY(trp_stream_create(own->runtime, own->device, &own->stream, &error));
    trp_scope scope = trp_scope_begin(own->stream);
    trp_status status = compute(own->stream);
    trp_scope_end(own->stream, scope);
    trp_status waited = trp_stream_wait(own->stream, NULL);
    return status == TRP_OK ? waited : status;
}

static trp_status trace_a_run(belongings *own, size_t keep_bytes)
{
    char path[] = P_tmpdir "/troupe-trace-XXXXXX";
    cr_assert_eq(close(mkstemp(path)), 0);
    trp_trace_options options = {sizeof options, path, keep_bytes};
    trp_status status = trp_trace_start(own->runtime, &options, &error);
    if (status == TRP_OK) {
        status = nested_branches(own);
        trp_status stopped = trp_trace_stop(own->runtime, status == TRP_OK ? &error : NULL);
        status = status == TRP_OK ? stopped : status;
    }
    cr_assert_eq(unlink(path), 0);
    return status;
}

trp_status a_streamed_trace(belongings *own)
{
    return trace_a_run(own, 0);
}

trp_status a_trace_kept_in_memory(belongings *own)
{
    return trace_a_run(own, 1 << 20);
}
