#include "base/map.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct trp_map_entry {
    const void *key;
    size_t size;
    uint64_t hash;
    void *value;
};

uint64_t trp_hash(uint64_t seed, const void *bytes, size_t size)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}

static struct trp_map_entry *probe(const trp_map *map, const void *key, size_t size, uint64_t hash)
{
    for (size_t i = hash;; i++) {
        struct trp_map_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key ||
            (entry->hash == hash && entry->size == size && memcmp(entry->key, key, size) == 0))
            return entry;
    }
}

void *trp_map_get(const trp_map *map, const void *key, size_t size)
{
    return map->count ? probe(map, key, size, trp_hash(0, key, size))->value : NULL;
}

static void grow(trp_region *region, trp_map *map)
{
    trp_map grown = {.count = map->count, .capacity = map->capacity ? map->capacity * 2 : 16};
    grown.entries = TRP_NEW_ARRAY(region, struct trp_map_entry, grown.capacity);
    for (size_t i = 0; i < map->capacity; i++) {
        const struct trp_map_entry *entry = &map->entries[i];
        if (entry->key)
            *probe(&grown, entry->key, entry->size, entry->hash) = *entry;
    }
    *map = grown;
}

void **trp_map_slot(trp_region *region, trp_map *map, const void *key, size_t size)
{
    if (map->count * 4 >= map->capacity * 3)
        grow(region, map);
    uint64_t hash = trp_hash(0, key, size);
    struct trp_map_entry *entry = probe(map, key, size, hash);
    if (!entry->key) {
        *entry = (struct trp_map_entry){trp_region_copy(region, key, size, 1), size, hash};
        map->count++;
    }
    return &entry->value;
}

void *trp_map_value(trp_region *region, trp_map *map, const void *key, size_t size,
                    size_t value_size)
{
    void **slot = trp_map_slot(region, map, key, size);
    return *slot ? *slot : (*slot = trp_region_alloc(region, 1, value_size));
}

size_t trp_map_number(trp_region *region, trp_map *map, const void *key, size_t size)
{
    const size_t known = map->count;
    size_t *number = trp_map_value(region, map, key, size, sizeof *number);
    return map->count > known ? *number = known : *number;
}

void trp_key_add(trp_region *region, trp_key *key, const void *bytes, size_t size)
{
    while (key->capacity - key->size < sizeof size + size)
        key->bytes = trp_region_grow(region, key->bytes, &key->capacity, 1);
    memcpy(key->bytes + key->size, &size, sizeof size);
    if (size)
        memcpy(key->bytes + key->size + sizeof size, bytes, size);
    key->size += sizeof size + size;
}
