/* A trace in memory, and what is worked out from it. docs/trace-format.md describes the file.
 *
 * Times are whole nanoseconds, held as doubles so that no sum overflows. Everything here allocates
 * from the trace's region and raises in it. */
#pragma once

#include "base/map.h"
#include "import/file.h"
#include "trace/labels.h"

#define NONE (-1) /* For any index. */

typedef enum label_kind {
    LABEL_HANDLER,
    LABEL_LAUNCH,
    LABEL_TILES,
    LABEL_SPAN,
} label_kind;

/* Also their events' categories. */
static const char *const label_kind_names[] = {"handler", "launch", "tiles", "span"};

/* What slices that differ only in time and place have in common. */
typedef struct slice_label {
    label_kind kind;
    const char *name;
    const trp_launch_facts *launch; /* Or NULL. Older traces lack its `flow`. */
    int32_t actor;                  /* Of a handler. */
} slice_label;

typedef struct trace_slice {
    double start, end, off_cpu;
    double sent; /* Negative if unknown. */
    uint32_t run;
    int32_t label, thread;
    int32_t mailbox; /* Messages left waiting; NONE unless it is a handler. */
    int32_t from;    /* The thread that sent a handler's message, or whose loop tiles belong to. */
    /* From relate_slices. */
    int32_t parent, sender, request, next_in_request;
    float blocked; /* How long a handler slept, as on a lock or a read. */
    float delayed; /* How long a launch's tiles were off the CPU. */
    bool in_work;  /* Whether anything but spans encloses it. */
} trace_slice;

typedef struct trace_thread {
    const char *name;
    bool is_worker;
    size_t steals, sleeps;
    TRP_LIST(int32_t) slices;
    double busy, off_cpu;
} trace_thread;

/* All actors of one name. */
typedef struct trace_actor {
    const char *name, *kind;
    size_t messages, branches[2]; /* Then, else. */
    int32_t deepest;
    double time, waited, blocked;
} trace_actor;

typedef enum path_state {
    RUNNING,
    QUEUED,
    OFF_CPU,
    AWAITING_MEMORY,
    BLOCKED,
    STATE_COUNT
} path_state;

typedef struct path_step {
    double start, end;
    path_state state;
    int32_t slice; /* The one that ran, or that was waited for. */
} path_step;

typedef struct trace_request {
    double start, end;
    uint32_t run;
    uint32_t done_in; /* The run whose events are its own: itself, or its batch. */
    const char *name, *tag, *status;
    /* From relate_slices and find_critical_paths. */
    int32_t first_slice;
    int32_t first_step, step_count;
    double time_in[STATE_COUNT];
} trace_request;

/* A wait for memory, or a block's life. */
typedef struct memory_span {
    double start, end, bytes;
    uint32_t run;
    const char *owner;
} memory_span;

typedef TRP_LIST(memory_span) span_list;

typedef struct memory_sample {
    double time, bytes;
} memory_sample;

typedef struct counter_sample {
    double time, value;
    int32_t counter;
} counter_sample;

/* A total for one name. */
typedef struct tally {
    const char *name;
    double count, time, flops, bytes, blocked;
} tally;

typedef TRP_LIST(tally) tally_list;

typedef struct trace_data {
    trp_region *region;
    size_t event_count;
    double dropped;
    bool is_cut_short;
    double start, end;
    TRP_LIST(slice_label) labels;
    TRP_LIST(trace_thread) threads;
    TRP_LIST(trace_actor) actors;
    TRP_LIST(trace_slice) slices;     /* By start, each before those that it encloses. */
    TRP_LIST(trace_request) requests; /* Slowest first. */
    TRP_LIST(path_step) steps;
    span_list waits, blocks;        /* One that never ended does so at infinity. */
    TRP_LIST(memory_sample) memory; /* By time. */
    TRP_LIST(const char *) counters;
    TRP_LIST(counter_sample) samples; /* By counter, then time. */

    /* From add_up. Tallies have the largest first. */
    tally_list ops, nodes, spans, holders;
    memory_sample peak;
    double busy, off_cpu, latency, time_in[STATE_COUNT];
} trace_data;

/* Reads, and does the three steps below. `is_mapped` lets it give back the pages it has read. */
trace_data *read_trace(trp_region *region, trp_bytes file, bool is_mapped);

/* Sorts, and finds each slice's parent, sender and request. */
void relate_slices(trace_data *trace);
void find_critical_paths(trace_data *trace);
void add_up(trace_data *trace);

static inline const slice_label *label_of(const trace_data *trace, const trace_slice *slice)
{
    return &trace->labels.items[slice->label];
}

static inline double latency_of(const trace_request *request)
{
    return request->end - request->start;
}

static inline int compare_numbers(double a, double b)
{
    return (a > b) - (a < b);
}

static inline double share_of(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

#define SORT(list, order) \
    ((list).count ? qsort((list).items, (list).count, sizeof *(list).items, order) : (void)0)

/* How many of the thread's slices have started by then. */
size_t started_by(const trace_data *trace, const trace_thread *thread, double time);
/* The thread's last slice to start by then, or NONE. */
int32_t last_started(const trace_data *trace, int32_t thread, double time);
/* The handler that the slice is, or is inside of; or NONE. */
int32_t handler_of(const trace_data *trace, int32_t slice);
/* Whether it is work that no other encloses. A span is not, since its thread may only wait. */
bool is_outermost_work(const trace_data *trace, const trace_slice *slice);
/* The actor whose own work the slice is, or NONE. */
int32_t actor_of(const trace_data *trace, int32_t slice);

/* `share` is of the requests, from 0 to 1. There must be one. */
double latency_percentile(const trace_data *trace, double share);

/* The entry of that name, added if it is new. `index` starts as zeros. */
tally *tally_for(trp_region *region, tally_list *list, trp_map *index, const char *name);
void sort_tallies(tally_list *list);
