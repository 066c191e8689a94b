/* Shape rules for the primitives that are not areas. */
#include "graph/graph.h"

#define SHORTEST_RUN 8

static trp_node *new_launch(trp_graph *graph, trp_primitive primitive, trp_scalar_op combine)
{
    trp_node *node = trp_new_node(graph, TRP_NODE_LAUNCH);
    node->primitive = primitive;
    node->combine = combine;
    return node;
}

static void add_operand(trp_node *node, trp_value x, uint32_t flags)
{
    trp_add_use(node, x, flags);
    node->own_uses++;
}

/* It has `like`'s type, and is stored as that is. */
static trp_value new_result(trp_value like, int rank, const trp_sym *dims, const int *order)
{
    return trp_with_dtype(
        trp_new_tensor(like->graph, TRP_STORAGE_COMPUTED, like->storage->dtype, rank, dims, order),
        like->dtype);
}

/* The weight stored in the graph's 16-bit type, if it is a large constant whose values fit. */
static trp_value narrowed(trp_value weight)
{
    trp_graph *graph = weight->graph;
    const trp_storage *storage = weight->storage;
    if (!graph->weight_type || weight->dtype != TRP_F32 || !storage->weight ||
        storage->weight->size < TRP_LARGE_WEIGHT || trp_is_encoded(storage))
        return weight;
    /* All of the storage, so that every view of it shares the result. */
    trp_value all = trp_view(weight, 1, &storage->count, &TRP_SYM(1), TRP_SYM(0));
    if (!trp_constant_fits(all, graph->weight_type))
        return weight;
    trp_value narrow = trp_stored_as(all, graph->weight_type);
    if (narrow->storage->weight)
        narrow->storage->weight->wide = storage->weight;
    return trp_view(narrow, weight->rank, weight->dims, weight->strides, weight->offset);
}

trp_precision trp_swap_precision(trp_graph *graph, trp_precision precision)
{
    const trp_precision before = graph->precision;
    graph->precision = precision;
    return before;
}

/* Emits a matmul or conv with the epilogue that only stores. */
static trp_value emit_product(trp_graph *graph, trp_node *node, trp_dtype dtype, int rank,
                              const trp_sym *dims, const int *order)
{
    trp_value result =
        trp_new_tensor(graph, TRP_STORAGE_COMPUTED, trp_computed_dtype(dtype), rank, dims, order);
    node->precision = graph->precision;
    node->rank = rank;
    node->dims = result->dims;
    trp_instruction sum = {TRP_OP_RESULT, result->dtype};
    trp_add_store(node, trp_add_instruction(graph->region, node, sum), result, 0);
    trp_emit(&node, 1, &result, 1);
    return trp_with_dtype(result, dtype);
}

static trp_value with_batch(trp_value matrix, int batch_rank, trp_sym *dims)
{
    dims[batch_rank] = matrix->dims[matrix->rank - 2];
    dims[batch_rank + 1] = matrix->dims[matrix->rank - 1];
    return trp_expand(matrix, batch_rank + 2, dims);
}

/* A state's 16-bit keys and values are multiplied as they lie. */
static trp_value unwidened(trp_value x)
{
    return x->storage->equals_rounded ? trp_stored_as(x, x->storage->rounded->dtype) : x;
}

static trp_value multiply_matrices(trp_value a, trp_value b, trp_value zero_point)
{
    trp_graph *graph = a->graph;
    TRP_REQUIRE(graph, trp_sym_equal(a->dims[a->rank - 1], b->dims[b->rank - 2]),
                "cannot multiply matrices of shapes {} and {}", TRP_SHAPE_OF(a), TRP_SHAPE_OF(b));
    trp_sym dims[TRP_MAX_RANK];
    int batch_rank = trp_broadcast_dims(graph, a->rank - 2, a->dims, b->rank - 2, b->dims, dims);
    trp_node *node = new_launch(graph, TRP_PRIM_MATMUL, 0);
    add_operand(node, with_batch(a, batch_rank, dims), 0);
    add_operand(node, with_batch(narrowed(unwidened(b)), batch_rank, dims), 0);
    if (zero_point)
        add_operand(node, zero_point, 0);
    dims[batch_rank] = a->dims[a->rank - 2];
    return emit_product(graph, node, zero_point ? TRP_I32 : a->dtype, batch_rank + 2, dims, NULL);
}

