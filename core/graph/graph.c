/* The parts of a graph: blocks, nodes, storages and variables. */
#include "graph/graph.h"

#include "tensor/tensor.h"

#include "backend/device.h"

#include <string.h>

/* Bodies may be built several times over, so the source's own limit does not bound the work. */
#define MAX_NODES_BUILT (4 * (size_t)TRP_MAX_NODES)

trp_region *trp_graph_region(trp_graph *graph)
{
    return graph->region;
}

static const trp_device *main_device(const trp_graph *graph)
{
    const trp_device *device = trp_first_with_kernels(graph->device);
    return device ? device : graph->cpu;
}

bool trp_runs_on_cpu(const trp_graph *graph)
{
    return main_device(graph) == graph->cpu;
}

bool trp_device_takes_encodings(const trp_graph *graph)
{
    return main_device(graph)->table.takes_encodings;
}

bool trp_device_takes_bytes(const trp_graph *graph, trp_primitive product)
{
    const trp_device *device = main_device(graph);
    if (device == graph->cpu)
        return true;
    /* [1, 64, 64] by 64 columns, or by 64 filters with a window of 1. */
    static const int64_t dims[] = {1, 64, 64}, filters[] = {64, 64, 1};
    static const int64_t by_rows[] = {0, 64, 1}, by_channels[] = {0, 1, 64};
    static const int64_t by_filters[] = {64, 1, 1};
    static const trp_instruction code[] = {{TRP_OP_RESULT, TRP_I32},
                                           {TRP_OP_STORE, TRP_I32, .index = 3}};
    const bool is_conv = product == TRP_PRIM_CONV;
    const trp_operand operands[] = {
        {TRP_U8, 3, dims, is_conv ? by_channels : by_rows},
        {TRP_I8, 3, is_conv ? filters : dims, is_conv ? by_filters : by_rows, TRP_OPERAND_CONSTANT,
         1},
        {TRP_U8, 0, dims, by_rows, .tensor = 2},
        {TRP_I32, 3, dims, is_conv ? by_channels : by_rows, TRP_OPERAND_WRITTEN, 3},
    };
    trp_launch launch = {product, "bytes", operands, 4, {code, 2, 3, 0, dims}};
    if (is_conv)
        launch.window = (trp_window){1, 1, {1}, {1}, {1}};
    return trp_device_takes(device, &launch);
}

const trp_op_node *trp_graph_set_origin(trp_graph *graph, const trp_op_node *node)
{
    const trp_op_node *previous = graph->origin;
    graph->origin = node;
    return previous;
}

void trp_graph_begin(trp_graph *graph)
{
    graph->symbols = trp_symbols_create(graph->region);
    graph->root = graph->block = TRP_NEW(graph->region, trp_block);
    graph->root->open = true;
    trp_symbols_enter(graph->symbols);
}

/* What was folded at an assumed size, a variant must fold again from the original weights. */
static void note_assumed_size(void *context, const trp_variable *variable)
{
    trp_graph *graph = context;
    const trp_binder *binder = variable->origin;
    graph->skipped_code |= trp_sym_constant(binder->variable, &(int64_t){0});
}

void trp_graph_end(trp_graph *graph)
{
    trp_symbols_leave(graph->symbols);
    TRP_EACH (guard, graph->guards)
        trp_sym_learn(guard->holds);
    TRP_EACH (guard, graph->guards)
        if (guard->failure == TRP_OK)
            trp_sym_each_variable(guard->holds, note_assumed_size, graph);
    graph->origin = NULL;
}

trp_block *trp_new_block(trp_graph *graph, trp_node *owner)
{
    trp_block *block = TRP_NEW(graph->region, trp_block);
    *block = (trp_block){.parent = graph->block, .owner = owner, .depth = graph->block->depth + 1};
    TRP_PUSH(graph->region, owner->blocks, block);
    return block;
}

