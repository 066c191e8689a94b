/* The server's command line, its start and its stop. */
#include "server.h"

#include <ctype.h>
#include <errno.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <getopt.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_HEADER_BYTES = 16 << 10,
    IDLE_SECONDS = 30,
    ACCEPT_PAUSE_US = 100000,
    LAST_REPLIES_US = 1000000
};

static const char usage[] =
    "Usage: server [OPTION...] NAME=MODEL...\n"
    "  --address HOST        default 127.0.0.1\n"
    "  --port N              default 8000; 0 takes a free one\n"
    "  --workers N           default: the CPUs that the process may use\n"
    "  --device NAME         default cpu\n"
    "  --precision NAME      fp32, fp16, bf16 or fast\n"
    "  --batch NAME          join this model's queued runs along their first axes\n"
    "  --max-body BYTES      default 16M; a longer body gets 413\n"
    "  --max-runs N          default 256 in flight, of each priority; one more gets 429\n"
    "  --memory-limit BYTES  for runs in flight; default none\n"
    "  --timeout US          default 30000000 for a run, which a request may shorten; 0: none\n"
    "  --grace US            default 10000000 for open requests to end, after SIGTERM\n"
    "  --trace FILE          where POST /trace/start records\n"
    "  --trace-keep BYTES    keep only the newest events, in this much memory\n"
    "  --trace-slow US       and save them whenever a run takes longer than this\n"
    "BYTES may end in K, M or G. SIGHUP reloads the models.\n";

enum {
    PORT,
    WORKERS,
    MAX_BODY,
    MAX_RUNS,
    MEMORY_LIMIT,
    TIMEOUT,
    GRACE,
    TRACE_KEEP,
    TRACE_SLOW,
    NUMBER_COUNT
};
enum {
    ADDRESS = NUMBER_COUNT,
    TRACE,
    DEVICE,
    PRECISION,
    BATCH,
    HELP
};

typedef struct settings {
    const char *address;
    size_t numbers[NUMBER_COUNT];
} settings;

static bool parse_number(int option, const char *text, size_t *out)
{
    static const char units[] = "KMG";
    char *end;
    size_t number = strtoull(text, &end, 10);
    bool is_size = option == MAX_BODY || option == MEMORY_LIMIT || option == TRACE_KEEP;
    const char *unit = is_size && *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    *out = number << shift;
    return isdigit((unsigned char)*text) && !end[unit != NULL] &&
           number < (UINT64_C(1) << (50 - shift));
}

static served_model *model_named(const server *s, const char *name)
{
    for (size_t i = 0; i < s->model_count; i++)
        if (strcmp(s->models[i].name, name) == 0)
            return &s->models[i];
    return NULL;
}

/* A name needs no escaping in a path or in a metric's label. */
static bool add_model(server *s, char *argument)
{
    char *end = argument;
    while (isalnum((unsigned char)*end) || (*end && strchr("-_.", *end)))
        end++;
    if (end == argument || *end != '=')
        return false;
    *end = '\0';
    if (model_named(s, argument))
        return false;
    s->models[s->model_count++] = (served_model){argument, end + 1};
    return true;
}

