#include "ops/window.h"

static trp_geometry pool_geometry(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 3, TRP_MAX_RANK);
    trp_geometry geometry = trp_read_geometry(args, x->rank - 2, NULL);
    geometry.round_up = trp_attr_flag(args, "ceil_mode", false);
    trp_fit_geometry(args, &geometry, x->dims + 2);
    return geometry;
}

/* How many elements of each window along one axis count towards its average. */
static trp_value window_counts(const trp_node_args *args, const trp_geometry *geometry, int axis)
{
    const trp_sym_window *window = &geometry->window;
    trp_value x = trp_in(args, 0);
    trp_sym before = window->pads[axis], padding = trp_sym_add(before, geometry->end_pads[axis]);
    bool count_pads = trp_attr_flag(args, "count_include_pad", false);
    if ((count_pads || trp_sym_is(padding, 0)) && !geometry->round_up)
        return number(x, (double)window->fixed.sizes[axis]);
    /* ONNX Runtime and PyTorch do not count what hangs over the padding. ONNX's only case of that
     * does, but it is dilated, so that form has no agreed answer. */
    if (count_pads && geometry->round_up && window->fixed.dilations[axis] > 1) {
        trp_sym reach = sym_plus(
            sym_times(sym_plus(window->output_dims[axis], -1), window->fixed.strides[axis]),
            window_span(&window->fixed, axis));
        if (!trp_decide(args->graph,
                        trp_sym_less_equal(reach, trp_sym_add(x->dims[2 + axis], padding)), true))
            TRP_REFUSE(args, "with dilations, ceil_mode and count_include_pad, ONNX and ONNX "
                             "Runtime disagree on the last window's average");
    }
    int trailing = window->fixed.rank - 1 - axis;
    trp_value at = trp_window_positions(args->graph, window, axis, trailing + 1, trailing);
    trp_sym length = x->dims[2 + axis];
    trp_value counted =
        count_pads ? trp_within(add(at, sym_number(at, before)), trp_sym_add(length, padding))
                   : trp_within(at, length);
    return trp_remove_axis(sum(trp_cast(counted, x->dtype), axis_bit(0)), 0);
}

static void average_pool(const trp_node_args *args)
{
    trp_geometry geometry = pool_geometry(args);
    trp_value counts = window_counts(args, &geometry, 0);
    for (int axis = 1; axis < geometry.window.fixed.rank; axis++)
        counts = multiply(counts, window_counts(args, &geometry, axis));
    args->out[0] = divide(trp_pool(TRP_OP_ADD, trp_in(args, 0), &geometry.window), counts);
}

/* The place in the flattened input of each window's first largest element. */
static trp_value places_of_maxima(const trp_node_args *args, const trp_sym_window *window,
                                  trp_value x, trp_value maxima, bool column_major)
{
    int rank = window->fixed.rank;
    /* Everything here is over [window..., N, C, output...]. */
    trp_value at[TRP_MAX_WINDOW_RANK];
    trp_value place = trp_integer(args->graph, TRP_I64, 0);
    trp_value inside = trp_integer(args->graph, TRP_BOOL, 1);
    for (int i = 0; i < rank; i++) {
        trp_sym length = x->dims[2 + i];
        at[i] = trp_window_positions(args->graph, window, i, 2 * rank + 1 - i, rank - 1 - i);
        inside = both(inside, trp_within(at[i], length));
        at[i] = clamp(at[i], number(place, 0), sym_number(place, sym_plus(length, -1)));
        place = add(multiply(place, sym_number(place, length)), at[i]);
    }
    trp_value elements = trp_gather(trp_insert_axes(x, 2, rank), at, (size_t)rank);
    trp_value wins = either(equal(elements, maxima), is_nan(elements));
    place = trp_select(both(inside, wins), place, trp_integer(args->graph, TRP_I64, INT64_MAX));
    place = trp_remove_axes(trp_reduce(TRP_OP_REDUCE_MIN, place, axis_span(0, rank)),
                            axis_span(0, rank));
    if (column_major) {
        trp_value rest = place;
        place = number(rest, 0);
        for (int i = rank; i-- > 0;) {
            trp_value length = sym_number(rest, x->dims[2 + i]);
            place = add(multiply(place, length), trp_binary(TRP_OP_REM, rest, length));
            rest = divide(rest, length);
        }
    }
    trp_value planes =
        TRP_RESHAPE(trp_iota(args->graph, trp_extent(x, axis_span(0, 2))), x->dims[0], x->dims[1]);
    trp_value plane_size = sym_number(planes, trp_extent(x, axis_span(2, x->rank)));
    return add(multiply(trp_append_axes(planes, rank), plane_size), place);
}