trp_node *trp_new_node(trp_graph *graph, trp_node_kind kind)
{
    if (++graph->nodes_built > MAX_NODES_BUILT)
        trp_raise(graph->region, TRP_ERR_LIMIT, "the model lowers to more than %zu primitives",
                  MAX_NODES_BUILT);
    trp_node *node = TRP_NEW(graph->region, trp_node);
    node->kind = kind;
    if (graph->origin)
        TRP_PUSH(graph->region, node->origins, graph->origin);
    return node;
}

trp_node *trp_clone_launch(trp_graph *graph, const trp_node *node)
{
    trp_node *clone = TRP_COPY(graph->region, node, 1);
    clone->uses.items =
        TRP_COPY(graph->region, node->uses.items, clone->uses.capacity = node->uses.count);
    clone->code.items =
        TRP_COPY(graph->region, node->code.items, clone->code.capacity = node->code.count);
    return clone;
}

void trp_append(trp_graph *graph, trp_node *node)
{
    TRP_PUSH(graph->region, graph->block->nodes, node);
}

void trp_add_use(trp_node *node, trp_value x, uint32_t flags)
{
    TRP_PUSH(x->graph->region, node->uses,
             (trp_use){x->storage, x->rank, x->dims, x->strides, x->offset, flags});
}

trp_storage *trp_new_storage(trp_graph *graph, trp_storage_kind kind, trp_dtype dtype,
                             trp_sym count)
{
    trp_storage *storage = TRP_NEW(graph->region, trp_storage);
    *storage = (trp_storage){
        .kind = kind,
        .dtype = trp_stored_dtype(dtype),
        .id = (uint32_t)graph->storages.count,
        .count = count,
        .block = kind == TRP_STORAGE_CONSTANT ? graph->root : graph->block,
        .exact = TRP_SYM(1),
        .place = -1,
    };
    TRP_PUSH(graph->region, graph->storages, storage);
    return storage;
}

trp_binder *trp_late_variable(trp_graph *graph, const char *name, int64_t min, int64_t max)
{
    trp_binder *binder = TRP_NEW(graph->region, trp_binder);
    trp_variable variable = {.name = name, .min = min, .max = max, .late = true, .origin = binder};
    binder->variable = trp_sym_variable(graph->symbols, &variable);
    return binder;
}

trp_binder *trp_early_variable(trp_graph *graph, trp_binder source, const char *name)
{
    trp_binder *binder = TRP_COPY(graph->region, &source, 1);
    bool is_size = source.reads == TRP_BIND_DIM;
    trp_variable variable = {
        .name = name,
        .min = is_size ? 0 : INT64_MIN,
        .max = is_size ? TRP_MAX_TENSOR_BYTES : INT64_MAX,
        .hinted = graph->example != NULL,
        .hint = graph->example
                    ? trp_read_binder(binder, trp_input_tensor(graph->example, source.input))
                    : 0,
        .origin = binder,
        .tensor = is_size ? source.input + 1 : 0,
    };
    binder->variable = trp_sym_variable(graph->symbols, &variable);
    TRP_PUSH(graph->region, graph->early_variables, binder);
    return binder;
}

int64_t trp_read_binder(const trp_binder *binder, const trp_tensor *input)
{
    if (binder->reads == TRP_BIND_DIM)
        return trp_tensor_dims(input)[binder->index];
    if (binder->reads == TRP_BIND_HAS_GIVEN_LENGTH)
        return input->has_given_length;
    /* A size that the plan assumes is checked only after every variable is read. */
    if ((size_t)binder->index >= trp_tensor_count(input))
        return 0;
    if (binder->reads == TRP_BIND_COMMON) {
        /* All are alike if the elements equal themselves moved along by one. */
        const char *bytes = trp_tensor_data(input);
        const size_t size = trp_dtype_size(trp_tensor_dtype(input));
        if (memcmp(bytes, bytes + size, (trp_tensor_count(input) - 1) * size) != 0)
            return INT32_MIN;
    }
    if (binder->reads != TRP_BIND_REAL_BITS)
        return trp_get_integer(trp_tensor_dtype(input), trp_tensor_data(input), binder->index);
    double real = trp_get_real(trp_tensor_dtype(input), trp_tensor_data(input), binder->index);
    int64_t bits;
    memcpy(&bits, &real, sizeof bits);
    return bits;
}
