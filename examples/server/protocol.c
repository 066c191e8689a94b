/* The JSON of an inference request, and of its reply. */
#include "server.h"

#include <stdlib.h>
#include <string.h>

/* `known` ends in NULL. */
static bool check_parameters(const cJSON *object, const char *const *known, trp_error *error)
{
    const cJSON *parameters = member(object, "parameters");
    if (parameters && !cJSON_IsObject(parameters) && !cJSON_IsNull(parameters))
        return fail(error, TRP_ERR_FORMAT, "\"parameters\" must be an object");
    for (const cJSON *item = parameters ? parameters->child : NULL; item; item = item->next) {
        const char *const *name = known;
        while (*name && strcmp(*name, item->string) != 0)
            name++;
        if (!*name)
            return fail(error, TRP_ERR_UNSUPPORTED, "the parameter '%s' is not supported",
                        item->string);
        bool is_flag =
            strcmp(*name, "binary_data") == 0 || strcmp(*name, "binary_data_output") == 0;
        if (is_flag ? !cJSON_IsBool(item) : !(cJSON_GetNumberValue(item) >= 0))
            return fail(error, TRP_ERR_FORMAT, "the parameter '%s' must be %s", *name,
                        is_flag ? "true or false" : "a number, not below 0");
    }
    return true;
}

static bool copy_text(const cJSON *item, char **out, trp_error *error)
{
    return !cJSON_IsString(item) || (*out = strdup(item->valuestring)) ||
           fail(error, TRP_ERR_NOMEM, "out of memory");
}

/* Both parameters mean what they do to Triton: microseconds, and 1 for the highest. */
static bool read_options(inference *job, const cJSON *request)
{
    static const char *const known[] = {"timeout", "priority", "binary_data_output", NULL};
    double asked = cJSON_GetNumberValue(parameter(request, "timeout"));
    double most = job->server->timeout_us ? (double)job->server->timeout_us : 1e15;
    job->options = (trp_run_options){
        .size = sizeof job->options,
        .tag = (uintptr_t)job,
        .timeout_ns =
            asked >= 1 && asked < most ? (uint64_t)(asked * 1e3) : job->server->timeout_us * 1000,
        .urgent = cJSON_GetNumberValue(parameter(request, "priority")) == 1,
    };
    return check_parameters(request, known, &job->error) &&
           copy_text(member(request, "id"), &job->id, &job->error);
}

static bool choose_outputs(inference *job, const cJSON *request)
{
    static const char *const known[] = {"binary_data", NULL};
    const trp_model *model = job->served.model;
    const size_t count = trp_model_output_count(model);
    const cJSON *list = member(request, "outputs");
    const cJSON *general = parameter(request, "binary_data_output");
    if (list && !cJSON_IsArray(list) && !cJSON_IsNull(list))
        return fail(&job->error, TRP_ERR_FORMAT, "\"outputs\" must be a list");
    const cJSON *item = list ? list->child : NULL;
    for (size_t i = 0; !item && i < count; i++)
        job->outputs[i].form = cJSON_IsTrue(general) ? AS_BYTES : AS_JSON;
    for (int position = 0; item; item = item->next, position++) {
        const char *name = cJSON_GetStringValue(member(item, "name"));
        size_t i = 0;
        while (name && i < count && strcmp(trp_model_output(model, i)->name, name) != 0)
            i++;
        if (!name || i == count || job->outputs[i].form != NOT_SENT)
            return fail(&job->error, TRP_ERR_ARGUMENT,
                        "entry %d of \"outputs\" names no output of the model, or one named before",
                        position);
        if (!check_parameters(item, known, &job->error))
            return false;
        const cJSON *own = parameter(item, "binary_data");
        job->outputs[i].form = cJSON_IsTrue(own ? own : general) ? AS_BYTES : AS_JSON;
    }
    return true;
}

