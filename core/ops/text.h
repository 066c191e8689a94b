/* What the operators on strings share. */
#pragma once

#include "graph/strings.h"
#include "ops/formulas.h"

#define TRP_TEXT(literal) ((trp_string){literal, sizeof(literal) - 1})

/* `items` is NULL if the node gives none. */
typedef struct trp_texts {
    const trp_string *items;
    size_t count;
} trp_texts;

/* ---- text.c ---- */

/* An attribute's strings, with any zero bytes in them. */
trp_texts trp_attr_texts(const trp_node_args *args, const char *name);
trp_string trp_attr_text(const trp_node_args *args, const char *name, trp_string absent);
/* Their numbers in the plan's table. */
trp_ints trp_text_numbers(const trp_node_args *args, trp_texts texts);
/* Constants, of rank 1 and of rank 0. */
trp_value trp_text_list(const trp_node_args *args, trp_texts texts);
trp_value trp_text_scalar(const trp_node_args *args, trp_string text);

/* Integers that compare as the strings do, byte by byte. */
trp_value trp_text_ranks(trp_value x);

/* Raises unless the text, which trp_host_string gave last, is UTF-8. */
void trp_require_utf8(const trp_host_call *call, trp_string text);
/* Of the character that starts with this byte, in text that is known to be UTF-8. */
static inline size_t trp_character_size(char first)
{
    return first & 0x80 ? (size_t)__builtin_clz(~((unsigned)(uint8_t)first << 24)) : 1;
}

/* ---- encoders.c ---- */

/* For each element of x, the value of the last key that equals it, or else `fallback`. `keys` is a
 * constant vector that is not empty, and `values` has its length. */
trp_value trp_look_up(trp_value keys, trp_value values, trp_value fallback, trp_value x);

/* ---- text_casts.c ---- */

/* From numbers to strings, or the reverse. It returns strings as they are. */
trp_value trp_cast_text(trp_value x, trp_dtype dtype);
