/* A sized op: an operator with its operands' types and layouts, and all that follows from those. */
#pragma once

#include "actors/eager/state.h"
#include "base/map.h"

#define TRP_MAX_CALL_OPERANDS 64
#define TRP_MAX_PLAN_SIZES 64

typedef struct trp_eager_call {
    const char *text; /* The operator and its attributes. */
    size_t input_count, output_count;
    trp_array *const *inputs;
    trp_dtype precision;
    const trp_array_layout *target; /* Set for an assignment, whose text serves only in messages. */
} trp_eager_call;

typedef struct trp_op_input {
    enum {
        TRP_INPUT_ABSENT,
        TRP_INPUT_TENSOR,
        TRP_INPUT_SCALAR,  /* Its value may differ from call to call. */
        TRP_INPUT_CONSTANT /* Its value is compiled into the plan. */
    } kind;
    trp_array_layout layout;
    int64_t lowest, element_size; /* For `lowest`, see trp_reach. */
    trp_dtype given;              /* The type that it comes with, */
    trp_dtype scoped;             /* that under the scope's precision, */
    trp_dtype promoted;           /* and then among its group. */
    const void *constant;         /* Of the layout's type. */
} trp_op_input;

typedef struct trp_op_output {
    trp_array_layout layout;
    bool is_view; /* Of the first input, at `offset`. */
    int64_t offset, lowest, element_size;
    size_t size;
} trp_op_output;

/* A compiled op, and the values of its variables. */
typedef struct trp_sized_plan {
    struct trp_compiled_op *compiled;
    size_t size_count;
    int64_t sizes[TRP_MAX_PLAN_SIZES];
} trp_sized_plan;

struct trp_sized_op {
    trp_op_cache *cache;
    const trp_device *cpu, *device;
    const char *text;
    trp_dtype precision;
    size_t input_count, output_count;
    trp_op_input *inputs;
    trp_op_output *outputs;
    bool is_assignment, has_scalars, may_view, only_views;
    bool is_late; /* Data decides a result's shape, so the call has to wait. */
    bool is_tiny, is_elementwise, was_used;
    /* The part of its key that does not depend on sizes. */
    const void *signature;
    size_t signature_size;
    trp_sized_plan plan;
};

/* When full it is replaced whole, and lives on until the last user of one of its ops is done. */
struct trp_op_cache {
    size_t references, size;
    trp_engine *engine;
    trp_group group; /* Of its frames. */
    trp_region region;
    trp_weights weights;
    trp_map ops, plans;  /* To sized ops by call, and to compiled ops by pattern. */
    trp_key pattern_key; /* Memory that each lookup in `plans` reuses. */
    struct trp_compiled_op *newest;
};

static inline bool trp_is_operand(const trp_op_input *input)
{
    return input->kind == TRP_INPUT_TENSOR || input->kind == TRP_INPUT_SCALAR;
}
