/* Products of floats in 16-bit integers. Each row of A is scaled to a length of ROW_LENGTH, each
 * column of B to at most COLUMN_LENGTH, and both are rounded. No sum can then leave 32 bits, by the
 * Cauchy-Schwarz inequality. A panel is its columns' scales, then [pair][column][2]. */
#pragma once

#include "gemm/kernels/integer.h"

/* No element is longer than its row, so a row's largest need not be looked for. */
#define ROW_LENGTH INT16_MAX
/* 2^31 over that, less what rounding TRP_INT16_MOST_DEPTH elements can add to each. */
#define COLUMN_LENGTH 64900
/* Adding this rounds a small number to a whole one, which is then the sum's low bits. */
#define ROUNDER 0x1.8p23F

/* The scale of a column of weights under TINY_WEIGHT could be denormal. It is stored times LIFT,
 * and the sign marks it. */
#define TINY_WEIGHT 1e-30F
#define LIFT (-0x1p32F)

/* What undoes that. */
TRP_INLINE vf lowering_of(vf scales)
{
    return vf_select(scales < 0, vf_splat(1 / LIFT), vf_splat(1));
}

/* Stores half a vector. */
TRP_INLINE void store_rounded(void *to, vf values, float factor)
{
    typedef int16_t narrow
        __attribute__((vector_size(TRP_VECTOR_BYTES / 2), aligned(1), may_alias));
    *(narrow *)to =
        __builtin_convertvector((vi)vf_fma(values, vf_splat(factor), vf_splat(ROUNDER)), narrow);
}

/* Writes step k of some columns. Only zero becomes zero, so that an infinite input meets the same
 * signs as in f32. */
TRP_INLINE void put_weights(vu *pairs, int64_t k, vf weights, vf scales)
{
    const vf steps = weights / lowering_of(scales) / scales;
    const vi nearest = (vi)((vu)(steps + ROUNDER) - (vu)vf_splat(ROUNDER));
    const vi signs = (weights < 0) - (weights > 0);
    const vi is_lost = (nearest == 0) | vf_is_nan(steps);
    const vu rounded = (vu)((signs & is_lost) | (nearest & ~is_lost));
    *pairs = k % 2 ? *pairs | rounded << 16 : rounded & 0xffff;
}

/* Rounded rows, and a panel. */
typedef struct int16_tile {
    const void *a;
    const float *a_scales;          /* NULL to leave the results as integers. */
    int64_t row_bytes, scale_bytes; /* From one row to the next. */
    const vi *panel;
    int64_t pairs;
    const char *upcoming; /* `fetches` lines from here on are fetched with each pair. */
    int64_t upcoming_step;
} int16_tile;

TRP_INLINE void int16_tile_multiply(int rows, int vectors, bool has_vnni, int fetches,
                                    int16_tile at, vf *results)
{
    typedef int32_t pair __attribute__((may_alias));
    const pair *a[TRP_TILE_ROWS];
    UNROLLED(r, rows) {
        a[r] = trp_offset_by(at.a, r * at.row_bytes);
        KEEP_IN_REGISTER(a[r]);
    }
    vu sums[TRP_TILE_ROWS * PANEL_VECTORS];
    UNROLLED(i, rows * vectors)
        sums[i] = (vu){0};
    const vi *b = at.panel + vectors;
    int64_t k = 0;
    do {
        vi weights[PANEL_VECTORS];
        UNROLLED(v, vectors) {
            weights[v] = b[v];
            LOAD_ONCE(weights[v]);
        }
        UNROLLED(r, rows) {
            const vi inputs = (vi){0} + a[r][k];
            UNROLLED(v, vectors) {
                vu sum =
                    trp_add_products_of_halves(sums[r * vectors + v], inputs, weights[v], has_vnni);
                SETTLE(sum);
                sums[r * vectors + v] = sum;
            }
        }
        UNROLLED(line, fetches)
            prefetch(trp_offset_by(at.upcoming, line * TRP_CACHE_LINE));
        at.upcoming = trp_offset_by(at.upcoming, at.upcoming_step);
        b += vectors;
    } while (++k != at.pairs);
    if (!at.a_scales) {
        UNROLLED(i, rows * vectors)
            results[i] = (vf)sums[i];
        return;
    }
    EACH_SUM(r, rows, v, vectors)
        results[r * vectors + v] = __builtin_convertvector((vi)sums[r * vectors + v], vf) *
                                   *(const float *)trp_offset_by(at.a_scales, r * at.scale_bytes) *
                                   (vf)at.panel[v];
    vi signs = {0};
    UNROLLED(v, vectors)
        signs |= at.panel[v];
    if (__builtin_expect(vi_any(signs < 0), false))
        EACH_SUM(r, rows, v, vectors)
            results[r * vectors + v] *= lowering_of((vf)at.panel[v]);
}
