/* Prints what recording adds to a worker's time, in nanoseconds an event. One event
 * holds a message's send and its handler. Bursts are too short to call the recorder. */
#include <stdio.h>
#include <time.h>
#include <troupe/trace.h>
#include <unistd.h>

#define BURST 2000
#define ROUNDS 9
#define RECORDER_TICK_US 60000

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static struct {
    trp_actor players[2];
    double began, best;
} match;

static void play(trp_runtime *runtime, trp_actor self, void *state, trp_message *ball)
{
    (void)self, (void)state;
    if (ball->kind++ == 0)
        match.began = now();
    if (ball->kind <= BURST) {
        trp_send(runtime, match.players[ball->kind % 2], ball);
        return;
    }
    double each = (now() - match.began) / BURST;
    match.best = match.best > 0 && match.best < each ? match.best : each;
}

static double best_message_time(trp_runtime *runtime)
{
    match.best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        trp_message ball = {0};
        trp_send(runtime, match.players[0], &ball);
        trp_runtime_drain(runtime, TRP_FOREVER);
        usleep(RECORDER_TICK_US);
    }
    return match.best;
}

int main(void)
{
    static const trp_behavior player = {play, .kind = "player"};
    trp_runtime *runtime;
    if (trp_runtime_create(NULL, &runtime, NULL) != TRP_OK ||
        trp_spawn(runtime, &player, NULL, &match.players[0]) != TRP_OK ||
        trp_spawn(runtime, &player, NULL, &match.players[1]) != TRP_OK)
        return 1;
    double plain = best_message_time(runtime);
    trp_trace_options options = {sizeof options, "/dev/null"};
    if (trp_trace_start(runtime, &options, NULL) != TRP_OK)
        return 1;
    printf("%.1f\n", best_message_time(runtime) - plain);
    trp_runtime_destroy(runtime);
    return 0;
}
