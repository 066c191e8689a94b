/* The geometry that convolutions and pools share. */
#pragma once

#include "ops/formulas.h"

typedef struct trp_geometry {
    trp_sym_window window;
    trp_sym end_pads[TRP_MAX_WINDOW_RANK];
    bool round_up; /* Only a pool's last window may overhang the padding. */
} trp_geometry;

typedef enum trp_auto_pad {
    TRP_EXPLICIT_PADS,
    TRP_VALID,
    TRP_SAME_UPPER,
    TRP_SAME_LOWER
} trp_auto_pad;

trp_auto_pad trp_attr_auto_pad(const trp_node_args *args);

/* The distance from a window's first element to just past its last. */
static inline int64_t window_span(const trp_window *window, int axis)
{
    return (window->sizes[axis] - 1) * window->dilations[axis] + 1;
}

/* Reads strides, dilations, explicit pads and groups. `sizes` is NULL to take "kernel_shape". */
trp_geometry trp_read_geometry(const trp_node_args *args, int rank, const trp_sym *sizes);
/* Settles automatic pads and the output's dims, for an input with these spatial dims. */
void trp_fit_geometry(const trp_node_args *args, trp_geometry *geometry, const trp_sym *dims);

/* As trp_read_geometry, for a convolution's input and weights, whose ranks it checks. */
trp_geometry trp_conv_geometry(const trp_node_args *args, trp_value x, trp_value weights);
/* The node's convolution of x and weights, without a bias. */
trp_value trp_convolve(const trp_node_args *args, trp_value x, trp_value weights);
/* Adds input `index`, if there is one, along axis 1. */
trp_value trp_add_bias(const trp_node_args *args, trp_value y, size_t index);

/* The i64 input position, along one spatial axis, of each element of each window. Elements and
 * windows lie along axes that so many others follow. */
trp_value trp_window_positions(trp_graph *graph, const trp_sym_window *window, int axis,
                               int after_elements, int after_windows);

#define TRP_WINDOW_LIMITS .limits = "Up to 3 spatial axes."
