/* Saying where a plugin crashed. */
#pragma once

#include "base/common.h"

/* From now on, a crash prints this on its way out. One thread at a time may call it. */
void on_crash_print(const char *format, ...) TRP_PRINTF(1, 2);
