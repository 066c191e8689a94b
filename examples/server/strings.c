/* The protocol's BYTES: JSON strings; or, in binary, each string after its length in four bytes. */
#include "server.h"

#include <string.h>
#include <utf8proc.h>

/* Returns the next free element. Each keeps its size alone, until all the text has stopped moving.
 */
static trp_string *add_leaves(const cJSON *item, trp_string *next, struct evbuffer *text)
{
    if (cJSON_IsArray(item)) {
        for (item = item->child; item && next; item = item->next)
            next = add_leaves(item, next, text);
        return next;
    }
    if (!cJSON_IsString(item))
        return NULL;
    next->size = strlen(item->valuestring);
    return evbuffer_add(text, item->valuestring, next->size) == 0 ? next + 1 : NULL;
}

bool read_json_strings(const cJSON *data, trp_tensor *tensor, struct evbuffer *text)
{
    return add_leaves(data, trp_tensor_data(tensor), text) != NULL;
}

bool read_binary_strings(struct evbuffer *binary, size_t size, trp_tensor *tensor,
                         struct evbuffer *text)
{
    trp_string *strings = trp_tensor_data(tensor);
    for (size_t i = 0; i < trp_tensor_count(tensor); i++) {
        uint32_t length;
        if (size < sizeof length)
            return false;
        evbuffer_remove(binary, &length, sizeof length);
        size -= sizeof length;
        if (length > size || (size_t)evbuffer_remove_buffer(binary, text, length) != length)
            return false;
        size -= strings[i].size = length;
    }
    return size == 0;
}

bool place_strings(const trp_input *inputs, size_t count, struct evbuffer *text)
{
    const char *next = (const char *)evbuffer_pullup(text, -1);
    for (const trp_input *input = inputs; next && input < inputs + count; input++) {
        if (trp_tensor_dtype(input->tensor) != TRP_STRING)
            continue;
        trp_string *strings = trp_tensor_data(input->tensor);
        for (size_t i = 0; i < trp_tensor_count(input->tensor); next += strings[i++].size)
            strings[i].data = next;
    }
    return next || evbuffer_get_length(text) == 0;
}

bool check_json_strings(const char *json, size_t size, trp_error *error)
{
    bool is_inside = false;
    for (size_t at = 0; at < size; at++) {
        if ((uint8_t)json[at] < ' ' && (is_inside || !is_json_space(json[at])))
            return fail(error, TRP_ERR_FORMAT, "invalid JSON: a control character at byte %zu", at);
        is_inside ^= json[at] == '"';
        if (json[at] != '\\' || ++at == size || json[at] != 'u')
            continue;
        char digits[5] = "";
        if (size - at > 4)
            memcpy(digits, json + at + 1, 4);
        if (strspn(digits, "0123456789abcdefABCDEF") < 4)
            return fail(error, TRP_ERR_FORMAT,
                        "invalid JSON: the \\u at byte %zu needs four hexadecimal digits", at - 1);
        if (strcmp(digits, "0000") == 0)
            return fail(error, TRP_ERR_FORMAT, "send strings that hold a zero byte as binary data");
    }
    return true;
}

bool print_string(struct evbuffer *json, trp_string text)
{
    bool printed = evbuffer_add(json, "\"", 1) == 0;
    utf8proc_ssize_t length;
    for (size_t at = 0; printed && at < text.size; at += (size_t)length) {
        int32_t character;
        length = utf8proc_iterate((const uint8_t *)text.data + at,
                                  (utf8proc_ssize_t)(text.size - at), &character);
        if (length < 0)
            return false;
        printed = character < ' ' || character == '"' || character == '\\'
                      ? evbuffer_add_printf(json, "\\u%04x", (unsigned)character) > 0
                      : evbuffer_add(json, text.data + at, (size_t)length) == 0;
    }
    return printed && evbuffer_add(json, "\"", 1) == 0;
}

bool write_binary_strings(const trp_tensor *tensor, struct evbuffer *binary)
{
    const trp_string *strings = trp_tensor_data(tensor);
    bool written = true;
    for (size_t i = 0; written && i < trp_tensor_count(tensor); i++) {
        const uint32_t length = (uint32_t)strings[i].size;
        written = length == strings[i].size && evbuffer_add(binary, &length, sizeof length) == 0 &&
                  evbuffer_add(binary, strings[i].data, length) == 0;
    }
    return written;
}
