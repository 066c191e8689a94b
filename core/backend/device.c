#include "backend/device.h"

#include "sched/embed.h"

#include <dlfcn.h>
#include <string.h>

static void ignore_thread_pool(void *device, const trp_thread_pool *pool)
{
    (void)device, (void)pool;
}

static bool has_no_kernel(void *device, const trp_launch *launch)
{
    (void)device, (void)launch;
    return false;
}

static bool claims_no_operator(void *device, const trp_operator *op, const trp_operand *inputs,
                               trp_custom_output *outputs)
{
    (void)device, (void)op, (void)inputs, (void)outputs;
    return false;
}

static bool has_no_profiler(void *device)
{
    (void)device;
    return false;
}

static const char *has_no_warning(void *device)
{
    (void)device;
    return NULL;
}

static void set_defaults(trp_plugin *table)
{
    trp_extra_funcs *extra = &table->extra;
    if (!table->warning)
        table->warning = has_no_warning;
    if (!extra->set_thread_pool)
        extra->set_thread_pool = ignore_thread_pool;
    if (!extra->is_kernel_registered)
        extra->is_kernel_registered = has_no_kernel;
    if (!extra->is_custom_registered)
        extra->is_custom_registered = claims_no_operator;
    if (!extra->is_profiler_enabled || !extra->launch_with_profiler)
        extra->is_profiler_enabled = has_no_profiler;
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

static trp_status read_table(void *library, const char *name, trp_plugin *table, trp_error *error)
{
    __typeof__(trp_plugin_query) *query = dlsym(library, "trp_plugin_query");
    if (!query)
        return trp_fail(error, TRP_ERR_DEVICE, "not a plugin: it exports no trp_plugin_query");
    const trp_plugin *given = query(TRP_PLUGIN_ABI);
    if (!given)
        return trp_fail(error, TRP_ERR_DEVICE, "it cannot serve plugin ABI %d", TRP_PLUGIN_ABI);
    if (given->abi_version != TRP_PLUGIN_ABI)
        return trp_fail(error, TRP_ERR_DEVICE, "it was built for plugin ABI %u; expected %d",
                        given->abi_version, TRP_PLUGIN_ABI);

    /* An older plugin's table is shorter, and a newer one's longer. */
    *table = (trp_plugin){0};
    memcpy(table, given, TRP_MIN(given->size - given->size % sizeof(void *), sizeof *table));
    const char *missing = missing_entry(table);
    if (missing)
        return trp_fail(error, TRP_ERR_DEVICE, "its table has no '%s'", missing);
    if (name && strcmp(table->name, name) != 0)
        return trp_fail(error, TRP_ERR_DEVICE,
                        "its device is '%s', so the file must be named troupe-%s.so", table->name,
                        table->name);
    set_defaults(table);
    return TRP_OK;
}

static trp_status start(trp_device *device, const trp_host *host, const trp_thread_pool *pool,
                        trp_error *error)
{
    trp_error reason = {.message = "no reason given"};
    const trp_plugin *table = &device->table;
    if (*device->options && !table->open_with_options)
        return trp_fail(error, TRP_ERR_DEVICE, "its device takes no options, but was given '%s'",
                        device->options);
    device->heap = host->allocator;
    trp_status status =
        *device->options ? table->open_with_options(host, device->options, &device->state, &reason)
                         : table->open(host, &device->state, &reason);
    if (status != TRP_OK)
        return trp_fail(error, status == TRP_ERR_NOMEM ? status : TRP_ERR_DEVICE,
                        "its device did not open: %.*s", (int)sizeof reason.message,
                        reason.message);
    device->table.extra.set_thread_pool(device->state, pool);
    return TRP_OK;
}

trp_status trp_device_open(trp_device *device, const char *name, const trp_host *host,
                           const trp_thread_pool *pool, trp_error *error)
{
    device->library = dlopen(device->path, RTLD_NOW | RTLD_LOCAL);
    if (!device->library)
        return trp_fail(error, TRP_ERR_DEVICE, "it does not load: %s", dlerror());
    trp_status status = read_table(device->library, name, &device->table, error);
    if (status == TRP_OK)
        status = start(device, host, pool, error);
    if (status != TRP_OK)
        dlclose(device->library);
    return status;
}

void trp_device_close(trp_device *device)
{
    device->table.close(device->state);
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
    if (device->table.extra.is_profiler_enabled(device->state))
        return device->table.extra.launch_with_profiler(call, out_nanoseconds);
    uint64_t began = trp_now();
    trp_status status = device->table.launch(call);
    *out_nanoseconds = trp_now() - began;
    return status;
}
