/* What follows from an operator's text and its operands' types. */
#pragma once

#include "actors/eager/op.h"

/* Whether a scalar in this position is passed at run time, rather than compiled into the plan. */
bool trp_takes_any_scalar(const trp_eager_call *call, size_t input);
bool trp_may_give_views(const trp_eager_call *call);
/* Sets each input's `scoped` and `promoted` types. */
void trp_choose_types(trp_region *region, const trp_eager_call *call, trp_sized_op *op);
/* A graph of one node. */
const trp_source *trp_parse_op(trp_region *region, const trp_sized_op *sized);
bool trp_is_elementwise_node(const trp_source *source);
