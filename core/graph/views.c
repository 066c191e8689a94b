/* Views and broadcasting: new dims and strides over the same storage. */
#include "graph/graph.h"

#define MAX_LATE_VARIABLES 16

typedef struct axes {
    int rank;
    trp_sym dims[TRP_MAX_RANK + 1], strides[TRP_MAX_RANK + 1];
} axes;

static void add_axis(axes *to, trp_sym size, trp_sym stride)
{
    to->dims[to->rank] = size;
    to->strides[to->rank++] = stride;
}

/* Adds x's axes from `first` up to, but not including, `end`. */
static void keep_axes(axes *to, trp_value x, int first, int end)
{
    for (int axis = first; axis < end; axis++)
        add_axis(to, x->dims[axis], x->strides[axis]);
}

static trp_value view_of(trp_value x, const axes *layout, trp_sym shift)
{
    return trp_view(x, layout->rank, layout->dims, layout->strides, trp_sym_add(x->offset, shift));
}

/* From the innermost out, each new axis takes its share of a run of old axes that are adjacent in
 * memory. */
static bool restride(trp_value x, int rank, const trp_sym *dims, trp_sym *strides)
{
    int old = x->rank;
    trp_sym run = TRP_SYM(1), stride = TRP_SYM(1);
    for (int axis = rank - 1; axis >= 0; axis--) {
        trp_sym rest = run;
        while (!trp_sym_is(dims[axis], 1) && !trp_sym_divides(run, dims[axis], &rest)) {
            if (--old < 0)
                return false;
            if (trp_sym_is(x->dims[old], 1))
                continue;
            if (trp_sym_is(run, 1))
                stride = x->strides[old];
            else if (!trp_sym_same(x->strides[old], trp_sym_mul(stride, run)))
                return false;
            run = trp_sym_mul(run, x->dims[old]);
        }
        strides[axis] = stride;
        stride = trp_sym_mul(stride, dims[axis]);
        run = rest;
    }
    return true;
}

/* A copy of x that can be reshaped, and whose innermost axis in memory is still x's; or NULL. That
 * keeps channels last through an upsampling. */
static trp_value copy_for_reshape(trp_value x, int rank, const trp_sym *dims, trp_sym *strides)
{
    int order[TRP_MAX_RANK];
    trp_axis_order(x, order);
    int inner = x->rank - 1;
    while (inner > 0 &&
           (trp_sym_is(x->strides[order[inner]], 0) || trp_sym_is(x->dims[order[inner]], 1)))
        inner--;
    inner = order[inner];
    if (!trp_sym_is(x->strides[inner], 1) || x->storage->kind == TRP_STORAGE_CONSTANT)
        return NULL;
    for (int axis = 0; axis < x->rank; axis++)
        order[axis] = axis == x->rank - 1 ? inner : axis + (axis >= inner);
    trp_contiguous_strides(x->rank, x->dims, order, strides);
    if (!restride(trp_view(x, x->rank, x->dims, strides, x->offset), rank, dims, strides))
        return NULL;
    return trp_copy_in_order(x, order);
}

trp_value trp_reshape(trp_value x, int rank, const trp_sym *dims)
{
    trp_check_rank(x->graph, rank);
    trp_sym fits = trp_sym_equal(trp_sym_product(x->dims, (size_t)x->rank),
                                 trp_sym_product(dims, (size_t)rank));
    for (int axis = 0; axis < rank; axis++)
        fits = trp_sym_and(fits, trp_sym_less_equal(TRP_SYM(0), dims[axis]));
    TRP_REQUIRE(x->graph, fits, "cannot reshape {} to {}", TRP_SHAPE_OF(x), {dims, rank});

    trp_sym strides[TRP_MAX_RANK];
    trp_value source = trp_is_dense(x) ? NULL
                       : restride(x, rank, dims, strides)
                           ? x
                           : copy_for_reshape(x, rank, dims, strides);
    if (!source) {
        source = trp_make_dense(x);
        trp_contiguous_strides(rank, dims, NULL, strides);
    }
    return trp_view(source, rank, dims, strides, source->offset);
}

trp_value trp_transpose(trp_value x, const int *order)
{
    axes layout = {0};
    for (int axis = 0; axis < x->rank; axis++)
        keep_axes(&layout, x, order[axis], order[axis] + 1);
    return view_of(x, &layout, TRP_SYM(0));
}

trp_value trp_slice(trp_value x, int axis, trp_sym start, trp_sym length, trp_sym step)
{
    axes layout = {0};
    keep_axes(&layout, x, 0, x->rank);
    layout.dims[axis] = length;
    /* A step may be absurdly large when it is never taken. */
    trp_sym taken = trp_sym_select(trp_sym_less(TRP_SYM(1), length), step, TRP_SYM(1));
    int64_t known;
    bool modest = trp_sym_constant(step, &known) && known > INT32_MIN && known < INT32_MAX;
    layout.strides[axis] = trp_sym_mul(x->strides[axis], modest ? step : taken);
    return view_of(x, &layout, trp_sym_mul(start, x->strides[axis]));
}

trp_value trp_insert_axis(trp_value x, int axis)
{
    axes layout = {0};
    keep_axes(&layout, x, 0, axis);
    add_axis(&layout, TRP_SYM(1), TRP_SYM(0));
    keep_axes(&layout, x, axis, x->rank);
    return view_of(x, &layout, TRP_SYM(0));
}

