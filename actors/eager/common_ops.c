/* Typed calls for the common operators. */
#include <stdio.h>
#include <troupe/eager.h>

trp_array *trp_array_add(trp_stream *stream, trp_array *a, trp_array *b)
{
    return TRP_ARRAY_OP(stream, "Add", a, b);
}

trp_array *trp_array_sub(trp_stream *stream, trp_array *a, trp_array *b)
{
    return TRP_ARRAY_OP(stream, "Sub", a, b);
}

trp_array *trp_array_mul(trp_stream *stream, trp_array *a, trp_array *b)
{
    return TRP_ARRAY_OP(stream, "Mul", a, b);
}

trp_array *trp_array_div(trp_stream *stream, trp_array *a, trp_array *b)
{
    return TRP_ARRAY_OP(stream, "Div", a, b);
}

trp_array *trp_array_max(trp_stream *stream, trp_array *a, trp_array *b)
{
    return TRP_ARRAY_OP(stream, "Max", a, b);
}

trp_array *trp_array_min(trp_stream *stream, trp_array *a, trp_array *b)
{
    return TRP_ARRAY_OP(stream, "Min", a, b);
}

trp_array *trp_array_matmul(trp_stream *stream, trp_array *a, trp_array *b)
{
    return TRP_ARRAY_OP(stream, "MatMul", a, b);
}

static trp_array *one_int_list(trp_stream *stream, int64_t value)
{
    return trp_array_ints(stream, 1, &value);
}

trp_array *trp_array_sqrt(trp_stream *stream, trp_array *x)
{
    return TRP_ARRAY_OP(stream, "Sqrt", x);
}

trp_array *trp_array_cast(trp_stream *stream, trp_array *x, trp_dtype dtype)
{
    char op[32];
    snprintf(op, sizeof op, "Cast to=%d", (int)dtype);
    return TRP_ARRAY_OP(stream, op, x);
}

trp_array *trp_array_sum(trp_stream *stream, trp_array *x, int64_t axis)
{
    return TRP_ARRAY_OP(stream, "ReduceSum", x, one_int_list(stream, axis));
}

trp_array *trp_array_mean(trp_stream *stream, trp_array *x, int64_t axis)
{
    return TRP_ARRAY_OP(stream, "ReduceMean", x, one_int_list(stream, axis));
}

trp_array *trp_array_reshape(trp_stream *stream, trp_array *x, size_t rank, const int64_t *dims)
{
    return TRP_ARRAY_OP(stream, "Reshape allowzero=1", x, trp_array_ints(stream, rank, dims));
}

trp_array *trp_array_slice(trp_stream *stream, trp_array *x, int64_t axis, int64_t start,
                           int64_t end, int64_t step)
{
    return TRP_ARRAY_OP(stream, "Slice", x, one_int_list(stream, start), one_int_list(stream, end),
                        one_int_list(stream, axis), one_int_list(stream, step));
}

trp_array *trp_array_top_k(trp_stream *stream, trp_array *x, int64_t k, trp_array **out_positions)
{
    trp_array *results[2];
    trp_array_op_multi(stream, "TopK", 2, (trp_array *[]){x, one_int_list(stream, k)}, 2, results);
    if (out_positions)
        *out_positions = results[1];
    return results[0];
}
