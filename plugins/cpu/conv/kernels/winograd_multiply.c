/* Winograd's 36 products. The weights are transformed on their way to them, a row of points at a
 * time, so they come from memory in their own size: a quarter of the transformed one. */
#include "conv/kernels/winograd.h"

/* The packed weights of one channel, for one vector of columns. */
#define KERNEL (9 * TRP_LANES)

/* One row of points, over some of the channels. */
typedef struct pass {
    const float *inputs;
    float *sums;
    int64_t tiles, channels, width;
    bool resumes;
    /* The row's weights are top + at * (middle + at * bottom), or only `top` if `at` is 0. */
    const float *top;
    int64_t line_stride, vector_stride;
    float at;
    const char *upcoming; /* This pass's share of the next channels' weights, to fetch meanwhile. */
} pass;

TRP_INLINE void transform_weights(const pass *p, bool blends, const float *top, vf points[SIDE])
{
    vf g[3], at = vf_splat(p->at);
    UNROLLED(x, 3) {
        const float *tap = top + x * TRP_LANES;
        g[x] = vf_load(tap);
        if (blends)
            g[x] = vf_fma(
                at, vf_fma(at, vf_load(tap + 2 * p->line_stride), vf_load(tap + p->line_stride)),
                g[x]);
    }
    transform_taps(g, points);
}

/* ---- Few tiles: each transformed weight is used at once, from its register ---- */

/* The last point of a row or column only serves a tile's last output. In a map of two tiles by two
 * that falls short of them, the right tiles and the lower ones can do without it. */
typedef enum trim {
    WHOLE,
    SHORT_ROW,
    LAST_SHORT_ROW
} trim;

TRP_INLINE bool is_needed(trim t, int64_t x, int64_t tile)
{
    return t == WHOLE || ((x < SIDE - 1 || tile % 2 == 0) && (t == SHORT_ROW || tile < 2));
}

TRP_INLINE void multiply_few(int tiles, bool blends, trim t, pass p)
{
    vf sums[SIDE * 4], points[SIDE];
    tile_clear(SIDE * tiles, 1, sums);
    for (int64_t c = 0; c < p.channels; c += CHUNK) {
        const float *a = p.inputs + c * TRP_WINOGRAD_POINTS * tiles;
        for (int64_t k = 0, end = TRP_MIN(p.channels - c, CHUNK); k < end; k++) {
            prefetch(p.upcoming);
            prefetch(trp_offset_by(p.upcoming, TRP_CACHE_LINE));
            p.upcoming = trp_offset_by(p.upcoming, KERNEL * 4 / SIDE);
            transform_weights(&p, blends, p.top + (c + k) * KERNEL, points);
            UNROLLED(i, SIDE * tiles)
                if (is_needed(t, i / tiles, i % tiles))
                    sums[i] = vf_fma(vf_splat(a[i * CHUNK + k]), points[i / tiles], sums[i]);
        }
    }
    UNROLLED(i, SIDE * tiles)
        if (p.resumes && is_needed(t, i / tiles, i % tiles))
            sums[i] += vf_load(p.sums + i * p.width);
    tile_store(SIDE * tiles, 1, sums, p.sums, p.width);
}

static void run_few(const pass *p)
{
    UNROLLED(fewer, FEW_TILES) {
        if (p->tiles == FEW_TILES - fewer && p->at != 0)
            multiply_few(FEW_TILES - fewer, true, WHOLE, *p);
        else if (p->tiles == FEW_TILES - fewer)
            multiply_few(FEW_TILES - fewer, false, WHOLE, *p);
    }
}

static void run_short(const pass *p, bool is_last)
{
    if (p->at != 0)
        multiply_few(4, true, SHORT_ROW, *p);
    else if (is_last)
        multiply_few(4, false, LAST_SHORT_ROW, *p);
    else
        multiply_few(4, false, SHORT_ROW, *p);
}

/* ---- More tiles: a chunk of transformed weights waits in the nearest cache ---- */

/* Writes [vector][channel][point][lane]. */
TRP_INLINE void make_weights(pass p, bool blends, float *weights)
{
    for (int64_t v = 0; v < p.width / TRP_LANES; v++) {
        for (int64_t k = 0; k < p.channels; k++) {
            vf points[SIDE];
            transform_weights(&p, blends, p.top + v * p.vector_stride + k * KERNEL, points);
            tile_store(SIDE, 1, points, weights + (v * CHUNK + k) * SIDE * TRP_LANES, TRP_LANES);
        }
    }
}

/* One point of a register tile. */
typedef struct point {
    const float *inputs, *weights;
    float *sums;
    int64_t channels;
    bool resumes;
    const char *upcoming;
    int64_t upcoming_step;
} point;

