/* A file that is read a part at a time. It is never mapped, since a mapping raises SIGBUS if the
 * file shrinks meanwhile. */
#pragma once

#include "base/region.h"

#include <sys/stat.h>

typedef struct trp_input_file {
    const char *path;
    const char *label; /* What its errors start with. May be "". */
    size_t size;
    int descriptor; /* -1 if it is opened for each read. */
    struct stat about;
} trp_input_file;

/* Valid until the region is released. Raises unless it is a plain file. */
trp_input_file *trp_open_input_file(trp_region *region, const char *path, const char *label,
                                    bool stays_open);
/* The range must be within its size. Fails if it has changed since it was opened. Any thread may
 * call it. */
TRP_MUST_USE trp_status trp_read_input_file(const trp_input_file *file, size_t offset, size_t size,
                                            void *out, trp_error *error);
/* As that, but raises. */
void trp_read_file_part(trp_region *region, const trp_input_file *file, size_t offset, size_t size,
                        void *out);

trp_status trp_fail_errno(trp_error *error, const char *label, int number);
