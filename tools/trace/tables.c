#include "report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WIDEST_COLUMN 56

const char *const state_names[] = {"running", "queued", "off the CPU", "waiting for memory",
                                   "blocked"};
const char *const state_keys[] = {"running", "queued", "off_cpu", "memory_wait", "blocked"};

const char *format_time(trp_region *region, double nanoseconds)
{
    static const char *const units[] = {"ns", "µs", "ms", "s"};
    size_t unit = 0;
    for (; fabs(nanoseconds) >= 999.5 && unit + 1 < TRP_COUNTOF(units); unit++)
        nanoseconds /= 1000;
    int decimals = unit ? (fabs(nanoseconds) < 99.95) + (fabs(nanoseconds) < 9.995) : 0;
    return trp_region_printf(region, "%.*f %s", decimals, nanoseconds, units[unit]);
}

const char *format_count(trp_region *region, double count)
{
    return trp_region_printf(region, "%.0f", count);
}

const char *format_share(trp_region *region, double part, double whole)
{
    return trp_region_printf(region, "%.0f%%", 100 * share_of(part, whole));
}

const char *request_name(trp_region *region, const trace_request *request)
{
    if (*request->tag && strcmp(request->tag, "0") != 0)
        return trp_region_printf(region, "%s %s", request->name, request->tag);
    return trp_region_printf(region, "%s #%u", request->name, request->run);
}

const char *describe_trace(const trace_data *trace)
{
    return trp_region_printf(trace->region, "%s, %zu events, %zu request%s, %.0f dropped",
                             format_time(trace->region, trace->end - trace->start),
                             trace->event_count, trace->requests.count,
                             trace->requests.count == 1 ? "" : "s", trace->dropped);
}

void json_add_time(trp_region *region, cJSON *object, const char *key, double nanoseconds)
{
    cJSON_AddNumberToObject(object, trp_region_printf(region, "%s_us", key),
                            round(nanoseconds) / 1e3);
}

static table latency_table(const trace_data *trace)
{
    trp_region *region = trace->region;
    table shown = {"Latency"};
    ADD_ROW(shown, "requests", "median", "90%", "99%", "slowest");
    if (trace->requests.count)
        ADD_ROW(shown, format_count(region, (double)trace->requests.count),
                format_time(region, latency_percentile(trace, 0.5)),
                format_time(region, latency_percentile(trace, 0.9)),
                format_time(region, latency_percentile(trace, 0.99)),
                format_time(region, latency_percentile(trace, 1)));
    return shown;
}

static table path_table(const trace_data *trace)
{
    trp_region *region = trace->region;
    const trace_request *slowest = trace->requests.items;
    table shown = {"Critical path"};
    ADD_ROW(shown, "state", "slowest request", "share", "mean of all", "share");
    for (int state = 0; slowest && state < STATE_COUNT; state++)
        ADD_ROW(shown, state_names[state], format_time(region, slowest->time_in[state]),
                format_share(region, slowest->time_in[state], latency_of(slowest)),
                format_time(region, trace->time_in[state] / (double)trace->requests.count),
                format_share(region, trace->time_in[state], trace->latency));
    return shown;
}

static int busiest_first(const void *a, const void *b)
{
    return compare_numbers(((const trace_actor *)b)->time, ((const trace_actor *)a)->time);
}

static table actor_table(const trace_data *trace)
{
    trp_region *region = trace->region;
    TRP_LIST(trace_actor) actors = {NULL, trace->actors.count};
    actors.items = TRP_COPY(region, trace->actors.items, actors.count);
    SORT(actors, busiest_first);
    table shown = {"Time by actor"};
    ADD_ROW(shown, "actor", "kind", "time", "share", "blocked", "messages", "mean wait",
            "deepest mailbox");
    TRP_EACH (actor, actors)
        ADD_ROW(shown, actor->name, actor->kind, format_time(region, actor->time),
                format_share(region, actor->time, trace->busy), format_time(region, actor->blocked),
                format_count(region, (double)actor->messages),
                format_time(region, share_of(actor->waited, (double)actor->messages)),
                format_count(region, actor->deepest));
    return shown;
}

