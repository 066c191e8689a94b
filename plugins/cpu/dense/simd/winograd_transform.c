/* Winograd's transforms of inputs and of sums, with channels along the lanes. */
#include "winograd.h"

TRP_INLINE void transform_sums(const vf m[SIDE], vf out[OUTPUTS])
{
    vf near_even = m[1] + m[2], near_odd = m[1] - m[2];
    vf far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = scale_add(NEAR_SCALE, near_even, scale_add(FAR_SCALE, far_even, m[0]));
    out[1] = scale_add(NEAR_SCALE * NEAR, near_odd, (float)(FAR_SCALE * FAR) * far_odd);
    out[2] = scale_add(NEAR_SCALE * NEAR2, near_even, (float)(FAR_SCALE * FAR2) * far_even);
    out[3] = scale_add(NEAR_SCALE * NEAR2 * NEAR, near_odd,
                       scale_add(FAR_SCALE * FAR2 * FAR, far_odd, m[5]));
}

/* A pixel's first channel, or NULL for padding. */
static const float *pixel_at(const trp_geometry *geometry, const trp_winograd_tile *tile, int64_t y,
                             int64_t x)
{
    const trp_extent *height = &geometry->axes[TRP_HEIGHT], *width = &geometry->axes[TRP_WIDTH];
    y += tile->y - height->pad;
    x += tile->x - width->pad;
    if ((uint64_t)y >= (uint64_t)height->inputs || (uint64_t)x >= (uint64_t)width->inputs)
        return NULL;
    return tile->image + y * height->step + x * width->step;
}

void TRP_ISA(winograd_input)(const trp_winograd_block *block, const trp_winograd_tile *tile)
{
    const int64_t step = block->geometry->axes[TRP_WIDTH].step;
    const float *pixels[SIDE][SIDE];
    EACH_SUM(y, SIDE, x, SIDE)
        pixels[y][x] = pixel_at(block->geometry, tile, y, x);
    const int64_t channels = block->geometry->channels, point_stride = block->tiles * CHUNK;

    for (int64_t c = 0; c < channels; c += TRP_LANES) {
        const int64_t lanes = TRP_MIN(channels - c, TRP_LANES);
        vf line[SIDE], across[SIDE][SIDE], points[SIDE];
        for (int y = 0; y < SIDE; y++) {
            UNROLLED(x, SIDE)
                line[x] = pixels[y][x] ? load_lanes(pixels[y][x] + c, lanes) : (vf){0};
            /* The pixels that the next tile adds. */
            UNROLLED(x, OUTPUTS)
                prefetch(trp_offset_by(pixels[y][2], (c + (x + OUTPUTS) * step) * 4));
            transform_inputs(line, across[y]);
        }
        float *to = block->inputs + c / CHUNK * TRP_WINOGRAD_POINTS * point_stride +
                    tile->index * CHUNK + c % CHUNK;
        for (int x = 0; x < SIDE; x++) {
            UNROLLED(y, SIDE)
                line[y] = across[y][x];
            transform_inputs(line, points);
            UNROLLED(y, SIDE)
                vf_store(to + (y * SIDE + x) * point_stride, points[y]);
        }
    }
}

/* The transforms would spread a NaN or an infinity over the whole tile. */
static void convolve_directly(const trp_winograd_block *block, const trp_winograd_tile *tile,
                              int64_t column, vf outputs[OUTPUTS][OUTPUTS])
{
    const int64_t channels = block->geometry->channels;
    for (int output = 0; output < OUTPUTS * OUTPUTS; output++) {
        vf sum = {0};
        for (int tap = 0; tap < 9; tap++) {
            const float *pixel = pixel_at(block->geometry, tile, output / OUTPUTS + tap / 3,
                                          output % OUTPUTS + tap % 3);
            const float *weights = block->panel + column * channels * 9 + tap * TRP_LANES;
            for (int64_t c = 0; pixel && c < channels; c++)
                sum = vf_fma(vf_splat(pixel[c]), vf_load(weights + c * 9 * TRP_LANES), sum);
        }
        outputs[output / OUTPUTS][output % OUTPUTS] = sum;
    }
}

void TRP_ISA(winograd_output)(const trp_winograd_block *block, const trp_winograd_tile *tile,
                              const trp_finish *finish)
{
    const int64_t width = trp_cpu_round_up(block->columns, TRP_LANES);
    const int64_t point_stride = block->tiles * width;
    const int64_t lines = TRP_MIN(block->geometry->axes[TRP_HEIGHT].outputs - tile->y, OUTPUTS);
    const int64_t pixels = TRP_MIN(block->geometry->axes[TRP_WIDTH].outputs - tile->x, OUTPUTS);

    for (int64_t column = 0; column < width; column += TRP_LANES) {
        const float *from = block->sums + tile->index * width + column;
        vf line[SIDE], down[SIDE][OUTPUTS], outputs[OUTPUTS][OUTPUTS], total = {0};
        UNROLLED(x, SIDE) {
            UNROLLED(y, SIDE)
                line[y] = vf_load(from + (y * SIDE + x) * point_stride);
            transform_sums(line, down[x]);
        }
        UNROLLED(y, OUTPUTS) {
            UNROLLED(x, SIDE)
                line[x] = down[x][y];
            transform_sums(line, outputs[y]);
            total += (outputs[y][0] + outputs[y][1]) + (outputs[y][2] + outputs[y][3]);
        }
        if (vi_any(total * 0 != 0))
            convolve_directly(block, tile, column, outputs);
        for (int64_t y = 0; y < lines; y++) {
            vf sums[OUTPUTS];
            UNROLLED(x, OUTPUTS)
                sums[x] = outputs[y][x];
            tile_finish(OUTPUTS, 1, sums, finish,
                        (tile_place){y * OUTPUTS, pixels, block->first_column + column,
                                     TRP_MIN(block->columns - column, TRP_LANES)});
        }
    }
}
