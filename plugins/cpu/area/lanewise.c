/* The operations that work from memory to memory: plain loops, which the compiler vectorises. */
#include "area/frame.h"
#include "area/math.h"
#include "area/wide.h"
#include "half.h"

#include <float.h>
#include <math.h>

typedef float f32 __attribute__((may_alias));
typedef double f64 __attribute__((may_alias));
typedef int32_t i32 __attribute__((may_alias));
typedef uint32_t u32 __attribute__((may_alias));
typedef int64_t i64 __attribute__((may_alias));
typedef uint64_t u64 __attribute__((may_alias));

#define ARGUMENT(type, i) (((const type *)(from[i].first + k * from[i].step))[lane])
#define LANEWISE(name, result, arguments, expression)                          \
    static void name(trp_vectors to, const trp_vectors from[3], int64_t count) \
    {                                                                          \
        for (int64_t k = 0; k < count; k++) {                                  \
            result results[TRP_LANES];                                         \
            for (int lane = 0; lane < TRP_LANES; lane++) {                     \
                arguments;                                                     \
                results[lane] = (result)(expression);                          \
            }                                                                  \
            memcpy(to.first + k * to.step, results, sizeof results);           \
        }                                                                      \
    }
#define ONE(type) type a = ARGUMENT(type, 0)
#define TWO(type) \
    ONE(type);    \
    type b = ARGUMENT(type, 1)
#define CHOICE(type)            \
    ONE(i32);                   \
    type b = ARGUMENT(type, 1); \
    type c = ARGUMENT(type, 2)

#define DEFINE(kind, op, result, arguments, expression) \
    LANEWISE(kind##_##op, result, arguments, expression)
#define ENTRY(kind, op, ...) [TRP_KIND_##kind][TRP_OP_##op] = kind##_##op,

/* ---- Integers ---- */

static uint64_t power(uint64_t base, uint64_t exponent)
{
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1)
            result *= base;
    return result;
}

/* A negative exponent gives a fraction, which truncates to 0 unless the base is 1 or -1. */
static uint64_t signed_power(int64_t base, int64_t exponent)
{
    return exponent < 0 && base != 1 && base != -1 ? 0 : power(base, exponent);
}

#define ORDER_OPS(X, kind, type)         \
    X(kind, LESS, i32, TWO(type), a < b) \
    X(kind, LESS_EQUAL, i32, TWO(type), a <= b)

/* Whatever may overflow is done in the unsigned type. */
#define SIGNED_OPS(X, kind, type, wrapping)                                     \
    X(kind, NEG, wrapping, ONE(wrapping), -a)                                   \
    X(kind, ABS, wrapping, ONE(type), a < 0 ? -(wrapping)a : (wrapping)a)       \
    X(kind, POW, wrapping, TWO(type), signed_power(a, b))                       \
    X(kind, SHIFT_LEFT, wrapping, TWO(wrapping), b < 8 * sizeof a ? a << b : 0) \
    X(kind, SHIFT_RIGHT, type, TWO(type), a >> TRP_MIN((wrapping)b, 8 * sizeof a - 1))

#define INTEGER_OPS(X)                                                   \
    SIGNED_OPS(X, I32, i32, u32)                                         \
    SIGNED_OPS(X, I64, i64, u64)                                         \
    ORDER_OPS(X, I64, i64)                                               \
    X(I64, ADD, u64, TWO(u64), a + b)                                    \
    X(I64, SUB, u64, TWO(u64), a - b)                                    \
    X(I64, DIV, u64, TWO(i64), b == -1 ? -(u64)a : (u64)(b ? a / b : 0)) \
    X(I64, REM, i64, TWO(i64), b == -1 || b == 0 ? 0 : a % b)            \
    X(I64, AND, u64, TWO(u64), (a & b))                                  \
    X(I64, OR, u64, TWO(u64), a | b)                                     \
    X(I64, XOR, u64, TWO(u64), a ^ b)                                    \
    X(I64, EQUAL, i32, TWO(u64), a == b)                                 \
    X(I64, SELECT, u64, CHOICE(u64), a ? b : c)                          \
    ORDER_OPS(X, U64, u64)                                               \
    X(U64, ABS, u64, ONE(u64), a)                                        \
    X(U64, DIV, u64, TWO(u64), b ? a / b : 0)                            \
    X(U64, REM, u64, TWO(u64), b ? a % b : 0)                            \
    X(U64, POW, u64, TWO(u64), power(a, b))                              \
    X(U64, SHIFT_RIGHT, u64, TWO(u64), b < 64 ? a >> b : 0)

