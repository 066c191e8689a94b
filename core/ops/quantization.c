/* Operators on quantised tensors: ONNX's, and those that ONNX Runtime's quantiser writes. */
#include "ops/compose.h"
#include "ops/integer.h"
#include "ops/scope.h"

#include <string.h>

static trp_value axis_parameter(const trp_node_args *args, size_t index)
{
    return trp_spread(args, index, trp_in(args, 0), trp_attr_int(args, "axis", 1));
}

/* Narrow scales and zero points are decoded before they are spread over their blocks. */
static void decode_parameters(const trp_node_args *args)
{
    for (size_t i = 1; i < args->op.input_count; i++)
        if (trp_in(args, i))
            args->inputs[i] = computable(trp_in(args, i));
}

/* The result of a QuantizeLinear, with this zero point in place of its own. */
static trp_value quantized(const trp_node_args *args, trp_value zero_point, trp_dtype dtype)
{
    trp_value pooled = trp_pool_of_bytes(args, zero_point, dtype);
    if (pooled)
        return pooled;
    trp_value scale = as_real(axis_parameter(args, 1));
    trp_dtype precision = trp_attr_dtype(args, "precision", scale->dtype);
    scale = trp_cast(scale, precision);
    trp_value steps = trp_product_in_steps(args, scale);
    if (!steps)
        steps = divide(trp_cast(trp_in(args, 0), precision), scale);
    steps = widen(steps);
    if (trp_dtype_is_integer(dtype))
        return trp_quantize(steps, zero_point, dtype);
    steps = zero_point ? add(steps, trp_cast(zero_point, steps->dtype)) : steps;
    return trp_to_narrow(steps, dtype, (trp_narrowing){trp_attr_flag(args, "saturate", true)});
}

static void quantize_linear(const trp_node_args *args)
{
    trp_dtype dtype =
        trp_attr_dtype(args, "output_dtype", trp_in(args, 2) ? trp_in(args, 2)->dtype : TRP_U8);
    if (trp_in(args, 2) && trp_in(args, 2)->dtype != dtype)
        TRP_REJECT(args, "output_dtype is not the zero point's type");
    if (!((TRP_INTEGERS | TRP_NARROW) >> dtype & 1))
        TRP_REFUSE(args, "cannot quantize to %s", trp_dtype_name(dtype));
    decode_parameters(args);
    args->out[0] = quantized(args, axis_parameter(args, 2), dtype);
}

static bool has_signed_zero_point(const trp_node_args *args)
{
    return trp_in(args, 2) && trp_in(args, 2)->dtype == TRP_I8 && trp_is_constant(trp_in(args, 2));
}

/* Products read u8 where it lies, but must convert i8. So that is what passes between a
 * QuantizeLinear and its DequantizeLinear, if nothing else sees it. */
static void make_input_unsigned(const trp_node_args *args)
{
    if (!has_signed_zero_point(args) || trp_is_constant(trp_in(args, 0)))
        return;
    const trp_node_args *source = trp_private_producer(args, 0);
    if (!source || source->def->lower != quantize_linear || source->out[0] != trp_in(args, 0) ||
        !has_signed_zero_point(source))
        return;
    trp_graph_set_origin(args->graph, source->node);
    args->inputs[0] = quantized(source, trp_flip_sign(axis_parameter(source, 2)), TRP_U8);
    trp_graph_set_origin(args->graph, args->node);
    args->inputs[2] = trp_flip_sign(args->inputs[2]);
}

static void dequantize_linear(const trp_node_args *args)
{
    decode_parameters(args);
    make_input_unsigned(args);
    trp_expect_type(args, 1, TRP_FLOATS);
    trp_value scale = widen(axis_parameter(args, 1));
    trp_value y = multiply(
        trp_less_zero_point(trp_in(args, 0), axis_parameter(args, 2), scale->dtype), scale);
    args->out[0] = trp_cast(y, trp_attr_dtype(args, "output_dtype", trp_in(args, 1)->dtype));
}

static void dynamic_quantize_linear(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0), zero = number(x, 0);
    uint32_t all = axis_span(0, x->rank);
    trp_value low = minimum(trp_as_scalar(trp_reduce(TRP_OP_REDUCE_MIN, x, all)), zero);
    trp_value high = maximum(trp_as_scalar(trp_reduce(TRP_OP_REDUCE_MAX, x, all)), zero);
    trp_value scale = trp_select(equal(low, high), number(x, 1),
                                 divide(subtract(high, low), number(x, UINT8_MAX)));
    trp_value zero_point = trp_quantize(divide(subtract(zero, low), scale), NULL, TRP_U8);
    args->out[0] = trp_quantize(divide(x, scale), zero_point, TRP_U8);
    args->out[1] = scale;
    args->out[2] = zero_point;
}

