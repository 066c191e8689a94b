/* Making, cloning, cutting and freeing a state. */
#include "actors/model/state.h"

static trp_status new_state(trp_model *model, trp_model_shard *shard, const trp_pairing *pairing,
                            trp_state **out, trp_error *error)
{
    trp_state *state =
        trp_calloc(model->engine->heap, 1, sizeof *state + pairing->count * sizeof *state->items);
    if (!state)
        return trp_fail_nomem(error);
    state->model = model;
    state->shard = shard;
    shard->references++;
    state->references = 1;
    state->values = (trp_state_values){model->engine->memory, pairing, state->items};
    *out = state;
    return TRP_OK;
}

trp_status trp_state_create(trp_model *model, const trp_state_pair *pairs, size_t pair_count,
                            trp_state **out, trp_error *error)
{
    *out = NULL;
    if (!model || (pair_count > 0 && !pairs))
        return trp_fail(error, TRP_ERR_ARGUMENT, "the model or the pairs are NULL");
    const trp_pairing *pairing;
    trp_status status = trp_check_usable(model->engine->runtime, error);
    if (status != TRP_OK ||
        (status = trp_find_pairing(model, pairs, pair_count, &pairing, error)) != TRP_OK)
        return status;
    return new_state(model, trp_own_shard(model), pairing, out, error);
}

void trp_state_release(trp_state *state)
{
    if (!state || trp_runtime_is_forked(state->model->engine->runtime) ||
        atomic_fetch_sub(&state->references, 1) > 1)
        return;
    trp_model *model = state->model;
    trp_model_shard *shard = state->shard;
    trp_clear_values(&state->values);
    trp_free(model->engine->heap, state);
    trp_release_shard(model, shard);
}

trp_status trp_begin_state_use(trp_state *state, trp_error *error)
{
    if (!state)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the state is NULL");
    trp_status status = trp_check_usable(state->model->engine->runtime, error);
    if (status != TRP_OK)
        return status;
    if (atomic_exchange(&state->is_in_use, true))
        return trp_fail(error, TRP_ERR_ARGUMENT,
                        "another run is using this state; give each its own, or a clone");
    state->references++;
    return TRP_OK;
}

/* Whether the value has one element along its pair's axis for each position, and no spare ones. */
static bool counts_positions(const trp_state *state, size_t index)
{
    const trp_pair *pair = &state->values.pairing->pairs[index];
    return pair->axis != TRP_NO_AXIS &&
           !(pair->takes_spare_room && state->items[index].tensor.has_given_length);
}

static size_t length_of(const trp_state *state)
{
    const trp_pairing *pairing = state->values.pairing;
    for (size_t i = 0; i < pairing->count; i++)
        if (counts_positions(state, i) && state->items[i].block)
            return (size_t)state->items[i].tensor.dims[pairing->pairs[i].axis];
    return 0;
}

void trp_end_state_use(trp_state *state)
{
    state->length = length_of(state);
    state->is_in_use = false;
    trp_state_release(state);
}

trp_status trp_state_clone(trp_state *state, trp_state **out, trp_error *error)
{
    *out = NULL;
    trp_status status = trp_begin_state_use(state, error);
    if (status != TRP_OK)
        return status;
    status = new_state(state->model, state->shard, state->values.pairing, out, error);
    trp_state *clone = *out;
    for (size_t i = 0; clone && i < state->values.pairing->count; i++) {
        clone->items[i] = state->items[i];
        if (state->items[i].block)
            state->items[i].block->sharers++;
    }
    if (clone) {
        clone->has_run = state->has_run;
        clone->length = length_of(clone);
    }
    trp_end_state_use(state);
    return status;
}

static trp_status check_can_truncate(const trp_state *state, trp_error *error)
{
    for (size_t i = 0; i < state->values.pairing->count; i++) {
        const trp_pair *pair = &state->values.pairing->pairs[i];
        if (pair->output != TRP_NO_OUTPUT && !pair->is_written_once && !counts_positions(state, i))
            return trp_fail(error, TRP_ERR_UNSUPPORTED,
                            "the state cannot be cut back, because '%s' is preallocated or does "
                            "not grow; go back to a clone, or reset it",
                            state->model->inputs[pair->input].name);
    }
    return TRP_OK;
}

trp_status trp_state_truncate(trp_state *state, size_t length, trp_error *error)
{
    trp_status status = trp_begin_state_use(state, error);
    if (status != TRP_OK)
        return status;
    status = check_can_truncate(state, error);
    for (size_t i = 0; status == TRP_OK && i < state->values.pairing->count; i++) {
        int axis = state->values.pairing->pairs[i].axis;
        trp_tensor *tensor = &state->items[i].tensor;
        if (axis != TRP_NO_AXIS && (size_t)tensor->dims[axis] > length) {
            tensor->count = tensor->count / (size_t)tensor->dims[axis] * length;
            tensor->dims[axis] = (int64_t)length;
        }
    }
    trp_end_state_use(state);
    return status;
}

trp_status trp_state_reset(trp_state *state, trp_error *error)
{
    trp_status status = trp_begin_state_use(state, error);
    if (status != TRP_OK)
        return status;
    trp_clear_values(&state->values);
    state->has_run = false;
    trp_end_state_use(state);
    return TRP_OK;
}

size_t trp_state_length(const trp_state *state)
{
    return state->length;
}

trp_state_pair trp_state_pair_at(const trp_state *state, size_t index)
{
    if (index >= state->values.pairing->count)
        return (trp_state_pair){0};
    const trp_pair *pair = &state->values.pairing->pairs[index];
    const trp_model *model = state->model;
    return (trp_state_pair){pair->output == TRP_NO_OUTPUT ? NULL
                                                          : model->outputs[pair->output].name,
                            model->inputs[pair->input].name};
}
