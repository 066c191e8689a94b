/* How weights lie on the device, where that is not as the launch describes them.
 *
 * - A conv's constant weights have the filters innermost, then the channels, then the window: the
 *   order in which the shaders read them.
 * - An encoded matrix stays as it is, so a matmul and a gather share it. Its strides count codes.
 * - Where a matmul may round its constant weights, they are encoded as halves.h says. */
#pragma once

#include "device.h"

typedef struct trp_vk_packed {
    VkDeviceAddress address; /* If not 0, stands for the operand. The model owns it. */
    size_t operand;
    trp_encoding encoding; /* Unless it has no bits. */
} trp_vk_packed;

static inline bool is_packed(const trp_vk_packed *packed)
{
    return packed->address || packed->encoding.bits;
}

typedef struct trp_vk_packed_launch {
    trp_launch launch;
    trp_operand operands[TRP_MAX_OPERANDS];
    int64_t strides[TRP_MAX_RANK];
} trp_vk_packed_launch;

/* Packs the launch's weights, if that is of use. */
trp_status trp_vk_pack(const trp_vk_device *device, const trp_launch *launch, trp_vk_packed *out,
                       trp_error *error);
/* The launch as its shader sees it. It may live in `room`, and point into `packed`. */
const trp_launch *trp_vk_as_packed(const trp_launch *launch, const trp_vk_packed *packed,
                                   trp_vk_packed_launch *room);
