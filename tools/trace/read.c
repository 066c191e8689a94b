/* Reading the file one event at a time: as one tree it would take ten times its size. */
#include "trace.h"

#include "import/json_text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define FORMAT_VERSION 1
#define LARGEST_NUMBER 0x1p53
#define FIRST_OTHER_TID 1000
#define RELEASE_STEP ((size_t)4 << 20)
#define SHORTEST_SLICE_EVENT 64

typedef struct span_end {
    uint64_t id;
    size_t position; /* In the file. */
    bool begins;
    memory_span span;
} span_end;

typedef TRP_LIST(span_end) span_ends;

typedef struct reader {
    trace_data *trace;
    trp_region *region;
    cJSON *event;
    const cJSON *args;
    double time;
    trace_request run; /* Begun, if it has a name. */
    span_ends waits, blocks;
    trp_map labels, threads, actors, counters; /* Each leads to an index. */
    trp_map texts, kernels;
    trp_key key; /* Scratch. */
} reader;

static const cJSON *member(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static const char *text_of(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(member(object, key));
    return text ? text : "";
}

static double number_of(const cJSON *object, const char *key)
{
    const cJSON *number = member(object, key);
    return cJSON_IsNumber(number) ? fmin(fmax(number->valuedouble, 0), LARGEST_NUMBER) : 0;
}

static double time_of(const cJSON *object, const char *key)
{
    return round(number_of(object, key) * 1e3);
}

static uint32_t id_of(const cJSON *object, const char *key)
{
    return (uint32_t)(uint64_t)number_of(object, key);
}

static uint32_t run_of(const reader *in)
{
    return id_of(in->args, "run");
}

static bool is(const char *text, const char *other)
{
    return strcmp(text, other) == 0;
}

static const char *keep(reader *in, const char *text)
{
    void **slot = trp_map_slot(in->region, &in->texts, text, strlen(text));
    if (!*slot)
        *slot = TRP_COPY(in->region, text, strlen(text) + 1);
    return *slot;
}

static int32_t thread_for(reader *in, const cJSON *object, const char *key)
{
    double tid = number_of(object, key);
    size_t index = trp_map_number(in->region, &in->threads, &tid, sizeof tid);
    if (index == in->trace->threads.count)
        TRP_PUSH(in->region, in->trace->threads,
                 {trp_region_printf(in->region, "thread %.0f", tid), tid < FIRST_OTHER_TID});
    return (int32_t)index;
}

static int32_t actor_for(reader *in)
{
    const char *name = text_of(in->event, "name");
    size_t index = trp_map_number(in->region, &in->actors, name, strlen(name));
    if (index == in->trace->actors.count)
        TRP_PUSH(in->region, in->trace->actors, {keep(in, name), ""});
    return (int32_t)index;
}

static size_t read_tensors(const cJSON *array, int32_t out[static TRP_MAX_FLOW])
{
    size_t count = 0;
    for (const cJSON *item = array ? array->child : NULL; item && count < TRP_MAX_FLOW;
         item = item->next)
        out[count++] = item->valueint;
    return count;
}

/* What the file says once of a kernel, before its first launch. */
static void read_kernel(reader *in)
{
    trp_dataflow *flow = TRP_NEW(in->region, trp_dataflow);
    flow->read_count = read_tensors(member(in->args, "reads"), flow->reads);
    flow->write_count = read_tensors(member(in->args, "writes"), flow->writes);
    trp_copy_text(flow->precision, sizeof flow->precision, text_of(in->args, "precision"));
    trp_launch_facts facts = {.model = keep(in, text_of(in->args, "model")),
                              .method = keep(in, text_of(in->args, "method")),
                              .operands = keep(in, text_of(in->args, "operands")),
                              .plan = id_of(in->args, "plan"),
                              .index = id_of(in->args, "index"),
                              .flow = flow};
    uint32_t id = id_of(in->args, "id");
    *trp_map_slot(in->region, &in->kernels, &id, sizeof id) = TRP_COPY(in->region, &facts, 1);
}

static const trp_launch_facts *read_launch(reader *in, const char *name)
{
    uint32_t id = id_of(in->args, "kernel");
    const trp_launch_facts *kernel = trp_map_get(&in->kernels, &id, sizeof id);
    trp_launch_facts facts = kernel ? *kernel : (trp_launch_facts){0};
    facts.node = name;
    facts.op = keep(in, text_of(in->args, "op"));
    facts.primitive = keep(in, text_of(in->args, "primitive"));
    facts.device = keep(in, text_of(in->args, "device"));
    facts.shape = keep(in, text_of(in->args, "shape"));
    facts.flops = number_of(in->args, "flops");
    facts.bytes = number_of(in->args, "bytes");
    /* A list of names, or one text. */
    TRP_LIST(const char *) nodes = {0};
    const cJSON *list = member(in->args, "nodes");
    if (cJSON_IsString(list))
        TRP_PUSH(in->region, nodes, keep(in, list->valuestring));
    for (const cJSON *node = list ? list->child : NULL; node; node = node->next)
        if (node->valuestring)
            TRP_PUSH(in->region, nodes, keep(in, node->valuestring));
    facts.nodes = nodes.items;
    facts.node_count = nodes.count;
    return TRP_COPY(in->region, &facts, 1);
}

static int32_t label_for(reader *in, label_kind kind)
{
    trace_data *trace = in->trace;
    const char *name = text_of(in->event, "name");
    in->key.size = 0;
    trp_key_add(in->region, &in->key, &kind, sizeof kind);
    trp_key_add(in->region, &in->key, name, strlen(name));
    if (kind == LABEL_LAUNCH) {
        const double numbers[] = {number_of(in->args, "kernel"), number_of(in->args, "flops"),
                                  number_of(in->args, "bytes")};
        const char *const texts[] = {text_of(in->args, "primitive"), text_of(in->args, "shape")};
        trp_key_add(in->region, &in->key, numbers, sizeof numbers);
        for (size_t i = 0; i < TRP_COUNTOF(texts); i++)
            trp_key_add(in->region, &in->key, texts[i], strlen(texts[i]));
    }
    size_t index = trp_map_number(in->region, &in->labels, in->key.bytes, in->key.size);
    if (index < trace->labels.count)
        return (int32_t)index;

    slice_label label = {kind, keep(in, name), .actor = NONE};
    if (kind == LABEL_HANDLER) {
        label.actor = actor_for(in);
        trace->actors.items[label.actor].kind = keep(in, text_of(in->args, "kind"));
    } else if (kind == LABEL_LAUNCH) {
        label.launch = read_launch(in, label.name);
    }
    TRP_PUSH(in->region, trace->labels, label);
    return (int32_t)index;
}

static void read_counter(reader *in, const char *name)
{
    size_t index = trp_map_number(in->region, &in->counters, name, strlen(name));
    if (index == in->trace->counters.count)
        TRP_PUSH(in->region, in->trace->counters, keep(in, name));
    double value = cJSON_GetNumberValue(member(in->args, "value"));
    TRP_PUSH(in->region, in->trace->samples,
             {in->time, isfinite(value) ? value : 0, (int32_t)index});
}

static void read_slice(reader *in, label_kind kind)
{
    double length = time_of(in->event, "dur");
    trace_slice slice = {
        .start = in->time,
        .end = in->time + length,
        .off_cpu = fmin(time_of(in->args, "off_cpu"), length),
        .sent = -1,
        .run = run_of(in),
        .label = label_for(in, kind),
        .thread = thread_for(in, in->event, "tid"),
        .mailbox = NONE,
        .from = NONE,
    };
    if (kind == LABEL_HANDLER) {
        slice.mailbox = (int32_t)fmin(number_of(in->args, "depth"), INT32_MAX);
        slice.blocked = (float)fmin(time_of(in->args, "blocked"), length - slice.off_cpu);
        if (member(in->args, "sent")) {
            slice.sent = fmin(time_of(in->args, "sent"), slice.start);
            slice.from = thread_for(in, in->args, "from");
        }
    } else if (kind == LABEL_TILES) {
        slice.from = thread_for(in, in->args, "owner");
    }
    in->trace->end = fmax(in->trace->end, slice.end);
    TRP_PUSH(in->region, in->trace->slices, slice);
}

/* A run's two events are written together, when it ends. */
static void read_run(reader *in, bool begins)
{
    trace_data *trace = in->trace;
    if (begins) {
        uint32_t batch = id_of(in->args, "batch");
        in->run = (trace_request){.start = in->time,
                                  .run = run_of(in),
                                  .done_in = batch ? batch : run_of(in),
                                  .name = keep(in, text_of(in->event, "name")),
                                  .tag = keep(in, text_of(in->args, "tag")),
                                  .status = keep(in, text_of(in->args, "status"))};
    } else if (in->run.name) {
        in->run.end = fmax(in->time, in->run.start);
        TRP_PUSH(in->region, trace->requests, in->run);
        in->run.name = NULL;
    }
}

/* The two ends of a span may come in either order, so each is an entry until they are paired. */
static void read_span_end(reader *in, span_ends *ends, bool begins)
{
    const char *text = text_of(in->event, "id");
    /* Equal texts are kept at one address. */
    uint64_t id = *text ? (uintptr_t)keep(in, text) | UINT64_C(1) << 63
                        : (uint64_t)number_of(in->event, "id");
    memory_span span = {in->time, INFINITY, number_of(in->args, "bytes"), run_of(in),
                        keep(in, text_of(in->args, "owner"))};
    TRP_PUSH(in->region, *ends, {id, ends->count, begins, span});
}

static int by_id_then_time(const void *left, const void *right)
{
    const span_end *a = left, *b = right;
    if (a->id != b->id)
        return a->id < b->id ? -1 : 1;
    int order = compare_numbers(a->span.start, b->span.start);
    return order ? order : compare_numbers((double)a->position, (double)b->position);
}

static span_list pair_ends(trp_region *region, span_ends ends)
{
    span_list spans = {0};
    SORT(ends, by_id_then_time);
    for (size_t i = 0; i < ends.count; i++) {
        span_end *end = &ends.items[i];
        if (i + 1 < ends.count && end[1].id == end->id)
            end->span.end = end[1].span.start;
        if (end->begins)
            TRP_PUSH(region, spans, end->span);
    }
    return spans;
}

static void read_metadata(reader *in, const char *name)
{
    if (is(name, "kernel"))
        read_kernel(in);
    if (!is(name, "thread_name"))
        return;
    int32_t thread = thread_for(in, in->event, "tid");
    in->trace->threads.items[thread].name = keep(in, text_of(in->args, "name"));
}

static void read_event(reader *in)
{
    trace_data *trace = in->trace;
    const char *phase = text_of(in->event, "ph");
    const char *category = text_of(in->event, "cat");
    const char *name = text_of(in->event, "name");
    in->args = member(in->event, "args");
    in->time = time_of(in->event, "ts");
    if (is(phase, "M")) {
        read_metadata(in, name);
        return;
    }
    if (is(category, "recorder")) {
        trace->dropped += number_of(in->args, "events");
        return;
    }
    trace->start = fmin(trace->start, in->time);
    trace->end = fmax(trace->end, in->time);

    for (label_kind kind = 0; kind < TRP_COUNTOF(label_kind_names); kind++)
        if (is(category, label_kind_names[kind]))
            read_slice(in, kind);
    if (is(category, "counter")) {
        read_counter(in, name);
    } else if (is(category, "run")) {
        read_run(in, is(phase, "b"));
    } else if (is(category, "memory_wait")) {
        read_span_end(in, &in->waits, is(phase, "b"));
    } else if (is(category, "block")) {
        read_span_end(in, &in->blocks, is(phase, "b"));
    } else if (is(category, "memory")) {
        TRP_PUSH(in->region, trace->memory, {in->time, number_of(in->args, "bytes")});
    } else if (is(category, "branch")) {
        int32_t actor = actor_for(in);
        trace->actors.items[actor].branches[is(text_of(in->args, "taken"), "else")]++;
    } else if (is(category, "sched")) {
        int32_t thread = thread_for(in, in->event, "tid");
        trace->threads.items[thread].steals += is(name, "steal");
        trace->threads.items[thread].sleeps += is(name, "sleep");
    }
}

static _Noreturn void reject_file(trp_region *region, trp_bytes file)
{
    const char *kind = trp_guess_file_kind(file);
    bool is_known = kind && !is(kind, "text");
    trp_raise(region, TRP_ERR_FORMAT, "expected a trace that troupe wrote%s%s",
              is_known ? ", but this looks like " : "", is_known ? kind : "");
}

static void check_version(const reader *in, trp_bytes file)
{
    const cJSON *args = member(in->event, "args");
    if (!is(text_of(args, "name"), "troupe"))
        reject_file(in->region, file);
    if (number_of(args, "version") != FORMAT_VERSION)
        trp_raise(in->region, TRP_ERR_UNSUPPORTED, "the trace has version %g; expected %d",
                  number_of(args, "version"), FORMAT_VERSION);
}

static bool has_a_bad_time(const cJSON *event)
{
    const cJSON *start = member(event, "ts"), *length = member(event, "dur");
    return (start && !cJSON_IsNumber(start)) || (length && !cJSON_IsNumber(length));
}

static const char *skip(const char *at, const char *end, const char *characters)
{
    while (at < end && *at && strchr(characters, *at))
        at++;
    return at;
}

static void delete_event(void *object)
{
    reader *in = object;
    cJSON_Delete(in->event);
    in->event = NULL;
}

static void read_events(reader *in, trp_bytes file, bool is_mapped)
{
    const char *text = (const char *)file.data;
    const char *end = text + file.size;
    const char *at = skip(text, end, "\xef\xbb\xbf[ \t\r\n");
    for (size_t released = 0; (at = skip(at, end, ", \t\r\n")) < end && *at != ']';) {
        const char *event = at;
        in->event = cJSON_ParseWithLengthOpts(event, (size_t)(end - event), &at, false);
        if (!in->trace->event_count)
            check_version(in, file);
        if (!in->event && !memchr(event, '\n', (size_t)(end - event))) {
            at = end; /* The last line was cut short. */
            break;
        }
        if (!in->event || has_a_bad_time(in->event) || trp_json_find_cut(event, at))
            trp_raise(in->region, TRP_ERR_FORMAT, "the trace is damaged at event %zu (byte %td)",
                      in->trace->event_count + 1, event - text);
        in->trace->event_count++;
        read_event(in);
        delete_event(in);
        for (; is_mapped && released + RELEASE_STEP < (size_t)(at - text); released += RELEASE_STEP)
            madvise((char *)text + released, RELEASE_STEP, MADV_DONTNEED);
    }
    if (!in->trace->event_count)
        reject_file(in->region, file);
    in->trace->is_cut_short = at == end;
}

trace_data *read_trace(trp_region *region, trp_bytes file, bool is_mapped)
{
    if (file.size / SHORTEST_SLICE_EVENT > INT32_MAX / 16)
        trp_raise(region, TRP_ERR_LIMIT, "a trace is limited to 8 GiB");
    trace_data *trace = TRP_NEW(region, trace_data);
    *trace = (trace_data){region, .start = INFINITY};
    /* Pages that stay untouched cost nothing, whereas growing the list would triple its cost. */
    trace->slices.capacity = file.size / SHORTEST_SLICE_EVENT;
    trace->slices.items =
        trp_region_alloc_bulk(region, trace->slices.capacity * sizeof(trace_slice));

    reader *in = TRP_COPY(region, (&(reader){trace, region}), 1);
    trp_region_defer(region, delete_event, in);
    read_events(in, file, is_mapped);
    trace->start = fmin(trace->start, trace->end);
    trace->waits = pair_ends(region, in->waits);
    trace->blocks = pair_ends(region, in->blocks);

    relate_slices(trace);
    find_critical_paths(trace);
    add_up(trace);
    return trace;
}
