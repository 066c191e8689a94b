#include "fixture.h"

#include <poll.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

static trp_model *model;
static trp_tensor *x, *three, *endless;

static void set_up(void)
{
    start_runtime();
    model = counter_model();
    x = filled(TRP_F32, 1, (int64_t[]){1000}, 1);
    three = scalar(TRP_I64, 3);
    endless = scalar(TRP_I64, (double)ENDLESS);
}

static void tear_down(void)
{
    trp_model_release(model);
    trp_tensor_release(x);
    trp_tensor_release(three);
    trp_tensor_release(endless);
    stop_runtime();
}

TestSuite(started, .init = set_up, .fini = tear_down, .timeout = 120);

static trp_pending *count(trp_tensor *trips, trp_run_options options)
{
    return start(model, options, 2, (trp_tensor *[]){x, trips});
}

static void cancel_and_collect(trp_pending *run)
{
    trp_pending_cancel(run);
    cr_assert_eq(next_ended(), run);
    result_of(run, TRP_ERR_CANCELLED);
    trp_pending_release(run);
}

static sem_t arrived;
static float received;

static void on_end(void *context, trp_pending *run)
{
    cr_assert_eq(context, &arrived);
    received = result_of(run, TRP_OK);
    sem_post(&arrived);
}

static void on_message(trp_runtime *unused, trp_actor self, void *state, trp_message *message)
{
    (void)unused, (void)self;
    cr_assert_eq(message->kind, 7);
    on_end(state, trp_pending_of(message));
}

Test(started, a_run_ends_in_a_queue_a_callback_or_a_mailbox)
{
    trp_pending_release(count(three, (trp_run_options){.tag = 42}));
    trp_pending *run = next_ended();
    cr_assert_eq(trp_pending_tag(run), 42);
    cr_assert_eq(result_of(run, TRP_OK), 4);
    cr_assert_eq(poll(&(struct pollfd){trp_queue_fd(queue), POLLIN}, 1, 0), 0);

    static const trp_behavior behavior = {on_message};
    trp_completion completions[] = {{sizeof(trp_completion), on_end, &arrived},
                                    {sizeof(trp_completion), .kind = 7}};
    cr_assert_eq(trp_spawn(runtime, &behavior, &arrived, &completions[1].actor), TRP_OK);
    sem_init(&arrived, 0, 0);
    trp_input inputs[] = {{"x", x}, {"trips", three}};
    for (size_t i = 0; i < 2; i++) {
        received = 0;
        cr_assert_eq(trp_model_start(model, NULL, inputs, 2, &completions[i], NULL, NULL), TRP_OK);
        sem_wait(&arrived);
        cr_assert_eq(received, 4);
    }
    cr_assert_eq(trp_model_start(model, NULL, inputs, 2, NULL, NULL, NULL), TRP_ERR_ARGUMENT);
    cr_assert_eq(trp_model_start(model, NULL, inputs, 1, completions, NULL, NULL),
                 TRP_ERR_ARGUMENT);
}

Test(started, cancellation_and_deadlines_reach_running_and_queued_runs)
{
    trp_pending *long_ones[] = {count(endless, (trp_run_options){0}),
                                count(endless, (trp_run_options){0})};
    cancel_and_collect(count(three, (trp_run_options){0}));
    trp_pending_release(count(three, (trp_run_options){.timeout_ns = 1000000}));
    result_of(next_ended(), TRP_ERR_TIMEOUT);
    cancel_and_collect(long_ones[0]);
    trp_pending_release(count(endless, (trp_run_options){.timeout_ns = 1000000}));
    result_of(next_ended(), TRP_ERR_TIMEOUT);
    cancel_and_collect(long_ones[1]);
}

Test(started, an_urgent_run_does_not_wait_out_long_ones)
{
    trp_pending *long_ones[3];
    for (size_t i = 0; i < 3; i++)
        long_ones[i] = count(endless, (trp_run_options){0});
    for (int i = 0; i < 200; i++) {
        trp_pending_release(count(three, (trp_run_options){.urgent = true}));
        cr_assert_eq(result_of(next_ended(), TRP_OK), 4);
        trp_run_options options = {sizeof options, .urgent = true};
        cr_assert_eq(trp_model_run_with(model, &options, (trp_input[]){{NULL, x}, {NULL, three}}, 2,
                                        NULL, 0, NULL),
                     TRP_OK);
    }
    for (size_t i = 0; i < 3; i++)
        cancel_and_collect(long_ones[i]);
}

