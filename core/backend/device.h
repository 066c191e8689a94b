/* Opening one device, from a plugin file or a table. */
#pragma once

#include "backend/registry.h"

/* Set `path`, which names the file, and `options`. The plugin must call itself `name`, unless that
 * is NULL. */
TRP_MUST_USE trp_status trp_device_open(trp_device *device, const char *name, const trp_host *host,
                                        const trp_thread_pool *pool, trp_error *error);
/* The same for a table that is at hand. */
TRP_MUST_USE trp_status trp_device_start(trp_device *device, const trp_plugin *given,
                                         const char *name, const trp_host *host,
                                         const trp_thread_pool *pool, trp_error *error);
void trp_device_close(trp_device *device);

/* Whether any device of the list may claim this operator, given the right inputs. */
bool trp_may_claim(const trp_device *list, const trp_operator *op);
/* The first device of the list that may take a primitive's launch, or NULL. */
const trp_device *trp_first_with_kernels(const trp_device *list);

bool trp_device_takes(const trp_device *device, const trp_launch *launch);
/* NULL if the device does not say. */
const char *trp_device_why_declined(const trp_device *device, const trp_launch *launch);
