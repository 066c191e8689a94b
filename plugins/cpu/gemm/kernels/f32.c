/* The f32 matrix product. A is read where it lies, an element at a time, so it is never packed. */
#include "gemm/kernels/tile.h"

/* Returns how far the prefetching has got. */
TRP_INLINE const char *add_segments(int rows, int vectors, trp_dtype dtype, vf *sums,
                                    const trp_strip *strip, const int64_t *a_rows,
                                    const char *upcoming)
{
    const float *a[TRP_NARROW_TILE_ROWS];
    UNROLLED(r, rows) {
        a[r] = trp_offset_by(strip->a, a_rows[r] * 4);
        KEEP_IN_REGISTER(a[r]);
    }
    const int64_t b_step = strip->b_stride * trp_cpu_dtype_size(dtype),
                  upcoming_step = strip->upcoming_step;
    const int64_t upcoming_gap = strip->upcoming_gap;
    const trp_segment *segment = strip->segments, *last = segment + strip->segment_count;
    for (; segment != last; segment++) {
        const void *b = trp_offset_by(strip->b, segment->b_row * b_step);
        int64_t k = segment->a_offset, end = k + segment->length;
        do {
            tile_step(rows, vectors, sums, a, k, b, dtype, TRP_LANES);
            b = trp_offset_by(b, b_step);
            prefetch(upcoming);
            if (vectors > PANEL_VECTORS / 2)
                prefetch(trp_offset_by(upcoming, upcoming_gap));
            upcoming = trp_offset_by(upcoming, upcoming_step);
            KEEP_IN_REGISTER(k);
        } while (++k != end);
    }
    return upcoming;
}

TRP_INLINE const char *multiply_tiles(int rows, int vectors, const trp_strip *strip, int64_t row,
                                      int64_t end, const char *upcoming)
{
    const int64_t last_lanes = strip->columns - (int64_t)(vectors - 1) * TRP_LANES;
    for (; row < end; row += rows) {
        vf sums[TRP_TILE_ROWS * PANEL_VECTORS];
        tile_clear(rows, vectors, sums);
        const int64_t *a_rows = strip->a_rows + row;
        if (rows > 1 || strip->b_dtype == TRP_F32)
            upcoming = add_segments(rows, vectors, TRP_F32, sums, strip, a_rows, upcoming);
        else if (strip->b_dtype == TRP_F16)
            upcoming = add_segments(rows, vectors, TRP_F16, sums, strip, a_rows, upcoming);
        else
            upcoming = add_segments(rows, vectors, TRP_BF16, sums, strip, a_rows, upcoming);
        if (strip->resumes)
            tile_add(rows, vectors, sums, (float *)strip->sums + row * strip->sums_stride,
                     strip->sums_stride);
        if (strip->finish)
            tile_finish(rows, vectors, sums, strip->finish,
                        (tile_place){row, rows, strip->first_column, last_lanes});
        else
            tile_store(rows, vectors, sums, (float *)strip->sums + row * strip->sums_stride,
                       strip->sums_stride);
    }
    return upcoming;
}

typedef const char *tiles_fn(const trp_strip *strip, int64_t row, int64_t end,
                             const char *upcoming);

#define DEFINE_TILE(rows, vectors)                                                      \
    static const char *multiply_##rows##x##vectors(const trp_strip *strip, int64_t row, \
                                                   int64_t end, const char *upcoming)   \
    {                                                                                   \
        return multiply_tiles(rows, vectors, strip, row, end, upcoming);                \
    }
EACH_TILE_SHAPE(DEFINE_TILE)

#define LIST_TILE(rows, vectors) [(vectors)-1][(rows)-1] = multiply_##rows##x##vectors,
static tiles_fn *const tiles[PANEL_VECTORS][TRP_TILE_ROWS] = {EACH_TILE_SHAPE(LIST_TILE)};

static __attribute__((noinline)) const char *multiply_narrow(const trp_strip *strip, int64_t end,
                                                             const char *upcoming)
{
    return multiply_tiles(TRP_NARROW_TILE_ROWS, 1, strip, 0, end, upcoming);
}

void TRP_ISA(multiply)(const trp_strip *strip)
{
    tiles_fn *const *of_height = tiles[(strip->columns - 1) / TRP_LANES];
    const char *upcoming = strip->upcoming;
    if (strip->rows > 0 && strip->rows <= TRP_TILE_ROWS) {
        of_height[strip->rows - 1](strip, 0, strip->rows, upcoming);
        return;
    }
    int64_t row = 0;
    if (strip->columns <= TRP_LANES && strip->rows >= TRP_NARROW_TILE_ROWS) {
        row = strip->rows / TRP_NARROW_TILE_ROWS * TRP_NARROW_TILE_ROWS;
        upcoming = multiply_narrow(strip, row, upcoming);
    }
    for (int64_t end; row < strip->rows; row = end) {
        int64_t left = strip->rows - row, rows = next_tile_rows(left);
        end = row + rows * TRP_MAX(left / TRP_TILE_ROWS - (left % TRP_TILE_ROWS != 0), 1);
        upcoming = of_height[rows - 1](strip, row, end, upcoming);
    }
}