Test(started, admission_is_bounded)
{
    cr_assert_eq(trp_runtime_set_run_limit(runtime, 1, NULL), TRP_OK);
    trp_pending *long_one = count(endless, (trp_run_options){0}), *refused;
    trp_completion completion = {sizeof completion, .queue = queue};
    trp_error error;
    trp_input inputs[] = {{NULL, x}, {NULL, three}};
    cr_assert_eq(trp_model_start(model, NULL, inputs, 2, &completion, &refused, &error),
                 TRP_ERR_FULL);
    cr_assert(!refused && strstr(error.message, "busy"));
    cancel_and_collect(long_one);
    trp_pending_release(count(three, (trp_run_options){0}));
    cr_assert_eq(result_of(next_ended(), TRP_OK), 4);
}

Test(started, an_output_may_go_to_an_input_and_is_untouched_by_failure)
{
    const float *state = trp_tensor_data(x);
    trp_pending_release(count(three, (trp_run_options){.buffers = &x}));
    result_of(next_ended(), TRP_OK);
    trp_tensor *output;
    trp_run_options options = {sizeof options, .buffers = &x};
    cr_assert_eq(trp_model_run_with(model, &options, (trp_input[]){{NULL, x}, {NULL, three}}, 2,
                                    &output, 1, NULL),
                 TRP_OK);
    cr_assert(!output && state[999] == 7);

    trp_pending_release(count(endless, (trp_run_options){.timeout_ns = 1000000, .buffers = &x}));
    result_of(next_ended(), TRP_ERR_TIMEOUT);
    trp_pending_release(count(three, (trp_run_options){.buffers = &three}));
    result_of(next_ended(), TRP_ERR_TYPE);
    cr_assert_eq(state[999], 7);
}

Test(started, an_output_is_computed_in_a_buffer_that_overlaps_nothing)
{
    enum {
        BATCH = 5000
    };
    trp_model *stateful = stateful_model();
    trp_tensor *index = filled(TRP_I64, 1, (int64_t[]){BATCH}, 1), *gain = scalar(TRP_F32, 2);
    trp_tensor *state = filled(TRP_F32, 2, (int64_t[]){2, BATCH}, 1), *outputs[2];
    trp_tensor *y = filled(TRP_F32, 1, (int64_t[]){BATCH}, 0);
    trp_tensor *next = filled(TRP_F32, 2, (int64_t[]){2, BATCH}, 0);
    trp_tensor *turned = filled(TRP_F32, 2, (int64_t[]){BATCH, 2}, 0), *half;
    cr_assert_eq(trp_tensor_wrap(runtime, TRP_F32, 1, (int64_t[]){BATCH},
                                 (float *)trp_tensor_data(state) + BATCH / 2, &half, NULL),
                 TRP_OK);
    trp_input inputs[] = {{NULL, index}, {NULL, state}, {NULL, gain}};
    trp_run_options options = {sizeof options, .buffers = (trp_tensor *[]){y, next}};
    cr_assert_eq(trp_model_run_with(stateful, &options, inputs, 3, outputs, 2, NULL), TRP_OK);
    const float *ys = trp_tensor_data(y), *nexts = trp_tensor_data(next);
    cr_assert(!outputs[0] && !outputs[1] && ys[BATCH - 1] == 40 && nexts[2 * BATCH - 1] == 41);
    trp_memory_counters memory = {sizeof memory};
    cr_assert_eq(trp_runtime_read_memory(runtime, &memory, NULL), TRP_OK);
    cr_assert_lt(memory.peak, 2 * sizeof(float[BATCH]));

    options.buffers = (trp_tensor *[]){y, turned};
    cr_assert_eq(trp_model_run_with(stateful, &options, inputs, 3, outputs, 2, NULL),
                 TRP_ERR_SHAPE);
    options.buffers = (trp_tensor *[]){half, next};
    cr_assert_eq(trp_model_run_with(stateful, &options, inputs, 3, outputs, 2, NULL), TRP_OK);
    cr_assert(nexts[BATCH] == 41 && ((float *)trp_tensor_data(state))[BATCH] == 40);

    trp_tensor *tensors[] = {index, gain, state, y, next, turned, half};
    for (size_t i = 0; i < sizeof tensors / sizeof *tensors; i++)
        trp_tensor_release(tensors[i]);
    trp_model_release(stateful);
}

