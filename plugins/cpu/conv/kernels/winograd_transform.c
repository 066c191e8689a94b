/* Winograd's transforms of inputs and of sums, with channels along the lanes. */
#include "conv/kernels/winograd.h"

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

/* How many of a tile's outputs exist along an axis. */
static int64_t outputs_from(const trp_winograd_block *block, int axis, int64_t first)
{
    return TRP_MIN(block->geometry->axes[axis].outputs - first, OUTPUTS);
}

/* Where the tile has channel `c` of its first point. */
static float *points_of(const trp_winograd_block *block, const trp_winograd_tile *tile, int64_t c)
{
    return block->inputs + (c / CHUNK * TRP_WINOGRAD_POINTS * block->tiles + tile->index) * CHUNK +
           c % CHUNK;
}

/* `pixels` is NULL for a tile that has no padding, and starts at `corner`. */
TRP_INLINE void transform_vector(const trp_cpu_geometry *geometry, const void *const *pixels,
                                 const float *corner, trp_range channels, float *to,
                                 int64_t point_stride)
{
    const int64_t step = geometry->axes[TRP_WIDTH].step,
                  line_step = geometry->axes[TRP_HEIGHT].step;
    vf line[SIDE], across[SIDE][SIDE], points[SIDE];
    UNROLLED(y, SIDE) {
        const float *row = trp_offset_by(corner, 4 * (y * line_step + channels.first));
        KEEP_IN_REGISTER(row);
        UNROLLED(x, SIDE)
            line[x] = !pixels || pixels[y * SIDE + x]
                          ? load_lanes(trp_offset_by(row, 4 * x * step), channels.count)
                          : (vf){0};
        /* The pixels that the next tile adds. */
        UNROLLED(x, OUTPUTS)
            prefetch(trp_offset_by(row, 4 * (x + SIDE) * step));
        transform_inputs(line, across[y]);
    }
    UNROLLED(x, SIDE) {
        UNROLLED(y, SIDE)
            line[y] = across[y][x];
        transform_inputs(line, points);
        float *column = to + x * point_stride;
        KEEP_IN_REGISTER(column);
        tile_store(SIDE, 1, points, column, SIDE * point_stride);
    }
}

void TRP_ISA(winograd_input)(const trp_winograd_block *block, const trp_winograd_tile *tile)
{
    const trp_cpu_geometry *geometry = block->geometry;
    const void *pixels[SIDE * SIDE];
    const float *corner = find_pixels(block, tile, 4, pixels);
    const int64_t channels = geometry->channels;
    block->is_direct[tile->index] = !TRP_ISA(guard_square)(
        pixels, channels, block->marks, outputs_from(block, TRP_HEIGHT, tile->y),
        outputs_from(block, TRP_WIDTH, tile->x),
        trp_winograd_error(channels, has_few_tiles(block) ? FEW_TILES_CHANNELS : CHUNK));
    if (block->is_direct[tile->index])
        return;

    const bool rounds = block->rounded_panel;
    const int64_t point_stride = rounds ? TRP_LANES : block->tiles * CHUNK;
    for (int64_t c = 0; c < channels; c += TRP_LANES) {
        const int64_t lanes = TRP_MIN(channels - c, TRP_LANES);
        float *to = rounds ? block->weights + c * TRP_WINOGRAD_POINTS : points_of(block, tile, c);
        if (is_inside(pixels) && lanes == TRP_LANES)
            transform_vector(geometry, NULL, corner, (trp_range){c, TRP_LANES}, to, point_stride);
        else
            transform_vector(geometry, pixels, corner, (trp_range){c, lanes}, to, point_stride);
    }
    if (rounds)
        TRP_ISA(winograd_round_tile)(block, tile->index);
}

/* The lines of outputs whose sums fit in registers. */
#define DIRECT_LINES (TRP_VECTOR_REGISTERS / 8)

