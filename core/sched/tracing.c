#include "sched/scheduler.h"
#include "sched/stopwatch.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <troupe/trace.h>
#include <unistd.h>

/* Reading a thread's own processor time is a system call, so it is done this seldom. */
#define SAMPLE_PERIOD TRP_MILLISECOND
/* After a longer gap between slices the thread may have slept, which is no absence. */
#define LONGEST_GAP (20 * TRP_MICROSECOND)
#define SHORTEST_ABSENCE (50 * TRP_MICROSECOND)

typedef struct usage {
    uint64_t time, processor_time, run_queue_time;
    long waits, preemptions;
} usage;

static _Thread_local struct {
    uint32_t run, open_slices, outside_tid;
    uint64_t last_edge; /* Of a slice. */
    trp_stopwatch watch;
    usage sample;
} thread;

/* A substitute's slices may overlap those of its primary, so it counts as an outside thread. */
static trp_worker *traced_worker(const trp_runtime *runtime)
{
    trp_worker *worker = trp_current_worker(runtime);
    return worker && worker->kind == TRP_PRIMARY_WORKER ? worker : NULL;
}

static uint32_t tid_of(const trp_worker *worker)
{
    if (worker)
        return worker->index + 1;
    if (!thread.outside_tid)
        thread.outside_tid = TRP_FIRST_OUTSIDE_TID + (uint32_t)gettid();
    return thread.outside_tid;
}

static void call_recorder(trp_runtime *runtime, trp_tracer *tracer)
{
    if (atomic_load_explicit(&tracer->recorder_called, memory_order_relaxed) ||
        atomic_exchange(&tracer->recorder_called, true))
        return;
    uint32_t run = trp_set_traced_run(0);
    trp_send_heavy(runtime, tracer->recorder, &tracer->call);
    thread.run = run;
}

static trp_ring_buffer *ring_of(trp_runtime *runtime, const trp_worker *worker)
{
    return &runtime->trace.tracer->rings[worker ? worker->index : runtime->worker_count];
}

trp_event *trp_open_event(trp_runtime *runtime, trp_event_kind kind, uint32_t run, uint64_t began,
                          uint64_t ended)
{
    trp_tracer *tracer = trp_tracing(runtime);
    if (!tracer || trp_is_forked(runtime))
        return NULL;
    trp_worker *worker = traced_worker(runtime);
    if (!worker)
        pthread_mutex_lock(&tracer->outside_lock);
    trp_event *event = trp_ring_claim(ring_of(runtime, worker));
    if (event) {
        event->began = began;
        event->ended = ended;
        event->tid = tid_of(worker);
        event->run = run;
        event->kind = (uint16_t)kind;
    } else if (!worker) {
        pthread_mutex_unlock(&tracer->outside_lock);
    }
    return event;
}

void trp_close_event(trp_runtime *runtime, trp_event *event, const char *name)
{
    size_t size = trp_event_size(event->kind);
    if (name)
        size += trp_copy_name((char *)event + size, name) + 1;
    trp_worker *worker = traced_worker(runtime);
    bool filling = trp_ring_publish(ring_of(runtime, worker), event, size);
    if (!worker)
        pthread_mutex_unlock(&runtime->trace.tracer->outside_lock);
    if (filling)
        call_recorder(runtime, runtime->trace.tracer);
}

void trp_record(trp_runtime *runtime, const trp_event *event, const char *name)
{
    trp_event *place = trp_open_event(runtime, event->kind, event->run, event->began, event->ended);
    if (!place)
        return;
    uint32_t tid = event->tid ? event->tid : place->tid;
    *place = *event;
    place->tid = tid;
    trp_close_event(runtime, place, name);
}

void trp_record_run(trp_runtime *runtime, const trp_event *event, const char *name)
{
    trp_record(runtime, event, name);
    trp_tracer *tracer = trp_tracing(runtime);
    if (tracer && event->ended - event->began > atomic_load(&tracer->slow_run_ns))
        atomic_compare_exchange_strong(&tracer->slow_run_ended, &(uint64_t){0}, event->ended);
}

void trp_record_moment(trp_runtime *runtime, trp_event event, const char *name)
{
    event.began = event.ended = trp_recent_edge();
    trp_record(runtime, &event, name);
}

static uint64_t read_clock(trp_runtime *runtime)
{
    uint64_t now = trp_stopwatch_read(&thread.watch, runtime->trace.stopwatch_rate);
    return TRP_MAX(now, thread.last_edge);
}

uint64_t trp_new_edge(trp_runtime *runtime)
{
    return thread.last_edge = read_clock(runtime);
}

uint64_t trp_recent_edge(void)
{
    return thread.open_slices ? thread.last_edge : trp_now();
}

uint32_t trp_traced_run(void)
{
    return thread.run;
}

uint32_t trp_set_traced_run(uint32_t run)
{
    uint32_t before = thread.run;
    thread.run = run;
    return before;
}

uint32_t trp_new_run(trp_tracer *tracer)
{
    return atomic_fetch_add_explicit(&tracer->runs, 1, memory_order_relaxed) % UINT32_MAX + 1;
}

trp_status trp_send_in_run(trp_runtime *runtime, trp_actor to, trp_message *message, uint32_t run)
{
    uint32_t outer_run = trp_set_traced_run(run);
    trp_status status = trp_send(runtime, to, message);
    thread.run = outer_run;
    return status;
}

void trp_stamp(trp_runtime *runtime, trp_message *message)
{
    message->internal.stamp = read_clock(runtime) << TRP_STAMP_TIME_SHIFT |
                              (thread.open_slices ? TRP_SENT_IN_SLICE : 0) |
                              tid_of(traced_worker(runtime));
}

