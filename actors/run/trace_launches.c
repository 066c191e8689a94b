/* Recording launches, and showing their results to the debug hook. */
#include "actors/run/tracing.h"
#include "tensor/dtype.h"

static const char *node_of(const trp_kernel *kernel)
{
    return kernel->origin ? kernel->origin->name : kernel->launches->launch.name;
}

/* The shapes of as many of the first launch's inputs as fit. */
static void list_operands(const trp_launch *launch, char *text, size_t capacity)
{
    *text = '\0';
    for (int32_t i = 0; i < (int32_t)launch->operand_count; i++) {
        const trp_operand *operand = &launch->operands[i];
        trp_dims_text dims = trp_format_dims((size_t)operand->rank, operand->dims);
        size_t used = strlen(text);
        if (!(operand->flags & TRP_OPERAND_WRITTEN) && used + strlen(dims.text) + 1 < capacity)
            stpcpy(stpcpy(text + used, used ? " " : ""), dims.text);
    }
}

trp_launch_facts trp_kernel_facts(const trp_frame *frame, const trp_kernel *kernel,
                                  trp_dataflow *flow)
{
    trp_find_dataflow(frame->plan, kernel, flow);
    return (trp_launch_facts){
        .node = node_of(kernel),
        .op = kernel->origin ? kernel->origin->op.type : NULL,
        .primitive = trp_primitive_name(kernel->launches->launch.primitive),
        .device = kernel->device->table.name,
        .nodes = kernel->nodes.items,
        .node_count = kernel->nodes.count,
        .model = frame->model_name,
        .method = kernel->method,
        .index = (uint32_t)kernel->index,
        .flow = flow,
        .actor = kernel->actor,
    };
}

static trp_label make_label(trp_tracer *tracer, const trp_frame *frame, const trp_kernel *kernel)
{
    trp_launch_facts facts = trp_kernel_facts(frame, kernel, &(trp_dataflow){0});
    trp_sized_launches sized;
    trp_size_launches(frame, kernel, &sized);
    for (int32_t i = 0; i < kernel->launch_count; i++)
        trp_count_work(&sized.launches[i], &facts);
    const trp_operand *result = &sized.operands[kernel->access_count - 1];
    trp_dims_text shape = trp_format_dims((size_t)result->rank, result->dims);
    char operands[200];
    list_operands(sized.launches, operands, sizeof operands);
    facts.shape = shape.text;
    facts.operands = operands;
    facts.plan = (uint32_t)trp_hash(0, &(uintptr_t){(uintptr_t)frame->plan}, sizeof(uintptr_t));
    return trp_label_launch(&tracer->labels, &facts);
}

void trp_trace_launch(trp_frame *frame, const trp_kernel *kernel, uint64_t began, uint64_t ended,
                      uint64_t device_time)
{
    trp_tracer *tracer = trp_tracing(frame->engine->runtime);
    if (!tracer)
        return;
    trp_label *label = &frame->sizing->kernels[kernel->index].label;
    if (label->recording != atomic_load(&tracer->recording)) {
        *label = make_label(tracer, frame, kernel);
        trp_new_edge(frame->engine->runtime);
    }
    trp_runtime *runtime = frame->engine->runtime;
    trp_event *event = trp_open_event(runtime, TRP_EVENT_LAUNCH, frame->run->traced, began, ended);
    if (!event)
        return;
    event->launch.label = *label;
    event->launch.device_time = device_time;
    trp_close_event(runtime, event, NULL);
}

static trp_status call_hook(trp_frame *frame, const trp_kernel *kernel, const trp_call *call)
{
    trp_sized_launches sized;
    trp_size_launches(frame, kernel, &sized);
    trp_launch_result results[TRP_MAX_KERNEL_OPERANDS];
    size_t count = 0;
    for (int32_t i = 0; i < kernel->access_count; i++) {
        const trp_operand *operand = &sized.operands[i];
        const trp_buffer *buffer = &call->buffers[i];
        /* What merged launches pass to each other has no memory. */
        if (operand->flags & TRP_OPERAND_WRITTEN && buffer->handle)
            results[count++] =
                (trp_launch_result){operand->dtype, (size_t)operand->rank, operand->dims,
                                    operand->strides, (char *)buffer->handle + buffer->offset};
    }
    trp_launch_info info = {trp_primitive_name(sized.launches->primitive),
                            node_of(kernel),
                            kernel->origin ? kernel->origin->op.type : "",
                            kernel->nodes.items,
                            kernel->nodes.count,
                            results,
                            count};
    trp_status status = frame->engine->launch_hook(frame->engine->hook_context, &info, call->error);
    trp_new_edge(frame->engine->runtime);
    return status;
}

trp_status trp_launch_observed(trp_frame *frame, const trp_kernel *kernel, const trp_call *call)
{
    const trp_plugin *table = &kernel->device->table;
    uint64_t device_time = TRP_NO_DEVICE_TIME, began = trp_recent_edge();
    trp_status status = trp_device_profiles(kernel->device)
                            ? table->extra.launch_with_profiler(call, &device_time)
                            : table->launch(call);
    trp_trace_launch(frame, kernel, began, trp_new_edge(frame->engine->runtime), device_time);
    bool has_results = status == TRP_OK && !trp_current_part->scope->has_stopped;
    return has_results && frame->engine->launch_hook ? call_hook(frame, kernel, call) : status;
}

trp_status trp_set_launch_hook(trp_runtime *runtime, trp_launch_hook *hook, void *context,
                               trp_error *error)
{
    trp_engine *engine;
    trp_status status = trp_engine_of(runtime, &engine, error);
    if (status == TRP_OK) {
        engine->launch_hook = hook;
        engine->hook_context = context;
    }
    return status;
}
