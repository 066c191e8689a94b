/* Operators that the library runs itself, whatever the device: those that look inside strings.
 * Their tensors are dense, and a string in one is its number in the run's table. They fail by
 * raising in their scratch region. */
#pragma once

#include "backend/registry.h"
#include "base/string_table.h"

#include <pthread.h>

#define TRP_MOST_HOST_OPERANDS 3

/* What they share in one run. A launch gets it as its `batch`. */
typedef struct trp_host_run {
    pthread_mutex_t lock; /* Independent paths of the run take turns. */
    trp_region region;    /* Released when the run ends. */
    trp_string_table strings;
    /* TRP_OK, unless the run was cancelled or is out of time. */
    trp_status (*interruption)(struct trp_host_run *run, trp_error *error);
} trp_host_run;

typedef struct trp_host_call {
    const void *setup; /* What the lowering worked out. */
    trp_host_run *run;
    trp_string_table *strings;
    trp_region *scratch; /* Released when the launch ends. */
    const trp_operand *operands;
    void *data[TRP_MOST_HOST_OPERANDS]; /* The inputs, then the results. */
    int64_t count;                      /* Of the first input's elements. */
    int64_t element;                    /* The last that trp_host_string gave, for messages. */
    size_t unchecked_work;
} trp_host_call;

typedef void trp_host_fn(trp_host_call *call);

/* A device whose launches call `function`. */
trp_device *trp_new_host_device(trp_region *region, trp_host_fn *function, const void *setup);

/* As trp_region_try in the run's region, with the run's lock held. */
TRP_MUST_USE trp_status trp_host_try(trp_host_run *run, void (*body)(void *), void *context,
                                     trp_error *error);

/* Counts about so many bytes or elements as done, and now and then raises if the run must stop. */
void trp_note_work(trp_host_call *call, size_t amount);
/* Element `index` of an input. Its size counts as work. */
trp_string trp_host_string(trp_host_call *call, int input, int64_t index);
