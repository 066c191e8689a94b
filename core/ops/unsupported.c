#include "ops/lower.h"
#include "ops/table.h"

#include <string.h>

typedef struct survey {
    trp_region *region;
    const trp_source *source;
    TRP_LIST(const trp_op_graph *) graphs; /* Each one that the model reaches, once. */
    trp_map reached;
    trp_map missing; /* From an operator's full name to its position in `found`. */
    trp_unsupported_list found;
} survey;

static void reach(survey *state, const trp_op_graph *graph)
{
    uintptr_t key = (uintptr_t)graph;
    void **seen = trp_map_slot(state->region, &state->reached, &key, sizeof key);
    if (!*seen)
        TRP_PUSH(state->region, state->graphs, graph);
    *seen = state;
}

static void record(survey *state, const trp_op_node *node)
{
    const char *key = trp_region_printf(state->region, "%s:%s", node->op.domain, node->op.type);
    const size_t position = trp_map_number(state->region, &state->missing, key, strlen(key));
    if (position == state->found.count)
        TRP_PUSH(state->region, state->found, (trp_unsupported){node});
    state->found.items[position].uses++;
}

static void visit(survey *state, const trp_op_node *node)
{
    const trp_op_function *function = trp_find_function(state->source, &node->op);
    if (function)
        reach(state, &function->body);
    else if (!trp_outgrown_opset(&node->op) && !trp_find_op(node->op.domain, node->op.type))
        record(state, node);
    for (size_t i = 0; i < node->op.attribute_count; i++)
        if (node->op.attributes[i].kind == TRP_ATTRIBUTE_GRAPH)
            reach(state, node->op.attributes[i].graph);
}

trp_unsupported_list trp_find_unsupported(trp_region *region, const trp_source *source)
{
    survey state = {region, source};
    reach(&state, &source->graph);
    for (size_t i = 0; i < state.graphs.count; i++)
        TRP_EACH (node, state.graphs.items[i]->nodes)
            visit(&state, node);
    return state.found;
}
