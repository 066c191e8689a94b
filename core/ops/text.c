/* Reading attributes that are strings; and the operators that give one result for each string. */
#include "ops/text.h"

#include "ops/compose.h"
#include "ops/regex.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define SHARP_S 0xdf

/* ---- Attributes ---- */

trp_texts trp_attr_texts(const trp_node_args *args, const char *name)
{
    /* The reader makes a tensor of a list that C's strings cannot hold. */
    const trp_attribute *given =
        trp_find_attribute(args->op.attributes, args->op.attribute_count, name);
    if (given && given->kind == TRP_ATTRIBUTE_TENSOR && given->tensor->dtype == TRP_STRING) {
        const trp_literal *tensor = trp_attr(args, name, TRP_ATTRIBUTE_TENSOR)->tensor;
        return (trp_texts){tensor->data, tensor->size / sizeof(trp_string)};
    }
    if (!(given = trp_attr(args, name, TRP_ATTRIBUTE_STRINGS)))
        return (trp_texts){0};
    trp_string *items = TRP_NEW_ARRAY(args->region, trp_string, given->count);
    for (size_t i = 0; i < given->count; i++)
        items[i] = (trp_string){given->strings[i], strlen(given->strings[i])};
    return (trp_texts){items, given->count};
}

trp_string trp_attr_text(const trp_node_args *args, const char *name, trp_string absent)
{
    const trp_texts texts = trp_attr_texts(args, name);
    if (texts.items && texts.count != 1)
        TRP_REJECT(args, "attribute '%s' must be one string", name);
    return texts.items ? texts.items[0] : absent;
}

trp_ints trp_text_numbers(const trp_node_args *args, trp_texts texts)
{
    int64_t *numbers = TRP_NEW_ARRAY(args->region, int64_t, texts.count);
    for (size_t i = 0; i < texts.count; i++)
        numbers[i] = trp_intern_copy(trp_graph_strings(args->graph), texts.items[i]);
    return (trp_ints){numbers, texts.count};
}

trp_value trp_text_list(const trp_node_args *args, trp_texts texts)
{
    return trp_string_constant(args->graph, 1, &(int64_t){(int64_t)texts.count}, texts.items);
}

trp_value trp_text_scalar(const trp_node_args *args, trp_string text)
{
    return trp_string_constant(args->graph, 0, NULL, &text);
}

/* ---- Characters ---- */

static bool is_ascii(trp_string text)
{
    char all = 0;
    for (size_t i = 0; i < text.size; i++)
        all = (char)(all | text.data[i]);
    return !(all & 0x80);
}

/* Moves `*at` past it. `element` is negative for a stop word. */
static int32_t next_character(trp_region *region, int64_t element, trp_string text, size_t *at)
{
    int32_t character;
    const utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text.data + *at,
                                                   (utf8proc_ssize_t)(text.size - *at), &character);
    if (size < 0)
        trp_raise(region, TRP_ERR_RANGE, "%s is not UTF-8 at its byte %zu",
                  element < 0 ? "a stop word"
                              : trp_region_printf(region, "element %" PRId64, element),
                  *at);
    *at += (size_t)size;
    return character;
}

void trp_require_utf8(const trp_host_call *call, trp_string text)
{
    for (size_t at = is_ascii(text) ? text.size : 0; at < text.size;)
        next_character(call->scratch, call->element, text, &at);
}

/* Room that one string after another is made in. */
typedef struct text_buffer {
    trp_region *region;
    char *data;
    size_t capacity;
} text_buffer;

static char *reserve(text_buffer *buffer, size_t size)
{
    if (size >= buffer->capacity) {
        buffer->capacity = TRP_MAX(size + 1, 2 * buffer->capacity);
        buffer->data = TRP_NEW_ARRAY(buffer->region, char, buffer->capacity);
    }
    return buffer->data;
}

typedef enum letter_case {
    SAME_CASE,
    LOWER_CASE,
    UPPER_CASE
} letter_case;

/* One character for one, so "ß" has no capital. */
static trp_string in_case(text_buffer *buffer, int64_t element, trp_string text, letter_case wanted)
{
    /* At the worst, two bytes become three. */
    char *out = reserve(buffer, 2 * text.size);
    if (is_ascii(text)) {
        const char first = wanted == LOWER_CASE ? 'A' : 'a';
        for (size_t i = 0; i < text.size; i++)
            out[i] = (char)(text.data[i] ^ ((uint8_t)(text.data[i] - first) < 26 ? 'a' - 'A' : 0));
        return (trp_string){out, text.size};
    }
    size_t size = 0;
    for (size_t at = 0; at < text.size;) {
        int32_t character = next_character(buffer->region, element, text, &at);
        if (character != SHARP_S)
            character = (wanted == LOWER_CASE ? utf8proc_tolower : utf8proc_toupper)(character);
        size += (size_t)utf8proc_encode_char(character, (uint8_t *)out + size);
    }
    return (trp_string){out, size};
}

