/* Where a window lies on its input, always in three spatial axes. */
#pragma once

#include "axes.h"

enum {
    TRP_DEPTH,
    TRP_HEIGHT,
    TRP_WIDTH
};

/* Output position o reads input positions o * stride + k * dilation - pad, for k below `taps`. */
typedef struct trp_window_axis {
    int64_t inputs, outputs;
    int64_t taps, stride, dilation, pad;
    int64_t step; /* Elements from one input position to the next. */
} trp_window_axis;

typedef struct trp_cpu_geometry {
    trp_axes images;
    trp_window_axis axes[TRP_MAX_WINDOW_RANK];
    int64_t channels, channel_step;
} trp_cpu_geometry;

typedef struct trp_range {
    int64_t first, count;
} trp_range;

/* One of `shares` even parts of `count`. */
static inline trp_range trp_share_of(int64_t count, int64_t shares, int64_t share)
{
    const int64_t each = count / shares, larger = count % shares;
    return (trp_range){share * each + TRP_MIN(share, larger), each + (share < larger)};
}

/* `output_dims` are [N, channels, spatial...]. */
trp_cpu_geometry trp_geometry_of(const trp_operand *input, const trp_window *window,
                                 const int64_t *output_dims);
/* The taps of an output position that fall inside the input. */
trp_range trp_window_axis_taps_inside(const trp_window_axis *axis, int64_t output);

/* From the first input position that some adjacent outputs read, padding included, to the last. */
static inline int64_t trp_window_axis_reach(const trp_window_axis *axis, int64_t outputs)
{
    return trp_capped_product(outputs - 1, axis->stride) +
           trp_capped_product(axis->taps - 1, axis->dilation) + 1;
}

static inline int64_t trp_window_axis_span(const trp_window_axis *axis)
{
    return trp_window_axis_reach(axis, axis->outputs);
}

static inline int64_t trp_geometry_taps(const trp_cpu_geometry *geometry)
{
    return geometry->axes[0].taps * geometry->axes[1].taps * geometry->axes[2].taps;
}

/* Output positions, in all images. */
static inline int64_t trp_geometry_pixels(const trp_cpu_geometry *geometry)
{
    return trp_axes_count(&geometry->images) * geometry->axes[0].outputs *
           geometry->axes[1].outputs * geometry->axes[2].outputs;
}
