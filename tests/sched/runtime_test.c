#include "base/heap.h"
#include "sched/cpu_count.h"
#include "tests/sched/rig.h"
#include "tests/support/counting_heap.h"

#include <ftw.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(runtime, .timeout = TEST_TIMEOUT);

Test(runtime, wrong_options_are_named)
{
    const struct {
        trp_runtime_options options;
        const char *words;
    } cases[] = {
        {{0}, "options.size"},
        {{sizeof(trp_runtime_options), SIZE_MAX}, "the most is 256"},
        {{sizeof(trp_runtime_options), 2, .no_workers = true}, "no_workers"},
        {{sizeof(trp_runtime_options), .allocator = &(trp_allocator){0}}, "allocator"},
    };
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++) {
        trp_runtime *runtime;
        trp_error error;
        cr_assert_neq(trp_runtime_create(&cases[i].options, &runtime, &error), TRP_OK);
        cr_assert(!runtime && strstr(error.message, cases[i].words), "%s", error.message);
    }
}

Test(runtime, workers_follow_the_affinity_mask)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);
    trp_runtime *runtime;
    ASSERT_OK(trp_runtime_create(NULL, &runtime, NULL));
    cr_assert_eq(trp_runtime_workers(runtime), 1);
    trp_runtime_destroy(runtime);
}

static void write_file(const char *root, const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root) + 1; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

