/* Activations, done in place to rows of results that are still in cache. */
#include "area/math.h"
#include "gemm/kernels/tile.h"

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
