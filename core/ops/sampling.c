/* Operators that read an image between its pixels, at positions that tensors give. */
#include "ops/window.h"

enum mode {
    LINEAR,
    NEAREST,
    CUBIC
};
enum edge {
    ZEROS,
    BORDER,
    REFLECTION
};

typedef struct sampler {
    enum mode mode;
    enum edge edge;
    bool align_corners;
    trp_value image_index; /* If set, the first extent of the table is the images of a batch. */
} sampler;

/* With its channels adjacent, a pixel is gathered as one run. */
static trp_value for_sampling(trp_value image)
{
    return trp_sym_estimate(image->dims[1], 0) >= 8 ? trp_innermost(image, 1) : image;
}

/* Mirrors about the centres of the outer pixels, or about their outer edges. */
static trp_value reflect(trp_value at, trp_sym length, bool align_corners)
{
    double margin = align_corners ? 0 : 0.5;
    trp_value period = sym_number(at, sym_times(sym_plus(length, -align_corners), 2));
    trp_value phase = trp_binary(TRP_OP_REM, trp_unary(TRP_OP_ABS, plus(at, margin)), period);
    return zero_unless(less(number(at, 0), period),
                       plus(minimum(phase, subtract(period, phase)), -margin));
}

/* A position from 0 to `last`, even for a NaN. */
static trp_value nearest_index(trp_value at, trp_sym last)
{
    /* Up to here an f32 holds every position, and narrow integers are faster. */
    trp_sym is_short = trp_sym_less(last, TRP_SYM(1 << 24));
    bool fits = trp_assume(at->graph, is_short);
    at = fits ? at : trp_cast(at, TRP_F64);
    at = zero_unless(less(number(at, 0), at), minimum(at, sym_number(at, last)));
    return trp_cast(at, fits ? TRP_I32 : TRP_I64);
}

/* One element of x's first `count` axes, whose sizes are constants. */
static trp_value at_corner(trp_value x, int count, int64_t corner)
{
    for (int i = 0; i < count; i++) {
        int64_t taps = x->dims[0].value;
        x = pick(x, 0, corner % taps);
        corner /= taps;
    }
    return x;
}

/* The pixels around each position, along one leading axis for each extent. */
typedef struct corners {
    trp_value pixels, weights, inside;
} corners;

/* `table` is [dims..., extents...] as for trp_gather, and `at` has a position for each extent. */
static corners find_corners(const sampler *how, trp_value table, const trp_value *at, int count)
{
    trp_graph *graph = table->graph;
    int first = how->image_index != NULL, rank = table->rank - count - first;
    int64_t taps = how->mode == NEAREST ? 1 : how->mode == LINEAR ? 2 : 4;
    trp_value indices[1 + TRP_MAX_WINDOW_RANK] = {how->image_index};
    trp_value weight = number(table, 1), inside = trp_integer(graph, TRP_BOOL, 1);
    for (int i = 0; i < count; i++) {
        trp_sym length = table->dims[table->rank - count + i];
        trp_value pixel = trp_unary(how->mode == NEAREST ? TRP_OP_ROUND : TRP_OP_FLOOR, at[i]);
        trp_value offsets = trp_positions(graph, pixel->dtype, TRP_SYM(taps), rank + count - 1 - i);
        pixel = add(pixel, plus(offsets, -(how->mode == CUBIC)));
        trp_value distance = subtract(pixel, at[i]);
        if (how->mode != NEAREST)
            weight =
                multiply(weight, trp_cast(how->mode == LINEAR ? trp_linear_weight(distance)
                                                              : trp_cubic_weight(distance, -0.75),
                                          table->dtype));
        if (how->edge == ZEROS)
            inside = both(inside, trp_within(pixel, length));
        else if (how->edge == REFLECTION)
            pixel = reflect(pixel, length, how->align_corners);
        indices[first + i] = nearest_index(pixel, sym_plus(length, -1));
    }
    return (corners){
        trp_gather(trp_insert_axes(table, 0, count), indices, (size_t)first + (size_t)count),
        weight, inside};
}

static trp_value sample(const sampler *how, trp_value table, const trp_value *at, int count)
{
    corners around = find_corners(how, table, at, count);
    trp_value weights = expand_like(around.weights, around.pixels), total = NULL;
    trp_value inside = expand_like(around.inside, around.pixels);
    for (int64_t corner = 0; corner < trp_extent(weights, axis_span(0, count)).value; corner++) {
        trp_value term =
            multiply(at_corner(around.pixels, count, corner), at_corner(weights, count, corner));
        if (how->edge == ZEROS)
            term = zero_unless(at_corner(inside, count, corner), term);
        total = total ? add(total, term) : term;
    }
    return total;
}

