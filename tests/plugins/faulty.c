/* Running sums of float32, with the fault that the options name. */
#include "skeleton.h"

#include <signal.h>

typedef struct binding {
    int64_t rows, length, from[2], to[2];
} binding;

static bool has_fault(const char *name)
{
    return strcmp(device_options, name) == 0;
}

static bool is_kernel_registered(void *device, const trp_launch *launch)
{
    (void)device;
    return launch->primitive == TRP_PRIM_SCAN && launch->combine == TRP_OP_ADD &&
           launch->operands[0].dtype == TRP_F32 && launch->operands[0].rank == 2 &&
           !has_fault("idle");
}

/* com.example.Sums has rows of 4, but may be described as having 3 or 5. */
static bool is_custom_registered(void *device, const trp_operator *op, const trp_operand *inputs,
                                 trp_custom_output *outputs)
{
    (void)device, (void)inputs;
    int64_t length = 4 + has_fault("wide") - has_fault("narrow");
    if (strcmp(op->type, "Sums") != 0 || has_fault("idle"))
        return false;
    if (has_fault("late"))
        length = TRP_UNKNOWN;
    *outputs = (trp_custom_output){TRP_F32, 2, {0, length}, {0, has_fault("axis") ? 0 : -1}};
    return true;
}

static const char *why_declined(void *device, const trp_launch *launch)
{
    (void)device, (void)launch;
    return has_fault("idle") ? "it is idle" : NULL;
}

static trp_status size_outputs(void *device, const trp_operator *op, const trp_operand *inputs,
                               const trp_buffer *buffers, int64_t *out_sizes, trp_error *error)
{
    (void)device, (void)op, (void)buffers, (void)error;
    *out_sizes = inputs->dims[1];
    return TRP_OK;
}

static trp_status prepare(void *device, const trp_launch *const *launches, size_t count,
                          trp_prepared *out, trp_error *error)
{
    (void)device, (void)launches, (void)error;
    *out = (trp_prepared){NULL, has_fault("merge") ? (int32_t)count : 1, sizeof(binding)};
    return TRP_OK;
}

static trp_status bind(void *kernel, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    (void)kernel, (void)error;
    const trp_operand *x = launches[0]->operands, *y = x + 1;
    *(binding *)memory = (binding){
        x->dims[0], x->dims[1], {x->strides[0], x->strides[1]}, {y->strides[0], y->strides[1]}};
    *out_workspace = 8;
    return TRP_OK;
}

static trp_status launch(const trp_call *call)
{
    const binding *sized = call->binding;
    float *x = floats(call, 0), *y = floats(call, 1);
    for (int64_t row = 0; row < sized->rows; row++) {
        float total = 0;
        for (int64_t at = 0; at < sized->length; at++) {
            total += x[row * sized->from[0] + at * sized->from[1]];
            float *sum = &y[row * sized->to[0] + at * sized->to[1]];
            *sum = total + (has_fault("value") && row == 1 && at == 699 ? 0.25F : 0) +
                   (has_fault("adds") && at == 3 ? *sum : 0) +
                   (has_fault("reads") && *sum > 1e9 ? 1.0F : 0);
        }
    }
    if (has_fault("overrun") && sized->length == 1)
        y[1] = 0;
    if (has_fault("input") && sized->length == 1)
        x[0] = 7;
    if (has_fault("crash") && (sized->length == 1 || sized->length == 4))
        (void)raise(SIGSEGV);
    if (has_fault("silent"))
        return TRP_ERR_RANGE;
    ((char *)call->workspace.handle)[has_fault("workspace") && sized->length == 1 ? 8 : 7] = 0;
    return TRP_OK;
}

PLUGIN(.name = "faulty", .extra.is_kernel_registered = is_kernel_registered,
       .extra.is_custom_registered = is_custom_registered, .extra.why_declined = why_declined,
       .extra.size_outputs = size_outputs, .open_with_options = open_with_options)
