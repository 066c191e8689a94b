#include "ops/scope.h"
#include "ops/window.h"

#include <string.h>

typedef struct moments {
    trp_value mean, centered, variance;
} moments;

/* Two passes: the mean of squares less the squared mean loses everything for a large mean. */
static moments moments_of(trp_value x, uint32_t axes)
{
    trp_value mean = trp_mean(x, axes), centered = subtract(x, mean);
    return (moments){mean, centered, trp_mean(square(centered), axes)};
}

static trp_value inverse_deviation(const trp_node_args *args, trp_value variance)
{
    return reciprocal(trp_unary(TRP_OP_SQRT, plus(variance, trp_attr_real(args, "epsilon", 1e-5))));
}

static trp_value standardize(const trp_node_args *args, trp_value x, uint32_t axes)
{
    moments of = moments_of(x, axes);
    return multiply(of.centered, inverse_deviation(args, of.variance));
}

/* An input with one value for each index along x's axis 1, ready to broadcast with x. */
static trp_value per_channel(const trp_node_args *args, size_t index, trp_value x)
{
    return trp_append_axes(trp_cast(TRP_EXPECT_DIMS(args, index, x->dims[1]), x->dtype),
                           x->rank - 2);
}

static trp_value scale_and_shift(const trp_node_args *args, trp_value x)
{
    return add(multiply(x, per_channel(args, 1, x)), per_channel(args, 2, x));
}

static trp_value running_average(const trp_node_args *args, size_t index, trp_value current)
{
    double momentum = trp_attr_real(args, "momentum", 0.9);
    trp_value past = TRP_EXPECT_DIMS(args, index, current->dims[1]);
    return add(times(past, momentum), times(trp_cast(flatten(current), past->dtype), 1 - momentum));
}

/* x * factor + shift for the node's input x, with the factor in the weights of the convolution that
 * makes x; NULL if that is impossible or would cost anything in a run. */
static trp_value fold_into_conv(const trp_node_args *args, trp_value factor, trp_value shift)
{
    const trp_node_args *conv = trp_private_producer(args, 0);
    if (!conv || strcmp(conv->def->name, "Conv") != 0 || trp_in(conv, 1)->dtype != factor->dtype ||
        !trp_is_constant(trp_in(conv, 1)) || !trp_is_constant(factor))
        return NULL;
    trp_value finite = less(trp_unary(TRP_OP_ABS, factor), number(factor, INFINITY));
    trp_value harmful = trp_any(trp_unary(TRP_OP_NOT, finite), axis_span(0, factor->rank));
    if (!trp_sym_is(trp_only_sym(harmful), 0))
        return NULL;
    if (trp_in(conv, 2))
        shift = add(shift, multiply(trp_append_axes(trp_in(conv, 2), factor->rank - 1), factor));
    trp_graph_set_origin(args->graph, conv->node);
    trp_value y =
        trp_convolve(conv, trp_in(conv, 0), multiply(trp_in(conv, 1), trp_insert_axis(factor, 1)));
    trp_graph_set_origin(args->graph, args->node);
    return add(y, shift);
}

/* Before opset 14, naming more than one output asks for it, whether or not they are read. */
static bool is_training(const trp_node_args *args)
{
    for (size_t i = 1; args->op.opset < 14 && i < args->op.output_count; i++)
        if (trp_wants(args, i))
            return !trp_attr_flag(args, "is_test", false);
    return trp_attr_flag(args, "training_mode", false);
}

static void batch_normalization(const trp_node_args *args)
{
    trp_value given = trp_expect_rank(args, 0, 1, TRP_MAX_RANK);
    trp_value x = given->rank == 1 ? trp_insert_axis(given, 1) : given;
    trp_value parameters[5];
    bool spatial = trp_attr_flag(args, "spatial", true);
    for (size_t i = 1; i < 5; i++)
        parameters[i] =
            spatial ? per_channel(args, i, x) : trp_expect_dims(args, i, x->rank - 1, x->dims + 1);
    trp_value mean = parameters[3], variance = parameters[4];
    if (is_training(args)) {
        if (!spatial)
            TRP_REFUSE(args, "training mode is not supported unless 'spatial' is 1");
        moments of = moments_of(x, axis_span(0, x->rank) & ~axis_bit(1));
        mean = of.mean;
        variance = of.variance;
        args->out[1] = running_average(args, 3, mean);
        args->out[2] = running_average(args, 4, variance);
    }
    trp_value factor = multiply(parameters[1], inverse_deviation(args, variance));
    trp_value shift = subtract(parameters[2], multiply(mean, factor));
    trp_value y = spatial ? fold_into_conv(args, factor, shift) : NULL;
    if (!y)
        y = add(multiply(subtract(x, mean), factor), parameters[2]);
    args->out[0] = given->rank == 1 ? trp_remove_axis(y, 1) : y;
}

static void instance_normalization(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 2, TRP_MAX_RANK);
    args->out[0] = scale_and_shift(args, standardize(args, x, axis_span(2, x->rank)));
}

