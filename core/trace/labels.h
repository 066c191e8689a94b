/* Descriptions of launches. Each is written out once, so that recording a launch copies no text. */
#pragma once

#include "base/map.h"
#include "trace/event.h"

#include <pthread.h>

#define TRP_MAX_LABEL 16384

#define TRP_MAX_FLOW 64

/* The tensors that a launch reads and writes, as numbers that stand for them within its plan. */
typedef struct trp_dataflow {
    int32_t reads[TRP_MAX_FLOW], writes[TRP_MAX_FLOW];
    size_t read_count, write_count;
    char precision[64]; /* The element types of its operands. */
} trp_dataflow;

/* One launch of a plan, as traces and the tools show it. */
typedef struct trp_launch_facts {
    const char *node, *op; /* Of its first node. `op` may be NULL. */
    const char *primitive, *device, *shape;
    const char *const *nodes;
    size_t node_count;
    double flops, bytes; /* For one call. */
    /* Written once in a file, and not with each launch. */
    const char *model, *operands;
    const char *method; /* The plugin's word for how, or NULL. */
    uint32_t plan, index;
    const trp_dataflow *flow;

    /* Only in a model's report. */
    const char *fallback; /* Why it is not on the model's device, or NULL. */
    size_t actor;
    uint64_t calls, nanoseconds; /* If runs were timed. */
    double constant_bytes;
} trp_launch_facts;

/* Two pieces of JSON, one after the other: what each launch says, and what a file says once. */
typedef struct trp_label_text {
    uint32_t id, launch_length, kernel_length;
    uint32_t file; /* The last that has the second piece. Only writers touch it. */
    char json[];
} trp_label_text;

typedef struct trp_labels {
    pthread_mutex_t lock;
    trp_region region;
    trp_map known;
    size_t bytes;
    uint32_t count, recording;
} trp_labels;

trp_label trp_label_launch(trp_labels *labels, const trp_launch_facts *facts);
/* Frees them all. Those made from now on belong to `recording`. */
void trp_labels_reset(trp_labels *labels, uint32_t recording);
