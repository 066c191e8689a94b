/* Voice detection for many live audio streams, on actors alone. See docs/streaming.md.
 *
 * Each connection is a supervised actor. It waits for one thing at a time: its socket, or its run.
 * Meanwhile it reads nothing, so TCP slows a client that sends too fast. */
#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <troupe/troupe.h>
#include <unistd.h>

enum {
    RATE = 16000,
    CHUNK = 512,  /* Samples that the model judges at once. */
    CONTEXT = 64, /* Samples that it sees of the chunk before. */
    CHUNKS_PER_READ = 4,
    MOST_IN_BATCH = 64,
    MOST_RUNS = 1 << 20, /* A stream has at most one, so descriptors run out first. */
    EVENT_BACKLOG = 16384,
    ACCEPT_PAUSE_NS = 100000000,
    LINE = 80,
};
#define SPEECH_BEGINS 0.5f
#define SPEECH_ENDS 0.35f

enum {
    SOCKET_READY,
    RUN_ENDED,
    SPEECH_EVENT
};

static struct {
    trp_model *model;
    trp_tensor *rate;
    trp_topic *speech;
    atomic_bool stopping;
} service;

/* ---- Sockets ---- */

typedef struct connection {
    trp_notice ready;
    atomic_int holders; /* The actor, and `ready` while the runtime has it. */
    int fd, port;
    trp_actor supervisor;
    char output[2 * LINE];
    size_t unsent;
} connection;

static void drop(trp_message *ready)
{
    connection *self = (connection *)ready;
    if (atomic_fetch_sub(&self->holders, 1) == 1)
        free(self);
}

static void await_socket(trp_runtime *runtime, trp_actor actor, connection *self,
                         trp_readiness readiness)
{
    if (self->holders == 1)
        self->holders++;
    else if (!trp_cancel(runtime, &self->ready))
        return; /* The earlier watch is about to arrive. */
    if (trp_watch_fd(runtime, self->fd, readiness, trp_urgent(actor), &self->ready) != TRP_OK) {
        self->holders--;
        trp_stop(runtime, actor, TRP_ERR_IO);
    }
}

/* False if the actor must now wait for its socket, or has been stopped. */
static bool flush(trp_runtime *runtime, trp_actor actor, connection *self)
{
    while (self->unsent > 0) {
        ssize_t sent = send(self->fd, self->output, self->unsent, MSG_NOSIGNAL);
        if (sent < 0) {
            if (errno == EAGAIN)
                await_socket(runtime, actor, self, TRP_WRITABLE);
            else
                trp_stop(runtime, actor, TRP_ERR_IO);
            return false;
        }
        memmove(self->output, self->output + sent, self->unsent -= (size_t)sent);
    }
    return true;
}

static void close_connection(trp_runtime *runtime, void *state)
{
    connection *self = state;
    if (trp_cancel(runtime, &self->ready))
        self->holders--;
    if (self->unsent > 0) /* As much as the socket takes at once. */
        send(self->fd, self->output, self->unsent, MSG_NOSIGNAL);
    close(self->fd);
    trp_stop(runtime, self->supervisor, 0);
    drop(&self->ready.message);
}

/* `size` is that of a state that begins with a connection. Each has its own supervisor, so a client
 * that keeps failing uses up only its own restarts. Returns 0, and closes `fd`, on failure. */
static trp_actor open_connection(trp_runtime *runtime, const trp_child_behavior *behavior,
                                 size_t size, int fd, int port)
{
    trp_actor actor = 0;
    connection *self = calloc(1, size);
    if (!self) {
        close(fd);
        return 0;
    }
    *self = (connection){{{drop, SOCKET_READY}}, 1, fd, port};
    if (trp_spawn_supervisor(runtime, NULL, &self->supervisor) != TRP_OK ||
        trp_spawn_child(runtime, self->supervisor, behavior, self, &actor) != TRP_OK)
        close_connection(runtime, self);
    return actor;
}

/* ---- Audio streams ---- */

typedef struct stream {
    connection connection;
    float received[CHUNKS_PER_READ * CHUNK];
    size_t received_bytes, judged_bytes;
    uint64_t chunks;
    /* What the model reads and writes, and the tensors over them. */
    float window[CONTEXT + CHUNK], probability;
    trp_tensor *input, *output;
    trp_state *carried;
    bool is_speech;
} stream;

static void set_speech(stream *self, bool is_speech)
{
    char *line;
    if (is_speech != self->is_speech &&
        asprintf(&line, "%d %s %" PRIu64 "\n", self->connection.port, is_speech ? "start" : "end",
                 self->chunks * CHUNK * 1000 / RATE) >= 0 &&
        trp_publish(service.speech, line, free) != TRP_OK)
        free(line);
    self->is_speech = is_speech;
}

