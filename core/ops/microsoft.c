/* ONNX Runtime's fused activations, normalisations and products. */
#include "ops/compose.h"

#include "ops/integer.h"

static trp_value with_bias(const trp_site *site, trp_value x, size_t index)
{
    return index < site->op.input_count && trp_in(site, index)
               ? add(x, expand_like(trp_in(site, index), x))
               : x;
}

/* ---- Activations and normalisations ---- */

static void gelu(const trp_site *site)
{
    const char *form = site->def->variant ? "tanh" : "none";
    trp_value x = with_bias(site, trp_in(site, 0), 1);
    site->out[0] = *TRP_STANDARD(
        site, "Gelu", &x, 1,
        &(trp_attribute){"approximate", TRP_ATTRIBUTE_STRINGS, 1, .strings = &form}, 1);
}

static void quick_gelu(const trp_site *site)
{
    site->out[0] = trp_activate(TRP_SWISH, trp_in(site, 0), trp_attr_real(site, "alpha", 1.702), 0);
}

static void simplified_normalization(const trp_site *site)
{
    site->out[0] = *TRP_STANDARD(site, "RMSNormalization", trp_ins(site, 0, 2), 2);
}

static trp_value normalized(const trp_site *site, trp_value x, trp_value scale, trp_value shift,
                            bool is_simplified)
{
    trp_attribute epsilon = TRP_REAL_ATTR("epsilon", trp_attr_real(site, "epsilon", 1e-12));
    return *TRP_STANDARD(site, is_simplified ? "RMSNormalization" : "LayerNormalization",
                         (trp_value[]){x, scale, shift}, is_simplified ? 2 : 3, &epsilon, 1);
}

static void skip_normalization(const trp_site *site)
{
    bool is_simplified = site->def->variant;
    /* The bias comes first, so that it stays with the product that made the input. */
    trp_value x = with_bias(site, with_bias(site, trp_in(site, 0), is_simplified ? 3 : 4), 1);
    site->out[0] = normalized(site, x, trp_in(site, 2), trp_in(site, 3), is_simplified);
    site->out[3] = x;
}

static void embed_normalization(const trp_site *site)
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
    trp_value tokens = trp_expect_rank(site, TOKENS, 2, 2);
    trp_value positions = trp_in(site, POSITIONS) ? trp_expect_rank(site, POSITIONS, 2, 2)
                                                  : trp_iota(site->graph, tokens->dims[1]);
    trp_value x = trp_take(trp_expect_rank(site, TOKEN_TABLE, 2, 2), 0, tokens);
    trp_dtype dtype = x->dtype;
    x = add(widen(x), widen(trp_take(trp_expect_rank(site, POSITION_TABLE, 2, 2), 0, positions)));
    if (trp_in(site, SEGMENT_TABLE) || trp_in(site, SEGMENTS))
        x = add(x, widen(trp_take(trp_expect_rank(site, SEGMENT_TABLE, 2, 2), 0,
                                  trp_expect_rank(site, SEGMENTS, 2, 2))));
    site->out[0] = trp_cast(
        normalized(site, x, trp_tensor_input(site, SCALE), trp_in(site, SHIFT), false), dtype);
    trp_value mask = trp_in(site, MASK) ? trp_expect_dims(site, MASK, 2, tokens->dims)
                                        : expand_like(number(tokens, 0), tokens);
    site->out[1] = flatten(sum(trp_cast(equal(mask, number(mask, 1)), TRP_I32), axis_bit(1)));
    site->out[2] = trp_cast(x, dtype);
}

/* ---- Products ---- */

static trp_value fused_operand(const trp_site *site, size_t index)
{
    trp_value x = trp_in(site, index);
    if (trp_attr_flag(site, index ? "transBatchB" : "transBatchA", false) && x->rank > 2)
        x = trp_move_axis(x, 0, x->rank - 2);
    return trp_attr_flag(site, index ? "transB" : "transA", false) && x->rank > 1
               ? trp_flip_matrix(x)
               : x;
}

static void fused_matmul(const trp_site *site)
{
    trp_value y = trp_product(site, fused_operand(site, 0), fused_operand(site, 1));
    site->out[0] = times(y, trp_attr_real(site, "alpha", 1));
}

static void matmul_integer_to_float(const trp_site *site)
{
    trp_value *in = trp_ins(site, 0, 6),
              sums = *TRP_STANDARD(site, "MatMulInteger", TRP_INPUTS(in[0], in[1], in[4], in[5]));
    trp_value scale = multiply(widen(trp_expect_type(site, 2, TRP_FLOATS)), widen(in[3]));
    trp_value y = multiply(trp_cast(sums, scale->dtype), expand_like(scale, sums));
    site->out[0] = with_bias(site, trp_cast(y, in[2]->dtype), 6);
}

