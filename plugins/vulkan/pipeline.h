/* From GLSL to a compute pipeline. Kernels with the same source share one. */
#pragma once

#include "device.h"

typedef struct trp_vk_pipeline {
    struct trp_vk_pipeline *next;
    size_t references, length;
    VkPipeline handle; /* Null until it is compiled. */
    char source[];
} trp_vk_pipeline;

/* NULL if there is no memory. */
trp_vk_pipeline *trp_vk_acquire_pipeline(trp_vk_device *device, const char *source);
/* Compiles all that were acquired and are not yet compiled, on the runtime's workers. */
trp_status trp_vk_compile_pipelines(void *opaque, trp_error *error);
/* Accepts NULL. */
void trp_vk_release_pipeline(trp_vk_device *device, trp_vk_pipeline *pipeline);
