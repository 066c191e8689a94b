/* Vectors of 64-bit values, which have half as many lanes, and elementary functions of doubles.
 * The coefficients are those of the functions' series. */
#pragma once

#include "vector.h"

typedef double vd __attribute__((vector_size(TRP_VECTOR_BYTES)));
typedef int64_t vl __attribute__((vector_size(TRP_VECTOR_BYTES)));
typedef uint64_t vul __attribute__((vector_size(TRP_VECTOR_BYTES)));

#define WIDE_ROUNDING_SHIFT 0x1.8p52
/* ln 2 in two parts; an exponent times the first is exact. */
#define WIDE_LN2_HIGH 0x1.62e42feep-1
#define WIDE_LN2_LOW 0x1.a39ef35793c76p-33
/* Up to this size, e^x is a normal number. */
#define VD_EXP_LIMIT 708
/* How many terms leave an error below the last bit of a double, and far below that of a float. */
enum {
    EXP_TERMS_FOR_F64 = 12,
    EXP_TERMS_FOR_F32 = 8,
    LOG_TERMS_FOR_F64 = 10,
    LOG_TERMS_FOR_F32 = 6
};

TRP_INLINE vd vd_splat(double value)
{
    return value - (vd){0};
}

TRP_INLINE vd vd_select(vl mask, vd yes, vd no)
{
    return (vd)((mask & (vl)yes) | (~mask & (vl)no));
}

TRP_INLINE vd vd_abs(vd x)
{
    return (vd)((vl)x & INT64_MAX);
}

/* Keeps NaN. */
TRP_INLINE vd vd_at_most(vd x, double limit)
{
    return vd_select(x > limit, vd_splat(limit), x);
}

/* `magnitude` has a clear sign bit. */
TRP_INLINE vd vd_with_sign(vd magnitude, vd sign)
{
    return (vd)((vl)magnitude | ((vl)sign & INT64_MIN));
}

TRP_INLINE vd vd_sqrt(vd x)
{
#ifdef TRP_X86
    return TRP_X86(sqrt_pd)(x);
#else
    for (int lane = 0; lane < TRP_LANES / 2; lane++)
        x[lane] = __builtin_sqrt(x[lane]);
    return x;
#endif
}

TRP_INLINE vd vd_fma(vd a, vd b, vd c)
{
#if defined __FMA__ && defined TRP_X86
    return TRP_X86(fmadd_pd)(a, b, c);
#else
    return a * b + c;
#endif
}

/* An even count, lowest power first. The even and odd powers are summed side by side. */
TRP_INLINE vd vd_polynomial(vd x, const double *coefficients, int count)
{
    vd even = vd_splat(coefficients[count - 2]), odd = vd_splat(coefficients[count - 1]);
    TRP_UNROLL
    for (int i = count - 4; i >= 0; i -= 2) {
        even = vd_fma(even, x * x, vd_splat(coefficients[i]));
        odd = vd_fma(odd, x * x, vd_splat(coefficients[i + 1]));
    }
    return vd_fma(odd, x, even);
}

/* e^x = scale (1 + excess). */
typedef struct vd_exp_parts {
    vd scale, excess;
} vd_exp_parts;

TRP_INLINE vd_exp_parts vd_split_exp(vd x, int terms)
{
    static const double series[] = {1.0 / 2,        1.0 / 6,         1.0 / 24,
                                    1.0 / 120,      1.0 / 720,       1.0 / 5040,
                                    1.0 / 40320,    1.0 / 362880,    1.0 / 3628800,
                                    1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800};
    const vd shifted_n = vd_fma(x, vd_splat(1.4426950408889634), vd_splat(WIDE_ROUNDING_SHIFT));
    const vd n = shifted_n - WIDE_ROUNDING_SHIFT;
    const vd r = vd_fma(n, vd_splat(-WIDE_LN2_LOW), vd_fma(n, vd_splat(-WIDE_LN2_HIGH), x));
    return (vd_exp_parts){(vd)(((vul)shifted_n + 1023) << 52),
                          vd_fma(r * r, vd_polynomial(r, series, terms), r)};
}

