/* Patterns: layouts with variables in place of their sizes, so that one plan serves many.
 *
 * 0 and 1 stay as they are, equal numbers share a variable, and a stride that just steps over
 * another axis is written as that product. The key holds all of this, and none of the values. */
#pragma once

#include "actors/eager/op.h"
#include "graph/graph.h"

typedef struct trp_pattern {
    bool is_exact; /* It has no variables: by choice, or because it would need too many. */
    size_t value_count;
    int64_t values[TRP_MAX_PLAN_SIZES];
    trp_sym variables[TRP_MAX_PLAN_SIZES];
} trp_pattern;

/* ---- First describe every view that the plan uses ---- */

/* Appends the view's description to `key`, and its new values to the pattern. */
void trp_pattern_add_view(trp_pattern *pattern, trp_region *region, trp_key *key, int64_t offset,
                          const trp_array_layout *layout);

/* ---- Then, to compile it ---- */

/* The variables are the elements of the plan's first input, at the time of trp_frame_fit. */
void trp_pattern_declare(trp_pattern *pattern, trp_graph *graph);
/* A view into `base`, that was added before. */
trp_value trp_pattern_view(const trp_pattern *pattern, trp_value base, int64_t offset,
                           const trp_array_layout *layout);
/* Such a view of the caller's memory, which starts at the lowest element that it reaches. */
trp_value trp_pattern_input(const trp_pattern *pattern, trp_graph *graph, size_t input,
                            const trp_array_layout *layout);