/* Answers a chunk. With a status other than TRP_OK, the stream must then fail. */
static trp_status answer(stream *self, trp_status status)
{
    float probability = status == TRP_OK ? self->probability : NAN;
    set_speech(self, probability >= (self->is_speech ? SPEECH_ENDS : SPEECH_BEGINS));
    memcpy(self->connection.output + self->connection.unsent, &probability, sizeof probability);
    self->connection.unsent += sizeof probability;
    self->chunks++;
    return status;
}

static trp_status judge_chunk(trp_actor actor, stream *self)
{
    memcpy(self->window, self->window + CHUNK, CONTEXT * sizeof(float));
    memcpy(self->window + CONTEXT, (char *)self->received + self->judged_bytes,
           CHUNK * sizeof(float));
    self->judged_bytes += CHUNK * sizeof(float);
    int bad_samples = 0;
    for (size_t i = CONTEXT; i < CONTEXT + CHUNK; i++)
        bad_samples += !isfinite(self->window[i]);
    if (bad_samples)
        return answer(self, TRP_ERR_RANGE);
    trp_input inputs[] = {{"input", self->input}, {"sr", service.rate}};
    trp_run_options options = {sizeof options, .buffers = (trp_tensor *[]){self->output, NULL},
                               .state = self->carried};
    trp_completion completion = {sizeof completion, .actor = actor, .kind = RUN_ENDED};
    trp_status status =
        trp_model_start(service.model, &options, inputs, 2, &completion, NULL, NULL);
    return status == TRP_OK ? TRP_OK : answer(self, status);
}

/* Judges the next chunk; or with none, sends the answers and waits for more. */
static trp_status go_on(trp_runtime *runtime, trp_actor actor, stream *self)
{
    if (service.stopping)
        return TRP_OK;
    if (self->received_bytes - self->judged_bytes >= CHUNK * sizeof(float))
        return judge_chunk(actor, self);
    memmove(self->received, (char *)self->received + self->judged_bytes,
            self->received_bytes -= self->judged_bytes);
    self->judged_bytes = 0;
    if (flush(runtime, actor, &self->connection))
        await_socket(runtime, actor, &self->connection, TRP_READABLE);
    return TRP_OK;
}

static int32_t receive_audio(trp_runtime *runtime, trp_actor actor, void *state,
                             trp_message *message)
{
    stream *self = state;
    if (message->kind == RUN_ENDED) {
        trp_status status = answer(self, (trp_status)message->status);
        trp_pending_release(trp_pending_of(message));
        return (int32_t)(status == TRP_OK ? go_on(runtime, actor, self) : status);
    }
    self->connection.holders--;
    if (self->connection.unsent == 0) {
        ssize_t count = read(self->connection.fd, (char *)self->received + self->received_bytes,
                             sizeof self->received - self->received_bytes);
        if (count == 0 || (count < 0 && errno != EAGAIN)) {
            trp_stop(runtime, actor, 0);
            return 0;
        }
        self->received_bytes += count > 0 ? (size_t)count : 0;
    }
    return (int32_t)go_on(runtime, actor, self);
}

/* A restart forgets what the model had heard, and keeps the audio that it has not. */
static int32_t start_stream(trp_runtime *runtime, trp_actor actor, void *state)
{
    stream *self = state;
    memset(self->window, 0, sizeof self->window);
    self->input = self->output = NULL;
    self->carried = NULL;
    if (trp_tensor_wrap(runtime, TRP_F32, 2, (int64_t[]){1, CONTEXT + CHUNK}, self->window,
                        &self->input, NULL) ||
        trp_state_create(service.model, &(trp_state_pair){"stateN", "state"}, 1, &self->carried,
                         NULL) ||
        trp_tensor_wrap(runtime, TRP_F32, 2, (int64_t[]){1, 1}, &self->probability, &self->output,
                        NULL))
        return TRP_ERR_NOMEM;
    return (int32_t)go_on(runtime, actor, self);
}

static void stop_stream(trp_runtime *runtime, void *state, int32_t reason)
{
    (void)runtime, (void)reason;
    stream *self = state;
    set_speech(self, false);
    trp_tensor_release(self->input);
    trp_state_release(self->carried);
    trp_tensor_release(self->output);
}

static void accept_stream(trp_runtime *runtime, int fd, int port)
{
    static const trp_child_behavior streaming = {receive_audio, start_stream, stop_stream,
                                                 close_connection, .kind = "stream"};
    open_connection(runtime, &streaming, sizeof(stream), fd, port);
}

/* ---- Subscribers ---- */

/* While its client does not read it is paused, so its mailbox fills and it misses events. */
static int32_t relay_event(trp_runtime *runtime, trp_actor actor, void *state, trp_message *message)
{
    connection *self = state;
    if (message->kind == SOCKET_READY) {
        self->holders--;
        ssize_t count = read(self->fd, (char[LINE]){0}, LINE);
        if (count == 0 || (count < 0 && errno != EAGAIN)) {
            trp_stop(runtime, actor, 0);
            return 0;
        }
    } else {
        int length =
            message->status ? snprintf(self->output, LINE, "missed %d\n", message->status) : 0;
        length +=
            snprintf(self->output + length, LINE, "%s", (const char *)trp_payload_of(message));
        self->unsent = (size_t)length;
        message->release(message);
    }
    bool is_flushed = flush(runtime, actor, self);
    (is_flushed ? trp_resume : trp_pause)(runtime, actor);
    if (is_flushed && self->holders == 1)
        await_socket(runtime, actor, self, TRP_READABLE);
    return 0;
}

