/* Writes events as the Chrome Trace Event JSON of docs/trace-format.md. */
#pragma once

#include "trace/history.h"

typedef struct trp_trace_writer {
    int file;
    int failure;                /* The errno of the first write that failed. */
    uint32_t recording, serial; /* The second tells this file from the process's others. */
    uint64_t origin, latest, next_id;
    uint64_t backlogged[1024]; /* By a hash: actors whose depth was last written as above 0. */
    size_t used;
    char buffer[(size_t)256 << 10];
} trp_trace_writer;

/* `origin` is the time that becomes 0. Returns 0 or an errno; so does trp_writer_close. */
TRP_MUST_USE int trp_writer_open(trp_trace_writer *writer, const char *path, uint64_t origin,
                                 uint32_t recording, size_t workers);
/* The file then holds all of it, whatever happens to the process. Its times are changed. */
void trp_writer_add(trp_trace_writer *writer, trp_history *history);
TRP_MUST_USE int trp_writer_close(trp_trace_writer *writer);
