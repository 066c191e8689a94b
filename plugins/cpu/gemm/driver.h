/* Between the planning of a product and its running. */
#pragma once

#include "gemm/dense.h"
#include "tuning.h"

#define TRP_MAX_SEGMENTS 64 /* In one block of a dot product. */

void trp_gemm_run_task(const trp_dense_run *run, int64_t task, char *scratch);
/* For a product of one batch. */
void trp_gemm_run_rows(const trp_dense_run *run, trp_range rows, char *scratch);

/* After trp_gemm_plan, for a matmul. It fills in `small` only if the product is one. */
void trp_small_product_plan(const trp_dense_kernel *kernel, trp_dense_binding *binding);
trp_status trp_small_product_launch(const trp_call *call);

static inline int64_t trp_gemm_depth(const trp_gemm *product)
{
    return trp_axes_count(&product->a_segments) * product->segment_length;
}

/* From a window's first pixel to its last. */
static inline int64_t trp_gemm_window_reach(const trp_gemm *product)
{
    return trp_axes_offset(&product->window_taps, trp_axes_count(&product->window_taps) - 1);
}
