/* Operators that make a tensor from a few numbers: constants, ranges and random draws. */
#include "ops/tabular.h"

static void constant(const trp_node_args *args)
{
    const trp_attribute *value = trp_attr(args, "value", TRP_ATTRIBUTE_TENSOR);
    trp_ints ints = trp_attr_ints(args, "value_ints");
    trp_reals reals = trp_attr_reals(args, "value_floats");
    trp_texts texts = trp_attr_texts(args, "value_strings");
    if (value) {
        args->out[0] = trp_from_literal(args->graph, value->tensor);
    } else if (trp_has_attr(args, "value_string")) {
        args->out[0] = trp_text_scalar(args, trp_attr_text(args, "value_string", TRP_TEXT("")));
    } else if (texts.items) {
        args->out[0] = trp_text_list(args, texts);
    } else if (trp_has_attr(args, "value_int")) {
        args->out[0] = trp_integer(args->graph, TRP_I64, trp_required_int(args, "value_int"));
    } else if (trp_has_attr(args, "value_float")) {
        args->out[0] = trp_real(args->graph, TRP_F32, trp_attr_real(args, "value_float", 0));
    } else if (ints.items) {
        args->out[0] = trp_int_list(args, ints);
    } else if (reals.items) {
        args->out[0] = trp_real_list(args, reals, TRP_F32);
    } else {
        TRP_REFUSE(args, "a Constant needs a dense tensor, numbers or strings as its value");
    }
}

static void constant_of_shape(const trp_node_args *args)
{
    const trp_attribute *given = trp_attr(args, "value", TRP_ATTRIBUTE_TENSOR);
    trp_value value = given ? trp_as_scalar(trp_from_literal(args->graph, given->tensor))
                            : trp_real(args->graph, TRP_F32, 0);
    trp_syms dims = trp_argument_syms(args, "shape", 0);
    args->out[0] = trp_expand(value, trp_checked_dims(args, dims), dims.items);
}

/* Column minus row, for each element of x's last two axes. */
static trp_value diagonal_numbers(trp_value x)
{
    return subtract(trp_positions(x->graph, TRP_I64, last_dim(x), 0),
                    trp_positions(x->graph, TRP_I64, x->dims[x->rank - 2], 1));
}

static void eye_like(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 2, 2);
    trp_value k = trp_integer(args->graph, TRP_I64, trp_attr_int(args, "k", 0));
    args->out[0] = trp_cast(equal(diagonal_numbers(x), k), trp_attr_dtype(args, "dtype", x->dtype));
}

static void trilu(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 2, TRP_MAX_RANK);
    trp_value diagonals = diagonal_numbers(x);
    trp_value k = trp_in(args, 1) ? trp_scalar_input(args, 1) : number(diagonals, 0);
    bool upper = trp_attr_flag(args, "upper", true);
    args->out[0] = zero_unless(upper ? at_most(k, diagonals) : at_most(diagonals, k), x);
}

static void one_hot(const trp_node_args *args)
{
    trp_value indices = trp_cast(trp_in(args, 0), TRP_I64);
    trp_value values = TRP_EXPECT_DIMS(args, 2, TRP_SYM(2));
    trp_sym depth = trp_sym_input(args, 1);
    trp_checked_dims(args, (trp_syms){&depth, 1});
    int axis = trp_attr_axis(args, -1, indices->rank + 1);
    if (args->op.opset >= 11)
        indices = add(indices,
                      zero_unless(less(indices, number(indices, 0)), sym_number(indices, depth)));
    trp_value hot = equal(trp_insert_axis(indices, axis),
                          trp_positions(args->graph, TRP_I64, depth, indices->rank - axis));
    args->out[0] = trp_select(hot, pick(values, 0, 1), pick(values, 0, 0));
}

