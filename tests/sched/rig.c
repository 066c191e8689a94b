#include "tests/sched/rig.h"

#include "tests/support/counting_heap.h"

#include <stdlib.h>

trp_runtime *make_runtime(size_t workers)
{
    counting_heap *heap = malloc(sizeof *heap);
    counting_heap_init(heap, 0);
    trp_runtime_options options = {sizeof options, workers, &heap->allocator,
                                   .no_workers = !workers};
    trp_runtime *runtime;
    ASSERT_OK(trp_runtime_create(&options, &runtime, NULL));
    return runtime;
}

void finish(trp_runtime *runtime)
{
    counting_heap *heap = trp_runtime_allocator(runtime)->context;
    trp_runtime_destroy(runtime);
    cr_assert_eq(heap->live, 0);
    free(heap);
}

void settle(trp_runtime *runtime)
{
    REQUIRE(trp_runtime_drain(runtime, PATIENCE) == TRP_OK);
}

trp_runtime_counters counters_of(trp_runtime *runtime)
{
    trp_runtime_counters counters = {sizeof counters};
    trp_runtime_read_counters(runtime, &counters);
    return counters;
}

trp_actor spawn(trp_runtime *runtime, const trp_behavior *behavior, void *state)
{
    trp_actor actor;
    REQUIRE(trp_spawn(runtime, behavior, state, &actor) == TRP_OK);
    return actor;
}

void sleep_for(uint64_t time)
{
    struct timespec delay = trp_timespec(time);
    nanosleep(&delay, NULL);
}

void spin_for(uint64_t time)
{
    for (uint64_t end = trp_now() + time; trp_now() < end;)
        trp_spin_pause();
}

typedef struct thread_job {
    pthread_t thread;
    void (*body)(void *, size_t);
    void *context;
    size_t index;
} thread_job;

static void *run_job(void *context)
{
    thread_job *job = context;
    job->body(job->context, job->index);
    return NULL;
}

void on_threads(size_t count, void (*body)(void *, size_t), void *context)
{
    thread_job jobs[count];
    for (size_t i = 0; i < count; i++) {
        jobs[i] = (thread_job){.body = body, .context = context, .index = i};
        REQUIRE(pthread_create(&jobs[i].thread, NULL, run_job, &jobs[i]) == 0);
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(jobs[i].thread, NULL);
}

uint32_t next_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*seed >> 33);
}

letter *letter_of(trp_message *message)
{
    return TRP_CONTAINER_OF(message, letter, notice.message);
}

static void count_release(trp_message *message)
{
    letter_of(message)->released++;
}

trp_notice *notice_of(letter *self)
{
    self->notice.message.release = count_release;
    return &self->notice;
}

trp_message *message_of(letter *self)
{
    return &notice_of(self)->message;
}

void record(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self;
    recorder *notes = state;
    notes->entered = true;
    AWAIT(!notes->held);
    letter *received = letter_of(message);
    received->order = notes->count + 1;
    received->time = trp_now();
    received->received++;
    notes->count++;
}

void record_end(trp_runtime *runtime, void *state, int32_t reason)
{
    (void)runtime;
    recorder *notes = state;
    notes->reason = reason;
    notes->ends++;
}

const trp_behavior recording = {record, record_end};

void hold(trp_runtime *runtime, trp_actor actor, recorder *state, letter *plug)
{
    state->held = true;
    state->entered = false;
    ASSERT_OK(trp_send(runtime, actor, message_of(plug)));
    AWAIT(state->entered);
}

static void echo(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self, (void)state;
    if (trp_send(runtime, message->reply_to, message) != TRP_OK)
        message->release(message);
}

const trp_behavior echoing = {echo};
