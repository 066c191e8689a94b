/* Cutting a source down to some of its outputs. */
#include "import/import.h"

#include "graph/name_uses.h"

#include <string.h>

/* Names are not told apart by scope, which can only keep a node that could have gone. */
static bool is_needed(const trp_name_uses *needed, const trp_op_node *node)
{
    for (size_t i = 0; i < node->op.output_count; i++)
        if (*node->outputs[i] && trp_use_of(needed, node->outputs[i]).reads)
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
        const trp_port *output = trp_map_get(&declared, names[i], strlen(names[i]));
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

    trp_name_uses needed = trp_find_name_uses(region, &(trp_op_graph){.outputs = graph->outputs});
    for (size_t n = graph->nodes.count; n-- > 0;)
        if (is_needed(&needed, &graph->nodes.items[n]))
            trp_count_reads(region, &needed, &graph->nodes.items[n]);
    size_t kept = 0;
    TRP_EACH (node, graph->nodes)
        if (is_needed(&needed, node))
            graph->nodes.items[kept++] = *node;
    graph->nodes.count = kept;
}
