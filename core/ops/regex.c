/* PCRE2 has two matchers. The one that backtracks is compiled to machine code and fast, but finds
 * the first match where RE2 is asked for the longest, and may take exponential time. So it is used
 * where the two agree, and for a bounded number of steps. The other follows all paths at once. */
#include "ops/regex.h"

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define MOST_BACKTRACKING 100000
#define MOST_DEPTH 1000
#define MOST_HEAP_KIB 4096
/* Six for each path that is followed at once, so this bounds the work for a character. */
#define WORKSPACE_INTS 3072
/* Each start of a search may read to the text's end. So many bytes may be read that way before the
 * run is asked whether it must stop. */
#define MOST_READ_AT_ONCE ((size_t)1 << 20)

struct trp_regex {
    pcre2_code *code;
    bool is_whole, may_backtrack;
};

struct trp_matcher {
    trp_host_call *call;
    pcre2_general_context *memory;
    pcre2_match_context *limits;
    pcre2_match_data *found;
    int *workspace;
};

static void *allocate(size_t size, void *heap)
{
    return trp_alloc_aligned(heap, size, _Alignof(max_align_t));
}

static void release(void *memory, void *heap)
{
    trp_free(heap, memory);
}

static _Noreturn void raise_code(trp_region *region, trp_status status, const char *what, int code)
{
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    const bool lacks_memory = code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED;
    trp_raise(region, lacks_memory ? TRP_ERR_NOMEM : status, "%s: %s", what, (char *)reason);
}

/* ---- Compiling ---- */

/* In RE2 a vertical tab is no space, and \v is that character alone. These are for a class. */
static const char *respelled(char escape)
{
    return escape == 's'   ? "\\t\\n\\f\\r\\x20"
           : escape == 'S' ? "\\x00-\\x08\\x0b\\x0e-\\x1f\\x21-\\x{10ffff}"
           : escape == 'v' ? "\\x0b"
                           : NULL;
}

static bool starts_with(const char *at, const char *end, const char *prefix)
{
    return (size_t)(end - at) >= strlen(prefix) && memcmp(at, prefix, strlen(prefix)) == 0;
}

/* The end of the next item: an escape, quoted text, a class's opening or name, or else a byte. */
static const char *end_of_item(const char *at, const char *end, bool in_class)
{
    const char *closer = starts_with(at, end, "\\Q")              ? "\\E"
                         : in_class && starts_with(at, end, "[:") ? ":]"
                                                                  : NULL;
    const char *closed = closer ? memmem(at + 2, (size_t)(end - at - 2), closer, 2) : NULL;
    if (closed || (closer && *at == '\\'))
        return closed ? closed + 2 : end;
    if (*at == '[' && !in_class) {
        at += starts_with(at, end, "[^") ? 2 : 1;
        return at + starts_with(at, end, "]");
    }
    return at + (*at == '\\' && at + 1 < end ? 2 : 1);
}

/* A row of single characters that repeat greedily: backtracking finds its longest match first. */
static bool keeps_row_plain(char previous, char next)
{
    return next != '|' && next != '(' && next != '{' &&
           !(next == '?' && previous && strchr("*+?", previous));
}

static trp_string translate(trp_region *region, trp_string pattern, bool *out_is_plain)
{
    const size_t most_growth = strlen(respelled('S')) + 2;
    char *text = TRP_NEW_ARRAY(region, char, pattern.size *most_growth + 1), *out = text;
    bool in_class = false;
    char previous = 0;
    /* Where the last item, or the class that it is in, was written, if it is a set of characters.
     */
    const char *set = NULL;
    bool follows_escaped_set = false;
    *out_is_plain = true;
    for (const char *at = pattern.data, *end = at + pattern.size, *next; at < end; at = next) {
        next = end_of_item(at, end, in_class);
        const char *members = *at == '\\' && next - at == 2 ? respelled(at[1]) : NULL;
        char *const start = out;
        if (members)
            out = stpcpy(stpcpy(stpcpy(out, in_class ? "" : "["), members), in_class ? "" : "]");
        else if (in_class && *at == '-' && follows_escaped_set) /* In RE2 it starts no range. */
            out = stpcpy(out, "\\-");
        /* The matcher that follows all paths counts the repeats of x+, and each count is a path. */
        else if (!in_class && *at == '+' && set)
            out = stpcpy(mempcpy(out, set, (size_t)(start - set)), "*");
        else
            out = mempcpy(out, at, (size_t)(next - at));
        follows_escaped_set = *at == '\\' && next - at == 2 && at[1] && strchr("dDsSwW", at[1]);
        if (!in_class)
            set = follows_escaped_set || *at == '[' || *at == '.' ? start : NULL;
        if (!in_class && starts_with(at, end, "(*"))
            trp_raise(region, TRP_ERR_FORMAT, "the pattern is invalid: '*' follows '('");
        *out_is_plain &= in_class || keeps_row_plain(previous, *at);
        in_class = in_class ? *at != ']' : *at == '[';
        previous = *at;
    }
    return (trp_string){text, (size_t)(out - text)};
}

static void free_code(void *code)
{
    pcre2_code_free(code);
}

