/* Recorded command buffers. Tensors' addresses and sizes are in a table and not in the commands, so
 * a batch that asks for the same dispatches as an earlier one records at most its copies. */
#pragma once

#include "memory.h"

/* Compared as bytes, so it has no padding. */
typedef struct trp_vk_command {
    enum {
        DISPATCH,
        COPY,
        BARRIER,
        END_OF_LAUNCH,
        END_OF_SUBMISSION,
    } kind;
    uint32_t launch, phase, first_group, groups, table_offset;
    VkPipeline pipeline;
    VkBuffer from, to; /* From here on, only for a copy. */
    uint32_t from_slab, to_slab;
    VkBufferCopy region;
} trp_vk_command;

typedef struct trp_vk_command_list {
    LIST(trp_vk_command) commands;
    LIST(char) table;
    uint32_t launch_count;
} trp_vk_command_list;

/* Runs the commands and waits. `*out_failed` is 1 + a launch that met a bad index, or 0. */
trp_status trp_vk_run_commands(trp_vk_device *device, const trp_vk_command_list *list,
                               trp_time_fn *report, void *context, uint32_t *out_failed,
                               trp_error *error);

/* Destroys the idle recordings that use a pipeline; or, for VK_NULL_HANDLE, all of them. */
void trp_vk_forget_recordings(trp_vk_device *device, VkPipeline pipeline);
