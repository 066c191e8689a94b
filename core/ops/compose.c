#include "ops/compose.h"

const trp_value *trp_apply_standard(const trp_node_args *args, const trp_inner_op *inner)
{
    trp_node_args plain = *args;
    plain.def = trp_find_op("", inner->type);
    plain.op.opset = inner->opset ? inner->opset : TRP_NEWEST_OPSET;
    plain.op.input_count = inner->input_count;
    plain.op.output_count = TRP_MAX(inner->output_count, 1);
    if (inner->attributes) {
        plain.op.attributes = inner->attributes;
        plain.op.attribute_count = inner->attribute_count;
        plain.attribute_read = TRP_NEW_ARRAY(args->region, bool, inner->attribute_count);
    }
    plain.inputs = TRP_COPY(args->region, inner->inputs, inner->input_count);
    plain.out = TRP_NEW_ARRAY(args->region, trp_value, plain.op.output_count);
    trp_check_op(&plain);
    trp_apply_op(&plain);
    return plain.out;
}

void trp_refuse_unless(const trp_node_args *args, const char *name, int64_t only)
{
    if (trp_attr_int(args, name, only) != only)
        TRP_REFUSE(args, "attribute '%s' is supported only as %" PRId64, name, only);
}
