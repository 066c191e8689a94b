/* Classical machine learning: features and decision trees. */
#include "ops/formulas.h"

#define MOST_SKIPS 1024
#define ML .domain = "ai.onnx.ml"

static trp_value list_of(const trp_node_args *args, const int64_t *items, size_t count)
{
    return trp_constant(args->graph, TRP_I64, 1, &(int64_t){(int64_t)count}, items);
}

static trp_value ints_attr(const trp_node_args *args, const char *name)
{
    const trp_attribute *given = trp_required_attr(args, name, TRP_ATTRIBUTE_INTS);
    return list_of(args, given->ints, given->count);
}

static trp_value tensor_attr(const trp_node_args *args, const char *name, trp_dtype dtype)
{
    const trp_attribute *given = trp_required_attr(args, name, TRP_ATTRIBUTE_TENSOR);
    return trp_cast(flatten(trp_from_literal(args->graph, given->tensor)), dtype);
}

static void binarizer(const trp_node_args *args)
{
    trp_value x = as_real(trp_in(args, 0));
    args->out[0] =
        trp_cast(less(number(x, trp_attr_real(args, "threshold", 0)), x), trp_in(args, 0)->dtype);
}

static void array_feature_extractor(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 1, TRP_MAX_RANK);
    x = x->rank == 1 ? trp_insert_axis(x, 0) : x;
    args->out[0] = trp_take(x, x->rank - 1, flatten(trp_in(args, 1)));
}

/* ---- TfIdfVectorizer ---- */

/* How often each of `grams` [count, length] occurs in each of `rows`, with its items `step` apart.
 */
static trp_value occurrences(trp_value rows, trp_value grams, int64_t step)
{
    int64_t length = grams->dims[1].value;
    trp_sym starts = trp_sym_max(sym_plus(rows->dims[1], (1 - length) * step), TRP_SYM(0));
    trp_value windows = trp_windows(rows, 1, starts, TRP_SYM(1), TRP_SYM(length), TRP_SYM(step));
    trp_value differs =
        trp_unary(TRP_OP_NOT, equal(trp_insert_axis(windows, 1), trp_insert_axis(grams, 1)));
    trp_value hits = trp_cast(trp_unary(TRP_OP_NOT, trp_any(differs, axis_bit(3))), TRP_F32);
    return trp_remove_axes(sum(hits, axis_bit(2)), axis_span(2, 4));
}

static void tf_idf_vectorizer(const trp_node_args *args)
{
    enum {
        TF,
        IDF,
        TFIDF
    } mode = TRP_CHOICE(args, "mode", "TF", "IDF", "TFIDF");
    trp_value x = trp_cast(trp_expect_rank(args, 0, 1, 2), TRP_I64),
              rows = x->rank == 1 ? trp_insert_axis(x, 0) : x;
    trp_value pool = ints_attr(args, "pool_int64s"), places = ints_attr(args, "ngram_indexes");
    trp_ints firsts = trp_attr_ints(args, "ngram_counts");
    int64_t shortest = trp_attr_count(args, "min_gram_length", 0),
            longest = trp_attr_count(args, "max_gram_length", 0);
    int64_t skips = *trp_attr_counts(args, "max_skip_count", 1, 0), pooled = pool->dims[0].value;
    if (skips > MOST_SKIPS)
        TRP_REFUSE(args, "max_skip_count is over %d", MOST_SKIPS);
    trp_value counts = trp_filled_like(rows, 1, TRP_SYM(0), trp_real(args->graph, TRP_F32, 0));
    for (int64_t length = 1; length <= (int64_t)firsts.count; length++) {
        int64_t first = firsts.items[length - 1],
                end = (size_t)length < firsts.count ? firsts.items[length] : pooled;
        if (first < 0 || first > end || end > pooled || (end - first) % length != 0)
            TRP_REJECT(args, "ngram_counts does not divide the pool into whole n-grams");
        trp_value grams = TRP_RESHAPE(part(pool, 0, TRP_SYM(first), TRP_SYM(end - first)),
                                      TRP_SYM((end - first) / length), TRP_SYM(length));
        trp_value found = trp_filled_like(rows, 1, grams->dims[0], number(counts, 0));
        for (int64_t step = 1;
             length >= shortest && length <= longest && step <= 1 + skips * (length > 1); step++)
            found = add(found, occurrences(rows, grams, step));
        counts = trp_join(counts, found, 1);
    }
    TRP_REQUIRE(args->graph, trp_sym_equal(counts->dims[1], places->dims[0]),
                "there are {} indexes for {} n-grams", TRP_NUMBER(places->dims[0]),
                TRP_NUMBER(counts->dims[1]));
    trp_sym width = sym_plus(trp_only_sym(trp_reduce(TRP_OP_REDUCE_MAX, places, axis_bit(0))), 1);
    trp_reals weights = trp_attr_reals(args, "weights");
    if (mode == IDF)
        counts = minimum(counts, number(counts, 1));
    if (mode != TF && weights.count) {
        trp_value each = trp_constant(args->graph, TRP_F64, 1, &(int64_t){(int64_t)weights.count},
                                      weights.items);
        counts = multiply(counts, expand_like(trp_cast(each, TRP_F32), counts));
    }
    trp_value y = trp_filled_like(rows, 1, width, number(counts, 0));
    y = trp_put_along(TRP_OP_ADD, y, 1, expand_like(places, counts), counts);
    args->out[0] = x->rank == 1 ? trp_remove_axis(y, 0) : y;
}

