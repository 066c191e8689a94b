/* What matmul, conv and pool share. Binding picks a method and cuts the work into tasks. A launch
 * copies its input and packs its weights if it must, then runs the tasks. */
#pragma once

#include "area/epilogue.h"
#include "epilogue/match.h"
#include "gemm/pack.h"

typedef enum trp_conv_method {
    TRP_CONV_DIRECT,
    TRP_CONV_DEPTHWISE,
    TRP_CONV_FANNED,
    TRP_CONV_GROUPED,
    TRP_CONV_BROADCAST,
    TRP_CONV_WINOGRAD
} trp_conv_method;

static inline bool trp_conv_slides(trp_conv_method method)
{
    return method != TRP_CONV_DIRECT && method != TRP_CONV_WINOGRAD;
}

typedef struct trp_dense_kernel {
    trp_cpu_kernel base;
    struct trp_area_program *epilogue;  /* NULL if the launch has none. */
    const void *packed;                 /* The weights, if they are constant. */
    const trp_microkernel *microkernel; /* That they are packed for. */
    trp_conv_method method;             /* Of a conv whose weights are packed. */
    int64_t most_zeros;                 /* Likewise: see trp_packing. */
    const void *rounded; /* Winograd's weights in 16 bits, beside the packed ones; or NULL. */
    int siblings;        /* How many other launches share its parallel loop. */
    bool averages;       /* It is a pool, and the launch after it, which divides the sums. */
} trp_dense_kernel;

#define TRP_MAX_FETCHED_OPERANDS 4

/* An f32 operand of the epilogue, with adjacent columns, whose part a task asks for as it starts.
 */
typedef struct trp_fetched_operand {
    int32_t index;
    bool is_written;
    int64_t row_stride;
} trp_fetched_operand;

/* Results [batch][row][group][column] = A[batch][row][group][k] * B[batch][group][k][column]. */
typedef struct trp_gemm {
    int64_t batches, rows;
    trp_axes a_rows; /* Over batches, then rows. */
    int64_t a_group_stride;
    trp_dtype a_dtype;
    bool gathers_windows; /* The microkernel finds the rows by the geometry, not by `a_rows`. */
    /* The input is long lines, one to a batch, and only blocks that meet their padding are copied.
     */
    bool pads_blocks;
    /* A dot product is made of segments of one length. These give their starts in A and B. */
    trp_axes a_segments, b_segments;
    int64_t segment_length, first_b_row;
    /* For windows that overlap: each pixel under a block is then packed once, as if it were a row.
     * The step is 0 otherwise. The axes count in pixels. */
    int64_t pixel_step;
    trp_axes window_starts, window_taps;
    /* B is read as the launch gives it. If not, it is packed, and the same in each batch. */
    bool b_is_raw;
    trp_axes b_batches;

    /* The cut, made by trp_gemm_plan. */
    int64_t block_rows, block_columns, block_depth;
    int64_t row_blocks, column_blocks;
    bool columns_outermost;    /* Neighbouring tasks then share weights, and not rows of A. */
    bool weights_stay_cached;  /* All of them, from one block of rows to the next. */
    bool fetches_results;      /* They are finished in registers, and too many to be in cache. */
    bool takes_dots, sweeps;   /* Which inner loop it takes, if not the tile. */
    int64_t small_input_bytes; /* 0 unless all of A is a few lines. */
    bool stores_bytes;         /* The microkernel does the requantiser too. */
    int fetched_count;
    trp_fetched_operand fetched[TRP_MAX_FETCHED_OPERANDS];
    int64_t sums_columns; /* How many columns of sums the scratch has room for. */
    int64_t row_bytes;    /* Of a packed row of A. */
    /* Scratch holds a cache line, the sums, the totals if the product is very deep, then room for a
     * block of B, or for the packed rows of A. */
    int64_t sums_bytes, totals_bytes;
    int64_t padded_offset; /* To a padded copy of a block's input, after all of those. */
} trp_gemm;

#define TRP_SMALL_PRODUCT_ROWS 12

