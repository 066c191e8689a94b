/* Recognises the patterns in an area that have an inner loop of their own. Whatever is not
 * recognised runs on the area machine. */
#pragma once

#include "epilogue/output.h"

/* Fills in how a matmul, conv or pool stores its sums. */
void trp_match_output(const trp_launch *launch, int column_axis, trp_output *out);
/* Returns the operand whose softmax along the last axis the launch stores, or TRP_NO_OPERAND. */
int trp_match_softmax(const trp_launch *launch, bool *out_zeroes_nan);

/* Whether all of an area after instruction `x` is an activation of that value, then one store. */
bool trp_match_activation(const trp_area *area, int x, trp_activation *out);
