#include "tests/sched/rig.h"

#include <string.h>

TestSuite(actor, .timeout = TEST_TIMEOUT);

Test(actor, messages_arrive_in_order)
{
    trp_runtime *runtime = make_runtime(2);
    recorder notes = {0};
    trp_actor actor = spawn(runtime, &recording, &notes);
    static letter letters[5000];
    for (int i = 0; i < 5000; i++)
        REQUIRE(trp_send(runtime, actor, message_of(&letters[i])) == TRP_OK);
    settle(runtime);
    for (int i = 0; i < 5000; i++)
        REQUIRE(letters[i].order == i + 1 && letters[i].received == 1 && !letters[i].released);
    cr_assert_eq(counters_of(runtime).messages, 5000);
    finish(runtime);
}

Test(actor, stop_releases_the_queue_and_refuses_more)
{
    trp_runtime *runtime = make_runtime(1);
    recorder notes = {0};
    letter plug = {0}, queued = {0}, late = {0};
    trp_actor actor = spawn(runtime, &recording, &notes);
    hold(runtime, actor, &notes, &plug);
    ASSERT_OK(trp_send(runtime, actor, message_of(&queued)));
    ASSERT_OK(trp_stop(runtime, actor, -7));
    cr_assert_eq(trp_stop(runtime, actor, 1), TRP_ERR_GONE);
    cr_assert_eq(trp_send(runtime, actor, message_of(&late)), TRP_ERR_GONE);
    cr_assert_eq(notes.ends, 0, "the handler is still running");
    notes.held = false;
    settle(runtime);
    cr_assert(plug.received == 1 && !plug.released);
    cr_assert(!queued.received && queued.released == 1);
    cr_assert(!late.received && !late.released);
    cr_assert(notes.ends == 1 && notes.reason == -7);
    finish(runtime);
}

Test(actor, old_and_made_up_names_reach_nobody)
{
    trp_runtime *runtime = make_runtime(0);
    recorder notes = {0};
    letter note = {0};
    trp_actor names[1000];
    for (size_t i = 0; i < TRP_COUNTOF(names); i++) {
        names[i] = spawn(runtime, &recording, &notes);
        for (size_t old = 0; old < i; old++)
            REQUIRE(trp_send(runtime, names[old], message_of(&note)) == TRP_ERR_GONE);
        REQUIRE(trp_stop(runtime, names[i], 0) == TRP_OK);
        settle(runtime);
    }
    const trp_actor made_up[] = {0, 1, UINT64_MAX, UINT32_MAX, names[999] + (UINT64_C(2) << 32)};
    for (size_t i = 0; i < TRP_COUNTOF(made_up); i++) {
        cr_assert_eq(trp_send(runtime, made_up[i], message_of(&note)), TRP_ERR_GONE);
        cr_assert_eq(trp_stop(runtime, made_up[i], 0), TRP_ERR_GONE);
    }
    cr_assert_eq(trp_spawn(runtime, &(trp_behavior){0}, NULL, names), TRP_ERR_ARGUMENT);
    finish(runtime);
}

Test(actor, a_full_mailbox_pushes_back)
{
    static const trp_behavior bounded = {record, .capacity = 4};
    trp_runtime *runtime = make_runtime(2);
    recorder notes = {0}, sender_notes = {0};
    letter plug = {0}, letters[5] = {0}, room = {0};
    trp_actor actor = spawn(runtime, &bounded, &notes);
    trp_actor sender = spawn(runtime, &recording, &sender_notes);
    hold(runtime, actor, &notes, &plug);
    for (int i = 0; i < 4; i++)
        ASSERT_OK(trp_send(runtime, actor, message_of(&letters[i])));
    cr_assert_eq(trp_send(runtime, actor, message_of(&letters[4])), TRP_ERR_FULL);
    cr_assert_eq(trp_send_wait(runtime, actor, message_of(&letters[4]), 2 * MS), TRP_ERR_TIMEOUT);
    cr_assert_eq(trp_mailbox_depth(runtime, actor), 4);
    AWAIT(counters_of(runtime).actors == 2);
    trp_runtime_counters counters = counters_of(runtime);
    cr_assert(counters.queued == 4 && counters.deepest_mailbox == 4);

    ASSERT_OK(trp_watch_room(runtime, actor, sender, notice_of(&room)));
    sleep_for(2 * MS);
    cr_assert_eq(room.received, 0);
    notes.held = false;
    ASSERT_OK(trp_send_wait(runtime, actor, message_of(&letters[4]), TRP_FOREVER));
    settle(runtime);
    cr_assert(room.received == 1 && room.notice.message.status == TRP_OK);
    cr_assert_eq(notes.count, 6);
    cr_assert_eq(trp_mailbox_depth(runtime, actor), 0);
    finish(runtime);
}

