/* Small codes, packed into bytes and words. */
#include "ops/formulas.h"

#include <string.h>

#define MOST_DIGITS 63

/* ---- Pack and Unpack: codes as the digits of numbers, and those as a stream of bits ---- */

typedef struct digits {
    int64_t radix, count;
} digits;

typedef struct packing {
    digits codes, bits; /* Two ways to write one group's number. */
} packing;

static packing read_packing(const trp_node_args *args)
{
    if (trp_has_attr(args, "bits")) {
        const int64_t bits = trp_attr_count(args, "bits", 0);
        if (bits > 8 || trp_has_attr(args, "radix") || trp_has_attr(args, "group_size"))
            TRP_REJECT(args, "bits must be from 1 to 8, with no radix or group_size");
        return (packing){{1 << bits, 1}, {2, bits}};
    }
    const digits codes = {trp_attr_count(args, "radix", 0), trp_attr_count(args, "group_size", 0)};
    if (codes.radix < 2 || codes.radix > UINT8_MAX + 1)
        TRP_REJECT(args, "the radix must be from 2 to 256, not %" PRId64, codes.radix);
    int64_t numbers = 1;
    for (int64_t i = 0; i < codes.count; i++)
        if (__builtin_mul_overflow(numbers, codes.radix, &numbers))
            TRP_REJECT(args, "radix to the power of group_size must be below 2^63");
    return (packing){codes, {2, 64 - __builtin_clzll((uint64_t)numbers - 1)}};
}

static trp_value place_values(trp_graph *graph, digits form)
{
    int64_t powers[MOST_DIGITS] = {1};
    for (int64_t i = 1; i < form.count; i++)
        powers[i] = powers[i - 1] * form.radix;
    return trp_constant(graph, TRP_I64, 1, &form.count, powers);
}

/* These two work along the last axis, with the least significant digit first. */
static trp_value to_digits(trp_value numbers, digits form)
{
    trp_value x = trp_append_axes(trp_cast(numbers, TRP_I64), 1);
    x = divide(x, place_values(x->graph, form));
    x = trp_cast(trp_binary(TRP_OP_REM, x, number(x, (double)form.radix)), TRP_U8);
    return trp_merge_axes(x, x->rank - 2, x->rank);
}

/* Zeros complete the last number. */
static trp_value to_numbers(trp_value x, digits form)
{
    const int last = x->rank - 1;
    const trp_sym count = trp_sym_ceil_div(last_dim(x), TRP_SYM(form.count));
    const trp_sym lacking = trp_sym_sub(sym_times(count, form.count), last_dim(x));
    x = trp_pad_axis(x, last, TRP_SYM(0), lacking, number(x, 0));
    x = trp_cast(trp_split_axis(x, last, count, TRP_SYM(form.count)), TRP_I64);
    return trp_remove_axis(sum(multiply(x, place_values(x->graph, form)), axis_bit(last + 1)),
                           last + 1);
}

/* The numbers. One with too many digits fails the run, as an index that is out of range. */
static trp_value checked(trp_value numbers, digits form)
{
    static const uint8_t zeros[UINT8_MAX + 1];
    int64_t top_place = 1;
    for (int64_t i = 1; i < form.count; i++)
        top_place *= form.radix;
    trp_graph *graph = numbers->graph;
    trp_value place = trp_constant(graph, TRP_I64, 0, NULL, &top_place);
    trp_value top = divide(trp_cast(numbers, TRP_I64), place);
    trp_value zero = trp_gather(trp_constant(graph, TRP_U8, 1, &form.radix, zeros), &top, 1);
    return add(numbers, trp_cast(zero, numbers->dtype));
}

static digits bits_of(trp_dtype word)
{
    return (digits){2, 8 * (int64_t)trp_dtype_size(word)};
}

static void pack(const trp_node_args *args)
{
    const packing form = read_packing(args);
    const trp_dtype word = trp_attr_dtype(args, "output_type", TRP_U8);
    if (word != TRP_U8 && word != TRP_U32)
        TRP_REJECT(args, "output_type must be uint8 or uint32");
    trp_value x = checked(trp_in(args, 0), (digits){form.codes.radix, 1});
    const int axis = trp_attr_axis(args, -1, x->rank), last = x->rank - 1;
    trp_value bits = to_digits(to_numbers(trp_move_axis(x, axis, last), form.codes), form.bits);
    args->out[0] = trp_move_axis(trp_cast(to_numbers(bits, bits_of(word)), word), last, axis);
}

