/* Strings in a graph. A tensor of them is stored as i64: each one's number in a table, so that
 * equal strings are equal numbers. Devices move and compare those like any others. The plan's table
 * has the constants, and each run's table adds to it. */
#pragma once

#include "backend/host_operator.h"
#include "graph/build.h"

/* The plan's table. Asking for it gives each of the plan's runs one too. */
trp_string_table *trp_graph_strings(trp_graph *graph);
/* For what a host operator needs when it runs. */
trp_region *trp_plan_region(trp_graph *graph);

trp_value trp_string_constant(trp_graph *graph, int rank, const int64_t *dims,
                              const trp_string *elements);
/* Both are the same memory. The first returns other types as they are. */
trp_value trp_string_numbers(trp_value x);
trp_value trp_numbered_strings(trp_value numbers);
/* Raises for strings, where numbers are needed. */
void trp_require_numbers(trp_graph *graph, trp_dtype dtype);

/* A new tensor, for trp_run_on_host to fill. */
trp_value trp_host_result(trp_graph *graph, trp_dtype dtype, int rank, const trp_sym *dims);
/* `operands` are the inputs, then the results. */
void trp_run_on_host(trp_host_fn *function, const void *setup, const trp_value *operands,
                     size_t input_count, size_t result_count);
/* The same, with one result of x's shape. */
trp_value trp_map_on_host(trp_host_fn *function, const void *setup, trp_dtype dtype, trp_value x);
