/* Parallel loops, and blocking calls that work in a worker's place. */
#include "sched/scheduler.h"
#include "tests/sched/rig.h"
#include "tests/support/counting_heap.h"

#include <stdlib.h>
#include <string.h>

TestSuite(caller, .timeout = TEST_TIMEOUT);

static const size_t modes[] = {0, 1, 2, 16};

typedef struct nest {
    trp_runtime *runtime;
    size_t depth;
    atomic_bool running[16];
    char *visits; /* Not atomic: the loop must publish its writes. */
} nest;

static void run_nest(trp_runtime *runtime, size_t tiles, size_t depth);

static void nest_tile(void *context, size_t tile, size_t worker)
{
    nest *loop = context;
    REQUIRE(worker < trp_runtime_workers(loop->runtime));
    REQUIRE(!atomic_exchange(&loop->running[worker], true));
    loop->visits[tile]++;
    if (loop->depth)
        run_nest(loop->runtime, tile % 4, loop->depth - 1);
    loop->running[worker] = false;
}

static void run_nest(trp_runtime *runtime, size_t tiles, size_t depth)
{
    nest loop = {runtime, depth, .visits = calloc(tiles + 1, 1)};
    trp_parallel_for(runtime, tiles, nest_tile, &loop);
    for (size_t i = 0; i <= tiles; i++)
        REQUIRE(loop.visits[i] == (i < tiles));
    free(loop.visits);
}

static void run_nests(void *runtime, size_t index)
{
    uint64_t seed = index;
    for (int round = 0; round < 100; round++)
        run_nest(runtime, next_random(&seed) % (round % 10 ? 20 : 3000), (size_t)round % 6);
}

Test(caller, nested_loops_from_many_threads_run_each_tile_once)
{
    for (size_t i = 0; i < TRP_COUNTOF(modes); i++) {
        trp_runtime *runtime = make_runtime(modes[i]);
        counting_heap *heap = trp_runtime_allocator(runtime)->context;
        size_t allocations = heap->calls;
        run_nests(runtime, 9);
        on_threads(4, run_nests, runtime);
        cr_assert_eq(heap->calls, allocations);
        finish(runtime);
    }
}

static void tally(void *context, size_t tile, size_t worker)
{
    (void)worker;
    ((uint8_t *)context)[tile]++;
}

static void run_loops_across_a_wrap(unsigned seed)
{
    static uint8_t runs[20000];
    trp_runtime *runtime = make_runtime(4);
    for (size_t i = 0; i < runtime->worker_count; i++) {
        trp_fork *fork = runtime->workers[i].forks;
        memset(fork->ranges, 0, runtime->worker_count * sizeof *fork->ranges);
        fork->loops = UINT32_MAX - 1000;
    }
    for (int loop = 0; loop < 2000; loop++) {
        size_t tiles = (size_t)rand_r(&seed) % (loop % 500 ? 12 : sizeof runs);
        trp_parallel_for(runtime, tiles, tally, runs);
        for (size_t tile = 0; tile < TRP_MAX(tiles, 12); runs[tile++] = 0)
            if (runs[tile] != (tile < tiles))
                cr_assert_fail("tile %zu of %zu ran %d times", tile, tiles, runs[tile]);
    }
    finish(runtime);
}

/* Loops of all widths follow each other closely, while their numbers come round. */
Test(caller, late_helpers_take_no_tile_of_a_later_loop)
{
    for (unsigned seed = 0; seed < 10; seed++)
        run_loops_across_a_wrap(seed);
}

typedef struct meeting {
    trp_runtime *runtime;
    atomic_size_t present;
    size_t expected;
} meeting;

static void meet(void *context, size_t tile, size_t worker)
{
    (void)tile, (void)worker;
    meeting *room = context;
    room->present++;
    AWAIT(room->present == room->expected);
}

static void meet_in_fours(void *context, size_t tile, size_t worker)
{
    (void)tile, (void)worker;
    trp_parallel_for(((meeting *)context)->runtime, 4, meet, context);
}

Test(caller, every_worker_joins_a_loop_nested_or_not)
{
    trp_runtime *runtime = make_runtime(16);
    meeting flat = {runtime, .expected = 16}, nested = {runtime, .expected = 8};
    trp_parallel_for(runtime, 16, meet, &flat);
    settle(runtime);
    trp_parallel_for(runtime, 2, meet_in_fours, &nested);
    cr_assert(flat.present == 16 && nested.present == 8);
    finish(runtime);
}

static void note_help(void *context, size_t tile, size_t worker)
{
    (void)tile;
    atomic_fetch_or((atomic_uint *)context, 1u << worker);
    spin_for(2 * TRP_MICROSECOND);
}

