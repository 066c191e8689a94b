/* troupe's side of suite_serve.py, which describes the loads.
 *
 *     clients SILERO MINILM WORKERS SECONDS STREAMS BATCH SENTENCES PACED PERIOD_US
 *
 * STREAMS Silero clients and SENTENCES MiniLM clients each start a run when their last one ends.
 * With a BATCH of 0, each Silero client is a thread that makes blocking runs instead.
 * Beside them, PACED ("silero", "minilm" or "none") is run urgently every PERIOD_US: as
 * a started run, except that Silero with no such clients blocks.
 * Prints: their runs a second, the paced runs' p99 in us, and the CPU's ms for each paced run. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <troupe/troupe.h>
#include <unistd.h>

enum {
    CHUNK = 576,
    STATE = 128,
    SHORTEST = 4,
    LONGEST = 24,
    PACED_TOKENS = 16
};
enum {
    MAX_CLIENTS = 1024,
    MAX_SAMPLES = 1 << 16,
    WARM_UP_US = 300000
};

typedef struct client {
    trp_model *model;
    trp_input inputs[3];
    bool carries_state;
    size_t length; /* Of the next sentence. */
} client;

static trp_runtime *runtime;
static trp_queue *paced_runs; /* NULL if they block. */
static trp_tensor *tokens[LONGEST + 1], *ones[LONGEST + 1], *zeros[LONGEST + 1];
static atomic_size_t completed;

#define MUST(function, ...)                            \
    do {                                               \
        trp_error error;                               \
        if (function(__VA_ARGS__, &error) != TRP_OK) { \
            fprintf(stderr, "%s\n", error.message);    \
            _exit(1);                                  \
        }                                              \
    } while (0)

static double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static trp_tensor *create(trp_dtype dtype, size_t rank, const int64_t *dims)
{
    trp_tensor *tensor;
    MUST(trp_tensor_create, runtime, dtype, rank, dims, &tensor);
    return tensor;
}

static trp_tensor *integers(size_t rank, int64_t length, int64_t first, int64_t step)
{
    trp_tensor *tensor = create(TRP_I64, rank, (int64_t[]){1, length});
    for (int64_t i = 0; i < length; i++)
        ((int64_t *)trp_tensor_data(tensor))[i] = first + i * step;
    return tensor;
}

static client new_stream(trp_model *silero)
{
    trp_tensor *sound = create(TRP_F32, 2, (int64_t[]){1, CHUNK});
    for (int i = 0; i < CHUNK; i++)
        ((float *)trp_tensor_data(sound))[i] = (float)drand48() * 0.2f - 0.1f;
    trp_tensor *state = create(TRP_F32, 3, (int64_t[]){2, 1, STATE}),
               *rate = integers(0, 1, 16000, 0);
    return (client){silero, {{"input", sound}, {"state", state}, {"sr", rate}}, true};
}

static void choose_sentence(client *c)
{
    c->inputs[0] = (trp_input){"input_ids", tokens[c->length]};
    c->inputs[1] = (trp_input){"attention_mask", ones[c->length]};
    c->inputs[2] = (trp_input){"token_type_ids", zeros[c->length]};
}

static client new_writer(trp_model *minilm, size_t length)
{
    client c = {minilm, .length = length};
    choose_sentence(&c);
    return c;
}

static void keep_state(client *c, trp_tensor **outputs)
{
    trp_tensor_release(outputs[0]);
    if (c->carries_state) {
        trp_tensor_release((trp_tensor *)c->inputs[1].tensor);
        c->inputs[1].tensor = outputs[1];
    }
}

static void take_outputs(client *c, trp_pending *run)
{
    trp_tensor *outputs[2];
    MUST(trp_pending_result, run, outputs, 1 + c->carries_state);
    trp_pending_release(run);
    keep_state(c, outputs);
}

static void start(client *c);

static void on_end(void *context, trp_pending *run)
{
    client *c = context;
    take_outputs(c, run);
    if (!c->carries_state) {
        c->length = c->length == LONGEST ? SHORTEST : c->length + 1;
        choose_sentence(c);
    }
    atomic_fetch_add_explicit(&completed, 1, memory_order_relaxed);
    start(c);
}

static void start(client *c)
{
    trp_completion completion = {.size = sizeof completion, .callback = on_end, .context = c};
    MUST(trp_model_start, c->model, NULL, c->inputs, 3, &completion, NULL);
}

