/* Conversions to and from the narrow types.
 *
 * A narrow value is held as its codes in a u8 storage, so plugins see only bytes. Views, copies and
 * selections move the codes, and nothing computes on them. */
#include "graph/graph.h"

#include <math.h>

#define CODES (UINT8_MAX + 1)

/* `op` with a number on the right. */
static trp_value with(trp_value x, trp_scalar_op op, double number)
{
    return trp_binary(op, x, trp_real(x->graph, x->dtype, number));
}

static trp_value at_least(trp_value x, double bound)
{
    return trp_binary(TRP_OP_LESS_EQUAL, trp_real(x->graph, x->dtype, bound), x);
}

static trp_value above(trp_value x, double bound)
{
    return trp_binary(TRP_OP_LESS, trp_real(x->graph, x->dtype, bound), x);
}

static trp_value replaced(trp_value x, trp_value where, double number)
{
    return trp_select(where, trp_real(x->graph, x->dtype, number), x);
}

trp_value trp_from_narrow(trp_value x, trp_dtype dtype)
{
    if (trp_dtype_is_narrow(dtype))
        return trp_cast(trp_from_narrow(x, TRP_F32), dtype);
    double table[CODES];
    for (int i = 0; i < CODES; i++) {
        const uint8_t code = (uint8_t)i;
        if (trp_dtype_is_float(x->dtype))
            trp_set_real(dtype, table, i, trp_get_real(x->dtype, &code, 0));
        else
            trp_set_integer(dtype, table, i, trp_get_integer(x->dtype, &code, 0));
    }
    trp_value codes = trp_cast(trp_as_stored(x), TRP_I32);
    codes->storage->holds_bytes = true;
    return trp_gather(trp_constant(x->graph, dtype, 1, &(int64_t){CODES}, table), &codes, 1);
}

/* Halves *size until it is below 2, but fewer than 2^bits times. Returns how many times. */
static trp_value take_exponent(trp_value *size, int bits)
{
    trp_value exponent = trp_real((*size)->graph, (*size)->dtype, 0);
    for (int step = 1 << (bits - 1); step; step /= 2) {
        trp_value is_large = at_least(*size, ldexp(1, step));
        exponent = trp_select(is_large, with(exponent, TRP_OP_ADD, step), exponent);
        *size = trp_select(is_large, with(*size, TRP_OP_MUL, ldexp(1, -step)), *size);
    }
    return exponent;
}

/* These two give the codes as floats. Every step but the one rounding is exact. */

static trp_value float_codes(trp_value x, trp_dtype dtype, bool saturates)
{
    const trp_float_format *format = trp_dtype_format(dtype);
    const int bits = trp_dtype_bits(dtype), one = 1 << format->fraction_bits;
    /* In units of the least normal number. A carry from rounding adds itself to the exponent. */
    trp_value size = with(trp_unary(TRP_OP_ABS, x), TRP_OP_MUL, ldexp(1, format->bias - 1));
    trp_value exponent = take_exponent(&size, bits - 1 - format->fraction_bits);
    trp_value code = trp_binary(TRP_OP_ADD, with(exponent, TRP_OP_MUL, one),
                                trp_unary(TRP_OP_ROUND, with(size, TRP_OP_MUL, one)));
    code = with(code, TRP_OP_MIN, saturates ? format->largest : format->overflow);

    /* Only its reciprocal tells -0 from 0. */
    trp_value inverse = trp_binary(TRP_OP_DIV, trp_real(x->graph, x->dtype, 1), x);
    trp_value is_negative = with(trp_binary(TRP_OP_MIN, x, inverse), TRP_OP_LESS, 0);
    const int sign = 1 << (bits - 1);
    if (format->lacks_negative_zero)
        is_negative =
            trp_binary(TRP_OP_AND, is_negative,
                       trp_binary(TRP_OP_AND, above(code, 0), with(code, TRP_OP_LESS, sign)));
    code = trp_select(is_negative, with(code, TRP_OP_ADD, sign), code);
    trp_value nan = trp_real(x->graph, x->dtype, format->nan);
    /* ONNX asks for a NaN's sign only here, and reading it keeps x in memory. */
    if (!saturates && format->nan < sign) {
        trp_value word = trp_reinterpret(x, x->dtype == TRP_F32 ? TRP_I32 : TRP_I64);
        nan = replaced(nan, with(word, TRP_OP_LESS, 0), format->nan + sign);
    }
    return trp_select(trp_binary(TRP_OP_EQUAL, x, x), code, nan);
}

static trp_value power_codes(trp_value x, trp_narrowing how)
{
    const trp_float_format *format = trp_dtype_format(TRP_F8E8M0);
    /* In units of the least power, which spans more than f32 does. */
    trp_value whole =
        with(trp_unary(TRP_OP_ABS, trp_cast(x, TRP_F64)), TRP_OP_MUL, ldexp(1, format->bias));
    trp_value size = whole, code = take_exponent(&size, trp_dtype_bits(TRP_F8E8M0));
    if (how.rounding != TRP_ROUND_DOWN)
        code = trp_select(how.rounding == TRP_ROUND_UP ? above(size, 1) : at_least(size, 1.5),
                          with(code, TRP_OP_ADD, 1), code);
    trp_value is_valid =
        how.saturates ? trp_binary(TRP_OP_EQUAL, whole, whole)
                      : trp_binary(TRP_OP_AND, at_least(whole, 1),
                                   with(whole, TRP_OP_LESS_EQUAL, ldexp(1, format->largest)));
    return replaced(with(code, TRP_OP_MIN, format->largest), trp_unary(TRP_OP_NOT, is_valid),
                    format->nan);
}

trp_value trp_to_narrow(trp_value x, trp_dtype dtype, trp_narrowing how)
{
    if (x->dtype == dtype)
        return x;
    const bool is_real = trp_dtype_is_float(x->dtype);
    if (is_real || trp_dtype_is_float(dtype)) {
        const bool fits_f32 = x->dtype == TRP_F32 || trp_dtype_size(x->dtype) < sizeof(float);
        x = trp_cast(trp_dtype_is_half(x->dtype) ? trp_rounded(x) : x,
                     fits_f32 ? TRP_F32 : TRP_F64);
    }
    if (trp_dtype_is_float(dtype)) {
        x = dtype == TRP_F8E8M0 ? power_codes(x, how) : float_codes(x, dtype, how.saturates);
        return trp_with_dtype(trp_cast(x, TRP_U8), dtype);
    }
    if (is_real)
        x = trp_cast(trp_unary(TRP_OP_ROUND, x), TRP_I32);
    x = with(trp_cast(x, TRP_U8), TRP_OP_AND, (1 << trp_dtype_bits(dtype)) - 1);
    return trp_with_dtype(x, dtype);
}
