#include "ops/tabular.h"

/* As in ONNX Runtime. */
#define LARGEST_ZERO_SCORE 1e-7

trp_value trp_real_list(const trp_node_args *args, trp_reals list, trp_dtype dtype)
{
    const int64_t count = (int64_t)list.count;
    return trp_cast(
        trp_constant(args->graph, TRP_F64, 1, &count, count ? list.items : &(double){0}), dtype);
}

trp_value trp_int_list(const trp_node_args *args, trp_ints list)
{
    const int64_t count = (int64_t)list.count;
    return trp_constant(args->graph, TRP_I64, 1, &count, count ? list.items : &count);
}

trp_value trp_feature_rows(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 1, 2);
    return x->rank == 1 ? trp_insert_axis(x, 0) : x;
}

trp_reals trp_attr_elements(const trp_node_args *args, const char *name)
{
    const trp_attribute *given = trp_attr(args, name, TRP_ATTRIBUTE_TENSOR);
    if (!given)
        return (trp_reals){0};
    return trp_constant_elements(trp_from_literal(args->graph, given->tensor));
}

trp_value trp_count_below(trp_value sorted, trp_value x)
{
    trp_value count = expand_like(trp_integer(x->graph, TRP_I64, 0), x);
    /* The answer is from `count` to `count + left`. */
    for (int64_t left = sorted->dims[0].value; left > 0; left /= 2) {
        const int64_t step = left - left / 2;
        trp_value is_below = less(trp_take(sorted, 0, plus(count, (double)(step - 1))), x);
        count = trp_select(is_below, plus(count, (double)step), count);
    }
    return count;
}

trp_score_transform trp_attr_transform(const trp_node_args *args)
{
    return TRP_CHOICE(args, "post_transform", "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO",
                      "PROBIT");
}

/* Scores of zero stay out of the sum. */
static trp_value softmax_of_nonzero(trp_value x)
{
    trp_value counts = less(number(x, LARGEST_ZERO_SCORE), trp_unary(TRP_OP_ABS, x));
    trp_value shares = trp_softmax(trp_select(counts, x, number(x, -INFINITY)), axis_bit(1));
    return trp_select(either(counts, trp_unary(TRP_OP_NOT, equal(x, x))), shares, number(x, 0));
}

/* Winitzki's approximation of the inverse of erf, with which ONNX's reference defines PROBIT. */
static trp_value probit(trp_value p)
{
    const double a = 0.147;
    trp_value x = plus(times(p, 2), -1);
    trp_value logarithm = trp_unary(TRP_OP_LOG1P, times(square(x), -1));
    trp_value v = plus(times(logarithm, 0.5), 2 / (M_PI * a));
    trp_value root = trp_unary(TRP_OP_SQRT, subtract(square(v), times(logarithm, 1 / a)));
    trp_value size = trp_unary(TRP_OP_SQRT, times(subtract(root, v), 2));
    return trp_select(less(x, number(x, 0)), times(size, -1), size);
}

trp_value trp_transform_scores(trp_score_transform transform, trp_value scores)
{
    switch (transform) {
    case TRP_SCORES_SOFTMAX:
        return trp_softmax(scores, axis_bit(1));
    case TRP_SCORES_LOGISTIC:
        return trp_unary(TRP_OP_SIGMOID, scores);
    case TRP_SCORES_SOFTMAX_ZERO:
        return softmax_of_nonzero(scores);
    case TRP_SCORES_PROBIT:
        return trp_cast(probit(trp_cast(scores, TRP_F64)), scores->dtype);
    default:
        return scores;
    }
}

trp_value trp_both_classes(trp_value scores, double total)
{
    return trp_join(subtract(number(scores, total), scores), scores, 1);
}

trp_ints trp_attr_labels(const trp_node_args *args, const char *name)
{
    const trp_texts texts = trp_attr_texts(args, "classlabels_strings");
    trp_ints labels = texts.count ? trp_text_numbers(args, texts) : trp_attr_ints(args, name);
    if (labels.count == 0)
        TRP_REJECT(args, "attribute '%s' is missing", name);
    return labels;
}

static trp_value best_number(const trp_node_args *args, trp_ints labels, trp_value scores)
{
    if (labels.count == 2)
        return trp_select(less(pick(scores, 1, 0), pick(scores, 1, 1)),
                          trp_integer(args->graph, TRP_I64, labels.items[1]),
                          trp_integer(args->graph, TRP_I64, labels.items[0]));
    trp_value best = trp_remove_axis(trp_position_of(TRP_OP_REDUCE_MAX, scores, 1, false), 1);
    for (size_t i = 0; i < labels.count; i++)
        if (labels.items[i] != (int64_t)i)
            return trp_take(trp_int_list(args, labels), 0, best);
    return best;
}

trp_value trp_best_label(const trp_node_args *args, trp_ints labels, trp_value scores)
{
    trp_value best = best_number(args, labels, scores);
    return trp_attr_texts(args, "classlabels_strings").count ? trp_numbered_strings(best) : best;
}
