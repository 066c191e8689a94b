/* Each test would wait for ever, and so fails, if the scheduler starved something. */
#include "sched/queue.h"
#include "tests/sched/rig.h"

TestSuite(fairness, .timeout = TEST_TIMEOUT);

typedef struct chatter {
    trp_actor peer, bystander;
    letter *aside; /* Sent once, so that it lies under the chatter in the worker's own queue. */
} chatter;

static void chat(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self;
    chatter *talk = state;
    if (talk->aside)
        REQUIRE(trp_send(runtime, talk->bystander, message_of(talk->aside)) == TRP_OK);
    talk->aside = NULL;
    trp_send(runtime, talk->peer, message);
}

static void check_bystanders_are_served(bool pair)
{
    static const trp_behavior chatting = {chat};
    trp_runtime *runtime = make_runtime(1);
    recorder notes = {0};
    letter ball = {0}, local = {0}, outside = {0}, timer = {0};
    trp_actor bystander = spawn(runtime, &recording, &notes);
    chatter first = {.bystander = bystander, .aside = &local};
    chatter second = {spawn(runtime, &chatting, &first)};
    first.peer = pair ? spawn(runtime, &chatting, &second) : second.peer;
    ASSERT_OK(trp_send(runtime, second.peer, message_of(&ball)));
    AWAIT(local.received);
    ASSERT_OK(trp_send(runtime, bystander, message_of(&outside)));
    AWAIT(outside.received);
    ASSERT_OK(trp_send_after(runtime, bystander, notice_of(&timer), MS));
    AWAIT(timer.received);
    cr_assert_eq(trp_runtime_drain(runtime, MS), TRP_ERR_TIMEOUT, "the chatter has died");
    finish(runtime);
}

Test(fairness, a_chatting_pair_starves_nobody)
{
    check_bystanders_are_served(true);
}

Test(fairness, a_flooded_actor_starves_nobody)
{
    check_bystanders_are_served(false);
}

typedef struct errand {
    trp_runtime *runtime;
    trp_actor hog, bystander;
    letter order, aside;
    bool splits;
    trp_latch done;
} errand;

static void short_tile(void *context, size_t tile, size_t worker)
{
    (void)context, (void)tile, (void)worker;
    spin_for(MS / 100);
}

static void send_and_hog(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self, (void)message;
    errand *job = state;
    trp_parallel_for(runtime, job->splits ? 200 : 0, short_tile, NULL);
    REQUIRE(trp_send(runtime, job->bystander, message_of(&job->aside)) == TRP_OK);
    for (uint64_t since = trp_now(); !job->aside.received;) {
        REQUIRE(trp_now() - since < PATIENCE);
        trp_parallel_for(runtime, job->splits ? 2 : 1, short_tile, NULL);
    }
    trp_latch_open(&job->done);
}

static void start_errand(void *context)
{
    errand *job = context;
    REQUIRE(trp_send(job->runtime, job->hog, message_of(&job->order)) == TRP_OK);
}

Test(fairness, an_idle_worker_takes_what_is_stuck_behind_a_long_handler)
{
    static const trp_behavior hogging = {send_and_hog};
    trp_runtime *runtime = make_runtime(2);
    recorder notes = {0};
    for (int round = 0; round < 20; round++) {
        errand job = {runtime, .bystander = spawn(runtime, &recording, &notes),
                      .splits = round & 1};
        job.hog = spawn(runtime, &hogging, &job);
        if (round & 2)
            trp_wait_for_job(runtime, &(trp_job_wait){start_errand, &job, &job.done});
        else
            start_errand(&job);
        settle(runtime);
        sleep_for(round & 4 ? 2 * MS : 0);
    }
    cr_assert_geq(counters_of(runtime).steals, 20);
    finish(runtime);
}

static void plod(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self, (void)state, (void)message;
    spin_for(MS / 50);
}

static void deal(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self, (void)message;
    static const trp_behavior plodding = {plod};
    for (trp_message *job = state; job < (trp_message *)state + 500; job++)
        REQUIRE(trp_send(runtime, spawn(runtime, &plodding, NULL), job) == TRP_OK);
}

Test(fairness, slow_messages_spread_without_being_marked_heavy)
{
    static const trp_behavior dealing = {deal};
    static trp_message order, jobs[500];
    trp_runtime *runtime = make_runtime(2);
    trp_actor dealer = spawn(runtime, &dealing, jobs);
    for (uint64_t since = trp_now(); counters_of(runtime).steals < 100; settle(runtime)) {
        cr_assert_lt(trp_now() - since, PATIENCE);
        ASSERT_OK(trp_send(runtime, dealer, &order));
    }
    finish(runtime);
}

static void send_and_ask(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    errand *job = state;
    if (message->kind++) {
        REQUIRE(job->aside.received);
        return;
    }
    spin_for(2 * MS);
    REQUIRE(!trp_should_yield(runtime));
    REQUIRE(trp_send(runtime, job->bystander, message_of(&job->aside)) == TRP_OK);
    AWAIT(trp_should_yield(runtime));
    REQUIRE(trp_send(runtime, self, message) == TRP_OK);
}