/* ---- Order ---- */

typedef struct placed_text {
    trp_string text;
    int64_t index;
} placed_text;

static int compare_texts(const void *first, const void *second)
{
    const trp_string a = ((const placed_text *)first)->text,
                     b = ((const placed_text *)second)->text;
    const int order = memcmp(a.data, b.data, TRP_MIN(a.size, b.size));
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static void rank_each(trp_host_call *call)
{
    placed_text *sorted = TRP_NEW_ARRAY(call->scratch, placed_text, (size_t)call->count + 1);
    for (int64_t i = 0; i < call->count; i++)
        sorted[i] = (placed_text){trp_host_string(call, 0, i), i};
    qsort(sorted, (size_t)call->count, sizeof *sorted, compare_texts);
    int64_t *out = call->data[1];
    for (int64_t i = 0, rank = 0; i < call->count; i++) {
        rank += i > 0 && compare_texts(&sorted[i - 1], &sorted[i]) != 0;
        out[sorted[i].index] = rank;
    }
}

trp_value trp_text_ranks(trp_value x)
{
    return trp_map_on_host(rank_each, NULL, TRP_I64, x);
}

/* ---- StringNormalizer ---- */

static void change_case(trp_host_call *call)
{
    const letter_case *wanted = call->setup;
    text_buffer buffer = {call->scratch};
    int64_t *out = call->data[1];
    for (int64_t i = 0; i < call->count; i++)
        out[i] = trp_intern_copy(call->strings,
                                 in_case(&buffer, i, trp_host_string(call, 0, i), *wanted));
}

static trp_value with_case(trp_value x, letter_case wanted)
{
    static const letter_case cases[] = {SAME_CASE, LOWER_CASE, UPPER_CASE};
    return wanted == SAME_CASE ? x : trp_map_on_host(change_case, &cases[wanted], TRP_STRING, x);
}

/* If none is left, it is one empty string. */
static trp_value without_words(const trp_node_args *args, trp_value x, trp_texts words,
                               bool minds_case)
{
    trp_string *keys = TRP_COPY(args->region, words.items, words.count);
    for (size_t i = 0; !minds_case && i < words.count; i++)
        keys[i] = in_case(&(text_buffer){args->region}, -1, keys[i], LOWER_CASE);
    trp_value list = trp_text_list(args, (trp_texts){keys, words.count});
    trp_value stays = trp_look_up(list, expand_like(trp_integer(args->graph, TRP_BOOL, 0), list),
                                  trp_integer(args->graph, TRP_BOOL, 1),
                                  with_case(x, minds_case ? SAME_CASE : LOWER_CASE));
    x = trp_take(x, 0, trp_true_positions(stays));
    const trp_sym missing = trp_sym_max(trp_sym_sub(TRP_SYM(1), x->dims[0]), TRP_SYM(0));
    return trp_pad_axis(x, 0, TRP_SYM(0), missing, trp_text_scalar(args, TRP_TEXT("")));
}

static void string_normalizer(const trp_node_args *args)
{
    const letter_case wanted = TRP_CHOICE(args, "case_change_action", "NONE", "LOWER", "UPPER");
    const bool minds_case = trp_attr_flag(args, "is_case_sensitive", false);
    const trp_texts stop_words = trp_attr_texts(args, "stopwords");
    const trp_string locale = trp_attr_text(args, "locale", TRP_TEXT(""));
    if (locale.size >= 2 && (!memcmp(locale.data, "tr", 2) || !memcmp(locale.data, "az", 2)))
        TRP_REFUSE(args, "the cases of Turkish and Azerbaijani are not supported");
    trp_value x = trp_expect_rank(args, 0, 1, 2), y = x->rank == 2 ? trp_remove_axis(x, 0) : x;
    y = with_case(stop_words.count ? without_words(args, y, stop_words, minds_case) : y, wanted);
    args->out[0] = x->rank == 2 ? trp_insert_axis(y, 0) : y;
}

/* ---- StringConcat ---- */

static void join_pairs(trp_host_call *call)
{
    text_buffer buffer = {call->scratch};
    int64_t *out = call->data[2];
    for (int64_t i = 0; i < call->count; i++) {
        const trp_string a = trp_host_string(call, 0, i), b = trp_host_string(call, 1, i);
        char *joined = reserve(&buffer, a.size + b.size);
        memcpy(mempcpy(joined, a.data, a.size), b.data, b.size);
        out[i] = trp_intern_copy(call->strings, (trp_string){joined, a.size + b.size});
    }
}

static void string_concat(const trp_node_args *args)
{
    trp_value a = trp_in(args, 0), b = trp_expect_type(args, 1, TRP_STRINGS);
    trp_sym dims[TRP_MAX_RANK];
    const int rank = trp_broadcast_dims(args->graph, a->rank, a->dims, b->rank, b->dims, dims);
    trp_value y = args->out[0] = trp_host_result(args->graph, TRP_STRING, rank, dims);
    trp_run_on_host(join_pairs, NULL, (trp_value[]){expand_like(a, y), expand_like(b, y), y}, 2, 1);
}

/* ---- RegexFullMatch ---- */

static void match_whole(trp_host_call *call)
{
    trp_matcher *matcher = trp_new_matcher(call);
    bool *out = call->data[1];
    for (int64_t i = 0; i < call->count; i++) {
        const trp_string text = trp_host_string(call, 0, i);
        trp_require_utf8(call, text);
        out[i] = trp_find_match(matcher, call->setup, text, 0).data != NULL;
    }
}

static void regex_full_match(const trp_node_args *args)
{
    const trp_string pattern = trp_attr_text(args, "pattern", TRP_TEXT(""));
    args->out[0] =
        trp_map_on_host(match_whole, trp_compile_regex(trp_plan_region(args->graph), pattern, true),
                        TRP_BOOL, trp_in(args, 0));
}

/* ---- MurmurHash3, in its form for 32 bits ---- */

static uint32_t rotated(uint32_t x, int bits)
{
    return x << bits | x >> (32 - bits);
}

static uint32_t murmur_hash(trp_string bytes, uint32_t hash)
{
    for (size_t at = 0; at < bytes.size; at += sizeof hash) {
        uint32_t word = 0;
        memcpy(&word, bytes.data + at, TRP_MIN(sizeof word, bytes.size - at));
        hash ^= rotated(word * 0xcc9e2d51U, 15) * 0x1b873593U;
        if (bytes.size - at >= sizeof word)
            hash = rotated(hash, 13) * 5 + 0xe6546b64U;
    }
    hash ^= (uint32_t)bytes.size;
    hash = (hash ^ hash >> 16) * 0x85ebca6bU;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
    return hash ^ hash >> 16;
}

typedef struct hashing {
    uint32_t seed;
    size_t width; /* Of a number; 0 for strings. */
} hashing;

static void hash_each(trp_host_call *call)
{
    const hashing *how = call->setup;
    const char *numbers = call->data[0];
    uint32_t *out = call->data[1];
    for (int64_t i = 0; i < call->count; i++)
        out[i] = murmur_hash(how->width ? (trp_string){numbers + (size_t)i * how->width, how->width}
                                        : trp_host_string(call, 0, i),
                             how->seed);
}

static void murmur_hash_3(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    const hashing how = {(uint32_t)trp_attr_int(args, "seed", 0),
                         x->dtype == TRP_STRING ? 0 : trp_dtype_size(x->dtype)};
    args->out[0] = trp_map_on_host(hash_each, TRP_COPY(trp_plan_region(args->graph), &how, 1),
                                   trp_attr_flag(args, "positive", true) ? TRP_U32 : TRP_I32, x);
}

static const trp_op_def rows[] = {
    {"RegexFullMatch", 20, 1, 1, 1, TRP_STRINGS, regex_full_match,
     .limits = "See [patterns](models.md#strings)."},
    {"StringConcat", 20, 2, 2, 1, TRP_STRINGS, string_concat},
    {"StringNormalizer", 10, 1, 1, 1, TRP_STRINGS, string_normalizer,
     .limits = "Cases are Unicode's, one character for one. No Turkish or Azerbaijani locale."},
    {"MurmurHash3", 1, 1, 1, 1,
     TRP_STRINGS | TRP_INDICES | 1 << TRP_U32 | 1 << TRP_U64 | 1 << TRP_F32 | 1 << TRP_F64,
     murmur_hash_3, TRP_MICROSOFT},
};
TRP_FAMILY(trp_text_ops, "Strings", rows);