static void max_pool(const trp_node_args *args)
{
    trp_geometry geometry = pool_geometry(args);
    trp_dtype dtype = trp_in(args, 0)->dtype;
    trp_value x = trp_in(args, 0);
    /* Bytes have a fast kernel only where their channels fill the widest vectors. */
    if (!trp_dtype_is_float(dtype) && !(trp_runs_on_cpu(args->graph) && trp_is_innermost(x, 1) &&
                                        trp_sym_estimate(x->dims[1], 0) >= 64))
        x = trp_cast(x, TRP_F32);
    trp_value maxima = trp_pool(TRP_OP_MAX, x, &geometry.window);
    args->out[0] = trp_cast(maxima, dtype);
    bool column_major = trp_attr_flag(args, "storage_order", false);
    if (trp_wants(args, 1))
        args->out[1] = places_of_maxima(args, &geometry.window, x, maxima, column_major);
}

static trp_value root(trp_value x, double degree)
{
    return degree == 2 ? trp_unary(TRP_OP_SQRT, x) : trp_power(x, 1 / degree);
}

static void lp_pool(const trp_node_args *args)
{
    trp_geometry geometry = pool_geometry(args);
    double p = trp_attr_real(args, "p", 2);
    trp_value powers = trp_power(trp_unary(TRP_OP_ABS, trp_in(args, 0)), p);
    args->out[0] = root(trp_pool(TRP_OP_ADD, powers, &geometry.window), p);
}

static uint32_t spatial_axes(const trp_node_args *args)
{
    return axis_span(2, trp_expect_rank(args, 0, 2, TRP_MAX_RANK)->rank);
}

static void global_average_pool(const trp_node_args *args)
{
    args->out[0] = trp_mean(trp_in(args, 0), spatial_axes(args));
}

static void global_max_pool(const trp_node_args *args)
{
    args->out[0] = trp_reduce(TRP_OP_REDUCE_MAX, trp_in(args, 0), spatial_axes(args));
}

static void global_lp_pool(const trp_node_args *args)
{
    double p = trp_attr_real(args, "p", 2);
    args->out[0] =
        root(sum(trp_power(trp_unary(TRP_OP_ABS, trp_in(args, 0)), p), spatial_axes(args)), p);
}

/* The indices count within the output, whether its shape is stated or implied. */
static void max_unpool(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 3, TRP_MAX_RANK), zero = number(x, 0);
    const size_t count = (size_t)x->rank - 2;
    trp_required_attr(args, "kernel_shape", TRP_ATTRIBUTE_INTS);
    const int64_t *sizes = trp_attr_counts(args, "kernel_shape", count, 1);
    const int64_t *strides = trp_attr_counts(args, "strides", count, 1);
    const int64_t *pads = trp_attr_counts(args, "pads", 2 * count, 0);
    trp_sym dims[TRP_MAX_RANK] = {x->dims[0], x->dims[1]};
    for (size_t i = 0; i < count; i++)
        dims[2 + i] = sym_plus(sym_times(sym_plus(x->dims[2 + i], -1), strides[i]),
                               sizes[i] - pads[i] - pads[count + i]);
    trp_syms shape = trp_argument_syms(args, "output_shape", 2);
    if (!shape.items)
        shape = (trp_syms){dims, (size_t)x->rank};
    if (shape.count != (size_t)x->rank)
        TRP_MISFIT(args, "output_shape has %zu sizes for rank %d", shape.count, x->rank);
    trp_value y = flatten(trp_expand(zero, trp_checked_dims(args, shape), shape.items));
    trp_expect_type(args, 1, TRP_INDICES);
    trp_value places = flatten(trp_expect_dims(args, 1, x->rank, x->dims));
    args->out[0] =
        trp_reshape(trp_put_along(TRP_OP_STORE, y, 0, places, flatten(x)), x->rank, shape.items);
}

static const trp_op_def rows[] = {
    {"AveragePool", 1, 1, 1, 1, TRP_FLOATS, average_pool, TRP_IN_F32,
     .limits = "Up to 3 spatial axes. With dilations and count_include_pad, no window may pass the "
               "padding."},
    {"GlobalAveragePool", 1, 1, 1, 1, TRP_FLOATS, global_average_pool, TRP_IN_F32},
    {"GlobalLpPool", 1, 1, 1, 1, TRP_FLOATS, global_lp_pool, TRP_IN_F32},
    {"GlobalMaxPool", 1, 1, 1, 1, TRP_FLOATS, global_max_pool},
    {"LpPool", 1, 1, 1, 1, TRP_FLOATS, lp_pool, TRP_IN_F32, TRP_WINDOW_LIMITS},
    {"MaxPool", 1, 1, 1, 2, TRP_FLOATS | TRP_BYTES, max_pool, TRP_IN_F32, TRP_WINDOW_LIMITS},
    {"MaxUnpool", 9, 2, 3, 1, TRP_FLOATS, max_unpool},
};
TRP_FAMILY(trp_pooling_ops, "Pooling", rows);