static void grid_sample(const trp_node_args *args)
{
    static const enum mode modes[] = {LINEAR, LINEAR, NEAREST, CUBIC, CUBIC};
    sampler how = {
        modes[TRP_CHOICE(args, "mode", "linear", "bilinear", "nearest", "cubic", "bicubic")],
        TRP_CHOICE(args, "padding_mode", "zeros", "border", "reflection"),
        trp_attr_flag(args, "align_corners", false)};
    trp_value x = trp_expect_rank(args, 0, 3, 2 + TRP_MAX_WINDOW_RANK);
    trp_expect_type(args, 1, TRP_FLOATS);
    trp_value grid = trp_expect_rank(args, 1, x->rank, x->rank);
    int count = x->rank - 2;
    TRP_REQUIRE(args->graph,
                trp_sym_and(trp_sym_equal(grid->dims[0], x->dims[0]),
                            trp_sym_equal(last_dim(grid), TRP_SYM(count))),
                "a grid of shape {} does not fit an input of shape {}", TRP_SHAPE_OF(grid),
                TRP_SHAPE_OF(x));
    trp_value at[TRP_MAX_WINDOW_RANK];
    for (int i = 0; i < count; i++) {
        trp_sym length = x->dims[2 + i];
        trp_value unit = plus(trp_insert_axis(pick(grid, x->rank - 1, count - 1 - i), 1), 1);
        trp_value twice = multiply(unit, sym_number(unit, sym_plus(length, -how.align_corners)));
        at[i] = times(plus(twice, how.align_corners ? 0 : -1), 0.5);
    }
    trp_value y = sample(&how, trp_insert_axes(for_sampling(as_real(x)), 2, count), at, count);
    args->out[0] = trp_cast(y, x->dtype);
}

static void affine_grid(const trp_node_args *args)
{
    trp_syms size = trp_argument_syms(args, "size", 1);
    int count = trp_checked_dims(args, size) - 2;
    if (count != 2 && count != 3)
        TRP_MISFIT(args, "size has %zu elements, not 4 or 5", size.count);
    trp_value theta = TRP_EXPECT_DIMS(args, 0, size.items[0], TRP_SYM(count), TRP_SYM(count + 1));
    theta = trp_insert_axes(theta, 1, count);
    bool align_corners = trp_attr_flag(args, "align_corners", false);
    trp_value grid = pick(theta, theta->rank - 1, count);
    for (int i = 0; i < count; i++) {
        trp_sym length = size.items[2 + i];
        trp_value twice = times(trp_positions(args->graph, theta->dtype, length, count - i), 2);
        trp_sym steps = trp_sym_max(sym_plus(length, -align_corners), TRP_SYM(1));
        trp_value unit = plus(divide(plus(twice, !align_corners), sym_number(twice, steps)), -1);
        grid = add(grid, multiply(pick(theta, theta->rank - 1, count - 1 - i), unit));
    }
    args->out[0] = grid;
}

/* From [..., region, 1, row, column] to [..., 1, bin], so that loops are long. */
static trp_value by_bin(trp_value x, const trp_sym bins[3])
{
    trp_sym dims[TRP_MAX_RANK];
    int rank = x->rank;
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = axis < rank - 4    ? x->dims[axis]
                     : axis == rank - 4 ? TRP_SYM(1)
                                        : bins[axis + 3 - rank];
    return trp_merge_axes(trp_expand(trp_move_axis(x, rank - 3, rank - 4), rank, dims), rank - 3,
                          rank);
}

