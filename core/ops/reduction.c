/* Reductions, running totals and losses. */
#include "ops/formulas.h"

/* A row's variant is one of these, or else a primitive reduction. */
enum {
    L1 = TRP_OP_COUNT,
    L2,
    LOG_SUM,
    LOG_SUM_EXP,
    MEAN,
    SUM_SQUARE
};

static trp_value log_sum_exp(trp_value x, uint32_t axes)
{
    /* Subtracting an infinite peak would give NaN. */
    trp_value peak = trp_reduce(TRP_OP_REDUCE_MAX, x, axes);
    peak = zero_unless(less(trp_unary(TRP_OP_ABS, peak), number(x, INFINITY)), peak);
    trp_value total = sum(trp_unary(TRP_OP_EXP, subtract(x, peak)), axes);
    return add(trp_unary(TRP_OP_LOG, total), peak);
}

static trp_value reduce_by(int kind, trp_value x, uint32_t axes)
{
    switch (kind) {
    case L1:
        return sum(trp_unary(TRP_OP_ABS, x), axes);
    case L2:
        return trp_unary(TRP_OP_SQRT, sum(square(as_real(x)), axes));
    case LOG_SUM:
        return trp_unary(TRP_OP_LOG, sum(as_real(x), axes));
    case LOG_SUM_EXP:
        return log_sum_exp(as_real(x), axes);
    case MEAN:
        return trp_mean(x, axes);
    case SUM_SQUARE:
        return sum(square(x), axes);
    default:
        return trp_reduce((trp_scalar_op)kind, x, axes);
    }
}

static trp_value keep_or_drop(const trp_node_args *args, trp_value reduced, uint32_t axes)
{
    return trp_attr_flag(args, "keepdims", true) ? reduced : trp_remove_axes(reduced, axes);
}

static void reduce(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_ints given = trp_argument_ints(args, "axes", 1);
    uint32_t axes = 0;
    for (size_t i = 0; i < given.count; i++)
        axes |= axis_bit(trp_axis(args, given.items[i], x->rank));
    if (!trp_attr_flag(args, "noop_with_empty_axes", false) && !axes)
        axes = axis_span(0, x->rank);
    trp_value y =
        reduce_by(args->def->variant, x->dtype == TRP_BOOL ? trp_cast(x, TRP_U8) : x, axes);
    args->out[0] = keep_or_drop(args, trp_cast(y, x->dtype), axes);
}

static void arg_extreme(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    int axis = trp_attr_axis(args, 0, x->rank);
    TRP_REQUIRE(args->graph, trp_sym_less(TRP_SYM(0), x->dims[axis]), "the axis is empty");
    trp_value found = trp_position_of((trp_scalar_op)args->def->variant, x, axis,
                                      trp_attr_flag(args, "select_last_index", false));
    args->out[0] = keep_or_drop(args, found, axis_bit(axis));
}

static void cumulate(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_scalar_op combine = (trp_scalar_op)args->def->variant;
    int axis = trp_axis(args, trp_pin(args->graph, trp_sym_input(args, 1)), x->rank);
    int last = x->rank - 1;
    bool reverse = trp_attr_flag(args, "reverse", false);
    trp_value y = trp_move_axis(reverse ? trp_reverse(x, axis) : x, axis, last);
    if (trp_attr_flag(args, "exclusive", false)) {
        y = trp_pad_axis(y, last, TRP_SYM(1), TRP_SYM(0), number(x, combine == TRP_OP_MUL));
        y = part(y, last, TRP_SYM(0), x->dims[axis]);
    }
    y = trp_move_axis(trp_scan(combine, y), last, axis);
    args->out[0] = reverse ? trp_reverse(y, axis) : y;
}

/* `scores` are log-probabilities [batch, class, ...]; inputs 1 and 2 are labels and weights. */
static trp_value likelihood_loss(const trp_node_args *args, trp_value scores)
{
    enum {
        AVERAGE,
        TOTAL,
        EACH
    } reduction = TRP_CHOICE(args, "reduction", "mean", "sum", "none");
    trp_value labels = trp_cast(trp_expect_type(args, 1, TRP_INDICES), TRP_I64);
    trp_expect_dims(args, 1, scores->rank - 1, trp_move_axis(scores, 1, scores->rank - 1)->dims);
    trp_value counted = trp_integer(args->graph, TRP_BOOL, 1);
    if (trp_has_attr(args, "ignore_index")) {
        trp_value ignored =
            trp_integer(args->graph, TRP_I64, trp_required_int(args, "ignore_index"));
        counted = trp_unary(TRP_OP_NOT, equal(labels, ignored));
        labels = zero_unless(counted, labels);
    }
    trp_value weights = trp_in(args, 2)
                            ? trp_take(TRP_EXPECT_DIMS(args, 2, scores->dims[1]), 0, labels)
                            : expand_like(number(scores, 1), labels);
    trp_value picked = trp_remove_axis(trp_take_along(scores, 1, trp_insert_axis(labels, 1)), 1);
    trp_value losses = zero_unless(counted, multiply(trp_unary(TRP_OP_NEG, picked), weights));
    if (reduction == EACH)
        return losses;
    uint32_t all = axis_span(0, labels->rank);
    trp_value total = sum(losses, all);
    return trp_as_scalar(
        reduction == TOTAL ? total : divide(total, sum(zero_unless(counted, weights), all)));
}

