/* What the sweep offers to operators that look beyond their own node. */
#pragma once

#include "ops/node_args.h"

/* The graph in this attribute, which must have so many inputs and outputs. */
const trp_op_graph *trp_attr_graph(const trp_node_args *args, const char *name, size_t input_count,
                                   size_t output_count);

/* Lowers a graph of the node's, which sees the values around that node. */
void trp_lower_body(const trp_node_args *args, const trp_op_graph *body, const trp_value *inputs,
                    trp_value *results);

/* The node of the same graph that alone reads this output, or NULL. */
const trp_op_node *trp_only_reader(const trp_node_args *args, size_t output);

/* The use of one of the table's operators that made this input, or NULL. */
const trp_node_args *trp_producer(const trp_node_args *args, size_t index);
/* The same, if it is in the node's own graph and nothing else reads its result. */
const trp_node_args *trp_private_producer(const trp_node_args *args, size_t index);

/* The value of this name around the node, if there is one and it has been lowered; else NULL. */
trp_value trp_visible_value(const trp_node_args *args, const char *name);

/* How many tensors a graph appends to its sequence `input` to make `output`; or 0 if it does
 * anything else with that sequence. */
size_t trp_count_appends(const trp_node_args *args, const trp_op_graph *graph, const char *input,
                         const char *output);

/* The row of If. The sweep may have to go on inside the branches, so this is its own business. */
void trp_lower_if(const trp_node_args *args);

/* Whether a Squeeze with no axes removes this one. If data decides, a run fails where it would. */
bool trp_squeezes_axis(trp_value x, int axis);
