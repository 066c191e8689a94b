/* Small codes, packed into bytes and words. */
#include "ops/formulas.h"

#include <string.h>

#define MOST_DIGITS 63
#define BLOCK_ELEMENTS 32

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

/* ---- DequantizePacked. A block is a scale, perhaps more fields, and its codes last ---- */

typedef struct block_format {
    const char *name;
    int bytes, bits;
    int middle;           /* The code that stands for 0. */
    bool has_minimum;     /* An f16 after the scale. */
    bool scale_is_power;  /* One byte of exponent, and not an f16. */
    const int8_t *levels; /* What the 16 codes stand for, unless they are evenly spaced. */
} block_format;

static const int8_t iq4_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                    1,    13,   25,  38,  53,  69,  89,  113};
static const int8_t doubled_fp4_levels[] = {0, 1,  2,  3,  4,  6,  8,  12,
                                            0, -1, -2, -3, -4, -6, -8, -12};

static const block_format block_formats[] = {
    {"gguf:q4_0", 18, 4, .middle = 8},
    {"gguf:q4_1", 20, 4, .has_minimum = true},
    {"gguf:q5_0", 22, 5, .middle = 16},
    {"gguf:q5_1", 24, 5, .has_minimum = true},
    {"gguf:q8_0", 34, 8},
    {"gguf:q8_1", 36, 8},
    {"gguf:iq4_nl", 18, 4, .levels = iq4_levels},
    {"gguf:mxfp4", 17, 4, .scale_is_power = true, .levels = doubled_fp4_levels},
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

static trp_value field(trp_value blocks, int start, int length)
{
    return part(blocks, 1, TRP_SYM(start), TRP_SYM(length));
}

static trp_value half_field(trp_value blocks, int start)
{
    trp_value bits =
        trp_cast(to_numbers(field(blocks, start, 2), (digits){UINT8_MAX + 1, 2}), TRP_U16);
    return trp_cast(trp_reinterpret(bits, TRP_F16), TRP_F32);
}

static trp_value block_scales(const block_format *format, trp_value blocks)
{
    if (!format->scale_is_power)
        return half_field(blocks, 0);
    float halved[UINT8_MAX + 1];
    for (int exponent = 0; exponent <= UINT8_MAX; exponent++)
        halved[exponent] = ldexpf(1, exponent - 128);
    trp_value table = trp_constant(blocks->graph, TRP_F32, 1, &(int64_t){UINT8_MAX + 1}, halved);
    return trp_take(table, 0, trp_cast(field(blocks, 0, 1), TRP_I32));
}

/* The low halves of the last 16 bytes come first. Fifth bits are in the four bytes before them. */
static trp_value block_levels(const block_format *format, trp_value blocks)
{
    if (format->bits == 8)
        return trp_reinterpret(field(blocks, format->bytes - BLOCK_ELEMENTS, BLOCK_ELEMENTS),
                               TRP_I8);
    const int start = format->bytes - BLOCK_ELEMENTS / 2;
    trp_value pairs = field(blocks, start, BLOCK_ELEMENTS / 2);
    trp_value codes = trp_join(trp_binary(TRP_OP_AND, pairs, number(pairs, 15)),
                               trp_binary(TRP_OP_SHIFT_RIGHT, pairs, number(pairs, 4)), 1);
    if (format->bits == 5)
        codes = add(codes, times(to_digits(field(blocks, start - 4, 4), bits_of(TRP_U8)), 16));
    if (!format->levels)
        return plus(trp_cast(codes, TRP_I8), -format->middle);
    trp_value table = trp_constant(blocks->graph, TRP_I8, 1, &(int64_t){16}, format->levels);
    return trp_take(table, 0, trp_cast(codes, TRP_I32));
}

static void dequantize_packed(const trp_node_args *args)
{
    const block_format *format = read_block_format(args);
    const trp_ints given = trp_attr_ints(args, "shape");
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = trp_checked_rank(args, given.count); axis-- > 0;)
        dims[axis] = TRP_SYM(given.items[axis]);
    const trp_syms shape = {dims, given.count};
    const int rank = trp_checked_dims(args, shape);
    if (rank == 0 || shape.items[rank - 1].value % BLOCK_ELEMENTS)
        TRP_REJECT(args, "the shape must end in a multiple of %d", BLOCK_ELEMENTS);
    const trp_dtype dtype = trp_attr_dtype(args, "output_dtype", TRP_F32);
    if (!trp_dtype_is_float(dtype))
        TRP_REJECT(args, "output_dtype must be a type of floats");
    const trp_sym count =
        trp_sym_floor_div(trp_sym_product(shape.items, shape.count), TRP_SYM(BLOCK_ELEMENTS));
    trp_value blocks = TRP_RESHAPE(TRP_EXPECT_DIMS(args, 0, sym_times(count, format->bytes)), count,
                                   TRP_SYM(format->bytes));
    trp_value y =
        multiply(trp_cast(block_levels(format, blocks), TRP_F32), block_scales(format, blocks));
    if (format->has_minimum)
        y = add(y, half_field(blocks, 2));
    args->out[0] = trp_cast(trp_reshape(y, rank, shape.items), dtype);
}

static const trp_op_def rows[] = {
    {"DequantizePacked", 29, 1, 1, 1, 1 << TRP_U8, dequantize_packed,
     .limits = "Only the formats with blocks of 32: q4_0, q4_1, q5_0, q5_1, q8_0, q8_1, iq4_nl and "
               "mxfp4."},
    {"Pack", 29, 1, 1, 1, 1 << TRP_U8, pack},
    {"Unpack", 29, 2, 2, 1, 1 << TRP_U8 | 1 << TRP_U32, unpack},
};
TRP_FAMILY(trp_packing_ops, "Packed codes", rows);
