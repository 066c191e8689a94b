/* A call, with the deferred calls that feed it. */
#pragma once

#include "actors/eager/eager.h"

/* Where an input comes from: the job's operand `source`, or the result of call -1 - source. */
typedef struct trp_wire {
    int64_t source, offset;
} trp_wire;

/* Calls in an order in which they can run. The last one's results are the program's. */
typedef struct trp_expression {
    size_t count, wire_count;
    const trp_form *forms[TRP_MAX_DEFERRED_CALLS + 1];
    const trp_store *stores[TRP_MAX_DEFERRED_CALLS + 1];
    trp_wire wires[TRP_MAX_WIRES];
    const trp_layout *leaves[TRP_MAX_WIRES];
    size_t leaf_count;
} trp_expression;

static inline bool trp_is_operand(const trp_form_input *input)
{
    return input->kind == TRP_INPUT_TENSOR || input->kind == TRP_INPUT_SCALAR;
}

/* ---- recipes.c ---- */

/* Finds or compiles a recipe. If the expression is one call, that may be given as `describes`, to
 * have its outputs filled in. Raises in the cache's region. */
trp_program *trp_make_program(const trp_expression *calls, trp_form *describes);
