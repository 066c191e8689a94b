/* Carrying out a call: as a view, at once, deferred, or on the stream. */
#include "actors/eager/eager.h"
#include "actors/model/model.h"
#include "tensor/tensor.h"

#include <string.h>

/* A call with its form found and its scalars converted. Each store in `inputs` is a reference. */
typedef struct ready_call {
    const trp_form *form;
    trp_ref inputs[TRP_MAX_CALL_OPERANDS];
} ready_call;

static void drop_inputs(trp_stream *stream, ready_call *ready, size_t count)
{
    for (size_t i = 0; i < count; i++)
        trp_drop_store(stream->eager, stream, ready->inputs[i].store);
    trp_drop_cache(ready->form->cache);
}

/* A constant is only checked: it is in the plan. */
static trp_status store_scalar(trp_stream *stream, const trp_array *scalar,
                               const trp_form_input *input, trp_ref *out, trp_error *error)
{
    int64_t value = 0;
    trp_status status = trp_convert_scalar(scalar, input->promoted, &value, error);
    if (status != TRP_OK || input->constant)
        return status;
    if (!(out->store = trp_new_store(stream, trp_dtype_size(input->promoted))))
        return trp_fail_nomem(error);
    memcpy(out->store->data, &value, sizeof value);
    trp_set_settled(out->store, true);
    return TRP_OK;
}

static trp_status get_ready(trp_stream *stream, const trp_eager_call *call, ready_call *ready,
                            trp_error *error)
{
    for (size_t i = 0; i < call->input_count; i++) {
        const trp_array *input = call->inputs[i];
        if (input && input->eager != stream->eager)
            return trp_fail(error, TRP_ERR_ARGUMENT, "input %zu belongs to another runtime", i);
        if (input && input->layout.dtype == TRP_NO_DTYPE)
            return trp_array_status(input, error);
    }
    trp_status status = trp_find_form(stream, call, &ready->form, error);
    if (status != TRP_OK)
        return status;
    ready->form->cache->references++;
    for (size_t i = 0; i < call->input_count; i++) {
        const trp_form_input *input = &ready->form->inputs[i];
        trp_ref *ref = &ready->inputs[i];
        *ref = (trp_ref){0};
        if (input->kind == TRP_INPUT_TENSOR) {
            *ref = call->inputs[i]->ref;
            ref->store->references++;
        } else if (call->inputs[i] && call->inputs[i]->kind == TRP_ARRAY_SCALAR) {
            status = store_scalar(stream, call->inputs[i], input, ref, error);
        }
        if (status != TRP_OK) {
            drop_inputs(stream, ready, i);
            return trp_add_context(error, status, "%s", call->op ? call->op : "assign");
        }
    }
    return TRP_OK;
}

/* Forces the deferred inputs that should not become part of this call's plan: those computed once
 * already, those of another cache or device, and any past the limit. */
static void force_unfit(trp_stream *stream, const trp_form *form, const trp_ref *inputs)
{
    size_t calls = 1;
    for (size_t i = 0; i < form->input_count; i++) {
        trp_store *store = inputs[i].store;
        if (!store || !store->form)
            continue;
        if (store->was_inlined || store->form->cache != form->cache ||
            store->form->device != form->device || form->is_late ||
            calls + store->deferred_calls > TRP_MAX_DEFERRED_CALLS)
            trp_force(stream, store);
        else
            calls += store->deferred_calls;
    }
}

/* `results` has a store for each output that is no view. */
static void submit(trp_stream *stream, const trp_form *form, const trp_ref *inputs,
                   const trp_ref *results)
{
    trp_job job;
    trp_error error;
    trp_status status = trp_plan_job(form, inputs, &job, &error);
    for (size_t i = 0; i < form->output_count; i++) {
        const trp_form_output *output = &form->outputs[i];
        if (output->view_of >= 0)
            continue;
        int64_t size = (int64_t)trp_dtype_size(output->layout.dtype);
        job.operands[job.count++] =
            (trp_binding){results[i].store, (results[i].offset + output->lowest) * size};
    }
    if (status != TRP_OK)
        trp_fail_job(stream, &job, &error);
    else if (!form->is_tiny || job.program != form->program || !trp_try_job_here(stream, &job))
        trp_enqueue(stream, &job);
}

void trp_force(trp_stream *stream, trp_store *store)
{
    if (!store->form)
        return;
    force_unfit(stream, store->form, store->inputs);
    submit(stream, store->form, store->inputs, &(trp_ref){store});
    trp_end_deferral(stream->eager, store);
}

