/* Reading a state's value. A plan of its own downloads, widens and transposes it. */
#include "actors/model/state.h"

#include <string.h>

typedef struct reading {
    trp_pair pair;
    const trp_tensor *tensor;
} reading;

static void build_copy(void *context, trp_graph *graph)
{
    const reading *job = context;
    trp_sym dims[TRP_MAX_RANK];
    for (size_t axis = 0; axis < job->tensor->rank; axis++)
        dims[axis] = TRP_SYM(job->tensor->dims[axis]);
    trp_hand_over(
        trp_declare_past(graph, &job->pair, job->tensor->dtype, (int)job->tensor->rank, dims),
        TRP_COPY(graph->region, &(trp_destination){.dtype = job->tensor->dtype}, 1));
}

static trp_status run_once(trp_engine *engine, const trp_plan *plan, const trp_tensor *input,
                           trp_tensor **out, trp_error *error)
{
    trp_frame *frame;
    trp_status status =
        trp_frame_create(engine, plan, trp_new_group(engine->runtime), &frame, error);
    if (status != TRP_OK)
        return status;
    if ((status = trp_frame_fit(frame, &input, error)) == TRP_OK)
        status = trp_run_blocking(frame, &(trp_run){&input, out, 1, .error = error});
    trp_frame_destroy(frame);
    return status;
}

static trp_status read_value(trp_state *state, size_t index, trp_tensor **out, trp_error *error)
{
    trp_model *model = state->model;
    reading job = {state->values.pairing->pairs[index], &state->items[index].tensor};
    job.pair.input = 0;
    trp_compile_request request = {.weights = &model->weights,
                                   .cpu = model->request.cpu,
                                   .device = model->request.device,
                                   .build = build_copy,
                                   .context = &job};
    trp_plan *plan;
    trp_begin_compiling(model, true);
    trp_status status = trp_compile(&request, &plan, &(trp_compile_outcome){0}, error);
    trp_end_compiling(model);
    if (status == TRP_OK)
        status = run_once(model->engine, plan, job.tensor, out, error);
    trp_plan_destroy(plan);
    return status;
}

trp_status trp_state_read(trp_state *state, const char *input, trp_tensor **out, trp_error *error)
{
    *out = NULL;
    trp_status status = trp_begin_state_use(state, error);
    if (status != TRP_OK)
        return status;
    size_t index = 0, count = state->values.pairing->count;
    while (index < count && (!input || strcmp(trp_state_pair_at(state, index).input, input) != 0))
        index++;
    if (index == count)
        status =
            trp_fail(error, TRP_ERR_ARGUMENT, "the state has no input '%s'", input ? input : "");
    else if (state->items[index].block)
        status = read_value(state, index, out, error);
    trp_end_state_use(state);
    return status;
}
