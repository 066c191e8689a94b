#include "graph/name_uses.h"

#include <string.h>

static trp_name_use *entry_for(trp_region *region, trp_name_uses *uses, const char *name)
{
    return trp_map_value(region, &uses->names, name, strlen(name), sizeof(trp_name_use));
}

/* Codes in blocks do not count: they are kept at their own width. */
static bool takes_codes(const trp_operator *op, size_t input)
{
    const trp_attribute *block =
        trp_find_attribute(op->attributes, op->attribute_count, "block_size");
    if (block && block->kind == TRP_ATTRIBUTE_INTS && block->count > 0 && block->ints[0] > 0)
        return false;
    return strcmp(op->type, "DequantizeLinear") == 0 && (input == 0 || input == 2) &&
           (!*op->domain || strcmp(op->domain, "com.microsoft") == 0);
}

static void count_graph(trp_region *region, trp_name_uses *uses, const trp_op_graph *graph)
{
    TRP_EACH (output, graph->outputs)
        entry_for(region, uses, output->name)->reads++;
    TRP_EACH (node, graph->nodes)
        trp_count_reads(region, uses, node);
}

void trp_count_reads(trp_region *region, trp_name_uses *uses, const trp_op_node *node)
{
    for (size_t i = 0; i < node->op.input_count; i++) {
        trp_name_use *use = entry_for(region, uses, node->inputs[i]);
        use->reads++;
        use->code_reads += takes_codes(&node->op, i);
    }
    for (size_t i = 0; i < node->op.attribute_count; i++)
        if (node->op.attributes[i].kind == TRP_ATTRIBUTE_GRAPH)
            count_graph(region, uses, node->op.attributes[i].graph);
}

trp_name_uses trp_find_name_uses(trp_region *region, const trp_op_graph *graph)
{
    trp_name_uses uses = {0};
    count_graph(region, &uses, graph);
    TRP_EACH (node, graph->nodes)
        for (size_t i = 0; i < node->op.output_count; i++)
            entry_for(region, &uses, node->outputs[i])->producer = node;
    return uses;
}

trp_name_use trp_use_of(const trp_name_uses *uses, const char *name)
{
    const trp_name_use *use = trp_map_get(&uses->names, name, strlen(name));
    return use ? *use : (trp_name_use){0};
}
