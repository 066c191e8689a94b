/* Supervisors, names, routers and topics. */
#include "tests/sched/rig.h"

#include "tests/support/counting_heap.h"

#include <stdio.h>
#include <troupe/service.h>

TestSuite(service, .timeout = TEST_TIMEOUT);

enum {
    ANSWER,
    KEEP,
    CRASH,
    REASON = 77
};

typedef struct patient {
    atomic_int starts, stops, releases, failing_starts;
    _Atomic int32_t reason;
    uint64_t started[8];
    struct patient *sibling;
    atomic_int sibling_stops_at_start;
} patient;

static int32_t begin(trp_runtime *runtime, trp_actor self, void *state)
{
    (void)runtime, (void)self;
    patient *me = state;
    REQUIRE(me->starts == me->stops);
    me->started[me->starts % 8] = trp_now();
    me->sibling_stops_at_start = me->sibling ? me->sibling->stops : 0;
    return ++me->starts <= me->failing_starts ? REASON : 0;
}

static int32_t serve(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self;
    const patient *me = state;
    REQUIRE(me->starts == me->stops + 1);
    uint32_t kind = message->kind;
    if (kind == ANSWER)
        trp_send(runtime, message->reply_to, message);
    return kind == CRASH ? REASON : 0;
}

static void end(trp_runtime *runtime, void *state, int32_t reason)
{
    (void)runtime;
    patient *me = state;
    me->reason = reason;
    me->stops++;
}

static void release(trp_runtime *runtime, void *state)
{
    (void)runtime;
    ((patient *)state)->releases++;
}

static trp_actor supervisor_with(trp_runtime *runtime, trp_supervisor_options options)
{
    trp_actor actor;
    options.size = sizeof options;
    ASSERT_OK(trp_spawn_supervisor(runtime, &options, &actor));
    return actor;
}

static trp_actor child_of(trp_runtime *runtime, trp_actor supervisor, patient *state)
{
    static const trp_child_behavior serving = {serve, begin, end, release};
    trp_actor actor;
    REQUIRE(trp_spawn_child(runtime, supervisor, &serving, state, &actor) == TRP_OK);
    return actor;
}

static int32_t ask(trp_runtime *runtime, trp_actor to, uint32_t kind)
{
    trp_message request = {.kind = kind}, *reply;
    return (int32_t)trp_ask(runtime, to, &request, TRP_FOREVER, &reply);
}

Test(service, a_child_keeps_its_address_and_name_and_its_askers_hear_why)
{
    for (size_t workers = 0; workers < 3; workers++) {
        trp_runtime *runtime = make_runtime(workers);
        trp_actor boss = supervisor_with(runtime, (trp_supervisor_options){.backoff_ns = 2 * MS});
        patient one = {0}, other = {0};
        recorder notes = {0};
        trp_actor child = child_of(runtime, boss, &one);
        cr_assert_eq(ask(runtime, child_of(runtime, boss, &other), ANSWER), TRP_OK);
        ASSERT_OK(trp_register(runtime, "one", child));
        letter outcome = {0};
        trp_message kept = {.kind = KEEP};
        ASSERT_OK(trp_request(runtime, child, &kept, TRP_FOREVER,
                              spawn(runtime, &recording, &notes), notice_of(&outcome)));
        cr_assert_eq(ask(runtime, child, CRASH), REASON);
        cr_assert_eq(ask(runtime, trp_urgent(child), ANSWER), TRP_OK, "it waits for the restart");
        cr_assert_eq(ask(runtime, trp_lookup(runtime, "one"), ANSWER), TRP_OK);
        settle(runtime);
        cr_assert(outcome.received && outcome.notice.message.status == REASON);
        cr_assert(one.starts == 2 && one.reason == REASON && other.starts == 1 && !other.stops);
        finish(runtime);
        cr_assert(one.stops == 2 && one.releases == 1 && other.releases == 1);
    }
}

