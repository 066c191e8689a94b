#include "recording.h"

#include <string.h>

#define MAX_IDLE_RECORDINGS 64
/* Before the table comes the word where a shader reports a bad index. */
#define TABLE_START SPAN_ALIGNMENT
#define WORKING_STAGES (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT)

/* The commands of one command buffer. Copies name places and sizes, which change more often than
 * dispatches do, so they get pieces of their own that can be recorded again. */
typedef struct piece {
    size_t begin, end;
} piece;

typedef struct trp_vk_recording {
    struct trp_vk_recording *next;
    size_t command_count, table_size;
    trp_vk_span mapped_table, device_table; /* The second only where memory is not mappable. */
    VkCommandPool command_pool;
    LIST(piece) pieces;
    VkCommandBuffer *buffers; /* One for each piece. */
    VkDescriptorPool descriptor_pool;
    VkDescriptorSet table_set;
    VkQueryPool times; /* If it is timed: the start, then the end of each launch. */
    VkFence fence;
    trp_vk_command commands[];
} recording;

static void destroy(trp_vk_device *device, recording *gone)
{
    vkDestroyFence(device->logical, gone->fence, NULL);
    vkDestroyCommandPool(device->logical, gone->command_pool, NULL);
    vkDestroyQueryPool(device->logical, gone->times, NULL);
    vkDestroyDescriptorPool(device->logical, gone->descriptor_pool, NULL);
    trp_vk_free(device, gone->mapped_table.address);
    trp_vk_free(device, gone->device_table.address);
    trp_vk_delete(device->heap, gone->pieces.items);
    trp_vk_delete(device->heap, gone->buffers);
    trp_vk_delete(device->heap, gone);
}

/* ---- Recording ---- */

static trp_status create_table(trp_vk_device *device, recording *made, trp_error *error)
{
    size_t size = TABLE_START + made->table_size + TABLE_RANGE;
    TRY(trp_vk_allocate(device, FOR_TABLES, size, &made->mapped_table, error));
    if (!device->is_mappable)
        TRY(trp_vk_allocate(device, ON_DEVICE, size, &made->device_table, error));

    const VkDescriptorPoolSize room = {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
    const VkDescriptorPoolCreateInfo pool = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                             .maxSets = 1, .poolSizeCount = 1, .pPoolSizes = &room};
    TRY(CALL(error, vkCreateDescriptorPool, device->logical, &pool, NULL, &made->descriptor_pool));
    const VkDescriptorSetAllocateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL,
                                             made->descriptor_pool, 1, &device->set_layout};
    TRY(CALL(error, vkAllocateDescriptorSets, device->logical, &set, &made->table_set));
    trp_vk_span table = device->is_mappable ? made->mapped_table : made->device_table;
    const VkWriteDescriptorSet write = {
        VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
        .dstSet = made->table_set,
        .descriptorCount = 1,
        .descriptorType = room.type,
        .pBufferInfo =
            &(VkDescriptorBufferInfo){table.buffer, table.offset + TABLE_START, TABLE_RANGE},
    };
    vkUpdateDescriptorSets(device->logical, 1, &write, 0, NULL);
    return TRP_OK;
}

static void record_barrier(VkCommandBuffer buffer, bool for_host)
{
    const VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    const VkAccessFlags reads =
        VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes,
                                     for_host ? VK_ACCESS_HOST_READ_BIT : reads | writes};
    vkCmdPipelineBarrier(buffer, WORKING_STAGES,
                         for_host ? VK_PIPELINE_STAGE_HOST_BIT : WORKING_STAGES, 0, 1, &barrier, 0,
                         NULL, 0, NULL);
}

static void record_dispatch(const trp_vk_device *device, const recording *made,
                            VkCommandBuffer buffer, const trp_vk_command *command)
{
    const trp_vk_push push = {made->mapped_table.address, command->first_group, command->phase,
                              command->launch};
    vkCmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, command->pipeline);
    vkCmdBindDescriptorSets(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, device->pipeline_layout, 0, 1,
                            &made->table_set, 1, &command->table_offset);
    vkCmdPushConstants(buffer, device->pipeline_layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof push,
                       &push);
    vkCmdDispatch(buffer, command->groups, 1, 1);
}

static void record_start(const recording *made, VkCommandBuffer buffer, uint32_t launch_count)
{
    if (made->device_table.address && made->table_size) {
        const VkBufferCopy region = {made->mapped_table.offset + TABLE_START,
                                     made->device_table.offset + TABLE_START, made->table_size};
        vkCmdCopyBuffer(buffer, made->mapped_table.buffer, made->device_table.buffer, 1, &region);
    }
    /* Also shows this batch what earlier ones wrote. */
    record_barrier(buffer, false);
    if (made->times) {
        vkCmdResetQueryPool(buffer, made->times, 0, launch_count + 1);
        vkCmdWriteTimestamp(buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, made->times, 0);
    }
}

