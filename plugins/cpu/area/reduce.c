/* Reductions. Each sweeps over a tile with its totals in registers. All kinds travel as the bits of
 * a vf, in which a 64-bit value takes two words. */
#include "area/frame.h"
#include "area/math.h"
#include "area/wide.h"

/* Independent totals, enough to hide the latency of one operation. */
#define CHAINS 4
/* From this many vectors on, the chains lie along one row instead of across several. */
#define LONG_ROW 16

typedef struct rule {
    int words, arity;
    vf identity;
    vf (*combine)(vf, vf);
    vf (*take)(vf total, vf v, vf a);
} rule;

typedef struct operands {
    trp_area_place of[2];
} operands;

/* Takes in the first `words` of the vector that starts at column x of row y. */
TRP_INLINE vf take(rule r, vf total, operands from, int64_t x, int64_t y, int words)
{
    vf in[2] = {0};
    TRP_UNROLL
    for (int i = 0; i < r.arity; i++) {
        const char *at = trp_value_at(&from.of[i], x, y);
        in[i] = words == TRP_LANES ? vf_load_once(at) : vf_load_part(at, words);
    }
    const vf taken = r.take(total, in[0], in[1]);
    return words == TRP_LANES ? taken : vf_select(vi_iota() < words, taken, total);
}

/* Takes the columns from x on, of `rows` rows from y on, into a vector for each. */
TRP_INLINE void take_rows(rule r, vf *totals, operands from, int64_t x, int64_t y, int rows,
                          int64_t columns)
{
    const int lanes = TRP_LANES / r.words, rest = (int)(columns & (lanes - 1));
    for (; x + lanes <= columns; x += lanes) {
        TRP_UNROLL
        for (int k = 0; k < rows; k++)
            totals[k] = take(r, totals[k], from, x, y + k, TRP_LANES);
    }
    if (rest) {
        TRP_UNROLL
        for (int k = 0; k < rows; k++)
            totals[k] = take(r, totals[k], from, x, y + k, rest * r.words);
    }
}

TRP_INLINE vf take_row(rule r, operands from, int64_t y, int64_t columns)
{
    const int64_t lanes = TRP_LANES / r.words;
    vf totals[CHAINS] = {r.identity, r.identity, r.identity, r.identity};
    int64_t x = 0;
    if (columns >= LONG_ROW * lanes) {
        for (; x + CHAINS * lanes <= columns; x += CHAINS * lanes) {
            TRP_UNROLL
            for (int k = 0; k < CHAINS; k++)
                totals[k] = take(r, totals[k], from, x + k * lanes, y, TRP_LANES);
        }
        totals[0] = r.combine(r.combine(totals[0], totals[1]), r.combine(totals[2], totals[3]));
    }
    take_rows(r, totals, from, x, y, 1, columns);
    return totals[0];
}

/* Lane i of the result is the total of vector i, combined in an order that does not depend on i. */
TRP_INLINE vf fold(rule r, const vf *vectors, int count)
{
    vf v[TRP_LANES];
    if (r.words == 2) {
        v[1] = r.identity;
        for (int k = 0; k < count; k++) {
            v[0] = vectors[k];
            for (int apart = TRP_LANES / 2; apart > 1; apart /= 2)
                v[0] = r.combine(v[0], vf_permute(v[0], vi_iota() ^ apart));
            v[1] = vf_select(vi_iota() / 2 == k, vf_permute(v[0], vi_iota() & 1), v[1]);
        }
        return v[1];
    }
    TRP_UNROLL
    for (int k = 0; k < TRP_LANES; k++)
        v[k] = k < count ? vectors[k] : r.identity;
    /* Each round halves the lanes of every vector, and packs two into one. */
    TRP_UNROLL
    for (int round = 1; round <= __builtin_ctz(TRP_LANES); round++) {
        const int left = TRP_LANES >> round;
        TRP_UNROLL
        for (int k = 0; k < left; k++)
            v[k] = r.combine(vf_evens(v[2 * k], v[2 * k + 1]), vf_odds(v[2 * k], v[2 * k + 1]));
    }
    return v[0];
}

TRP_INLINE void sweep_across(rule r, char *totals, operands from, int64_t rows, int64_t columns)
{
    const int lanes = TRP_LANES / r.words;
    for (int64_t y = 0; y < rows; y += lanes, totals += TRP_VECTOR_BYTES) {
        const int count = (int)TRP_MIN(rows - y, lanes);
        vf partial[TRP_LANES];
        int done = 0;
        for (; r.words == 1 && columns < LONG_ROW * lanes && done + CHAINS <= count;) {
            vf some[CHAINS] = {r.identity, r.identity, r.identity, r.identity};
            take_rows(r, some, from, 0, y + done, CHAINS, columns);
            TRP_UNROLL
            for (int k = 0; k < CHAINS; k++)
                partial[done++] = some[k];
        }
        for (; done < count; done++)
            partial[done] = take_row(r, from, y + done, columns);
        vf_store(totals, r.combine(vf_load(totals), fold(r, partial, count)));
    }
}

