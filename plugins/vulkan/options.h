/* What may follow "vulkan:". docs/vulkan.md describes each. */
#pragma once

#include "support.h"

#include <limits.h>

typedef struct trp_vk_options {
    int64_t index; /* Negative for the best device. */
    int64_t staging;
    int64_t memory;
    int64_t max_groups; /* Of one dispatch. */
    int64_t max_trips;  /* Of one loop in a shader. */
    int64_t max_work;   /* Of one submission, in arithmetic operations. */
    int64_t units;      /* Multiprocessors, or compute units. 0 until the device is known. */
    char cache[PATH_MAX];
} trp_vk_options;

trp_status trp_vk_parse_options(const char *text, trp_vk_options *out, trp_error *error);
