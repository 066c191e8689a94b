/* Matmul and conv of bytes by constant i8 weights, summed exactly in i32.
 *
 * Both are seen as a matrix of results, with a column for each output channel. Sums start from
 * minus the zero point times their column's weights, and padding reads as the zero point, so the
 * inner loops see only bytes. */
#pragma once

#include "conv/geometry.h"
#include "epilogue/requantize.h"
#include "vector.h"

enum {
    TRP_QUAD = 4, /* Steps of k that one lane takes at once. */
    TRP_BYTE_PANEL_VECTORS = TRP_VECTOR_REGISTERS == 32 ? 4 : 2,
    TRP_BYTE_PANEL = TRP_BYTE_PANEL_VECTORS * TRP_LANES,
    /* Kernels may compute, and a task has room for, rows up to a multiple of this. */
    TRP_BYTE_ROW_UNIT = 8,
};

typedef struct trp_byte_kernel {
    trp_cpu_kernel base;
    trp_cpu_epilogue *epilogue;
    const int32_t *weights;
    int64_t groups, columns; /* Columns of each group. A depthwise conv counts as one group. */
    int64_t taps, channels;  /* Their product is the depth, with the channels innermost. */
    int64_t quads;
    bool is_signed, is_depthwise, has_dot_product;
} trp_byte_kernel;

typedef struct trp_byte_binding {
    bool has_window; /* If not, each row of the input is at one of `row_offsets`. */
    trp_cpu_geometry geometry;
    trp_axes row_offsets;
    int64_t step; /* From one channel to the next. */
    int64_t rows, task_rows, row_blocks;
    int64_t task_columns, column_blocks, sums_stride;
    size_t sums_bytes, staged_bytes, worker_bytes;
    trp_requantizer requantizer;
    _Alignas(16) char epilogue[];
} trp_byte_binding;

/* One task: some rows, and a tile of their sums that moves along the columns. */
typedef struct trp_byte_task {
    const trp_byte_kernel *kernel;
    const trp_byte_binding *sizes;
    const uint8_t *input;
    int32_t zero_point;
    int64_t group;
    trp_cpu_tile tile;
    int32_t *sums;
    void *staged;
} trp_byte_task;

/* Copies each row's inputs to `staged`, end to end, as u8 in whole quads. */
void TRP_ISA(stage_bytes)(const trp_byte_task *task);

/* Each of these two has a form of weights, a way to prepare a task's rows, and a product. */
size_t TRP_ISA(byte_panels_size)(const trp_byte_kernel *kernel);
void TRP_ISA(pack_byte_panels)(const trp_byte_kernel *kernel, const int8_t *elements,
                               const trp_axes *columns, const trp_axes *depth, int32_t *packed);
void TRP_ISA(begin_byte_panels)(const trp_byte_task *task);
void TRP_ISA(multiply_byte_panels)(const trp_byte_task *task);

size_t TRP_ISA(byte_taps_size)(const trp_byte_kernel *kernel);
void TRP_ISA(pack_byte_taps)(const trp_byte_kernel *kernel, const int8_t *elements,
                             const trp_axes *columns, const trp_axes *depth, int32_t *packed);
void TRP_ISA(begin_byte_taps)(const trp_byte_task *task);
void TRP_ISA(multiply_byte_taps)(const trp_byte_task *task);

/* In assembly, because no file is compiled for an extension that only some processors have. */
#if defined __AVX512F__
#define TRP_DOT_PRODUCT(name, sums, a, b) __asm__(name " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#elif defined __AVX2__
#define TRP_DOT_PRODUCT(name, sums, a, b) \
    __asm__("%{vex%} " name " %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b))
#else
#define TRP_DOT_PRODUCT(name, sums, a, b) ((void)(a), (void)(b))
#endif

/* In each lane, the sum of the two products of a's and b's signed halves. */
TRP_INLINE vu trp_multiply_halves(vi a, vi b)
{
#ifdef TRP_X86
    typedef __typeof__(TRP_X86(set1_epi16)(0)) native;
    return (vu)TRP_X86(madd_epi16)((native)a, (native)b);
#else
    return (vu)(((vi)((vu)a << 16) >> 16) * ((vi)((vu)b << 16) >> 16)) +
           (vu)((a >> 16) * (b >> 16));
#endif
}

/* Those of a task's rows, from `row` on, that are output positions on one line of an image. */
typedef struct trp_byte_line {
    const uint8_t *image;
    int64_t at[TRP_MAX_WINDOW_RANK], count;
} trp_byte_line;

static inline trp_byte_line trp_byte_line_at(const trp_byte_task *task, int64_t row)
{
    const trp_cpu_geometry *geometry = &task->sizes->geometry;
    trp_byte_line line;
    int64_t rest = task->tile.first_row + row;
    for (int axis = TRP_MAX_WINDOW_RANK; axis-- > 0; rest /= geometry->axes[axis].outputs)
        line.at[axis] = rest % geometry->axes[axis].outputs;
    line.image = trp_offset_by(task->input, trp_axes_offset(&geometry->images, rest));
    line.count =
        TRP_MIN(task->tile.rows - row, geometry->axes[TRP_WIDTH].outputs - line.at[TRP_WIDTH]);
    return line;
}

static inline int64_t trp_input_position(const trp_window_axis *axis, int64_t output, int64_t tap)
{
    return output * axis->stride + tap * axis->dilation - axis->pad;
}

static inline bool trp_is_input(const trp_window_axis *axis, int64_t position)
{
    return (uint64_t)position < (uint64_t)axis->inputs;
}

/* The line of the input that these taps read; NULL if it is padding. */
static inline const uint8_t *trp_byte_line_source(const trp_cpu_geometry *geometry,
                                                  const trp_byte_line *line, int64_t depth_tap,
                                                  int64_t height_tap)
{
    const trp_window_axis *depth = &geometry->axes[TRP_DEPTH],
                          *height = &geometry->axes[TRP_HEIGHT];
    int64_t d = trp_input_position(depth, line->at[TRP_DEPTH], depth_tap);
    int64_t h = trp_input_position(height, line->at[TRP_HEIGHT], height_tap);
    if (!trp_is_input(depth, d) || !trp_is_input(height, h))
        return NULL;
    return trp_offset_by(line->image, d * depth->step + h * height->step);
}
