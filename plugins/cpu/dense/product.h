/* Between the planning of a product and its running. */
#pragma once

#include "dense.h"

#define TRP_MAX_BLOCK_ROWS (24 * TRP_TILE_ROWS)
#define TRP_MAX_STRETCHES 64 /* In one block of a dot product. */

void trp_product_run_task(const trp_dense_run *run, int64_t task, char *scratch);
/* For a product of one batch. */
void trp_product_run_rows(const trp_dense_run *run, trp_range rows, char *scratch);

static inline int64_t trp_product_depth(const trp_product *product)
{
    return trp_axes_count(&product->a_stretches) * product->stretch_length;
}