const trp_regex *trp_compile_regex(trp_region *region, trp_string pattern, bool is_whole)
{
    trp_regex *regex = TRP_NEW(region, trp_regex);
    pattern = translate(region, pattern, &regex->may_backtrack);
    regex->is_whole = is_whole;
    regex->may_backtrack |= is_whole;

    pcre2_general_context *memory =
        pcre2_general_context_create(allocate, release, (void *)region->heap);
    pcre2_compile_context *settings = memory ? pcre2_compile_context_create(memory) : NULL;
    int code = PCRE2_ERROR_NOMEMORY;
    if (settings) {
        const uint32_t as_re2 = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_CIRCUMFLEX |
                                PCRE2_NEVER_BACKSLASH_C | PCRE2_NO_AUTO_CAPTURE;
        pcre2_set_newline(settings, PCRE2_NEWLINE_LF);
        regex->code = pcre2_compile(
            (PCRE2_SPTR)pattern.data, pattern.size,
            as_re2 | (is_whole ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : PCRE2_USE_OFFSET_LIMIT),
            &code, &(PCRE2_SIZE){0}, settings);
    }
    pcre2_compile_context_free(settings);
    pcre2_general_context_free(memory);
    if (!regex->code)
        raise_code(region, TRP_ERR_FORMAT, "the pattern is invalid", code);
    trp_region_defer(region, free_code, regex->code);
    /* Where the system forbids that, PCRE2 interprets the pattern. */
    if (regex->may_backtrack)
        (void)pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE);
    return regex;
}

/* ---- Matching ---- */

static void free_matcher(void *object)
{
    trp_matcher *matcher = object;
    pcre2_match_data_free(matcher->found);
    pcre2_match_context_free(matcher->limits);
    pcre2_general_context_free(matcher->memory);
}

trp_matcher *trp_new_matcher(trp_host_call *call)
{
    trp_matcher *matcher = TRP_NEW(call->scratch, trp_matcher);
    matcher->call = call;
    trp_region_defer(call->scratch, free_matcher, matcher);
    matcher->memory = pcre2_general_context_create(allocate, release, (void *)call->scratch->heap);
    if (!matcher->memory || !(matcher->limits = pcre2_match_context_create(matcher->memory)) ||
        !(matcher->found = pcre2_match_data_create(1, matcher->memory)))
        trp_raise(call->scratch, TRP_ERR_NOMEM, "out of memory");
    pcre2_set_match_limit(matcher->limits, MOST_BACKTRACKING);
    pcre2_set_depth_limit(matcher->limits, MOST_DEPTH);
    pcre2_set_heap_limit(matcher->limits, MOST_HEAP_KIB);
    return matcher;
}

static bool is_answer(int code)
{
    return code >= 0 || code == PCRE2_ERROR_NOMATCH;
}

static bool matches(trp_matcher *matcher, const trp_regex *regex, trp_string text, size_t from)
{
    const PCRE2_SPTR subject = (PCRE2_SPTR)text.data;
    int code = regex->may_backtrack
                   ? pcre2_match(regex->code, subject, text.size, from, PCRE2_NO_UTF_CHECK,
                                 matcher->found, matcher->limits)
                   : PCRE2_ERROR_MATCHLIMIT;
    if (is_answer(code))
        return code >= 0;
    trp_note_work(matcher->call, regex->may_backtrack ? MOST_BACKTRACKING : 0);
    if (!matcher->workspace)
        matcher->workspace = TRP_NEW_ARRAY(matcher->call->scratch, int, WORKSPACE_INTS);
    code = pcre2_dfa_match(regex->code, subject, text.size, from, PCRE2_NO_UTF_CHECK,
                           matcher->found, matcher->limits, matcher->workspace, WORKSPACE_INTS);
    if (!is_answer(code))
        raise_code(matcher->call->scratch, TRP_ERR_LIMIT,
                   "the pattern needs too much work on a string", code);
    /* This matcher takes any path that reaches the end for a whole match, even one that fails. */
    return code >= 0 &&
           (!regex->is_whole || pcre2_get_ovector_pointer(matcher->found)[1] == text.size);
}

trp_string trp_find_match(trp_matcher *matcher, const trp_regex *regex, trp_string text,
                          size_t from)
{
    for (size_t last; from <= text.size; from = last + 1) {
        const size_t left = text.size - from;
        last = regex->is_whole || left <= MOST_READ_AT_ONCE / (left + 1)
                   ? text.size
                   : TRP_MIN(from + MOST_READ_AT_ONCE / left, text.size);
        while (last + 1 < text.size && (text.data[last + 1] & 0xc0) == 0x80)
            last++;
        if (!regex->is_whole)
            pcre2_set_offset_limit(matcher->limits, last);
        if (matches(matcher, regex, text, from)) {
            const PCRE2_SIZE *span = pcre2_get_ovector_pointer(matcher->found);
            trp_note_work(matcher->call, span[1] - from + 1);
            return (trp_string){text.data + span[0], span[1] - span[0]};
        }
        trp_note_work(matcher->call, left * (last - from + 1));
    }
    return (trp_string){0};
}
