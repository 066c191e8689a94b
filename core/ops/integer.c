#include "ops/integer.h"

#include <math.h>
#include <string.h>

/* Every integer up to this is an f32, so smaller sums of products are exact in any order, and
 * plugin.h has every device keep them so. */
#define EXACT_IN_F32 (1 << 24)
#define MAX_EXACT_RUNS 32

trp_value trp_spread(const trp_node_args *args, size_t index, trp_value x, int64_t given_axis)
{
    trp_value parameter = trp_in(args, index);
    if (!parameter)
        return NULL;
    int64_t block = trp_attr_int(args, "block_size", 0);
    const trp_sym is_single = trp_sym_equal(size_of(parameter), TRP_SYM(1));
    if (block <= 0 && trp_sym_is_late(is_single) && given_axis < x->rank) {
        const int axis = trp_axis(args, given_axis, x->rank);
        return trp_append_axes(trp_expand(parameter, 1, &x->dims[axis]), x->rank - 1 - axis);
    }
    if (block <= 0 &&
        trp_decide(args->graph, is_single, parameter->rank == 0 || given_axis >= x->rank))
        return trp_as_scalar(parameter);
    int axis = trp_axis(args, given_axis, x->rank);
    if (block <= 0)
        return trp_append_axes(TRP_EXPECT_DIMS(args, index, x->dims[axis]), x->rank - 1 - axis);
    trp_value blocks =
        trp_filled_like(x, axis, trp_sym_ceil_div(x->dims[axis], TRP_SYM(block)), number(x, 0));
    parameter = trp_insert_axis(trp_expect_dims(args, index, x->rank, blocks->dims), axis + 1);
    parameter =
        trp_filled_like(parameter, axis + 1, trp_sym_min(TRP_SYM(block), x->dims[axis]), parameter);
    return part(trp_merge_axes(parameter, axis, axis + 2), axis, TRP_SYM(0), x->dims[axis]);
}

trp_value trp_less_zero_point(trp_value x, trp_value zero_point, trp_dtype dtype)
{
    x = trp_cast(x, dtype);
    return zero_point ? subtract(x, trp_cast(zero_point, dtype)) : x;
}

trp_value trp_quantize(trp_value steps, trp_value zero_point, trp_dtype dtype)
{
    steps = trp_unary(TRP_OP_ROUND, steps);
    steps = zero_point ? add(steps, trp_cast(zero_point, steps->dtype)) : steps;
    if (!trp_dtype_is_signed(dtype))
        return trp_saturate(steps, dtype);
    /* NaN gives the lowest code, as in u8, which may stand in for i8. */
    const double end = ldexp(1, trp_dtype_bits(dtype) - 1);
    trp_value lowest = number(steps, -end);
    steps = trp_select(less(lowest, steps), steps, lowest);
    return trp_cast(minimum(steps, number(steps, end - 1)), dtype);
}

trp_value trp_flip_sign(trp_value x)
{
    const trp_dtype other = x->dtype == TRP_U8 ? TRP_I8 : TRP_U8;
    return trp_binary(TRP_OP_XOR, trp_cast(x, other),
                      trp_integer(x->graph, other, other == TRP_U8 ? 128 : INT8_MIN));
}

trp_coded trp_code(const trp_node_args *args, trp_value bytes, trp_value zero_point)
{
    if (!zero_point)
        return (trp_coded){bytes};
    if (zero_point->dtype != bytes->dtype)
        trp_raise(args->region, TRP_ERR_TYPE, "a zero point is %s, but its tensor is %s",
                  trp_dtype_name(zero_point->dtype), trp_dtype_name(bytes->dtype));
    bool is_zero = trp_is_constant(zero_point) &&
                   trp_sym_is(trp_only_sym(trp_any(trp_cast(zero_point, TRP_BOOL),
                                                   axis_span(0, zero_point->rank))),
                              0);
    return (trp_coded){bytes, is_zero ? NULL : zero_point};
}

static trp_value decoded(trp_coded x)
{
    return trp_less_zero_point(x.bytes, x.zero_point, TRP_F32);
}

/* The same numbers as i8. */
static trp_coded as_signed(const trp_node_args *args, trp_coded x)
{
    if (x.bytes->dtype == TRP_I8)
        return x;
    return trp_code(args, trp_flip_sign(x.bytes),
                    x.zero_point ? trp_flip_sign(x.zero_point)
                                 : trp_integer(args->graph, TRP_I8, INT8_MIN));
}

