/* A conv's constant weights are stored with the filters innermost, then the channels, then the
 * window: the order in which the shaders read them. */
#pragma once

#include "support.h"

#define PACKED_OPERAND 1

typedef struct trp_vk_packed_launch {
    trp_launch launch;
    trp_operand operands[TRP_MAX_OPERANDS];
    int64_t strides[TRP_MAX_RANK];
} trp_vk_packed_launch;

bool trp_vk_should_pack(const trp_launch *launch);
/* The launch with the strides of its packed weights. It lives in `room`. */
const trp_launch *trp_vk_as_packed(const trp_launch *launch, trp_vk_packed_launch *room);
/* The model owns the result. */
trp_status trp_vk_pack(const trp_host *host, const trp_launch *launch, VkDeviceAddress *out_address,
                       trp_error *error);
