/* Winograd's method for bytes, exactly. At the points 0, +-1, +-2 and infinity, both transforms are
 * whole numbers that fit in 16 bits, in the layouts of winograd_int16.c. The outputs come out 576
 * times too large, modulo 2^32, which loses nothing if they are below TRP_WINOGRAD_EXACT_SUMS.
 *
 * Products may be paired, as gemm/kernels/scaled.h says, and the corrections then take the place of
 * the scales. That is exact too: an input is at most 50 * 255 and a weight 144 * 128, so their sum
 * fits in 16 bits. Only the inputs of LARGE_POINT are larger, up to 68 * 255, so its weights are
 * stored as a quarter of their values. */
#include "conv/kernels/winograd.h"
#include "gemm/kernels/scaled.h"

#define CHANNELS (2 * TRP_LANES)
/* 576 is 9 * 2^6, and this times 9 is 1 modulo 2^32. */
#define ONE_NINTH 0x38e38e39U
#define POINTS TRP_WINOGRAD_POINTS
#define LARGE_POINT (SIDE + 1)

typedef int16_t halves __attribute__((vector_size(TRP_VECTOR_BYTES)));

/* 24 times the usual values, except at infinity, which would then not fit. */
static void transform_weights(const int g[3], int points[SIDE])
{
    points[0] = 6 * g[0];
    points[1] = -4 * (g[0] + g[1] + g[2]);
    points[2] = -4 * (g[0] - g[1] + g[2]);
    points[3] = g[0] + 2 * g[1] + 4 * g[2];
    points[4] = g[0] - 2 * g[1] + 4 * g[2];
    points[5] = 6 * g[2];
}

/* Whole threes of them, with no padding. */
static int64_t paired_units(int64_t channels)
{
    return channels / 2 / STEP_UNITS * STEP_UNITS;
}

/* `to` is the vector's place in a panel that is `vectors` wide. */
void TRP_ISA(winograd_widen_filters)(const trp_packing *packing, const int8_t *filters,
                                     int64_t columns, int64_t vectors, void *to)
{
    const int64_t point_stride = vectors * (1 + trp_cpu_ceil_div(packing->channels, 2));
    for (int64_t i = 0; i < POINTS * point_stride; i += vectors)
        ((vi *)to)[i] = (vi){0};
    for (int64_t c = 0; c < packing->channels; c++) {
        int64_t offsets[9];
        trp_axes_offsets(&packing->source_rows, 9 * c, 9, offsets);
        int16_t *pairs = (int16_t *)((vi *)to + (1 + c / 2) * vectors) + c % 2;
        for (int64_t column = 0; column < columns; column++) {
            const int8_t *from = filters + column * packing->column_stride;
            int across[3][SIDE], down[SIDE];
            UNROLLED(y, 3)
                transform_weights((const int[]){from[offsets[3 * y]], from[offsets[3 * y + 1]],
                                                from[offsets[3 * y + 2]]},
                                  across[y]);
            UNROLLED(x, SIDE) {
                transform_weights((const int[]){across[0][x], across[1][x], across[2][x]}, down);
                UNROLLED(y, SIDE)
                    pairs[(y * SIDE + x) * point_stride * CHANNELS + 2 * column] =
                        (int16_t)(y * SIDE + x == LARGE_POINT ? down[y] / 4 : down[y]);
            }
        }
    }
    for (vi *point = to; point < (vi *)to + POINTS * point_stride; point += point_stride)
        for (int64_t k = 1; k < paired_units(packing->channels); k += STEP_UNITS)
            *(vu *)point -= trp_multiply_halves(point[k * vectors], point[(k + 1) * vectors]);
}

/* At most ten times as large. */
TRP_INLINE void transform_halves(const halves d[SIDE], halves out[SIDE])
{
    const halves near_even = d[4] - 4 * d[2], near_odd = d[3] - 4 * d[1];
    const halves far_even = d[4] - d[2], far_odd = d[3] - d[1];
    out[0] = 4 * (d[0] - d[2]) + far_even;
    out[1] = near_even + near_odd;
    out[2] = near_even - near_odd;
    out[3] = far_even + 2 * far_odd;
    out[4] = far_even - 2 * far_odd;
    out[5] = d[5] - d[3] - 4 * far_odd;
}

TRP_INLINE halves load_halves(const void *from, bool is_signed)
{
#if defined TRP_X86 && TRP_LANES > 4
    vh bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (halves)(is_signed ? TRP_X86(cvtepi8_epi16)(bytes) : TRP_X86(cvtepu8_epi16)(bytes));
#else
    typedef int8_t signed_bytes __attribute__((vector_size(CHANNELS), aligned(1), may_alias));
    typedef uint8_t unsigned_bytes __attribute__((vector_size(CHANNELS), aligned(1), may_alias));
    return is_signed ? __builtin_convertvector(*(const signed_bytes *)from, halves)
                     : __builtin_convertvector(*(const unsigned_bytes *)from, halves);
#endif
}