trp_value trp_matmul(trp_value a, trp_value b)
{
    trp_require_same_type(a, b);
    if (!trp_dtype_is_float(a->dtype) && a->dtype != TRP_I32 && a->dtype != TRP_I64) {
        /* Wrapping sums agree in their low bits, whatever the sign. */
        trp_dtype wide = trp_dtype_size(a->dtype) == 8 ? TRP_I64 : TRP_I32;
        return trp_cast(trp_matmul(trp_cast(a, wide), trp_cast(b, wide)), a->dtype);
    }
    return multiply_matrices(a, b, NULL);
}

trp_value trp_byte_matmul(trp_value a, trp_value b, trp_value zero_point)
{
    return multiply_matrices(a, b, zero_point);
}

/* Gives the node its window, and fills in the result's dims. */
static void set_window(trp_node *node, trp_value x, trp_sym channels, const trp_sym_window *window,
                       trp_sym *dims)
{
    dims[0] = x->dims[0];
    dims[1] = channels;
    for (int axis = 0; axis < window->fixed.rank; axis++)
        dims[2 + axis] = window->output_dims[axis];
    node->window = TRP_COPY(x->graph->region, window, 1);
}

bool trp_repeats(trp_value x)
{
    for (int axis = 0; axis < x->rank; axis++)
        if (trp_sym_is(x->strides[axis], 0) && !trp_sym_is(x->dims[axis], 1))
            return true;
    return false;
}

bool trp_is_innermost(trp_value x, int axis)
{
    return trp_sym_is(x->strides[axis], 1) || trp_sym_is(x->dims[axis], 1);
}

