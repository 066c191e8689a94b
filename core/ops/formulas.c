#include "ops/formulas.h"

trp_value trp_floor_mod(trp_value a, trp_value b)
{
    trp_value remainder = trp_binary(TRP_OP_REM, a, b);
    if (!trp_dtype_is_signed(a->dtype))
        return remainder;
    trp_value zero = number(a, 0);
    trp_value opposed = either(both(less(remainder, zero), less(zero, b)),
                               both(less(zero, remainder), less(b, zero)));
    if (trp_dtype_is_float(a->dtype))
        remainder = trp_select(equal(remainder, zero),
                               trp_select(less(b, zero), number(a, -0.0), zero), remainder);
    return trp_select(opposed, add(remainder, b), remainder);
}

trp_value trp_power(trp_value x, double exponent)
{
    if (exponent == 1)
        return x;
    if (exponent == 2)
        return square(x);
    if (exponent == 3)
        return multiply(square(x), x);
    if (exponent == 4)
        return square(square(x));
    return trp_binary(TRP_OP_POW, x, number(x, exponent));
}

trp_value trp_saturate(trp_value x, trp_dtype dtype)
{
    bool is_signed = trp_dtype_is_signed(dtype);
    double end = ldexp(1, trp_dtype_bits(dtype) - is_signed);
    return trp_cast(clamp(x, number(x, is_signed ? -end : 0), number(x, end - 1)), dtype);
}

trp_value trp_within(trp_value position, trp_sym length)
{
    return both(at_most(number(position, 0), position),
                less(position, sym_number(position, length)));
}

trp_sym trp_exact_quotient(trp_graph *graph, trp_sym size, trp_sym divisor)
{
    trp_sym quotient;
    if (trp_sym_divides(size, divisor, &quotient))
        return quotient;
    quotient = trp_sym_floor_div(size, divisor);
    TRP_REQUIRE(graph, trp_sym_equal(trp_sym_mul(quotient, divisor), size),
                "size {} is not a multiple of {}", TRP_NUMBER(size), TRP_NUMBER(divisor));
    return quotient;
}

trp_sym trp_extent(trp_value x, uint32_t axes)
{
    trp_sym count = TRP_SYM(1);
    for (int axis = 0; axis < x->rank; axis++)
        if (axes & axis_bit(axis))
            count = trp_sym_mul(count, x->dims[axis]);
    return count;
}

trp_sym trp_only_sym(trp_value x)
{
    return trp_to_syms(trp_as_scalar(x)).items[0];
}

trp_value trp_as_scalar(trp_value x)
{
    return trp_remove_axes(x, axis_span(0, x->rank));
}

trp_value trp_reverse(trp_value x, int axis)
{
    trp_sym length = x->dims[axis];
    return trp_slice(x, axis, trp_sym_max(sym_plus(length, -1), TRP_SYM(0)), length, TRP_SYM(-1));
}

trp_value trp_move_axis(trp_value x, int from, int to)
{
    if (from == to)
        return x;
    int order[TRP_MAX_RANK];
    for (int i = 0, next = 0; i < x->rank; i++) {
        next += next == from;
        order[i] = i == to ? from : next++;
    }
    return trp_transpose(x, order);
}

trp_value trp_flip_matrix(trp_value x)
{
    return trp_move_axis(x, x->rank - 1, x->rank - 2);
}

trp_value trp_insert_axes(trp_value x, int axis, int count)
{
    for (int i = 0; i < count; i++)
        x = trp_insert_axis(x, axis);
    return x;
}

trp_value trp_append_axes(trp_value x, int count)
{
    return trp_insert_axes(x, x->rank, count);
}

trp_value trp_remove_axes(trp_value x, uint32_t axes)
{
    for (int axis = x->rank; axis-- > 0;)
        if (axes & axis_bit(axis))
            x = trp_remove_axis(x, axis);
    return x;
}

