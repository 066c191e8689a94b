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

typedef struct trp_microkernel {
    const char *method;       /* For `troupe inspect`; NULL to go by the operation alone. */
    uint32_t inputs, weights; /* Sets of TRP_DTYPE_BIT. */
    trp_dtype sums;
    uint32_t features;
    trp_precision precision; /* That a launch must allow. */
    int most_depth;          /* Of one that is not full. */
    bool is_depthwise; /* For a conv with one filter to a channel: each column has its own input. */
    int lanes, panel_vectors;

    /* A lane takes `unit_depth` steps of k at once. A packed column has a header, and so many bytes
     * for each unit. Rows whose packed weights differ have different formats. */
    int format, unit_depth, unit_bytes, header_bytes;
    /* `source` is the first of the panel's `columns`. */
    void (*pack_panel)(const trp_packing *packing, const void *source, int64_t columns,
                       void *panel);

    /* NULL if A is read where it lies. If not, the weights are constant, and one call of `multiply`
     * takes the whole depth. */
    void (*pack_rows)(const trp_row_block *rows);
    int row_unit_bytes, row_header_bytes; /* Of a packed row, as for a column. */
    int row_multiple;                     /* Blocks of a multiple of this many waste nothing. */
    bool gathers_windows;                 /* It pads a conv's input itself. */

    trp_multiply_fn *multiply;
    /* Both may be NULL. For the first, B's columns are adjacent, and `b_stride` apart. The second
     * takes one segment and a wide panel, whose rows it reads in turn. */
    trp_multiply_fn *multiply_dots, *multiply_sweeping;
} trp_microkernel;

/* The device's first row that suits a matmul or conv. Only weights that are packed at
 * load may have a `precision` that is not full. */
const trp_microkernel *trp_microkernel_for(const trp_cpu_device *device, const trp_launch *launch,
                                           trp_precision precision);
/* Whether there is one on every processor. */
bool trp_microkernel_exists(const trp_launch *launch);