trp_value trp_innermost(trp_value x, int axis)
{
    if (trp_is_innermost(x, axis))
        return x;
    int order[TRP_MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        order[i] = i + 1 == x->rank ? axis : i + (i >= axis);
    return trp_copy_in_order(x, order);
}

static trp_value convolve(trp_value x, trp_value weights, trp_value zero_point,
                          const trp_sym_window *window)
{
    static const char message[] = "weights {} do not fit an input {} with {} groups";
    trp_sym groups = TRP_SYM(window->fixed.groups);
    trp_sym fits = TRP_SYM(x->rank == weights->rank && x->rank == 2 + window->fixed.rank);
    if (fits.value) {
        fits = trp_sym_and(trp_sym_equal(x->dims[1], trp_sym_mul(weights->dims[1], groups)),
                           trp_sym_equal(trp_sym_mod(weights->dims[0], groups), TRP_SYM(0)));
        for (int axis = 0; axis < window->fixed.rank; axis++)
            fits = trp_sym_and(
                fits, trp_sym_equal(weights->dims[2 + axis], TRP_SYM(window->fixed.sizes[axis])));
    }
    TRP_REQUIRE(x->graph, fits, message, TRP_SHAPE_OF(weights), TRP_SHAPE_OF(x),
                TRP_NUMBER(groups));

    /* The result is made as the next conv will want it. */
    const trp_device *device = x->graph->device;
    while (device->next && device->table.conv_layout == TRP_ANY_LAYOUT)
        device = device->next;
    int order[2 + TRP_MAX_WINDOW_RANK];
    trp_layout_order(zero_point ? TRP_ANY_LAYOUT : device->table.conv_layout, x->rank, order);
    trp_node *node = new_launch(x->graph, TRP_PRIM_CONV, 0);
    add_operand(node, x, 0);
    add_operand(node, narrowed(weights), 0);
    if (zero_point)
        add_operand(node, zero_point, 0);
    trp_sym dims[2 + TRP_MAX_WINDOW_RANK];
    set_window(node, x, weights->dims[0], window, dims);
    return emit_product(x->graph, node, zero_point ? TRP_I32 : x->dtype, x->rank, dims, order);
}

trp_value trp_conv(trp_value x, trp_value weights, const trp_sym_window *window)
{
    trp_require_same_type(x, weights);
    /* Packed forms are not told apart by how often their leading axes repeat. */
    return convolve(x, trp_repeats(weights) ? trp_make_dense(weights) : weights, NULL, window);
}

trp_value trp_byte_conv(trp_value x, trp_value weights, trp_value zero_point,
                        const trp_sym_window *window)
{
    return convolve(trp_innermost(x, 1), weights, zero_point, window);
}

/* The operands are one input, the results, and any other inputs. Returns the first result. */
static trp_value emit(trp_node *node, trp_value *operands, size_t count, size_t result_count)
{
    for (size_t i = 0; i < count; i++)
        add_operand(node, operands[i], i > 0 && i <= result_count ? TRP_OPERAND_WRITTEN : 0);
    trp_emit(&node, 1, operands + 1, result_count);
    return operands[1];
}

trp_value trp_pool(trp_scalar_op combine, trp_value x, const trp_sym_window *window)
{
    x = trp_widened(x);
    int order[TRP_MAX_RANK];
    trp_axis_order(x, order);
    trp_node *node = new_launch(x->graph, TRP_PRIM_POOL, combine);
    trp_sym dims[2 + TRP_MAX_WINDOW_RANK];
    set_window(node, x, x->dims[1], window, dims);
    return emit(node, (trp_value[]){x, new_result(x, x->rank, dims, order)}, 2, 1);
}

trp_value trp_scan(trp_scalar_op combine, trp_value x)
{
    x = trp_widened(x);
    int order[TRP_MAX_RANK];
    trp_axis_order(x, order);
    trp_value operands[] = {x, new_result(x, x->rank, x->dims, order)};
    return emit(new_launch(x->graph, TRP_PRIM_SCAN, combine), operands, 2, 1);
}

void trp_sort(trp_scalar_op order, trp_value x, trp_sym k, trp_value *out_values,
              trp_value *out_positions)
{
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        dims[axis] = axis + 1 < x->rank ? x->dims[axis] : k;
    trp_sym length = x->dims[x->rank - 1];
    TRP_REQUIRE(x->graph,
                trp_sym_and(trp_sym_less_equal(TRP_SYM(0), k), trp_sym_less_equal(k, length)),
                "cannot take the top {} of {} elements", TRP_NUMBER(k), TRP_NUMBER(length));
    trp_value operands[] = {
        x,
        new_result(x, x->rank, dims, NULL),
        trp_new_tensor(x->graph, TRP_STORAGE_COMPUTED, TRP_I64, x->rank, dims, NULL),
    };
    *out_values = emit(new_launch(x->graph, TRP_PRIM_SORT, order), operands, 3, 2);
    *out_positions = operands[2];
}

trp_value trp_suppress(trp_value boxes, trp_value scores, const trp_value limits[2], trp_sym k)
{
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = 0; axis < scores->rank; axis++)
        dims[axis] = scores->dims[axis];
    dims[scores->rank] = TRP_SYM(4);
    boxes = trp_expand(boxes, scores->rank + 1, dims);
    dims[scores->rank - 1] = k;
    trp_value chosen =
        trp_new_tensor(scores->graph, TRP_STORAGE_COMPUTED, TRP_I64, scores->rank, dims, NULL);
    trp_value operands[] = {scores, chosen, boxes, trp_expand(limits[0], scores->rank - 1, dims),
                            trp_expand(limits[1], scores->rank - 1, dims)};
    return emit(new_launch(scores->graph, TRP_PRIM_SUPPRESS, 0), operands, 5, 1);
}

trp_value trp_trees(trp_scalar_op combine, trp_value x, trp_value records, trp_value values,
                    int64_t targets)
{
    const trp_sym dims[] = {x->dims[0], TRP_SYM(targets)};
    trp_value y = trp_new_tensor(x->graph, TRP_STORAGE_COMPUTED, TRP_F64, 2, dims, NULL);
    trp_value operands[] = {trp_stored_as(x, TRP_F32), y, records, values};
    return emit(new_launch(x->graph, TRP_PRIM_TREES, combine), operands, 4, 1);
}

/* ---- Gather and scatter ---- */

