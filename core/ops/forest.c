/* The primitive has one kind of test, `x <= threshold` in f32. Every kind of split becomes such
 * tests here, with no change to where any row goes. */
#include "ops/forest.h"

#include "ops/tabular.h"

#include <stdlib.h>

/* f32 counts exactly up to here. */
#define MOST_THRESHOLDS (1 << 24)
#define MOST_FEATURES (1 << 24)
/* Trees may share nodes, and leaves may be sparse, so a small file could stand for huge tables. */
#define FREE_ENTRIES (1 << 20)
#define MOST_GROWTH 64

/* A trp_tree_node, before its threshold is narrowed and its tree is numbered. */
typedef struct test {
    double threshold;
    int32_t feature, next[2], missing;
} test;

/* Of a test or a leaf, in the last tree that reached it. */
typedef struct visit {
    int32_t tree; /* Counted from 1. */
    int32_t position;
} visit;

enum {
    ON_PATH = -1
};

typedef struct builder {
    const trp_node_args *args;
    const trp_forest *forest;
    trp_scalar_op combine;
    TRP_LIST(test) tests; /* Split i starts at test i. */
    visit *test_visits, *leaf_visits;
    int32_t *first_weight, *next_weight; /* A list for each leaf, ended by -1. */
    TRP_LIST(int32_t) path, finished, leaves;
    int64_t entries_left, feature_count;
    /* For rows in f64: every threshold, in order. Rows and thresholds become positions in it. */
    TRP_LIST(double) scale;
    TRP_LIST(trp_tree_record) records;
    TRP_LIST(double) values;
} builder;

/* ---- Splits to tests ---- */

/* x < limit is x <= this. Nothing is at most NaN. */
static double just_below(double limit)
{
    return limit == -INFINITY ? NAN : nextafter(limit, -INFINITY);
}

static int32_t add_test(builder *made, test added)
{
    if (made->tests.count >= INT32_MAX)
        trp_raise(made->args->region, TRP_ERR_LIMIT, "the trees have 2^31 tests or more");
    TRP_PUSH(made->args->region, made->tests, added);
    return (int32_t)made->tests.count - 1;
}

/* A binary search among sorted members. `ends` are where others go, and where members go. */
static int32_t search_set(builder *made, int32_t feature, const double *members, size_t count,
                          const int32_t ends[2], bool missing_is_member)
{
    if (count == 0)
        return ends[0];
    const size_t half = count / 2;
    const int32_t lower = search_set(made, feature, members, half, ends, missing_is_member);
    const int32_t higher =
        search_set(made, feature, members + half + 1, count - half - 1, ends, missing_is_member);
    const int32_t at_most =
        add_test(made, (test){just_below(members[half]), feature, {lower, ends[1]}, 1});
    return add_test(made, (test){members[half], feature, {at_most, higher}, !missing_is_member});
}

static test first_test(builder *made, const trp_split *split)
{
    if (split->feature < 0 || split->feature >= MOST_FEATURES)
        TRP_REJECT(made->args, "a node reads feature %" PRId64 ", which is not from 0 to %d",
                   split->feature, MOST_FEATURES - 1);
    made->feature_count = TRP_MAX(made->feature_count, split->feature + 1);
    const int32_t feature = (int32_t)split->feature, no = split->next[0], yes = split->next[1];
    const bool negated = split->mode == TRP_SPLIT_UNEQUAL;
    const bool missing = split->holds_if_missing || negated;
    const double value = split->values.count ? split->values.items[0] : NAN;
    if (isnan(value))
        return (test){NAN, feature, {split->next[missing], split->next[negated]}, 0};
    switch (split->mode) {
    case TRP_SPLIT_AT_MOST:
        return (test){value, feature, {yes, no}, !missing};
    case TRP_SPLIT_BELOW:
        return (test){just_below(value), feature, {yes, no}, !missing};
    case TRP_SPLIT_AT_LEAST:
        return (test){just_below(value), feature, {no, yes}, missing};
    case TRP_SPLIT_ABOVE:
        return (test){value, feature, {no, yes}, missing};
    default: {
        double *members = TRP_COPY(made->args->region, split->values.items, split->values.count);
        qsort(members, split->values.count, sizeof *members, trp_compare_doubles);
        const int32_t ends[] = {split->next[negated], split->next[!negated]};
        search_set(made, feature, members, split->values.count, ends, missing != negated);
        return made->tests.items[--made->tests.count];
    }
    }
}

