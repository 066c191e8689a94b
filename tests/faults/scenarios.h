/* What a service might do with a runtime, written so that any step may fail. */
#pragma once

#include "tests/actors/fixture.h"

#define TRY(call)                      \
    do {                               \
        trp_status step_status = call; \
        if (step_status != TRP_OK)     \
            return step_status;        \
    } while (0)

/* What a scenario keeps from one attempt to the next, so that the retry uses what saw the fault. */
typedef struct belongings {
    trp_runtime *runtime;
    const char *device;
    trp_model *model;
    trp_stream *stream;
} belongings;

/* Returns the first failure, with its message in `error`. A wrong result fails the test. */
typedef trp_status scenario(belongings *own);

scenario heavy_products, nested_branches, a_rank_chosen_by_data, sizes_from_data, a_scanning_loop,
    a_growing_loop, a_second_variant, folded_and_packed_weights, runs_under_a_limit,
    started_and_batched_runs, eager_calls, a_streamed_trace, a_trace_kept_in_memory;
scenario a_supervision_tree, names_routers_and_topics, descriptors_and_periodic_timers,
    pooled_messages;
scenario strings_in_a_sequence;
scenario a_growing_state, a_scattered_state, conversations_in_lockstep;
