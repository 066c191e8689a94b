/* Scenarios on actors alone. The runtime has no workers, so handlers run only inside these calls.
 */
#include "scenarios.h"
#include "sched/wait.h"

#include <sys/socket.h>
#include <troupe/service.h>
#include <unistd.h>

#define LONG_ENOUGH UINT64_C(60000000000)
#define BRIEFLY 1000

enum {
    ANSWER,
    CRASH,
    REASON = 77,
    /* Enough for the tables of children, names and subscribers to grow. */
    MANY = 10,
};

static void settle(trp_runtime *own)
{
    cr_assert_eq(trp_runtime_drain(own, LONG_ENOUGH), TRP_OK);
}

/* ---- Supervisors ---- */

typedef struct tally {
    int spawns, starts, stops, releases;
} tally;

static int32_t answer_or_crash(trp_runtime *own, trp_actor self, void *state, trp_message *message)
{
    (void)self, (void)state;
    if (message->kind == CRASH)
        return REASON;
    trp_send(own, message->reply_to, message);
    return 0;
}

static int32_t count_start(trp_runtime *own, trp_actor self, void *state)
{
    (void)own, (void)self;
    ((tally *)state)->starts++;
    return 0;
}

static void count_stop(trp_runtime *own, void *state, int32_t reason)
{
    (void)own, (void)reason;
    ((tally *)state)->stops++;
}

static void count_end(trp_runtime *own, void *state)
{
    (void)own;
    ((tally *)state)->releases++;
}

/* An actor that has no memory for a signal ends, and so may those around it. Whoever asked them
 * must hear something at once, even if not why. */
static trp_status ask(trp_runtime *own, trp_actor to, uint32_t kind)
{
    trp_message question = {.kind = kind}, *reply;
    int32_t status = (int32_t)trp_ask(own, to, &question, LONG_ENOUGH, &reply);
    settle(own);
    if (status == (kind == CRASH ? REASON : TRP_OK))
        return TRP_OK;
    cr_assert(status == TRP_ERR_NOMEM || status == TRP_ERR_GONE || status == REASON, "%d", status);
    return TRP_ERR_NOMEM;
}

static trp_status crash_and_recover(trp_runtime *own, trp_actor root, tally *counts)
{
    static const trp_child_behavior fragile = {answer_or_crash, count_start, count_stop, count_end};
    trp_supervisor_options options = {sizeof options, root, .most_restarts = 1,
                                      .window_ns = LONG_ENOUGH, .backoff_ns = BRIEFLY};
    trp_actor inner, children[MANY];
    TRY(trp_spawn_supervisor(own, &options, &inner));
    for (; counts->spawns < MANY; counts->spawns++)
        TRY(trp_spawn_child(own, counts->spawns ? root : inner, &fragile, counts,
                            &children[counts->spawns]));
    /* The first restarts one child, and the second all. */
    TRY(ask(own, children[0], CRASH));
    TRY(ask(own, children[0], CRASH));
    for (int i = 0; i < MANY; i++)
        TRY(ask(own, children[i], ANSWER));
    cr_assert_geq(counts->starts, 2 * MANY + 1); /* More if a supervisor had no memory. */
    return TRP_OK;
}

trp_status a_supervision_tree(belongings *own)
{
    trp_supervisor_options options = {sizeof options, .one_for_all = true};
    trp_actor root;
    TRY(trp_spawn_supervisor(own->runtime, &options, &root));
    tally counts = {0};
    trp_status status = crash_and_recover(own->runtime, root, &counts);
    trp_stop(own->runtime, root, 0);
    settle(own->runtime);
    cr_assert(counts.stops == counts.starts && counts.releases == counts.spawns);
    return status;
}

/* ---- Ordinary actors ---- */

typedef struct crowd {
    trp_actor actors[MANY];
    int received, released_payloads;
    trp_router *router;
    trp_topic *topic;
    trp_message_pool *pool;
    trp_notice ready, tick;
    int fds[2];
} crowd;

static void count_message(trp_runtime *own, trp_actor self, void *state, trp_message *message)
{
    crowd *all = state;
    all->received++;
    if (message == &all->tick.message && message->kind-- > 1)
        cr_assert_eq(trp_repeat(own, self, &all->tick, BRIEFLY), TRP_OK);
    if (message->release)
        message->release(message);
}

static trp_status with_crowd(trp_runtime *own, trp_status (*play)(trp_runtime *, crowd *))
{
    static const trp_behavior counting = {count_message};
    crowd all = {0};
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, all.fds), 0);
    trp_status status = TRP_OK;
    for (int i = 0; i < MANY && status == TRP_OK; i++)
        status = trp_spawn(own, &counting, &all, &all.actors[i]);
    if (status == TRP_OK)
        status = play(own, &all);
    trp_router_destroy(all.router);
    trp_topic_destroy(all.topic);
    trp_message_pool_destroy(all.pool);
    for (int i = 0; i < MANY; i++)
        trp_stop(own, all.actors[i], 0);
    settle(own);
    close(all.fds[0]), close(all.fds[1]);
    return status;
}

static void count_payload(void *all)
{
    ((crowd *)all)->released_payloads++;
}

static trp_status name_route_and_publish(trp_runtime *own, crowd *all)
{
    TRY(trp_topic_create(own, &all->topic));
    TRY(trp_router_create(own, TRP_ROUND_ROBIN, all->actors, MANY, &all->router));
    for (int i = 0; i < MANY; i++) {
        TRY(trp_register(own, text_of("%d", i).text, trp_route(all->router, 0)));
        TRY(trp_subscribe(all->topic, all->actors[i], 0, TRP_OVERFLOW_SKIPS));
    }
    for (int i = 0; i < MANY; i++)
        cr_assert_eq(trp_lookup(own, text_of("%d", i).text), all->actors[i]);
    trp_unsubscribe(all->topic, all->actors[0]);
    trp_status status = trp_publish(all->topic, all, count_payload);
    settle(own);
    cr_assert_eq(all->received, status == TRP_OK ? MANY - 1 : 0);
    cr_assert_eq(all->released_payloads, status == TRP_OK);
    return status;
}

trp_status names_routers_and_topics(belongings *own)
{
    return with_crowd(own->runtime, name_route_and_publish);
}

static trp_status watch_and_tick(trp_runtime *own, crowd *all)
{
    TRY(trp_watch_fd(own, all->fds[0], TRP_WRITABLE, all->actors[0], &all->ready));
    all->tick.message.kind = 3;
    cr_assert_eq(trp_send_after(own, all->actors[0], &all->tick, BRIEFLY), TRP_OK);
    for (uint64_t deadline = trp_now() + LONG_ENOUGH; all->received < 1 + 3; settle(own))
        if (trp_now() > deadline)
            cr_assert_fail("only %d notices came", all->received);
    return TRP_OK;
}

trp_status descriptors_and_periodic_timers(belongings *own)
{
    return with_crowd(own->runtime, watch_and_tick);
}

static trp_status send_from_a_pool(trp_runtime *own, crowd *all)
{
    TRY(trp_message_pool_create(own, 8 << 10, &all->pool));
    int sent = 0;
    for (trp_message *next; sent < MANY && (next = trp_message_pool_take(all->pool)); sent++)
        cr_assert_eq(trp_send(own, all->actors[sent], next), TRP_OK);
    settle(own);
    cr_assert_eq(all->received, sent);
    return sent == MANY ? TRP_OK : TRP_ERR_NOMEM;
}

trp_status pooled_messages(belongings *own)
{
    return with_crowd(own->runtime, send_from_a_pool);
}
