/* Putting one sample through a device, as the host would, and judging what comes back. */
#pragma once

#include "backend/registry.h"
#include "sample.h"

/* The host's services, for samples. */
trp_host trial_host(const trp_allocator *heap);

/* False if the device declines the launch. Raises, in the sample's region, what it gets wrong. */
bool try_sample(const trp_device *device, sample *made);