static table launch_table(const trace_data *trace, const char *subject, tally_list totals)
{
    trp_region *region = trace->region;
    double whole = 0;
    TRP_EACH (total, totals)
        whole += total->time;
    table shown = {trp_region_printf(region, "Time by %s", subject)};
    ADD_ROW(shown, subject, "time", "share", "launches", "mean", "GFLOP/s", "GB/s");
    TRP_EACH (total, totals)
        ADD_ROW(shown, total->name, format_time(region, total->time),
                format_share(region, total->time, whole), format_count(region, total->count),
                format_time(region, total->time / total->count),
                trp_region_printf(region, "%.1f", share_of(total->flops, total->time)),
                trp_region_printf(region, "%.1f", share_of(total->bytes, total->time)));
    return shown;
}

static table span_table(const trace_data *trace)
{
    trp_region *region = trace->region;
    table shown = {"Time by span"};
    ADD_ROW(shown, "span", "time", "count", "mean");
    TRP_EACH (total, trace->spans)
        ADD_ROW(shown, total->name, format_time(region, total->time),
                format_count(region, total->count),
                format_time(region, total->time / total->count));
    return shown;
}

static table worker_table(const trace_data *trace)
{
    trp_region *region = trace->region;
    table shown = {"Workers"};
    ADD_ROW(shown, "thread", "busy", "off the CPU", "steals", "sleeps");
    TRP_EACH (thread, trace->threads)
        if (thread->is_worker || thread->slices.count)
            ADD_ROW(
                shown, thread->name, format_share(region, thread->busy, trace->end - trace->start),
                format_time(region, thread->off_cpu), format_count(region, (double)thread->steals),
                format_count(region, (double)thread->sleeps));
    return shown;
}

static table memory_table(const trace_data *trace)
{
    trp_region *region = trace->region;
    table shown = {trp_region_printf(region, "Memory at its peak of %s, %s in",
                                     format_bytes(region, (size_t)trace->peak.bytes),
                                     format_time(region, trace->peak.time - trace->start))};
    ADD_ROW(shown, "owner", "held", "blocks");
    TRP_EACH (holder, trace->holders)
        ADD_ROW(shown, holder->name, format_bytes(region, (size_t)fmin(holder->bytes, 0x1p63)),
                format_count(region, holder->count));
    return shown;
}

table_list make_tables(const trace_data *trace, size_t most_rows)
{
    table tables[] = {
        latency_table(trace),
        path_table(trace),
        actor_table(trace),
        span_table(trace),
        launch_table(trace, "operator", trace->ops),
        launch_table(trace, "node", trace->nodes),
        worker_table(trace),
        memory_table(trace),
    };
    table_list shown = {0};
    for (table *next = tables; next < tables + TRP_COUNTOF(tables); next++) {
        if (next->rows.count - 1 > most_rows) {
            next->title = trp_region_printf(trace->region, "%s (the first %zu of %zu)", next->title,
                                            most_rows, next->rows.count - 1);
            next->rows.count = most_rows + 1;
        }
        if (next->rows.count > 1)
            TRP_PUSH(trace->region, shown, *next);
    }
    return shown;
}

static int width_of(const char *text)
{
    return (int)mbstowcs(NULL, text, 0);
}

void print_table(trp_region *region, const table *shown)
{
    int widths[MOST_COLUMNS] = {0};
    TRP_EACH (row, shown->rows) {
        for (int i = 0; i < MOST_COLUMNS && row->cells[i]; i++) {
            int width = TRP_MIN(width_of(printable(region, row->cells[i])), WIDEST_COLUMN);
            widths[i] = TRP_MAX(widths[i], width);
        }
    }
    printf("\n%s\n", shown->title);
    TRP_EACH (row, shown->rows) {
        for (int i = 0; i < MOST_COLUMNS && row->cells[i]; i++) {
            const char *cell = printable(region, row->cells[i]);
            int padding = TRP_MAX(widths[i] - width_of(cell), 0);
            printf("  %*s%s%*s", i ? padding : 0, "", cell, i ? 0 : padding, "");
        }
        putchar('\n');
    }
}
