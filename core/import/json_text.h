/* JSON text as a cJSON tree whose values know where they were written, which gives messages a line
 * and column and keeps 64-bit integers exact. Everything here raises in the region. */
#pragma once

#include "import/file.h"

#include <cjson/cJSON.h>

typedef struct trp_json {
    trp_region *region;
    const char *text;
    const cJSON *root;
} trp_json;

/* The container may be NULL. */
#define TRP_EACH_ITEM(item, container) \
    for (const cJSON *item = trp_json_first(container); item; item = (item)->next)

static inline const cJSON *trp_json_first(const cJSON *container)
{
    return container ? container->child : NULL;
}

/* Whether the bytes start as a JSON object or a comment does, which no ONNX model can. */
bool trp_is_json(trp_bytes bytes);

/* cJSON silently ends a string at a zero byte, or at a \u that is malformed or zero. Returns the
 * first such place in text that it has parsed, or NULL. */
const char *trp_json_find_cut(const char *text, const char *end);

/* The result lasts until the region is released. */
trp_json trp_parse_json(trp_region *region, trp_bytes bytes);

/* Raises TRP_ERR_FORMAT, with the value's line and column before the message. */
_Noreturn void trp_json_reject(const trp_json *json, const cJSON *value, const char *format, ...)
    TRP_PRINTF(3, 4);

/* Whether the value is a number written with no fraction and no exponent. */
bool trp_json_is_integer(const trp_json *json, const cJSON *value);
/* The bits of a whole number from `least` to `most`. `what` names it in messages. */
int64_t trp_json_integer(const trp_json *json, const cJSON *value, const char *what, int64_t least,
                         uint64_t most);

/* Requires an object with no keys but "comment" and `keys`, which is a list such as "a, b". */
void trp_json_check_keys(const trp_json *json, const cJSON *object, const char *what,
                         const char *keys);
/* The member, which must be of one of the cJSON `types`; NULL if it is absent and not required. */
const cJSON *trp_json_member(const trp_json *json, const cJSON *object, const char *key, int types,
                             bool required);
