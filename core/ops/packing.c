/* Pack and Unpack: small codes as the digits of numbers, and those as a stream of bits. */
#include "ops/formulas.h"

#define MOST_DIGITS 63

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
    trp_value x = trp_in(args, 0);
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
    trp_value codes = to_digits(to_numbers(bits, form.bits), form.codes);
    args->out[0] = trp_move_axis(part(codes, last, TRP_SYM(0), count), last, axis);
}

static const trp_op_def rows[] = {
    {"Pack", 29, 1, 1, 1, 1 << TRP_U8, pack},
    {"Unpack", 29, 2, 2, 1, 1 << TRP_U8 | 1 << TRP_U32, unpack},
};
TRP_FAMILY(trp_packing_ops, "Packed codes", rows);
