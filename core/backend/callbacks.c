#include "backend/callbacks.h"

#include <stdatomic.h>
#include <string.h>

/* ---- A kernel that is one callback ---- */

static trp_status prepare_callback(void *kernel, const trp_launch *const *launches, size_t count,
                                   trp_prepared *out, trp_error *error)
{
    (void)count, (void)error;
    *out = (trp_prepared){kernel, 1, sizeof(trp_kept_launch)};
    for (int32_t i = 0; i < launches[0]->operand_count; i++)
        out->binding_size +=
            sizeof(trp_operand) + 2 * (size_t)launches[0]->operands[i].rank * sizeof(int64_t);
    return TRP_OK;
}

static void release_callback(void *device, void *kernel)
{
    (void)device, (void)kernel;
}

static trp_status bind_callback(void *kernel, const trp_launch *const *launches, void *binding,
                                size_t *out_workspace, trp_error *error)
{
    (void)kernel, (void)error;
    trp_kept_launch *kept = binding;
    kept->op = launches[0]->custom;
    int64_t *numbers = (int64_t *)(kept->operands + launches[0]->operand_count);
    for (int32_t i = 0; i < launches[0]->operand_count; i++) {
        trp_operand operand = launches[0]->operands[i];
        for (int axis = 0; axis < operand.rank; axis++) {
            numbers[axis] = operand.dims[axis];
            numbers[operand.rank + axis] = operand.strides[axis];
        }
        operand.dims = numbers;
        operand.strides = numbers += operand.rank;
        numbers += operand.rank;
        kept->operands[i] = operand;
    }
    *out_workspace = 0;
    return TRP_OK;
}

trp_device *trp_new_callback_device(trp_region *region, const char *name,
                                    trp_status (*launch)(const trp_call *call))
{
    trp_device *device = TRP_NEW(region, trp_device);
    device->table = (trp_plugin){.name = name,
                                 .prepare = prepare_callback,
                                 .release = release_callback,
                                 .bind = bind_callback,
                                 .launch = launch};
    return device;
}

/* ---- Single operators ---- */

typedef struct added_operator {
    struct added_operator *next;
    trp_custom_operator given;
} added_operator;

typedef struct operator_set {
    const trp_allocator *heap;
    _Atomic(added_operator *) newest;
} operator_set;

static added_operator *find_operator(operator_set *set, const char *domain, const char *type)
{
    added_operator *each = set->newest;
    while (each && (strcmp(each->given.domain, domain) != 0 || strcmp(each->given.type, type) != 0))
        each = each->next;
    return each;
}

static trp_status open_set(const trp_host *host, void **out_device, trp_error *error)
{
    operator_set *set = *out_device = trp_calloc(host->allocator, 1, sizeof *set);
    if (!set)
        return trp_fail_nomem(error);
    set->heap = host->allocator;
    return TRP_OK;
}

static void close_set(void *device)
{
    operator_set *set = device;
    for (added_operator *each = set->newest, *next; each; each = next) {
        next = each->next;
        trp_free(set->heap, each);
    }
    trp_free(set->heap, set);
}

static const char *describe_set(void *device)
{
    (void)device;
    return "the application's operators";
}

static bool claims(void *device, const trp_operator *op, const trp_operand *inputs,
                   trp_custom_output *outputs)
{
    const added_operator *found = find_operator(device, op->domain, op->type);
    return found && found->given.describe_outputs(found->given.context, op, inputs, outputs);
}

static const char *why_declined(void *device, const trp_launch *launch)
{
    const trp_operator *op = launch->custom;
    return op && find_operator(device, op->domain, op->type) ? "describe_outputs returned false"
                                                             : NULL;
}

