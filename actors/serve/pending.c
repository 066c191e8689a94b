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

void *trp_pending_context(const trp_pending *pending)
{
    return pending->completion.context;
}
