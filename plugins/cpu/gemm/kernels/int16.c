/* Products of floats in 16-bit integers. Each row of A and column of B is scaled to a length of at
 * most LENGTH, and rounded. No sum can then leave 32 bits, by the Cauchy-Schwarz inequality.
 *
 * A panel is its columns' scales, then [pair][column][2]. A packed row ends with its scale. */
#include "denormals.h"
#include "gemm/kernels/integer.h"

#include <float.h>
#include <math.h>

/* The square root of 2^31, less what rounding TRP_INT16_MOST_DEPTH elements can add. */
#define LENGTH 46000
/* Adding this rounds a small number to a whole one, which is then the sum's low bits. */
#define ROUNDER 0x1.8p23F
/* Outside these, a row's squares may have left the range of f32. */
#define LEAST_SQUARES 1e-24F
#define MOST_SQUARES 1e30F
#define WIDEST (PANEL_VECTORS * TRP_LANES)

typedef int16_t narrow __attribute__((vector_size(TRP_VECTOR_BYTES / 2), aligned(1), may_alias));

/* Step k of each column, as f32. */
static void read_weights(const trp_packing *packing, const void *source, int64_t columns, int64_t k,
                         float *to)
{
    int64_t offset;
    trp_packing_offsets(packing, (trp_range){k, 1}, &offset);
    const trp_matrix_view row = {trp_offset_by(source, offset * trp_cpu_dtype_size(packing->dtype)),
                                 packing->dtype,
                                 1,
                                 columns,
                                 0,
                                 packing->column_stride};
    TRP_ISA(copy)(&row, to, 0);
}

/* Only zero becomes zero, so that an infinite input meets the same signs as in f32. */
static vi round_weights(vf weights, vf scales)
{
    const vf steps = weights / scales;
    const vi rounded = (vi)((vu)(steps + ROUNDER) - (vu)vf_splat(ROUNDER));
    const vi signs = (weights < 0) - (weights > 0);
    const vi is_lost = (rounded == 0) | vf_is_nan(steps);
    return (signs & is_lost) | (rounded & ~is_lost);
}

void TRP_ISA(int16_pack_panel)(const trp_packing *packing, const void *source, int64_t columns,
                               void *panel)
{
    const int64_t width = trp_cpu_round_up(columns, TRP_LANES);
    const int64_t depth = packing->taps * packing->channels;
    float weights[WIDEST] = {0}, largest[WIDEST] = {0}, *scales = panel;
    double squares[WIDEST] = {0};
    for (int64_t k = 0; k < depth; k++) {
        read_weights(packing, source, columns, k, weights);
        for (int i = 0; i < WIDEST; i++) {
            squares[i] += (double)weights[i] * weights[i];
            largest[i] = TRP_MAX(largest[i], fabsf(weights[i]));
        }
    }
    /* A scale that is not finite makes all of its column's results so. */
    for (int64_t i = 0; i < width; i++) {
        const float scale = (float)fmax(sqrt(squares[i]) / LENGTH, largest[i] / INT16_MAX);
        scales[i] = isnan(squares[i]) ? NAN : fmaxf(scale, FLT_MIN);
    }
    for (int64_t k = 0; k < depth; k++) {
        read_weights(packing, source, columns, k, weights);
        vu *pairs = (vu *)(scales + (1 + k / 2) * width);
        for (int64_t i = 0; i < width; i += TRP_LANES, pairs++) {
            const vu rounded = (vu)round_weights(vf_load(weights + i), vf_load(scales + i));
            *pairs = k % 2 ? *pairs | rounded << 16 : rounded & 0xffff;
        }
    }
}

/* NaN for a row that is multiplied in f32 instead. */
TRP_INLINE float *scale_of(const trp_row_block *block, int64_t row)
{
    return (float *)trp_offset_by(block->packed, (row + 1) * block->binding->product.row_bytes) - 1;
}

