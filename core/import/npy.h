/* NumPy's .npy format. These raise in the region. */
#pragma once

#include "graph/source.h"
#include "import/file.h"

bool trp_is_npy(trp_bytes file);

/* The result is a copy, row-major and little-endian. `name` stands in messages. */
trp_literal trp_read_npy(trp_region *region, trp_bytes file, const char *name);

/* The bytes of a file that come before its elements. */
trp_bytes trp_npy_header(trp_region *region, const trp_literal *literal);
/* And those that follow. */
trp_bytes trp_npy_elements(trp_region *region, const trp_literal *literal);
