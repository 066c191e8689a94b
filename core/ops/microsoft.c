/* ONNX Runtime's fused activations, normalisations and products. */
#include "ops/compose.h"

#include "ops/integer.h"

#include <string.h>

static trp_value with_bias(const trp_node_args *args, trp_value x, size_t index)
{
    return index < args->op.input_count && trp_in(args, index)
               ? add(x, expand_like(trp_in(args, index), x))
               : x;
}

/* ---- Activations and normalisations ---- */

static void gelu(const trp_node_args *args)
{
    const char *form = args->def->variant ? "tanh" : "none";
    trp_value x = with_bias(args, trp_in(args, 0), 1);
    args->out[0] = *TRP_STANDARD(
        args, "Gelu", &x, 1,
        &(trp_attribute){"approximate", TRP_ATTRIBUTE_STRINGS, 1, .strings = &form}, 1);
}

static void quick_gelu(const trp_node_args *args)
{
    args->out[0] = trp_activate(TRP_SWISH, trp_in(args, 0), trp_attr_real(args, "alpha", 1.702), 0);
}

static void simplified_normalization(const trp_node_args *args)
{
    args->out[0] = *TRP_STANDARD(args, "RMSNormalization", trp_ins(args, 0, 2), 2);
}

static trp_value normalized(const trp_node_args *args, trp_value x, trp_value scale,
                            trp_value shift, bool is_simplified)
{
    trp_attribute epsilon = TRP_REAL_ATTR("epsilon", trp_attr_real(args, "epsilon", 1e-12));
    return *TRP_STANDARD(args, is_simplified ? "RMSNormalization" : "LayerNormalization",
                         (trp_value[]){x, scale, shift}, is_simplified ? 2 : 3, &epsilon, 1);
}

static void skip_normalization(const trp_node_args *args)
{
    bool is_simplified = args->def->variant;
    /* The bias comes first, so that it stays with the product that made the input. */
    trp_value x = with_bias(args, with_bias(args, trp_in(args, 0), is_simplified ? 3 : 4), 1);
    args->out[0] = normalized(args, x, trp_in(args, 2), trp_in(args, 3), is_simplified);
    args->out[3] = x;
}

static void embed_normalization(const trp_node_args *args)
{
    enum {
        TOKENS,
        SEGMENTS,
        TOKEN_TABLE,
        POSITION_TABLE,
        SEGMENT_TABLE,
        SCALE,
        SHIFT,
        MASK,
        POSITIONS
    };
    trp_value tokens = trp_expect_rank(args, TOKENS, 2, 2);
    trp_value positions = trp_in(args, POSITIONS) ? trp_expect_rank(args, POSITIONS, 2, 2)
                                                  : trp_iota(args->graph, tokens->dims[1]);
    trp_value x = trp_take(trp_expect_rank(args, TOKEN_TABLE, 2, 2), 0, tokens);
    trp_dtype dtype = x->dtype;
    x = add(widen(x), widen(trp_take(trp_expect_rank(args, POSITION_TABLE, 2, 2), 0, positions)));
    if (trp_in(args, SEGMENT_TABLE) || trp_in(args, SEGMENTS))
        x = add(x, widen(trp_take(trp_expect_rank(args, SEGMENT_TABLE, 2, 2), 0,
                                  trp_expect_rank(args, SEGMENTS, 2, 2))));
    args->out[0] = trp_cast(
        normalized(args, x, trp_tensor_input(args, SCALE), trp_in(args, SHIFT), false), dtype);
    trp_value mask = trp_in(args, MASK) ? trp_expect_dims(args, MASK, 2, tokens->dims)
                                        : expand_like(number(tokens, 0), tokens);
    args->out[1] = flatten(sum(trp_cast(equal(mask, number(mask, 1)), TRP_I32), axis_bit(1)));
    args->out[2] = trp_cast(x, dtype);
}

/* ---- Products ---- */

