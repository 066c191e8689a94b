/* The inner loops, which alone are compiled for each instruction set. They see plain descriptions
 * of small pieces of work. Strides and offsets are in elements. */
#pragma once

#include "conv/geometry.h"
#include "epilogue/requantize.h"
#include "tuning.h"

/* The most that `multiply_sweeping` takes at once. */
enum {
    TRP_SWEEP_ROWS = 2,
    TRP_SWEEP_COLUMNS = 1024
};

/* The epilogue that is done in registers:
 * target = clamp((sum + bias) * scale + residual), where rows are found by their offsets. */
typedef struct trp_finish {
    const float *bias, *residual; /* Either may be NULL. */
    float *target;
    const int64_t *residual_rows, *target_rows;
    float scale, low, high;
    bool scales, raises, lowers;
} trp_finish;

typedef struct trp_affine {
    float slope, shift;
} trp_affine;

typedef enum trp_gate_kind {
    TRP_GATE_NONE,
    TRP_GATE_SIGMOID,
    TRP_GATE_TANH,
    TRP_GATE_ERF,   /* 1 + erf */
    TRP_GATE_CLAMP, /* Between low and high. */
    TRP_GATE_STEP,  /* low if negative, else high */
    TRP_GATE_KINDS
} trp_gate_kind;

/* An activation: x becomes factor(x) * gate(argument(x)) + shift, between a floor and a ceiling.
 * A factor with no slope is a constant, even where x is infinite. */
typedef struct trp_activation {
    trp_gate_kind kind;
    trp_affine factor, argument;
    float shift, low, high;
    float floor, ceiling;
} trp_activation;

/* A segment of a dot product over which the elements of A are adjacent. */
typedef struct trp_segment {
    int64_t a_offset, b_row;
    int64_t length; /* At least 1. */
} trp_segment;

/* Any number of rows of A, times one panel of B. */
typedef struct trp_strip {
    const void *a;
    const int64_t *a_rows;
    int64_t rows;
    const trp_segment *segments;
    int64_t segment_count;
    const struct trp_row_block *packed_a; /* In place of `a` and the segments, if A is packed. */

    const void *b; /* Its rows are readable in whole vectors. */
    int64_t b_stride, columns;
    trp_dtype b_dtype; /* The accumulator's; for a single row, f16 and bf16 too. */

    void *sums; /* Likewise. */
    int64_t sums_stride;
    bool resumes;                       /* Its total is added to `sums`. */
    const trp_finish *finish;           /* If NULL, the result goes to `sums`. */
    const trp_byte_finish *byte_finish; /* For integer sums, before it or in its place. */
    int64_t first_column;               /* In the finish's operands. */

    /* Fetched into cache meanwhile: for each row of B that a tile passes, the line here and the one
     * `upcoming_gap` bytes further, and then on by `upcoming_step` bytes. */
    const void *upcoming;
    int64_t upcoming_gap, upcoming_step;
} trp_strip;

typedef void trp_multiply_fn(const trp_strip *strip);

/* A matrix in any layout, perhaps unaligned. */
typedef struct trp_matrix_view {
    const void *elements;
    trp_dtype dtype;
    int64_t rows, columns;
    int64_t row_stride, column_stride;
} trp_matrix_view;

typedef enum trp_window_op {
    TRP_WINDOW_WEIGH,
    TRP_WINDOW_WEIGH_GROUPS, /* An output mixes the channels of a group, which divides a vector. */
    TRP_WINDOW_WEIGH_FANNED, /* Likewise for any other group that fits a vector. */
    TRP_WINDOW_WEIGH_ALL,    /* Every output mixes all of a few channels, which may be planes. */
    TRP_WINDOW_MAX,
    TRP_WINDOW_ADD
} trp_window_op;

/* The error of n terms added in turn can reach n / 2^24 of their sum. So each block of terms is
 * summed from zero, and after at most so many blocks their sum moves to a double. That bounds the
 * error at 1.91e-5 for any depth. */
#define TRP_SUM_TERMS 256
#define TRP_SUM_BLOCKS 64

/* The input under one line of outputs. */
typedef struct trp_slide_line {
    /* Both start at the first tap that is inside the input in depth and height. */
    const float *input;
    const float *weights; /* In panels one vector wide. */
    int64_t depth_taps, height_taps;
    /* What a later line will be the first to read. It is fetched meanwhile, in step with this. */
    const char *upcoming;
} trp_slide_line;

