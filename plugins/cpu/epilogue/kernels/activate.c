/* What is done in place to rows of results that are still in cache: gates, and softmax. */
#include "area/math.h"
#include "gemm/kernels/tile.h"

#include <math.h>

TRP_INLINE vf line_at(trp_affine line, vf x)
{
    return vf_fma(x, vf_splat(line.slope), vf_splat(line.shift));
}

TRP_INLINE vf gated(trp_gate_kind kind, const trp_activation *gate, vf x)
{
    const vf factor = line_at(gate->factor, x), argument = line_at(gate->argument, x);
    if (kind == TRP_GATE_SIGMOID)
        return factor / (1 + vf_exp(-argument)) + gate->shift;
    vf opening;
    if (kind == TRP_GATE_ERF)
        opening = 1 + vf_erf(argument);
    else if (kind == TRP_GATE_CLAMP)
        opening = vf_clamp(argument, gate->low, gate->high);
    else
        opening = vf_select(argument < 0, vf_splat(gate->low), vf_splat(gate->high));
    return vf_fma(factor, opening, vf_splat(gate->shift));
}

/* Several vectors at once, since each is a long chain of dependent operations. */
TRP_INLINE void gate_vectors(trp_gate_kind kind, const trp_activation *gate, float *const *at,
                             int count, int64_t lanes)
{
    vf values[4];
    UNROLLED(i, count)
        values[i] = load_lanes(at[i], lanes);
    UNROLLED(i, count)
        store_lanes(at[i], gated(kind, gate, values[i]), lanes);
}

TRP_INLINE void gate_rows(trp_gate_kind kind, trp_activation gate, float *results,
                          const int64_t *rows, int64_t count, int64_t columns)
{
    for (int64_t row = 0; row < count; row += 4) {
        /* Past the end, the last row stands in. All are read before any is written. */
        float *at[4];
        UNROLLED(i, 4)
            at[i] = results + rows[TRP_MIN(row + i, count - 1)];
        for (int64_t left = columns; left > 0; left -= TRP_LANES) {
            gate_vectors(kind, &gate, at, 4, TRP_MIN(left, TRP_LANES));
            UNROLLED(i, 4)
                at[i] = trp_offset_by(at[i], TRP_VECTOR_BYTES);
        }
    }
}

void TRP_ISA(activate)(const trp_activation *gate, float *results, const int64_t *rows,
                       int64_t count, int64_t columns)
{
    UNROLLED(kind, TRP_GATE_KINDS)
        if (kind != TRP_GATE_NONE && gate->kind == kind)
            gate_rows((trp_gate_kind)kind, *gate, results, rows, count, columns);
}

/* Also fills the rest of the row's last vector with what will weigh nothing. */
static vf largest_in(float *row, int64_t columns)
{
    float *last = row + (columns - 1) / TRP_LANES * TRP_LANES;
    vf largest[2];
    largest[0] = largest[1] =
        vf_select(vi_iota() < (int32_t)(row + columns - last), vf_load(last), vf_splat(-INFINITY));
    vf_store(last, largest[0]);
    for (; row < last; row += 2 * TRP_LANES)
        UNROLLED(i, 2)
            largest[i] = vf_above(vf_load(row + i * TRP_LANES), largest[i]);
    return vf_above(largest[0], largest[1]);
}

static vf exponentiate(float *row, int64_t columns, float largest)
{
    vf sum = {0};
    for (int64_t column = 0; column < columns; column += TRP_LANES) {
        const vf weight = vf_exp(vf_load(row + column) - largest);
        vf_store(row + column, weight);
        sum += weight;
    }
    return sum;
}

/* A NaN need not survive the search for the largest, since it reaches the whole row by its sum. */
static void softmax_group(const trp_softmax_rows *softmax, float *rows, int64_t count)
{
    const int64_t columns = softmax->columns, stride = softmax->stride;
    vf partial[TRP_LANES];
    for (int64_t i = 0; i < TRP_LANES; i++)
        partial[i] = i < count ? largest_in(rows + i * stride, columns) : (vf){0};
    const vf largest = fold_lanes(partial, vf_above);
    for (int64_t i = 0; i < count; i++)
        partial[i] = exponentiate(rows + i * stride, columns, largest[i]);
    const vf factors = 1 / fold_lanes(partial, vf_add);
    for (int64_t i = 0; i < count; i++) {
        float *row = rows + i * stride;
        for (int64_t column = 0; column < columns; column += TRP_LANES)
            vf_store(row + column, vf_load(row + column) * factors[i]);
        if (softmax->zeroes_nan && isnan(factors[i]))
            memset(row, 0, (size_t)columns * sizeof *row);
    }
}

void TRP_ISA(softmax)(const trp_softmax_rows *softmax, float *rows, int64_t count)
{
    for (int64_t row = 0; row < count; row += TRP_LANES)
        softmax_group(softmax, rows + row * softmax->stride, TRP_MIN(count - row, TRP_LANES));
}
