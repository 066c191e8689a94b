/* Putting one sample through a device, as the host would, and judging what comes back. */
#pragma once

#include "backend/registry.h"
#include "sample.h"

/* False if the device declines the launch. Raises, in the sample's region, what it gets wrong. */
bool try_sample(const trp_device *device, sample *made);

/* ---- The steps of a trial. They raise in its region, which also frees what the device holds ----
 */

typedef struct trial {
    const trp_device *device;
    trp_region *region;
    trp_error error;
    void *batch;
} trial;

/* Raises unless the plugin's `entry` gave TRP_OK. */
void require(trial *test, trp_status status, const char *entry);
guarded copy_guarded(trp_region *region, guarded memory);

/* `memory` has an entry for each operand of the kernel; views of one tensor have the same `bytes`.
 * Returns the launch's status. */
trp_status bind_and_launch(trial *test, const trp_prepared *prepared,
                           const trp_launch *const *sized, const guarded *memory, int count);
/* All the steps for one launch. */
void run_on_device(const trp_device *device, const trp_launch *launch, trp_region *region,
                   const guarded *memory);

/* How many of an operand's axes have elements of their own: a value for each row lacks the rest. */
int stored_rank(const sample *made, int index);
/* `got` is a copy of the operand's memory. Each element that agrees gets the sample's bytes, */
void compare_result(const sample *made, int index, char *got);
/* and then any byte that still differs was written by mistake. */
void compare_untouched(trp_region *region, guarded wanted, const char *got, int index);