static void group_normalization(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 2, TRP_MAX_RANK);
    trp_sym groups = TRP_SYM(trp_attr_count(args, "num_groups", 0));
    trp_sym members = trp_exact_quotient(args->graph, x->dims[1], groups);
    trp_value y = trp_split_axis(x, 1, groups, members);
    y = standardize(args, y, axis_span(2, y->rank));
    if (args->op.opset < 21)
        y = scale_and_shift(args, y);
    else
        y = add(multiply(y, trp_split_axis(per_channel(args, 1, x), 0, groups, members)),
                trp_split_axis(per_channel(args, 2, x), 0, groups, members));
    args->out[0] = trp_reshape(y, x->rank, x->dims);
}

static uint32_t trailing_axes(const trp_node_args *args)
{
    int rank = trp_in(args, 0)->rank;
    return axis_span(trp_attr_axis(args, -1, rank), rank);
}

static void layer_normalization(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    moments of = moments_of(widen(x), trailing_axes(args));
    trp_value inverse = inverse_deviation(args, of.variance);
    trp_value y = multiply(multiply(of.centered, inverse), expand_like(widen(trp_in(args, 1)), x));
    if (trp_in(args, 2))
        y = add(y, expand_like(widen(trp_in(args, 2)), x));
    args->out[0] = trp_cast(y, x->dtype);
    trp_dtype stash = trp_attr_dtype(args, "stash_type", TRP_F32);
    args->out[1] = trp_wants(args, 1) ? trp_cast(of.mean, stash) : NULL;
    args->out[2] = trp_wants(args, 2) ? trp_cast(inverse, stash) : NULL;
}

static void rms_normalization(const trp_node_args *args)
{
    trp_value x = widen(trp_in(args, 0)), scale = trp_in(args, 1);
    trp_value y = multiply(x, inverse_deviation(args, trp_mean(square(x), trailing_axes(args))));
    args->out[0] = trp_cast(multiply(y, expand_like(trp_cast(scale, x->dtype), x)), scale->dtype);
}

static void mean_variance_normalization(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_ints axes = trp_attr_ints(args, "axes");
    const trp_ints usual = {(int64_t[]){0, 2, 3}, 3}, all = {0};
    moments of = moments_of(x, trp_axis_set(args,
                                            !axes.items  ? usual
                                            : axes.count ? axes
                                                         : all,
                                            x->rank));
    args->out[0] = divide(of.centered, plus(trp_unary(TRP_OP_SQRT, of.variance),
                                            trp_attr_real(args, "epsilon", 1e-9)));
}

static void lp_normalization(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    uint32_t axis = axis_bit(trp_attr_axis(args, -1, x->rank));
    int64_t p = trp_attr_int(args, "p", 2);
    if (p != 1 && p != 2)
        TRP_REJECT(args, "p must be 1 or 2, not %" PRId64, p);
    trp_value norm =
        p == 1 ? sum(trp_unary(TRP_OP_ABS, x), axis) : trp_unary(TRP_OP_SQRT, sum(square(x), axis));
    args->out[0] = trp_select(equal(norm, number(x, 0)), norm, divide(x, norm));
}

static void local_response_normalization(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 2, TRP_MAX_RANK);
    int64_t size = trp_attr_count(args, "size", 0);
    trp_value padded =
        trp_pad_axis(square(x), 1, TRP_SYM((size - 1) / 2), TRP_SYM(size / 2), number(x, 0));
    trp_value near = trp_windows(padded, 1, x->dims[1], TRP_SYM(1), TRP_SYM(size), TRP_SYM(1));
    trp_value energy = trp_remove_axis(sum(near, axis_bit(2)), 2);
    trp_value base = plus(times(energy, trp_attr_real(args, "alpha", 1e-4) / (double)size),
                          trp_attr_real(args, "bias", 1));
    args->out[0] = multiply(x, trp_power(base, -trp_attr_real(args, "beta", 0.75)));
}

static const trp_op_def rows[] = {
    {"BatchNormalization", 1, 5, 5, 5, TRP_FLOATS, batch_normalization, TRP_IN_F32,
     .limits = "In training mode, no saved mean or variance, and `spatial` must be 1.",
     .ignored = "is_test momentum"},
    {"GroupNormalization", 18, 3, 3, 1, TRP_FLOATS, group_normalization, TRP_IN_F32,
     .ignored = "stash_type"},
    {"InstanceNormalization", 1, 3, 3, 1, TRP_FLOATS, instance_normalization, TRP_IN_F32},
    {"LRN", 1, 1, 1, 1, TRP_FLOATS, local_response_normalization, TRP_IN_F32},
    {"LayerNormalization", 1, 2, 3, 3, TRP_FLOATS, layer_normalization},
    {"LpNormalization", 1, 1, 1, 1, TRP_FLOATS, lp_normalization, TRP_IN_F32},
    {"MeanVarianceNormalization", 9, 1, 1, 1, TRP_FLOATS, mean_variance_normalization, TRP_IN_F32},
    {"RMSNormalization", 23, 2, 2, 1, TRP_FLOATS, rms_normalization, .ignored = "stash_type"},
};
TRP_FAMILY(trp_normalization_ops, "Normalization", rows);
