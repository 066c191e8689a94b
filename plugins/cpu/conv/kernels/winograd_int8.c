/* Winograd's method for bytes, exactly. At the points 0, +-1, +-2 and infinity, both transforms are
 * whole numbers that fit in 16 bits, in the layouts of winograd_int16.c. The outputs come out 576
 * times too large, modulo 2^32, which loses nothing if they are below TRP_WINOGRAD_EXACT_SUMS. */
#include "conv/kernels/winograd.h"
#include "gemm/pack.h"

#define CHANNELS (2 * TRP_LANES)
/* 576 is 9 * 2^6, and this times 9 is 1 modulo 2^32. */
#define ONE_NINTH 0x38e38e39U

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

/* `to` is the vector's place in a panel that is `vectors` wide. */
void TRP_ISA(winograd_widen_filters)(const trp_packing *packing, const int8_t *filters,
                                     int64_t columns, int64_t vectors, void *to)
{
    const int64_t point_stride = vectors * (1 + trp_cpu_ceil_div(packing->channels, 2));
    for (int64_t i = 0; i < TRP_WINOGRAD_POINTS * point_stride; i += vectors)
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
                    pairs[(y * SIDE + x) * point_stride * CHANNELS + 2 * column] = (int16_t)down[y];
            }
        }
    }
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
    const vu *from = (const vu *)block->sums + tile->index * TRP_WINOGRAD_POINTS * vectors;
    const trp_finish plain = {.target = finish->target, .target_rows = finish->target_rows};
    for (int64_t v = 0; v < vectors; v++) {
        vu line[SIDE], down[SIDE][OUTPUTS], across[OUTPUTS];
        UNROLLED(x, SIDE) {
            UNROLLED(y, SIDE)
                line[y] = from[(y * SIDE + x) * vectors + v];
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
