/* Small integer tensors as symbols, so that arithmetic on shapes needs no kernel.
 *
 * Symbols saturate where tensors wrap, and an input's values should not make a plan depend on them
 * unless a shape does. In both cases the symbols only shadow a real launch, which is dropped later
 * if nothing but shapes used it. */
#include "graph/graph.h"

/* Within this bound, saturation cannot have happened. */
#define SAFE_MAGNITUDE ((int64_t)1 << 62)

static bool is_followed(trp_dtype dtype)
{
    return dtype == TRP_I64 || dtype == TRP_I32 || dtype == TRP_BOOL;
}

int64_t trp_element_position(trp_value x, int64_t index)
{
    int64_t position = trp_sym_estimate(x->offset, 0);
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        int64_t size = trp_sym_estimate(x->dims[axis], 0);
        position += index % size * trp_sym_estimate(x->strides[axis], 0);
        index /= size;
    }
    return position;
}

bool trp_known_elements(trp_value x, trp_elements *out)
{
    const trp_storage *storage = x->storage;
    bool is_constant = storage->weight && trp_weight_has_elements(storage->weight);
    int64_t numbers[TRP_MAX_RANK], count;
    if (!is_followed(x->dtype) || !(is_constant || storage->elements) ||
        !trp_all_constant(x->dims, x->rank, numbers) ||
        !trp_all_constant(x->strides, x->rank, numbers) || !trp_sym_constant(x->offset, numbers) ||
        !trp_sym_constant(trp_sym_product(x->dims, (size_t)x->rank), &count) || count < 0 ||
        count > TRP_MAX_SYMBOLIC_ELEMENTS)
        return false;
    const void *constant = is_constant ? trp_weight_borrow(storage->weight) : NULL;
    if (constant)
        trp_weight_note_peek(storage->weight);
    out->count = (size_t)count;
    out->exact = storage->exact;
    out->from_data = storage->from_data;
    for (int64_t i = 0; i < count; i++) {
        int64_t position = trp_element_position(x, i);
        out->items[i] = constant ? TRP_SYM(trp_get_integer(x->dtype, constant, position))
                                 : storage->elements[position];
    }
    return true;
}

static trp_sym remainder_of(trp_sym a, trp_sym b)
{
    return trp_sym_select(trp_sym_equal(b, TRP_SYM(0)), TRP_SYM(0),
                          trp_sym_sub(a, trp_sym_mul(trp_sym_trunc_div(a, b), b)));
}

static trp_sym differs(trp_sym a, trp_sym b)
{
    return trp_sym_not(trp_sym_equal(a, b));
}

static bool apply(trp_scalar_op op, trp_dtype dtype, trp_sym a, trp_sym b, trp_sym c, trp_sym *out)
{
    static trp_sym (*const binary[TRP_OP_COUNT])(trp_sym, trp_sym) = {
        [TRP_OP_ADD] = trp_sym_add,   [TRP_OP_SUB] = trp_sym_sub,
        [TRP_OP_MUL] = trp_sym_mul,   [TRP_OP_DIV] = trp_sym_trunc_div,
        [TRP_OP_REM] = remainder_of,  [TRP_OP_MAX] = trp_sym_max,
        [TRP_OP_MIN] = trp_sym_min,   [TRP_OP_EQUAL] = trp_sym_equal,
        [TRP_OP_LESS] = trp_sym_less, [TRP_OP_LESS_EQUAL] = trp_sym_less_equal,
        [TRP_OP_AND] = trp_sym_and,   [TRP_OP_OR] = trp_sym_or,
        [TRP_OP_XOR] = differs,
    };
    /* Symbols have no bits to combine, and a sum of conditions is no condition. */
    const bool logical = dtype == TRP_BOOL;
    if (logical ? op == TRP_OP_NEG || op == TRP_OP_ADD || op == TRP_OP_SUB
                : op == TRP_OP_NOT || op == TRP_OP_AND || op == TRP_OP_OR || op == TRP_OP_XOR)
        return false;
    if (binary[op])
        *out = binary[op](a, b);
    else if (op == TRP_OP_STORE || op == TRP_OP_CAST)
        *out = logical ? differs(a, TRP_SYM(0)) : a;
    else if (op == TRP_OP_NEG)
        *out = trp_sym_sub(TRP_SYM(0), a);
    else if (op == TRP_OP_ABS)
        *out = trp_sym_max(a, trp_sym_sub(TRP_SYM(0), a));
    else if (op == TRP_OP_NOT)
        *out = trp_sym_not(a);
    else if (op == TRP_OP_SELECT)
        *out = trp_sym_select(a, b, c);
    else
        return false;
    return true;
}

