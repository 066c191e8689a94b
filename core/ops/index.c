/* Reading and writing at positions that tensors give. */
#include "ops/formulas.h"

static void gather(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    args->out[0] =
        trp_take(x, trp_attr_axis(args, 0, x->rank), trp_expect_type(args, 1, TRP_INDICES));
}

static trp_value read_places(trp_value x, trp_selection where)
{
    return trp_gather(where.view(&where, x), where.indices, where.count);
}

/* Those of GatherElements and ScatterElements, whose indices may cover less than the data. */
static trp_selection element_places(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    int axis = trp_attr_axis(args, 0, x->rank);
    trp_value indices = trp_expect_type(args, 1, TRP_INDICES);
    trp_expect_rank(args, 1, x->rank, x->rank);
    for (int i = 0; i < x->rank; i++)
        if (i != axis)
            TRP_REQUIRE(args->graph, trp_sym_less_equal(indices->dims[i], x->dims[i]),
                        "indices of shape {} do not fit data of shape {}", TRP_SHAPE_OF(indices),
                        TRP_SHAPE_OF(x));
    return trp_selection_along(axis, indices);
}

static void gather_elements(const trp_node_args *args)
{
    args->out[0] = read_places(trp_in(args, 0), element_places(args));
}

static trp_value low_half(trp_value x)
{
    return trp_binary(TRP_OP_AND, x, number(x, UINT32_MAX));
}

static trp_value high_half(trp_value x)
{
    return trp_binary(TRP_OP_SHIFT_RIGHT, x, number(x, 32));
}

static trp_value scattered_mean(trp_selection where, trp_value x, trp_value updates)
{
    const trp_dtype wide = trp_dtype_is_float(x->dtype) ? TRP_F64
                           : x->dtype == TRP_U64        ? TRP_U64
                                                        : TRP_I64;
    x = trp_cast(x, wide);
    updates = trp_cast(updates, wide);
    trp_value one = number(x, 1);
    trp_value counts =
        trp_scatter(TRP_OP_ADD, expand_like(one, x), where, expand_like(one, updates));
    if (wide == TRP_F64)
        return divide(trp_scatter(TRP_OP_ADD, x, where, updates), counts);
    /* Long division in halves of 32 bits, so that no sum overflows. */
    trp_value highs = trp_scatter(TRP_OP_ADD, high_half(x), where, high_half(updates));
    trp_value lows = trp_scatter(TRP_OP_ADD, low_half(x), where, low_half(updates));
    trp_value left = trp_floor_mod(highs, counts);
    return add(times(divide(subtract(highs, left), counts), 0x1p32),
               divide(add(times(left, 0x1p32), lows), counts));
}

static trp_value scattered(const trp_node_args *args, trp_selection where, trp_value x,
                           trp_value updates)
{
    static const trp_scalar_op ops[] = {TRP_OP_STORE, TRP_OP_ADD, TRP_OP_MUL, TRP_OP_MAX,
                                        TRP_OP_MIN};
    const size_t choice =
        (size_t)TRP_CHOICE(args, "reduction", "none", "add", "mul", "max", "min", "mean");
    if (choice != 0 && x->dtype == TRP_STRING)
        TRP_REFUSE(args, "strings can have no reduction");
    if (choice < TRP_COUNTOF(ops))
        return trp_scatter(ops[choice], x, where, updates);
    trp_expect_type(args, 0, TRP_NUMBERS);
    trp_expect_type(args, 2, 1U << x->dtype);
    return trp_cast(scattered_mean(where, x, updates), x->dtype);
}

static void scatter_elements(const trp_node_args *args)
{
    const trp_selection where = element_places(args);
    trp_value updates = trp_expect_dims(args, 2, where.indices[0]->rank, where.indices[0]->dims);
    args->out[0] = scattered(args, where, trp_in(args, 0), updates);
}

/* Data is [batch..., indexed..., rest...], and each index is [batch..., outer..., 1...]. */
static trp_value tuple_table(const trp_selection *where, trp_value x)
{
    const int outer_rank = where->indices[0]->rank + (int)where->count - x->rank;
    for (size_t i = 0; i < where->count; i++)
        x = trp_move_axis(x, where->axis, x->rank - 1);
    return trp_insert_axes(x, where->axis, outer_rank);
}

/* The node's indices are [batch..., outer..., count]. */
static trp_selection index_tuples(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0), indices = trp_expect_type(args, 1, TRP_INDICES);
    int64_t batch_rank = trp_attr_int(args, "batch_dims", 0);
    if (batch_rank < 0 || batch_rank >= TRP_MIN(x->rank, indices->rank))
        TRP_MISFIT(args,
                   "batch_dims %" PRId64 " does not fit data of rank %d and indices of rank %d",
                   batch_rank, x->rank, indices->rank);
    int64_t count = trp_pin(args->graph, last_dim(indices));
    if (count < 1 || count > x->rank - batch_rank)
        TRP_MISFIT(args, "an index of %" PRId64 " coordinates does not fit data of rank %d", count,
                   x->rank);
    trp_selection where = {tuple_table, (int)batch_rank, (size_t)count};
    for (int i = 0; i < count; i++)
        where.indices[i] =
            trp_append_axes(pick(indices, indices->rank - 1, i), x->rank - where.axis - (int)count);
    return where;
}