/* A vector that goes with the left operand of a product has one element for each row. */
static trp_value by_row(trp_value parameter, trp_value a)
{
    return parameter && parameter->rank == 1 && a->rank > 1 ? trp_insert_axis(parameter, 1)
                                                            : parameter;
}

static trp_coded coded_input(const trp_node_args *args, size_t index, trp_value zero_point)
{
    return trp_code(args, trp_expect_type(args, index, TRP_BYTES), zero_point);
}

static trp_value optional_scalar(const trp_node_args *args, size_t index)
{
    return trp_in(args, index) ? trp_scalar_input(args, index) : NULL;
}

/* The arguments are positions among the inputs; a is always first. */
static trp_value integer_matmul(const trp_node_args *args, size_t a_zero, size_t b, size_t b_zero)
{
    return trp_integer_product(args,
                               coded_input(args, 0, by_row(trp_in(args, a_zero), trp_in(args, 0))),
                               coded_input(args, b, trp_in(args, b_zero)));
}

static trp_value integer_conv(const trp_node_args *args, size_t x_zero, size_t w, size_t w_zero)
{
    return trp_integer_conv(args, coded_input(args, 0, optional_scalar(args, x_zero)),
                            coded_input(args, w, trp_spread(args, w_zero, trp_in(args, w), 0)));
}

static void matmul_integer(const trp_node_args *args)
{
    args->out[0] = integer_matmul(args, 2, 1, 3);
}

static void conv_integer(const trp_node_args *args)
{
    args->out[0] = integer_conv(args, 2, 1, 3);
}

enum {
    A,
    A_SCALE,
    A_ZERO,
    B,
    B_SCALE,
    B_ZERO,
    Y_SCALE,
    Y_ZERO,
    BIAS
};

static trp_value requantize(const trp_node_args *args, trp_value sums, trp_value a_scale,
                            trp_value b_scale)
{
    trp_expect_type(args, Y_ZERO, TRP_BYTES);
    trp_value factor =
        divide(multiply(widen(a_scale), widen(b_scale)), widen(trp_scalar_input(args, Y_SCALE)));
    return trp_quantize(multiply(trp_cast(sums, TRP_F32), factor), trp_scalar_input(args, Y_ZERO),
                        trp_in(args, Y_ZERO)->dtype);
}

static void qlinear_matmul(const trp_node_args *args)
{
    args->out[0] =
        requantize(args, integer_matmul(args, A_ZERO, B, B_ZERO),
                   by_row(trp_in(args, A_SCALE), trp_in(args, A)), trp_in(args, B_SCALE));
}

static void qlinear_conv(const trp_node_args *args)
{
    trp_value sums = trp_add_bias(args, integer_conv(args, A_ZERO, B, B_ZERO), BIAS);
    args->out[0] =
        requantize(args, sums, trp_scalar_input(args, A_SCALE), trp_spread(args, B_SCALE, sums, 1));
}

/* ---- The domain com.microsoft ---- */

static trp_value real_input(const trp_node_args *args, size_t index)
{
    return trp_cast(trp_scalar_input(args, index), TRP_F32);
}

/* Inputs `scale` and the next are the result's scale and zero point. */
static trp_value quantize_result(const trp_node_args *args, trp_value y, size_t scale,
                                 trp_dtype dtype)
{
    trp_value zero_point = optional_scalar(args, scale + 1);
    if (zero_point)
        dtype = trp_expect_type(args, scale + 1, TRP_BYTES)->dtype;
    return trp_quantize(divide(y, real_input(args, scale)), zero_point, dtype);
}

static void quantized_gemm(const trp_node_args *args)
{
    enum {
        C = B_ZERO + 1,
        RESULT_SCALE
    };
    trp_value a = trp_expect_rank(args, A, 2, 2), b = trp_expect_rank(args, B, 2, 2);
    trp_expect_type(args, B, TRP_BYTES);
    a = trp_attr_flag(args, "transA", false) ? trp_flip_matrix(a) : a;
    b = trp_attr_flag(args, "transB", false) ? trp_flip_matrix(b) : b;
    trp_value y = trp_integer_product(args, trp_code(args, a, optional_scalar(args, A_ZERO)),
                                      trp_code(args, b, trp_spread(args, B_ZERO, b, 1)));
    if (trp_in(args, C))
        y = add(y, expand_like(trp_expect_rank(args, C, 0, 2), y));
    trp_value factor = multiply(real_input(args, A_SCALE), trp_spread(args, B_SCALE, b, 1));
    y = multiply(trp_cast(y, TRP_F32), times(factor, trp_attr_real(args, "alpha", 1)));
    args->out[0] = trp_in(args, RESULT_SCALE) ? quantize_result(args, y, RESULT_SCALE, TRP_U8) : y;
}

