/* Writing JSON by hand: printf is too slow for a million lines, and follows the locale.
 *
 * Each function writes at `out`, where the caller has made room, and returns the new end. */
#pragma once

#include "base/common.h"

#include <string.h>

/* The most that trp_put_text writes for `limit` bytes. */
#define TRP_TEXT_ROOM(limit) (6 * (limit) + 2)

static inline char *trp_put(char *out, const char *literal)
{
    return mempcpy(out, literal, strlen(literal));
}

char *trp_put_number(char *out, uint64_t number);
char *trp_put_microseconds(char *out, uint64_t nanoseconds);
/* It must be finite. */
char *trp_put_real(char *out, double number);
/* A quoted string of up to `limit` bytes of any text, as valid UTF-8. NULL is empty. */
char *trp_put_text(char *out, const char *text, size_t limit);
