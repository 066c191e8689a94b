/* A nest of loops over several strided operands, and its division among workers. */
#pragma once

#include "cpu.h"

/* How many axes of size 1 may be inserted. */
#define TRP_NEST_SPARE_AXES 3

/* A binding has this much room for the kernel's own fields, and then a nest. */
#define TRP_NEST_OFFSET 448

typedef struct trp_nest {
    int rank, operand_count;
    int split_axis;
    int64_t tile_length; /* Along that axis. */
    int64_t point_cost;
    size_t tiles;   /* 0 if the nest is empty. */
    int64_t axes[]; /* For each, outermost first: its size, then its strides in bytes. */
} trp_nest;

static inline trp_nest *trp_nest_of(const void *binding)
{
    return (trp_nest *)((const char *)binding + TRP_NEST_OFFSET);
}

static inline int64_t trp_nest_dim(const trp_nest *nest, int axis)
{
    return nest->axes[axis * (nest->operand_count + 1)];
}

static inline const int64_t *trp_nest_strides(const trp_nest *nest, int axis)
{
    return &nest->axes[axis * (nest->operand_count + 1) + 1];
}

/* Loops over the first `rank` axes of operand 1, merged where every operand allows, in one tile. If
 * `any_order`, they are put in operand 1's memory order. */
void trp_nest_init(trp_nest *nest, const trp_launch *launch, int rank, bool any_order);
/* Adds an axis of size 1, so that kernels can count on their inner loops being there. */
void trp_nest_insert(trp_nest *nest, int axis);
/* Exchanges an axis with the next one in. */
void trp_nest_swap(trp_nest *nest, int axis);
/* Divides the nest along one of the axes in the mask, if `point_cost` makes that worth while. A
 * cost of 1 is about the time that it takes to copy a byte. */
void trp_nest_split(trp_nest *nest, int64_t point_cost, uint32_t axis_mask);

/* One tile's part of the innermost axes. */
typedef struct trp_nest_box {
    char *at[TRP_MAX_OPERANDS];
    int64_t dims[TRP_MAX_RANK + TRP_NEST_SPARE_AXES];
} trp_nest_box;

typedef void trp_box_fn(void *context, const trp_nest_box *box);

/* Calls `run` at each point of all but the last `inner_rank` axes; in order within a tile. */
void trp_nest_run(const trp_nest *nest, int inner_rank, const trp_call *call, trp_box_fn *run,
                  void *context);

/* A family's prepare, for a kernel with no state of its own. */
trp_status trp_nest_prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                            size_t count, trp_prepared *out, trp_error *error);