static trp_value fused_operand(const trp_node_args *args, size_t index)
{
    trp_value x = trp_in(args, index);
    if (trp_attr_flag(args, index ? "transBatchB" : "transBatchA", false) && x->rank > 2)
        x = trp_move_axis(x, 0, x->rank - 2);
    return trp_attr_flag(args, index ? "transB" : "transA", false) && x->rank > 1
               ? trp_flip_matrix(x)
               : x;
}

static void fused_matmul(const trp_node_args *args)
{
    trp_value y = trp_product(args, fused_operand(args, 0), fused_operand(args, 1));
    args->out[0] = times(y, trp_attr_real(args, "alpha", 1));
}

/* `parameters` are the activation's own, in order. */
static trp_value fused_activation(const trp_node_args *args, trp_value x, trp_reals parameters)
{
    const trp_attribute *given = trp_attr(args, "activation", TRP_ATTRIBUTE_STRINGS);
    const char *name = given && given->count == 1 ? given->strings[0] : "";
    if (!*name)
        return x;
    if (strcmp(name, "Clip") == 0 && parameters.count == 2)
        return clamp(x, number(x, parameters.items[0]), number(x, parameters.items[1]));
    for (trp_activation_kind kind = 0; kind < TRP_ACTIVATION_COUNT; kind++) {
        const trp_activation_def *def = &trp_activations[kind];
        if (strcmp(name, def->name) == 0)
            return trp_activate(kind, x, parameters.count > 0 ? parameters.items[0] : def->alpha,
                                parameters.count > 1 ? parameters.items[1] : def->beta);
    }
    TRP_REFUSE(args, "activation '%s' with %zu parameters is not supported", name,
               parameters.count);
}

static void fused_conv(const trp_node_args *args)
{
    trp_value y = with_bias(args, *TRP_STANDARD(args, "Conv", trp_ins(args, 0, 3), 3), 3);
    args->out[0] = fused_activation(args, y, trp_attr_reals(args, "activation_params"));
}

static void fused_gemm(const trp_node_args *args)
{
    trp_value y = *TRP_STANDARD(args, "Gemm", trp_ins(args, 0, 3), 3);
    const trp_attribute *name = trp_attr(args, "activation", TRP_ATTRIBUTE_STRINGS);
    if (name && name->count == 1 && strcmp(name->strings[0], "Selu") == 0) {
        trp_attribute own[2];
        size_t count = 0;
        double values[] = {trp_attr_real(args, "activation_alpha", NAN),
                           trp_attr_real(args, "activation_gamma", NAN)};
        for (size_t i = 0; i < 2; i++)
            if (!isnan(values[i]))
                own[count++] = (trp_attribute){i ? "gamma" : "alpha", TRP_ATTRIBUTE_FLOATS, 1,
                                               .floats = &values[i]};
        args->out[0] = *TRP_STANDARD(args, "Selu", &y, 1, own, count);
        return;
    }
    /* The only activation with a beta and a default for it is HardSigmoid. */
    const double values[] = {
        trp_attr_real(args, "activation_alpha", trp_activations[TRP_HARD_SIGMOID].alpha),
        trp_attr_real(args, "activation_beta", 0)};
    const size_t count =
        trp_has_attr(args, "activation_beta") ? 2 : trp_has_attr(args, "activation_alpha");
    args->out[0] = fused_activation(args, y, (trp_reals){values, count});
}

static void matmul_integer_to_float(const trp_node_args *args)
{
    trp_value *in = trp_ins(args, 0, 6),
              sums = *TRP_STANDARD(args, "MatMulInteger", TRP_INPUTS(in[0], in[1], in[4], in[5]));
    trp_value scale = multiply(widen(trp_expect_type(args, 2, TRP_FLOATS)), widen(in[3]));
    trp_value y = multiply(trp_cast(sums, scale->dtype), expand_like(scale, sums));
    args->out[0] = with_bias(args, trp_cast(y, in[2]->dtype), 6);
}

