/* What If and Loop share: their blocks, and the values that cross into and out of them. */
#pragma once

#include "graph/graph.h"

void trp_enter_block(trp_graph *graph, trp_block *block);
/* Also leaves the blocks within, which an error may have left open. */
void trp_leave_block(trp_graph *graph, trp_block *block);
/* The one element of x, which an error calls `what`. */
trp_sym trp_single_number(trp_value x, const char *what);
trp_binder *trp_size_variable(trp_graph *graph);
void trp_add_assignment(trp_graph *graph, trp_node *assignment, trp_binder *target, trp_sym source);
/* Not yet added to the graph. */
trp_node *trp_forward_node(trp_value from, trp_value to);