trp_value trp_split_axis(trp_value x, int axis, trp_sym outer, trp_sym inner)
{
    x = trp_insert_axis(x, axis);
    trp_sym dims[TRP_MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        dims[i] = i == axis ? outer : i == axis + 1 ? inner : x->dims[i];
    return trp_reshape(x, x->rank, dims);
}

trp_value trp_merge_axes(trp_value x, int first, int end)
{
    if (first == end)
        return trp_insert_axis(x, first);
    trp_sym dims[TRP_MAX_RANK];
    int rank = 0;
    for (int i = 0; i < x->rank; i++) {
        if (i == first)
            dims[rank++] = trp_extent(x, axis_span(first, end));
        else if (i < first || i >= end)
            dims[rank++] = x->dims[i];
    }
    return trp_reshape(x, rank, dims);
}

trp_value trp_filled_like(trp_value x, int axis, trp_sym length, trp_value value)
{
    trp_sym dims[TRP_MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        dims[i] = i == axis ? length : x->dims[i];
    return trp_expand(value, x->rank, dims);
}

trp_value trp_positions(trp_graph *graph, trp_dtype dtype, trp_sym length, int trailing)
{
    return trp_append_axes(trp_cast(trp_iota(graph, length), dtype), trailing);
}

trp_value trp_join(trp_value a, trp_value b, int axis)
{
    return trp_concat((trp_value[]){a, b}, 2, axis);
}

trp_value trp_stack(const trp_value *parts, size_t count, int axis)
{
    trp_value *layers = TRP_NEW_ARRAY(trp_graph_region(parts[0]->graph), trp_value, count);
    for (size_t i = 0; i < count; i++)
        layers[i] = trp_insert_axis(parts[i], axis);
    return count == 1 ? layers[0] : trp_concat(layers, count, axis);
}

trp_value trp_pad_axis(trp_value x, int axis, trp_sym before, trp_sym after, trp_value value)
{
    trp_value parts[3];
    size_t count = 0;
    if (!trp_sym_is(before, 0))
        parts[count++] = trp_filled_like(x, axis, before, value);
    parts[count++] = x;
    if (!trp_sym_is(after, 0))
        parts[count++] = trp_filled_like(x, axis, after, value);
    return count == 1 ? x : trp_concat(parts, count, axis);
}

trp_value trp_take(trp_value x, int axis, trp_value indices)
{
    trp_value table = trp_insert_axes(trp_move_axis(x, axis, x->rank - 1), axis, indices->rank);
    trp_value index = trp_append_axes(indices, x->rank - 1 - axis);
    return trp_gather(table, &index, 1);
}

/* Moves an axis to the end, where gather and scatter index it, and leaves size 1 in its place. */
static trp_value axis_as_extent(trp_value x, int axis)
{
    return trp_insert_axis(trp_move_axis(x, axis, x->rank - 1), axis);
}

trp_value trp_take_along(trp_value x, int axis, trp_value indices)
{
    return trp_gather(axis_as_extent(x, axis), &indices, 1);
}

static trp_value view_along(const trp_selection *where, trp_value x)
{
    for (int i = 0; i < x->rank; i++)
        if (i != where->axis)
            x = part(x, i, TRP_SYM(0), where->indices[0]->dims[i]);
    return axis_as_extent(x, where->axis);
}

trp_selection trp_selection_along(int axis, trp_value indices)
{
    return (trp_selection){view_along, axis, 1, {indices}};
}

trp_value trp_put_along(trp_scalar_op combine, trp_value x, int axis, trp_value indices,
                        trp_value updates)
{
    return trp_scatter(combine, x, trp_selection_along(axis, indices), updates);
}

trp_value trp_true_positions(trp_value mask)
{
    int64_t least, most;
    trp_sym_range(mask->dims[0], &least, &most);
    trp_sym count =
        trp_only_sym(sum(trp_cast(mask, most <= INT32_MAX ? TRP_I32 : TRP_I64), axis_bit(0)));
    trp_value trues, positions;
    trp_sort(TRP_OP_MAX, mask, count, &trues, &positions);
    return positions;
}

trp_value trp_mean(trp_value x, uint32_t axes)
{
    return divide(sum(x, axes), sym_number(x, trp_extent(x, axes)));
}

trp_value trp_any(trp_value mask, uint32_t axes)
{
    return trp_cast(trp_reduce(TRP_OP_REDUCE_MAX, trp_cast(mask, TRP_U8), axes), TRP_BOOL);
}

trp_value trp_position_of(trp_scalar_op op, trp_value x, int axis, bool last)
{
    trp_value found = equal(x, trp_reduce(op, x, axis_bit(axis)));
    /* A NaN is the extreme, and equals nothing. */
    if (trp_dtype_is_float(x->dtype))
        found = either(found, is_nan(x));
    trp_value positions = trp_positions(x->graph, TRP_I64, x->dims[axis], x->rank - 1 - axis);
    trp_value loser = trp_integer(x->graph, TRP_I64, last ? -1 : INT64_MAX);
    return trp_reduce(last ? TRP_OP_REDUCE_MAX : TRP_OP_REDUCE_MIN,
                      trp_select(found, positions, loser), axis_bit(axis));
}

trp_value trp_softmax(trp_value x, uint32_t axes)
{
    trp_value weights = trp_unary(TRP_OP_EXP, subtract(x, trp_reduce(TRP_OP_REDUCE_MAX, x, axes)));
    return divide(weights, sum(weights, axes));
}

trp_value trp_log_softmax(trp_value x, uint32_t axes)
{
    trp_value shifted = subtract(x, trp_reduce(TRP_OP_REDUCE_MAX, x, axes));
    /* The peak's 1 is kept out of the sum, or a probability near 1 would have a logarithm of 0. */
    trp_value is_peak = equal(shifted, number(x, 0));
    trp_value rest = sum(trp_select(is_peak, number(x, 0), trp_unary(TRP_OP_EXP, shifted)), axes);
    trp_value ties = plus(sum(trp_cast(is_peak, x->dtype), axes), -1);
    return subtract(shifted, trp_unary(TRP_OP_LOG1P, add(rest, ties)));
}
