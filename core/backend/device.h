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

/* Whether any device of the list may claim an operator before it is lowered. */
bool trp_may_claim_operators(const trp_device *list);

void trp_set_default_entries(trp_plugin *table);
