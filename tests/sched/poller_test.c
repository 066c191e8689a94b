#include "tests/sched/rig.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

TestSuite(poller, .timeout = TEST_TIMEOUT);

static void make_pair(int ends[2])
{
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
}

static void put(int fd)
{
    REQUIRE(write(fd, "x", 1) == 1);
}

/* With no workers, it goes only by the runtime's descriptor. */
static bool has_come(trp_runtime *runtime, const letter *note)
{
    if (poll(&(struct pollfd){trp_runtime_fd(runtime), POLLIN}, 1, 0) == 1)
        trp_runtime_poll(runtime, MS);
    return note->received + note->released;
}

Test(poller, reads_and_writes_are_watched_apart)
{
    for (size_t workers = 0; workers < 3; workers++) {
        trp_runtime *runtime = make_runtime(workers);
        recorder notes = {0};
        letter readable = {0}, writable = {0}, cancelled = {0}, left = {0};
        trp_actor actor = spawn(runtime, &recording, &notes);
        int ends[2];
        make_pair(ends);
        ASSERT_OK(trp_watch_fd(runtime, ends[0], TRP_READABLE, actor, notice_of(&readable)));
        ASSERT_OK(trp_watch_fd(runtime, ends[0], TRP_READABLE, actor, notice_of(&cancelled)));
        ASSERT_OK(trp_watch_fd(runtime, ends[0], TRP_WRITABLE, actor, notice_of(&writable)));
        AWAIT(has_come(runtime, &writable));
        /* A high descriptor moves the table under the watches. */
        int high = fcntl(ends[1], F_DUPFD, 700);
        ASSERT_OK(trp_watch_fd(runtime, high, TRP_READABLE, actor, notice_of(&left)));
        cr_assert(trp_cancel(runtime, &cancelled.notice) && !readable.received);
        put(ends[1]);
        AWAIT(has_come(runtime, &readable));
        settle(runtime);
        cr_assert(readable.received == 1 && readable.notice.message.status == TRP_OK);
        cr_assert_eq(poll(&(struct pollfd){trp_runtime_fd(runtime), POLLIN}, 1, 0), 0);
        finish(runtime);
        cr_assert(left.released == 1 && !cancelled.received && !cancelled.released);
        close(ends[0]), close(ends[1]), close(high);
    }
}

Test(poller, what_cannot_be_watched_is_refused)
{
    trp_runtime *runtime = make_runtime(1);
    recorder notes = {0};
    letter note = {0};
    trp_actor actor = spawn(runtime, &recording, &notes);
    const int bad[] = {-1, INT32_MAX, open("/proc/self/exe", O_RDONLY), 30};
    close(30);
    for (size_t i = 0; i < TRP_COUNTOF(bad); i++)
        cr_assert_eq(trp_watch_fd(runtime, bad[i], TRP_READABLE, actor, notice_of(&note)),
                     TRP_ERR_ARGUMENT);
    finish(runtime);
    cr_assert(!note.received && !note.released);
}

Test(poller, idle_watches_wake_nobody)
{
    trp_runtime *runtime = make_runtime(2);
    recorder notes = {0};
    letter note = {0};
    int ends[2];
    make_pair(ends);
    ASSERT_OK(trp_watch_fd(runtime, ends[0], TRP_READABLE, spawn(runtime, &recording, &notes),
                           notice_of(&note)));
    uint64_t before = counters_of(runtime).sleeps;
    sleep_for(100 * MS);
    cr_assert_leq(counters_of(runtime).sleeps - before, 4, "only the first sleeps of each thread");
    close(ends[1]);
    AWAIT(note.received);
    finish(runtime);
}

static void chatter(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)state;
    trp_send(runtime, self, message);
}

Test(poller, neither_busy_workers_nor_a_blocked_handler_hide_a_descriptor)
{
    static const trp_behavior chattering = {chatter};
    for (size_t workers = 1; workers < 3; workers++) {
        trp_runtime *runtime = make_runtime(workers);
        recorder notes = {0}, blocked = {.held = true};
        letter first = {0}, second = {0};
        trp_message noise = {0};
        int ends[2];
        make_pair(ends);
        trp_actor actor = spawn(runtime, &recording, &notes);
        ASSERT_OK(trp_watch_fd(runtime, ends[0], TRP_READABLE, actor, notice_of(&second)));
        if (workers == 1) {
            ASSERT_OK(trp_send(runtime, spawn(runtime, &chattering, NULL), &noise));
        } else {
            ASSERT_OK(trp_watch_fd(runtime, ends[1], TRP_READABLE,
                                   spawn(runtime, &recording, &blocked), notice_of(&first)));
            put(ends[0]);
            AWAIT(blocked.entered);
        }
        put(ends[1]);
        AWAIT(second.received);
        blocked.held = false;
        finish(runtime);
    }
}

typedef struct player {
    trp_notice readable;
    int fd;
    atomic_int returns;
} player;

static void play(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)message;
    player *me = state;
    char ball;
    if (read(me->fd, &ball, 1) == 1) {
        put(me->fd);
        me->returns++;
    }
    if (me->returns < 100)
        REQUIRE(trp_watch_fd(runtime, me->fd, TRP_READABLE, self, &me->readable) == TRP_OK);
}

Test(poller, many_rallies_lose_no_event)
{
    static const trp_behavior playing = {play};
    static const size_t pools[] = {1, 2, 16};
    for (size_t pool = 0; pool < TRP_COUNTOF(pools); pool++) {
        trp_runtime *runtime = make_runtime(pools[pool]);
        player players[80] = {0};
        for (int i = 0, ends[2]; i < 80; i++) {
            if (i % 2 == 0) {
                make_pair(ends);
                put(ends[0]);
            }
            players[i].fd = ends[i % 2];
            REQUIRE(trp_watch_fd(runtime, players[i].fd, TRP_READABLE,
                                 spawn(runtime, &playing, &players[i]),
                                 &players[i].readable) == TRP_OK);
        }
        for (int i = 0; i < 80; i++)
            AWAIT(players[i].returns == 100);
        finish(runtime);
        for (int i = 0; i < 80; i++)
            close(players[i].fd);
    }
}
