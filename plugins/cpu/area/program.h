/* An area, compiled for the machine. It holds for any sizes and strides.
 *
 * Pass 0 computes what is the same everywhere. Then passes over the rows' own values (odd)
 * alternate with passes over their elements (even), each of which may feed reductions. An area
 * without reductions has only the first pass over elements. */
#pragma once

#include "area/machine.h"

#define TRP_UNIFORM_PASS 0
#define TRP_MAP_PASS 2
/* The launch's, a position along each axis, an ordinal, and an epilogue's result. */
#define TRP_MAX_STREAMS (TRP_MAX_OPERANDS + TRP_MAX_RANK + 2)

/* An ordinal is a position plus this bias, in 32 bits. Read as floats, ordinals are normal and in
 * order, so the f32 reductions can find the first or last of them. */
#define TRP_ORDINAL_BIAS 0x00800001
#define TRP_MAX_ORDINAL_ROW (0x7f800000 - TRP_ORDINAL_BIAS)
/* What positions and ordinals have for a dtype; no tensor has these. */
enum {
    TRP_POSITION_DTYPE = TRP_NO_DTYPE,
    TRP_ORDINAL_DTYPE = 8
};

#define TRP_MAX_TINY_PLACES 64

typedef enum trp_stream_source {
    TRP_STREAM_OPERAND,
    TRP_STREAM_POSITION, /* Its address is its value. */
    TRP_STREAM_RESULT,
} trp_stream_source;

/* Elements that come from outside the machine, or go there. Stream i has place i + 1. */
typedef struct trp_area_stream {
    uint8_t source;
    uint8_t index; /* Of the operand or axis. */
    uint8_t dtype, size;
    uint8_t width; /* In the machine. */
    bool native;   /* Needs no conversion. */
    bool written;
    bool takes_bytes;   /* Steps can store its bytes: they alone write it, and none reads it. */
    bool reread;        /* By a pass after the one that writes it. */
    bool per_element;   /* Varies along the row, as far as the compiler knows. */
    bool outlasts_rows; /* Is needed even if the rows are empty. */
} trp_area_stream;

typedef enum trp_area_storage {
    TRP_STORAGE_STREAM,
    TRP_STORAGE_CONSTANT,  /* One vector, in the program. */
    TRP_STORAGE_UNIFORM,   /* One vector. */
    TRP_STORAGE_TEMPORARY, /* One block. */
    TRP_STORAGE_ROW,       /* A value for each row of a group. */
    TRP_STORAGE_CACHE,     /* A value for each element of a group, kept for a later pass. */
    TRP_STORAGE_TILE,      /* A value for each element of a tile, kept for a reduction. */
} trp_area_storage;

typedef struct trp_area_slot {
    uint8_t storage, width;
    /* In bytes; for rows, caches and tiles, in 32-bit values for each row or element. */
    uint32_t offset;
} trp_area_slot;

/* A stream, row value, cache or tile that a pass touches. */
typedef struct trp_area_use {
    uint16_t place;
    uint8_t width, storage;
    bool read, written;
} trp_area_use;

typedef struct trp_pass {
    const trp_area_step *steps; /* NULL if there are none. */
    const trp_area_use *uses;
    const trp_area_step *reductions;
    int16_t use_count, reduction_count;
    int32_t cost; /* Its part of the program's. */
} trp_pass;

/* One block of memory. */
typedef struct trp_area_program {
    trp_cpu_kernel kernel;
    const trp_pass *passes;
    const trp_area_step *steps, *last_step; /* Of all passes. */
    const trp_area_slot *slots;             /* By place. */
    const trp_area_stream *streams;
    const char *constants;
    int32_t pass_count, place_count, stream_count;
    /* The streams' places are followed by those of row values, caches and tiles, and then by those
     * that never move. */
    int32_t first_fixed_place;
    int32_t first_constant_place, end_constant_place;
    int32_t column_axis; /* Of an epilogue. */
    int32_t cost;        /* Roughly, cycles for each block. */
    int64_t max_row_length;
    uint64_t read_streams, written_streams; /* A bit for each. */
    uint8_t result_size;                    /* Of an epilogue's sums. */
    bool by_rows;
    uint8_t tiny_vectors; /* Up to so many are best run one at a time. */
    bool copies;          /* Only stream 0 to stream 1, converting at most one of them. */
    /* A worker's memory starts with its frame, uniforms and temporaries, and ends at `edge_offset`
     * with a block for each use of one pass. */
    uint32_t edge_offset, worker_size;
    uint32_t row_words, cache_words, tile_words;
    uint32_t binding_size;
} trp_area_program;

trp_status trp_area_compile(const trp_cpu_device *device, const trp_launch *launch,
                            trp_area_program **out, trp_error *error);
