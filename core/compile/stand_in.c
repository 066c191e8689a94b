#include "compile/stand_in.h"

/* The use, with one element along each axis where it repeats. */
static trp_value distinct_part(trp_graph *graph, const trp_use *use)
{
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = 0; axis < use->rank; axis++)
        dims[axis] = trp_sym_is(use->strides[axis], 0) ? TRP_SYM(1) : use->dims[axis];
    struct trp_value_fields tensor = {graph, .dtype = use->storage->dtype, .storage = use->storage};
    return trp_view(&tensor, use->rank, dims, use->strides, use->offset);
}

trp_use trp_stand_in(trp_graph *graph, trp_use use, trp_dtype dtype)
{
    trp_value part = distinct_part(graph, &use);
    int order[TRP_MAX_RANK];
    trp_axis_order(part, order);
    trp_value made =
        trp_new_tensor(graph, TRP_STORAGE_COMPUTED, dtype, use.rank, part->dims, order);
    trp_sym *strides = TRP_COPY(graph->region, made->strides, (size_t)use.rank);
    for (int axis = 0; axis < use.rank; axis++)
        if (trp_sym_is(use.strides[axis], 0))
            strides[axis] = TRP_SYM(0);
    return (trp_use){made->storage, use.rank, use.dims, strides, TRP_SYM(0), use.flags};
}

trp_node *trp_copy_between(trp_graph *graph, const trp_use *from, const trp_use *to)
{
    return trp_copy_node(distinct_part(graph, from), distinct_part(graph, to));
}

bool trp_covers_storage(trp_graph *graph, const trp_use *use)
{
    return trp_sym_same(trp_sym_product(distinct_part(graph, use)->dims, (size_t)use->rank),
                        use->storage->count);
}

/* Floats may always be kept wider. Narrow integers wrap, so they are widened only where there is
 * no program. */
static trp_dtype wider(trp_dtype dtype, const trp_node *node)
{
    if (trp_dtype_is_half(dtype))
        return TRP_F32;
    bool is_narrow = trp_dtype_is_integer(dtype) && trp_dtype_size(dtype) < 4;
    return is_narrow && node->code.count == 0 ? TRP_I32 : dtype;
}

trp_node *trp_with_wide_operands(trp_graph *graph, const trp_node *node)
{
    /* A scatter updates its table in place, and a mere copy or cast would gain nothing. */
    bool computes = node->primitive != TRP_PRIM_AREA, changes = false;
    TRP_EACH (instruction, node->code)
        computes |= instruction->op > TRP_OP_CAST;
    TRP_EACH (use, node->uses)
        changes |= wider(use->storage->dtype, node) != use->storage->dtype;
    if (!computes || !changes || node->primitive == TRP_PRIM_SCATTER)
        return NULL;

    trp_node *wide = trp_clone_launch(graph, node);
    TRP_EACH (instruction, wide->code)
        instruction->dtype = wider(instruction->dtype, node);
    TRP_EACH (use, wide->uses)
        if (wider(use->storage->dtype, node) != use->storage->dtype)
            *use = trp_stand_in(graph, *use, wider(use->storage->dtype, node));
    return wide;
}

trp_use trp_cast_constant(trp_graph *graph, trp_use use, trp_dtype dtype)
{
    trp_use whole = {use.storage, 1, &use.storage->count, &TRP_SYM(1), TRP_SYM(0)};
    use.storage = trp_stored_as(distinct_part(graph, &whole), dtype)->storage;
    return use;
}
