/* A product that trades multiplications for additions, for processors whose adders would otherwise
 * idle beside their multipliers. By Winograd's identity of 1968,
 *
 *     a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1,
 *
 * and the last two terms belong to a row alone and to a column alone. Two thirds of each sum go
 * this way and one third plainly, which keeps two adders and two multipliers busy.
 *
 * Adding a to b is accurate only if they are of a size. So rows and columns are scaled to about
 * unit length by powers of two, and results that are small even so are computed again, plainly. */
#include "tile.h"

#if TRP_LANES == 16

#include <float.h>
#include <math.h>

/* In a chunk, element k pairs with k + THIRD, and k + 2 * THIRD goes plainly. */
#define CHUNK TRP_PAIRED_CHUNK
#define THIRD (CHUNK / 3)
#define MAX_ROWS 10
#define ROWS_AHEAD 2
_Static_assert(THIRD == TRP_LANES, "a chunk is three vectors");

TRP_INLINE vi exponent_of(vf positive)
{
    return ((vi)positive >> 23) - 127;
}

TRP_INLINE vf power_of_two(vi exponent)
{
    return (vf)((vu)(exponent + 127) << 23);
}

/* Dividing by two to this power brings a sum of squares to between a half and two. */
TRP_INLINE vi length_exponent(vf squares)
{
    return (exponent_of(squares) + 1) >> 1;
}

/* ---- Columns, at load ---- */

/* Adding this rounds a weight to 16 bits below the top bit of its column's largest. */
#define COARSE_ROUNDING 192.0F

/* Sums over a panel's columns, each taken at unit length. */
typedef struct survey {
    vf columns, magnitudes, totals;
    vi is_fine, is_wild;
} survey;

/* Returns what scales the columns to unit length, or 0 where they are zero. */
static vf survey_columns(const float *columns, int64_t depth, int64_t width, survey *found)
{
    vi peak = {0};
    for (int64_t k = 0; k < depth; k++) {
        const vi bits = (vi)vf_abs(vf_load(columns + k * width));
        peak = (vi)vf_select(bits > peak, (vf)bits, (vf)peak);
    }
    found->is_wild |= ~((vf)peak < 1e30F);
    const vi used = (vf)peak >= FLT_MIN;
    const vf unit = (vf)((vi)power_of_two(-exponent_of((vf)peak)) & used);
    vf squares = {0}, magnitudes = {0}, totals = {0};
    for (int64_t k = 0; k < depth; k++) {
        vf weight = vf_load(columns + k * width) * unit;
        squares = vf_fma(weight, weight, squares);
        magnitudes += vf_abs(weight);
        totals += weight;
        found->is_fine |= weight + COARSE_ROUNDING - COARSE_ROUNDING != weight;
    }
    squares = vf_select(used, squares, vf_splat(1));
    found->columns += vf_select(used, vf_splat(1), (vf){0});
    found->magnitudes += magnitudes / vf_sqrt(squares);
    found->totals += vf_abs(totals) / vf_sqrt(squares);
    return unit * power_of_two(-length_exponent(squares));
}

/* A plain product is exact for coarse weights, such as integers. For sparse weights, or those of
 * one sign, it is accurate in each result, however small. Models rely on both. */
static bool suits_pairing(const survey *found, int64_t depth)
{
    const float magnitudes = vf_sum(found->magnitudes);
    const bool is_sparse = magnitudes < 0.45F * sqrtf((float)depth) * vf_sum(found->columns);
    const bool has_one_sign = vf_sum(found->totals) > 0.75F * magnitudes;
    return !vi_any(found->is_wild) && vi_any(found->is_fine) && !is_sparse && !has_one_sign;
}

