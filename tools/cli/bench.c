/* troupe bench: latency and throughput, from clients that each run the model back to back. */
#include "cli.h"
#include "launches.h"

#include "base/string_table.h"
#include "sched/embed.h"
#include "tensor/dtype.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

/* Times go in a histogram, so that a long benchmark adds nothing to the memory it reports. Each
 * doubling has STEPS buckets, which keeps percentiles within 0.1%. */
#define STEPS 512
#define BUCKETS (STEPS * 40)

#define WARM_UP_SHARE 0.1
#define MOST_PROFILED_RUNS 1000

typedef struct workload {
    trp_model *model;
    input_list inputs;
    const trp_run_options *options;
    uint64_t deadline;
} workload;

typedef struct client {
    const workload *work;
    pthread_t thread;
    trp_tensor **outputs;
    trp_error error;
    uint64_t runs;
    uint64_t histogram[BUCKETS];
} client;

typedef struct figures {
    uint64_t runs;
    double median_us, p99_us, runs_per_s, first_result_us;
    size_t peak_rss_bytes;
    size_t error_count; /* 0 at the default precision. */
    double *errors;     /* Of each output. */
} figures;

/* Runs at least once, and stops at the first failure. */
static void *run_until_deadline(void *context)
{
    client *self = context;
    const workload *work = self->work;
    size_t output_count = trp_model_output_count(work->model);
    uint64_t end;
    do {
        uint64_t start = trp_now();
        if (trp_model_run_with(work->model, work->options, work->inputs.items, work->inputs.count,
                               self->outputs, output_count, &self->error) != TRP_OK)
            break;
        for (size_t i = 0; i < output_count; i++)
            trp_tensor_release(self->outputs[i]);
        end = trp_now();
        long bucket = lround(log2((double)(end - start + 1)) * STEPS);
        self->histogram[TRP_MIN(bucket, BUCKETS - 1)]++;
        self->runs++;
    } while (end < work->deadline);
    return NULL;
}

static const char *input_type(trp_region *region, const trp_input *input)
{
    trp_literal type = describe_tensor(region, input->tensor);
    return format_type(region, &type);
}

/* The fault may lie with inputs that the user has not seen. */
static _Noreturn void raise_run_failure(trp_region *region, input_list inputs,
                                        const trp_error *error)
{
    const char *list = "";
    for (size_t i = 0; i < inputs.count && strlen(list) < sizeof error->message; i++)
        list = append_item(region, list,
                           trp_region_printf(region, "%s: %s", inputs.items[i].name,
                                             input_type(region, &inputs.items[i])));
    if (!*list)
        trp_raise(region, error->status, "%s", error->message);
    trp_raise(region, error->status, "%s (the inputs were %s; -i and --dim set them)",
              error->message, list);
}

/* The first client is this thread. Returns the seconds that it all took. */
static double run_clients(cli_session *session, workload *work, client *clients, size_t count,
                          double seconds)
{
    for (size_t i = 0; i < count; i++) {
        memset(&clients[i], 0, sizeof *clients);
        clients[i].work = work;
        clients[i].outputs =
            TRP_NEW_ARRAY(session->region, trp_tensor *, trp_model_output_count(work->model));
    }
    uint64_t start = trp_now();
    work->deadline = start + (uint64_t)(seconds * 1e9);
    size_t started = 1;
    while (started < count && pthread_create(&clients[started].thread, NULL, run_until_deadline,
                                             &clients[started]) == 0)
        started++;
    run_until_deadline(&clients[0]);
    for (size_t i = 1; i < started; i++)
        pthread_join(clients[i].thread, NULL);
    double elapsed = (double)(trp_now() - start) / 1e9;

    if (started < count)
        trp_raise(session->region, TRP_ERR_NOMEM, "only %zu client threads could start", started);
    for (size_t i = 0; i < count; i++)
        if (clients[i].error.status != TRP_OK)
            raise_run_failure(session->region, work->inputs, &clients[i].error);
    return elapsed;
}

static double percentile_us(const client *clients, size_t count, uint64_t runs, double share)
{
    uint64_t seen = 0;
    for (int bucket = 0;; bucket++) {
        for (size_t i = 0; i < count; i++)
            seen += clients[i].histogram[bucket];
        if ((double)seen >= share * (double)runs)
            return round(exp2((double)bucket / STEPS)) / 1e3;
    }
}

/* `setup_ns` is what the runtime and the model took to make. */
static figures measure(cli_session *session, workload *work, uint64_t setup_ns)
{
    const cli_options *options = session->options;
    size_t count = options->clients;
    client *clients = TRP_NEW_ARRAY(session->region, client, count);
    figures result = {.first_result_us = (double)setup_ns / 1e3};
    result.first_result_us += run_clients(session, work, clients, 1, 0) * 1e6;
    run_clients(session, work, clients, count, options->seconds * WARM_UP_SHARE);
    start_trace(session);
    double elapsed = run_clients(session, work, clients, count, options->seconds);
    stop_trace(session);

    for (size_t i = 0; i < count; i++)
        result.runs += clients[i].runs;
    result.runs_per_s = (double)result.runs / elapsed;
    result.median_us = percentile_us(clients, count, result.runs, 0.5);
    result.p99_us = percentile_us(clients, count, result.runs, 0.99);
    result.peak_rss_bytes = peak_rss_bytes();
    return result;
}

static double relative_error(const trp_literal *got, const trp_literal *expected);

