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
#define SIGNED_OPS(X, kind, type, wrapping)                                               \
    X(kind, NEG, wrapping, ONE(wrapping), -a)                                             \
    X(kind, ABS, wrapping, ONE(type), a < 0 ? -(wrapping)a : (wrapping)a)                 \
    X(kind, DIV, wrapping, TWO(type), b == -1 ? -(wrapping)a : (wrapping)(b ? a / b : 0)) \
    X(kind, REM, type, TWO(type), b == -1 || b == 0 ? 0 : a % b)                          \
    X(kind, POW, wrapping, TWO(type), signed_power(a, b))                                 \
    X(kind, SHIFT_LEFT, wrapping, TWO(wrapping), b < 8 * sizeof a ? a << b : 0)           \
    X(kind, SHIFT_RIGHT, type, TWO(type), a >> TRP_MIN((wrapping)b, 8 * sizeof a - 1))

#define INTEGER_OPS(X)                          \
    SIGNED_OPS(X, I32, i32, u32)                \
    SIGNED_OPS(X, I64, i64, u64)                \
    ORDER_OPS(X, I64, i64)                      \
    X(I64, ADD, u64, TWO(u64), a + b)           \
    X(I64, SUB, u64, TWO(u64), a - b)           \
    X(I64, AND, u64, TWO(u64), (a & b))         \
    X(I64, OR, u64, TWO(u64), a | b)            \
    X(I64, XOR, u64, TWO(u64), a ^ b)           \
    X(I64, EQUAL, i32, TWO(u64), a == b)        \
    X(I64, SELECT, u64, CHOICE(u64), a ? b : c) \
    ORDER_OPS(X, U64, u64)                      \
    X(U64, ABS, u64, ONE(u64), a)               \
    X(U64, DIV, u64, TWO(u64), b ? a / b : 0)   \
    X(U64, REM, u64, TWO(u64), b ? a % b : 0)   \
    X(U64, POW, u64, TWO(u64), power(a, b))     \
    X(U64, SHIFT_RIGHT, u64, TWO(u64), b < 64 ? a >> b : 0)

INTEGER_OPS(DEFINE)

/* ---- Floats ---- */

