#include "memory.h"

#include <string.h>

#define SLAB_SIZE ((size_t)32 << 20)
#define TABLE_SLAB_SIZE ((size_t)1 << 20)

typedef struct allocation {
    size_t begin, end;
} allocation;

typedef struct trp_vk_slab {
    struct trp_vk_slab *next;
    trp_vk_memory_use use;
    size_t size;
    VkDeviceMemory memory;
    trp_vk_span start;
    LIST(allocation) taken; /* In order of offset. */
} slab;

static void destroy_slab(trp_vk_device *device, slab *gone)
{
    vkDestroyBuffer(device->logical, gone->start.buffer, NULL);
    vkFreeMemory(device->logical, gone->memory, NULL);
    device->slab_bytes[gone->use] -= gone->size;
    trp_vk_delete(device->heap, gone->taken.items);
    trp_vk_delete(device->heap, gone);
}

static void drop_empty_slabs(trp_vk_device *device, trp_vk_memory_use use, const slab *spared)
{
    for (slab **link = &device->slabs, *each; (each = *link);) {
        if (each->use == use && each != spared && each->taken.count == 0) {
            *link = each->next;
            destroy_slab(device, each);
        } else {
            link = &each->next;
        }
    }
}

/* Vulkan lists the types best first. If a type's heap is full, the next is tried: those with the
 * preferred flags, and then the others. */
static trp_status allocate_memory(trp_vk_device *device, VkMemoryRequirements needs,
                                  VkMemoryPropertyFlags required, VkMemoryPropertyFlags preferred,
                                  VkDeviceMemory *out, trp_error *error)
{
    /* Other flags mark memory for special purposes. */
    const VkMemoryPropertyFlags ordinary =
        VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | MAPPABLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    const VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                             .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(device->physical, &memory);
    VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    for (uint32_t turn = 0;
         turn < 2 * memory.memoryTypeCount && result == VK_ERROR_OUT_OF_DEVICE_MEMORY; turn++) {
        const uint32_t type = turn % memory.memoryTypeCount;
        const VkMemoryType *has = &memory.memoryTypes[type];
        const bool is_preferred = !(preferred & ~has->propertyFlags);
        if (!(needs.memoryTypeBits >> type & 1) || required & ~has->propertyFlags ||
            has->propertyFlags & ~ordinary || is_preferred != (turn == type) ||
            needs.size > memory.memoryHeaps[has->heapIndex].size)
            continue;
        const VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags,
                                           needs.size, type};
        result = vkAllocateMemory(device->logical, &info, NULL, out);
    }
    if (result != VK_SUCCESS)
        *out = VK_NULL_HANDLE;
    return trp_vk_check(result, "vkAllocateMemory", error);
}

static trp_status allocate_slab_memory(trp_vk_device *device, slab *made, trp_error *error)
{
    const VkBufferCreateInfo buffer = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = made->size,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT,
    };
    TRY(CALL(error, vkCreateBuffer, device->logical, &buffer, NULL, &made->start.buffer));
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device->logical, made->start.buffer, &needs);

    bool is_mapped = made->use != ON_DEVICE || device->is_mappable;
    bool is_local = made->use == ON_DEVICE || (made->use == FOR_TABLES && device->is_mappable);
    VkMemoryPropertyFlags preferred =
        is_local ? VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT : VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    TRY(allocate_memory(device, needs, is_mapped ? MAPPABLE : 0, preferred, &made->memory, error));
    TRY(CALL(error, vkBindBufferMemory, device->logical, made->start.buffer, made->memory, 0));
    made->start.address = vkGetBufferDeviceAddress(
        device->logical, &(VkBufferDeviceAddressInfo){VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                                      .buffer = made->start.buffer});
    return !is_mapped ? TRP_OK
                      : CALL(error, vkMapMemory, device->logical, made->memory, 0, VK_WHOLE_SIZE, 0,
                             (void **)&made->start.mapped);
}

