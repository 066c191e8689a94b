/* Products in which each row of A and each column of B has been scaled to about the same length.
 * That allows two things.
 *
 * Rounding to 16-bit integers. A row's length is then at most ROW_LENGTH and a column's
 * COLUMN_LENGTH, so no sum can leave 32 bits, by the Cauchy-Schwarz inequality.
 *
 * Pairing, by Winograd's identity of 1968:
 *     a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1
 * The last two terms, the corrections, are summed once for a row and once for a column. So two
 * additions take the place of a multiplication. Of every three units, the first two are paired,
 * which keeps a core with two adders and two multipliers wholly busy.
 *
 * A unit is one f32 or two 16-bit integers. A panel is its columns' scales, then [unit][column],
 * then their corrections if it is paired.
 *
 * Some values are marks as well:
 *   - A negative scale: the row goes plainly. Of a column of integers: see LIFT.
 *   - A row's scale of zero: it is all zeros, and its results then are too, exactly.
 *   - NaN as a panel's first correction: it goes plainly. */
#pragma once

#include "gemm/kernels/integer.h"

typedef enum arithmetic {
    IN_F32,
    IN_INT16,
    IN_VNNI
} arithmetic;

/* A pair of units, and one more. */
#define STEP_UNITS 3
#define STEP_BYTES (4 * STEP_UNITS)

/* No element is longer than its row, so a row's largest need not be looked for. */
#define ROW_LENGTH INT16_MAX
/* 2^31 over that, less what rounding TRP_INT16_MOST_DEPTH elements can add to each. */
#define COLUMN_LENGTH 64900
/* The sum of a paired input and weight must fit 16 bits too. Weights get more of the range, as
 * their error can be a whole step: see put_weights. */
#define MOST_PAIRED_WEIGHT 20000
#define MOST_PAIRED_INPUT (INT16_MAX - MOST_PAIRED_WEIGHT)

/* The scale of a column of weights under TINY_WEIGHT could be denormal. It is stored times LIFT,
 * and the sign marks it. */
#define TINY_WEIGHT 1e-30F
#define LIFT (-0x1p32F)

/* What undoes that. */
TRP_INLINE vf lowering_of(vf scales)
{
    return vf_select(scales < 0, vf_splat(1 / LIFT), vf_splat(1));
}

/* Of a magnitude, by ratio. Scaling by it rounds nothing. */
TRP_INLINE vf nearest_power_of_two(vf x)
{
    return (vf)((vi)(x * 1.41421356F) & 0x7f800000);
}

/* What columns of f32 are multiplied by. One of zeros has the scale 0. */
TRP_INLINE vf factors_of(vf scales)
{
    return vf_select(scales == 0, scales, 1 / scales);
}

/* Stores half a vector. */
TRP_INLINE void store_rounded(void *to, vf values, float factor)
{
    typedef int16_t narrow
        __attribute__((vector_size(TRP_VECTOR_BYTES / 2), aligned(1), may_alias));
    *(narrow *)to = __builtin_convertvector(
        (vi)vf_fma(values, vf_splat(factor), vf_splat(ROUNDING_SHIFT)), narrow);
}

/* Writes step k of some columns. Only zero becomes zero, so that an infinite input meets the same
 * signs as in f32. */
TRP_INLINE void put_weights(vu *pairs, int64_t k, vf weights, vf scales)
{
    const vf steps = weights / lowering_of(scales) / scales;
    const vi nearest = (vi)((vu)(steps + ROUNDING_SHIFT) - (vu)vf_splat(ROUNDING_SHIFT));
    const vi signs = (weights < 0) - (weights > 0);
    const vi is_lost = (nearest == 0) | vf_is_nan(steps);
    const vu rounded = (vu)((signs & is_lost) | (nearest & ~is_lost));
    *pairs = k % 2 ? *pairs | rounded << 16 : rounded & 0xffff;
}

/* A correction's bits are an integer's unless the arithmetic is IN_F32. So are those of the vectors
 * below. */
typedef struct row_tail {
    float correction, scale;
} row_tail;

TRP_INLINE row_tail *tail_of(const trp_row_block *block, int64_t row)
{
    const int64_t row_bytes = block->binding->product.row_bytes;
    return (row_tail *)trp_offset_by(block->packed, (row + 1) * row_bytes) - 1;
}

TRP_INLINE vf add_integers(vf a, vf b)
{
    return (vf)((vu)a + (vu)b);
}

TRP_INLINE vf add_sums(arithmetic kind, vf a, vf b)
{
    return kind == IN_F32 ? a + b : add_integers(a, b);
}

TRP_INLINE vf add_product(arithmetic kind, vf sum, vf a, vf b)
{
    sum = kind == IN_F32 ? vf_accumulate(sum, a, b)
                         : (vf)trp_add_products_of_halves((vu)sum, (vi)a, (vi)b, kind == IN_VNNI);
    SETTLE(sum);
    return sum;
}