static void *keep_running(void *context)
{
    for (client *c = context;;) {
        trp_tensor *outputs[2];
        MUST(trp_model_run, c->model, c->inputs, 3, outputs, 2);
        keep_state(c, outputs);
        atomic_fetch_add_explicit(&completed, 1, memory_order_relaxed);
    }
    return NULL;
}

static void run_urgently(client *c)
{
    trp_run_options options = {.size = sizeof options, .urgent = true};
    if (!paced_runs) {
        trp_tensor *outputs[2];
        MUST(trp_model_run_with, c->model, &options, c->inputs, 3, outputs, 1 + c->carries_state);
        keep_state(c, outputs);
        return;
    }
    trp_completion completion = {.size = sizeof completion, .queue = paced_runs};
    MUST(trp_model_start, c->model, &options, c->inputs, 3, &completion, NULL);
    trp_pending *run;
    while (!(run = trp_queue_pop(paced_runs)))
        poll(&(struct pollfd){trp_queue_fd(paced_runs), POLLIN}, 1, -1);
    take_outputs(c, run);
}

/* Each latency counts from when the run was due. Returns how many there were. */
static size_t pace(client *c, double duration, double period, double *latencies)
{
    size_t count = 0;
    double begin = seconds_on(CLOCK_MONOTONIC);
    for (; count < MAX_SAMPLES && seconds_on(CLOCK_MONOTONIC) < begin + duration; count++) {
        double due = begin + (double)count * period, wait = due - seconds_on(CLOCK_MONOTONIC);
        if (wait > 0)
            usleep((useconds_t)(wait * 1e6));
        run_urgently(c);
        latencies[count] = seconds_on(CLOCK_MONOTONIC) - due;
    }
    return count;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    if (argc != 10)
        return 2;
    size_t workers = strtoul(argv[3], NULL, 10), streams = strtoul(argv[5], NULL, 10);
    size_t batch = strtoul(argv[6], NULL, 10), writers = strtoul(argv[7], NULL, 10);
    double duration = strtod(argv[4], NULL), period = strtod(argv[9], NULL) / 1e6;
    if (streams + writers > MAX_CLIENTS)
        return 2;

    trp_model *silero, *minilm;
    trp_runtime_options options = {.size = sizeof options, .workers = workers};
    MUST(trp_runtime_create, &options, &runtime);
    if (streams + writers > 0 || strcmp(argv[8], "silero") != 0)
        MUST(trp_queue_create, runtime, &paced_runs);
    MUST(trp_model_load, runtime, argv[1], NULL, &silero);
    MUST(trp_model_load, runtime, argv[2], NULL, &minilm);
    static const int input_axes[] = {0, 1, TRP_NO_BATCH_AXIS}, output_axes[] = {0, 1};
    if (batch > 1)
        MUST(trp_model_enable_batching, silero, input_axes, output_axes, batch);
    for (int length = SHORTEST; length <= LONGEST; length++) {
        tokens[length] = integers(2, length, 1000, 997);
        ones[length] = integers(2, length, 1, 0);
        zeros[length] = integers(2, length, 0, 0);
    }

    static client clients[MAX_CLIENTS];
    for (size_t i = 0; i < streams + writers; i++) {
        size_t length = SHORTEST + i % (LONGEST - SHORTEST + 1);
        clients[i] = i < streams ? new_stream(silero) : new_writer(minilm, length);
        pthread_t thread;
        if (batch > 0 || i >= streams)
            start(&clients[i]);
        else if (pthread_create(&thread, NULL, keep_running, &clients[i]) != 0)
            return 1;
    }
    client paced =
        strcmp(argv[8], "silero") ? new_writer(minilm, PACED_TOKENS) : new_stream(silero);
    /* For a second after an urgent run, the workers keep yielding to other threads. */
    if (strcmp(argv[8], "none") != 0)
        run_urgently(&paced);
    usleep(WARM_UP_US);

    static double latencies[MAX_SAMPLES];
    size_t before = completed, count = 1;
    double begin = seconds_on(CLOCK_MONOTONIC), cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    if (strcmp(argv[8], "none") != 0)
        count = pace(&paced, duration, period, latencies);
    else
        usleep((useconds_t)(duration * 1e6));
    double rate = (double)(completed - before) / (seconds_on(CLOCK_MONOTONIC) - begin);
    cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    qsort(latencies, count, sizeof *latencies, ascending);
    printf("%f %f %f\n", rate, latencies[count * 99 / 100] * 1e6, cpu / (double)count * 1e3);
    fflush(stdout);
    _exit(0); /* The clients are still running. */
}