void trp_read_stamp(trp_runtime *runtime, const trp_message *message, trp_event *event)
{
    uint64_t stamp = message->internal.stamp;
    if (!stamp)
        return;
    /* The nearest time with those low bits, which repeat every 18 minutes. */
    uint64_t near = read_clock(runtime);
    int64_t later = (int64_t)(stamp - (near << TRP_STAMP_TIME_SHIFT)) >> TRP_STAMP_TIME_SHIFT;
    event->run = message->internal.run;
    event->handler.sent = near + (uint64_t)later;
    event->handler.from = stamp % TRP_SENT_IN_SLICE;
    event->handler.sent_in_slice = stamp & TRP_SENT_IN_SLICE;
}

/* How long this thread has been ready to run but without a processor; 0 if Linux does not say. */
static uint64_t read_run_queue_time(void)
{
    char text[80] = "";
    int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    const char *second_field = read(file, text, sizeof text - 1) > 0 ? strchr(text, ' ') : NULL;
    close(file);
    return second_field ? strtoull(second_field, NULL, 10) : 0;
}

static usage take_sample(void)
{
    struct timespec spent;
    struct rusage counts;
    getrusage(RUSAGE_THREAD, &counts);
    bool has_switched =
        counts.ru_nvcsw != thread.sample.waits || counts.ru_nivcsw != thread.sample.preemptions;
    uint64_t queued = has_switched ? read_run_queue_time() : thread.sample.run_queue_time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &spent);
    return (usage){trp_now(), trp_nanoseconds(spent), queued, counts.ru_nvcsw, counts.ru_nivcsw};
}

static uint32_t notable_microseconds(uint64_t time)
{
    return time < SHORTEST_ABSENCE ? 0 : (uint32_t)TRP_MIN(time / TRP_MICROSECOND, UINT32_MAX);
}

/* Splits the time for which the thread has not run since the last sample in two: it was kept from
 * its processor, or it blocked. */
static void measure_absence(trp_event *slice)
{
    usage before = thread.sample, after = thread.sample = take_sample();
    uint64_t length = slice->ended - slice->began, passed = after.time - before.time;
    uint64_t ran = after.processor_time - before.processor_time;
    uint64_t kept_off = passed - TRP_MIN(ran, passed);
    if (after.waits != before.waits) {
        kept_off = TRP_MIN(kept_off, after.run_queue_time - before.run_queue_time);
        /* The wait may have come before the slice, so only what nothing else explains counts. */
        if (slice->kind == TRP_EVENT_HANDLER && length > ran + kept_off)
            slice->handler.blocked_us = notable_microseconds(length - ran - kept_off);
    }
    slice->off_cpu_us = notable_microseconds(TRP_MIN(kept_off, length));
}

uint32_t trp_begin_slice(trp_runtime *runtime, trp_event *event)
{
    uint64_t previous = thread.last_edge;
    /* The sender's stopwatch may be a little ahead of this one. */
    if (event->kind == TRP_EVENT_HANDLER)
        thread.last_edge = TRP_MAX(previous, event->handler.sent);
    event->began = trp_new_edge(runtime);
    if (!thread.open_slices++ && event->began - previous > LONGEST_GAP &&
        event->began >= thread.sample.time + SAMPLE_PERIOD)
        thread.sample = take_sample();
    return trp_set_traced_run(event->run);
}

void trp_end_slice(trp_runtime *runtime, trp_event *event, const char *name, uint32_t outer_run)
{
    event->ended = trp_new_edge(runtime);
    /* Only the outermost slice takes the blame, so that nothing is counted twice. */
    if (!--thread.open_slices && event->ended >= thread.sample.time + SAMPLE_PERIOD)
        measure_absence(event);
    thread.run = outer_run;
    trp_record(runtime, event, name);
}

trp_status trp_send_traced(trp_runtime *runtime, trp_actor to, trp_message *message,
                           trp_traced_request *out_request)
{
    trp_tracer *tracer = trp_tracing(runtime);
    *out_request =
        tracer ? (trp_traced_request){trp_now(), trp_new_run(tracer)} : (trp_traced_request){0};
    return trp_send_in_run(runtime, to, message, out_request->id);
}

void trp_trace_end_request(trp_runtime *runtime, const trp_traced_request *request,
                           const char *name, uint64_t tag, trp_status status)
{
    if (!request->id)
        return;
    trp_event event = {TRP_EVENT_RUN, .run = request->id, .began = request->began,
                       .ended = trp_now(), .request = {tag, status}};
    trp_record_run(runtime, &event, name ? name : "request");
}

uint64_t trp_trace_begin_span(trp_runtime *runtime)
{
    return trp_tracing(runtime) ? trp_new_edge(runtime) : 0;
}

void trp_trace_end_span(trp_runtime *runtime, uint64_t span, const char *name)
{
    if (!span || !trp_tracing(runtime))
        return;
    uint64_t now = trp_new_edge(runtime);
    trp_event event = {TRP_EVENT_SPAN, .run = thread.run, .began = TRP_MIN(span, now),
                       .ended = now};
    trp_record(runtime, &event, name ? name : "span");
}

void trp_trace_counter(trp_runtime *runtime, const char *name, double value)
{
    if (!trp_tracing(runtime) || !isfinite(value))
        return;
    uint64_t now = read_clock(runtime);
    trp_event event = {TRP_EVENT_COUNTER, .began = now, .ended = now, .value = value};
    trp_record(runtime, &event, name ? name : "counter");
}
