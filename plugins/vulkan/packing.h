/* A conv's constant weights are stored with the filters innermost, then the channels, then the
 * window: the order in which the shaders read them. */
#pragma once

#include "device.h"

typedef struct trp_vk_packed {
    VkDeviceAddress address; /* If not 0, stands for the operand. The model owns it. */
    size_t operand;
} trp_vk_packed;

typedef struct trp_vk_packed_launch {
    trp_launch launch;
    trp_operand operands[TRP_MAX_OPERANDS];
    int64_t strides[TRP_MAX_RANK];
} trp_vk_packed_launch;

/* Packs the launch's weights, if that is of use. */
trp_status trp_vk_pack(const trp_vk_device *device, const trp_launch *launch, trp_vk_packed *out,
                       trp_error *error);
/* The launch as its shader sees it. It may live in `room`. */
const trp_launch *trp_vk_as_packed(const trp_launch *launch, const trp_vk_packed *packed,
                                   trp_vk_packed_launch *room);