static void range(const trp_node_args *args)
{
    trp_value start = trp_scalar_input(args, 0), delta = trp_scalar_input(args, 2);
    trp_sym length;
    if (trp_dtype_is_float(start->dtype)) {
        trp_value steps = divide(subtract(trp_scalar_input(args, 1), start), delta);
        length = trp_only_sym(trp_cast(trp_unary(TRP_OP_CEIL, steps), TRP_I64));
    } else {
        trp_sym step = trp_sym_input(args, 2);
        TRP_REQUIRE(args->graph, trp_sym_not(trp_sym_equal(step, TRP_SYM(0))), "delta is 0");
        length =
            trp_sym_ceil_div(trp_sym_sub(trp_sym_input(args, 1), trp_sym_input(args, 0)), step);
    }
    trp_value counts = trp_positions(args->graph, start->dtype, trp_sym_max(length, TRP_SYM(0)), 0);
    args->out[0] = add(multiply(counts, delta), start);
}

/* ---- Random draws: a hash of one draw and each element's position ---- */

static trp_value xor_shift(trp_value bits, int shift)
{
    return trp_binary(TRP_OP_XOR, bits, trp_binary(TRP_OP_SHIFT_RIGHT, bits, number(bits, shift)));
}

static trp_value wide_constant(trp_graph *graph, uint64_t value)
{
    return trp_integer(graph, TRP_U64, (int64_t)value);
}

/* A u64 for each element. The hash is SplitMix64's (Steele, Lea and Flood). */
static trp_value random_bits(const trp_node_args *args, int rank, const trp_sym *dims)
{
    trp_graph *graph = args->graph;
    double seed = trp_attr_real(args, "seed", 0);
    trp_value key = trp_draw(graph, trp_has_attr(args, "seed") ? &seed : NULL);
    trp_value bits = trp_positions(graph, TRP_U64, trp_sym_product(dims, (size_t)rank), 0);
    bits = add(multiply(bits, wide_constant(graph, 0x9e3779b97f4a7c15u)), key);
    bits = multiply(xor_shift(bits, 30), wide_constant(graph, 0xbf58476d1ce4e5b9u));
    bits = multiply(xor_shift(bits, 27), wide_constant(graph, 0x94d049bb133111ebu));
    return trp_reshape(bits, rank, dims);
}

/* Strictly between 0 and 1, from the highest 23 bits (`field` 1) or the next (2). It is an f64 if
 * `like` is, and else an f32. */
static trp_value fraction_of(trp_value bits, int field, trp_dtype like)
{
    bits = trp_cast(trp_binary(TRP_OP_SHIFT_RIGHT, bits, number(bits, 64 - 23 * field)), TRP_I32);
    bits = trp_binary(TRP_OP_AND, bits, number(bits, 0x1p23 - 1));
    return times(plus(trp_cast(bits, like == TRP_F64 ? like : TRP_F32), 0.5), 0x1p-23);
}

static trp_value uniform_like(const trp_node_args *args, trp_value like)
{
    return fraction_of(random_bits(args, like->rank, like->dims), 1, like->dtype);
}

/* A value with the type and dims that the draws are to have. */
static trp_value draw_template(const trp_node_args *args)
{
    trp_value like = args->op.input_count ? trp_in(args, 0) : NULL;
    trp_value zero =
        trp_real(args->graph, trp_attr_dtype(args, "dtype", like ? like->dtype : TRP_F32), 0);
    if (like)
        return expand_like(zero, like);
    trp_required_attr(args, "shape", TRP_ATTRIBUTE_INTS);
    const trp_syms shape = trp_attr_syms(args, "shape");
    return trp_expand(zero, trp_checked_dims(args, shape), shape.items);
}

static void random_uniform(const trp_node_args *args)
{
    trp_value like = draw_template(args);
    double low = trp_attr_real(args, "low", 0), high = trp_attr_real(args, "high", 1);
    trp_value draws = uniform_like(args, like);
    args->out[0] = trp_cast(plus(times(draws, high - low), low), like->dtype);
}

/* By the Box-Muller transform. */
static void random_normal(const trp_node_args *args)
{
    trp_value like = draw_template(args);
    trp_value bits = random_bits(args, like->rank, like->dims);
    trp_value first = fraction_of(bits, 1, like->dtype), second = fraction_of(bits, 2, like->dtype);
    trp_value radius = trp_unary(TRP_OP_SQRT, times(trp_unary(TRP_OP_LOG, first), -2));
    trp_value draws = multiply(radius, trp_unary(TRP_OP_COS, times(second, 2 * M_PI)));
    draws = plus(times(draws, trp_attr_real(args, "scale", 1)), trp_attr_real(args, "mean", 0));
    args->out[0] = trp_cast(draws, like->dtype);
}

