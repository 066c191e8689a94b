/* troupe inspect: what a model takes and gives, and the plan that it compiles to. */
#include "cli.h"
#include "launches.h"

#include "import/import.h"
#include "ops/lower.h"

#include <stdio.h>
#include <string.h>

/* A property may be a whole vocabulary. */
#define LONGEST_SHOWN_VALUE 60

typedef struct inspection {
    cli_session *session;
    trp_model *model;
    trp_model_report report;
} inspection;

static void release_source(void *object)
{
    trp_source *source = object;
    trp_region_release(&source->files);
    trp_region_release(&source->region);
}

/* NULL for a file that does not read whole: loading it has the same complaint. */
static const trp_source *read_source(trp_region *region, const char *path)
{
    trp_source *source = TRP_NEW(region, trp_source);
    source->region.heap = source->files.heap = region->heap;
    trp_region_defer(region, release_source, source);
    const trp_status status = trp_import_file(source, path, NULL);
    return status == TRP_OK || (status == TRP_ERR_UNSUPPORTED && source->refusals.count) ? source
                                                                                         : NULL;
}

static void report_unsupported(cli_session *session, const trp_source *source,
                               trp_unsupported_list unsupported)
{
    trp_region *region = session->region;
    cJSON *root = json_root(region);
    TRP_EACH (refusal, source->refusals)
        fprintf(stderr, "troupe: %s\n", printable(region, *refusal));
    json_add_texts(region, root, "unsupported_types", source->refusals.items,
                   source->refusals.count);
    cJSON *array = cJSON_AddArrayToObject(root, "unsupported");
    TRP_EACH (entry, unsupported) {
        const trp_operator *op = &entry->first->op;
        const char *line = trp_region_printf(
            region, "unsupported operator %s%s%s (opset %lld): %zu %s '%s'", op->domain,
            *op->domain ? "." : "", op->type, (long long)op->opset, entry->uses,
            entry->uses == 1 ? "node," : "nodes, the first", entry->first->name);
        fprintf(stderr, "troupe: %s\n", printable(region, line));
        cJSON *item = json_append_object(array);
        json_add_text(region, item, "domain", op->domain);
        json_add_text(region, item, "op", op->type);
        json_add_count(item, "uses", entry->uses);
        json_add_text(region, item, "first_node", entry->first->name);
    }
    if (session->options->json)
        json_print(region, root);
    session->failed = true;
}

static void load_and_describe(void *context)
{
    inspection *subject = context;
    cli_session *session = subject->session;
    const cli_options *options = session->options;
    subject->model = load_model(session, options->operands.items[0]);
    input_list inputs = read_inputs(session, subject->model);
    if (options->inputs.count || options->dims.count)
        invent_inputs(session, subject->model, &inputs);
    must(session, trp_model_describe(subject->model, inputs.items, inputs.count, 0, session->region,
                                     &subject->report, &session->error));
}

/* As compiled, if it has been; else as declared. */
static const char *output_shape(const inspection *subject, size_t index)
{
    if (subject->report.deferred)
        return format_port_shape(subject->session->region, trp_model_output(subject->model, index));
    return subject->report.output_shapes[index];
}

/* What holds the port's tensors, such as "optional sequence"; "" for a plain one. */
static const char *container_of(trp_region *region, const trp_port *port)
{
    const char *kind =
        port->kind == TRP_PORT_MAP
            ? trp_region_printf(region, "map from %s", trp_dtype_name(port->key_dtype))
        : port->kind == TRP_PORT_SEQUENCE ? "sequence"
                                          : "";
    return port->is_optional ? trp_region_printf(region, "optional%s%s", *kind ? " " : "", kind)
                             : kind;
}

static void print_port(trp_region *region, const char *role, const trp_port *port,
                       const char *shape)
{
    printf("%-8s %s: ", role, printable(region, port->name));
    if (*container_of(region, port))
        printf("%s %s", container_of(region, port),
               port->kind == TRP_PORT_MAP        ? "to "
               : port->kind == TRP_PORT_SEQUENCE ? "of "
                                                 : "");
    if (port->dtype != TRP_NO_DTYPE)
        printf("%s ", trp_dtype_name(port->dtype));
    printf("%s%s\n", printable(region, shape), port->has_default ? " (has a default)" : "");
    for (size_t i = 0; i < port->labels.count; i++)
        printf("%s'%s'%s", i ? ", " : "labels   ", printable(region, port->labels.texts[i]),
               i + 1 < port->labels.count ? "" : "\n");
}

static void print_metadata(trp_region *region, const trp_metadata *metadata)
{
    if (*metadata->producer)
        printf("producer %s%s%s\n", printable(region, metadata->producer),
               *metadata->producer_version ? " " : "",
               printable(region, metadata->producer_version));
    for (size_t i = 0; i < metadata->property_count; i++) {
        const trp_property *property = &metadata->properties[i];
        size_t size = strlen(property->value);
        printf("metadata %s: ", printable(region, property->key));
        if (size > LONGEST_SHOWN_VALUE)
            printf("(%zu bytes; give --json to see them)\n", size);
        else
            puts(printable(region, property->value));
    }
}

