/* Casts, and how 16-bit floats are held.
 *
 * A computed f16 or bf16 value is held in an f32 storage, and is rounded only where it leaves the
 * graph or the model casts to that type. So nothing overflows between operators, and no result
 * depends on which launches merge. A value's dtype is the model's; its storage's is memory's. */
#include "graph/graph.h"

#include <math.h>

trp_value trp_with_dtype(trp_value x, trp_dtype dtype)
{
    if (x->dtype == dtype)
        return x;
    struct trp_value_fields *same = TRP_COPY(x->graph->region, x, 1);
    same->dtype = dtype;
    return same;
}

trp_value trp_as_stored(trp_value x)
{
    return trp_with_dtype(x, x->storage->dtype);
}

trp_value trp_stored_as(trp_value x, trp_dtype stored)
{
    if (x->storage->dtype == stored)
        return x;
    const trp_storage *rounded = x->storage->rounded;
    if (rounded && rounded->dtype == stored) {
        struct trp_value_fields *same = TRP_COPY(x->graph->region, x, 1);
        same->storage = x->storage->rounded;
        return same;
    }
    return trp_with_dtype(trp_elementwise(TRP_OP_CAST, stored, (trp_value[]){trp_as_stored(x)}),
                          x->dtype);
}

trp_value trp_widened(trp_value x)
{
    return trp_dtype_is_half(x->dtype) ? trp_stored_as(x, TRP_F32) : x;
}

trp_value trp_rounded(trp_value x)
{
    return trp_stored_as(x, trp_stored_dtype(x->dtype));
}

trp_value trp_cast(trp_value x, trp_dtype dtype)
{
    if (x->dtype == dtype)
        return x;
    trp_require_numbers(x->graph, x->dtype);
    trp_require_numbers(x->graph, dtype);
    if (trp_dtype_is_narrow(x->dtype))
        return trp_from_narrow(x, dtype);
    if (trp_dtype_is_narrow(dtype))
        return trp_to_narrow(x, dtype, (trp_narrowing){.saturates = true});
    if (x->storage->dtype != dtype && !trp_dtype_is_half(dtype))
        return trp_elementwise(TRP_OP_CAST, dtype, (trp_value[]){trp_as_stored(x)});
    return trp_with_dtype(trp_stored_as(x, trp_computed_dtype(dtype)), dtype);
}

bool trp_is_large_constant(trp_value x)
{
    return trp_is_constant(x) && x->storage->weight && x->storage->weight->size >= TRP_LARGE_WEIGHT;
}

bool trp_constant_fits(trp_value x, trp_dtype half)
{
    const uint32_t axes = (1U << x->rank) - 1;
    const double bound = half == TRP_F16 ? 65504 : 3e38;
    if (x->storage->dtype == TRP_F32)
        return trp_weight_magnitude(x->storage->weight) <= bound;
    trp_value largest = trp_reduce(TRP_OP_REDUCE_MAX, x, axes);
    trp_value smallest = trp_reduce(TRP_OP_REDUCE_MIN, x, axes);
    return trp_is_constant(largest) && trp_is_constant(smallest) &&
           trp_to_reals(largest).items[0] <= bound && trp_to_reals(smallest).items[0] >= -bound;
}

trp_value trp_convert(trp_value x, trp_dtype dtype)
{
    if (x->dtype == dtype)
        return x;
    /* A cast there and back is meant to round, overflow included. So is one that truncates. */
    if (trp_dtype_is_half(x->dtype) && (x->storage->rounded || !trp_dtype_is_float(dtype)))
        x = trp_rounded(x);
    if (!trp_dtype_is_half(dtype) || trp_dtype_is_narrow(x->dtype))
        return trp_cast(x, dtype);
    x = trp_as_stored(x);
    trp_value rounded = trp_with_dtype(trp_stored_as(x, dtype), dtype);
    if (trp_dtype_size(x->dtype) == 1 || (trp_is_large_constant(x) && trp_constant_fits(x, dtype)))
        return rounded;
    /* What is too large or too small stays as it is for the operators that follow, as in ONNX
     * Runtime. */
    trp_value wide = trp_cast(rounded, TRP_F32);
    trp_value is_lost =
        trp_binary(TRP_OP_OR, trp_binary(TRP_OP_EQUAL, wide, trp_real(x->graph, TRP_F32, 0)),
                   trp_binary(TRP_OP_EQUAL, trp_unary(TRP_OP_ABS, wide),
                              trp_real(x->graph, TRP_F32, INFINITY)));
    trp_value kept =
        trp_elementwise(TRP_OP_SELECT, TRP_F32, (trp_value[]){is_lost, trp_cast(x, TRP_F32), wide});
    bool lies_alike = trp_sym_same(kept->storage->count, rounded->storage->count);
    for (int axis = 0; axis < x->rank; axis++)
        lies_alike &= trp_sym_same(kept->strides[axis], rounded->strides[axis]);
    if (!lies_alike)
        return rounded;
    kept->storage->rounded = rounded->storage;
    return trp_with_dtype(kept, dtype);
}
