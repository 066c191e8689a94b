/* A Conv, Gemm or MatMul whose operands come from DequantizeLinear multiplies the bytes, and scales
 * the sums. */
#include "ops/block_quantized.h"
#include "ops/compose.h"
#include "ops/integer.h"
#include "ops/scope.h"

#include <string.h>

/* So many products of differences between bytes cannot overflow an i32. */
#define MOST_TERMS (INT32_MAX / (UINT8_MAX * UINT8_MAX))

enum {
    BYTES,
    SCALE,
    ZERO_POINT
};

static bool is_constant_or_absent(trp_value x)
{
    return !x || trp_is_constant(x);
}

static bool dequantizes_bytes(const trp_node_args *args)
{
    return args && strcmp(args->def->name, "DequantizeLinear") == 0 &&
           1 << trp_in(args, BYTES)->dtype & TRP_BYTES && trp_in(args, SCALE)->dtype == TRP_F32 &&
           trp_attr_dtype(args, "output_dtype", TRP_F32) == TRP_F32 &&
           trp_attr_int(args, "block_size", 0) <= 0 &&
           (!trp_in(args, ZERO_POINT) ||
            trp_in(args, ZERO_POINT)->dtype == trp_in(args, BYTES)->dtype);
}

static bool dequantizes_constant_bytes(const trp_node_args *args)
{
    return dequantizes_bytes(args) && trp_is_constant(trp_in(args, BYTES)) &&
           trp_is_constant(trp_in(args, SCALE)) && is_constant_or_absent(trp_in(args, ZERO_POINT));
}

bool trp_may_stay_coded(const trp_node_args *args)
{
    return dequantizes_constant_bytes(args) || trp_dequantizes_blocks(args);
}

static bool is_uniform(const trp_node_args *source)
{
    trp_value zero_point = trp_in(source, ZERO_POINT);
    return trp_sym_is(size_of(trp_in(source, SCALE)), 1) &&
           (!zero_point || trp_sym_is(size_of(zero_point), 1));
}

typedef struct operands {
    trp_coded x, weights;
    trp_value scale; /* Of the sums: one number, or a vector over the output channels. */
} operands;

static trp_coded coded_source(const trp_node_args *source, trp_value *out_scale)
{
    int64_t axis = trp_attr_int(source, "axis", 1);
    *out_scale = trp_spread(source, SCALE, trp_in(source, BYTES), axis);
    return trp_code(source, trp_in(source, BYTES),
                    trp_spread(source, ZERO_POINT, trp_in(source, BYTES), axis));
}

static operands operands_of(const trp_node_args *args)
{
    trp_ins(args, 0, 2); /* They are read by way of their producers. */
    trp_value scales[2];
    operands made = {coded_source(trp_producer(args, 0), &scales[0]),
                     coded_source(trp_producer(args, 1), &scales[1])};
    made.scale = multiply(scales[0], scales[1]->rank ? flatten(scales[1]) : scales[1]);
    return made;
}

static trp_value over(trp_value x, trp_value unit)
{
    return unit ? divide(x, unit) : x;
}

/* Quantisers write a bias as i32, with the scale of the sums. Returns those integers, unless the
 * bias is of another kind or could make a sum overflow. */
static trp_value integer_bias(const trp_node_args *args, operands given)
{
    const trp_node_args *source = trp_producer(args, 2);
    if (!source || strcmp(source->def->name, "DequantizeLinear") != 0 ||
        trp_in(source, BYTES)->dtype != TRP_I32 || !trp_is_constant(trp_in(args, 2)) ||
        !trp_is_constant(given.scale))
        return NULL;
    trp_value bias = trp_in(source, BYTES);
    trp_value is_other = trp_unary(
        TRP_OP_NOT, equal(trp_in(args, 2), multiply(trp_cast(bias, TRP_F32), given.scale)));
    trp_value w = given.weights.bytes;
    const int64_t terms = trp_pin(args->graph, trp_extent(w, axis_span(1, w->rank)));
    trp_value room =
        trp_integer(args->graph, TRP_I64, (MOST_TERMS - terms) * UINT8_MAX * UINT8_MAX);
    trp_value is_large =
        trp_binary(TRP_OP_LESS, room, trp_unary(TRP_OP_ABS, trp_cast(bias, TRP_I64)));
    trp_value any = trp_any(trp_binary(TRP_OP_OR, is_other, is_large), axis_bit(0));
    return trp_is_constant(any) && trp_sym_is(trp_only_sym(any), 0) ? bias : NULL;
}

/* These give the result in multiples of `unit`, unless that is NULL. */

static trp_value conv(const trp_node_args *args, trp_value unit)
{
    operands given = operands_of(args);
    trp_value y = trp_integer_conv(args, given.x, given.weights);
    const int after = y->rank - 2;
    trp_value bias = trp_in(args, 2) ? TRP_EXPECT_DIMS(args, 2, y->dims[1]) : NULL;
    trp_value whole = bias ? integer_bias(args, given) : NULL;
    if (whole)
        y = add(y, trp_append_axes(whole, after));
    y = multiply(trp_cast(y, TRP_F32), trp_append_axes(over(given.scale, unit), after));
    return bias && !whole ? add(y, trp_append_axes(over(bias, unit), after)) : y;
}

