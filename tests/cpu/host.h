/* A small host that drives the CPU plugin through its table. Failures fail the running test. */
#pragma once

#include "tests/support/counting_heap.h"

#include <troupe/plugin.h>

#if defined __x86_64__ && !defined TEST_ONE_ISA
#define TEST_ISA_COUNT 3
#define TEST_INTEGER_ISA_COUNT 6 /* The further ones differ only in their products. */
#else
#define TEST_ISA_COUNT 1
#define TEST_INTEGER_ISA_COUNT 1
#endif

/* Point trp_operand.weight at one of these for a constant. */
struct trp_weight {
    const void *elements; /* The operand's first element. */
    void *packed[4];      /* Starts zeroed; freed by test_weight_free. */
    uint64_t forms[4];
};

typedef struct test_host {
    const trp_plugin *plugin;
    void *device;
    trp_host services;
    trp_thread_pool pool;
    counting_heap heap;
    size_t worker, depth; /* Of the running tile. */
    size_t declared_scratch;
    struct {
        void *bytes;
        size_t size;
    } scratch[64];
} test_host;

/* `isa` is below one of the counts above; a processor that lacks it runs the best that it has. The
 * pool runs tiles on the calling thread, backwards, under changing worker numbers. */
void test_host_open(test_host *host, int isa, size_t workers);
/* Checks that the plugin has freed everything. */
void test_host_close(test_host *host);

/* Prepares `declared` (NULL: the same as `launches`), which may have TRP_UNKNOWN sizes; then binds,
 * launches with a dirty workspace and releases. One kernel must take all `count` launches. `data`
 * holds the first element of each of their operands. Returns the launch's status. */
trp_status test_host_run_all(test_host *host, const trp_launch *const *declared,
                             const trp_launch *const *launches, size_t count, void *const *data,
                             trp_prepared *out_prepared);
trp_status test_host_run(test_host *host, const trp_launch *launch, void *const *data);

/* Does the launch as the reference of `troupe plugin-check` does. */
trp_status test_run_reference(const trp_launch *launch, void *const *data);

void test_weight_free(struct trp_weight *weight);

/* Memory that ends at an inaccessible page, since sanitizers do not see masked vector accesses. */
void *test_guarded_alloc(size_t size);
void test_guarded_free(void *memory, size_t size);

/* Seeded; test_uniform is in [low, high). */
uint64_t test_random(uint64_t *state);
int64_t test_below(uint64_t *state, int64_t limit);
double test_uniform(uint64_t *state, double low, double high);
