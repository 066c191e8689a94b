/* Compiling calls, alone or fused, once for all the sizes of a pattern. All need the lock. */
#pragma once

#include "actors/eager/op.h"

#define TRP_MAX_DEFERRED_CALLS 32
#define TRP_MAX_FUSED_INPUTS \
    (TRP_MAX_CALL_OPERANDS + TRP_MAX_DEFERRED_CALLS * TRP_MAX_DEFERRED_INPUTS)

/* Where an input comes from: leaf `index`, or `offset` elements into the result of call -1 - index.
 */
typedef struct trp_input_source {
    int64_t index, offset;
} trp_input_source;

/* A call, after the deferred calls that feed it. Its leaves are the arrays that it reads. Its plan
 * takes the leaves as inputs, and then the memory for the last call's results. */
typedef struct trp_expression {
    size_t count, source_count, leaf_count;
    const trp_sized_op *ops[TRP_MAX_DEFERRED_CALLS + 1];
    trp_input_source sources[TRP_MAX_FUSED_INPUTS]; /* For each input of each call. */
    const trp_array_layout *leaves[TRP_MAX_FUSED_INPUTS];
} trp_expression;

/* These two raise in the cache's region. The first completes an op whose inputs are described. */
void trp_plan_op(trp_sized_op *op);
void trp_plan_expression(const trp_expression *calls, trp_sized_plan *out);

/* A frame that is fitted to the plan's sizes, or NULL. */
trp_frame *trp_take_op_frame(const trp_sized_plan *plan, trp_error *error);
void trp_put_op_frame(const trp_sized_plan *plan, trp_frame *frame);

/* Accepts NULL. */
void trp_drop_op_cache(trp_op_cache *cache);