TRP_INLINE void take_column(rule r, char *totals, operands from, int64_t x, int64_t y, int rows,
                            int words)
{
    vf total = vf_load(totals + x * 4 * r.words);
    TRP_UNROLL
    for (int k = 0; k < rows; k++)
        total = take(r, total, from, x, y + k, words);
    vf_store(totals + x * 4 * r.words, total);
}

TRP_INLINE void take_band(rule r, char *totals, operands from, int64_t y, int rows, int64_t columns)
{
    const int lanes = TRP_LANES / r.words, rest = (int)(columns & (lanes - 1));
    for (int64_t x = 0; x < columns - rest; x += lanes)
        take_column(r, totals, from, x, y, rows, TRP_LANES);
    if (rest)
        take_column(r, totals, from, columns - rest, y, rows, rest * r.words);
}

/* A band has few enough rows that they can all fall in one set of the first-level cache. */
TRP_INLINE void sweep_down(rule r, char *totals, operands from, int64_t rows, int64_t columns)
{
    int64_t y = 0;
    for (; y + CHAINS <= rows; y += CHAINS)
        take_band(r, totals, from, y, CHAINS, columns);
    for (; y < rows; y++)
        take_band(r, totals, from, y, 1, columns);
}

#define SWEEP(name, way, ...)                                                                \
    static void name##_##way(char *totals, const trp_area_place *v, const trp_area_place *a, \
                             int64_t rows, int64_t columns)                                  \
    {                                                                                        \
        sweep_##way((rule){__VA_ARGS__}, totals, (operands){{*v, *a}}, rows, columns);       \
    }
#define REDUCER(name, words, arity, identity, combine, expression)    \
    TRP_INLINE vf name##_take(vf total, vf v, vf a)                   \
    {                                                                 \
        (void)a;                                                      \
        return expression;                                            \
    }                                                                 \
    SWEEP(name, across, words, arity, identity, combine, name##_take) \
    SWEEP(name, down, words, arity, identity, combine, name##_take)

#define DEFINE_F32(name, arity, plain, expression) \
    REDUCER(name, 1, arity, vf_splat(IDENTITY_##plain), COMBINE_##plain, expression)
#define F32_ENTRY(name, arity, plain, expression)                                        \
    [TRP_KIND_F32][TRP_STEP_##name - TRP_STEP_REDUCE_SUM] = {name##_across, name##_down, \
                                                             REDUCE_##plain##_down},

REDUCE_STEPS(DEFINE_F32)

#define FIRST_IF(condition) vf_select((vi)(condition), (vf)a, (vf)b)
#define OTHER_KINDS(X)                                       \
    X(I32, SUM, vu, 0, a + b)                                \
    X(I32, PRODUCT, vu, 1, (a * b))                          \
    X(I32, MAX, vi, INT32_MIN, FIRST_IF(a > b))              \
    X(I32, MIN, vi, INT32_MAX, FIRST_IF(a < b))              \
    X(F64, SUM, vd, 0, a + b)                                \
    X(F64, PRODUCT, vd, 1, (a * b))                          \
    X(F64, MAX, vd, -INFINITY, FIRST_IF((a > b) | (a != a))) \
    X(F64, MIN, vd, INFINITY, FIRST_IF((a < b) | (a != a)))  \
    X(I64, SUM, vul, 0, a + b)                               \
    X(I64, PRODUCT, vul, 1, (a * b))                         \
    X(I64, MAX, vl, INT64_MIN, FIRST_IF(a > b))              \
    X(I64, MIN, vl, INT64_MAX, FIRST_IF(a < b))              \
    X(U64, MAX, vul, 0, FIRST_IF(a > b))                     \
    X(U64, MIN, vul, UINT64_MAX, FIRST_IF(a < b))

#define DEFINE_OTHER(kind, op, type, identity, expression)                                     \
    TRP_INLINE vf kind##_##op(vf first, vf second)                                             \
    {                                                                                          \
        const type a = (type)first, b = (type)second;                                          \
        return (vf)(expression);                                                               \
    }                                                                                          \
    REDUCER(kind##_##op, trp_kind_width(TRP_KIND_##kind) / 4, 1, (vf)((type){0} + (identity)), \
            kind##_##op, kind##_##op(v, total))
#define OTHER_ENTRY(kind, op, ...)                                    \
    [TRP_KIND_##kind][TRP_STEP_REDUCE_##op - TRP_STEP_REDUCE_SUM] = { \
        kind##_##op##_across, kind##_##op##_down, kind##_##op##_down},

OTHER_KINDS(DEFINE_OTHER)

#define SEARCH_ENTRY(name, ...)                                                      \
    [TRP_KIND_U64][TRP_STEP_##name - TRP_STEP_REDUCE_SUM] = {TRP_ISA(name##_across), \
                                                             TRP_ISA(name##_down), U64_MAX_down},

// clang-format off
const trp_reducer TRP_ISA(reducers)[TRP_KIND_COUNT][TRP_REDUCER_COUNT] = {
    REDUCE_STEPS(F32_ENTRY)
    OTHER_KINDS(OTHER_ENTRY)
    TRP_SEARCHES(SEARCH_ENTRY)
};
// clang-format on
