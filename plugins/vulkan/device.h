/* An open Vulkan device. */
#pragma once

#include "cache.h"
#include "options.h"

#include <pthread.h>

/* Every shader's workgroup: the most that Vulkan guarantees. */
#define GROUP_SIZE 128
/* A launch's addresses and sizes reach its shader as a uniform block of at most this many bytes. */
#define TABLE_RANGE 4096
#define MAPPABLE (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)

/* As in common.glsl. */
typedef struct trp_vk_push {
    uint64_t failure; /* Where a shader that meets a bad index writes `launch` + 1. */
    uint32_t first_group, phase, launch;
} trp_vk_push;

typedef enum trp_vk_memory_use {
    ON_DEVICE,
    /* These two are mapped. They are kept apart so that staging lands where it did last time. */
    FOR_STAGING,
    FOR_TABLES,
    MEMORY_USES
} trp_vk_memory_use;

typedef struct trp_vk_device {
    const trp_allocator *heap;
    const trp_host *host;
    const trp_thread_pool *pool;
    trp_vk_options options;
    char description[VK_MAX_PHYSICAL_DEVICE_NAME_SIZE + 64];
    char warning[VK_MAX_PHYSICAL_DEVICE_NAME_SIZE + 128];

    VkInstance instance;
    VkPhysicalDevice physical;
    VkPhysicalDeviceProperties properties;
    VkDeviceSize max_allocation;
    bool has_8_bit, has_16_bit;
    bool is_mappable; /* The host can write the device's memory. It may be slow to read. */
    uint32_t queue_family, timestamp_bits;
    VkDevice logical;
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout pipeline_layout;

    pthread_mutex_t queue_lock;
    VkQueue queue;
    pthread_mutex_t memory_lock;
    struct trp_vk_slab *slabs;
    uint32_t slabs_made;
    size_t slab_bytes[MEMORY_USES];
    trp_vk_cache cache;
    pthread_mutex_t compile_lock; /* Taken before pipeline_lock, and held while shaders compile. */
    pthread_mutex_t pipeline_lock;
    struct trp_vk_pipeline *pipelines;
    pthread_mutex_t idle_lock;
    struct trp_vk_recording *idle_recordings; /* The most recently used first. */
    struct trp_vk_batch *idle_batches;
} trp_vk_device;

/* Set `heap`, `host` and `options`, and zero the rest. Disconnect it even if this fails. */
trp_status trp_vk_connect(trp_vk_device *device, trp_error *error);
void trp_vk_disconnect(trp_vk_device *device);