/* There are at least CHANNELS. The last vector may overlap the one before. */
TRP_INLINE void transform_bytes(const trp_winograd_block *block, const void *const *pixels,
                                int16_t *to, bool is_signed)
{
    const int64_t channels = block->geometry->channels;
    const int64_t point_stride = trp_cpu_round_up(channels, TRP_LANES);
    const halves zero_point = (halves){0} + (int16_t)block->zero_point;
    for (int64_t done = 0; done < channels; done += CHANNELS) {
        const int64_t c = TRP_MIN(done, channels - CHANNELS);
        halves line[SIDE], across[SIDE][SIDE], points[SIDE];
        UNROLLED(y, SIDE) {
            UNROLLED(x, SIDE) {
                const void *pixel = pixels[y * SIDE + x];
                line[x] = pixel ? load_halves(trp_offset_by(pixel, c), is_signed) - zero_point
                                : (halves){0};
            }
            transform_halves(line, across[y]);
        }
        UNROLLED(x, SIDE) {
            UNROLLED(y, SIDE)
                line[y] = across[y][x];
            transform_halves(line, points);
            int16_t *column = to + x * point_stride + c;
            KEEP_IN_REGISTER(column);
            UNROLLED(y, SIDE)
                vf_store(column + y * SIDE * point_stride, (vf)points[y]);
        }
    }
}

#ifdef TRP_PAIRS
/* A paired tile has this many rows or one fewer, which make up any number from PAIRED_TILES on. */
#define PAIRED_ROWS 5
#define PAIRED_TILES ((PAIRED_ROWS - 1) * (PAIRED_ROWS - 2))

static bool may_pair(const trp_winograd_block *block)
{
    return block->dtype != TRP_F32 && !(~block->features & (TRP_PAIRS | TRP_VNNI)) &&
           block->tiles >= PAIRED_TILES;
}

static void find_corrections(int64_t channels, float *corrections)
{
    const int64_t point_units = trp_cpu_round_up(channels, TRP_LANES) / 2;
    const int64_t paired = paired_units(channels), step = TRP_LANES / STEP_UNITS * STEP_UNITS;
    const float *units = corrections + TRP_WINOGRAD_SCALES;
    for (int64_t point = 0; point < POINTS; point += POINTS / 3) {
        vf sums[TRP_LANES];
        tile_clear(TRP_LANES, 1, sums);
        for (int64_t k = 0; k < paired; k += step) {
            const int64_t lanes = TRP_MIN(paired - k, step);
            /* The other lanes take the last, which is zero. */
            const vi seconds =
                (vi_iota() + 1) | (vi_iota() % STEP_UNITS != 0) | (vi_iota() >= (int)step);
            const float *from = units + point * point_units + k;
            UNROLLED(i, POINTS / 3) {
                const vf some = load_lanes(from, lanes);
                sums[i] = add_product(IN_VNNI, sums[i], some,
                                      vf_permute(some, seconds & (TRP_LANES - 1)));
                from += point_units;
                HOLD_IN_PLACE(from);
            }
        }
        vf_store(corrections + point, (vf) - (vu)fold_lanes(sums, add_integers));
    }
}

/* One point of a few tiles. `at` has got to its weights. */
TRP_INLINE void multiply_paired(int rows, const trp_winograd_block *block, int64_t tile,
                                int64_t point, tile_cursor *given)
{
    const int vectors = PANEL_VECTORS;
    const int64_t channels = block->geometry->channels;
    const int64_t row_bytes = trp_winograd_rounded_bytes(channels, TRP_LANES);
    const float *corrections = scales_of(block, tile);
    tile_cursor at = {.b = given->b + vectors,
                      .upcoming = given->upcoming,
                      .upcoming_step = given->upcoming_step};
    vf sums[PAIRED_ROWS * PANEL_VECTORS];
    EACH_SUM(r, rows, v, vectors)
        sums[r * vectors + v] =
            add_integers(splat_unit(corrections + point, r * row_bytes), given->b[v]);
    start_rows(rows, &at,
               corrections + TRP_WINOGRAD_SCALES +
                   point * trp_cpu_round_up(channels, TRP_LANES) / 2,
               row_bytes);
    for (const int64_t end = 4 * paired_units(channels); at.offset < end;) {
        vf weights[2 * PANEL_VECTORS];
        load_units(2 * vectors, at.b, weights);
        UNROLLED(r, rows) {
            vf first = splat_unit(at.a[r], at.offset), second = splat_unit(at.a[r], at.offset + 4);
            SETTLE(first);
            SETTLE(second);
            add_pair(vectors, IN_VNNI, sums + r * vectors, first, second, weights);
        }
        add_unit(rows, vectors, IN_VNNI, sums, at.a, at.offset + 8, at.b + 2 * vectors);
        pass_units(STEP_UNITS, vectors, 1, &at);
    }
    add_units_until(rows, vectors, IN_VNNI, 1, sums, &at, 4 * trp_cpu_ceil_div(channels, 2));
    tile_store(rows, vectors, sums, block->sums + (tile * POINTS + point) * vectors * TRP_LANES,
               POINTS * vectors * TRP_LANES);
    given->upcoming = at.upcoming;
}

