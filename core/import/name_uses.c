#include "import/name_uses.h"

#include <string.h>

typedef struct reads {
    size_t all, dequantizing;
} reads;

static void count_read(trp_region *region, trp_map *map, const char *name, bool dequantizes)
{
    void **slot = trp_map_slot(region, map, name, strlen(name));
    reads *counts = *slot ? *slot : TRP_NEW(region, reads);
    counts->all++;
    counts->dequantizing += dequantizes;
    *slot = counts;
}

/* Codes in blocks do not count: they are kept at their own width. */
static bool takes_codes(const trp_operator *op, size_t input)
{
    for (size_t i = 0; i < op->attribute_count; i++) {
        const trp_attribute *each = &op->attributes[i];
        if (strcmp(each->name, "block_size") == 0 && each->kind == TRP_ATTRIBUTE_INTS &&
            each->count > 0 && each->ints[0] > 0)
            return false;
    }
    return strcmp(op->type, "DequantizeLinear") == 0 && (input == 0 || input == 2) &&
           (!*op->domain || strcmp(op->domain, "com.microsoft") == 0);
}

static void count_reads(trp_region *region, trp_map *map, const trp_op_graph *graph)
{
    TRP_EACH (output, graph->outputs)
        count_read(region, map, output->name, false);
    TRP_EACH (node, graph->nodes) {
        for (size_t i = 0; i < node->op.input_count; i++)
            count_read(region, map, node->inputs[i], takes_codes(&node->op, i));
        for (size_t i = 0; i < node->op.attribute_count; i++)
            if (node->op.attributes[i].kind == TRP_ATTRIBUTE_GRAPH)
                count_reads(region, map, node->op.attributes[i].graph);
    }
}

trp_name_uses trp_find_name_uses(trp_region *region, const trp_op_graph *graph)
{
    trp_name_uses uses = {0};
    count_reads(region, &uses.reads, graph);
    TRP_EACH (node, graph->nodes)
        for (size_t i = 0; i < node->op.output_count; i++)
            *trp_map_slot(region, &uses.producers, node->outputs[i], strlen(node->outputs[i])) =
                node;
    return uses;
}

size_t trp_times_read(const trp_name_uses *uses, const char *name)
{
    const reads *counts = trp_map_get(&uses->reads, name, strlen(name));
    return counts ? counts->all : 0;
}

bool trp_is_only_dequantized(const trp_name_uses *uses, const char *name)
{
    const reads *counts = trp_map_get(&uses->reads, name, strlen(name));
    return counts && counts->dequantizing == counts->all;
}
