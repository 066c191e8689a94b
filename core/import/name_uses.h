/* Who makes and who reads each name of a graph. */
#pragma once

#include "base/map.h"
#include "graph/source.h"

typedef struct trp_name_uses {
    trp_map reads;
    trp_map producers; /* From a name to its node. */
} trp_name_uses;

trp_name_uses trp_find_name_uses(trp_region *region, const trp_op_graph *graph);
/* By nodes, by sub-graphs and as an output. */
size_t trp_times_read(const trp_name_uses *uses, const char *name);
/* Whether it is read only as codes or zero points to dequantize, whose width does not matter. */
bool trp_is_only_dequantized(const trp_name_uses *uses, const char *name);
