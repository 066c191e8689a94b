#include "tests/sched/rig.h"
#include "tests/support/counting_heap.h"

#include <cjson/cJSON.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <troupe/trace.h>
#include <unistd.h>

static char folder[] = "/tmp/troupe-trace-XXXXXX";

/* Number 0 is the trace itself; the others are its saves. */
static const char *path_of(int number)
{
    static char paths[4][64];
    snprintf(paths[number], sizeof *paths, number ? "%s/t.%d.json" : "%s/t.json", folder, number);
    return paths[number];
}

static void make_folder(void)
{
    cr_assert(mkdtemp(folder));
}

static void remove_folder(void)
{
    for (int number = 0; number < 4; number++)
        unlink(path_of(number));
    rmdir(folder);
}

TestSuite(trace, .init = make_folder, .fini = remove_folder, .timeout = TEST_TIMEOUT);

static void start(trp_runtime *runtime, trp_trace_options options)
{
    options.size = sizeof options;
    options.path = path_of(0);
    ASSERT_OK(trp_trace_start(runtime, &options, NULL));
}

static char *read_text(int number)
{
    FILE *file = fopen(path_of(number), "r");
    char *text = NULL;
    size_t capacity;
    cr_assert(file && getdelim(&text, &capacity, '\0', file) > 0);
    fclose(file);
    return text;
}

static cJSON *read_trace(int number)
{
    char *text = read_text(number);
    cJSON *trace = cJSON_ParseWithOpts(text, NULL, true);
    cr_assert(cJSON_IsArray(trace));
    free(text);
    return trace;
}

static const cJSON *field(const cJSON *event, const char *key)
{
    const cJSON *found = cJSON_GetObjectItem(event, key);
    return found ? found : cJSON_GetObjectItem(cJSON_GetObjectItem(event, "args"), key);
}

static bool has(const cJSON *event, const char *key, const char *text)
{
    const char *value = cJSON_GetStringValue(field(event, key));
    return value && strcmp(value, text) == 0;
}

/* Over the events of one name and phase: the sum of a field or, with no key, their number. */
static double sum(const cJSON *trace, const char *name, const char *phase, const char *key)
{
    double total = 0;
    for (const cJSON *event = trace->child; event; event = event->next)
        if (has(event, "name", name) && has(event, "ph", phase) && (!key || field(event, key)))
            total += key ? field(event, key)->valuedouble : 1;
    return total;
}

typedef struct job {
    trp_message message;
    trp_traced_request request;
    uint64_t duration;
} job;

static void idle_tile(void *context, size_t tile, size_t worker)
{
    (void)context, (void)tile, (void)worker;
}

static void front(trp_runtime *runtime, trp_actor self, void *next, trp_message *message)
{
    (void)self;
    trp_parallel_for(runtime, 7, idle_tile, NULL);
    REQUIRE(trp_send(runtime, *(trp_actor *)next, message) == TRP_OK);
}

static void back(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self, (void)state;
    job *work = (job *)message;
    sleep_for(work->duration);
    trp_trace_end_request(runtime, &work->request, "job", UINT64_MAX, TRP_OK);
}

static const trp_behavior front_desk = {front, .kind = "front"}, back_room = {back, .kind = "back"};

static void do_job(trp_runtime *runtime, trp_actor actor, uint64_t duration)
{
    job work = {.duration = duration};
    REQUIRE(trp_send_traced(runtime, actor, &work.message, &work.request) == TRP_OK);
    settle(runtime);
}

Test(trace, a_request_is_followed_through_actors_and_tiles)
{
    trp_runtime *runtime = make_runtime(2);
    trp_actor second = spawn(runtime, &back_room, NULL),
              first = spawn(runtime, &front_desk, &second);
    do_job(runtime, first, 0);
    start(runtime, (trp_trace_options){0});
    for (int i = 0; i < 3; i++)
        do_job(runtime, first, 2 * MS);
    ASSERT_OK(trp_trace_stop(runtime, NULL));
    do_job(runtime, first, 0);
    finish(runtime);

    cJSON *trace = read_trace(0);
    cr_assert_eq(sum(trace, "process_name", "M", "version"), 1);
    cr_assert(sum(trace, "job", "b", NULL) == 3 && sum(trace, "job", "b", "run") == 1 + 2 + 3);
    cr_assert(sum(trace, "front", "X", "run") == 6 && sum(trace, "back", "X", "run") == 6);
    cr_assert_geq(sum(trace, "job", "e", "ts") - sum(trace, "job", "b", "ts"), 6000);
    cr_assert_leq(sum(trace, "back", "X", "sent"), sum(trace, "back", "X", "ts"));
    cr_assert_eq(sum(trace, "back", "X", "from"), sum(trace, "front", "X", "tid"));
    cr_assert_geq(sum(trace, "front", "X", "from"), 3 * 1000);
    cr_assert_eq(sum(trace, "tiles", "X", "tiles"), 3 * 7);
    cr_assert_geq(sum(trace, "message", "s", NULL), 6);
    cr_assert_eq(sum(trace, "message", "s", "id"), sum(trace, "message", "f", "id"));
    cr_assert_eq(sum(trace, "dropped", "i", "events"), 0);
    char *text = read_text(0);
    cr_assert(strstr(text, "\"tag\":\"18446744073709551615\""));
    free(text);
    cJSON_Delete(trace);
}

