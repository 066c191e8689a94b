/* The sweep that lowers a model's operators to primitives. */
#pragma once

#include "graph/build.h"

/* One value for each of the source's inputs, NULL for one that takes its default; and one for each
 * output. Raises in the graph's region, with the graph's origin left at the node at fault: the
 * caller adds that node's name to the message. */
void trp_lower(trp_graph *graph, const trp_source *source, const trp_value *inputs,
               trp_value *outputs);

typedef struct trp_unsupported {
    const trp_op_node *first; /* The first node that uses the operator. */
    size_t uses;
} trp_unsupported;

typedef TRP_LIST(trp_unsupported) trp_unsupported_list;

/* Each operator, in any sub-graph or called function, that is in neither the table nor the model.
 * Those of an opset that is too new are left out, since loading says that. */
trp_unsupported_list trp_find_unsupported(trp_region *region, const trp_source *source);
