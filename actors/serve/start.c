/* Starting a run. */
#include "actors/serve/serve.h"

#include <string.h>

static trp_status describe(trp_pending *pending, const trp_run_options *given,
                           const trp_completion *completion, trp_error *error)
{
    trp_run *run = &pending->run;
    trp_status status = trp_set_run_options(pending->model, run, given, error);
    if (status == TRP_OK)
        status = trp_copy_options(&pending->completion, sizeof *completion, completion, error);
    if (status != TRP_OK)
        return status;
    completion = &pending->completion;
    if (!!completion->callback + !!completion->actor + !!completion->queue != 1)
        return trp_fail(error, TRP_ERR_ARGUMENT,
                        "a completion needs one of a callback, an actor and a queue");
    if (run->buffers)
        run->buffers = memcpy(run->outputs + run->output_count, run->buffers,
                              run->output_count * sizeof(trp_tensor *));
    return TRP_OK;
}

trp_status trp_model_start(trp_model *model, const trp_run_options *options,
                           const trp_input *inputs, size_t input_count,
                           const trp_completion *completion, trp_pending **out, trp_error *error)
{
    if (out)
        *out = NULL;
    trp_status status = trp_check_caller(model, inputs, input_count, error);
    if (status != TRP_OK)
        return status;
    trp_pending *pending = trp_new_pending(model);
    if (!pending)
        return trp_fail_nomem(error);
    status = describe(pending, options, completion, error);
    if (status == TRP_OK)
        status = trp_gather_inputs(model, &pending->run, inputs, input_count, error);
    if (status != TRP_OK) {
        trp_pending_release(pending);
        return status;
    }

    trp_queue *queue = pending->completion.queue;
    if (queue && (status = trp_queue_expect(queue, error)) != TRP_OK) {
        trp_end_state_run(&pending->run, false);
        trp_pending_release(pending);
        return status;
    }
    pending->shard = trp_own_shard(model);
    pending->shard->references++;
    /* Before it is submitted: its callback may run at once, and look there. */
    if (out) {
        pending->references = 2;
        *out = pending;
    }
    if ((status = trp_submit(pending, error)) == TRP_OK)
        return TRP_OK;
    if (out)
        *out = NULL;
    if (queue)
        trp_queue_put(queue, NULL);
    trp_end_state_run(&pending->run, false);
    pending->references = 1;
    trp_release_shard(model, pending->shard);
    trp_pending_release(pending);
    return status;
}
