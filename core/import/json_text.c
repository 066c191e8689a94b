#include "import/json_text.h"
#include "graph/source.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACE " \t\r\n"
#define DIGITS "0123456789"
#define LARGEST_EXACT_DOUBLE 0x1p53

static trp_bytes without_mark(trp_bytes bytes)
{
    bool marked = trp_bytes_start_with(bytes, BYTE_ORDER_MARK);
    return marked ? trp_bytes_after(bytes, strlen(BYTE_ORDER_MARK)) : bytes;
}

bool trp_is_json(trp_bytes bytes)
{
    bytes = without_mark(bytes);
    while (bytes.size && *bytes.data && strchr(SPACE, *bytes.data))
        bytes = trp_bytes_after(bytes, 1);
    if (trp_bytes_start_with(bytes, "//") || trp_bytes_start_with(bytes, "/*"))
        return true;
    /* A safetensors file's first byte is part of a length, and may be a brace. */
    return trp_bytes_start_with(bytes, "{") && !memchr(bytes.data, 0, TRP_MIN(bytes.size, 8));
}

static _Noreturn void reject_at(const trp_json *json, const char *place, const char *message)
{
    size_t line = 1;
    size_t column = 1;
    for (const char *at = json->text; at < place; at++) {
        bool ends_line = *at == '\n' || (*at == '\r' && at[1] != '\n');
        bool starts_character = (*at & 0xc0) != 0x80;
        line += ends_line;
        column = ends_line ? 1 : column + starts_character;
    }
    trp_raise(json->region, TRP_ERR_FORMAT, "line %zu, column %zu: %s", line, column, message);
}

static const char *spelling(const trp_json *json, const cJSON *value)
{
    return json->text + value->valueint;
}

void trp_json_reject(const trp_json *json, const cJSON *value, const char *format, ...)
{
    trp_error cause;
    va_list arguments;
    va_start(arguments, format);
    trp_vfail(&cause, TRP_ERR_FORMAT, format, arguments);
    va_end(arguments);
    reject_at(json, spelling(json, value), cause.message);
}

/* ---- Parsing ---- */

/* Past white space and the punctuation that follows a key or a value. */
static const char *next_token(const char *at)
{
    while ((unsigned char)*at <= ' ' || strchr(",:]}", *at))
        at++;
    return at;
}

static const char *past_string(const char *at)
{
    for (at++; *at != '"'; at++)
        at += *at == '\\';
    return at + 1;
}

const char *trp_json_find_cut(const char *text, const char *end)
{
    const char *zero = memchr(text, 0, (size_t)(end - text));
    end = zero ? zero : end;
    for (const char *at = text; at < end && (at = memchr(at, '\\', (size_t)(end - at))); at += 2) {
        char escape[sizeof "\\u0000"] = "";
        memcpy(escape, at, TRP_MIN(sizeof escape - 1, (size_t)(end - at)));
        if (escape[1] == 'u' &&
            (strspn(escape + 2, DIGITS "abcdefABCDEF") < 4 || strcmp(escape + 2, "0000") == 0))
            return at;
    }
    return zero;
}

static const char *past_whole_string(const trp_json *json, const char *at, bool is_comment)
{
    const char *end = past_string(at), *cut = is_comment ? NULL : trp_json_find_cut(at, end);
    if (cut)
        reject_at(json, cut, "\\u needs four hexadecimal digits, which cannot be 0000");
    return end;
}

/* Walks the text beside its tree, and keeps each value's offset in `valueint`, which is otherwise
 * only a lossy copy of `valuedouble`. Returns where it stopped. */
static const char *locate(const trp_json *json, const char *at, cJSON *value, bool is_comment)
{
    if (value->string) {
        at = past_whole_string(json, next_token(at), is_comment);
        is_comment |= strcmp(value->string, "comment") == 0;
    }
    at = next_token(at);
    value->valueint = (int)(at - json->text);
    if (cJSON_IsString(value))
        return past_whole_string(json, at, is_comment);
    if (!cJSON_IsArray(value) && !cJSON_IsObject(value))
        return at + strcspn(at, ",]}");
    at++;
    for (cJSON *child = value->child; child; child = child->next)
        at = locate(json, at, child, is_comment);
    return at;
}

static const char *hint_for(const char *fault)
{
    static const char *const hints[][2] = {
        {"/#", " (JSON has no comments: use a \"comment\" key)"},
        {"'", " (strings take double quotes)"},
        {"]}", " (is there a comma too many, or a wrong bracket?)"},
        {"NI-", " (numbers that are not finite are \"nan\", \"inf\" and \"-inf\")"},
    };
    for (size_t i = 0; i < TRP_COUNTOF(hints); i++)
        if (strchr(hints[i][0], *fault))
            return hints[i][1];
    return "";
}

