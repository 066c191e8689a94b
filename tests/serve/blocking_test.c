/* A thread that waits for a run does only that run's work. */
#include "fixture.h"

#include <pthread.h>

SERVE_SUITE(blocking);

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int entered, called_back;
static _Thread_local bool is_in_run;
static atomic_bool ran_inside_a_run;

static void lock_and_count(void *context, trp_pending *run)
{
    (void)context;
    ran_inside_a_run |= is_in_run;
    entered++;
    pthread_mutex_lock(&mutex);
    called_back++;
    pthread_mutex_unlock(&mutex);
    trp_pending_release(run);
}

static void start_locking_runs(trp_model *model, trp_tensor *x, trp_tensor *trips, int count)
{
    trp_completion completion = {sizeof completion, lock_and_count};
    for (int i = 0; i < count; i++)
        cr_assert_eq(trp_model_start(model, NULL, (trp_input[]){{NULL, x}, {NULL, trips}}, 2,
                                     &completion, NULL, NULL),
                     TRP_OK);
}

Test(blocking, a_mutex_may_be_held_across_a_run_while_callbacks_take_it)
{
    for (size_t variant = 0; variant < 12; variant++) {
        const size_t workers = variant % 3;
        const bool stalls_first = variant / 3 % 2 && workers, is_limited = variant / 6;
        restart_runtime(workers);
        entered = called_back = 0;
        trp_model *model = counter_model();
        trp_tensor *x = filled(TRP_F32, 1, (int64_t[]){2000}, 0), *trips = scalar(TRP_I64, 20000);
        cr_assert_eq(run_now(model, (trp_run_options){0}, 2, (trp_tensor *[]){x, trips}), TRP_OK);
        if (is_limited)
            cr_assert_eq(trp_runtime_set_memory_limit(runtime, read_memory().peak * 5 / 4, NULL),
                         TRP_OK);
        pthread_mutex_lock(&mutex);
        start_locking_runs(model, x, trips, 8);
        if (stalls_first)
            AWAIT(entered == (int)workers);
        is_in_run = true;
        trp_status status = run_now(model, (trp_run_options){0}, 2, (trp_tensor *[]){x, trips});
        is_in_run = false;
        pthread_mutex_unlock(&mutex);
        cr_assert_eq(status, TRP_OK, "variant %zu: %d", variant, status);
        cr_assert_eq(trp_runtime_drain(runtime, TRP_FOREVER), TRP_OK);
        cr_assert(called_back == 8 && !ran_inside_a_run, "variant %zu", variant);
        trp_tensor_release(x);
        trp_tensor_release(trips);
        trp_model_release(model);
    }
}

enum {
    CLIENTS = 300,
    ELEMENTS = 100000
};

static struct {
    trp_model *model;
    trp_tensor *inputs[2];
    atomic_int begun, ended, failed, most_overtaken;
} work;

static void run_in_handler(trp_runtime *own, trp_actor self, void *state, trp_message *message)
{
    (void)own, (void)self, (void)state, (void)message;
    ran_inside_a_run |= is_in_run;
    int place = work.begun++;
    is_in_run = true;
    work.failed += run_now(work.model, (trp_run_options){0}, 2, work.inputs) != TRP_OK;
    is_in_run = false;
    int overtaken = work.ended++ - place;
    if (overtaken > work.most_overtaken)
        work.most_overtaken = overtaken;
}

/* ThreadSanitizer slows a trip so much that far fewer make a run as long. */
#ifdef __SANITIZE_THREAD__
#define SLOWDOWN 20
#else
#define SLOWDOWN 1
#endif

static void open_work(int64_t elements, int64_t trips)
{
    work.model = counter_model();
    work.inputs[0] = filled(TRP_F32, 1, &elements, 0);
    work.inputs[1] = scalar(TRP_I64, (double)trips);
    work.begun = work.ended = work.failed = work.most_overtaken = 0;
}

static void close_work(void)
{
    trp_tensor_release(work.inputs[0]);
    trp_tensor_release(work.inputs[1]);
    trp_model_release(work.model);
}

static void run_thrice_under_mutex(trp_runtime *own, trp_actor self, void *state,
                                   trp_message *message)
{
    pthread_mutex_lock(&mutex);
    for (int i = 0; i < 3; i++)
        run_in_handler(own, self, state, message);
    pthread_mutex_unlock(&mutex);
}