Test(started, a_run_that_waits_for_memory_sees_its_deadline)
{
    cr_assert_eq(trp_runtime_set_memory_limit(runtime, 20000, NULL), TRP_OK);
    trp_pending *holder = count(endless, (trp_run_options){0});
    trp_memory_counters memory = {sizeof memory};
    while (memory.peak_in_runs < 12000 && trp_runtime_read_memory(runtime, &memory, NULL) == TRP_OK)
        usleep(1000);
    trp_pending_release(count(three, (trp_run_options){.timeout_ns = 20000000}));
    result_of(next_ended(), TRP_ERR_TIMEOUT);
    cancel_and_collect(holder);
}

Test(started, runs_outlive_their_model_and_are_counted)
{
    for (int i = 0; i < 10; i++)
        trp_pending_release(count(three, (trp_run_options){0}));
    for (int i = 0; i < 10; i++)
        result_of(next_ended(), TRP_OK);
    trp_model_counters counters = {sizeof counters};
    trp_model_read_counters(model, &counters);
    uint64_t queued = 0, ran = 0;
    for (size_t i = 0; i < TRP_HISTOGRAM_BUCKETS; i++) {
        queued += counters.queued.counts[i];
        ran += counters.running.counts[i];
    }
    cr_assert(counters.succeeded == 10 && queued == 10 && ran == 10 &&
              counters.running.total_ns > 0);

    for (int i = 0; i < 100; i++)
        trp_pending_release(count(three, (trp_run_options){0}));
    trp_model_release(model);
    model = NULL;
    for (int i = 0; i < 100; i++)
        cr_assert_eq(result_of(next_ended(), TRP_OK), 4);
}

Test(started, a_replacement_counts_the_runs_that_the_old_model_had_in_flight)
{
    trp_model *old = counter_model(), *next = counter_model();
    cr_assert_eq(run_now(old, (trp_run_options){0}, 2, (trp_tensor *[]){x, three}), TRP_OK);
    trp_completion completion = {sizeof completion, .context = old, .queue = queue};
    trp_pending *run;
    cr_assert_eq(trp_model_start(old, NULL, (trp_input[]){{NULL, x}, {NULL, endless}}, 2,
                                 &completion, &run, NULL),
                 TRP_OK);
    cr_assert_eq(trp_pending_context(run), old);
    cr_assert_eq(trp_model_inherit(next, NULL, NULL), TRP_ERR_ARGUMENT);
    cr_assert_eq(trp_model_inherit(next, old, NULL), TRP_OK);
    trp_model_release(old);
    cr_assert_eq(run_now(next, (trp_run_options){0}, 2, (trp_tensor *[]){x, three}), TRP_OK);
    trp_pending_cancel(run);
    trp_pending_release(run);
    result_of(next_ended(), TRP_ERR_CANCELLED);
    trp_model_counters counters = {sizeof counters};
    trp_model_read_counters(next, &counters);
    cr_assert(counters.succeeded == 2 && counters.failed == 1);
    trp_model_release(next);
}

Test(started, idle_memory_returns_to_the_system)
{
    trp_pending_release(count(three, (trp_run_options){0}));
    result_of(next_ended(), TRP_OK);
    trp_memory_counters memory = {sizeof memory};
    cr_assert_eq(trp_runtime_read_memory(runtime, &memory, NULL), TRP_OK);
    cr_assert(memory.live == 0 && memory.cached >= 4000 && memory.peak >= memory.cached);
    while (memory.cached > 0 && trp_runtime_read_memory(runtime, &memory, NULL) == TRP_OK)
        usleep(100000);
    cr_assert_eq(memory.cached, 0);
}

static void count_cancelled(void *context, trp_pending *run)
{
    result_of(run, TRP_ERR_CANCELLED);
    ++*(atomic_int *)context;
}

Test(shutdown, ends_every_run_once, .timeout = 60)
{
    set_up();
    atomic_int ended = 0;
    trp_completion completion = {sizeof completion, count_cancelled, &ended};
    for (int i = 0; i < 10; i++) {
        trp_run_options options = {sizeof options, .urgent = i % 2};
        cr_assert_eq(trp_model_start(model, &options, (trp_input[]){{NULL, x}, {NULL, endless}}, 2,
                                     &completion, NULL, NULL),
                     TRP_OK);
    }
    usleep(10000);
    trp_model_release(model);
    trp_queue_destroy(queue);
    trp_runtime_destroy(runtime);
    cr_assert_eq(atomic_load(&ended), 10);
    cr_assert_eq(heap.live, 3, "only the input tensors are left");
}
