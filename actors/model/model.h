/* A model: its source, its weights, and the plans compiled from them. */
#pragma once

#include "actors/model/report.h"
#include "actors/run/frame.h"
#include "compile/compile.h"

#include <pthread.h>

#define TRP_MAX_VARIANTS 16
#define TRP_MAX_INPUTS (1 << TRP_INPUT_BITS)

/* A plan, with its idle frames. */
typedef struct trp_variant {
    trp_plan *plan;
    trp_frame *idle;
    size_t idle_count;
    size_t references; /* The model's list, and each frame that is out. */
    _Atomic uint64_t last_used;
} trp_variant;

/* A compilation that failed, and would again. */
typedef struct trp_compile_failure {
    trp_input_reads reads;
    uint64_t inputs_hash; /* Of their types and ranks, and of what was read. */
    trp_error error;
} trp_compile_failure;

typedef struct trp_shared_histogram {
    _Atomic uint64_t counts[TRP_HISTOGRAM_BUCKETS], total_ns;
} trp_shared_histogram;

/* What a model keeps for each worker, so that runs side by side write to nothing in common. */
typedef struct trp_model_shard {
    char gap[TRP_CACHE_LINE];
    atomic_size_t references;   /* The user's, and those of runs. */
    _Atomic(trp_frame *) frame; /* The last one used here. It is still leased. */
} trp_model_shard;

typedef struct trp_counter_shard {
    char gap[TRP_CACHE_LINE];
    _Atomic uint64_t failed, batched;
    trp_shared_histogram queued, running;
} trp_counter_shard;

/* Shared by a model and those that have replaced it. */
typedef struct trp_shared_counters {
    atomic_size_t references;
    trp_counter_shard shards[];
} trp_shared_counters;

struct trp_model {
    trp_engine *engine;
    atomic_size_t shards_in_use;
    char name[56]; /* For traces. */
    trp_shared_counters *counters;
    trp_source source;
    trp_port *inputs, *outputs;
    trp_map input_names;
    const char *deferred; /* Why loading made no plan. */

    struct {
        int *axes; /* For each input, then each output. */
        size_t most_runs;
    } batching;

    atomic_bool is_compiling;
    pthread_mutex_t compile_lock; /* Guards the next five. */
    trp_compile_failure *failures[TRP_MAX_VARIANTS];
    size_t failure_count; /* The oldest are overwritten. */
    trp_weights weights;
    trp_compile_request request;
    _Atomic(trp_pairing *) pairings; /* Only ever added to, at the front. */

    pthread_mutex_t lock; /* Guards the rest, and the variants' fields. */
    trp_variant *variants[TRP_MAX_VARIANTS];
    _Atomic uint64_t clock;

    trp_model_shard shards[];
};

static inline trp_model_shard *trp_own_shard(trp_model *model)
{
    return &model->shards[trp_home_worker(model->engine->runtime)];
}

/* ---- load.c ---- */

/* Drops a reference that was added to one of the model's shards. The last of all frees the model.
 */
void trp_release_shard(trp_model *model, trp_model_shard *shard);

/* ---- variants.c ---- */

/* Takes the compile lock. False if another has it, and `waits` is false. */
bool trp_begin_compiling(trp_model *model, bool waits);
void trp_end_compiling(trp_model *model);
/* Compiles a plan for `inputs`, or for any sizes if that is NULL, and adds it to the model. With
 * `out`, the caller gets a reference to it. Call with the compile lock held. */
TRP_MUST_USE trp_status trp_add_variant(trp_model *model, const trp_tensor *const *inputs,
                                        const trp_pairing *pairing, trp_variant **out,
                                        trp_compile_outcome *out_outcome, trp_error *error);
/* A frame that is fitted to `inputs`, which is in the model's order. Compiles a variant if none
 * fits. If another run is compiling one and `waits` is false, it returns TRP_ERR_FULL. */
TRP_MUST_USE trp_status trp_lease_frame(trp_model *model, const trp_tensor *const *inputs,
                                        const trp_pairing *pairing, bool waits, trp_frame **out,
                                        trp_error *error);
/* One more frame, not yet fitted. It takes over the caller's reference to the variant. */
TRP_MUST_USE trp_status trp_lease_new_frame(trp_model *model, trp_variant *variant, trp_frame **out,
                                            trp_error *error);
void trp_return_frame(trp_model *model, trp_frame *frame);
void trp_destroy_variants(trp_model *model);

/* ---- inputs.c ---- */

/* Checks a caller's inputs, and puts them in the model's order, with NULL for those not given. */
TRP_MUST_USE trp_status trp_place_inputs(const trp_model *model, const trp_input *given,
                                         size_t count, const trp_tensor **ordered,
                                         trp_error *error);
TRP_MUST_USE trp_status trp_check_input(const trp_port *port, const trp_tensor *tensor,
                                        trp_error *error);
TRP_MUST_USE trp_status trp_check_none_missing(const trp_model *model,
                                               const trp_tensor *const *ordered, trp_error *error);

/* ---- blocking_run.c ---- */

TRP_MUST_USE trp_status trp_check_caller(trp_model *model, const trp_input *inputs, size_t count,
                                         trp_error *error);
/* Also starts the run's clock. */
TRP_MUST_USE trp_status trp_set_run_options(trp_model *model, trp_run *run,
                                            const trp_run_options *given, trp_error *error);
/* Does the run on a borrowed frame, and waits. */
TRP_MUST_USE trp_status trp_run_blocking(trp_frame *frame, trp_run *run);

/* ---- outcome.c ---- */

/* Fills the caller's buffers, updates its state, and counts the run. Returns its final status. */
trp_status trp_conclude_run(trp_model *model, trp_run *run, bool batched, trp_status status);