/* Of the items of sequences; or of strings, which are right or infinitely wrong. */
static double largest_error(const trp_literal *got, const trp_literal *expected)
{
    const trp_string *a = got->data, *b = expected->data;
    double largest = 0;
    for (size_t i = 0; i < (size_t)element_count(expected); i++)
        if (got->dtype == TRP_SEQUENCE)
            largest = fmax(largest,
                           relative_error(trp_literal_item(got, i), trp_literal_item(expected, i)));
        else if (!trp_strings_equal(a[i], b[i]))
            largest = INFINITY;
    return largest;
}

/* The length of the difference over that of the expected output. Infinite if the shapes differ, or
 * if the two are not finite in the same way. */
static double relative_error(const trp_literal *got, const trp_literal *expected)
{
    for (int axis = 0; axis < expected->rank; axis++)
        if (got->rank != expected->rank || got->dims[axis] != expected->dims[axis])
            return INFINITY;
    if (got->dtype != expected->dtype)
        return INFINITY;
    if (trp_dtype_is_indirect(got->dtype))
        return largest_error(got, expected);
    double differences = 0, squares = 0;
    for (int64_t i = 0, count = element_count(expected); i < count; i++) {
        const double a = trp_get_real(got->dtype, got->data, i);
        const double b = trp_get_real(expected->dtype, expected->data, i);
        if (isfinite(a) && isfinite(b)) {
            differences += (a - b) * (a - b);
            squares += b * b;
        } else if (a != b && !(isnan(a) && isnan(b))) {
            return INFINITY;
        }
    }
    return differences > 0 ? sqrt(differences / squares) : 0;
}

/* Loads the model again, at the default precision. */
static void measure_errors(cli_session *session, const workload *work, figures *result)
{
    cli_options options = *session->options;
    options.model.precision = TRP_NO_DTYPE;
    options.model.fast_products = false;
    cli_session plain = *session;
    plain.options = &options;
    const trp_literal *got = run_model(session, work->model, work->inputs);
    const trp_literal *expected =
        run_model(&plain, load_model(&plain, options.operands.items[0]), work->inputs);
    result->error_count = trp_model_output_count(work->model);
    result->errors = TRP_NEW_ARRAY(session->region, double, result->error_count);
    for (size_t i = 0; i < result->error_count; i++)
        result->errors[i] = relative_error(&got[i], &expected[i]);
}

static void print_figures(cli_session *session, const workload *work, const figures *result)
{
    trp_region *region = session->region;
    TRP_EACH (input, work->inputs)
        printf("input         %s: %s\n", printable(region, input->name), input_type(region, input));
    printf("runs          %llu (clients: %zu, workers: %zu)\n", (unsigned long long)result->runs,
           session->options->clients, trp_runtime_workers(session->runtime));
    printf("median        %.2f us\n", result->median_us);
    printf("p99           %.2f us\n", result->p99_us);
    printf("throughput    %.1f runs/s\n", result->runs_per_s);
    printf("first result  %.2f ms\n", result->first_result_us / 1e3);
    printf("peak memory   %s\n", format_bytes(region, result->peak_rss_bytes));
    for (size_t i = 0; i < result->error_count; i++)
        printf("error         %s: %.1e of its length, against fp32\n",
               printable(region, trp_model_output(work->model, i)->name), result->errors[i]);
}

static cJSON *describe_figures(cli_session *session, const workload *work, const figures *result)
{
    cJSON *root = json_root(session->region);
    cJSON_AddNumberToObject(root, "median_us", result->median_us);
    cJSON_AddNumberToObject(root, "p99_us", result->p99_us);
    cJSON_AddNumberToObject(root, "runs_per_s", result->runs_per_s);
    cJSON_AddNumberToObject(root, "first_result_us", round(result->first_result_us));
    json_add_count(root, "peak_rss_bytes", result->peak_rss_bytes);
    json_add_count(root, "runs", result->runs);
    json_add_count(root, "clients", session->options->clients);
    json_add_count(root, "workers", trp_runtime_workers(session->runtime));
    cJSON *described = cJSON_AddArrayToObject(root, "inputs");
    TRP_EACH (input, work->inputs) {
        trp_literal type = describe_tensor(session->region, input->tensor);
        json_add_tensor(session->region, json_append_object(described), input->name, &type);
    }
    if (result->error_count)
        cJSON_AddItemToObject(root, "errors",
                              cJSON_CreateDoubleArray(result->errors, (int)result->error_count));
    return root;
}

void command_bench(cli_session *session)
{
    const cli_options *options = session->options;
    trp_region *region = session->region;
    if (options->generate) {
        command_generate(session);
        return;
    }
    if (options->prompt)
        trp_raise(region, TRP_ERR_ARGUMENT, "--prompt needs --generate");
    uint64_t start = trp_now();
    start_runtime(session);
    workload work = {load_model(session, options->operands.items[0]), .options = &options->run};
    uint64_t setup_ns = trp_now() - start;
    work.inputs = read_inputs(session, work.model);
    invent_inputs(session, work.model, &work.inputs);
    figures result = measure(session, &work, setup_ns);
    if (options->model.precision || options->model.fast_products)
        measure_errors(session, &work, &result);

    trp_model_report report;
    size_t profiled_runs = TRP_MIN(result.runs / options->clients / 2 + 1, MOST_PROFILED_RUNS);
    if (options->profile)
        must(session, trp_model_describe(work.model, work.inputs.items, work.inputs.count,
                                         profiled_runs, region, &report, &session->error));
    if (options->json) {
        cJSON *root = describe_figures(session, &work, &result);
        if (options->profile)
            json_add_launches(region, root, &report, profiled_runs);
        json_print(region, root);
    } else {
        print_figures(session, &work, &result);
        if (options->profile)
            print_profile(region, &report, profiled_runs);
    }
}
