/* DLPack tensors, in and out, and the deleter actor.
 *
 * A deleter is the user's code, and may want a lock, such as Python's, that a thread holds while it
 * waits for a stream. So it is called by an ordinary actor, which no stream waits for. That actor
 * gets one message for each tensor whose last array or task has gone, and sends none. */
#include "actors/eager/calls.h"
#include "actors/eager/import.h"

#include <dlpack/dlpack.h>
#include <string.h>

/* Named kDLBool from DLPack 0.8 on. */
#define DLPACK_BOOL 6

static DLDataType dlpack_type(trp_dtype dtype)
{
    uint8_t code = dtype == TRP_BOOL            ? DLPACK_BOOL
                   : dtype == TRP_BF16          ? kDLBfloat
                   : trp_dtype_is_float(dtype)  ? kDLFloat
                   : trp_dtype_is_signed(dtype) ? kDLInt
                                                : kDLUInt;
    return (DLDataType){code, (uint8_t)(8 * trp_dtype_size(dtype)), 1};
}

typedef struct dlpack_deletion {
    trp_message message;
    DLManagedTensor *managed;
    trp_eager *eager;
} dlpack_deletion;

/* Also the message's `release`, for when the runtime's actors have been stopped. */
static void call_deleter(trp_message *message)
{
    dlpack_deletion *deletion = TRP_CONTAINER_OF(message, dlpack_deletion, message);
    DLManagedTensor *managed = deletion->managed;
    trp_free(deletion->eager->engine->heap, deletion);
    if (managed->deleter)
        managed->deleter(managed);
}

static void receive_deletion(trp_runtime *runtime, trp_actor self, void *state,
                             trp_message *message)
{
    (void)runtime, (void)self, (void)state;
    call_deleter(message);
}

const trp_behavior trp_deleter_actor = {receive_deletion, .kind = "deleter"};

static void send_deletion(void *owner)
{
    dlpack_deletion *deletion = owner;
    const trp_eager *eager = deletion->eager;
    if (trp_send(eager->engine->runtime, eager->deleter, &deletion->message) != TRP_OK)
        call_deleter(&deletion->message);
}

trp_array *trp_array_from_dlpack(trp_stream *stream, DLManagedTensor *managed)
{
    if (!managed)
        return trp_refused_array(stream, TRP_ERR_ARGUMENT, "the DLPack tensor is NULL");
    dlpack_deletion *deletion = trp_calloc(stream->eager->engine->heap, 1, sizeof *deletion);
    if (!deletion) {
        if (managed->deleter)
            managed->deleter(managed);
        return trp_add_to_scope(stream, NULL);
    }
    *deletion = (dlpack_deletion){{call_deleter}, managed, stream->eager};
    const DLTensor *tensor = &managed->dl_tensor;
    trp_dtype dtype = TRP_BF16;
    for (; dtype != TRP_NO_DTYPE; dtype--) {
        DLDataType type = dlpack_type(dtype);
        if (type.bits && memcmp(&type, &tensor->dtype, sizeof type) == 0)
            break;
    }
    if (dtype == TRP_NO_DTYPE || tensor->device.device_type != kDLCPU) {
        send_deletion(deletion);
        return trp_refused_array(stream, TRP_ERR_UNSUPPORTED,
                                 dtype ? "the DLPack tensor is not in host memory"
                                       : "the DLPack tensor's element type is none of troupe's");
    }
    char *data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    return trp_add_to_scope(stream,
                            trp_external_array(stream, dtype, (size_t)tensor->ndim, tensor->shape,
                                               tensor->strides, data, send_deletion, deletion));
}

static void delete_exported(DLManagedTensor *managed)
{
    trp_array *array = managed->manager_ctx;
    trp_free(array->eager->engine->heap, managed);
    trp_array_release(array);
}

trp_status trp_array_to_dlpack(trp_stream *stream, trp_array *array, DLManagedTensor **out,
                               trp_error *error)
{
    *out = NULL;
    trp_status status = trp_await_elements(stream, array, false, &array, error);
    if (status != TRP_OK)
        return status;
    const trp_dtype dtype = array->layout.dtype;
    if (trp_dtype_is_narrow(dtype)) {
        trp_array_release(array);
        return trp_fail(error, TRP_ERR_UNSUPPORTED, "%s cannot be exported by DLPack",
                        trp_dtype_name(dtype));
    }
    if (!(*out = trp_calloc(array->eager->engine->heap, 1, sizeof **out))) {
        trp_array_release(array);
        return trp_fail_nomem(error);
    }
    trp_array_layout *layout = &array->layout;
    **out = (DLManagedTensor){
        .dl_tensor = {trp_first_element(array),
                      {kDLCPU, 0},
                      layout->rank,
                      dlpack_type(layout->dtype),
                      layout->dims,
                      layout->strides},
        .manager_ctx = array,
        .deleter = delete_exported,
    };
    return TRP_OK;
}