static void dynamic_quantize_matmul(const trp_node_args *args)
{
    trp_value *in = trp_ins(args, 0, 4);
    const trp_value *a = TRP_STANDARD(args, "DynamicQuantizeLinear", in, 1, .output_count = 3);
    trp_value sums = *TRP_STANDARD(args, "MatMulInteger", TRP_INPUTS(a[0], in[1], a[2], in[3]));
    trp_value y = multiply(trp_cast(sums, TRP_F32), expand_like(multiply(a[1], in[2]), sums));
    args->out[0] = with_bias(args, y, 4);
}

/* From [directions, inputs, gates] bytes, with a scale for each direction or each gate of one. */
static trp_value recurrent_weights(const trp_node_args *args, size_t index, size_t scale)
{
    trp_value parameters[2];
    for (size_t i = 0; i < 2; i++) {
        trp_value given = trp_expect_rank(args, scale + i, 1, 2);
        parameters[i] = trp_insert_axes(given, 1, 3 - given->rank);
    }
    trp_value w = trp_less_zero_point(trp_expect_rank(args, index, 3, 3), parameters[1], TRP_F32);
    return trp_flip_matrix(multiply(w, parameters[0]));
}

static void dynamic_quantize_lstm(const trp_node_args *args)
{
    trp_value *in = trp_ins(args, 0, 8);
    const trp_value *out =
        TRP_STANDARD(args, "LSTM",
                     TRP_INPUTS(in[0], recurrent_weights(args, 1, 8),
                                recurrent_weights(args, 2, 10), in[3], in[4], in[5], in[6], in[7]),
                     .output_count = args->op.output_count);
    for (size_t i = 0; i < args->op.output_count; i++)
        args->out[i] = out[i];
}

#define NO_STATISTICS .limits = "No outputs of the mean and the deviation."

static const trp_op_def rows[] = {
    {"BiasGelu", 1, 2, 2, 1, TRP_FLOATS, gelu, TRP_IN_F32, TRP_MICROSOFT},
    {"DynamicQuantizeLSTM", 1, 3, 12, 3, 1 << TRP_F32, dynamic_quantize_lstm, TRP_MICROSOFT,
     .limits = "It computes in float32, and does not round its inputs and states."},
    {"DynamicQuantizeMatMul", 1, 3, 5, 1, 1 << TRP_F32, dynamic_quantize_matmul, TRP_MICROSOFT},
    {"EmbedLayerNormalization", 1, 1, 9, 3, TRP_INDICES, embed_normalization, TRP_MICROSOFT,
     .ignored = "mask_index_type"},
    {"FastGelu", 1, 1, 2, 1, TRP_FLOATS, gelu, TRP_IN_F32, true, TRP_MICROSOFT},
    {"FusedConv", 1, 2, 4, 1, TRP_FLOATS, fused_conv, TRP_MICROSOFT},
    {"FusedGemm", 1, 2, 3, 1, TRP_FLOATS, fused_gemm, TRP_MICROSOFT},
    {"FusedMatMul", 1, 2, 2, 1, TRP_FLOATS, fused_matmul, TRP_MICROSOFT},
    {"Gelu", 1, 1, 1, 1, TRP_FLOATS, gelu, TRP_IN_F32, TRP_MICROSOFT},
    {"MatMulIntegerToFloat", 1, 4, 7, 1, TRP_BYTES, matmul_integer_to_float, TRP_MICROSOFT},
    {"QuickGelu", 1, 1, 1, 1, TRP_FLOATS, quick_gelu, TRP_IN_F32, TRP_MICROSOFT},
    /* ONNX Runtime puts this one in the standard domain. */
    {"SimplifiedLayerNormalization", 1, 2, 2, 2, TRP_FLOATS, simplified_normalization,
     NO_STATISTICS, .ignored = "stash_type"},
    {"SkipLayerNormalization", 1, 3, 5, 4, TRP_FLOATS, skip_normalization, TRP_IN_F32,
     NO_STATISTICS, TRP_MICROSOFT},
    {"SkipSimplifiedLayerNormalization", 1, 3, 4, 4, TRP_FLOATS, skip_normalization, TRP_IN_F32,
     true, NO_STATISTICS, TRP_MICROSOFT},
};
TRP_FAMILY(trp_microsoft_ops, "ONNX Runtime's fused operators", rows);