static void make_tests(builder *made)
{
    for (size_t i = 0; i < made->forest->split_count; i++)
        add_test(made, (test){0});
    for (size_t i = 0; i < made->forest->split_count; i++) {
        const test first = first_test(made, &made->forest->splits[i]);
        made->tests.items[i] = first;
    }
}

/* ---- Thresholds in f32 ---- */

static trp_value positions_on_scale(builder *made, trp_value rows)
{
    trp_region *region = made->args->region;
    TRP_PUSH(region, made->scale, INFINITY);
    TRP_EACH (each, made->tests)
        if (!isnan(each->threshold))
            TRP_PUSH(region, made->scale, each->threshold);
    double *items = made->scale.items;
    qsort(items, made->scale.count, sizeof *items, trp_compare_doubles);
    size_t distinct = 1;
    for (size_t i = 1; i < made->scale.count; i++)
        if (items[i] != items[distinct - 1])
            items[distinct++] = items[i];
    made->scale.count = distinct;
    if (distinct > MOST_THRESHOLDS)
        trp_raise(region, TRP_ERR_LIMIT, "trees over float64 may have %d different thresholds",
                  MOST_THRESHOLDS);
    trp_value scale = trp_real_list(made->args, (trp_reals){items, distinct}, TRP_F64);
    return trp_select(equal(rows, rows), trp_cast(trp_count_below(scale, rows), TRP_F32),
                      trp_real(rows->graph, TRP_F32, NAN));
}

static float narrowed(const builder *made, double threshold)
{
    if (made->scale.count && !isnan(threshold)) {
        const double *found = bsearch(&threshold, made->scale.items, made->scale.count,
                                      sizeof threshold, trp_compare_doubles);
        return (float)(found - made->scale.items);
    }
    const float nearest = (float)threshold;
    return nearest > threshold ? nextafterf(nearest, -INFINITY) : nearest;
}

/* ---- Tables ---- */

static void list_weights(builder *made)
{
    const trp_forest *forest = made->forest;
    made->first_weight = TRP_NEW_ARRAY(made->args->region, int32_t, forest->leaf_count);
    made->next_weight = TRP_NEW_ARRAY(made->args->region, int32_t, forest->weights.count);
    for (size_t leaf = 0; leaf < forest->leaf_count; leaf++)
        made->first_weight[leaf] = -1;
    for (size_t i = forest->weights.count; i-- > 0;) {
        const int64_t target = forest->weight_targets[i];
        if (target < 0 || target >= forest->target_count)
            TRP_REJECT(made->args, "a leaf has target %" PRId64 ", but there are %" PRId64, target,
                       forest->target_count);
        made->next_weight[i] = made->first_weight[forest->weight_leaves[i]];
        made->first_weight[forest->weight_leaves[i]] = (int32_t)i;
    }
}

static void spend(builder *made, int64_t entries)
{
    if ((made->entries_left -= entries) < 0)
        trp_raise(made->args->region, TRP_ERR_LIMIT,
                  "the trees expand to more than %d times their size in the file", MOST_GROWTH);
}

static void reach(builder *made, int32_t tree, int32_t node)
{
    visit *seen = node < 0 ? &made->leaf_visits[~node] : &made->test_visits[node];
    if (seen->tree == tree) {
        if (seen->position == ON_PATH)
            TRP_REJECT(made->args, "a tree has a cycle");
    } else if (node < 0) {
        *seen = (visit){tree, (int32_t)made->leaves.count};
        TRP_PUSH(made->args->region, made->leaves, ~node);
    } else {
        *seen = (visit){tree, ON_PATH};
        TRP_PUSH(made->args->region, made->path, node);
    }
}

/* Lists the tree's leaves, and its tests with each after all that it leads to. */
static void traverse(builder *made, int32_t tree, int32_t root)
{
    made->finished.count = made->leaves.count = 0;
    reach(made, tree, root);
    while (made->path.count) {
        const size_t length = made->path.count;
        const int32_t last = made->path.items[length - 1];
        for (int side = 1; side >= 0 && made->path.count == length; side--)
            reach(made, tree, made->tests.items[last].next[side]);
        if (made->path.count == length) {
            made->path.count--;
            made->test_visits[last].position = (int32_t)made->finished.count;
            TRP_PUSH(made->args->region, made->finished, last);
        }
    }
}