/* The first run puts the holder on a substitute. The only worker then waits for the mutex. */
Test(blocking, handlers_may_hold_one_mutex_across_their_runs)
{
    static const trp_behavior plain = {run_in_handler}, locking = {run_thrice_under_mutex};
    static trp_message orders[3];
    restart_runtime(1);
    open_work(ELEMENTS, 3000 / SLOWDOWN);
    for (int i = 0; i < 3; i++) {
        trp_actor actor;
        cr_assert_eq(trp_spawn(runtime, i ? &locking : &plain, NULL, &actor), TRP_OK);
        AWAIT(work.begun >= i && work.ended >= i - 1);
        cr_assert_eq(trp_send(runtime, actor, &orders[i]), TRP_OK);
    }
    AWAIT(work.ended == 7);
    cr_assert_eq(trp_runtime_drain(runtime, TRP_FOREVER), TRP_OK);
    cr_assert_eq(work.failed, 0);
    close_work();
}

Test(blocking, handlers_runs_end_in_about_their_order_and_in_bounded_memory)
{
    static const trp_behavior client = {run_in_handler};
    static trp_message orders[CLIENTS];
    for (int is_limited = 0; is_limited < 2; is_limited++) {
        restart_runtime(2);
        open_work(ELEMENTS, 300 / SLOWDOWN);
        cr_assert_eq(run_now(work.model, (trp_run_options){0}, 2, work.inputs), TRP_OK);
        const uint64_t one_run = read_memory().peak;
        if (is_limited)
            cr_assert_eq(trp_runtime_set_memory_limit(runtime, one_run * 5 / 4, NULL), TRP_OK);
        for (trp_message *order = orders; order < orders + CLIENTS; order++) {
            trp_actor actor;
            cr_assert_eq(trp_spawn(runtime, &client, NULL, &actor), TRP_OK);
            cr_assert_eq(trp_send(runtime, actor, order), TRP_OK);
        }
        AWAIT(work.ended == CLIENTS);
        cr_assert(!work.failed && !ran_inside_a_run);
        cr_assert_lt(work.most_overtaken, CLIENTS / 4);
        /* Outputs that have been returned are not a run's memory, but they count here. */
        cr_assert_leq(read_memory().peak, 6 * one_run);
        close_work();
    }
}

static atomic_bool is_over;
static atomic_int started_turns, blocking_turns;

static void *run_until_over(void *unused)
{
    while (!is_over)
        blocking_turns += run_now(work.model, (trp_run_options){0}, 2, work.inputs) == TRP_OK;
    return unused;
}

static void start_again(void *unused, trp_pending *run)
{
    trp_pending_release(run);
    started_turns += run != NULL;
    trp_completion completion = {sizeof completion, start_again, unused};
    trp_input inputs[] = {{NULL, work.inputs[0]}, {NULL, work.inputs[1]}};
    if (!is_over)
        work.failed += trp_model_start(work.model, NULL, inputs, 2, &completion, NULL, NULL) != 0;
}

Test(blocking, blocking_and_started_runs_share_the_workers)
{
    open_work(10000, 200 / SLOWDOWN);
    pthread_t threads[32];
    for (size_t i = 0; i < 32; i++) {
        cr_assert_eq(pthread_create(&threads[i], NULL, run_until_over, NULL), 0);
        start_again(NULL, NULL);
    }
    started_turns = blocking_turns = 0;
    AWAIT(started_turns + blocking_turns > 3000);
    const int started = started_turns, blocking = blocking_turns;
    is_over = true;
    for (size_t i = 0; i < 32; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(trp_runtime_drain(runtime, TRP_FOREVER), TRP_OK);
    cr_assert(!work.failed && started < 3 * blocking && blocking < 3 * started, "%d and %d",
              started, blocking);
    close_work();
}

Test(blocking, destroying_the_runtime_cancels_a_handlers_run)
{
    static const trp_behavior client = {run_in_handler};
    trp_message orders[6] = {0};
    open_work(10, ENDLESS);
    for (size_t i = 0; i < 6; i++) {
        trp_actor actor;
        cr_assert_eq(trp_spawn(runtime, &client, NULL, &actor), TRP_OK);
        cr_assert_eq(trp_send(runtime, actor, &orders[i]), TRP_OK);
    }
    AWAIT(work.begun == 6);
    trp_runtime_destroy(runtime);
    runtime = NULL;
    cr_assert_eq(work.failed, 6);
    close_work();
}