TRP_INLINE void measure(const float *from, int64_t length, vf *out_squares, vf *out_largest)
{
    vf squares[2] = {*out_squares}, largest[2] = {*out_largest};
    int64_t k = 0;
    for (; k + 2 * TRP_LANES <= length; k += 2 * TRP_LANES) {
        UNROLLED(i, 2) {
            const vf x = vf_load(from + k + i * TRP_LANES);
            squares[i] = vf_fma(x, x, squares[i]);
            largest[i] = vf_above(vf_abs(x), largest[i]);
        }
    }
    for (; k < length; k += TRP_LANES) {
        const vf x = load_lanes(from + k, TRP_MIN(length - k, TRP_LANES));
        squares[0] = vf_fma(x, x, squares[0]);
        largest[0] = vf_above(vf_abs(x), largest[0]);
    }
    *out_squares = squares[0] + squares[1];
    *out_largest = vf_above(largest[0], largest[1]);
}

/* Stores whole vectors, with zeros past the end. */
TRP_INLINE void round_inputs(const float *from, int64_t length, float factor, int16_t *to)
{
    const vf factors = vf_splat(factor), rounder = vf_splat(ROUNDER);
    int64_t k = 0;
    for (; k + TRP_LANES <= length; k += TRP_LANES)
        *(narrow *)(to + k) =
            __builtin_convertvector((vi)vf_fma(vf_load(from + k), factors, rounder), narrow);
    if (k < length)
        *(narrow *)(to + k) = __builtin_convertvector(
            (vi)vf_fma(vf_load_part(from + k, (int)(length - k)), factors, rounder), narrow);
}

/* Takes a row for each lane, so that their scales are found together. */
static void pack_some_rows(const trp_row_block *block, int64_t first, int64_t count)
{
    const trp_gemm *product = &block->binding->product;
    const int64_t segments = trp_axes_count(&product->a_segments), length = product->segment_length;
    int64_t starts[TRP_LANES];
    trp_axes_offsets(&product->a_rows, block->range.first + first, count, starts);
    vf squares[TRP_LANES], largest[TRP_LANES];
    UNROLLED(i, TRP_LANES)
        squares[i] = largest[i] = (vf){0};
    for (int64_t s = 0; s < segments; s++) {
        const float *from = (const float *)block->input + trp_axes_offset(&product->a_segments, s);
        for (int64_t i = 0; i < count; i++)
            measure(from + starts[i], length, &squares[i], &largest[i]);
    }
    const vf total = fold_lanes(squares, vf_add), most = fold_lanes(largest, vf_above);
    const vi is_in_range = (total >= LEAST_SQUARES) & (total <= MOST_SQUARES);
    const vf fitting = vf_above(vf_sqrt(total) / LENGTH, most / INT16_MAX);
    const vf factors = vf_select(is_in_range, 1 / fitting, (vf){0});
    const vf scales = vf_select(is_in_range | ((total == 0) & (most == 0)), fitting, vf_splat(NAN));
    for (int64_t s = 0; s < segments; s++) {
        const float *from = (const float *)block->input + trp_axes_offset(&product->a_segments, s);
        for (int64_t i = 0; i < count; i++)
            round_inputs(
                from + starts[i], length, factors[i],
                trp_offset_by(block->packed, (first + i) * product->row_bytes + 2 * s * length));
    }
    for (int64_t i = 0; i < count; i++)
        *scale_of(block, first + i) = scales[i];
}

void TRP_ISA(int16_pack_rows)(const trp_row_block *block)
{
    const uint64_t flags = trp_denormals_flush();
    for (int64_t row = 0; row < block->range.count; row += TRP_LANES)
        pack_some_rows(block, row, TRP_MIN(block->range.count - row, TRP_LANES));
    trp_denormals_restore(flags);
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
                sum = vf_fma(vf_splat(a[i]), __builtin_convertvector(weights, vf) * scales, sum);
            }
        }
        store_tile(1, 1, &sum, strip, row, v * TRP_LANES);
    }
}