/* Positions are over [sample row, sample column, region, channel, row, column]. */
static void roi_align(const trp_node_args *args)
{
    trp_graph *graph = args->graph;
    trp_value x = trp_expect_rank(args, 0, 4, 4), regions = trp_expect_rank(args, 1, 2, 2);
    TRP_EXPECT_DIMS(args, 1, regions->dims[0], TRP_SYM(4));
    trp_expect_type(args, 2, TRP_INDICES);
    bool takes_max = TRP_CHOICE(args, "mode", "avg", "max");
    bool half_pixel = args->op.opset >= 16 && !TRP_CHOICE(args, "coordinate_transformation_mode",
                                                          "half_pixel", "output_half_pixel");
    trp_sym bins[] = {regions->dims[0], TRP_SYM(trp_attr_count(args, "output_height", 1)),
                      TRP_SYM(trp_attr_count(args, "output_width", 1))};
    sampler how = {LINEAR, BORDER, false,
                   by_bin(trp_append_axes(TRP_EXPECT_DIMS(args, 2, bins[0]), 3), bins)};
    regions = plus(times(regions, trp_attr_real(args, "spatial_scale", 1)), half_pixel ? -0.5 : 0);
    int64_t ratio = trp_attr_int(args, "sampling_ratio", 0);

    trp_value at[2], one = number(x, 1), share = one, used = trp_integer(graph, TRP_BOOL, 1);
    for (int i = 0; i < 2; i++) {
        trp_value start = trp_append_axes(pick(regions, 1, 1 - i), 3);
        trp_value extent = subtract(trp_append_axes(pick(regions, 1, 3 - i), 3), start);
        trp_value bin =
            divide(half_pixel ? extent : maximum(extent, one), sym_number(x, bins[1 + i]));
        trp_value count = ratio > 0 ? number(x, (double)ratio) : trp_unary(TRP_OP_CEIL, bin);
        trp_sym most = TRP_SYM(ratio);
        if (ratio <= 0)
            most = trp_only_sym(
                trp_reduce(TRP_OP_REDUCE_MAX, trp_cast(count, TRP_I64), axis_span(0, 4)));
        trp_value step = trp_positions(graph, x->dtype, trp_sym_max(most, TRP_SYM(1)), 5 - i);
        at[i] = add(add(start, multiply(trp_positions(graph, x->dtype, bins[1 + i], 1 - i), bin)),
                    divide(multiply(plus(step, 0.5), bin), count));
        trp_value length = sym_number(x, x->dims[2 + i]);
        trp_value counts = less(step, count);
        trp_value inside = both(at_most(number(x, -1), at[i]), at_most(at[i], length));
        used = both(used, by_bin(counts, bins));
        share = multiply(
            share,
            by_bin(zero_unless(both(counts, inside), takes_max ? one : reciprocal(count)), bins));
        at[i] = by_bin(clamp(at[i], number(x, 0), plus(length, -1)), bins);
    }
    trp_value table =
        trp_insert_axes(trp_insert_axis(trp_move_axis(for_sampling(x), 1, 0), 1), 0, 2);
    corners around = find_corners(&how, table, at, 2);
    trp_value terms = multiply(around.pixels, multiply(around.weights, share)), y;
    uint32_t axes = axis_span(0, 4);
    if (takes_max)
        y = zero_unless(
            trp_any(used, axis_span(0, 2)),
            trp_reduce(TRP_OP_REDUCE_MAX, trp_select(used, terms, number(x, -INFINITY)), axes));
    else
        y = sum(terms, axes);
    args->out[0] = trp_move_axis(TRP_RESHAPE(y, x->dims[1], bins[0], bins[1], bins[2]), 1, 0);
}

static trp_value round_half_away(trp_value x)
{
    trp_value size = trp_unary(TRP_OP_FLOOR, plus(trp_unary(TRP_OP_ABS, x), 0.5));
    return trp_select(less(x, number(x, 0)), trp_unary(TRP_OP_NEG, size), size);
}

/* Over the same axes as roi_align. A bin smaller than the largest reads its last pixel again. */
static void max_roi_pool(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 4, 4), regions = trp_expect_rank(args, 1, 2, 2);
    TRP_EXPECT_DIMS(args, 1, regions->dims[0], TRP_SYM(5));
    trp_required_attr(args, "pooled_shape", TRP_ATTRIBUTE_INTS);
    const int64_t *bins = trp_attr_counts(args, "pooled_shape", 2, 1);
    trp_value ends = round_half_away(times(regions, trp_attr_real(args, "spatial_scale", 1)));
    trp_value at[3] = {trp_append_axes(trp_cast(pick(regions, 1, 0), TRP_I64), 3)};
    trp_value filled = trp_integer(args->graph, TRP_BOOL, 1);
    for (int i = 0; i < 2; i++) {
        trp_value start = trp_append_axes(pick(ends, 1, 2 - i), 3);
        trp_value extent = plus(subtract(trp_append_axes(pick(ends, 1, 4 - i), 3), start), 1);
        trp_value size = divide(maximum(extent, number(x, 1)), number(x, (double)bins[i]));
        trp_value bin = trp_positions(args->graph, x->dtype, TRP_SYM(bins[i]), 1 - i);
        trp_sym length = x->dims[2 + i];
        trp_value first =
            nearest_index(add(trp_unary(TRP_OP_FLOOR, multiply(bin, size)), start), length);
        trp_value end =
            nearest_index(add(trp_unary(TRP_OP_CEIL, multiply(plus(bin, 1), size)), start), length);
        filled = both(filled, less(first, end));
        trp_sym most =
            trp_only_sym(trp_reduce(TRP_OP_REDUCE_MAX, subtract(end, first), axis_span(0, 4)));
        trp_value step =
            trp_positions(args->graph, end->dtype, trp_sym_max(most, TRP_SYM(1)), 5 - i);
        at[1 + i] = minimum(add(first, step), plus(end, -1));
    }
    trp_value table = trp_insert_axes(trp_move_axis(for_sampling(x), 1, 0), 1, 2);
    trp_value largest = trp_reduce(TRP_OP_REDUCE_MAX, trp_gather(table, at, 3), axis_span(0, 2));
    args->out[0] = zero_unless(filled, trp_remove_axes(largest, axis_span(0, 2)));
}