Test(runtime, cgroup_quotas_are_read)
{
    static const struct {
        size_t limit;
        const char *groups, *files[2][2];
    } cases[] = {
        {SIZE_MAX, ""},
        {SIZE_MAX, "0::/\n", {{"cpu.max", "max 100000\n"}}},
        {SIZE_MAX, "0::/\n", {{"cpu.max", "5 0\n"}}},
        {1, "0::/\n", {{"cpu.max", "1000 100000\n"}}},
        {3, "0::/a/b\n", {{"a/cpu.max", "250000 100000\n"}, {"a/b/cpu.max", "800000 100000\n"}}},
        {2,
         "5:cpuset:/x\n4:cpu,cpuacct:/docker/id\n0::/\n",
         {{"cpu,cpuacct/cpu.cfs_quota_us", "100000\n"},
          {"cpu,cpuacct/cpu.cfs_period_us", "50000\n"}}},
        {2,
         "4:cpuacct,cpu:/\n",
         {{"cpu,cpuacct/cpu.cfs_quota_us", "100000\n"},
          {"cpu,cpuacct/cpu.cfs_period_us", "50000\n"}}},
        {SIZE_MAX,
         "junk\n1:cpu:/\n",
         {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    };
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++) {
        char root[] = "/tmp/troupe-cgroup-XXXXXX", name[128];
        cr_assert(mkdtemp(root));
        write_file(root, "proc/self/cgroup", cases[i].groups);
        for (size_t j = 0; j < 2 && cases[i].files[j][0]; j++) {
            snprintf(name, sizeof name, "sys/fs/cgroup/%s", cases[i].files[j][0]);
            write_file(root, name, cases[i].files[j][1]);
        }
        cr_expect_eq(trp_cgroup_cpu_limit(root), cases[i].limit, "case %zu", i);
        nftw(root, remove_entry, 8, FTW_DEPTH);
    }
}

static void do_nothing(trp_notice *notice)
{
    (void)notice;
}

static trp_status use_everything(trp_runtime *runtime, recorder *notes, letter letters[3])
{
    trp_actor actor, echo;
    trp_status status = trp_spawn(runtime, &recording, notes, &actor);
    for (int i = 0; i < 127 && status == TRP_OK; i++)
        status = trp_spawn(runtime, &echoing, NULL, &echo);
    if (status == TRP_OK)
        status = trp_request(runtime, echo, message_of(&letters[0]), PATIENCE, actor,
                             notice_of(&letters[1]));
    if (status == TRP_OK)
        status = trp_offload(runtime, do_nothing, actor, notice_of(&letters[2]));
    return status;
}

Test(runtime, survives_each_failed_allocation)
{
    for (size_t failing = 1;; failing++) {
        counting_heap heap;
        counting_heap_init(&heap, failing);
        trp_runtime_options options = {sizeof options, 2, &heap.allocator};
        trp_runtime *runtime;
        recorder notes = {0};
        letter letters[3] = {0};
        trp_status status = trp_runtime_create(&options, &runtime, NULL);
        if (status == TRP_OK)
            status = use_everything(runtime, &notes, letters);
        trp_runtime_destroy(runtime);
        cr_assert_eq(heap.live, 0, "leak at %zu", failing);
        cr_assert_eq(status, heap.calls >= failing ? TRP_ERR_NOMEM : TRP_OK, "at %zu", failing);
        if (status == TRP_OK) {
            cr_assert_gt(failing, 6);
            break;
        }
    }
}

static void *allocate_and_sum(void *total, size_t size, size_t alignment)
{
    *(size_t *)total += size;
    return trp_alloc_aligned(&trp_system_allocator, size, alignment);
}

Test(runtime, an_idle_actor_takes_at_most_256_bytes)
{
    size_t total = 0;
    trp_allocator summing = {allocate_and_sum, trp_system_allocator.release, &total};
    trp_runtime_options options = {sizeof options, 1, &summing};
    trp_runtime *runtime;
    ASSERT_OK(trp_runtime_create(&options, &runtime, NULL));
    total = 0;
    for (size_t count = 1; count <= 100000; count++) {
        spawn(runtime, &echoing, NULL);
        REQUIRE(count < 32 || total <= 256 * count);
    }
    cr_assert_gt(total, 0);
    trp_runtime_destroy(runtime);
}

Test(runtime, makes_no_wake_ups_when_idle)
{
    trp_runtime *runtime = make_runtime(4);
    letter request = {0};
    trp_message *reply;
    ASSERT_OK(
        trp_ask(runtime, spawn(runtime, &echoing, NULL), message_of(&request), PATIENCE, &reply));
    /* The system's count catches sleeps that the runtime does not know of. A sanitizer's own thread
     * adds a few. */
    for (uint64_t since = trp_now();;) {
        struct rusage before, after;
        uint64_t sleeps = counters_of(runtime).sleeps;
        getrusage(RUSAGE_SELF, &before);
        sleep_for(100 * MS);
        getrusage(RUSAGE_SELF, &after);
        if (counters_of(runtime).sleeps == sleeps && after.ru_nvcsw - before.ru_nvcsw <= 3) {
            cr_assert_geq(sleeps, 4);
            break;
        }
        cr_assert_lt(trp_now() - since, PATIENCE);
    }
    finish(runtime);
}

static bool readable(trp_runtime *runtime, int milliseconds)
{
    return poll(&(struct pollfd){trp_runtime_fd(runtime), POLLIN}, 1, milliseconds) == 1;
}

Test(runtime, a_host_loop_drives_it_through_the_descriptor)
{
    trp_runtime *runtime = make_runtime(0);
    recorder notes = {0};
    letter letters[3] = {0}, timer = {0}, job = {0};
    trp_actor actor = spawn(runtime, &recording, &notes);
    cr_assert_not(readable(runtime, 0));
    for (int i = 0; i < 3; i++)
        ASSERT_OK(trp_send(runtime, actor, message_of(&letters[i])));
    for (int i = 0; i < 3; i++) {
        cr_assert(readable(runtime, 10000));
        cr_assert_eq(notes.count, i, "a budget of 0 runs one message");
        ASSERT_OK(trp_runtime_poll(runtime, 0));
    }
    cr_assert_not(readable(runtime, 2));

    ASSERT_OK(trp_send_after(runtime, actor, notice_of(&timer), 2 * MS));
    cr_assert(readable(runtime, 10000));
    ASSERT_OK(trp_runtime_poll(runtime, TRP_FOREVER));
    cr_assert_eq(timer.received, 1);
    ASSERT_OK(trp_offload(runtime, do_nothing, actor, notice_of(&job)));
    cr_assert(readable(runtime, 10000));
    ASSERT_OK(trp_runtime_poll(runtime, TRP_FOREVER));
    cr_assert_eq(job.received, 1);
    finish(runtime);

    runtime = make_runtime(1);
    cr_assert(trp_runtime_fd(runtime) == -1 && trp_runtime_poll(runtime, 0) == TRP_ERR_ARGUMENT);
    finish(runtime);
}

static void count_tile(void *count, size_t tile, size_t worker)
{
    (void)tile, (void)worker;
    ++*(size_t *)count;
}

static bool all_calls_refuse(trp_runtime *runtime, trp_actor actor)
{
    letter note = {0};
    trp_message *reply;
    void *attachment;
    size_t tiles = 0;
    trp_parallel_for(runtime, 10, count_tile, &tiles);
    const trp_status statuses[] = {
        trp_send(runtime, actor, message_of(&note)),
        trp_stop(runtime, actor, 0),
        trp_send_after(runtime, actor, notice_of(&note), 0),
        trp_ask(runtime, actor, message_of(&note), TRP_FOREVER, &reply),
        trp_spawn(runtime, &echoing, NULL, &actor),
        trp_runtime_drain(runtime, TRP_FOREVER),
        trp_runtime_attachment(runtime, NULL, &attachment, NULL),
    };
    trp_runtime_destroy(runtime);
    for (size_t i = 0; i < TRP_COUNTOF(statuses); i++)
        if (statuses[i] != TRP_ERR_FORKED)
            return false;
    return tiles == 10;
}

Test(runtime, a_forked_child_gets_errors)
{
    trp_runtime *runtime = make_runtime(2);
    trp_actor actor = spawn(runtime, &echoing, NULL);
    pid_t child = fork();
    if (child == 0)
        _exit(!all_calls_refuse(runtime, actor));
    int status;
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
    ASSERT_OK(trp_stop(runtime, actor, 0));
    finish(runtime);
}

static recorder attached;
static int creations, ends_at_detach;

static trp_status attach(trp_runtime *runtime, void **out, trp_error *error)
{
    (void)error;
    if (++creations == 1)
        return TRP_ERR_NOMEM;
    spawn(runtime, &recording, &attached);
    *out = &attached;
    return TRP_OK;
}

static void detach(void *notes)
{
    ends_at_detach = ((recorder *)notes)->ends;
}

static const trp_attachment_type attachment_type = {attach, .destroy = detach};

static void fetch_attachment(void *runtime, size_t index)
{
    (void)index;
    void *attachment;
    REQUIRE(trp_runtime_attachment(runtime, &attachment_type, &attachment, NULL) == TRP_OK);
    REQUIRE(attachment == &attached);
}

Test(runtime, the_attachment_is_made_once_and_outlives_the_actors)
{
    trp_runtime *runtime = make_runtime(2);
    void *attachment;
    cr_assert_eq(trp_runtime_attachment(runtime, &attachment_type, &attachment, NULL),
                 TRP_ERR_NOMEM);
    on_threads(8, fetch_attachment, runtime);
    finish(runtime);
    cr_assert(creations == 2 && ends_at_detach == 1 && attached.reason == TRP_ERR_CANCELLED);
}
