/* Elementary functions of f32 vectors, right for NaN, infinities and denormals. docs/cpu.md gives
 * their errors. The coefficients are minimax fits of the relative error, highest power first. */
#pragma once

#include "vector.h"

#include <math.h>

#define VF_POLYNOMIAL(x, ...) \
    vf_polynomial(x, (const float[]){__VA_ARGS__}, TRP_COUNTOF(((const float[]){__VA_ARGS__})))

/* ln 2 in two parts; a small integer times the first is exact. */
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)

TRP_INLINE vf truth(vi mask)
{
    return (vf)(mask & 1);
}

TRP_INLINE vf vf_polynomial(vf x, const float *coefficients, int count)
{
    vf sum = vf_splat(coefficients[0]);
    TRP_UNROLL
    for (int i = 1; i < count; i++)
        sum = vf_fma(sum, x, vf_splat(coefficients[i]));
    return sum;
}

TRP_INLINE vf vf_clamp(vf x, float low, float high)
{
    return vf_below(vf_splat(high), vf_above(vf_splat(low), x));
}

/* `magnitude` has a clear sign bit. */
TRP_INLINE vf vf_with_sign(vf magnitude, vf sign)
{
    return (vf)((vi)magnitude | ((vi)sign & INT32_MIN));
}

/* Halves go to the even neighbour. */
TRP_INLINE vf vf_round(vf x)
{
#if defined __AVX512F__
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT);
#elif defined __AVX2__
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT);
#else
    vf size = vf_abs(x);
    return vf_with_sign(vf_select(size < 0x1p23F, size + 0x1p23F - 0x1p23F, size), x);
#endif
}

TRP_INLINE vf vf_floor(vf x)
{
    vf nearest = vf_round(x);
    return vf_select(nearest > x, nearest - 1, nearest);
}

TRP_INLINE vf vf_ceil(vf x)
{
    return -vf_floor(-x);
}

/* Truncates and saturates; NaN becomes 0. */
TRP_INLINE vi vf_to_i32(vf x)
{
#if defined __AVX512F__
    __m512i fits = _mm512_maskz_cvttps_epi32(_mm512_cmp_ps_mask(x, x, _CMP_ORD_Q), x);
    return (vi)_mm512_mask_mov_epi32(fits, _mm512_cmp_ps_mask(x, vf_splat(0x1p31F), _CMP_GE_OQ),
                                     _mm512_set1_epi32(INT32_MAX));
#elif defined TRP_X86
    /* The instruction gives INT32_MIN for whatever does not fit. */
    return ((vi)TRP_X86(cvttps_epi32)(x) ^ (x >= 0x1p31F)) & ~vf_is_nan(x);
#else
    vi fits = vf_abs(x) < 0x1p31F;
    vi truncated = __builtin_convertvector((vf)((vi)x & fits), vi);
    return truncated | ((x >= 0x1p31F) & INT32_MAX) | ((x <= -0x1p31F) & INT32_MIN);
#endif
}

/* The same for x below 2^31, but only the low 16 bits are right. */
TRP_INLINE vi vf_to_narrow(vf x)
{
#ifdef TRP_X86
    return (vi)TRP_X86(cvttps_epi32)(x);
#else
    return vf_to_i32(x);
#endif
}

/* e^x = 2^n (1 + r + r^2 curve). */
typedef struct vf_exp_parts {
    vf n, shifted_n, r, curve;
} vf_exp_parts;

TRP_INLINE vf_exp_parts vf_split_exp(vf x)
{
    vf shifted_n = vf_fma(x, vf_splat(1.44269504F), vf_splat(ROUNDING_SHIFT));
    vf n = shifted_n - ROUNDING_SHIFT;
    vf r = vf_fma(n, vf_splat(-LN2_LOW), vf_fma(n, vf_splat(-LN2_HIGH), x));
    vf curve =
        VF_POLYNOMIAL(r, 0.00138825143F, 0.00836655777F, 0.0416672006F, 0.166665435F, 0.49999997F);
    return (vf_exp_parts){n, shifted_n, r, curve};
}

/* 2^n, for n from -126 to 127 in the low bits. */
TRP_INLINE vf vf_power_of_two(vu n)
{
    return (vf)((n + 127) << 23);
}

/* Results that round to zero are made so directly: an underflow costs many processors ten times as
 * much, and masked attention is full of them. */
TRP_INLINE vf vf_exp(vf x)
{
    const float least = -104, most = 89;
#ifdef __AVX512F__
    vf_exp_parts e = vf_split_exp(vf_below(vf_splat(most), x));
#else
    vf_exp_parts e = vf_split_exp(vf_clamp(x, least, most));
#endif
    vf fraction = vf_fma(vf_fma(e.curve, e.r, vf_splat(1)), e.r, vf_splat(1));
#ifdef __AVX512F__
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, vf_splat(least), _CMP_NLT_UQ), fraction,
                                  e.n);
#else
    /* Two factors reach the denormals and infinity. */
    vu n = (vu)e.shifted_n, half = n >> 1;
    return (vf)((vi)fraction & ~(x < least)) * vf_power_of_two(half) * vf_power_of_two(n - half);
#endif
}

TRP_INLINE vf vf_sigmoid(vf x)
{
    vf small = vf_exp(-vf_abs(x));
    return vf_select(x < 0, small, vf_splat(1)) / (small + 1);
}

