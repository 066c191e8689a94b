/* The plugin's table: hands each launch to its family. */
#include "cpu.h"

static trp_status open_device(const trp_host *host, void **out_device, trp_error *error)
{
    trp_cpu_device opened = {.host = host, .pool.workers = 1};
    trp_status status = trp_cpu_read_hardware(&opened, error);
    if (status != TRP_OK)
        return status;
    trp_cpu_device *device = trp_cpu_alloc(&opened, sizeof *device);
    if (!device)
        return trp_cpu_fail_nomem(error);
    *device = opened;
    *out_device = device;
    return TRP_OK;
}

static void close_device(void *device)
{
    trp_cpu_free(device, device);
}

static const char *describe(void *device)
{
    return ((const trp_cpu_device *)device)->description;
}

static void set_thread_pool(void *device, const trp_thread_pool *pool)
{
    ((trp_cpu_device *)device)->pool = *pool;
}

static bool is_kernel_registered(void *opaque, const trp_launch *launch)
{
    const trp_cpu_device *device = opaque;
    for (const trp_cpu_family *const *family = device->isa->families; *family; family++)
        if ((*family)->supports(launch))
            return true;
    return false;
}

static trp_status prepare(void *opaque, const trp_launch *const *launches, size_t count,
                          trp_prepared *out, trp_error *error)
{
    const trp_cpu_device *device = opaque;
    for (const trp_cpu_family *const *family = device->isa->families; *family; family++) {
        if (!(*family)->supports(launches[0]))
            continue;
        *out = (trp_prepared){.launch_count = 1};
        trp_status status = (*family)->prepare(device, launches, count, out, error);
        if (status != TRP_OK)
            return status;
        if (out->kernel) {
            *(trp_cpu_kernel *)out->kernel = (trp_cpu_kernel){*family, device};
            return TRP_OK;
        }
    }
    return trp_cpu_fail(error, TRP_ERR_UNSUPPORTED, "the CPU has no kernel for this launch");
}

static const trp_cpu_family *family_of(const void *kernel)
{
    return ((const trp_cpu_kernel *)kernel)->family;
}

static void release(void *device, void *kernel)
{
    if (family_of(kernel)->release)
        family_of(kernel)->release(kernel);
    trp_cpu_free(device, kernel);
}

static trp_status bind(void *kernel, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *error)
{
    *out_workspace = 0;
    return family_of(kernel)->bind(kernel, launches, binding, out_workspace, error);
}

static trp_status launch(const trp_call *call)
{
    return family_of(call->kernel)->launch(call);
}

const trp_plugin *trp_plugin_query(uint32_t host_abi_version)
{
    static const trp_plugin plugin = {
        .abi_version = TRP_PLUGIN_ABI,
        .size = sizeof plugin,
        .name = "cpu",
        .open = open_device,
        .close = close_device,
        .describe = describe,
        .prepare = prepare,
        .release = release,
        .bind = bind,
        .launch = launch,
        .extra = {.set_thread_pool = set_thread_pool, .is_kernel_registered = is_kernel_registered},
        .is_interruptible = true,
        .takes_encodings = true,
    };
    return host_abi_version == TRP_PLUGIN_ABI ? &plugin : NULL;
}
