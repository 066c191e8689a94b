/* All that a plan works out from one set of input sizes. A frame keeps the last few. */
#pragma once

#include "compile/plan.h"
#include "sched/embed.h"
#include "trace/event.h"

#define TRP_SIZINGS 8

typedef struct trp_kernel_state {
    size_t workspace;
    size_t scratch, scratch_workers; /* Each of so many has that much. */
    trp_label label;
    bool bound, needs_unbind;
    bool is_brief; /* Reading the clock would cost a fair part of its launch. */
    bool done;     /* A memoised kernel has run. */
} trp_kernel_state;

typedef struct trp_sizing {
    uint64_t last_used; /* 0 while it stands for no sizes. */
    int64_t *slots;
    uint64_t changed; /* The bits of the variables that differ from those of the bindings. */
    trp_arena_extent *extents, *device_extents;
    trp_kernel_state *kernels;
    trp_work_profile *work_profiles; /* For each actor. */
    char *bindings;
    size_t arena_bytes, device_arena_bytes;
    size_t run_bytes;       /* What the last run held at its peak. */
    size_t workspace_bytes; /* The most that a launch outside the paths has needed. */
    /* Index lists that follow from the sizes. Short ones are computed once and kept here; long ones
     * are computed in each run, at `memo_offset` in its arena. */
    bool keeps_memo;
    size_t memo_offset;
    char *memo;
    size_t memo_capacity;
} trp_sizing;

/* Tells the kernel's device, if it asks to be told, that its binding is dropped. */
void trp_unbind(trp_sizing *sizing, const trp_kernel *kernel);

/* The room that a place of kind TRP_PLACE_MEMO takes. */
size_t trp_memo_size(const trp_place *place, const int64_t *slots);
trp_status trp_report_check(const trp_check *check, const int64_t *slots, trp_error *error);
