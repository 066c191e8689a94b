/* A run takes its state, and gives it back: with new values, or as it was. */
#include "actors/model/state.h"

static int64_t batch_size(const trp_run *run)
{
    for (size_t i = 0; i < run->input_count; i++)
        if (run->inputs[i] && run->inputs[i]->rank > 0)
            return run->inputs[i]->dims[0];
    return 1;
}

static trp_status start_as_zeros(trp_state *state, size_t index, int64_t batch, trp_error *error)
{
    const trp_pair *pair = &state->values.pairing->pairs[index];
    const trp_port *port = &state->model->inputs[pair->input];
    if (!port->dtype || port->rank < 0)
        return trp_fail(error, TRP_ERR_ARGUMENT,
                        "input '%s' declares no type or rank; give its first value", port->name);
    int64_t dims[TRP_MAX_RANK];
    for (int axis = 0; axis < port->rank; axis++)
        dims[axis] = pair->first_dims[axis] == TRP_BATCH_SIZE ? batch : pair->first_dims[axis];
    return trp_fill_with_zeros(&state->values, index, port->rank, dims,
                               trp_find_own_memory(state->model->request.device), error);
}

static trp_status supply_inputs(trp_state *state, const trp_run *run, const trp_tensor **inputs,
                                trp_error *error)
{
    const trp_model *model = state->model;
    int64_t batch = batch_size(run);
    for (size_t i = 0; i < state->values.pairing->count; i++) {
        const trp_pair *pair = &state->values.pairing->pairs[i];
        const trp_port *port = &model->inputs[pair->input];
        trp_state_value *value = &state->items[i];
        if (run->buffers && pair->output < run->output_count && run->buffers[pair->output])
            return trp_fail(error, TRP_ERR_ARGUMENT, "output '%s' belongs to the state",
                            model->outputs[pair->output].name);
        if (inputs[pair->input] || (!value->block && port->has_default))
            continue;
        trp_status status = value->block ? trp_check_input(port, &value->tensor, error)
                                         : start_as_zeros(state, i, batch, error);
        if (status != TRP_OK)
            return status;
        inputs[pair->input] = &value->tensor;
    }
    return TRP_OK;
}

trp_status trp_gather_inputs(trp_model *model, trp_run *run, const trp_input *given, size_t count,
                             trp_error *error)
{
    const trp_tensor **inputs = (const trp_tensor **)run->inputs;
    trp_state *state = run->state ? TRP_CONTAINER_OF(run->state, trp_state, values) : NULL;
    if (state && state->model != model)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the state was made for another model");
    trp_status status = trp_place_inputs(model, given, count, inputs, error);
    if (status != TRP_OK || (state && (status = trp_begin_state_use(state, error)) != TRP_OK))
        return status;
    if ((state && (status = supply_inputs(state, run, inputs, error)) != TRP_OK) ||
        (status = trp_check_none_missing(model, inputs, error)) != TRP_OK)
        trp_end_state_run(run, false);
    return status;
}

/* A batch knows of no state, and gives each of its runs all the outputs. */
static void adopt_outputs(trp_state *state, trp_run *run)
{
    for (size_t i = 0; i < state->values.pairing->count; i++) {
        size_t output = state->values.pairing->pairs[i].output;
        if (output >= run->output_count || !run->outputs[output])
            continue;
        state->items[i].next = *run->outputs[output];
        state->items[i].next_block =
            TRP_CONTAINER_OF(run->outputs[output], trp_memory_block, tensor);
        run->outputs[output] = NULL;
    }
}

void trp_end_state_run(trp_run *run, bool succeeded)
{
    if (!run->state)
        return;
    trp_state *state = TRP_CONTAINER_OF(run->state, trp_state, values);
    run->state = NULL;
    if (succeeded) {
        adopt_outputs(state, run);
        trp_keep_next_values(&state->values);
        state->has_run = true;
    } else {
        trp_drop_next_values(&state->values);
    }
    /* The zeros had this run's batch size, which the next may not. */
    if (!state->has_run)
        trp_clear_values(&state->values);
    trp_end_state_use(state);
}
