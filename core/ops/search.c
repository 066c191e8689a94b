/* Operators that sort or filter, most of them with sizes that depend on the data. */
#include "ops/text.h"

static void top_k(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    int axis = trp_attr_axis(args, -1, x->rank), last = x->rank - 1;
    trp_sym k = args->op.opset < 10 ? TRP_SYM(trp_required_int(args, "k")) : trp_sym_input(args, 1);
    trp_sort(trp_attr_flag(args, "largest", true) ? TRP_OP_MAX : TRP_OP_MIN,
             trp_move_axis(x, axis, last), k, &args->out[0], &args->out[1]);
    for (int i = 0; i < 2; i++)
        args->out[i] = trp_move_axis(args->out[i], last, axis);
}

/* For positions in the flattened `like`, the coordinates along each of its axes. */
static void unravel(trp_value positions, trp_value like, trp_value *coordinates)
{
    for (int axis = like->rank - 1; axis > 0; axis--) {
        trp_value length = sym_number(positions, like->dims[axis]);
        coordinates[axis] = trp_binary(TRP_OP_REM, positions, length);
        positions = divide(positions, length);
    }
    coordinates[0] = positions;
}

static void non_zero(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_value found = trp_true_positions(flatten(trp_cast(x, TRP_BOOL)));
    trp_value coordinates[TRP_MAX_RANK];
    unravel(found, x, coordinates);
    args->out[0] = x->rank ? trp_stack(coordinates, (size_t)x->rank, 0)
                           : trp_expand(number(found, 0), TRP_DIMS(TRP_SYM(0), found->dims[0]));
}

/* The input, flattened unless the node names an axis. */
static trp_value along_optional_axis(const trp_node_args *args, int *axis)
{
    trp_value x = trp_has_attr(args, "axis") ? trp_in(args, 0) : flatten(trp_in(args, 0));
    *axis = trp_attr_axis(args, 0, x->rank);
    return x;
}

static void compress(const trp_node_args *args)
{
    int axis;
    trp_value x = along_optional_axis(args, &axis);
    trp_expect_type(args, 1, TRP_BOOLS);
    args->out[0] = trp_take(x, axis, trp_true_positions(trp_expect_rank(args, 1, 1, 1)));
}

static trp_value sorting_order(trp_value keys)
{
    trp_value sorted, order;
    trp_sort(TRP_OP_MIN, keys, keys->dims[0], &sorted, &order);
    return order;
}

static trp_value inverse_order(trp_value order)
{
    return trp_put_along(TRP_OP_STORE, order, 0, order, trp_iota(order->graph, order->dims[0]));
}

/* Stable sorts, from the last column to the first, put rows in lexicographic order. */
static void sort_by_column(void *context, trp_value trip, const trp_value *carried,
                           trp_value *results)
{
    trp_value column = trp_take(trp_reverse(*(trp_value *)context, 1), 1, trip);
    results[1] = trp_take(carried[0], 0, sorting_order(trp_take(column, 0, carried[0])));
}

static void unique(const trp_node_args *args)
{
    trp_graph *graph = args->graph;
    int axis;
    trp_value x = along_optional_axis(args, &axis);
    trp_value rows = trp_merge_axes(trp_move_axis(x, axis, 0), 1, x->rank);
    if (rows->dtype == TRP_BOOL)
        rows = trp_cast(rows, TRP_U8);
    if (rows->dtype == TRP_STRING)
        rows = trp_text_ranks(rows);
    trp_value all = trp_iota(graph, rows->dims[0]), order;
    trp_loop(graph,
             &(trp_loop_spec){trp_from_sym(graph, rows->dims[1]), NULL, &all, 1, 0, sort_by_column,
                              &rows},
             &order);

    trp_value sorted = trp_take(rows, 0, order);
    trp_value differs = trp_unary(TRP_OP_NOT, equal(sorted, trp_take(sorted, 0, plus(all, -1))));
    trp_value is_first =
        either(trp_remove_axis(trp_any(differs, axis_bit(1)), 1), equal(all, number(all, 0)));
    trp_value firsts = trp_take(order, 0, trp_true_positions(is_first));
    trp_value groups = plus(trp_scan(TRP_OP_ADD, trp_cast(is_first, TRP_I64)), -1);
    groups = trp_take(groups, 0, inverse_order(order));
    if (!trp_attr_flag(args, "sorted", true)) {
        trp_value appearance = sorting_order(firsts);
        firsts = trp_take(firsts, 0, appearance);
        groups = trp_take(inverse_order(appearance), 0, groups);
    }
    args->out[0] = trp_take(x, axis, firsts);
    args->out[1] = firsts;
    args->out[2] = groups;
    args->out[3] = trp_put_along(TRP_OP_ADD, expand_like(number(firsts, 0), firsts), 0, groups,
                                 expand_like(number(groups, 1), groups));
}

/* From [..., 4] centres and sizes. A negative size covers nothing. */
static trp_value corners_of(trp_value boxes)
{
    trp_value centres = part(boxes, 2, TRP_SYM(0), TRP_SYM(2));
    trp_value reach = maximum(times(part(boxes, 2, TRP_SYM(2), TRP_SYM(2)), 0.5), number(boxes, 0));
    return trp_join(subtract(centres, reach), add(centres, reach), 2);
}

static void non_max_suppression(const trp_node_args *args)
{
    trp_expect_type(args, 1, TRP_FLOATS);
    trp_value scores = trp_cast(trp_expect_rank(args, 1, 3, 3), TRP_F32);
    trp_value boxes =
        trp_cast(TRP_EXPECT_DIMS(args, 0, scores->dims[0], scores->dims[2], TRP_SYM(4)), TRP_F32);
    if (trp_attr_flag(args, "center_point_box", false))
        boxes = corners_of(boxes);
    /* No score is at most NaN. */
    trp_value limits[] = {number(scores, 0), number(scores, NAN)};
    for (size_t i = 0; i < 2; i++)
        if (trp_in(args, 3 + i))
            limits[i] = trp_cast(trp_scalar_input(args, 3 + i), TRP_F32);
    trp_sym most = trp_in(args, 2) ? trp_sym_input(args, 2) : TRP_SYM(0);
    most = trp_sym_min(trp_sym_max(most, TRP_SYM(0)), scores->dims[2]);

    trp_value chosen = trp_suppress(trp_insert_axis(boxes, 1), scores, limits, most);
    trp_value found = trp_true_positions(flatten(at_most(number(chosen, 0), chosen)));
    trp_value columns[3];
    unravel(found, chosen, columns);
    columns[2] = trp_take(flatten(chosen), 0, found);
    args->out[0] = trp_stack(columns, 3, 1);
}

static const trp_op_def rows[] = {
    {"Compress", 9, 2, 2, 1, TRP_ALL_TYPES | TRP_STRINGS, compress},
    {"NonMaxSuppression", 10, 2, 5, 1, TRP_FLOATS, non_max_suppression},
    {"NonZero", 9, 1, 1, 1, TRP_ALL_TYPES, non_zero},
    {"TopK", 1, 1, 2, 2, TRP_NUMBERS, top_k, .ignored = "sorted"},
    {"Unique", 11, 1, 1, 4, TRP_ALL_TYPES | TRP_STRINGS, unique},
};
TRP_FAMILY(trp_search_ops, "Sorting and filtering", rows);
