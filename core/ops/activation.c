#include "ops/formulas.h"

const trp_activation_def trp_activations[TRP_ACTIVATION_COUNT] = {
    [TRP_AFFINE] = {"Affine", 2, 1, 0},
    [TRP_CELU] = {"Celu", 1, 1},
    [TRP_ELU] = {"Elu", 1, 1},
    [TRP_HARD_SIGMOID] = {"HardSigmoid", 2, 0.2, 0.5},
    [TRP_HARD_SWISH] = {"HardSwish"},
    [TRP_LEAKY_RELU] = {"LeakyRelu", 1, 0.01},
    [TRP_MISH] = {"Mish"},
    [TRP_RELU] = {"Relu"},
    [TRP_SCALED_TANH] = {"ScaledTanh", 2, 1, 1},
    [TRP_SIGMOID] = {"Sigmoid"},
    [TRP_SOFTPLUS] = {"Softplus"},
    [TRP_SOFTSIGN] = {"Softsign"},
    [TRP_SWISH] = {"Swish", 1, 1},
    [TRP_TANH] = {"Tanh"},
    [TRP_THRESHOLDED_RELU] = {"ThresholdedRelu", 1, 1},
};

static trp_value if_negative(trp_value x, trp_value replacement)
{
    return trp_select(less(x, number(x, 0)), replacement, x);
}

static trp_value exp_minus_one(trp_value x)
{
    return plus(trp_unary(TRP_OP_EXP, x), -1);
}

static trp_value hard_sigmoid(trp_value x, double alpha, double beta)
{
    return clamp(plus(times(x, alpha), beta), number(x, 0), number(x, 1));
}

/* In this form nothing overflows. */
static trp_value softplus(trp_value x)
{
    trp_value small = trp_unary(TRP_OP_EXP, trp_unary(TRP_OP_NEG, trp_unary(TRP_OP_ABS, x)));
    return add(maximum(x, number(x, 0)), trp_unary(TRP_OP_LOG1P, small));
}

trp_value trp_activate(trp_activation_kind kind, trp_value x, double alpha, double beta)
{
    switch (kind) {
    case TRP_CELU:
        return if_negative(x, times(exp_minus_one(divide(x, number(x, alpha))), alpha));
    case TRP_ELU:
        return if_negative(x, times(exp_minus_one(x), alpha));
    case TRP_HARD_SIGMOID:
        return hard_sigmoid(x, alpha, beta);
    case TRP_HARD_SWISH:
        return multiply(x, hard_sigmoid(x, 1.0 / 6, 0.5));
    case TRP_LEAKY_RELU:
        return if_negative(x, times(x, alpha));
    case TRP_MISH:
        return multiply(x, trp_unary(TRP_OP_TANH, softplus(x)));
    case TRP_RELU:
        return maximum(x, number(x, 0));
    case TRP_SCALED_TANH:
        return times(trp_unary(TRP_OP_TANH, times(x, beta)), alpha);
    case TRP_SIGMOID:
        return trp_unary(TRP_OP_SIGMOID, x);
    case TRP_SOFTPLUS:
        return softplus(x);
    case TRP_SOFTSIGN:
        return divide(x, plus(trp_unary(TRP_OP_ABS, x), 1));
    case TRP_SWISH:
        return multiply(x, trp_unary(TRP_OP_SIGMOID, times(x, alpha)));
    case TRP_TANH:
        return trp_unary(TRP_OP_TANH, x);
    case TRP_THRESHOLDED_RELU:
        return zero_unless(less(number(x, alpha), x), x);
    default:
        return plus(times(x, alpha), beta);
    }
}

static void activate(const trp_node_args *args)
{
    const trp_activation_def *def = &trp_activations[args->def->variant];
    args->out[0] =
        trp_activate((trp_activation_kind)args->def->variant, trp_in(args, 0),
                     def->parameter_count > 0 ? trp_attr_real(args, "alpha", def->alpha) : 0,
                     def->parameter_count > 1 ? trp_attr_real(args, "beta", def->beta) : 0);
}

static void gelu(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    if (TRP_CHOICE(args, "approximate", "none", "tanh")) {
        /* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel when u is very negative. */
        double slope = 2 * sqrt(2 / M_PI);
        trp_value twice_u = multiply(x, plus(times(square(x), 0.044715 * slope), slope));
        args->out[0] = multiply(x, trp_unary(TRP_OP_SIGMOID, twice_u));
    } else {
        args->out[0] = multiply(times(x, 0.5), plus(trp_unary(TRP_OP_ERF, times(x, M_SQRT1_2)), 1));
    }
}

/* SwiGLU, or else GeGLU. */
static void gated(const trp_node_args *args)
{
    (args->def->variant == TRP_SWISH ? activate : gelu)(args);
    trp_value gate = args->out[0];
    args->out[0] = multiply(gate, trp_expect_dims(args, 1, gate->rank, gate->dims));
}

static void prelu(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0), slope = trp_in(args, 1);
    /* Before opset 7 there was one slope for each channel. */
    if (args->op.opset < 7 && slope->rank == 1)
        slope = trp_append_axes(slope, x->rank - 2);
    args->out[0] = if_negative(x, multiply(x, slope));
}