/* The standard operator of the same name, between dequantising and quantising. Each operand comes
 * with its scale and zero point. `variant` is how many there are, and the result's two follow; if
 * it is 0, those come first. */
static void around_standard(const trp_node_args *args)
{
    size_t count = (size_t)args->def->variant, first = count ? 0 : 2, scale = 3 * count;
    if (!count && (args->op.input_count - first) % 3 != 0)
        TRP_REJECT(args, "each input needs a scale and a zero point");
    trp_refuse_unless(args, "channels_last", 0);
    count = count ? count : (args->op.input_count - first) / 3;
    trp_value *reals = TRP_NEW_ARRAY(args->region, trp_value, count);
    for (size_t i = 0, at = first; i < count; i++, at += 3) {
        trp_value x = trp_expect_type(args, at, TRP_BYTES);
        reals[i] = multiply(trp_less_zero_point(x, optional_scalar(args, at + 2), TRP_F32),
                            real_input(args, at + 1));
    }
    trp_value y = *TRP_STANDARD(args, args->def->name + strlen("QLinear"), reals, count,
                                .opset = trp_attr_int(args, "opset", 0));
    args->out[0] = quantize_result(args, y, scale, trp_in(args, first)->dtype);
}

static const trp_op_def rows[] = {
    {"ConvInteger", 10, 2, 4, 1, TRP_BYTES, conv_integer, TRP_WINDOW_LIMITS},
    {"DequantizeLinear", 10, 2, 3, 1, TRP_INTEGERS | TRP_NARROW, dequantize_linear,
     .ignored = "axis"},
    {"DynamicQuantizeLinear", 11, 1, 1, 3, 1 << TRP_F32, dynamic_quantize_linear},
    {"MatMulInteger", 10, 2, 4, 1, TRP_BYTES, matmul_integer},
    {"QLinearConv", 10, 8, 9, 1, TRP_BYTES, qlinear_conv, TRP_WINDOW_LIMITS},
    {"QLinearMatMul", 10, 8, 8, 1, TRP_BYTES, qlinear_matmul},
    {"QuantizeLinear", 10, 2, 3, 1, TRP_FLOATS | 1 << TRP_I32, quantize_linear,
     .ignored = "axis block_size saturate"},
    {"DequantizeLinear", 1, 2, 3, 1, TRP_INTEGERS | TRP_NARROW_INTEGERS, dequantize_linear,
     TRP_MICROSOFT, .ignored = "axis"},
    {"QuantizeLinear", 1, 2, 3, 1, TRP_FLOATS, quantize_linear, TRP_MICROSOFT, .ignored = "axis"},
    {"QGemm", 1, 6, 9, 1, TRP_BYTES, quantized_gemm, TRP_MICROSOFT},
    {"QLinearAdd", 1, 2, 8, 1, TRP_BYTES, around_standard, 0, 2, TRP_MICROSOFT},
    {"QLinearAveragePool", 1, 2, 5, 1, TRP_BYTES, around_standard, 0, 1, "No channels_last.",
     TRP_MICROSOFT},
    {"QLinearConcat", 1, 5, TRP_MANY, 1, TRP_FLOATS, around_standard, 0, 0, TRP_MICROSOFT},
    {"QLinearGlobalAveragePool", 1, 2, 5, 1, TRP_BYTES, around_standard, 0, 1, "No channels_last.",
     TRP_MICROSOFT},
    {"QLinearLeakyRelu", 1, 2, 5, 1, TRP_BYTES, around_standard, 0, 1, TRP_MICROSOFT},
    {"QLinearMul", 1, 2, 8, 1, TRP_BYTES, around_standard, 0, 2, TRP_MICROSOFT},
    {"QLinearSigmoid", 1, 2, 5, 1, TRP_BYTES, around_standard, 0, 1, TRP_MICROSOFT},
    {"QLinearSoftmax", 1, 2, 5, 1, TRP_BYTES, around_standard, 0, 1, TRP_MICROSOFT},
};
TRP_FAMILY(trp_quantization_ops, "Quantization", rows);