Test(caller, brief_work_wakes_a_helper_only_if_it_keeps_coming)
{
    trp_runtime *runtime = make_runtime(2);
    AWAIT(atomic_load(&runtime->sleepers) == 2);
    trp_work_profile profile = {.work = TRP_MICROSECOND, .helpers = 1, .samples = 100};
    atomic_uint workers = 0;
    trp_begin_profiled_work(runtime, &profile);
    for (int i = 0; i < 20; i++, sleep_for(MS))
        trp_parallel_for(runtime, 2, note_help, &workers);
    cr_assert(atomic_load(&runtime->wake_count) == 0 && workers == 1);
    for (uint64_t since = trp_now(); workers != 3;) {
        REQUIRE(trp_now() - since < PATIENCE);
        trp_parallel_for(runtime, 2, note_help, &workers);
    }
    trp_end_profiled_work(true);
    finish(runtime);
}

typedef struct office {
    trp_runtime *runtime, *inner_runtime;
    atomic_size_t busy;
} office;

typedef struct visit {
    trp_notice notice;
    office *office;
    trp_actor clerk;
    uint32_t depth; /* Of further visits that its handler makes. */
    bool delayed;
    pthread_t served_on;
    trp_latch done;
} visit;

static void start_visit(void *context)
{
    visit *self = context;
    trp_runtime *runtime = self->office->runtime;
    REQUIRE((self->delayed ? trp_send_after(runtime, self->clerk, &self->notice, MS / 10)
                           : trp_send(runtime, self->clerk, &self->notice.message)) == TRP_OK);
}

static void serve(trp_runtime *runtime, trp_actor actor, void *state, trp_message *message);
static const trp_behavior serving = {serve};

static pthread_t pay_visit(office *place, uint32_t depth, bool delayed)
{
    visit self = {.office = place, spawn(place->runtime, &serving, NULL), depth, delayed};
    trp_wait_for_job(place->runtime, &(trp_job_wait){start_visit, &self, &self.done});
    return self.served_on;
}

static void serve(trp_runtime *runtime, trp_actor actor, void *state, trp_message *message)
{
    (void)state;
    visit *self = TRP_CONTAINER_OF(message, visit, notice.message);
    REQUIRE(++self->office->busy <= trp_runtime_workers(runtime));
    spin_for(MS / 500);
    self->office->busy--;
    if (self->office->inner_runtime)
        pay_visit(&(office){self->office->inner_runtime, self->depth ? runtime : NULL}, 0, false);
    else if (self->depth)
        pay_visit(self->office, self->depth - 1, self->delayed);
    self->served_on = pthread_self();
    trp_stop(runtime, actor, 0);
    trp_latch_open(&self->done);
}

Test(caller, a_lone_caller_works_on_its_own_thread_and_wakes_nobody)
{
    trp_runtime *runtime = make_runtime(2);
    AWAIT(counters_of(runtime).sleeps == 2);
    for (int i = 0; i < 1000; i++)
        REQUIRE(pthread_equal(pay_visit(&(office){runtime}, 0, false), pthread_self()));
    sleep_for(5 * MS);
    cr_assert_eq(counters_of(runtime).sleeps, 2);
    finish(runtime);
}

static void pay_visits(void *place, size_t index)
{
    for (uint32_t round = 0; round < 30; round++)
        pay_visit(place, (round + (uint32_t)index) % 3, round % 10 == 0);
}

Test(caller, many_callers_never_outnumber_the_workers)
{
    for (size_t i = 0; i < TRP_COUNTOF(modes); i++) {
        office place = {make_runtime(modes[i])};
        on_threads(64, pay_visits, &place);
        cr_assert_eq(counters_of(place.runtime).messages, UINT64_C(64) * 60);
        finish(place.runtime);
    }
}

Test(caller, two_runtimes_may_wait_on_each_other)
{
    office place = {make_runtime(1), make_runtime(1)};
    pay_visit(&place, 1, false);
    cr_assert_eq(counters_of(place.runtime).messages, 2);
    cr_assert_eq(counters_of(place.inner_runtime).messages, 1);
    finish(place.inner_runtime);
    finish(place.runtime);
}

static void call_deeper(trp_runtime *runtime, trp_actor self, void *state, trp_message *request)
{
    static const trp_behavior deeper = {call_deeper};
    trp_message inner = {0}, *reply;
    trp_status status =
        trp_ask(runtime, spawn(runtime, &deeper, NULL), &inner, TRP_FOREVER, &reply);
    request->status = status == TRP_OK ? reply->status : (int32_t)status;
    echoing.receive(runtime, self, state, request);
}

Test(caller, endless_nesting_is_an_error)
{
    static const trp_behavior deeper = {call_deeper};
    trp_runtime *runtime = make_runtime(1);
    trp_message request = {0}, *reply;
    ASSERT_OK(trp_ask(runtime, spawn(runtime, &deeper, NULL), &request, TRP_FOREVER, &reply));
    cr_assert_eq(reply->status, TRP_ERR_LIMIT);
    finish(runtime);
}