/* ---- TreeEnsemble. Each trip takes every row one level down every tree ---- */

enum mode {
    AT_MOST,
    BELOW,
    AT_LEAST,
    ABOVE,
    SAME,
    DIFFERENT,
    MEMBER
};

/* Vectors over the nodes. A leaf is named by -1 - its number. */
typedef struct forest {
    trp_value rows;
    trp_value features, modes, splits, takes_missing, next[2];
    trp_value members; /* [node, most in a set], filled out with NaN; or NULL. */
} forest;

static trp_value is_mode(trp_value modes, enum mode mode)
{
    return equal(modes, number(modes, mode));
}

static void descend(void *context, trp_value trip, const trp_value *carried, trp_value *results)
{
    (void)trip;
    const forest *trees = context;
    trp_value at = carried[0], node = maximum(at, number(at, 0));
    trp_value x = trp_take_along(trees->rows, 1, trp_take(trees->features, 0, node));
    trp_value split = trp_take(trees->splits, 0, node), modes = trp_take(trees->modes, 0, node);
    trp_value holds[] = {at_most(x, split), less(x, split),
                         at_most(split, x), less(split, x),
                         equal(x, split),   trp_unary(TRP_OP_NOT, equal(x, split))};
    trp_value taken = trp_integer(at->graph, TRP_BOOL, 0);
    if (trees->members)
        taken = trp_remove_axis(
            trp_any(equal(trp_append_axes(x, 1), trp_take(trees->members, 0, node)), axis_bit(2)),
            2);
    for (enum mode mode = AT_MOST; mode < MEMBER; mode++)
        taken = trp_select(is_mode(modes, mode), holds[mode], taken);
    taken = either(
        taken, both(trp_unary(TRP_OP_NOT, equal(x, x)), trp_take(trees->takes_missing, 0, node)));
    trp_value next =
        trp_select(taken, trp_take(trees->next[1], 0, node), trp_take(trees->next[0], 0, node));
    results[1] = trp_select(less(at, number(at, 0)), at, next);
    results[0] = trp_as_scalar(trp_any(at_most(number(at, 0), results[1]), axis_span(0, 2)));
}

/* The sets come in the order of their nodes, each ended by a NaN. */
static trp_value member_sets(const trp_node_args *args, trp_value modes, trp_dtype dtype)
{
    trp_value values = tensor_attr(args, "membership_values", dtype);
    values = trp_pad_axis(values, 0, TRP_SYM(1), TRP_SYM(1), number(values, NAN));
    trp_value ends = trp_true_positions(trp_unary(TRP_OP_NOT, equal(values, values)));
    trp_value has_set = trp_cast(is_mode(modes, MEMBER), TRP_I64),
              set = trp_scan(TRP_OP_ADD, has_set);
    trp_value end = trp_take(ends, 0, set), first = trp_take(ends, 0, subtract(set, has_set));
    trp_sym most = trp_only_sym(trp_reduce(TRP_OP_REDUCE_MAX, subtract(end, first), axis_bit(0)));
    trp_value places =
        add(trp_append_axes(first, 1), trp_iota(args->graph, trp_sym_max(most, TRP_SYM(1))));
    return trp_take(values, 0, minimum(places, trp_append_axes(end, 1)));
}

