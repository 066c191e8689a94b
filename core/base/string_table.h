/* Numbers for strings: equal strings get one number, and the empty one is 0. These raise in the
 * table's region. */
#pragma once

#include "base/region.h"

/* Set the first three, and zero the rest. */
typedef struct trp_string_table {
    trp_region *region;
    /* Random, so that no choice of strings makes the table slow. The same as that of `base`. */
    uint64_t seed;
    /* NULL, or a table with no base that changes no more. Its strings keep their numbers. */
    const struct trp_string_table *base;
    TRP_LIST(trp_string) items;
    struct trp_string_slot *slots;
    size_t capacity;
} trp_string_table;

/* The first copies a new string. For the second, its bytes must outlive the table. */
int64_t trp_intern_copy(trp_string_table *table, trp_string text);
int64_t trp_intern(trp_string_table *table, trp_string text);
/* A new number, for bytes that outlive the table and are never compared. */
int64_t trp_add_opaque(trp_string_table *table, trp_string bytes);

/* Its `data` is not NULL. */
trp_string trp_string_of(const trp_string_table *table, int64_t number);

bool trp_strings_equal(trp_string a, trp_string b);
