/* No launch is a wall. Each test would take days if one were. */
#include "fixture.h"

#include <pthread.h>

SERVE_SUITE(long_launch);

static trp_model *wall;
static trp_tensor *column;
static atomic_int timers;
static _Atomic trp_status wall_status;

static void answer(trp_runtime *own, trp_actor self, void *state, trp_message *message)
{
    (void)self, (void)state;
    if (message->reply_to)
        trp_send(own, message->reply_to, message);
    else
        timers++;
}

static void expect_service(void)
{
    static const trp_behavior answering = {answer};
    trp_actor actor;
    cr_assert_eq(trp_spawn(runtime, &answering, NULL, &actor), TRP_OK);
    trp_model *brief = unary_model("Neg");
    trp_tensor *x = filled(TRP_F32, 1, (int64_t[]){100000}, 1);
    for (int round = 0; round < 5; round++) {
        trp_notice timer = {0};
        timers = 0;
        cr_assert_eq(trp_send_after(runtime, actor, &timer, 5000000), TRP_OK);
        AWAIT(timers);
        trp_message question = {0}, *reply;
        cr_assert_eq(trp_ask(runtime, actor, &question, TRP_FOREVER, &reply), TRP_OK);
        trp_pending_release(start(brief, (trp_run_options){.urgent = true}, 1, &x));
        cr_assert_eq(result_of(next_ended(), TRP_OK), -1);
        cr_assert_eq(run_now(brief, (trp_run_options){.urgent = round % 2}, 1, &x), TRP_OK);
        trp_pending_release(start(wall, (trp_run_options){.timeout_ns = 3000000}, 1, &column));
        result_of(next_ended(), TRP_ERR_TIMEOUT);
        cr_assert_eq(run_now(wall, (trp_run_options){.timeout_ns = 3000000}, 1, &column),
                     TRP_ERR_TIMEOUT);
    }
    trp_tensor_release(x);
    trp_model_release(brief);
}

static void build_wall(size_t workers)
{
    restart_runtime(workers);
    wall = wall_model();
    column = filled(TRP_F32, 2, (int64_t[]){WALL, 1}, 1);
}

static void release_wall(void)
{
    trp_tensor_release(column);
    trp_model_release(wall);
}

Test(long_launch, others_are_served_during_started_ones_and_they_can_be_cancelled)
{
    for (size_t workers = 1; workers <= 4; workers *= 2) {
        for (size_t count = 1; count <= workers; count *= 2) {
            build_wall(workers);
            trp_pending *runs[4];
            for (size_t i = 0; i < count; i++)
                runs[i] = start(wall, (trp_run_options){0}, 1, &column);
            expect_service();
            for (size_t i = 0; i < count; i++) {
                trp_pending_cancel(runs[i]);
                result_of(next_ended(), TRP_ERR_CANCELLED);
                trp_pending_release(runs[i]);
            }
            release_wall();
        }
    }
}

static void run_wall(trp_runtime *own, trp_actor self, void *state, trp_message *message)
{
    (void)own, (void)self, (void)state, (void)message;
    wall_status = run_now(wall, (trp_run_options){0}, 1, &column);
}

Test(long_launch, others_are_served_during_a_handlers)
{
    static const trp_behavior running = {run_wall};
    for (size_t workers = 1; workers <= 2; workers++) {
        build_wall(workers);
        trp_actor actor;
        trp_message order = {0};
        cr_assert_eq(trp_spawn(runtime, &running, NULL, &actor), TRP_OK);
        cr_assert_eq(trp_send(runtime, actor, &order), TRP_OK);
        expect_service();
        trp_runtime_destroy(runtime);
        runtime = NULL;
        cr_assert_eq(wall_status, TRP_ERR_CANCELLED);
        release_wall();
    }
}

static void *run_wall_for_a_while(void *unused)
{
    wall_status = run_now(wall, (trp_run_options){.timeout_ns = 1500000000}, 1, &column);
    return unused;
}

Test(long_launch, others_are_served_during_more_blocking_ones_than_there_are_threads)
{
    build_wall(1);
    pthread_t threads[8];
    for (size_t i = 0; i < 8; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, run_wall_for_a_while, NULL), 0);
    expect_service();
    for (size_t i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(wall_status, TRP_ERR_TIMEOUT);
    release_wall();
}

Test(long_launch, a_deadline_is_seen_with_no_workers)
{
    build_wall(0);
    cr_assert_eq(run_now(wall, (trp_run_options){.timeout_ns = 3000000}, 1, &column),
                 TRP_ERR_TIMEOUT);
    release_wall();
}

Test(long_launch, launches_that_take_turns_give_the_right_results)
{
    build_wall(2);
    trp_tensor *columns[6];
    for (uint64_t i = 0; i < 6; i++) {
        columns[i] = filled(TRP_F32, 2, (int64_t[]){20000, 1}, 1);
        ((float *)trp_tensor_data(columns[i]))[i * 3001] = (float)i + 1;
        trp_pending_release(
            start(wall, (trp_run_options){.tag = i + 1, .urgent = i % 2}, 1, &columns[i]));
    }
    for (size_t i = 0; i < 6; i++) {
        trp_pending *run = next_ended();
        const float largest = (float)trp_pending_tag(run);
        cr_assert_eq(result_of(run, TRP_OK), largest * largest);
    }
    for (size_t i = 0; i < 6; i++)
        trp_tensor_release(columns[i]);
    release_wall();
}
