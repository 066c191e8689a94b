/* troupe plugin-check FILE.so[:OPTIONS] [CASE...]: tests for plugin writers. */
#include "cases.h"
#include "crash.h"
#include "model.h"
#include "trial.h"

#include "actors/run/engine.h"
#include "backend/device.h"
#include "base/map.h"
#include "graph/weights.h"
#include "tools/cli/cli.h"
#include "tools/text.h"

#include <stdio.h>
#include <string.h>

typedef struct checking {
    cli_session *session;
    trp_host host;
    trp_device device;
    size_t passed, failed, declined;
    cJSON *failures;

    const check_case *current;
    trp_region scratch; /* The current case's. */
} checking;

static void close_device(void *device)
{
    trp_device_close(device);
}

static void open_device(checking *check, const char *target)
{
    cli_session *session = check->session;
    const char *suffix = strstr(target, ".so:");
    int length = suffix ? (int)(suffix - target) + 3 : (int)strlen(target);
    /* The loader would look for a bare name among the system's libraries. */
    check->device.path =
        trp_region_printf(session->region, "%s%.*s", *target == '/' ? "" : "./", length, target);
    check->device.options = suffix ? suffix + 4 : "";
    check->host = trp_weights_host(session->region->heap);
    trp_engine *engine;
    trp_status status = trp_engine_of(session->runtime, &engine, &session->error);
    if (status == TRP_OK)
        status =
            trp_device_open(&check->device, NULL, &check->host, &engine->pool, &session->error);
    if (status != TRP_OK)
        trp_raise(session->region, status, "plugin %s: %s", target, session->error.message);
    trp_region_defer(session->region, close_device, &check->device);
}

/* False if the device declines. */
static bool offer(checking *check, trp_conv_layout bare_layout, trp_primitive *out_primitive)
{
    const char *name = check->current->name;
    sample made = {&check->scratch, trp_hash(0, name, strlen(name)), .absolute_tolerance = 1e-6,
                   .conv_layout = check->device.table.conv_layout, .bare_layout = bare_layout};
    made.launch = (trp_launch){.name = name, .operands = made.operands};
    check->current->make(&made, check->current);
    *out_primitive = made.launch.primitive;
    return try_sample(&check->device, &made);
}

/* A product that is declined is offered again without its epilogue, as core/compile/devices.c does.
 */
static void try_case(void *context)
{
    checking *check = context;
    trp_conv_layout needed = check->device.table.conv_layout;
    trp_primitive primitive;
    bool is_taken = offer(check, TRP_ANY_LAYOUT, &primitive);
    bool is_conv = primitive == TRP_PRIM_CONV;
    if (!is_taken && is_conv && needed != TRP_CHANNELS_FIRST)
        is_taken = offer(check, TRP_CHANNELS_LAST, &primitive);
    if (!is_taken && (is_conv ? needed != TRP_CHANNELS_LAST : primitive == TRP_PRIM_MATMUL))
        is_taken = offer(check, TRP_CHANNELS_FIRST, &primitive);
    ++*(is_taken ? &check->passed : &check->declined);
}

/* `fault` is NULL for a pass. */
static void report(void *context, const char *name, const char *fault)
{
    checking *check = context;
    trp_region *region = check->session->region;
    ++*(fault ? &check->failed : &check->passed);
    if (!fault)
        return;
    cJSON *failure = json_append_object(check->failures);
    json_add_text(region, failure, "case", name);
    json_add_text(region, failure, "reason", fault);
    if (!check->session->options->json)
        printf("FAILED %s: %s\n", printable(region, name), printable(region, fault));
}

static void run_case(checking *check, const char *target, const check_case *each)
{
    cli_session *session = check->session;
    const char *repeat = trp_region_printf(session->region, "troupe plugin-check %s %s",
                                           printable(session->region, target), each->name);
    on_crash_print("CRASHED %s\n  to repeat: %s\n", each->name, repeat);
    check->current = each;
    trp_status status = trp_region_try(&check->scratch, try_case, check, &session->error);
    trp_region_release(&check->scratch);
    on_crash_print("%s", "");
    if (status == TRP_OK)
        return;
    report(check, each->name, session->error.message);
    if (!session->options->json)
        printf("  to repeat: %s\n", repeat);
    (void)fflush(stdout);
}

/* A word names the cases that it begins, up to a slash. */
static bool is_wanted(const word_list *operands, const char *name)
{
    for (size_t i = 1; i < operands->count; i++) {
        size_t length = strlen(operands->items[i]);
        if (strncmp(name, operands->items[i], length) == 0 && strchr("/", name[length]))
            return true;
    }
    return operands->count == 1;
}

static void run_cases(checking *check, const word_list *operands)
{
    case_list list = {check->session->region};
    list_area_cases(&list);
    list_primitive_cases(&list);
    TRP_EACH (each, list.cases)
        if (is_wanted(operands, each->name))
            run_case(check, operands->items[0], each);
}

void command_plugin_check(cli_session *session)
{
    trp_region *region = session->region;
    const word_list *operands = &session->options->operands;
    const char *model = session->options->model_path;
    if (model && operands->count > 1)
        trp_raise(region, TRP_ERR_ARGUMENT, "give either --model or cases");
    if (!model && session->options->inputs.count + session->options->dims.count > 0)
        trp_raise(region, TRP_ERR_ARGUMENT, "--input and --dim need --model");
    start_runtime(session);
    checking *check = TRP_NEW(region, checking);
    *check = (checking){session, .scratch.heap = region->heap};
    open_device(check, operands->items[0]);
    cJSON *root = json_root(region);
    check->failures = cJSON_AddArrayToObject(root, "failures");

    if (model)
        check_model(session, &check->device, model, report, check);
    else
        run_cases(check, operands);

    json_add_count(root, "passed", check->passed);
    json_add_count(root, "failed", check->failed);
    if (!model)
        json_add_count(root, "declined", check->declined);
    if (session->options->json)
        json_print(region, root);
    else if (model)
        printf("%zu passed, %zu failed\n", check->passed, check->failed);
    else
        printf("%s declined %zu cases\n%zu passed, %zu failed\n",
               printable(region, check->device.table.name), check->declined, check->passed,
               check->failed);
    session->failed = check->failed > 0;
    if (check->passed + check->failed == 0)
        trp_raise(region, TRP_ERR_DEVICE, "nothing ran: %s",
                  model ? "the plugin took no launch of the model"
                  : check->declined
                      ? "the plugin declined every case; to check its own operators, give --model"
                      : "no case has such a name");
}
