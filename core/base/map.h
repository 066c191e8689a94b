/* A hash table from byte strings to pointers, in a region. All zeros is an empty map. */
#pragma once

#include "base/region.h"

typedef struct trp_map {
    struct trp_map_entry *entries;
    size_t count, capacity;
} trp_map;

uint64_t trp_hash(uint64_t seed, const void *bytes, size_t size);

/* NULL if absent. */
void *trp_map_get(const trp_map *map, const void *key, size_t size);
/* The key's value, added as NULL (and the key copied) if absent. Valid until the next addition. */
void **trp_map_slot(trp_region *region, trp_map *map, const void *key, size_t size);
/* The key's value, which is `value_size` new bytes of zeros if it was absent. */
void *trp_map_value(trp_region *region, trp_map *map, const void *key, size_t size,
                    size_t value_size);
/* For a map that only numbers its keys: how many were added before this one. */
size_t trp_map_number(trp_region *region, trp_map *map, const void *key, size_t size);

/* A key that is put together from parts. Set `size` to 0 to use its memory for another. */
typedef struct trp_key {
    char *bytes;
    size_t size, capacity;
} trp_key;

/* Adds the size and then the bytes, so that different parts never make the same key. */
void trp_key_add(trp_region *region, trp_key *key, const void *bytes, size_t size);
