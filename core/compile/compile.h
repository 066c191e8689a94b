/* Compiling a plan. */
#pragma once

#include "compile/plan.h"

typedef struct trp_compile_request {
    const trp_source *source;
    trp_weights *weights; /* The model's. */
    const trp_device *cpu, *device;
    bool strict_device, no_fuse, last_position;
    trp_dtype weight_type;            /* See trp_graph. */
    trp_precision precision;          /* Likewise. */
    const bool *defaulted;            /* For each input. */
    const trp_tensor *const *example; /* The run to compile for; NULL at load. */
    const trp_pairing *pairing;       /* That of the run's state, or NULL. */
    /* If set, the graph serves only to refine these pairs, and the plan is empty. */
    trp_pairing *refines;
    /* If set, this builds the graph, and there is no source. */
    void (*build)(void *context, trp_graph *graph);
    void *context;
} trp_compile_request;

/* The sizes and elements of the example that a compilation depended on. */
typedef struct trp_input_reads {
    trp_binder items[64];
    size_t count; /* May be more than are listed. */
} trp_input_reads;

/* Of a compilation that failed. */
typedef struct trp_compile_outcome {
    bool needs_example; /* It had none, and failed only because it had to guess. */
    trp_input_reads reads;
} trp_compile_outcome;

TRP_MUST_USE trp_status trp_compile(const trp_compile_request *request, trp_plan **out,
                                    trp_compile_outcome *out_outcome, trp_error *error);
void trp_plan_destroy(trp_plan *plan);
