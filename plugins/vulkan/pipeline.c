#include "pipeline.h"

#include "recording.h"

#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <string.h>

static trp_status create(trp_vk_device *device, trp_vk_compiled compiled, VkPipelineCache cache,
                         VkPipeline *out, trp_error *error)
{
    const VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = compiled.code_size, .pCode = compiled.code};
    VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main"},
        .layout = device->pipeline_layout,
    };
    TRY(CALL(error, vkCreateShaderModule, device->logical, &code, NULL, &info.stage.module));
    trp_status status =
        CALL(error, vkCreateComputePipelines, device->logical, cache, 1, &info, NULL, out);
    vkDestroyShaderModule(device->logical, info.stage.module, NULL);
    return status;
}

static void save(trp_vk_device *device, const char *source, trp_vk_compiled compiled,
                 VkPipelineCache cache)
{
    if (vkGetPipelineCacheData(device->logical, cache, &compiled.driver_size, NULL) != VK_SUCCESS)
        return;
    void *data = trp_vk_new(device->heap, compiled.driver_size);
    compiled.driver_data = data;
    if (data &&
        vkGetPipelineCacheData(device->logical, cache, &compiled.driver_size, data) == VK_SUCCESS)
        trp_vk_write_cached(&device->cache, source, compiled);
    trp_vk_delete(device->heap, data);
}

/* Each pipeline has a driver's cache of its own, so that a file holds just one. */
static trp_status create_with_cache(trp_vk_device *device, trp_vk_pipeline *pipeline,
                                    trp_vk_compiled compiled, trp_error *error)
{
    if (device->cache.folder < 0)
        return create(device, compiled, VK_NULL_HANDLE, &pipeline->handle, error);
    const VkPipelineCacheCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                            .initialDataSize = compiled.driver_size,
                                            .pInitialData = compiled.driver_data};
    VkPipelineCache cache;
    TRY(CALL(error, vkCreatePipelineCache, device->logical, &info, NULL, &cache));
    trp_status status = create(device, compiled, cache, &pipeline->handle, error);
    if (status == TRP_OK && !compiled.driver_data)
        save(device, pipeline->source, compiled, cache);
    vkDestroyPipelineCache(device->logical, cache, NULL);
    return status;
}

static trp_vk_compiled generate_code(glslang_program_t *program)
{
    glslang_program_SPIRV_generate(program, GLSLANG_STAGE_COMPUTE);
    return (trp_vk_compiled){glslang_program_SPIRV_get_ptr(program),
                             .code_size =
                                 glslang_program_SPIRV_get_size(program) * sizeof(uint32_t)};
}

static trp_status compile(trp_vk_device *device, trp_vk_pipeline *pipeline, trp_error *error)
{
    const glslang_input_t input = {
        .language = GLSLANG_SOURCE_GLSL,
        .stage = GLSLANG_STAGE_COMPUTE,
        .client = GLSLANG_CLIENT_VULKAN,
        .client_version = GLSLANG_TARGET_VULKAN_1_2,
        .target_language = GLSLANG_TARGET_SPV,
        .target_language_version = GLSLANG_TARGET_SPV_1_5,
        .code = pipeline->source,
        .default_version = 450,
        .default_profile = GLSLANG_NO_PROFILE,
        .resource = glslang_default_resource(),
    };
    glslang_shader_t *shader = glslang_shader_create(&input);
    glslang_program_t *program = glslang_program_create();
    glslang_program_add_shader(program, shader);
    bool compiled =
        glslang_shader_preprocess(shader, &input) && glslang_shader_parse(shader, &input) &&
        glslang_program_link(program, GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT);
    trp_status status =
        compiled ? create_with_cache(device, pipeline, generate_code(program), error)
                 : trp_vk_fail(error, TRP_ERR_DEVICE, "a generated shader does not compile: %s%s",
                               glslang_shader_get_info_log(shader),
                               glslang_program_get_info_log(program));
    glslang_program_delete(program);
    glslang_shader_delete(shader);
    return status;
}