static void balance_panel(float *panel, int64_t depth, int64_t width, float *factors,
                          float *corrections)
{
    survey found = {0};
    vf scales[PANEL_VECTORS];
    for (int64_t v = 0; v < width / TRP_LANES; v++)
        scales[v] = survey_columns(panel + v * TRP_LANES, depth, width, &found);
    const bool suits = width > TRP_LANES && suits_pairing(&found, depth);
    for (int64_t column = 0; column < width; column += TRP_LANES) {
        const vf scale = scales[column / TRP_LANES];
        vf correction = {0};
        for (int64_t k = 0; suits && k < depth; k++) {
            float *weights = panel + k * width + column;
            vf_store(weights, vf_load(weights) * scale);
            if (k % CHUNK / THIRD == 1 && k < depth - depth % CHUNK)
                correction = vf_fma(vf_load(weights), vf_load(weights - THIRD * width), correction);
        }
        vf_store(factors + column, suits ? vf_select(scale > 0, 1 / scale, (vf){0}) : vf_splat(1));
        vf_store(corrections + column, suits ? correction : vf_splat(NAN));
    }
}

/* ---- Rows, in each task ---- */

static void pair_row(const trp_paired *paired, int64_t row, const float *elements)
{
    const int64_t depth = paired->depth, whole = depth - depth % CHUNK;
    vf squares[3] = {0}, products = {0};
    for (int64_t k = 0; k < whole; k += CHUNK) {
        vf thirds[3];
        UNROLLED(i, 3) {
            thirds[i] = vf_load(elements + k + i * THIRD);
            squares[i] = vf_fma(thirds[i], thirds[i], squares[i]);
        }
        products = vf_fma(thirds[0], thirds[1], products);
    }
    for (int64_t k = whole; k < depth; k += TRP_LANES) {
        vf rest = load_lanes(elements + k, TRP_MIN(depth - k, TRP_LANES));
        squares[0] = vf_fma(rest, rest, squares[0]);
    }
    /* A row that cannot be scaled is left as it is, and its NaN has it computed plainly. */
    const float length = vf_sum(squares[0] + squares[1] + squares[2]);
    const bool is_tame = length > 1e-24F && length < 1e24F;
    const vi exponent = length_exponent(vf_splat(is_tame ? length : 1));
    const vf scale = power_of_two(-exponent);
    paired->row_factors[row] = power_of_two(exponent)[0];
    paired->row_corrections[row] = is_tame ? vf_sum(products) * scale[0] * scale[0] : NAN;

    float *to = paired->elements + row * CHUNK;
    for (int64_t k = 0; k < whole; k += CHUNK, to += paired->rows * CHUNK)
        UNROLLED(i, 3)
            vf_store(to + i * THIRD, vf_load(elements + k + i * THIRD) * scale);
    for (int64_t k = whole; k < depth; k += TRP_LANES)
        vf_store(to + k - whole, load_lanes(elements + k, TRP_MIN(depth - k, TRP_LANES)) * scale);
}

static void pair_rows(const trp_strip *strip, const trp_paired *paired)
{
    for (int64_t row = 0; row < paired->rows; row++) {
        const float *a = (const float *)strip->a + strip->a_rows[TRP_MIN(row, strip->rows - 1)];
        /* Rows often come from another core's cache, and one alone has too few misses under way. */
        for (int64_t k = 0;
             strip->stretch_count == 1 && row + ROWS_AHEAD < strip->rows && k < paired->depth;
             k += TRP_LANES)
            prefetch((const float *)strip->a + strip->a_rows[row + ROWS_AHEAD] + k);
        for (int64_t i = 0; strip->stretch_count > 1 && i < strip->stretch_count; i++) {
            const trp_stretch *stretch = &strip->stretches[i];
            memcpy(paired->line + stretch->b_row, a + stretch->a_offset,
                   (size_t)stretch->length * 4);
        }
        pair_row(paired, row, strip->stretch_count > 1 ? paired->line : a);
    }
}

/* ---- The product ---- */

typedef struct part {
    const float *a, *b;
    float *sums;
    int64_t chunk_stride, b_stride, sums_stride, depth;
    bool resumes;
    const char *upcoming;
    int64_t upcoming_step;
} part;

