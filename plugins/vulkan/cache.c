/* A file is a header, the SPIR-V and the driver's data. It is named after its source and its
 * device, and appears whole, by a rename, so processes can share a folder without a lock. Drivers
 * crash on damaged data, so nothing leaves here unless all of the header is as it would be written.
 */
#include "cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_FILE_SIZE ((size_t)64 << 20)
#define MAX_IDLE_SECONDS ((time_t)30 * 24 * 60 * 60)

/* Compared as bytes, so it has no padding. */
typedef struct header {
    char magic[8];
    trp_vk_driver_id driver;
    XXH128_hash_t source;
    uint64_t code_size, driver_size, checksum;
} header;

typedef struct file_name {
    char text[80];
} file_name;

trp_vk_driver_id trp_vk_identify_driver(const VkPhysicalDeviceProperties *properties,
                                        const uint8_t *driver_uuid)
{
    trp_vk_driver_id driver = {PACKAGE_VERSION, properties->vendorID, properties->deviceID,
                               properties->driverVersion, sizeof(void *)};
    memcpy(driver.cache_uuid, properties->pipelineCacheUUID, VK_UUID_SIZE);
    memcpy(driver.driver_uuid, driver_uuid, VK_UUID_SIZE);
    return driver;
}

trp_status trp_vk_open_cache(trp_vk_cache *cache, const trp_allocator *heap, const char *path,
                             trp_error *error)
{
    *cache = (trp_vk_cache){heap, -1};
    if (!*path)
        return TRP_OK;
    if (mkdir(path, 0755) == 0 || errno == EEXIST)
        cache->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (cache->folder < 0)
        return trp_vk_fail(error, TRP_ERR_ARGUMENT, "cannot use '%s' as a cache folder: %s", path,
                           strerror(errno));
    return TRP_OK;
}

void trp_vk_close_cache(trp_vk_cache *cache)
{
    if (cache->folder >= 0)
        close(cache->folder);
}

static header header_for(const trp_vk_cache *cache, const char *source, trp_vk_compiled compiled)
{
    return (header){"trpshdr1",
                    cache->driver,
                    XXH3_128bits(source, strlen(source)),
                    compiled.code_size,
                    compiled.driver_size,
                    XXH3_64bits_withSeed(compiled.driver_data, compiled.driver_size,
                                         XXH3_64bits(compiled.code, compiled.code_size))};
}

/* Versions are left out, so that an upgrade replaces the files. */
static file_name name_for(const trp_vk_cache *cache, const char *source)
{
    file_name name;
    (void)snprintf(name.text, sizeof name.text, "%04x-%04x-%016llx.shader", cache->driver.vendor,
                   cache->driver.device, (unsigned long long)XXH3_64bits(source, strlen(source)));
    return name;
}

static bool parse(const trp_vk_cache *cache, const char *source, const header *file, size_t size,
                  trp_vk_compiled *out)
{
    size_t rest = size - sizeof *file;
    if (file->code_size == 0 || file->code_size > rest || file->code_size % sizeof *out->code != 0)
        return false;
    const uint32_t *code = (const uint32_t *)(file + 1);
    *out = (trp_vk_compiled){code, code + file->code_size / sizeof *code, file->code_size,
                             rest - file->code_size};
    header expected = header_for(cache, source, *out);
    return memcmp(file, &expected, sizeof expected) == 0;
}

void *trp_vk_read_cached(const trp_vk_cache *cache, const char *source, trp_vk_compiled *out)
{
    if (cache->folder < 0)
        return NULL;
    /* Without O_NONBLOCK, a pipe of that name would hang the load. */
    int file =
        openat(cache->folder, name_for(cache, source).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return NULL;
    struct stat facts;
    size_t size = fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) ? (size_t)facts.st_size : 0;
    void *bytes =
        size >= sizeof(header) && size <= MAX_FILE_SIZE ? trp_vk_new(cache->heap, size) : NULL;
    bool is_sound =
        bytes && read(file, bytes, size) == (ssize_t)size && parse(cache, source, bytes, size, out);
    /* The time of its last use. Access times are often not kept. */
    if (is_sound)
        (void)futimens(file, NULL);
    close(file);
    if (is_sound)
        return bytes;
    trp_vk_delete(cache->heap, bytes);
    return NULL;
}

void trp_vk_write_cached(const trp_vk_cache *cache, const char *source, trp_vk_compiled compiled)
{
    size_t size = sizeof(header) + compiled.code_size + compiled.driver_size;
    unsigned long long tag;
    struct rlimit limit; /* A write past it raises a signal. */
    if (size > MAX_FILE_SIZE || getrlimit(RLIMIT_FSIZE, &limit) != 0 || size > limit.rlim_cur ||
        getrandom(&tag, sizeof tag, GRND_NONBLOCK) != sizeof tag)
        return;
    file_name draft;
    (void)snprintf(draft.text, sizeof draft.text, "%016llx.partial", tag);
    int file = openat(cache->folder, draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (file < 0)
        return;
    header head = header_for(cache, source, compiled);
    const struct iovec parts[] = {{&head, sizeof head},
                                  {(void *)compiled.code, compiled.code_size},
                                  {(void *)compiled.driver_data, compiled.driver_size}};
    /* There is no fsync: a file that a power cut spoils fails its checksum. */
    bool is_whole = writev(file, parts, COUNTOF(parts)) == (ssize_t)size;
    if (close(file) != 0 || !is_whole ||
        renameat(cache->folder, draft.text, cache->folder, name_for(cache, source).text) != 0)
        unlinkat(cache->folder, draft.text, 0);
}

/* The folder may hold the user's files too. */
static bool is_our_name(const char *name)
{
#define HEX4 "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"
    return fnmatch(HEX4 "*-" HEX4 "*-" HEX4 HEX4 HEX4 HEX4 ".shader", name, 0) == 0 ||
           fnmatch(HEX4 HEX4 HEX4 HEX4 ".partial", name, 0) == 0;
}

void trp_vk_prune_cache(const trp_vk_cache *cache)
{
    int folder =
        cache->folder < 0 ? -1 : openat(cache->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    time_t oldest = time(NULL) - MAX_IDLE_SECONDS;
    for (const struct dirent *item; listing && (item = readdir(listing));) {
        struct stat facts;
        if (is_our_name(item->d_name) &&
            fstatat(folder, item->d_name, &facts, AT_SYMLINK_NOFOLLOW) == 0 &&
            facts.st_mtime < oldest)
            unlinkat(folder, item->d_name, 0);
    }
    if (listing)
        closedir(listing);
    else if (folder >= 0)
        close(folder);
}
