/* Products too thin for the tile, which are bound by how their large operand is read. */
#include "gemm/kernels/tile.h"

#define AT_ONCE 4
#define SWEPT_ROWS 8

/* Runs the tile's finish over complete sums. */
static void finish_sums(const trp_strip *strip)
{
    trp_strip part = *strip;
    part.segment_count = 0;
    part.resumes = true;
    for (int64_t done = 0; strip->finish && done < strip->columns; done += part.columns) {
        part.columns = TRP_MIN(strip->columns - done, PANEL_VECTORS * TRP_LANES);
        part.first_column = strip->first_column + done;
        part.sums = (float *)strip->sums + done;
        TRP_ISA(multiply)(&part);
    }
}

TRP_INLINE vf add_neighbours(vf a, vf b)
{
    return vf_evens(a, b) + vf_odds(a, b);
}

/* Lane i of the result is the i-th product. */
TRP_INLINE vf dot_products(const trp_strip *strip, const float *const *a, const float *const *b)
{
    vf sums[AT_ONCE] = {0};
    for (int64_t s = 0; s < strip->segment_count; s++) {
        const trp_segment at = strip->segments[s];
        int64_t k = 0;
        for (; k + TRP_LANES <= at.length; k += TRP_LANES)
            UNROLLED(i, AT_ONCE)
                sums[i] =
                    vf_fma(vf_load(a[i] + at.a_offset + k), vf_load(b[i] + at.b_row + k), sums[i]);
        if (k < at.length)
            UNROLLED(i, AT_ONCE)
                sums[i] = vf_fma(vf_load_part(a[i] + at.a_offset + k, (int)(at.length - k)),
                                 vf_load_part(b[i] + at.b_row + k, (int)(at.length - k)), sums[i]);
    }
    vf totals = add_neighbours(add_neighbours(sums[0], sums[1]), add_neighbours(sums[2], sums[3]));
    TRP_UNROLL
    for (int width = TRP_LANES; width > AT_ONCE; width /= 2)
        totals = add_neighbours(totals, totals);
    return totals;
}

/* One row by a whole vector of columns, which gives the same bits for less adding across lanes. */
TRP_INLINE void dot_columns(const trp_strip *strip, int64_t row, int64_t column)
{
    const float *a = (const float *)strip->a + strip->a_rows[row] + strip->segments->a_offset;
    const float *b = (const float *)strip->b + column * strip->b_stride + strip->segments->b_row;
    const int64_t length = strip->segments->length, b_stride = strip->b_stride;
    vf sums[TRP_LANES];
    for (int64_t first = 0; first < TRP_LANES; first += AT_ONCE, b += AT_ONCE * b_stride) {
        vf some[AT_ONCE] = {0};
        for (int64_t k = 0; k < length; k += TRP_LANES)
            UNROLLED(i, AT_ONCE)
                some[i] = vf_fma(vf_load(a + k), vf_load(b + i * b_stride + k), some[i]);
        UNROLLED(i, AT_ONCE)
            sums[first + i] = some[i];
    }
    float *to = (float *)strip->sums + row * strip->sums_stride + column;
    const vf totals = fold_lanes(sums, vf_add);
    vf_store(to, strip->resumes ? vf_load(to) + totals : totals);
}

void TRP_ISA(multiply_dots)(const trp_strip *strip)
{
    /* A group runs along a row, unless there is only one column. */
    const bool down = strip->columns == 1;
    const int64_t lines = down ? 1 : strip->rows, length = down ? strip->rows : strip->columns;
    int64_t first = 0;
    if (!down && strip->segment_count == 1 && strip->segments->length % TRP_LANES == 0)
        for (; first + TRP_LANES <= length; first += TRP_LANES)
            for (int64_t row = 0; row < strip->rows; row++)
                dot_columns(strip, row, first);
    for (; first < length; first += AT_ONCE) {
        for (int64_t line = 0; line < lines; line++) {
            const float *a[AT_ONCE], *b[AT_ONCE];
            float *sums[AT_ONCE];
            UNROLLED(i, AT_ONCE) {
                const int64_t position = TRP_MIN(first + i, length - 1);
                const int64_t row = down ? position : line, column = down ? 0 : position;
                a[i] = (const float *)strip->a + strip->a_rows[row];
                b[i] = (const float *)strip->b + column * strip->b_stride;
                sums[i] = (float *)strip->sums + row * strip->sums_stride + column;
            }
            const vf totals = dot_products(strip, a, b);
            UNROLLED(i, AT_ONCE)
                if (first + i < length)
                    *sums[i] = strip->resumes ? *sums[i] + totals[i] : totals[i];
        }
    }
    finish_sums(strip);
}

/* Adds `count` rows of B, each times its element of A. */
TRP_INLINE void sweep(const trp_strip *strip, int64_t row, int64_t k, int count, float *sums)
{
    const float *a = (const float *)strip->a + strip->a_rows[row] + strip->segments->a_offset + k;
    const int64_t columns = strip->columns, b_stride = strip->b_stride;
    const float *b = (const float *)strip->b + k * b_stride;
    vf factors[SWEPT_ROWS];
    UNROLLED(i, count)
        factors[i] = vf_splat(a[i]);
    for (int64_t column = 0; column < columns; column += TRP_LANES) {
        const int64_t lanes = TRP_MIN(columns - column, TRP_LANES);
        vf sum = k > 0 ? vf_load(sums + column) : (vf){0};
        UNROLLED(i, count)
            sum = vf_fma(factors[i], load_lanes(b + i * b_stride + column, lanes), sum);
        vf_store(sums + column, sum);
    }
}

void TRP_ISA(multiply_sweeping)(const trp_strip *strip)
{
    const int64_t depth = strip->segments->length, whole = depth - depth % SWEPT_ROWS;
    _Alignas(TRP_CACHE_LINE) float block[TRP_SWEEP_ROWS][TRP_SWEEP_COLUMNS];
    for (int64_t k = 0; k < whole; k += SWEPT_ROWS)
        for (int64_t row = 0; row < strip->rows; row++)
            sweep(strip, row, k, SWEPT_ROWS, block[row]);
    for (int64_t row = 0; row < strip->rows; row++) {
        for (int64_t k = whole; k < depth; k++)
            sweep(strip, row, k, 1, block[row]);
        float *sums = (float *)strip->sums + row * strip->sums_stride;
        for (int64_t column = 0; column < strip->columns; column += TRP_LANES) {
            const vf sum = vf_load(block[row] + column);
            vf_store(sums + column, strip->resumes ? sum + vf_load(sums + column) : sum);
        }
    }
    finish_sums(strip);
}