static trp_status size_outputs(void *device, const trp_operator *op, const trp_operand *inputs,
                               const trp_buffer *buffers, int64_t *out_sizes, trp_error *error)
{
    const trp_custom_operator *given = &find_operator(device, op->domain, op->type)->given;
    if (!given->size_outputs)
        return trp_fail(error, TRP_ERR_DEVICE, "a size is TRP_UNKNOWN, but size_outputs is NULL");
    return given->size_outputs(given->context, op, inputs, buffers, out_sizes, error);
}

static trp_status prepare_operator(void *device, const trp_launch *const *launches, size_t count,
                                   trp_prepared *out, trp_error *error)
{
    const trp_operator *op = launches[0]->custom;
    return prepare_callback(&find_operator(device, op->domain, op->type)->given, launches, count,
                            out, error);
}

static trp_status launch_operator(const trp_call *call)
{
    const trp_custom_operator *given = call->kernel;
    const trp_kept_launch *kept = call->binding;
    return given->run(given->context, kept->op, kept->operands, call->buffers, call->error);
}

const trp_plugin trp_operator_set_table = {
    .abi_version = TRP_PLUGIN_ABI,
    .size = sizeof(trp_plugin),
    .open = open_set,
    .close = close_set,
    .describe = describe_set,
    .prepare = prepare_operator,
    .release = release_callback,
    .bind = bind_callback,
    .launch = launch_operator,
    .extra = {.is_custom_registered = claims,
              .size_outputs = size_outputs,
              .why_declined = why_declined},
};

bool trp_operator_set_lacks(const trp_device *device, const trp_operator *op)
{
    return device->table.open == open_set && !find_operator(device->state, op->domain, op->type);
}

trp_status trp_operator_set_add(const trp_device *device, const trp_custom_operator *op,
                                trp_error *error)
{
    if (device->table.open != open_set)
        return trp_fail(error, TRP_ERR_ARGUMENT, "device '%s' is a plugin's", device->table.name);
    operator_set *set = device->state;
    if (find_operator(set, op->domain, op->type))
        return trp_fail(error, TRP_ERR_ARGUMENT, "device '%s' already has operator %s",
                        device->table.name, op->type);
    added_operator *added = trp_calloc(set->heap, 1, sizeof *added);
    if (!added)
        return trp_fail_nomem(error);
    *added = (added_operator){set->newest, *op};
    set->newest = added;
    return TRP_OK;
}

/* ---- Asking for sizes ---- */

typedef struct size_query {
    const trp_device *owner;
    int64_t largest;
} size_query;

static trp_status ask_for_sizes(const trp_call *call)
{
    const size_query *query = call->kernel;
    const trp_kept_launch *kept = call->binding;
    const trp_device *owner = query->owner;
    const trp_buffer *result = &call->buffers[kept->op->input_count];
    int64_t *sizes = (int64_t *)((char *)result->handle + result->offset);
    int64_t count = kept->operands[kept->op->input_count].dims[0];
    /* One that the plugin forgets is then refused. */
    memset(sizes, -1, (size_t)count * sizeof *sizes);
    trp_status status = owner->table.extra.size_outputs(owner->state, kept->op, kept->operands,
                                                        call->buffers, sizes, call->error);
    for (int64_t i = 0; status == TRP_OK && i < count; i++)
        if (sizes[i] < 0 || sizes[i] > query->largest)
            status =
                trp_fail(call->error, TRP_ERR_DEVICE, "device '%s' gave %lld as output size %lld",
                         owner->table.name, (long long)sizes[i], (long long)i);
    return status;
}

static trp_status prepare_query(void *kernel, const trp_launch *const *launches, size_t count,
                                trp_prepared *out, trp_error *error)
{
    trp_status status = prepare_callback(kernel, launches, count, out, error);
    out->method = "size_outputs";
    return status;
}

trp_device *trp_new_size_query_device(trp_region *region, const trp_device *owner, int64_t largest)
{
    trp_device *device = trp_new_callback_device(region, owner->table.name, ask_for_sizes);
    device->state = TRP_COPY(region, (&(size_query){owner, largest}), 1);
    device->table.prepare = prepare_query;
    return device;
}
