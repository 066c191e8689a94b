#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

SERVE_SUITE(batching);

enum {
    STREAMS = 40,
    BAD = 17
};

/* Every worker is kept busy while the runs are started, so that they are queued together. */
static void run_streams(trp_model *model, bool has_bad_index)
{
    trp_model *counter = counter_model();
    trp_tensor *busy[] = {filled(TRP_F32, 1, (int64_t[]){1}, 0), scalar(TRP_I64, (double)ENDLESS)};
    trp_pending *blockers[2];
    for (size_t i = 0; i < 2; i++)
        blockers[i] = start(counter, (trp_run_options){.tag = STREAMS}, 2, busy);
    trp_tensor *inputs[STREAMS][3], *buffers[STREAMS][2];
    for (int i = 0; i < STREAMS; i++) {
        int64_t rows = 1 + (i % 5 == 0);
        inputs[i][0] = filled(TRP_I64, 1, &rows, has_bad_index && i == BAD ? 3 : i % 3);
        inputs[i][1] = buffers[i][1] = filled(TRP_F32, 2, (int64_t[]){2, rows}, i);
        inputs[i][2] = scalar(TRP_F32, 1 + i % 2);
        buffers[i][0] = NULL;
        ((float *)trp_tensor_data(inputs[i][1]))[rows] = (float)-i;
        trp_pending_release(start(
            model, (trp_run_options){.tag = (uint64_t)i, .buffers = buffers[i]}, 3, inputs[i]));
    }
    for (size_t i = 0; i < 2; i++) {
        trp_pending_cancel(blockers[i]);
        trp_pending_release(blockers[i]);
    }
    for (int ended = 0; ended < STREAMS + 2; ended++) {
        trp_pending *run = next_ended();
        int i = (int)trp_pending_tag(run);
        if (i == STREAMS || (has_bad_index && i == BAD)) {
            result_of(run, i == BAD ? TRP_ERR_RANGE : TRP_ERR_CANCELLED);
            continue;
        }
        float y = (float)(10 * (i % 3 + 1) * (1 + i % 2));
        const float *state = trp_tensor_data(inputs[i][1]);
        cr_assert_eq(result_of(run, TRP_OK), y);
        cr_assert(state[0] == y + (float)i && state[1 + (i % 5 == 0)] == y - (float)i);
    }
    for (size_t i = 0; i < (size_t)STREAMS * 3; i++)
        trp_tensor_release(inputs[i / 3][i % 3]);
    trp_tensor_release(busy[0]);
    trp_tensor_release(busy[1]);
    trp_model_release(counter);
}

Test(batching, queued_runs_of_one_shape_go_together_and_fail_apart)
{
    trp_model *model = stateful_model();
    cr_assert_eq(
        trp_model_enable_batching(model, (int[]){0, 1, TRP_NO_BATCH_AXIS}, (int[]){0, 1}, 16, NULL),
        TRP_OK);
    run_streams(model, false);
    trp_model_counters counters = {sizeof counters};
    trp_model_read_counters(model, &counters);
    cr_assert_eq(counters.batched, STREAMS);
    run_streams(model, true);
    trp_model_read_counters(model, &counters);
    cr_assert(counters.succeeded == 2 * STREAMS - 1 && counters.failed == 1);
    trp_model_release(model);
}

Test(batching, a_trace_names_the_batch_of_each_run)
{
    trp_model *model = stateful_model();
    cr_assert_eq(
        trp_model_enable_batching(model, (int[]){0, 1, TRP_NO_BATCH_AXIS}, (int[]){0, 1}, 16, NULL),
        TRP_OK);
    char path[] = "/tmp/troupe-batch-XXXXXX", line[1024];
    FILE *file = fdopen(mkstemp(path), "r");
    trp_trace_options options = {sizeof options, path, .keep_bytes = 1 << 20};
    cr_assert_eq(trp_trace_start(runtime, &options, NULL), TRP_OK);
    run_streams(model, false);
    cr_assert_eq(trp_trace_stop(runtime, NULL), TRP_OK);
    unlink(path);
    int batched = 0;
    while (fgets(line, sizeof line, file))
        batched += strstr(line, ",\"batch\":") != NULL;
    fclose(file);
    cr_assert_eq(batched, STREAMS);
    trp_model_release(model);
}

Test(batching, axes_are_checked)
{
    trp_model *model = stateful_model();
    trp_error error;
    cr_assert_eq(trp_model_enable_batching(model, (int[]){0, 0, -1}, (int[]){0, 1}, 8, &error),
                 TRP_ERR_ARGUMENT);
    cr_assert_str_eq(error.message, "axis 0 of input 'state' has a fixed size");
    cr_assert_eq(trp_model_enable_batching(model, (int[]){0, 2, -1}, (int[]){0, 1}, 8, &error),
                 TRP_ERR_ARGUMENT);
    cr_assert_str_eq(error.message, "input 'state' has no axis 2");
    trp_model_release(model);
}
