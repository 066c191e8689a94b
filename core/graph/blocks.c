#include "graph/graph.h"

void trp_enter_block(trp_graph *graph, trp_block *block)
{
    if (block->depth > TRP_MAX_NESTING)
        trp_raise(graph->region, TRP_ERR_LIMIT, "branches and loops nest more than %d deep",
                  TRP_MAX_NESTING);
    trp_symbols_enter(graph->symbols);
    graph->block = block;
    block->open = true;
}

static void return_to(trp_graph *graph, const trp_block *block)
{
    while (graph->block != block) {
        graph->block->open = false;
        graph->block = graph->block->parent;
        trp_symbols_leave(graph->symbols);
    }
}

void trp_leave_block(trp_graph *graph, trp_block *block)
{
    return_to(graph, block->parent);
}

trp_status trp_try_build(trp_graph *graph, void (*build)(void *), void *context, trp_error *error)
{
    const trp_block *block = graph->block;
    const trp_status status = trp_region_try(graph->region, build, context, error);
    return_to(graph, block);
    return status;
}

trp_sym trp_single_number(trp_value x, const char *what)
{
    TRP_REQUIRE(
        x->graph, trp_sym_equal(trp_sym_product(x->dims, (size_t)x->rank), TRP_SYM(1)),
        trp_region_printf(x->graph->region, "the %s must have one element, not shape {}", what),
        TRP_SHAPE_OF(x));
    return trp_to_syms(trp_reshape(x, 0, NULL)).items[0];
}

trp_binder *trp_size_variable(trp_graph *graph)
{
    const char *name = trp_region_printf(graph->region, "size%zu", graph->nodes_built++);
    return trp_late_variable(graph, name, 0, TRP_MAX_TENSOR_BYTES);
}

void trp_add_assignment(trp_graph *graph, trp_node *assignment, trp_binder *target, trp_sym source)
{
    TRP_PUSH(graph->region, assignment->targets, target);
    TRP_PUSH(graph->region, assignment->sources, source);
}

trp_node *trp_forward_node(trp_value from, trp_value to)
{
    trp_node *node = trp_new_node(to->graph, TRP_NODE_FORWARD);
    trp_add_use(node, from, 0);
    trp_add_use(node, to, TRP_OPERAND_WRITTEN);
    return node;
}

trp_value trp_reinterpret(trp_value x, trp_dtype dtype)
{
    if (trp_dtype_is_narrow(x->dtype) || trp_dtype_is_narrow(dtype))
        return trp_with_dtype(trp_reinterpret(trp_as_stored(x), trp_stored_dtype(dtype)), dtype);
    if (x->dtype == dtype || (!trp_dtype_is_float(x->dtype) && !trp_dtype_is_float(dtype)))
        return trp_cast(x, dtype);
    trp_value same = trp_new_tensor(x->graph, TRP_STORAGE_FORWARDED, dtype, x->rank, x->dims, NULL);
    trp_append(x->graph, trp_forward_node(trp_make_dense(trp_rounded(x)), same));
    return same;
}
