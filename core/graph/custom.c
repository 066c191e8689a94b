/* Operators that a plugin claims whole. */
#include "backend/callbacks.h"
#include "backend/device.h"
#include "graph/graph.h"

/* False for an operator that no device can be offered. */
static bool describe_inputs(trp_graph *graph, const trp_operator *op, const trp_value *inputs,
                            trp_operand *offered)
{
    if (graph->device == graph->cpu || op->input_count + op->output_count > TRP_MAX_OPERANDS)
        return false;
    for (size_t i = 0; i < op->input_count; i++) {
        trp_value x = inputs[i];
        if (!x || x->kind != TRP_VALUE_TENSOR || trp_stored_dtype(x->dtype) != x->dtype)
            return false;
        trp_sym strides[TRP_MAX_RANK];
        trp_contiguous_strides(x->rank, x->dims, NULL, strides);
        offered[i] =
            trp_describe_use(graph->region, &(trp_use){x->storage, x->rank, x->dims, strides});
        offered[i].dtype = x->dtype;
        offered[i].weight = NULL;
    }
    return true;
}

typedef struct claimed_op {
    trp_graph *graph;
    const trp_device *device;
    const trp_operator *op;
    trp_value inputs[TRP_MAX_OPERANDS];
    trp_node *sizes; /* Reads what size_outputs gives; NULL until a size needs that. */
} claimed_op;

void trp_append_custom(trp_graph *graph, const trp_operator *op, const trp_device *device,
                       const trp_value *inputs, const trp_value *results, size_t result_count)
{
    trp_node *node = trp_new_node(graph, TRP_NODE_LAUNCH);
    node->primitive = TRP_PRIM_CUSTOM;
    node->custom = op;
    node->device = device;
    for (size_t i = 0; i < op->input_count; i++)
        trp_add_use(node, inputs[i], 0);
    for (size_t i = 0; i < result_count; i++)
        trp_add_use(node, results[i], TRP_OPERAND_WRITTEN);
    node->own_uses = node->uses.count;
    trp_append(graph, node);
}

static trp_sym late_size(claimed_op *claimed)
{
    trp_graph *graph = claimed->graph;
    if (!claimed->sizes)
        claimed->sizes = trp_new_node(graph, TRP_NODE_READ);
    size_t number = graph->nodes_built + claimed->sizes->targets.count;
    trp_binder *size = trp_late_variable(graph, trp_region_printf(graph->region, "n%zu", number), 0,
                                         TRP_MAX_TENSOR_BYTES);
    TRP_PUSH(graph->region, claimed->sizes->targets, size);
    return size->variable;
}

static void append_size_query(const claimed_op *claimed)
{
    trp_graph *graph = claimed->graph;
    trp_sym count = TRP_SYM((int64_t)claimed->sizes->targets.count);
    trp_value sizes = trp_new_tensor(graph, TRP_STORAGE_COMPUTED, TRP_I64, 1, &count, NULL);
    const trp_device *asker = trp_new_size_query_device(&graph->plan_weights->region,
                                                        claimed->device, TRP_MAX_TENSOR_BYTES);
    trp_append_custom(graph, claimed->op, asker, claimed->inputs, &sizes, 1);
    trp_add_use(claimed->sizes, sizes, 0);
    trp_append(graph, claimed->sizes);
}

static bool is_given(trp_size_formula formula)
{
    return formula.multiplier || formula.addend || formula.divisor;
}

static trp_sym apply_formula(trp_size_formula formula, trp_sym size)
{
    if (!is_given(formula))
        return size;
    size = trp_sym_add(trp_sym_mul(size, TRP_SYM(formula.multiplier)), TRP_SYM(formula.addend));
    return trp_sym_max(trp_sym_floor_div(size, TRP_SYM(formula.divisor)), TRP_SYM(0));
}