TRP_INLINE void add_triple(int rows, int vectors, vf *sums, const float *a, const float *b,
                           int64_t b_stride)
{
    vf weights[3][3];
    EACH_SUM(i, 3, v, vectors) {
        weights[i][v] = vf_load(b + i * THIRD * b_stride + v * TRP_LANES);
        LOAD_ONCE(weights[i][v]);
    }
    UNROLLED(r, rows) {
        vf first = vf_splat(a[r * CHUNK]), second = vf_splat(a[r * CHUNK + THIRD]);
        UNROLLED(v, vectors) {
            vf *sum = &sums[r * vectors + v];
            *sum = vf_fma(first + weights[1][v], second + weights[0][v], *sum);
            SETTLE(*sum); /* Or the additions are hoisted, and spill. */
        }
        UNROLLED(v, vectors)
            sums[r * vectors + v] =
                vf_fma(vf_splat(a[r * CHUNK + 2 * THIRD]), weights[2][v], sums[r * vectors + v]);
    }
}

TRP_INLINE void multiply_part(int rows, int vectors, part *p)
{
    vf sums[2 * MAX_ROWS];
    tile_start(rows, vectors, sums, p->resumes, p->sums, p->sums_stride);
    const float *a = p->a, *b = p->b, *tail[MAX_ROWS];
    const int64_t b_stride = p->b_stride, upcoming_step = p->upcoming_step;
    const char *upcoming = p->upcoming;
    int64_t left = p->depth;
    for (; left >= CHUNK; left -= CHUNK, a += p->chunk_stride, b += CHUNK * b_stride) {
        const float *next = left >= 2 * CHUNK ? a + p->chunk_stride : p->a + rows * CHUNK;
        for (int64_t k = 0; k < THIRD; k++) {
            UNROLLED(line, (rows * 3 + THIRD - 1) / THIRD)
                __builtin_prefetch(trp_offset_by(next, (k + line * THIRD) * TRP_CACHE_LINE));
            add_triple(rows, vectors, sums, a + k, b + k * b_stride, b_stride);
            UNROLLED(line, 3)
                if (line < 2 || upcoming_step > 2 * TRP_CACHE_LINE)
                    prefetch(trp_offset_by(upcoming, line * TRP_CACHE_LINE));
            upcoming = trp_offset_by(upcoming, upcoming_step);
        }
    }
    UNROLLED(r, rows)
        tail[r] = a + r * CHUNK;
    for (int64_t k = 0; k < left; k++)
        tile_step(rows, vectors, sums, tail, k, b + k * b_stride, TRP_F32, TRP_LANES);
    tile_store(rows, vectors, sums, p->sums, p->sums_stride);
    p->upcoming = upcoming;
}

/* A panel of four vectors goes in two halves. */
static void multiply_tile(part *p, int64_t rows, int64_t vectors)
{
    UNROLLED(pairs, MAX_ROWS / 2) {
        if (rows != 2 * pairs + 2)
            continue;
        if (pairs < 3 && vectors == 3)
            multiply_part(2 * pairs + 2, 3, p);
        else
            multiply_part(2 * pairs + 2, 2, p);
    }
}

/* Each third of the chunks has sums of its own, so that none waits for the one before. */
TRP_INLINE void redo_row(int vectors, const trp_strip *strip, const trp_paired *paired, int64_t row,
                         vf *sums)
{
    vf thirds[3][PANEL_VECTORS] = {0};
    const float *a = paired->elements + row * CHUNK, *b = strip->b;
    const int64_t width = (int64_t)vectors * TRP_LANES;
    int64_t left = paired->depth;
    for (; left >= CHUNK; left -= CHUNK, a += paired->rows * CHUNK, b += CHUNK * width)
        for (int64_t k = 0; k < CHUNK; k += 3)
            UNROLLED(i, 3)
                tile_step(1, vectors, thirds[i], &a, k + i, b + (k + i) * width, TRP_F32,
                          TRP_LANES);
    for (int64_t k = 0; k < left; k++)
        tile_step(1, vectors, thirds[0], &a, k, b + k * width, TRP_F32, TRP_LANES);
    UNROLLED(v, vectors)
        sums[v] = thirds[0][v] + thirds[1][v] + thirds[2][v];
}

/* Unrelated vectors of unit length have a product of about 1 / sqrt(depth), and the rounding error
 * is small beside that. It need not be beside results that are all well below it. */