/* Samples over [N, offset group, channel of the group, window element, output position], which a
 * product with the weights then sums. */
static void deform_conv(const trp_node_args *args)
{
    trp_graph *graph = args->graph;
    trp_value x = trp_expect_rank(args, 0, 3, TRP_MAX_RANK);
    trp_value weights = trp_expect_rank(args, 1, x->rank, x->rank);
    int count = x->rank - 2;
    trp_geometry geometry = trp_read_geometry(args, count, weights->dims + 2);
    trp_fit_geometry(args, &geometry, x->dims + 2);
    trp_sym batch = x->dims[0], groups = TRP_SYM(geometry.window.fixed.groups);
    trp_sym offset_groups = TRP_SYM(trp_attr_count(args, "offset_group", 1));
    trp_sym elements = trp_extent(weights, axis_span(2, x->rank));
    trp_sym positions = trp_sym_product(geometry.window.output_dims, (size_t)count);
    trp_sym dims[TRP_MAX_RANK] = {batch, sym_times(trp_sym_mul(offset_groups, elements), count)};
    trp_sym full[2 * TRP_MAX_WINDOW_RANK];
    for (int i = 0; i < count; i++) {
        full[i] = weights->dims[2 + i];
        full[count + i] = dims[2 + i] = geometry.window.output_dims[i];
    }
    trp_value offsets = TRP_RESHAPE(trp_expect_dims(args, 2, x->rank, dims), batch, offset_groups,
                                    TRP_SYM(1), elements, TRP_SYM(count), positions);
    trp_value at[TRP_MAX_WINDOW_RANK];
    for (int i = 0; i < count; i++) {
        trp_value regular =
            trp_window_positions(graph, &geometry.window, i, 2 * count - 1 - i, count - 1 - i);
        regular = TRP_RESHAPE(trp_expand(trp_cast(regular, x->dtype), 2 * count, full), elements,
                              positions);
        at[i] = add(regular, pick(offsets, 4, i));
    }
    trp_value table =
        trp_split_axis(x, 1, offset_groups, trp_exact_quotient(graph, x->dims[1], offset_groups));
    trp_value columns =
        sample(&(sampler){LINEAR, ZEROS, false}, trp_insert_axes(table, 3, 2), at, count);
    if (trp_in(args, 4))
        columns = multiply(columns, TRP_RESHAPE(trp_in(args, 4), batch, offset_groups, TRP_SYM(1),
                                                elements, positions));
    trp_sym depth = trp_sym_mul(weights->dims[1], elements);
    trp_value y = trp_matmul(
        TRP_RESHAPE(weights, groups, trp_exact_quotient(graph, weights->dims[0], groups), depth),
        TRP_RESHAPE(columns, batch, groups, depth, positions));
    dims[1] = weights->dims[0];
    args->out[0] = trp_add_bias(args, trp_reshape(y, x->rank, dims), 3);
}

static const trp_op_def rows[] = {
    {"AffineGrid", 20, 2, 2, 1, TRP_FLOATS, affine_grid, TRP_IN_F32},
    {"DeformConv", 19, 3, 5, 1, TRP_FLOATS, deform_conv, TRP_IN_F32, TRP_WINDOW_LIMITS},
    {"GridSample", 16, 2, 2, 1, TRP_NUMBERS, grid_sample, TRP_IN_F32, TRP_WINDOW_LIMITS},
    {"MaxRoiPool", 1, 2, 2, 1, TRP_FLOATS, max_roi_pool, TRP_IN_F32},
    {"RoiAlign", 10, 3, 3, 1, TRP_FLOATS, roi_align, TRP_IN_F32},
};
TRP_FAMILY(trp_sampling_ops, "Sampling", rows);
