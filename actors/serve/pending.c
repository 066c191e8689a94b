/* A started run, as its caller sees it. */
#include "actors/serve/serve.h"
#include "sched/embed.h"

#include <string.h>

trp_pending *trp_new_pending(trp_model *model)
{
    size_t inputs = trp_model_input_count(model), outputs = trp_model_output_count(model);
    trp_memory_block *block = trp_memory_take(
        model->engine->memory, sizeof(trp_pending) + (inputs + 2 * outputs) * sizeof(trp_tensor *));
    if (!block)
        return NULL;
    trp_pending *pending = memset(block->data, 0, offsetof(trp_pending, error));
    trp_tensor **tensors = (trp_tensor **)(pending + 1);
    for (size_t i = 0; i < inputs + 2 * outputs; i++)
        tensors[i] = NULL;
    pending->references = 1;
    pending->engine = model->engine;
    pending->model = model;
    pending->run.inputs = (const trp_tensor **)tensors;
    pending->run.outputs = tensors + inputs;
    pending->run.output_count = outputs;
    pending->run.error = &pending->error;
    return pending;
}

void trp_pending_release(trp_pending *pending)
{
    if (!pending || trp_runtime_is_forked(pending->engine->runtime) ||
        atomic_fetch_sub(&pending->references, 1) > 1)
        return;
    for (size_t i = 0; i < pending->run.output_count; i++)
        trp_tensor_release(pending->run.outputs[i]);
    trp_memory_give(TRP_CONTAINER_OF(pending, trp_memory_block, data));
}

trp_pending *trp_pending_of(trp_message *message)
{
    return TRP_CONTAINER_OF(message, trp_pending, message);
}

static void release_undelivered(trp_message *message)
{
    trp_pending_release(trp_pending_of(message));
}

void trp_call_back(trp_message *message)
{
    trp_pending *pending = trp_pending_of(message);
    pending->completion.callback(pending->completion.context, pending);
}

void trp_complete(trp_pending *pending)
{
    const trp_completion *completion = &pending->completion;
    trp_runtime *runtime = pending->engine->runtime;
    pending->has_ended = true;
    if (completion->queue) {
        trp_queue_put(completion->queue, pending);
    } else if (completion->callback && pending->ends_in_cancel) {
        trp_call_back(&pending->message);
    } else {
        pending->message = (trp_message){completion->actor ? release_undelivered : trp_call_back,
                                         completion->kind, pending->status};
        pending->message.internal.to =
            completion->actor ? completion->actor : trp_callback_actor(pending->engine->dispatcher);
        trp_deliver(runtime, &pending->message);
    }
}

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
        status = trp_order_inputs(model, inputs, input_count,
                                  (const trp_tensor **)pending->run.inputs, error);
    if (status != TRP_OK) {
        trp_pending_release(pending);
        return status;
    }

    trp_queue *queue = pending->completion.queue;
    if (queue && (status = trp_queue_expect(queue, error)) != TRP_OK) {
        trp_pending_release(pending);
        return status;
    }
    pending->desk = trp_own_desk(model);
    pending->desk->references++;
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
    pending->references = 1;
    trp_leave_desk(model, pending->desk);
    trp_pending_release(pending);
    return status;
}

trp_status trp_pending_result(trp_pending *pending, trp_tensor **outputs, size_t output_count,
                              trp_error *error)
{
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = NULL;
    if (output_count > pending->run.output_count)
        return trp_fail(error, TRP_ERR_ARGUMENT,
                        "%zu outputs were asked for, and the model has %zu", output_count,
                        pending->run.output_count);
    if (trp_runtime_is_forked(pending->engine->runtime))
        return trp_check_usable(pending->engine->runtime, error);
    if (!pending->has_ended)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the run has not ended");
    if (pending->status != TRP_OK)
        return trp_fail(error, pending->status, "%s", pending->error.message);
    for (size_t i = 0; i < output_count; i++) {
        outputs[i] = pending->run.outputs[i];
        pending->run.outputs[i] = NULL;
    }
    return TRP_OK;
}

uint64_t trp_pending_tag(const trp_pending *pending)
{
    return pending->run.tag;
}