/* Meanwhile fetches its share of the next panel, from `upcoming` on. */
TRP_INLINE void multiply_tile(int rows, int vectors, bool has_vnni, const trp_strip *strip,
                              int64_t row, const char *upcoming, int64_t upcoming_step)
{
    typedef int32_t pair __attribute__((may_alias));
    const int64_t row_bytes = strip->packed_a->binding->product.row_bytes;
    const int64_t pairs = (row_bytes - TRP_INT16_ROW_TAIL) / 4;
    const pair *a[TRP_TILE_ROWS];
    UNROLLED(r, rows) {
        a[r] = trp_offset_by(strip->packed_a->packed, (row + r) * row_bytes);
        KEEP_IN_REGISTER(a[r]);
    }
    vu sums[TRP_TILE_ROWS * PANEL_VECTORS];
    UNROLLED(i, rows * vectors)
        sums[i] = (vu){0};
    const vi *b = (const vi *)strip->b + vectors;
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
        prefetch(upcoming);
        upcoming = trp_offset_by(upcoming, upcoming_step);
        b += vectors;
    } while (++k != pairs);
    vf results[TRP_TILE_ROWS * PANEL_VECTORS];
    EACH_SUM(r, rows, v, vectors)
        results[r * vectors + v] = __builtin_convertvector((vi)sums[r * vectors + v], vf) *
                                   *scale_of(strip->packed_a, row + r) * ((const vf *)strip->b)[v];
    store_tile(rows, vectors, results, strip, row, 0);
}

typedef void tile_fn(const trp_strip *strip, int64_t row, const char *upcoming, int64_t step);
typedef tile_fn *const tile_table[PANEL_VECTORS][TRP_TILE_ROWS];

static void multiply(const trp_strip *strip, tile_table tiles)
{
    const trp_row_block *block = strip->packed_a;
    const int64_t vectors = trp_cpu_ceil_div(strip->columns, TRP_LANES);
    const int64_t column_bytes = block->binding->packing.column_bytes;
    const int64_t step = TRP_MIN(
        trp_cpu_ceil_div(vectors * TRP_VECTOR_BYTES * TRP_TILE_ROWS, strip->rows), TRP_CACHE_LINE);
    const char *upcoming = trp_offset_by(strip->b, vectors * TRP_LANES * column_bytes);
    for (int64_t row = 0; row < strip->rows;) {
        const int64_t most = next_tile_rows(strip->rows - row);
        int64_t rows = 0;
        while (rows < most && !isnan(*scale_of(block, row + rows)))
            rows++;
        if (rows == 0)
            multiply_row_in_f32(strip, row);
        else
            tiles[vectors - 1][rows - 1](strip, row, upcoming, step);
        upcoming = trp_offset_by(upcoming, step * (column_bytes / 4 - 1));
        row += TRP_MAX(rows, 1);
    }
}

#define DEFINE_TILE(name, has_vnni, rows, vectors)                             \
    static void name##_##rows##x##vectors(const trp_strip *strip, int64_t row, \
                                          const char *upcoming, int64_t step)  \
    {                                                                          \
        multiply_tile(rows, vectors, has_vnni, strip, row, upcoming, step);    \
    }

#define DEFINE_PLAIN(rows, vectors) DEFINE_TILE(plain, false, rows, vectors)
#define LIST_PLAIN(rows, vectors) [(vectors)-1][(rows)-1] = plain_##rows##x##vectors,
EACH_TILE_SHAPE(DEFINE_PLAIN)

void TRP_ISA(int16_multiply)(const trp_strip *strip)
{
    static tile_table tiles = {EACH_TILE_SHAPE(LIST_PLAIN)};
    multiply(strip, tiles);
}

#ifdef TRP_VNNI
#define DEFINE_VNNI(rows, vectors) DEFINE_TILE(vnni, true, rows, vectors)
#define LIST_VNNI(rows, vectors) [(vectors)-1][(rows)-1] = vnni_##rows##x##vectors,
EACH_TILE_SHAPE(DEFINE_VNNI)

void TRP_ISA(int16_multiply_vnni)(const trp_strip *strip)
{
    static tile_table tiles = {EACH_TILE_SHAPE(LIST_VNNI)};
    multiply(strip, tiles);
}
#endif
