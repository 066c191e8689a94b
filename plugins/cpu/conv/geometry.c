#include "conv/geometry.h"

trp_cpu_geometry trp_geometry_of(const trp_operand *input, const trp_window *window,
                                 const int64_t *output_dims)
{
    trp_cpu_geometry geometry = {.images = trp_axes_of(input, 1, -1),
                                 .channels = input->dims[1],
                                 .channel_step = input->dims[1] > 1 ? input->strides[1] : 1};
    int missing = TRP_MAX_WINDOW_RANK - window->rank;
    for (int axis = 0; axis < missing; axis++)
        geometry.axes[axis] =
            (trp_window_axis){.inputs = 1, .outputs = 1, .taps = 1, .stride = 1, .dilation = 1};
    for (int axis = 0; axis < window->rank; axis++) {
        /* A stride or dilation that is never taken may be too large to multiply by. */
        int64_t outputs = output_dims[2 + axis], taps = window->sizes[axis];
        geometry.axes[missing + axis] =
            (trp_window_axis){.inputs = input->dims[2 + axis],
                              .outputs = outputs,
                              .taps = taps,
                              .stride = outputs > 1 ? window->strides[axis] : 1,
                              .dilation = taps > 1 ? window->dilations[axis] : 1,
                              .pad = window->pads[axis],
                              .step = input->strides[2 + axis]};
    }
    /* The loops run along the width, so a column of pixels is better seen as a line. */
    const trp_window_axis width = geometry.axes[TRP_WIDTH];
    if (width.inputs == 1 && width.outputs == 1 && width.taps == 1 && width.pad == 0) {
        geometry.axes[TRP_WIDTH] = geometry.axes[TRP_HEIGHT];
        geometry.axes[TRP_HEIGHT] = width;
    }
    return geometry;
}

trp_range trp_window_axis_taps_inside(const trp_window_axis *axis, int64_t output)
{
    int64_t start = output * axis->stride - axis->pad, room = axis->inputs - start;
    if (start >= 0 && room > trp_capped_product(axis->taps - 1, axis->dilation))
        return (trp_range){0, axis->taps};
    int64_t first = start < 0 ? trp_cpu_ceil_div(-start, axis->dilation) : 0;
    int64_t end = room > 0 ? TRP_MIN(trp_cpu_ceil_div(room, axis->dilation), axis->taps) : 0;
    return first < end ? (trp_range){first, end - first} : (trp_range){0, 0};
}
