/* Stands between the plugin and the Vulkan loader: counts calls, and misbehaves on request. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>
#include <vulkan/vulkan.h>

atomic_int allocations, pipelines, recordings, barriers, dispatches, most_groups, copies,
    submissions;
atomic_int copied_bytes, filled_caches, nvidia_units, amd_units;
atomic_int loses_device, spoils_barriers, holds_waits, waiting, has_full_heap, refusals;

#define REAL(function) ((PFN_##function)dlsym(dlopen("libvulkan.so.1", RTLD_NOW), #function))

VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo *pAllocateInfo,
                          const VkAllocationCallbacks *pAllocator, VkDeviceMemory *pMemory)
{
    allocations++;
    VkMemoryAllocateInfo info = *pAllocateInfo;
    if (has_full_heap && info.memoryTypeIndex-- == 0) {
        refusals++;
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    return REAL(vkAllocateMemory)(device, &info, pAllocator, pMemory);
}

/* A full heap is a copy of the first memory type, put before the others. */
void vkGetPhysicalDeviceMemoryProperties(VkPhysicalDevice physicalDevice,
                                         VkPhysicalDeviceMemoryProperties *pMemoryProperties)
{
    REAL(vkGetPhysicalDeviceMemoryProperties)(physicalDevice, pMemoryProperties);
    VkMemoryType *types = pMemoryProperties->memoryTypes;
    if (has_full_heap)
        memmove(types + 1, types, pMemoryProperties->memoryTypeCount++ * sizeof *types);
}

void vkGetBufferMemoryRequirements(VkDevice device, VkBuffer buffer,
                                   VkMemoryRequirements *pMemoryRequirements)
{
    REAL(vkGetBufferMemoryRequirements)(device, buffer, pMemoryRequirements);
    if (has_full_heap)
        pMemoryRequirements->memoryTypeBits = pMemoryRequirements->memoryTypeBits << 1 | 1;
}

VkResult vkCreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *pCreateInfo,
                              const VkAllocationCallbacks *pAllocator,
                              VkShaderModule *pShaderModule)
{
    pipelines++;
    return REAL(vkCreateShaderModule)(device, pCreateInfo, pAllocator, pShaderModule);
}

VkResult vkCreatePipelineCache(VkDevice device, const VkPipelineCacheCreateInfo *pCreateInfo,
                               const VkAllocationCallbacks *pAllocator,
                               VkPipelineCache *pPipelineCache)
{
    filled_caches += pCreateInfo->initialDataSize > 0;
    return REAL(vkCreatePipelineCache)(device, pCreateInfo, pAllocator, pPipelineCache);
}

/* With a count of units, the device has just the vendor's extension that gives it. */
VkResult vkEnumerateDeviceExtensionProperties(VkPhysicalDevice physicalDevice,
                                              const char *pLayerName, uint32_t *pPropertyCount,
                                              VkExtensionProperties *pProperties)
{
    if (!nvidia_units && !amd_units)
        return REAL(vkEnumerateDeviceExtensionProperties)(physicalDevice, pLayerName,
                                                          pPropertyCount, pProperties);
    *pPropertyCount = 1;
    if (pProperties)
        *pProperties =
            nvidia_units ? (VkExtensionProperties){VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME}
                         : (VkExtensionProperties){VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME};
    return VK_SUCCESS;
}

void vkGetPhysicalDeviceProperties2(VkPhysicalDevice physicalDevice,
                                    VkPhysicalDeviceProperties2 *pProperties)
{
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV *nvidia = pProperties->pNext;
    VkPhysicalDeviceShaderCoreProperties2AMD *amd = pProperties->pNext;
    if (nvidia_units && nvidia &&
        nvidia->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV)
        nvidia->shaderSMCount = (uint32_t)nvidia_units;
    else if (amd_units && amd &&
             amd->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD)
        amd->activeComputeUnitCount = (uint32_t)amd_units;
    else
        REAL(vkGetPhysicalDeviceProperties2)(physicalDevice, pProperties);
}

VkResult vkEndCommandBuffer(VkCommandBuffer commandBuffer)
{
    recordings++;
    return REAL(vkEndCommandBuffer)(commandBuffer);
}

void vkCmdPipelineBarrier(VkCommandBuffer commandBuffer, VkPipelineStageFlags srcStageMask,
                          VkPipelineStageFlags dstStageMask, VkDependencyFlags dependencyFlags,
                          uint32_t memoryBarrierCount, const VkMemoryBarrier *pMemoryBarriers,
                          uint32_t bufferMemoryBarrierCount,
                          const VkBufferMemoryBarrier *pBufferMemoryBarriers,
                          uint32_t imageMemoryBarrierCount,
                          const VkImageMemoryBarrier *pImageMemoryBarriers)
{
    barriers++;
    REAL(vkCmdPipelineBarrier)
    (commandBuffer, spoils_barriers ? 0 : srcStageMask, dstStageMask, dependencyFlags,
     memoryBarrierCount, pMemoryBarriers, bufferMemoryBarrierCount, pBufferMemoryBarriers,
     imageMemoryBarrierCount, pImageMemoryBarriers);
}

void vkCmdDispatch(VkCommandBuffer commandBuffer, uint32_t groupCountX, uint32_t groupCountY,
                   uint32_t groupCountZ)
{
    dispatches++;
    if ((int)groupCountX > most_groups)
        most_groups = (int)groupCountX;
    REAL(vkCmdDispatch)(commandBuffer, groupCountX, groupCountY, groupCountZ);
}

void vkCmdCopyBuffer(VkCommandBuffer commandBuffer, VkBuffer srcBuffer, VkBuffer dstBuffer,
                     uint32_t regionCount, const VkBufferCopy *pRegions)
{
    copies++;
    copied_bytes += (int)pRegions->size;
    REAL(vkCmdCopyBuffer)(commandBuffer, srcBuffer, dstBuffer, regionCount, pRegions);
}

VkResult vkQueueSubmit(VkQueue queue, uint32_t submitCount, const VkSubmitInfo *pSubmits,
                       VkFence fence)
{
    submissions++;
    return loses_device ? VK_ERROR_DEVICE_LOST
                        : REAL(vkQueueSubmit)(queue, submitCount, pSubmits, fence);
}

VkResult vkWaitForFences(VkDevice device, uint32_t fenceCount, const VkFence *pFences,
                         VkBool32 waitAll, uint64_t timeout)
{
    for (waiting++; holds_waits;)
        usleep(1000);
    return REAL(vkWaitForFences)(device, fenceCount, pFences, waitAll, timeout);
}