/* Whether the kernels for bytes can take these. If so, the weights become i8. */
static bool fits_byte_kernel(const trp_node_args *args, trp_coded x, trp_coded *weights)
{
    if (trp_is_constant(x.bytes) || !trp_is_constant(weights->bytes) ||
        trp_sym_is(size_of(weights->bytes), 0) || trp_repeats(weights->bytes))
        return false;
    *weights = as_signed(args, *weights);
    return trp_is_constant(weights->bytes);
}

/* i8 ones like a conv's weights, with `count` output channels. */
static trp_value ones_like(trp_value weights, int64_t count)
{
    trp_value one = trp_filled_like(weights, 0, TRP_SYM(count), number(weights, 1));
    int64_t dims[TRP_MAX_RANK];
    for (int i = 0; i < one->rank; i++)
        dims[i] = trp_pin(one->graph, one->dims[i]);
    size_t size = (size_t)trp_pin(one->graph, size_of(one));
    return trp_constant(one->graph, TRP_I8, one->rank, dims,
                        memset(trp_region_alloc(trp_graph_region(one->graph), size, 1), 1, size));
}

/* How many products of these numbers and any others add up exactly in f32. */
static int64_t exact_terms(trp_coded x)
{
    bool centered = x.bytes->dtype == TRP_I8 && !x.zero_point;
    return EXACT_IN_F32 / (UINT8_MAX * (centered ? -INT8_MIN : UINT8_MAX));
}

/* The i32 product of whole numbers held as f32: on the fast kernels, in runs that stay exact. */
static trp_value exact_product(const trp_node_args *args, trp_value a, trp_value b, int64_t terms)
{
    int b_axis = TRP_MAX(b->rank - 2, 0);
    int64_t depth;
    if (!a->rank || !b->rank || !trp_sym_constant(last_dim(a), &depth) || depth == 0 ||
        !trp_sym_is(b->dims[b_axis], depth) || depth > MAX_EXACT_RUNS * terms)
        return trp_product(args, trp_cast(a, TRP_I32), trp_cast(b, TRP_I32));
    trp_value total = NULL;
    for (int64_t start = 0; start < depth; start += terms) {
        trp_sym length = TRP_SYM(TRP_MIN(terms, depth - start));
        trp_value run = trp_product(args, part(a, a->rank - 1, TRP_SYM(start), length),
                                    part(b, b_axis, TRP_SYM(start), length));
        total = total ? add(trp_cast(run, TRP_I32), total) : trp_cast(run, TRP_I32);
    }
    return total;
}

/* (a - p)(b - q) = (a - p)b - sum(a - p) q. The kernel takes p if it is one number. */
static trp_value product_with_weights(trp_coded a, trp_coded b)
{
    bool is_uniform = a.zero_point && trp_sym_is(size_of(a.zero_point), 1);
    trp_value y = trp_byte_matmul(a.bytes, b.bytes,
                                  is_uniform ? trp_as_scalar(a.zero_point) : number(a.bytes, 0));
    if (a.zero_point && !is_uniform)
        y = subtract(y, multiply(trp_cast(a.zero_point, TRP_I32),
                                 sum(trp_cast(b.bytes, TRP_I32), axis_bit(0))));
    if (b.zero_point) {
        trp_value rows =
            sum(trp_less_zero_point(a.bytes, a.zero_point, TRP_I32), axis_bit(a.bytes->rank - 1));
        y = subtract(y, multiply(rows, trp_cast(b.zero_point, TRP_I32)));
    }
    return y;
}

trp_value trp_integer_product(const trp_node_args *args, trp_coded a, trp_coded b)
{
    if (a.bytes->rank >= 2 && b.bytes->rank == 2 && fits_byte_kernel(args, a, &b))
        return product_with_weights(a, b);
    const trp_precision before = trp_swap_precision(a.bytes->graph, TRP_PRECISION_FULL);
    trp_value y = exact_product(args, decoded(a), decoded(b), exact_terms(b));
    trp_swap_precision(a.bytes->graph, before);
    return y;
}

/* From [N, C, spatial...] to [N, groups, output positions, window elements * C / groups]. */
static trp_value unfolded(trp_coded image, const trp_geometry *geometry)
{
    const trp_sym_window *window = &geometry->window;
    int rank = window->fixed.rank;
    trp_value x = image.bytes;
    for (int i = 0; i < rank; i++)
        x = trp_pad_axis(x, 2 + i, window->pads[i], geometry->end_pads[i],
                         image.zero_point ? image.zero_point : number(x, 0));
    for (int i = 0; i < rank; i++) {
        x = trp_windows(x, 2 + i, window->output_dims[i], TRP_SYM(window->fixed.strides[i]),
                        TRP_SYM(window->fixed.sizes[i]), TRP_SYM(window->fixed.dilations[i]));
        x = trp_move_axis(x, 3 + i, x->rank - 1);
    }
    trp_sym groups = TRP_SYM(window->fixed.groups);
    x = trp_split_axis(x, 1, groups, trp_exact_quotient(x->graph, x->dims[1], groups));
    x = trp_move_axis(x, 2, x->rank - 1);
    return TRP_RESHAPE(x, x->dims[0], groups, trp_extent(x, axis_span(2, 2 + rank)),
                       trp_extent(x, axis_span(2 + rank, x->rank)));
}