Test(service, one_for_all_stops_all_before_it_starts_any)
{
    trp_runtime *runtime = make_runtime(2);
    trp_actor boss = supervisor_with(runtime, (trp_supervisor_options){.one_for_all = true, 100});
    patient other = {0}, one = {.sibling = &other}, gone = {0};
    trp_actor sibling = child_of(runtime, boss, &other), child = child_of(runtime, boss, &one);
    trp_stop(runtime, child_of(runtime, boss, &gone), 0);
    for (int round = 1; round <= 50; round++) {
        REQUIRE(ask(runtime, sibling, ANSWER) == TRP_OK && ask(runtime, child, CRASH) == REASON);
        REQUIRE(ask(runtime, child, ANSWER) == TRP_OK && one.sibling_stops_at_start == round);
    }
    settle(runtime);
    cr_assert(other.starts == 51 && gone.releases == 1 && gone.starts <= 1);
    finish(runtime);
}

Test(service, restarts_back_off_until_the_limit_ends_the_supervisor)
{
    trp_runtime *runtime = make_runtime(2);
    trp_actor boss = supervisor_with(
        runtime,
        (trp_supervisor_options){.most_restarts = 3, .window_ns = PATIENCE, .backoff_ns = MS});
    recorder notes = {0};
    letter ended = {0};
    ASSERT_OK(trp_watch(runtime, boss, spawn(runtime, &recording, &notes), notice_of(&ended)));
    patient bystander = {0}, hopeless = {.failing_starts = 100};
    child_of(runtime, boss, &bystander);
    child_of(runtime, boss, &hopeless);
    AWAIT(ended.received && hopeless.releases && bystander.releases);
    cr_assert(ended.notice.message.status == REASON && bystander.reason == REASON);
    cr_assert_eq(hopeless.starts, 4);
    for (int i = 0; i < 3; i++)
        cr_assert_geq(hopeless.started[i + 1] - hopeless.started[i], MS << i);
    trp_actor late;
    cr_assert_eq(trp_spawn_child(runtime, boss, &(trp_child_behavior){0}, NULL, &late),
                 TRP_ERR_ARGUMENT);
    static const trp_child_behavior serving = {serve, begin, end, release};
    cr_assert_eq(trp_spawn_child(runtime, boss, &serving, &hopeless, &late), TRP_ERR_GONE);
    finish(runtime);
    cr_assert_eq(hopeless.releases, 1);
}

Test(service, a_supervisor_past_its_limit_is_restarted_by_its_parent)
{
    trp_runtime *runtime = make_runtime(2);
    trp_actor root = supervisor_with(runtime, (trp_supervisor_options){0});
    trp_actor boss = supervisor_with(
        runtime,
        (trp_supervisor_options){.parent = root, .most_restarts = 1, .window_ns = PATIENCE});
    patient one = {0}, sibling = {0}, cousin = {0};
    trp_actor far = child_of(runtime, root, &cousin), near = child_of(runtime, boss, &sibling);
    trp_actor child = child_of(runtime, boss, &one);
    cr_assert(ask(runtime, child, CRASH) == REASON && ask(runtime, child, CRASH) == REASON);
    cr_assert(!ask(runtime, child, ANSWER) && !ask(runtime, near, ANSWER) &&
              !ask(runtime, far, ANSWER));
    cr_assert(one.starts == 3 && sibling.starts == 2 && cousin.starts == 1);
    ASSERT_OK(trp_stop(runtime, root, 0));
    settle(runtime);
    cr_assert(one.releases == 1 && counters_of(runtime).actors == 0);
    finish(runtime);
}

static void run_ready(trp_runtime *runtime)
{
    ASSERT_OK(trp_runtime_poll(runtime, PATIENCE));
}