static void bernoulli(const trp_node_args *args)
{
    trp_value p = trp_in(args, 0);
    trp_value hit = less(uniform_like(args, p), widen(p));
    args->out[0] = trp_cast(hit, trp_attr_dtype(args, "dtype", p->dtype));
}

static void multinomial(const trp_node_args *args)
{
    trp_value logits = trp_cast(trp_expect_rank(args, 0, 2, 2), TRP_F64);
    trp_sym samples = TRP_SYM(trp_attr_count(args, "sample_size", 1));
    trp_value bounds = trp_scan(TRP_OP_ADD, trp_softmax(logits, axis_bit(1)));
    trp_value draws =
        fraction_of(random_bits(args, TRP_DIMS(logits->dims[0], samples, TRP_SYM(1))), 1, TRP_F64);
    trp_value passed = trp_cast(at_most(trp_insert_axis(bounds, 1), draws), TRP_I64);
    args->out[0] = trp_cast(trp_remove_axis(sum(passed, axis_bit(2)), 2),
                            trp_attr_dtype(args, "dtype", TRP_I32));
}

static void dropout(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    const trp_sym trains =
        trp_in(args, 2) ? trp_only_sym(trp_expect_type(args, 2, TRP_BOOLS)) : TRP_SYM(0);
    if (trp_sym_is_late(trains) || trp_decide(args->graph, trains, false)) {
        trp_value ratio = trp_in(args, 1) ? trp_cast(trp_scalar_input(args, 1), TRP_F64)
                                          : trp_real(args->graph, TRP_F64, 0.5);
        if (trp_sym_is_late(trains))
            ratio = zero_unless(trp_scalar_input(args, 2), ratio);
        trp_value kept = at_most(trp_cast(ratio, TRP_F32),
                                 fraction_of(random_bits(args, x->rank, x->dims), 1, TRP_F32));
        trp_value share = trp_cast(subtract(number(ratio, 1), ratio), x->dtype);
        args->out[0] = zero_unless(kept, divide(x, share));
        args->out[1] = kept;
        return;
    }
    args->out[0] = x;
    if (trp_wants(args, 1))
        args->out[1] =
            expand_like(trp_integer(args->graph, args->op.opset < 10 ? x->dtype : TRP_BOOL, 1), x);
}

static const trp_op_def rows[] = {
    {"Bernoulli", 15, 1, 1, 1, TRP_FLOATS, bernoulli},
    {"Constant", 1, 0, 0, 1, TRP_EVERY_TYPE, constant, .limits = "No sparse values."},
    {"ConstantOfShape", 9, 1, 1, 1, TRP_INDICES, constant_of_shape},
    {"Dropout", 1, 1, 3, 2, TRP_FLOATS | TRP_NARROW_FLOATS, dropout,
     .ignored = "is_test ratio seed", .ignored_inputs = 1 << 1},
    {"EyeLike", 9, 1, 1, 1, TRP_ALL_TYPES, eye_like},
    {"Multinomial", 7, 1, 1, 1, TRP_FLOATS, multinomial},
    {"OneHot", 9, 3, 3, 1, TRP_NUMBERS, one_hot, TRP_LATER_STRINGS},
    {"RandomNormal", 1, 0, 0, 1, TRP_FLOATS, random_normal},
    {"RandomNormalLike", 1, 1, 1, 1, TRP_ALL_TYPES, random_normal},
    {"RandomUniform", 1, 0, 0, 1, TRP_FLOATS, random_uniform},
    {"RandomUniformLike", 1, 1, 1, 1, TRP_ALL_TYPES, random_uniform},
    {"Range", 11, 3, 3, 1, TRP_NUMBERS, range, TRP_IN_F32, .ignored = "stash_type"},
    {"Trilu", 14, 1, 2, 1, TRP_ALL_TYPES, trilu},
};
TRP_FAMILY(trp_generator_ops, "Constants, patterns and random numbers", rows);
