/* A classifier's outputs that are not tensors of numbers. Each becomes one, and its declaration
 * gets the labels: maps become rows of scores, and strings become positions among the labels. */
#pragma once

#include "import/name_uses.h"

/* An initializer of strings. */
typedef struct trp_text_constant {
    const char *const *items;
    size_t count;
    trp_literal *literal; /* Becomes the positions 0, 1, 2... if the strings are labels. */
    bool is_labels;
} trp_text_constant;

/* Both return false if the output is not a classifier's. `texts` maps names to text constants. */
bool trp_label_maps(trp_region *region, const trp_name_uses *uses, trp_declaration *output);
bool trp_label_strings(trp_region *region, const trp_name_uses *uses, const trp_map *texts,
                       trp_declaration *output);
