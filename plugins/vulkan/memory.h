/* Device memory, cut from a few large allocations. All of it has one space of addresses. */
#pragma once

#include "device.h"

/* The most that Vulkan may ask of a uniform block's offset. */
#define SPAN_ALIGNMENT 256

typedef struct trp_vk_span {
    VkDeviceAddress address; /* 0 for none. */
    VkBuffer buffer;
    uint32_t slab; /* Unlike the buffer's handle, never used again. */
    VkDeviceSize offset;
    char *mapped; /* NULL if the host cannot reach it. */
} trp_vk_span;

trp_status trp_vk_allocate(trp_vk_device *device, trp_vk_memory_use use, size_t size,
                           trp_vk_span *out, trp_error *error);
/* Accepts 0. */
void trp_vk_free(trp_vk_device *device, VkDeviceAddress address);
/* The span that starts anywhere within an allocation. */
trp_vk_span trp_vk_locate(trp_vk_device *device, VkDeviceAddress address);
/* Releases the empty slabs, except an ordinary one for each use. */
void trp_vk_trim(trp_vk_device *device);
void trp_vk_free_slabs(trp_vk_device *device);
