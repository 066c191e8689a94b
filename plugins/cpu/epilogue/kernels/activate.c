/* Activations, done in place to rows of results that are still in cache. */
#include "area/math.h"
#include "gemm/kernels/tile.h"

#include <math.h>

/* Each vector is a long chain of dependent operations, so several go together. */
#define AT_ONCE 4

TRP_INLINE vf line_at(trp_affine line, vf x)
{
    return vf_fma(x, vf_splat(line.slope), vf_splat(line.shift));
}

/* 1 + e^-x. With a table of 2^(j / TRP_LANES) in a vector, a cubic is enough for what is left. The
 * sum hides any underflow, so one factor reaches all of the results, and infinity. */
TRP_INLINE vf one_plus_exp_of_minus(vf x)
{
#if TRP_LANES < 8
    return 1 + vf_exp(-x);
#else
    static const float sixteenths[] = {0x1.000000p0F, 0x1.0b5586p0F, 0x1.172b84p0F, 0x1.2387a6p0F,
                                       0x1.306fe0p0F, 0x1.3dea64p0F, 0x1.4bfdaep0F, 0x1.5ab07ep0F,
                                       0x1.6a09e6p0F, 0x1.7a1148p0F, 0x1.8ace54p0F, 0x1.9c4918p0F,
                                       0x1.ae89fap0F, 0x1.c199bep0F, 0x1.d5818ep0F, 0x1.ea4afap0F};
    const vf first = vf_load(sixteenths);
    const vf powers =
        TRP_LANES == 16 ? first : vf_evens(first, vf_load(sixteenths + 16 - TRP_LANES));
    /* Shifted so far, an index's upper bits add to the exponent. The table allows for its lower
     * ones. */
    const int places = 23 - __builtin_ctz(TRP_LANES);
    const vf table = (vf)((vi)powers - (vi_iota() << places));
    const float shift = ROUNDING_SHIFT / TRP_LANES;
    x = vf_clamp(x, -128 * (float)M_LN2, 64);
    const vf index = vf_fma(x, vf_splat(-(float)M_LOG2E), vf_splat(shift)), n = index - shift;
    const vf r = vf_fma(n, vf_splat(LN2_LOW), vf_fma(n, vf_splat(LN2_HIGH), x));
    const vf power = (vf)((vu)vf_permute(table, (vi)index) + ((vu)index << places));
    const float square = TRP_LANES == 16 ? 0.5000162F : 0.5000648F;
    return vf_fma(VF_POLYNOMIAL(r, -1.0F / 6, square, -1, 1), power, vf_splat(1));
#endif
}

/* What a loop is compiled for. In a plain one, the factor and the argument are x itself. */
typedef struct form {
    trp_gate_kind kind;
    bool is_plain;
} form;

TRP_INLINE vf gated(form f, const trp_activation *gate, vf x)
{
    if (f.is_plain)
        return x / one_plus_exp_of_minus(x);
    const vf argument = line_at(gate->argument, x);
    vf factor = line_at(gate->factor, x), opening;
    if (f.kind == TRP_GATE_SIGMOID || f.kind == TRP_GATE_TANH)
        factor = vf_select(vf_splat(gate->factor.slope) == 0, vf_splat(gate->factor.shift), factor);
    if (f.kind == TRP_GATE_SIGMOID)
        return factor / one_plus_exp_of_minus(argument) + gate->shift;
    if (f.kind == TRP_GATE_TANH)
        opening = vf_tanh(argument);
    else if (f.kind == TRP_GATE_ERF)
        opening = 1 + vf_erf(argument);
    else if (f.kind == TRP_GATE_CLAMP)
        opening = vf_clamp(argument, gate->low, gate->high);
    else
        opening = vf_select(argument < 0, vf_splat(gate->low), vf_splat(gate->high));
    return vf_fma(factor, opening, vf_splat(gate->shift));
}

TRP_INLINE bool is_bounded(const trp_activation *gate)
{
    return gate->floor > -INFINITY || gate->ceiling < INFINITY;
}

