/* Giving a launch new tensors in place of operands that its device cannot use as they are. */
#pragma once

#include "compile/passes.h"

/* The same shape and flags, on a new tensor that has no gaps. */
trp_use trp_stand_in(trp_graph *graph, trp_use use, trp_dtype dtype);
/* An area that copies or casts between a use and its stand-in. It is not added to the graph. */
trp_node *trp_copy_between(trp_graph *graph, const trp_use *from, const trp_use *to);
/* Whether the use reaches every element of its storage. */
bool trp_covers_storage(trp_graph *graph, const trp_use *use);

/* A copy of the launch with stand-ins of 32-bit types for its narrow operands, which is exact. NULL
 * if it has none, or if that would not help. */
trp_node *trp_with_wide_operands(trp_graph *graph, const trp_node *node);
/* A use of a constant, on that constant cast to another type. */
trp_use trp_cast_constant(trp_graph *graph, trp_use use, trp_dtype dtype);
