#include "ops/window.h"

trp_auto_pad trp_attr_auto_pad(const trp_node_args *args)
{
    /* Some converters write an empty string for the default. */
    int choice = TRP_CHOICE(args, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "");
    return choice > TRP_SAME_LOWER ? TRP_EXPLICIT_PADS : (trp_auto_pad)choice;
}

trp_geometry trp_read_geometry(const trp_node_args *args, int rank, const trp_sym *sizes)
{
    if (rank < 1 || rank > TRP_MAX_WINDOW_RANK)
        TRP_REFUSE(args, "a window has %d axes, and troupe takes 1 to %d", rank,
                   TRP_MAX_WINDOW_RANK);
    size_t count = (size_t)rank;
    if (!sizes)
        trp_required_attr(args, "kernel_shape", TRP_ATTRIBUTE_INTS);
    const int64_t *stated = trp_attr_counts(args, "kernel_shape", count, 1);
    const int64_t *strides = trp_attr_counts(args, "strides", count, 1);
    const int64_t *dilations = trp_attr_counts(args, "dilations", count, 1);
    const int64_t *pads = trp_attr_counts(args, "pads", 2 * count, 0);
    bool padded = trp_attr_auto_pad(args) == TRP_EXPLICIT_PADS;
    trp_geometry geometry = {.window.fixed = {rank, trp_attr_count(args, "group", 1)}};
    trp_window *fixed = &geometry.window.fixed;
    for (int i = 0; i < rank; i++) {
        fixed->sizes[i] = sizes ? trp_pin(args->graph, sizes[i]) : stated[i];
        if (fixed->sizes[i] < 1 || fixed->sizes[i] > TRP_MAX_COUNT ||
            (trp_attr_ints(args, "kernel_shape").count && fixed->sizes[i] != stated[i]))
            TRP_MISFIT(args, "a kernel size of %" PRId64 " is out of range, or not kernel_shape's",
                       fixed->sizes[i]);
        fixed->strides[i] = strides[i];
        fixed->dilations[i] = dilations[i];
        geometry.window.pads[i] = TRP_SYM(padded ? pads[i] : 0);
        geometry.end_pads[i] = TRP_SYM(padded ? pads[rank + i] : 0);
    }
    return geometry;
}

void trp_fit_geometry(const trp_node_args *args, trp_geometry *geometry, const trp_sym *dims)
{
    trp_sym_window *window = &geometry->window;
    trp_auto_pad mode = trp_attr_auto_pad(args);
    for (int i = 0; i < window->fixed.rank; i++) {
        trp_sym stride = TRP_SYM(window->fixed.strides[i]), count;
        int64_t span = window_span(&window->fixed, i);
        if (mode >= TRP_SAME_UPPER) {
            count = trp_sym_ceil_div(dims[i], stride);
            trp_sym reach = sym_plus(trp_sym_mul(sym_plus(count, -1), stride), span);
            trp_sym total = trp_sym_max(trp_sym_sub(reach, dims[i]), TRP_SYM(0));
            window->pads[i] =
                trp_sym_floor_div(sym_plus(total, mode == TRP_SAME_LOWER), TRP_SYM(2));
            geometry->end_pads[i] = trp_sym_sub(total, window->pads[i]);
        } else {
            trp_sym end = trp_sym_add(dims[i], window->pads[i]);
            trp_sym slack = sym_plus(trp_sym_add(end, geometry->end_pads[i]), -span);
            /* Rounding up never adds a window that would start in the padding at the end. */
            count = geometry->round_up ? trp_sym_min(sym_plus(trp_sym_ceil_div(slack, stride), 1),
                                                     trp_sym_ceil_div(end, stride))
                                       : sym_plus(trp_sym_floor_div(slack, stride), 1);
            TRP_REQUIRE(args->graph, trp_sym_less(TRP_SYM(0), count),
                        "an input of size {} is too small for a window that spans {}",
                        TRP_NUMBER(dims[i]), TRP_NUMBER(TRP_SYM(span)));
        }
        window->output_dims[i] = count;
    }
}

trp_value trp_window_positions(trp_graph *graph, const trp_sym_window *window, int axis,
                               int after_elements, int after_windows)
{
    const trp_window *fixed = &window->fixed;
    trp_value elements = trp_positions(graph, TRP_I64, TRP_SYM(fixed->sizes[axis]), after_elements);
    trp_value windows = trp_positions(graph, TRP_I64, window->output_dims[axis], after_windows);
    trp_value starts = subtract(times(windows, (double)fixed->strides[axis]),
                                sym_number(windows, window->pads[axis]));
    return add(times(elements, (double)fixed->dilations[axis]), starts);
}