/* The dims that the table's leading axes and the indices broadcast to. Returns their rank. */
static int indexed_dims(trp_value table, const trp_value *indices, size_t count, trp_sym *dims)
{
    int rank =
        trp_broadcast_dims(table->graph, table->rank - (int)count, table->dims, 0, NULL, dims);
    for (size_t i = 0; i < count; i++) {
        if (indices[i]->dtype != TRP_I32 && indices[i]->dtype != TRP_I64)
            trp_raise(table->graph->region, TRP_ERR_TYPE, "indices must be int32 or int64, not %s",
                      trp_dtype_name(indices[i]->dtype));
        rank =
            trp_broadcast_dims(table->graph, rank, dims, indices[i]->rank, indices[i]->dims, dims);
    }
    return rank;
}

static trp_value expand_table(trp_value table, size_t count, int rank, const trp_sym *dims)
{
    int full_rank = rank + (int)count;
    trp_check_rank(table->graph, full_rank);
    trp_sym full[TRP_MAX_RANK];
    for (int axis = 0; axis < full_rank; axis++)
        full[axis] = axis < rank ? dims[axis] : table->dims[axis - full_rank + table->rank];
    return trp_expand(table, full_rank, full);
}

static trp_node *indexed_launch(trp_primitive primitive, trp_scalar_op combine, trp_value table,
                                trp_value y, const trp_value *indices, size_t count)
{
    bool gathers = primitive == TRP_PRIM_GATHER;
    trp_node *node = new_launch(table->graph, primitive, combine);
    add_operand(node, table, gathers ? 0 : TRP_OPERAND_WRITTEN);
    add_operand(node, y, gathers ? TRP_OPERAND_WRITTEN : 0);
    for (size_t i = 0; i < count; i++)
        add_operand(node, trp_expand(indices[i], y->rank, y->dims), 0);
    return node;
}

static trp_sym checked_position(trp_graph *graph, trp_sym index, trp_sym extent)
{
    trp_sym inside = trp_sym_and(trp_sym_less_equal(trp_sym_sub(TRP_SYM(0), extent), index),
                                 trp_sym_less(index, extent));
    TRP_REQUIRE(graph, inside, "index {} is out of range for an axis of size {}", TRP_NUMBER(index),
                TRP_NUMBER(extent));
    return trp_sym_select(trp_sym_less(index, TRP_SYM(0)), trp_sym_add(index, extent), index);
}