/* What is wrong with the description of an axis, or NULL. */
static const char *axis_fault(const claimed_op *claimed, int64_t number, int32_t from,
                              trp_size_formula formula)
{
    trp_region *region = claimed->graph->region;
    if (is_given(formula) && (number == TRP_UNKNOWN || from < 0))
        return "has a formula, but comes from no input";
    if (is_given(formula) && formula.divisor <= 0)
        return "has a formula whose divisor is not positive";
    if (number == TRP_UNKNOWN)
        return claimed->device->table.extra.size_outputs
                   ? NULL
                   : "is TRP_UNKNOWN, but the table has no size_outputs";
    if (from < 0)
        return number < 0 ? trp_region_printf(region, "has size %lld", (long long)number) : NULL;
    if ((size_t)from >= claimed->op->input_count)
        return trp_region_printf(region, "comes from input %d, which is not there", from);
    if (number < 0 || number >= claimed->inputs[from]->rank)
        return trp_region_printf(region,
                                 "is axis %lld of input %d, which has rank %d (for a fixed size, "
                                 "set from_input to -1)",
                                 (long long)number, from, claimed->inputs[from]->rank);
    return NULL;
}

static trp_value declare_output(claimed_op *claimed, size_t index, const trp_custom_output *output)
{
    trp_graph *graph = claimed->graph;
    const char *name = claimed->device->table.name;
    if (!trp_dtype_size(output->dtype) || trp_dtype_is_indirect(output->dtype) ||
        output->rank < 0 || output->rank > TRP_MAX_RANK)
        trp_raise(graph->region, TRP_ERR_DEVICE,
                  "device '%s' gave output %zu an impossible type (%d) or rank (%d)", name, index,
                  output->dtype, output->rank);
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = 0; axis < output->rank; axis++) {
        int64_t number = output->dims[axis];
        int32_t from = output->from_input[axis];
        trp_size_formula formula = output->formulas[axis];
        const char *fault = axis_fault(claimed, number, from, formula);
        if (fault)
            trp_raise(graph->region, TRP_ERR_DEVICE,
                      "device '%s' described an impossible output: axis %d of output %zu %s", name,
                      axis, index, fault);
        dims[axis] = number == TRP_UNKNOWN ? late_size(claimed)
                     : from < 0            ? TRP_SYM(number)
                                : apply_formula(formula, claimed->inputs[from]->dims[number]);
    }
    return trp_new_tensor(graph, TRP_STORAGE_COMPUTED, output->dtype, output->rank, dims, NULL);
}

bool trp_may_be_claimed(const trp_graph *graph, const trp_operator *op)
{
    return trp_may_claim(graph->device, op);
}

bool trp_try_custom(trp_graph *graph, const trp_operator *op, const trp_value *inputs,
                    trp_value *outputs)
{
    trp_operand offered[TRP_MAX_OPERANDS];
    if (!describe_inputs(graph, op, inputs, offered))
        return false;
    for (const trp_device *device = graph->device; device; device = device->next) {
        trp_custom_output *declared =
            TRP_NEW_ARRAY(graph->region, trp_custom_output, op->output_count);
        const trp_extra_funcs *extra = &device->table.extra;
        if (!extra->is_custom_registered ||
            !extra->is_custom_registered(device->state, op, offered, declared))
            continue;
        claimed_op claimed = {graph, device, op};
        for (size_t i = 0; i < op->input_count; i++)
            claimed.inputs[i] = trp_make_dense(trp_rounded(inputs[i]));
        for (size_t i = 0; i < op->output_count; i++)
            outputs[i] = declare_output(&claimed, i, &declared[i]);
        if (claimed.sizes)
            append_size_query(&claimed);
        trp_append_custom(graph, op, device, claimed.inputs, outputs, op->output_count);
        return true;
    }
    return false;
}

const char *trp_why_unclaimed(trp_graph *graph, const trp_operator *op, const trp_value *inputs)
{
    const char *text = "";
    trp_operand offered[TRP_MAX_OPERANDS];
    if (!describe_inputs(graph, op, inputs, offered))
        return text;
    trp_launch launch = {TRP_PRIM_CUSTOM, op->type, offered, (int32_t)op->input_count,
                         .custom = op};
    for (const trp_device *device = graph->device; device; device = device->next) {
        const char *reason = trp_device_why_declined(device, &launch);
        if (reason)
            text = trp_region_printf(graph->region, "%s; %s declines it: %s", text,
                                     device->table.name, reason);
    }
    return text;
}