/* The same adjacent outputs of a few lines of a sliding conv or a pool, in every channel. */
typedef struct trp_slide {
    trp_window_op op;
    const trp_cpu_geometry *geometry;
    trp_slide_line lines[TRP_SLIDING_LINES];
    int64_t line_count; /* 1 for a separable or planar pool. */
    int32_t group_channels;
    int32_t fan_columns;      /* How many lanes of each panel a fanned conv uses. */
    int64_t columns;          /* Channels of the output. */
    trp_range outputs;        /* Along the width. */
    const trp_finish *finish; /* Its rows are the outputs of one line after another. */
    const trp_cpu_device *device;
    int64_t upcoming_lines; /* Of input, for each line of outputs; 0 to fetch nothing. */
    /* Of a separable pool that averages: one for each output, so far apart. Else NULL. */
    const float *divisors;
    int64_t divisor_step;
} trp_slide;

#define TRP_POOL_BLOCK 4 /* Vectors that a separable pool combines at once. */
#define TRP_PLANES_AT_ONCE 4

/* A whole line of a pool's output, in a few channels that are planes of their own. */
typedef struct trp_planar {
    int64_t channels;
    float *lines; /* TRP_PLANES_AT_ONCE, whose padding already holds the pool's identity. */
    float *target;
    int64_t line_step, target_step;
} trp_planar;

enum {
    TRP_WINOGRAD_OUTPUTS = 4, /* Along a tile's side. */
    TRP_WINOGRAD_INPUTS = 6,
    TRP_WINOGRAD_POINTS = TRP_WINOGRAD_INPUTS * TRP_WINOGRAD_INPUTS,
    TRP_WINOGRAD_VECTORS = 2, /* In a panel. With more, a chunk would not stay in cache. */
    TRP_WINOGRAD_CHUNK = 16,  /* Channels whose weights are transformed at a time. */
    TRP_WINOGRAD_SCALES = 48, /* Room for one at each point, in whole cache lines. */
};

/* Sums of bytes must be smaller than this: see conv/kernels/winograd_int8.c. */
#define TRP_WINOGRAD_EXACT_SUMS (1 << 25)

/* Of a tile whose points are rounded to 16 bits. */
static inline int64_t trp_winograd_rounded_bytes(int64_t channels, int64_t lanes)
{
    return 4 * TRP_WINOGRAD_SCALES + 2 * TRP_WINOGRAD_POINTS * trp_cpu_round_up(channels, lanes);
}

/* The error of an output, over the length of its tile times that of its weights, when `depth`
 * products are summed in blocks. It is fitted to the worst inputs that a search finds, whose
 * channels are all alike so that their errors add up: see tests/accuracy/test_products.py. */
static inline float trp_winograd_error(int64_t depth, int64_t block_depth)
{
    return 9e-8F * ((float)block_depth + 0.5F * (float)depth / (float)block_depth);
}

/* One vector of packed filters. */
typedef struct trp_filters {
    const float *weights;
    int64_t channels, taps;
    int64_t channel_stride, tap_stride;
    bool marks_zeros;
} trp_filters;

/* What the guard must know of the weights. */
typedef struct trp_marks {
    const uint32_t *channels;
    int64_t most_zeros; /* Of any filter, if a zero does not mark its channel. */
} trp_marks;

/* Runs of memory that a loop fetches into cache, `step` lines at a time. */
typedef struct trp_fetch_list {
    struct {
        uintptr_t first, end;
    } runs[32];
    int64_t count, next, step;
} trp_fetch_list;

/* A block of Winograd tiles, and one panel of the weights. */
typedef struct trp_winograd_block {
    const trp_cpu_geometry *geometry;
    int64_t tiles;
    bool is_only_block;     /* Which, unlike the number of tiles, does not depend on the workers. */
    bool has_spare_outputs; /* They are two by two, and have a row and a column of outputs to spare.
                             */
    float *inputs; /* [chunk][point][tile][channel in the chunk]; unset for a direct tile. */
    trp_marks marks;
    bool *is_direct;      /* For each tile: whether the guard refused it. */
    const float *padding; /* A pixel of zeros; NULL for bytes. */

    const float *panel; /* [vector of columns][channel][tap][lane] */
    int64_t columns, first_column;
    float *weights; /* Room for a chunk of them, at one row of points. */
    float *sums;    /* [point][tile][column] */

    trp_fetch_list *upcoming; /* A step for each point of a chunk. */

    /* If not NULL, products are in 16 bits, and the sums are [tile][point][column]. The rest is as
     * conv/kernels/winograd_int16.c says. */
    const void *rounded_panel;
    uint32_t features;
    trp_dtype dtype; /* Of the input: f32, or bytes. */
    int32_t zero_point;
} trp_winograd_block;

