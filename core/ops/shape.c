/* Operators that read a shape, or give the same elements another one. */
#include "ops/formulas.h"
#include "ops/scope.h"

static void identity(const trp_node_args *args)
{
    args->out[0] = trp_in(args, 0);
}

static void bit_cast(const trp_node_args *args)
{
    trp_dtype from = trp_in(args, 0)->dtype, to = trp_attr_dtype(args, "to", TRP_NO_DTYPE);
    if (trp_dtype_bits(to) != trp_dtype_bits(from))
        trp_raise(args->region, TRP_ERR_TYPE, "%s and %s differ in size", trp_dtype_name(from),
                  trp_dtype_name(to));
    args->out[0] = trp_reinterpret(trp_in(args, 0), to);
}

static int64_t clamped_axis(int64_t axis, int rank)
{
    return axis < 0 ? TRP_MAX(axis + rank, 0) : TRP_MIN(axis, rank);
}

static void shape(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    int64_t start = clamped_axis(trp_attr_int(args, "start", 0), x->rank);
    int64_t end = clamped_axis(trp_attr_int(args, "end", x->rank), x->rank);
    args->out[0] = trp_from_syms(args->graph, start < end ? &x->dims[start] : x->dims,
                                 (size_t)TRP_MAX(end - start, 0));
}

static void size(const trp_node_args *args)
{
    args->out[0] = trp_from_sym(args->graph, size_of(trp_in(args, 0)));
}

/* Whether a size has a special value. The plan assumes not, so that sizes stay simple; but a size
 * that is computed from data has to be asked on every run. */
static trp_sym is_special(trp_graph *graph, trp_sym dim, int64_t special)
{
    trp_sym condition = trp_sym_equal(dim, TRP_SYM(special));
    return trp_sym_is_late(condition) ? condition : TRP_SYM(trp_decide(graph, condition, false));
}

static void reshape(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_syms target = trp_argument_syms(args, "shape", 1);
    if (!target.items)
        TRP_REJECT(args, "the new shape is missing");
    int rank = trp_checked_rank(args, target.count);
    bool zero_copies = !trp_attr_flag(args, "allowzero", false);
    trp_sym dims[TRP_MAX_RANK], is_free[TRP_MAX_RANK];
    trp_sym known = TRP_SYM(1), free_count = TRP_SYM(0);
    for (int i = 0; i < rank; i++) {
        dims[i] = target.items[i];
        is_free[i] = is_special(args->graph, dims[i], -1);
        if (zero_copies && i < x->rank && !trp_sym_same(dims[i], x->dims[i]))
            dims[i] = trp_sym_select(is_special(args->graph, dims[i], 0), x->dims[i], dims[i]);
        known = trp_sym_mul(known, trp_sym_select(is_free[i], TRP_SYM(1), dims[i]));
        free_count = trp_sym_add(free_count, is_free[i]);
    }
    TRP_REQUIRE(args->graph, trp_sym_less_equal(free_count, TRP_SYM(1)),
                "shape {} has more than one -1", {target.items, rank});
    if (!trp_sym_is(free_count, 0)) {
        trp_sym rest;
        if (!trp_sym_divides(size_of(x), known, &rest)) {
            rest = trp_sym_floor_div(size_of(x), known);
            TRP_REQUIRE(args->graph,
                        trp_sym_or(trp_sym_equal(free_count, TRP_SYM(0)),
                                   trp_sym_equal(trp_sym_mul(rest, known), size_of(x))),
                        "cannot reshape {} to {}", TRP_SHAPE_OF(x), {target.items, rank});
        }
        for (int i = 0; i < rank; i++)
            dims[i] = trp_sym_select(is_free[i], rest, dims[i]);
    }
    args->out[0] = trp_reshape(x, trp_checked_dims(args, (trp_syms){dims, target.count}), dims);
}

static void flatten_op(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    int64_t given = trp_attr_int(args, "axis", 1);
    int axis = given == x->rank ? x->rank : trp_axis(args, given, x->rank);
    args->out[0] =
        TRP_RESHAPE(x, trp_extent(x, axis_span(0, axis)), trp_extent(x, axis_span(axis, x->rank)));
}

bool trp_squeezes_axis(trp_value x, int axis)
{
    const trp_sym is_unit = trp_sym_equal(x->dims[axis], TRP_SYM(1));
    if (trp_sym_is_late(is_unit))
        TRP_REQUIRE(x->graph, trp_sym_not(is_unit),
                    "data gave shape {}, but cannot decide the rank here; name the axes to remove",
                    TRP_SHAPE_OF(x));
    return trp_decide(x->graph, is_unit, false);
}

static void squeeze(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_ints given = trp_argument_ints(args, "axes", 1);
    uint32_t axes = given.count ? trp_axis_set(args, given, x->rank) : 0;
    for (int axis = 0; axis < x->rank && !given.count; axis++)
        if (trp_squeezes_axis(x, axis))
            axes |= axis_bit(axis);
    args->out[0] = trp_remove_axes(x, axes);
}

