#include "tools/text.h"

#include "tensor/dtype.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>
#include <wchar.h>
#include <wctype.h>

/* With those that change the direction of the text around them. */
static bool is_control(wint_t character)
{
    return iswcntrl(character) || character == 0x61c || character == 0x200e ||
           character == 0x200f || (character >= 0x202a && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

/* main sets a UTF-8 locale for characters. */
static const char *mask(trp_region *region, const char *text, bool controls_too)
{
    size_t size = strlen(text);
    char *copy = TRP_COPY(region, text, size + 1);
    for (size_t at = 0, length; at < size; at += length) {
        wchar_t character;
        length = mbrtowc(&character, copy + at, size - at, &(mbstate_t){0});
        bool valid = length <= size - at && character <= 0x10ffff;
        if (!valid)
            length = 1;
        if (!valid || (controls_too && is_control((wint_t)character)))
            memset(copy + at, '?', length);
    }
    return copy;
}

const char *printable(trp_region *region, const char *text)
{
    return mask(region, text, true);
}

const char *append_item(trp_region *region, const char *list, const char *item)
{
    return trp_region_printf(region, "%s%s%s", list, *list ? ", " : "", item);
}

const char *format_type(trp_region *region, const trp_literal *literal)
{
    if (literal->dtype == TRP_NO_DTYPE)
        return "an empty optional";
    return trp_region_printf(region, "%s %s", trp_dtype_name(literal->dtype),
                             trp_format_dims((size_t)literal->rank, literal->dims).text);
}

const char *format_port_shape(trp_region *region, const trp_port *port)
{
    if (port->rank < 0)
        return "[...]";
    const char *list = "";
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dim_names[axis] ? port->dim_names[axis] : "?";
        long long size = port->dims[axis];
        list = append_item(region, list, size < 0 ? name : trp_region_printf(region, "%lld", size));
    }
    return trp_region_printf(region, "[%s]", list);
}

/* As JSON has it. A control character is an escape, and a byte that is not UTF-8 is '?'. */
static const char *quoted(trp_region *region, trp_string text)
{
    char *copy = TRP_NEW_ARRAY(region, char, text.size *strlen("\\u0000") + 3), *out = copy;
    *out++ = '"';
    for (size_t at = 0, length; at < text.size; at += length) {
        int32_t character;
        const utf8proc_ssize_t size = utf8proc_iterate(
            (const uint8_t *)text.data + at, (utf8proc_ssize_t)(text.size - at), &character);
        length = size < 0 ? 1 : (size_t)size;
        if (size < 0)
            *out++ = '?';
        else if (character == '"' || character == '\\')
            out += sprintf(out, "\\%c", character);
        else if (character <= 0xffff && is_control((wint_t)character))
            out += sprintf(out, "\\u%04x", (unsigned)character);
        else
            out = mempcpy(out, text.data + at, length);
    }
    *out = '"';
    return copy;
}

const char *format_element(trp_region *region, const trp_literal *literal, int64_t index,
                           int digits)
{
    trp_dtype dtype = literal->dtype;
    if (dtype == TRP_STRING)
        return quoted(region, ((const trp_string *)literal->data)[index]);
    if (trp_dtype_is_float(dtype))
        return trp_region_printf(region, "%.*g", digits, trp_get_real(dtype, literal->data, index));
    long long value = trp_get_integer(dtype, literal->data, index);
    if (dtype == TRP_BOOL)
        return value ? "true" : "false";
    return dtype == TRP_U64 ? trp_region_printf(region, "%llu", (unsigned long long)value)
                            : trp_region_printf(region, "%lld", value);
}

const char *format_bytes(trp_region *region, size_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < TRP_COUNTOF(units); unit++)
        amount /= 1024;
    return trp_region_printf(region, "%.*f %s", unit > 0, amount, units[unit]);
}

static void delete_json(void *root)
{
    cJSON_Delete(root);
}

cJSON *json_root(trp_region *region)
{
    cJSON *root = cJSON_CreateObject();
    trp_region_defer(region, delete_json, root);
    return root;
}

cJSON *json_append_object(cJSON *array)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

cJSON *json_text(trp_region *region, const char *text)
{
    return text ? cJSON_CreateString(mask(region, text, false)) : cJSON_CreateNull();
}

void json_add_text(trp_region *region, cJSON *object, const char *key, const char *text)
{
    cJSON_AddItemToObject(object, key, json_text(region, text));
}

cJSON *json_texts(trp_region *region, const char *const *texts, size_t count)
{
    cJSON *array = cJSON_CreateArray();
    for (size_t i = 0; i < count; i++)
        cJSON_AddItemToArray(array, json_text(region, texts[i]));
    return array;
}

void json_add_texts(trp_region *region, cJSON *object, const char *key, const char *const *texts,
                    size_t count)
{
    cJSON_AddItemToObject(object, key, json_texts(region, texts, count));
}

void json_add_count(cJSON *object, const char *key, uint64_t count)
{
    cJSON_AddNumberToObject(object, key, (double)count);
}

void json_add_tensor(trp_region *region, cJSON *object, const char *name,
                     const trp_literal *literal)
{
    json_add_text(region, object, "name", name);
    json_add_text(region, object, "type", trp_dtype_name(literal->dtype));
    cJSON_AddRawToObject(object, "shape",
                         trp_format_dims((size_t)literal->rank, literal->dims).text);
}

const char *json_to_text(trp_region *region, const cJSON *root)
{
    char *text = cJSON_PrintUnformatted(root);
    if (!text)
        trp_raise(region, TRP_ERR_NOMEM, "out of memory");
    trp_region_defer(region, cJSON_free, text);
    return text;
}

void json_print(trp_region *region, const cJSON *root)
{
    puts(json_to_text(region, root));
}