Test(service, a_child_that_ends_while_down_releases_replies_and_tells_askers_why)
{
    trp_runtime *runtime = make_runtime(0);
    trp_actor boss = supervisor_with(runtime, (trp_supervisor_options){.backoff_ns = PATIENCE});
    patient one = {0};
    recorder notes = {0};
    trp_actor child = child_of(runtime, boss, &one), asker = spawn(runtime, &recording, &notes);
    cr_assert_eq(ask(runtime, child, CRASH), REASON);
    letter requests[3] = {0}, outcomes[3] = {0};
    trp_actor to[] = {child, trp_urgent(child), spawn(runtime, &echoing, NULL)};
    for (int i = 0; i < 3; i++)
        ASSERT_OK(trp_request(runtime, to[i], message_of(&requests[i]), TRP_FOREVER,
                              i < 2 ? asker : trp_urgent(child), notice_of(&outcomes[i])));
    run_ready(runtime);
    cr_assert_eq(trp_runtime_drain(runtime, MS), TRP_ERR_TIMEOUT);
    ASSERT_OK(trp_stop(runtime, boss, 0));
    ASSERT_OK(trp_stop(runtime, child, REASON));
    settle(runtime);
    for (int i = 0; i < 3; i++)
        cr_assert(requests[i].released == 1 &&
                  (i < 2 ? outcomes[i].notice.message.status == REASON : outcomes[i].released));
    finish(runtime);
}

Test(service, a_drain_waits_for_a_restart)
{
    trp_runtime *runtime = make_runtime(2);
    trp_actor boss = supervisor_with(runtime, (trp_supervisor_options){.backoff_ns = 30 * MS});
    patient one = {0};
    cr_assert_eq(ask(runtime, child_of(runtime, boss, &one), CRASH), REASON);
    settle(runtime);
    cr_assert_eq(one.starts, 2);
    finish(runtime);
}

Test(service, backing_off_does_not_escape_the_limit)
{
    trp_runtime *runtime = make_runtime(0);
    trp_actor boss = supervisor_with(runtime, (trp_supervisor_options){.most_restarts = 2,
                                                                       .window_ns = 100 * MS,
                                                                       .backoff_ns = 100 * MS});
    patient hopeless = {.failing_starts = 1000};
    child_of(runtime, boss, &hopeless);
    settle(runtime);
    cr_assert(!trp_is_alive(runtime, boss) && hopeless.reason == REASON);
    finish(runtime);
}

Test(service, backing_off_far_below_does_not_keep_the_root_from_its_limit)
{
    trp_runtime *runtime = make_runtime(0);
    trp_supervisor_options options = {.most_restarts = 1, .window_ns = 100 * MS};
    trp_actor root = options.parent = supervisor_with(runtime, options);
    options.parent = supervisor_with(runtime, options);
    options.backoff_ns = 110 * MS;
    patient hopeless = {.failing_starts = 1000};
    child_of(runtime, supervisor_with(runtime, options), &hopeless);
    settle(runtime);
    cr_assert(!trp_is_alive(runtime, root) && hopeless.reason == REASON);
    finish(runtime);
}

static void end_slowly(trp_runtime *runtime, void *state, int32_t reason)
{
    sleep_for(30 * MS);
    end(runtime, state, reason);
}

Test(service, one_for_all_waits_for_a_whole_subtree)
{
    static const trp_child_behavior slow = {serve, begin, end_slowly};
    trp_runtime *runtime = make_runtime(2);
    trp_actor root = supervisor_with(runtime, (trp_supervisor_options){.one_for_all = true}), far;
    trp_actor boss = supervisor_with(runtime, (trp_supervisor_options){.parent = root});
    patient grandchild = {0}, one = {.sibling = &grandchild};
    ASSERT_OK(trp_spawn_child(runtime, boss, &slow, &grandchild, &far));
    trp_actor child = child_of(runtime, root, &one);
    settle(runtime);
    cr_assert_eq(ask(runtime, child, CRASH), REASON);
    settle(runtime);
    cr_assert(one.sibling_stops_at_start == 1 && grandchild.starts == 2);
    finish(runtime);
}