static void unsqueeze(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_ints given = trp_argument_ints(args, "axes", 1);
    if (!given.items)
        TRP_REJECT(args, "the axes are missing");
    int rank = trp_checked_rank(args, (size_t)x->rank + given.count);
    uint32_t axes = trp_axis_set(args, given, rank);
    for (int axis = 0; axis < rank; axis++)
        if (axes & axis_bit(axis))
            x = trp_insert_axis(x, axis);
    args->out[0] = x;
}

static void transpose(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_ints given = trp_attr_ints(args, "perm");
    int order[TRP_MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        order[i] = x->rank - 1 - i;
    if (given.items && trp_axis_list(args, given, x->rank, order) != (size_t)x->rank)
        TRP_MISFIT(args, "perm has %zu axes, but the input has %d", given.count, x->rank);
    args->out[0] = trp_transpose(x, order);
}

static void expand(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_syms target = trp_argument_syms(args, "shape", 1);
    trp_sym dims[TRP_MAX_RANK];
    int rank = trp_broadcast_dims(args->graph, x->rank, x->dims, trp_checked_dims(args, target),
                                  target.items, dims);
    args->out[0] = trp_expand(x, rank, dims);
}

static void tile(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_syms repeats = trp_argument_syms(args, "repeats", 1);
    if (trp_checked_dims(args, repeats) != x->rank)
        TRP_MISFIT(args, "there are %zu repeats for rank %d", repeats.count, x->rank);
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = x->rank; axis-- > 0;) {
        dims[axis] = trp_sym_mul(trp_in(args, 0)->dims[axis], repeats.items[axis]);
        if (!trp_sym_is(repeats.items[axis], 1)) {
            x = trp_insert_axis(x, axis);
            x = trp_filled_like(x, axis, repeats.items[axis], x);
        }
    }
    args->out[0] = trp_reshape(x, (int)repeats.count, dims);
}

static void depth_to_space(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 4, 4);
    trp_sym block = TRP_SYM(trp_attr_count(args, "blocksize", 0));
    trp_sym batch = x->dims[0], height = x->dims[2], width = x->dims[3];
    trp_sym depth = trp_exact_quotient(args->graph, x->dims[1], trp_sym_mul(block, block));
    if (TRP_CHOICE(args, "mode", "DCR", "CRD"))
        x = TRP_TRANSPOSE(TRP_RESHAPE(x, batch, depth, block, block, height, width), 0, 1, 4, 2, 5,
                          3);
    else
        x = TRP_TRANSPOSE(TRP_RESHAPE(x, batch, block, block, depth, height, width), 0, 3, 4, 1, 5,
                          2);
    args->out[0] =
        TRP_RESHAPE(x, batch, depth, trp_sym_mul(height, block), trp_sym_mul(width, block));
}

static void space_to_depth(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 4, 4);
    trp_sym block = TRP_SYM(trp_attr_count(args, "blocksize", 0));
    trp_sym height = trp_exact_quotient(args->graph, x->dims[2], block);
    trp_sym width = trp_exact_quotient(args->graph, x->dims[3], block);
    x = TRP_RESHAPE(x, x->dims[0], x->dims[1], height, block, width, block);
    args->out[0] =
        trp_merge_axes(TRP_CHOICE(args, "mode", "DCR", "CRD") ? TRP_TRANSPOSE(x, 0, 1, 3, 5, 2, 4)
                                                              : TRP_TRANSPOSE(x, 0, 3, 5, 1, 2, 4),
                       1, 4);
}

static const trp_op_def rows[] = {
    {"BitCast", 26, 1, 1, 1, TRP_ALL_TYPES | TRP_NARROW, bit_cast},
    {"DepthToSpace", 1, 1, 1, 1, TRP_ALL_TYPES, depth_to_space},
    {"Expand", 8, 2, 2, 1, TRP_EVERY_TYPE, expand},
    {"Flatten", 1, 1, 1, 1, TRP_EVERY_TYPE, flatten_op},
    {"Identity", 1, 1, 1, 1, TRP_EVERY_TYPE, identity, TRP_ANY_KIND},
    {"Reshape", 1, 1, 2, 1, TRP_EVERY_TYPE, reshape},
    {"Shape", 1, 1, 1, 1, TRP_EVERY_TYPE, shape},
    {"Size", 1, 1, 1, 1, TRP_EVERY_TYPE, size},
    {"SpaceToDepth", 1, 1, 1, 1, TRP_ALL_TYPES, space_to_depth},
    {"Squeeze", 1, 1, 2, 1, TRP_EVERY_TYPE, squeeze,
     .limits = "With no axes, a size that data decides may not be 1 after four such sizes, or "
               "where that changes the rank of a loop's result."},
    {"Tile", 6, 2, 2, 1, TRP_ALL_TYPES | TRP_STRINGS, tile},
    {"Transpose", 1, 1, 1, 1, TRP_EVERY_TYPE, transpose},
    {"Unsqueeze", 1, 1, 2, 1, TRP_EVERY_TYPE, unsqueeze},
};
TRP_FAMILY(trp_shape_ops, "Shapes", rows);
