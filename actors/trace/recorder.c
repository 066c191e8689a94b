/* The recorder actor. It moves events from the rings into a history, and has the history written
 * off the workers, so that a slow disk costs events and never a request's time. */
#include "base/heap.h"
#include "base/options.h"
#include "sched/stopwatch.h"
#include "sched/tracing.h"
#include "trace/writer.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <troupe/trace.h>

#define TICK (50 * TRP_MILLISECOND)
#define MOST_UNWRITTEN_BYTES ((size_t)64 << 20)
#define MOST_POOLED_BYTES ((size_t)64 << 20)
#define DEFAULT_MOST_SAVES 8
#define TIME_BETWEEN_SAVES (1000 * TRP_MILLISECOND)
/* A run ends inside a handler, whose slice is recorded a little later. */
#define TIME_BEFORE_SAVE TRP_MILLISECOND

typedef struct recorder {
    trp_tracer tracer;
    trp_runtime *runtime;
    const trp_allocator *heap;

    /* The port's lock is held to start, write or stop, and guards these. It comes first. */
    trp_trace_writer writer, save_writer;
    int save_failure;

    pthread_mutex_t lock; /* Guards the rest. Options change only with both locks held. */
    bool is_recording, tick_is_out, job_is_out;
    trp_trace_options options;
    char path[PATH_MAX];
    uint64_t origin;
    trp_history history, outgoing;
    trp_page_pool pool;
    uint64_t next_save;
    size_t saves;
    trp_notice tick, job;
} recorder;

static void keep(void *context, const char *events, size_t size)
{
    recorder *self = context;
    size_t bytes = self->options.keep_bytes;
    trp_history_add(&self->history, &self->pool, events, size, bytes ? bytes : MOST_UNWRITTEN_BYTES,
                    bytes > 0);
}

/* When the history is to be saved, or TRP_FOREVER. */
static uint64_t save_time(const recorder *self)
{
    uint64_t ended = atomic_load(&self->tracer.slow_run_ended);
    return ended && self->saves < self->options.most_saves
               ? TRP_MAX(ended + TIME_BEFORE_SAVE, self->next_save)
               : TRP_FOREVER;
}

static int open_writer(recorder *self, trp_trace_writer *writer, const char *path, uint64_t origin)
{
    return trp_writer_open(writer, path, origin, atomic_load(&self->tracer.recording),
                           trp_runtime_workers(self->runtime));
}

static void drain_rings(recorder *self)
{
    for (size_t i = 0; i <= trp_runtime_workers(self->runtime); i++) {
        uint64_t dropped = trp_ring_read(&self->tracer.rings[i], keep, self);
        self->history.dropped += dropped;
    }
}

static void save(recorder *self, trp_history *history, size_t number)
{
    const char *base = strrchr(self->path, '/'), *dot = strrchr(base ? base : self->path, '.');
    int stem = (int)(dot ? (size_t)(dot - self->path) : strlen(self->path));
    char path[sizeof self->path + 32];
    snprintf(path, sizeof path, "%.*s.%zu%s", stem, self->path, number, self->path + stem);
    int failure = open_writer(self, &self->save_writer, path, self->origin);
    if (!failure) {
        trp_writer_add(&self->save_writer, history);
        failure = trp_writer_close(&self->save_writer);
    }
    if (failure)
        self->save_failure = failure;
}

/* With the port's lock held. */
static void write_outgoing(recorder *self)
{
    pthread_mutex_lock(&self->lock);
    trp_history history = trp_history_take(&self->outgoing);
    size_t number = self->saves;
    pthread_mutex_unlock(&self->lock);
    if (history.first && self->options.keep_bytes)
        save(self, &history, number);
    else if (history.first)
        trp_writer_add(&self->writer, &history);
    pthread_mutex_lock(&self->lock);
    trp_history_clear(&history, &self->pool);
    pthread_mutex_unlock(&self->lock);
}