/* A view, if a known index takes equal steps along at most one axis of the result; else NULL. */
static trp_value gather_as_view(trp_value table, trp_value index, int rank)
{
    trp_elements known;
    if (!trp_known_elements(index, &known) || known.from_data || !trp_sym_is(known.exact, 1) ||
        known.count == 0)
        return NULL;
    int moving = -1;
    for (int axis = 0; axis < index->rank; axis++)
        if (known.count > 1 && trp_sym_is(index->dims[axis], (int64_t)known.count))
            moving = axis + rank - index->rank;
    if (known.count > 1 && moving < 0)
        return NULL;

    trp_sym extent = table->dims[rank];
    trp_sym first = checked_position(table->graph, known.items[0], extent);
    trp_sym step = TRP_SYM(0);
    for (size_t i = 1; i < known.count; i++) {
        trp_sym distance =
            trp_sym_sub(checked_position(table->graph, known.items[i], extent), first);
        if (i == 1)
            step = distance;
        else if (!trp_sym_same(distance, trp_sym_mul(step, TRP_SYM((int64_t)i))))
            return NULL;
    }
    trp_sym strides[TRP_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        strides[axis] =
            trp_sym_add(table->strides[axis],
                        axis == moving ? trp_sym_mul(step, table->strides[rank]) : TRP_SYM(0));
    return trp_view(table, rank, table->dims, strides,
                    trp_sym_add(table->offset, trp_sym_mul(first, table->strides[rank])));
}

/* Picks from a short list of symbols, as exporters do to reorder a shape. */
static bool gather_elements(trp_value table, trp_value index, trp_elements *out)
{
    trp_elements rows, picks;
    int64_t extent;
    if (!trp_known_elements(table, &rows) || !trp_is_constant(index) ||
        !trp_known_elements(trp_expand(index, table->rank - 1, table->dims), &picks) ||
        !trp_sym_constant(table->dims[table->rank - 1], &extent))
        return false;
    *out = (trp_elements){.count = picks.count, .exact = rows.exact, .from_data = rows.from_data};
    for (size_t i = 0; i < picks.count; i++) {
        int64_t position = checked_position(table->graph, picks.items[i], TRP_SYM(extent)).value;
        out->items[i] = rows.items[(int64_t)i * extent + position];
    }
    return true;
}

/* Makes innermost an axis along which whole runs of the table can be copied, if there is one. */
static void choose_gather_order(trp_value table, const trp_value *indices, size_t count, int *order)
{
    int rank = table->rank - (int)count, run = rank - 1;
    for (int axis = 0; axis < rank; axis++) {
        bool is_run = trp_sym_is(table->strides[axis], 1) &&
                      trp_sym_estimate(table->dims[axis], SHORTEST_RUN) >= SHORTEST_RUN;
        for (size_t i = 0; is_run && i < count; i++) {
            int own = axis + indices[i]->rank - rank;
            is_run = own < 0 || trp_sym_is(indices[i]->dims[own], 1) ||
                     trp_sym_is(indices[i]->strides[own], 0);
        }
        run = is_run ? axis : run;
    }
    for (int i = 0; i < rank; i++)
        order[i] = i + 1 == rank ? run : i + (i >= run);
}

trp_value trp_gather(trp_value table, const trp_value *indices, size_t count)
{
    trp_sym dims[TRP_MAX_RANK];
    int rank = indexed_dims(table, indices, count, dims);
    table = expand_table(table, count, rank, dims);
    const bool may_be_known = count == 1 && !trp_is_encoded(table->storage);
    trp_value result = may_be_known ? gather_as_view(table, indices[0], rank) : NULL;
    trp_elements elements;
    bool followed = !result && may_be_known && gather_elements(table, indices[0], &elements);
    if (followed)
        result = trp_from_elements(table->graph, &elements, table->dtype, rank, dims);
    if (result)
        return result;

    const trp_dtype stored = table->storage->dtype;
    table = narrowed(table);
    int order[TRP_MAX_RANK];
    choose_gather_order(table, indices, count, order);
    result = new_result(table, rank, dims, followed ? NULL : order);
    trp_node *node = indexed_launch(TRP_PRIM_GATHER, 0, table, result, indices, count);
    trp_emit(&node, 1, &result, 1);
    if (followed)
        trp_note_elements(result, &elements);
    return trp_stored_as(result, stored);
}

trp_value trp_scatter(trp_scalar_op combine, trp_value x, trp_selection places, trp_value updates)
{
    trp_require_same_type(x, updates);
    /* A state's value keeps its form, so that the update can be made in place. */
    const trp_past *past = combine == TRP_OP_STORE ? trp_as_past(x) : NULL;
    const size_t copies = past ? past->part_count : 1;
    trp_node **nodes = TRP_NEW_ARRAY(x->graph->region, trp_node *, copies + 1);
    trp_value result;
    if (past) {
        result = trp_copy_past(past, x->dims, nodes);
        updates = trp_stored_as(updates, result->storage->dtype);
    } else {
        if (combine != TRP_OP_STORE || x->storage->dtype != updates->storage->dtype) {
            x = trp_widened(x);
            updates = trp_widened(updates);
        }
        result = new_result(x, x->rank, x->dims, NULL);
        nodes[0] = trp_copy_node(x, result);
    }
    trp_value table = places.view(&places, result);
    trp_sym dims[TRP_MAX_RANK];
    int rank = indexed_dims(table, places.indices, places.count, dims);
    nodes[copies] =
        indexed_launch(TRP_PRIM_SCATTER, combine, expand_table(table, places.count, rank, dims),
                       trp_expand(updates, rank, dims), places.indices, places.count);
    trp_emit(nodes, copies + 1, &result, 1);
    return past ? trp_as_operators_see(result, past->pair, x->dtype) : result;
}
