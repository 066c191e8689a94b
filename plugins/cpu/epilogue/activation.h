/* Recognises the activations that multiply a value by a gate of itself: SiLU, GELU, hard swish and
 * leaky ReLU. It goes by algebra, so the spelling and any scaling on either side do not matter. */
#pragma once

#include "gemm/routines.h"

/* Whether all of an area after instruction `x` is a gate of that value, and then one store. */
bool trp_match_activation(const trp_area *area, int x, trp_activation *out);
