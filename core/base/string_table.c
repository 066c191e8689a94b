#include "base/string_table.h"

#include "base/map.h"

#include <string.h>

#define MOST_STRINGS ((size_t)INT32_MAX)

typedef struct trp_string_slot {
    uint32_t hash;
    uint32_t position; /* Among the items, from 1. It is 0 in a free slot. */
} slot;

bool trp_strings_equal(trp_string a, trp_string b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static size_t inherited(const trp_string_table *table)
{
    return table->base ? table->base->items.count : 0;
}

static slot *probe(const trp_string_table *table, trp_string text, uint32_t hash)
{
    for (size_t i = hash;; i++) {
        slot *each = &table->slots[i & (table->capacity - 1)];
        if (!each->position ||
            (each->hash == hash && trp_strings_equal(table->items.items[each->position - 1], text)))
            return each;
    }
}

static void grow(trp_string_table *table)
{
    const size_t capacity = TRP_MAX(table->capacity * 4, 64);
    slot *slots = TRP_NEW_ARRAY(table->region, slot, capacity);
    for (size_t i = 0; i < table->capacity; i++) {
        if (!table->slots[i].position)
            continue;
        size_t at = table->slots[i].hash;
        while (slots[at & (capacity - 1)].position)
            at++;
        slots[at & (capacity - 1)] = table->slots[i];
    }
    table->slots = slots;
    table->capacity = capacity;
}

int64_t trp_add_opaque(trp_string_table *table, trp_string bytes)
{
    if (bytes.size == 0)
        return 0;
    if (table->items.count == MOST_STRINGS)
        trp_raise(table->region, TRP_ERR_LIMIT, "there are over %zu different strings",
                  MOST_STRINGS);
    TRP_PUSH(table->region, table->items, bytes);
    return (int64_t)(inherited(table) + table->items.count);
}

static int64_t intern(trp_string_table *table, trp_string text, bool copies)
{
    if (text.size == 0)
        return 0;
    const uint32_t hash = (uint32_t)trp_hash(table->seed, text.data, text.size);
    const slot *known = inherited(table) ? probe(table->base, text, hash) : NULL;
    if (known && known->position)
        return known->position;
    if (table->items.count * 2 >= table->capacity)
        grow(table);
    slot *own = probe(table, text, hash);
    if (!own->position) {
        if (copies)
            text.data = TRP_COPY(table->region, text.data, text.size);
        trp_add_opaque(table, text);
        *own = (slot){hash, (uint32_t)table->items.count};
    }
    return (int64_t)(inherited(table) + own->position);
}

int64_t trp_intern_copy(trp_string_table *table, trp_string text)
{
    return intern(table, text, true);
}

int64_t trp_intern(trp_string_table *table, trp_string text)
{
    return intern(table, text, false);
}

trp_string trp_string_of(const trp_string_table *table, int64_t number)
{
    const size_t position = (size_t)number - 1, first = inherited(table);
    if (number == 0)
        return (trp_string){"", 0};
    if (position >= first + table->items.count)
        trp_raise(table->region, TRP_ERR_RANGE, "no string has the number %lld", (long long)number);
    return position < first ? table->base->items.items[position]
                            : table->items.items[position - first];
}