/* Adds a chunk of channels to some lines of outputs. */
static void convolve_chunk(const float (*pixels)[CHUNK], const float *weights, int64_t channels,
                           vf *outputs)
{
    vf sums[DIRECT_LINES * OUTPUTS];
    tile_clear(DIRECT_LINES, OUTPUTS, sums);
    for (int64_t c = 0; c < channels; c++, weights += 9 * TRP_LANES) {
        EACH_SUM(y, DIRECT_LINES + 2, x, SIDE) {
            const vf pixel = vf_splat(pixels[y * SIDE + x][c]);
            EACH_SUM(down, 3, along, 3) {
                const int64_t line = y - down, output = x - along;
                if (line >= 0 && line < DIRECT_LINES && output >= 0 && output < OUTPUTS)
                    sums[line * OUTPUTS + output] =
                        vf_fma(pixel, vf_load(weights + (down * 3 + along) * TRP_LANES),
                               sums[line * OUTPUTS + output]);
            }
        }
    }
    UNROLLED(i, DIRECT_LINES * OUTPUTS)
        outputs[i] += sums[i];
}

static void convolve_directly(const trp_winograd_block *block, const trp_winograd_tile *tile,
                              int64_t column, vf outputs[OUTPUTS * OUTPUTS])
{
    const int64_t channels = block->geometry->channels;
    const void *sources[SIDE * SIDE];
    find_pixels(block, tile, 4, sources);
    tile_clear(OUTPUTS, OUTPUTS, outputs);
    for (int64_t c = 0; c < channels; c += CHUNK) {
        _Alignas(TRP_CACHE_LINE) float pixels[SIDE * SIDE][CHUNK];
        for (int i = 0; i < SIDE * SIDE; i++)
            for (int64_t k = 0; k < TRP_MIN(channels - c, CHUNK); k += TRP_LANES)
                vf_store(pixels[i] + k, sources[i]
                                            ? load_lanes((const float *)sources[i] + c + k,
                                                         TRP_MIN(channels - c - k, TRP_LANES))
                                            : (vf){0});
        for (int64_t line = 0; line < OUTPUTS; line += DIRECT_LINES)
            convolve_chunk(pixels + line * SIDE,
                           block->panel + (column * channels + c * TRP_LANES) * 9,
                           TRP_MIN(channels - c, CHUNK), outputs + line * OUTPUTS);
    }
}

TRP_INLINE void transform_tile(const float *from, int64_t point_stride,
                               vf outputs[OUTPUTS * OUTPUTS])
{
    vf line[SIDE], down[SIDE][OUTPUTS];
    UNROLLED(x, SIDE) {
        UNROLLED(y, SIDE)
            line[y] = vf_load(from + (y * SIDE + x) * point_stride);
        transform_sums(line, down[x]);
    }
    UNROLLED(y, OUTPUTS) {
        UNROLLED(x, SIDE)
            line[x] = down[x][y];
        transform_sums(line, outputs + y * OUTPUTS);
    }
}

void TRP_ISA(winograd_output)(const trp_winograd_block *block, const trp_winograd_tile *tile,
                              const trp_finish *finish)
{
    const int64_t width = trp_cpu_round_up(block->columns, TRP_LANES);
    const int64_t lines = outputs_from(block, TRP_HEIGHT, tile->y);
    const int64_t pixels = outputs_from(block, TRP_WIDTH, tile->x);
    const bool rounds = block->rounded_panel;
    const float *from = block->sums + tile->index * width * (rounds ? TRP_WINOGRAD_POINTS : 1);
    const int64_t point_stride = rounds ? width : block->tiles * width;

    int64_t column = 0;
    /* The usual tile stays in registers, and needs no masks. */
    if (lines * pixels == OUTPUTS * OUTPUTS && !block->is_direct[tile->index]) {
        const trp_finish own = *finish;
        for (const int64_t end = block->columns - TRP_LANES; column <= end; column += TRP_LANES) {
            vf outputs[OUTPUTS * OUTPUTS];
            transform_tile(from + column, point_stride, outputs);
            tile_finish(
                OUTPUTS * OUTPUTS, 1, outputs, &own,
                (tile_place){0, OUTPUTS * OUTPUTS, block->first_column + column, TRP_LANES});
        }
    }
    for (; column < width; column += TRP_LANES) {
        vf outputs[OUTPUTS * OUTPUTS];
        if (block->is_direct[tile->index])
            convolve_directly(block, tile, column, outputs);
        else
            transform_tile(from + column, point_stride, outputs);
        for (int64_t y = 0; y < lines; y++) {
            vf sums[OUTPUTS];
            UNROLLED(x, OUTPUTS)
                sums[x] = outputs[y * OUTPUTS + x];
            tile_finish(OUTPUTS, 1, sums, finish,
                        (tile_place){y * OUTPUTS, pixels, block->first_column + column,
                                     TRP_MIN(block->columns - column, TRP_LANES)});
        }
    }
}
