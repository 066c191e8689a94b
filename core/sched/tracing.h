/* Recording events from any thread. The layers above use this too. */
#pragma once

#include "sched/wait.h"
#include "trace/labels.h"
#include "trace/ring.h"

/* Made at a runtime's first recording, and kept to its end, so a late writer does no harm. */
typedef struct trp_tracer {
    trp_ring_buffer *rings;     /* One for each worker, then one for all other threads. */
    _Atomic uint32_t recording; /* Counts them, from 1. */
    _Atomic uint64_t slow_run_ns;
    _Atomic uint64_t slow_run_ended; /* When the first did since the last save, or 0. */
    atomic_bool recorder_called;
    trp_actor recorder;
    trp_message call;
    _Alignas(TRP_CACHE_LINE) _Atomic uint32_t runs;
    _Atomic uint32_t blocks;
    _Atomic uint64_t block_bytes;
    pthread_mutex_t outside_lock;
    trp_labels labels;
} trp_tracer;

/* The runtime's place for its recorder. */
typedef struct trp_trace_port {
    _Atomic(trp_tracer *) active; /* NULL unless it is recording. */
    trp_tracer *tracer;
    _Atomic uint64_t stopwatch_rate;
    /* Called once the runtime's threads have ended, and at its last release. */
    void (*stop)(trp_tracer *tracer), (*destroy)(trp_tracer *tracer);
    pthread_mutex_t lock;
} trp_trace_port;

/* It is the runtime's first member, so that the test for tracing is one load. */
static inline trp_trace_port *trp_trace_port_of(trp_runtime *runtime)
{
    return (trp_trace_port *)runtime;
}

static inline trp_tracer *trp_tracing(trp_runtime *runtime)
{
    trp_tracer *tracer =
        atomic_load_explicit(&trp_trace_port_of(runtime)->active, memory_order_acquire);
    return __builtin_expect(tracer != NULL, false) ? tracer : NULL;
}

/* Sets the event's tid, unless it has one. Does nothing if the recording has ended. Handlers,
 * branches, runs, spans, counters and taken blocks have a name; for others it is NULL. */
void trp_record(trp_runtime *runtime, const trp_event *event, const char *name);
void trp_record_moment(trp_runtime *runtime, trp_event event, const char *name);
/* Quicker, for the commonest events: fill in the rest in place, then close it. NULL if there is no
 * recording or no room. */
trp_event *trp_open_event(trp_runtime *runtime, trp_event_kind kind, uint32_t run, uint64_t began,
                          uint64_t ended);
void trp_close_event(trp_runtime *runtime, trp_event *event, const char *name);
/* Records a run, or a request of the user's. */
void trp_record_run(trp_runtime *runtime, const trp_event *event, const char *name);

/* The clock is most of an event's cost, so inside a slice an event may begin at the last edge: the
 * time at which this thread last began or ended something. */
uint64_t trp_recent_edge(void);
uint64_t trp_new_edge(trp_runtime *runtime);

/* The run that this thread's messages belong to. A handler begins with that of its message. */
uint32_t trp_traced_run(void);
/* Returns the one before. */
uint32_t trp_set_traced_run(uint32_t run);

/* As trp_send, for a message of another run than this thread's. */
trp_status trp_send_in_run(trp_runtime *runtime, trp_actor to, trp_message *message, uint32_t run);

/* Never 0. */
uint32_t trp_new_run(trp_tracer *tracer);

/* ---- For the scheduler ---- */

/* Notes when, and on which thread, a message was sent. */
void trp_stamp(trp_runtime *runtime, trp_message *message);
/* Copies that, and the message's run, into its handler's event. */
void trp_read_stamp(trp_runtime *runtime, const trp_message *message, trp_event *event);
/* A slice of a worker's time, in `event->run`. Returns what trp_end_slice needs. */
uint32_t trp_begin_slice(trp_runtime *runtime, trp_event *event);
void trp_end_slice(trp_runtime *runtime, trp_event *event, const char *name, uint32_t outer_run);
