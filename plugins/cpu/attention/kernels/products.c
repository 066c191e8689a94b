#include "attention/kernels/products.h"

#include "gemm/kernels/scaled.h"

TRP_INLINE void multiply_tile(int rows, int vectors, arithmetic kind,
                              const trp_lane_product *product, int64_t row)
{
    const char *a[TRP_TILE_ROWS];
    UNROLLED(r, rows) {
        a[r] = trp_offset_by(product->a, 4 * (row + r) * product->row_stride);
        KEEP_IN_REGISTER(a[r]);
    }
    vf sums[TRP_TILE_ROWS * PANEL_VECTORS];
    tile_clear(rows, vectors, sums);
    const int64_t step = 4 * product->depth_stride;
    const vf *b = product->b, *const end = b + product->depth * vectors;
    int64_t at = 0;
    do {
        add_unit(rows, vectors, kind, sums, a, at, b);
        at += step;
        b += vectors;
    } while (b != end);
    if (kind != IN_F32)
        EACH_SUM(r, rows, v, vectors)
            sums[r * vectors + v] = __builtin_convertvector((vi)sums[r * vectors + v], vf) *
                                    product->row_scales[row + r] * product->lane_scales[v];
    vf *c = product->c + row * vectors;
    const vf *kept = product->kept;
    if (kept)
        EACH_SUM(r, rows, v, vectors)
            sums[r * vectors + v] = vf_fma(c[r * vectors + v], kept[v], sums[r * vectors + v]);
    UNROLLED(i, rows * vectors)
        c[i] = sums[i];
}

typedef void tile_fn(const trp_lane_product *product, int64_t row);

#define DEFINE_TILE(kind, rows, vectors)                                                \
    static void kind##_##rows##x##vectors(const trp_lane_product *product, int64_t row) \
    {                                                                                   \
        multiply_tile(rows, vectors, kind, product, row);                               \
    }
#define LIST_TILE(kind, rows, vectors) [kind][(vectors)-1][(rows)-1] = kind##_##rows##x##vectors,
#ifdef TRP_VNNI
#define EACH_KIND(X, ...) X(IN_F32, __VA_ARGS__) X(IN_INT16, __VA_ARGS__) X(IN_VNNI, __VA_ARGS__)
#else
#define EACH_KIND(X, ...) X(IN_F32, __VA_ARGS__) X(IN_INT16, __VA_ARGS__)
#endif
#define DEFINE_TILES(rows, vectors) EACH_KIND(DEFINE_TILE, rows, vectors)
#define LIST_TILES(rows, vectors) EACH_KIND(LIST_TILE, rows, vectors)
EACH_TILE_SHAPE(DEFINE_TILES)

void TRP_ISA(multiply_lanes)(const trp_lane_product *product)
{
    static tile_fn *const tiles[][PANEL_VECTORS][TRP_TILE_ROWS] = {EACH_TILE_SHAPE(LIST_TILES)};
    const arithmetic kind = !product->row_scales ? IN_F32 : product->has_vnni ? IN_VNNI : IN_INT16;
    const trp_matrix_view *next = &product->upcoming;
    const int64_t size = trp_cpu_dtype_size(next->dtype);
    for (int64_t row = 0, rows; row < product->rows; row += rows) {
        rows = next_tile_rows(product->rows - row);
        for (int64_t i = row; i < TRP_MIN(row + rows, next->rows); i++)
            for (int64_t at = 0; at < next->columns * size; at += TRP_CACHE_LINE)
                prefetch(trp_offset_by(next->elements, i * next->row_stride * size + at));
        tiles[kind][product->vectors - 1][rows - 1](product, row);
    }
}

/* Zeros past the last column. */
TRP_INLINE vf load_at(const trp_matrix_view *block, int64_t row, int64_t column)
{
    return load_lanes(trp_offset_by(block->elements, 4 * (row * block->row_stride + column)),
                      TRP_MIN(block->columns - column, TRP_LANES));
}

bool TRP_ISA(round_rows)(const trp_matrix_view *block, void *pairs, int64_t pitch, float *scales)
{
    const trp_matrix_view rows = *block;
    for (int64_t first = 0; first < rows.rows; first += TRP_LANES) {
        const int64_t count = TRP_MIN(rows.rows - first, TRP_LANES);
        vf squares[TRP_LANES];
        tile_clear(1, TRP_LANES, squares);
        for (int64_t k = 0; k < rows.columns; k += TRP_LANES) {
            UNROLLED(i, TRP_LANES) {
                const vf x = load_at(&rows, first + TRP_MIN(i, count - 1), k);
                squares[i] = vf_fma(x, x, squares[i]);
            }
        }
        const vf total = fold_lanes(squares, vf_add), length = vf_sqrt(total);
        if (vi_any(~is_measurable(total)))
            return false;
        vf_store(scales + first, length / ROUNDED_LENGTH);
        const vf factors = ROUNDED_LENGTH / length;
        for (int64_t i = 0; i < count; i++) {
            halves_unaligned *to = trp_offset_by(pairs, 4 * (first + i) * pitch);
            for (int64_t k = 0; k < rows.columns; k += TRP_LANES)
                *to++ = __builtin_convertvector((vu)vf_fma(load_at(&rows, first + i, k),
                                                           vf_splat(factors[i]),
                                                           vf_splat(ROUNDING_SHIFT)),
                                                halves_unaligned);
        }
    }
    return true;
}

bool TRP_ISA(round_columns)(const trp_matrix_view *block, void *pairs, int64_t pitch, float *scales)
{
    const trp_matrix_view rows = *block;
    const int64_t even = rows.rows & -2;
    for (int64_t column = 0; column < rows.columns; column += TRP_LANES) {
        const vf odd = even < rows.rows ? load_at(&rows, even, column) : (vf){0};
        vf squares[2] = {odd * odd};
        for (int64_t row = 0; row < even; row += 2) {
            UNROLLED(i, 2) {
                const vf x = load_at(&rows, row + i, column);
                squares[i] = vf_fma(x, x, squares[i]);
            }
        }
        const vi exists = vi_iota() < (int32_t)TRP_MIN(rows.columns - column, TRP_LANES);
        const vf total = squares[0] + squares[1], length = vf_sqrt(total);
        if (vi_any(exists & ~is_measurable(total)))
            return false;
        vf_store(scales + column, length / ROUNDED_LENGTH);
        const vf factors = ROUNDED_LENGTH / length;
        float *to = (float *)pairs + column;
        for (int64_t row = 0; row < even; row += 2, to += pitch)
            vf_store(to, rounded_pairs(load_at(&rows, row, column), load_at(&rows, row + 1, column),
                                       factors));
        if (even < rows.rows)
            vf_store(to, rounded_pairs(odd, (vf){0}, factors));
    }
    return true;
}