/* The new slab is the first in the list. */
static trp_status add_slab(trp_vk_device *device, trp_vk_memory_use use, size_t size,
                           trp_error *error)
{
    drop_empty_slabs(device, use, NULL);
    size_t limit = use == ON_DEVICE ? (size_t)device->options.memory : SIZE_MAX;
    size_t room = MIN(limit - device->slab_bytes[use], device->max_allocation);
    if (size > room)
        return trp_vk_fail(error, TRP_ERR_NOMEM,
                           "out of device memory: %zu bytes were asked for, and %zu can be had",
                           size, room);
    slab *made = trp_vk_new(device->heap, sizeof *made);
    if (!made)
        return trp_vk_fail_nomem(error);
    size_t usual = use == FOR_TABLES ? TABLE_SLAB_SIZE : SLAB_SIZE;
    *made = (slab){device->slabs, use, MAX(size, MIN(usual, room / 4))};
    made->start.slab = ++device->slabs_made;
    device->slab_bytes[use] += made->size;
    trp_status status = allocate_slab_memory(device, made, error);
    if (status == TRP_OK)
        device->slabs = made;
    else
        destroy_slab(device, made);
    return status;
}

static trp_vk_span span_at(const slab *within, size_t offset)
{
    trp_vk_span start = within->start;
    return (trp_vk_span){start.address + offset, start.buffer, start.slab, offset,
                         start.mapped ? start.mapped + offset : NULL};
}

/* Looks from the end, where the gap is while a model's weights arrive. */
static bool find_gap(const slab *within, size_t size, size_t *out_position, size_t *out_offset)
{
    const allocation *taken = within->taken.items;
    for (size_t i = within->taken.count + 1; i-- > 0;) {
        *out_position = i;
        *out_offset = i ? taken[i - 1].end : 0;
        if ((i < within->taken.count ? taken[i].begin : within->size) - *out_offset >= size)
            return true;
    }
    return false;
}

static trp_status allocate_in_slab(trp_vk_device *device, trp_vk_memory_use use, size_t size,
                                   trp_vk_span *out, trp_error *error)
{
    size_t position, offset;
    slab *within = device->slabs;
    while (within && !(within->use == use && find_gap(within, size, &position, &offset)))
        within = within->next;
    if (!within) {
        TRY(add_slab(device, use, size, error));
        within = device->slabs;
        position = offset = 0;
    }
    if (!RESERVE(device->heap, within->taken, 1))
        return trp_vk_fail_nomem(error);
    allocation *at = &within->taken.items[position];
    memmove(at + 1, at, (within->taken.count++ - position) * sizeof *at);
    *at = (allocation){offset, offset + size};
    *out = span_at(within, offset);
    return TRP_OK;
}

trp_status trp_vk_allocate(trp_vk_device *device, trp_vk_memory_use use, size_t size,
                           trp_vk_span *out, trp_error *error)
{
    size = round_up(MIN(size, SIZE_MAX / 2), SPAN_ALIGNMENT);
    pthread_mutex_lock(&device->memory_lock);
    trp_status status = allocate_in_slab(device, use, size, out, error);
    pthread_mutex_unlock(&device->memory_lock);
    return status;
}

static slab *slab_of(const trp_vk_device *device, VkDeviceAddress address)
{
    slab *within = device->slabs;
    while (address - within->start.address >= within->size)
        within = within->next;
    return within;
}

void trp_vk_free(trp_vk_device *device, VkDeviceAddress address)
{
    if (!address)
        return;
    pthread_mutex_lock(&device->memory_lock);
    slab *within = slab_of(device, address);
    allocation *end = within->taken.items + --within->taken.count, *at = end;
    while (within->start.address + at->begin != address)
        at--;
    memmove(at, at + 1, (size_t)(end - at) * sizeof *at);
    pthread_mutex_unlock(&device->memory_lock);
}

void trp_vk_trim(trp_vk_device *device)
{
    pthread_mutex_lock(&device->memory_lock);
    for (trp_vk_memory_use use = 0; use < MEMORY_USES; use++) {
        const slab *spared = device->slabs;
        while (spared && (spared->use != use || spared->taken.count || spared->size > SLAB_SIZE))
            spared = spared->next;
        drop_empty_slabs(device, use, spared);
    }
    pthread_mutex_unlock(&device->memory_lock);
}

trp_vk_span trp_vk_locate(trp_vk_device *device, VkDeviceAddress address)
{
    pthread_mutex_lock(&device->memory_lock);
    const slab *within = slab_of(device, address);
    trp_vk_span span = span_at(within, address - within->start.address);
    pthread_mutex_unlock(&device->memory_lock);
    return span;
}

void trp_vk_free_slabs(trp_vk_device *device)
{
    for (trp_vk_memory_use use = 0; use < MEMORY_USES; use++)
        drop_empty_slabs(device, use, NULL);
}
