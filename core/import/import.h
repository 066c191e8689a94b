/* Making the source that a model is loaded from. */
#pragma once

#include "graph/source.h"

#include <troupe/builder.h>

/* Reads a model, ONNX or JSON by its content, into an empty source. After a failure too, the caller
 * releases the source's two regions. Messages do not name the path: the caller adds it. */
TRP_MUST_USE trp_status trp_import_file(trp_source *source, const char *path, trp_error *error);
/* `data_dir` may be NULL. Large literals borrow from `bytes`. */
TRP_MUST_USE trp_status trp_import_memory(trp_source *source, const void *bytes, size_t size,
                                          const char *data_dir, trp_error *error);

/* Checks and links what was built. Accepts NULL, which is a failure to create it. */
TRP_MUST_USE trp_status trp_close_builder(trp_builder *builder, trp_runtime **out_runtime,
                                          trp_error *error);
/* After that. The source borrows from the builder until it has been loaded. */
void trp_take_built_source(trp_builder *builder, trp_source *source);

/* Leaves the named outputs, in that order, and the nodes that they need. Raises in the source's
 * region. */
void trp_keep_outputs(trp_source *source, const char *const *names, size_t count);
