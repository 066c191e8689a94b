/* Winograd's products in 16-bit integers. Inputs and weights are rounded after their transforms,
 * with a scale for each point of a tile or a filter, so the weights are transformed at load.
 *
 * They become [panel][point], each as in gemm/kernels/scaled.h. A tile is its points' scales, then
 * [point][channel]. */
#include "conv/kernels/winograd.h"
#include "gemm/kernels/scaled.h"

#include <float.h>

#define POINTS TRP_WINOGRAD_POINTS
/* More than the squares that underflow can add up to, and far less than the guard lets pass. */
#define LOST_SQUARES 1e-33F

static void transform_filter(const float *taps, vf points[POINTS])
{
    vf across[3][SIDE], down[SIDE];
    for (int y = 0; y < 3; y++)
        transform_taps((const vf *)taps + y * 3, across[y]);
    for (int x = 0; x < SIDE; x++) {
        transform_taps((const vf[]){across[0][x], across[1][x], across[2][x]}, down);
        for (int y = 0; y < SIDE; y++)
            points[y * SIDE + x] = down[y];
    }
}

/* `to` is the vector's place in a panel that is `vectors` wide. */
void TRP_ISA(winograd_round_filters)(const float *filters, int64_t channels, int64_t vectors,
                                     void *to)
{
    const int64_t point_stride = vectors * (1 + trp_cpu_ceil_div(channels, 2));
    vf points[POINTS], largest[POINTS], squares[POINTS], scales[POINTS];
    for (int p = 0; p < POINTS; p++) {
        largest[p] = vf_splat(FLT_MIN);
        squares[p] = (vf){0};
    }
    for (int64_t c = 0; c < channels; c++) {
        transform_filter(filters + c * 9 * TRP_LANES, points);
        for (int p = 0; p < POINTS; p++)
            largest[p] = vf_above(vf_abs(points[p]), largest[p]);
    }
    /* Measured against the largest, the squares stay in range. */
    for (int64_t c = 0; c < channels; c++) {
        transform_filter(filters + c * 9 * TRP_LANES, points);
        for (int p = 0; p < POINTS; p++)
            squares[p] += points[p] / largest[p] * (points[p] / largest[p]);
    }
    for (int p = 0; p < POINTS; p++) {
        const vf share = vf_above(vf_splat(1.0F / INT16_MAX), vf_sqrt(squares[p]) / COLUMN_LENGTH);
        const vi is_tiny = (largest[p] > FLT_MIN) & (largest[p] < TINY_WEIGHT);
        ((vf *)to)[p * point_stride] = scales[p] = vf_select(
            is_tiny, largest[p] * LIFT * share, vf_above(vf_splat(FLT_MIN), share * largest[p]));
    }
    for (int64_t c = 0; c < channels; c++) {
        transform_filter(filters + c * 9 * TRP_LANES, points);
        for (int p = 0; p < POINTS; p++)
            put_weights((vu *)to + p * point_stride + (1 + c / 2) * vectors, c, points[p],
                        scales[p]);
    }
}

/* The tile's points wait in `block->weights`, as [vector of channels][point]. */
void TRP_ISA(winograd_round_tile)(const trp_winograd_block *block, int64_t tile)
{
    const int64_t vectors = trp_cpu_ceil_div(block->geometry->channels, TRP_LANES);
    const vf *points = (const vf *)block->weights;
    float *scales = scales_of(block, tile), factors[TRP_WINOGRAD_SCALES];
    UNROLLED(part, (POINTS + TRP_LANES - 1) / TRP_LANES) {
        const int64_t first = part * TRP_LANES;
        vf squares[TRP_LANES];
        tile_clear(TRP_LANES, 1, squares);
        for (int64_t v = 0; v < vectors; v++) {
            UNROLLED(i, TRP_MIN(POINTS - first, TRP_LANES)) {
                const vf point = vf_load_once(points + v * POINTS + first + i);
                squares[i] = vf_fma(point, point, squares[i]);
            }
        }
        const vf lengths = vf_sqrt(fold_lanes(squares, vf_add) + LOST_SQUARES);
        vf_store(scales + first, lengths * (1.0F / ROW_LENGTH));
        vf_store(factors + first, ROW_LENGTH / lengths);
    }
    for (int64_t v = 0; v < vectors; v++, points += POINTS) {
        int16_t *to = (int16_t *)(scales + TRP_WINOGRAD_SCALES) + v * TRP_LANES;
#pragma GCC unroll 6
        for (int p = 0; p < POINTS; p++, to += vectors * TRP_LANES)
            store_rounded(to, points[p], factors[p]);
    }
}

