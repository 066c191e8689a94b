#include "backend/device.h"

#include "backend/callbacks.h"
#include "sched/embed.h"

#include <dlfcn.h>
#include <string.h>

/* Plugins have these sizes compiled in. Changing one raises OLDEST_ABI. */
#define OLDEST_ABI 2
_Static_assert(sizeof(trp_instruction) == 40 && sizeof(trp_operand) == 64 &&
                   sizeof(trp_attribute) == 40 && sizeof(trp_launch) == 232 &&
                   sizeof(trp_buffer) == 16 && sizeof(trp_custom_output) == 408 &&
                   sizeof(trp_extra_funcs) == 120 && sizeof(trp_memory_funcs) == 64,
               "a new field must take the place of a reserved one");

bool trp_may_claim(const trp_device *list, const trp_operator *op)
{
    while (list && (!list->table.extra.is_custom_registered || trp_operator_set_lacks(list, op)))
        list = list->next;
    return list;
}

const trp_device *trp_first_with_kernels(const trp_device *list)
{
    while (list && !list->table.extra.is_kernel_registered)
        list = list->next;
    return list;
}

bool trp_device_takes(const trp_device *device, const trp_launch *launch)
{
    const trp_extra_funcs *extra = &device->table.extra;
    return extra->is_kernel_registered && extra->is_kernel_registered(device->state, launch);
}

const char *trp_device_why_declined(const trp_device *device, const trp_launch *launch)
{
    const trp_extra_funcs *extra = &device->table.extra;
    return extra->why_declined ? extra->why_declined(device->state, launch) : NULL;
}

static const char *missing_entry(const trp_plugin *table)
{
    const trp_memory_funcs *memory = &table->memory;
    bool in_host =
        !memory->allocate && !memory->free && !memory->begin_batch && !memory->finish_batch;
    const struct {
        const char *name;
        bool present;
    } entries[] = {{"name", table->name},
                   {"open", table->open},
                   {"close", table->close},
                   {"describe", table->describe},
                   {"prepare", table->prepare},
                   {"release", table->release},
                   {"bind", table->bind},
                   {"launch", table->launch},
                   {"memory.allocate", in_host || memory->allocate},
                   {"memory.free", in_host || memory->free},
                   {"memory.begin_batch", in_host || memory->begin_batch},
                   {"memory.finish_batch", in_host || memory->finish_batch}};
    for (size_t i = 0; i < TRP_COUNTOF(entries); i++)
        if (!entries[i].present)
            return entries[i].name;
    return NULL;
}

static trp_status read_table(const trp_plugin *given, const char *name, trp_plugin *table,
                             trp_error *error)
{
    if (given->abi_version < OLDEST_ABI || given->abi_version > TRP_PLUGIN_ABI)
        return trp_fail(error, TRP_ERR_DEVICE,
                        "it was built for plugin ABI %u; recompile it with this troupe's "
                        "troupe/plugin.h, which has ABI %d",
                        given->abi_version, TRP_PLUGIN_ABI);

    /* An older plugin's table is shorter. */
    *table = (trp_plugin){0};
    memcpy(table, given, TRP_MIN(given->size - given->size % sizeof(void *), sizeof *table));
    const char *missing = missing_entry(table);
    if (missing)
        return trp_fail(error, TRP_ERR_DEVICE, "its table has no '%s'", missing);
    if (name && strcmp(table->name, name) != 0)
        return trp_fail(error, TRP_ERR_DEVICE,
                        "its device is '%s', so the file must be named troupe-%s.so", table->name,
                        table->name);
    if (table->conv_layout > TRP_CHANNELS_FIRST)
        return trp_fail(error, TRP_ERR_DEVICE, "its conv_layout, %u, is no trp_conv_layout",
                        table->conv_layout);
    return TRP_OK;
}

trp_status trp_device_start(trp_device *device, const trp_plugin *given, const char *name,
                            const trp_host *host, const trp_thread_pool *pool, trp_error *error)
{
    trp_plugin *table = &device->table;
    trp_status status = read_table(given, name, table, error);
    if (status != TRP_OK)
        return status;
    if (*device->options && !table->open_with_options)
        return trp_fail(error, TRP_ERR_DEVICE, "its device takes no options, but was given '%s'",
                        device->options);
    device->heap = host->allocator;
    trp_error reason = {.message = "no reason given"};
    status = *device->options
                 ? table->open_with_options(host, device->options, &device->state, &reason)
                 : table->open(host, &device->state, &reason);
    if (status != TRP_OK)
        return trp_fail(error, status == TRP_ERR_NOMEM ? status : TRP_ERR_DEVICE,
                        "its device did not open: %.*s", (int)sizeof reason.message,
                        reason.message);
    if (table->extra.set_thread_pool)
        table->extra.set_thread_pool(device->state, pool);
    return TRP_OK;
}

trp_status trp_device_open(trp_device *device, const char *name, const trp_host *host,
                           const trp_thread_pool *pool, trp_error *error)
{
    device->library = dlopen(device->path, RTLD_NOW | RTLD_LOCAL);
    if (!device->library)
        return trp_fail(error, TRP_ERR_DEVICE, "it does not load: %s", dlerror());
    __typeof__(trp_plugin_query) *query = dlsym(device->library, "trp_plugin_query");
    /* Versions that are too old are asked for too, so that the error can say what to do. */
    const trp_plugin *given = NULL;
    for (uint32_t version = TRP_PLUGIN_ABI; query && !given && version > 0; version--)
        given = query(version);
    trp_status status =
        given ? trp_device_start(device, given, name, host, pool, error)
        : query
            ? trp_fail(error, TRP_ERR_DEVICE,
                       "it cannot serve plugin ABI %d, and may need a newer troupe", TRP_PLUGIN_ABI)
            : trp_fail(error, TRP_ERR_DEVICE, "not a plugin: it exports no trp_plugin_query");
    if (status != TRP_OK)
        dlclose(device->library);
    return status;
}

void trp_device_close(trp_device *device)
{
    device->table.close(device->state);
    if (device->library)
        dlclose(device->library);
}

trp_status trp_device_launch_alone(const trp_device *device, const trp_call *call)
{
    trp_launch_scope scope = {0};
    trp_launch_part part;
    trp_begin_part(&part, &scope);
    trp_status status = device->table.launch(call);
    trp_end_part(&part);
    return scope.lacks_scratch ? trp_fail_nomem(call->error) : status;
}

trp_status trp_device_launch_timed(const trp_device *device, const trp_call *call,
                                   uint64_t *out_nanoseconds)
{
    if (trp_device_profiles(device))
        return device->table.extra.launch_with_profiler(call, out_nanoseconds);
    uint64_t began = trp_now();
    trp_status status = device->table.launch(call);
    *out_nanoseconds = trp_now() - began;
    return status;
}
