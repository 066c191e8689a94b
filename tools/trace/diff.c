/* troupe-trace diff. Each node's or actor's extra time in the later trace is put down to more calls
 * in a second, to more work in a call, to blocking, and, for the rest, to doing the same work more
 * slowly. */
#include "report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NOTABLE_SHARE 0.1 /* Of the later trace's time. */
#define MOST_ROWS 15

typedef enum change_reason {
    MORE_LOAD,
    LARGER_INPUTS,
    SLOWER_KERNELS,
    NEW_WORK,
    BLOCKING,
    LESS_CPU,
    MEMORY_LIMIT,
    REASON_COUNT
} change_reason;

static const char *const reason_keys[] = {"more_load",    "larger_inputs", "slower_kernels",
                                          "new_work",     "blocked",       "off_cpu",
                                          "memory_limit", "none"};
static const char *const reason_names[] = {"more load",        "larger inputs", "slower kernels",
                                           "new work",         "blocking",      "time off the CPU",
                                           "waits for memory", "no slower"};

typedef struct change {
    tally before, after;
    double extra[REASON_COUNT];
} change;

typedef TRP_LIST(change) change_list;

/* REASON_COUNT if none explains a notable part of `time`. */
static change_reason main_reason(const double *extra, double time)
{
    change_reason largest = MORE_LOAD;
    for (change_reason reason = 0; reason < REASON_COUNT; reason++)
        largest = extra[reason] > extra[largest] ? reason : largest;
    return extra[largest] > NOTABLE_SHARE * time ? largest : REASON_COUNT;
}

/* Nodes, and the actors whose time is not their launches'. */
static tally_list list_work(const trace_data *trace)
{
    tally_list work = {0};
    TRP_EACH (node, trace->nodes)
        TRP_PUSH(trace->region, work, *node);
    double *launching = TRP_NEW_ARRAY(trace->region, double, trace->actors.count);
    TRP_EACH (slice, trace->slices) {
        int32_t actor = actor_of(trace, slice->parent);
        if (actor != NONE && label_of(trace, slice)->kind == LABEL_LAUNCH)
            launching[actor] += slice->end - slice->start;
    }
    TRP_EACH (actor, trace->actors)
        if (actor->messages)
            TRP_PUSH(trace->region, work,
                     {trp_region_printf(trace->region, "actor %s", actor->name),
                      (double)actor->messages, actor->time - launching[actor - trace->actors.items],
                      .blocked = actor->blocked});
    return work;
}

static double work_of_a_call(const tally *total, bool in_flops)
{
    return (in_flops ? total->flops : total->bytes) / total->count;
}

/* `stretch` is how much longer the later trace is. */
static change compare_work(const tally *before, const tally *after, double stretch)
{
    change result = {before ? *before : (tally){after->name}, *after};
    if (!before) {
        result.extra[NEW_WORK] = after->time;
        return result;
    }
    bool in_flops = before->flops > 0;
    double work = work_of_a_call(before, in_flops);
    double growth = work > 0 ? work_of_a_call(after, in_flops) / work : 1;
    double at_old_cost = after->count * before->time / before->count;
    /* Larger work is often more efficient, so its size explains no more than the time it took. */
    double at_new_size = fmin(at_old_cost * growth, fmax(after->time, at_old_cost));
    result.extra[MORE_LOAD] = at_old_cost - before->time * stretch;
    result.extra[LARGER_INPUTS] = at_new_size - at_old_cost;
    result.extra[BLOCKING] = after->blocked - after->count * before->blocked / before->count;
    result.extra[SLOWER_KERNELS] = after->time - at_new_size - result.extra[BLOCKING];
    return result;
}

static double largest_extra(const change *row)
{
    double largest = 0;
    for (change_reason reason = 0; reason < REASON_COUNT; reason++)
        largest = fmax(largest, row->extra[reason]);
    return largest;
}

static int worst_first(const void *a, const void *b)
{
    return compare_numbers(largest_extra(b), largest_extra(a));
}

static change_list list_changes(const trace_data *before, const trace_data *after)
{
    trp_region *region = after->region;
    tally_list earlier = list_work(before);
    tally_list later = list_work(after);
    trp_map by_name = {0};
    TRP_EACH (total, earlier)
        *trp_map_slot(region, &by_name, total->name, strlen(total->name)) = total;
    double stretch = share_of(after->end - after->start, before->end - before->start);
    change_list changes = {0};
    TRP_EACH (total, later)
        TRP_PUSH(
            region, changes,
            compare_work(trp_map_get(&by_name, total->name, strlen(total->name)), total, stretch));
    SORT(changes, worst_first);
    return changes;
}

static double mean_time_in(const trace_data *trace, path_state state)
{
    return share_of(trace->time_in[state], (double)trace->requests.count);
}

/* Runs that wait for memory do no work meanwhile, so no node or actor shows it. */
static bool waits_for_memory(const trace_data *before, const trace_data *after)
{
    double longer = mean_time_in(after, AWAITING_MEMORY) - mean_time_in(before, AWAITING_MEMORY);
    return longer > NOTABLE_SHARE * share_of(after->latency, (double)after->requests.count) &&
           longer > mean_time_in(after, RUNNING) - mean_time_in(before, RUNNING);
}