static trp_status run_late(trp_stream *stream, const ready_call *ready, trp_array **outputs,
                           trp_error *error)
{
    trp_eager *eager = stream->eager;
    const trp_form *form = ready->form;
    trp_job job;
    trp_status status = trp_plan_job(form, ready->inputs, &job, error);
    trp_tensor operands[TRP_MAX_CALL_OPERANDS], *results[TRP_MAX_CALL_OPERANDS] = {0};
    const trp_tensor *inputs[TRP_MAX_CALL_OPERANDS];
    for (size_t i = 0; status == TRP_OK && i < job.count; i++) {
        trp_store *store = job.operands[i].store;
        trp_await(stream, store);
        if (store->failure)
            return (*error = *store->failure).status;
        operands[i].data = store->data + job.operands[i].byte_offset;
        inputs[i] = &operands[i];
    }
    trp_frame *frame = status == TRP_OK ? trp_take_frame(eager, job.program, error) : NULL;
    if (!frame)
        return error->status;
    trp_unlock_eager(eager);
    status =
        trp_run_blocking(frame, &(trp_run){inputs, results, form->output_count, .error = error});
    trp_lock_eager(eager);
    trp_put_frame(job.program, frame);
    for (size_t i = 0; status == TRP_OK && i < form->output_count; i++)
        outputs[i] = trp_array_of_tensor(stream, results[i]);
    return status;
}

static trp_status run(trp_stream *stream, const ready_call *ready, trp_array **outputs,
                      trp_error *error)
{
    const trp_form *form = ready->form;
    if (!form->only_views)
        force_unfit(stream, form, ready->inputs);
    if (form->is_late)
        return run_late(stream, ready, outputs, error);

    if (!trp_make_results(stream, form, form->may_view ? ready->inputs[0] : (trp_ref){0}, outputs))
        return trp_fail_nomem(error);
    trp_ref results[TRP_MAX_CALL_OPERANDS];
    for (size_t i = 0; i < form->output_count; i++)
        results[i] = outputs[i]->ref;
    if (form->is_elementwise && !form->is_tiny)
        trp_defer(stream, outputs[0]->ref.store, form, ready->inputs);
    else if (!form->only_views)
        submit(stream, form, ready->inputs, results);
    return TRP_OK;
}

void trp_apply(trp_stream *stream, const trp_eager_call *call, trp_array **outputs)
{
    trp_error error;
    ready_call ready;
    trp_status status;
    if (!call->op || (call->input_count > 0 && !call->inputs) || call->output_count == 0 ||
        call->input_count > TRP_MAX_CALL_OPERANDS || call->output_count > TRP_MAX_CALL_OPERANDS) {
        status = trp_fail(&error, TRP_ERR_ARGUMENT,
                          "a call needs an operator, and takes at most %d inputs and outputs",
                          TRP_MAX_CALL_OPERANDS);
    } else if ((status = get_ready(stream, call, &ready, &error)) == TRP_OK) {
        status = run(stream, &ready, outputs, &error);
        drop_inputs(stream, &ready, call->input_count);
    }
    for (size_t i = 0; status != TRP_OK && i < call->output_count; i++)
        outputs[i] = trp_failed_array(stream, &error);
}

void trp_array_op_multi(trp_stream *stream, const char *op, size_t input_count,
                        trp_array *const *inputs, size_t output_count, trp_array **outputs)
{
    trp_eager_call call = {op, input_count, output_count, inputs, stream->precision};
    trp_error error;
    if (trp_check_usable(stream->eager->engine->runtime, &error) != TRP_OK) {
        for (size_t i = 0; i < output_count; i++)
            outputs[i] = trp_failed_array(stream, &error);
    } else if (!trp_take_shortcut(stream, &call, outputs)) {
        trp_lock_eager(stream->eager);
        trp_apply(stream, &call, outputs);
        trp_leave_stream(stream);
    }
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = trp_scoped(stream, outputs[i]);
}

trp_array *trp_array_op(trp_stream *stream, const char *op, size_t input_count,
                        trp_array *const *inputs)
{
    trp_array *output;
    trp_array_op_multi(stream, op, input_count, inputs, 1, &output);
    return output;
}

/* ---- Writes ---- */

static bool reads(const trp_store *store, const trp_store *written)
{
    for (size_t i = 0; store->form && i < store->form->input_count; i++)
        if (store->inputs[i].store && trp_may_overlap(store->inputs[i].store, written))
            return true;
    return false;
}

/* Whether each element of the target is read only where it is written, or not at all. */
static bool is_safe_in_place(const trp_array *target, trp_ref ref, const trp_layout *layout,
                             bool in_step)
{
    const trp_store *store = ref.store;
    if (!store)
        return true;
    if (!store->form)
        return !trp_may_overlap(store, target->ref.store) ||
               (in_step && store == target->ref.store && ref.offset == target->ref.offset &&
                trp_same_layout(layout, &target->layout));
    in_step &= ref.offset == 0 && trp_same_layout(layout, &store->form->outputs[0].layout);
    for (size_t i = 0; i < store->form->input_count; i++)
        if (!is_safe_in_place(target, store->inputs[i], &store->form->inputs[i].layout, in_step))
            return false;
    return true;
}