static trp_value scaled_product(const trp_node_args *args, operands given, trp_value unit)
{
    return multiply(trp_cast(trp_integer_product(args, given.x, given.weights), TRP_F32),
                    over(given.scale, unit));
}

static trp_value gemm(const trp_node_args *args)
{
    operands given = operands_of(args);
    trp_expect_rank(args, 0, 2, 2);
    if (trp_attr_flag(args, "transA", false))
        given.x.bytes = trp_flip_matrix(given.x.bytes);
    if (trp_attr_flag(args, "transB", false))
        given.weights.bytes = trp_flip_matrix(given.weights.bytes);
    if (given.weights.zero_point)
        given.weights.zero_point = flatten(given.weights.zero_point);
    return trp_finish_gemm(args, scaled_product(args, given, NULL));
}

enum {
    CONV,
    GEMM,
    MATMUL
};

static trp_value result_of(const trp_node_args *args, trp_value unit)
{
    if (args->def->variant == GEMM)
        return over(gemm(args), unit);
    return args->def->variant == CONV ? conv(args, unit)
                                      : scaled_product(args, operands_of(args), unit);
}

static void product(const trp_node_args *args)
{
    args->out[0] = result_of(args, NULL);
}

trp_value trp_product_in_steps(const trp_node_args *args, trp_value scale)
{
    const trp_node_args *producer = trp_private_producer(args, 0);
    if (!producer || producer->def->lower != product || scale->rank > 0 ||
        scale->dtype != TRP_F32 || !trp_is_constant(scale))
        return NULL;
    return result_of(producer, scale);
}

static const trp_op_def rows[] = {
    {"Conv", 1, 2, 3, 1, TRP_BYTES, product, 0, CONV},
    {"Gemm", 1, 2, 3, 1, TRP_BYTES, product, 0, GEMM},
    {"MatMul", 1, 2, 2, 1, TRP_BYTES, product, 0, MATMUL},
};

const trp_op_def *trp_coded_form(const trp_node_args *args)
{
    const trp_op_def *def = rows;
    while (def < rows + TRP_COUNTOF(rows) && strcmp(def->name, args->op.type) != 0)
        def++;
    if (def == rows + TRP_COUNTOF(rows) || *args->op.domain || args->op.input_count < 2)
        return NULL;
    const trp_node_args *x = trp_producer(args, 0), *weights = trp_producer(args, 1);
    if (!dequantizes_bytes(x) || !is_uniform(x) || !dequantizes_constant_bytes(weights))
        return NULL;
    trp_value w = trp_in(weights, BYTES);
    if (def->variant == CONV ? w->rank < 3 : w->rank != 2)
        return NULL;
    int channel_axis =
        def->variant == MATMUL || (def->variant == GEMM && !trp_attr_flag(args, "transB", false));
    int64_t axis = trp_attr_int(weights, "axis", 1);
    trp_sym terms = trp_extent(w, ~axis_bit(channel_axis));
    bool by_channel = axis == channel_axis || axis == channel_axis - w->rank;
    return (by_channel || is_uniform(weights)) && trp_pin(args->graph, terms) <= MOST_TERMS ? def
                                                                                            : NULL;
}

/* NAN unless it is one constant; 0 if it is left out. */
static double only_real(trp_value x)
{
    return !x                                                ? 0
           : trp_is_constant(x) && trp_sym_is(size_of(x), 1) ? trp_to_reals(x).items[0]
                                                             : NAN;
}

trp_value trp_pool_of_bytes(const trp_node_args *args, trp_value zero_point, trp_dtype dtype)
{
    const trp_node_args *pool = trp_private_producer(args, 0);
    if (!pool || strcmp(pool->def->name, "MaxPool") != 0)
        return NULL;
    const trp_node_args *source = trp_producer(pool, 0);
    if (!dequantizes_bytes(source) || (dtype != TRP_U8 && dtype != TRP_I8) ||
        trp_has_attr(args, "precision"))
        return NULL;
    const bool flips = trp_in(source, BYTES)->dtype != dtype;
    const int shift = !flips ? 0 : dtype == TRP_U8 ? 128 : -128;
    /* With such a scale, dequantising keeps the order and quantising undoes it. */
    double scale = only_real(trp_in(args, SCALE));
    if (!(scale > 1e-30 && scale < 1e30) || scale != only_real(trp_in(source, SCALE)) ||
        only_real(zero_point) != only_real(trp_in(source, ZERO_POINT)) + shift)
        return NULL;
    trp_graph_set_origin(args->graph, pool->node);
    trp_value y = *TRP_STANDARD(pool, "MaxPool", trp_ins(source, BYTES, 1), 1);
    trp_graph_set_origin(args->graph, args->node);
    return flips ? trp_flip_sign(y) : y;
}