/* While the tiles pass over one point's weights, they fetch the next point's between them. */
bool TRP_ISA(winograd_multiply_paired)(const trp_winograd_block *block)
{
    if (!may_pair(block) || trp_cpu_ceil_div(block->columns, TRP_LANES) < PANEL_VECTORS)
        return false;
    const int64_t point_vectors =
        PANEL_VECTORS * (1 + trp_cpu_ceil_div(block->geometry->channels, 2));
    const int64_t groups = trp_cpu_ceil_div(block->tiles, PAIRED_ROWS);
    const int64_t split = (groups * PAIRED_ROWS - block->tiles) * (PAIRED_ROWS - 1);
    tile_cursor at = {
        .b = block->rounded_panel,
        .upcoming_step =
            TRP_MIN(trp_cpu_ceil_div(PANEL_VECTORS * TRP_VECTOR_BYTES, groups), TRP_CACHE_LINE)};
    for (int64_t point = 0; point < POINTS; point++, at.b += point_vectors) {
        at.upcoming = (const char *)(at.b + point_vectors);
        for (int64_t tile = split; tile < block->tiles; tile += PAIRED_ROWS)
            multiply_paired(PAIRED_ROWS, block, tile, point, &at);
        for (int64_t tile = 0; tile < split; tile += PAIRED_ROWS - 1)
            multiply_paired(PAIRED_ROWS - 1, block, tile, point, &at);
    }
    return true;
}
#endif

void TRP_ISA(winograd_input_bytes)(const trp_winograd_block *block, const trp_winograd_tile *tile)
{
    const void *pixels[SIDE * SIDE];
    find_pixels(block, tile, 1, pixels);
    int16_t *to = (int16_t *)(scales_of(block, tile->index) + TRP_WINOGRAD_SCALES);
    block->is_direct[tile->index] = false;
    if (block->dtype == TRP_I8)
        transform_bytes(block, pixels, to, true);
    else
        transform_bytes(block, pixels, to, false);
#ifdef TRP_PAIRS
    if (may_pair(block))
        find_corrections(block->geometry->channels, scales_of(block, tile->index));
#endif
}

TRP_INLINE void transform_sums(const vu m[SIDE], vu out[OUTPUTS])
{
    const vu near_even = m[1] + m[2], near_odd = m[1] - m[2];
    const vu far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = m[0] + near_even + far_even;
    out[1] = near_odd + 2 * far_odd;
    out[2] = near_even + 4 * far_even;
    out[3] = near_odd + 8 * far_odd + 4 * m[5];
}

/* The finish only says where the sums go, and has room for all of a tile's. */
void TRP_ISA(winograd_output_sums)(const trp_winograd_block *block, const trp_winograd_tile *tile,
                                   const trp_finish *finish)
{
    const int64_t vectors = trp_cpu_ceil_div(block->columns, TRP_LANES);
    const vu *from = (const vu *)block->sums + tile->index * POINTS * vectors;
    const trp_finish plain = {.target = finish->target, .target_rows = finish->target_rows};
    for (int64_t v = 0; v < vectors; v++) {
        vu line[SIDE], down[SIDE][OUTPUTS], across[OUTPUTS];
        UNROLLED(x, SIDE) {
            UNROLLED(y, SIDE)
                line[y] =
                    from[(y * SIDE + x) * vectors + v] * (y * SIDE + x == LARGE_POINT ? 4 : 1);
            transform_sums(line, down[x]);
        }
        vf outputs[OUTPUTS * OUTPUTS];
        UNROLLED(y, OUTPUTS) {
            UNROLLED(x, SIDE)
                line[x] = down[x][y];
            transform_sums(line, across);
            UNROLLED(x, OUTPUTS)
                outputs[y * OUTPUTS + x] = (vf)((vi)(across[x] * ONE_NINTH) >> 6);
        }
        tile_finish(OUTPUTS * OUTPUTS, 1, outputs, &plain,
                    (tile_place){0, OUTPUTS * OUTPUTS, v * TRP_LANES,
                                 TRP_MIN(block->columns - v * TRP_LANES, TRP_LANES)});
    }
}
