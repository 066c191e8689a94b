/* Matmul and direct conv in 16-bit integers. A packed row ends with its scale. */
#include "gemm/kernels/int16.h"
#include "denormals.h"

#include <float.h>
#include <math.h>

/* Outside these, a row's squares may have left the range of f32. */
#define LEAST_SQUARES 1e-24F
#define MOST_SQUARES 1e30F
#define ROWS_AT_ONCE 4
#define WIDEST (PANEL_VECTORS * TRP_LANES)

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
        const double scale = fmax(sqrt(squares[i]) / COLUMN_LENGTH, (double)largest[i] / INT16_MAX);
        const bool is_tiny = largest[i] >= FLT_MIN && largest[i] < TINY_WEIGHT;
        scales[i] =
            isnan(squares[i]) ? NAN : (float)(is_tiny ? scale * LIFT : fmax(scale, FLT_MIN));
    }
    for (int64_t k = 0; k < depth; k++) {
        read_weights(packing, source, columns, k, weights);
        vu *pairs = (vu *)(scales + (1 + k / 2) * width);
        for (int64_t i = 0; i < width; i += TRP_LANES)
            put_weights(pairs++, k, vf_load(weights + i), vf_load(scales + i));
    }
}

/* NaN for a row that is multiplied in f32 instead. */
TRP_INLINE float *scale_of(const trp_row_block *block, int64_t row)
{
    return (float *)trp_offset_by(block->packed, (row + 1) * block->binding->product.row_bytes) - 1;
}

/* A few rows that are measured or rounded together, to share the cost of the loops. */
typedef struct row_group {
    const float *starts[ROWS_AT_ONCE];
    vf squares[ROWS_AT_ONCE];
    float factors[ROWS_AT_ONCE];
    int16_t *packed; /* Where the first row has got to. */
    int64_t row_bytes;
} row_group;

/* Rounding stores whole vectors, with zeros past the end. */
TRP_INLINE void take_vector(row_group *group, bool rounds, int64_t k, int64_t lanes)
{
    UNROLLED(i, ROWS_AT_ONCE) {
        const vf x = load_lanes(group->starts[i] + k, lanes);
        if (rounds)
            store_rounded(trp_offset_by(group->packed, i * group->row_bytes), x, group->factors[i]);
        else
            group->squares[i] = vf_fma(x, x, group->squares[i]);
    }
    if (rounds)
        group->packed += lanes;
}

TRP_INLINE void take_rows(row_group *group, bool rounds, const trp_row_block *block,
                          const int64_t *starts)
{
    const trp_axes *segments = &block->binding->product.a_segments;
    const int64_t length = block->binding->product.segment_length, tail = length % TRP_LANES;
    const int64_t count = trp_axes_count(segments), step = segments->strides[0];
    const bool is_even = segments->rank <= 1;
    UNROLLED(i, ROWS_AT_ONCE)
        group->starts[i] = (const float *)block->input + starts[i];
    for (int64_t s = 0; s < count; s++) {
        int64_t k = is_even ? s * step : trp_axes_offset(segments, s);
        for (const int64_t end = k + length - tail; k < end; k += TRP_LANES)
            take_vector(group, rounds, k, TRP_LANES);
        if (tail)
            take_vector(group, rounds, k, tail);
    }
}

static bool is_blank(const trp_row_block *block, int64_t start)
{
    const trp_gemm *product = &block->binding->product;
    vi is_live = {0};
    for (int64_t s = 0; s < trp_axes_count(&product->a_segments); s++) {
        const float *from =
            (const float *)block->input + start + trp_axes_offset(&product->a_segments, s);
        for (int64_t k = 0; k < product->segment_length; k += TRP_LANES)
            is_live |= load_lanes(from + k, TRP_MIN(product->segment_length - k, TRP_LANES)) != 0;
    }
    return !vi_any(is_live);
}

/* Takes a row for each lane, so that their scales are found together. The last row stands in for
 * the block's padding. */
static void pack_some_rows(const trp_row_block *block, int64_t first, int64_t count)
{
    const trp_gemm *product = &block->binding->product;
    int64_t starts[TRP_LANES];
    trp_axes_offsets(&product->a_rows, block->range.first + first, count, starts);
    for (int64_t i = count; i % ROWS_AT_ONCE != 0; i++)
        starts[i] = starts[i - 1];
    vf squares[TRP_LANES];
    for (int64_t row = 0; row < TRP_LANES; row += ROWS_AT_ONCE) {
        row_group group;
        tile_clear(ROWS_AT_ONCE, 1, group.squares);
        if (row < count)
            take_rows(&group, false, block, starts + row);
        UNROLLED(i, ROWS_AT_ONCE)
            squares[row + i] = group.squares[i];
    }
    const vf total = fold_lanes(squares, vf_add), lengths = vf_sqrt(total);
    const vi is_in_range = (total >= LEAST_SQUARES) & (total <= MOST_SQUARES);
    float factors[TRP_LANES], scales[TRP_LANES];
    vf_store(factors, vf_select(is_in_range, ROW_LENGTH / lengths, (vf){0}));
    vf_store(scales, vf_select(is_in_range, lengths * (1.0F / ROW_LENGTH), vf_splat(NAN)));
    for (int64_t row = 0; row < count; row += ROWS_AT_ONCE) {
        row_group group;
        group.row_bytes = product->row_bytes;
        group.packed = trp_offset_by(block->packed, (first + row) * product->row_bytes);
        UNROLLED(i, ROWS_AT_ONCE)
            group.factors[i] = factors[row + i];
        take_rows(&group, true, block, starts + row);
    }
    for (int64_t i = 0; i < count; i++)
        *scale_of(block, first + i) =
            isnan(scales[i]) && is_blank(block, starts[i]) ? 0 : scales[i];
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
                sum = vf_fma(vf_splat(a[i]),
                             __builtin_convertvector(weights, vf) * scales * lowering_of(scales),
                             sum);
            }
        }
        store_tile(1, 1, &sum, strip, row, v * TRP_LANES);
    }
}

/* Meanwhile fetches its share of the next panel, from `upcoming` on. */
TRP_INLINE void multiply_tile(int rows, int vectors, bool has_vnni, const trp_strip *strip,
                              int64_t row, const char *upcoming, int64_t upcoming_step)
{
    const trp_row_block *block = strip->packed_a;
    const int64_t row_bytes = block->binding->product.row_bytes;
    const int16_tile at = {.a = trp_offset_by(block->packed, row * row_bytes),
                           .a_scales = scale_of(block, row),
                           .row_bytes = row_bytes,
                           .scale_bytes = row_bytes,
                           .panel = strip->b,
                           .pairs = (row_bytes - TRP_INT16_ROW_TAIL) / 4,
                           .upcoming = upcoming,
                           .upcoming_step = upcoming_step};
    vf results[TRP_TILE_ROWS * PANEL_VECTORS];
    int16_tile_multiply(rows, vectors, has_vnni, 1, at, results);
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
