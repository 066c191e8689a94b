/* Devices whose launches are plain callbacks: the application's single operators, and the step
 * that asks a plugin for the sizes of its outputs. */
#pragma once

#include "backend/registry.h"

#include <troupe/extend.h>

/* A binding: a copy of the launch's operands, which bind is only lent. */
typedef struct trp_kept_launch {
    const trp_operator *op; /* The plan's. */
    trp_operand operands[]; /* Then their dims and strides. */
} trp_kept_launch;

/* A device whose every kernel is its `state`, and whose bindings are kept launches. */
trp_device *trp_new_callback_device(trp_region *region, const char *name,
                                    trp_status (*launch)(const trp_call *call));

/* The table of a device that holds single operators. It lacks only a name. */
extern const trp_plugin trp_operator_set_table;
/* False for any other kind of device. */
bool trp_operator_set_lacks(const trp_device *device, const trp_operator *op);
/* One thread at a time may add, while others use the device. */
TRP_MUST_USE trp_status trp_operator_set_add(const trp_device *device,
                                             const trp_custom_operator *op, trp_error *error);

/* A device that calls `owner`'s size_outputs. A launch's operands are the operator's inputs, and
 * then a vector of i64 for the sizes, which may be from 0 to `largest`. */
trp_device *trp_new_size_query_device(trp_region *region, const trp_device *owner, int64_t largest);
