/* Fuzzes the reader of cached shaders, in the working directory: no damaged or foreign file may get
 * through. The exit status is the number that did. */
#include "plugins/vulkan/cache.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SOURCE "a shader"
#define ROOM 512

static void *allocate(void *context, size_t size, size_t alignment)
{
    (void)context, (void)alignment;
    return malloc(size);
}

static void release(void *context, void *memory)
{
    (void)context;
    free(memory);
}

static bool is_trusted(const trp_vk_cache *cache, const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "r+");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0 ||
        truncate(path, (off_t)size) != 0)
        abort();
    void *memory = trp_vk_read_cached(cache, SOURCE, &(trp_vk_compiled){0});
    bool is_read = memory;
    free(memory);
    return is_read;
}

int main(void)
{
    const trp_allocator heap = {.allocate = allocate, .release = release};
    trp_vk_cache cache;
    if (trp_vk_open_cache(&cache, &heap, ".", NULL) != TRP_OK)
        abort();
    trp_vk_write_cached(&cache, SOURCE, (trp_vk_compiled){(uint32_t[]){1, 2, 3}, "driver", 12, 7});
    glob_t found;
    FILE *file = glob("*.shader", 0, NULL, &found) == 0 ? fopen(*found.gl_pathv, "r") : NULL;
    unsigned char sound[ROOM] = {0}, damaged[ROOM];
    size_t size = file ? fread(sound, 1, ROOM, file) : 0;
    const char *path = size ? *found.gl_pathv : NULL;
    if (!path || fclose(file) != 0 || !is_trusted(&cache, path, sound, size))
        abort();

    int missed = 0;
    for (size_t length = 0; length < ROOM; length++)
        missed += length != size && is_trusted(&cache, path, sound, length);
    for (size_t bit = 0; bit < 8 * size; bit++) {
        memcpy(damaged, sound, ROOM);
        damaged[bit / 8] ^= 1 << bit % 8;
        missed += is_trusted(&cache, path, damaged, size);
    }
    unsigned seed = 1;
    for (int trial = 0; trial < 5000; trial++) {
        memcpy(damaged, sound, ROOM);
        for (int edits = 1 + rand_r(&seed) % 4; edits > 0; edits--)
            memset(damaged + (size_t)rand_r(&seed) % size, rand_r(&seed) % 3 ? rand_r(&seed) : -1,
                   1 + (size_t)rand_r(&seed) % 8);
        missed += memcmp(damaged, sound, size) != 0 && is_trusted(&cache, path, damaged, size);
    }
    for (size_t at = 0; at < sizeof cache.driver; at++) {
        trp_vk_cache other = cache;
        ((unsigned char *)&other.driver)[at]++;
        missed += is_trusted(&other, path, sound, size);
    }
    globfree(&found);
    trp_vk_close_cache(&cache);
    return MIN(missed, 100);
}