static void write_job(trp_notice *job)
{
    recorder *self = TRP_CONTAINER_OF(job, recorder, job);
    trp_trace_port *port = trp_trace_port_of(self->runtime);
    pthread_mutex_lock(&port->lock);
    write_outgoing(self);
    pthread_mutex_unlock(&port->lock);
}

/* The rings hold nothing from before `now`. */
static void hand_over(recorder *self, uint64_t now)
{
    if (self->options.keep_bytes) {
        if (now < save_time(self))
            return;
        atomic_store(&self->tracer.slow_run_ended, 0);
        self->next_save = now + TIME_BETWEEN_SAVES;
        self->saves++;
    }
    if (self->history.first)
        self->outgoing = trp_history_take(&self->history);
}

static void set_tick(recorder *self)
{
    if (!self->tick_is_out)
        self->tick_is_out =
            trp_send_after(self->runtime, self->tracer.recorder, &self->tick, TICK) == TRP_OK;
}

static void receive(trp_runtime *runtime, trp_actor actor, void *state, trp_message *message)
{
    recorder *self = state;
    pthread_mutex_lock(&self->lock);
    self->tick_is_out &= message != &self->tick.message;
    self->job_is_out &= message != &self->job.message;
    if (self->is_recording && message != &self->job.message) {
        uint64_t now = trp_now();
        drain_rings(self);
        if (!self->job_is_out && !self->outgoing.first)
            hand_over(self, now);
        if (!self->job_is_out && self->outgoing.first)
            self->job_is_out = trp_offload(runtime, write_job, actor, &self->job) == TRP_OK;
        set_tick(self);
    }
    pthread_mutex_unlock(&self->lock);
    if (message == &self->tracer.call)
        atomic_store(&self->tracer.recorder_called, false);
}

/* With the port's lock held. */
static trp_status stop(recorder *self, trp_error *error)
{
    atomic_store(&trp_trace_port_of(self->runtime)->active, NULL);
    pthread_mutex_lock(&self->lock);
    drain_rings(self);
    self->is_recording = false;
    pthread_mutex_unlock(&self->lock);
    write_outgoing(self);
    if (save_time(self) != TRP_FOREVER)
        save(self, &self->history, ++self->saves);
    else
        trp_writer_add(&self->writer, &self->history);
    trp_history_clear(&self->history, &self->pool);
    trp_page_pool_release(&self->pool);
    trp_labels_reset(&self->tracer.labels, 0);
    int failure = trp_writer_close(&self->writer);
    if (failure || self->save_failure)
        return trp_fail(error, TRP_ERR_IO, "cannot write %s '%s': %s",
                        failure ? "the trace" : "a slow run's trace beside", self->path,
                        strerror(failure ? failure : self->save_failure));
    return TRP_OK;
}

static void stop_with_runtime(trp_tracer *tracer)
{
    recorder *self = TRP_CONTAINER_OF(tracer, recorder, tracer);
    if (self->is_recording)
        stop(self, NULL);
}

static void destroy(trp_tracer *tracer)
{
    recorder *self = TRP_CONTAINER_OF(tracer, recorder, tracer);
    trp_labels_reset(&tracer->labels, 0);
    trp_free(self->heap, tracer->rings);
    trp_free(self->heap, self);
}

static trp_status create(trp_runtime *runtime, trp_trace_port *port, trp_error *error)
{
    static const trp_behavior behavior = {receive, .kind = "recorder"};
    const trp_allocator *heap = trp_runtime_heap(runtime);
    recorder *self = trp_alloc_aligned(heap, sizeof *self, _Alignof(recorder));
    if (!self)
        return trp_fail_nomem(error);
    memset(self, 0, sizeof *self);
    self->runtime = runtime;
    self->heap = self->pool.heap = self->tracer.labels.region.heap = heap;
    pthread_mutex_init(&self->lock, NULL);
    pthread_mutex_init(&self->tracer.outside_lock, NULL);
    pthread_mutex_init(&self->tracer.labels.lock, NULL);
    size_t count = trp_runtime_workers(runtime) + 1;
    trp_ring_buffer *rings = self->tracer.rings = trp_alloc_bulk(heap, count * sizeof *rings);
    trp_status status =
        rings ? trp_spawn(runtime, &behavior, self, &self->tracer.recorder) : TRP_ERR_NOMEM;
    if (status != TRP_OK) {
        destroy(&self->tracer);
        return trp_fail(error, status, "cannot start the recorder: %s", trp_status_name(status));
    }
    for (size_t i = 0; i < count; i++)
        memset(&rings[i], 0, offsetof(trp_ring_buffer, bytes));
    port->stopwatch_rate = trp_stopwatch_rate();
    port->tracer = &self->tracer;
    port->stop = stop_with_runtime;
    port->destroy = destroy;
    return TRP_OK;
}

