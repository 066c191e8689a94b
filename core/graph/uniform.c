/* Integer tensors of any size whose elements are all one number, such as the lengths that a mask of
 * ones adds up to. That number is followed back to the inputs, so that a guard can check it. */
#include "graph/graph.h"

#define MAX_DEPTH 8

static bool follow(trp_graph *graph, const trp_storage *storage, int depth, trp_sym *out);

/* Launches that fill a storage in parts give NULL. */
static const trp_node *writer_of(const trp_storage *storage)
{
    const trp_node *writer = NULL;
    TRP_EACH (node, storage->block->nodes) {
        TRP_EACH (use, (*node)->uses) {
            if (use->storage != storage || !trp_use_writes(use))
                continue;
            if (writer)
                return NULL;
            writer = *node;
        }
    }
    return writer;
}

static trp_sym common_element(trp_graph *graph, size_t input)
{
    TRP_EACH (binder, graph->early_variables)
        if ((*binder)->input == input && (*binder)->reads == TRP_BIND_COMMON)
            return (*binder)->variable;
    return trp_early_variable(graph, (trp_binder){.input = input, .reads = TRP_BIND_COMMON},
                              trp_region_printf(graph->region, "all(input %zu)", input))
        ->variable;
}

/* A result that is too wide for its type is not the one that a guard expects, so wrapping does no
 * harm in sums and differences. */
static bool evaluate(trp_graph *graph, const trp_node *node, int at, int depth, trp_sym *out)
{
    const trp_instruction *step = &node->code.items[at];
    trp_sym args[3];
    if (step->dtype != TRP_I32 && step->dtype != TRP_I64)
        return false;
    for (int i = 0; i < trp_scalar_op_arity(step->op); i++)
        if (!evaluate(graph, node, step->args[i], depth, &args[i]))
            return false;
    switch (step->op) {
    case TRP_OP_LOAD:
        return follow(graph, node->uses.items[step->index].storage, depth + 1, out);
    case TRP_OP_CONSTANT:
        *out = TRP_SYM(step->integer);
        return true;
    case TRP_OP_STORE:
    case TRP_OP_CAST:
        *out = args[0];
        return true;
    case TRP_OP_ADD:
    case TRP_OP_SUB:
        *out = (step->op == TRP_OP_ADD ? trp_sym_add : trp_sym_sub)(args[0], args[1]);
        return true;
    case TRP_OP_REDUCE_SUM:
        *out = trp_sym_product(node->dims + node->rank - node->row_rank, (size_t)node->row_rank);
        return trp_decide(graph, trp_sym_equal(args[0], TRP_SYM(1)), true);
    default:
        return false;
    }
}

static bool follow(trp_graph *graph, const trp_storage *storage, int depth, trp_sym *out)
{
    if (storage->kind == TRP_STORAGE_INPUT && !graph->reads_inputs_late) {
        *out = common_element(graph, storage->input);
        return true;
    }
    const bool is_computed = storage->kind == TRP_STORAGE_COMPUTED && depth < MAX_DEPTH;
    const trp_node *node = is_computed ? writer_of(storage) : NULL;
    return node && trp_is_launch_of(node, TRP_PRIM_AREA) &&
           evaluate(graph, node, (int)node->code.count - 1, depth, out);
}

bool trp_assume_all_are(trp_value x, trp_sym value)
{
    trp_elements known;
    trp_sym holds;
    if (trp_known_elements(x, &known)) {
        holds = known.exact;
        for (size_t i = 0; i < known.count; i++)
            holds = trp_sym_and(holds, trp_sym_equal(known.items[i], value));
        return trp_assume(x->graph, holds);
    }
    trp_sym common;
    return follow(x->graph, x->storage, 0, &common) &&
           trp_assume(x->graph, trp_sym_equal(common, value));
}