typedef struct trp_winograd_tile {
    const void *image;
    int64_t index; /* In the block. */
    int64_t y, x;  /* Of its first output. */
    int64_t pixel; /* That output's number, among those of all images. */
} trp_winograd_tile;

/* One tile of Winograd's method along the width, under every line of the window. */
typedef struct trp_line_tile {
    const float *const *lines; /* At position 0 of the width; NULL for padding. */
    const float *padding;      /* A pixel of zeros. */
    int64_t line_count, channels;
    int64_t offset, step;  /* To the tile's first pixel in a line, and from pixel to pixel. */
    uint32_t inside;       /* Bit i is clear if pixel i is padding. */
    int64_t taps, outputs; /* The outputs that exist. */
    trp_marks marks;
    float error;
    float *points; /* [point][line][channel], stored in whole vectors. */
    int64_t point_stride;
} trp_line_tile;

typedef struct trp_line_output {
    const float *sums; /* [point][tile][column] */
    int64_t point_stride, tiles, outputs;
    const int64_t *pixels; /* How many of each tile's outputs exist. These are the finish's rows. */
    const bool *is_direct; /* These tiles are left out. */
    int64_t first_column, columns;
} trp_line_output;

typedef struct trp_line_routines {
    /* Returns false, and stores the pixels as they are, if the guard refuses the tile. */
    bool (*transform_input)(const trp_line_tile *tile);
    /* Of `count` elements of each tap. */
    void (*transform_weights)(int point, int taps, const float *weights, int64_t tap_stride,
                              int64_t count, float *to);
    void (*transform_output)(const trp_line_output *output, const trp_finish *finish);
} trp_line_routines;

typedef struct trp_dense_run trp_dense_run;
struct trp_packing;

typedef struct trp_dense_routines {
    int lanes, panel_vectors;
    bool has_fast_int16;
    /* Writes dense rows, widening f16 and bf16. */
    void (*copy)(const trp_matrix_view *block, void *target, int64_t target_stride);
    /* Works in place. `rows` are the offsets of `count` rows. */
    void (*activate)(const trp_activation *gate, float *results, const int64_t *rows, int64_t count,
                     int64_t columns);
    void (*requantize)(const trp_requantizer *how, const trp_buffer *buffers,
                       const trp_cpu_tile *tile);
    void (*slide)(const trp_slide *slide);
    /* The stride along the width is 1 or 2. */
    void (*pool_planar)(const trp_slide *slide, const trp_planar *planar);
    /* `line` has room for the inputs of `most_outputs` and a block of outputs, and a vector more.
     */
    void (*pool_separably)(const trp_slide *slide, float *line, int64_t most_outputs);
    void (*pool_int8_line)(const trp_dense_run *run, int64_t line);
    /* Sets marks, and clears none. Several threads may do so at once. */
    void (*mark_channels)(const trp_filters *filters, uint32_t *marks);
    void (*winograd_input)(const trp_winograd_block *block, const trp_winograd_tile *tile);
    void (*winograd_multiply)(const trp_winograd_block *block);
    void (*winograd_round_filters)(const float *filters, int64_t channels, int64_t vectors,
                                   void *to);
    void (*winograd_multiply_rounded)(const trp_winograd_block *block);
    /* The finish's rows are the tile's outputs, TRP_WINOGRAD_OUTPUTS to a line. */
    void (*winograd_output)(const trp_winograd_block *block, const trp_winograd_tile *tile,
                            const trp_finish *finish);
    /* Their counterparts for bytes. */
    void (*winograd_widen_filters)(const struct trp_packing *packing, const int8_t *filters,
                                   int64_t columns, int64_t vectors, void *to);
    void (*winograd_input_bytes)(const trp_winograd_block *block, const trp_winograd_tile *tile);
    void (*winograd_output_sums)(const trp_winograd_block *block, const trp_winograd_tile *tile,
                                 const trp_finish *finish);
    const trp_line_routines *line;
} trp_dense_routines;

/* For f64, i32 and i64, with no finish. */
void trp_multiply_scalar(const trp_strip *strip);
/* As `copy`, an element at a time. */
void trp_copy_scalar(const trp_matrix_view *block, void *target, int64_t target_stride);

static inline trp_dtype trp_accumulator_of(trp_dtype dtype)
{
    return dtype == TRP_F16 || dtype == TRP_BF16 ? TRP_F32 : dtype;
}

static inline int64_t trp_accumulator_size(trp_dtype dtype)
{
    return trp_cpu_dtype_size(trp_accumulator_of(dtype));
}
