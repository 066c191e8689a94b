/* Joining the inputs of queued runs along their batch axes, and sharing out the results. */
#include "actors/serve/serve.h"
#include "tensor/tensor.h"

#include <string.h>

/* An input with no batch axis is compared while the queue is locked. */
#define MAX_SHARED_BYTES 4096

static trp_status check_axes(const char *kind, const trp_port *ports, const int *axes, size_t count,
                             int lowest, trp_error *error)
{
    for (size_t i = 0; i < count; i++)
        if (ports[i].kind != TRP_PORT_TENSOR)
            return trp_fail(error, TRP_ERR_UNSUPPORTED,
                            "%s '%s' is a sequence or a map, which no batch can share", kind,
                            ports[i].name);
        else if (axes[i] < lowest || axes[i] >= (ports[i].rank < 0 ? TRP_MAX_RANK : ports[i].rank))
            return trp_fail(error, TRP_ERR_ARGUMENT, "%s '%s' has no axis %d", kind, ports[i].name,
                            axes[i]);
    return TRP_OK;
}

trp_status trp_model_enable_batching(trp_model *model, const int *input_axes,
                                     const int *output_axes, size_t most_runs, trp_error *error)
{
    if (!model || !input_axes || !output_axes)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the model or its axes are NULL");
    size_t inputs = trp_model_input_count(model), outputs = trp_model_output_count(model);
    trp_status status = trp_check_usable(model->engine->runtime, error);
    if (status == TRP_OK)
        status = check_axes("input", model->inputs, input_axes, inputs, TRP_NO_BATCH_AXIS, error);
    if (status != TRP_OK ||
        (status = check_axes("output", model->outputs, output_axes, outputs, 0, error)) != TRP_OK)
        return status;
    bool has_batch = false;
    for (size_t i = 0; i < inputs; i++) {
        const trp_port *port = &model->inputs[i];
        if (input_axes[i] >= 0 && port->rank >= 0 && port->dims[input_axes[i]] >= 0)
            return trp_fail(error, TRP_ERR_ARGUMENT, "axis %d of input '%s' has a fixed size",
                            input_axes[i], port->name);
        has_batch |= input_axes[i] >= 0;
    }
    if (!has_batch)
        return trp_fail(error, TRP_ERR_ARGUMENT, "no input has a batch axis");

    int *axes = trp_calloc(model->engine->heap, inputs + outputs, sizeof *axes);
    if (!axes)
        return trp_fail_nomem(error);
    memcpy(axes, input_axes, inputs * sizeof *axes);
    memcpy(axes + inputs, output_axes, outputs * sizeof *axes);
    trp_free(model->engine->heap, model->batching.axes);
    model->batching.axes = axes;
    model->batching.most_runs = TRP_MIN(most_runs, (size_t)INT32_MAX);
    return TRP_OK;
}

static bool can_join(const trp_tensor *a, const trp_tensor *b, int axis)
{
    if (!a || !b)
        return a == b && axis < 0;
    if (a->dtype != b->dtype || a->dtype == TRP_SEQUENCE || a->rank != b->rank ||
        memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) != 0)
        return false;
    if (axis >= 0)
        return (size_t)axis < a->rank && a->count > 0;
    return a->data == b->data || a->count == 0 ||
           (trp_tensor_bytes(a) <= MAX_SHARED_BYTES &&
            memcmp(a->data, b->data, trp_tensor_bytes(a)) == 0);
}

static bool has_plain_inputs(const trp_pending *pending)
{
    return !pending->run.state || pending->run.state->pairing->is_plain;
}

bool trp_can_share_batch(const trp_pending *a, const trp_pending *b)
{
    bool can = a->model == b->model && !a->goes_alone && !b->goes_alone && has_plain_inputs(a) &&
               has_plain_inputs(b);
    for (size_t i = 0; can && i < trp_model_input_count(a->model); i++)
        can = can_join(a->run.inputs[i], b->run.inputs[i], a->model->batching.axes[i]);
    return can;
}

/* Like `model`, with another size along one axis. */
static trp_tensor *resized(trp_memory *memory, const trp_tensor *model, int axis, int64_t size)
{
    int64_t dims[TRP_MAX_RANK];
    memcpy(dims, model->dims, model->rank * sizeof *dims);
    dims[axis] = size;
    size_t bytes;
    trp_memory_block *block = trp_contiguous_bytes(model->dtype, model->rank, dims, &bytes)
                                  ? trp_memory_take(memory, bytes)
                                  : NULL;
    return block ? trp_block_as_tensor(block, model->dtype, model->rank, dims,
                                       bytes / trp_dtype_size(model->dtype))
                 : NULL;
}

