/* Elementwise operations, reductions and copies: each starts as an area of its own. */
#include "graph/graph.h"

int32_t trp_add_instruction(trp_region *region, trp_node *node, trp_instruction instruction)
{
    TRP_PUSH(region, node->code, instruction);
    return (int32_t)node->code.count - 1;
}

static trp_node *new_area(trp_value space, int row_rank)
{
    trp_node *node = trp_new_node(space->graph, TRP_NODE_LAUNCH);
    node->primitive = TRP_PRIM_AREA;
    node->rank = space->rank;
    node->row_rank = row_rank;
    node->dims = space->dims;
    return node;
}

static bool repeats_along(trp_value x, int axis)
{
    return trp_sym_is(x->strides[axis], 0) || trp_sym_is(x->dims[axis], 1);
}

/* The one element of a constant that is the same everywhere, or NULL. */
static const char *uniform_element(trp_value x)
{
    int64_t offset;
    trp_weight *weight = x->storage->weight;
    if (!weight || !trp_weight_has_elements(weight) || !trp_sym_constant(x->offset, &offset) ||
        offset < 0 || offset >= x->storage->count.value)
        return NULL;
    for (int axis = 0; axis < x->rank; axis++)
        if (!repeats_along(x, axis))
            return NULL;
    const char *elements = trp_weight_borrow(weight);
    trp_weight_note_peek(weight);
    return elements + offset * (int64_t)trp_dtype_size(x->storage->dtype);
}

/* The one axis along which a folded iota counts up from 0, or -1. */
static int counting_axis(trp_value x)
{
    int counting = -1;
    if (!x->storage->is_iota || !x->storage->weight || !trp_sym_is(x->offset, 0))
        return -1;
    for (int axis = 0; axis < x->rank; axis++) {
        if (repeats_along(x, axis))
            continue;
        if (counting >= 0 || !trp_sym_is(x->strides[axis], 1))
            return -1;
        counting = axis;
    }
    return counting;
}

static int32_t add_load(trp_node *node, trp_value x)
{
    x = trp_as_stored(x);
    trp_instruction load = {TRP_OP_CONSTANT, x->dtype};
    const char *element = uniform_element(x);
    if (!element && counting_axis(x) >= 0) {
        load.op = TRP_OP_INDEX;
        load.index = counting_axis(x);
    } else if (!element) {
        load.op = TRP_OP_LOAD;
        load.index = (int32_t)node->uses.count;
        trp_add_use(node, x, 0);
    } else if (trp_dtype_is_float(x->dtype)) {
        load.real = trp_get_real(x->dtype, element, 0);
    } else {
        load.integer = trp_get_integer(x->dtype, element, 0);
    }
    return trp_add_instruction(x->graph->region, node, load);
}

void trp_add_store(trp_node *node, int32_t instruction, trp_value to, uint32_t flags)
{
    trp_instruction store = {
        TRP_OP_STORE, to->storage->dtype, {instruction}, (int32_t)node->uses.count};
    trp_add_instruction(to->graph->region, node, store);
    trp_add_use(node, to, flags | TRP_OPERAND_WRITTEN);
}

trp_node *trp_copy_node(trp_value from, trp_value to)
{
    trp_node *node = new_area(to, 0);
    int32_t value = add_load(node, from);
    if (from->storage->dtype != to->storage->dtype)
        value = trp_add_instruction(to->graph->region, node,
                                    (trp_instruction){TRP_OP_CAST, to->storage->dtype, {value}});
    trp_add_store(node, value, to, 0);
    return node;
}

trp_value trp_copy_in_order(trp_value x, const int *order)
{
    trp_value copy =
        trp_new_tensor(x->graph, TRP_STORAGE_COMPUTED, x->storage->dtype, x->rank, x->dims, order);
    trp_emit((trp_node *[]){trp_copy_node(x, copy)}, 1, &copy, 1);
    trp_elements elements;
    if (trp_known_elements(x, &elements))
        trp_note_elements(copy, &elements);
    return trp_with_dtype(copy, x->dtype);
}

trp_value trp_make_dense(trp_value x)
{
    return trp_is_dense(x) ? x : trp_copy_in_order(x, NULL);
}

/* The operand whose layout a result should follow: the fullest, and data rather than a weight. */
static trp_value layout_model(const trp_value *args, size_t count)
{
    trp_value best = args[0];
    int best_score = -1;
    for (size_t i = 0; i < count; i++) {
        int score = args[i]->storage->kind != TRP_STORAGE_CONSTANT;
        for (int axis = 0; axis < args[i]->rank; axis++)
            score += repeats_along(args[i], axis) ? 0 : 2;
        if (score > best_score) {
            best = args[i];
            best_score = score;
        }
    }
    return best;
}