/* t / (t + 2) for t = e^2x - 1, which is formed without cancellation. */
TRP_INLINE vf vf_tanh(vf x)
{
    vf size = vf_below(vf_splat(10), vf_abs(x));
    vf_exp_parts e = vf_split_exp(size + size);
    vf scale = vf_power_of_two((vu)e.shifted_n);
    vf t = vf_fma(vf_fma(e.r * e.r, e.curve, e.r), scale, scale - 1);
    return vf_with_sign(t / (t + 2), x);
}

/* GELU multiplies what is left of 1 + erf(x) by x, so near 1 every bit counts. The quotient is
 * u = 1 - sqrt(1 - erf), whose errors fade from u + u (1 - u) as it nears 1. */
TRP_INLINE vf vf_erf(vf x)
{
    vf size = vf_below(vf_splat(4.1F), vf_abs(x));
    vf above = VF_POLYNOMIAL(size, 0.0164890736F, 0.00957293157F, -0.0741878301F, 0.582862079F,
                             0.564189672F);
    vf below = VF_POLYNOMIAL(size, 0.0207282882F, -0.0539466888F, 0.272888273F, -0.169435993F,
                             0.751018465F, 1);
    vf u = size * above / below;
    return vf_with_sign(vf_fma(u, 1 - u, u), x);
}

TRP_INLINE vf vf_log(vf x)
{
    /* x = 2^n (1 + r), with 1 + r between the square roots of one half and of two. */
    const uint32_t root_half = 0x3f3504f3;
    vi denormal = x < 0x1p-126F;
    vu bits = (vu)vf_select(denormal, x * 0x1p23F, x) - root_half;
    vf n = __builtin_convertvector(((vi)bits >> 23) - (denormal & 23), vf);
    vf r = (vf)((bits & 0x7fffff) + root_half) - 1;
    vf curve =
        VF_POLYNOMIAL(r, -0.0762243345F, 0.12904948F, -0.132429674F, 0.141817331F, -0.166090727F,
                      0.200019792F, -0.250015825F, 0.333333254F, -0.499999881F);
    vf log = vf_fma(n, vf_splat(LN2_HIGH), vf_fma(r * r, curve, n * LN2_LOW) + r);
    log = vf_select(x < __builtin_inff(), log, x);
    log = vf_select(x == 0, vf_splat(-__builtin_inff()), log);
    return vf_select(x < 0, vf_splat(__builtin_nanf("")), log);
}

/* Adds back the share of x that 1 + x rounded away. */
TRP_INLINE vf vf_log1p(vf x)
{
    vf sum = x + 1, lost = (x - (sum - 1)) / sum;
    return vf_select(sum == 1, x, vf_log(sum) + vf_select(vf_is_nan(lost), vf_splat(0), lost));
}

#define HALF_PI_HIGH 0x1.921fb6p0F
#define HALF_PI_LOW (-0x1.777a5cp-25F)

/* The angle of a point whose coordinates are not negative. */
TRP_INLINE vf vf_angle(vf y, vf x)
{
    const vi steep = y > x;
    const vf t = vf_select(steep, x, y) / vf_select(steep, y, x), square = t * t;
    const vf curve =
        VF_POLYNOMIAL(square, 0.00292068464F, -0.0163678993F, 0.043211814F, -0.0755221024F,
                      0.106660031F, -0.142110556F, 0.199937731F, -0.333331525F);
    const vf angle = vf_fma(t * square, curve, t);
    return vf_select(steep, HALF_PI_HIGH - (angle - HALF_PI_LOW), angle);
}

TRP_INLINE vf vf_atan(vf x)
{
    return vf_with_sign(vf_angle(vf_abs(x), vf_splat(1)), x);
}

TRP_INLINE vf vf_asin(vf x)
{
    return vf_with_sign(vf_angle(vf_abs(x), vf_sqrt((1 - x) * (1 + x))), x);
}

TRP_INLINE vf vf_acos(vf x)
{
    const vf angle = vf_angle(vf_sqrt((1 - x) * (1 + x)), vf_abs(x));
    return vf_select(x < 0, 2 * HALF_PI_HIGH - (angle - 2 * HALF_PI_LOW), angle);
}

/* The largest size of x for vf_sine. */
#define VF_SINE_LIMIT 1e6F

/* sin(x + phase * pi), for a phase of 0 or one half. */
TRP_INLINE vf vf_sine(vf x, float phase)
{
    typedef double wide __attribute__((vector_size(2 * TRP_VECTOR_BYTES)));
    wide angle = __builtin_convertvector(x, wide);
    vf shifted_turns =
        __builtin_convertvector(angle * 0.3183098861837907 + ((double)phase + ROUNDING_SHIFT), vf);
    wide turns = __builtin_convertvector(shifted_turns - ROUNDING_SHIFT - phase, wide);
    /* Pi in two parts; the first product is exact. */
    vf r =
        __builtin_convertvector(angle - turns * 0x1.921fb54p1 - turns * 0x1.10b4611a62633p-29, vf);
    vf size = vf_abs(r), square = r * r;
    vf curve =
        VF_POLYNOMIAL(square, 2.60555157e-06F, -0.000198095047F, 0.00833306462F, -0.166666597F);
    vf sine = vf_below(vf_splat(1), vf_fma(size * square, curve, size));
    return vf_with_sign(sine, (vf)((vu)r ^ (vu)shifted_turns << 31));
}
