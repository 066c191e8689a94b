/* For TRP_PRECISION_FAST: a matmul's float32 weights as float16, with a power of two for each
 * column that keeps float32's range. It is an encoding of the plugin's own, with one block to a
 * line, whose 16-bit codes are the float16s. */
#pragma once

#include "support.h"

/* False if the launch's weights must stay as they are. */
bool trp_vk_plan_halves(const trp_launch *launch, trp_encoding *out);

typedef struct trp_vk_halving {
    const trp_thread_pool *pool;
    const trp_operand *weights;
    const trp_encoding *encoding;
    const char *elements; /* These two are trp_vk_fill_halves's to set. */
    char *packed;
} trp_vk_halving;

/* Its context is a trp_vk_halving. */
trp_pack_fn trp_vk_fill_halves;