static void copy_share(const trp_tensor *whole, const trp_tensor *part, int axis, size_t position,
                       bool joins)
{
    size_t rows = 1;
    for (int outer = 0; outer < axis; outer++)
        rows *= (size_t)part->dims[outer];
    for (size_t row = 0; part->count > 0 && row < rows; row++) {
        size_t size = trp_tensor_bytes(part) / rows;
        char *own = (char *)part->data + row * size;
        char *shared =
            (char *)whole->data + row * (trp_tensor_bytes(whole) / rows) + position * size;
        memcpy(joins ? shared : own, joins ? own : shared, size);
    }
}

/* Replaces a tensor of strings that point into another by one that owns them, or by NULL. */
static void own_strings(trp_memory *memory, trp_tensor **tensor)
{
    trp_tensor *view = *tensor;
    trp_memory_block *block =
        trp_memory_take(memory, trp_packed_strings_size(view->data, view->count));
    if (block)
        trp_pack_strings(block->data, view->data, view->count);
    *tensor =
        block ? trp_block_as_tensor(block, TRP_STRING, view->rank, view->dims, view->count) : NULL;
    trp_tensor_release(view);
}

static int64_t count_members(const trp_pending *members)
{
    int64_t count = 0;
    for (; members; members = members->next)
        count++;
    return count;
}

trp_pending *trp_join_batch(trp_pending *members)
{
    trp_model *model = members->model;
    trp_pending *batch = trp_new_pending(model);
    if (!batch)
        return NULL;
    batch->shard = members->shard;
    batch->shard->references++;
    batch->dispatcher = members->dispatcher;
    batch->members = members;
    batch->run.tag = members->run.tag;
    batch->run.urgent = members->run.urgent;
    batch->run.called = members->run.called;
    batch->run.deadline = members->run.deadline;
    for (const trp_pending *member = members; member && batch->run.deadline; member = member->next)
        batch->run.deadline =
            member->run.deadline ? TRP_MAX(batch->run.deadline, member->run.deadline) : 0;

    const trp_tensor **inputs = (const trp_tensor **)batch->run.inputs;
    for (size_t i = 0; i < trp_model_input_count(model); i++) {
        const trp_tensor *first = members->run.inputs[i];
        int axis = model->batching.axes[i];
        inputs[i] = axis < 0 ? first
                             : resized(model->engine->memory, first, axis,
                                       first->dims[axis] * count_members(members));
        if (axis >= 0 && !inputs[i]) {
            trp_release_batch(batch);
            return NULL;
        }
        size_t position = 0;
        for (const trp_pending *member = members; axis >= 0 && member; member = member->next)
            copy_share(inputs[i], member->run.inputs[i], axis, position++, true);
    }
    return batch;
}

bool trp_split_batch(const trp_pending *batch)
{
    const trp_model *model = batch->model;
    const int *axes = model->batching.axes + trp_model_input_count(model);
    int64_t count = count_members(batch->members);
    bool ok = true;
    for (size_t i = 0; ok && i < batch->run.output_count; i++) {
        const trp_tensor *whole = batch->run.outputs[i];
        ok = whole && whole->dtype != TRP_SEQUENCE && (size_t)axes[i] < whole->rank &&
             whole->dims[axes[i]] % count == 0;
        size_t position = 0;
        for (const trp_pending *member = batch->members; ok && member; member = member->next) {
            trp_tensor *part = member->run.outputs[i] =
                resized(model->engine->memory, whole, axes[i], whole->dims[axes[i]] / count);
            if (part)
                copy_share(whole, part, axes[i], position++, false);
            if (part && part->dtype == TRP_STRING)
                own_strings(model->engine->memory, &member->run.outputs[i]);
            ok = member->run.outputs[i] != NULL;
        }
    }
    for (trp_pending *member = batch->members; !ok && member; member = member->next)
        trp_drop_outputs(&member->run);
    return ok;
}

void trp_release_batch(trp_pending *batch)
{
    trp_model *model = batch->model;
    for (size_t i = 0; i < trp_model_input_count(model); i++)
        if (model->batching.axes[i] >= 0)
            trp_tensor_release((trp_tensor *)batch->run.inputs[i]);
    trp_release_shard(model, batch->shard);
    trp_pending_release(batch);
}
