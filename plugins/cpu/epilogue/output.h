/* Where sums go: through an epilogue simple enough to do in registers, through a requantiser, or to
 * the area machine. */
#pragma once

#include "gemm/routines.h"

#define TRP_NO_OPERAND (-1)

/* The launch's results as a matrix: columns along one axis, rows over all of the others. */
typedef struct trp_output {
    trp_requantizer requantizer;
    bool in_registers; /* If not, the rest is unused. */
    bool scales_sums;  /* Integer sums could be, once scaled as `requantizer` says. */
    int32_t bias, residual, target;
    trp_axes residual_rows, target_rows;
    trp_finish finish;         /* Less its pointers. */
    trp_activation activation; /* Applied to what the finish has just stored. */
} trp_output;

/* The finish of a launch; its row offsets are still to be found, into the two arrays. */
trp_finish trp_output_finish(const trp_output *output, const trp_buffer *buffers,
                             int64_t *target_rows, int64_t *residual_rows);
void trp_output_find_rows(const trp_output *output, trp_range rows, int64_t *target_rows,
                          int64_t *residual_rows);
