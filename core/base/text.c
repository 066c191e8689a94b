#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void trp_append_text(char *text, size_t capacity, const char *format, ...)
{
    const size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, capacity - length, format, arguments);
    va_end(arguments);
}

bool trp_is_listed(const char *list, const char *name)
{
    for (size_t size; list && *list; list += size + strspn(list + size, ", ")) {
        size = strcspn(list, ", ");
        if (strncmp(list, name, size) == 0 && !name[size])
            return true;
    }
    return false;
}
