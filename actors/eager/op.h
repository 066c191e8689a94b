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
    trp_dtype given;              /* The type that the caller passed. */
    trp_dtype scoped;             /* `given`, under the scope's precision. */
    trp_dtype promoted;           /* `scoped`, promoted with the inputs that must share its type. */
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

/* ---- signature.c: what follows from an operator's text and its operands' types ---- */

/* Whether a scalar in this position is passed at run time, rather than compiled into the plan. */
bool trp_takes_any_scalar(const trp_eager_call *call, size_t input);
bool trp_may_give_views(const trp_eager_call *call);
/* Sets each input's `scoped` and `promoted` types. */
void trp_choose_types(trp_region *region, const trp_eager_call *call, trp_sized_op *op);
/* A graph of one node. */
const trp_source *trp_parse_op(trp_region *region, const trp_sized_op *sized);
bool trp_is_elementwise_node(const trp_source *source);

/* ---- op_cache.c, inline_cache.c: finding the sized op for a call ---- */

/* In the cache that all streams share, adding it if need be. It needs the lock. The op is in
 * `stream->eager->cache`; NULL after an error. */
trp_sized_op *trp_find_shared_op(trp_stream *stream, const trp_eager_call *call, trp_error *error);

/* In the stream's inline cache, or else as above, for which it takes the lock. The op, and the
 * frame that a tiny one comes with, last until the stream's next lookup. */
trp_inline_entry trp_look_up_call(trp_stream *stream, const trp_eager_call *call, trp_error *error);
/* It needs the lock. */
void trp_clear_inline_cache(trp_stream *stream);
