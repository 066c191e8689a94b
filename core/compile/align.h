/* Finding one iteration space for a launch that writes a tensor and a launch that reads it. */
#pragma once

#include "graph/graph.h"

enum {
    TRP_PRODUCER,
    TRP_CONSUMER
};

typedef struct trp_alignment {
    int rank, row_rank;
    trp_sym dims[TRP_MAX_RANK];
    /* A step along common axis i is steps[side][i] steps along that side's axis axes[side][i], or
     * none if that is -1. */
    int axes[2][TRP_MAX_RANK];
    trp_sym steps[2][TRP_MAX_RANK];
    bool unchanged[2]; /* The common axes are that side's own. */
    bool per_row[2];   /* That side runs once for each of the other's rows. */
    bool repeats;      /* The producer would run several times for each of its points. */
} trp_alignment;

/* False unless the consumer's `load` reads exactly what the producer's `store` writes, each element
 * at one point or along a broadcast, and their rows agree. A matmul or conv keeps its own axes. */
bool trp_align(const trp_node *producer, const trp_use *store, const trp_node *consumer,
               const trp_use *load, trp_alignment *out);

/* For two areas without rows that both have the dims of `node`. */
void trp_align_alike(const trp_node *node, trp_alignment *out);

/* Where one side's TRP_OP_INDEX of `axis` now points: a common axis, -1 if it is always 0, or -2 if
 * the axis was split. */
int trp_aligned_index(const trp_alignment *alignment, int side, const trp_node *node, int axis);
void trp_aligned_strides(const trp_alignment *alignment, int side, const trp_use *use,
                         trp_sym *strides);
