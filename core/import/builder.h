/* What loading a model needs of a builder. */
#pragma once

#include "graph/source.h"

#include <troupe/builder.h>

/* Checks and links what was built. Accepts NULL, which is a failure to create it. */
TRP_MUST_USE trp_status trp_close_builder(trp_builder *builder, trp_runtime **out_runtime,
                                          trp_error *error);
/* After that. The source borrows from the builder until it has been loaded. */
void trp_take_built_source(trp_builder *builder, trp_source *source);
