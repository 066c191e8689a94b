/* Blocking runs. */
#include "actors/model/state.h"
#include "sched/embed.h"

typedef struct blocking_run {
    trp_run run;
    trp_frame *frame;
    trp_status status;
    trp_latch done;
    pthread_t caller;
} blocking_run;

static void start(void *context)
{
    blocking_run *waiter = context;
    /* Its caller found a worker at once, which is no wait worth reading the clock for. */
    if (pthread_equal(pthread_self(), waiter->caller))
        waiter->run.began = waiter->run.called;
    trp_frame_start(waiter->frame, &waiter->run);
}

static void wake_caller(trp_run *run, trp_status status)
{
    blocking_run *waiter = TRP_CONTAINER_OF(run, blocking_run, run);
    waiter->status = status;
    trp_latch_open(&waiter->done);
}

trp_status trp_run_blocking(trp_frame *frame, trp_run *run)
{
    blocking_run waiter = {*run, frame, .caller = pthread_self()};
    waiter.run.finished = wake_caller;
    waiter.run.is_blocking = true;
    trp_runtime *runtime = frame->engine->runtime;
    waiter.run.is_for_handler = frame->model_name && !run->urgent && trp_is_in_handler(runtime);
    trp_wait_for_job(runtime,
                     &(trp_job_wait){start, &waiter, &waiter.done, frame->group, run->urgent});
    run->began = waiter.run.began;
    run->traced = waiter.run.traced;
    return waiter.status;
}

trp_status trp_check_caller(trp_model *model, const trp_input *inputs, size_t count,
                            trp_error *error)
{
    if (!model || (count > 0 && !inputs))
        return trp_fail(error, TRP_ERR_ARGUMENT, "the model or the inputs are NULL");
    return trp_check_usable(model->engine->runtime, error);
}

trp_status trp_set_run_options(trp_model *model, trp_run *run, const trp_run_options *given,
                               trp_error *error)
{
    trp_run_options options;
    trp_status status = trp_copy_options(&options, sizeof options, given, error);
    run->tag = options.tag;
    run->urgent = options.urgent;
    run->buffers = options.buffers;
    run->should_stop = options.should_stop;
    run->stop_context = options.stop_context;
    run->state = options.state ? &options.state->values : NULL;
    run->input_count = trp_model_input_count(model);
    run->called = trp_now();
    if (run->urgent)
        trp_expect_host(model->engine->runtime, run->called);
    if (!options.timeout_ns ||
        __builtin_add_overflow(run->called, options.timeout_ns, &run->deadline))
        run->deadline = 0;
    return status;
}

trp_status trp_model_run_with(trp_model *model, const trp_run_options *given,
                              const trp_input *inputs, size_t input_count, trp_tensor **outputs,
                              size_t output_count, trp_error *error)
{
    if (output_count > 0 && !outputs)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the outputs are NULL");
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = NULL;
    trp_status status = trp_check_caller(model, inputs, input_count, error);
    if (status != TRP_OK)
        return status;
    if (output_count > trp_model_output_count(model))
        return trp_fail(error, TRP_ERR_ARGUMENT,
                        "%zu outputs were asked for, and the model has %zu", output_count,
                        trp_model_output_count(model));

    const trp_tensor *ordered[trp_model_input_count(model) + 1];
    trp_run run = {ordered, outputs, output_count, .error = error};
    if ((status = trp_set_run_options(model, &run, given, error)) != TRP_OK ||
        (status = trp_gather_inputs(model, &run, inputs, input_count, error)) != TRP_OK)
        return status;
    trp_model_shard *shard = trp_own_shard(model);
    shard->references++;
    trp_frame *frame;
    status = trp_lease_frame(model, ordered, trp_pairing_of(&run), true, &frame, error);
    if (status == TRP_OK) {
        status = trp_run_blocking(frame, &run);
        trp_return_frame(model, frame);
    }
    status = trp_conclude_run(model, &run, false, status);
    trp_release_shard(model, shard);
    return status;
}

trp_status trp_model_run(trp_model *model, const trp_input *inputs, size_t input_count,
                         trp_tensor **outputs, size_t output_count, trp_error *error)
{
    return trp_model_run_with(model, NULL, inputs, input_count, outputs, output_count, error);
}
