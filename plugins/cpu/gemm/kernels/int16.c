/* Matmul and direct conv in 16-bit integers, unpaired. */
#include "gemm/kernels/scaled.h"

static void multiply_row_in_f32(const trp_strip *strip, int64_t row)
{
    const trp_row_block *block = strip->packed_a;
    const trp_gemm *product = &block->binding->product;
    const int64_t vectors = trp_cpu_ceil_div(strip->columns, TRP_LANES);
    const int64_t segments = trp_axes_count(&product->a_segments);
    const float *start =
        (const float *)block->input + trp_axes_offset(&product->a_rows, block->range.first + row);
    for (int64_t v = 0; v < vectors; v++) {
        const vf scales = ((const vf *)strip->b)[v];
        vf sum = {0};
        for (int64_t s = 0, k = 0; s < segments; s++) {
            const float *a = start + trp_axes_offset(&product->a_segments, s);
            for (int64_t i = 0; i < product->segment_length; i++, k++) {
                const vu pairs = ((const vu *)strip->b)[(1 + k / 2) * vectors + v];
                const vi weights = (vi)(k % 2 ? pairs : pairs << 16) >> 16;
                sum = vf_fma(vf_splat(a[i]),
                             __builtin_convertvector(weights, vf) * scales * lowering_of(scales),
                             sum);
            }
        }
        store_tile(1, 1, &sum, strip, row, v * TRP_LANES);
    }
}

void TRP_ISA(int16_multiply_plainly)(const trp_strip *strip, trp_range rows)
{
    for (int64_t i = 0; i < rows.count; i++)
        multiply_row_in_f32(strip, rows.first + i);
}

/* Meanwhile fetches its share of the next panel. Returns how far that has got. */
TRP_INLINE const char *multiply_tile(int rows, int vectors, arithmetic kind, const trp_strip *strip,
                                     int64_t row, const char *upcoming, int64_t upcoming_step)
{
    const trp_row_block *block = strip->packed_a;
    const int64_t row_bytes = block->binding->product.row_bytes;
    tile_cursor at = {
        .b = (const vf *)strip->b + vectors, .upcoming = upcoming, .upcoming_step = upcoming_step};
    start_rows(rows, &at, trp_offset_by(block->packed, row * row_bytes), row_bytes);
    vf sums[TRP_TILE_ROWS * PANEL_VECTORS];
    tile_clear(rows, vectors, sums);
    add_units_until(rows, vectors, kind, 1, sums, &at, TRP_MAX(row_bytes - TRP_SCALED_ROW_TAIL, 1));
    unscale_integers(rows, vectors, sums, &tail_of(block, row)->scale, row_bytes, strip->b);
    store_tile(rows, vectors, sums, strip, row, 0);
    return at.upcoming;
}

typedef const char *tile_fn(const trp_strip *strip, int64_t row, const char *upcoming,
                            int64_t step);
typedef tile_fn *const tile_table[PANEL_VECTORS][TRP_TILE_ROWS];

static void multiply(const trp_strip *strip, tile_table tiles)
{
    const trp_row_block *block = strip->packed_a;
    const int64_t vectors = trp_cpu_ceil_div(strip->columns, TRP_LANES);
    const int64_t step = TRP_MIN(
        trp_cpu_ceil_div(vectors * TRP_VECTOR_BYTES * TRP_TILE_ROWS, strip->rows), TRP_CACHE_LINE);
    const char *upcoming =
        trp_offset_by(strip->b, vectors * TRP_LANES * block->binding->packing.column_bytes);
    for (int64_t row = 0, rows; row < strip->rows; row += rows) {
        rows = like_rows(block, row, next_tile_rows(strip->rows - row));
        if (goes_plainly(block, row))
            TRP_ISA(int16_multiply_plainly)(strip, (trp_range){row, rows});
        else
            upcoming = tiles[vectors - 1][rows - 1](strip, row, upcoming, step);
    }
}

#define DEFINE_TILE(name, kind, rows, vectors)                                        \
    static const char *name##_##rows##x##vectors(const trp_strip *strip, int64_t row, \
                                                 const char *upcoming, int64_t step)  \
    {                                                                                 \
        return multiply_tile(rows, vectors, kind, strip, row, upcoming, step);        \
    }

#define DEFINE_PLAIN(rows, vectors) DEFINE_TILE(plain, IN_INT16, rows, vectors)
#define LIST_PLAIN(rows, vectors) [(vectors)-1][(rows)-1] = plain_##rows##x##vectors,
EACH_TILE_SHAPE(DEFINE_PLAIN)

void TRP_ISA(int16_multiply)(const trp_strip *strip)
{
    static tile_table tiles = {EACH_TILE_SHAPE(LIST_PLAIN)};
    multiply(strip, tiles);
}

#ifdef TRP_VNNI
#define DEFINE_VNNI(rows, vectors) DEFINE_TILE(vnni, IN_VNNI, rows, vectors)
#define LIST_VNNI(rows, vectors) [(vectors)-1][(rows)-1] = vnni_##rows##x##vectors,
EACH_TILE_SHAPE(DEFINE_VNNI)

void TRP_ISA(int16_multiply_vnni)(const trp_strip *strip)
{
    static tile_table tiles = {EACH_TILE_SHAPE(LIST_VNNI)};
    multiply(strip, tiles);
}
#endif