static change_reason overall_reason(const trace_data *before, const trace_data *after,
                                    change_list changes)
{
    if (waits_for_memory(before, after))
        return MEMORY_LIMIT;
    double extra[REASON_COUNT] = {0};
    double time = 0;
    TRP_EACH (row, changes) {
        time += row->after.time;
        for (change_reason reason = 0; reason < REASON_COUNT; reason++)
            extra[reason] += row->extra[reason];
    }
    extra[LESS_CPU] =
        time * (share_of(after->off_cpu, after->busy) - share_of(before->off_cpu, before->busy));
    extra[SLOWER_KERNELS] -= extra[LESS_CPU];

    /* Slower work makes queues too; only waits that grow faster than it are a sign of load. */
    double waited_before = before->time_in[QUEUED] + before->time_in[AWAITING_MEMORY];
    double waited_after = after->time_in[QUEUED] + after->time_in[AWAITING_MEMORY];
    double worked_after = after->latency - waited_after;
    double extra_wait =
        waited_after - worked_after * share_of(waited_before, before->latency - waited_before);
    if (main_reason(extra, time) == REASON_COUNT && extra_wait > NOTABLE_SHARE * after->latency)
        return MORE_LOAD;
    return main_reason(extra, time);
}

typedef struct figure {
    const char *key, *name;
    double value;
} figure;

enum {
    FIGURE_COUNT = 2 + STATE_COUNT
};

static void list_times(const trace_data *trace, figure out[FIGURE_COUNT])
{
    bool any = trace->requests.count;
    out[0] = (figure){"median", "median latency", any ? latency_percentile(trace, 0.5) : 0};
    out[1] = (figure){"p99", "99% latency", any ? latency_percentile(trace, 0.99) : 0};
    for (path_state state = 0; state < STATE_COUNT; state++)
        out[2 + state] =
            (figure){state_keys[state], state_names[state], mean_time_in(trace, state)};
}

static double request_rate(const trace_data *trace)
{
    return share_of((double)trace->requests.count * 1e9, trace->end - trace->start);
}

static const char *format_ratio(trp_region *region, double before, double after)
{
    return before > 0 ? trp_region_printf(region, "%.2fx", after / before) : "-";
}

static table request_table(const trace_data *before, const trace_data *after)
{
    trp_region *region = after->region;
    figure a[FIGURE_COUNT], b[FIGURE_COUNT];
    list_times(before, a);
    list_times(after, b);
    table shown = {"Requests"};
    ADD_ROW(shown, "", "before", "after", "ratio");
    ADD_ROW(shown, "requests a second", format_count(region, request_rate(before)),
            format_count(region, request_rate(after)),
            format_ratio(region, request_rate(before), request_rate(after)));
    for (int i = 0; i < FIGURE_COUNT; i++)
        ADD_ROW(shown, a[i].name, format_time(region, a[i].value), format_time(region, b[i].value),
                format_ratio(region, a[i].value, b[i].value));
    return shown;
}

static table change_table(trp_region *region, change_list changes)
{
    table shown = {"What takes more time"};
    ADD_ROW(shown, "node or actor", "calls before", "after", "mean before", "after", "extra",
            "reason");
    TRP_EACH (row, changes) {
        change_reason reason = main_reason(row->extra, row->after.time);
        if (reason != REASON_COUNT && shown.rows.count <= MOST_ROWS)
            ADD_ROW(shown, row->after.name, format_count(region, row->before.count),
                    format_count(region, row->after.count),
                    format_time(region, share_of(row->before.time, row->before.count)),
                    format_time(region, row->after.time / row->after.count),
                    format_time(region, row->extra[reason]), reason_names[reason]);
    }
    return shown;
}

static void add_side(const trace_data *trace, cJSON *object)
{
    figure times[FIGURE_COUNT];
    list_times(trace, times);
    cJSON_AddNumberToObject(object, "requests_per_s", request_rate(trace));
    for (int i = 0; i < FIGURE_COUNT; i++)
        json_add_time(trace->region, object, times[i].key, times[i].value);
}

static void add_changes(trp_region *region, cJSON *array, change_list changes)
{
    TRP_EACH (row, changes) {
        cJSON *item = json_append_object(array);
        json_add_text(region, item, "name", row->after.name);
        json_add_text(region, item, "reason",
                      reason_keys[main_reason(row->extra, row->after.time)]);
        for (change_reason reason = 0; reason <= BLOCKING; reason++)
            json_add_time(region, item, reason_keys[reason], row->extra[reason]);
    }
}

void print_diff(const trace_data *before, const trace_data *after, bool as_json)
{
    trp_region *region = after->region;
    change_list changes = list_changes(before, after);
    change_reason reason = overall_reason(before, after, changes);
    if (as_json) {
        cJSON *root = json_root(region);
        json_add_text(region, root, "reason", reason_keys[reason]);
        add_side(before, cJSON_AddObjectToObject(root, "before"));
        add_side(after, cJSON_AddObjectToObject(root, "after"));
        add_changes(region, cJSON_AddArrayToObject(root, "changes"), changes);
        json_print(region, root);
        return;
    }
    printf(reason == REASON_COUNT ? "The second trace is %s.\n" : "The main change is %s.\n",
           reason_names[reason]);
    table requests = request_table(before, after);
    table slower = change_table(region, changes);
    if (before->requests.count || after->requests.count)
        print_table(region, &requests);
    if (slower.rows.count > 1)
        print_table(region, &slower);
}