static double identity_of(trp_scalar_op combine)
{
    return combine == TRP_OP_ADD ? 0 : combine == TRP_OP_MIN ? INFINITY : -INFINITY;
}

/* Gives each leaf a value for every target from the tree's lowest to its highest. */
static void add_values(builder *made, trp_tree *tree)
{
    const trp_forest *forest = made->forest;
    int64_t first = forest->target_count - 1, last = 0;
    TRP_EACH (leaf, made->leaves) {
        for (int32_t i = made->first_weight[*leaf]; i >= 0; i = made->next_weight[i]) {
            spend(made, 1);
            first = TRP_MIN(first, forest->weight_targets[i]);
            last = TRP_MAX(last, forest->weight_targets[i]);
        }
    }
    tree->first_target = (int32_t)first;
    tree->target_count = (int32_t)TRP_MAX(last - first + 1, 1);
    tree->first_value = (int32_t)made->values.count;
    spend(made, (int64_t)tree->leaf_count * tree->target_count);
    TRP_EACH (leaf, made->leaves) {
        const size_t start = made->values.count;
        for (int32_t i = 0; i < tree->target_count; i++)
            TRP_PUSH(made->args->region, made->values, identity_of(made->combine));
        for (int32_t i = made->first_weight[*leaf]; i >= 0; i = made->next_weight[i]) {
            double *value =
                &made->values.items[start + (size_t)(forest->weight_targets[i] - first)];
            const double weight = forest->weights.items[i];
            *value = made->combine == TRP_OP_ADD   ? *value + weight
                     : made->combine == TRP_OP_MIN ? fmin(*value, weight)
                                                   : fmax(*value, weight);
        }
    }
}

static void add_tree(builder *made)
{
    const int32_t count = (int32_t)made->finished.count;
    trp_tree tree = {.node_count = count, .leaf_count = (int32_t)made->leaves.count};
    spend(made, 1 + count);
    add_values(made, &tree);
    TRP_PUSH(made->args->region, made->records, {.tree = tree});
    for (int32_t i = count; i-- > 0;) {
        const test *from = &made->tests.items[made->finished.items[i]];
        trp_tree_node node = {from->feature, narrowed(made, from->threshold),
                              .missing = from->missing};
        for (int side = 0; side < 2; side++) {
            const int32_t next = from->next[side];
            node.next[side] = next < 0 ? ~made->leaf_visits[~next].position
                                       : count - 1 - made->test_visits[next].position;
        }
        TRP_PUSH(made->args->region, made->records, {.node = node});
    }
}

trp_value trp_lower_forest(const trp_node_args *args, const trp_forest *forest,
                           trp_scalar_op combine, trp_value rows)
{
    if (forest->roots.count == 0)
        TRP_REJECT(args, "there are no trees");
    builder made = {args, forest, combine};
    make_tests(&made);
    list_weights(&made);
    TRP_REQUIRE(args->graph, trp_sym_less_equal(TRP_SYM(made.feature_count), rows->dims[1]),
                "the trees read {} features, but the input has shape {}",
                TRP_NUMBER(TRP_SYM(made.feature_count)), TRP_SHAPE_OF(rows));
    rows = part(rows, 1, TRP_SYM(0), TRP_SYM(made.feature_count));
    rows = rows->dtype == TRP_F64 ? positions_on_scale(&made, rows) : trp_cast(rows, TRP_F32);

    const size_t given = made.tests.count + forest->weights.count + forest->roots.count;
    made.entries_left = (int64_t)TRP_MIN(FREE_ENTRIES + MOST_GROWTH * given, INT32_MAX);
    made.test_visits = TRP_NEW_ARRAY(args->region, visit, made.tests.count);
    made.leaf_visits = TRP_NEW_ARRAY(args->region, visit, forest->leaf_count);
    for (size_t i = 0; i < forest->roots.count; i++) {
        traverse(&made, (int32_t)i + 1, forest->roots.items[i]);
        add_tree(&made);
    }

    const int64_t dims[] = {(int64_t)made.records.count, sizeof(trp_tree_record) / sizeof(int32_t)};
    trp_value records = trp_constant(args->graph, TRP_I32, 2, dims, made.records.items);
    trp_value values =
        trp_real_list(args, (trp_reals){made.values.items, made.values.count}, TRP_F64);
    trp_value y = trp_trees(combine, rows, records, values, forest->target_count);
    return combine == TRP_OP_ADD
               ? y
               : trp_select(equal(y, number(y, identity_of(combine))), number(y, 0), y);
}