Test(service, only_a_supervisor_can_supervise)
{
    static const trp_child_behavior serving = {serve};
    trp_runtime *runtime = make_runtime(0);
    patient one = {0};
    trp_actor boss = supervisor_with(runtime, (trp_supervisor_options){0}), actor;
    trp_actor others[] = {spawn(runtime, &echoing, NULL), child_of(runtime, boss, &one)};
    for (int i = 0; i < 2; i++) {
        trp_supervisor_options options = {sizeof options, others[i]};
        cr_assert_eq(trp_spawn_supervisor(runtime, &options, &actor), TRP_ERR_ARGUMENT);
        cr_assert_eq(trp_spawn_child(runtime, others[i], &serving, NULL, &actor), TRP_ERR_ARGUMENT);
    }
    finish(runtime);
}

Test(service, the_shortest_mailbox_is_shared_evenly_among_those_that_run)
{
    trp_runtime *runtime = make_runtime(0);
    trp_actor boss = supervisor_with(runtime, (trp_supervisor_options){.backoff_ns = PATIENCE});
    patient patients[4] = {0};
    trp_actor actors[4];
    for (int i = 0; i < 4; i++)
        actors[i] = child_of(runtime, boss, &patients[i]);
    settle(runtime);
    cr_assert_eq(ask(runtime, actors[0], CRASH), REASON);
    trp_stop(runtime, actors[1], 0);
    trp_router *router;
    ASSERT_OK(trp_router_create(runtime, TRP_SHORTEST_MAILBOX, actors, 4, &router));
    for (int i = 0; i < 20; i++)
        REQUIRE(trp_route(router, 0) == actors[2 + i % 2]);
    trp_stop(runtime, actors[2], 0), trp_stop(runtime, actors[3], 0);
    cr_assert_eq(trp_route(router, 0), actors[0]);
    trp_router_destroy(router);
    finish(runtime);
}

Test(service, a_name_lasts_as_long_as_its_actor)
{
    trp_runtime *runtime = make_runtime(0);
    trp_actor actors[100];
    char names[100][16];
    for (int i = 0; i < 100; i++) {
        snprintf(names[i], sizeof *names, "%d", i * 37 % 100);
        REQUIRE(!trp_register(runtime, names[i], actors[i] = spawn(runtime, &echoing, NULL)));
        if (i % 2)
            trp_stop(runtime, actors[i], 0);
    }
    for (int i = 0; i < 100; i++) {
        REQUIRE(trp_lookup(runtime, names[i]) == (i % 2 ? 0 : actors[i]));
        REQUIRE(trp_register(runtime, names[i], actors[0]) == (i % 2 ? TRP_OK : TRP_ERR_ARGUMENT));
    }
    finish(runtime);
}

Test(service, names_of_stopped_actors_make_room_for_others)
{
    trp_runtime *runtime = make_runtime(0);
    trp_actor keeper = spawn(runtime, &echoing, NULL);
    char name[16];
    for (int i = 0; i < 20000; i++) {
        trp_actor actor = i % 4 ? spawn(runtime, &echoing, NULL) : keeper;
        snprintf(name, sizeof name, "%d", i);
        REQUIRE(trp_register(runtime, name, actor) == TRP_OK);
        if (actor != keeper)
            trp_stop(runtime, actor, 0);
    }
    for (int i = 0; i < 20000; i++) {
        snprintf(name, sizeof name, "%d", i);
        REQUIRE(trp_lookup(runtime, name) == (i % 4 ? 0 : keeper));
    }
    finish(runtime);
}