typedef struct job {
    trp_vk_device *device;
    trp_vk_pipeline *pipeline;
    bool was_cached;
    trp_status status;
    trp_error error;
} job;

static void run_job(void *context, size_t tile, size_t worker)
{
    (void)worker;
    job *own = (job *)context + tile;
    trp_vk_compiled compiled;
    void *file = trp_vk_read_cached(&own->device->cache, own->pipeline->source, &compiled);
    own->was_cached = file;
    own->status = file ? create_with_cache(own->device, own->pipeline, compiled, &own->error)
                       : compile(own->device, own->pipeline, &own->error);
    trp_vk_delete(own->device->heap, file);
}

/* Each job holds a reference, since its pipeline may be that of another load, which may fail. */
static job *list_jobs(trp_vk_device *device, size_t *out_count)
{
    pthread_mutex_lock(&device->pipeline_lock);
    size_t count = 0;
    for (const trp_vk_pipeline *each = device->pipelines; each; each = each->next)
        count += !each->handle;
    job *jobs = trp_vk_new(device->heap, count * sizeof *jobs);
    *out_count = jobs ? count : 0;
    for (trp_vk_pipeline *each = device->pipelines; jobs && each; each = each->next) {
        if (!each->handle) {
            each->references++;
            jobs[--count] = (job){device, each};
        }
    }
    pthread_mutex_unlock(&device->pipeline_lock);
    return jobs;
}

trp_status trp_vk_compile_pipelines(void *opaque, trp_error *error)
{
    trp_vk_device *device = opaque;
    pthread_mutex_lock(&device->compile_lock);
    size_t count;
    job *jobs = list_jobs(device, &count);
    trp_status status = jobs ? TRP_OK : trp_vk_fail_nomem(error);
    if (count > 0)
        device->pool->parallel_for(device->pool->runtime, count, run_job, jobs);
    bool cache_has_grown = false;
    for (size_t i = 0; i < count; i++) {
        cache_has_grown |= !jobs[i].was_cached;
        if (status == TRP_OK && jobs[i].status != TRP_OK)
            status = trp_vk_fail(error, jobs[i].status, "%s", jobs[i].error.message);
        trp_vk_release_pipeline(device, jobs[i].pipeline);
    }
    pthread_mutex_unlock(&device->compile_lock);
    if (cache_has_grown)
        trp_vk_prune_cache(&device->cache);
    trp_vk_delete(device->heap, jobs);
    return status;
}

trp_vk_pipeline *trp_vk_acquire_pipeline(trp_vk_device *device, const char *source)
{
    size_t length = strlen(source);
    pthread_mutex_lock(&device->pipeline_lock);
    trp_vk_pipeline *pipeline = device->pipelines;
    while (pipeline && (pipeline->length != length || strcmp(pipeline->source, source) != 0))
        pipeline = pipeline->next;
    if (pipeline) {
        pipeline->references++;
    } else if ((pipeline = trp_vk_new(device->heap, sizeof *pipeline + length + 1))) {
        *pipeline = (trp_vk_pipeline){device->pipelines, .references = 1, .length = length};
        memcpy(pipeline->source, source, length + 1);
        device->pipelines = pipeline;
    }
    pthread_mutex_unlock(&device->pipeline_lock);
    return pipeline;
}

void trp_vk_release_pipeline(trp_vk_device *device, trp_vk_pipeline *pipeline)
{
    if (!pipeline)
        return;
    pthread_mutex_lock(&device->pipeline_lock);
    if (--pipeline->references == 0) {
        trp_vk_pipeline **link = &device->pipelines;
        while (*link != pipeline)
            link = &(*link)->next;
        *link = pipeline->next;
        if (pipeline->handle)
            trp_vk_forget_recordings(device, pipeline->handle);
        vkDestroyPipeline(device->logical, pipeline->handle, NULL);
        trp_vk_delete(device->heap, pipeline);
    }
    pthread_mutex_unlock(&device->pipeline_lock);
}
