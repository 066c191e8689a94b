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

/* `ahead` is the distance in bytes to the same pixel of the next tile. */
TRP_INLINE void transform_vector(const void *const *pixels, trp_range channels, int64_t ahead,
                                 float *to, int64_t point_stride)
{
    vf line[SIDE], across[SIDE][SIDE], points[SIDE];
    UNROLLED(y, SIDE) {
        HOLD_IN_PLACE(pixels);
        UNROLLED(x, SIDE) {
            const float *pixel = (const float *)pixels[y * SIDE + x] + channels.first;
            line[x] = load_lanes(pixel, channels.count);
            LOAD_ONCE(line[x]);
            if (x >= SIDE - OUTPUTS)
                __builtin_prefetch(trp_offset_by(pixel, ahead));
        }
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
    find_pixels(block, tile, 4, pixels);
    const int64_t channels = geometry->channels;
    block->is_direct[tile->index] = !TRP_ISA(guard_square)(
        pixels, channels, block->marks, outputs_from(block, TRP_HEIGHT, tile->y),
        outputs_from(block, TRP_WIDTH, tile->x),
        trp_winograd_error(channels, has_few_tiles(block) ? FEW_TILES_CHANNELS : CHUNK));
    if (block->is_direct[tile->index])
        return;

    const bool rounds = block->rounded_panel;
    const int64_t point_stride = rounds ? TRP_LANES : block->tiles * CHUNK;
    const int64_t ahead = 4 * OUTPUTS * geometry->axes[TRP_WIDTH].step;
    for (int64_t c = 0; c < channels; c += TRP_LANES) {
        const int64_t lanes = TRP_MIN(channels - c, TRP_LANES);
        float *to = rounds ? block->weights + c * TRP_WINOGRAD_POINTS : points_of(block, tile, c);
        if (takes_whole_vector(lanes))
            transform_vector(pixels, (trp_range){c, TRP_LANES}, ahead, to, point_stride);
        else
            transform_vector(pixels, (trp_range){c, lanes}, ahead, to, point_stride);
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
                vf_store(pixels[i] + k, load_lanes((const float *)sources[i] + c + k,
                                                   TRP_MIN(channels - c - k, TRP_LANES)));
        for (int64_t line = 0; line < OUTPUTS; line += DIRECT_LINES)
            convolve_chunk(pixels + line * SIDE,
                           block->panel + (column * channels + c * TRP_LANES) * 9,
                           TRP_MIN(channels - c, CHUNK), outputs + line * OUTPUTS);
    }
}

/* Each column of points becomes a column of lines. Unrolled, these loops would spill more than the
 * lines that they pass on. */
TRP_INLINE void transform_down(const float *from, int64_t point_stride, vf lines[OUTPUTS][SIDE])
{
#pragma GCC unroll 1
    for (int64_t x = 0; x < SIDE; x++, from += point_stride) {
        HOLD_IN_PLACE(from);
        vf column[SIDE], down[OUTPUTS];
        UNROLLED(y, SIDE) {
            column[y] = vf_load(from + y * SIDE * point_stride);
            LOAD_ONCE(column[y]);
        }
        transform_sums(column, down);
        UNROLLED(y, OUTPUTS)
            lines[y][x] = down[y];
    }
}

TRP_INLINE void finish_lines(bool are_points, const vf *lines, int64_t count,
                             const trp_finish *finish, tile_place place)
{
#pragma GCC unroll 1
    for (; count > 0; count--, place.first_row += OUTPUTS) {
        vf line[SIDE], sums[OUTPUTS];
        const int length = are_points ? SIDE : OUTPUTS;
        UNROLLED(x, length) {
            line[x] = *lines++;
            LOAD_ONCE(line[x]);
        }
        if (are_points)
            transform_sums(line, sums);
        tile_finish(OUTPUTS, 1, are_points ? sums : line, finish, place);
    }
}

static __attribute__((noinline)) void finish_directly(const trp_winograd_block *block,
                                                      const trp_winograd_tile *tile,
                                                      const trp_finish *finish, int64_t lines,
                                                      int64_t pixels)
{
    for (int64_t column = 0; column < block->columns; column += TRP_LANES) {
        vf outputs[OUTPUTS * OUTPUTS];
        convolve_directly(block, tile, column, outputs);
        finish_lines(false, outputs, lines, finish,
                     (tile_place){0, pixels, block->first_column + column,
                                  TRP_MIN(block->columns - column, TRP_LANES)});
    }
}

void TRP_ISA(winograd_output)(const trp_winograd_block *block, const trp_winograd_tile *tile,
                              const trp_finish *finish)
{
    const int64_t columns = block->columns, width = trp_cpu_round_up(columns, TRP_LANES);
    const int64_t lines = outputs_from(block, TRP_HEIGHT, tile->y);
    const int64_t pixels = outputs_from(block, TRP_WIDTH, tile->x);
    if (block->is_direct[tile->index]) {
        finish_directly(block, tile, finish, lines, pixels);
        return;
    }
    const bool rounds = block->rounded_panel;
    const float *from = block->sums + tile->index * width * (rounds ? TRP_WINOGRAD_POINTS : 1);
    const int64_t point_stride = rounds ? width : block->tiles * width;
    const trp_finish own = *finish;
    for (int64_t column = 0; column < columns; column += TRP_LANES) {
        vf points[OUTPUTS][SIDE];
        transform_down(from + column, point_stride, points);
        finish_lines(true, points[0], lines, &own,
                     (tile_place){0, pixels, block->first_column + column,
                                  TRP_MIN(columns - column, TRP_LANES)});
    }
}
