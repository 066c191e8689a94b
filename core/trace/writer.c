#include "trace/writer.h"

#include "base/output_file.h"
#include "trace/labels.h"
#include "trace/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#define FORMAT_VERSION "1"
/* The most text that one event becomes. */
#define EVENT_ROOM (2 * TRP_MAX_LABEL + 4096)
#define END_OF_EVENT "}},\n"

static void flush(trp_trace_writer *writer)
{
    if (writer->used && !writer->failure)
        writer->failure = trp_write_all(writer->file, writer->buffer, writer->used);
    writer->used = 0;
}

static char *make_room(trp_trace_writer *writer)
{
    if (sizeof writer->buffer - writer->used < EVENT_ROOM)
        flush(writer);
    return writer->buffer + writer->used;
}

static void commit(trp_trace_writer *writer, const char *end)
{
    writer->used = (size_t)(end - writer->buffer);
}

/* ---- The parts of a line ---- */

static const char *name_of(const trp_event *event)
{
    return (const char *)event + trp_event_size(event->kind);
}

static inline char *put_key(char *out, const char *key, uint64_t number)
{
    return trp_put_number(trp_put(out, key), number);
}

static inline char *put_time(char *out, const char *key, uint64_t nanoseconds)
{
    return trp_put_microseconds(trp_put(out, key), nanoseconds);
}

static inline char *put_head(char *out, const char *phase, const char *category, uint32_t tid,
                             uint64_t time)
{
    out = trp_put(trp_put(out, "{\"ph\":\""), phase);
    out = trp_put(trp_put(out, "\",\"cat\":\""), category);
    return put_time(put_key(out, "\",\"pid\":1,\"tid\":", tid), ",\"ts\":", time);
}

static inline char *put_slice(char *out, const char *category, const trp_event *event)
{
    out = put_head(out, "X", category, event->tid, event->began);
    return put_time(out, ",\"dur\":", event->ended - event->began);
}

static char *put_name(char *out, const char *name)
{
    return trp_put_text(trp_put(out, ",\"name\":"), name, sizeof "mailbox " + TRP_NAME_CAPACITY);
}

static char *put_run(char *out, const trp_event *event)
{
    return put_key(out, ",\"args\":{\"run\":", event->run);
}

static char *end_slice(char *out, const trp_event *event)
{
    if (event->off_cpu_us)
        out = put_key(out, ",\"off_cpu\":", event->off_cpu_us);
    return trp_put(out, END_OF_EVENT);
}

/* One end of a span that is not tied to a thread, with the arguments left open. */
static char *put_edge(char *out, const char *phase, const char *category, const char *name,
                      uint64_t id, const trp_event *event)
{
    out = put_head(out, phase, category, event->tid, *phase == 'b' ? event->began : event->ended);
    return put_run(put_name(put_key(out, ",\"id\":", id), name), event);
}

/* ---- Events, with their times counted from the origin ---- */

static char *put_flow(char *out, const trp_event *event, uint64_t sent, uint64_t id)
{
    uint32_t from = event->handler.from;
    /* Perfetto draws a flow only from a slice. */
    if (!event->handler.sent_in_slice)
        out =
            trp_put(put_head(out, "X", "message", from, sent), ",\"dur\":0,\"name\":\"send\"},\n");
    out = put_key(put_head(out, "s", "message", from, sent), ",\"id\":", id);
    out = trp_put(out, ",\"name\":\"message\"},\n");
    out = put_key(put_head(out, "f", "message", event->tid, event->began), ",\"id\":", id);
    return trp_put(out, ",\"name\":\"message\",\"bp\":\"e\"},\n");
}

static char *put_depth(trp_trace_writer *writer, char *out, const trp_event *event)
{
    uint64_t actor = event->handler.actor;
    uint64_t *backlogged = &writer->backlogged[actor % TRP_COUNTOF(writer->backlogged)];
    if (!event->handler.depth && *backlogged != actor)
        return out;
    *backlogged = event->handler.depth ? actor : 0;
    char name[sizeof "mailbox " + TRP_NAME_CAPACITY];
    trp_copy_text(trp_put(name, "mailbox "), TRP_NAME_CAPACITY, name_of(event));
    out = put_name(put_head(out, "C", "mailbox", event->tid, event->began), name);
    return trp_put(put_key(out, ",\"args\":{\"depth\":", event->handler.depth), END_OF_EVENT);
}