TRP_INLINE void multiply_point(int rows, int vectors, point *p)
{
    const int64_t width = (int64_t)vectors * TRP_LANES, channels = p->channels;
    const int64_t upcoming_step = p->upcoming_step;
    const char *upcoming = p->upcoming;
    const float *a[2 * TRP_TILE_ROWS], *weights = p->weights;
    float *spilled = p->sums;
    UNROLLED(r, rows)
        a[r] = p->inputs + r * CHUNK;
    vf sums[TRP_TILE_ROWS * TRP_WINOGRAD_VECTORS];
    tile_clear(rows, vectors, sums);
    p->inputs += rows * CHUNK;
    p->sums += rows * width;
    p->upcoming = trp_offset_by(upcoming, channels * upcoming_step);
    for (int64_t k = 0; k < channels; k++) {
        tile_step(rows, vectors, sums, a, k, weights + k * SIDE * TRP_LANES, TRP_F32,
                  CHUNK * SIDE * TRP_LANES);
        prefetch(upcoming);
        upcoming = trp_offset_by(upcoming, upcoming_step);
    }
    if (p->resumes)
        tile_add(rows, vectors, sums, spilled, width);
    tile_store(rows, vectors, sums, spilled, width);
}

TRP_INLINE void multiply_tiles(int vectors, point *p, int64_t tiles)
{
    /* Six sums alone would wait for each other. */
    for (; vectors == 1 && tiles >= 2 * TRP_TILE_ROWS; tiles -= 2 * TRP_TILE_ROWS)
        multiply_point(2 * TRP_TILE_ROWS, 1, p);
    for (int64_t rows; tiles > 0; tiles -= rows) {
        rows = next_tile_rows(tiles);
        UNROLLED(lower, TRP_TILE_ROWS)
            if (rows == TRP_TILE_ROWS - lower)
                multiply_point(TRP_TILE_ROWS - lower, vectors, p);
    }
}

static void run_many(const pass *p, float *weights, trp_fetch_list *others)
{
    if (p->at != 0)
        make_weights(*p, true, weights);
    else
        make_weights(*p, false, weights);
    /* Half of the points fetch for each vector of columns. */
    const int64_t groups = trp_cpu_ceil_div(p->tiles, TRP_TILE_ROWS);
    point at = {.inputs = p->inputs,
                .sums = p->sums,
                .channels = p->channels,
                .resumes = p->resumes,
                .upcoming_step = trp_cpu_ceil_div(KERNEL * 4, SIDE * SIDE / 2 * groups)};
    for (int64_t x = 0; x < SIDE; x++) {
        fetch_some(others);
        at.weights = weights + x * TRP_LANES;
        if (x % 3 == 0)
            at.upcoming = trp_offset_by(p->upcoming, x / 3 * p->vector_stride * 4);
        if (p->width == TRP_LANES)
            multiply_tiles(1, &at, p->tiles);
        else
            multiply_tiles(2, &at, p->tiles);
    }
}

/* Runs the six rows of points over `step` channels at a time, from one column on. */
static void run_passes(const trp_winograd_block *block, int64_t column, int64_t vectors,
                       int64_t step)
{
    /* The value at FAR, divided by FAR2, is the value at NEAR of the taps upside down. */
    static const float row_points[SIDE] = {0,           (float)NEAR,  (float)-NEAR,
                                           (float)NEAR, (float)-NEAR, 0};
    const int64_t channels = block->geometry->channels, tiles = block->tiles;
    /* The last row of points only serves a tile's last line. */
    const int64_t rows = SIDE - (block->geometry->axes[TRP_HEIGHT].outputs < OUTPUTS);
    pass p = {.tiles = tiles,
              .width = trp_cpu_round_up(block->columns, TRP_LANES),
              .vector_stride = channels * KERNEL};
    const float *panel = block->panel + column / TRP_LANES * p.vector_stride;
    for (int64_t c = 0; c < channels; c += step) {
        p.channels = TRP_MIN(channels - c, step);
        p.resumes = c > 0;
        int64_t next = c + step < channels ? (c + step) * KERNEL : vectors * p.vector_stride;
        for (int64_t y = 0; y < rows; y++) {
            p.inputs = block->inputs + (c * SIDE + y * CHUNK) * SIDE * tiles;
            p.sums = block->sums + y * SIDE * tiles * p.width + column;
            p.top = panel + c * KERNEL + (y < 3 ? 0 : 6 * TRP_LANES);
            p.line_stride = y < 3 ? 3 * TRP_LANES : -3 * TRP_LANES;
            p.at = row_points[y];
            p.upcoming = trp_offset_by(panel, (next + y * step * KERNEL / SIDE) * 4);
            if (FEW_TILES == 4 && block->has_spare_outputs)
                run_short(&p, y == SIDE - 1);
            else if (has_few_tiles(block))
                run_few(&p);
            else
                run_many(&p, block->weights, block->upcoming);
        }
    }
}

void TRP_ISA(winograd_multiply)(const trp_winograd_block *block)
{
    if (!has_few_tiles(block))
        run_passes(block, 0, trp_cpu_ceil_div(block->columns, TRP_LANES), CHUNK);
    else
        for (int64_t column = 0; column < block->columns; column += TRP_LANES)
            run_passes(block, column, 1, FEW_TILES_CHANNELS);
}
