#include "ops/formulas.h"

#include <string.h>

const trp_op_family *const trp_op_families[] = {
    &trp_math_ops,
    &trp_activation_ops,
    &trp_generator_ops,
    &trp_shape_ops,
    &trp_slicing_ops,
    &trp_index_ops,
    &trp_search_ops,
    &trp_reduction_ops,
    &trp_normalization_ops,
    &trp_matrix_ops,
    &trp_convolution_ops,
    &trp_pooling_ops,
    &trp_resize_ops,
    &trp_sampling_ops,
    &trp_attention_ops,
    &trp_quantization_ops,
    &trp_packing_ops,
    &trp_signal_ops,
    &trp_control_ops,
    &trp_recurrent_ops,
    &trp_sequence_ops,
    &trp_text_ops,
    &trp_token_ops,
    &trp_encoder_ops,
    &trp_feature_ops,
    &trp_linear_model_ops,
    &trp_tree_ops,
    &trp_microsoft_ops,
    &trp_block_quantized_ops,
    &trp_microsoft_attention_ops,
    NULL,
};

const trp_op_def *trp_find_op(const char *domain, const char *type)
{
    for (const trp_op_family *const *family = trp_op_families; *family; family++) {
        for (size_t i = 0; i < (*family)->count; i++) {
            const trp_op_def *def = &(*family)->rows[i];
            if (def->name[0] == type[0] && strcmp(def->name, type) == 0 &&
                strcmp(def->domain ? def->domain : "", domain) == 0)
                return def;
        }
    }
    return NULL;
}

int trp_outgrown_opset(const trp_operator *op)
{
    const int newest = !*op->domain                            ? TRP_NEWEST_OPSET
                       : strcmp(op->domain, "ai.onnx.ml") == 0 ? TRP_NEWEST_ML_OPSET
                                                               : 0;
    return op->opset > newest ? newest : 0;
}

static void check_signature(const trp_op_def *def, const trp_node_args *args)
{
    const trp_operator *op = &args->op;
    if (op->opset < def->since)
        TRP_REJECT(args, "%s needs opset %d, but the model has %" PRId64, def->name, def->since,
                   op->opset);
    if (def->max_inputs != TRP_MANY && op->input_count > def->max_inputs)
        TRP_REJECT(args, "%s takes at most %d inputs, not %zu", def->name, def->max_inputs,
                   op->input_count);
    if (def->max_outputs != TRP_MANY && op->output_count > def->max_outputs)
        TRP_REJECT(args, "%s has at most %d outputs, not %zu", def->name, def->max_outputs,
                   op->output_count);
    for (size_t i = 0; i < def->min_inputs; i++)
        if (i >= op->input_count || !args->inputs[i])
            TRP_REJECT(args, "%s needs %d inputs, and input %zu is missing", def->name,
                       def->min_inputs, i);
}

static void check_inputs(const trp_op_def *def, const trp_node_args *args)
{
    for (size_t i = 0; i < args->op.input_count; i++) {
        trp_value x = args->inputs[i];
        if (x && x->kind == TRP_VALUE_ANY_RANK)
            TRP_REFUSE(args, "the rank of input %zu depends on computed data", i);
        if (def->flags & TRP_ANY_KIND)
            continue;
        if (x || def->max_inputs == TRP_MANY)
            trp_tensor_input(args, i);
        if (x && i == 0)
            trp_expect_type(args, 0, def->types);
        if (x && x->dtype == TRP_STRING && !(def->types & TRP_STRINGS) &&
            !(def->flags & TRP_LATER_STRINGS))
            trp_raise(args->region, TRP_ERR_TYPE, "input %zu is string, which %s does not take", i,
                      def->name);
    }
}

/* The same values, in an array of at least `room`. */
static trp_value *with_room(trp_region *region, const trp_value *values, size_t count, size_t room)
{
    trp_value *copy = TRP_NEW_ARRAY(region, trp_value, TRP_MAX(count, room == TRP_MANY ? 2 : room));
    return memcpy(copy, values, count * sizeof(trp_value));
}

void trp_check_op(trp_node_args *args)
{
    const trp_op_def *def = args->def;
    const size_t room = TRP_MAX(args->op.input_count, 1);
    args->input_read = TRP_NEW_ARRAY(args->region, bool, room);
    check_signature(def, args);
    check_inputs(def, args);
    memset(args->input_read, 0, room);
    args->inputs = with_room(args->region, args->inputs, args->op.input_count, def->max_inputs);
    args->out = with_room(args->region, args->out, args->op.output_count, def->max_outputs);
}

void trp_apply_op(trp_node_args *args)
{
    const trp_op_def *def = args->def;
    size_t inputs = args->op.input_count, outputs = args->op.output_count;
    if (!(def->flags & TRP_IN_F32)) {
        def->lower(args);
        return;
    }
    trp_dtype narrow = args->inputs[0]->dtype;
    for (size_t i = 0; i < inputs; i++)
        if (args->inputs[i])
            args->inputs[i] = widen(args->inputs[i]);
    def->lower(args);
    for (size_t i = 0; i < outputs && trp_dtype_is_half(narrow); i++)
        if (args->out[i] && args->out[i]->dtype == TRP_F32)
            args->out[i] = trp_cast(args->out[i], narrow);
}

static bool has_no_effect(const trp_node_args *args, const char *attribute)
{
    /* ONNX leaves names with two underscores to tools. The hint was dropped in opset 6. */
    return strncmp(attribute, "__", 2) == 0 || trp_is_listed(args->def->ignored, attribute) ||
           (args->op.opset < 6 && strcmp(attribute, "consumed_inputs") == 0);
}

void trp_refuse_unread(const trp_node_args *args)
{
    for (size_t i = 0; i < args->op.attribute_count; i++)
        if (!args->attribute_read[i] && !has_no_effect(args, args->op.attributes[i].name))
            TRP_REFUSE(args, "attribute '%s' is not supported", args->op.attributes[i].name);
    for (size_t i = 0; i < args->op.input_count; i++)
        if (args->inputs[i] && !args->input_read[i] &&
            !(i < 32 && args->def->ignored_inputs >> i & 1))
            TRP_REFUSE(args, "input %zu ('%s') is not supported", i, args->node->inputs[i]);
}
