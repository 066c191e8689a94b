/* Strides: choosing them for new tensors, and asking about them. */
#include "graph/graph.h"

/* Any value above 1 puts symbolic strides in the right order. */
#define TYPICAL_SIZE 8

void trp_check_rank(trp_graph *graph, int rank)
{
    if (rank > TRP_MAX_RANK)
        trp_raise(graph->region, TRP_ERR_LIMIT, "needs rank %d, and the limit is %d", rank,
                  TRP_MAX_RANK);
}

bool trp_all_constant(const trp_sym *items, int count, int64_t *out_values)
{
    for (int i = 0; i < count; i++)
        if (!trp_sym_constant(items[i], &out_values[i]))
            return false;
    return true;
}

void trp_contiguous_strides(int rank, const trp_sym *dims, const int *order, trp_sym *strides)
{
    trp_sym stride = TRP_SYM(1);
    for (int i = rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        strides[axis] = stride;
        stride = trp_sym_mul(stride, dims[axis]);
    }
}

trp_value trp_view(trp_value x, int rank, const trp_sym *dims, const trp_sym *strides,
                   trp_sym offset)
{
    trp_region *region = x->graph->region;
    trp_check_rank(x->graph, rank);
    trp_sym *numbers = TRP_NEW_ARRAY(region, trp_sym, 2 * (size_t)rank);
    for (int axis = 0; axis < rank; axis++) {
        numbers[axis] = trp_sym_simplify(dims[axis]);
        numbers[rank + axis] = trp_sym_simplify(strides[axis]);
    }
    struct trp_value_fields *view = TRP_COPY(region, x, 1);
    view->rank = rank;
    view->dims = numbers;
    view->strides = numbers + rank;
    view->offset = offset;
    return view;
}

trp_value trp_new_tensor(trp_graph *graph, trp_storage_kind kind, trp_dtype dtype, int rank,
                         const trp_sym *dims, const int *order)
{
    trp_check_rank(graph, rank);
    int64_t sizes[TRP_MAX_RANK];
    size_t bytes;
    if (trp_all_constant(dims, rank, sizes) &&
        !trp_contiguous_bytes(dtype, (size_t)rank, sizes, &bytes))
        trp_raise(graph->region, TRP_ERR_LIMIT, "a tensor of shape %s is negative or too large",
                  trp_format_dims((size_t)rank, sizes).text);

    trp_sym strides[TRP_MAX_RANK];
    trp_contiguous_strides(rank, dims, order, strides);
    struct trp_value_fields whole = {
        .graph = graph,
        .dtype = dtype,
        .storage = trp_new_storage(graph, kind, dtype, trp_sym_product(dims, (size_t)rank)),
    };
    return trp_view(&whole, rank, dims, strides, TRP_SYM(0));
}

void trp_layout_order(trp_conv_layout layout, int rank, int *order)
{
    for (int i = 0; i < rank; i++)
        order[i] = i == 0 || layout == TRP_CHANNELS_FIRST ? i : i + 1 < rank ? i + 1 : 1;
}

void trp_axis_order(trp_value x, int *order)
{
    /* Axes along which nothing moves keep their places; the others are sorted into theirs. */
    int places[TRP_MAX_RANK], sorted[TRP_MAX_RANK];
    double spans[TRP_MAX_RANK];
    int count = 0;
    /* Estimates would misplace a size that is known only as a difference. */
    const bool is_row_major = trp_is_dense(x);
    for (int axis = 0; axis < x->rank; axis++) {
        order[axis] = axis;
        if (is_row_major || trp_sym_is(x->dims[axis], 1) || trp_sym_is(x->strides[axis], 0))
            continue;
        spans[axis] = __builtin_fabs((double)trp_sym_estimate(x->strides[axis], TYPICAL_SIZE));
        int at = count;
        for (; at > 0 && spans[sorted[at - 1]] < spans[axis]; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = axis;
        places[count++] = axis;
    }
    for (int i = 0; i < count; i++)
        order[places[i]] = sorted[i];
}

bool trp_is_dense(trp_value x)
{
    trp_sym strides[TRP_MAX_RANK];
    trp_contiguous_strides(x->rank, x->dims, NULL, strides);
    for (int axis = 0; axis < x->rank; axis++)
        if (!trp_sym_is(x->dims[axis], 1) && !trp_sym_same(strides[axis], x->strides[axis]))
            return false;
    return true;
}

bool trp_is_whole(trp_value x)
{
    return trp_sym_is(x->offset, 0) && trp_is_dense(x) &&
           trp_sym_same(x->storage->count, trp_sym_product(x->dims, (size_t)x->rank));
}

bool trp_same_dims(trp_value a, trp_value b)
{
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = trp_sym_same(a->dims[axis], b->dims[axis]);
    return same;
}
