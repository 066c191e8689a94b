/* troupe check: ONNX test cases, each a folder with model.onnx and test_data_set_N folders. */
#include "cli.h"
#include "tools/text.h"

#include "base/string_table.h"
#include "tensor/dtype.h"

#include <dirent.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How far below a named folder to look for cases. */
#define SEARCH_DEPTH 2

typedef struct test_case {
    cli_session session;
    const char *dir;
} test_case;

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* The paths of the entries whose names start with `prefix`, in order, but for hidden ones. */
static word_list list_folder(trp_region *region, const char *dir, const char *prefix)
{
    word_list paths = {0};
    struct dirent **entries = NULL;
    int count = scandir(dir, &entries, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (*name != '.' && strncmp(name, prefix, strlen(prefix)) == 0)
            TRP_PUSH(region, paths, trp_region_printf(region, "%s/%s", dir, name));
        free(entries[i]);
    }
    free(entries);
    return paths;
}

static void find_cases(trp_region *region, const char *dir, int depth, word_list *cases)
{
    if (exists(trp_region_printf(region, "%s/model.onnx", dir)) ||
        exists(trp_region_printf(region, "%s/test_data_set_0", dir))) {
        TRP_PUSH(region, *cases, dir);
    } else if (depth) {
        word_list entries = list_folder(region, dir, "");
        TRP_EACH (entry, entries)
            find_cases(region, *entry, depth - 1, cases);
    }
}

static bool elements_agree(const cli_options *options, const trp_literal *got,
                           const trp_literal *expected, int64_t index)
{
    trp_dtype dtype = got->dtype;
    if (dtype == TRP_STRING)
        return trp_strings_equal(((const trp_string *)got->data)[index],
                                 ((const trp_string *)expected->data)[index]);
    if (!trp_dtype_is_float(dtype))
        return trp_get_integer(dtype, got->data, index) ==
               trp_get_integer(dtype, expected->data, index);
    double a = trp_get_real(dtype, got->data, index);
    double b = trp_get_real(dtype, expected->data, index);
    if (!isfinite(a) || !isfinite(b))
        return a == b || (isnan(a) && isnan(b));
    return fabs(a - b) <= options->atol + options->rtol * fabs(b);
}

static void compare(cli_session *session, const char *output, const trp_literal *got,
                    const trp_literal *expected)
{
    trp_region *region = session->region;
    const char *got_type = format_type(region, got);
    const char *expected_type = format_type(region, expected);
    if (strcmp(got_type, expected_type) != 0)
        trp_raise(region, TRP_ERR_SHAPE, "%s is %s, expected %s", output, got_type, expected_type);
    long long count = element_count(got);
    if (got->dtype == TRP_SEQUENCE) {
        for (size_t i = 0; i < (size_t)count; i++)
            compare(session, trp_region_printf(region, "%s, item %zu,", output, i),
                    trp_literal_item(got, i), trp_literal_item(expected, i));
        return;
    }
    long long wrong = 0;
    long long first = 0;
    for (long long i = 0; i < count; i++)
        if (!elements_agree(session->options, got, expected, i) && wrong++ == 0)
            first = i;
    if (wrong)
        trp_raise(region, TRP_ERR_RANGE,
                  "%s differs in %lld of %lld elements; element %lld is %s, expected %s", output,
                  wrong, count, first, format_element(region, got, first, 9),
                  format_element(region, expected, first, 9));
}

/* A file that does not name one of the model's inputs is for the next with no initializer. */
static input_list read_case_inputs(cli_session *session, const trp_model *model, const char *dir)
{
    input_list inputs = {0};
    word_list files = list_folder(session->region, dir, "input_");
    size_t next = 0;
    TRP_EACH (path, files) {
        const trp_port *in_order;
        do
            in_order = trp_model_input(model, next++);
        while (in_order && in_order->has_default && !in_order->is_optional);
        trp_initializer tensor = read_tensor(session, *path, in_order);
        bool by_name = !in_order || trp_find_input(model, tensor.name);
        TRP_PUSH(session->region, inputs,
                 {by_name ? tensor.name : in_order->name, wrap_literal(session, tensor.literal)});
    }
    return inputs;
}

static void check_data_set(cli_session *session, trp_model *model, const char *dir)
{
    trp_region *region = session->region;
    const trp_literal *outputs = run_model(session, model, read_case_inputs(session, model, dir));
    word_list files = list_folder(region, dir, "output_");
    if (files.count != trp_model_output_count(model))
        trp_raise(region, TRP_ERR_FORMAT, "%s has %zu output files, but the model has %zu outputs",
                  basename(dir), files.count, trp_model_output_count(model));
    for (size_t i = 0; i < files.count; i++)
        compare(session,
                trp_region_printf(region, "%s: output '%s'", basename(dir),
                                  trp_model_output(model, i)->name),
                &outputs[i],
                read_tensor(session, files.items[i], trp_model_output(model, i)).literal);
}

static void check_case(void *context)
{
    test_case *test = context;
    trp_region *region = test->session.region;
    trp_model *model =
        load_model(&test->session, trp_region_printf(region, "%s/model.onnx", test->dir));
    word_list data_sets = list_folder(region, test->dir, "test_data_set_");
    if (!data_sets.count)
        trp_raise(region, TRP_ERR_FORMAT, "there is no test_data_set_0 folder");
    TRP_EACH (dir, data_sets)
        check_data_set(&test->session, model, *dir);
}

static trp_status try_case(const cli_session *session, const char *dir, trp_error *error)
{
    trp_region region = {.heap = session->region->heap};
    test_case test = {{&region, session->options, session->runtime}, dir};
    trp_status status = trp_region_try(&region, check_case, &test, error);
    trp_region_release(&region);
    return status;
}

/* The case's line names its folder already. */
static const char *without_model_path(trp_region *region, const char *message, const char *dir)
{
    const char *prefix = trp_region_printf(region, "%s/", dir);
    return strncmp(message, prefix, strlen(prefix)) == 0 ? message + strlen(prefix) : message;
}

void command_check(cli_session *session)
{
    const cli_options *options = session->options;
    trp_region *region = session->region;
    word_list cases = {0};
    for (size_t i = 0; i < options->operands.count; i++) {
        size_t found = cases.count;
        find_cases(region, options->operands.items[i], SEARCH_DEPTH, &cases);
        if (cases.count == found) /* It will fail for want of its model. */
            TRP_PUSH(region, cases, options->operands.items[i]);
    }

    start_runtime(session);
    start_trace(session);
    cJSON *root = json_root(region);
    cJSON *failures = cJSON_AddArrayToObject(root, "failures");
    size_t failed = 0;
    TRP_EACH (dir, cases) {
        trp_error error;
        if (try_case(session, *dir, &error) == TRP_OK)
            continue;
        failed++;
        const char *reason = without_model_path(region, error.message, *dir);
        if (options->json) {
            cJSON *failure = json_append_object(failures);
            json_add_text(region, failure, "case", *dir);
            json_add_text(region, failure, "reason", reason);
        } else {
            printf("FAIL %s: %s\n", printable(region, *dir), printable(region, reason));
            fflush(stdout);
        }
    }
    stop_trace(session);
    json_add_count(root, "passed", cases.count - failed);
    json_add_count(root, "failed", failed);
    if (options->json)
        json_print(region, root);
    else
        printf("%zu passed, %zu failed\n", cases.count - failed, failed);
    session->failed = failed > 0;
}
