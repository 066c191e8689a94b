#include "options.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Longer sums would lose precision. */
#define MAX_TRIPS 8192
/* Well under a second on a small integrated card, so that no watchdog ends it. */
#define MAX_WORK ((int64_t)1 << 35)

static bool read_number(const char *text, const char *end, int64_t least, int64_t *out)
{
    char *stop;
    errno = 0;
    *out = strtoll(text, &stop, 10);
    return stop > text && stop == end && !errno && *out >= least;
}

static bool read_option(const char *text, const char *end, trp_vk_options *options)
{
    const struct {
        const char *prefix;
        int64_t least, *value;
    } known[] = {
        {"staging=", 0, &options->staging},       {"memory=", 1, &options->memory},
        {"max_groups=", 1, &options->max_groups}, {"max_trips=", 1, &options->max_trips},
        {"max_work=", 1, &options->max_work},     {"", 0, &options->index},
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
            return trp_vk_fail(error, TRP_ERR_ARGUMENT,
                               "bad option '%.*s'; expected a device's index, staging=1, "
                               "memory=BYTES, max_groups=N, max_trips=N or max_work=N",
                               (int)(end - text), text);
        text = end + (*end == ',');
    }
    out->max_trips = MIN(out->max_trips, MAX_TRIPS);
    return TRP_OK;
}
