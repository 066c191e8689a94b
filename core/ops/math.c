/* Arithmetic, comparisons, logic and casts. */
#include "ops/text.h"

static void unary(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    args->out[0] = trp_unary((trp_scalar_op)args->def->variant, x);
}

static void erf_op(const trp_node_args *args)
{
    args->out[0] =
        trp_cast(trp_unary(TRP_OP_ERF, as_real(trp_in(args, 0))), trp_in(args, 0)->dtype);
}

static void expm1_op(const trp_node_args *args)
{
    /* In this form nothing cancels. Below 2^-54 the result is x, and halving might lose that. */
    trp_value x = trp_in(args, 0);
    trp_value y =
        multiply(trp_unary(TRP_OP_TANH, times(x, 0.5)), plus(trp_unary(TRP_OP_EXP, x), 1));
    args->out[0] = trp_select(less(trp_unary(TRP_OP_ABS, x), number(x, 0x1p-54)), x, y);
}

/* Before opset 7, the second operand could be aligned at an axis instead of at the end. */
static trp_value second_operand(const trp_node_args *args)
{
    trp_value a = trp_in(args, 0), b = trp_in(args, 1);
    if (args->op.opset >= 7)
        return b;
    trp_attr_flag(args, "broadcast", false); /* It only permits what is done anyway. */
    if (!trp_has_attr(args, "axis"))
        return b;
    return trp_append_axes(b, a->rank - b->rank - trp_attr_axis(args, 0, a->rank));
}

static void binary(const trp_node_args *args)
{
    args->out[0] =
        trp_binary((trp_scalar_op)args->def->variant, trp_in(args, 0), second_operand(args));
}

static void swapped(const trp_node_args *args)
{
    args->out[0] =
        trp_binary((trp_scalar_op)args->def->variant, second_operand(args), trp_in(args, 0));
}

static void variadic(const trp_node_args *args)
{
    args->out[0] = trp_in(args, 0);
    for (size_t i = 1; i < args->op.input_count; i++)
        args->out[0] = trp_binary((trp_scalar_op)args->def->variant, args->out[0], trp_in(args, i));
}

static void mean(const trp_node_args *args)
{
    variadic(args);
    args->out[0] = divide(args->out[0], number(args->out[0], (double)args->op.input_count));
}

static void bit_shift(const trp_node_args *args)
{
    trp_required_attr(args, "direction", TRP_ATTRIBUTE_STRINGS);
    bool right = TRP_CHOICE(args, "direction", "LEFT", "RIGHT");
    args->out[0] = trp_binary(right ? TRP_OP_SHIFT_RIGHT : TRP_OP_SHIFT_LEFT, trp_in(args, 0),
                              trp_in(args, 1));
}

static trp_value converted(const trp_node_args *args, trp_dtype dtype)
{
    if (dtype == TRP_STRING || trp_in(args, 0)->dtype == TRP_STRING)
        return trp_cast_text(trp_in(args, 0), dtype);
    if (!trp_dtype_is_narrow(dtype))
        return trp_convert(trp_in(args, 0), dtype);
    return trp_to_narrow(trp_in(args, 0), dtype,
                         (trp_narrowing){trp_attr_flag(args, "saturate", true),
                                         TRP_CHOICE(args, "round_mode", "up", "down", "nearest")});
}

static void cast(const trp_node_args *args)
{
    args->out[0] = converted(args, trp_attr_dtype(args, "to", TRP_NO_DTYPE));
}

static void cast_like(const trp_node_args *args)
{
    args->out[0] = converted(args, trp_in(args, 1)->dtype);
}

static trp_value clip_bound(const trp_node_args *args, const char *name, size_t index)
{
    if (trp_in(args, index))
        return trp_scalar_input(args, index);
    return trp_has_attr(args, name) ? number(trp_in(args, 0), trp_attr_real(args, name, 0)) : NULL;
}

