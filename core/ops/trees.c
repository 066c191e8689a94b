/* Ensembles of decision trees: the attributes of the three operators, read into one form. */
#include "base/map.h"
#include "ops/forest.h"
#include "ops/tabular.h"

#include <string.h>

static const int64_t *ints_of(const trp_node_args *args, const char *name, size_t count)
{
    trp_ints list = trp_attr_ints(args, name);
    trp_expect_length(args, name, list.count, count);
    return list.items;
}

/* From the attribute `name`, or `name`_as_tensor, which may be in f64. */
static trp_reals reals_of(const trp_node_args *args, const char *name)
{
    trp_reals wide = trp_attr_elements(args, trp_region_printf(args->region, "%s_as_tensor", name));
    trp_reals narrow = trp_attr_reals(args, name);
    if (wide.count && narrow.count)
        TRP_REJECT(args, "attribute '%s' is also given as a tensor", name);
    return wide.count ? wide : narrow;
}

/* With their features, thresholds and rules for missing values. */
static trp_split *new_splits(const trp_node_args *args, trp_reals thresholds)
{
    const char *flags = "nodes_missing_value_tracks_true";
    const size_t count = thresholds.count;
    const int64_t *features = ints_of(args, "nodes_featureids", count);
    const int64_t *missing = trp_attr_ints(args, flags).count ? ints_of(args, flags, count) : NULL;
    trp_split *splits = TRP_NEW_ARRAY(args->region, trp_split, count);
    for (size_t i = 0; i < count; i++)
        splits[i] = (trp_split){.holds_if_missing = missing && missing[i],
                                .feature = features[i],
                                .values = {&thresholds.items[i], 1}};
    return splits;
}

/* Numbered as TreeEnsemble's aggregate_function. */
typedef enum aggregate {
    AVERAGE,
    SUM,
    MIN,
    MAX
} aggregate;

static trp_value aggregated(const trp_node_args *args, const trp_forest *forest, aggregate how)
{
    const trp_scalar_op combine = how == MIN ? TRP_OP_MIN : how == MAX ? TRP_OP_MAX : TRP_OP_ADD;
    trp_value y = trp_lower_forest(args, forest, combine, trp_feature_rows(args));
    return how == AVERAGE ? divide(y, number(y, (double)forest->roots.count)) : y;
}

/* ---- TreeEnsemble ---- */

static int32_t checked_node(const trp_node_args *args, const trp_forest *forest, int64_t position,
                            bool is_leaf)
{
    if ((uint64_t)position >= (is_leaf ? forest->leaf_count : forest->split_count))
        TRP_REJECT(args, "there is no %s %" PRId64, is_leaf ? "leaf" : "node", position);
    return (int32_t)(is_leaf ? ~position : position);
}

/* The sets come in the order of their nodes, each ended by a NaN. */
static trp_reals take_set(const trp_node_args *args, trp_reals *rest)
{
    if (rest->count == 0)
        TRP_REJECT(args, "attribute 'membership_values' has too few sets");
    trp_reals set = {rest->items, 0};
    while (set.count < rest->count && !isnan(set.items[set.count]))
        set.count++;
    const size_t taken = TRP_MIN(set.count + 1, rest->count);
    *rest = (trp_reals){rest->items + taken, rest->count - taken};
    return set;
}

static trp_forest read_numbered_forest(const trp_node_args *args)
{
    const trp_reals thresholds = trp_attr_elements(args, "nodes_splits");
    const trp_reals weights = trp_attr_elements(args, "leaf_weights");
    const trp_reals modes = trp_attr_elements(args, "nodes_modes");
    const size_t count = thresholds.count;
    trp_expect_length(args, "nodes_modes", modes.count, count);
    trp_split *splits = new_splits(args, thresholds);
    int32_t *leaves = TRP_NEW_ARRAY(args->region, int32_t, weights.count);
    for (size_t i = 0; i < weights.count; i++)
        leaves[i] = (int32_t)i;
    trp_forest forest = {splits,
                         count,
                         weights.count,
                         .weights = weights,
                         .weight_leaves = leaves,
                         .weight_targets = ints_of(args, "leaf_targetids", weights.count),
                         .target_count = trp_attr_count(args, "n_targets", 0)};
    const int64_t *next[] = {ints_of(args, "nodes_falsenodeids", count),
                             ints_of(args, "nodes_truenodeids", count)};
    const int64_t *is_leaf[] = {ints_of(args, "nodes_falseleafs", count),
                                ints_of(args, "nodes_trueleafs", count)};
    trp_reals sets = trp_attr_elements(args, "membership_values");
    for (size_t i = 0; i < count; i++) {
        if (!(modes.items[i] >= 0 && modes.items[i] <= TRP_SPLIT_MEMBER))
            TRP_REJECT(args, "node %zu has the unknown mode %g", i, modes.items[i]);
        splits[i].mode = (trp_split_mode)modes.items[i];
        if (splits[i].mode == TRP_SPLIT_MEMBER)
            splits[i].values = take_set(args, &sets);
        for (int side = 0; side < 2; side++)
            splits[i].next[side] = checked_node(args, &forest, next[side][i], is_leaf[side][i]);
    }
    const trp_ints roots = trp_attr_ints(args, "tree_roots");
    for (size_t i = 0; i < roots.count; i++)
        TRP_PUSH(args->region, forest.roots, checked_node(args, &forest, roots.items[i], false));
    return forest;
}

