#include "trace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

tally *tally_for(trp_region *region, tally_list *list, trp_map *index, const char *name)
{
    const size_t position = trp_map_number(region, index, name, strlen(name));
    if (position == list->count)
        TRP_PUSH(region, *list, {name});
    return &list->items[position];
}

static int largest_first(const void *left, const void *right)
{
    const tally *a = left, *b = right;
    return a->time != b->time ? compare_numbers(b->time, a->time)
                              : compare_numbers(b->bytes, a->bytes);
}

void sort_tallies(tally_list *list)
{
    SORT(*list, largest_first);
}

double latency_percentile(const trace_data *trace, double share)
{
    size_t rank = (size_t)fmax(ceil(share * (double)trace->requests.count), 1);
    return latency_of(&trace->requests.items[trace->requests.count - rank]);
}

static void add_handler(trace_data *trace, const trace_slice *handler)
{
    double length = handler->end - handler->start;
    trace_actor *actor = &trace->actors.items[label_of(trace, handler)->actor];
    actor->messages++;
    actor->time += length;
    actor->blocked += handler->blocked;
    actor->waited += handler->sent < 0 ? 0 : handler->start - handler->sent;
    actor->deepest = TRP_MAX(actor->deepest, handler->mailbox);
    /* A handler that waits for a run handles others' messages meanwhile. */
    int32_t host = actor_of(trace, handler->parent);
    if (host != NONE)
        trace->actors.items[host].time -= length;
}

static void add_to(tally *total, const tally *part)
{
    total->count += part->count;
    total->time += part->time;
    total->flops += part->flops;
    total->bytes += part->bytes;
}

static void add_up_slices(trace_data *trace)
{
    tally *by_label = TRP_NEW_ARRAY(trace->region, tally, trace->labels.count);
    TRP_EACH (slice, trace->slices) {
        const slice_label *label = label_of(trace, slice);
        double length = slice->end - slice->start;
        add_to(&by_label[slice->label], &(tally){NULL, 1, length});
        if (label->kind == LABEL_HANDLER)
            add_handler(trace, slice);
        trace_thread *thread = &trace->threads.items[slice->thread];
        if (is_outermost_work(trace, slice))
            thread->busy += length;
        if (slice->parent == NONE || trace->slices.items[slice->parent].off_cpu == 0)
            thread->off_cpu += slice->off_cpu;
    }
    TRP_EACH (thread, trace->threads) {
        trace->busy += thread->busy;
        trace->off_cpu += thread->off_cpu;
    }

    trp_map ops = {0};
    trp_map nodes = {0};
    TRP_EACH (label, trace->labels) {
        tally *part = &by_label[label - trace->labels.items];
        if (label->kind == LABEL_SPAN)
            TRP_PUSH(trace->region, trace->spans, {label->name, part->count, part->time});
        if (label->kind != LABEL_LAUNCH)
            continue;
        part->flops = part->count * label->launch->flops;
        part->bytes = part->count * label->launch->bytes;
        const char *op = *label->launch->op ? label->launch->op : label->launch->primitive;
        add_to(tally_for(trace->region, &trace->ops, &ops, op), part);
        add_to(tally_for(trace->region, &trace->nodes, &nodes, label->name), part);
    }
    sort_tallies(&trace->ops);
    sort_tallies(&trace->nodes);
    sort_tallies(&trace->spans);
}

static void find_peak(trace_data *trace)
{
    TRP_EACH (sample, trace->memory)
        if (sample->bytes > trace->peak.bytes)
            trace->peak = *sample;
    trp_map holders = {0};
    TRP_EACH (block, trace->blocks)
        if (block->start <= trace->peak.time && trace->peak.time < block->end)
            add_to(tally_for(trace->region, &trace->holders, &holders, block->owner),
                   &(tally){.count = 1, .bytes = block->bytes});
    sort_tallies(&trace->holders);
}

void add_up(trace_data *trace)
{
    add_up_slices(trace);
    find_peak(trace);
    TRP_EACH (request, trace->requests) {
        trace->latency += latency_of(request);
        for (int state = 0; state < STATE_COUNT; state++)
            trace->time_in[state] += request->time_in[state];
    }
}
