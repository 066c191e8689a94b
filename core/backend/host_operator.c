#include "backend/host_operator.h"

#include "backend/callbacks.h"

/* Some tens of microseconds. */
#define WORK_BETWEEN_CHECKS 16384
#define WORK_OF_AN_ELEMENT 16

typedef struct host_kernel {
    trp_host_fn *function;
    const void *setup;
} host_kernel;

typedef struct host_launch {
    trp_host_fn *function;
    trp_host_call call;
} host_launch;

trp_status trp_host_try(trp_host_run *run, void (*body)(void *), void *context, trp_error *error)
{
    pthread_mutex_lock(&run->lock);
    trp_status status = trp_region_try(&run->region, body, context, error);
    pthread_mutex_unlock(&run->lock);
    return status;
}

void trp_note_work(trp_host_call *call, size_t amount)
{
    if ((call->unchecked_work += amount) < WORK_BETWEEN_CHECKS)
        return;
    call->unchecked_work = 0;
    trp_error error;
    trp_raise_on_error(call->scratch, call->run->interruption(call->run, &error), &error);
}

trp_string trp_host_string(trp_host_call *call, int input, int64_t index)
{
    trp_string text = trp_string_of(call->strings, ((const int64_t *)call->data[input])[index]);
    call->element = index;
    trp_note_work(call, WORK_OF_AN_ELEMENT + text.size);
    return text;
}

static void call_function(void *context)
{
    host_launch *job = context;
    job->function(&job->call);
}

static trp_status launch(const trp_call *given)
{
    const host_kernel *kernel = given->kernel;
    const trp_kept_launch *kept = given->binding;
    trp_host_run *run = given->batch;
    trp_region scratch = {.heap = run->region.heap, .parent = &run->region};
    host_launch job = {kernel->function,
                       {kernel->setup, run, &run->strings, &scratch, kept->operands, .count = 1}};
    for (size_t i = 0; i < kept->op->input_count + kept->op->output_count; i++) {
        const trp_buffer *buffer = &given->buffers[i];
        job.call.data[i] = buffer->handle ? (char *)buffer->handle + buffer->offset : NULL;
    }
    for (int axis = 0; axis < kept->operands->rank; axis++)
        job.call.count *= kept->operands->dims[axis];
    trp_status status = trp_host_try(run, call_function, &job, given->error);
    trp_region_release(&scratch);
    return status;
}

trp_device *trp_new_host_device(trp_region *region, trp_host_fn *function, const void *setup)
{
    trp_device *device = trp_new_callback_device(region, "cpu", launch);
    device->state = TRP_COPY(region, (&(host_kernel){function, setup}), 1);
    device->is_host = true;
    return device;
}
