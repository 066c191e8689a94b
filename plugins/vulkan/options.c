#include "options.h"

#include <ctype.h>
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

typedef struct number_option {
    const char *prefix;
    int64_t *value, least, most;
    bool is_bytes; /* K, M or G may follow. */
} number_option;

static bool read_number(const char *text, const char *end, const number_option *option)
{
    static const char units[] = "KMG";
    char *stop;
    errno = 0;
    const int64_t number = strtoll(text, &stop, 10);
    const char *unit =
        option->is_bytes && stop + 1 == end ? strchr(units, toupper((unsigned char)*stop)) : NULL;
    const int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (stop == text || (stop != end && !unit) || errno || number < option->least ||
        number > option->most >> shift)
        return false;
    *option->value = number << shift;
    return true;
}

static bool read_option(const char *text, const char *end, trp_vk_options *options)
{
    if (strncmp(text, CACHE, strlen(CACHE)) == 0) {
        size_t length = (size_t)(end - text) - strlen(CACHE);
        (void)snprintf(options->cache, sizeof options->cache, "%.*s", (int)length, end - length);
        return length > 0 && length < sizeof options->cache;
    }
    const number_option known[] = {
        {"staging=", &options->staging, 0, 1},
        {"memory=", &options->memory, 1, INT64_MAX, true},
        {"max_groups=", &options->max_groups, 1, INT64_MAX},
        {"max_trips=", &options->max_trips, 1, INT64_MAX},
        {"max_work=", &options->max_work, 1, INT64_MAX},
        {"units=", &options->units, 1, INT64_MAX},
        {"", &options->index, 0, INT64_MAX},
    };
    size_t i = 0;
    while (strncmp(text, known[i].prefix, strlen(known[i].prefix)) != 0)
        i++;
    return read_number(text + strlen(known[i].prefix), end, &known[i]);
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