static trp_value new_like(trp_value model, trp_dtype dtype, const trp_sym *dims)
{
    int order[TRP_MAX_RANK];
    trp_axis_order(model, order);
    return trp_new_tensor(model->graph, TRP_STORAGE_COMPUTED, dtype, model->rank, dims, order);
}

trp_value trp_map_area(trp_scalar_op op, trp_dtype dtype, const trp_value *args)
{
    trp_region *region = args[0]->graph->region;
    size_t arity = (size_t)trp_scalar_op_arity(op);
    trp_value result = new_like(layout_model(args, arity), dtype, args[0]->dims);
    trp_node *node = new_area(result, 0);
    trp_instruction instruction = {op, result->storage->dtype};
    for (size_t i = 0; i < arity; i++)
        instruction.args[i] = add_load(node, args[i]);
    trp_add_store(node, trp_add_instruction(region, node, instruction), result, 0);
    trp_emit(&node, 1, &result, 1);
    return result;
}

/* Computes once along the axes over which every argument only repeats. */
static void drop_repeats(trp_value *args, int arity)
{
    for (int axis = 0; axis < args[0]->rank; axis++) {
        bool repeats = !trp_sym_is(args[0]->dims[axis], 1);
        for (int i = 0; i < arity; i++)
            repeats &=
                trp_sym_is(args[i]->strides[axis], 0) && !trp_sym_is(args[i]->storage->count, 0);
        for (int i = 0; repeats && i < arity; i++)
            args[i] = trp_slice(args[i], axis, TRP_SYM(0), TRP_SYM(1), TRP_SYM(1));
    }
}

trp_value trp_elementwise(trp_scalar_op op, trp_dtype dtype, trp_value *args)
{
    trp_graph *graph = args[0]->graph;
    int arity = trp_scalar_op_arity(op);
    trp_sym dims[TRP_MAX_RANK];
    int rank = 0;
    for (int i = 0; i < arity; i++)
        rank = trp_broadcast_dims(graph, rank, dims, args[i]->rank, args[i]->dims, dims);
    for (int i = 0; i < arity; i++)
        args[i] = trp_expand(args[i], rank, dims);
    drop_repeats(args, arity);

    trp_elements elements;
    bool followed = trp_compute_elements(op, dtype, args, &elements);
    trp_value result =
        followed ? trp_from_elements(graph, &elements, dtype, rank, args[0]->dims) : NULL;
    if (!result) {
        result = trp_map_area(op, dtype, args);
        if (followed)
            trp_note_elements(result, &elements);
    }
    return trp_expand(result, rank, dims);
}

/* As trp_elementwise, but 16-bit floats are computed and stored as f32, unless they make a weight.
 */
static trp_value map(trp_scalar_op op, trp_dtype dtype, trp_value *args)
{
    for (int i = 0; i < trp_scalar_op_arity(op); i++)
        args[i] = trp_widened(args[i]);
    trp_value result = trp_with_dtype(trp_elementwise(op, trp_computed_dtype(dtype), args), dtype);
    bool is_weight = trp_dtype_is_half(dtype) && trp_is_large_constant(result) &&
                     trp_constant_fits(result, dtype);
    return is_weight ? trp_rounded(result) : result;
}

static void require_type(bool allowed, trp_value x)
{
    if (!allowed || trp_dtype_is_narrow(x->dtype))
        trp_raise(x->graph->region, TRP_ERR_TYPE, "is not defined for %s",
                  trp_dtype_name(x->dtype));
}

void trp_require_same_type(trp_value a, trp_value b)
{
    if (a->dtype != b->dtype)
        trp_raise(a->graph->region, TRP_ERR_TYPE, "operands must have one type, not %s and %s",
                  trp_dtype_name(a->dtype), trp_dtype_name(b->dtype));
}

static bool is_bitwise(trp_scalar_op op)
{
    return op == TRP_OP_NOT || op == TRP_OP_AND || op == TRP_OP_OR || op == TRP_OP_XOR ||
           op == TRP_OP_SHIFT_LEFT || op == TRP_OP_SHIFT_RIGHT;
}

