/* Writing to a file, which may be a pipe. */
#pragma once

#include <stddef.h>

/* Returns 0 or an errno. A reader that has left, or a limit on the size of files, is an error and
 * raises no signal. */
int trp_write_all(int descriptor, const void *bytes, size_t size);