static void clip(const trp_node_args *args)
{
    trp_value low = clip_bound(args, "min", 1), high = clip_bound(args, "max", 2);
    trp_value raised = low ? maximum(trp_in(args, 0), low) : trp_in(args, 0);
    args->out[0] = high ? minimum(raised, high) : raised;
}

static void is_inf(const trp_node_args *args)
{
    trp_value x = trp_rounded(computable(trp_in(args, 0)));
    trp_value found = expand_like(trp_integer(args->graph, TRP_BOOL, 0), x);
    if (trp_attr_flag(args, "detect_positive", true))
        found = equal(x, number(x, INFINITY));
    if (trp_attr_flag(args, "detect_negative", true))
        found = either(found, equal(x, number(x, -INFINITY)));
    args->out[0] = found;
}

static void is_nan_op(const trp_node_args *args)
{
    args->out[0] = is_nan(computable(trp_in(args, 0)));
}

static void mod(const trp_node_args *args)
{
    trp_value a = trp_in(args, 0), b = trp_in(args, 1);
    args->out[0] =
        trp_attr_flag(args, "fmod", false) ? trp_binary(TRP_OP_REM, a, b) : trp_floor_mod(a, b);
}

static void power(const trp_node_args *args)
{
    trp_expect_type(args, 1, TRP_NUMBERS);
    trp_value base = trp_in(args, 0), exponent = second_operand(args);
    bool real = trp_dtype_is_float(base->dtype) || trp_dtype_is_float(exponent->dtype);
    trp_value x = real ? as_real(base) : base;
    trp_value y;
    if (real && trp_is_constant(exponent) && trp_sym_is(size_of(exponent), 1))
        y = trp_power(trp_insert_axes(x, 0, exponent->rank - x->rank),
                      trp_to_reals(exponent).items[0]);
    else
        y = trp_binary(TRP_OP_POW, x, trp_cast(exponent, x->dtype));
    args->out[0] = trp_cast(y, base->dtype);
}

static void reciprocal_op(const trp_node_args *args)
{
    args->out[0] = reciprocal(trp_in(args, 0));
}

static void sign(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_value rest =
        trp_dtype_is_signed(x->dtype) ? trp_select(less(x, number(x, 0)), number(x, -1), x) : x;
    args->out[0] = trp_select(less(number(x, 0), x), number(x, 1), rest);
}

static void where(const trp_node_args *args)
{
    args->out[0] = trp_select(trp_in(args, 0), trp_in(args, 1), trp_in(args, 2));
}

