/* Devices whose launches are plain callbacks: the application's single operators, and the step
 * that asks a plugin for the sizes of its outputs. */
#pragma once

#include "backend/registry.h"

#include <troupe/extend.h>

/* The table of a device that holds single operators. It lacks only a name. */
extern const trp_plugin trp_operator_set_table;
/* One thread at a time may add, while others use the device. */
TRP_MUST_USE trp_status trp_operator_set_add(const trp_device *device,
                                             const trp_custom_operator *op, trp_error *error);

/* A device that calls `owner`'s size_outputs. A launch's operands are the operator's inputs, and
 * then a vector of i64 for the sizes, which may be from 0 to `largest`. */
trp_device *trp_new_size_query_device(trp_region *region, const trp_device *owner, int64_t largest);
