/* What is recorded. docs/trace-format.md says what each kind becomes in the file. */
#pragma once

#include "base/common.h"

#include <string.h>

#define TRP_FIRST_OUTSIDE_TID 1000
#define TRP_NO_DEVICE_TIME UINT64_MAX
#define TRP_NAME_CAPACITY 56

typedef enum trp_event_kind {
    TRP_EVENT_HANDLER,
    TRP_EVENT_LAUNCH,
    TRP_EVENT_TILES,
    TRP_EVENT_THEN,
    TRP_EVENT_ELSE,
    TRP_EVENT_RUN,
    TRP_EVENT_MEMORY_WAIT,
    TRP_EVENT_BLOCK_TAKEN,
    TRP_EVENT_BLOCK_GIVEN,
    TRP_EVENT_STEAL,
    TRP_EVENT_SLEEP,
    TRP_EVENT_SPAN,
    TRP_EVENT_COUNTER,
} trp_event_kind;

/* A launch's name and description, kept by the tracer until the recording ends. */
typedef struct trp_label {
    struct trp_label_text *text; /* NULL if memory was short. */
    uint32_t recording;
} trp_label;

/* It holds no pointer into an actor or a plan, which may be gone before it is written. As stored,
 * it ends with the part of the union that its kind uses, and then its name if it has one. */
typedef struct trp_event {
    uint16_t kind, size;
    uint32_t tid, run, off_cpu_us;
    uint64_t began, ended;
    union {
        struct {
            uint64_t actor, sent;
            uint32_t from, depth, blocked_us;
            bool sent_in_slice;
            char actor_kind[15];
        } handler;
        struct {
            trp_label label;
            uint64_t device_time;
        } launch;
        struct {
            uint64_t count; /* Of tiles or tasks. */
            uint32_t other; /* The tid that they came from. */
        } share;
        struct {
            uint64_t tag;
            trp_status status;
            uint32_t batch; /* The run whose events it shares, or 0. */
        } request;
        struct {
            uint64_t id, bytes, total;
        } memory;
        double value; /* Of a counter. */
    };
} trp_event;

#define TRP_LARGEST_EVENT (sizeof(trp_event) + TRP_NAME_CAPACITY)
#define TRP_EVENT_UP_TO(member) (offsetof(trp_event, member) + sizeof(trp_event){0}.member)

/* Without its name. */
static inline size_t trp_event_size(trp_event_kind kind)
{
    switch (kind) {
    case TRP_EVENT_HANDLER:
        return TRP_EVENT_UP_TO(handler);
    case TRP_EVENT_LAUNCH:
        return TRP_EVENT_UP_TO(launch);
    case TRP_EVENT_TILES:
    case TRP_EVENT_STEAL:
        return TRP_EVENT_UP_TO(share);
    case TRP_EVENT_RUN:
        return TRP_EVENT_UP_TO(request);
    case TRP_EVENT_MEMORY_WAIT:
    case TRP_EVENT_BLOCK_TAKEN:
    case TRP_EVENT_BLOCK_GIVEN:
        return TRP_EVENT_UP_TO(memory);
    case TRP_EVENT_COUNTER:
        return TRP_EVENT_UP_TO(value);
    default:
        return TRP_EVENT_UP_TO(ended);
    }
}

/* Cuts the text to fit, and returns its length. NULL is empty. */
static inline size_t trp_copy_text(char *to, size_t capacity, const char *text)
{
    size_t length = text ? strlen(text) : 0;
    length = TRP_MIN(length, capacity - 1);
    if (length)
        memcpy(to, text, length);
    to[length] = '\0';
    return length;
}

/* As trp_copy_text, but a long name loses its middle, since names differ most often at the end. */
static inline size_t trp_copy_name(char to[static TRP_NAME_CAPACITY], const char *name)
{
    size_t length = name ? strlen(name) : 0;
    if (length < TRP_NAME_CAPACITY)
        return trp_copy_text(to, TRP_NAME_CAPACITY, name);
    size_t head = TRP_NAME_CAPACITY / 3, tail = length - (TRP_NAME_CAPACITY - head - sizeof "...");
    /* Neither cut falls inside a character of UTF-8. */
    while (head && (name[head] & 0xc0) == 0x80)
        head--;
    while ((name[tail] & 0xc0) == 0x80)
        tail++;
    return (size_t)(stpcpy(stpcpy(mempcpy(to, name, head), "..."), name + tail) - to);
}
