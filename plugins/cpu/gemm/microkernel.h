/* A microkernel multiplies rows of A by one panel of B, for some formats and processor features.
 * The planner, the driver and the packer know it only by its row in kernels/table.c. */
#pragma once

#include "gemm/routines.h"

#define TRP_DTYPE_BIT(dtype) (1U << (dtype))
/* Packed rows, and their sums, have room up to a multiple of this, which a kernel may compute. */
#define TRP_ROW_PADDING 8

typedef struct trp_packing trp_packing;

/* A block of rows of A, to be copied into the form that a microkernel reads. */
typedef struct trp_row_block {
    const struct trp_dense_binding *binding;
    const void *input; /* At the group's first channel. */
    trp_range range;
    int32_t zero_point; /* Of 8-bit inputs. */
    void *packed;
} trp_row_block;

/* `source` is the first of the panel's `columns`. */
typedef void trp_pack_panel_fn(const trp_packing *packing, const void *source, int64_t columns,
                               void *panel);
typedef void trp_pack_rows_fn(const trp_row_block *rows);

/* The sizes of plain weights for which scaling them and each row pays, and is right. */
typedef struct trp_scaling_range {
    int least_columns, least_depth, least_weights;
    int most_depth; /* 0 if the microkernel does not scale. */
} trp_scaling_range;

typedef struct trp_microkernel {
    const char *method; /* For `troupe inspect`; NULL to go by the operation alone. */

    /* Which launches it suits. */
    uint32_t inputs, weights; /* Sets of TRP_DTYPE_BIT. */
    trp_dtype sums;
    uint32_t features;       /* That the processor must have. */
    trp_precision precision; /* That a launch must allow. */
    trp_scaling_range scaling;
    int pixels_beating_winograd; /* It is faster on maps of up to this many. */
    bool is_depthwise; /* For a conv with one filter to a channel: each column has its own input. */
    int code_bits;     /* The widths of encoded weights that it takes, ORed; 0 for plain weights. */
    bool takes_levels;

    /* Its packed weights. A panel has up to `panel_vectors` vectors of `lanes` columns. One
     * multiply-add takes a unit of `unit_depth` steps of k in each lane. A column of plain weights
     * takes `header_bytes`, and `unit_bytes` for each unit. */
    int lanes, panel_vectors;
    int unit_depth, unit_bytes, header_bytes;
    bool marks_units;              /* The panel ends with a bit for each unit, in words of 64. */
    bool widens;                   /* Weights of f16 or bf16 may stay so. */
    int format;                    /* Equal for the microkernels that can share packed weights. */
    trp_pack_panel_fn *pack_panel; /* For plain weights. */
    /* For encoded ones. `source` is all of them, and the panel starts at column `first`. */
    void (*pack_codes)(const trp_packing *packing, const void *source, int64_t first, void *panel);
    /* Writes the numbers that one of a panel's columns of codes stands for. */
    void (*unpack_column)(const trp_packing *packing, const void *panel, int64_t column, float *to,
                          int64_t stride);

    /* Its packed rows of A. `pack_rows` is NULL if A is read where it lies. If not, the weights are
     * constant, and one call of `multiply` takes the whole depth. A row takes `row_header_bytes`,
     * `row_unit_bytes` for each unit, and `row_span_bytes` for each span (see trp_packing_span). */
    trp_pack_rows_fn *pack_rows;
    int row_unit_bytes, row_header_bytes, row_span_bytes;
    int longest_span;     /* 0 if a span may be a whole block. */
    int row_multiple;     /* Blocks of a multiple of this many rows waste nothing. */
    bool blocks_depth;    /* It takes k a block at a time, so the rows need not all be near. */
    bool gathers_windows; /* It pads a conv's input itself. */
    bool packs_pixels;    /* It can do as trp_gemm's `pixel_step` says. */

    bool stores_bytes; /* It can do a requantiser that is all bytes. */
    bool scales_sums;  /* It can turn its integer sums into reals, and give those a trp_finish. */
    trp_multiply_fn *multiply;
    /* Optional loops for products too thin for a tile. `multiply_dots` has k along the lanes: each
     * column of B is then contiguous, and `b_stride` from the next. `multiply_sweeping` is for a
     * row or two of A: it reads a wide panel of B a row at a time, in one segment. */
    trp_multiply_fn *multiply_dots, *multiply_sweeping;
} trp_microkernel;

/* The device's first row that suits a matmul or conv. Only weights that are packed at load may be
 * scaled, or have a precision that is not full. */
const trp_microkernel *trp_microkernel_for(const trp_cpu_device *device, const trp_launch *launch,
                                           bool may_scale);
/* One whose `unpack_column` reads an encoded operand, packed as any matmul would pack it. */
const trp_microkernel *trp_microkernel_to_unpack(const trp_cpu_device *device,
                                                 const trp_operand *encoded);
/* Whether there is one on every processor. */
bool trp_microkernel_exists(const trp_launch *launch);
