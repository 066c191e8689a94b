#include "ops/kit.h"

#include <string.h>

const trp_op_family *const trp_op_families[] = {
    &trp_math_ops,
    &trp_activation_ops,
    &trp_generator_ops,
    &trp_shape_ops,
    &trp_piece_ops,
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
    &trp_signal_ops,
    &trp_control_ops,
    &trp_recurrent_ops,
    &trp_sequence_ops,
    &trp_classical_ops,
    &trp_microsoft_ops,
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

static void check_signature(const trp_op_def *def, const trp_site *site)
{
    const trp_operator *op = &site->op;
    if (op->opset < def->since)
        TRP_REJECT(site, "%s needs opset %d, but the model has %" PRId64, def->name, def->since,
                   op->opset);
    if (op->opset > TRP_NEWEST_OPSET)
        TRP_REFUSE(site, "opset %" PRId64 " is newer than %d, the newest that troupe knows",
                   op->opset, TRP_NEWEST_OPSET);
    if (def->max_inputs != TRP_MANY && op->input_count > def->max_inputs)
        TRP_REJECT(site, "%s takes at most %d inputs, not %zu", def->name, def->max_inputs,
                   op->input_count);
    if (def->max_outputs != TRP_MANY && op->output_count > def->max_outputs)
        TRP_REJECT(site, "%s has at most %d outputs, not %zu", def->name, def->max_outputs,
                   op->output_count);
    for (size_t i = 0; i < def->min_inputs; i++)
        if (i >= op->input_count || !site->inputs[i])
            TRP_REJECT(site, "%s needs %d inputs, and input %zu is missing", def->name,
                       def->min_inputs, i);
}

static void check_inputs(const trp_op_def *def, const trp_site *site)
{
    for (size_t i = 0; i < site->op.input_count; i++) {
        trp_value x = site->inputs[i];
        if (x && x->kind == TRP_VALUE_ANY_RANK)
            TRP_REFUSE(site, "the rank of input %zu depends on computed data", i);
        if (def->flags & TRP_ANY_KIND)
            continue;
        if (x || def->max_inputs == TRP_MANY)
            trp_tensor_input(site, i);
        if (x && i == 0)
            trp_expect_type(site, 0, def->types);
    }
}

/* The same values, in an array of at least `room`. */
static trp_value *with_room(trp_region *region, const trp_value *values, size_t count, size_t room)
{
    trp_value *copy = TRP_NEW_ARRAY(region, trp_value, TRP_MAX(count, room == TRP_MANY ? 2 : room));
    return memcpy(copy, values, count * sizeof(trp_value));
}

void trp_check_op(trp_site *site)
{
    const trp_op_def *def = site->def;
    const size_t room = TRP_MAX(site->op.input_count, 1);
    site->input_read = TRP_NEW_ARRAY(site->region, bool, room);
    check_signature(def, site);
    check_inputs(def, site);
    memset(site->input_read, 0, room);
    site->inputs = with_room(site->region, site->inputs, site->op.input_count, def->max_inputs);
    site->out = with_room(site->region, site->out, site->op.output_count, def->max_outputs);
}

void trp_apply_op(trp_site *site)
{
    const trp_op_def *def = site->def;
    size_t inputs = site->op.input_count, outputs = site->op.output_count;
    if (!(def->flags & TRP_IN_F32)) {
        def->lower(site);
        return;
    }
    trp_dtype narrow = site->inputs[0]->dtype;
    for (size_t i = 0; i < inputs; i++)
        if (site->inputs[i])
            site->inputs[i] = widen(site->inputs[i]);
    def->lower(site);
    for (size_t i = 0; i < outputs && trp_dtype_is_half(narrow); i++)
        if (site->out[i] && site->out[i]->dtype == TRP_F32)
            site->out[i] = trp_cast(site->out[i], narrow);
}

static bool is_listed(const char *list, const char *name)
{
    const size_t length = strlen(name);
    for (const char *word = list; word && *word; word += strspn(word, " ")) {
        const size_t size = strcspn(word, " ");
        if (size == length && memcmp(word, name, size) == 0)
            return true;
        word += size;
    }
    return false;
}

static bool has_no_effect(const trp_site *site, const char *attribute)
{
    /* ONNX leaves names with two underscores to tools. The hint was dropped in opset 6. */
    return strncmp(attribute, "__", 2) == 0 || is_listed(site->def->ignored, attribute) ||
           (site->op.opset < 6 && strcmp(attribute, "consumed_inputs") == 0);
}

void trp_refuse_unread(const trp_site *site)
{
    for (size_t i = 0; i < site->op.attribute_count; i++)
        if (!site->attribute_read[i] && !has_no_effect(site, site->op.attributes[i].name))
            TRP_REFUSE(site, "attribute '%s' is not supported", site->op.attributes[i].name);
    for (size_t i = 0; i < site->op.input_count; i++)
        if (site->inputs[i] && !site->input_read[i] &&
            !(i < 32 && site->def->ignored_inputs >> i & 1))
            TRP_REFUSE(site, "input %zu ('%s') is not supported", i, site->node->inputs[i]);
}
