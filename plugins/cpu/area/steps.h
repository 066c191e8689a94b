/* What each step makes of the accumulator v and its operands a and b, in the terms of math.h. All
 * are vectors of f32 unless stated. */
#pragma once

#define UNARY_STEPS(X)                              \
    X(KEEP, v)                                      \
    X(FROM_I32, __builtin_convertvector((vi)v, vf)) \
    X(TO_I32, (vf)vf_to_i32(v))                     \
    X(SQUARE, (v * v))                              \
    X(FLOOR, vf_floor(v))                           \
    X(CEIL, vf_ceil(v))                             \
    X(ROUND, vf_round(v))                           \
    X(SQRT, vf_sqrt(v))                             \
    X(EXP, vf_exp(v))                               \
    X(LOG, vf_log(v))                               \
    X(LOG1P, vf_log1p(v))                           \
    X(SIGMOID, vf_sigmoid(v))                       \
    X(TANH, vf_tanh(v))                             \
    X(ERF, vf_erf(v))

/* AT_LEAST and AT_MOST are MAX and MIN where a is not NaN. */
#define BINARY_STEPS(X)                        \
    X(ADD, v + a)                              \
    X(MUL, (v * a))                            \
    X(MAX, vf_max(v, a))                       \
    X(MIN, vf_min(v, a))                       \
    X(AT_LEAST, vf_above(a, v))                \
    X(AT_MOST, vf_below(a, v))                 \
    X(EQUAL, truth(v == a))                    \
    X(SAME_BITS, truth((vi)v == (vi)a))        \
    X(AND, (vf)((vi)v & (vi)a))                \
    X(OR, (vf)((vi)v | (vi)a))                 \
    X(XOR, (vf)((vi)v ^ (vi)a))                \
    X(SUB, v - a)                              \
    X(SUB_FROM, a - v)                         \
    X(DIV, v / a)                              \
    X(DIV_INTO, a / v)                         \
    X(LESS, truth(v < a))                      \
    X(GREATER, truth(v > a))                   \
    X(LESS_EQUAL, truth(v <= a))               \
    X(GREATER_EQUAL, truth(v >= a))            \
    X(I32_ADD, (vf)((vu)v + (vu)a))            \
    X(I32_MUL, (vf)((vu)v * (vu)a))            \
    X(I32_MAX, vf_select((vi)v > (vi)a, v, a)) \
    X(I32_MIN, vf_select((vi)v < (vi)a, v, a)) \
    X(I32_SUB, (vf)((vu)v - (vu)a))            \
    X(I32_SUB_FROM, (vf)((vu)a - (vu)v))       \
    X(I32_LESS, truth((vi)v < (vi)a))          \
    X(I32_GREATER, truth((vi)v > (vi)a))

/* From MUL_THEN_MUL on, each is several steps in one, each rounded. CLAMP_TO_NARROW gives the low
 * 16 bits of TO_I32, where b is below 2^31. CLAMP_NAN_TO_NARROW also takes a for NaN. */
#define TERNARY_STEPS(X)                                                  \
    X(MUL_ADD, vf_fma(v, a, b))                                           \
    X(ADD_PRODUCT, vf_fma(a, b, v))                                       \
    X(MUL_SUB, vf_fma(v, a, -b))                                          \
    X(SUB_FROM_PRODUCT, vf_fma(a, b, -v))                                 \
    X(MUL_SUB_FROM, vf_fma(-v, a, b))                                     \
    X(SUB_PRODUCT, vf_fma(-a, b, v))                                      \
    X(SELECT, vf_select((vi)v == 0, b, a))                                \
    X(KEEP_IF, vf_select((vi)a == 0, b, v))                               \
    X(REPLACE_IF, vf_select((vi)a == 0, v, b))                            \
    X(MUL_THEN_MUL, (v * a * b))                                          \
    X(SUB_THEN_MUL, (v - a) * b)                                          \
    X(DIV_ROUND_ADD, vf_round(v / a) + b)                                 \
    X(CLAMP_TO_NARROW, (vf)vf_to_narrow(vf_below(b, vf_above(a, v))))     \
    X(CLAMP_NAN_TO_NARROW, (vf)vf_to_narrow(vf_below(b, vf_above(v, a)))) \
    X(CLAMP, vf_below(b, vf_above(a, v)))

#define IDENTITY_SUM 0
#define IDENTITY_PRODUCT 1
#define IDENTITY_MAX (-INFINITY)
#define IDENTITY_MIN INFINITY
#define COMBINE_SUM vf_add
#define COMBINE_PRODUCT vf_mul
#define COMBINE_MAX vf_max
#define COMBINE_MIN vf_min

/* Sweeps, which take `in` and a into the totals `out`. These give the number of operands, how
 * totals combine, and the next `total`. The first four are for every kind, in the order of the
 * TRP_OP_REDUCE ops. */
#define REDUCE_STEPS(X)                          \
    X(REDUCE_SUM, 1, SUM, total + v)             \
    X(REDUCE_PRODUCT, 1, PRODUCT, (total * v))   \
    X(REDUCE_MAX, 1, MAX, vf_max(v, total))      \
    X(REDUCE_MIN, 1, MIN, vf_min(v, total))      \
    X(SUM_SQUARES, 1, SUM, vf_fma(v, v, total))  \
    X(SUM_PRODUCTS, 2, SUM, vf_fma(v, a, total)) \
    X(SUM_DEVIATIONS, 2, SUM, vf_fma(v - a, v - a, total))