static char *put_handler(trp_trace_writer *writer, char *out, const trp_event *event)
{
    out = put_run(put_name(put_slice(out, "handler", event), name_of(event)), event);
    out = trp_put(put_key(out, ",\"actor\":\"", event->handler.actor), "\",\"kind\":");
    out = trp_put_text(out, event->handler.actor_kind, sizeof event->handler.actor_kind);
    out = put_key(out, ",\"depth\":", event->handler.depth);
    bool has_sender = event->handler.sent >= writer->origin;
    uint64_t sent = event->handler.sent - writer->origin;
    if (has_sender)
        out = put_key(put_time(out, ",\"sent\":", sent), ",\"from\":", event->handler.from);
    if (event->handler.blocked_us)
        out = put_key(out, ",\"blocked\":", event->handler.blocked_us);
    out = end_slice(out, event);
    if (has_sender)
        out = put_flow(out, event, sent, writer->next_id++);
    return put_depth(writer, out, event);
}

static char *put_kernel(char *out, const trp_label_text *label)
{
    out = put_key(out, "{\"ph\":\"M\",\"pid\":1,\"name\":\"kernel\",\"args\":{\"id\":", label->id);
    out = mempcpy(trp_put(out, ","), label->json + label->launch_length, label->kernel_length);
    return trp_put(out, END_OF_EVENT);
}

static char *put_launch(const trp_trace_writer *writer, char *out, const trp_event *event)
{
    trp_label_text *label = event->launch.label.text;
    if (label && label->file != writer->serial) {
        label->file = writer->serial;
        out = put_kernel(out, label);
    }
    out = trp_put(put_slice(out, "launch", event), ",");
    if (label) {
        out = mempcpy(out, label->json, label->launch_length);
        out = trp_put(put_key(out, "\"kernel\":", label->id), ",");
    } else {
        out = trp_put(out, "\"name\":\"launch\",\"args\":{");
    }
    out = put_key(out, "\"run\":", event->run);
    if (event->launch.device_time != TRP_NO_DEVICE_TIME)
        out = put_time(out, ",\"device_time\":", event->launch.device_time);
    return trp_put(out, END_OF_EVENT);
}

static char *put_span(char *out, const trp_event *event)
{
    return end_slice(put_run(put_name(put_slice(out, "span", event), name_of(event)), event),
                     event);
}

static char *put_counter(char *out, const trp_event *event)
{
    out = put_name(put_head(out, "C", "counter", event->tid, event->began), name_of(event));
    return trp_put(trp_put_real(trp_put(out, ",\"args\":{\"value\":"), event->value), END_OF_EVENT);
}

static char *put_tiles(char *out, const trp_event *event)
{
    out = put_run(trp_put(put_slice(out, "tiles", event), ",\"name\":\"tiles\""), event);
    out = put_key(out, ",\"tiles\":", event->share.count);
    return end_slice(put_key(out, ",\"owner\":", event->share.other), event);
}

static char *put_branch(char *out, const trp_event *event)
{
    out = put_name(put_head(out, "i", "branch", event->tid, event->began), name_of(event));
    out = trp_put(put_run(out, event), ",\"taken\":");
    return trp_put(trp_put(out, event->kind == TRP_EVENT_THEN ? "\"then\"" : "\"else\""),
                   END_OF_EVENT);
}

static char *put_request(char *out, const trp_event *event)
{
    out = put_edge(out, "b", "run", name_of(event), event->run, event);
    out = trp_put(put_key(out, ",\"tag\":\"", event->request.tag), "\",\"status\":");
    out = trp_put_text(out, trp_status_name(event->request.status), TRP_NAME_CAPACITY);
    if (event->request.batch)
        out = put_key(out, ",\"batch\":", event->request.batch);
    out = put_edge(trp_put(out, END_OF_EVENT), "e", "run", name_of(event), event->run, event);
    return trp_put(out, END_OF_EVENT);
}

static char *put_memory_wait(char *out, const trp_event *event, uint64_t id)
{
    out = put_edge(out, "b", "memory_wait", "waiting for memory", id, event);
    out = trp_put(put_key(out, ",\"bytes\":", event->memory.bytes), END_OF_EVENT);
    out = put_edge(out, "e", "memory_wait", "waiting for memory", id, event);
    return trp_put(out, END_OF_EVENT);
}

