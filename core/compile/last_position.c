/* Computing only the last position of a sequence, where nothing reads the others.
 *
 * One sweep from the end. A launch whose result is read only at the last index of one axis is cut
 * to that index, and its result shrinks. It then reads its own operands only there, so the cut
 * moves back until it meets a tensor that is needed whole, such as the keys. */
#include "compile/passes.h"

/* A dense storage, seen as [outer, length, stride]. */
typedef struct cut {
    trp_sym length, stride;
} cut;

static bool is_outer(trp_sym stride, cut along, trp_sym *out_shrunk)
{
    if (trp_sym_is(stride, 0) ||
        !trp_sym_divides(stride, trp_sym_mul(along.length, along.stride), out_shrunk))
        return false;
    *out_shrunk = trp_sym_mul(*out_shrunk, along.stride);
    return true;
}

static trp_sym last_offset(cut along)
{
    return trp_sym_mul(trp_sym_sub(along.length, TRP_SYM(1)), along.stride);
}

static bool is_at_most(trp_sym a, trp_sym b)
{
    return trp_sym_is(trp_sym_simplify(trp_sym_less_equal(a, b)), 1);
}

static bool stays_in_last(const trp_use *use, cut along)
{
    trp_sym low = trp_sym_sub(use->offset, last_offset(along)), high = low, shrunk;
    for (int axis = 0; axis < use->rank; axis++) {
        const trp_sym stride = use->strides[axis];
        if (trp_sym_is(use->dims[axis], 1) || is_outer(stride, along, &shrunk))
            continue;
        const bool rises = is_at_most(TRP_SYM(0), stride);
        if (!rises && !is_at_most(stride, TRP_SYM(0)))
            return false;
        trp_sym *end = rises ? &high : &low;
        *end = trp_sym_add(*end, trp_sym_mul(trp_sym_sub(use->dims[axis], TRP_SYM(1)), stride));
    }
    return is_at_most(TRP_SYM(0), low) && is_at_most(trp_sym_add(high, TRP_SYM(1)), along.stride);
}

static bool is_read_only_at_last(const trp_storage *storage, cut along)
{
    TRP_EACH (reader, storage->readers) {
        if ((*reader)->kind != TRP_NODE_LAUNCH || (*reader)->primitive == TRP_PRIM_CUSTOM)
            return false;
        TRP_EACH (use, (*reader)->uses)
            if (use->storage == storage && !stays_in_last(use, along))
                return false;
    }
    return true;
}

static const trp_sym *with_one_at(trp_region *region, const trp_sym *dims, int rank, int axis)
{
    trp_sym *copy = TRP_COPY(region, dims, (size_t)rank);
    copy[axis] = TRP_SYM(1);
    return copy;
}

static void cut_launch(trp_region *region, trp_node *node, int axis)
{
    const trp_sym length = node->dims[axis];
    node->dims = with_one_at(region, node->dims, node->rank, axis);
    for (size_t i = 0; i < node->uses.count; i++) {
        trp_use *use = &node->uses.items[i];
        /* A matmul's second operand has no axis for rows, and its zero point has none at all. */
        if (use->rank == 0 || (i == 1 && node->own_uses > 0 && axis == node->rank - 2))
            continue;
        use->dims = with_one_at(region, use->dims, use->rank, axis);
        use->offset = trp_sym_add(use->offset, last_offset((cut){length, use->strides[axis]}));
    }
}

static void shrink_uses(trp_region *region, trp_node *node, const trp_storage *storage, cut along)
{
    TRP_EACH (use, node->uses) {
        if (use->storage != storage)
            continue;
        trp_sym *strides = TRP_COPY(region, use->strides, (size_t)use->rank), shrunk;
        for (int axis = 0; axis < use->rank; axis++)
            if (is_outer(strides[axis], along, &shrunk))
                strides[axis] = shrunk;
        use->strides = strides;
        use->offset = trp_sym_sub(use->offset, last_offset(along));
    }
}

/* Before fusion, a launch stores only its last use. */
static void try_cut(trp_region *region, trp_node *node, trp_sym length)
{
    const trp_use *store = &node->uses.items[node->uses.count - 1];
    trp_storage *storage = store->storage;
    trp_sym count;
    if (storage->kind != TRP_STORAGE_COMPUTED || storage->writers.count != 1 ||
        storage->destination || storage->pair || !trp_sym_divides(storage->count, length, &count))
        return;
    const int end = node->rank - (node->primitive == TRP_PRIM_MATMUL ? 1 : node->row_rank);
    for (int axis = 0; axis < end; axis++) {
        const cut along = {length, store->strides[axis]};
        if (!trp_sym_same(node->dims[axis], length) || trp_counts_along(node, axis) ||
            !is_read_only_at_last(storage, along))
            continue;
        cut_launch(region, node, axis);
        shrink_uses(region, node, storage, along);
        TRP_EACH (reader, storage->readers)
            shrink_uses(region, *reader, storage, along);
        storage->count = count;
        return;
    }
}

void trp_cut_to_last_position(trp_graph *graph, trp_sym length)
{
    for (size_t i = graph->root->nodes.count; !trp_sym_is(length, 1) && i-- > 0;) {
        trp_node *node = graph->root->nodes.items[i];
        if (trp_is_launch_of(node, TRP_PRIM_AREA) || trp_is_launch_of(node, TRP_PRIM_MATMUL))
            try_cut(graph->region, node, length);
    }
}
