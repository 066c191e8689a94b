/* A supervised actor: it divides, fails when asked to divide by zero, and is restarted. */
#include <stdio.h>
#include <stdlib.h>
#include <troupe/service.h>

typedef struct division {
    trp_message message;
    int dividend, divisor, quotient;
} division;

static void check(trp_status status)
{
    if (status != TRP_OK) {
        fprintf(stderr, "%s\n", trp_status_name(status));
        exit(1);
    }
}

static int32_t start(trp_runtime *runtime, trp_actor self, void *state)
{
    (void)runtime, (void)self;
    ++*(int *)state;
    return 0;
}

/* The reply is the request itself, filled in. */
static int32_t divide(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self, (void)state;
    division *sum = (division *)message;
    if (sum->divisor == 0)
        return TRP_ERR_RANGE;
    sum->quotient = sum->dividend / sum->divisor;
    trp_send(runtime, message->reply_to, message);
    return 0;
}

int main(void)
{
    static const trp_child_behavior dividing = {divide, start, .capacity = 100};
    trp_runtime *runtime;
    trp_actor supervisor, divider;
    int starts = 0;
    check(trp_runtime_create(NULL, &runtime, NULL));
    check(trp_spawn_supervisor(runtime, NULL, &supervisor));
    check(trp_spawn_child(runtime, supervisor, &dividing, &starts, &divider));

    division sums[] = {{.dividend = 84, 2}, {.dividend = 1, 0}, {.dividend = 63, 9}};
    for (division *sum = sums; sum < sums + 3; sum++) {
        trp_message *reply;
        trp_status status = trp_ask(runtime, divider, &sum->message, TRP_FOREVER, &reply);
        if (status == TRP_OK)
            printf("%d / %d = %d\n", sum->dividend, sum->divisor, sum->quotient);
        else
            printf("%d / %d: %s\n", sum->dividend, sum->divisor, trp_status_name(status));
    }
    trp_runtime_destroy(runtime);
    printf("the divider started %d times\n", starts);
    return 0;
}
