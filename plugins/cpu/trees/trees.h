/* Decision trees, packed for prediction.
 *
 * Features and thresholds are compared as keys: integers in the order of the floats. A column is
 * one feature's keys, with NaN as the lowest key or the highest, so no test asks about NaN. */
#pragma once

#include "cpu.h"

enum {
    TRP_TREES_X,
    TRP_TREES_Y,
    TRP_TREES_RECORDS,
    TRP_TREES_VALUES
};

/* A test is passed by a key above its own. A leaf is named by ~(its first value's position). */
typedef struct trp_packed_node {
    int32_t column, key;
    int32_t next[2];
} trp_packed_node;

/* A node of a small tree, for a sweep over all of them. Each row has a candidate: the leaf that it
 * would reach by failing every test from here on. Passing this test turns `from` into `to`. */
typedef struct trp_sweep_node {
    int32_t column, key;
    int32_t from, to;
} trp_sweep_node;

typedef struct trp_packed_tree {
    int32_t root; /* As trp_packed_node.next. */
    int32_t first_target, target_count;
    int32_t first_sweep_node, sweep_length; /* 0 if the tree is not swept. */
} trp_packed_tree;

typedef struct trp_tree_column {
    int32_t feature, nan_key;
} trp_tree_column;

typedef struct trp_tree_counts {
    int64_t trees, columns, sweep_nodes;
    double steps; /* About how many tests a row meets, and values it adds. */
} trp_tree_counts;

typedef struct trp_packed_forest {
    trp_tree_counts counts;
    const trp_packed_node *nodes;
    const trp_packed_tree *trees;
    const trp_sweep_node *sweep_nodes;
    const trp_tree_column *columns;
} trp_packed_forest;

/* For the bits of a float that is not NaN, or a vector of them. Both zeros give 0. */
#define TRP_KEY_OF(bits) ((((bits)&INT32_MAX) ^ ((bits) >> 31)) - ((bits) >> 31))

/* `lanes` is the number of rows that a sweep takes at once. */
trp_status trp_pack_forest(const trp_cpu_device *device, const trp_launch *launch, int lanes,
                           trp_packed_forest *out, trp_error *error);
