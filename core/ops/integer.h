/* Exact products of quantised tensors, for the operators that have them. */
#pragma once

#include "ops/window.h"

/* Bytes, and a zero point that broadcasts with them: NULL for 0. */
typedef struct trp_coded {
    trp_value bytes, zero_point;
} trp_coded;

/* Checks the types, and drops a zero point that is all zeros. */
trp_coded trp_code(const trp_node_args *args, trp_value bytes, trp_value zero_point);
trp_value trp_less_zero_point(trp_value x, trp_value zero_point, trp_dtype dtype);
/* From i8 to u8, 128 higher; or back. */
trp_value trp_flip_sign(trp_value x);
/* `steps` is a real value over its scale. */
trp_value trp_quantize(trp_value steps, trp_value zero_point, trp_dtype dtype);
/* The node's input `index`: a scale or zero point that is one number, one for each index along an
 * axis, or one for each block of indices; ready to broadcast with x. NULL if it is left out. */
trp_value trp_spread(const trp_node_args *args, size_t index, trp_value x, int64_t axis);

/* As trp_product and trp_convolve, in i32. The image's zero point has rank 0. */
trp_value trp_integer_product(const trp_node_args *args, trp_coded a, trp_coded b);
trp_value trp_integer_conv(const trp_node_args *args, trp_coded image, trp_coded weights);

/* Whether the node is a DequantizeLinear that may prove needless, and is best lowered when used. */
bool trp_may_stay_coded(const trp_node_args *args);
/* For a Conv, Gemm or MatMul of dequantised bytes, the row that takes the bytes themselves as its
 * first two inputs; else NULL. It does not read args->in. */
const trp_op_def *trp_coded_form(const trp_node_args *args);
/* The node's first input over `scale`, if such a product makes it and can take that into its own
 * scales; else NULL. */
trp_value trp_product_in_steps(const trp_node_args *args, trp_value scale);
/* A QuantizeLinear's result, if it only undoes a DequantizeLinear from before a MaxPool; else NULL.
 */
trp_value trp_pool_of_bytes(const trp_node_args *args, trp_value zero_point, trp_dtype dtype);
