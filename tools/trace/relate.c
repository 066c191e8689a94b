#include "trace.h"

#include <stdlib.h>

static int outer_first(const void *left, const void *right)
{
    const trace_slice *a = left, *b = right;
    if (a->start != b->start)
        return compare_numbers(a->start, b->start);
    if (a->end != b->end)
        return compare_numbers(b->end, a->end);
    return (b->mailbox != NONE) - (a->mailbox != NONE);
}

static int slowest_first(const void *a, const void *b)
{
    return compare_numbers(latency_of(b), latency_of(a));
}

static int earliest_first(const void *a, const void *b)
{
    return compare_numbers(((const memory_sample *)a)->time, ((const memory_sample *)b)->time);
}

static int by_counter_then_time(const void *left, const void *right)
{
    const counter_sample *a = left, *b = right;
    return a->counter != b->counter ? a->counter - b->counter : compare_numbers(a->time, b->time);
}

size_t started_by(const trace_data *trace, const trace_thread *thread, double time)
{
    size_t low = 0;
    for (size_t high = thread->slices.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (trace->slices.items[thread->slices.items[middle]].start > time)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

int32_t last_started(const trace_data *trace, int32_t thread, double time)
{
    size_t count = started_by(trace, &trace->threads.items[thread], time);
    return count ? trace->threads.items[thread].slices.items[count - 1] : NONE;
}

/* The innermost slice of the kind that was running on the thread then, or NONE. */
static int32_t running_at(const trace_data *trace, int32_t thread, double time, label_kind kind)
{
    int32_t index = last_started(trace, thread, time);
    for (; index != NONE; index = trace->slices.items[index].parent) {
        const trace_slice *slice = &trace->slices.items[index];
        if (slice->end >= time && label_of(trace, slice)->kind == kind)
            break;
    }
    return index;
}

int32_t handler_of(const trace_data *trace, int32_t slice)
{
    while (slice != NONE && label_of(trace, &trace->slices.items[slice])->kind != LABEL_HANDLER)
        slice = trace->slices.items[slice].parent;
    return slice;
}

bool is_outermost_work(const trace_data *trace, const trace_slice *slice)
{
    return !slice->in_work && label_of(trace, slice)->kind != LABEL_SPAN;
}

int32_t actor_of(const trace_data *trace, int32_t slice)
{
    int32_t handler = handler_of(trace, slice);
    return handler == NONE ? NONE : label_of(trace, &trace->slices.items[handler])->actor;
}

static void find_parents(trace_data *trace)
{
    trace_slice *slices = trace->slices.items;
    TRP_EACH (slice, trace->slices) {
        trace_thread *thread = &trace->threads.items[slice->thread];
        slice->parent =
            thread->slices.count ? thread->slices.items[thread->slices.count - 1] : NONE;
        while (slice->parent != NONE && slices[slice->parent].end <= slice->start)
            slice->parent = slices[slice->parent].parent;
        if (slice->parent != NONE)
            slice->in_work = slices[slice->parent].in_work ||
                             label_of(trace, &slices[slice->parent])->kind != LABEL_SPAN;
        TRP_PUSH(trace->region, thread->slices, (int32_t)(slice - slices));
    }
}

static void find_senders(trace_data *trace)
{
    TRP_EACH (slice, trace->slices) {
        int32_t sender =
            slice->sent < 0 ? NONE : running_at(trace, slice->from, slice->sent, LABEL_HANDLER);
        slice->sender = sender < slice - trace->slices.items ? sender : NONE;
    }
}

/* A launch waits for its slowest tiles, so their time off the CPU is its own. A handler has counted
 * its own thread's already. */
static void charge_tiles_to_launches(trace_data *trace)
{
    TRP_EACH (tiles, trace->slices) {
        if (label_of(trace, tiles)->kind != LABEL_TILES || tiles->off_cpu == 0)
            continue;
        int32_t launch = running_at(trace, tiles->from, tiles->start, LABEL_LAUNCH);
        if (launch != NONE && (tiles->from != tiles->thread || handler_of(trace, launch) == NONE))
            trace->slices.items[launch].delayed += tiles->off_cpu;
    }
}

/* A launch sleeps while it waits for its tiles or its device, which is no fault of its handler. */
static void excuse_launching_handlers(trace_data *trace)
{
    TRP_EACH (slice, trace->slices) {
        int32_t handler = label_of(trace, slice)->launch ? handler_of(trace, slice->parent) : NONE;
        for (; handler != NONE; handler = handler_of(trace, trace->slices.items[handler].parent))
            trace->slices.items[handler].blocked = 0;
    }
}

static void find_requests(trace_data *trace)
{
    trp_map by_run = {0};
    TRP_EACH (request, trace->requests) {
        request->first_slice = NONE;
        if (request->run)
            *trp_map_slot(trace->region, &by_run, &request->run, sizeof request->run) = request;
    }
    for (int32_t index = (int32_t)trace->slices.count - 1; index >= 0; index--) {
        trace_slice *slice = &trace->slices.items[index];
        trace_request *request = trp_map_get(&by_run, &slice->run, sizeof slice->run);
        slice->request = request ? (int32_t)(request - trace->requests.items) : NONE;
        if (request) {
            slice->next_in_request = request->first_slice;
            request->first_slice = index;
        }
    }
    TRP_EACH (request, trace->requests) {
        const trace_request *first = trp_map_get(&by_run, &request->done_in, sizeof request->run);
        if (first)
            request->first_slice = first->first_slice;
    }
}

void relate_slices(trace_data *trace)
{
    SORT(trace->slices, outer_first);
    SORT(trace->requests, slowest_first);
    SORT(trace->memory, earliest_first);
    SORT(trace->samples, by_counter_then_time);
    find_parents(trace);
    excuse_launching_handlers(trace);
    find_senders(trace);
    charge_tiles_to_launches(trace);
    find_requests(trace);
}