static void gather_nd(const trp_node_args *args)
{
    args->out[0] = read_places(trp_in(args, 0), index_tuples(args));
}

/* An index of no coordinates names the whole tensor: position 0 along a new axis. */
static trp_selection whole_places(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0), indices = trp_expect_type(args, 1, TRP_INDICES);
    trp_checked_rank(args, (size_t)indices->rank - 1 + (size_t)x->rank);
    trp_value zeros = trp_expand(number(indices, 0), indices->rank - 1, indices->dims);
    return (trp_selection){tuple_table, 0, 1, {trp_append_axes(zeros, x->rank)}};
}

static void scatter_nd(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0), indices = trp_expect_rank(args, 1, 1, TRP_MAX_RANK);
    const bool is_whole = trp_sym_is(last_dim(indices), 0);
    const trp_selection where = is_whole ? whole_places(args) : index_tuples(args);
    trp_sym dims[TRP_MAX_RANK];
    int rank = where.indices[0]->rank, outer = indices->rank - 1;
    for (int i = 0; i < rank; i++)
        dims[i] = i < outer ? indices->dims[i] : x->dims[x->rank - rank + i];
    x = scattered(args, where, trp_insert_axes(x, 0, is_whole),
                  trp_expect_dims(args, 2, rank, dims));
    args->out[0] = is_whole ? trp_remove_axis(x, 0) : x;
}

static void tensor_scatter(const trp_node_args *args)
{
    trp_value cache = trp_expect_rank(args, 0, 2, TRP_MAX_RANK);
    int axis = trp_attr_axis(args, -2, cache->rank);
    if (axis == 0)
        TRP_REJECT(args, "the axis cannot be 0, which is the batch");
    trp_value update = trp_expect_rank(args, 1, cache->rank, cache->rank);
    trp_value fitting = trp_filled_like(cache, axis, update->dims[axis], number(cache, 0));
    trp_expect_dims(args, 1, fitting->rank, fitting->dims);
    trp_value at = trp_positions(args->graph, TRP_I64, update->dims[axis], cache->rank - 1 - axis);
    if (trp_in(args, 2))
        at = add(at, trp_append_axes(TRP_EXPECT_DIMS(args, 2, cache->dims[0]), cache->rank - 1));
    if (TRP_CHOICE(args, "mode", "linear", "circular"))
        at = trp_binary(TRP_OP_REM, at, sym_number(at, cache->dims[axis]));
    args->out[0] = trp_put_along(TRP_OP_STORE, cache, axis, expand_like(at, update), update);
}

static void reverse_sequence(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 2, TRP_MAX_RANK);
    int time = trp_axis(args, trp_attr_int(args, "time_axis", 0), 2);
    int batch = trp_axis(args, trp_attr_int(args, "batch_axis", 1), 2);
    if (time == batch)
        TRP_REJECT(args, "time_axis and batch_axis are both %d", time);
    trp_value lengths =
        trp_append_axes(TRP_EXPECT_DIMS(args, 1, x->dims[batch]), x->rank - 1 - batch);
    trp_value at = trp_positions(args->graph, TRP_I64, x->dims[time], x->rank - 1 - time);
    at = trp_select(less(at, lengths), subtract(plus(lengths, -1), at), at);
    args->out[0] = trp_take_along(x, time, at);
}

static const trp_op_def rows[] = {
    {"Gather", 1, 2, 2, 1, TRP_EVERY_TYPE, gather},
    {"GatherElements", 11, 2, 2, 1, TRP_ALL_TYPES | TRP_STRINGS, gather_elements},
    {"GatherND", 11, 2, 2, 1, TRP_ALL_TYPES | TRP_STRINGS, gather_nd},
    {"ReverseSequence", 10, 2, 2, 1, TRP_ALL_TYPES | TRP_STRINGS, reverse_sequence},
    {"Scatter", 9, 3, 3, 1, TRP_ALL_TYPES | TRP_STRINGS, scatter_elements},
    {"ScatterElements", 11, 3, 3, 1, TRP_ALL_TYPES | TRP_STRINGS, scatter_elements},
    {"ScatterND", 11, 3, 3, 1, TRP_ALL_TYPES | TRP_STRINGS, scatter_nd},
    {"TensorScatter", 24, 2, 3, 1, TRP_EVERY_TYPE, tensor_scatter},
};
TRP_FAMILY(trp_index_ops, "Indexing", rows);
