/* Attention's two products, for rows of queries that lie along the lanes. Keys and values are then
 * the factor whose elements are broadcast, so neither needs transposing. */
#pragma once

#include "attention/kernels/tasks.h"

/* Rows are scaled to this length and rounded, so that no element leaves 16 bits, and no sum 32. */
#define ROUNDED_LENGTH 32700

typedef struct trp_lane_product {
    /* c[row][v] = c[row][v] * kept[v] + the sum over k of a[row][k] * b[k][v] */
    const void *a;
    int64_t row_stride, depth_stride;
    const vf *b, *kept; /* With no `kept`, c is only written. */
    vf *c;
    int64_t rows, depth, vectors;
    /* If these are set, an element of a or b is a pair of 16-bit integers. */
    const float *row_scales;
    const vf *lane_scales;
    bool has_vnni;
    /* Fetched meanwhile, a row for each row of c. */
    trp_matrix_view upcoming;
} trp_lane_product;

void TRP_ISA(multiply_lanes)(const trp_lane_product *product);

/* Both read f32 with adjacent columns, and write whole vectors. They return false if a length is
 * zero, not finite, or too far from 1 to be measured.
 *
 * The first gives each row a scale, and pairs its neighbouring elements. The second gives each
 * column a scale, and pairs neighbouring rows. The pitch is in pairs. */
bool TRP_ISA(round_rows)(const trp_matrix_view *block, void *pairs, int64_t pitch, float *scales);
bool TRP_ISA(round_columns)(const trp_matrix_view *block, void *pairs, int64_t pitch,
                            float *scales);

/* Two vectors, scaled and rounded, as the low and high halves of one. */
TRP_INLINE vf rounded_pairs(vf low, vf high, vf factors)
{
    const vf shift = vf_splat(ROUNDING_SHIFT);
    return (vf)(((vu)vf_fma(low, factors, shift) & 0xffff) | (vu)vf_fma(high, factors, shift)
                                                                 << 16);
}

TRP_INLINE vi is_measurable(vf squares)
{
    return (squares >= 1e-24F) & (squares <= 1e30F);
}
