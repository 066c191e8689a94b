#include "graph/strings.h"

#include "graph/graph.h"

#include <sys/random.h>

trp_region *trp_plan_region(trp_graph *graph)
{
    return &graph->plan_weights->region;
}

trp_string_table *trp_graph_strings(trp_graph *graph)
{
    trp_string_table *table = graph->strings;
    if (!table->region && getentropy(&table->seed, sizeof table->seed) != 0)
        trp_raise(graph->region, TRP_ERR_IO, "the system gives no random seed");
    table->region = trp_plan_region(graph);
    return table;
}

static trp_string_table *table_for_values(trp_graph *graph)
{
    if (graph->reads_inputs_late)
        trp_raise(graph->region, TRP_ERR_UNSUPPORTED, "an array cannot hold strings");
    return trp_graph_strings(graph);
}

trp_value trp_string_constant(trp_graph *graph, int rank, const int64_t *dims,
                              const trp_string *elements)
{
    size_t count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= (size_t)dims[axis];
    trp_string_table *table = table_for_values(graph);
    int64_t *numbers = TRP_NEW_ARRAY(graph->region, int64_t, count);
    for (size_t i = 0; i < count; i++)
        numbers[i] = trp_intern_copy(table, elements[i]);
    return trp_constant(graph, TRP_STRING, rank, dims, numbers);
}

trp_value trp_string_numbers(trp_value x)
{
    return trp_with_dtype(x, x->dtype == TRP_STRING ? TRP_I64 : x->dtype);
}

trp_value trp_numbered_strings(trp_value numbers)
{
    table_for_values(numbers->graph);
    return trp_with_dtype(numbers, TRP_STRING);
}

void trp_require_numbers(trp_graph *graph, trp_dtype dtype)
{
    if (dtype == TRP_STRING)
        trp_raise(graph->region, TRP_ERR_TYPE, "strings cannot stand for numbers, or the reverse");
}

trp_value trp_host_result(trp_graph *graph, trp_dtype dtype, int rank, const trp_sym *dims)
{
    if (dtype == TRP_STRING)
        table_for_values(graph);
    return trp_new_tensor(graph, TRP_STORAGE_COMPUTED, dtype, rank, dims, NULL);
}

void trp_run_on_host(trp_host_fn *function, const void *setup, const trp_value *operands,
                     size_t input_count, size_t result_count)
{
    trp_graph *graph = operands[0]->graph;
    trp_region *kept = trp_graph_strings(graph)->region;
    trp_value dense[TRP_MOST_HOST_OPERANDS];
    for (size_t i = 0; i < input_count; i++)
        dense[i] = trp_make_dense(trp_rounded(operands[i]));
    const trp_operator op = {
        "", trp_region_printf(kept, "%s", graph->origin ? graph->origin->op.type : "host"),
        .input_count = input_count, .output_count = result_count};
    trp_append_custom(graph, TRP_COPY(kept, &op, 1), trp_new_host_device(kept, function, setup),
                      dense, operands + input_count, result_count);
}

trp_value trp_map_on_host(trp_host_fn *function, const void *setup, trp_dtype dtype, trp_value x)
{
    trp_value y = trp_host_result(x->graph, dtype, x->rank, x->dims);
    trp_run_on_host(function, setup, (trp_value[]){x, y}, 1, 1);
    return y;
}
