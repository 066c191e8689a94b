/* How long other work waits for a long launch: troupe's side of a row of suite_serve.py.
 *
 *     latency WORKERS SIDE
 *
 * While a MatMul of two squares of that side runs, it times timers, trp_ask, urgent runs, deadlines
 * and cancellation. Prints the 99th percentile of each, in microseconds. */
#include <poll.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <troupe/troupe.h>
#include <unistd.h>

enum {
    TIMER,
    ASK,
    URGENT,
    DEADLINE,
    CANCEL,
    KINDS,
    SAMPLES = 100,
    DELAY_NS = 2000000
};

static trp_runtime *runtime;
static trp_queue *queue;
static trp_model *product;
static sem_t rung;

static void must(trp_status status)
{
    if (status != TRP_OK) {
        fprintf(stderr, "latency: status %d\n", status);
        exit(1);
    }
}

static double now_us(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static void answer(trp_runtime *own, trp_actor self, void *state, trp_message *message)
{
    (void)self, (void)state;
    if (message->reply_to)
        trp_send(own, message->reply_to, message);
    else
        sem_post(&rung);
}

static trp_pending *start(const trp_tensor *x, trp_run_options options)
{
    trp_pending *run;
    options.size = sizeof options;
    must(trp_model_start(product, &options, &(trp_input){NULL, x}, 1,
                         &(trp_completion){sizeof(trp_completion), .queue = queue}, &run, NULL));
    return run;
}

static void await(trp_pending *run)
{
    for (trp_pending *ended = NULL; ended != run; trp_pending_release(ended)) {
        poll(&(struct pollfd){trp_queue_fd(queue), POLLIN}, 1, -1);
        ended = trp_queue_pop(queue);
    }
    trp_pending_release(run);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    trp_runtime_options options = {sizeof options, strtoul(argv[1], NULL, 10)};
    const int64_t side = strtol(argv[2], NULL, 10);
    must(trp_runtime_create(&options, &runtime, NULL));
    must(trp_queue_create(runtime, &queue, NULL));
    trp_builder *b = trp_builder_create(runtime, 21);
    trp_builder_input(b, "x", TRP_F32, "n, n");
    trp_builder_node(b, "MatMul", "x, x", "y");
    trp_builder_outputs(b, "y");
    must(trp_builder_finish(b, NULL, &product, NULL));
    trp_tensor *large, *small;
    must(trp_tensor_create(runtime, TRP_F32, 2, (int64_t[]){side, side}, &large, NULL));
    must(trp_tensor_create(runtime, TRP_F32, 2, (int64_t[]){16, 16}, &small, NULL));
    trp_actor actor;
    must(trp_spawn(runtime, &(trp_behavior){answer}, NULL, &actor));
    sem_init(&rung, 0, 0);

    static double times[KINDS][SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        trp_pending *long_run = start(large, (trp_run_options){0});
        for (int kind = 0; kind < KINDS; kind++) {
            usleep(3000 + 37 * (unsigned)i);
            double began = now_us() + (kind == TIMER || kind == DEADLINE ? DELAY_NS / 1e3 : 0);
            trp_notice notice = {0};
            if (kind == TIMER) {
                must(trp_send_after(runtime, actor, &notice, DELAY_NS));
                sem_wait(&rung);
            } else if (kind == ASK) {
                must(trp_ask(runtime, actor, &notice.message, TRP_FOREVER, &(trp_message *){0}));
            } else if (kind == URGENT) {
                await(start(small, (trp_run_options){.urgent = true}));
            } else if (kind == DEADLINE) {
                await(start(large, (trp_run_options){.timeout_ns = DELAY_NS}));
            } else {
                trp_pending_cancel(long_run);
                await(long_run);
            }
            times[kind][i] = now_us() - began;
        }
    }
    for (int kind = 0; kind < KINDS; kind++) {
        qsort(times[kind], SAMPLES, sizeof(double), compare);
        printf("%.0f ", times[kind][SAMPLES * 99 / 100 - 1]);
    }
    trp_runtime_destroy(runtime);
    return puts("") == EOF;
}