/* For x up to VD_EXP_LIMIT in size. */
TRP_INLINE vd vd_exp(vd x, int terms)
{
    const vd_exp_parts e = vd_split_exp(x, terms);
    return (1 + e.excess) * e.scale;
}

/* Likewise. */
TRP_INLINE vd vd_sigmoid(vd x)
{
    const vd small = vd_exp(-vd_abs(x), EXP_TERMS_FOR_F64);
    return vd_select(x < 0, small, vd_splat(1)) / (small + 1);
}

/* e^x - 1, formed without cancellation, for x from 0 up to VD_EXP_LIMIT. */
TRP_INLINE vd vd_expm1(vd x, int terms)
{
    const vd_exp_parts e = vd_split_exp(x, terms);
    return e.excess * e.scale + (e.scale - 1);
}

TRP_INLINE vd vd_tanh(vd x)
{
    const vd t = vd_expm1(2 * vd_at_most(vd_abs(x), 20), EXP_TERMS_FOR_F64);
    return vd_with_sign(t / (t + 2), x);
}

/* For normal x above 0. */
TRP_INLINE vd vd_log(vd x, int terms)
{
    static const double series[] = {2.0 / 3,  2.0 / 5,  2.0 / 7,  2.0 / 9,  2.0 / 11,
                                    2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21};
    /* x = 2^n (1 + r), with 1 + r between the square roots of one half and of two. Its logarithm is
     * twice the inverse hyperbolic tangent of s. */
    const uint64_t root_half = 0x3fe6a09e667f3bcd, one = 0x3ff0000000000000;
    const vul bits = (vul)x + (one - root_half);
    const vd n = (vd)(bits >> 52 | (vul)vd_splat(0x1p52)) - (0x1p52 + 1023);
    const vd r = (vd)((bits & 0xfffffffffffff) + root_half) - 1, s = r / (r + 2);
    const vd rest = s * s * vd_polynomial(s * s, series, terms);
    return n * WIDE_LN2_HIGH + (r - (s * (r - rest) - n * WIDE_LN2_LOW));
}

/* ---- Functions that are as precise as a float needs, for the values that a float can have ---- */

/* Beyond this size, e^x is 0 or infinite as a float. */
#define FLOAT_EXP_LIMIT 110
/* Below this size, a float is its own inverse hyperbolic sine and tangent. */
#define FLOAT_LINEAR_LIMIT 1e-4

/* For finite x above 0, and finite y. */
TRP_INLINE vd vd_rough_pow(vd x, vd y)
{
    const vd log = y * vd_log(x, LOG_TERMS_FOR_F32);
    return vd_exp(vd_with_sign(vd_at_most(vd_abs(log), FLOAT_EXP_LIMIT), log), EXP_TERMS_FOR_F32);
}

TRP_INLINE vd vd_rough_sinh(vd x)
{
    const vd t = vd_expm1(vd_at_most(vd_abs(x), FLOAT_EXP_LIMIT), EXP_TERMS_FOR_F32);
    return vd_with_sign((t + t / (t + 1)) / 2, x);
}

TRP_INLINE vd vd_rough_cosh(vd x)
{
    const vd e = vd_exp(vd_at_most(vd_abs(x), FLOAT_EXP_LIMIT), EXP_TERMS_FOR_F32);
    return (e + 1 / e) / 2;
}

/* These three are for finite results. */
TRP_INLINE vd vd_rough_asinh(vd x)
{
    const vd log = vd_log(vd_abs(x) + vd_sqrt(x * x + 1), LOG_TERMS_FOR_F32);
    return vd_select(vd_abs(x) < FLOAT_LINEAR_LIMIT, x, vd_with_sign(log, x));
}

TRP_INLINE vd vd_rough_acosh(vd x)
{
    return vd_log(x + vd_sqrt(x * x - 1), LOG_TERMS_FOR_F32);
}

TRP_INLINE vd vd_rough_atanh(vd x)
{
    const vd log = vd_log((1 + x) / (1 - x), LOG_TERMS_FOR_F32);
    return vd_select(vd_abs(x) < FLOAT_LINEAR_LIMIT, x, log / 2);
}
