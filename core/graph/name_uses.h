/* Who makes and who reads each name of a graph. */
#pragma once

#include "graph/source.h"

typedef struct trp_name_use {
    const trp_op_node *producer; /* NULL unless a node of the graph itself makes it. */
    size_t reads;                /* By nodes, by sub-graphs and as an output. */
    size_t code_reads; /* As codes or zero points to dequantize, whose width does not matter. */
} trp_name_use;

typedef struct trp_name_uses {
    trp_map names;
} trp_name_uses;

trp_name_uses trp_find_name_uses(trp_region *region, const trp_op_graph *graph);
/* Adds what the node and its sub-graphs read. */
void trp_count_reads(trp_region *region, trp_name_uses *uses, const trp_op_node *node);
trp_name_use trp_use_of(const trp_name_uses *uses, const char *name);