static void unpack(const trp_node_args *args)
{
    const packing form = read_packing(args);
    trp_value x = trp_in(args, 0);
    const int axis = trp_attr_axis(args, -1, x->rank), last = x->rank - 1;
    const digits word = bits_of(x->dtype);
    const trp_sym count = trp_sym_input(args, 1);
    const trp_sym length =
        sym_times(trp_sym_ceil_div(count, TRP_SYM(form.codes.count)), form.bits.count);
    TRP_REQUIRE(
        args->graph,
        trp_sym_and(trp_sym_less_equal(TRP_SYM(0), count),
                    trp_sym_equal(trp_sym_ceil_div(length, TRP_SYM(word.count)), x->dims[axis])),
        "{} words do not hold {} codes", TRP_NUMBER(x->dims[axis]), TRP_NUMBER(count));
    trp_value bits = part(to_digits(trp_move_axis(x, axis, last), word), last, TRP_SYM(0), length);
    trp_value numbers = to_numbers(bits, form.bits);
    if (__builtin_popcountll((uint64_t)form.codes.radix) > 1)
        numbers = checked(numbers, form.codes);
    trp_value codes = to_digits(numbers, form.codes);
    args->out[0] = trp_move_axis(part(codes, last, TRP_SYM(0), count), last, axis);
}

/* ---- DequantizePacked. Each value here has a row for each block ---- */

static trp_value field(trp_value blocks, int start, int length)
{
    return part(blocks, 1, TRP_SYM(start), TRP_SYM(length));
}

static trp_value float_field(trp_value blocks, int start, trp_dtype dtype)
{
    const int size = (int)trp_dtype_size(dtype);
    trp_value bits = to_numbers(field(blocks, start, size), (digits){UINT8_MAX + 1, size});
    return trp_cast(trp_reinterpret(trp_cast(bits, size == 2 ? TRP_U16 : TRP_U32), dtype), TRP_F32);
}

static trp_value half_field(trp_value blocks, int start)
{
    return float_field(blocks, start, TRP_F16);
}

/* `op` of each group of bytes with each of the operands in turn. */
static trp_value planes(trp_value bytes, int group, trp_scalar_op op, const uint8_t *operands,
                        int count)
{
    trp_value x = trp_split_axis(bytes, 1, TRP_SYM(bytes->dims[1].value / group), TRP_SYM(group));
    trp_value each = trp_constant(x->graph, TRP_U8, 2, (int64_t[]){count, 1}, operands);
    return trp_merge_axes(trp_binary(op, trp_insert_axis(x, 2), each), 1, 4);
}

/* Codes of so many bits. A group of bytes gives the lowest code of each, then the next of each. */
static trp_value codes_in(trp_value blocks, int start, int length, int bits, int group)
{
    uint8_t shifts[8];
    for (int i = 0; i < 8; i++)
        shifts[i] = (uint8_t)(i * bits);
    trp_value x = planes(field(blocks, start, length), group, TRP_OP_SHIFT_RIGHT, shifts, 8 / bits);
    return trp_binary(TRP_OP_AND, x, number(x, (1 << bits) - 1));
}

static trp_value with_high_bits(trp_value codes, int bits, trp_value high)
{
    return add(codes, times(high, 1 << bits));
}

static trp_value centered(trp_value codes, int middle)
{
    return plus(trp_cast(codes, TRP_I8), -middle);
}

static trp_value looked_up(trp_value codes, const float *table, int64_t count)
{
    return trp_take(trp_constant(codes->graph, TRP_F32, 1, &count, table), 0,
                    trp_cast(codes, TRP_I32));
}

/* Each of a block's parameters is for an equal share of its elements. */
static trp_value by_share(trp_scalar_op op, trp_value x, trp_value parameters)
{
    const int64_t shares = parameters->dims[1].value;
    x = trp_split_axis(trp_cast(x, TRP_F32), 1, TRP_SYM(shares),
                       TRP_SYM(x->dims[1].value / shares));
    return trp_merge_axes(trp_binary(op, x, trp_append_axes(parameters, 1)), 1, 3);
}

static trp_value scaled(trp_value x, trp_value scales)
{
    return by_share(TRP_OP_MUL, x, scales);
}

static trp_value q4_0(trp_value blocks)
{
    return scaled(centered(codes_in(blocks, 2, 16, 4, 16), 8), half_field(blocks, 0));
}

static trp_value q4_1(trp_value blocks)
{
    return add(scaled(codes_in(blocks, 4, 16, 4, 16), half_field(blocks, 0)),
               half_field(blocks, 2));
}

static trp_value five_bit_codes(trp_value blocks, int start)
{
    return with_high_bits(codes_in(blocks, start + 4, 16, 4, 16), 4,
                          codes_in(blocks, start, 4, 1, 1));
}

static trp_value q5_0(trp_value blocks)
{
    return scaled(centered(five_bit_codes(blocks, 2), 16), half_field(blocks, 0));
}