static trp_status record_piece(trp_vk_device *device, const recording *made, size_t number,
                               uint32_t launch_count, trp_error *error)
{
    VkCommandBuffer buffer = made->buffers[number];
    piece own = made->pieces.items[number];
    TRY(CALL(error, vkBeginCommandBuffer, buffer,
             &(VkCommandBufferBeginInfo){VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO}));
    if (own.begin == 0)
        record_start(made, buffer, launch_count);
    for (const trp_vk_command *command = made->commands + own.begin;
         command < made->commands + own.end; command++) {
        switch (command->kind) {
        case DISPATCH:
            record_dispatch(device, made, buffer, command);
            break;
        case COPY:
            vkCmdCopyBuffer(buffer, command->from, command->to, 1, &command->region);
            break;
        case BARRIER:
            record_barrier(buffer, false);
            break;
        case END_OF_LAUNCH:
            if (made->times)
                vkCmdWriteTimestamp(buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, made->times,
                                    command->launch + 1);
            break;
        case END_OF_SUBMISSION:
            break;
        }
    }
    if (own.end == made->command_count)
        record_barrier(buffer, true);
    return CALL(error, vkEndCommandBuffer, buffer);
}

/* It ends with a submission, or where copies give way to dispatches or dispatches to copies. */
static size_t end_of_piece(const recording *made, size_t at)
{
    for (const trp_vk_command *work = NULL; at < made->command_count; at++) {
        const trp_vk_command *command = &made->commands[at];
        if (command->kind == END_OF_SUBMISSION)
            return at + 1;
        if (command->kind != COPY && command->kind != DISPATCH)
            continue;
        if (work && work->kind != command->kind)
            break;
        work = command;
    }
    return at;
}

static trp_status record_commands(trp_vk_device *device, recording *made, uint32_t launch_count,
                                  trp_error *error)
{
    for (piece next = {0}; next.end < made->command_count;) {
        if (!RESERVE(device->heap, made->pieces, 1))
            return trp_vk_fail_nomem(error);
        next = (piece){next.end, end_of_piece(made, next.end)};
        made->pieces.items[made->pieces.count++] = next;
    }
    if (!(made->buffers = trp_vk_new(device->heap, made->pieces.count * sizeof(VkCommandBuffer))))
        return trp_vk_fail_nomem(error);
    const VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL,
                                              made->command_pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                              (uint32_t)made->pieces.count};
    TRY(CALL(error, vkAllocateCommandBuffers, device->logical, &info, made->buffers));
    for (size_t i = 0; i < made->pieces.count; i++)
        TRY(record_piece(device, made, i, launch_count, error));
    return TRP_OK;
}

static trp_status update_copies(trp_vk_device *device, recording *known,
                                const trp_vk_command_list *list, trp_error *error)
{
    for (size_t i = 0; i < known->pieces.count; i++) {
        piece own = known->pieces.items[i];
        size_t size = (own.end - own.begin) * sizeof *known->commands;
        if (memcmp(known->commands + own.begin, list->commands.items + own.begin, size) != 0) {
            memcpy(known->commands + own.begin, list->commands.items + own.begin, size);
            TRY(record_piece(device, known, i, list->launch_count, error));
        }
    }
    return TRP_OK;
}

static trp_status record(trp_vk_device *device, recording *made, uint32_t launch_count,
                         bool is_timed, trp_error *error)
{
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                          .queueFamilyIndex = device->queue_family};
    const VkFenceCreateInfo fence = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    const VkQueryPoolCreateInfo times = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                         .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                         .queryCount = launch_count + 1};
    TRY(CALL(error, vkCreateCommandPool, device->logical, &pool, NULL, &made->command_pool));
    TRY(CALL(error, vkCreateFence, device->logical, &fence, NULL, &made->fence));
    if (is_timed)
        TRY(CALL(error, vkCreateQueryPool, device->logical, &times, NULL, &made->times));
    TRY(create_table(device, made, error));
    return record_commands(device, made, launch_count, error);
}

/* ---- The idle ones ---- */

/* In all but what its copies copy. */
static bool matches(const recording *known, const trp_vk_command_list *list, bool is_timed)
{
    bool same = known->command_count == list->commands.count &&
                known->table_size == list->table.count &&
                (known->times != VK_NULL_HANDLE) == is_timed;
    for (size_t i = 0; same && i < known->command_count; i++)
        same = memcmp(&known->commands[i], &list->commands.items[i],
                      offsetof(trp_vk_command, from)) == 0;
    return same;
}

static recording *take_idle(trp_vk_device *device, const trp_vk_command_list *list, bool is_timed)
{
    pthread_mutex_lock(&device->idle_lock);
    recording **link = &device->idle_recordings, *found;
    while ((found = *link) && !matches(found, list, is_timed))
        link = &found->next;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&device->idle_lock);
    return found;
}

