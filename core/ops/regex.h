/* Regular expressions in RE2's syntax, which ONNX names, matched by PCRE2. */
#pragma once

#include "backend/host_operator.h"

typedef struct trp_regex trp_regex;
typedef struct trp_matcher trp_matcher;

/* With `is_whole`, it matches only all of a text. It lives, and raises, in the region. */
const trp_regex *trp_compile_regex(trp_region *region, trp_string pattern, bool is_whole);

/* Working memory, for the length of a launch. */
trp_matcher *trp_new_matcher(trp_host_call *call);
/* The longest of the first matches from byte `from` on; its `data` is NULL if there is none. The
 * text must be UTF-8. Raises if the pattern needs more work than is allowed. */
trp_string trp_find_match(trp_matcher *matcher, const trp_regex *regex, trp_string text,
                          size_t from);
