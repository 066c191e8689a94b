/* The viewer's page, for a trace or for a model alone. viewer/trace.js says what its data holds. */
#pragma once

#include "import/file.h"
#include "tools/text.h"
#include "trace/labels.h"

typedef TRP_LIST(trp_bytes) page_parts;

/* Appends to the data's "labels". `launch` is NULL for other kinds. */
cJSON *add_page_label(trp_region *region, cJSON *labels, const char *kind, const char *name,
                      const trp_launch_facts *launch);
/* The viewer's files and the data, as the text of one page. */
page_parts assemble_page(trp_region *region, const cJSON *data);
