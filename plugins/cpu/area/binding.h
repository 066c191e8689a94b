/* How an area of known sizes is walked.
 *
 * Its axes are sorted and merged. The first two span a plane, of columns and rows, and the
 * machine's lanes run across the columns. A plane is done a tile at a time. A stream that the
 * machine cannot use where it lies is staged: converted, transposed or repeated into a buffer for
 * one tile.
 *
 * An area with reductions is done in groups of its own rows, small enough to stay in cache from
 * pass to pass. The area's row lies either across a plane or down it, and may go on through more
 * planes. */
#pragma once

#include "area/program.h"

#define TRP_MAX_PREFETCHES 6

typedef enum trp_walk {
    TRP_WALK_NOTHING,
    TRP_WALK_TINY, /* One tile of a few vectors. */
    TRP_WALK_FLAT, /* One task of one row, with nothing staged but uniforms. */
    TRP_WALK_MAP,
    TRP_WALK_REDUCE_ACROSS,
    TRP_WALK_REDUCE_DOWN,
} trp_walk;

enum {
    TRP_ACROSS,
    TRP_DOWN
};

typedef struct trp_map_plan {
    int64_t rows; /* Of all planes. */
    int64_t task_rows, task_columns, column_tasks;
} trp_map_plan;

/* A long row is summed in chunks, and then the chunks are summed in order. That keeps precision,
 * and gives the same bits whether workers share out the groups or the chunks. */
typedef struct trp_reduce_plan {
    int64_t row_length, chunk_length, chunks;
    int64_t plane_groups, groups, task_groups;
    int64_t row_lanes;                /* Room for one of the group's row values. */
    int64_t cache_pitch, cache_lanes; /* Room for one row of a plane, and for a whole cache. */
    int64_t cache_offset, group_size; /* In bytes. Row values come first, for each chunk. */
    /* In a worker's memory: the tiles, and a vector for each row value of each row. */
    int64_t tile_offset, tile_pitch, spread_offset;
    int32_t row_rank; /* Axes from 2 up to this one go on with the row. */
    bool one_tile;    /* A group is one tile, of one chunk. */
    bool shares_chunks;
} trp_reduce_plan;

typedef struct trp_area_binding {
    uint8_t walk, rank;
    bool packed;         /* Rows are so short that a tile is staged, and run, as one long row. */
    bool copies;         /* The machine is not needed. */
    uint8_t vector_rows; /* How many rows of a tiny tile share a vector, if they are whole. */
    /* In an area too large for the caches: the inputs to fetch a tile ahead, and over how many
     * passes, and a bit for each place that is written straight to memory. */
    bool streaming;
    uint8_t prefetch_count, prefetch_passes, prefetched[TRP_MAX_PREFETCHES];
    int32_t prefetching_pass; /* One long enough to do it all, or 0. */
    uint32_t transpose_offset;
    uint64_t bypassed;
    int64_t tasks;
    int64_t tile[2];
    int64_t worker_size;
    union {
        trp_map_plan map;
        trp_reduce_plan reduce;
    };
    /* Lines of one number for each stream, after one for the line. The first line has the offsets
     * of the staging buffers, or 0. Then each axis has its size and its strides in bytes. */
    int64_t table[];
} trp_area_binding;

static inline const int64_t *trp_binding_axis(const trp_area_binding *binding, int streams,
                                              int axis)
{
    return binding->table + (axis + 1) * (streams + 1);
}

static inline bool trp_is_tiny(const trp_area_program *program, const trp_area_binding *binding,
                               int64_t rows, int64_t columns, int64_t lanes, int64_t vector_rows)
{
    return binding->rank == 2 &&
           rows * trp_cpu_ceil_div(columns, lanes) <= program->tiny_vectors * vector_rows;
}

/* A plane may need two more axes, of size 1. */
static inline size_t trp_area_binding_size(int rank, int streams)
{
    int64_t table_size = (int64_t)sizeof(int64_t) * (rank + 3) * (streams + 1);
    return trp_cpu_round_up((int64_t)sizeof(trp_area_binding) + table_size, 16);
}

/* These return the workspace of the whole launch, and of one worker in an epilogue. */
size_t trp_area_bind(const trp_area_program *program, const trp_launch *launch,
                     trp_area_binding *out);
size_t trp_area_bind_epilogue(const trp_area_program *program, const trp_launch *launch,
                              trp_area_binding *out);