static void keep_idle(trp_vk_device *device, recording *used)
{
    pthread_mutex_lock(&device->idle_lock);
    used->next = device->idle_recordings;
    device->idle_recordings = used;
    recording **link = &used->next;
    for (int count = 1; *link && count < MAX_IDLE_RECORDINGS; count++)
        link = &(*link)->next;
    if (*link)
        destroy(device, *link);
    *link = NULL;
    pthread_mutex_unlock(&device->idle_lock);
}

static bool uses_pipeline(const recording *known, VkPipeline pipeline)
{
    for (const trp_vk_command *command = known->commands;
         command < known->commands + known->command_count; command++)
        if (command->kind == DISPATCH && command->pipeline == pipeline)
            return true;
    return false;
}

void trp_vk_forget_recordings(trp_vk_device *device, VkPipeline pipeline)
{
    pthread_mutex_lock(&device->idle_lock);
    for (recording **link = &device->idle_recordings, *each; (each = *link);) {
        if (pipeline == VK_NULL_HANDLE || uses_pipeline(each, pipeline)) {
            *link = each->next;
            destroy(device, each);
        } else {
            link = &each->next;
        }
    }
    pthread_mutex_unlock(&device->idle_lock);
}

/* ---- Running ---- */

static trp_status run(trp_vk_device *device, const recording *ready,
                      const trp_vk_command_list *list, uint32_t *out_failed, trp_error *error)
{
    char *mapped = memset(ready->mapped_table.mapped, 0, sizeof *out_failed);
    if (list->table.count)
        memcpy(mapped + TABLE_START, list->table.items, list->table.count);
    trp_status status = CALL(error, vkResetFences, device->logical, 1, &ready->fence);
    pthread_mutex_lock(&device->queue_lock);
    for (size_t first = 0, i = 0; status == TRP_OK && i < ready->pieces.count; i++) {
        bool is_last = i + 1 == ready->pieces.count;
        if (!is_last && ready->commands[ready->pieces.items[i].end - 1].kind != END_OF_SUBMISSION)
            continue;
        const VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                   .commandBufferCount = (uint32_t)(i + 1 - first),
                                   .pCommandBuffers = ready->buffers + first};
        status = CALL(error, vkQueueSubmit, device->queue, 1, &info,
                      is_last ? ready->fence : VK_NULL_HANDLE);
        first = i + 1;
    }
    /* What was submitted must not outlive the run's memory. */
    if (status != TRP_OK)
        vkQueueWaitIdle(device->queue);
    pthread_mutex_unlock(&device->queue_lock);
    TRY(status);
    TRY(CALL(error, vkWaitForFences, device->logical, 1, &ready->fence, VK_TRUE, UINT64_MAX));
    memcpy(out_failed, mapped, sizeof *out_failed);
    return TRP_OK;
}

static trp_status report_times(const trp_vk_device *device, const recording *done,
                               uint32_t launch_count, trp_time_fn *report, void *context,
                               trp_error *error)
{
    uint64_t start = 0, begin = 0;
    for (uint32_t i = 0; i <= launch_count; i++) {
        uint64_t ticks;
        TRY(CALL(error, vkGetQueryPoolResults, device->logical, done->times, i, 1, sizeof ticks,
                 &ticks, sizeof ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
        start = i ? start : ticks;
        ticks = (ticks - start) & UINT64_MAX >> (64 - device->timestamp_bits);
        uint64_t end =
            MAX(begin, (uint64_t)((double)ticks * device->properties.limits.timestampPeriod));
        if (i > 0)
            report(context, begin, end);
        begin = end;
    }
    return TRP_OK;
}

trp_status trp_vk_run_commands(trp_vk_device *device, const trp_vk_command_list *list,
                               trp_time_fn *report, void *context, uint32_t *out_failed,
                               trp_error *error)
{
    bool is_timed = report && device->timestamp_bits > 0;
    trp_status status;
    recording *ready = take_idle(device, list, is_timed);
    if (ready) {
        status = update_copies(device, ready, list, error);
    } else {
        size_t size = list->commands.count * sizeof *ready->commands;
        if (!(ready = trp_vk_new(device->heap, sizeof *ready + size)))
            return trp_vk_fail_nomem(error);
        ready->command_count = list->commands.count;
        ready->table_size = list->table.count;
        memcpy(ready->commands, list->commands.items, size);
        status = record(device, ready, list->launch_count, is_timed, error);
    }
    if (status == TRP_OK)
        status = run(device, ready, list, out_failed, error);
    if (status == TRP_OK && is_timed)
        status = report_times(device, ready, list->launch_count, report, context, error);
    if (status == TRP_OK)
        keep_idle(device, ready);
    else
        destroy(device, ready);
    return status;
}
