/* Carrying out a call. It is looked up by its operator and its operands' layouts, which gives its
 * results' layouts and a plan. A view needs no more. Otherwise the call
 *
 *   - runs inline, on this thread, if it is tiny and nothing that it must follow is unfinished;
 *   - is deferred if it is elementwise, so that whatever uses it can fuse it;
 *   - or is queued on the stream actor, and waited for only if data decides its shape. */
#include "actors/eager/calls.h"
#include "actors/eager/import.h"
#include "actors/eager/stream.h"
#include "tensor/tensor.h"

#include <string.h>

static trp_status check_call(const trp_stream *stream, const trp_eager_call *call, trp_error *error)
{
    if (!call->text || (call->input_count > 0 && !call->inputs) || call->output_count == 0 ||
        call->input_count > TRP_MAX_CALL_OPERANDS || call->output_count > TRP_MAX_CALL_OPERANDS)
        return trp_fail(error, TRP_ERR_ARGUMENT,
                        "a call needs an operator, and takes at most %d inputs and outputs",
                        TRP_MAX_CALL_OPERANDS);
    for (size_t i = 0; i < call->input_count; i++) {
        const trp_array *input = call->inputs[i];
        if (input && input->eager != stream->eager)
            return trp_fail(error, TRP_ERR_ARGUMENT, "input %zu belongs to another runtime", i);
        if (input && input->layout.dtype == TRP_NO_DTYPE)
            return trp_array_status(input, error);
    }
    return TRP_OK;
}

static bool can_run_inline(const trp_stream *stream, const trp_eager_call *call,
                           trp_array *const *outputs)
{
    /* Two arrays may wrap the same memory, so work that is queued comes first. */
    if (atomic_load_explicit(&stream->task_count, memory_order_acquire))
        return false;
    for (size_t i = 0; i < call->input_count; i++)
        if (call->inputs[i] && !trp_store_is_ready(call->inputs[i]->ref.store))
            return false;
    const trp_store *written = outputs[0]->ref.store;
    return !call->target || (written->uses == written->uses_done && !written->failure);
}

static void run_inline(trp_stream *stream, const trp_eager_call *call, trp_inline_entry entry,
                       int64_t *scalars, trp_array *const *outputs)
{
    const trp_sized_op *op = entry.op;
    trp_tensor tensors[2 * TRP_MAX_CALL_OPERANDS]; /* Only `data` is used. */
    const trp_tensor *operands[2 * TRP_MAX_CALL_OPERANDS];
    size_t count = 0;
    for (size_t i = 0; i < call->input_count; i++) {
        if (!trp_is_operand(&op->inputs[i]))
            continue;
        trp_job_operand input = trp_input_operand(&op->inputs[i], call->inputs[i]->ref);
        operands[count] = &tensors[count];
        tensors[count++].data = op->inputs[i].kind == TRP_INPUT_SCALAR
                                    ? (char *)&scalars[i]
                                    : input.store->data + input.byte_offset;
    }
    trp_error error;
    trp_status status = TRP_OK;
    for (size_t i = 0; i < call->output_count; i++) {
        if (op->outputs[i].is_view)
            continue;
        trp_job_operand output = trp_output_operand(&op->outputs[i], outputs[i]->ref);
        operands[count] = &tensors[count];
        if (output.store->data || trp_allocate_store(stream->eager, stream, output.store))
            tensors[count++].data = output.store->data + output.byte_offset;
        else
            status = trp_fail_nomem(&error);
        trp_set_store_ready(output.store, true);
    }
    if (status == TRP_OK &&
        trp_frame_run_here(entry.frame, &(trp_run){operands, .error = &error}) == TRP_OK)
        return;
    trp_lock_eager(stream->eager);
    for (size_t i = 0; i < call->output_count; i++)
        if (!op->outputs[i].is_view)
            trp_fail_result(stream, outputs[i]->ref.store, &error);
    trp_unlock_eager(stream->eager);
}

static trp_status queue_and_await(trp_stream *stream, const trp_sized_op *op,
                                  const trp_store_ref *inputs, trp_array **outputs,
                                  trp_error *error)
{
    trp_late_results late = {.count = op->output_count};
    trp_submit_call(stream, op, inputs, NULL, &late);
    trp_await_stream(stream, NULL);
    if (late.error.status != TRP_OK)
        return (*error = late.error).status;
    for (size_t i = 0; i < op->output_count; i++)
        outputs[i] = trp_array_of_tensor(stream, late.tensors[i]);
    return TRP_OK;
}

