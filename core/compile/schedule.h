/* State shared by the three parts of scheduling: actors, kernels and places. */
#pragma once

#include "compile/passes.h"

/* How long a piece of a run's memory is in use, in steps. */
typedef struct trp_lifetime {
    int32_t place;
    const trp_storage *storage;
    size_t first, last;
    /* Within a fork, other paths are at unknown steps: to them it is alive throughout. */
    size_t outer_first, outer_last;
    const trp_block *path; /* The one path that uses it during the fork that made it, or NULL. */
    bool is_late;
} trp_lifetime;

typedef struct trp_forwarding {
    const trp_storage *from, *to;
} trp_forwarding;

typedef struct trp_scheduler {
    trp_graph *graph;
    trp_plan *plan;
    trp_region *scratch, *kept;
    trp_assembler *assembler;

    const trp_block *home; /* The block being scheduled; for a path, the one around its fork. */
    const trp_block *path;
    size_t clock, fork_start;
    TRP_LIST(trp_lifetime) lifetimes;
    int32_t *lifetime_of;            /* By storage id, counted from 1. */
    TRP_LIST(trp_storage *) touched; /* Within the loops and forks being scheduled. */
    TRP_LIST(trp_forwarding) forwardings;
    trp_sym weight_rows; /* For the plan's. */
    int next_bit;        /* For trp_binder.bit. */
} trp_scheduler;

int32_t trp_slot_of(trp_scheduler *scheduler, trp_sym a, trp_shape_program *late);
int32_t trp_slots_of(trp_scheduler *scheduler, const trp_sym *items, size_t count,
                     trp_shape_program *late);

/* ---- places.c ---- */

/* Where a step finds a tensor. The storage gets its place when it is first seen. */
trp_access trp_access_to(trp_scheduler *scheduler, const trp_use *use, trp_shape_program *late);
int32_t trp_place_of(trp_scheduler *scheduler, trp_storage *storage);
void trp_place_carried(trp_scheduler *scheduler, trp_storage *storage);
/* Whether only sizes decide a launch's small result. If so, it is given a place among the sizes. */
bool trp_try_memoise(trp_scheduler *scheduler, const trp_node *node);
/* Lets an area's result take the memory of an operand that it is the last to read. */
void trp_try_in_place(trp_scheduler *scheduler, const trp_node *node);
bool trp_is_last_use(const trp_scheduler *scheduler, const trp_node *node, const trp_use *use);
/* At the end of a loop or fork that began when `touched` was this long, and at this step. */
void trp_outlive(trp_scheduler *scheduler, size_t touched_from, size_t start, bool is_fork);
/* Turns lifetimes into arena items and shared blocks. */
void trp_finish_places(trp_scheduler *scheduler);

/* ---- kernels.c ---- */

/* Adds one step for each kernel that the devices make of these launches. */
void trp_add_kernels(trp_scheduler *scheduler, trp_node *const *nodes, size_t count, size_t actor);

/* ---- joinable.c ---- */

/* Sets the kernel's `reads_weights` and `joined_axis`. `nodes` are its launches. */
void trp_note_weight_use(trp_scheduler *scheduler, const trp_step *step, trp_kernel *kernel,
                         trp_node *const *nodes);
