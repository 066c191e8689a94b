/* Whole files: reading one, saying what kind it is, and writing one. */
#pragma once

#include "base/region.h"

typedef struct trp_bytes {
    const uint8_t *data;
    size_t size;
} trp_bytes;

static inline trp_bytes trp_bytes_after(trp_bytes bytes, size_t count)
{
    return (trp_bytes){bytes.data + count, bytes.size - count};
}

bool trp_bytes_start_with(trp_bytes bytes, const char *prefix);

trp_bytes trp_read_file(trp_region *region, const char *path);

/* The folder that holds `path`, with symbolic links left as they are. */
const char *trp_parent_dir(trp_region *region, const char *path);

/* Such as "a Git LFS pointer", for a file that failed to read. NULL if it is nothing known. */
const char *trp_guess_file_kind(trp_bytes bytes);

/* Replaces the file with the parts, end to end, or leaves it as it was. Links are followed, and a
 * pipe or device is written to. */
void trp_write_file(trp_region *region, const char *path, const trp_bytes *parts, size_t count);