static void tree_ensemble(const trp_node_args *args)
{
    const trp_forest forest = read_numbered_forest(args);
    trp_value y =
        aggregated(args, &forest, trp_attr_numbered(args, "aggregate_function", SUM, MAX));
    args->out[0] = trp_transform_scores(
        trp_attr_numbered(args, "post_transform", TRP_SCORES_AS_THEY_ARE, TRP_SCORES_PROBIT),
        trp_cast(y, trp_in(args, 0)->dtype));
}

/* ---- The classifier and the regressor, whose nodes are named by a tree's id and their own ---- */

enum {
    LEAF = -1
};

static int mode_named(const trp_node_args *args, const char *name)
{
    static const char *const names[] = {"LEAF",      "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                        "BRANCH_GT", "BRANCH_EQ",  "BRANCH_NEQ"};
    for (size_t i = 0; i < TRP_COUNTOF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return LEAF + (int)i;
    TRP_REJECT(args, "a node has the unknown mode '%s'", name);
}

typedef struct node_index {
    const trp_node_args *args;
    const int64_t *trees, *ids;
    int32_t *places; /* Of each node, as trp_split.next. */
    size_t count;
    trp_map tree_starts; /* From a tree's id to its first entry of `places`. */
    trp_map strays;      /* From both ids, for a node that is not its own id past that start. */
} node_index;

/* Exporters list a tree's nodes together and by id, so that few need an entry in a table. */
static int32_t *usual_place(const node_index *index, int64_t tree, int64_t id)
{
    const int32_t *start = trp_map_get(&index->tree_starts, &tree, sizeof tree);
    if (!start || (uint64_t)id >= index->count)
        return NULL;
    const size_t at = (size_t)(start - index->places + id);
    return at < index->count && index->trees[at] == tree && index->ids[at] == id
               ? &index->places[at]
               : NULL;
}

/* Returns whether the node is the first of its tree. */
static bool index_node(node_index *index, size_t at)
{
    trp_region *region = index->args->region;
    const int64_t key[] = {index->trees[at], index->ids[at]};
    void **start = trp_map_slot(region, &index->tree_starts, key, sizeof *key);
    const bool is_root = !*start;
    if (is_root)
        *start = &index->places[at];
    const int32_t *known = usual_place(index, key[0], key[1]);
    if (!known) {
        void **stray = trp_map_slot(region, &index->strays, key, sizeof key);
        known = *stray = *stray ? *stray : &index->places[at];
    }
    if (known != &index->places[at])
        TRP_REJECT(index->args, "tree %" PRId64 " has node %" PRId64 " twice", key[0], key[1]);
    return is_root;
}

static int32_t find_node(const node_index *index, int64_t tree, int64_t id)
{
    const int64_t key[] = {tree, id};
    const int32_t *place = usual_place(index, tree, id);
    if (!place)
        place = trp_map_get(&index->strays, key, sizeof key);
    if (!place)
        TRP_REJECT(index->args, "tree %" PRId64 " has no node %" PRId64, tree, id);
    return *place;
}

/* The names of the attributes start with `prefix`. */
static void read_weights(const node_index *index, const char *prefix, trp_forest *forest)
{
    const trp_node_args *args = index->args;
    trp_region *region = args->region;
    const char *name = trp_region_printf(region, "%s_weights", prefix);
    forest->weights = reals_of(args, name);
    const size_t count = forest->weights.count;
    forest->weight_targets = ints_of(args, trp_region_printf(region, "%s_ids", prefix), count);
    const int64_t *trees = ints_of(args, trp_region_printf(region, "%s_treeids", prefix), count);
    const int64_t *ids = ints_of(args, trp_region_printf(region, "%s_nodeids", prefix), count);
    int32_t *leaves = TRP_NEW_ARRAY(region, int32_t, count);
    /* Old exporters gave weights to inner nodes too. They go to a leaf that nothing leads to. */
    const int32_t unreached = (int32_t)forest->leaf_count++;
    for (size_t i = 0; i < count; i++) {
        const int32_t place = find_node(index, trees[i], ids[i]);
        leaves[i] = place < 0 ? ~place : unreached;
    }
    forest->weight_leaves = leaves;
}

static trp_forest read_named_forest(const trp_node_args *args, const char *prefix)
{
    const trp_attribute *modes = trp_required_attr(args, "nodes_modes", TRP_ATTRIBUTE_STRINGS);
    const size_t count = modes->count;
    const trp_reals thresholds = reals_of(args, "nodes_values");
    trp_expect_length(args, "nodes_values", thresholds.count, count);
    node_index index = {args, ints_of(args, "nodes_treeids", count),
                        ints_of(args, "nodes_nodeids", count),
                        TRP_NEW_ARRAY(args->region, int32_t, count), count};
    trp_split *splits = new_splits(args, thresholds);
    trp_forest forest = {splits};
    for (size_t i = 0; i < count; i++) {
        const int mode = mode_named(args, modes->strings[i]);
        index.places[i] =
            mode == LEAF ? ~(int32_t)forest.leaf_count++ : (int32_t)forest.split_count++;
        if (mode != LEAF) {
            splits[i].mode = (trp_split_mode)mode;
            splits[index.places[i]] = splits[i];
        }
        if (index_node(&index, i))
            TRP_PUSH(args->region, forest.roots, index.places[i]);
    }
    const int64_t *next[] = {ints_of(args, "nodes_falsenodeids", count),
                             ints_of(args, "nodes_truenodeids", count)};
    for (size_t i = 0; i < count; i++)
        for (int side = 0; side < 2 && index.places[i] >= 0; side++)
            splits[index.places[i]].next[side] = find_node(&index, index.trees[i], next[side][i]);
    read_weights(&index, prefix, &forest);
    return forest;
}

static trp_value with_base(const trp_node_args *args, trp_value y, trp_reals base)
{
    if (base.count) {
        trp_expect_length(args, "base_values", base.count, (size_t)y->dims[1].value);
        y = add(y, trp_real_list(args, base, TRP_F64));
    }
    return trp_cast(y, TRP_F32);
}

static void regressor(const trp_node_args *args)
{
    static const aggregate choices[] = {SUM, AVERAGE, MIN, MAX};
    trp_forest forest = read_named_forest(args, "target");
    forest.target_count = trp_attr_count(args, "n_targets", 1);
    const int choice = TRP_CHOICE(args, "aggregate_function", "SUM", "AVERAGE", "MIN", "MAX");
    trp_value y = aggregated(args, &forest, choices[choice]);
    args->out[0] = trp_transform_scores(trp_attr_transform(args),
                                        with_base(args, y, reals_of(args, "base_values")));
}

static void classifier(const trp_node_args *args)
{
    const trp_ints labels = trp_attr_labels(args, "classlabels_int64s");
    const trp_score_transform transform = trp_attr_transform(args);
    trp_forest forest = read_named_forest(args, "class");
    trp_reals base = reals_of(args, "base_values");
    forest.target_count = (int64_t)labels.count;

    /* For two classes, exporters write one score, the second class's, under either id. It is a
     * probability if nothing is left to turn it into one and no weight is negative. */
    bool has_one_score = labels.count == 2;
    bool is_probability = transform == TRP_SCORES_AS_THEY_ARE || transform == TRP_SCORES_PROBIT;
    for (size_t i = 0; i < forest.weights.count; i++) {
        has_one_score &= forest.weight_targets[i] == forest.weight_targets[0] &&
                         (uint64_t)forest.weight_targets[i] < 2;
        is_probability &= forest.weights.items[i] >= 0;
    }
    if (has_one_score) {
        forest.target_count = 1;
        forest.weight_targets = TRP_NEW_ARRAY(args->region, int64_t, forest.weights.count);
        base = base.count == 2 ? (trp_reals){base.items + 1, 1} : base;
    }
    trp_value scores = with_base(args, aggregated(args, &forest, SUM), base);
    if (has_one_score)
        scores = trp_both_classes(scores, is_probability);
    args->out[0] = trp_best_label(args, labels, scores);
    args->out[1] = trp_transform_scores(transform, scores);
}

#define HIT_RATES .ignored = "nodes_hitrates nodes_hitrates_as_tensor"

static const trp_op_def rows[] = {
    {"TreeEnsemble", 5, 1, 1, 1, TRP_FLOATS, tree_ensemble, TRP_IN_F32, TRP_ML,
     .ignored = "nodes_hitrates"},
    {"TreeEnsembleClassifier", 1, 1, 1, 2, TRP_NUMBERS, classifier, TRP_ML, HIT_RATES},
    {"TreeEnsembleRegressor", 1, 1, 1, 1, TRP_NUMBERS, regressor, TRP_ML, HIT_RATES},
};
TRP_FAMILY(trp_tree_ops, "Decision trees", rows);