/* It reads only to learn that its client has gone. */
static int32_t start_subscriber(trp_runtime *runtime, trp_actor actor, void *state)
{
    await_socket(runtime, actor, state, TRP_READABLE);
    return (int32_t)trp_subscribe(service.speech, actor, SPEECH_EVENT, TRP_OVERFLOW_SKIPS);
}

static void accept_subscriber(trp_runtime *runtime, int fd, int port)
{
    static const trp_child_behavior relaying = {relay_event, start_subscriber,
                                                .release = close_connection,
                                                .capacity = EVENT_BACKLOG, .kind = "subscriber"};
    open_connection(runtime, &relaying, sizeof(connection), fd, port);
}

/* ---- Listeners ---- */

typedef struct listener {
    void (*accept)(trp_runtime *runtime, int fd, int port);
    int fd, port;
    trp_notice ready;
} listener;

static void accept_one(trp_runtime *runtime, trp_actor actor, void *state, trp_message *message)
{
    listener *self = state;
    struct sockaddr_in peer = {0};
    int fd = accept4(self->fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer},
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        self->accept(runtime, fd, ntohs(peer.sin_port));
        trp_send(runtime, actor, message);
    } else if (errno != EAGAIN ||
               trp_watch_fd(runtime, self->fd, TRP_READABLE, actor, &self->ready) != TRP_OK) {
        /* Out of descriptors, the socket stays readable. */
        trp_send_after(runtime, actor, &self->ready, ACCEPT_PAUSE_NS);
    }
}

static bool start_listening(trp_runtime *runtime, listener *self, const char *port)
{
    static const trp_behavior listening = {accept_one, .kind = "listener"};
    char *end;
    unsigned long number = strtoul(port, &end, 10);
    struct sockaddr_in address = {AF_INET, htons((uint16_t)number), {htonl(INADDR_LOOPBACK)}};
    trp_actor actor;
    errno = EINVAL;
    if (!*port || *end || number > UINT16_MAX ||
        (self->fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) < 0 ||
        setsockopt(self->fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        setsockopt(self->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) ||
        bind(self->fd, (struct sockaddr *)&address, sizeof address) ||
        listen(self->fd, SOMAXCONN) ||
        getsockname(self->fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) ||
        trp_spawn(runtime, &listening, self, &actor) ||
        trp_send(runtime, actor, &self->ready.message)) {
        fprintf(stderr, "streaming: cannot listen on port %s: %s\n", port, strerror(errno));
        return false;
    }
    self->port = ntohs(address.sin_port);
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("Usage: streaming SILERO_VAD.onnx AUDIO_PORT EVENT_PORT\n", stderr);
        return 2;
    }
    sigset_t ends;
    sigemptyset(&ends);
    sigaddset(&ends, SIGINT);
    sigaddset(&ends, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &ends, NULL);

    static int64_t rate = RATE;
    listener audio = {accept_stream}, events = {accept_subscriber};
    trp_runtime *runtime;
    trp_error error = {TRP_ERR_NOMEM, "out of memory"};
    bool failed = trp_runtime_create(NULL, &runtime, &error) ||
                  trp_runtime_set_run_limit(runtime, MOST_RUNS, &error) ||
                  trp_model_load(runtime, argv[1], NULL, &service.model, &error);
    if (!failed &&
        (trp_model_input_count(service.model) != 3 || trp_model_output_count(service.model) != 2)) {
        error = (trp_error){TRP_ERR_ARGUMENT, "Silero VAD has three inputs and two outputs"};
        failed = true;
    }
    failed = failed ||
             trp_model_enable_batching(service.model, (int[]){0, 1, TRP_NO_BATCH_AXIS},
                                       (int[]){0, 1}, MOST_IN_BATCH, &error) ||
             trp_tensor_wrap(runtime, TRP_I64, 0, NULL, &rate, &service.rate, &error) ||
             trp_topic_create(runtime, &service.speech);
    if (failed)
        fprintf(stderr, "streaming: %s\n", error.message);
    failed = failed || !start_listening(runtime, &audio, argv[2]) ||
             !start_listening(runtime, &events, argv[3]);
    if (!failed) {
        printf("Audio on port %d and events on port %d\n", audio.port, events.port);
        fflush(stdout);
        sigwait(&ends, &(int){0});
    }
    /* Runs read their streams' memory, so they end first. */
    service.stopping = true;
    if (runtime)
        trp_runtime_drain(runtime, TRP_FOREVER);
    trp_runtime_destroy(runtime);
    trp_topic_destroy(service.speech);
    trp_tensor_release(service.rate);
    trp_model_release(service.model);
    return failed;
}
