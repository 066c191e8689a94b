/* Urgent messages, pauses, periodic timers and refusals. */
#include "sched/scheduler.h"
#include "tests/sched/rig.h"

#include <troupe/trace.h>

TestSuite(mailbox, .timeout = TEST_TIMEOUT);

enum {
    PLAIN,
    PAUSE,
    RESUME
};

static void obey(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    if (message->kind == PAUSE)
        trp_pause(runtime, self);
    else if (message->kind == RESUME)
        trp_resume(runtime, self);
    record(runtime, self, state, message);
}

static void send_kind(trp_runtime *runtime, trp_actor to, letter *note, uint32_t kind)
{
    message_of(note)->kind = kind;
    REQUIRE(trp_send(runtime, to, message_of(note)) == TRP_OK);
}

Test(mailbox, urgent_messages_and_timers_overtake_in_their_own_order)
{
    static const trp_behavior bounded = {record, .capacity = 1000};
    static letter letters[1000];
    trp_runtime *runtime = make_runtime(2);
    recorder notes = {0};
    letter plug = {0}, urgent[3] = {0}, extra = {0};
    trp_actor actor = spawn(runtime, &bounded, &notes);
    hold(runtime, actor, &notes, &plug);
    for (int i = 0; i < 1000; i++)
        send_kind(runtime, actor, &letters[i], PLAIN);
    cr_assert_eq(trp_send(runtime, actor, message_of(&extra)), TRP_ERR_FULL);
    send_kind(runtime, trp_urgent(actor), &urgent[0], PLAIN);
    send_kind(runtime, trp_urgent(actor), &urgent[1], PLAIN);
    cr_assert_eq(trp_send(runtime, actor, message_of(&urgent[1])), TRP_ERR_ARGUMENT);
    ASSERT_OK(trp_send_after(runtime, trp_urgent(actor), notice_of(&urgent[2]), 0));
    trp_slot *slot = trp_slot_of(&runtime->slots, actor);
    AWAIT((slot->urgent_inbox & ~(uintptr_t)TRP_INBOX_FLAGS) == (uintptr_t)&urgent[2]);
    notes.held = false;
    settle(runtime);
    for (int i = 0; i < 3; i++)
        cr_assert_eq(urgent[i].order, 2 + i);
    for (int i = 0; i < 1000; i++)
        REQUIRE(letters[i].order == 5 + i);
    finish(runtime);
}

Test(mailbox, a_pause_keeps_the_bound_and_a_stop_ends_it)
{
    static const trp_behavior bounded = {obey, record_end, .capacity = 8};
    for (size_t workers = 0; workers < 3; workers++) {
        trp_runtime *runtime = make_runtime(workers);
        recorder notes = {0};
        letter pause = {0}, resume = {0}, letters[9] = {0};
        trp_actor actor = spawn(runtime, &bounded, &notes);
        send_kind(runtime, actor, &pause, PAUSE);
        settle(runtime);
        for (int i = 0; i < 8; i++)
            send_kind(runtime, actor, &letters[i], i == 3 ? PAUSE : PLAIN);
        settle(runtime);
        cr_assert_eq(trp_send(runtime, actor, message_of(&letters[8])), TRP_ERR_FULL);
        trp_traced_request request;
        cr_assert_eq(trp_send_traced_wait(runtime, actor, message_of(&letters[8]), MS, &request),
                     TRP_ERR_TIMEOUT);
        cr_assert(notes.count == 1 && trp_mailbox_depth(runtime, actor) == 8);
        send_kind(runtime, trp_urgent(actor), &resume, RESUME);
        settle(runtime);
        ASSERT_OK(trp_stop(runtime, actor, 3));
        settle(runtime);
        cr_assert(notes.ends == 1 && notes.reason == 3);
        for (int i = 0; i < 8; i++)
            cr_assert(i < 4 ? letters[i].order == 3 + i : letters[i].released == 1);
        finish(runtime);
    }
}

enum {
    RACERS = 4,
    ROUNDS = 300,
    BURST = 24
};

typedef struct race {
    trp_runtime *runtime;
    trp_actor actors[ROUNDS];
    letter letters[RACERS][ROUNDS][BURST];
    recorder notes[ROUNDS];
    pthread_barrier_t start;
} race;

static void run_race(void *context, size_t racer)
{
    race *all = context;
    uint64_t seed = racer;
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&all->start);
        trp_actor actor = all->actors[round];
        for (int i = 0; i < BURST; i++) {
            letter *note = &all->letters[racer][round][i];
            message_of(note)->kind = next_random(&seed) % 3;
            if (trp_send(all->runtime, next_random(&seed) % 2 ? trp_urgent(actor) : actor,
                         message_of(note)) != TRP_OK)
                note->released++;
        }
        if (racer == (size_t)round % RACERS)
            trp_stop(all->runtime, actor, 0);
    }
}

