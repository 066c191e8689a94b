/* What the tools may see of a model, beyond the public API. */
#pragma once

#include "base/region.h"
#include "trace/labels.h"

#include <troupe/model.h>

/* NULL if it has none of that name. */
trp_port *trp_find_input(const trp_model *model, const char *name);

typedef struct trp_model_report {
    /* Why there is no plan until the first run (a rank is undeclared, say), or NULL. */
    const char *deferred;
    const char *const *output_shapes;
    const char *const *assumptions;
    size_t assumption_count;
    trp_launch_facts *launches;
    size_t launch_count;
    size_t kernel_actors, switch_actors, gather_actors, loop_actors;
    size_t weight_bytes;
    /* Only where the sizes are known. `live_bytes` is the most that is alive at once. */
    bool sized;
    size_t arena_bytes, live_bytes, workspace_bytes;
} trp_model_report;

/* Describes the plan for these inputs; with none, the plan made at load. It times each launch over
 * `runs` runs. The report lives in `region`, and is valid while the model is. */
TRP_MUST_USE trp_status trp_model_describe(trp_model *model, const trp_input *inputs,
                                           size_t input_count, size_t runs, trp_region *region,
                                           trp_model_report *out, trp_error *error);