static void selu(const trp_node_args *args)
{
    bool rounded = args->op.opset < 6;
    double alpha = trp_attr_real(args, "alpha", rounded ? 1.6732 : 1.6732632423543772);
    double gamma = trp_attr_real(args, "gamma", rounded ? 1.0507 : 1.0507009873554805);
    args->out[0] = times(trp_activate(TRP_ELU, trp_in(args, 0), alpha, 0), gamma);
}

static void shrink(const trp_node_args *args)
{
    trp_value x = as_real(trp_in(args, 0));
    double bias = trp_attr_real(args, "bias", 0), threshold = trp_attr_real(args, "lambd", 0.5);
    trp_value y = trp_select(less(x, number(x, -threshold)), plus(x, bias),
                             zero_unless(less(number(x, threshold), x), plus(x, -bias)));
    args->out[0] = trp_cast(y, trp_in(args, 0)->dtype);
}

/* Before opset 13, these worked on all the axes from `axis` onwards as if they were one. */
static uint32_t softmax_axes(const trp_node_args *args)
{
    int rank = trp_in(args, 0)->rank;
    if (args->op.opset >= 13)
        return axis_bit(trp_attr_axis(args, -1, rank));
    return axis_span(trp_attr_axis(args, 1, rank), rank);
}

static void softmax(const trp_node_args *args)
{
    args->out[0] = trp_softmax(trp_in(args, 0), softmax_axes(args));
}

static void log_softmax(const trp_node_args *args)
{
    args->out[0] = trp_log_softmax(trp_in(args, 0), softmax_axes(args));
}

static void hardmax(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    uint32_t axes = softmax_axes(args);
    int axis = __builtin_ctz(axes);
    trp_value flat = trp_merge_axes(x, axis, axis + __builtin_popcount(axes));
    trp_value chosen =
        equal(trp_position_of(TRP_OP_REDUCE_MAX, flat, axis, false),
              trp_positions(args->graph, TRP_I64, flat->dims[axis], flat->rank - 1 - axis));
    args->out[0] = trp_reshape(trp_cast(chosen, x->dtype), x->rank, x->dims);
}

static const trp_op_def rows[] = {
    {"Celu", 12, 1, 1, 1, TRP_FLOATS, activate, TRP_IN_F32, TRP_CELU},
    {"Elu", 1, 1, 1, 1, TRP_FLOATS, activate, TRP_IN_F32, TRP_ELU},
    {"GeGLU", 29, 2, 2, 1, TRP_FLOATS, gated, TRP_IN_F32},
    {"Gelu", 20, 1, 1, 1, TRP_FLOATS, gelu, TRP_IN_F32},
    {"HardSigmoid", 1, 1, 1, 1, TRP_FLOATS, activate, TRP_IN_F32, TRP_HARD_SIGMOID},
    {"HardSwish", 14, 1, 1, 1, TRP_FLOATS, activate, TRP_IN_F32, TRP_HARD_SWISH},
    {"Hardmax", 1, 1, 1, 1, TRP_FLOATS, hardmax},
    {"LeakyRelu", 1, 1, 1, 1, TRP_FLOATS, activate, TRP_IN_F32, TRP_LEAKY_RELU},
    {"LogSoftmax", 1, 1, 1, 1, TRP_FLOATS, log_softmax, TRP_IN_F32},
    {"Mish", 18, 1, 1, 1, TRP_FLOATS, activate, TRP_IN_F32, TRP_MISH},
    {"PRelu", 1, 2, 2, 1, TRP_NUMBERS, prelu},
    {"Relu", 1, 1, 1, 1, TRP_NUMBERS, activate, 0, TRP_RELU},
    {"Selu", 1, 1, 1, 1, TRP_FLOATS, selu, TRP_IN_F32},
    {"Shrink", 9, 1, 1, 1, TRP_NUMBERS, shrink, TRP_IN_F32},
    {"Sigmoid", 1, 1, 1, 1, TRP_FLOATS, activate, 0, TRP_SIGMOID},
    {"Softmax", 1, 1, 1, 1, TRP_FLOATS, softmax, TRP_IN_F32},
    {"Softplus", 1, 1, 1, 1, TRP_FLOATS, activate, TRP_IN_F32, TRP_SOFTPLUS},
    {"Softsign", 1, 1, 1, 1, TRP_FLOATS, activate, TRP_IN_F32, TRP_SOFTSIGN},
    {"SwiGLU", 28, 2, 2, 1, TRP_FLOATS, gated, TRP_IN_F32, TRP_SWISH},
    {"Swish", 24, 1, 1, 1, TRP_FLOATS, activate, TRP_IN_F32, TRP_SWISH},
    {"Tanh", 1, 1, 1, 1, TRP_FLOATS, activate, 0, TRP_TANH},
    {"ThresholdedRelu", 10, 1, 1, 1, TRP_FLOATS, activate, TRP_IN_F32, TRP_THRESHOLDED_RELU},
};
TRP_FAMILY(trp_activation_ops, "Activations", rows);