static trp_value q5_1(trp_value blocks)
{
    return add(scaled(five_bit_codes(blocks, 4), half_field(blocks, 0)), half_field(blocks, 2));
}

/* Also q8_1, which has a sum before its codes. */
static trp_value q8_0(trp_value blocks)
{
    trp_value codes = field(blocks, (int)blocks->dims[1].value - 32, 32);
    return scaled(centered(codes, 0), half_field(blocks, 0));
}

static trp_value q8_k(trp_value blocks)
{
    return scaled(centered(field(blocks, 4, 256), 0), float_field(blocks, 0, TRP_F32));
}

/* The scales and minima are codes too, and their own two scales are at `start`. */
static trp_value scaled_less_minima(trp_value blocks, int start, trp_value codes, trp_value scales,
                                    trp_value minima)
{
    return by_share(TRP_OP_SUB, scaled(codes, scaled(scales, half_field(blocks, start))),
                    scaled(minima, half_field(blocks, start + 2)));
}

static trp_value q2_k(trp_value blocks)
{
    trp_value parameters = codes_in(blocks, 0, 16, 4, 16);
    return scaled_less_minima(blocks, 80, codes_in(blocks, 16, 64, 2, 32), field(parameters, 0, 16),
                              field(parameters, 16, 16));
}

static trp_value q3_k(trp_value blocks)
{
    trp_value codes =
        with_high_bits(codes_in(blocks, 32, 64, 2, 32), 2, codes_in(blocks, 0, 32, 1, 32));
    trp_value scales =
        with_high_bits(codes_in(blocks, 96, 8, 4, 8), 4, codes_in(blocks, 104, 4, 2, 4));
    return scaled(centered(codes, 4), scaled(centered(scales, 32), half_field(blocks, 108)));
}

/* Eight scales and eight minima of six bits. The first four of each have a byte, whose spare bits
 * complete a nibble for one of the last four. */
static trp_value with_six_bit_parameters(trp_value blocks, trp_value codes)
{
    trp_value bytes = field(blocks, 4, 8);
    trp_value first = trp_binary(TRP_OP_AND, bytes, number(bytes, 63));
    trp_value last = with_high_bits(codes_in(blocks, 12, 4, 4, 4), 4,
                                    trp_binary(TRP_OP_SHIFT_RIGHT, bytes, number(bytes, 6)));
    return scaled_less_minima(blocks, 0, codes, trp_join(field(first, 0, 4), field(last, 0, 4), 1),
                              trp_join(field(first, 4, 4), field(last, 4, 4), 1));
}

static trp_value q4_k(trp_value blocks)
{
    return with_six_bit_parameters(blocks, codes_in(blocks, 16, 128, 4, 32));
}

static trp_value q5_k(trp_value blocks)
{
    return with_six_bit_parameters(blocks, with_high_bits(codes_in(blocks, 48, 128, 4, 32), 4,
                                                          codes_in(blocks, 16, 32, 1, 32)));
}

static trp_value q6_k(trp_value blocks)
{
    trp_value codes =
        with_high_bits(codes_in(blocks, 0, 128, 4, 64), 4, codes_in(blocks, 128, 64, 2, 32));
    return scaled(centered(codes, 32),
                  scaled(centered(field(blocks, 192, 16), 0), half_field(blocks, 208)));
}