static _Noreturn void reject_syntax(const trp_json *json, const char *place)
{
    /* Where a key should be, cJSON points one past the fault. */
    if (place > json->text && strchr("}/'", place[-1]) && !(place[-1] == '}' && *place == '"')) {
        const char *before = place - 1;
        while (before > json->text && strchr(SPACE, before[-1]))
            before--;
        if (before > json->text && strchr("{,", before[-1]))
            place--;
    }
    const char *rest = place + strspn(place, SPACE);
    if (!*rest)
        reject_at(json, place, "invalid JSON: the text ends too soon");
    int shown = (int)TRP_MIN(strcspn(rest, "\r\n"), 24);
    reject_at(
        json, rest,
        trp_region_printf(json->region, "invalid JSON at '%.*s'%s", shown, rest, hint_for(rest)));
}

static void delete_tree(void *root)
{
    cJSON_Delete(root);
}

trp_json trp_parse_json(trp_region *region, trp_bytes bytes)
{
    /* Every parse writes cJSON's one global, its last error. */
    static pthread_mutex_t parser_lock = PTHREAD_MUTEX_INITIALIZER;
    bytes = without_mark(bytes);
    if (bytes.size >= INT_MAX)
        trp_raise(region, TRP_ERR_LIMIT, "a JSON graph is limited to 2 GiB");
    char *text = memcpy(trp_region_alloc(region, bytes.size + 1, 1), bytes.data, bytes.size);

    const char *end = text;
    pthread_mutex_lock(&parser_lock);
    errno = 0;
    cJSON *root = cJSON_ParseWithOpts(text, &end, true);
    int failure = errno;
    pthread_mutex_unlock(&parser_lock);

    trp_json json = {region, text, root};
    if (!root && failure == ENOMEM)
        trp_raise(region, TRP_ERR_NOMEM, "out of memory");
    if (!root)
        reject_syntax(&json, end);
    trp_region_defer(region, delete_tree, root);
    locate(&json, text, root, false);
    return json;
}

/* ---- Values ---- */

bool trp_json_is_integer(const trp_json *json, const cJSON *value)
{
    const char *text = spelling(json, value);
    return cJSON_IsNumber(value) && strspn(text, "-" DIGITS) == strspn(text, "-.eE" DIGITS);
}

int64_t trp_json_integer(const trp_json *json, const cJSON *value, const char *what, int64_t least,
                         uint64_t most)
{
    double real = value->valuedouble;
    bool valid = cJSON_IsNumber(value);
    uint64_t bits = 0;
    if (trp_json_is_integer(json, value)) {
        const char *text = spelling(json, value);
        errno = 0;
        bits = real < 0 ? (uint64_t)strtoll(text, NULL, 10) : strtoull(text, NULL, 10);
        valid = !errno;
    } else if (real == trunc(real) && fabs(real) < LARGEST_EXACT_DOUBLE) {
        bits = (uint64_t)(int64_t)real;
    } else {
        valid = false;
    }
    if (!valid || (real <= 0 ? (int64_t)bits < least : bits > most))
        trp_json_reject(json, value, "%s must be a whole number from %lld to %llu", what,
                        (long long)least, (unsigned long long)most);
    return (int64_t)bits;
}

void trp_json_check_keys(const trp_json *json, const cJSON *object, const char *what,
                         const char *keys)
{
    if (!cJSON_IsObject(object))
        trp_json_reject(json, object, "%s must be an object, with the keys: %s", what, keys);
    for (const cJSON *member = object->child; member; member = member->next) {
        if (strcmp(member->string, "comment") != 0 && !trp_is_listed(keys, member->string))
            trp_json_reject(json, member, "%s has no key \"%s\"; its keys are: %s", what,
                            member->string, keys);
        if (cJSON_GetObjectItemCaseSensitive(object, member->string) != member)
            trp_json_reject(json, member, "\"%s\" is given twice", member->string);
    }
}

const cJSON *trp_json_member(const trp_json *json, const cJSON *object, const char *key, int types,
                             bool required)
{
    const cJSON *member = cJSON_GetObjectItemCaseSensitive(object, key);
    if (!member && required)
        trp_json_reject(json, object, "this object needs the key \"%s\"", key);
    if (member && !(member->type & types))
        trp_json_reject(json, member, "\"%s\" must be %s", key,
                        types == cJSON_String   ? "a string"
                        : types == cJSON_Array  ? "a list"
                        : types == cJSON_Object ? "an object"
                                                : "a number");
    return member;
}
