#include "trace/text.h"

#include <stdio.h>
#include <utf8proc.h>

static char *put_pair(char *out, uint64_t number)
{
#define TENS(d) d "0" d "1" d "2" d "3" d "4" d "5" d "6" d "7" d "8" d "9"
    static const char pairs[] = TENS("0") TENS("1") TENS("2") TENS("3") TENS("4") TENS("5")
        TENS("6") TENS("7") TENS("8") TENS("9");
    return mempcpy(out, &pairs[2 * number], 2);
}

static char *put_four_digits(char *out, uint64_t number)
{
    return put_pair(put_pair(out, number / 100), number % 100);
}

char *trp_put_number(char *out, uint64_t number)
{
    if (number >= 10000)
        return put_four_digits(trp_put_number(out, number / 10000), number % 10000);
    if (number >= 1000)
        return put_four_digits(out, number);
    if (number >= 100)
        *out++ = (char)('0' + number / 100);
    if (number >= 10)
        return put_pair(out, number % 100);
    *out = (char)('0' + number);
    return out + 1;
}

char *trp_put_microseconds(char *out, uint64_t nanoseconds)
{
    char *point = trp_put_number(out, nanoseconds / 1000);
    out = put_four_digits(point, nanoseconds % 1000);
    *point = '.';
    return out;
}

char *trp_put_real(char *out, double number)
{
    char text[48];
    snprintf(text, sizeof text, "%.16e", number);
    /* The locale's decimal point, of however many bytes, lies after the first digit. */
    size_t lead = text[0] == '-' ? 2 : 1;
    out = trp_put(mempcpy(out, text, lead), ".");
    return trp_put(out, strpbrk(text + lead, "0123456789"));
}

static char *put_escape(char *out, unsigned char code)
{
    out = trp_put(out, "\\u00");
    *out++ = "0123456789abcdef"[code >> 4];
    *out++ = "0123456789abcdef"[code & 15];
    return out;
}

char *trp_put_text(char *out, const char *text, size_t limit)
{
    const unsigned char *next = (const unsigned char *)(text ? text : "");
    const unsigned char *end = next + strnlen((const char *)next, limit);
    *out++ = '"';
    for (utf8proc_ssize_t length; next < end; next += TRP_MAX(length, 1)) {
        length = *next < 0x80 ? 1 : utf8proc_iterate(next, end - next, &(int32_t){0});
        /* Controls and '<' are escaped so that the file is inert in a terminal and in a page. */
        if (*next < ' ' || *next == '"' || *next == '\\' || *next == '<' || *next == 0x7f)
            out = put_escape(out, *next);
        else if (length == 1)
            *out++ = (char)*next;
        else if (length < 0)
            out = trp_put(out, "\\ufffd");
        else if (next[0] == 0xc2 && next[1] < 0xa0)
            out = put_escape(out, next[1]);
        else
            out = mempcpy(out, next, (size_t)length);
    }
    *out++ = '"';
    return out;
}
