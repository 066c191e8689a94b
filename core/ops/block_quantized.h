/* Products and lookups whose weights come from a DequantizeLinear in blocks. */
#pragma once

#include "ops/node_args.h"

/* Whether the node is such a DequantizeLinear, of a matrix that can stay encoded. */
bool trp_dequantizes_blocks(const trp_node_args *args);
/* For a MatMul, Gemm or Gather of its result, the row that takes the codes themselves as input
 * `*out_index`; else NULL. It does not read args->in. */
const trp_op_def *trp_blockwise_form(const trp_node_args *args, size_t *out_index);