/* See small.c. */
typedef struct trp_small_product {
    trp_multiply_fn *multiply; /* NULL unless the launch is one. */
    trp_tiny_product tiny;     /* Its `b` is NULL unless the launch is one of these too. */
    trp_segment segment;
    int64_t rows, columns, b_stride;
    int64_t a_rows[TRP_SMALL_PRODUCT_ROWS];
} trp_small_product;

typedef struct trp_winograd {
    trp_dtype dtype; /* Of the input that the tasks read. */
    int64_t tiles, tiles_across, tiles_down;
    bool has_spare_outputs; /* See trp_winograd_block. */
    int64_t block_tiles, panel_columns, panels;
    int64_t inputs_bytes, weights_bytes, sums_bytes;
} trp_winograd;

typedef struct trp_winograd_line {
    int64_t outputs;      /* Of a tile. */
    int64_t lines, depth; /* Of the window, and of a point's product. */
    int64_t tiles, line_tiles, blocks;
    int64_t block_tiles, block_columns, block_depth;
    int64_t row_stride; /* Of the transformed inputs. */
} trp_winograd_line;

typedef struct trp_sliding {
    trp_window_op op;
    int64_t columns, task_pixels;
    /* A task goes down one strip of its lines after another, a piece of a few lines at a time. */
    int64_t strip_pixels, piece_pixels, piece_lines;
    int64_t upcoming_lines; /* See trp_slide. */
    /* Whether a separable pool divides as it stores: by the operand `divisors`, or else `divisor`.
     */
    bool divides;
    int32_t divisors;
    float divisor;
    trp_axes divisor_rows;
    int64_t separable_outputs, line_offset; /* Of a separable pool: see pool_separably. */
    /* These are for the pools that do not have channels along the lanes. */
    trp_dtype dtype;
    int64_t target_channel_step, line_step;
} trp_sliding;

typedef struct trp_dense_binding {
    trp_small_product small;
    trp_cpu_geometry geometry; /* Of the input that the tasks read. */
    trp_packing packing;
    trp_output output;
    bool stages, packs; /* Whether each launch first copies the input, and packs the weights. */

    void (*run_task)(const trp_dense_run *run, int64_t task, char *scratch);
    /* Any whole lines of the output, in every channel. Not every method can. */
    void (*run_pixels)(const trp_dense_run *run, trp_range pixels, char *scratch);
    int64_t tasks;
    int64_t shares;      /* Tiles of the parallel loop. Each is a run of neighbouring tasks. */
    bool clears_scratch; /* Whether each worker's first word of scratch must start as zero. */
    int64_t task_bytes;  /* Of scratch; the epilogue's follows. */
    int64_t worker_bytes;
    int64_t packed_offset; /* In the workspace, after the staged input. */
    union {
        trp_gemm product;
        trp_winograd winograd;
        trp_winograd_line line;
        trp_sliding sliding;
    };

    trp_staging staging;
    _Alignas(16) char epilogue[];
} trp_dense_binding;

/* One launch under way. */
struct trp_dense_run {
    const trp_dense_kernel *kernel;
    const trp_dense_binding *binding;
    const trp_dense_routines *routines;
    const trp_buffer *buffers;
    const void *input, *weights;
    bool input_is_cached; /* Whatever its size, since it is a band of a chain. */
};

extern const trp_cpu_family trp_matmul_family, trp_conv_family, trp_pool_family, trp_chain_family,
    trp_siblings_family, trp_encoded_lookup_family;

/* Describes the last two axes of b. `packed` says whether they will be packed, or read in place. */
trp_packing trp_matrix_packing(const trp_cpu_device *device, const trp_microkernel *microkernel,
                               const trp_operand *b, bool packed);
/* Returns the size of the workspace. */
size_t trp_matmul_bind(const trp_dense_kernel *kernel, const trp_launch *launch,
                       trp_dense_binding *binding);

/* Needs the weights' sizes only. Each method packs the weights in its own way. */
trp_conv_method trp_conv_method_of(const trp_cpu_device *device, const trp_launch *launch);

/* `packing` describes operand 1 if that is to be packed now, and is NULL if not. */
trp_status trp_dense_prepare(const trp_cpu_device *device, const trp_launch *launch,
                             int column_axis, trp_packing *packing, trp_prepared *out,
                             trp_error *error);
