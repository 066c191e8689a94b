/* Weights of a few bits, with a scale for each block. Constant ones stay encoded. Any others are
 * dequantised by the graph. */
#include "ops/block_quantized.h"

#include "graph/encoded.h"
#include "ops/compose.h"
#include "ops/scope.h"

#include <string.h>

#define SCALE_TYPES (1 << TRP_F16 | 1 << TRP_BF16 | 1 << TRP_F32)

static int read_bits(const trp_node_args *args)
{
    const int64_t bits = trp_attr_count(args, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        TRP_REFUSE(args, "codes must have 2, 4 or 8 bits, not %" PRId64, bits);
    return (int)bits;
}

static trp_sym ceil_div(int64_t count, int64_t unit)
{
    return TRP_SYM((count + unit - 1) / unit);
}

/* Bytes that hold several codes each along their last axis, as bytes that hold one. */
static trp_value codes_of(trp_value bytes, int bits, bool high_first)
{
    trp_value shifts = times(trp_positions(bytes->graph, TRP_U8, TRP_SYM(8 / bits), 0), bits);
    trp_value codes = trp_binary(TRP_OP_SHIFT_RIGHT, trp_append_axes(bytes, 1),
                                 high_first ? trp_reverse(shifts, 0) : shifts);
    codes = trp_binary(TRP_OP_AND, codes, number(codes, (1 << bits) - 1));
    return trp_merge_axes(codes, codes->rank - 2, codes->rank);
}

/* The block of each position along an axis. */
static trp_value blocks_along(trp_graph *graph, trp_sym length, int64_t block_size)
{
    trp_value positions = trp_iota(graph, length);
    return divide(positions, number(positions, (double)block_size));
}

/* As f32 [lines, length]. `blocks` says which block each element of a line is in. */
static trp_value dequantized(const trp_quantized *matrix, trp_value blocks)
{
    trp_value codes = part(codes_of(matrix->codes, matrix->bits, matrix->high_first), 1, TRP_SYM(0),
                           TRP_SYM(matrix->length));
    trp_value zeros = matrix->zero_points, x;
    if (matrix->levels) {
        x = trp_take(trp_constant(codes->graph, TRP_F32, 1, &(int64_t){16}, matrix->levels), 0,
                     trp_cast(codes, TRP_I32));
    } else if (zeros) {
        zeros = zeros->dtype == TRP_U8 ? codes_of(zeros, matrix->bits, false) : zeros;
        x = subtract(trp_cast(codes, TRP_F32), trp_take(trp_cast(zeros, TRP_F32), 1, blocks));
    } else {
        x = plus(trp_cast(codes, TRP_F32), -matrix->zero_point);
    }
    return multiply(x, trp_take(widen(matrix->scales), 1, blocks));
}

static trp_value plainly_dequantized(const trp_quantized *matrix)
{
    return dequantized(
        matrix, blocks_along(matrix->codes->graph, TRP_SYM(matrix->length), matrix->block_size));
}

/* The lines that the indices name, in f32. */
static trp_value encoded_lines(const trp_quantized *matrix, trp_value indices)
{
    trp_value index = trp_append_axes(indices, 1);
    return trp_gather(trp_encode(matrix), &index, 1);
}

/* ---- ONNX Runtime's operators ---- */

/* Levels 2 and 3 let the input be rounded to 16 bits, and level 4 to 8. */
static trp_value encoded_product(const trp_node_args *args, trp_value x,
                                 const trp_quantized *weights, int64_t accuracy_level)
{
    const trp_precision before = trp_swap_precision(args->graph, TRP_PRECISION_FULL);
    trp_swap_precision(args->graph, accuracy_level == 4  ? TRP_PRECISION_INT8
                                    : accuracy_level > 1 ? TRP_PRECISION_FAST
                                                         : before);
    trp_value y = trp_product(args, widen(x), trp_encode(weights));
    trp_swap_precision(args->graph, before);
    return y;
}

static trp_quantized n_bit_weights(const trp_node_args *args, int64_t depth, trp_sym columns)
{
    const int bits = read_bits(args);
    const int64_t size = trp_attr_count(args, "block_size", 0);
    if (size * bits % 8 != 0)
        TRP_REFUSE(args, "a block of %" PRId64 " codes does not fill whole bytes", size);
    const trp_sym blocks = ceil_div(depth, size);
    trp_quantized weights = {
        depth, size,
        TRP_RESHAPE(trp_expect_type(args, 1, 1 << TRP_U8), columns,
                    sym_times(blocks, size * bits / 8)),
        bits, .scales = TRP_RESHAPE(trp_expect_type(args, 2, SCALE_TYPES), columns, blocks)};
    if (!trp_in(args, 3)) {
        weights.zero_point = 1 << (bits - 1);
        return weights;
    }
    trp_value zeros = trp_expect_type(args, 3, SCALE_TYPES | 1 << TRP_U8);
    weights.zero_points = TRP_RESHAPE(
        zeros, columns, zeros->dtype == TRP_U8 ? ceil_div(blocks.value * bits, 8) : blocks);
    return weights;
}

static void matmul_n_bits(const trp_node_args *args)
{
    trp_refuse_unless(args, "weight_prepacked", 0);
    const int64_t depth = trp_attr_count(args, "K", 0);
    const trp_sym columns = TRP_SYM(trp_attr_count(args, "N", 0));
    const int accuracy_level = trp_attr_numbered(args, "accuracy_level", 0, 4);
    const trp_quantized weights = n_bit_weights(args, depth, columns);
    trp_value x = trp_in(args, 0), y;
    if (!trp_in(args, 4) && trp_can_encode(&weights)) {
        y = encoded_product(args, x, &weights, accuracy_level);
    } else {
        /* g_idx may have an entry for the padding of the last block too. */
        trp_value groups = trp_in(args, 4) ? trp_expect_rank(args, 4, 1, 1) : NULL;
        if (groups)
            TRP_REQUIRE(args->graph, trp_sym_less_equal(TRP_SYM(depth), groups->dims[0]),
                        "g_idx has shape {}, and K is {}", TRP_SHAPE_OF(groups),
                        TRP_NUMBER(TRP_SYM(depth)));
        trp_value w = groups ? dequantized(&weights, part(groups, 0, TRP_SYM(0), TRP_SYM(depth)))
                             : plainly_dequantized(&weights);
        y = trp_product(args, widen(x), trp_flip_matrix(w));
    }
    if (trp_in(args, 5))
        y = add(y, expand_like(widen(trp_in(args, 5)), y));
    args->out[0] = trp_cast(y, x->dtype);
}

/* Weights [N, K] as 4-bit codes of bitsandbytes. Their blocks run on from one line to the next. */
static void matmul_bnb4(const trp_node_args *args)
{
    /* FP4; and NF4, quantiles of a normal curve. */
    static const float levels[2][16] = {
        {0, 1 / 192.0F, 8 / 12.0F, 1, 4 / 12.0F, 0.5F, 2 / 12.0F, 0.25F, -0.0F, -1 / 192.0F,
         -8 / 12.0F, -1, -4 / 12.0F, -0.5F, -2 / 12.0F, -0.25F},
        {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
         0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1}};
    const int64_t kind = trp_required_int(args, "quant_type");
    if (kind != 0 && kind != 1)
        TRP_REJECT(args, "quant_type must be 0 or 1, not %" PRId64, kind);
    const int64_t depth = trp_attr_count(args, "K", 0), columns = trp_attr_count(args, "N", 0);
    const int64_t size = trp_attr_count(args, "block_size", 0);
    const bool transposes = trp_attr_flag(args, "transB", true);
    const bool has_own_blocks = depth % size == 0 && depth % 2 == 0;
    const trp_sym lines = TRP_SYM(has_own_blocks ? columns : 1);
    const int64_t length = has_own_blocks ? depth : depth * columns;
    const trp_quantized weights = {
        length,
        size,
        TRP_RESHAPE(trp_expect_type(args, 1, 1 << TRP_U8), lines, ceil_div(length, 2)),
        .bits = 4,
        .high_first = true,
        .scales = TRP_RESHAPE(trp_expect_type(args, 2, SCALE_TYPES), lines, ceil_div(length, size)),
        .levels = levels[kind]};
    trp_value x = trp_in(args, 0), w;
    if (transposes && has_own_blocks && trp_can_encode(&weights)) {
        w = trp_encode(&weights);
    } else {
        w = TRP_RESHAPE(plainly_dequantized(&weights), TRP_SYM(columns), TRP_SYM(depth));
        w = transposes ? trp_flip_matrix(w) : w;
    }
    args->out[0] = trp_cast(trp_product(args, widen(x), w), x->dtype);
}

/* Whether a matrix of codes, in blocks along its lines, has parameters of the right sizes and can
 * be encoded. Sets its length. */
static bool is_encodable_table(trp_quantized *table)
{
    if (!trp_is_constant(table->codes))
        return false;
    const trp_sym lines = table->codes->dims[0];
    table->length = table->codes->dims[1].value * 8 / table->bits;
    const trp_sym blocks = ceil_div(table->length, table->block_size);
    trp_value scales = table->scales, zeros = table->zero_points;
    return 1 << scales->dtype & SCALE_TYPES && trp_sym_same(scales->dims[0], lines) &&
           trp_sym_same(scales->dims[1], blocks) &&
           (!zeros || (zeros->dtype == table->codes->dtype && trp_sym_same(zeros->dims[0], lines) &&
                       trp_sym_same(zeros->dims[1], ceil_div(blocks.value * table->bits, 8)))) &&
           trp_can_encode(table);
}

/* Data of u8 is packed. That of other types has a byte for each code. */
static trp_value gathered_blocks(const trp_node_args *args, trp_value data, int taken,
                                 trp_value indices)
{
    trp_value scales = trp_expect_rank(args, 2, data->rank, data->rank);
    trp_value zeros = trp_in(args, 3) ? trp_expect_rank(args, 3, data->rank, data->rank) : NULL;
    const int blocked = trp_axis(args, trp_attr_int(args, "quantize_axis", 1), data->rank);
    const int bits = read_bits(args);
    const int64_t size = trp_attr_count(args, "block_size", 128);
    const bool is_packed = data->dtype == TRP_U8;
    if (is_packed && (blocked != data->rank - 1 || taken == blocked))
        TRP_REFUSE(args,
                   "bytes must be in blocks along the last axis, and be gathered along another");
    trp_quantized table = {.block_size = size,
                           .codes = data,
                           .bits = is_packed ? bits : 8,
                           .scales = scales,
                           .zero_points = zeros,
                           .zero_point = is_packed && !zeros ? 1 << (bits - 1) : 0};
    if (data->rank == 2 && taken == 0 && blocked == 1 && is_encodable_table(&table))
        return encoded_lines(&table, indices);
    /* Only the gathered part is dequantised. */
    trp_value x = trp_take(data, taken, indices);
    x = trp_cast(is_packed ? codes_of(x, bits, false) : x, TRP_F32);
    const int axis = blocked < taken ? blocked : blocked + indices->rank - 1;
    trp_value parameters[] = {widen(scales), zeros};
    for (size_t i = 0; i < 2 && parameters[i]; i++) {
        trp_value at = taken == blocked ? indices : trp_iota(args->graph, x->dims[axis]);
        if (taken == blocked)
            at =
                trp_select(less(at, number(at, 0)), add(at, sym_number(at, data->dims[taken])), at);
        at = divide(at, number(at, (double)size));
        trp_value rows = trp_take(parameters[i], taken, taken == blocked ? at : indices);
        rows = trp_cast(i == 1 && is_packed ? codes_of(rows, bits, false) : rows, TRP_F32);
        parameters[i] = taken == blocked ? rows : trp_take(rows, axis, at);
    }
    x = zeros ? subtract(x, parameters[1]) : plus(x, -table.zero_point);
    return multiply(x, parameters[0]);
}

/* Unlike Gather, it gives zeros for an index that is out of range. */
static void gather_block_quantized(const trp_node_args *args)
{
    trp_value data = trp_expect_rank(args, 0, 1, TRP_MAX_RANK);
    const int axis = trp_axis(args, trp_attr_int(args, "gather_axis", 0), data->rank);
    trp_value indices = trp_cast(trp_expect_type(args, 1, TRP_INDICES), TRP_I64);
    trp_value size = sym_number(indices, data->dims[axis]);
    trp_value exists = both(at_most(times(size, -1), indices), less(indices, size));
    trp_value y = gathered_blocks(args, data, axis, zero_unless(exists, indices));
    y = zero_unless(trp_append_axes(exists, data->rank - 1 - axis), y);
    args->out[0] = trp_cast(y, trp_in(args, 2)->dtype);
}

static const trp_op_def rows[] = {
    {"GatherBlockQuantized", 1, 3, 4, 1, TRP_BYTES | 1 << TRP_I4 | 1 << TRP_U4,
     gather_block_quantized, TRP_MICROSOFT},
    {"MatMulBnb4", 1, 3, 3, 1, SCALE_TYPES, matmul_bnb4, TRP_MICROSOFT,
     .limits = "The weights become float32 if transB is 0, or if the block size does not divide K.",
     .ignored = "training_mode"},
    {"MatMulNBits", 1, 3, 6, 1, SCALE_TYPES, matmul_n_bits, TRP_MICROSOFT,
     .limits = "No empty or prepacked weights. With g_idx, they become float32."},
};
TRP_FAMILY(trp_block_quantized_ops, "ONNX Runtime's block-quantised weights", rows);

/* ---- DequantizeLinear, where it is used ---- */

static int blocked_axis(const trp_node_args *source)
{
    const int64_t axis = trp_attr_int(source, "axis", 1);
    return axis < -2 || axis > 1 ? -1 : (int)(axis & 1);
}

/* The matrix whose lines run along the blocked axis. False if it cannot be encoded. */
static bool read_source(const trp_node_args *source, trp_quantized *out)
{
    if (!source || strcmp(source->def->name, "DequantizeLinear") != 0 || *source->op.domain)
        return false;
    trp_value parts[] = {trp_in(source, 0), trp_in(source, 1), trp_in(source, 2)};
    const int64_t size = trp_attr_int(source, "block_size", 0);
    if (size <= 0 || size > TRP_MAX_COUNT || blocked_axis(source) < 0 ||
        !(1 << parts[0]->dtype & (TRP_BYTES | TRP_NARROW_INTEGERS)) ||
        trp_attr_dtype(source, "output_dtype", parts[1]->dtype) != parts[1]->dtype)
        return false;
    for (size_t i = 0; i < TRP_COUNTOF(parts) && parts[i]; i++) {
        if (parts[i]->rank != 2)
            return false;
        parts[i] = blocked_axis(source) == 0 ? trp_flip_matrix(parts[i]) : parts[i];
    }
    *out = (trp_quantized){.block_size = size,
                           .codes = parts[0],
                           .bits = 8,
                           .scales = parts[1],
                           .zero_points = parts[2]};
    return is_encodable_table(out);
}

bool trp_dequantizes_blocks(const trp_node_args *args)
{
    return read_source(args, &(trp_quantized){0});
}

static trp_quantized source_of(const trp_node_args *args, size_t index)
{
    trp_quantized matrix = {0};
    trp_in(args, index); /* It is read by way of its producer. */
    read_source(trp_producer(args, index), &matrix);
    return matrix;
}

static trp_value product_with_source(const trp_node_args *args, trp_value x)
{
    const trp_quantized weights = source_of(args, 1);
    if (x->dtype != weights.scales->dtype)
        trp_raise(args->region, TRP_ERR_TYPE, "cannot multiply %s by %s", trp_dtype_name(x->dtype),
                  trp_dtype_name(weights.scales->dtype));
    return trp_cast(trp_product(args, widen(x), trp_encode(&weights)), x->dtype);
}

static void matmul(const trp_node_args *args)
{
    args->out[0] = product_with_source(args, trp_in(args, 0));
}

static void gemm(const trp_node_args *args)
{
    args->out[0] = trp_finish_gemm(args, product_with_source(args, trp_gemm_input(args)));
}

static void gather(const trp_node_args *args)
{
    const trp_quantized table = source_of(args, 0);
    args->out[0] =
        trp_cast(encoded_lines(&table, trp_expect_type(args, 1, TRP_INDICES)), table.scales->dtype);
}

const trp_op_def *trp_blockwise_form(const trp_node_args *args, size_t *out_index)
{
    static const trp_op_def forms[] = {
        {"Gather", 1, 2, 2, 1, TRP_BYTES | TRP_NARROW_INTEGERS, gather},
        {"Gemm", 7, 2, 3, 1, TRP_FLOATS, gemm},
        {"MatMul", 1, 2, 2, 1, TRP_FLOATS, matmul},
    };
    if (*args->op.domain || args->op.input_count < 2 || !trp_device_takes_encodings(args->graph))
        return NULL;
    for (const trp_op_def *def = forms; def < forms + TRP_COUNTOF(forms); def++) {
        if (strcmp(def->name, args->op.type) != 0)
            continue;
        const trp_node_args *source = trp_producer(args, *out_index = def->lower != gather);
        if (!trp_dequantizes_blocks(source))
            return NULL;
        const bool has_lines_in_rows =
            def->lower == gather ? trp_attr_axis(args, 0, 2) == 0
                                 : def->lower == gemm && trp_attr_flag(args, "transB", false);
        const bool picks_rows = def->lower != gather || has_lines_in_rows;
        return picks_rows && blocked_axis(source) == has_lines_in_rows ? def : NULL;
    }
    return NULL;
}