INTEGER_OPS(DEFINE)

/* ---- Floats ---- */

static double sigmoid(double x)
{
    double small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

#define REAL_OPS(X)                                     \
    X(F32, REM, f32, TWO(f32), fmodf(a, b))             \
    X(F64, REM, f64, TWO(f64), fmod(a, b))              \
    X(F64, TAN, f64, ONE(f64), tan(a))                  \
    X(F64, ASIN, f64, ONE(f64), asin(a))                \
    X(F64, ACOS, f64, ONE(f64), acos(a))                \
    X(F64, ATAN, f64, ONE(f64), atan(a))                \
    X(F64, SINH, f64, ONE(f64), sinh(a))                \
    X(F64, COSH, f64, ONE(f64), cosh(a))                \
    X(F64, ASINH, f64, ONE(f64), asinh(a))              \
    X(F64, ACOSH, f64, ONE(f64), acosh(a))              \
    X(F64, ATANH, f64, ONE(f64), atanh(a))              \
    X(F64, POW, f64, TWO(f64), pow(a, b))               \
    X(F64, NEG, f64, ONE(f64), -a)                      \
    X(F64, ABS, f64, ONE(f64), fabs(a))                 \
    X(F64, FLOOR, f64, ONE(f64), floor(a))              \
    X(F64, CEIL, f64, ONE(f64), ceil(a))                \
    X(F64, ROUND, f64, ONE(f64), nearbyint(a))          \
    X(F64, SQRT, f64, ONE(f64), sqrt(a))                \
    X(F64, LOG1P, f64, ONE(f64), log1p(a))              \
    X(F64, ERF, f64, ONE(f64), erf(a))                  \
    X(F64, SIN, f64, ONE(f64), sin(a))                  \
    X(F64, COS, f64, ONE(f64), cos(a))                  \
    X(F64, ADD, f64, TWO(f64), a + b)                   \
    X(F64, MUL, f64, TWO(f64), (a * b))                 \
    X(F64, MAX, f64, TWO(f64), a > b || a != a ? a : b) \
    X(F64, MIN, f64, TWO(f64), a < b || a != a ? a : b) \
    X(F64, SUB, f64, TWO(f64), a - b)                   \
    X(F64, DIV, f64, TWO(f64), a / b)                   \
    X(F64, EQUAL, i32, TWO(f64), a == b)                \
    X(F64, LESS, i32, TWO(f64), a < b)                  \
    X(F64, LESS_EQUAL, i32, TWO(f64), a <= b)

REAL_OPS(DEFINE)

/* ---- Operations on whole vectors, where compilers would go lane by lane ---- */

/* A value of 64 bits takes two `words`. */
#define VECTORWISE(name, words, type, expression)                                     \
    static void name(trp_vectors to, const trp_vectors from[3], int64_t count)        \
    {                                                                                 \
        for (int64_t k = 0; k < count; k++) {                                         \
            for (int at = 0; at < (words)*TRP_VECTOR_BYTES; at += TRP_VECTOR_BYTES) { \
                __attribute__((unused))                                               \
                const type a = (type)vf_load(from[0].first + k * from[0].step + at),  \
                           b = (type)vf_load(from[1].first + k * from[1].step + at);  \
                vf_store(to.first + k * to.step + at, (vf)(expression));              \
            }                                                                         \
        }                                                                             \
    }

/* The C library's `exact` takes the lanes that are not `usual`. It can use `lane`. */
#define UNLESS_UNUSUAL(usual, fast, exact)                                         \
    ({                                                                             \
        const __auto_type unusual = ~(usual);                                      \
        __auto_type result = fast;                                                 \
        if (vi_any((vi)unusual))                                                   \
            for (size_t lane = 0; lane < sizeof result / sizeof result[0]; lane++) \
                if (unusual[lane])                                                 \
                    result[lane] = exact;                                          \
        result;                                                                    \
    })

typedef double doubles __attribute__((vector_size(2 * TRP_VECTOR_BYTES)));

typedef union halves {
    doubles all;
    vd half[2];
} halves;

/* Computes with the floats `a` and `b` as the doubles x and y. */
#define IN_DOUBLES(expression)                                               \
    ({                                                                       \
        halves as = {__builtin_convertvector(a, doubles)},                   \
               bs = {__builtin_convertvector(b, doubles)};                   \
        TRP_UNROLL for (int i = 0; i < 2; i++)                               \
        {                                                                    \
            __attribute__((unused)) const vd x = as.half[i], y = bs.half[i]; \
            as.half[i] = expression;                                         \
        }                                                                    \
        __builtin_convertvector(as.all, vf);                                 \
    })

TRP_INLINE vi is_finite(vf x)
{
    return vf_abs(x) <= FLT_MAX;
}

TRP_INLINE vf float_power(vf a, vf b)
{
    const vi zero = ((vi)a == 0) & (b > 0);
    return UNLESS_UNUSUAL(zero | ((a > 0) & is_finite(a) & is_finite(b)),
                          vf_select(zero, a, IN_DOUBLES(vd_rough_pow(x, y))),
                          powf(a[lane], b[lane]));
}

/* Masked softmaxes are full of results that round to zero. */
TRP_INLINE vd wide_exp(vd x)
{
    const vl vanishes = x < -746;
    const vd e = vd_exp((vd)((vl)x & ~vanishes), EXP_TERMS_FOR_F64);
    return UNLESS_UNUSUAL(vanishes | (vd_abs(x) <= VD_EXP_LIMIT), (vd)((vl)e & ~vanishes),
                          exp(x[lane]));
}

/* A double's quotient truncates to the right one. */
TRP_INLINE vu quotient(vi a, vi b)
{
    const vi plain = (b != 0) & (b != -1), divisor = (b & plain) | (~plain & 1);
    const vu q = (vu) __builtin_convertvector(
        __builtin_convertvector(a, doubles) / __builtin_convertvector(divisor, doubles), vi);
    return (q & (vu)plain) | (-q & (vu)(b == -1));
}

#define SINE(fast, exact) UNLESS_UNUSUAL(~(vf_abs(a) > VF_SINE_LIMIT), fast, exact(a[lane]))
#define ROUGH(name, usual) UNLESS_UNUSUAL(usual, IN_DOUBLES(vd_rough_##name(x)), name##f(a[lane]))

#define VECTOR_OPS(X)                                                                              \
    X(F32, SIN, vf, SINE(vf_sine(a, 0), sinf))                                                     \
    X(F32, COS, vf, SINE(vf_sine(a, 0.5F), cosf))                                                  \
    X(F32, TAN, vf, SINE(vf_sine(a, 0) / vf_sine(a, 0.5F), tanf))                                  \
    X(F32, ASIN, vf, vf_asin(a))                                                                   \
    X(F32, ACOS, vf, vf_acos(a))                                                                   \
    X(F32, ATAN, vf, vf_atan(a))                                                                   \
    X(F32, SINH, vf, IN_DOUBLES(vd_rough_sinh(x)))                                                 \
    X(F32, COSH, vf, IN_DOUBLES(vd_rough_cosh(x)))                                                 \
    X(F32, ASINH, vf, ROUGH(asinh, is_finite(a)))                                                  \
    X(F32, ACOSH, vf, ROUGH(acosh, (a >= 1) & is_finite(a)))                                       \
    X(F32, ATANH, vf, ROUGH(atanh, vf_abs(a) < 1))                                                 \
    X(F32, POW, vf, float_power(a, b))                                                             \
    X(F64, EXP, vd, wide_exp(a))                                                                   \
    X(F64, LOG, vd,                                                                                \
      UNLESS_UNUSUAL((a >= DBL_MIN) & (a <= DBL_MAX), vd_log(a, LOG_TERMS_FOR_F64), log(a[lane]))) \
    X(F64, SIGMOID, vd,                                                                            \
      UNLESS_UNUSUAL(vd_abs(a) <= VD_EXP_LIMIT, vd_sigmoid(a), sigmoid(a[lane])))                  \
    X(F64, TANH, vd, vd_tanh(a))                                                                   \
    X(I32, DIV, vi, quotient(a, b))                                                                \
    X(I32, REM, vi, ((vu)a - quotient(a, b) * (vu)b) & (vu)(b != 0))                               \
    X(I64, MUL, vul, (a * b))                                                                      \
    X(I64, MAX, vl, vd_select(a > b, (vd)a, (vd)b))                                                \
    X(I64, MIN, vl, vd_select(a < b, (vd)a, (vd)b))                                                \
    X(U64, MAX, vul, vd_select(a > b, (vd)a, (vd)b))                                               \
    X(U64, MIN, vul, vd_select(a < b, (vd)a, (vd)b))

#define DEFINE_VECTORWISE(kind, op, type, expression) \
    VECTORWISE(kind##_##op, trp_kind_width(TRP_KIND_##kind) / 4, type, expression)

VECTOR_OPS(DEFINE_VECTORWISE)

/* ---- Casts ---- */

/* Floats saturate, and NaN becomes 0. `bound` is the first value too large. */
#define SATURATE(type, bound, least, most) \
    (a >= (bound) ? (most) : a > -(bound) ? (type)a : a < 0 ? (least) : 0)
#define TO_I32 SATURATE(int32_t, 0x1p31F, INT32_MIN, INT32_MAX)
#define TO_I64 SATURATE(int64_t, 0x1p63F, INT64_MIN, INT64_MAX)
#define TO_U64 (a >= 0x1p64F ? UINT64_MAX : a > 0 ? (uint64_t)a : (uint64_t)TO_I64)

#define CASTS(X)                  \
    X(F32, U64, f32, u64, TO_U64) \
    X(F32, F64, f32, f64, a)      \
    X(F64, I32, f64, i32, TO_I32) \
    X(F64, I64, f64, i64, TO_I64) \
    X(F64, U64, f64, u64, TO_U64) \
    X(F64, F32, f64, f32, a)      \
    X(I32, I64, i32, i64, a)      \
    X(I32, U64, i32, u64, a)      \
    X(I32, F64, i32, f64, a)      \
    X(I64, I32, i64, u32, a)      \
    X(I64, F32, i64, f32, a)      \
    X(I64, F64, i64, f64, a)      \
    X(U64, I32, u64, u32, a)      \
    X(U64, F32, u64, f32, a)      \
    X(U64, F64, u64, f64, a)

#define DEFINE_CAST(from, to, source, result, expression) \
    LANEWISE(from##_to_##to, result, ONE(source), expression)
#define CAST_ENTRY(from, to, ...) [TRP_KIND_##from][TRP_KIND_##to] = from##_to_##to,

CASTS(DEFINE_CAST)
LANEWISE(any_F32_to_I64, i64, ONE(f32), TO_I64)

/* Most such casts are of indices, which fit 32 bits. */
static void F32_to_I64(trp_vectors to, const trp_vectors from[3], int64_t count)
{
    typedef int64_t longs __attribute__((vector_size(2 * TRP_VECTOR_BYTES), aligned(1), may_alias));
    for (int64_t k = 0; k < count; k++, to.first += to.step) {
        const trp_vectors one[3] = {{from[0].first + k * from[0].step}};
        const vf a = vf_load(one[0].first);
        if (vi_any(vf_abs(a) >= 0x1p31F))
            any_F32_to_I64(to, one, 1);
        else
            *(longs *)to.first = __builtin_convertvector(vf_to_i32(a), longs);
    }
}

LANEWISE(round_to_bf16, f32, ONE(f32), trp_bf16_to_float(trp_bf16_from_float(a)))
#ifdef TRP_F16_VECTORS
VECTORWISE(round_to_f16, 1, vf, vf_from_f16(vf_to_f16(a)))
#else
LANEWISE(round_to_f16, f32, ONE(f32), trp_f16_to_float(trp_f16_from_float(a)))
#endif

// clang-format off
const trp_lanewise_table TRP_ISA(lanewise) = {
    .ops = {
        INTEGER_OPS(ENTRY)
        REAL_OPS(ENTRY)
        VECTOR_OPS(ENTRY)
    },
    .casts = {CASTS(CAST_ENTRY) CAST_ENTRY(F32, I64)},
    .copy_wide = U64_ABS,
    .round_to_f16 = round_to_f16,
    .round_to_bf16 = round_to_bf16,
};
// clang-format on
