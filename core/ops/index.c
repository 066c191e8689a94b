/* Reading and writing at positions that tensors give. */
#include "ops/formulas.h"

static void gather(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    args->out[0] =
        trp_take(x, trp_attr_axis(args, 0, x->rank), trp_expect_type(args, 1, TRP_INDICES));
}

/* The indices of GatherElements and ScatterElements, which may cover less than the data. */
static trp_value element_indices(const trp_node_args *args, int axis)
{
    trp_value x = trp_in(args, 0), indices = trp_expect_type(args, 1, TRP_INDICES);
    trp_expect_rank(args, 1, x->rank, x->rank);
    for (int i = 0; i < x->rank; i++)
        if (i != axis)
            TRP_REQUIRE(args->graph, trp_sym_less_equal(indices->dims[i], x->dims[i]),
                        "indices of shape {} do not fit data of shape {}", TRP_SHAPE_OF(indices),
                        TRP_SHAPE_OF(x));
    return indices;
}

static void gather_elements(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    int axis = trp_attr_axis(args, 0, x->rank);
    trp_value indices = element_indices(args, axis);
    for (int i = 0; i < x->rank; i++)
        if (i != axis)
            x = part(x, i, TRP_SYM(0), indices->dims[i]);
    args->out[0] = trp_take_along(x, axis, indices);
}

/* Scatters to places that `where` describes. */
typedef trp_value scatter_fn(void *where, trp_scalar_op combine, trp_value x, trp_value updates);

static trp_value low_half(trp_value x)
{
    return trp_binary(TRP_OP_AND, x, number(x, UINT32_MAX));
}

static trp_value high_half(trp_value x)
{
    return trp_binary(TRP_OP_SHIFT_RIGHT, x, number(x, 32));
}

static trp_value scattered_mean(scatter_fn *scatter, void *where, trp_value x, trp_value updates)
{
    const trp_dtype wide = trp_dtype_is_float(x->dtype) ? TRP_F64
                           : x->dtype == TRP_U64        ? TRP_U64
                                                        : TRP_I64;
    x = trp_cast(x, wide);
    updates = trp_cast(updates, wide);
    trp_value one = number(x, 1);
    trp_value counts = scatter(where, TRP_OP_ADD, expand_like(one, x), expand_like(one, updates));
    if (wide == TRP_F64)
        return divide(scatter(where, TRP_OP_ADD, x, updates), counts);
    /* Long division in halves of 32 bits, so that no sum overflows. */
    trp_value highs = scatter(where, TRP_OP_ADD, high_half(x), high_half(updates));
    trp_value lows = scatter(where, TRP_OP_ADD, low_half(x), low_half(updates));
    trp_value left = trp_floor_mod(highs, counts);
    return add(times(divide(subtract(highs, left), counts), 0x1p32),
               divide(add(times(left, 0x1p32), lows), counts));
}

static trp_value scattered(const trp_node_args *args, scatter_fn *scatter, void *where, trp_value x,
                           trp_value updates)
{
    static const trp_scalar_op ops[] = {TRP_OP_STORE, TRP_OP_ADD, TRP_OP_MUL, TRP_OP_MAX,
                                        TRP_OP_MIN};
    const size_t choice =
        (size_t)TRP_CHOICE(args, "reduction", "none", "add", "mul", "max", "min", "mean");
    if (choice != 0 && x->dtype == TRP_STRING)
        TRP_REFUSE(args, "strings can have no reduction");
    if (choice < TRP_COUNTOF(ops))
        return scatter(where, ops[choice], x, updates);
    trp_expect_type(args, 0, TRP_NUMBERS);
    trp_expect_type(args, 2, 1U << x->dtype);
    return trp_cast(scattered_mean(scatter, where, x, updates), x->dtype);
}

typedef struct elements {
    int axis;
    trp_value indices;
} elements;

static trp_value to_elements(void *where, trp_scalar_op combine, trp_value x, trp_value updates)
{
    const elements *places = where;
    return trp_put_along(combine, x, places->axis, places->indices, updates);
}

static void scatter_elements(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    int axis = trp_attr_axis(args, 0, x->rank);
    trp_value indices = element_indices(args, axis);
    trp_value updates = trp_expect_dims(args, 2, indices->rank, indices->dims);
    args->out[0] = scattered(args, to_elements, &(elements){axis, indices}, x, updates);
}

/* Data is [batch..., indexed..., rest...] and indices are [batch..., outer..., count]. */
typedef struct tuples {
    int batch_rank, outer_rank, count;
    trp_value coordinates[TRP_MAX_RANK]; /* Each [batch..., outer..., 1...]. */
} tuples;

static tuples index_tuples(const trp_node_args *args)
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
    tuples where = {(int)batch_rank, indices->rank - 1 - (int)batch_rank, (int)count};
    for (int i = 0; i < where.count; i++)
        where.coordinates[i] = trp_append_axes(pick(indices, indices->rank - 1, i),
                                               x->rank - where.batch_rank - where.count);
    return where;
}

static trp_value tuple_table(void *context, trp_value x)
{
    const tuples *where = context;
    for (int i = 0; i < where->count; i++)
        x = trp_move_axis(x, where->batch_rank, x->rank - 1);
    return trp_insert_axes(x, where->batch_rank, where->outer_rank);
}

static void gather_nd(const trp_node_args *args)
{
    tuples where = index_tuples(args);
    args->out[0] =
        trp_gather(tuple_table(&where, trp_in(args, 0)), where.coordinates, (size_t)where.count);
}

static trp_value to_tuples(void *where, trp_scalar_op combine, trp_value x, trp_value updates)
{
    const tuples *places = where;
    return trp_scatter(combine, x, tuple_table, where, places->coordinates, (size_t)places->count,
                       updates);
}

/* An index of no coordinates names the whole tensor: position 0 along a new axis. */
static void scatter_whole(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0), indices = trp_expect_type(args, 1, TRP_INDICES);
    const int outer = indices->rank - 1,
              rank = trp_checked_rank(args, (size_t)outer + (size_t)x->rank);
    trp_sym dims[TRP_MAX_RANK];
    for (int i = 0; i < rank; i++)
        dims[i] = i < outer ? indices->dims[i] : x->dims[i - outer];
    trp_value zeros = trp_expand(number(indices, 0), outer, dims);
    tuples where = {0, outer, 1, {trp_append_axes(zeros, x->rank)}};
    args->out[0] = trp_remove_axis(scattered(args, to_tuples, &where, trp_insert_axis(x, 0),
                                             trp_expect_dims(args, 2, rank, dims)),
                                   0);
}

static void scatter_nd(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0), indices = trp_expect_rank(args, 1, 1, TRP_MAX_RANK);
    if (trp_sym_is(last_dim(indices), 0)) {
        scatter_whole(args);
        return;
    }
    tuples where = index_tuples(args);
    trp_sym dims[TRP_MAX_RANK];
    int rank = where.coordinates[0]->rank, outer = indices->rank - 1;
    for (int i = 0; i < rank; i++)
        dims[i] = i < outer ? indices->dims[i] : x->dims[x->rank - rank + i];
    args->out[0] = scattered(args, to_tuples, &where, x, trp_expect_dims(args, 2, rank, dims));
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