/* Deferred calls must see the old elements. `spared` is not needed after the write. */
static void force_readers(trp_stream *stream, trp_store *written, const trp_store *spared)
{
    if (!written->is_external && written->deferred_readers == 0)
        return;
    for (trp_store *store = stream->eager->deferred, *next; store; store = next) {
        next = store->next;
        if (store != spared && reads(store, written)) {
            /* Forcing may free other deferred stores, so the search starts again. */
            trp_force(stream, store);
            next = stream->eager->deferred;
        }
    }
}

static trp_status check_target(const trp_stream *stream, const trp_array *target, trp_error *error)
{
    trp_status status = trp_check_usable(stream->eager->engine->runtime, error);
    if (status != TRP_OK)
        return status;
    if (!target || target->eager != stream->eager || target->kind != TRP_ARRAY_TENSOR)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the target must be a tensor of this runtime");
    if (target->layout.dtype == TRP_NO_DTYPE)
        return trp_array_status(target, error);
    for (int axis = 0; axis < target->layout.rank; axis++)
        if (target->layout.strides[axis] == 0 && target->layout.dims[axis] > 1 &&
            trp_reach_of(target->layout.rank, target->layout.dims, target->layout.strides).count >
                0)
            return trp_fail(
                error, TRP_ERR_ARGUMENT,
                "the target repeats its elements along axis %d, so it cannot be written", axis);
    return TRP_OK;
}

/* With `is_temporary`, nothing reads the value afterwards. */
static trp_status assign(trp_stream *stream, trp_array *target, trp_array *value, bool is_temporary,
                         trp_error *error)
{
    trp_store *written = target->ref.store;
    trp_force(stream, written);
    force_readers(stream, written, is_temporary ? value->ref.store : NULL);
    trp_array *copy = NULL;
    if (!is_safe_in_place(target, value->ref, &value->layout, true) &&
        !(value = copy = trp_copy_array(stream, value)))
        return trp_fail_nomem(error);

    ready_call ready;
    trp_eager_call call = {NULL, 1, 1, &value, .target = &target->layout};
    trp_status status = get_ready(stream, &call, &ready, error);
    if (status == TRP_OK) {
        force_unfit(stream, ready.form, ready.inputs);
        submit(stream, ready.form, ready.inputs, &target->ref);
        drop_inputs(stream, &ready, 1);
    }
    trp_drop_array(stream, copy);
    return status;
}

trp_array *trp_copy_array(trp_stream *stream, trp_array *array)
{
    trp_layout layout = array->layout;
    trp_row_major_strides(layout.rank, layout.dims, layout.strides);
    size_t size = 0;
    trp_error error;
    if (layout.dtype && !trp_dense_bytes(layout.dtype, (size_t)layout.rank, layout.dims, &size)) {
        trp_fail(&error, TRP_ERR_LIMIT, "the array is too large to copy");
        return trp_failed_array(stream, &error);
    }
    trp_array *copy = trp_new_array(stream, (trp_ref){trp_new_store(stream, size)}, &layout);
    if (copy && assign(stream, copy, array, false, &error) != TRP_OK)
        trp_fail_store(stream->eager, copy->ref.store, &error);
    return copy;
}

trp_status trp_array_assign(trp_stream *stream, trp_array *target, trp_array *value,
                            trp_error *error)
{
    trp_status status = check_target(stream, target, error);
    if (status != TRP_OK)
        return status;
    if (!value)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the value is NULL");
    trp_lock_eager(stream->eager);
    status = assign(stream, target, value, false, error);
    trp_leave_stream(stream);
    return status;
}

trp_status trp_array_update(trp_stream *stream, const char *op, trp_array *target,
                            trp_array *operand, trp_error *error)
{
    trp_status status = check_target(stream, target, error);
    if (status != TRP_OK)
        return status;
    trp_lock_eager(stream->eager);
    trp_force(stream, target->ref.store);
    trp_array *result;
    trp_apply(stream, &(trp_eager_call){op, operand ? 2 : 1, 1, (trp_array *[]){target, operand}},
              &result);
    if (!result)
        status = trp_fail_nomem(error);
    else if (result->layout.dtype && result->layout.dtype != target->layout.dtype)
        status = trp_fail(
            error, TRP_ERR_TYPE, "%s: the target is %s and is never cast, but the result is %s", op,
            trp_dtype_name(target->layout.dtype), trp_dtype_name(result->layout.dtype));
    else
        status = assign(stream, target, result, result->ref.store->references == 1, error);
    trp_drop_array(stream, result);
    trp_leave_stream(stream);
    return status;
}
