/* The transforms of Winograd's method along the width alone. It has the same six points as in two
 * dimensions, which give 7 - taps outputs of a window of two to five taps. */
#include "conv/kernels/winograd.h"

static bool transform_input(const trp_line_tile *tile)
{
    const bool passes = TRP_ISA(guard_line)(tile);
    const int64_t channels = tile->channels, point_stride = tile->point_stride;
    for (int64_t line = 0; line < tile->line_count; line++) {
        const void *pixels[SIDE];
        find_line_pixels(tile, line, pixels);
        float *to = tile->points + line * channels;
        for (int64_t c = 0; c < channels; c += TRP_LANES) {
            const int64_t lanes = TRP_MIN(channels - c, TRP_LANES);
            vf values[SIDE], points[SIDE];
            UNROLLED(i, SIDE)
                points[i] = values[i] = load_lanes((const float *)pixels[i] + c, lanes);
            if (passes)
                transform_inputs(values, points);
            tile_store(SIDE, 1, points, to + c, point_stride);
        }
    }
    return passes;
}

/* The window's polynomial at a point, over the denominator of Lagrange's formula. */
static void transform_weights(int point, int taps, const float *weights, int64_t tap_stride,
                              int64_t count, float *to)
{
    if (point == 0 || point == SIDE - 1) {
        memcpy(to, weights + (point ? taps - 1 : 0) * tap_stride, (size_t)count * sizeof *to);
        return;
    }
    const float distance = (float)(point <= 2 ? NEAR : FAR);
    const vf place = vf_splat(point % 2 ? distance : -distance);
    const vf scale = vf_splat((float)(point <= 2 ? NEAR_SCALE : FAR_SCALE / FAR2));
    UNROLLED(top, SIDE - 1) {
        for (int64_t i = 0; top == taps - 1 && i < count; i += TRP_LANES) {
            vf value = vf_load(weights + top * tap_stride + i);
            UNROLLED(below, top)
                value = vf_fma(value, place, vf_load(weights + (top - 1 - below) * tap_stride + i));
            vf_store(to + i, value * scale);
        }
    }
}

TRP_INLINE void finish_vector(int outputs, const trp_finish *finish, const float *from,
                              int64_t point_stride, tile_place place)
{
    vf m[SIDE], sums[SIDE - 1];
    UNROLLED(i, SIDE)
        m[i] = vf_load(from + i * point_stride);
    const vf near[] = {m[1] + m[2], m[1] - m[2]}, far[] = {m[3] + m[4], m[3] - m[4]};
    double near_power = 1, far_power = 1;
    UNROLLED(j, outputs) {
        sums[j] = scale_add(near_power, near[j % 2], (float)far_power * far[j % 2]);
        if (j == 0 || j == outputs - 1)
            sums[j] += m[j ? SIDE - 1 : 0];
        near_power *= NEAR;
        far_power *= FAR;
    }
    tile_finish(outputs, 1, sums, finish, place);
}

TRP_INLINE void finish_tiles(int outputs, trp_line_output output, trp_finish finish)
{
    const int64_t width = trp_cpu_round_up(output.columns, TRP_LANES);
    for (int64_t tile = 0, row = 0; tile < output.tiles; row += output.pixels[tile++])
        for (int64_t column = 0; column < width && !output.is_direct[tile]; column += TRP_LANES)
            finish_vector(outputs, &finish, output.sums + tile * width + column,
                          output.point_stride,
                          (tile_place){row, output.pixels[tile], output.first_column + column,
                                       TRP_MIN(output.columns - column, TRP_LANES)});
}

static void transform_output(const trp_line_output *output, const trp_finish *finish)
{
    UNROLLED(more, SIDE - 2)
        if (output->outputs == 2 + more)
            finish_tiles(2 + more, *output, *finish);
}

const trp_line_routines TRP_ISA(line_routines) = {transform_input, transform_weights,
                                                  transform_output};
