/* Cutting strings into tokens, and counting their n-grams.
 *
 * The tokens of all strings are padded to one length, which data decides. So one launch finds and
 * counts them, keeping each string's list in the run's table, and a second lays the lists out. */
#include "base/map.h"
#include "ops/compose.h"
#include "ops/regex.h"
#include "ops/tabular.h"

#include <string.h>

#define MOST_SKIPS 1024

typedef TRP_LIST(trp_string) token_list;

/* One launch's state. */
typedef struct cutting {
    trp_host_call *call;
    trp_matcher *matcher; /* NULL until a pattern needs it. */
    token_list tokens, spare;
} cutting;

typedef struct cutter {
    void (*cut)(cutting *job, const struct cutter *how, trp_string text);
    trp_string delimiter;
    int64_t most_cuts;
    const trp_regex **patterns;
    size_t pattern_count, least_characters;
} cutter;

static void add_token(cutting *job, const char *from, const char *to)
{
    TRP_PUSH(job->call->scratch, job->tokens, {from, (size_t)(to - from)});
}

static void list_tokens(trp_host_call *call)
{
    const cutter *how = call->setup;
    int64_t *lists = call->data[1], *counts = call->data[2];
    cutting job = {call};
    for (int64_t i = 0; i < call->count; i++) {
        job.tokens.count = 0;
        how->cut(&job, how, trp_host_string(call, 0, i));
        int64_t *numbers = TRP_NEW_ARRAY(&call->run->region, int64_t, job.tokens.count);
        for (size_t k = 0; k < job.tokens.count; k++)
            numbers[k] = trp_intern(call->strings, job.tokens.items[k]);
        lists[i] = trp_add_opaque(
            call->strings, (trp_string){(char *)numbers, job.tokens.count * sizeof *numbers});
        counts[i] = (int64_t)job.tokens.count;
    }
}

/* The numbers of strings. */
typedef struct layout {
    int64_t padding;
    bool has_marks;
    int64_t start_mark, end_mark;
} layout;

static void lay_out_tokens(trp_host_call *call)
{
    const layout *how = call->setup;
    const int64_t width = call->operands[1].dims[call->operands[1].rank - 1];
    for (int64_t i = 0; width > 0 && i < call->count; i++) {
        const trp_string list = trp_host_string(call, 0, i);
        int64_t *out = (int64_t *)call->data[1] + i * width, *end = out + width;
        if (how->has_marks)
            *out++ = how->start_mark;
        out = mempcpy(out, list.data, list.size);
        if (how->has_marks)
            *out++ = how->end_mark;
        while (out < end)
            *out++ = how->padding;
        trp_note_work(call, (size_t)width);
    }
}

/* The tokens of each string along a new last axis, and how many each has. */
static trp_value tokens_of(trp_value x, cutter how, layout laid, trp_value *out_counts)
{
    trp_graph *graph = x->graph;
    trp_region *kept = trp_plan_region(graph);
    trp_value lists = trp_host_result(graph, TRP_I64, x->rank, x->dims);
    trp_value counts = *out_counts = trp_host_result(graph, TRP_I64, x->rank, x->dims);
    trp_run_on_host(list_tokens, TRP_COPY(kept, &how, 1), (trp_value[]){x, lists, counts}, 1, 2);

    trp_value most = trp_reduce(TRP_OP_REDUCE_MAX, flatten(counts), axis_bit(0));
    if (laid.has_marks)
        most = zero_unless(less(number(most, 0), most), plus(most, 2));
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        dims[axis] = x->dims[axis];
    dims[x->rank] = trp_sym_max(trp_only_sym(most), TRP_SYM(0));
    trp_value y = trp_host_result(graph, TRP_STRING, x->rank + 1, dims);
    trp_run_on_host(lay_out_tokens, TRP_COPY(kept, &laid, 1), (trp_value[]){lists, y}, 1, 1);
    return y;
}

/* ---- StringSplit ---- */

static void cut_at_delimiter(cutting *job, const cutter *how, trp_string text)
{
    const char *at = text.data, *end = at + text.size, *found;
    for (int64_t cuts = 0;
         cuts != how->most_cuts &&
         (found = memmem(at, (size_t)(end - at), how->delimiter.data, how->delimiter.size));
         cuts++) {
        add_token(job, at, found);
        at = found + how->delimiter.size;
    }
    add_token(job, at, end);
}