trp_value trp_unary(trp_scalar_op op, trp_value x)
{
    bool takes_integers = is_bitwise(op) || op == TRP_OP_NEG || op == TRP_OP_ABS;
    require_type(trp_dtype_is_float(x->dtype) ? !is_bitwise(op) : takes_integers, x);
    return map(op, x->dtype, &x);
}

static bool is_real(trp_value x, double value)
{
    const char *element = trp_dtype_is_float(x->dtype) ? uniform_element(x) : NULL;
    return element && trp_get_real(x->storage->dtype, element, 0) == value;
}

trp_value trp_binary(trp_scalar_op op, trp_value a, trp_value b)
{
    trp_require_same_type(a, b);
    require_type(!is_bitwise(op) || !trp_dtype_is_float(a->dtype), a);
    /* Written-out norms and activations spell their products as powers. */
    if (op == TRP_OP_POW && b->rank == 0 && (is_real(b, 2) || is_real(b, 3))) {
        trp_value square = trp_binary(TRP_OP_MUL, a, a);
        return is_real(b, 2) ? square : trp_binary(TRP_OP_MUL, square, a);
    }
    if ((op == TRP_OP_MUL || op == TRP_OP_DIV) && b->rank == 0 && is_real(b, 1))
        return a;
    return map(op, trp_scalar_op_compares(op) ? TRP_BOOL : a->dtype, (trp_value[]){a, b});
}

trp_value trp_select(trp_value condition, trp_value yes, trp_value no)
{
    require_type(condition->dtype == TRP_BOOL, condition);
    trp_require_same_type(yes, no);
    if (condition->rank == 0 && no->rank == 0 && uniform_element(condition) &&
        *uniform_element(condition))
        return yes;
    return map(TRP_OP_SELECT, yes->dtype, (trp_value[]){condition, yes, no});
}

trp_value trp_band(trp_value x, trp_value first, trp_value last, trp_value outside)
{
    if (!first && !last)
        return x;
    trp_region *region = x->graph->region;
    const trp_dtype dtype = trp_computed_dtype(x->dtype);
    trp_value result = new_like(x, dtype, x->dims);
    trp_node *node = new_area(result, 0);
    int32_t kept = add_load(node, trp_widened(x));
    const int32_t filler = add_load(node, trp_expand(trp_widened(outside), x->rank, x->dims));
    const int32_t position = trp_add_instruction(
        region, node, (trp_instruction){TRP_OP_INDEX, TRP_I64, .index = x->rank - 1});
    for (int is_last = 0; is_last < 2; is_last++) {
        trp_value bound = is_last ? last : first;
        if (!bound)
            continue;
        trp_instruction inside = {TRP_OP_LESS_EQUAL, TRP_BOOL};
        inside.args[is_last] = add_load(node, trp_expand(bound, x->rank, x->dims));
        inside.args[!is_last] = position;
        const int32_t condition = trp_add_instruction(region, node, inside);
        kept = trp_add_instruction(
            region, node, (trp_instruction){TRP_OP_SELECT, dtype, {condition, kept, filler}});
    }
    trp_add_store(node, kept, result, 0);
    trp_emit(&node, 1, &result, 1);
    return trp_with_dtype(result, x->dtype);
}

trp_value trp_iota(trp_graph *graph, trp_sym length)
{
    trp_value result = trp_new_tensor(graph, TRP_STORAGE_COMPUTED, TRP_I64, 1, &length, NULL);
    trp_node *node = new_area(result, 0);
    trp_instruction index = {TRP_OP_INDEX, TRP_I64};
    trp_add_store(node, trp_add_instruction(graph->region, node, index), result, 0);
    trp_emit(&node, 1, &result, 1);
    result->storage->is_iota = true;
    return result;
}