TRP_INLINE void finish_rows(int vectors, const trp_strip *strip, const trp_paired *paired,
                            int64_t row, int64_t end)
{
    const float least = 0.5F / sqrtf((float)paired->depth);
    const int64_t last_lanes = strip->columns - (int64_t)(vectors - 1) * TRP_LANES;
    vf corrections[PANEL_VECTORS], factors[PANEL_VECTORS];
    UNROLLED(v, vectors) {
        corrections[v] = vf_load(strip->column_corrections + v * TRP_LANES);
        factors[v] = vf_load(strip->column_factors + v * TRP_LANES);
    }
    for (; row < end; row++) {
        float *spilled = (float *)strip->sums + row * strip->sums_stride;
        vf sums[PANEL_VECTORS], largest = {0};
        UNROLLED(v, vectors) {
            sums[v] =
                vf_load(spilled + v * TRP_LANES) - paired->row_corrections[row] - corrections[v];
            largest = vf_above(largest, vf_abs(sums[v]));
        }
        if (__builtin_expect(!vi_any(largest > least), 0))
            redo_row(vectors, strip, paired, row, sums);
        UNROLLED(v, vectors)
            sums[v] = sums[v] * paired->row_factors[row] * factors[v];
        if (strip->finish)
            tile_finish(1, vectors, sums, strip->finish,
                        (tile_place){row, 1, strip->first_column, last_lanes});
        else
            tile_store(1, vectors, sums, spilled, 0);
    }
}

static void fetch_finish(const trp_strip *strip, int64_t row, int64_t end)
{
    const trp_finish *finish = strip->finish;
    for (; row < end; row++) {
        for (int64_t i = 0; i < strip->columns; i += TRP_LANES) {
            prefetch(finish->residual + finish->residual_rows[row] + strip->first_column + i);
            prefetch(finish->target + finish->target_rows[row] + strip->first_column + i);
        }
    }
}

static void multiply_block(const trp_strip *strip, const trp_paired *paired, int64_t first,
                           int64_t depth)
{
    const int64_t vectors = strip->b_stride / TRP_LANES, halves = vectors == 4 ? 2 : 1;
    int64_t tiles = trp_cpu_ceil_div(paired->rows, vectors == 3 ? 6 : MAX_ROWS);
    const float *b = (const float *)strip->b + first * strip->b_stride;
    part p = {.chunk_stride = paired->rows * CHUNK,
              .b_stride = strip->b_stride,
              .sums_stride = strip->sums_stride,
              .depth = depth,
              .resumes = first > 0,
              .upcoming = trp_offset_by(b, depth * strip->b_stride * 4),
              .upcoming_step = trp_cpu_ceil_div(3 * strip->b_stride * 4, tiles * halves)};
    for (int64_t row = 0, rows; tiles > 0; tiles--, row += rows) {
        rows = 2 * trp_cpu_ceil_div(paired->rows - row, 2 * tiles);
        p.a = paired->elements + first * paired->rows + row * CHUNK;
        const bool is_last = first + depth == paired->depth;
        const int64_t end = TRP_MIN(row + rows, strip->rows);
        if (is_last && strip->finish && strip->finish->residual)
            fetch_finish(strip, row, end);
        for (int64_t column = 0; column < halves * 2 * TRP_LANES; column += 2 * TRP_LANES) {
            p.b = b + column;
            p.sums = (float *)strip->sums + row * strip->sums_stride + column;
            multiply_tile(&p, rows, vectors);
        }
        UNROLLED(fewer, 3)
            if (is_last && vectors == 4 - fewer)
                finish_rows(4 - fewer, strip, paired, row, end);
    }
}

static void multiply_paired(const trp_strip *strip, const trp_paired *paired)
{
    for (int64_t k = 0; k < paired->depth; k += paired->block_depth)
        multiply_block(strip, paired, k, TRP_MIN(paired->depth - k, paired->block_depth));
}

const trp_paired_routines TRP_ISA(paired_routines) = {balance_panel, pair_rows, multiply_paired};

#endif
