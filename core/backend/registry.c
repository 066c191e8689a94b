#include "backend/callbacks.h"
#include "backend/device.h"
#include "backend/locate.h"
#include "base/options.h"

#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define FILE_PREFIX "troupe-"
#define FILE_SUFFIX ".so"
#define MAX_LISTED 8

typedef struct folder {
    _Atomic(struct folder *) next; /* Only ever appended, so it is read without the lock. */
    char path[];
} folder;

typedef struct entry {
    struct entry *next;
    trp_device device; /* If it has a `next`, it is a copy that heads a list, and owns nothing. */
    char path[];       /* Then the options and the name. */
} entry;

struct trp_registry {
    trp_host host;
    trp_thread_pool pool;
    pthread_mutex_t lock;
    _Atomic(folder *) folders;
    entry *entries;
};

static bool has_type(const char *path, mode_t type)
{
    struct stat status;
    return stat(path, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

static trp_status add_folder(trp_registry *registry, const char *path, trp_error *error)
{
    _Atomic(folder *) *end = &registry->folders;
    for (folder *known = *end; known; end = &known->next, known = *end)
        if (strcmp(known->path, path) == 0)
            return TRP_OK;
    size_t size = strlen(path) + 1;
    folder *added = trp_calloc(registry->host.allocator, 1, sizeof *added + size);
    if (!added)
        return trp_fail_nomem(error);
    memcpy(added->path, path, size);
    *end = added;
    return TRP_OK;
}

trp_status trp_registry_create(const trp_host *host, const trp_thread_pool *pool,
                               trp_registry **out, trp_error *error)
{
    *out = NULL;
    trp_registry *registry = trp_calloc(host->allocator, 1, sizeof *registry);
    if (!registry)
        return trp_fail_nomem(error);
    *registry = (trp_registry){*host, *pool, PTHREAD_MUTEX_INITIALIZER};
    char path[PATH_MAX];
    trp_status status = trp_locate_install_dir(path) ? add_folder(registry, path, error) : TRP_OK;
    if (status == TRP_OK)
        *out = registry;
    else
        trp_registry_destroy(registry);
    return status;
}

void trp_registry_destroy(trp_registry *registry)
{
    if (!registry)
        return;
    const trp_allocator *heap = registry->host.allocator;
    for (entry *open = registry->entries, *next; open; open = next) {
        next = open->next;
        if (!open->device.next)
            trp_device_close(&open->device);
        trp_free(heap, open);
    }
    for (folder *known = registry->folders, *next; known; known = next) {
        next = known->next;
        trp_free(heap, known);
    }
    pthread_mutex_destroy(&registry->lock);
    trp_free(heap, registry);
}

trp_status trp_registry_add_dir(trp_registry *registry, const char *dir, trp_error *error)
{
    char path[PATH_MAX];
    if (!realpath(dir, path))
        return trp_fail(error, TRP_ERR_IO, "plugin folder '%s': %m", dir);
    if (!has_type(path, S_IFDIR))
        return trp_fail(error, TRP_ERR_IO, "plugin folder '%s' is not a folder", dir);
    pthread_mutex_lock(&registry->lock);
    trp_status status = add_folder(registry, path, error);
    pthread_mutex_unlock(&registry->lock);
    return status;
}

/* ---- Opening. These run under the lock ---- */

static const trp_device *find_open(const trp_registry *registry, const char *name,
                                   const char *options, const trp_device *next)
{
    for (const entry *open = registry->entries; open; open = open->next)
        if (strcmp(open->device.table.name, name) == 0 &&
            strcmp(open->device.options, options) == 0 && open->device.next == next)
            return &open->device;
    return NULL;
}

static const trp_device *add_entry(trp_registry *registry, entry *added)
{
    added->next = registry->entries;
    registry->entries = added;
    return &added->device;
}

/* From `table` if that is not NULL, and else from the file. */
static trp_status open_device(trp_registry *registry, const char *path, const trp_plugin *table,
                              const char *name, const char *options, const trp_device **out,
                              trp_error *error)
{
    size_t size = strlen(path) + strlen(options) + strlen(name) + 3;
    entry *added = trp_calloc(registry->host.allocator, 1, sizeof *added + size);
    if (!added)
        return trp_fail_nomem(error);
    trp_device *device = &added->device;
    char *own_options = stpcpy(added->path, path) + 1, *own_name = stpcpy(own_options, options) + 1;
    device->path = added->path;
    device->options = own_options;
    trp_status status =
        table ? trp_device_start(device, table, name, &registry->host, &registry->pool, error)
              : trp_device_open(device, name, &registry->host, &registry->pool, error);
    if (status != TRP_OK) {
        trp_free(registry->host.allocator, added);
        return status;
    }
    device->table.name = memcpy(own_name, name, strlen(name) + 1);
    *out = add_entry(registry, added);
    return TRP_OK;
}

static trp_status fail_absent(const trp_registry *registry, const char *name, trp_error *error)
{
    char list[sizeof error->message] = "any folder: troupe's own plugin folder is missing";
    size_t length = 0;
    for (const folder *dir = registry->folders; dir && length < sizeof list; dir = dir->next)
        length += (size_t)snprintf(list + length, sizeof list - length, "%s%s",
                                   length ? " or " : "", dir->path);
    return trp_fail(error, TRP_ERR_DEVICE,
                    "no device '%s': there is no " FILE_PREFIX "%s" FILE_SUFFIX " in %s", name,
                    name, list);
}

static bool find_file(const folder *dir, const char *name, char path[PATH_MAX])
{
    int length = snprintf(path, PATH_MAX, "%s/" FILE_PREFIX "%s" FILE_SUFFIX, dir->path, name);
    return length < PATH_MAX && !strchr(name, '/') && has_type(path, S_IFREG);
}

/* The first file that works wins. If none does, the error is about the last. */
static trp_status search(trp_registry *registry, const char *name, const char *options,
                         const trp_device **out, trp_error *error)
{
    trp_status status = TRP_ERR_DEVICE;
    trp_error reason;
    fail_absent(registry, name, &reason);
    for (const folder *dir = registry->folders; dir && status == TRP_ERR_DEVICE; dir = dir->next) {
        char path[PATH_MAX];
        if (!find_file(dir, name, path))
            continue;
        status = open_device(registry, path, NULL, name, options, out, &reason);
        if (status != TRP_OK)
            trp_add_context(&reason, status, "plugin %s", path);
    }
    if (status != TRP_OK && error)
        *error = reason;
    return status;
}

static trp_status open_one(trp_registry *registry, const char *name, const char *options,
                           const trp_device **out, trp_error *error)
{
    if ((*out = find_open(registry, name, options, NULL)))
        return TRP_OK;
    const trp_device *plain = find_open(registry, name, "", NULL);
    if (!plain || plain->library)
        return search(registry, name, options, out, error);
    trp_status status = open_device(registry, "", &plain->table, name, options, out, error);
    return status == TRP_OK ? status : trp_add_context(error, status, "plugin '%s'", name);
}

/* Puts `first` in front of `*list`. */
static trp_status prepend(trp_registry *registry, const trp_device *first, const trp_device **list,
                          trp_error *error)
{
    const trp_device *rest = *list, *other = trp_find_own_memory(rest);
    *list = NULL;
    if (strcmp(first->table.name, "cpu") == 0)
        return trp_fail(error, TRP_ERR_ARGUMENT,
                        "device 'cpu' takes every launch, so it goes last");
    if (other && trp_has_own_memory(first))
        return trp_fail(error, TRP_ERR_UNSUPPORTED,
                        "devices '%s' and '%s' both have memory of their own, and only one may",
                        first->table.name, other->table.name);
    if ((*list = find_open(registry, first->table.name, first->options, rest)))
        return TRP_OK;
    entry *added = trp_calloc(registry->host.allocator, 1, sizeof *added);
    if (!added)
        return trp_fail_nomem(error);
    added->device = *first;
    added->device.next = rest;
    *list = add_entry(registry, added);
    return TRP_OK;
}

/* Cuts up `text`. Options after a colon run to its end, since they may hold commas. */
static trp_status open_list(trp_registry *registry, char *text, int room, const trp_device **out,
                            trp_error *error)
{
    char *end = text + strcspn(text, ",:["), *options = end + (*end == ':' || *end == '[');
    char *rest = *end == ',' ? end + 1 : NULL;
    if (*end == '[') {
        char *last = options + strlen(options) - 1, *bracket = strstr(options, "],");
        if (!bracket && *last != ']')
            return trp_fail(error, TRP_ERR_ARGUMENT, "device '%s' lacks its closing ']'", text);
        rest = bracket ? bracket + 2 : NULL;
        *(bracket ? bracket : last) = '\0';
    }
    *end = '\0';
    if (rest && room == 1)
        return trp_fail(error, TRP_ERR_LIMIT, "a list may have at most %d devices", MAX_LISTED);
    const trp_device *first = NULL;
    trp_status status = open_one(registry, text, options, rest ? &first : out, error);
    if (!first)
        return status;
    status = open_list(registry, rest, room - 1, out, error);
    return status == TRP_OK ? prepend(registry, first, out, error) : status;
}

trp_status trp_registry_open(trp_registry *registry, const char *device, const trp_device **out,
                             trp_error *error)
{
    *out = NULL;
    size_t size = strlen(device) + 1;
    char *text = trp_calloc(registry->host.allocator, 1, size);
    if (!text)
        return trp_fail_nomem(error);
    pthread_mutex_lock(&registry->lock);
    trp_status status = open_list(registry, memcpy(text, device, size), MAX_LISTED, out, error);
    pthread_mutex_unlock(&registry->lock);
    trp_free(registry->host.allocator, text);
    return status;
}

/* ---- The application's own tables ---- */

static trp_status add_table(trp_registry *registry, const trp_plugin *table, const trp_device **out,
                            trp_error *error)
{
    const char *name = table->name;
    if (!name || !*name || strpbrk(name, ",:["))
        return trp_fail(error, TRP_ERR_ARGUMENT, "a device needs a name, with no ',', ':' or '['");
    for (const entry *open = registry->entries; open; open = open->next)
        if (strcmp(open->device.table.name, name) == 0)
            return trp_fail(error, TRP_ERR_ARGUMENT, "there is already a device '%s'", name);
    trp_status status = open_device(registry, "", table, name, "", out, error);
    return status == TRP_OK ? status : trp_add_context(error, status, "plugin '%s'", name);
}

trp_status trp_registry_add_plugin(trp_registry *registry, const trp_plugin *table,
                                   trp_error *error)
{
    if (!table)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the plugin is NULL");
    const trp_device *device;
    pthread_mutex_lock(&registry->lock);
    trp_status status = add_table(registry, table, &device, error);
    pthread_mutex_unlock(&registry->lock);
    return status;
}

/* It may not hide a plugin that has yet to be opened, such as the CPU's. */
static trp_status add_operator_set(trp_registry *registry, const char *name, const trp_device **out,
                                   trp_error *error)
{
    char path[PATH_MAX];
    for (const folder *dir = registry->folders; dir; dir = dir->next)
        if (find_file(dir, name, path))
            return trp_fail(error, TRP_ERR_ARGUMENT, "device '%s' is a plugin's", name);
    trp_plugin table = trp_operator_set_table;
    table.name = name;
    return add_table(registry, &table, out, error);
}

trp_status trp_registry_add_operator(trp_registry *registry, const char *device,
                                     const trp_custom_operator *op, trp_error *error)
{
    trp_custom_operator own;
    trp_status status = trp_copy_options(&own, sizeof own, op, error);
    if (status != TRP_OK)
        return status;
    if (!device || !own.domain || !own.type || !own.describe_outputs || !own.run)
        return trp_fail(error, TRP_ERR_ARGUMENT,
                        "an operator needs a device, a domain, a type, describe_outputs and run");
    pthread_mutex_lock(&registry->lock);
    const trp_device *set = find_open(registry, device, "", NULL);
    if (!set)
        status = add_operator_set(registry, device, &set, error);
    if (set)
        status = trp_operator_set_add(set, &own, error);
    pthread_mutex_unlock(&registry->lock);
    return status;
}

/* ---- Listing ---- */

static trp_status try_file(trp_registry *registry, const char *path, const trp_device **out,
                           trp_error *error)
{
    const char *file = basename(path);
    if (strncmp(file, FILE_PREFIX, strlen(FILE_PREFIX)) != 0)
        return trp_fail(error, TRP_ERR_DEVICE,
                        "a plugin's file is named " FILE_PREFIX "NAME" FILE_SUFFIX);
    char name[NAME_MAX + 1];
    int length = (int)(strlen(file) - strlen(FILE_PREFIX FILE_SUFFIX));
    (void)snprintf(name, sizeof name, "%.*s", length, file + strlen(FILE_PREFIX));

    pthread_mutex_lock(&registry->lock);
    const trp_device *open = find_open(registry, name, "", NULL);
    trp_status status = TRP_OK;
    if (!open)
        status = open_device(registry, path, NULL, name, "", out, error);
    else if (strcmp(open->path, path) == 0)
        *out = open;
    else
        status =
            trp_fail(error, TRP_ERR_DEVICE, "device '%s' already comes from %s", name, open->path);
    pthread_mutex_unlock(&registry->lock);
    return status;
}

/* Steps `file` on to the next shared object by name: an order that needs no memory. */
static bool next_file(DIR *listing, char file[NAME_MAX + 1])
{
    char next[NAME_MAX + 1] = "";
    rewinddir(listing);
    for (const struct dirent *item; (item = readdir(listing));) {
        const char *suffix = strrchr(item->d_name, '.');
        if (suffix && strcmp(suffix, FILE_SUFFIX) == 0 && strcmp(item->d_name, file) > 0 &&
            (!*next || strcmp(item->d_name, next) < 0))
            memcpy(next, item->d_name, strlen(item->d_name) + 1);
    }
    memcpy(file, next, sizeof next);
    return *file;
}

static trp_status visit_folder(trp_registry *registry, const char *dir, trp_plugin_visit_fn *visit,
                               void *context, trp_error *error)
{
    DIR *listing = opendir(dir);
    if (!listing)
        return trp_fail(error, TRP_ERR_IO, "plugin folder '%s': %m", dir);
    trp_status status = TRP_OK;
    for (char file[NAME_MAX + 1] = ""; status == TRP_OK && next_file(listing, file);) {
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s/%s", dir, file) >= PATH_MAX || !has_type(path, S_IFREG))
            continue;
        const trp_device *device = NULL;
        trp_error reason;
        if (try_file(registry, path, &device, &reason) == TRP_ERR_NOMEM)
            status = trp_fail_nomem(error);
        else
            visit(context, path, device, device ? NULL : reason.message);
    }
    closedir(listing);
    return status;
}

trp_status trp_registry_each(trp_registry *registry, trp_plugin_visit_fn *visit, void *context,
                             trp_error *error)
{
    trp_status status = TRP_OK;
    for (const folder *dir = registry->folders; dir && status == TRP_OK; dir = dir->next)
        status = visit_folder(registry, dir->path, visit, context, error);
    return status;
}
