/* Measures what this machine can do at best, for floors.py.
 *
 *     ceilings THREADS BYTES
 *
 * prints the floating-point operations a second of multiply-adds in registers, and then the bytes a
 * second at which the threads read BYTES over and over, each its own part. */
#include "plugins/cpu/vector.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum {
    CHAINS = 12, /* Enough to hide the latency of a multiply-add. */
    STEPS = 100000,
    STREAMS = 4, /* One alone would not keep enough reads in flight. */
    LEAST_BYTES_READ = 64 << 20,
    TRIALS = 10,
    MAX_THREADS = 64,
    HUGE_PAGE = 2 << 20,
};

typedef struct contest {
    pthread_barrier_t barrier;
    size_t vectors; /* In one stream of one thread. */
} contest;

/* Returns the amount of work that it did. */
typedef double trial_fn(const vf *memory, size_t vectors);

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void keep(vf value)
{
    __asm__ volatile("" : : "m"(value) : "memory");
}

static double multiply(const vf *memory, size_t vectors)
{
    (void)vectors;
    vf sums[CHAINS], factor = memory[0];
    TRP_UNROLL
    for (int i = 0; i < CHAINS; i++)
        sums[i] = factor + (float)i;
    for (int step = 0; step < STEPS; step++) {
        TRP_UNROLL
        for (int i = 0; i < CHAINS; i++)
            sums[i] = vf_fma(sums[i], factor, factor);
    }
    TRP_UNROLL
    for (int i = 0; i < CHAINS; i++)
        keep(sums[i]);
    return 2.0 * TRP_LANES * CHAINS * STEPS;
}

static double read_through(const vf *memory, size_t vectors)
{
    size_t bytes = 0;
    for (; bytes < LEAST_BYTES_READ; bytes += vectors * STREAMS * sizeof(vf)) {
        vi seen[STREAMS] = {0};
        for (size_t i = 0; i < vectors; i++) {
            TRP_UNROLL
            for (size_t stream = 0; stream < STREAMS; stream++)
                seen[stream] |= (vi)memory[stream * vectors + i];
        }
        TRP_UNROLL
        for (size_t stream = 0; stream < STREAMS; stream++)
            keep((vf)seen[stream]);
    }
    return (double)bytes;
}

/* One thread's best rate, over trials that last until every thread has finished. */
static double best_rate(contest *shared, trial_fn *trial, const vf *memory)
{
    double best = 0;
    for (int i = 0; i < TRIALS; i++) {
        pthread_barrier_wait(&shared->barrier);
        const double start = now(), work = trial(memory, shared->vectors);
        const double rate = work / (now() - start);
        best = TRP_MAX(best, rate);
    }
    return best;
}

typedef struct runner {
    pthread_t thread;
    contest *shared;
    double flops, bytes;
} runner;

static void *run(void *context)
{
    runner *self = context;
    const size_t bytes = (size_t)trp_cpu_round_up(
        (int64_t)(self->shared->vectors * STREAMS * sizeof(vf)), HUGE_PAGE);
    vf *memory = aligned_alloc(HUGE_PAGE, bytes);
    if (!memory)
        abort();
    madvise(memory, bytes, MADV_HUGEPAGE);
    for (size_t i = 0; i < bytes / sizeof(vf); i++)
        memory[i] = vf_splat(0.5F);
    self->flops = best_rate(self->shared, multiply, memory);
    self->bytes = best_rate(self->shared, read_through, memory);
    free(memory);
    return NULL;
}

int main(int argc, char **argv)
{
    const size_t threads = argc == 3 ? strtoul(argv[1], NULL, 10) : 0;
    if (threads < 1 || threads > MAX_THREADS) {
        (void)fputs("usage: ceilings THREADS BYTES\n", stderr);
        return 2;
    }
    contest shared = {.vectors = strtoul(argv[2], NULL, 10) / (threads * STREAMS * sizeof(vf)) | 1};
    pthread_barrier_init(&shared.barrier, NULL, (unsigned)threads);
    runner runners[MAX_THREADS];
    for (size_t i = 0; i < threads; i++) {
        runners[i].shared = &shared;
        if (pthread_create(&runners[i].thread, NULL, run, &runners[i]) != 0)
            abort();
    }
    double flops = 0, bytes = 0;
    for (size_t i = 0; i < threads; i++) {
        pthread_join(runners[i].thread, NULL);
        flops += runners[i].flops;
        bytes += runners[i].bytes;
    }
    printf("%g %g\n", flops, bytes);
    return 0;
}
