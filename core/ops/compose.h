/* Lowering an operator by way of standard ones. Most of those in ONNX Runtime's own domain, which
 * its optimiser and quantisers write into many published models, are a few of them in one. */
#pragma once

#include "ops/formulas.h"

#define TRP_MICROSOFT .domain = "com.microsoft"

#define TRP_INT_ATTR(name, value) \
    ((trp_attribute){name, TRP_ATTRIBUTE_INTS, 1, .ints = &(int64_t){value}})
#define TRP_REAL_ATTR(name, value) \
    ((trp_attribute){name, TRP_ATTRIBUTE_FLOATS, 1, .floats = &(double){value}})

/* One use of a standard operator within another. */
typedef struct trp_inner_op {
    const char *type;
    const trp_value *inputs;
    size_t input_count;
    const trp_attribute *attributes; /* NULL for the node's own. */
    size_t attribute_count;
    size_t output_count; /* 0 stands for 1. */
    int64_t opset;       /* 0 stands for the newest. */
} trp_inner_op;

#define TRP_INPUTS(...) (trp_value[]){__VA_ARGS__}, TRP_COUNTOF(((trp_value[]){__VA_ARGS__}))
#define TRP_ATTRS(...) (trp_attribute[]){__VA_ARGS__}, TRP_COUNTOF(((trp_attribute[]){__VA_ARGS__}))
#define TRP_STANDARD(args, ...) trp_apply_standard(args, &(trp_inner_op){__VA_ARGS__})

/* Returns the operator's outputs. */
const trp_value *trp_apply_standard(const trp_node_args *args, const trp_inner_op *inner);
/* Refuses a node that has another value for this attribute. */
void trp_refuse_unless(const trp_node_args *args, const char *name, int64_t only);