Test(actor, watchers_hear_the_reason)
{
    trp_runtime *runtime = make_runtime(2);
    recorder child_notes = {0}, notes = {0};
    letter end = {0}, cancelled = {0}, late = {0};
    trp_actor child = spawn(runtime, &recording, &child_notes);
    trp_actor watcher = spawn(runtime, &recording, &notes);
    cr_assert_not(trp_cancel(runtime, notice_of(&cancelled)));
    ASSERT_OK(trp_watch(runtime, child, watcher, notice_of(&cancelled)));
    ASSERT_OK(trp_watch(runtime, child, watcher, notice_of(&end)));
    cr_assert(trp_cancel(runtime, &cancelled.notice));
    ASSERT_OK(trp_stop(runtime, child, 42));
    AWAIT(end.received);
    cr_assert_eq(child_notes.ends, 1);
    cr_assert(end.notice.message.status == 42 && end.notice.message.reply_to == child);
    cr_assert_not(trp_cancel(runtime, &end.notice));
    cr_assert_eq(trp_watch(runtime, child, watcher, notice_of(&late)), TRP_ERR_GONE);
    finish(runtime);
    cr_assert(notes.count == 1 && !cancelled.released && !late.released);
}

Test(actor, timers_fire_in_order_and_never_early)
{
    enum {
        COUNT = 600
    };
    trp_runtime *runtime = make_runtime(0);
    recorder notes = {0};
    trp_actor actor = spawn(runtime, &recording, &notes);
    static letter timers[COUNT];
    uint64_t earliest[COUNT], latest[COUNT], seed = 1;
    for (int i = 0; i < COUNT; i++) {
        uint64_t delay = next_random(&seed) % (20 * MS);
        earliest[i] = trp_now() + delay;
        REQUIRE(trp_send_after(runtime, actor, notice_of(&timers[i]), delay) == TRP_OK);
        latest[i] = trp_now() + delay;
    }
    for (int i = 0; i < COUNT; i += 3)
        REQUIRE(trp_cancel(runtime, &timers[i].notice));
    AWAIT(trp_runtime_poll(runtime, MS) == TRP_OK && notes.count == COUNT / 3 * 2);
    finish(runtime);
    for (int i = 0; i < COUNT; i++) {
        REQUIRE(timers[i].received == (i % 3 != 0) && !timers[i].released);
        for (int j = 0; j < COUNT && timers[i].received; j++)
            REQUIRE(latest[j] >= earliest[i] || timers[j].order < timers[i].order);
        REQUIRE(!timers[i].received || timers[i].time >= earliest[i]);
    }
}

Test(actor, a_sooner_timer_wakes_a_sleeping_runtime)
{
    trp_runtime *runtime = make_runtime(1);
    recorder notes = {0};
    letter far = {0}, never = {0}, soon = {0};
    trp_actor actor = spawn(runtime, &recording, &notes);
    ASSERT_OK(trp_send_after(runtime, actor, notice_of(&never), TRP_FOREVER));
    ASSERT_OK(trp_send_after(runtime, actor, notice_of(&far), 100 * PATIENCE));
    sleep_for(2 * MS);
    ASSERT_OK(trp_send_after(runtime, actor, notice_of(&soon), MS));
    AWAIT(soon.received);
    cr_assert_eq(soon.notice.message.status, TRP_ERR_TIMEOUT);
    finish(runtime);
    cr_assert(far.released == 1 && never.released == 1 && notes.count == 1);
}

static atomic_int blocked;
static atomic_bool unblock;

static void block(trp_notice *notice)
{
    (void)notice;
    blocked++;
    AWAIT(unblock);
}

Test(actor, offloaded_work_leaves_the_worker_free)
{
    trp_runtime *runtime = make_runtime(1);
    recorder notes = {0};
    letter jobs[20] = {0}, other = {0};
    trp_actor actor = spawn(runtime, &recording, &notes);
    for (int i = 0; i < 20; i++)
        ASSERT_OK(trp_offload(runtime, block, actor, notice_of(&jobs[i])));
    AWAIT(blocked == 16);
    ASSERT_OK(trp_send(runtime, actor, message_of(&other)));
    AWAIT(other.received);
    cr_assert_eq(trp_runtime_drain(runtime, MS), TRP_ERR_TIMEOUT);
    cr_assert_eq(blocked, 16);
    unblock = true;
    settle(runtime);
    cr_assert_eq(notes.count, 21);
    finish(runtime);
}

static const size_t modes[] = {0, 1, 2};