static void print_inspection(const inspection *subject)
{
    trp_region *region = subject->session->region;
    const trp_model_report *report = &subject->report;
    for (size_t i = 0; i < trp_model_input_count(subject->model); i++) {
        const trp_port *port = trp_model_input(subject->model, i);
        print_port(region, "input", port, format_port_shape(region, port));
    }
    for (size_t i = 0; i < trp_model_output_count(subject->model); i++)
        print_port(region, "output", trp_model_output(subject->model, i), output_shape(subject, i));
    print_metadata(region, trp_model_metadata(subject->model));
    if (report->deferred) {
        printf("plan     made at the first run (give -i to see it): %s\n",
               printable(region, report->deferred));
        return;
    }
    for (size_t i = 0; i < report->assumption_count; i++)
        printf("assumes  %s\n", printable(region, report->assumptions[i]));
    printf("kernels  %zu\n", report->launch_count);
    printf("actors   %zu kernel, %zu switch, %zu gather, %zu loop\n", report->kernel_actors,
           report->switch_actors, report->gather_actors, report->loop_actors);
    printf("weights  %s\n", format_bytes(region, report->weight_bytes));
    if (report->sized)
        printf("arena    %s, for at most %s alive at once; and %s of kernels' workspace\n",
               format_bytes(region, report->arena_bytes), format_bytes(region, report->live_bytes),
               format_bytes(region, report->workspace_bytes));
    else
        puts("arena    depends on the sizes (give --dim NAME=N or -i to see it)");
    if (report->launch_count) {
        putchar('\n');
        print_launches(region, report);
    }
}

static cJSON *describe_port(trp_region *region, cJSON *array, const trp_port *port,
                            const char *shape)
{
    cJSON *item = json_append_object(array);
    json_add_text(region, item, "name", port->name);
    json_add_text(region, item, "type", trp_dtype_name(port->dtype));
    json_add_text(region, item, "shape", shape);
    if (*container_of(region, port))
        json_add_text(region, item, "container", container_of(region, port));
    if (port->labels.count)
        json_add_texts(region, item, "labels", port->labels.texts, port->labels.count);
    return item;
}

static void describe_metadata(trp_region *region, cJSON *object, const trp_metadata *metadata)
{
    json_add_text(region, object, "producer", metadata->producer);
    json_add_text(region, object, "producer_version", metadata->producer_version);
    json_add_text(region, object, "domain", metadata->domain);
    json_add_text(region, object, "description", metadata->description);
    json_add_text(region, object, "graph_name", metadata->graph_name);
    json_add_text(region, object, "graph_description", metadata->graph_description);
    cJSON_AddRawToObject(object, "version",
                         trp_region_printf(region, "%lld", (long long)metadata->version));
    cJSON *properties = cJSON_AddArrayToObject(object, "properties");
    for (size_t i = 0; i < metadata->property_count; i++) {
        cJSON *item = json_append_object(properties);
        json_add_text(region, item, "key", metadata->properties[i].key);
        json_add_text(region, item, "value", metadata->properties[i].value);
    }
}

static cJSON *describe_inspection(const inspection *subject)
{
    trp_region *region = subject->session->region;
    const trp_model_report *report = &subject->report;
    cJSON *root = json_root(region);
    cJSON *inputs = cJSON_AddArrayToObject(root, "inputs");
    for (size_t i = 0; i < trp_model_input_count(subject->model); i++) {
        const trp_port *port = trp_model_input(subject->model, i);
        cJSON *item = describe_port(region, inputs, port, format_port_shape(region, port));
        cJSON_AddBoolToObject(item, "has_default", port->has_default);
    }
    cJSON *outputs = cJSON_AddArrayToObject(root, "outputs");
    for (size_t i = 0; i < trp_model_output_count(subject->model); i++)
        describe_port(region, outputs, trp_model_output(subject->model, i),
                      output_shape(subject, i));
    describe_metadata(region, cJSON_AddObjectToObject(root, "metadata"),
                      trp_model_metadata(subject->model));
    cJSON_AddArrayToObject(root, "unsupported");
    json_add_text(region, root, "deferred", report->deferred);
    json_add_texts(region, root, "assumptions", report->assumptions, report->assumption_count);
    json_add_count(root, "kernels", report->launch_count);
    cJSON *actors = cJSON_AddObjectToObject(root, "actors");
    json_add_count(actors, "kernel", report->kernel_actors);
    json_add_count(actors, "switch", report->switch_actors);
    json_add_count(actors, "gather", report->gather_actors);
    json_add_count(actors, "loop", report->loop_actors);
    json_add_count(root, "weight_bytes", report->weight_bytes);
    if (report->sized) {
        json_add_count(root, "arena_bytes", report->arena_bytes);
        json_add_count(root, "live_bytes", report->live_bytes);
        json_add_count(root, "workspace_bytes", report->workspace_bytes);
    }
    json_add_launches(region, root, report, 0);
    return root;
}

void command_inspect(cli_session *session)
{
    start_runtime(session);
    inspection subject = {session};
    trp_error error;
    trp_status status = trp_region_try(session->region, load_and_describe, &subject, &error);

    /* Only a model that has no plan is searched: a plugin may know operators that troupe lacks.
     * Only loading can tell which, so with a device its complaint stands. */
    const char *device = session->options->model.device;
    const bool is_cpu_alone = !device || strcmp(device, "cpu") == 0;
    if (!subject.model || subject.report.deferred) {
        const trp_source *source =
            read_source(session->region, session->options->operands.items[0]);
        const trp_unsupported_list unsupported = source && is_cpu_alone
                                                     ? trp_find_unsupported(session->region, source)
                                                     : (trp_unsupported_list){0};
        if (unsupported.count || (source && source->refusals.count > 1)) {
            report_unsupported(session, source, unsupported);
            return;
        }
    }
    trp_raise_on_error(session->region, status, &error);
    if (session->options->output_path)
        write_model_page(session->region, &subject.report, session->options->operands.items[0],
                         session->options->output_path);
    if (session->options->json)
        json_print(session->region, describe_inspection(&subject));
    else
        print_inspection(&subject);
}