/* From [M, C / groups, window...] to the matrices that go with unfolded(): one if not in groups. */
static trp_value as_matrices(trp_value weights, int64_t groups)
{
    trp_value rows = trp_merge_axes(trp_move_axis(weights, 1, weights->rank - 1), 1, weights->rank);
    if (groups > 1)
        rows = trp_split_axis(rows, 0, TRP_SYM(groups),
                              trp_exact_quotient(rows->graph, rows->dims[0], TRP_SYM(groups)));
    return trp_flip_matrix(rows);
}

/* As product_with_weights. The sums of x - p are its convolution with ones. */
static trp_value conv_with_weights(trp_coded x, trp_coded w, const trp_sym_window *window)
{
    trp_value zero_point = x.zero_point ? x.zero_point : number(x.bytes, 0);
    trp_value y = trp_byte_conv(x.bytes, w.bytes, zero_point, window);
    if (!w.zero_point)
        return y;
    trp_sym groups = TRP_SYM(window->fixed.groups);
    trp_sym each = trp_exact_quotient(y->graph, y->dims[1], groups);
    trp_value sums = trp_byte_conv(x.bytes, ones_like(w.bytes, groups.value), zero_point, window);
    trp_value q = trp_cast(w.zero_point, TRP_I32);
    if (q->rank)
        q = trp_split_axis(pick(q, 1, 0), 0, groups, each);
    y = subtract(trp_split_axis(y, 1, groups, each), multiply(trp_insert_axis(sums, 2), q));
    return trp_merge_axes(y, 1, 3);
}

#define NARROW_FILTERS 8

/* Kernels for bytes put a group's filters in the lanes, or else all of a depthwise conv's. With so
 * few, those for floats are faster, since they put several groups side by side. */
static bool has_narrow_groups(trp_value weights, int64_t groups)
{
    int64_t filters;
    if (groups == 1 || !trp_sym_constant(weights->dims[0], &filters))
        return false;
    const bool is_depthwise = filters == groups && trp_sym_is(weights->dims[1], 1);
    return is_depthwise ? filters < NARROW_FILTERS : filters / groups <= NARROW_FILTERS;
}

trp_value trp_integer_conv(const trp_node_args *args, trp_coded image, trp_coded weights)
{
    int rank = image.bytes->rank;
    const trp_sym *shape = weights.bytes->dims;
    trp_geometry geometry = trp_conv_geometry(args, image.bytes, weights.bytes);
    trp_fit_geometry(args, &geometry, image.bytes->dims + 2);
    trp_sym fits = trp_sym_less_equal(trp_extent(weights.bytes, axis_span(1, rank)),
                                      TRP_SYM(exact_terms(weights)));
    const bool prefers_floats =
        trp_sym_is(fits, 1) && has_narrow_groups(weights.bytes, geometry.window.fixed.groups);
    if (!prefers_floats && fits_byte_kernel(args, image, &weights))
        return conv_with_weights(image, weights, &geometry.window);
    if (trp_sym_is(fits, 1)) {
        const trp_precision before = trp_swap_precision(image.bytes->graph, TRP_PRECISION_FULL);
        trp_value sums = trp_conv(decoded(image), decoded(weights), &geometry.window);
        trp_swap_precision(image.bytes->graph, before);
        return trp_cast(sums, TRP_I32);
    }

    int64_t groups = geometry.window.fixed.groups;
    weights.bytes = as_matrices(weights.bytes, groups);
    if (weights.zero_point && weights.zero_point->rank)
        weights.zero_point = as_matrices(weights.zero_point, groups);
    trp_value y = trp_integer_product(
        args, (trp_coded){unfolded(image, &geometry), image.zero_point}, weights);
    trp_sym dims[TRP_MAX_RANK] = {image.bytes->dims[0], shape[0]};
    for (int i = 2; i < rank; i++)
        dims[i] = geometry.window.output_dims[i - 2];
    return trp_reshape(trp_flip_matrix(y), rank, dims);
}
