/* A runtime that counts its memory, a queue, and some small models. */
#pragma once

#include "tests/support/counting_heap.h"

#include <criterion/criterion.h>
#include <troupe/troupe.h>
#include <unistd.h>

#define ENDLESS ((int64_t)1 << 49)

extern counting_heap heap;
extern trp_runtime *runtime;
extern trp_queue *queue;

void start_runtime(void);
/* In its place; 0 workers is the mode without. */
void restart_runtime(size_t workers);
/* Also checks that nothing leaked. */
void stop_runtime(void);

#define SERVE_SUITE(name) \
    TestSuite(name, .init = start_runtime, .fini = stop_runtime, .timeout = 300)

/* x float32 [n], trips int64 [] -> x + trips, added one at a time in a Loop. */
trp_model *counter_model(void);
/* index int64 [batch], state float32 [2, batch], gain float32 [] ->
 * {10, 20, 30}[index] * gain [batch], and state + that [2, batch]. */
trp_model *stateful_model(void);
/* x float32 [n] -> the sum of its positive elements' positions: sizes depend on data. */
trp_model *search_model(void);
/* x float32 [n, 1] -> [1, 1]. With n = WALL, its first launch would take days, in little memory. */
trp_model *wall_model(void);
#define WALL ((int64_t)1 << 23)
/* x float32 [n] -> op(x). */
trp_model *unary_model(const char *op);
trp_model *build(trp_builder *builder, const char *outputs);

trp_tensor *filled(trp_dtype dtype, size_t rank, const int64_t *dims, double value);
trp_tensor *scalar(trp_dtype dtype, double value);
/* Starts a run that ends in `queue`, and returns a reference to it. */
trp_pending *start(trp_model *model, trp_run_options options, size_t count,
                   trp_tensor *const *inputs);
/* The next run to end, waited for by the queue's descriptor. */
trp_pending *next_ended(void);
/* The first element of its first output; it is released. */
float result_of(trp_pending *run, trp_status expected);
/* A blocking run, whose outputs are dropped. Any thread may call it. */
trp_status run_now(trp_model *model, trp_run_options options, size_t count,
                   trp_tensor *const *inputs);
trp_memory_counters read_memory(void);

#define AWAIT(condition) \
    while (!(condition)) \
    usleep(100)
