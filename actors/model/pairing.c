/* Which of a model's outputs a state feeds to which inputs, and the first guess at their forms. */
#include "actors/model/state.h"

#include <string.h>

static size_t find_output(const trp_model *model, const char *prefix, const char *rest)
{
    size_t length = strlen(prefix);
    for (size_t i = 0; i < trp_model_output_count(model); i++) {
        const char *name = model->outputs[i].name;
        if (strncmp(name, prefix, length) == 0 && strcmp(name + length, rest) == 0)
            return i;
    }
    return TRP_NO_OUTPUT;
}

/* Optimum's name for the keys and values of cross-attention, which the first run computes. */
static bool is_cross_attention(const char *input)
{
    return strncmp(input, "past", strlen("past")) == 0 && strstr(input, ".encoder.");
}

static void add_usual_pairs(const trp_model *model, trp_pairing *pairing)
{
    static const char *const prefixes[] = {"past_key_values", "past"};
    for (size_t input = 0; input < trp_model_input_count(model); input++) {
        const char *name = model->inputs[input].name;
        size_t output = TRP_NO_OUTPUT;
        for (size_t i = 0; output == TRP_NO_OUTPUT && i < TRP_COUNTOF(prefixes); i++)
            if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
                output = find_output(model, "present", name + strlen(prefixes[i]));
        if (output == TRP_NO_OUTPUT ? is_cross_attention(name)
                                    : !trp_pair_of_output(pairing, output))
            pairing->pairs[pairing->count++] = (trp_pair){input, output};
    }
}

static trp_status add_pair(const trp_model *model, trp_pairing *pairing, trp_state_pair names,
                           trp_error *error)
{
    size_t output = names.output ? find_output(model, "", names.output) : TRP_NO_OUTPUT;
    if (names.output && output == TRP_NO_OUTPUT)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the model has no output '%s'", names.output);
    const trp_port *port = names.input ? trp_find_input(model, names.input) : NULL;
    if (!port)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the model has no input '%s'",
                        names.input ? names.input : "");
    size_t input = (size_t)(port - model->inputs);
    if (trp_pair_of_input(pairing, input))
        return trp_fail(error, TRP_ERR_ARGUMENT, "input '%s' is in two pairs", names.input);
    if (names.output && trp_pair_of_output(pairing, output))
        return trp_fail(error, TRP_ERR_ARGUMENT, "output '%s' is in two pairs", names.output);
    pairing->pairs[pairing->count++] = (trp_pair){input, output};
    return TRP_OK;
}

static bool names_a_length(const char *name)
{
    return name && (strcasestr(name, "past") || strcasestr(name, "seq") || strcasestr(name, "len"));
}

/* From the declaration alone: the first free axis is the batch, unless its name says otherwise. */
static void guess_form(const trp_model *model, trp_pair *pair)
{
    const trp_port *port = &model->inputs[pair->input];
    pair->dtype = port->dtype;
    pair->stored = trp_stored_dtype(port->dtype);
    pair->is_written_once = is_cross_attention(port->name);
    /* The host may need the values of integers, for sizes and branches. */
    pair->on_device = trp_find_own_memory(model->request.device) && port->dtype &&
                      trp_dtype_is_float(port->dtype);
    pair->axis = TRP_NO_AXIS;
    bool may_grow = port->dtype && !pair->is_written_once && pair->output != TRP_NO_OUTPUT;
    for (int axis = 0, free_axes = 0; axis < port->rank; axis++) {
        if ((pair->first_dims[axis] = port->dims[axis]) >= 0)
            continue;
        bool is_batch = free_axes++ == 0 && !names_a_length(port->dim_names[axis]);
        pair->first_dims[axis] = is_batch ? TRP_BATCH_SIZE : 0;
        if (!is_batch && may_grow && pair->axis == TRP_NO_AXIS)
            pair->axis = axis;
    }
}

static trp_status choose_forms(trp_model *model, trp_pairing *pairing, trp_error *error)
{
    bool defaulted[TRP_MAX_INPUTS];
    for (size_t i = 0; i < trp_model_input_count(model); i++)
        defaulted[i] = model->inputs[i].has_default && !trp_pair_of_input(pairing, i);
    for (size_t i = 0; i < pairing->count; i++) {
        const trp_port *port = &model->inputs[pairing->pairs[i].input];
        if (port->kind != TRP_PORT_TENSOR || port->dtype == TRP_STRING)
            return trp_fail(error, TRP_ERR_UNSUPPORTED,
                            "a state cannot keep '%s', which is no tensor of numbers", port->name);
        guess_form(model, &pairing->pairs[i]);
    }
    trp_compile_request request = model->request;
    request.defaulted = defaulted;
    request.refines = pairing;
    trp_plan *plan;
    trp_error reason;
    /* A model that cannot be lowered without a run's inputs goes by the guesses. */
    trp_status status = trp_compile(&request, &plan, &(trp_compile_outcome){0}, &reason);
    if (status == TRP_ERR_NOMEM || status == TRP_ERR_DEVICE)
        return trp_fail(error, status, "%s", reason.message);
    trp_plan_destroy(plan);

    pairing->is_plain = true;
    for (const trp_pair *pair = pairing->pairs; pair < pairing->pairs + pairing->count; pair++) {
        pairing->grows |= pair->axis != TRP_NO_AXIS;
        pairing->is_plain &= pair->axis == TRP_NO_AXIS && !pair->on_device &&
                             !pair->is_written_once && pair->output != TRP_NO_OUTPUT;
    }
    return TRP_OK;
}

static const trp_pairing *find_same(const trp_model *model, const trp_pairing *wanted)
{
    for (const trp_pairing *known = model->pairings; known; known = known->next) {
        bool same = known->count == wanted->count;
        for (size_t i = 0; same && i < known->count; i++)
            same = known->pairs[i].input == wanted->pairs[i].input &&
                   known->pairs[i].output == wanted->pairs[i].output;
        if (same)
            return known;
    }
    return NULL;
}

trp_status trp_find_pairing(trp_model *model, const trp_state_pair *pairs, size_t count,
                            const trp_pairing **out, trp_error *error)
{
    const trp_allocator *heap = model->engine->heap;
    trp_pairing *pairing =
        trp_calloc(heap, 1, sizeof *pairing + trp_model_input_count(model) * sizeof(trp_pair));
    if (!pairing)
        return trp_fail_nomem(error);
    trp_status status = TRP_OK;
    for (size_t i = 0; status == TRP_OK && i < count; i++)
        status = add_pair(model, pairing, pairs[i], error);
    if (count == 0)
        add_usual_pairs(model, pairing);
    if (status == TRP_OK && pairing->count == 0)
        status = trp_fail(error, TRP_ERR_ARGUMENT,
                          "the model has no outputs named present.* with inputs past_key_values.*, "
                          "so its state needs the pairs to be named");

    if (status == TRP_OK && !(*out = find_same(model, pairing))) {
        trp_begin_compiling(model, true);
        if (!(*out = find_same(model, pairing)) &&
            (status = choose_forms(model, pairing, error)) == TRP_OK) {
            pairing->next = model->pairings;
            model->pairings = pairing;
            *out = pairing;
            pairing = NULL;
        }
        trp_end_compiling(model);
    }
    trp_free(heap, pairing);
    return status;
}
