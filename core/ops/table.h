/* The operator table. Each family's file holds its rows, beside the functions that lower them. */
#pragma once

#include "graph/build.h"

#define TRP_NEWEST_OPSET 29
#define TRP_NEWEST_ML_OPSET 5
#define TRP_MANY UINT16_MAX

/* Sets of element types. */
enum {
    TRP_FLOATS = 1 << TRP_F16 | 1 << TRP_BF16 | 1 << TRP_F32 | 1 << TRP_F64,
    TRP_BYTES = 1 << TRP_I8 | 1 << TRP_U8,
    TRP_INDICES = 1 << TRP_I32 | 1 << TRP_I64,
    TRP_INTEGERS =
        TRP_BYTES | TRP_INDICES | 1 << TRP_I16 | 1 << TRP_U16 | 1 << TRP_U32 | 1 << TRP_U64,
    TRP_NUMBERS = TRP_FLOATS | TRP_INTEGERS,
    TRP_STRINGS = 1 << TRP_STRING,
    TRP_BOOLS = 1 << TRP_BOOL,
    TRP_NARROW_INTEGERS = 1 << TRP_I2 | 1 << TRP_U2 | 1 << TRP_I4 | 1 << TRP_U4,
    TRP_NARROW_FLOATS = 1 << TRP_F8E4M3FN | 1 << TRP_F8E4M3FNUZ | 1 << TRP_F8E5M2 |
                        1 << TRP_F8E5M2FNUZ | 1 << TRP_F8E8M0 | 1 << TRP_F4E2M1 | 1 << TRP_F6E2M3 |
                        1 << TRP_F6E3M2,
    TRP_NARROW = TRP_NARROW_INTEGERS | TRP_NARROW_FLOATS,
    TRP_ALL_TYPES = TRP_NUMBERS | TRP_BOOLS,
    TRP_EVERY_TYPE = TRP_ALL_TYPES | TRP_NARROW | TRP_STRINGS,
};

enum {
    /* Inputs of 16-bit floats arrive as f32, and f32 outputs go back to the first input's type. */
    TRP_IN_F32 = 1,
    /* Inputs may be sequences or empty optionals. */
    TRP_ANY_KIND = 2,
    /* Later inputs may be strings, though the first may not. */
    TRP_LATER_STRINGS = 4,
};

/* One use of an operator. `inputs` and `out` have room for as many values as the row allows. */
typedef struct trp_node_args {
    trp_graph *graph;
    trp_region *region;
    const trp_op_node *node;
    trp_operator op; /* The node's, with references to a function's attributes resolved. */
    const struct trp_op_def *def;
    trp_value *inputs; /* NULL where one is left out. Lowerings read them with trp_in. */
    trp_value *out;
    bool *input_read, *attribute_read; /* See trp_refuse_unread. */
    struct trp_scope *scope;
} trp_node_args;

typedef struct trp_op_def {
    const char *name;
    int since; /* The first opset. */
    uint16_t min_inputs, max_inputs, max_outputs;
    uint32_t types; /* Of the first input. */
    void (*lower)(const trp_node_args *args);
    unsigned flags;
    int variant;        /* Tells apart the rows that share a function. */
    const char *limits; /* For the manual, where troupe does less than the specification. */
    const char *domain; /* NULL for the standard one. */
    /* What has no effect whenever `lower` does not read it: names with spaces between, and bits. */
    const char *ignored;
    uint32_t ignored_inputs;
} trp_op_def;

typedef struct trp_op_family {
    const char *title;
    const trp_op_def *rows;
    size_t count;
} trp_op_family;

#define TRP_FAMILY(name, title, rows) const trp_op_family name = {title, rows, TRP_COUNTOF(rows)}

extern const trp_op_family trp_math_ops, trp_activation_ops, trp_generator_ops, trp_shape_ops,
    trp_slicing_ops, trp_index_ops, trp_search_ops, trp_reduction_ops, trp_normalization_ops,
    trp_matrix_ops, trp_convolution_ops, trp_pooling_ops, trp_control_ops, trp_recurrent_ops,
    trp_sequence_ops, trp_resize_ops, trp_sampling_ops, trp_attention_ops, trp_quantization_ops,
    trp_signal_ops, trp_feature_ops, trp_linear_model_ops, trp_tree_ops, trp_packing_ops,
    trp_microsoft_ops, trp_block_quantized_ops, trp_microsoft_attention_ops, trp_text_ops,
    trp_token_ops, trp_encoder_ops;

/* Ends with NULL. */
extern const trp_op_family *const trp_op_families[];

/* NULL if there is no such row. */
const trp_op_def *trp_find_op(const char *domain, const char *type);

/* The newest opset of the domain that troupe knows, if the operator's is newer; else 0. */
int trp_outgrown_opset(const trp_operator *op);

/* Checks the node against its row, and gives `inputs` and `out` their room. */
void trp_check_op(trp_node_args *args);
/* Lowers a node that has been checked. */
void trp_apply_op(trp_node_args *args);
/* Refuses a node that has an attribute or input which nothing has read, and its row does not list.
 */
void trp_refuse_unread(const trp_node_args *args);
