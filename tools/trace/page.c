/* troupe-trace view: a trace's data for the page. viewer/trace.js reads it. */
#include "report.h"

#include <string.h>

#define MOST_ROWS 200

static const char *base64(trp_region *region, const uint8_t *bytes, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t length = (size * 8 + 5) / 6;
    char *text = trp_region_alloc(region, length + 1, 1);
    for (size_t i = 0; i < length; i++) {
        size_t at = i * 6 / 8;
        unsigned pair = (unsigned)bytes[at] << 8 | (at + 1 < size ? bytes[at + 1] : 0);
        text[i] = digits[pair >> (10 - i * 6 % 8) & 63];
    }
    return text;
}

/* Adds a typed array to `columns`, of `value` for each `item` in the list. */
#define ADD_COLUMN(name, type, item, list, value)                                \
    do {                                                                         \
        void *values = TRP_NEW_ARRAY(region, type, (list).count);                \
        TRP_EACH (item, list)                                                    \
            ((type *)values)[(item) - (list).items] = (value);                   \
        const char *text = base64(region, values, (list).count * sizeof(type));  \
        cJSON_AddItemToObject(columns, name, cJSON_CreateStringReference(text)); \
    } while (0)

static double page_time(const trace_data *trace, double time)
{
    return time < 0 ? -1 : TRP_MAX(time - trace->start, 0) / 1e3;
}

static void add_columns(const trace_data *trace, cJSON *columns)
{
    trp_region *region = trace->region;
    ADD_COLUMN("slices.start", double, slice, trace->slices, page_time(trace, slice->start));
    ADD_COLUMN("slices.end", double, slice, trace->slices, page_time(trace, slice->end));
    ADD_COLUMN("slices.sent", double, slice, trace->slices, page_time(trace, slice->sent));
    ADD_COLUMN("slices.sender", int32_t, slice, trace->slices, slice->sender);
    ADD_COLUMN("slices.label", int32_t, slice, trace->slices, slice->label);
    ADD_COLUMN("slices.thread", int32_t, slice, trace->slices, slice->thread);
    ADD_COLUMN("slices.actor", int32_t, slice, trace->slices,
               actor_of(trace, (int32_t)(slice - trace->slices.items)));
    ADD_COLUMN("slices.request", int32_t, slice, trace->slices, slice->request);
    ADD_COLUMN("slices.mailbox", int32_t, slice, trace->slices, slice->mailbox);
    ADD_COLUMN("slices.blocked", float, slice, trace->slices, slice->blocked / 1e3f);

    ADD_COLUMN("requests.start", double, run, trace->requests, page_time(trace, run->start));
    ADD_COLUMN("requests.end", double, run, trace->requests, page_time(trace, run->end));
    ADD_COLUMN("requests.label", int32_t, run, trace->requests,
               (int32_t)trace->labels.count + (int32_t)(run - trace->requests.items));
    ADD_COLUMN("requests.first_step", int32_t, run, trace->requests, run->first_step);
    ADD_COLUMN("requests.step_count", int32_t, run, trace->requests, run->step_count);

    ADD_COLUMN("steps.start", double, step, trace->steps, page_time(trace, step->start));
    ADD_COLUMN("steps.end", double, step, trace->steps, page_time(trace, step->end));
    ADD_COLUMN("steps.state", int32_t, step, trace->steps, step->state);
    ADD_COLUMN("steps.slice", int32_t, step, trace->steps, step->slice);

    ADD_COLUMN("memory.time", double, sample, trace->memory, page_time(trace, sample->time));
    ADD_COLUMN("memory.bytes", double, sample, trace->memory, sample->bytes);

    ADD_COLUMN("samples.time", double, sample, trace->samples, page_time(trace, sample->time));
    ADD_COLUMN("samples.value", double, sample, trace->samples, sample->value);
    ADD_COLUMN("samples.counter", int32_t, sample, trace->samples, sample->counter);
}

