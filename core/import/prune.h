/* Cutting a source down to some of its outputs. */
#pragma once

#include "graph/source.h"

/* Leaves the named outputs, in that order, and the nodes that they need. Raises in the source's
 * region. */
void trp_keep_outputs(trp_source *source, const char *const *names, size_t count);
