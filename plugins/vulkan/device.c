#include "device.h"

#include <stdio.h>
#include <string.h>

#define MAX_DEVICES 64
#define MAX_QUEUE_FAMILIES 32
/* Mesa's software device ends a thread's loops after 65,535 trips in all, and a thread may have 64
 * sums to make. */
#define SOFTWARE_TRIPS 512

static const struct {
    const char *name;
    int preference;
    int usual_units; /* A guess, for a driver that does not count them. */
} kinds[] = {
    [VK_PHYSICAL_DEVICE_TYPE_CPU] = {"software device", 1, 4},
    [VK_PHYSICAL_DEVICE_TYPE_OTHER] = {"accelerator", 2, 32},
    [VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU] = {"virtual GPU", 3, 32},
    [VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU] = {"integrated GPU", 4, 8},
    [VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU] = {"discrete GPU", 5, 32},
};

typedef struct features {
    VkPhysicalDeviceFeatures2 base;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
} features;

static void chain_features(features *chain)
{
    *chain = (features){
        {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &chain->v11},
        {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &chain->v12},
        {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES},
    };
}

static bool find_queue(trp_vk_device *device)
{
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = MAX_QUEUE_FAMILIES;
    vkGetPhysicalDeviceQueueFamilyProperties(device->physical, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        device->queue_family = i;
        device->timestamp_bits = families[i].timestampValidBits;
        if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)
            return true;
    }
    return false;
}

/* Takes note of what the device can do. Returns what it lacks, or NULL. */
static const char *read_capabilities(trp_vk_device *device, VkPhysicalDevice physical)
{
    device->physical = physical;
    vkGetPhysicalDeviceProperties(physical, &device->properties);
    if (device->properties.apiVersion < VK_API_VERSION_1_2)
        return "Vulkan 1.2";
    VkPhysicalDeviceVulkan12Properties v12 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
    VkPhysicalDeviceVulkan11Properties v11 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &v12};
    vkGetPhysicalDeviceProperties2(
        physical,
        &(VkPhysicalDeviceProperties2){VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &v11});
    device->max_allocation = v11.maxMemoryAllocationSize;
    device->cache.driver = trp_vk_identify_driver(&device->properties, v11.driverUUID);

    features has;
    chain_features(&has);
    vkGetPhysicalDeviceFeatures2(physical, &has.base);
    device->has_16_bit = has.v11.storageBuffer16BitAccess;
    device->has_8_bit = has.v12.storageBuffer8BitAccess;
    if (!has.v12.bufferDeviceAddress)
        return "bufferDeviceAddress";
    if (!has.base.features.shaderInt64)
        return "shaderInt64";
    if (!v12.shaderSignedZeroInfNanPreserveFloat32)
        return "shaderSignedZeroInfNanPreserveFloat32";
    return find_queue(device) ? NULL : "a compute queue";
}

/* A discrete card has it if its whole memory is open to the host, and not just a small window. */
static bool has_mappable_memory(const trp_vk_device *device)
{
    VkPhysicalDeviceType type = device->properties.deviceType;
    if (type == VK_PHYSICAL_DEVICE_TYPE_CPU || type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU)
        return true;
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(device->physical, &memory);
    VkDeviceSize largest = 0, largest_mappable = 0;
    for (uint32_t i = 0; i < memory.memoryTypeCount; i++) {
        VkMemoryPropertyFlags flags = memory.memoryTypes[i].propertyFlags;
        VkDeviceSize size = memory.memoryHeaps[memory.memoryTypes[i].heapIndex].size;
        if (!(flags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT))
            continue;
        largest = MAX(largest, size);
        if ((flags & MAPPABLE) == MAPPABLE)
            largest_mappable = MAX(largest_mappable, size);
    }
    return largest_mappable == largest;
}

/* Core Vulkan does not say how many multiprocessors there are, but two vendors' extensions do. */
static trp_status count_units(trp_vk_device *device, trp_error *error)
{
    uint32_t count;
    TRY(CALL(error, vkEnumerateDeviceExtensionProperties, device->physical, NULL, &count, NULL));
    VkExtensionProperties *extensions = trp_vk_new(device->heap, count * sizeof *extensions);
    if (!extensions)
        return trp_vk_fail_nomem(error);
    trp_status status = CALL(error, vkEnumerateDeviceExtensionProperties, device->physical, NULL,
                             &count, extensions);
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
    VkPhysicalDeviceShaderCoreProperties2AMD amd = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    for (uint32_t i = 0; status == TRP_OK && i < count; i++) {
        const char *name = extensions[i].extensionName;
        if (strcmp(name, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME) == 0)
            all.pNext = &nvidia;
        if (strcmp(name, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME) == 0)
            all.pNext = &amd;
    }
    trp_vk_delete(device->heap, extensions);
    vkGetPhysicalDeviceProperties2(device->physical, &all);
    int64_t told = MAX(nvidia.shaderSMCount, amd.activeComputeUnitCount);
    device->options.units = told ? told : kinds[device->properties.deviceType].usual_units;
    return status;
}