static const char *state_as_name(void *state)
{
    return state;
}

Test(trace, names_stay_text)
{
    static const trp_behavior named = {back, .name = state_as_name};
    trp_runtime *runtime = make_runtime(0);
    start(runtime, (trp_trace_options){0});
    char name[] =
        "\"\\</script>\x1b[2J\n\xc2\x9b \xc3\xa9\xf0\x9f\x8e\xad \xff\xc0\xaf\xed\xa0\x80\xe2\x82";
    do_job(runtime, spawn(runtime, &named, name), 0);
    finish(runtime);
    cJSON *trace = read_trace(0);
#define BAD "\xef\xbf\xbd"
    cr_assert_eq(sum(trace,
                     "\"\\</script>\x1b[2J\n\xc2\x9b \xc3\xa9\xf0\x9f\x8e\xad " BAD BAD BAD BAD BAD
                         BAD BAD BAD,
                     "X", NULL),
                 1);
    char *text = read_text(0);
    cr_assert_null(strpbrk(text, "<\x1b\x9b\xff"));
    free(text);
    cJSON_Delete(trace);
}

Test(trace, a_backlog_shows_and_the_file_grows_before_the_stop)
{
    trp_runtime *runtime = make_runtime(1);
    recorder notes = {0};
    letter plug = {0}, letters[4] = {0};
    trp_actor actor = spawn(runtime, &recording, &notes);
    start(runtime, (trp_trace_options){0});
    hold(runtime, actor, &notes, &plug);
    for (int i = 0; i < 4; i++)
        ASSERT_OK(trp_send(runtime, actor, message_of(&letters[i])));
    notes.held = false;
    for (bool written = false; !written; sleep_for(10 * MS)) {
        char *text = read_text(0);
        written = strstr(text, "mailbox actor");
        free(text);
    }
    settle(runtime);
    finish(runtime);
    cJSON *trace = read_trace(0);
    cr_assert_eq(sum(trace, "actor", "X", "depth"), 3 + 2 + 1);
    cr_assert_eq(sum(trace, "mailbox actor", "C", NULL), 4, "it must come back to 0");
    cJSON_Delete(trace);
}

static void end_requests(trp_runtime *runtime, int count)
{
    trp_traced_request request = {trp_now(), 1};
    for (int i = 0; i < count; i++)
        trp_trace_end_request(runtime, &request, "filler", 0, TRP_OK);
}

Test(trace, every_event_is_written_or_counted_as_dropped)
{
    trp_runtime *runtime = make_runtime(0);
    start(runtime, (trp_trace_options){0});
    end_requests(runtime, 40000);
    finish(runtime);
    cJSON *trace = read_trace(0);
    double dropped = sum(trace, "dropped", "i", "events");
    cr_assert(dropped > 0 && sum(trace, "filler", "b", NULL) + dropped == 40000);
    cJSON_Delete(trace);
}

Test(trace, a_slow_request_saves_the_recent_past)
{
    trp_runtime *runtime = make_runtime(2);
    trp_actor actor = spawn(runtime, &back_room, NULL);
    start(runtime,
          (trp_trace_options){.keep_bytes = 128 << 10, .slow_run_ns = 500 * MS, .most_saves = 1});
    for (int i = 0; i < 500; i++)
        end_requests(runtime, 10);
    sleep_for(100 * MS);
    cr_assert_neq(access(path_of(1), F_OK), 0);
    do_job(runtime, actor, 510 * MS);
    AWAIT(access(path_of(1), F_OK) == 0);
    do_job(runtime, actor, 510 * MS);
    finish(runtime);

    cJSON *saved = read_trace(1), *rest = read_trace(0);
    cr_assert(sum(saved, "job", "b", NULL) == 1 && sum(saved, "back", "X", "dur") >= 510000);
    double kept = sum(saved, "filler", "b", NULL);
    cr_assert(kept > 512 && kept <= 2400, "%g", kept);
    cr_assert(sum(rest, "job", "b", NULL) == 1 && access(path_of(2), F_OK) != 0);
    cJSON_Delete(saved);
    cJSON_Delete(rest);
}