static void negative_log_likelihood(const trp_node_args *args)
{
    args->out[0] = likelihood_loss(args, trp_expect_rank(args, 0, 2, TRP_MAX_RANK));
}

static void softmax_cross_entropy(const trp_node_args *args)
{
    args->out[1] = trp_log_softmax(trp_expect_rank(args, 0, 2, TRP_MAX_RANK), axis_bit(1));
    args->out[0] = likelihood_loss(args, args->out[1]);
}

/* Each trip doubles the span that an element has summed. */
static void double_spans(void *context, trp_value trip, const trp_value *carried,
                         trp_value *results)
{
    const int axis = *(const int *)context;
    trp_value y = carried[0], span = trp_binary(TRP_OP_SHIFT_LEFT, number(trip, 1), trip);
    trp_value from = subtract(trp_iota(y->graph, y->dims[axis]), span);
    trp_value earlier = trp_take(y, axis, maximum(from, number(from, 0)));
    trp_value high = maximum(y, earlier), low = minimum(y, earlier);
    /* Equal infinities have no difference. */
    trp_value gap = trp_select(equal(high, low), number(y, 0), subtract(low, high));
    trp_value total = add(high, trp_unary(TRP_OP_LOG1P, trp_unary(TRP_OP_EXP, gap)));
    results[0] = less(times(span, 2), sym_number(span, y->dims[axis]));
    results[1] =
        trp_select(trp_append_axes(less(from, number(from, 0)), y->rank - 1 - axis), y, total);
}

static void log_cum_sum_exp(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    int axis = trp_attr_axis(args, 0, x->rank);
    const trp_loop_spec spec = {NULL, trp_integer(args->graph, TRP_BOOL, 1), &x, 1, 0, double_spans,
                                &axis};
    trp_loop(args->graph, &spec, args->out);
}

static const trp_op_def rows[] = {
    {"ArgMax", 1, 1, 1, 1, TRP_NUMBERS, arg_extreme, 0, TRP_OP_REDUCE_MAX},
    {"ArgMin", 1, 1, 1, 1, TRP_NUMBERS, arg_extreme, 0, TRP_OP_REDUCE_MIN},
    {"CumProd", 26, 2, 2, 1, TRP_NUMBERS, cumulate, TRP_IN_F32, TRP_OP_MUL},
    {"CumSum", 11, 2, 2, 1, TRP_NUMBERS, cumulate, TRP_IN_F32, TRP_OP_ADD},
    {"NegativeLogLikelihoodLoss", 12, 2, 3, 1, TRP_FLOATS, negative_log_likelihood, TRP_IN_F32},
    {"LogCumSumExp", 29, 1, 1, 1, TRP_FLOATS, log_cum_sum_exp, TRP_IN_F32},
    {"ReduceL1", 1, 1, 2, 1, TRP_NUMBERS, reduce, TRP_IN_F32, L1},
    {"ReduceL2", 1, 1, 2, 1, TRP_NUMBERS, reduce, TRP_IN_F32, L2},
    {"ReduceLogSum", 1, 1, 2, 1, TRP_NUMBERS, reduce, TRP_IN_F32, LOG_SUM},
    {"ReduceLogSumExp", 1, 1, 2, 1, TRP_NUMBERS, reduce, TRP_IN_F32, LOG_SUM_EXP},
    {"ReduceMax", 1, 1, 2, 1, TRP_ALL_TYPES, reduce, 0, TRP_OP_REDUCE_MAX},
    {"ReduceMean", 1, 1, 2, 1, TRP_NUMBERS, reduce, TRP_IN_F32, MEAN},
    {"ReduceMin", 1, 1, 2, 1, TRP_ALL_TYPES, reduce, 0, TRP_OP_REDUCE_MIN},
    {"ReduceProd", 1, 1, 2, 1, TRP_NUMBERS, reduce, TRP_IN_F32, TRP_OP_REDUCE_PRODUCT},
    {"ReduceSum", 1, 1, 2, 1, TRP_NUMBERS, reduce, TRP_IN_F32, TRP_OP_REDUCE_SUM},
    {"ReduceSumSquare", 1, 1, 2, 1, TRP_NUMBERS, reduce, TRP_IN_F32, SUM_SQUARE},
    {"SoftmaxCrossEntropyLoss", 12, 2, 3, 2, TRP_FLOATS, softmax_cross_entropy, TRP_IN_F32},
};
TRP_FAMILY(trp_reduction_ops, "Reductions and losses", rows);
