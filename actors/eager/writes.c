/* Writing to arrays, as if the value had been copied first. */
#include "actors/eager/calls.h"
#include "actors/eager/stream.h"

static bool deferred_call_reads(const trp_store *store, const trp_store *written)
{
    for (size_t i = 0; store->op && i < store->op->input_count; i++)
        if (store->inputs[i].store && trp_may_overlap(store->inputs[i].store, written))
            return true;
    return false;
}

/* Whether each element of the target is read only where it is written, or not at all. */
static bool is_safe_in_place(const trp_array *target, trp_store_ref ref,
                             const trp_array_layout *layout, bool in_step)
{
    const trp_store *store = ref.store;
    if (!store)
        return true;
    if (!store->op)
        return !trp_may_overlap(store, target->ref.store) ||
               (in_step && store == target->ref.store && ref.offset == target->ref.offset &&
                trp_same_layout(layout, &target->layout));
    in_step &= ref.offset == 0 && trp_same_layout(layout, &store->op->outputs[0].layout);
    for (size_t i = 0; i < store->op->input_count; i++)
        if (!is_safe_in_place(target, store->inputs[i], &store->op->inputs[i].layout, in_step))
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
        if (store != spared && deferred_call_reads(store, written)) {
            /* Forcing may free other deferred stores, so the search starts again. */
            trp_force_store(stream, store);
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
static trp_status assign_array(trp_stream *stream, trp_array *target, trp_array *value,
                               bool is_temporary, trp_error *error)
{
    trp_store *written = target->ref.store;
    trp_force_store(stream, written);
    force_readers(stream, written, is_temporary ? value->ref.store : NULL);
    trp_array *copy = NULL;
    if (!is_safe_in_place(target, value->ref, &value->layout, true) &&
        !(value = copy = trp_copy_array(stream, value)))
        return trp_fail_nomem(error);

    trp_eager_call call = {"assign", 1, 1, &value, .target = &target->layout};
    trp_error own;
    trp_status status = trp_apply_call(stream, &call, &target, &own);
    if (status != TRP_OK)
        trp_fail(error, status, "%s", own.message);
    trp_drop_array(stream, copy);
    return status;
}

trp_array *trp_copy_array(trp_stream *stream, trp_array *array)
{
    trp_array_layout layout = array->layout;
    trp_row_major_strides(layout.rank, layout.dims, layout.strides);
    size_t size = 0;
    trp_error error;
    if (layout.dtype &&
        !trp_contiguous_bytes(layout.dtype, (size_t)layout.rank, layout.dims, &size)) {
        trp_fail(&error, TRP_ERR_LIMIT, "the array is too large to copy");
        return trp_failed_array(stream, &error);
    }
    trp_array *copy = trp_new_array(stream, (trp_store_ref){trp_new_store(stream, size)}, &layout);
    if (copy && assign_array(stream, copy, array, false, &error) != TRP_OK)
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
    status = assign_array(stream, target, value, false, error);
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
    trp_force_store(stream, target->ref.store);
    trp_unlock_eager(stream->eager);
    trp_array *result;
    trp_apply_or_fail(stream,
                      &(trp_eager_call){op, operand ? 2 : 1, 1, (trp_array *[]){target, operand}},
                      &result);
    trp_lock_eager(stream->eager);
    if (!result)
        status = trp_fail_nomem(error);
    else if (result->layout.dtype && result->layout.dtype != target->layout.dtype)
        status = trp_fail(
            error, TRP_ERR_TYPE, "%s: the target is %s and is never cast, but the result is %s", op,
            trp_dtype_name(target->layout.dtype), trp_dtype_name(result->layout.dtype));
    else
        status = assign_array(stream, target, result, result->ref.store->references == 1, error);
    trp_drop_array(stream, result);
    trp_leave_stream(stream);
    return status;
}