/* Out of line, so that inline runs do not pay for its stack frame. */
__attribute__((noinline)) static trp_status
defer_or_queue(trp_stream *stream, const trp_eager_call *call, const trp_sized_op *op,
               const int64_t *scalars, trp_array **outputs, trp_error *error)
{
    /* The work outlasts this call, so each scalar gets a store. */
    trp_store_ref inputs[TRP_MAX_CALL_OPERANDS], results[TRP_MAX_CALL_OPERANDS];
    trp_status status = TRP_OK;
    for (size_t i = 0; i < op->input_count; i++) {
        const trp_op_input *input = &op->inputs[i];
        inputs[i] = input->kind == TRP_INPUT_TENSOR ? call->inputs[i]->ref : (trp_store_ref){0};
        if (input->kind != TRP_INPUT_SCALAR)
            continue;
        if ((inputs[i].store = trp_new_store(stream, trp_dtype_size(input->promoted)))) {
            memcpy(inputs[i].store->data, &scalars[i], inputs[i].store->size);
            trp_set_store_ready(inputs[i].store, true);
        } else {
            status = trp_fail_nomem(error);
        }
    }
    trp_lock_eager(stream->eager);
    trp_force_unfusable(stream, op, inputs);
    if (status == TRP_OK && op->is_late) {
        status = queue_and_await(stream, op, inputs, outputs, error);
    } else if (status == TRP_OK && op->is_elementwise && !op->is_tiny) {
        trp_defer_call(stream, outputs[0]->ref.store, op, inputs);
    } else if (status == TRP_OK) {
        for (size_t i = 0; i < op->output_count; i++)
            results[i] = outputs[i]->ref;
        trp_submit_call(stream, op, inputs, results, NULL);
    }
    for (size_t i = 0; i < op->input_count; i++)
        if (op->inputs[i].kind == TRP_INPUT_SCALAR)
            trp_drop_store(stream->eager, stream, inputs[i].store);
    trp_leave_stream(stream);
    return status;
}

trp_status trp_apply_call(trp_stream *stream, const trp_eager_call *call, trp_array **outputs,
                          trp_error *error)
{
    trp_status status = check_call(stream, call, error);
    if (status != TRP_OK)
        return status;
    trp_inline_entry found = trp_look_up_call(stream, call, error);
    const trp_sized_op *op = found.op;
    if (!op)
        return error->status;
    /* A constant is in the plan already, but its range is checked here too. */
    int64_t scalars[TRP_MAX_CALL_OPERANDS];
    for (size_t i = 0; op->has_scalars && i < call->input_count; i++) {
        const trp_array *input = call->inputs[i];
        if (input && input->kind == TRP_ARRAY_SCALAR &&
            (status = trp_convert_scalar(input, op->inputs[i].promoted, &scalars[i], error)) !=
                TRP_OK)
            return trp_add_context(error, status, "%s", call->text);
    }
    bool makes_results = !call->target && !op->is_late;
    if (makes_results &&
        !trp_make_results(stream, op, op->may_view ? call->inputs[0]->ref : (trp_store_ref){0},
                          outputs))
        return trp_fail_nomem(error);

    if (found.frame && can_run_inline(stream, call, outputs))
        run_inline(stream, call, found, scalars, outputs);
    else if (!op->only_views)
        status = defer_or_queue(stream, call, op, scalars, outputs, error);
    for (size_t i = 0; status != TRP_OK && makes_results && i < call->output_count; i++)
        trp_drop_array(stream, outputs[i]);
    return status;
}

void trp_apply_or_fail(trp_stream *stream, const trp_eager_call *call, trp_array **outputs)
{
    trp_error error;
    if (trp_check_usable(stream->eager->engine->runtime, &error) != TRP_OK ||
        trp_apply_call(stream, call, outputs, &error) != TRP_OK)
        for (size_t i = 0; i < call->output_count; i++)
            outputs[i] = trp_failed_array(stream, &error);
}

void trp_array_op_multi(trp_stream *stream, const char *op, size_t input_count,
                        trp_array *const *inputs, size_t output_count, trp_array **outputs)
{
    trp_eager_call call = {op, input_count, output_count, inputs, stream->precision};
    trp_apply_or_fail(stream, &call, outputs);
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = trp_add_to_scope(stream, outputs[i]);
}

trp_array *trp_array_op(trp_stream *stream, const char *op, size_t input_count,
                        trp_array *const *inputs)
{
    trp_array *output;
    trp_array_op_multi(stream, op, input_count, inputs, 1, &output);
    return output;
}
