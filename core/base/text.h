/* Text in buffers of a fixed size, and lists of names. */
#pragma once

#include "base/common.h"

/* Adds to the string in an array. What does not fit is cut off. */
#define TRP_APPEND(array, ...) trp_append_text(array, sizeof(array), __VA_ARGS__)
void trp_append_text(char *text, size_t capacity, const char *format, ...) TRP_PRINTF(3, 4);

/* The names in the list, which may be NULL, have spaces or commas between them. */
bool trp_is_listed(const char *list, const char *name);