Test(fairness, a_handler_that_yields_lets_others_go_first)
{
    static const trp_behavior polite = {send_and_ask};
    trp_runtime *runtime = make_runtime(1);
    recorder notes = {0};
    errand job = {runtime, .bystander = spawn(runtime, &recording, &notes)};
    job.hog = spawn(runtime, &polite, &job);
    start_errand(&job);
    settle(runtime);
    cr_assert_eq(job.order.notice.message.kind, 2);
    finish(runtime);
}

typedef struct contest {
    trp_deque deque;
    trp_task tasks[200000];
    atomic_uchar takes[200000];
    atomic_bool done;
} contest;

static void note_take(contest *race, const trp_task *task)
{
    if (task)
        REQUIRE(race->takes[task - race->tasks]++ == 0);
}

static void pop_or_steal(void *context, size_t index)
{
    contest *race = context;
    for (trp_task *task; index > 0 && !race->done;)
        note_take(race, trp_deque_steal(&race->deque, &task, 1) ? task : NULL);
    if (index > 0)
        return;
    atomic_int fence = 0;
    for (size_t i = 0; i < TRP_COUNTOF(race->tasks); i++) {
        REQUIRE(trp_deque_push(&race->deque, &race->tasks[i]));
        while (i % 3 && trp_deque_begin_pop(&race->deque)) {
            fence++;
            note_take(race, trp_deque_finish_pop(&race->deque));
        }
    }
    race->done = true;
}

Test(fairness, a_pop_in_two_halves_and_a_thief_take_each_task_once)
{
    static contest race;
    on_threads(2, pop_or_steal, &race);
    for (size_t i = 0; i < TRP_COUNTOF(race.tasks); i++)
        REQUIRE(race.takes[i] == 1);
}

Test(fairness, urgent_tasks_go_ahead_but_starve_nobody)
{
    trp_shared_queue queue = {.lock = PTHREAD_MUTEX_INITIALIZER};
    trp_task ordinary = {.class = TRP_CLASS_STARTED_RUNS}, urgent[200];
    trp_shared_push(&queue, &ordinary);
    for (size_t i = 0; i < TRP_COUNTOF(urgent); i++) {
        urgent[i] = (trp_task){.class = TRP_CLASS_URGENT};
        trp_shared_push(&queue, &urgent[i]);
    }
    size_t ahead = 0;
    for (trp_task *task; (task = trp_shared_pop(&queue, TRP_ANY_CLASS)) != &ordinary; ahead++)
        cr_assert_eq(task, &urgent[ahead]);
    cr_assert(ahead > 1 && ahead < TRP_COUNTOF(urgent));
}

Test(fairness, a_task_whose_waiter_sleeps_here_overtakes_but_starves_nobody)
{
    const int cpu = sched_getcpu();
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(cpu, &here);
    cr_assert_eq(sched_setaffinity(0, sizeof here, &here), 0);
    trp_shared_queue queue = {.lock = PTHREAD_MUTEX_INITIALIZER};
    trp_task far = {.class = TRP_CLASS_BLOCKING_RUNS, .waiter_cpu = (uint16_t)(cpu + 2)}, near[20];
    trp_shared_push(&queue, &far);
    for (size_t i = 0; i < TRP_COUNTOF(near); i++) {
        near[i] = (trp_task){.class = TRP_CLASS_BLOCKING_RUNS, .waiter_cpu = (uint16_t)(cpu + 1)};
        trp_shared_push(&queue, &near[i]);
    }
    size_t ahead = 0;
    for (trp_task *task; (task = trp_shared_pop(&queue, TRP_ANY_CLASS)) != &far; ahead++)
        cr_assert_eq(task, &near[ahead]);
    cr_assert(ahead > 0 && ahead < TRP_COUNTOF(near) / 2);
    while (ahead < TRP_COUNTOF(near))
        cr_assert_eq(trp_shared_pop(&queue, TRP_ANY_CLASS), &near[ahead++]);
}

Test(fairness, a_class_of_many_runs_does_not_crowd_out_the_others)
{
    trp_shared_queue queue = {.lock = PTHREAD_MUTEX_INITIALIZER};
    trp_task tasks[64];
    for (size_t i = 0; i < TRP_COUNTOF(tasks); i++) {
        tasks[i] = (trp_task){.class = i < 60   ? TRP_CLASS_BLOCKING_RUNS
                                       : i < 62 ? TRP_CLASS_STARTED_RUNS
                                                : TRP_CLASS_MESSAGES};
        trp_shared_push(&queue, &tasks[i]);
    }
    size_t turns[TRP_CLASS_COUNT] = {0};
    for (int i = 0; i < 400; i++) {
        trp_task *task = trp_shared_pop(&queue, TRP_ANY_CLASS);
        turns[task->class]++;
        trp_shared_push(&queue, task);
    }
    cr_assert_eq(turns[TRP_CLASS_BLOCKING_RUNS], 100);
    cr_assert_eq(turns[TRP_CLASS_STARTED_RUNS], 100);
}
