/* The steps from a model's bytes to a source. All raise in the source's region, of which the JSON's
 * and `scratch` are children. */
#pragma once

#include "graph/name_uses.h"
#include "import/json_text.h"
#include "import/onnx_tensor.h"

#define TRP_MAX_ATTRIBUTES 256 /* For one node. */

/* Each fills the source, unlinked: from a ModelProto, or from a graph as docs/json.md describes. */
void trp_read_onnx(trp_source *source, trp_tensor_reader *tensors, trp_bytes model);
void trp_read_json(trp_source *source, const trp_json *json);

/* A classifier's output of maps becomes rows of scores, and its declaration gets the labels. False
 * if the output is not a ZipMap's. */
bool trp_label_maps(trp_region *region, const trp_name_uses *uses, trp_port *output);

/* The last step, whatever the source was made from. Checks that each name is defined once and
 * before use, sorting nodes if they are out of order. Checks the limits too, but for the nesting of
 * sub-graphs, which whoever made them must bound. */
void trp_link_source(trp_source *source, trp_region *scratch);
/* Sets `is_plain_weight` of the initializers that no variant of a plan can need in a second form.
 * The graphs must be in topological order. */
void trp_find_plain_weights(trp_source *source, trp_region *scratch);
