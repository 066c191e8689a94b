/* The plugin's table. */
#include "batch.h"
#include "recording.h"

#include <glslang/Include/glslang_c_interface.h>

_Static_assert(sizeof(void *) == sizeof(VkDeviceAddress), "a handle holds a device address");

static void close_device(void *opaque)
{
    trp_vk_device *device = opaque;
    trp_vk_forget_recordings(device, VK_NULL_HANDLE);
    trp_vk_free_batches(device);
    trp_vk_free_slabs(device);
    trp_vk_disconnect(device);
    trp_vk_close_cache(&device->cache);
    trp_vk_delete(device->heap, device);
    glslang_finalize_process();
}

static trp_status open_with_options(const trp_host *host, const char *text, void **out_device,
                                    trp_error *error)
{
    trp_vk_options options;
    TRY(trp_vk_parse_options(text, &options, error));
    trp_vk_device *device = trp_vk_new(host->allocator, sizeof *device);
    if (!device)
        return trp_vk_fail_nomem(error);
    *device = (trp_vk_device){host->allocator, host, .options = options};
    glslang_initialize_process();
    trp_status status = trp_vk_open_cache(&device->cache, device->heap, options.cache, error);
    if (status == TRP_OK)
        status = trp_vk_connect(device, error);
    if (status == TRP_OK)
        *out_device = device;
    else
        close_device(device);
    return status;
}

static trp_status open_device(const trp_host *host, void **out_device, trp_error *error)
{
    return open_with_options(host, "", out_device, error);
}

static const char *describe(void *device)
{
    return ((const trp_vk_device *)device)->description;
}

static const char *warning(void *opaque)
{
    const trp_vk_device *device = opaque;
    return *device->warning ? device->warning : NULL;
}

static trp_status allocate(void *device, size_t size, const void *contents, void **out_address,
                           trp_error *error)
{
    trp_vk_span span;
    TRY(trp_vk_allocate(device, ON_DEVICE, size, &span, error));
    trp_status status =
        contents ? trp_vk_write(device, span.address, contents, size, error) : TRP_OK;
    if (status == TRP_OK)
        *out_address = (void *)(uintptr_t)span.address;
    else
        trp_vk_free(device, span.address);
    return status;
}

static void free_memory(void *device, void *address)
{
    trp_vk_free(device, (uintptr_t)address);
    /* The host gives back the memory of models that have been idle; their staging goes with it. */
    trp_vk_trim(device);
}

static void set_thread_pool(void *device, const trp_thread_pool *pool)
{
    ((trp_vk_device *)device)->pool = pool;
}

const trp_plugin *trp_plugin_query(uint32_t host_abi_version)
{
    static const trp_plugin plugin = {
        .abi_version = TRP_PLUGIN_ABI,
        .size = sizeof plugin,
        .name = "vulkan",
        .open = open_device,
        .close = close_device,
        .describe = describe,
        .prepare = trp_vk_prepare,
        .release = trp_vk_release,
        .bind = trp_vk_bind,
        .launch = trp_vk_launch,
        .extra = {set_thread_pool, trp_vk_supports, .finish_preparing = trp_vk_compile_pipelines},
        .memory = {allocate, free_memory, trp_vk_begin_batch, trp_vk_finish_batch},
        .open_with_options = open_with_options,
        .warning = warning,
        .takes_encodings = true,
    };
    return host_abi_version == TRP_PLUGIN_ABI ? &plugin : NULL;
}