static void hog(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self, (void)state, (void)message;
    spin_for(100 * MS);
}

Test(trace, time_off_the_processor_is_measured)
{
    static const trp_behavior hogging = {hog, .kind = "hog"};
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);
    trp_runtime *runtime = make_runtime(1);
    start(runtime, (trp_trace_options){0});
    trp_message order = {0};
    ASSERT_OK(trp_send(runtime, spawn(runtime, &hogging, NULL), &order));
    while (trp_runtime_drain(runtime, 0) != TRP_OK)
        ;
    finish(runtime);
    cJSON *trace = read_trace(0);
    double absence = sum(trace, "hog", "X", "off_cpu");
    cr_assert(absence > 10000 && absence <= sum(trace, "hog", "X", "dur"), "%g", absence);
    cJSON_Delete(trace);
}

static void bounce(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)state;
    trp_parallel_for(runtime, 3, idle_tile, NULL);
    spin_for(20 * TRP_MICROSECOND);
    trp_send(runtime, self, message);
}

Test(trace, starts_and_stops_under_load)
{
    static const trp_behavior bouncing = {bounce};
    trp_runtime *runtime = make_runtime(3);
    trp_message balls[2] = {0};
    for (int i = 0; i < 2; i++)
        ASSERT_OK(trp_send(runtime, spawn(runtime, &bouncing, NULL), &balls[i]));
    double handlers = 0;
    for (int round = 0; round < 20 || !handlers; round++) {
        start(runtime, (trp_trace_options){.keep_bytes = round % 2});
        sleep_for(round % 10 ? MS : 60 * MS);
        ASSERT_OK(trp_trace_stop(runtime, NULL));
        cJSON *trace = read_trace(0);
        handlers += sum(trace, "actor", "X", NULL);
        cJSON_Delete(trace);
    }
    finish(runtime);
}

Test(trace, mistakes_and_a_full_disk_are_reported)
{
    trp_runtime *runtime = make_runtime(1);
    trp_error error;
    cr_assert_eq(trp_trace_stop(runtime, NULL), TRP_ERR_ARGUMENT);
    cr_assert_eq(trp_trace_start(runtime, NULL, NULL), TRP_ERR_ARGUMENT);
    trp_trace_options options = {sizeof options, folder, .slow_run_ns = 1};
    cr_assert_eq(trp_trace_start(runtime, &options, NULL), TRP_ERR_ARGUMENT);
    options.slow_run_ns = 0;
    cr_assert_eq(trp_trace_start(runtime, &options, &error), TRP_ERR_IO);
    cr_assert(strstr(error.message, folder));
    options.path = "/dev/full";
    ASSERT_OK(trp_trace_start(runtime, &options, NULL));
    cr_assert_eq(trp_trace_start(runtime, &options, NULL), TRP_ERR_ARGUMENT);
    cr_assert_eq(trp_trace_stop(runtime, &error), TRP_ERR_IO);
    cr_assert(strstr(error.message, "/dev/full"));
    finish(runtime);
}

Test(trace, survives_each_failed_allocation)
{
    for (size_t failing = 1;; failing++) {
        trp_runtime *runtime = make_runtime(0);
        counting_heap *heap = trp_runtime_allocator(runtime)->context;
        heap->failing_call = heap->calls + failing;
        trp_status status = trp_trace_start(
            runtime, &(trp_trace_options){sizeof(trp_trace_options), path_of(0)}, NULL);
        if (status == TRP_OK) {
            end_requests(runtime, 300);
            ASSERT_OK(trp_trace_stop(runtime, NULL));
            cJSON *trace = read_trace(0);
            cr_assert_eq(sum(trace, "filler", "b", NULL) + sum(trace, "dropped", "i", "events"),
                         300);
            cJSON_Delete(trace);
        }
        bool fired = heap->calls >= heap->failing_call;
        cr_assert(status == TRP_OK || (fired && status == TRP_ERR_NOMEM));
        finish(runtime);
        if (!fired) {
            cr_assert_gt(failing, 4);
            break;
        }
    }
}