TRP_INLINE void gate_rows(form f, trp_activation gate, float *results, const int64_t *rows,
                          int64_t count, int64_t columns)
{
    const bool clamps = !f.is_plain && is_bounded(&gate);
    for (int64_t row = 0; row < count; row += AT_ONCE) {
        /* Past the end, the last row stands in. All are read before any is written. */
        float *at[AT_ONCE];
        UNROLLED(i, AT_ONCE)
            at[i] = results + rows[TRP_MIN(row + i, count - 1)];
        for (int64_t column = 0; column < columns; column += TRP_LANES) {
            const int64_t lanes = TRP_MIN(columns - column, TRP_LANES);
            vf values[AT_ONCE];
            /* In this loop even the masks of AVX-512 cost more than a branch. */
            const bool is_whole = __builtin_expect(lanes == TRP_LANES, true);
            UNROLLED(i, AT_ONCE)
                values[i] =
                    is_whole ? vf_load(at[i] + column) : vf_load_part(at[i] + column, (int)lanes);
            UNROLLED(i, AT_ONCE)
                values[i] = gated(f, &gate, values[i]);
            if (clamps)
                UNROLLED(i, AT_ONCE)
                    values[i] = vf_clamp(values[i], gate.floor, gate.ceiling);
            UNROLLED(i, AT_ONCE) {
                if (is_whole)
                    vf_store(at[i] + column, values[i]);
                else
                    vf_store_part(at[i] + column, values[i], (int)lanes);
            }
        }
    }
}

static bool is_identity(trp_affine line)
{
    return line.slope == 1 && line.shift == 0;
}

static __attribute__((noinline)) void activate_rows(const trp_activation *gate, float *results,
                                                    const int64_t *rows, int64_t count,
                                                    int64_t columns)
{
    if (gate->kind == TRP_GATE_SIGMOID && is_identity(gate->factor) &&
        is_identity(gate->argument) && gate->shift == 0 && !is_bounded(gate)) {
        gate_rows((form){TRP_GATE_SIGMOID, true}, *gate, results, rows, count, columns);
        return;
    }
    UNROLLED(kind, TRP_GATE_KINDS)
        if (kind != TRP_GATE_NONE && gate->kind == kind)
            gate_rows((form){(trp_gate_kind)kind}, *gate, results, rows, count, columns);
}

static bool lie_end_to_end(const int64_t *rows, int64_t count, int64_t columns)
{
    if (rows[count - 1] != rows[0] + (count - 1) * columns)
        return false;
    for (int64_t row = 1; row < count; row++)
        if (rows[row] != rows[row - 1] + columns)
            return false;
    return true;
}

/* Rows often lie end to end in fours, as the lines of Winograd's tiles do. Each four is then one
 * row. Returns false, with nothing done, if they do not. */
static bool activate_fours(const trp_activation *gate, float *results, const int64_t *rows,
                           int64_t count, int64_t columns)
{
    int64_t starts[32];
    if (count % 4 != 0 || count / 4 > (int64_t)TRP_COUNTOF(starts))
        return false;
    for (int64_t i = 0; i < count / 4; i++) {
        if (!lie_end_to_end(rows + 4 * i, 4, columns))
            return false;
        starts[i] = rows[4 * i];
    }
    activate_rows(gate, results, starts, count / 4, 4 * columns);
    return true;
}

void TRP_ISA(activate)(const trp_activation *gate, float *results, const int64_t *rows,
                       int64_t count, int64_t columns)
{
    if (count == 0 || (columns % TRP_LANES == 0 && count >= AT_ONCE) ||
        !lie_end_to_end(rows, count, columns)) {
        if (columns % TRP_LANES == 0 || !activate_fours(gate, results, rows, count, columns))
            activate_rows(gate, results, rows, count, columns);
        return;
    }
    /* They would leave lanes idle, so they are cut anew: into long parts, vectors, and the rest. */
    float *next = results + rows[0];
    int64_t left = count * columns;
    while (left > 0) {
        const int64_t vectors = left / TRP_LANES, parts = TRP_MIN(TRP_MAX(vectors, 1), AT_ONCE);
        const int64_t length = vectors ? TRP_MAX(vectors / AT_ONCE, 1) * TRP_LANES : left;
        activate_rows(gate, next, (const int64_t[AT_ONCE]){0, length, 2 * length, 3 * length},
                      parts, length);
        next += parts * length;
        left -= parts * length;
    }
}
