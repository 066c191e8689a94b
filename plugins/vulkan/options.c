#include "options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Longer sums would lose precision. */
#define MAX_TRIPS 8192
/* Well under a second on a small integrated card, so that no watchdog ends it. */
#define MAX_WORK ((int64_t)1 << 35)
#define MAX_UNITS 65536
#define CACHE "cache="

static bool read_number(const char *text, const char *end, int64_t least, int64_t *out)
{
    char *stop;
    errno = 0;
    *out = strtoll(text, &stop, 10);
    return stop > text && stop == end && !errno && *out >= least;
}

static bool read_option(const char *text, const char *end, trp_vk_options *options)
{
    if (strncmp(text, CACHE, strlen(CACHE)) == 0) {
        size_t length = (size_t)(end - text) - strlen(CACHE);
        (void)snprintf(options->cache, sizeof options->cache, "%.*s", (int)length, end - length);
        return length > 0 && length < sizeof options->cache;
    }
    const struct {
        const char *prefix;
        int64_t least, *value;
    } known[] = {
        {"staging=", 0, &options->staging},
        {"memory=", 1, &options->memory},
        {"max_groups=", 1, &options->max_groups},
        {"max_trips=", 1, &options->max_trips},
        {"max_work=", 1, &options->max_work},
        {"units=", 1, &options->units},
        {"", 0, &options->index},
    };
    size_t i = 0;
    while (strncmp(text, known[i].prefix, strlen(known[i].prefix)) != 0)
        i++;
    return read_number(text + strlen(known[i].prefix), end, known[i].least, known[i].value);
}

trp_status trp_vk_parse_options(const char *text, trp_vk_options *out, trp_error *error)
{
    *out = (trp_vk_options){-1, 0, INT64_MAX, INT32_MAX, MAX_TRIPS, MAX_WORK};
    while (*text) {
        const char *end = strchrnul(text, ',');
        if (!read_option(text, end, out))
            return trp_vk_fail(
                error, TRP_ERR_ARGUMENT,
                "bad option '%.*s'; expected a device's index, cache=FOLDER, "
                "staging=1, memory=BYTES, units=N, max_groups=N, max_trips=N or max_work=N",
                (int)(end - text), text);
        text = end + (*end == ',');
    }
    out->max_trips = MIN(out->max_trips, MAX_TRIPS);
    out->units = MIN(out->units, MAX_UNITS);
    return TRP_OK;
}