static bool parse_arguments(int argc, char **argv, settings *chosen, server *s)
{
    static const struct option options[] = {
        {"address", required_argument, NULL, ADDRESS},
        {"port", required_argument, NULL, PORT},
        {"workers", required_argument, NULL, WORKERS},
        {"device", required_argument, NULL, DEVICE},
        {"precision", required_argument, NULL, PRECISION},
        {"batch", required_argument, NULL, BATCH},
        {"max-body", required_argument, NULL, MAX_BODY},
        {"max-runs", required_argument, NULL, MAX_RUNS},
        {"memory-limit", required_argument, NULL, MEMORY_LIMIT},
        {"timeout", required_argument, NULL, TIMEOUT},
        {"grace", required_argument, NULL, GRACE},
        {"trace", required_argument, NULL, TRACE},
        {"trace-keep", required_argument, NULL, TRACE_KEEP},
        {"trace-slow", required_argument, NULL, TRACE_SLOW},
        {"help", no_argument, NULL, HELP},
        {0},
    };
    const char *batched[argc];
    size_t batched_count = 0;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == HELP)
            exit(fputs(usage, stdout) == EOF);
        else if (option == ADDRESS)
            chosen->address = optarg;
        else if (option == TRACE)
            s->trace.path = optarg;
        else if (option == DEVICE)
            s->model_options.device = optarg;
        else if (option == BATCH)
            batched[batched_count++] = optarg;
        else if (option == PRECISION ? trp_set_precision(&s->model_options, optarg, NULL) != TRP_OK
                                     : option >= NUMBER_COUNT ||
                                           !parse_number(option, optarg, &chosen->numbers[option]))
            return false;
    }
    s->timeout_us = chosen->numbers[TIMEOUT];
    /* Those of both priorities, and as many again that are being read or written. */
    s->most_in_flight = 4 * chosen->numbers[MAX_RUNS];
    s->most_buffered = chosen->numbers[MAX_BODY] + MAX_HEADER_BYTES;
    s->trace.keep_bytes = chosen->numbers[TRACE_KEEP];
    s->trace.slow_run_ns = chosen->numbers[TRACE_SLOW] * 1000;
    for (int i = optind; i < argc; i++)
        if (!add_model(s, argv[i]))
            return false;
    for (size_t i = 0; i < batched_count; i++) {
        served_model *model = model_named(s, batched[i]);
        if (!model)
            return false;
        model->batches = true;
    }
    return s->model_count > 0 && chosen->numbers[PORT] <= UINT16_MAX;
}

static bool load(server *s, const settings *chosen, trp_error *error)
{
    /* One thread reads long JSON, as its tree takes up to 40 times the text's size. */
    trp_runtime_options options = {
        .size = sizeof options, .workers = chosen->numbers[WORKERS], .blocking_threads = 1};
    if (trp_runtime_create(&options, &s->runtime, error) ||
        trp_runtime_set_run_limit(s->runtime, chosen->numbers[MAX_RUNS], error) ||
        trp_runtime_set_memory_limit(s->runtime, chosen->numbers[MEMORY_LIMIT], error) ||
        trp_queue_create(s->runtime, &s->ended, error))
        return false;
    if (pipe2(s->returned_jobs, O_CLOEXEC) != 0 ||
        trp_spawn(s->runtime, &courier_behavior, s, &s->courier) != TRP_OK)
        return fail(error, TRP_ERR_IO, "cannot make a pipe and its actor");
    for (served_model *m = s->models; m < s->models + s->model_count; m++)
        if (!load_next(s, m, error) || !switch_to_next(m, error))
            return false;
    return true;
}

static void accept_again(evutil_socket_t fd, short what, void *listener)
{
    (void)fd, (void)what;
    evconnlistener_enable(listener);
}

/* Out of descriptors, the listener stays readable, and would be tried without end. */
static void pause_accepting(struct evconnlistener *listener, void *context)
{
    (void)context;
    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, accept_again, listener,
                        &(struct timeval){0, ACCEPT_PAUSE_US}) == 0)
        evconnlistener_disable(listener);
}

static bool open_port(struct evhttp *http, const settings *chosen, trp_error *error)
{
    size_t port = chosen->numbers[PORT];
    struct evhttp_bound_socket *bound = evhttp_bind_socket_with_handle(http, chosen->address, port);
    if (!bound)
        return fail(error, TRP_ERR_IO, "cannot listen on %s port %zu: %s", chosen->address, port,
                    strerror(errno));
    evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(bound), pause_accepting);
    int fd = evhttp_bound_socket_get_fd(bound);
    /* Connections inherit this. Without it, the end of a long reply waits for an ACK. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct sockaddr_in6 address = {0}; /* IPv4 keeps its port in the same place. */
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    printf("Listening on %s port %d\n", chosen->address, ntohs(address.sin6_port));
    fflush(stdout);
    return true;
}

static void set_flag(evutil_socket_t fd, short what, void *flag)
{
    (void)fd, (void)what;
    *(bool *)flag = true;
}