Test(service, routers_share_out_and_pass_over_the_dead)
{
    trp_runtime *runtime = make_runtime(0);
    recorder notes = {0};
    trp_actor actors[4], homes[400];
    for (int i = 0; i < 4; i++)
        actors[i] = spawn(runtime, &recording, &notes);
    trp_router *turns, *shortest, *keyed;
    cr_assert_eq(trp_router_create(runtime, TRP_BY_KEY, actors, 0, &keyed), TRP_ERR_ARGUMENT);
    ASSERT_OK(trp_router_create(runtime, TRP_ROUND_ROBIN, actors, 4, &turns));
    ASSERT_OK(trp_router_create(runtime, TRP_SHORTEST_MAILBOX, actors, 4, &shortest));
    ASSERT_OK(trp_router_create(runtime, TRP_BY_KEY, actors, 4, &keyed));
    letter letters[12] = {0};
    for (int i = 0; i < 12; i++)
        ASSERT_OK(
            trp_send(runtime, i < 3 ? actors[0] : trp_route(shortest, 0), message_of(&letters[i])));
    int first_keys = 0;
    for (int key = 0; key < 400; key++)
        first_keys += (homes[key] = trp_route(keyed, key)) == actors[0];
    cr_assert(first_keys > 60 && first_keys < 140);
    for (int i = 0; i < 4; i++)
        cr_assert(trp_mailbox_depth(runtime, actors[i]) == 3 && trp_route(turns, 0) == actors[i]);
    trp_stop(runtime, actors[0], 0);
    for (int key = 0; key < 400; key++) {
        trp_actor home = trp_route(keyed, key);
        REQUIRE(home != actors[0] && (home == homes[key] || homes[key] == actors[0]));
        REQUIRE(trp_route(turns, 0) == actors[1 + key % 3]);
    }
    for (int i = 1; i < 4; i++)
        trp_stop(runtime, actors[i], 0);
    cr_assert(!trp_route(turns, 0) && !trp_route(shortest, 0) && !trp_route(keyed, 0));
    trp_router_destroy(turns), trp_router_destroy(shortest), trp_router_destroy(keyed);
    finish(runtime);
}

typedef struct reader {
    int count, missed, reason;
    const void *last;
} reader;

static void read_payload(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self;
    reader *me = state;
    REQUIRE(message->kind == 9 && (me->last = trp_payload_of(message)) && !*(const int *)me->last);
    me->count++;
    me->missed += message->status;
    message->release(message);
}

static void note_end(trp_runtime *runtime, void *state, int32_t reason)
{
    (void)runtime;
    ((reader *)state)->reason = reason;
}

static void count_release(void *payload)
{
    ++*(int *)payload;
}

Test(service, a_topic_shares_one_payload_and_applies_each_rule)
{
    static const trp_behavior roomy = {read_payload}, narrow = {read_payload, note_end, 2};
    trp_runtime *runtime = make_runtime(0);
    reader all = {0}, skipper = {0}, quitter = {0};
    trp_topic *topic;
    ASSERT_OK(trp_topic_create(runtime, &topic));
    trp_actor first = spawn(runtime, &roomy, &all);
    ASSERT_OK(trp_subscribe(topic, first, 9, TRP_OVERFLOW_SKIPS));
    ASSERT_OK(trp_subscribe(topic, spawn(runtime, &narrow, &skipper), 9, TRP_OVERFLOW_SKIPS));
    ASSERT_OK(trp_subscribe(topic, spawn(runtime, &narrow, &quitter), 9, TRP_OVERFLOW_STOPS));
    int releases[6] = {0};
    for (int i = 0; i < 5; i++)
        ASSERT_OK(trp_publish(topic, &releases[i], count_release));
    settle(runtime);
    trp_unsubscribe(topic, first);
    ASSERT_OK(trp_publish(topic, &releases[5], count_release));
    trp_topic_destroy(topic);
    settle(runtime);
    cr_assert(all.count == 5 && all.last == &releases[4] && !all.missed);
    cr_assert(skipper.count == 3 && skipper.missed == 3 && quitter.reason == TRP_ERR_FULL);
    for (int i = 0; i < 6; i++)
        cr_assert_eq(releases[i], 1);
    finish(runtime);
}

