#include "import/prune.h"

#include "base/map.h"

#include <string.h>

static void need(trp_region *region, trp_map *needed, const char *name)
{
    if (*name)
        *trp_map_slot(region, needed, name, strlen(name)) = (void *)name;
}

/* Names are not told apart by scope, which can only keep a node that could have gone. */
static void need_inputs(trp_region *region, trp_map *needed, const trp_op_node *node)
{
    for (size_t i = 0; i < node->op.input_count; i++)
        need(region, needed, node->inputs[i]);
    for (size_t i = 0; i < node->op.attribute_count; i++) {
        if (node->op.attributes[i].kind != TRP_ATTRIBUTE_GRAPH)
            continue;
        const trp_op_graph *body = node->op.attributes[i].graph;
        TRP_EACH (inner, body->nodes)
            need_inputs(region, needed, inner);
        TRP_EACH (output, body->outputs)
            need(region, needed, output->name);
    }
}

static bool is_needed(const trp_map *needed, const trp_op_node *node)
{
    for (size_t i = 0; i < node->op.output_count; i++)
        if (trp_map_get(needed, node->outputs[i], strlen(node->outputs[i])))
            return true;
    return false;
}

static void choose_outputs(trp_region *region, trp_op_graph *graph, const char *const *names,
                           size_t count)
{
    trp_map declared = {0};
    TRP_EACH (output, graph->outputs)
        *trp_map_slot(region, &declared, output->name, strlen(output->name)) = output;
    trp_op_graph chosen = {0};
    for (size_t i = 0; i < count; i++) {
        if (!names || !names[i])
            trp_raise(region, TRP_ERR_ARGUMENT, "the name of chosen output %zu is NULL", i);
        const trp_declaration *output = trp_map_get(&declared, names[i], strlen(names[i]));
        if (!output)
            trp_raise(region, TRP_ERR_ARGUMENT, "the model has no output '%s'", names[i]);
        TRP_PUSH(region, chosen.outputs, *output);
    }
    graph->outputs = chosen.outputs;
}

void trp_keep_outputs(trp_source *source, const char *const *names, size_t count)
{
    trp_region *region = &source->region;
    trp_op_graph *graph = &source->graph;
    choose_outputs(region, graph, names, count);

    trp_map needed = {0};
    TRP_EACH (output, graph->outputs)
        need(region, &needed, output->name);
    for (size_t n = graph->nodes.count; n-- > 0;)
        if (is_needed(&needed, &graph->nodes.items[n]))
            need_inputs(region, &needed, &graph->nodes.items[n]);
    size_t kept = 0;
    TRP_EACH (node, graph->nodes)
        if (is_needed(&needed, node))
            graph->nodes.items[kept++] = *node;
    graph->nodes.count = kept;
}