static trp_status choose_physical(trp_vk_device *device, trp_error *error)
{
    VkPhysicalDevice all[MAX_DEVICES];
    uint32_t count = MAX_DEVICES;
    TRY(CALL(error, vkEnumeratePhysicalDevices, device->instance, &count, all));
    int64_t chosen = MAX(device->options.index, 0);
    if (chosen >= count)
        return trp_vk_fail(error, TRP_ERR_DEVICE, "there is no Vulkan device %lld; %u found",
                           (long long)chosen, count);
    int best = 0;
    for (uint32_t i = 0; device->options.index < 0 && i < count; i++) {
        if (!read_capabilities(device, all[i]) &&
            kinds[device->properties.deviceType].preference > best) {
            best = kinds[device->properties.deviceType].preference;
            chosen = i;
        }
    }
    const char *lack = read_capabilities(device, all[chosen]),
               *name = device->properties.deviceName;
    if (lack)
        return trp_vk_fail(error, TRP_ERR_DEVICE, "%s lacks %s", name, lack);

    VkPhysicalDeviceType type = device->properties.deviceType;
    (void)snprintf(device->description, sizeof device->description, "%s, %s (index %d; %u found)",
                   name, kinds[type].name, (int)chosen, count);
    if (type == VK_PHYSICAL_DEVICE_TYPE_CPU && device->options.index < 0)
        (void)snprintf(device->warning, sizeof device->warning,
                       "Vulkan found no GPU, only the software device %s; the cpu device is faster",
                       name);
    device->is_mappable = !device->options.staging && has_mappable_memory(device);
    if (type == VK_PHYSICAL_DEVICE_TYPE_CPU)
        device->options.max_trips = MIN(device->options.max_trips, SOFTWARE_TRIPS);
    device->options.max_groups =
        MIN(device->options.max_groups, device->properties.limits.maxComputeWorkGroupCount[0]);
    return device->options.units ? TRP_OK : count_units(device, error);
}

static trp_status create_logical(trp_vk_device *device, trp_error *error)
{
    features wanted;
    chain_features(&wanted);
    wanted.base.features.shaderInt64 = wanted.v12.bufferDeviceAddress = VK_TRUE;
    wanted.v11.storageBuffer16BitAccess = device->has_16_bit;
    wanted.v12.storageBuffer8BitAccess = device->has_8_bit;
    const VkDeviceQueueCreateInfo queue = {
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
        .queueFamilyIndex = device->queue_family,
        .queueCount = 1,
        .pQueuePriorities = &(float){1},
    };
    const VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &wanted.base,
                                     .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue};
    TRY(CALL(error, vkCreateDevice, device->physical, &info, NULL, &device->logical));
    vkGetDeviceQueue(device->logical, device->queue_family, 0, &device->queue);
    return TRP_OK;
}

/* Shaders reach tensors by address, so one layout serves them all. */
static trp_status create_layout(trp_vk_device *device, trp_error *error)
{
    const VkDescriptorSetLayoutBinding table = {0, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1,
                                                VK_SHADER_STAGE_COMPUTE_BIT};
    const VkDescriptorSetLayoutCreateInfo set = {
        VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1,
        .pBindings = &table};
    TRY(CALL(error, vkCreateDescriptorSetLayout, device->logical, &set, NULL, &device->set_layout));
    const VkPipelineLayoutCreateInfo layout = {
        VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = 1,
        .pSetLayouts = &device->set_layout,
        .pushConstantRangeCount = 1,
        .pPushConstantRanges =
            &(VkPushConstantRange){VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(trp_vk_push)},
    };
    return CALL(error, vkCreatePipelineLayout, device->logical, &layout, NULL,
                &device->pipeline_layout);
}

trp_status trp_vk_connect(trp_vk_device *device, trp_error *error)
{
    device->queue_lock = device->memory_lock = device->compile_lock = device->pipeline_lock =
        device->idle_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    const VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .pEngineName = "troupe",
                                           .apiVersion = VK_API_VERSION_1_2};
    const VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    TRY(CALL(error, vkCreateInstance, &info, NULL, &device->instance));
    TRY(choose_physical(device, error));
    TRY(create_logical(device, error));
    return create_layout(device, error);
}

void trp_vk_disconnect(trp_vk_device *device)
{
    if (device->logical) {
        vkDestroyPipelineLayout(device->logical, device->pipeline_layout, NULL);
        vkDestroyDescriptorSetLayout(device->logical, device->set_layout, NULL);
        vkDestroyDevice(device->logical, NULL);
    }
    vkDestroyInstance(device->instance, NULL);
}
