#include "cli.h"
#include "tools/text.h"

#include "actors/run/engine.h"
#include "backend/registry.h"
#include "import/assemble.h"
#include "tensor/dtype.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <troupe/trace.h>

void must(cli_session *session, trp_status status)
{
    if (status != TRP_OK)
        trp_raise(session->region, status, "%s", session->error.message);
}

static void destroy_runtime(void *runtime)
{
    trp_runtime_destroy(runtime);
}

static void release_model(void *model)
{
    trp_model_release(model);
}

static void release_tensor(void *tensor)
{
    trp_tensor_release(tensor);
}

static void warn_about_device(cli_session *session, const char *name)
{
    trp_registry *registry;
    const trp_device *device;
    must(session, trp_runtime_registry(session->runtime, &registry, &session->error));
    /* Loading the model reports a device that does not open. */
    if (trp_registry_open(registry, name, &device, NULL) != TRP_OK)
        return;
    for (; device; device = device->next) {
        const char *warning = device->table.warning ? device->table.warning(device->state) : NULL;
        if (warning)
            fprintf(stderr, "troupe: warning: %s\n", printable(session->region, warning));
    }
}

void start_runtime(cli_session *session)
{
    const cli_options *options = session->options;
    trp_runtime_options wanted = {.size = sizeof wanted, .workers = options->workers};
    must(session, trp_runtime_create(&wanted, &session->runtime, &session->error));
    trp_region_defer(session->region, destroy_runtime, session->runtime);
    for (size_t i = 0; i < options->plugin_dirs.count; i++)
        must(session, trp_runtime_add_plugin_dir(session->runtime, options->plugin_dirs.items[i],
                                                 &session->error));
    if (options->model.device)
        warn_about_device(session, options->model.device);
    if (options->memory_limit)
        must(session, trp_runtime_set_memory_limit(session->runtime, options->memory_limit,
                                                   &session->error));
}

void start_trace(cli_session *session)
{
    trp_trace_options wanted = {.size = sizeof wanted, .path = session->options->trace_path};
    if (wanted.path)
        must(session, trp_trace_start(session->runtime, &wanted, &session->error));
}

void stop_trace(cli_session *session)
{
    if (session->options->trace_path)
        must(session, trp_trace_stop(session->runtime, &session->error));
}

trp_model *load_model(cli_session *session, const char *path)
{
    trp_model *model;
    must(session,
         trp_model_load(session->runtime, path, &session->options->model, &model, &session->error));
    trp_region_defer(session->region, release_model, model);
    return model;
}

trp_literal *run_model(cli_session *session, trp_model *model, input_list inputs)
{
    size_t count = trp_model_output_count(model);
    trp_tensor **outputs = TRP_NEW_ARRAY(session->region, trp_tensor *, count);
    trp_literal *results = TRP_NEW_ARRAY(session->region, trp_literal, count);
    must(session, trp_model_run_with(model, &session->options->run, inputs.items, inputs.count,
                                     outputs, count, &session->error));
    for (size_t i = 0; i < count; i++) {
        trp_region_defer(session->region, release_tensor, outputs[i]);
        results[i] = describe_tensor(session->region, outputs[i]);
    }
    return results;
}

/* getrusage would report the parent's peak from before the exec, if that was higher. */
size_t peak_rss_bytes(void)
{
    size_t kibibytes = 0;
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return 0;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, "VmHWM:", strlen("VmHWM:")) == 0)
            kibibytes = strtoull(line + strlen("VmHWM:"), NULL, 10);
    fclose(status);
    return kibibytes * 1024;
}

void make_folders(trp_region *region, const char *path)
{
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        const char *folder = trp_region_printf(region, "%.*s", (int)(end - path), path);
        if (mkdir(folder, 0777) != 0 && errno != EEXIST)
            trp_raise(region, TRP_ERR_IO, "cannot make the folder %s: %s", folder, strerror(errno));
    }
}

trp_initializer read_tensor(cli_session *session, const char *path, const trp_port *port)
{
    trp_initializer tensor;
    must(session, trp_read_tensor_file(session->region, path, port, &tensor, &session->error));
    return tensor;
}

const trp_tensor *wrap_literal(cli_session *session, const trp_literal *literal)
{
    if (literal->dtype == TRP_NO_DTYPE)
        return NULL;
    const void *elements = literal->data;
    if (literal->dtype == TRP_SEQUENCE) {
        const size_t count = (size_t)element_count(literal);
        const trp_tensor **items = TRP_NEW_ARRAY(session->region, const trp_tensor *, count);
        for (size_t i = 0; i < count; i++)
            items[i] = wrap_literal(session, trp_literal_item(literal, i));
        elements = (const void *)items;
    }
    trp_tensor *tensor;
    must(session, trp_tensor_wrap(session->runtime, literal->dtype, (size_t)literal->rank,
                                  literal->dims, (void *)elements, &tensor, &session->error));
    trp_region_defer(session->region, release_tensor, tensor);
    return tensor;
}

trp_literal describe_tensor(trp_region *region, const trp_tensor *tensor)
{
    if (!tensor)
        return (trp_literal){TRP_NO_DTYPE};
    trp_dtype dtype = trp_tensor_dtype(tensor);
    if (dtype == TRP_SEQUENCE) {
        const trp_tensor *const *tensors = trp_tensor_data(tensor);
        const size_t count = trp_tensor_count(tensor);
        const trp_literal **items = TRP_NEW_ARRAY(region, const trp_literal *, count);
        for (size_t i = 0; i < count; i++) {
            const trp_literal item = describe_tensor(region, tensors[i]);
            items[i] = TRP_COPY(region, &item, 1);
        }
        return trp_vector_literal(region, TRP_SEQUENCE, (const void *)items, count);
    }
    return (trp_literal){dtype, (int32_t)trp_tensor_rank(tensor), trp_tensor_dims(tensor),
                         trp_tensor_data(tensor), trp_tensor_count(tensor) * trp_dtype_size(dtype)};
}

int64_t element_count(const trp_literal *literal)
{
    return literal->size ? (int64_t)(literal->size / trp_dtype_size(literal->dtype)) : 0;
}

trp_literal convert_literal(trp_region *region, const trp_literal *literal, trp_dtype dtype)
{
    trp_literal result = trp_shape_literal(region, "", dtype, (size_t)literal->rank, literal->dims);
    void *elements = trp_allocate_elements(region, &result);
    for (int64_t i = 0, count = element_count(literal); i < count; i++) {
        if (trp_dtype_is_float(dtype))
            trp_set_real(dtype, elements, i, trp_get_real(literal->dtype, literal->data, i));
        else
            trp_set_integer(dtype, elements, i, trp_get_integer(literal->dtype, literal->data, i));
    }
    return result;
}