TRP_INLINE vf splat_unit(const void *row, int64_t offset)
{
    typedef int32_t unit __attribute__((aligned(1), may_alias));
    return (vf)((vi){0} + *(const unit *)trp_offset_by(row, offset));
}

TRP_INLINE void load_units(int count, const vf *from, vf *to)
{
    UNROLLED(v, count) {
        to[v] = from[v];
        LOAD_ONCE(to[v]);
    }
}

/* Adds the outer product of the unit that is `offset` bytes into each row, and one row of B. */
TRP_INLINE void add_unit(int rows, int vectors, arithmetic kind, vf *sums, const char *const *a,
                         int64_t offset, const vf *b)
{
    vf weights[PANEL_VECTORS];
    load_units(vectors, b, weights);
    UNROLLED(r, rows) {
        const vf inputs = splat_unit(a[r], offset);
        UNROLLED(v, vectors)
            sums[r * vectors + v] = add_product(kind, sums[r * vectors + v], inputs, weights[v]);
    }
}

TRP_INLINE vf add_units(arithmetic kind, vf a, vf b)
{
    typedef uint16_t halves __attribute__((vector_size(TRP_VECTOR_BYTES)));
    return kind == IN_F32 ? a + b : (vf)((halves)a + (halves)b);
}

/* Adds to a row's sums the products of two units, and those that the corrections take away. */
TRP_INLINE void add_pair(int vectors, arithmetic kind, vf *sums, vf first, vf second,
                         const vf *weights)
{
    UNROLLED(v, vectors)
        sums[v] = add_product(kind, sums[v], add_units(kind, first, weights[vectors + v]),
                              add_units(kind, second, weights[v]));
}

/* Where a tile has got to. */
typedef struct tile_cursor {
    const char *a[TRP_TILE_ROWS];
    int64_t offset; /* Into each row, in bytes. */
    const vf *b;
    const char *upcoming; /* Some lines from here on are fetched with each unit. */
    int64_t upcoming_step;
} tile_cursor;

TRP_INLINE void start_rows(int rows, tile_cursor *at, const void *a, int64_t row_bytes)
{
    UNROLLED(r, rows) {
        at->a[r] = trp_offset_by(a, r * row_bytes);
        KEEP_IN_REGISTER(at->a[r]);
    }
}

TRP_INLINE void pass_units(int count, int vectors, int fetches, tile_cursor *at)
{
    UNROLLED(i, count) {
        UNROLLED(line, fetches)
            prefetch(trp_offset_by(at->upcoming, line * TRP_CACHE_LINE));
        at->upcoming = trp_offset_by(at->upcoming, at->upcoming_step);
    }
    at->b += count * vectors;
    at->offset += 4 * count;
    KEEP_IN_REGISTER(at->offset);
}

/* Adds the units that start before `end` bytes. */
TRP_INLINE void add_units_until(int rows, int vectors, arithmetic kind, int fetches, vf *sums,
                                tile_cursor *at, int64_t end)
{
    while (at->offset < end) {
        add_unit(rows, vectors, kind, sums, at->a, at->offset, at->b);
        pass_units(1, vectors, fetches, at);
    }
}

TRP_INLINE void unscale_columns(int rows, int vectors, vf *sums, const vf *column_scales)
{
    EACH_SUM(r, rows, v, vectors)
        sums[r * vectors + v] *= column_scales[v];
    vi signs = {0};
    UNROLLED(v, vectors)
        signs |= (vi)column_scales[v];
    if (__builtin_expect(vi_any(signs < 0), false))
        EACH_SUM(r, rows, v, vectors)
            sums[r * vectors + v] *= lowering_of(column_scales[v]);
}

/* Turns integer sums into results. The rows' scales are `scale_bytes` apart. */
TRP_INLINE void unscale_integers(int rows, int vectors, vf *sums, const float *row_scales,
                                 int64_t scale_bytes, const vf *column_scales)
{
    EACH_SUM(r, rows, v, vectors)
        sums[r * vectors + v] = __builtin_convertvector((vi)sums[r * vectors + v], vf) *
                                *(const float *)trp_offset_by(row_scales, r * scale_bytes);
    unscale_columns(rows, vectors, sums, column_scales);
}

TRP_INLINE void store_tile(int rows, int vectors, vf *sums, const trp_strip *strip, int64_t row,
                           int64_t column)
{
    const int64_t last_lanes = strip->columns - column - (int64_t)(vectors - 1) * TRP_LANES;
    if (strip->finish)
        tile_finish(
            rows, vectors, sums, strip->finish,
            (tile_place){row, rows, strip->first_column + column, TRP_MIN(last_lanes, TRP_LANES)});
    else
        tile_store(rows, vectors, sums, (float *)strip->sums + row * strip->sums_stride + column,
                   strip->sums_stride);
}

/* In f32: it reads the rows where they lie, and widens the 16-bit weights. */
void TRP_ISA(int16_multiply_plainly)(const trp_strip *strip, trp_range rows);
