/* Finding the weights that no variant of a plan can need in a second form. */
#pragma once

#include "graph/source.h"

/* Sets `is_plain_weight` of the initializers. The graphs must be in topological order. */
void trp_find_plain_weights(trp_source *source, trp_region *scratch);