Test(mailbox, every_message_has_one_fate_as_pauses_and_stops_race)
{
    static const trp_behavior obeying = {obey, record_end};
    static race all;
    all.runtime = make_runtime(2);
    pthread_barrier_init(&all.start, NULL, RACERS);
    for (int round = 0; round < ROUNDS; round++)
        all.actors[round] = spawn(all.runtime, &obeying, &all.notes[round]);
    on_threads(RACERS, run_race, &all);
    settle(all.runtime);
    for (int round = 0; round < ROUNDS; round++) {
        REQUIRE(all.notes[round].ends == 1);
        for (int i = 0; i < RACERS * BURST; i++) {
            const letter *note = &all.letters[i / BURST][round][i % BURST];
            REQUIRE(note->received + note->released == 1);
        }
    }
    finish(all.runtime);
}

static void tick(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    sleep_for(MS / 4);
    if (++*(atomic_int *)state < 20)
        REQUIRE(trp_repeat(runtime, self, (trp_notice *)message, MS) == TRP_OK);
}

Test(mailbox, a_repeated_timer_does_not_drift)
{
    static const trp_behavior ticking = {tick};
    trp_runtime *runtime = make_runtime(1);
    atomic_int ticks = 0;
    trp_notice timer = {0};
    trp_actor actor = spawn(runtime, &ticking, &ticks);
    cr_assert_eq(trp_repeat(runtime, actor, &timer, MS), TRP_ERR_ARGUMENT);
    uint64_t before = trp_now();
    ASSERT_OK(trp_send_after(runtime, actor, &timer, MS));
    uint64_t after = trp_now();
    AWAIT(atomic_load(&ticks) == 20);
    cr_assert(timer.internal.deadline >= before + 20 * MS &&
              timer.internal.deadline <= after + 20 * MS);
    cr_assert_geq(trp_now(), before + 20 * MS);
    finish(runtime);
}

static void refuse(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)state;
    trp_actor reply_to = message->reply_to;
    int32_t reason = message->status;
    REQUIRE(trp_is_awaited(runtime, reply_to) && !trp_is_awaited(runtime, self));
    if (message->kind)
        trp_send(runtime, reply_to, message);
    trp_refuse(runtime, reply_to, reason);
    trp_refuse(runtime, self, reason);
}

Test(mailbox, a_refusal_gives_its_reason_unless_a_reply_came_first)
{
    static const trp_behavior refusing = {refuse};
    trp_runtime *runtime = make_runtime(2);
    trp_actor actor = spawn(runtime, &refusing, NULL);
    trp_message *reply, request = {.status = TRP_ERR_SHAPE};
    cr_assert_eq(trp_ask(runtime, actor, &request, TRP_FOREVER, &reply), TRP_ERR_SHAPE);
    request.status = 0;
    cr_assert_eq(trp_ask(runtime, actor, &request, TRP_FOREVER, &reply), TRP_ERR_GONE);
    request.kind = 1;
    ASSERT_OK(trp_ask(runtime, actor, &request, TRP_FOREVER, &reply));
    cr_assert_eq(reply, &request);
    finish(runtime);
}

static void start_nothing(void *context)
{
    (void)context;
}

static void *open_when_fired(void *context)
{
    trp_job_wait *wait = context;
    trp_runtime *runtime = wait->context;
    AWAIT(runtime->next_timer == TRP_FOREVER);
    trp_latch_open(wait->latch);
    return NULL;
}

Test(mailbox, a_thread_that_waits_for_a_job_releases_no_timer)
{
    trp_runtime *runtime = make_runtime(0);
    recorder notes = {0};
    letter timer = {0};
    trp_actor actor = spawn(runtime, &recording, &notes);
    ASSERT_OK(trp_send_after(runtime, actor, notice_of(&timer), 0));
    ASSERT_OK(trp_stop(runtime, actor, 0));
    trp_job_wait wait = {start_nothing, runtime, &(trp_latch){0}, trp_new_group(runtime)};
    pthread_t opener;
    cr_assert_eq(pthread_create(&opener, NULL, open_when_fired, &wait), 0);
    trp_wait_for_job(runtime, &wait);
    pthread_join(opener, NULL);
    cr_assert_eq(timer.released, 0);
    settle(runtime);
    cr_assert_eq(timer.released, 1);
    finish(runtime);
}