trp_value trp_reduce(trp_scalar_op op, trp_value x, uint32_t axes)
{
    trp_sym dims[TRP_MAX_RANK];
    int order[TRP_MAX_RANK], row[TRP_MAX_RANK];
    int kept = 0, row_rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        bool reduced = axes >> axis & 1 && !trp_sym_is(x->dims[axis], 1);
        dims[axis] = reduced ? TRP_SYM(1) : x->dims[axis];
        if (reduced)
            row[row_rank++] = axis;
        else
            order[kept++] = axis;
    }
    if (row_rank == 0)
        return x;
    if (trp_dtype_is_half(x->dtype))
        return trp_cast(trp_reduce(op, trp_cast(x, TRP_F32), axes), x->dtype);
    for (int i = 0; i < row_rank; i++)
        order[kept + i] = row[i];

    trp_elements elements;
    bool followed = trp_sym_is(trp_sym_product(dims, (size_t)x->rank), 1) &&
                    trp_reduce_elements(op, x, &elements);
    trp_value result =
        followed ? trp_from_elements(x->graph, &elements, x->dtype, x->rank, dims) : NULL;
    if (result)
        return result;

    result = new_like(x, x->dtype, dims);
    trp_value rows = trp_transpose(x, order);
    trp_node *node = new_area(rows, row_rank);
    trp_instruction reduce = {op, x->dtype, {add_load(node, rows)}};
    trp_add_store(node, trp_add_instruction(x->graph->region, node, reduce),
                  trp_transpose(trp_expand(result, x->rank, x->dims), order), TRP_OPERAND_PER_ROW);
    trp_emit(&node, 1, &result, 1);
    if (followed)
        trp_note_elements(result, &elements);
    return result;
}

static bool concat_elements(const trp_value *parts, size_t count, int axis, const trp_sym *dims,
                            trp_elements *out)
{
    int64_t total, outer;
    if (!trp_sym_constant(trp_sym_product(dims, (size_t)parts[0]->rank), &total) || total == 0 ||
        total > TRP_MAX_SYMBOLIC_ELEMENTS ||
        !trp_sym_constant(trp_sym_product(dims, (size_t)axis), &outer))
        return false;
    *out = (trp_elements){.count = (size_t)total, .exact = TRP_SYM(1)};
    size_t start = 0;
    for (size_t i = 0; i < count; i++) {
        trp_elements part;
        if (!trp_known_elements(parts[i], &part))
            return false;
        size_t run = part.count / (size_t)outer;
        for (size_t j = 0; j < part.count; j++)
            out->items[j / run * (size_t)(total / outer) + start + j % run] = part.items[j];
        start += run;
        out->exact = trp_sym_and(out->exact, part.exact);
        out->from_data |= part.from_data;
    }
    return true;
}

trp_value trp_concat(const trp_value *parts, size_t count, int axis)
{
    static const char message[] = "cannot join {} and {} along axis {}";
    trp_value first = parts[0];
    trp_graph *graph = first->graph;
    trp_value *filled = TRP_NEW_ARRAY(graph->region, trp_value, count);
    size_t filled_count = 0;
    trp_sym dims[TRP_MAX_RANK];
    for (int i = 0; i < first->rank; i++)
        dims[i] = i == axis ? TRP_SYM(0) : first->dims[i];
    for (size_t i = 0; i < count; i++) {
        trp_require_same_type(first, parts[i]);
        for (int j = 0; j < first->rank; j++) {
            trp_sym fits = parts[i]->rank != first->rank ? TRP_SYM(0)
                           : j == axis                   ? TRP_SYM(1)
                                       : trp_sym_equal(dims[j], parts[i]->dims[j]);
            TRP_REQUIRE(graph, fits, message, TRP_SHAPE_OF(first), TRP_SHAPE_OF(parts[i]),
                        TRP_NUMBER(TRP_SYM(axis)));
        }
        dims[axis] = trp_sym_add(dims[axis], parts[i]->dims[axis]);
        if (!trp_sym_is(parts[i]->dims[axis], 0))
            filled[filled_count++] = parts[i];
    }
    if (filled_count <= 1)
        return filled_count ? filled[0] : first;

    trp_elements elements;
    bool followed = concat_elements(filled, filled_count, axis, dims, &elements);
    trp_value result = followed
                           ? trp_from_elements(graph, &elements, first->dtype, first->rank, dims)
                           : trp_extend_past(filled, filled_count, axis, dims);
    if (result)
        return result;

    trp_dtype stored = first->dtype;
    for (size_t i = 0; i < filled_count; i++)
        if (filled[i]->storage->dtype != first->dtype)
            stored = filled[i]->storage->dtype;
    result =
        trp_with_dtype(new_like(layout_model(filled, filled_count), stored, dims), first->dtype);
    trp_node **copies = TRP_NEW_ARRAY(graph->region, trp_node *, filled_count);
    trp_sym start = TRP_SYM(0);
    for (size_t i = 0; i < filled_count; i++) {
        trp_sym length = filled[i]->dims[axis];
        copies[i] = trp_copy_node(filled[i], trp_slice(result, axis, start, length, TRP_SYM(1)));
        start = trp_sym_add(start, length);
    }
    trp_emit(copies, filled_count, &result, 1);
    if (followed)
        trp_note_elements(result, &elements);
    return result;
}