/* The slices' labels, then one for each request. */
static void add_labels(const trace_data *trace, cJSON *labels)
{
    trp_region *region = trace->region;
    TRP_EACH (label, trace->labels)
        add_page_label(region, labels, label_kind_names[label->kind], label->name, label->launch);
    TRP_EACH (request, trace->requests)
        json_add_text(
            region, add_page_label(region, labels, "request", request_name(region, request), NULL),
            "status", request->status);
}

static void add_actors(const trace_data *trace, cJSON *actors)
{
    TRP_EACH (actor, trace->actors) {
        cJSON *item = json_append_object(actors);
        json_add_text(trace->region, item, "name", actor->name);
        cJSON_AddNumberToObject(item, "time", actor->time / 1e3);
        cJSON_AddNumberToObject(item, "waited", actor->waited / 1e3);
        cJSON_AddNumberToObject(item, "blocked", actor->blocked / 1e3);
        json_add_count(item, "messages", actor->messages);
        json_add_count(item, "deepest", (uint64_t)actor->deepest);
        double branches[] = {(double)actor->branches[0], (double)actor->branches[1]};
        cJSON_AddItemToObject(item, "branches", cJSON_CreateDoubleArray(branches, 2));
    }
}

static void add_edges(const trace_data *trace, cJSON *edges)
{
    trp_map counts = {0};
    TRP_EACH (slice, trace->slices) {
        /* Whoever fills a ring wakes the recorder, which says nothing of the program. */
        if (slice->sender == NONE ||
            strcmp(trace->actors.items[label_of(trace, slice)->actor].kind, "recorder") == 0)
            continue;
        int32_t ends[] = {actor_of(trace, slice->sender), label_of(trace, slice)->actor};
        void **slot = trp_map_slot(trace->region, &counts, ends, sizeof ends);
        if (!*slot) {
            cJSON *edge = json_append_object(edges);
            json_add_count(edge, "from", (uint64_t)ends[0]);
            json_add_count(edge, "to", (uint64_t)ends[1]);
            *slot = cJSON_AddNumberToObject(edge, "count", 0);
        }
        cJSON *count = *slot;
        cJSON_SetNumberValue(count, cJSON_GetNumberValue(count) + 1);
    }
}

static void add_tables(const trace_data *trace, cJSON *array)
{
    table_list tables = make_tables(trace, MOST_ROWS);
    TRP_EACH (shown, tables) {
        cJSON *item = json_append_object(array);
        json_add_text(trace->region, item, "title", shown->title);
        cJSON *rows = cJSON_AddArrayToObject(item, "rows");
        TRP_EACH (row, shown->rows) {
            size_t count = 0;
            while (count < MOST_COLUMNS && row->cells[count])
                count++;
            cJSON_AddItemToArray(rows, json_texts(trace->region, row->cells, count));
        }
    }
}

page_parts make_page(const trace_data *trace, const char *title)
{
    trp_region *region = trace->region;
    cJSON *root = json_root(region);
    json_add_text(region, root, "title", title);
    json_add_text(region, root, "totals", describe_trace(trace));
    cJSON_AddNumberToObject(root, "duration", page_time(trace, trace->end));
    cJSON *texts = cJSON_AddArrayToObject(root, "findings");
    finding_list findings = find_causes(trace);
    TRP_EACH (found, findings)
        cJSON_AddItemToArray(texts, json_text(region, found->text));
    cJSON *threads = cJSON_AddArrayToObject(root, "threads");
    TRP_EACH (thread, trace->threads)
        cJSON_AddItemToArray(threads, json_text(region, thread->name));
    json_add_texts(region, root, "counters", trace->counters.items, trace->counters.count);
    add_tables(trace, cJSON_AddArrayToObject(root, "tables"));
    add_labels(trace, cJSON_AddArrayToObject(root, "labels"));
    add_actors(trace, cJSON_AddArrayToObject(root, "actors"));
    add_edges(trace, cJSON_AddArrayToObject(root, "edges"));
    add_columns(trace, cJSON_AddObjectToObject(root, "columns"));
    return assemble_page(region, root);
}
