/* Operators that a plugin claims whole. */
#include "graph/graph.h"

static trp_value declared_output(trp_graph *graph, const trp_custom_output *output,
                                 const trp_value *inputs, size_t input_count)
{
    bool valid = trp_dtype_size(output->dtype) && output->rank >= 0 && output->rank <= TRP_MAX_RANK;
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = 0; valid && axis < output->rank; axis++) {
        int64_t number = output->dims[axis];
        int32_t from = output->from_input[axis];
        valid = number >= 0 &&
                (from < 0 || ((size_t)from < input_count && number < inputs[from]->rank));
        if (valid)
            dims[axis] = from < 0 ? TRP_SYM(number) : inputs[from]->dims[number];
    }
    if (!valid)
        trp_raise(graph->region, TRP_ERR_DEVICE, "device '%s' described an impossible output",
                  graph->device->table.name);
    return trp_new_tensor(graph, TRP_STORAGE_COMPUTED, output->dtype, output->rank, dims, NULL);
}

bool trp_try_custom(trp_graph *graph, const trp_operator *op, const trp_value *inputs,
                    trp_value *outputs)
{
    const trp_device *device = graph->device;
    if (device == graph->cpu || op->input_count + op->output_count > TRP_MAX_OPERANDS)
        return false;
    trp_operand offered[TRP_MAX_OPERANDS];
    for (size_t i = 0; i < op->input_count; i++) {
        trp_value x = inputs[i];
        if (!x || x->kind != TRP_VALUE_TENSOR)
            return false;
        trp_sym strides[TRP_MAX_RANK];
        trp_dense_strides(x->rank, x->dims, NULL, strides);
        offered[i] =
            trp_describe_use(graph->region, &(trp_use){x->storage, x->rank, x->dims, strides});
        offered[i].dtype = x->dtype;
        offered[i].weight = NULL;
    }
    trp_custom_output *declared = TRP_NEW_ARRAY(graph->region, trp_custom_output, op->output_count);
    if (!device->table.extra.is_custom_registered(device->state, op, offered, declared))
        return false;

    trp_node *node = trp_new_node(graph, TRP_NODE_LAUNCH);
    node->primitive = TRP_PRIM_CUSTOM;
    node->custom = op;
    for (size_t i = 0; i < op->input_count; i++)
        trp_add_use(node, trp_make_dense(trp_rounded(inputs[i])), 0);
    for (size_t i = 0; i < op->output_count; i++) {
        outputs[i] = declared_output(graph, &declared[i], inputs, op->input_count);
        trp_add_use(node, outputs[i], TRP_OPERAND_WRITTEN);
    }
    node->own_uses = node->uses.count;
    trp_append(graph, node);
    return true;
}