static bool is_space(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static void cut_at_spaces(cutting *job, const cutter *how, trp_string text)
{
    const char *at = text.data, *end = at + text.size;
    while (end > at && is_space(end[-1]))
        end--;
    for (int64_t cuts = 0; at < end; cuts++) {
        while (is_space(*at))
            at++;
        const char *start = at;
        while (at < end && (cuts == how->most_cuts || !is_space(*at)))
            at++;
        add_token(job, start, at);
    }
}

static void string_split(const trp_node_args *args)
{
    trp_string delimiter = trp_attr_text(args, "delimiter", TRP_TEXT(""));
    delimiter.data = TRP_COPY(trp_plan_region(args->graph), delimiter.data, delimiter.size);
    const cutter how = {delimiter.size ? cut_at_delimiter : cut_at_spaces, delimiter,
                        trp_attr_int(args, "maxsplit", -1)};
    args->out[0] =
        tokens_of(trp_expect_rank(args, 0, 0, TRP_MAX_RANK - 1), how, (layout){0}, &args->out[1]);
}

/* ---- Tokenizer ---- */

static void cut_into_characters(cutting *job, const cutter *how, trp_string text)
{
    (void)how;
    trp_require_utf8(job->call, text);
    for (const char *at = text.data; at < text.data + text.size; at += trp_character_size(*at))
        add_token(job, at, at + trp_character_size(*at));
}

static bool add_if_long(cutting *job, const cutter *how, const char *from, const char *to)
{
    const char *at = from;
    size_t characters = 0;
    for (; at < to && characters < how->least_characters; characters++)
        at += trp_character_size(*at);
    if (characters == how->least_characters)
        add_token(job, from, to);
    return characters == how->least_characters;
}

static trp_string next_match(cutting *job, const trp_regex *pattern, trp_string text,
                             const char *from)
{
    if (!job->matcher)
        job->matcher = trp_new_matcher(job->call);
    return trp_find_match(job->matcher, pattern, text, (size_t)(from - text.data));
}

static void cut_out_matches(cutting *job, const cutter *how, trp_string text)
{
    trp_require_utf8(job->call, text);
    for (const char *at = text.data, *end = at + text.size; at < end;) {
        const trp_string match = next_match(job, how->patterns[0], text, at);
        if (!match.data || match.data == end)
            return;
        const bool is_token = add_if_long(job, how, match.data, match.data + match.size);
        at = match.data + (is_token ? match.size : trp_character_size(*match.data));
    }
}

/* As in ONNX Runtime, a separator that matches no text drops the character after it. */
static void cut_at_separator(cutting *job, const cutter *how, const trp_regex *separator,
                             trp_string text)
{
    for (const char *at = text.data, *end = at + text.size; at < end;) {
        const trp_string match = next_match(job, separator, text, at);
        add_if_long(job, how, at, match.data ? match.data : end);
        if (!match.data || match.data == end)
            return;
        at = match.data + (match.size ? match.size : trp_character_size(*match.data));
    }
}

static void cut_at_separators(cutting *job, const cutter *how, trp_string text)
{
    trp_require_utf8(job->call, text);
    add_token(job, text.data, text.data + text.size);
    for (size_t i = 0; i < how->pattern_count; i++) {
        const token_list pieces = job->tokens;
        job->tokens = job->spare;
        job->tokens.count = 0;
        job->spare = pieces;
        TRP_EACH (piece, pieces)
            cut_at_separator(job, how, how->patterns[i], *piece);
    }
}

static void tokenizer(const trp_node_args *args)
{
    trp_region *kept = trp_plan_region(args->graph);
    const trp_texts separators = trp_attr_texts(args, "separators");
    const trp_string token = trp_attr_text(args, "tokenexp", TRP_TEXT(""));
    if (!separators.count == !token.size)
        TRP_REJECT(args, "one of 'separators' and 'tokenexp' must be given");
    const trp_texts patterns = token.size ? (trp_texts){&token, 1} : separators;
    cutter how = {token.size ? cut_out_matches : cut_at_separators,
                  .patterns = TRP_NEW_ARRAY(kept, const trp_regex *, patterns.count),
                  .least_characters = (size_t)trp_attr_count(args, "mincharnum", 0)};
    /* As in ONNX Runtime, this dot matches a new line too. */
    if ((patterns.count == 1 && patterns.items->size == 0) ||
        trp_strings_equal(token, TRP_TEXT(".")))
        how.cut = cut_into_characters;
    if (how.cut == cut_into_characters && how.least_characters > 1)
        TRP_REJECT(args, "mincharnum must be 1 where each character is a token");
    for (; how.pattern_count < patterns.count; how.pattern_count++)
        how.patterns[how.pattern_count] =
            trp_compile_regex(kept, patterns.items[how.pattern_count], false);

    const trp_string special[] = {trp_attr_text(args, "pad_value", TRP_TEXT("")), TRP_TEXT("\2"),
                                  TRP_TEXT("\3")};
    const int64_t *numbers = trp_text_numbers(args, (trp_texts){special, 3}).items;
    const layout laid = {numbers[0], trp_attr_flag(args, "mark", false), numbers[1], numbers[2]};
    args->out[0] = tokens_of(trp_expect_rank(args, 0, 1, 2), how, laid, &(trp_value){0});
}

/* ---- TfIdfVectorizer ---- */

/* A node of a trie: an n-gram, or the start of one. */
typedef struct gram {
    int64_t column; /* -1 if it is not counted. */
    bool goes_on;
} gram;

typedef struct edge {
    const gram *from; /* NULL for the root. */
    int64_t token;
} edge;

typedef struct vocabulary {
    trp_map edges;
    /* The root's edges again, for small tokens, as the numbers of strings are. */
    gram **firsts;
    size_t first_count;
    int64_t largest_token, skips;
} vocabulary;

static const gram *follow(const vocabulary *words, const gram *from, int64_t token)
{
    if (!from && (size_t)token < words->first_count)
        return words->firsts[token];
    return token > words->largest_token
               ? NULL
               : trp_map_get(&words->edges, &(edge){from, token}, sizeof(edge));
}

static void count_row(trp_host_call *call, const int64_t *tokens, int64_t length, float *counts)
{
    const vocabulary *words = call->setup;
    for (int64_t start = 0; start < length; start++) {
        const gram *first = follow(words, NULL, tokens[start]);
        if (first && first->column >= 0)
            counts[first->column]++;
        if (!first || !first->goes_on)
            continue;
        for (int64_t step = 1; step <= 1 + words->skips; step++) {
            const gram *found = first;
            for (int64_t at = start + step;
                 found->goes_on && at < length && (found = follow(words, found, tokens[at]));
                 at += step)
                if (found->column >= 0)
                    counts[found->column]++;
        }
        trp_note_work(call, (size_t)words->skips);
    }
}

static void count_grams(trp_host_call *call)
{
    const int64_t rows = call->operands->dims[0], length = call->operands->dims[1];
    const int64_t width = call->operands[1].dims[1];
    for (int64_t row = 0; row < rows; row++) {
        float *counts = (float *)call->data[1] + row * width;
        memset(counts, 0, (size_t)width * sizeof *counts);
        if (length)
            count_row(call, (const int64_t *)call->data[0] + row * length, length, counts);
        trp_note_work(call, (size_t)(length + width));
    }
}

static void add_gram(const trp_node_args *args, vocabulary *words, const int64_t *tokens,
                     int64_t length, int64_t column)
{
    trp_region *kept = trp_plan_region(args->graph);
    gram *node = NULL;
    for (int64_t i = 0; i < length; i++) {
        void **next = trp_map_slot(kept, &words->edges, &(edge){node, tokens[i]}, sizeof(edge));
        if (!*next)
            *next = TRP_COPY(kept, &(gram){-1}, 1);
        if (node)
            node->goes_on = true;
        else if ((size_t)tokens[i] < words->first_count)
            words->firsts[tokens[i]] = *next;
        node = *next;
        words->largest_token = TRP_MAX(words->largest_token, tokens[i]);
    }
    if (node && node->column >= 0)
        TRP_REJECT(args, "the pool has the same %" PRId64 "-gram twice", length);
    if (node)
        node->column = column;
}

static const vocabulary *read_vocabulary(const trp_node_args *args, trp_ints columns)
{
    const bool has_strings = trp_in(args, 0)->dtype == TRP_STRING;
    const trp_ints pool = has_strings ? trp_text_numbers(args, trp_attr_texts(args, "pool_strings"))
                                      : trp_attr_ints(args, "pool_int64s");
    const trp_ints starts = trp_attr_ints(args, "ngram_counts");
    const int64_t shortest = trp_attr_count(args, "min_gram_length", 0),
                  longest = trp_attr_count(args, "max_gram_length", 0);
    trp_region *kept = trp_plan_region(args->graph);
    vocabulary *words = TRP_NEW(kept, vocabulary);
    if ((words->skips = *trp_attr_counts(args, "max_skip_count", 1, 0)) > MOST_SKIPS)
        TRP_REFUSE(args, "max_skip_count is over %d", MOST_SKIPS);
    words->first_count = 2 * pool.count + 256;
    words->firsts = TRP_NEW_ARRAY(kept, gram *, words->first_count);
    size_t count = 0;
    for (int64_t length = 1; length <= (int64_t)starts.count; length++) {
        const int64_t first = starts.items[length - 1];
        const int64_t end =
            (size_t)length < starts.count ? starts.items[length] : (int64_t)pool.count;
        if (first < 0 || first > end || end > (int64_t)pool.count || (end - first) % length != 0)
            TRP_REJECT(args, "ngram_counts does not divide the pool into whole n-grams");
        for (int64_t at = first; at < end; at += length, count++)
            if (length >= shortest && length <= longest && count < columns.count)
                add_gram(args, words, pool.items + at, length, columns.items[count]);
    }
    if (count != columns.count || count == 0)
        TRP_REJECT(args, "there are %zu indexes for %zu n-grams", columns.count, count);
    return words;
}

static void tf_idf_vectorizer(const trp_node_args *args)
{
    enum {
        TF,
        IDF,
        TFIDF
    } mode = TRP_CHOICE(args, "mode", "TF", "IDF", "TFIDF");
    const trp_ints columns = trp_attr_ints(args, "ngram_indexes");
    int64_t width = 0;
    for (size_t i = 0; i < columns.count; i++) {
        if (columns.items[i] < 0 || columns.items[i] >= TRP_MAX_COUNT)
            TRP_REJECT(args, "%" PRId64 " is no index of an n-gram", columns.items[i]);
        width = TRP_MAX(width, columns.items[i] + 1);
    }
    const vocabulary *words = read_vocabulary(args, columns);
    trp_value rows = trp_cast(trp_string_numbers(trp_feature_rows(args)), TRP_I64);
    trp_value y = trp_host_result(args->graph, TRP_F32, TRP_DIMS(rows->dims[0], TRP_SYM(width)));
    trp_run_on_host(count_grams, words, (trp_value[]){rows, y}, 1, 1);

    const trp_reals weights = trp_attr_reals(args, "weights");
    if (mode == IDF)
        y = minimum(y, number(y, 1));
    if (mode != TF && weights.count) {
        trp_expect_length(args, "weights", weights.count, columns.count);
        y = multiply(
            y, trp_put_along(TRP_OP_STORE, trp_expand(number(y, 0), TRP_DIMS(TRP_SYM(width))), 0,
                             trp_int_list(args, columns), trp_real_list(args, weights, TRP_F32)));
    }
    args->out[0] = trp_in(args, 0)->rank == 1 ? trp_remove_axis(y, 0) : y;
}

static const trp_op_def rows[] = {
    {"StringSplit", 20, 1, 1, 2, TRP_STRINGS, string_split, .limits = "Whitespace is ASCII's."},
    {"TfIdfVectorizer", 9, 1, 1, 1, TRP_INDICES | TRP_STRINGS, tf_idf_vectorizer},
    {"Tokenizer", 1, 1, 1, 1, TRP_STRINGS, tokenizer, TRP_MICROSOFT,
     .limits = "See [patterns](models.md#strings)."},
};
TRP_FAMILY(trp_token_ops, "Tokens", rows);
