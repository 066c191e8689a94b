/* Winograd's F(4x4, 3x3) evaluates its polynomials at 0, +-NEAR, +-FAR and infinity. Points nearer
 * to 1 than the usual 1 and 2 lose less precision, and NEAR * FAR = 1 saves multiplications. */
#pragma once

#include "gemm/kernels/tile.h"

#define SIDE TRP_WINOGRAD_INPUTS
#define OUTPUTS TRP_WINOGRAD_OUTPUTS
#define CHUNK TRP_WINOGRAD_CHUNK

#define NEAR (2.0 / 3)
#define FAR 1.5
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* Up to this many tiles, a row of points' sums fit in registers beside the weights' transform. */
#define FEW_TILES (TRP_VECTOR_REGISTERS == 32 ? 4 : 0)
#define FEW_TILES_CHANNELS 32

/* The two ways cut their sums differently, so the choice must not depend on the workers. */
TRP_INLINE bool has_few_tiles(const trp_winograd_block *block)
{
    return block->is_only_block && block->tiles <= FEW_TILES;
}

/* factor * a + b */
TRP_INLINE vf scale_add(double factor, vf a, vf b)
{
    return vf_fma(vf_splat((float)factor), a, b);
}

/* One over the denominators of Lagrange's formula; the second, times FAR2. */
#define NEAR_SCALE (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_SCALE (1 / (2 * (FAR2 - NEAR2)))

TRP_INLINE void transform_inputs(const vf d[SIDE], vf out[SIDE])
{
    vf near_even = scale_add(-FAR2, d[2], d[4]), near_odd = scale_add(-FAR2, d[1], d[3]);
    vf far_even = scale_add(-NEAR2, d[2], d[4]), far_odd = scale_add(-NEAR2, d[1], d[3]);
    out[0] = scale_add(-NEAR2 - FAR2, d[2], d[0] + d[4]);
    out[1] = scale_add(NEAR, near_odd, near_even);
    out[2] = scale_add(-NEAR, near_odd, near_even);
    out[3] = scale_add(FAR, far_odd, far_even);
    out[4] = scale_add(-FAR, far_odd, far_even);
    out[5] = scale_add(-NEAR2 - FAR2, d[3], d[1] + d[5]);
}

/* The values at +-FAR come out divided by FAR2, which the last transform makes good. */
TRP_INLINE void transform_taps(const vf g[3], vf points[SIDE])
{
    vf odd = (float)NEAR * g[1];
    vf near_even = scale_add(NEAR2, g[2], g[0]), far_even = scale_add(NEAR2, g[0], g[2]);
    points[0] = g[0];
    points[1] = near_even + odd;
    points[2] = near_even - odd;
    points[3] = far_even + odd;
    points[4] = far_even - odd;
    points[5] = g[2];
}

TRP_INLINE void fetch_some(trp_fetch_list *list)
{
    for (int64_t left = list->step; left > 0 && list->next < list->count;) {
        uintptr_t at = list->runs[list->next].first;
        const uintptr_t end = list->runs[list->next].end;
        for (; left > 0 && at < end; left--, at += TRP_CACHE_LINE)
            prefetch((const void *)at);
        list->runs[list->next].first = at;
        list->next += at >= end;
    }
}

/* Lists each pixel's first channel, or else the block's padding. Returns where the first would be.
 */
TRP_INLINE const void *find_pixels(const trp_winograd_block *block, const trp_winograd_tile *tile,
                                   int64_t size, const void *pixels[SIDE * SIDE])
{
    const trp_window_axis height = block->geometry->axes[TRP_HEIGHT],
                          width = block->geometry->axes[TRP_WIDTH];
    const int64_t top = tile->y - height.pad, left = tile->x - width.pad;
    const void *corner = trp_offset_by(tile->image, size * (top * height.step + left * width.step));
    const void *line = corner;
    UNROLLED(y, SIDE) {
        KEEP_IN_REGISTER(line);
        UNROLLED(x, SIDE)
            pixels[y * SIDE + x] = trp_offset_by(line, size * x * width.step);
        line = trp_offset_by(line, size * height.step);
    }
    if (top >= 0 && left >= 0 && top + SIDE <= height.inputs && left + SIDE <= width.inputs)
        return corner;
    for (int64_t i = 0; i < SIDE; i++) {
        if ((uint64_t)(top + i) >= (uint64_t)height.inputs)
            UNROLLED(x, SIDE)
                pixels[i * SIDE + x] = block->padding;
        if ((uint64_t)(left + i) >= (uint64_t)width.inputs)
            UNROLLED(y, SIDE)
                pixels[y * SIDE + i] = block->padding;
    }
    return corner;
}

/* The start of a tile whose points are in 16 bits. */
TRP_INLINE float *scales_of(const trp_winograd_block *block, int64_t tile)
{
    return trp_offset_by(block->inputs,
                         tile * trp_winograd_rounded_bytes(block->geometry->channels, TRP_LANES));
}

TRP_INLINE void find_line_pixels(const trp_line_tile *tile, int64_t line, const void *pixels[SIDE])
{
    const float *first = tile->lines[line];
    UNROLLED(x, SIDE)
        pixels[x] = first && tile->inside >> x & 1 ? first + (tile->offset + x * tile->step)
                                                   : tile->padding;
}

/* Whether a tile may be transformed. Of a square one's outputs, `lines` by `columns` exist. */
bool TRP_ISA(guard_square)(const void *const pixels[SIDE * SIDE], int64_t channels, trp_marks marks,
                           int64_t lines, int64_t columns, float error);
bool TRP_ISA(guard_line)(const trp_line_tile *tile);
void TRP_ISA(winograd_round_tile)(const trp_winograd_block *block, int64_t tile);
/* Returns false, having done nothing, unless the block is of bytes and suits pairing. */
bool TRP_ISA(winograd_multiply_paired)(const trp_winograd_block *block);