static bool may_overflow(trp_scalar_op op)
{
    return op == TRP_OP_CAST || op == TRP_OP_NEG || op == TRP_OP_ABS || op == TRP_OP_ADD ||
           op == TRP_OP_SUB || op == TRP_OP_MUL || op == TRP_OP_DIV;
}

/* Adds the condition under which each result is what the wrapping type would hold. */
static void note_overflow(trp_elements *result, trp_scalar_op op, trp_dtype dtype)
{
    if (dtype == TRP_BOOL || !may_overflow(op) || (op == TRP_OP_CAST && dtype == TRP_I64))
        return;
    int64_t bound = dtype == TRP_I32 ? INT32_MAX : SAFE_MAGNITUDE;
    for (size_t i = 0; i < result->count; i++) {
        trp_sym item = result->items[i];
        bool is_size = item.node && !result->from_data && !trp_sym_is_late(item);
        if (is_size && dtype == TRP_I64 && trp_sym_is_modest(item))
            continue;
        trp_sym fits = trp_sym_and(trp_sym_less_equal(TRP_SYM(-bound), item),
                                   trp_sym_less_equal(item, TRP_SYM(bound)));
        result->exact = trp_sym_and(result->exact, fits);
    }
}

bool trp_compute_elements(trp_scalar_op op, trp_dtype dtype, const trp_value *args,
                          trp_elements *out)
{
    if (!is_followed(dtype) || !trp_known_elements(args[0], out))
        return false;
    trp_elements others[2];
    int arity = trp_scalar_op_arity(op);
    for (int i = 1; i < arity; i++) {
        if (!trp_known_elements(args[i], &others[i - 1]))
            return false;
        out->exact = trp_sym_and(out->exact, others[i - 1].exact);
        out->from_data |= others[i - 1].from_data;
    }
    for (size_t i = 0; i < out->count; i++)
        if (!apply(op, dtype, out->items[i], arity > 1 ? others[0].items[i] : TRP_SYM(0),
                   arity > 2 ? others[1].items[i] : TRP_SYM(0), &out->items[i]))
            return false;
    note_overflow(out, op, dtype);
    return !trp_sym_is(out->exact, 0);
}

bool trp_reduce_elements(trp_scalar_op op, trp_value x, trp_elements *out)
{
    static const trp_scalar_op steps[] = {TRP_OP_ADD, TRP_OP_MUL, TRP_OP_MAX, TRP_OP_MIN};
    trp_scalar_op step = steps[op - TRP_OP_REDUCE_SUM];
    if (!trp_known_elements(x, out) || out->count == 0)
        return false;
    size_t count = out->count;
    out->count = 1;
    for (size_t i = 1; i < count; i++) {
        if (!apply(step, x->dtype, out->items[0], out->items[i], TRP_SYM(0), &out->items[0]))
            return false;
        note_overflow(out, step, x->dtype);
    }
    return !trp_sym_is(out->exact, 0);
}

trp_value trp_from_elements(trp_graph *graph, const trp_elements *elements, trp_dtype dtype,
                            int rank, const trp_sym *dims)
{
    if (elements->from_data || !trp_sym_is(elements->exact, 1))
        return NULL;
    int64_t values[TRP_MAX_SYMBOLIC_ELEMENTS], sizes[TRP_MAX_RANK];
    if (trp_all_constant(elements->items, (int)elements->count, values) &&
        trp_all_constant(dims, rank, sizes)) {
        int64_t narrowed[TRP_MAX_SYMBOLIC_ELEMENTS];
        for (size_t i = 0; i < elements->count; i++)
            trp_set_integer(dtype, narrowed, (int64_t)i, values[i]);
        return trp_constant(graph, dtype, rank, sizes, narrowed);
    }
    trp_value x = trp_reshape(trp_from_syms(graph, elements->items, elements->count), rank, dims);
    if (dtype != TRP_I64) {
        x = trp_map_area(TRP_OP_CAST, dtype, &x);
        trp_note_elements(x, elements);
    }
    return x;
}

void trp_note_elements(trp_value x, const trp_elements *elements)
{
    trp_storage *storage = x->storage;
    /* Elements simplified by a branch's facts would be wrong for a storage from outside it. */
    if (storage->elements || storage->weight || storage->block != x->graph->block)
        return;
    trp_sym *items = TRP_NEW_ARRAY(x->graph->region, trp_sym, elements->count);
    for (size_t i = 0; i < elements->count; i++)
        items[trp_element_position(x, (int64_t)i)] = elements->items[i];
    storage->elements = items;
    storage->exact = elements->exact;
    storage->from_data = elements->from_data;
}