/* Rounded rows, and a panel. */
typedef struct int16_tile {
    const void *a;
    const float *a_scales; /* NULL to leave the results as integers. */
    int64_t row_bytes;     /* Of both. */
    const vf *panel;
    int64_t pairs;
    const char *upcoming;
    int64_t upcoming_step;
} int16_tile;

TRP_INLINE void multiply_tile(int rows, int vectors, arithmetic kind, const int16_tile *tile,
                              float *to)
{
    tile_cursor at = {.b = tile->panel + vectors,
                      .upcoming = tile->upcoming,
                      .upcoming_step = tile->upcoming_step};
    start_rows(rows, &at, tile->a, tile->row_bytes);
    vf sums[TRP_TILE_ROWS * PANEL_VECTORS];
    tile_clear(rows, vectors, sums);
    add_units_until(rows, vectors, kind, (vectors + 1) / 2, sums, &at, 4 * TRP_MAX(tile->pairs, 1));
    if (tile->a_scales)
        unscale_integers(rows, vectors, sums, tile->a_scales, tile->row_bytes, tile->panel);
    tile_store(rows, vectors, sums, to, POINTS * vectors * TRP_LANES);
}

typedef void tile_fn(const int16_tile *at, float *sums);
typedef tile_fn *const tile_table[PANEL_VECTORS][TRP_TILE_ROWS];

#define DEFINE_TILE(name, kind, rows, vectors)                               \
    static void name##_##rows##x##vectors(const int16_tile *at, float *sums) \
    {                                                                        \
        multiply_tile(rows, vectors, kind, at, sums);                        \
    }

#define DEFINE_PLAIN(rows, vectors) DEFINE_TILE(plain, IN_INT16, rows, vectors)
#define LIST_PLAIN(rows, vectors) [(vectors)-1][(rows)-1] = plain_##rows##x##vectors,
EACH_TILE_SHAPE(DEFINE_PLAIN)
static tile_table plain_tiles = {EACH_TILE_SHAPE(LIST_PLAIN)};

#ifdef TRP_VNNI
#define DEFINE_VNNI(rows, vectors) DEFINE_TILE(vnni, IN_VNNI, rows, vectors)
#define LIST_VNNI(rows, vectors) [(vectors)-1][(rows)-1] = vnni_##rows##x##vectors,
EACH_TILE_SHAPE(DEFINE_VNNI)
static tile_table vnni_tiles = {EACH_TILE_SHAPE(LIST_VNNI)};
#endif

/* While the tiles pass over one point's weights, they fetch the next point's between them. */
void TRP_ISA(winograd_multiply_rounded)(const trp_winograd_block *block)
{
#ifdef TRP_PAIRS
    if (TRP_ISA(winograd_multiply_paired)(block))
        return;
#endif
    const int64_t channels = block->geometry->channels, tiles = block->tiles;
    const int64_t vectors = trp_cpu_ceil_div(block->columns, TRP_LANES);
    tile_fn *const *of_height = plain_tiles[vectors - 1];
#ifdef TRP_VNNI
    if (block->features & TRP_VNNI)
        of_height = vnni_tiles[vectors - 1];
#endif
    const int64_t point_bytes = 2 * trp_cpu_round_up(channels, TRP_LANES);
    int16_tile at = {.panel = block->rounded_panel, .pairs = trp_cpu_ceil_div(channels, 2)};
    at.row_bytes = trp_winograd_rounded_bytes(channels, TRP_LANES);
    at.upcoming_step = TRP_MIN(
        trp_cpu_ceil_div(vectors * TRP_VECTOR_BYTES, trp_cpu_ceil_div(tiles, TRP_TILE_ROWS)),
        (vectors + 1) / 2 * TRP_CACHE_LINE);
    for (int64_t p = 0; p < POINTS; p++, at.panel += vectors * (1 + at.pairs)) {
        at.upcoming = trp_offset_by(at.panel, vectors * (2 + at.pairs) * TRP_VECTOR_BYTES);
        fetch_some(block->upcoming);
        for (int64_t tile = 0, rows; tile < tiles; tile += rows) {
            rows = next_tile_rows(tiles - tile);
            const float *scales = trp_offset_by(block->inputs, tile * at.row_bytes);
            at.a_scales = block->dtype == TRP_F32 ? scales + p : NULL;
            at.a = trp_offset_by(scales + TRP_WINOGRAD_SCALES, p * point_bytes);
            of_height[rows - 1](&at, block->sums + (tile * POINTS + p) * vectors * TRP_LANES);
            at.upcoming = trp_offset_by(at.upcoming, at.pairs * at.upcoming_step);
        }
    }
}
