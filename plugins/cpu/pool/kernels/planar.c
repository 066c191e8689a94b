/* Pooling of an input whose pixels are adjacent and whose channels are not, with pixels along the
 * lanes. The window's lines are first combined into one, and the window then slides along that. */
#include "gemm/kernels/tile.h"

#include <math.h>

#define PLANES TRP_PLANES_AT_ONCE

TRP_INLINE vf combine(bool adds, vf a, vf b)
{
    return adds ? a + b : vf_max(a, b);
}

/* Fills the lines from position -pad of the input on. */
TRP_INLINE void combine_lines(bool adds, const trp_slide *slide, const trp_planar *planar)
{
    const trp_window_axis *depth = &slide->geometry->axes[TRP_DEPTH], *height = depth + 1;
    const trp_window_axis *width = height + 1;
    const int64_t inside = TRP_MIN(width->inputs, trp_window_axis_span(width) - width->pad);
    const int64_t line_step = planar->line_step, down = height->dilation * height->step;
    float *lines = planar->lines + width->pad;
    int64_t planes[PLANES];
    UNROLLED(c, PLANES)
        planes[c] = TRP_MIN(c, planar->channels - 1) * slide->geometry->channel_step;
    for (int64_t x = 0; x < inside; x += TRP_LANES) {
        const int64_t lanes = TRP_MIN(inside - x, TRP_LANES);
        vf totals[PLANES];
        UNROLLED(c, PLANES)
            totals[c] = vf_splat(adds ? 0 : -INFINITY);
        for (int64_t d = 0; d < slide->lines->depth_taps; d++) {
            const float *top = slide->lines->input + d * depth->dilation * depth->step + x;
            for (int64_t h = 0; h < slide->lines->height_taps; h++)
                UNROLLED(c, PLANES)
                    totals[c] =
                        combine(adds, totals[c], load_lanes(top + h * down + planes[c], lanes));
        }
        UNROLLED(c, PLANES)
            store_lanes(lines + c * line_step + x, totals[c], lanes);
    }
}

TRP_INLINE void slide_along(bool adds, int64_t stride, trp_window_axis width, trp_planar planar)
{
    for (int64_t x = 0; x < width.outputs; x += TRP_LANES) {
        vf totals[PLANES];
        UNROLLED(c, PLANES)
            totals[c] = vf_splat(adds ? 0 : -INFINITY);
        for (int64_t k = 0; k < width.taps; k++) {
            UNROLLED(c, PLANES) {
                const float *from =
                    planar.lines + c * planar.line_step + x * stride + k * width.dilation;
                const vf first = vf_load(from);
                totals[c] =
                    combine(adds, totals[c],
                            stride == 1 ? first : vf_evens(first, vf_load(from + TRP_LANES)));
            }
        }
        UNROLLED(c, PLANES)
            if (c < planar.channels)
                store_lanes(planar.target + c * planar.target_step + x, totals[c],
                            TRP_MIN(width.outputs - x, TRP_LANES));
    }
}

TRP_INLINE void pool_lines(bool adds, const trp_slide *slide, const trp_planar *planar)
{
    const trp_window_axis *width = &slide->geometry->axes[TRP_WIDTH];
    combine_lines(adds, slide, planar);
    if (width->stride == 1)
        slide_along(adds, 1, *width, *planar);
    else
        slide_along(adds, 2, *width, *planar);
}

void TRP_ISA(pool_planar)(const trp_slide *slide, const trp_planar *planar)
{
    if (slide->op == TRP_WINDOW_ADD)
        pool_lines(true, slide, planar);
    else
        pool_lines(false, slide, planar);
}