static trp_value branches(const trp_node_args *args, const char *numbers, const char *leaf_flags)
{
    trp_value next = ints_attr(args, numbers);
    return trp_select(trp_cast(ints_attr(args, leaf_flags), TRP_BOOL),
                      subtract(number(next, -1), next), next);
}

static trp_value aggregated(const trp_node_args *args, trp_value leaves, trp_dtype dtype)
{
    static const trp_scalar_op combines[] = {TRP_OP_ADD, TRP_OP_ADD, TRP_OP_MIN, TRP_OP_MAX};
    int64_t how = trp_attr_int(args, "aggregate_function", 1);
    if (how < 0 || how >= (int64_t)TRP_COUNTOF(combines))
        TRP_REJECT(args, "aggregate_function must be from 0 to 3, not %" PRId64, how);
    trp_value weights = trp_take(tensor_attr(args, "leaf_weights", dtype), 0, leaves);
    trp_value targets = trp_take(ints_attr(args, "leaf_targetids"), 0, leaves);
    trp_value y = trp_filled_like(weights, 1, TRP_SYM(trp_attr_count(args, "n_targets", 0)),
                                  number(weights, 0));
    /* A target starts from one of its leaves, or stays 0 if it has none. */
    if (combines[how] != TRP_OP_ADD)
        y = trp_put_along(TRP_OP_STORE, y, 1, targets, weights);
    y = trp_put_along(combines[how], y, 1, targets, weights);
    return how == 0 ? divide(y, sym_number(y, leaves->dims[1])) : y;
}

static void tree_ensemble(const trp_node_args *args)
{
    enum {
        NONE,
        SOFTMAX,
        LOGISTIC
    };
    int64_t transform = trp_attr_int(args, "post_transform", NONE);
    if (transform < NONE || transform > LOGISTIC)
        TRP_REFUSE(args, "post_transform %" PRId64 " is not supported", transform);
    trp_value rows = trp_expect_rank(args, 0, 2, 2),
              modes = tensor_attr(args, "nodes_modes", TRP_I32);
    const char *missing = "nodes_missing_value_tracks_true";
    forest trees = {rows,
                    ints_attr(args, "nodes_featureids"),
                    modes,
                    tensor_attr(args, "nodes_splits", rows->dtype),
                    trp_cast(trp_has_attr(args, missing) ? ints_attr(args, missing)
                                                         : expand_like(number(modes, 0), modes),
                             TRP_BOOL),
                    {branches(args, "nodes_falsenodeids", "nodes_falseleafs"),
                     branches(args, "nodes_truenodeids", "nodes_trueleafs")},
                    trp_has_attr(args, "membership_values") ? member_sets(args, modes, rows->dtype)
                                                            : NULL};
    trp_value roots = ints_attr(args, "tree_roots"), ends;
    roots = trp_expand(roots, TRP_DIMS(rows->dims[0], roots->dims[0]));
    trp_loop(args->graph,
             &(trp_loop_spec){trp_from_sym(args->graph, modes->dims[0]),
                              trp_integer(args->graph, TRP_BOOL, 1), &roots, 1, 0, descend, &trees},
             &ends);
    TRP_REQUIRE(args->graph,
                trp_sym_not(trp_only_sym(trp_any(at_most(number(ends, 0), ends), axis_span(0, 2)))),
                "a tree has a cycle");
    trp_value y = aggregated(args, subtract(number(ends, -1), ends), rows->dtype);
    args->out[0] = transform == SOFTMAX    ? trp_softmax(y, axis_bit(1))
                   : transform == LOGISTIC ? trp_unary(TRP_OP_SIGMOID, y)
                                           : y;
}

static const trp_op_def rows[] = {
    {"ArrayFeatureExtractor", 1, 2, 2, 1, TRP_NUMBERS, array_feature_extractor, ML},
    {"Binarizer", 1, 1, 1, 1, TRP_NUMBERS, binarizer, ML},
    {"TfIdfVectorizer", 9, 1, 1, 1, TRP_INDICES, tf_idf_vectorizer,
     .limits = "It compares every n-gram with every position."},
    {"TreeEnsemble", 5, 1, 1, 1, TRP_FLOATS, tree_ensemble, TRP_IN_F32,
     .limits = "No SOFTMAX_ZERO or PROBIT.", ML},
};
TRP_FAMILY(trp_classical_ops, "Classical machine learning", rows);
