/* A request's critical path: the chain of messages that led to its end, followed backwards. Its
 * steps cover the request's whole time, without gaps or overlaps. */
#include "trace.h"

#include <math.h>
#include <stdlib.h>

typedef struct path_builder {
    trace_data *trace;
    trace_request *request;
    double reached;
    int32_t next_slice;                  /* The first of the request's that is not yet passed. */
    const memory_span *wait, *waits_end; /* The request's, from the first that is not yet over. */
} path_builder;

/* Extends the path up to `end`. */
static void add_step(path_builder *path, double end, path_state state, int32_t slice)
{
    end = fmin(end, path->request->end);
    if (end <= path->reached)
        return;
    TRP_PUSH(path->trace->region, path->trace->steps, {path->reached, end, state, slice});
    path->request->time_in[state] += end - path->reached;
    path->request->step_count++;
    path->reached = end;
}

/* For time in which no handler of the request ran, and so it may have waited for memory. */
static void add_outside(path_builder *path, double end, path_state state, int32_t slice)
{
    for (; path->wait < path->waits_end && path->wait->start < end; path->wait++) {
        add_step(path, path->wait->start, state, slice);
        add_step(path, fmin(path->wait->end, end), AWAITING_MEMORY, NONE);
        if (path->wait->end > end)
            break;
    }
    add_step(path, end, state, slice);
}

/* The trace says how long a slice was blocked or off the CPU, not when: each part takes its share.
 */
static void add_running(path_builder *path, double end, int32_t slice, double off_share)
{
    double length = fmax(fmin(end, path->request->end) - path->reached, 0);
    const trace_slice *whole = &path->trace->slices.items[slice];
    double present = round(length * (1 - fmin(off_share, 1)));
    double blocked =
        fmin(round(length * share_of(whole->blocked, whole->end - whole->start)), present);
    add_step(path, path->reached + present - blocked, RUNNING, slice);
    add_step(path, path->reached + blocked, BLOCKED, slice);
    add_step(path, end, OFF_CPU, slice);
}

static double off_share_of(const trace_slice *slice)
{
    return share_of(slice->off_cpu + slice->delayed, slice->end - slice->start);
}

/* The handler, if it is working for the slice's request. */
static int32_t own_handler(const trace_data *trace, int32_t slice, uint32_t run)
{
    int32_t handler = handler_of(trace, slice);
    return handler != NONE && trace->slices.items[handler].run == run ? handler : NONE;
}

static void add_between_launches(path_builder *path, double end, int32_t handler)
{
    if (handler == NONE)
        add_outside(path, end, RUNNING, NONE);
    else
        add_running(path, end, handler, off_share_of(&path->trace->slices.items[handler]));
}

/* A stretch of one handler or, with NONE, of the caller; split at its launches. */
static void add_work(path_builder *path, double end, int32_t handler)
{
    const trace_data *trace = path->trace;
    const trace_slice *slices = trace->slices.items;
    double off_share = handler == NONE ? 0 : off_share_of(&slices[handler]);
    for (int32_t index; (index = path->next_slice) != NONE && slices[index].start < end;) {
        const trace_slice *launch = &slices[index];
        path->next_slice = launch->next_in_request;
        if (label_of(trace, launch)->kind != LABEL_LAUNCH ||
            own_handler(trace, index, launch->run) != handler)
            continue;
        add_between_launches(path, launch->start, handler);
        add_running(path, fmin(launch->end, end), index, off_share + off_share_of(launch));
    }
    add_between_launches(path, end, handler);
}

/* Before its first slice, a request was queued for as long as that slice's thread did other work.
 */
static void add_wait_for_worker(path_builder *path)
{
    const trace_data *trace = path->trace;
    if (path->next_slice == NONE)
        return;
    const trace_slice *first = &trace->slices.items[path->next_slice];
    double needed = first->sent < 0 ? first->start : first->sent;
    int32_t previous = last_started(trace, first->thread, needed - 1);
    double free_at = 0;
    for (; previous != NONE && trace->slices.items[previous].end <= needed;
         previous = trace->slices.items[previous].parent)
        free_at = trace->slices.items[previous].end;
    add_outside(path, free_at, QUEUED, path->next_slice);
}

/* The handler in which the request ended, else its last before that; or NONE. */
static int32_t final_handler(const trace_data *trace, const trace_request *request)
{
    const trace_slice *slices = trace->slices.items;
    int32_t last = NONE;
    for (int32_t i = request->first_slice; i != NONE; i = slices[i].next_in_request)
        if (label_of(trace, &slices[i])->kind == LABEL_HANDLER && slices[i].start <= request->end &&
            (last == NONE || slices[i].end >= fmin(slices[last].end, request->end)))
            last = i;
    return last;
}

/* `chain` has room for every slice. */
static void follow_request(path_builder *path, int32_t *chain)
{
    const trace_slice *slices = path->trace->slices.items;
    size_t length = 0;
    for (int32_t handler = final_handler(path->trace, path->request);
         handler != NONE && slices[handler].run == path->request->done_in;
         handler = slices[handler].sender)
        chain[length++] = handler;

    add_wait_for_worker(path);
    for (int32_t sender = NONE; length--; sender = chain[length]) {
        const trace_slice *handler = &slices[chain[length]];
        add_work(path, handler->sent < 0 ? handler->start : handler->sent, sender);
        add_outside(path, handler->start, QUEUED, chain[length]);
        if (!length) {
            add_work(path, handler->end, chain[0]);
            /* Its answer then waits for the caller to take it. */
            add_outside(path, path->request->end, QUEUED, chain[0]);
        }
    }
    add_work(path, path->request->end, NONE);
}

static int by_run_then_time(const void *left, const void *right)
{
    const memory_span *a = left, *b = right;
    return a->run != b->run ? compare_numbers(a->run, b->run) : compare_numbers(a->start, b->start);
}

void find_critical_paths(trace_data *trace)
{
    trp_map first_waits = {0};
    SORT(trace->waits, by_run_then_time);
    TRP_EACH (wait, trace->waits)
        if (wait == trace->waits.items || wait[-1].run != wait->run)
            *trp_map_slot(trace->region, &first_waits, &wait->run, sizeof wait->run) = wait;

    int32_t *chain = TRP_NEW_ARRAY(trace->region, int32_t, trace->slices.count);
    /* As for slices: room for the usual case, whose untouched pages cost nothing. */
    trace->steps.capacity = 4 * (trace->slices.count + trace->requests.count);
    trace->steps.items =
        trp_region_alloc_bulk(trace->region, trace->steps.capacity * sizeof(path_step));
    TRP_EACH (request, trace->requests) {
        path_builder path = {trace, request, request->start, request->first_slice};
        path.wait = path.waits_end =
            trp_map_get(&first_waits, &request->done_in, sizeof request->done_in);
        while (path.wait && path.waits_end < trace->waits.items + trace->waits.count &&
               path.waits_end->run == request->done_in)
            path.waits_end++;
        request->first_step = (int32_t)trace->steps.count;
        follow_request(&path, chain);
    }
}
