/* The axes of an area whose sizes are known, and the order in which to walk them. */
#pragma once

#include "area/program.h"

typedef struct trp_area_axis {
    int64_t size;
    int64_t strides[TRP_MAX_STREAMS]; /* In bytes. */
} trp_area_axis;

/* Innermost first. */
typedef struct trp_area_axis_list {
    trp_area_axis *axes[TRP_MAX_RANK + 2];
    int count;
} trp_area_axis_list;

/* Holds the axes that lists point to. */
typedef struct trp_axis_pool {
    const trp_area_program *program;
    const trp_launch *launch;
    int64_t lanes;
    int main_stream; /* The one whose order in memory the walk follows. */
    int count;
    trp_area_axis axes[TRP_MAX_RANK + 2];
} trp_axis_pool;

trp_area_axis *trp_axis_read(trp_axis_pool *pool, int index);
/* Returns the product of the sizes. */
int64_t trp_axis_read_range(trp_axis_pool *pool, int first, int end, trp_area_axis_list *list);
/* With `dense` strides, the streams need no staging. */
trp_area_axis *trp_axis_unit(trp_axis_pool *pool, bool dense);
/* A map follows its output, and a reduction its largest input. */
void trp_axis_choose_main_stream(trp_axis_pool *pool);
/* Axes along which the main stream stands still go outermost. */
uint64_t trp_axis_distance(const trp_axis_pool *pool, const trp_area_axis *along);
void trp_axis_sort(const trp_axis_pool *pool, trp_area_axis_list *list);
void trp_axis_merge(const trp_axis_pool *pool, trp_area_axis_list *list);
bool trp_axis_transposes(const trp_axis_pool *pool, const trp_area_axis *across,
                         const trp_area_axis *down);
/* Brings to position `to` the axis that best makes a plane with `across`: one along which a strided
 * stream is dense, or else the innermost that makes the plane large. */
void trp_axis_choose_partner(const trp_axis_pool *pool, const trp_area_axis *across,
                             trp_area_axis_list *list, int to);
/* Tiny planes cost more than strided access does. */
void trp_axis_prefer_long(trp_area_axis_list *list);
/* With empty rows, what only their elements need may not exist. */
void trp_axis_ignore_element_streams(trp_axis_pool *pool);