static const trp_op_def rows[] = {
    {"Abs", 1, 1, 1, 1, TRP_NUMBERS, unary, 0, TRP_OP_ABS},
    {"Acos", 7, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_ACOS},
    {"Acosh", 9, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_ACOSH},
    {"Add", 1, 2, 2, 1, TRP_NUMBERS, binary, 0, TRP_OP_ADD},
    {"And", 1, 2, 2, 1, TRP_BOOLS, binary, 0, TRP_OP_AND},
    {"Asin", 7, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_ASIN},
    {"Asinh", 9, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_ASINH},
    {"Atan", 7, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_ATAN},
    {"Atanh", 9, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_ATANH},
    {"BitShift", 11, 2, 2, 1, TRP_INTEGERS, bit_shift},
    {"BitwiseAnd", 18, 2, 2, 1, TRP_INTEGERS, binary, 0, TRP_OP_AND},
    {"BitwiseNot", 18, 1, 1, 1, TRP_INTEGERS, unary, 0, TRP_OP_NOT},
    {"BitwiseOr", 18, 2, 2, 1, TRP_INTEGERS, binary, 0, TRP_OP_OR},
    {"BitwiseXor", 18, 2, 2, 1, TRP_INTEGERS, binary, 0, TRP_OP_XOR},
    {"Cast", 1, 1, 1, 1, TRP_EVERY_TYPE, cast, .ignored = "round_mode saturate"},
    {"CastLike", 15, 2, 2, 1, TRP_EVERY_TYPE, cast_like, .ignored = "round_mode saturate"},
    {"Ceil", 1, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_CEIL},
    {"Clip", 1, 1, 3, 1, TRP_NUMBERS, clip},
    {"Cos", 7, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_COS},
    {"Cosh", 9, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_COSH},
    {"Div", 1, 2, 2, 1, TRP_NUMBERS, binary, 0, TRP_OP_DIV},
    {"Equal", 1, 2, 2, 1, TRP_ALL_TYPES | TRP_STRINGS, binary, 0, TRP_OP_EQUAL},
    {"Erf", 9, 1, 1, 1, TRP_NUMBERS, erf_op},
    {"Exp", 1, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_EXP},
    {"Expm1", 29, 1, 1, 1, TRP_FLOATS, expm1_op, TRP_IN_F32},
    {"Floor", 1, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_FLOOR},
    {"Greater", 1, 2, 2, 1, TRP_NUMBERS, swapped, 0, TRP_OP_LESS},
    {"GreaterOrEqual", 12, 2, 2, 1, TRP_NUMBERS, swapped, 0, TRP_OP_LESS_EQUAL},
    {"IsInf", 10, 1, 1, 1, TRP_FLOATS | TRP_NARROW_FLOATS, is_inf},
    {"IsNaN", 9, 1, 1, 1, TRP_FLOATS | TRP_NARROW_FLOATS, is_nan_op},
    {"Less", 1, 2, 2, 1, TRP_NUMBERS, binary, 0, TRP_OP_LESS},
    {"LessOrEqual", 12, 2, 2, 1, TRP_NUMBERS, binary, 0, TRP_OP_LESS_EQUAL},
    {"Log", 1, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_LOG},
    {"Log1p", 29, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_LOG1P},
    {"Max", 1, 1, TRP_MANY, 1, TRP_NUMBERS, variadic, 0, TRP_OP_MAX},
    {"Mean", 1, 1, TRP_MANY, 1, TRP_FLOATS, mean, TRP_IN_F32, TRP_OP_ADD},
    {"Min", 1, 1, TRP_MANY, 1, TRP_NUMBERS, variadic, 0, TRP_OP_MIN},
    {"Mod", 10, 2, 2, 1, TRP_NUMBERS, mod},
    {"Mul", 1, 2, 2, 1, TRP_NUMBERS, binary, 0, TRP_OP_MUL},
    {"Neg", 1, 1, 1, 1, TRP_NUMBERS, unary, 0, TRP_OP_NEG},
    {"Not", 1, 1, 1, 1, TRP_BOOLS, unary, 0, TRP_OP_NOT},
    {"Or", 1, 2, 2, 1, TRP_BOOLS, binary, 0, TRP_OP_OR},
    {"Pow", 1, 2, 2, 1, TRP_NUMBERS, power, TRP_IN_F32},
    {"Reciprocal", 1, 1, 1, 1, TRP_FLOATS, reciprocal_op},
    {"Round", 11, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_ROUND},
    {"Sign", 9, 1, 1, 1, TRP_NUMBERS, sign},
    {"Sin", 7, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_SIN},
    {"Sinh", 9, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_SINH},
    {"Sqrt", 1, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_SQRT},
    {"Sub", 1, 2, 2, 1, TRP_NUMBERS, binary, 0, TRP_OP_SUB},
    {"Sum", 1, 1, TRP_MANY, 1, TRP_NUMBERS, variadic, TRP_IN_F32, TRP_OP_ADD},
    {"Tan", 7, 1, 1, 1, TRP_FLOATS, unary, 0, TRP_OP_TAN},
    {"Where", 9, 3, 3, 1, TRP_BOOLS, where, TRP_LATER_STRINGS},
    {"Xor", 1, 2, 2, 1, TRP_BOOLS, binary, 0, TRP_OP_XOR},
};
TRP_FAMILY(trp_math_ops, "Arithmetic, comparison and logic", rows);
