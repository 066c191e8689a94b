/* The scalar operations of symbolic integers, as folding and shape programs both compute them. */
#pragma once

#include "base/common.h"
#include "base/float_env.h"

#include <math.h>

typedef enum trp_sym_kind {
    TRP_SYM_VARIABLE,
    TRP_SYM_SUM,
    TRP_SYM_PRODUCT,
    /* The rest have up to three operands. */
    TRP_SYM_COPY,    /* As a node, it hides an expression that is too deep to simplify. */
    TRP_SYM_MUL_ADD, /* a * b + c. As a node, a polynomial that is too large to expand. */
    TRP_SYM_FLOOR_DIV,
    TRP_SYM_MOD,
    TRP_SYM_MIN,
    TRP_SYM_MAX,
    TRP_SYM_SCALE, /* b holds the bits of the factor. */
    TRP_SYM_EQUAL,
    TRP_SYM_AT_MOST,
    TRP_SYM_SELECT,
    /* In programs only. There a PRODUCT multiplies the present term by a, and a SUM adds it, times
     * a and b, to the total that the last MUL_ADD began. */
    TRP_SYM_CONSTANT,
} trp_sym_kind;

typedef __int128 trp_wide;

typedef union trp_scale_bits {
    float factor;
    uint32_t bits;
} trp_scale_bits;

static inline int64_t trp_saturate(trp_wide x)
{
    return x == (int64_t)x ? (int64_t)x : x < 0 ? INT64_MIN : INT64_MAX;
}

/* A polynomial is added up in 128 bits, since its terms may be far larger than its value. */
typedef struct trp_wide_sum {
    trp_wide total, term;
    bool overflowed;
} trp_wide_sum;

static inline trp_wide_sum trp_start_sum(trp_wide total)
{
    return (trp_wide_sum){total, 1};
}

static inline void trp_multiply_term(trp_wide_sum *sum, int64_t factor)
{
    /* A term that has overflowed keeps its sign, and can still be multiplied by 0. */
    const trp_wide huge = (trp_wide)1 << 126;
    const bool is_negative = (sum->term < 0) != (factor < 0);
    if (__builtin_mul_overflow(sum->term, factor, &sum->term) || sum->term > huge ||
        sum->term < -huge)
        sum->term = is_negative ? -huge : huge;
}

/* Ends the term, and returns the total so far. */
static inline int64_t trp_add_term(trp_wide_sum *sum)
{
    const trp_wide huge = (trp_wide)1 << 120;
    if (!sum->overflowed) {
        sum->overflowed = sum->term > huge || sum->term < -huge;
        sum->total = sum->overflowed ? sum->term : sum->total + sum->term;
    }
    sum->term = 1;
    return trp_saturate(sum->total);
}

static inline int64_t trp_floor_mod(int64_t a, int64_t b)
{
    int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline int64_t trp_floor_quotient(int64_t a, int64_t b)
{
    if (b == 0 || b == -1)
        return trp_saturate((trp_wide)a * b);
    return a / b - (a % b && (a < 0) != (b < 0));
}

/* 1 if the answer would not fit. */
static inline int64_t trp_gcd(int64_t a, int64_t b)
{
    while (b) {
        int64_t rest = trp_floor_mod(a, b);
        a = b;
        b = rest;
    }
    return a == INT64_MIN ? 1 : a < 0 ? -a : a;
}

static inline int64_t trp_scale_f32(int64_t a, int64_t bits)
{
    TRP_USE_DEFAULT_FLOAT_ENV;
    /* Volatile keeps the arithmetic under those settings. */
    const volatile int64_t size = a;
    const volatile float x = floorf((float)size * (trp_scale_bits){.bits = (uint32_t)bits}.factor);
    return isnan(x) ? 0 : x >= 0x1p63f ? INT64_MAX : x <= -0x1p63f ? INT64_MIN : (int64_t)x;
}

static inline int64_t trp_sym_apply(trp_sym_kind kind, int64_t a, int64_t b, int64_t c)
{
    switch (kind) {
    case TRP_SYM_MUL_ADD:
        return trp_saturate((trp_wide)a * b + c);
    case TRP_SYM_FLOOR_DIV:
        return trp_floor_quotient(a, b);
    case TRP_SYM_MOD:
        return trp_floor_mod(a, b);
    case TRP_SYM_MIN:
        return TRP_MIN(a, b);
    case TRP_SYM_MAX:
        return TRP_MAX(a, b);
    case TRP_SYM_SCALE:
        return trp_scale_f32(a, b);
    case TRP_SYM_EQUAL:
        return a == b;
    case TRP_SYM_AT_MOST:
        return a <= b;
    case TRP_SYM_SELECT:
        return a ? b : c;
    default:
        return a;
    }
}