static char *put_block(char *out, const trp_event *event)
{
    bool taken = event->kind == TRP_EVENT_BLOCK_TAKEN;
    out = put_edge(out, taken ? "b" : "e", "block", "block", event->memory.id, event);
    if (taken) {
        out = trp_put(put_key(out, ",\"bytes\":", event->memory.bytes), ",\"owner\":");
        out = trp_put_text(out, name_of(event), TRP_NAME_CAPACITY);
    }
    out = put_head(trp_put(out, END_OF_EVENT), "C", "memory", event->tid, event->began);
    out = put_key(out, ",\"name\":\"memory\",\"args\":{\"bytes\":", event->memory.total);
    return trp_put(out, END_OF_EVENT);
}

static char *put_sched(char *out, const trp_event *event)
{
    out = put_head(out, "i", "sched", event->tid, event->began);
    if (event->kind == TRP_EVENT_SLEEP)
        return trp_put(out, ",\"name\":\"sleep\"},\n");
    out = put_key(out, ",\"name\":\"steal\",\"args\":{\"from\":", event->share.other);
    return trp_put(put_key(out, ",\"tasks\":", event->share.count), END_OF_EVENT);
}

static char *put_event(trp_trace_writer *writer, char *out, const trp_event *event)
{
    switch (event->kind) {
    case TRP_EVENT_HANDLER:
        return put_handler(writer, out, event);
    case TRP_EVENT_LAUNCH:
        return put_launch(writer, out, event);
    case TRP_EVENT_SPAN:
        return put_span(out, event);
    case TRP_EVENT_COUNTER:
        return put_counter(out, event);
    case TRP_EVENT_TILES:
        return put_tiles(out, event);
    case TRP_EVENT_THEN:
    case TRP_EVENT_ELSE:
        return put_branch(out, event);
    case TRP_EVENT_RUN:
        return put_request(out, event);
    case TRP_EVENT_MEMORY_WAIT:
        return put_memory_wait(out, event, writer->next_id++);
    case TRP_EVENT_BLOCK_TAKEN:
    case TRP_EVENT_BLOCK_GIVEN:
        return put_block(out, event);
    default:
        return put_sched(out, event);
    }
}

static void add_dropped(trp_trace_writer *writer, uint64_t count, const char *ending)
{
    char *out = put_head(make_room(writer), "i", "recorder", 1, writer->latest);
    out = put_key(out, ",\"s\":\"p\",\"name\":\"dropped\",\"args\":{\"events\":", count);
    commit(writer, trp_put(out, ending));
}

int trp_writer_open(trp_trace_writer *writer, const char *path, uint64_t origin, uint32_t recording,
                    size_t workers)
{
    memset(writer, 0, offsetof(trp_trace_writer, buffer));
    static _Atomic uint32_t files;
    writer->serial = atomic_fetch_add(&files, 1) + 1;
    writer->origin = origin;
    writer->recording = recording;
    writer->file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (writer->file < 0)
        return errno;
    char *out = put_key(writer->buffer,
                        "[\n{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\",\"args\":{\"name\":"
                        "\"troupe\",\"version\":" FORMAT_VERSION ",\"workers\":",
                        workers);
    commit(writer, trp_put(out, END_OF_EVENT));
    for (size_t i = 0; i < workers; i++) {
        out = put_key(make_room(writer), "{\"ph\":\"M\",\"pid\":1,\"tid\":", i + 1);
        out = put_key(out, ",\"name\":\"thread_name\",\"args\":{\"name\":\"worker ", i);
        commit(writer, trp_put(out, "\"" END_OF_EVENT));
    }
    flush(writer);
    return 0;
}

/* A thread may finish recording an event long after it began to. */
static bool is_stale(const trp_trace_writer *writer, const trp_event *event)
{
    return event->began < writer->origin ||
           (event->kind == TRP_EVENT_LAUNCH && event->launch.label.recording != writer->recording);
}

void trp_writer_add(trp_trace_writer *writer, trp_history *history)
{
    for (trp_event_page *page = history->first; page; page = page->next) {
        trp_event *event;
        for (size_t at = 0; at < page->used; at += event->size) {
            event = (trp_event *)&page->events[at];
            if (is_stale(writer, event))
                continue;
            event->began -= writer->origin;
            event->ended -= writer->origin;
            writer->latest = TRP_MAX(writer->latest, event->ended);
            commit(writer, put_event(writer, make_room(writer), event));
        }
    }
    if (history->dropped)
        add_dropped(writer, history->dropped, END_OF_EVENT);
    flush(writer);
}

int trp_writer_close(trp_trace_writer *writer)
{
    add_dropped(writer, 0, "}}\n]\n");
    flush(writer);
    return close(writer->file) == 0 || writer->failure ? writer->failure : errno;
}