static double sigmoid(double x)
{
    double small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

#define FLOAT_OPS(X, kind, type, suffix)              \
    X(kind, REM, type, TWO(type), fmod##suffix(a, b)) \
    X(kind, TAN, type, ONE(type), tan##suffix(a))     \
    X(kind, ASIN, type, ONE(type), asin##suffix(a))   \
    X(kind, ACOS, type, ONE(type), acos##suffix(a))   \
    X(kind, ATAN, type, ONE(type), atan##suffix(a))   \
    X(kind, SINH, type, ONE(type), sinh##suffix(a))   \
    X(kind, COSH, type, ONE(type), cosh##suffix(a))   \
    X(kind, ASINH, type, ONE(type), asinh##suffix(a)) \
    X(kind, ACOSH, type, ONE(type), acosh##suffix(a)) \
    X(kind, ATANH, type, ONE(type), atanh##suffix(a))

#define REAL_OPS(X)                                     \
    FLOAT_OPS(X, F32, f32, f)                           \
    FLOAT_OPS(X, F64, f64, )                            \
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

/* Functions of whole vectors. */
#define VECTORWISE(name, expression)                                           \
    static void name(trp_vectors to, const trp_vectors from[3], int64_t count) \
    {                                                                          \
        for (int64_t k = 0; k < count; k++) {                                  \
            vf a = vf_load(from[0].first + k * from[0].step);                  \
            vf_store(to.first + k * to.step, expression);                      \
        }                                                                      \
    }

TRP_INLINE vf sine(vf x, float phase, float (*exact)(float))
{
    vf result = vf_sine(x, phase);
    if (vi_any(vf_abs(x) > VF_SINE_LIMIT))
        for (int lane = 0; lane < TRP_LANES; lane++)
            if (fabsf(x[lane]) > VF_SINE_LIMIT)
                result[lane] = exact(x[lane]);
    return result;
}

VECTORWISE(F32_SIN, sine(a, 0, sinf))
VECTORWISE(F32_COS, sine(a, 0.5F, cosf))

/* Operations on whole vectors of 64-bit values, where compilers would go lane by lane. */
#define WIDE(name, type, expression)                                                 \
    static void name(trp_vectors to, const trp_vectors from[3], int64_t count)       \
    {                                                                                \
        for (int64_t k = 0; k < count; k++) {                                        \
            for (int at = 0; at < 2 * TRP_VECTOR_BYTES; at += TRP_VECTOR_BYTES) {    \
                __attribute__((unused))                                              \
                const type a = (type)vf_load(from[0].first + k * from[0].step + at), \
                           b = (type)vf_load(from[1].first + k * from[1].step + at); \
                vf_store(to.first + k * to.step + at, (vf)(expression));             \
            }                                                                        \
        }                                                                            \
    }

/* The C library takes the lanes that are not `usual`. */
TRP_INLINE vd unless_unusual(vd x, vl usual, vd result, double (*exact)(double))
{
    if (vi_any((vi)~usual))
        for (int lane = 0; lane < TRP_LANES / 2; lane++)
            if (!usual[lane])
                result[lane] = exact(x[lane]);
    return result;
}

/* Masked softmaxes are full of results that round to zero. */
TRP_INLINE vd wide_exp(vd x)
{
    const vl vanishes = x < -746;
    const vd result = vd_exp((vd)((vl)x & ~vanishes), EXP_TERMS_FOR_F64);
    return unless_unusual(x, vanishes | (vd_abs(x) <= VD_EXP_LIMIT), (vd)((vl)result & ~vanishes),
                          exp);
}

WIDE(F64_EXP, vd, wide_exp(a))
WIDE(F64_LOG, vd,
     unless_unusual(a, (a >= DBL_MIN) & (a <= DBL_MAX), vd_log(a, LOG_TERMS_FOR_F64), log))
WIDE(F64_SIGMOID, vd, unless_unusual(a, vd_abs(a) <= VD_EXP_LIMIT, vd_sigmoid(a), sigmoid))
WIDE(F64_TANH, vd, unless_unusual(a, vd_abs(a) >= 0, vd_tanh(a), tanh))
WIDE(I64_MUL, vul, (a * b))
WIDE(I64_MAX, vl, vd_select(a > b, (vd)a, (vd)b))
WIDE(I64_MIN, vl, vd_select(a < b, (vd)a, (vd)b))
WIDE(U64_MAX, vul, vd_select(a > b, (vd)a, (vd)b))
WIDE(U64_MIN, vul, vd_select(a < b, (vd)a, (vd)b))

/* e^(b log a), in doubles. */
static void F32_POW(trp_vectors to, const trp_vectors from[3], int64_t count)
{
    typedef double doubles __attribute__((vector_size(2 * TRP_VECTOR_BYTES)));
    for (int64_t k = 0; k < count; k++) {
        const vf a = vf_load(from[0].first + k * from[0].step),
                 b = vf_load(from[1].first + k * from[1].step);
        union {
            doubles all;
            vd halves[2];
        } x = {__builtin_convertvector(a, doubles)}, y = {__builtin_convertvector(b, doubles)};
        TRP_UNROLL
        for (int i = 0; i < 2; i++) {
            const vd log = y.halves[i] * vd_log(x.halves[i], LOG_TERMS_FOR_F32),
                     most = vd_splat(VD_EXP_LIMIT);
            x.halves[i] = vd_exp(vd_select(log > most, most, vd_select(log < -most, -most, log)),
                                 EXP_TERMS_FOR_F32);
        }
        const vi zero = ((vi)a == 0) & (b > 0);
        const vi usual = zero | ((a > 0) & (a <= FLT_MAX) & (vf_abs(b) <= FLT_MAX));
        vf result = vf_select(zero, a, __builtin_convertvector(x.all, vf));
        if (vi_any(~usual))
            for (int lane = 0; lane < TRP_LANES; lane++)
                if (!usual[lane])
                    result[lane] = powf(a[lane], b[lane]);
        vf_store(to.first + k * to.step, result);
    }
}

/* ---- Casts ---- */

/* Floats saturate, and NaN becomes 0. `bound` is the first value too large. */
#define SATURATE(type, bound, least, most) \
    (a >= (bound) ? (most) : a > -(bound) ? (type)a : a < 0 ? (least) : 0)
#define TO_I32 SATURATE(int32_t, 0x1p31F, INT32_MIN, INT32_MAX)
#define TO_I64 SATURATE(int64_t, 0x1p63F, INT64_MIN, INT64_MAX)
#define TO_U64 (a >= 0x1p64F ? UINT64_MAX : a > 0 ? (uint64_t)a : (uint64_t)TO_I64)

#define CASTS(X)                  \
    X(F32, I64, f32, i64, TO_I64) \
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
LANEWISE(round_to_bf16, f32, ONE(f32), trp_bf16_to_float(trp_bf16_from_float(a)))
#ifdef TRP_F16_VECTORS
VECTORWISE(round_to_f16, vf_from_f16(vf_to_f16(a)))
#else
LANEWISE(round_to_f16, f32, ONE(f32), trp_f16_to_float(trp_f16_from_float(a)))
#endif

// clang-format off
const trp_lanewise_table TRP_ISA(lanewise) = {
    .ops = {
        INTEGER_OPS(ENTRY)
        REAL_OPS(ENTRY)
        ENTRY(F32, SIN)
        ENTRY(F32, COS)
        ENTRY(F32, POW)
        ENTRY(F64, EXP)
        ENTRY(F64, LOG)
        ENTRY(F64, SIGMOID)
        ENTRY(F64, TANH)
        ENTRY(I64, MUL)
        ENTRY(I64, MAX)
        ENTRY(I64, MIN)
        ENTRY(U64, MAX)
        ENTRY(U64, MIN)
    },
    .casts = {CASTS(CAST_ENTRY)},
    .copy_wide = U64_ABS,
    .round_to_f16 = round_to_f16,
    .round_to_bf16 = round_to_bf16,
};
// clang-format on
