/* Constants and other leaves, and reading small tensors back as numbers. */
#include "graph/graph.h"

#include <string.h>
#include <sys/random.h>

/* Literals up to this size are known by their contents, so that equal ones are shared. */
#define SMALL_LITERAL 512
#define MAX_NUMBERS 65536
#define MAX_ITEMS 65536
#define MAX_PINNED_REALS 64

static trp_value new_constant(trp_graph *graph, trp_dtype dtype, int rank, const int64_t *dims)
{
    trp_check_rank(graph, rank);
    trp_sym sizes[TRP_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = TRP_SYM(dims[axis]);
    return trp_new_tensor(graph, TRP_STORAGE_CONSTANT, dtype, rank, sizes, NULL);
}

static size_t size_of(const trp_storage *constant)
{
    return (size_t)constant->count.value * trp_dtype_size(constant->dtype);
}

/* The store's one weight for these bytes, which has no elements until somebody gives it some. These
 * keys have one part and two; that of a folded result has more. */
static trp_weight *weight_for_bytes(trp_graph *graph, trp_weights *store, const void *bytes,
                                    size_t size)
{
    graph->constant_key.size = 0;
    trp_key_add(graph->region, &graph->constant_key, bytes, size);
    return trp_weights_find(store, &graph->constant_key, size);
}

/* The model's store outlives this plan's, so it knows the plan's constants by their elements. */
const trp_weight *trp_weight_identity(trp_graph *graph, trp_weight *weight,
                                      const trp_weights *store)
{
    if (store != graph->model_weights || weight->store == store)
        return weight;
    return weight_for_bytes(graph, graph->model_weights, trp_weight_borrow(weight), weight->size);
}

static trp_weight *weight_for_literal(trp_graph *graph, const trp_literal *literal, size_t size)
{
    graph->constant_key.size = 0;
    trp_key_add(graph->region, &graph->constant_key, &(uintptr_t){(uintptr_t)literal},
                sizeof(uintptr_t));
    trp_key_add(graph->region, &graph->constant_key, &size, sizeof size);
    return trp_weights_find(graph->model_weights, &graph->constant_key, size);
}

trp_value trp_constant(trp_graph *graph, trp_dtype dtype, int rank, const int64_t *dims,
                       const void *elements)
{
    trp_value x = new_constant(graph, dtype, rank, dims);
    trp_storage *storage = x->storage;
    size_t size = size_of(storage);
    storage->weight = weight_for_bytes(graph, graph->plan_weights, elements, size);
    if (!storage->weight->copy) {
        void *copy = trp_weight_allocate(storage->weight);
        if (size)
            memcpy(copy, elements, size);
    }
    return x;
}

trp_value trp_from_literal(trp_graph *graph, const trp_literal *literal)
{
    if (literal->dtype == TRP_STRING)
        return trp_string_constant(graph, literal->rank, literal->dims, literal->data);
    if (literal->size <= SMALL_LITERAL)
        return trp_constant(graph, literal->dtype, literal->rank, literal->dims, literal->data);
    trp_value x = new_constant(graph, literal->dtype, literal->rank, literal->dims);
    trp_storage *storage = x->storage;
    storage->weight = weight_for_literal(graph, literal, size_of(storage));
    storage->weight->literal = (trp_literal *)literal;
    return x;
}

trp_value trp_real(trp_graph *graph, trp_dtype dtype, double value)
{
    int64_t element;
    trp_set_real(trp_computed_dtype(dtype), &element, 0, value);
    return trp_with_dtype(trp_constant(graph, trp_computed_dtype(dtype), 0, NULL, &element), dtype);
}

trp_value trp_integer(trp_graph *graph, trp_dtype dtype, int64_t value)
{
    int64_t element;
    trp_set_integer(dtype == TRP_STRING ? TRP_I64 : dtype, &element, 0, value);
    return trp_constant(graph, dtype, 0, NULL, &element);
}

trp_value trp_from_syms(trp_graph *graph, const trp_sym *items, size_t count)
{
    int64_t *values = TRP_NEW_ARRAY(graph->region, int64_t, count);
    int64_t length = (int64_t)count;
    if (trp_all_constant(items, (int)count, values))
        return trp_constant(graph, TRP_I64, 1, &length, values);

    trp_value x = trp_new_tensor(graph, TRP_STORAGE_SYMBOLS, TRP_I64, 1, &TRP_SYM(length), NULL);
    trp_sym *elements = TRP_NEW_ARRAY(graph->region, trp_sym, count);
    for (size_t i = 0; i < count; i++)
        elements[i] = trp_sym_simplify(items[i]);
    x->storage->elements = elements;
    return x;
}

trp_value trp_from_sym(trp_graph *graph, trp_sym a)
{
    return trp_remove_axis(trp_from_syms(graph, &a, 1), 0);
}

static trp_random_stream *stream_for(trp_graph *graph, const double *seed)
{
    trp_weights *store = graph->model_weights;
    uint64_t start = seed ? trp_hash(0, seed, sizeof *seed) : 0;
    uint64_t key[] = {(uintptr_t)graph->origin, start};
    void **slot = trp_map_slot(&store->region, &store->streams, key, sizeof key);
    if (*slot)
        return *slot;
    if (!seed && getentropy(&start, sizeof start) != 0)
        trp_raise(graph->region, TRP_ERR_IO, "the system gives no random seed");
    trp_random_stream *stream = TRP_NEW(&store->region, trp_random_stream);
    atomic_init(stream, start);
    return *slot = (void *)stream;
}

trp_value trp_draw(trp_graph *graph, const double *seed)
{
    trp_node *node = trp_new_node(graph, TRP_NODE_DRAW);
    trp_binder *drawn = trp_late_variable(graph, "draw", 0, INT64_MAX);
    node->stream = stream_for(graph, seed);
    TRP_PUSH(graph->region, node->targets, drawn);
    trp_append(graph, node);
    return trp_map_area(TRP_OP_CAST, TRP_U64, (trp_value[]){trp_from_sym(graph, drawn->variable)});
}

trp_value trp_sequence(trp_graph *graph, trp_dtype dtype, const trp_value *items, size_t count)
{
    struct trp_value_fields *sequence = TRP_NEW(graph->region, struct trp_value_fields);
    *sequence = (struct trp_value_fields){graph, TRP_VALUE_SEQUENCE, dtype,
                                          .items = TRP_COPY(graph->region, items, count),
                                          .item_count = count};
    return sequence;
}

trp_value trp_with_stack(trp_value sequence, trp_value stack)
{
    struct trp_value_fields *longer = TRP_COPY(stack->graph->region, sequence, 1);
    longer->dtype = stack->dtype;
    longer->stack = stack;
    return longer;
}

trp_value trp_itemized(trp_value sequence)
{
    trp_graph *graph = sequence->graph;
    trp_value stack = sequence->stack;
    if (!stack)
        return sequence;
    if (trp_sym_is_late(stack->dims[0]))
        trp_raise(graph->region, TRP_ERR_UNSUPPORTED,
                  "cannot do this with a sequence whose length depends on computed data");
    int64_t slices = trp_pin(graph, stack->dims[0]);
    if (slices > MAX_ITEMS)
        trp_raise(graph->region, TRP_ERR_UNSUPPORTED, "a sequence has over %d tensors", MAX_ITEMS);
    size_t count = sequence->item_count + (size_t)slices;
    trp_value *items = TRP_NEW_ARRAY(graph->region, trp_value, count);
    for (size_t i = 0; i < count; i++) {
        int64_t slice = (int64_t)i - (int64_t)sequence->item_count;
        items[i] =
            slice < 0
                ? sequence->items[i]
                : trp_remove_axis(trp_slice(stack, 0, TRP_SYM(slice), TRP_SYM(1), TRP_SYM(1)), 0);
    }
    return trp_sequence(graph, sequence->dtype, items, count);
}

trp_value trp_nothing(trp_graph *graph)
{
    struct trp_value_fields *nothing = TRP_NEW(graph->region, struct trp_value_fields);
    *nothing = (struct trp_value_fields){graph, TRP_VALUE_NOTHING};
    return nothing;
}

bool trp_is_constant(trp_value x)
{
    int64_t numbers[TRP_MAX_RANK];
    return x->kind == TRP_VALUE_TENSOR && x->storage->kind == TRP_STORAGE_CONSTANT &&
           trp_all_constant(x->dims, x->rank, numbers) &&
           trp_all_constant(x->strides, x->rank, numbers) && trp_sym_constant(x->offset, numbers);
}

/* x with every size a constant. */
static trp_value pin_shape(trp_value x, size_t *out_count)
{
    trp_require_numbers(x->graph, x->dtype);
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        dims[axis] = TRP_SYM(trp_pin(x->graph, x->dims[axis]));
    int64_t count = trp_sym_product(dims, (size_t)x->rank).value;
    if (count < 0 || count > MAX_NUMBERS)
        trp_raise(x->graph->region, TRP_ERR_LIMIT,
                  "a list of sizes or axes has shape %s, and the limit is %d elements",
                  trp_sym_list_text(x->graph->region, dims, (size_t)x->rank), MAX_NUMBERS);
    *out_count = (size_t)count;
    if (x->storage->weight && count > 0)
        trp_weight_note_peek(x->storage->weight);
    return trp_view(x, x->rank, dims, x->strides, x->offset);
}

static bool is_early_input(trp_value x)
{
    int64_t numbers[TRP_MAX_RANK];
    return x->storage->kind == TRP_STORAGE_INPUT && !x->graph->reads_inputs_late &&
           !x->storage->on_device && trp_all_constant(x->strides, x->rank, numbers) &&
           trp_sym_constant(x->offset, numbers);
}

/* Variables for the elements of a view of an input, read before the run. NULL for other tensors. */
static const trp_sym *read_early(trp_value x, size_t count, int reads)
{
    if (!is_early_input(x))
        return NULL;
    trp_sym *items = TRP_NEW_ARRAY(x->graph->region, trp_sym, count);
    for (size_t i = 0; i < count; i++) {
        trp_binder source = {.input = x->storage->input, .reads = reads};
        source.index = (int)trp_element_position(x, (int64_t)i);
        const char *name =
            trp_region_printf(x->graph->region, "input%zu[%d]", source.input, source.index);
        items[i] = trp_early_variable(x->graph, source, name)->variable;
    }
    return items;
}

static const trp_sym *read_late(trp_value x, size_t count)
{
    trp_graph *graph = x->graph;
    trp_sym *items = TRP_NEW_ARRAY(graph->region, trp_sym, count);
    trp_node *node = trp_new_node(graph, TRP_NODE_READ);
    trp_add_use(node, trp_make_dense(x), 0);
    bool is_bool = x->dtype == TRP_BOOL;
    for (size_t i = 0; i < count; i++) {
        const char *name = trp_region_printf(graph->region, "n%zu", graph->nodes_built + i);
        trp_binder *binder =
            trp_late_variable(graph, name, is_bool ? 0 : INT64_MIN, is_bool ? 1 : INT64_MAX);
        TRP_PUSH(graph->region, node->targets, binder);
        items[i] = binder->variable;
    }
    trp_append(graph, node);
    return items;
}

trp_syms trp_to_syms(trp_value x)
{
    trp_graph *graph = x->graph;
    if (trp_dtype_is_float(x->dtype))
        trp_raise(graph->region, TRP_ERR_TYPE, "expected integers, not %s",
                  trp_dtype_name(x->dtype));
    size_t count;
    x = pin_shape(x, &count);
    if (trp_is_constant(x) || count == 0) {
        trp_sym *items = TRP_NEW_ARRAY(graph->region, trp_sym, count);
        for (size_t i = 0; i < count; i++)
            items[i] = TRP_SYM(trp_get_integer(x->dtype, trp_weight_borrow(x->storage->weight),
                                               trp_element_position(x, (int64_t)i)));
        return (trp_syms){items, count};
    }
    trp_elements known;
    if (trp_known_elements(x, &known) && trp_assume(graph, known.exact))
        return (trp_syms){TRP_COPY(graph->region, known.items, count), count};
    const trp_sym *items = read_early(x, count, TRP_BIND_INTEGER);
    return (trp_syms){items ? items : read_late(x, count), count};
}

trp_ints trp_to_integers(trp_value x)
{
    const trp_syms syms = trp_to_syms(x);
    int64_t *values = TRP_NEW_ARRAY(x->graph->region, int64_t, syms.count);
    for (size_t i = 0; i < syms.count; i++)
        values[i] = trp_pin(x->graph, syms.items[i]);
    return (trp_ints){values, syms.count};
}

trp_reals trp_constant_elements(trp_value x)
{
    trp_require_numbers(x->graph, x->dtype);
    const size_t count = (size_t)trp_sym_product(x->dims, (size_t)x->rank).value;
    double *values = TRP_NEW_ARRAY(x->graph->region, double, count);
    if (count)
        trp_weight_note_peek(x->storage->weight);
    const trp_dtype held = trp_dtype_is_half(x->dtype) ? x->storage->dtype : x->dtype;
    for (size_t i = 0; i < count; i++)
        values[i] = trp_get_real(held, trp_weight_borrow(x->storage->weight),
                                 trp_element_position(x, (int64_t)i));
    return (trp_reals){values, count};
}

bool trp_has_known_reals(trp_value x)
{
    return trp_is_constant(x) || is_early_input(x);
}

trp_reals trp_to_reals(trp_value x)
{
    trp_graph *graph = x->graph;
    size_t count;
    x = pin_shape(x, &count);
    if (trp_is_constant(x) || count == 0)
        return trp_constant_elements(x);
    double *values = TRP_NEW_ARRAY(graph->region, double, count);
    if (!trp_dtype_is_float(x->dtype)) {
        const int64_t *integers = trp_to_integers(x).items;
        for (size_t i = 0; i < count; i++)
            values[i] = (double)integers[i];
    } else {
        const trp_sym *items =
            count <= MAX_PINNED_REALS ? read_early(x, count, TRP_BIND_REAL_BITS) : NULL;
        if (!items)
            trp_raise(graph->region, TRP_ERR_UNSUPPORTED,
                      "needs a constant or a small input where it has computed %s values",
                      trp_dtype_name(x->dtype));
        for (size_t i = 0; i < count; i++)
            memcpy(&values[i], &(int64_t){trp_pin(graph, items[i])}, sizeof *values);
    }
    return (trp_reals){values, count};
}
