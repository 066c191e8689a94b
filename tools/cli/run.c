/* troupe run: one run, on tensor files. */
#include "cli.h"
#include "tools/text.h"

#include "tensor/dtype.h"

#include <math.h>
#include <stdio.h>

#define SHOWN_VALUES 10
#define SHOWN_BYTES 200

static const char *write_output(cli_session *session, size_t index, const trp_port *port,
                                trp_literal output)
{
    const cli_options *options = session->options;
    const char *name = port->name;
    const bool is_tensor = output.dtype != TRP_SEQUENCE && output.dtype != TRP_NO_DTYPE;
    const bool is_npy = options->format == TRP_FORMAT_NPY && is_tensor;
    const trp_dtype dtype = output.dtype;
    if (is_npy && (dtype == TRP_BF16 || trp_dtype_is_narrow(dtype))) {
        output =
            convert_literal(session->region, &output, trp_dtype_is_float(dtype) ? TRP_F32 : TRP_I8);
        fprintf(stderr, "troupe: wrote output '%s' as %s: NumPy has no %s\n",
                printable(session->region, name), trp_dtype_name(output.dtype),
                trp_dtype_name(dtype));
    }
    const char *path = trp_region_printf(session->region, "%s/output_%zu.%s", options->output_path,
                                         index, is_npy ? "npy" : "pb");
    const trp_status status =
        trp_write_tensor_file(session->region, path, is_npy ? TRP_FORMAT_NPY : TRP_FORMAT_PB, port,
                              &(trp_initializer){name, &output}, &session->error);
    if (status == TRP_ERR_UNSUPPORTED && is_npy)
        trp_raise(session->region, status, "%s; give --format pb", session->error.message);
    must(session, status);
    return path;
}

static const char *format_briefly(trp_region *region, const trp_literal *output, int64_t index)
{
    const trp_string *strings = output->data;
    if (output->dtype != TRP_STRING || strings[index].size <= SHOWN_BYTES)
        return format_element(region, output, index, 6);
    trp_string start = {strings[index].data, SHOWN_BYTES};
    while (start.size > 0 && (start.data[start.size] & 0xc0) == 0x80)
        start.size--;
    return trp_region_printf(
        region, "%s... (%zu bytes)",
        format_element(region, &(trp_literal){TRP_STRING, .data = &start}, 0, 0),
        strings[index].size);
}

static void print_output(trp_region *region, const char *name, const trp_literal *output)
{
    int64_t count = element_count(output);
    printf("%s: %s", printable(region, name), format_type(region, output));
    if (output->dtype == TRP_SEQUENCE || output->dtype == TRP_NO_DTYPE) {
        putchar('\n');
        for (size_t i = 0; i < (size_t)TRP_MIN(count, SHOWN_VALUES); i++)
            print_output(region, trp_region_printf(region, "%s[%zu]", name, i),
                         trp_literal_item(output, i));
        return;
    }
    printf(" =");
    for (int64_t i = 0; i < TRP_MIN(count, SHOWN_VALUES); i++)
        printf(" %s", format_briefly(region, output, i));
    puts(count > SHOWN_VALUES ? " ..." : count ? "" : " (empty)");
}

static void describe_output(trp_region *region, cJSON *object, const char *name,
                            const trp_literal *output, const char *path)
{
    json_add_tensor(region, object, name, output);
    json_add_text(region, object, "file", path);
    cJSON *values = cJSON_AddArrayToObject(object, "first_values");
    for (int64_t i = 0; i < TRP_MIN(element_count(output), SHOWN_VALUES); i++) {
        if (output->dtype == TRP_SEQUENCE) {
            describe_output(region, json_append_object(values), NULL,
                            trp_literal_item(output, (size_t)i), NULL);
            continue;
        }
        const char *text = format_element(region, output, i, output->dtype == TRP_F64 ? 17 : 9);
        bool is_json =
            output->dtype == TRP_STRING || isfinite(trp_get_real(output->dtype, output->data, i));
        cJSON_AddItemToArray(values, is_json ? cJSON_CreateRaw(text) : cJSON_CreateString(text));
    }
}

void command_run(cli_session *session)
{
    const cli_options *options = session->options;
    trp_region *region = session->region;
    start_runtime(session);
    trp_model *model = load_model(session, options->operands.items[0]);
    input_list inputs = read_inputs(session, model);
    watch_launches(session);
    start_trace(session);
    const trp_literal *outputs = run_model(session, model, inputs);
    stop_trace(session);

    if (options->output_path)
        make_folders(region, options->output_path);
    cJSON *root = json_root(region);
    cJSON *described = cJSON_AddArrayToObject(root, "outputs");
    for (size_t i = 0; i < trp_model_output_count(model); i++) {
        const char *name = trp_model_output(model, i)->name;
        const char *path = options->output_path
                               ? write_output(session, i, trp_model_output(model, i), outputs[i])
                               : NULL;
        if (options->json)
            describe_output(region, json_append_object(described), name, &outputs[i], path);
        else
            print_output(region, name, &outputs[i]);
    }
    if (options->json)
        json_print(region, root);
}