static bool read_inputs(inference *job, const cJSON *request)
{
    static const char *const known[] = {"binary_data_size", NULL};
    trp_error *error = &job->error;
    const cJSON *list = member(request, "inputs");
    size_t most = trp_model_input_count(job->served.model);
    if (!cJSON_IsArray(list) || (size_t)cJSON_GetArraySize(list) > most)
        return fail(error, TRP_ERR_FORMAT, "\"inputs\" must list at most %zu tensors", most);
    job->inputs = calloc(most + 1, sizeof *job->inputs);
    if (!job->inputs || !(job->text = evbuffer_new()))
        return fail(error, TRP_ERR_NOMEM, "out of memory");
    for (const cJSON *item = list->child; item; item = item->next) {
        trp_input *input = &job->inputs[job->input_count++];
        if (!check_parameters(item, known, error) ||
            !copy_text(member(item, "name"), (char **)&input->name, error) ||
            !read_tensor(job, item, (trp_tensor **)&input->tensor))
            return false;
    }
    if (!place_strings(job->inputs, job->input_count, job->text))
        return fail(error, TRP_ERR_NOMEM, "out of memory");
    return evbuffer_get_length(job->body) == 0 ||
           fail(error, TRP_ERR_FORMAT, "the body ends in bytes that no input claims");
}

static bool check_json(const cJSON *request, const char *json, const char *stop, size_t length,
                       trp_error *error)
{
    if (!cJSON_IsObject(request))
        return fail(error, TRP_ERR_FORMAT, "the body is not a JSON object");
    for (; stop < json + length; stop++)
        if (!is_json_space(*stop))
            return fail(error, TRP_ERR_FORMAT, "invalid JSON: more follows the object, at byte %td",
                        stop - json);
    return check_json_strings(json, length, error);
}

bool read_request(inference *job)
{
    size_t length = job->json_length;
    const char *json = (char *)evbuffer_pullup(job->body, (ssize_t)length), *stop = NULL;
    cJSON *request = cJSON_ParseWithLengthOpts(json, length, &stop, false);
    bool is_read = check_json(request, json, stop, length, &job->error);
    evbuffer_drain(job->body, length);
    is_read = is_read && read_options(job, request) && choose_outputs(job, request) &&
              read_inputs(job, request);
    cJSON_Delete(request);
    return is_read;
}

static bool write_outputs(inference *job, cJSON *list, struct evbuffer *binary)
{
    const trp_model *model = job->served.model;
    for (size_t i = 0; i < trp_model_output_count(model); i++) {
        const trp_tensor *tensor = job->outputs[i].tensor;
        /* An empty optional is left out. */
        if (job->outputs[i].form == NOT_SENT || !tensor)
            continue;
        const char *name = trp_model_output(model, i)->name;
        if (!check_datatype(name, trp_tensor_dtype(tensor), &job->error))
            return false;
        cJSON *description = describe_tensor(name, trp_tensor_dtype(tensor),
                                             trp_tensor_rank(tensor), trp_tensor_dims(tensor));
        cJSON_AddItemToArray(list, description);
        if (!write_tensor(tensor, description, job->outputs[i].form == AS_BYTES ? binary : NULL,
                          &job->error))
            return false;
    }
    return true;
}

bool write_response(inference *job)
{
    struct evbuffer *binary = evbuffer_new();
    if (!binary)
        return fail(&job->error, TRP_ERR_NOMEM, "out of memory");
    cJSON *response = cJSON_CreateObject();
    cJSON_AddStringToObject(response, "model_name", job->served.name);
    if (job->id)
        cJSON_AddStringToObject(response, "id", job->id);
    bool complete = write_outputs(job, cJSON_AddArrayToObject(response, "outputs"), binary);
    if (!complete)
        cJSON_Delete(response);
    else if (!write_json(job->body, response))
        complete = fail(&job->error, TRP_ERR_NOMEM, "out of memory");
    job->json_length = evbuffer_get_length(job->body);
    evbuffer_add_buffer(job->body, binary);
    evbuffer_free(binary);
    return complete;
}