Test(actor, a_request_has_exactly_one_outcome)
{
    for (size_t i = 0; i < TRP_COUNTOF(modes); i++) {
        trp_runtime *runtime = make_runtime(modes[i]);
        recorder notes = {0}, silent_notes = {0};
        letter requests[4] = {0}, answered = {0}, timed_out = {0}, orphaned = {0}, refused = {0};
        trp_actor from = spawn(runtime, &recording, &notes), echo = spawn(runtime, &echoing, NULL);
        trp_actor silent = spawn(runtime, &recording, &silent_notes);
        ASSERT_OK(trp_request(runtime, echo, message_of(&requests[0]), PATIENCE, from,
                              notice_of(&answered)));
        ASSERT_OK(trp_request(runtime, silent, message_of(&requests[1]), MS, from,
                              notice_of(&timed_out)));
        ASSERT_OK(trp_request(runtime, silent, message_of(&requests[2]), TRP_FOREVER, from,
                              notice_of(&orphaned)));
        AWAIT(trp_runtime_drain(runtime, PATIENCE) == TRP_OK && notes.count == 2);
        settle(runtime);
        cr_assert(answered.notice.message.status == TRP_OK &&
                  answered.notice.reply == &requests[0].notice.message);
        cr_assert(timed_out.notice.message.status == TRP_ERR_TIMEOUT && !timed_out.notice.reply);
        trp_message *late = &requests[1].notice.message;
        cr_assert_eq(trp_send(runtime, late->reply_to, late), TRP_ERR_GONE);

        ASSERT_OK(trp_stop(runtime, silent, 0));
        cr_assert_eq(
            trp_request(runtime, silent, message_of(&requests[3]), MS, from, notice_of(&refused)),
            TRP_ERR_GONE);
        settle(runtime);
        cr_assert(orphaned.received == 1 && orphaned.notice.message.status == TRP_ERR_GONE);
        cr_assert(notes.count == 3 && !refused.released && !requests[3].released);
        cr_assert_eq(counters_of(runtime).actors, 2, "a relay is left");
        finish(runtime);
    }
}

Test(actor, a_reply_to_a_stopped_asker_is_released)
{
    trp_runtime *runtime = make_runtime(0);
    recorder notes = {0};
    letter request = {0}, outcome = {0};
    trp_actor from = spawn(runtime, &recording, &notes), echo = spawn(runtime, &echoing, NULL);
    ASSERT_OK(
        trp_request(runtime, echo, message_of(&request), PATIENCE, from, notice_of(&outcome)));
    ASSERT_OK(trp_stop(runtime, from, 0));
    settle(runtime);
    cr_assert(request.released == 1 && outcome.released == 1 && !notes.count);
    finish(runtime);
}

static void answer_and_end(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    echoing.receive(runtime, self, state, message);
    trp_stop(runtime, self, 0);
}

Test(actor, ask_returns_the_reply_or_says_why_not)
{
    static const trp_behavior one_shot = {answer_and_end};
    for (size_t i = 0; i < TRP_COUNTOF(modes); i++) {
        trp_runtime *runtime = make_runtime(modes[i]);
        recorder notes = {0};
        letter request = {0};
        trp_message *reply;
        trp_actor server = 0;
        for (int round = 0; round < 100; round++) {
            server = spawn(runtime, &one_shot, NULL);
            REQUIRE(trp_ask(runtime, server, message_of(&request), PATIENCE, &reply) == TRP_OK);
            REQUIRE(reply == &request.notice.message);
        }
        settle(runtime);
        cr_assert_eq(trp_ask(runtime, server, reply, PATIENCE, &reply), TRP_ERR_GONE);
        cr_assert(!reply && request.released == 1);
        server = spawn(runtime, &recording, &notes);
        cr_assert_eq(trp_ask(runtime, server, message_of(&request), MS, &reply), TRP_ERR_TIMEOUT);
        finish(runtime);
    }
}

Test(actor, a_message_that_is_still_queued_is_refused_and_need_not_be_zeroed)
{
    trp_runtime *runtime = make_runtime(2);
    recorder first = {0}, second = {0};
    trp_actor slow = spawn(runtime, &recording, &first),
              other = spawn(runtime, &recording, &second);
    letter plug = {0}, twice = {0}, behind = {0}, timer = {0};
    memset(&twice.notice.message.internal, 0xa5, sizeof twice.notice.message.internal);
    hold(runtime, slow, &first, &plug);
    trp_message *message = message_of(&twice), *reply;
    ASSERT_OK(trp_send(runtime, slow, message));
    ASSERT_OK(trp_send(runtime, slow, message_of(&behind)));
    cr_assert_eq(trp_send(runtime, other, message), TRP_ERR_ARGUMENT);
    cr_assert_eq(trp_ask(runtime, other, message, PATIENCE, &reply), TRP_ERR_ARGUMENT);
    cr_assert_eq(trp_send_after(runtime, other, &twice.notice, 0), TRP_ERR_ARGUMENT);
    ASSERT_OK(trp_send_after(runtime, other, notice_of(&timer), PATIENCE));
    cr_assert_eq(trp_send(runtime, other, &timer.notice.message), TRP_ERR_ARGUMENT);
    cr_assert(trp_cancel(runtime, &timer.notice));
    ASSERT_OK(trp_send(runtime, other, &timer.notice.message));
    first.held = false;
    settle(runtime);
    ASSERT_OK(trp_send(runtime, other, message));
    settle(runtime);
    cr_assert(twice.received == 2 && behind.received == 1 && !twice.released);
    finish(runtime);
}
