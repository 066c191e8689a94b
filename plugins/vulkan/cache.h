/* A folder of compiled shaders: a file for each, with its SPIR-V and the driver's own data. */
#pragma once

#include "support.h"

/* What compiled a shader. A file from anything else is not used. */
typedef struct trp_vk_driver_id {
    char troupe[32];
    uint32_t vendor, device, driver_version, pointer_size;
    uint8_t cache_uuid[VK_UUID_SIZE], driver_uuid[VK_UUID_SIZE];
} trp_vk_driver_id;

typedef struct trp_vk_cache {
    const trp_allocator *heap;
    int folder; /* Negative if the user named none. */
    trp_vk_driver_id driver;
} trp_vk_cache;

/* Sizes are in bytes. */
typedef struct trp_vk_compiled {
    const uint32_t *code;
    const void *driver_data;
    size_t code_size, driver_size;
} trp_vk_compiled;

trp_vk_driver_id trp_vk_identify_driver(const VkPhysicalDeviceProperties *properties,
                                        const uint8_t *driver_uuid);
/* Makes the folder if it is missing. "" names none. Close it even if this fails. */
trp_status trp_vk_open_cache(trp_vk_cache *cache, const trp_allocator *heap, const char *path,
                             trp_error *error);
void trp_vk_close_cache(trp_vk_cache *cache);

/* Returns the memory that `out` points into, for the caller to delete; or NULL if there is no file
 * that passes every check. */
void *trp_vk_read_cached(const trp_vk_cache *cache, const char *source, trp_vk_compiled *out);
/* A failure is not reported: it only costs a later load its time. */
void trp_vk_write_cached(const trp_vk_cache *cache, const char *source, trp_vk_compiled compiled);
/* Deletes the shaders, and a crashed writer's drafts, that have lain unused for 30 days. */
void trp_vk_prune_cache(const trp_vk_cache *cache);
