/* troupe-trace summary. */
#include "report.h"

#include <stdio.h>

#define MOST_ROWS 10

void print_summary(const trace_data *trace)
{
    puts(describe_trace(trace));
    finding_list findings = find_causes(trace);
    TRP_EACH (found, findings)
        printf("%s%s\n", found == findings.items ? "\n" : "",
               printable(trace->region, found->text));
    table_list tables = make_tables(trace, MOST_ROWS);
    TRP_EACH (shown, tables)
        print_table(trace->region, shown);
}

static cJSON *append_named(trp_region *region, cJSON *array, const char *name)
{
    cJSON *item = json_append_object(array);
    json_add_text(region, item, "name", name);
    return item;
}

static void add_slowest(const trace_data *trace, cJSON *object, const trace_request *request)
{
    trp_region *region = trace->region;
    json_add_text(region, object, "name", request->name);
    json_add_text(region, object, "tag", request->tag);
    json_add_text(region, object, "status", request->status);
    json_add_count(object, "run", request->run);
    json_add_time(region, object, "latency", latency_of(request));
    for (path_state state = 0; state < STATE_COUNT; state++)
        json_add_time(region, object, state_keys[state], request->time_in[state]);
    cJSON *path = cJSON_AddArrayToObject(object, "path");
    for (path_state state = 0; state < STATE_COUNT; state++) {
        tally_list totals = tally_path(trace, request, state);
        TRP_EACH (total, totals) {
            cJSON *item = append_named(region, path, total->name);
            json_add_text(region, item, "state", state_keys[state]);
            json_add_time(region, item, "time", total->time);
        }
    }
}

static void add_requests(const trace_data *trace, cJSON *root)
{
    json_add_count(root, "requests", trace->requests.count);
    if (!trace->requests.count)
        return;
    cJSON *latency = cJSON_AddObjectToObject(root, "latency");
    json_add_time(trace->region, latency, "median", latency_percentile(trace, 0.5));
    json_add_time(trace->region, latency, "p90", latency_percentile(trace, 0.9));
    json_add_time(trace->region, latency, "p99", latency_percentile(trace, 0.99));
    json_add_time(trace->region, latency, "max", latency_percentile(trace, 1));
    add_slowest(trace, cJSON_AddObjectToObject(root, "slowest"), trace->requests.items);
}

static void add_actors(const trace_data *trace, cJSON *array)
{
    TRP_EACH (actor, trace->actors) {
        cJSON *item = append_named(trace->region, array, actor->name);
        json_add_text(trace->region, item, "kind", actor->kind);
        json_add_time(trace->region, item, "time", actor->time);
        json_add_time(trace->region, item, "queued", actor->waited);
        json_add_time(trace->region, item, "blocked", actor->blocked);
        json_add_count(item, "messages", actor->messages);
        json_add_count(item, "deepest_mailbox", (uint64_t)actor->deepest);
        if (actor->branches[0] || actor->branches[1]) {
            json_add_count(item, "then", actor->branches[0]);
            json_add_count(item, "else", actor->branches[1]);
        }
    }
}

static void add_launches(trp_region *region, cJSON *array, tally_list totals)
{
    TRP_EACH (total, totals) {
        cJSON *item = append_named(region, array, total->name);
        json_add_time(region, item, "time", total->time);
        cJSON_AddNumberToObject(item, "launches", total->count);
        cJSON_AddNumberToObject(item, "flops", total->flops);
        cJSON_AddNumberToObject(item, "bytes", total->bytes);
    }
}

static void add_spans(const trace_data *trace, cJSON *array)
{
    TRP_EACH (total, trace->spans) {
        cJSON *item = append_named(trace->region, array, total->name);
        json_add_time(trace->region, item, "time", total->time);
        cJSON_AddNumberToObject(item, "count", total->count);
    }
}

static void add_workers(const trace_data *trace, cJSON *array)
{
    TRP_EACH (thread, trace->threads) {
        if (!thread->is_worker && !thread->slices.count)
            continue;
        cJSON *item = append_named(trace->region, array, thread->name);
        json_add_time(trace->region, item, "busy", thread->busy);
        json_add_time(trace->region, item, "off_cpu", thread->off_cpu);
        json_add_count(item, "steals", thread->steals);
        json_add_count(item, "sleeps", thread->sleeps);
    }
}

static void add_memory(const trace_data *trace, cJSON *object)
{
    cJSON_AddNumberToObject(object, "peak_bytes", trace->peak.bytes);
    cJSON *holders = cJSON_AddArrayToObject(object, "holders");
    TRP_EACH (holder, trace->holders) {
        cJSON *item = append_named(trace->region, holders, holder->name);
        cJSON_AddNumberToObject(item, "bytes", holder->bytes);
        cJSON_AddNumberToObject(item, "blocks", holder->count);
    }
}

cJSON *summary_json(const trace_data *trace)
{
    trp_region *region = trace->region;
    cJSON *root = json_root(region);
    json_add_time(region, root, "duration", trace->end - trace->start);
    json_add_count(root, "events", trace->event_count);
    cJSON_AddNumberToObject(root, "dropped", trace->dropped);
    cJSON_AddBoolToObject(root, "cut_short", trace->is_cut_short);
    cJSON *causes = cJSON_AddArrayToObject(root, "causes");
    finding_list findings = find_causes(trace);
    TRP_EACH (found, findings) {
        cJSON *item = json_append_object(causes);
        json_add_text(region, item, "cause", found->cause);
        json_add_text(region, item, "subject", found->subject);
        json_add_text(region, item, "scope", found->scope);
        json_add_text(region, item, "text", found->text);
    }
    add_requests(trace, root);
    add_actors(trace, cJSON_AddArrayToObject(root, "actors"));
    add_launches(region, cJSON_AddArrayToObject(root, "ops"), trace->ops);
    add_launches(region, cJSON_AddArrayToObject(root, "nodes"), trace->nodes);
    add_spans(trace, cJSON_AddArrayToObject(root, "spans"));
    add_workers(trace, cJSON_AddArrayToObject(root, "workers"));
    add_memory(trace, cJSON_AddObjectToObject(root, "memory"));
    return root;
}
