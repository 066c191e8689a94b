/* A worker's state while it runs an area, and the parts of the machine that share it. */
#pragma once

#include "area/binding.h"
#include "area/epilogue.h"
#include "vector.h"

#define TRP_BLOCK_LANES (TRP_BLOCK_VECTORS * TRP_LANES)
#define EACH_VECTOR(k) TRP_UNROLL for (int k = 0; k < TRP_BLOCK_VECTORS; k++)

/* Elements in memory; `across` and `down` are in bytes. */
typedef struct trp_area_view {
    char *base;
    ptrdiff_t across, down;
} trp_area_view;

typedef struct trp_cursor {
    trp_area_view plane;
    /* What the staging buffer holds, so that a stream that repeats is staged once. */
    const char *staged;
    int32_t staged_rows, staged_columns;
} trp_cursor;

/* Asks for a stream's next tile, a little with each block. The tile is `runs` of dense bytes. */
typedef struct trp_prefetch {
    const char *tile;
    uintptr_t next, end; /* Of the current run. */
    int64_t run_size, run_pitch;
    int32_t runs;            /* After the current one. */
    int32_t pairs_per_block; /* Of cache lines. */
} trp_prefetch;

typedef struct trp_area_frame {
    vf paused[TRP_BLOCK_VECTORS];
    const trp_area_program *program;
    const trp_area_binding *binding;
    int vectors; /* Of the block that count. */
    bool paired; /* The block lies in pairs. */
    /* The group's row values, the copy of them that takes this chunk's totals, and its caches. */
    char *row_values, *totals, *caches;
    int64_t cache_start; /* The current plane's, in lanes. */
    bool streaming;      /* See trp_area_binding. */
    int prefetch_count;  /* In this pass. */
    trp_prefetch prefetches[TRP_MAX_PREFETCHES];
    trp_cursor cursors[TRP_MAX_STREAMS];
    trp_area_place places[];
} trp_area_frame;

/* Runs steps on the block that starts at column x of a frame's places. Returns where to go on after
 * a pause, or NULL at the end. */
typedef const trp_area_step *trp_handler(const trp_area_step *step, trp_area_place *places,
                                         ptrdiff_t x, ptrdiff_t way, vf v0, vf v1, vf v2, vf v3,
                                         vf v4, vf v5, vf v6, vf v7);

extern trp_any_handler *const TRP_ISA(handlers)[TRP_STEP_COUNT][TRP_FORM_COUNT];
extern const trp_lanewise_table TRP_ISA(lanewise);
extern const trp_reducer TRP_ISA(reducers)[TRP_KIND_COUNT][TRP_REDUCER_COUNT];

/* Each has a name, and whether it looks for the least value, and for the last place of it. */
#define TRP_SEARCHES(X)             \
    X(FIRST_GREATEST, false, false) \
    X(LAST_GREATEST, false, true)   \
    X(FIRST_LEAST, true, false)     \
    X(LAST_LEAST, true, true)
#define TRP_DECLARE_SEARCH(name, ...) trp_sweep_fn TRP_ISA(name##_across), TRP_ISA(name##_down);
TRP_SEARCHES(TRP_DECLARE_SEARCH)

/* Copies and converts elements, and touches no others. */
typedef void trp_move_fn(const trp_area_view *to, const trp_area_view *from, int64_t rows,
                         int64_t columns);

/* By dtype: into the machine's kind and out of it. Positions and ordinals load their addresses. */
extern trp_move_fn *const TRP_ISA(loaders)[];
extern trp_move_fn *const TRP_ISA(storers)[];
/* By size in bytes. */
extern trp_move_fn *const TRP_ISA(copiers)[];

/* Runs a pass over places that are already set. */
void TRP_ISA(run_panel)(trp_area_frame *frame, const trp_pass *pass, int64_t rows, int64_t columns);
/* The same for one row, whose places have their steps. */
void TRP_ISA(run_row)(trp_area_frame *frame, const trp_pass *pass, int64_t columns);
/* The same a vector at a time, for places that have room for whole vectors. */
void TRP_ISA(run_vectors)(const trp_area_place *places, const trp_pass *pass, int64_t columns);
/* Runs a pass on a tile of the cursors' plane, which starts `row` and `column` into it. */
void TRP_ISA(run_tile)(trp_area_frame *frame, const trp_pass *pass, int64_t row, int64_t column,
                       int64_t rows, int64_t columns);

/* Runs a whole program on a tile of the first plane. An area's rows must fit in a vector. */
void TRP_ISA(run_tiny)(const trp_area_program *program, const trp_area_binding *binding,
                       const trp_buffer *buffers, const trp_cpu_tile *tile, int vector_rows);
void TRP_ISA(run_tiny_product)(const trp_area_program *program, const trp_area_binding *binding,
                               const trp_buffer *buffers, const trp_tiny_product *product);

TRP_INLINE char *trp_value_at(const trp_area_place *place, ptrdiff_t x, ptrdiff_t y)
{
    return place->base + x * place->across + y * place->down;
}

/* With its blocks along the row. */
TRP_INLINE trp_area_place trp_place_at(char *base, ptrdiff_t across, ptrdiff_t step)
{
    return (trp_area_place){base, across, 0, step, 2 * step};
}

typedef struct trp_area_block {
    char *first;
    ptrdiff_t step, pair;
} trp_area_block;

TRP_INLINE trp_area_block trp_block_at(const trp_area_place *place, ptrdiff_t x)
{
    return (trp_area_block){place->base + x * place->across, place->step, place->pair};
}

TRP_INLINE char *trp_vector_of(trp_area_block block, int k)
{
    return block.first + k / 2 * block.pair + k % 2 * block.step;
}

/* In one copy of a group's row values. */
TRP_INLINE char *trp_row_values(const trp_area_frame *frame, char *copy, int place)
{
    return copy + frame->program->slots[place].offset * frame->binding->reduce.row_lanes * 4;
}

/* One value of one or two words, repeated to fill a vector. */
TRP_INLINE vf trp_repeat(uint32_t even, uint32_t odd)
{
    return vf_select((vi_iota() & 1) == 0, (vf)((vu){0} + even), (vf)((vu){0} + odd));
}

/* An address that may stand for a position, and so be no object's. */
TRP_INLINE char *trp_advance(const char *address, ptrdiff_t bytes)
{
    return (char *)((uintptr_t)address + (uintptr_t)bytes);
}
