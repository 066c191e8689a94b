/* Pooling of an input whose pixels are adjacent and whose channels are not, with pixels along the
 * lanes. The window's lines are first combined into one, and the window then slides along that. */
#include "tile.h"

#include <math.h>

TRP_INLINE vf combine(bool adds, vf a, vf b)
{
    return adds ? a + b : vf_max(a, b);
}

/* Fills `line` from position -pad of the input, up to `length`. */
TRP_INLINE void combine_lines(bool adds, const trp_slide *slide, const float *input, float *line,
                              int64_t length)
{
    const trp_extent *depth = &slide->geometry->axes[TRP_DEPTH], *height = depth + 1;
    const trp_extent *width = height + 1;
    const int64_t inside = TRP_MIN(width->inputs, length - width->pad);
    for (int64_t x = 0; x < inside; x += TRP_LANES) {
        const int64_t lanes = TRP_MIN(inside - x, TRP_LANES);
        vf total = vf_splat(adds ? 0 : -INFINITY);
        for (int64_t d = 0; d < slide->depth_taps; d++) {
            const float *plane = input + d * depth->dilation * depth->step + x;
            for (int64_t h = 0; h < slide->height_taps; h++)
                total = combine(adds, total,
                                load_lanes(plane + h * height->dilation * height->step, lanes));
        }
        store_lanes(line + width->pad + x, total, lanes);
    }
}

TRP_INLINE void slide_along(bool adds, const trp_extent *width, const float *line, float *target)
{
    for (int64_t x = 0; x < width->outputs; x += TRP_LANES) {
        vf total = vf_splat(adds ? 0 : -INFINITY);
        for (int64_t k = 0; k < width->taps; k++) {
            const float *from = line + x * width->stride + k * width->dilation;
            const vf first = vf_load(from);
            total =
                combine(adds, total,
                        width->stride == 1 ? first : vf_evens(first, vf_load(from + TRP_LANES)));
        }
        store_lanes(target + x, total, TRP_MIN(width->outputs - x, TRP_LANES));
    }
}

TRP_INLINE void pool_lines(bool adds, const trp_slide *slide, const trp_planar *planar)
{
    const trp_extent *width = &slide->geometry->axes[TRP_WIDTH];
    const int64_t length = trp_extent_span(width);
    for (int64_t c = 0; c < planar->channels; c++)
        combine_lines(adds, slide,
                      trp_offset_by(slide->input, c * slide->geometry->channel_step * 4),
                      planar->lines + c * planar->line_step, length);
    for (int64_t c = 0; c < planar->channels; c++)
        slide_along(adds, width, planar->lines + c * planar->line_step,
                    planar->target + c * planar->target_step);
}

void TRP_ISA(pool_planar)(const trp_slide *slide, const trp_planar *planar)
{
    if (slide->op == TRP_WINDOW_ADD)
        pool_lines(true, slide, planar);
    else
        pool_lines(false, slide, planar);
}