trp_value trp_remove_axis(trp_value x, int axis)
{
    TRP_REQUIRE(x->graph, trp_sym_equal(x->dims[axis], TRP_SYM(1)),
                "axis {} of {} must have size 1", TRP_NUMBER(TRP_SYM(axis)), TRP_SHAPE_OF(x));
    axes layout = {0};
    keep_axes(&layout, x, 0, axis);
    keep_axes(&layout, x, axis + 1, x->rank);
    return view_of(x, &layout, TRP_SYM(0));
}

trp_value trp_diagonal(trp_value x, int first, int second)
{
    TRP_REQUIRE(x->graph, trp_sym_equal(x->dims[first], x->dims[second]),
                "axes {} and {} of {} must have one size", TRP_NUMBER(TRP_SYM(first)),
                TRP_NUMBER(TRP_SYM(second)), TRP_SHAPE_OF(x));
    axes layout = {0};
    keep_axes(&layout, x, 0, second);
    keep_axes(&layout, x, second + 1, x->rank);
    layout.strides[first - (first > second)] = trp_sym_add(x->strides[first], x->strides[second]);
    return view_of(x, &layout, TRP_SYM(0));
}

trp_value trp_windows(trp_value x, int axis, trp_sym count, trp_sym step, trp_sym size,
                      trp_sym dilation)
{
    axes layout = {0};
    keep_axes(&layout, x, 0, axis);
    add_axis(&layout, count, trp_sym_mul(x->strides[axis], step));
    add_axis(&layout, size, trp_sym_mul(x->strides[axis], dilation));
    keep_axes(&layout, x, axis + 1, x->rank);
    return view_of(x, &layout, TRP_SYM(0));
}

static trp_sym is_one(trp_sym size)
{
    return trp_sym_equal(size, TRP_SYM(1));
}

trp_value trp_expand(trp_value x, int rank, const trp_sym *dims)
{
    static const char message[] = "cannot broadcast {} to {}";
    trp_check_rank(x->graph, rank);
    TRP_REQUIRE(x->graph, TRP_SYM(x->rank <= rank), message, TRP_SHAPE_OF(x), {dims, rank});
    axes layout = {0};
    bool unchanged = rank == x->rank;
    for (int axis = 0, old = x->rank - rank; axis < rank; axis++, old++) {
        trp_sym size = old < 0 ? TRP_SYM(1) : x->dims[old];
        trp_sym stride = old < 0 ? TRP_SYM(0) : x->strides[old];
        if (trp_sym_is(size, 1) ? !trp_sym_is(dims[axis], 1)
                                : !trp_assume(x->graph, trp_sym_equal(size, dims[axis]))) {
            trp_sym repeats = trp_sym_and(is_one(size), trp_sym_less_equal(TRP_SYM(0), dims[axis]));
            TRP_REQUIRE(x->graph, trp_sym_or(repeats, trp_sym_equal(size, dims[axis])), message,
                        TRP_SHAPE_OF(x), {dims, rank});
            stride = trp_sym_select(is_one(size), TRP_SYM(0), stride);
            unchanged = false;
        }
        add_axis(&layout, dims[axis], stride);
    }
    return unchanged ? x : view_of(x, &layout, TRP_SYM(0));
}

static void count_variable(void *count, const trp_variable *variable)
{
    *(int *)count += variable->late;
}

/* Each link in a chain of broadcasts would make the size longer, so a long one becomes a variable.
 */
static trp_sym shorten(trp_graph *graph, trp_sym size)
{
    int count = 0;
    trp_sym_each_variable(size, count_variable, &count);
    if (count <= MAX_LATE_VARIABLES)
        return size;
    int64_t least, most;
    trp_sym_range(size, &least, &most);
    trp_binder *name = trp_late_variable(graph, "size", least, most);
    trp_node *assignment = trp_new_node(graph, TRP_NODE_ASSIGN);
    trp_add_assignment(graph, assignment, name, size);
    trp_append(graph, assignment);
    return name->variable;
}

int trp_broadcast_dims(trp_graph *graph, int a_rank, const trp_sym *a, int b_rank, const trp_sym *b,
                       trp_sym out[TRP_MAX_RANK])
{
    int rank = TRP_MAX(a_rank, b_rank);
    trp_check_rank(graph, rank);
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        trp_sym p = axis < rank - a_rank ? TRP_SYM(1) : a[axis - (rank - a_rank)];
        trp_sym q = axis < rank - b_rank ? TRP_SYM(1) : b[axis - (rank - b_rank)];
        if (trp_sym_is(p, 1)) {
            dims[axis] = q;
        } else if (trp_sym_is(q, 1) || trp_assume(graph, trp_sym_equal(p, q))) {
            dims[axis] = p;
        } else {
            TRP_REQUIRE(graph, trp_sym_or(trp_sym_equal(p, q), trp_sym_or(is_one(p), is_one(q))),
                        "shapes {} and {} do not broadcast", {a, a_rank}, {b, b_rank});
            bool late = trp_sym_is_late(p) || trp_sym_is_late(q);
            trp_sym takes_q = late ? is_one(p) : TRP_SYM(trp_decide(graph, is_one(p), false));
            dims[axis] = q.node ? shorten(graph, trp_sym_select(takes_q, q, p)) : q;
        }
    }
    for (int axis = 0; axis < rank; axis++)
        out[axis] = trp_sym_simplify(dims[axis]);
    return rank;
}
