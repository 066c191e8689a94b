/* Records three actors in a row serving requests, with one fault planted.
 *
 *     pipeline FAULT TRACE NAME     NAME is the middle actor's, and the fault is its own:
 *
 *     slow, block        one message takes long: at work, or asleep
 *     flood              one request comes behind many other messages
 *     heavy, sleepy      every message takes long, and the requests come several at once */
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <troupe/trace.h>

#define REQUESTS 20
#define UNLUCKY 12
#define FLOOD 600
#define BURST 4

typedef struct job {
    trp_message message;
    trp_traced_request request;
    uint64_t tag; /* 0 for a job that is no request. */
    long work_us, sleep_us;
} job;

typedef struct stage {
    const char *name;
    bool has_fault;
    trp_actor self, next;
} stage;

static sem_t answered;

static void must(trp_status status)
{
    if (status != TRP_OK) {
        fprintf(stderr, "%s\n", trp_status_name(status));
        exit(1);
    }
}

/* In processor time, so that a busy machine cannot shorten it. */
static void work_for(long microseconds)
{
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 <
           microseconds);
}

static void receive(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self;
    const stage *here = state;
    job *task = (job *)message;
    uint64_t span = trp_trace_begin_span(runtime);
    work_for(here->has_fault ? task->work_us : 100);
    trp_trace_end_span(runtime, span, here->has_fault ? "search" : "copy");
    if (here->has_fault && task->sleep_us)
        nanosleep(&(struct timespec){0, task->sleep_us * 1000}, NULL);
    if (!task->tag)
        return;
    if (here->next) {
        must(trp_send(runtime, here->next, message));
    } else {
        trp_trace_end_request(runtime, &task->request, "query", task->tag, TRP_OK);
        trp_trace_counter(runtime, "balance", (double)task->tag - 104.5);
        sem_post(&answered);
    }
}

static const char *name_of(void *state)
{
    return ((const stage *)state)->name;
}

int main(int count, char **words)
{
    if (count != 4)
        return 2;
    bool floods = strcmp(words[1], "flood") == 0, is_slow = strcmp(words[1], "slow") == 0;
    bool blocks = strcmp(words[1], "block") == 0, is_heavy = strcmp(words[1], "heavy") == 0;
    bool is_sleepy = strcmp(words[1], "sleepy") == 0;
    int burst = is_heavy || is_sleepy ? BURST : 1;
    trp_runtime *runtime;
    must(
        trp_runtime_create(&(trp_runtime_options){sizeof(trp_runtime_options), 2}, &runtime, NULL));
    static const trp_behavior behavior = {receive, .name = name_of};
    stage stages[] = {{"parse"}, {words[3], true}, {"reply"}};
    for (int i = 2; i >= 0; i--) {
        stages[i].next = i < 2 ? stages[i + 1].self : 0;
        must(trp_spawn(runtime, &behavior, &stages[i], &stages[i].self));
    }

    static job requests[REQUESTS], noise[FLOOD];
    sem_init(&answered, 0, 0);
    must(trp_trace_start(runtime, &(trp_trace_options){sizeof(trp_trace_options), words[2]}, NULL));
    for (int i = 0; i < REQUESTS; i++) {
        for (int n = 0; floods && i == UNLUCKY && n < FLOOD; n++) {
            noise[n].work_us = 100;
            must(trp_send(runtime, stages[1].self, &noise[n].message));
        }
        requests[i].tag = 100 + (uint64_t)i;
        requests[i].work_us = is_slow && i == UNLUCKY ? 60000 : is_heavy ? 3000 : 100;
        requests[i].sleep_us = is_sleepy || (blocks && i == UNLUCKY) ? 8000 : 0;
        must(trp_send_traced(runtime, stages[0].self, &requests[i].message, &requests[i].request));
        for (int n = 0; (i + 1) % burst == 0 && n < burst; n++)
            sem_wait(&answered);
    }
    must(trp_runtime_drain(runtime, TRP_FOREVER));
    must(trp_trace_stop(runtime, NULL));
    trp_runtime_destroy(runtime);
    return 0;
}
