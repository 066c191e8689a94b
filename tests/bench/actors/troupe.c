#include "driver.h"

#include <pthread.h>
#include <semaphore.h>
#include <troupe/service.h>

#define BLOCK 256

typedef struct number {
    trp_message message; /* Its kind, if not 0, is the size of the block that it ends. */
    long value;
} number;

static trp_runtime *the_runtime;

static void check(trp_status status)
{
    if (status != TRP_OK) {
        fprintf(stderr, "troupe: %s\n", trp_status_name(status));
        exit(1);
    }
}

static void *allocate(long count, size_t size)
{
    void *memory = malloc((size_t)count * size);
    check(memory ? TRP_OK : TRP_ERR_NOMEM);
    return memory;
}

static void start_workers(long workers)
{
    trp_runtime_options options = {.size = sizeof options, .workers = (size_t)workers};
    check(trp_runtime_create(&options, &the_runtime, NULL));
}

static void stop_workers(void)
{
    trp_runtime_destroy(the_runtime);
}

/* ---- The actor that sums a known count of numbers, for the main thread ---- */

static struct {
    trp_actor actor;
    long awaited, sum;
    sem_t done;
} total;

static void add(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self, (void)state;
    total.sum += ((number *)message)->value;
    if (message->kind)
        free((number *)message + 1 - message->kind);
    else if (message->release)
        message->release(message);
    if (--total.awaited == 0)
        sem_post(&total.done);
}

static trp_actor expect(long count)
{
    static const trp_behavior adding = {add};
    total.awaited = count;
    sem_init(&total.done, 0, 0);
    check(trp_spawn(the_runtime, &adding, NULL, &total.actor));
    return total.actor;
}

static long await_sum(void)
{
    sem_wait(&total.done);
    return total.sum;
}

/* ---- Ring ---- */

typedef struct station {
    trp_actor self, next, end;
    long hops, work_ns;
} station;

static void pass(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self;
    const station *here = state;
    work_for(here->work_ns);
    check(trp_send(runtime, ++((number *)message)->value < here->hops ? here->next : here->end,
                   message));
}

static long ring(long actors, long tokens, long hops, long work_ns)
{
    static const trp_behavior passing = {pass};
    station *stations = allocate(actors, sizeof *stations);
    number *numbers = allocate(tokens, sizeof *numbers);
    trp_actor end = expect(tokens);
    for (long i = 0; i < actors; i++) {
        stations[i] = (station){.end = end, .hops = hops, .work_ns = work_ns};
        check(trp_spawn(the_runtime, &passing, &stations[i], &stations[i].self));
    }
    for (long i = 0; i < actors; i++)
        stations[i].next = stations[(i + 1) % actors].self;
    for (long i = 0; i < tokens; i++) {
        numbers[i] = (number){.value = 0};
        check(trp_send(the_runtime, stations[i * actors / tokens].self, &numbers[i].message));
    }
    long sum = await_sum();
    free(numbers);
    free(stations);
    return sum;
}

/* ---- Funnel ---- */

typedef struct sender {
    pthread_t thread;
    trp_actor to;
    long count;
} sender;

#ifdef POOLED
static void *pour(void *context)
{
    const sender self = *(sender *)context;
    trp_message_pool *pool;
    check(trp_message_pool_create(the_runtime, sizeof(number), &pool));
    for (long sent = 0; sent < self.count; sent++) {
        number *next = (number *)trp_message_pool_take(pool);
        check(next ? TRP_OK : TRP_ERR_NOMEM);
        next->value = sent;
        check(trp_send(the_runtime, self.to, &next->message));
    }
    trp_message_pool_destroy(pool);
    return NULL;
}
#else
/* Messages arrive in order, so the last of a block tells the receiver to free the block. */
static void *pour(void *context)
{
    const sender self = *(sender *)context;
    for (long sent = 0, size; sent < self.count; sent += size) {
        size = self.count - sent < BLOCK ? self.count - sent : BLOCK;
        number *block = allocate(size, sizeof *block);
        for (long i = 0; i < size; i++) {
            block[i] = (number){.message.kind = i + 1 == size ? size : 0, .value = sent + i};
            check(trp_send(the_runtime, self.to, &block[i].message));
        }
    }
    return NULL;
}
#endif

static long funnel(long senders, long messages)
{
    sender *all = allocate(senders, sizeof *all);
    trp_actor sink = expect(senders * messages);
    for (long i = 0; i < senders; i++) {
        all[i] = (sender){.to = sink, messages};
        check(pthread_create(&all[i].thread, NULL, pour, &all[i]) ? TRP_ERR_NOMEM : TRP_OK);
    }
    for (long i = 0; i < senders; i++)
        pthread_join(all[i].thread, NULL);
    free(all);
    return await_sum();
}

/* ---- Tree ---- */

/* Its message first starts the node, then carries its sum to the parent, which frees it. */
typedef struct node {
    number sum;
    trp_actor parent;
    long first, leaves, awaited;
} node;

static void grow(trp_runtime *runtime, trp_actor self, void *state, trp_message *message);

static node *sprout(trp_actor parent, long first, long leaves)
{
    static const trp_behavior growing = {grow};
    node *child = allocate(1, sizeof *child);
    *child = (node){.parent = parent, first, leaves, FAN_OUT};
    trp_actor actor;
    check(trp_spawn(the_runtime, &growing, child, &actor));
    check(trp_send(the_runtime, actor, &child->sum.message));
    return child;
}

static void grow(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    node *here = state;
    if (message != &here->sum.message) {
        here->sum.value += ((number *)message)->value;
        free(message);
        if (--here->awaited)
            return;
    } else if (here->leaves > 1) {
        for (long i = 0, share = here->leaves / FAN_OUT; i < FAN_OUT; i++)
            sprout(self, here->first + i * share, share);
        return;
    } else {
        here->sum.value = here->first;
    }
    check(trp_stop(runtime, self, 0));
    check(trp_send(runtime, here->parent, &here->sum.message));
}

static long tree(long leaves)
{
    node *root = sprout(expect(1), 0, leaves);
    long sum = await_sum();
    free(root);
    return sum;
}