static void dynamic_quantize_matmul(const trp_site *site)
{
    trp_value *in = trp_ins(site, 0, 4);
    const trp_value *a = TRP_STANDARD(site, "DynamicQuantizeLinear", in, 1, .output_count = 3);
    trp_value sums = *TRP_STANDARD(site, "MatMulInteger", TRP_INPUTS(a[0], in[1], a[2], in[3]));
    trp_value y = multiply(trp_cast(sums, TRP_F32), expand_like(multiply(a[1], in[2]), sums));
    site->out[0] = with_bias(site, y, 4);
}

/* The numbers of 4 or 8 bits in each row of bytes, as f32 less `middle`. A table does it in one
 * step, and each step costs a copy of the weights while the model loads. */
static trp_value unpacked(trp_value rows, int64_t bits, double middle)
{
    int each = (int)(8 / bits);
    float table[2][UINT8_MAX + 1];
    for (int byte = 0; byte <= UINT8_MAX; byte++)
        for (int i = 0; i < each; i++)
            table[i][byte] = (float)((byte >> i * bits & ((1 << bits) - 1)) - middle);
    trp_value index = trp_append_axes(trp_cast(rows, TRP_I32), 1);
    trp_value numbers = trp_gather(
        trp_constant(rows->graph, TRP_F32, 2, (int64_t[]){each, UINT8_MAX + 1}, table), &index, 1);
    return trp_merge_axes(numbers, 1, 3);
}

static void matmul_n_bits(const trp_site *site)
{
    int64_t bits = trp_attr_count(site, "bits", 4), size = trp_attr_count(site, "block_size", 0);
    if ((bits != 4 && bits != 8) || size % 2 != 0)
        TRP_REFUSE(site, "weights must have 4 or 8 bits, in blocks of an even size");
    trp_refuse_unless(site, "weight_prepacked", 0);
    trp_sym depth = TRP_SYM(trp_attr_count(site, "K", 0)),
            columns = TRP_SYM(trp_attr_count(site, "N", 0));
    trp_sym blocks = trp_sym_ceil_div(depth, TRP_SYM(size));
    trp_value bytes = TRP_RESHAPE(trp_expect_type(site, 1, 1 << TRP_U8), columns,
                                  sym_times(blocks, size * bits / 8));
    trp_value zero_points = trp_in(site, 3);
    trp_value w = trp_split_axis(unpacked(bytes, bits, zero_points ? 0 : 1 << (bits - 1)), 1,
                                 blocks, TRP_SYM(size));
    if (zero_points && zero_points->dtype == TRP_U8) {
        zero_points =
            TRP_RESHAPE(zero_points, columns, trp_sym_ceil_div(blocks, TRP_SYM(8 / bits)));
        zero_points = part(unpacked(zero_points, bits, 0), 1, TRP_SYM(0), blocks);
    }
    if (zero_points)
        w = subtract(w, TRP_RESHAPE(zero_points, columns, blocks, TRP_SYM(1)));
    w = trp_merge_axes(multiply(w, TRP_RESHAPE(trp_in(site, 2), columns, blocks, TRP_SYM(1))), 1,
                       3);
    site->out[0] = with_bias(
        site, trp_product(site, trp_in(site, 0), trp_flip_matrix(part(w, 1, TRP_SYM(0), depth))),
        5);
}

/* From [directions, inputs, gates] bytes, with a scale for each direction or each gate of one. */
static trp_value recurrent_weights(const trp_site *site, size_t index, size_t scale)
{
    trp_value parameters[2];
    for (size_t i = 0; i < 2; i++) {
        trp_value given = trp_expect_rank(site, scale + i, 1, 2);
        parameters[i] = trp_insert_axes(given, 1, 3 - given->rank);
    }
    trp_value w = trp_less_zero_point(trp_expect_rank(site, index, 3, 3), parameters[1], TRP_F32);
    return trp_flip_matrix(multiply(w, parameters[0]));
}

static void dynamic_quantize_lstm(const trp_site *site)
{
    trp_value *in = trp_ins(site, 0, 8);
    const trp_value *out =
        TRP_STANDARD(site, "LSTM",
                     TRP_INPUTS(in[0], recurrent_weights(site, 1, 8),
                                recurrent_weights(site, 2, 10), in[3], in[4], in[5], in[6], in[7]),
                     .output_count = site->op.output_count);
    for (size_t i = 0; i < site->op.output_count; i++)
        site->out[i] = out[i];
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
    {"FusedMatMul", 1, 2, 2, 1, TRP_FLOATS, fused_matmul, TRP_MICROSOFT},
    {"Gelu", 1, 1, 1, 1, TRP_FLOATS, gelu, TRP_IN_F32, TRP_MICROSOFT},
    {"MatMulIntegerToFloat", 1, 4, 7, 1, TRP_BYTES, matmul_integer_to_float, TRP_MICROSOFT},
    {"MatMulNBits", 1, 3, 6, 1, TRP_FLOATS, matmul_n_bits, TRP_IN_F32, TRP_MICROSOFT,
     .limits = "4 or 8 bits, which become float32 at load. No g_idx.", .ignored = "accuracy_level"},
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
