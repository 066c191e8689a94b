/* The plugin loader, and the table of open devices with their extra funcs. */
#pragma once

#include "base/region.h"

#include <troupe/plugin.h>

/* An open device. The optional entries that its table lacks are NULL. */
typedef struct trp_device {
    trp_plugin table;
    void *state;
    const char *path;    /* "" if the application gave the table. */
    const char *options; /* What followed "NAME:", or "". */
    void *library;
    const trp_allocator *heap;
    const struct trp_device
        *next;    /* In a list of devices: who is offered what this one declines. */
    bool is_host; /* See host_operator.h. */
} trp_device;

static inline bool trp_has_own_memory(const trp_device *device)
{
    return device->table.memory.allocate;
}

static inline bool trp_device_profiles(const trp_device *device)
{
    const trp_extra_funcs *extra = &device->table.extra;
    return extra->launch_with_profiler && extra->is_profiler_enabled &&
           extra->is_profiler_enabled(device->state);
}

/* The one in a list that has memory of its own, or NULL. */
static inline const trp_device *trp_find_own_memory(const trp_device *list)
{
    while (list && !trp_has_own_memory(list))
        list = list->next;
    return list;
}

typedef struct trp_registry trp_registry;

/* Loads nothing yet. Both tables are copied. All calls on a registry may come from any thread. */
TRP_MUST_USE trp_status trp_registry_create(const trp_host *host, const trp_thread_pool *pool,
                                            trp_registry **out, trp_error *error);
void trp_registry_destroy(trp_registry *registry);

/* Adds a folder to search after the install folder. */
TRP_MUST_USE trp_status trp_registry_add_dir(trp_registry *registry, const char *dir,
                                             trp_error *error);

/* As trp_runtime_add_plugin and trp_runtime_add_operator. */
TRP_MUST_USE trp_status trp_registry_add_plugin(trp_registry *registry, const trp_plugin *table,
                                                trp_error *error);
struct trp_custom_operator;
TRP_MUST_USE trp_status trp_registry_add_operator(trp_registry *registry, const char *device,
                                                  const struct trp_custom_operator *op,
                                                  trp_error *error);

/* Opens a device, or a list of them, as trp_model_options.device names it, on first use. It stays
 * open until the registry is destroyed. Equal texts give equal pointers. */
TRP_MUST_USE trp_status trp_registry_open(trp_registry *registry, const char *device,
                                          const trp_device **out, trp_error *error);

/* Tries every plugin file. Each visit has either a device or the reason why there is none. */
typedef void trp_plugin_visit_fn(void *context, const char *path, const trp_device *device,
                                 const char *rejection);
TRP_MUST_USE trp_status trp_registry_each(trp_registry *registry, trp_plugin_visit_fn *visit,
                                          void *context, trp_error *error);

/* Launches outside any run, and so with no pause. */
TRP_MUST_USE trp_status trp_device_launch_alone(const trp_device *device, const trp_call *call);
/* Launches through the device's profiler if it has one, else by the host's clock. */
trp_status trp_device_launch_timed(const trp_device *device, const trp_call *call,
                                   uint64_t *out_nanoseconds);