Test(service, both_addresses_of_an_actor_are_one_subscriber_and_one_watched_actor)
{
    static const trp_behavior roomy = {read_payload};
    trp_runtime *runtime = make_runtime(0);
    reader readers[300] = {0};
    trp_actor actors[300];
    trp_topic *topic;
    ASSERT_OK(trp_topic_create(runtime, &topic));
    for (int i = 0; i < 300; i++)
        REQUIRE(!trp_subscribe(topic, actors[i] = spawn(runtime, &roomy, &readers[i]), 1, 0));
    int releases[2] = {0};
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 300; i++) {
            REQUIRE(!trp_subscribe(topic, trp_urgent(actors[i]), 9, TRP_OVERFLOW_SKIPS));
            if (i % 30 > round)
                trp_unsubscribe(topic, actors[i]);
        }
        ASSERT_OK(trp_publish(topic, &releases[round], count_release));
    }
    settle(runtime);
    for (int i = 0; i < 300; i++)
        REQUIRE(readers[i].count == (i % 30 < 2 ? 2 - i % 30 : 0));
    trp_topic_destroy(topic);
    recorder notes = {0};
    letter ended = {0};
    ASSERT_OK(trp_watch(runtime, trp_urgent(actors[0]), spawn(runtime, &recording, &notes),
                        notice_of(&ended)));
    trp_stop(runtime, actors[0], 0);
    settle(runtime);
    cr_assert(ended.received && ended.notice.message.reply_to == actors[0]);
    finish(runtime);
}

static void check_and_release(trp_runtime *runtime, trp_actor self, void *state,
                              trp_message *message)
{
    (void)runtime, (void)self;
    REQUIRE(((trp_notice *)message)->internal.deadline == ++*(uint64_t *)state);
    message->release(message);
}

Test(service, messages_outlast_their_pool_and_free_its_blocks)
{
    static const trp_behavior checking = {check_and_release};
    trp_runtime *runtime = make_runtime(2);
    uint64_t sent = 0, received = 0;
    trp_actor actor = spawn(runtime, &checking, &received);
    trp_message_pool *pool;
    cr_assert_eq(trp_message_pool_create(runtime, 1, &pool), TRP_ERR_ARGUMENT);
    for (int round = 0; round < 50; round++) {
        REQUIRE(trp_message_pool_create(runtime, sizeof(trp_notice), &pool) == TRP_OK);
        for (int i = 0; i < 20 * round; i++) {
            trp_notice *next = (trp_notice *)trp_message_pool_take(pool);
            next->internal.deadline = ++sent;
            REQUIRE(trp_send(runtime, actor, &next->message) == TRP_OK);
        }
        trp_message_pool_destroy(pool);
    }
    settle(runtime);
    cr_assert_eq(received, sent);
    ASSERT_OK(trp_message_pool_create(runtime, 1 << 20, &pool));
    trp_message *first = trp_message_pool_take(pool);
    ((char *)first)[(1 << 20) - 1] = 1;
    trp_message_pool_destroy(pool);
    first->release(first);
    finish(runtime);
}

/* Returns how many allocations it took. */
static size_t send_burst(trp_runtime *runtime, trp_message_pool *pool, trp_actor to, int count,
                         uint64_t *sent)
{
    const counting_heap *heap = trp_runtime_allocator(runtime)->context;
    size_t before = heap->calls;
    while (count-- > 0) {
        trp_notice *next = (trp_notice *)trp_message_pool_take(pool);
        next->internal.deadline = ++*sent;
        REQUIRE(trp_send(runtime, to, &next->message) == TRP_OK);
    }
    return heap->calls - before;
}

Test(service, a_pool_grows_with_its_backlog_reuses_blocks_and_shrinks_again)
{
    static const trp_behavior checking = {check_and_release};
    trp_runtime *runtime = make_runtime(0);
    uint64_t sent = 0, received = 0;
    trp_actor actor = spawn(runtime, &checking, &received);
    trp_message_pool *pool;
    ASSERT_OK(trp_message_pool_create(runtime, 1000, &pool));
    cr_assert_lt(send_burst(runtime, pool, actor, 10000, &sent), 15);
    settle(runtime);
    cr_assert_eq(send_burst(runtime, pool, actor, 5000, &sent), 0);
    size_t allocations = 0;
    for (int i = 0; i < 10000; i++) {
        allocations += send_burst(runtime, pool, actor, 1, &sent);
        REQUIRE(trp_runtime_poll(runtime, PATIENCE) == TRP_OK);
    }
    cr_assert(allocations > 100 && received == sent);
    trp_message_pool_destroy(pool);
    finish(runtime);
}
