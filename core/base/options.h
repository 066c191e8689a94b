/* Structures that a caller fills in, and that may grow from release to release. */
#pragma once

#include "base/error.h"

/* Copies a caller's options, which begin with their size and may be NULL, over zeroed defaults. */
TRP_MUST_USE trp_status trp_copy_options(void *options, size_t size, const void *given,
                                         trp_error *error);