static const float iq4_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
static const float doubled_fp4_levels[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

static trp_value iq4_nl(trp_value blocks)
{
    return scaled(looked_up(codes_in(blocks, 2, 16, 4, 16), iq4_levels, 16), half_field(blocks, 0));
}

static trp_value iq4_xs(trp_value blocks)
{
    trp_value scales =
        with_high_bits(codes_in(blocks, 4, 4, 4, 1), 4, codes_in(blocks, 2, 2, 2, 1));
    return scaled(looked_up(codes_in(blocks, 8, 128, 4, 16), iq4_levels, 16),
                  scaled(centered(scales, 32), half_field(blocks, 0)));
}

static trp_value mxfp4(trp_value blocks)
{
    float halved[UINT8_MAX + 1];
    for (int code = 0; code <= UINT8_MAX; code++)
        halved[code] = ldexpf(1, code - 128);
    return scaled(looked_up(codes_in(blocks, 1, 16, 4, 16), doubled_fp4_levels, 16),
                  looked_up(field(blocks, 0, 1), halved, TRP_COUNTOF(halved)));
}

/* A scale has four bits of exponent and three of fraction, and 127 stands for 0. */
static trp_value nvfp4(trp_value blocks)
{
    float halved[UINT8_MAX + 1];
    for (int code = 0; code <= UINT8_MAX; code++) {
        const int exponent = code >> 3 & 15, fraction = code % 8 + (exponent ? 8 : 0);
        halved[code] = code == 127 ? 0 : ldexpf((float)fraction, TRP_MAX(exponent, 1) - 11);
    }
    return scaled(looked_up(codes_in(blocks, 4, 32, 4, 8), doubled_fp4_levels, 16),
                  looked_up(field(blocks, 0, 4), halved, TRP_COUNTOF(halved)));
}

/* A byte is a fraction of 256 in base 3, so a wrapping product brings a digit to the front. */
static trp_value tq1_0(trp_value blocks)
{
    static const uint8_t powers[] = {1, 3, 9, 27, 81};
    const trp_value runs[] = {planes(field(blocks, 0, 32), 32, TRP_OP_MUL, powers, 5),
                              planes(field(blocks, 32, 16), 16, TRP_OP_MUL, powers, 5),
                              planes(field(blocks, 48, 4), 4, TRP_OP_MUL, powers, 4)};
    trp_value x = times(trp_cast(trp_concat(runs, TRP_COUNTOF(runs), 1), TRP_I32), 3);
    return scaled(centered(trp_binary(TRP_OP_SHIFT_RIGHT, x, number(x, 8)), 1),
                  half_field(blocks, 52));
}

static trp_value tq2_0(trp_value blocks)
{
    return scaled(centered(codes_in(blocks, 0, 64, 2, 32), 1), half_field(blocks, 64));
}

static trp_value q1_0(trp_value blocks)
{
    return scaled(centered(times(codes_in(blocks, 2, 16, 1, 1), 2), 1), half_field(blocks, 0));
}

static trp_value q2_0(trp_value blocks)
{
    return scaled(centered(codes_in(blocks, 2, 16, 2, 1), 1), half_field(blocks, 0));
}

typedef struct block_format {
    const char *name;
    int elements, bytes;
    trp_value (*decode)(trp_value blocks);
} block_format;

static const block_format block_formats[] = {
    {"gguf:q4_0", 32, 18, q4_0},     {"gguf:q4_1", 32, 20, q4_1},
    {"gguf:q5_0", 32, 22, q5_0},     {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q8_0", 32, 34, q8_0},     {"gguf:q8_1", 32, 36, q8_0},
    {"gguf:q2_k", 256, 84, q2_k},    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, q4_k},   {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},   {"gguf:q8_k", 256, 292, q8_k},
    {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:mxfp4", 32, 17, mxfp4},   {"gguf:nvfp4", 64, 36, nvfp4},
    {"gguf:tq1_0", 256, 54, tq1_0},  {"gguf:tq2_0", 256, 66, tq2_0},
    {"gguf:q1_0", 128, 18, q1_0},    {"gguf:q2_0", 64, 18, q2_0},
};

static const block_format *read_block_format(const trp_node_args *args)
{
    const trp_attribute *given = trp_required_attr(args, "format", TRP_ATTRIBUTE_STRINGS);
    const char *name = given->count == 1 ? given->strings[0] : "";
    for (size_t i = 0; i < TRP_COUNTOF(block_formats); i++)
        if (strcmp(name, block_formats[i].name) == 0)
            return &block_formats[i];
    TRP_REFUSE(args, "format '%s' is not supported", name);
}

static void dequantize_packed(const trp_node_args *args)
{
    const block_format *format = read_block_format(args);
    const trp_syms shape = trp_attr_syms(args, "shape");
    const int rank = trp_checked_dims(args, shape);
    if (rank == 0 || shape.items[rank - 1].value % format->elements)
        TRP_REJECT(args, "the shape must end in a multiple of %d", format->elements);
    const trp_dtype dtype = trp_attr_dtype(args, "output_dtype", TRP_F32);
    if (!trp_dtype_is_float(dtype))
        TRP_REJECT(args, "output_dtype must be a type of floats");
    const trp_sym count =
        trp_sym_floor_div(trp_sym_product(shape.items, shape.count), TRP_SYM(format->elements));
    trp_value blocks = TRP_RESHAPE(TRP_EXPECT_DIMS(args, 0, sym_times(count, format->bytes)), count,
                                   TRP_SYM(format->bytes));
    args->out[0] = trp_cast(trp_reshape(format->decode(blocks), rank, shape.items), dtype);
}

static const trp_op_def rows[] = {
    {"DequantizePacked", 29, 1, 1, 1, 1 << TRP_U8, dequantize_packed,
     .limits = "Not the formats iq1, iq2 and iq3, which need codebooks."},
    {"Pack", 29, 1, 1, 1, 1 << TRP_U8, pack},
    {"Unpack", 29, 2, 2, 1, 1 << TRP_U8 | 1 << TRP_U32, unpack},
};
TRP_FAMILY(trp_packing_ops, "Packed codes", rows);
