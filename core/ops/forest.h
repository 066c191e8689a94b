/* Decision trees as ONNX's operators describe them, and their lowering to the trees primitive. */
#pragma once

#include "ops/formulas.h"

/* Numbered as TreeEnsemble's nodes_modes. */
typedef enum trp_split_mode {
    TRP_SPLIT_AT_MOST,
    TRP_SPLIT_BELOW,
    TRP_SPLIT_AT_LEAST,
    TRP_SPLIT_ABOVE,
    TRP_SPLIT_EQUAL,
    TRP_SPLIT_UNEQUAL,
    TRP_SPLIT_MEMBER,
} trp_split_mode;

typedef struct trp_split {
    trp_split_mode mode;
    bool holds_if_missing;
    int32_t next[2]; /* If it fails, and if it holds: a split's position, or ~leaf. */
    int64_t feature;
    trp_reals values; /* One threshold, or the members of a set. */
} trp_split;

/* Every position in it is in range. Features, targets and cycles have yet to be checked. */
typedef struct trp_forest {
    const trp_split *splits;
    size_t split_count, leaf_count;
    TRP_LIST(int32_t) roots; /* As trp_split.next. */
    /* Weight i belongs to leaf weight_leaves[i], and counts towards weight_targets[i]. */
    trp_reals weights;
    const int32_t *weight_leaves;
    const int64_t *weight_targets;
    int64_t target_count;
} trp_forest;

/* Combines the weights that each row reaches by ADD, MIN or MAX, as f64 [rows, targets]. A target
 * that gets no weight is 0. */
trp_value trp_lower_forest(const trp_node_args *args, const trp_forest *forest,
                           trp_scalar_op combine, trp_value rows);