void trp_dense_release(void *opaque);
/* Starts a binding. Returns false, and leaves it with no tasks, if there are no results. */
bool trp_dense_bind_begin(trp_dense_binding *binding, const int64_t *result_dims, int rank);
/* Once a method has planned its tasks, lays out the workspace and returns its size. */
size_t trp_dense_bind_end(const trp_dense_kernel *kernel, const trp_launch *launch,
                          trp_dense_binding *binding);
trp_dense_run trp_dense_run_of(const trp_call *call);
/* Likewise, having done the part of a launch that comes before the tasks. */
trp_dense_run trp_dense_start(const trp_call *call);
/* A tile of a parallel loop over the binding's shares; the context is the run. */
void trp_dense_run_share(void *context, size_t share, size_t worker);
trp_status trp_dense_launch(const trp_call *call);
/* Does an epilogue that is not done in registers. `scratch` is the task's. */
void trp_dense_apply_epilogue(const trp_dense_run *run, const trp_cpu_tile *tile, char *scratch);

/* The methods. Each expects the binding's geometry, packing and output, and plans its tasks. */
void trp_gemm_plan(const trp_dense_kernel *kernel, trp_dense_binding *binding);
void trp_winograd_plan(const trp_dense_kernel *kernel, trp_dtype dtype, trp_dense_binding *binding);
void trp_winograd_line_plan(const trp_cpu_device *device, trp_dense_binding *binding);
void trp_sliding_plan(const trp_cpu_device *device, trp_dense_binding *binding, trp_window_op op);

/* Finds the input under some lines of outputs, which are counted over all images. */
void trp_sliding_locate(const trp_dense_run *run, trp_range lines, trp_slide *slide);

/* Whether Winograd's method applies, and costs less than the direct one. */
bool trp_winograd_pays(const trp_cpu_device *device, const trp_window *window, int64_t channels,
                       int64_t columns);
/* Sets the kernel's `rounded`, if that is accurate enough and pays. The launch is a conv of bytes,
 * or one whose method is Winograd's. */
trp_status trp_winograd_prepare(const trp_launch *launch, const trp_packing *packing,
                                trp_dense_kernel *kernel, trp_error *error);
/* Along the width alone, for a conv that is packed for the direct method: whether the window
 * allows it, whether the weights do too, and then whether it costs less at these sizes. */
bool trp_winograd_line_takes(const trp_window *window);
bool trp_winograd_line_suits(const trp_window *window, const trp_packing *packing);
bool trp_winograd_line_pays(const trp_dense_binding *binding);

/* Operand 2 of a product of 8-bit inputs; else 0. */
static inline int32_t trp_dense_zero_point(const trp_dense_run *run, trp_dtype dtype)
{
    if (trp_cpu_dtype_size(dtype) != 1)
        return 0;
    const void *zero = trp_cpu_address(run->buffers[2]);
    return dtype == TRP_I8 ? *(const int8_t *)zero : *(const uint8_t *)zero;
}

static inline bool trp_dense_must_stop(const trp_dense_run *run, int64_t cycles)
{
    return trp_cpu_must_stop(run->kernel->base.device, cycles);
}

/* Completes some of the rows and columns that a finish has stored. */
static inline void trp_dense_activate(const trp_dense_run *run, const trp_finish *finish,
                                      trp_range rows, trp_range columns)
{
    const trp_activation *gate = &run->binding->output.activation;
    if (gate->kind != TRP_GATE_NONE)
        run->routines->activate(gate, finish->target + columns.first,
                                finish->target_rows + rows.first, rows.count, columns.count);
}

static inline const trp_microkernel *trp_dense_microkernel(const trp_dense_kernel *kernel,
                                                           const trp_launch *launch)
{
    return kernel->packed ? kernel->microkernel
                          : trp_microkernel_for(kernel->base.device, launch, false);
}

/* In prepare: whether the dims and strides of the axes from `first` on are all known. */
static inline bool trp_operand_is_known(const trp_operand *operand, int first)
{
    for (int axis = first; axis < operand->rank; axis++)
        if (operand->dims[axis] == TRP_UNKNOWN || operand->strides[axis] == TRP_UNKNOWN)
            return false;
    return true;
}