/* With the port's lock held. */
static trp_status start(recorder *self, const trp_trace_options *options, trp_error *error)
{
    trp_tracer *tracer = &self->tracer;
    uint32_t recording = atomic_fetch_add(&tracer->recording, 1) + 1;
    trp_page_pool_fill(&self->pool, TRP_MIN(options->keep_bytes, MOST_POOLED_BYTES));
    uint64_t origin = trp_now();
    int failure = open_writer(self, &self->writer, options->path, origin);
    if (failure) {
        trp_page_pool_release(&self->pool);
        return trp_fail(error, TRP_ERR_IO, "cannot write the trace '%s': %s", options->path,
                        strerror(failure));
    }
    self->save_failure = 0;
    trp_labels_reset(&tracer->labels, recording);
    atomic_store(&tracer->slow_run_ns, options->slow_run_ns ? options->slow_run_ns : TRP_FOREVER);
    atomic_store(&tracer->slow_run_ended, 0);
    atomic_store(&tracer->block_bytes, 0);
    pthread_mutex_lock(&self->lock);
    self->is_recording = true;
    self->options = *options;
    trp_copy_text(self->path, sizeof self->path, options->path);
    self->origin = origin;
    self->next_save = self->saves = 0;
    set_tick(self);
    pthread_mutex_unlock(&self->lock);
    atomic_store(&trp_trace_port_of(self->runtime)->active, tracer);
    return TRP_OK;
}

trp_status trp_trace_start(trp_runtime *runtime, const trp_trace_options *given, trp_error *error)
{
    trp_trace_options options = {0};
    trp_status status = trp_check_usable(runtime, error);
    if (status == TRP_OK)
        status = trp_copy_options(&options, sizeof options, given, error);
    if (status != TRP_OK)
        return status;
    if (!options.path)
        return trp_fail(error, TRP_ERR_ARGUMENT, "a trace needs a path");
    if (options.slow_run_ns && !options.keep_bytes)
        return trp_fail(error, TRP_ERR_ARGUMENT, "slow_run_ns needs keep_bytes");
    if (!options.most_saves)
        options.most_saves = DEFAULT_MOST_SAVES;

    trp_trace_port *port = trp_trace_port_of(runtime);
    pthread_mutex_lock(&port->lock);
    if (trp_tracing(runtime))
        status = trp_fail(error, TRP_ERR_ARGUMENT, "a trace is already being recorded");
    else if (!port->tracer)
        status = create(runtime, port, error);
    if (status == TRP_OK)
        status = start(TRP_CONTAINER_OF(port->tracer, recorder, tracer), &options, error);
    pthread_mutex_unlock(&port->lock);
    return status;
}

trp_status trp_trace_stop(trp_runtime *runtime, trp_error *error)
{
    trp_status status = trp_check_usable(runtime, error);
    if (status != TRP_OK)
        return status;
    trp_trace_port *port = trp_trace_port_of(runtime);
    pthread_mutex_lock(&port->lock);
    status = trp_tracing(runtime) ? stop(TRP_CONTAINER_OF(port->tracer, recorder, tracer), error)
                                  : trp_fail(error, TRP_ERR_ARGUMENT, "no trace is being recorded");
    pthread_mutex_unlock(&port->lock);
    return status;
}