static void set_flag_after(server *s, bool *flag, size_t microseconds)
{
    struct timeval delay = {(time_t)(microseconds / 1000000), (long)(microseconds % 1000000)};
    *flag = event_base_once(s->base, -1, EV_TIMEOUT, set_flag, flag, &delay) != 0;
}

static int is_writing(const struct event_base *base, const struct event *event, void *context)
{
    (void)base, (void)context;
    return event_pending(event, EV_WRITE, NULL);
}

static bool run_loop_once(server *s, trp_error *error)
{
    return event_base_loop(s->base, EVLOOP_ONCE) == 0 || fail(error, TRP_ERR_IO, "cannot poll");
}

/* Returns once the last reply has been written. Requests that outlast the grace are cancelled, and
 * clients that do not read are then left behind. */
static bool wind_down(server *s, size_t grace_us, trp_error *error)
{
    bool running = true, gives_up;
    set_flag_after(s, &s->out_of_grace, grace_us);
    set_flag_after(s, &gives_up, grace_us + LAST_REPLIES_US);
    while (running &&
           (s->in_flight || (!gives_up && event_base_foreach_event(s->base, is_writing, s))))
        running = run_loop_once(s, error);
    return running;
}

static bool serve(server *s, const settings *chosen, trp_error *error)
{
    struct event_base *base = s->base;
    struct evhttp *http = evhttp_new(base);
    if (!http)
        return fail(error, TRP_ERR_NOMEM, "out of memory");
    evhttp_set_gencb(http, route, s);
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_POST);
    evhttp_set_max_body_size(http, (ssize_t)chosen->numbers[MAX_BODY]);
    evhttp_set_max_headers_size(http, MAX_HEADER_BYTES);
    evhttp_set_timeout(http, IDLE_SECONDS);
    evhttp_set_flags(http, EVHTTP_SERVER_LINGERING_CLOSE); /* Or the client may miss its 413. */

    struct event *events[] = {
        event_new(base, trp_queue_fd(s->ended), EV_READ | EV_PERSIST, answer_ended_runs, s),
        event_new(base, s->returned_jobs[0], EV_READ | EV_PERSIST, resume_returned_job, s),
        evsignal_new(base, SIGTERM, set_flag, &s->stopping),
        evsignal_new(base, SIGHUP, start_reload, s),
        evsignal_new(base, SIGINT, set_flag, &s->stopping),
    };
    const size_t event_count = sizeof events / sizeof *events;
    bool running = true;
    for (size_t i = 0; i < event_count; i++)
        if (!events[i] || event_add(events[i], NULL) != 0)
            running = fail(error, TRP_ERR_IO, "cannot watch for runs and signals");
    running = running && open_port(http, chosen, error);
    while (running && !s->stopping)
        running = run_loop_once(s, error);
    running = running && wind_down(s, chosen->numbers[GRACE], error);

    for (size_t i = 0; i < event_count; i++)
        if (events[i])
            event_free(events[i]);
    evhttp_free(http);
    return running;
}

int main(int argc, char **argv)
{
    served_model models[argc];
    server s = {.models = models,
                .model_options.size = sizeof s.model_options,
                .trace.size = sizeof s.trace};
    settings chosen = {"127.0.0.1",
                       {[PORT] = 8000,
                        [MAX_BODY] = 16 << 20,
                        [MAX_RUNS] = 256,
                        [TIMEOUT] = 30000000,
                        [GRACE] = 10000000}};
    if (!parse_arguments(argc, argv, &chosen, &s)) {
        fputs(usage, stderr);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);

    trp_error error = {TRP_ERR_IO, "cannot start the event loop"};
    s.base = event_base_new();
    bool served = s.base && load(&s, &chosen, &error) && serve(&s, &chosen, &error);
    if (!served)
        fprintf(stderr, "server: %s\n", error.message);
    if (s.base)
        event_base_free(s.base);
    trp_queue_destroy(s.ended);
    trp_runtime_destroy(s.runtime); /* It waits for a reload. */
    for (size_t i = 0; i < s.model_count; i++) {
        trp_model_release(models[i].next);
        release_model(&models[i]);
    }
    return !served;
}
