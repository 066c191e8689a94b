/* States that are used, cancelled and released while their runs are in flight. */
#include "fixture.h"

SERVE_SUITE(states);

Test(states, a_state_in_use_is_refused_and_a_cancelled_run_leaves_it)
{
    trp_model *model = counter_model();
    trp_state *state, *clone;
    trp_state_pair pair = {trp_model_output(model, 0)->name, "x"};
    cr_assert_eq(trp_state_create(model, &pair, 1, &state, NULL), TRP_OK);
    trp_tensor *three = scalar(TRP_I64, 3), *endless = scalar(TRP_I64, ENDLESS), *value;
    trp_run_options options = {sizeof options, .state = state};
    cr_assert_eq(run_now(model, options, 2, (trp_tensor *[]){NULL, three}), TRP_OK);

    trp_pending *run = start(model, options, 2, (trp_tensor *[]){NULL, endless});
    cr_assert_eq(run_now(model, options, 2, (trp_tensor *[]){NULL, three}), TRP_ERR_ARGUMENT);
    cr_assert_eq(trp_state_clone(state, &clone, NULL), TRP_ERR_ARGUMENT);
    cr_assert_eq(trp_state_truncate(state, 0, NULL), TRP_ERR_ARGUMENT);
    cr_assert_eq(trp_state_reset(state, NULL), TRP_ERR_ARGUMENT);
    cr_assert_eq(trp_state_read(state, "x", &value, NULL), TRP_ERR_ARGUMENT);
    trp_pending_cancel(run);
    trp_pending_release(next_ended());
    cr_assert_eq(trp_pending_result(run, NULL, 0, NULL), TRP_ERR_CANCELLED);
    trp_pending_release(run);

    trp_model_release(model);
    cr_assert_eq(trp_state_read(state, "x", &value, NULL), TRP_OK);
    cr_assert_eq(*(float *)trp_tensor_data(value), 3);
    trp_tensor_release(value);
    trp_tensor_release(three);
    trp_tensor_release(endless);
    trp_state_release(state);
}

static trp_model *heavy_decoder(void)
{
    static float weights[512][512];
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "a", TRP_F32, "steps, 512");
    trp_builder_input(b, "past", TRP_F32, "length, 512");
    trp_builder_constant(b, "w", TRP_F32, "512, 512", weights);
    for (int name = 'a'; name < 'i'; name++)
        trp_builder_node(b, "MatMul", (char[]){(char)name, ',', 'w', 0},
                         (char[]){(char)(name + 1), 0});
    trp_builder_node(b, "Concat", "past, i", "present");
    trp_builder_int(b, "axis", 0);
    return build(b, "i, present");
}

/* More runs than the locksteps take, so some are in a round, some wait for one and some queue. */
Test(states, runs_in_lockstep_outlive_their_states_and_end_with_the_runtime)
{
    enum {
        RUNS = 150
    };
    for (size_t workers = 0; workers <= 2; workers++) {
        restart_runtime(workers);
        trp_model *model = heavy_decoder();
        trp_tensor *x = filled(TRP_F32, 2, (int64_t[]){2, 512}, 1);
        trp_pending *runs[RUNS];
        for (size_t i = 0; i < RUNS; i++) {
            trp_run_options options = {sizeof options};
            cr_assert_eq(trp_state_create(model, NULL, 0, &options.state, NULL), TRP_OK);
            runs[i] = start(model, options, 1, &x);
            trp_state_release(options.state);
            if (i % 7 == 6)
                trp_pending_cancel(runs[i - 3]);
        }
        trp_model_release(model);
        trp_runtime_destroy(runtime);
        for (size_t i = 0; i < RUNS; i++) {
            trp_status status = trp_pending_result(runs[i], NULL, 0, NULL);
            cr_assert(status == TRP_OK || status == TRP_ERR_CANCELLED, "%s",
                      trp_status_name(status));
            trp_pending_release(runs[i]);
        }
        trp_tensor_release(x);
        trp_queue_destroy(queue);
        runtime = NULL;
        queue = NULL;
    }
}
