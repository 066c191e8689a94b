/* The public state, and its part in a run. */
#pragma once

#include "actors/model/model.h"
#include "actors/run/state_values.h"

#include <troupe/state.h>

struct trp_state {
    trp_model *model;
    trp_model_shard *shard;   /* A reference. */
    atomic_size_t references; /* The user's, and that of whatever is using it. */
    atomic_bool is_in_use;
    bool has_run; /* A run has succeeded since it was made or reset. */
    atomic_size_t length;
    trp_state_values values;
    trp_state_value items[];
};

static inline const trp_pairing *trp_pairing_of(const trp_run *run)
{
    return run->state ? run->state->pairing : NULL;
}

/* ---- pairing.c ---- */

/* The model's own, made at the first call with these pairs. With none, it goes by the names. */
TRP_MUST_USE trp_status trp_find_pairing(trp_model *model, const trp_state_pair *pairs,
                                         size_t count, const trp_pairing **out, trp_error *error);

/* ---- state.c ---- */

/* Each use that begins must end. */
TRP_MUST_USE trp_status trp_begin_state_use(trp_state *state, trp_error *error);
void trp_end_state_use(trp_state *state);

/* ---- state_runs.c ---- */

/* As trp_place_inputs, into `run->inputs`. A run with a state takes it, and gets its values for the
 * inputs that were not given. Only those with a default may then be missing. */
TRP_MUST_USE trp_status trp_gather_inputs(trp_model *model, trp_run *run, const trp_input *given,
                                          size_t count, trp_error *error);
/* Lets go of the run's state, if it has one. */
void trp_end_state_run(trp_run *run, bool succeeded);
