#include "backend/device.h"
#include "backend/registry.h"
#include "tests/support/counting_heap.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define assert_mentions(text, part) cr_assert(strstr(text, part), "got: %s", text)

static char root[] = P_tmpdir "/troupe-test-XXXXXX";
static const trp_thread_pool pool = {.workers = 1};
static counting_heap heap;
static const trp_host host = {sizeof host, &heap.allocator};
static trp_registry *registry;
static trp_error error;

static void copy_file(const char *source, const char *target)
{
    int from = open(source, O_RDONLY), to = open(target, O_WRONLY | O_CREAT, 0700);
    cr_assert_gt(sendfile(to, from, NULL, 1 << 30), 0, "%s", source);
    close(from);
    close(to);
}

/* The working directory holds the plugin folders a and b. */
static void setup(void)
{
    cr_assert(mkdtemp(root) && chdir(root) == 0 && mkdir("a", 0700) == 0 && mkdir("b", 0700) == 0);
    /* Listing opens every device, and graphics drivers do not get on with the sanitizers. */
    cr_assert_eq(setenv("VK_DRIVER_FILES", "none", 1), 0);
    counting_heap_init(&heap, 0);
    cr_assert_eq(trp_registry_create(&host, &pool, &registry, &error), TRP_OK);
    cr_assert_eq(trp_registry_add_dir(registry, "a", &error), TRP_OK);
    cr_assert_eq(trp_registry_add_dir(registry, "b", &error), TRP_OK);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void teardown(void)
{
    trp_registry_destroy(registry);
    nftw(root, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

TestSuite(registry, .init = setup, .fini = teardown, .timeout = 30);

static const trp_device *open_as(const char *source, const char *name)
{
    char path[64];
    (void)snprintf(path, sizeof path, "a/troupe-%s.so", name);
    copy_file(source, path);
    const trp_device *device;
    trp_status status = trp_registry_open(registry, name, &device, &error);
    cr_assert_eq(status, device ? TRP_OK : TRP_ERR_DEVICE);
    return device;
}

Test(registry, finds_the_cpu_and_loads_nothing_else)
{
    copy_file(SAMPLE_PLUGIN, "a/troupe-good.so");
    const trp_device *cpu, *again;
    cr_assert_eq(trp_registry_open(registry, "cpu", &cpu, &error), TRP_OK, "%s", error.message);
    cr_assert_eq(trp_registry_open(registry, "cpu", &again, &error), TRP_OK);
    cr_assert_eq(cpu, again);
    cr_assert_null(dlopen("a/troupe-good.so", RTLD_NOW | RTLD_NOLOAD));
}

Test(registry, never_looks_in_the_working_directory)
{
    copy_file(SAMPLE_PLUGIN, "troupe-good.so");
    cr_assert_eq(mkdir("a/troupe-x", 0700), 0);
    const trp_device *device;
    cr_assert_eq(trp_registry_open(registry, "good", &device, &error), TRP_ERR_DEVICE);
    assert_mentions(error.message, "no device 'good': there is no troupe-good.so in /");
    cr_assert_eq(trp_registry_open(registry, "x/../../troupe-good", &device, &error),
                 TRP_ERR_DEVICE);
    assert_mentions(error.message, "no device");
}

Test(registry, says_why_a_file_is_rejected)
{
    static const char *const cases[][3] = {
        {SAMPLE_PLUGIN, "future", "troupe-future.so: it was built for plugin ABI 3; recompile"},
        {SAMPLE_PLUGIN, "unwilling", "cannot serve plugin ABI 2"},
        {SAMPLE_PLUGIN, "incomplete", "its table has no 'bind'"},
        {SAMPLE_PLUGIN, "misnamed", "must be named troupe-other.so"},
        {SAMPLE_PLUGIN, "unplugged", "did not open: no card?found"},
        {NOT_A_PLUGIN, "library", "exports no trp_plugin_query"},
        {"notes", "text", "it does not load"},
    };
    FILE *notes = fopen("notes", "w");
    cr_assert(notes && fputs("not a shared object", notes) >= 0 && fclose(notes) == 0);
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++) {
        cr_assert_null(open_as(cases[i][0], cases[i][1]));
        assert_mentions(error.message, cases[i][2]);
    }
}

Test(registry, says_why_a_folder_is_rejected)
{
    cr_assert_eq(trp_registry_add_dir(registry, "c", &error), TRP_ERR_IO);
    assert_mentions(error.message, "plugin folder 'c': No such file");
    cr_assert_eq(trp_registry_add_dir(registry, SAMPLE_PLUGIN, &error), TRP_ERR_IO);
    assert_mentions(error.message, "is not a folder");
}

Test(registry, tables_of_any_length_get_safe_defaults)
{
    static const char *const cases[][2] = {
        {"good", "profiled"}, {"newer", "profiled"}, {"older", "plain"}, {"boastful", "plain"}};
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++) {
        const trp_device *device = open_as(SAMPLE_PLUGIN, cases[i][0]);
        cr_assert(device, "%s", error.message);
        cr_assert_not(trp_device_takes(device, NULL));
        cr_assert_not(trp_may_claim(device, NULL));
        const char *way = "none";
        uint64_t time = UINT64_MAX;
        cr_assert_eq(trp_device_launch_timed(device, &(trp_call){&way}, &time), TRP_OK);
        cr_assert_str_eq(way, cases[i][1]);
        cr_assert_neq(time, UINT64_MAX);
    }
}

static void list_plugin(void *stream, const char *path, const trp_device *device,
                        const char *rejection)
{
    const char *inside = strstr(path, basename(root));
    if (stream && inside)
        (void)fprintf(stream, "%s: %.32s\n", strchr(inside, '/') + 1,
                      device ? device->table.describe(device->state) : rejection);
}

Test(registry, lists_each_file_once_and_in_order)
{
    static const char *const files[] = {"a/troupe-good.so", "a/troupe-incomplete.so", "a/lib.so",
                                        "a/troupe-good.la", "b/troupe-good.so"};
    for (size_t i = 0; i < TRP_COUNTOF(files); i++)
        copy_file(SAMPLE_PLUGIN, files[i]);
    cr_assert_eq(trp_registry_add_dir(registry, "b/../a", &error), TRP_OK);
    char listing[512];
    FILE *stream = fmemopen(listing, sizeof listing, "w");
    cr_assert_eq(trp_registry_each(registry, list_plugin, stream, &error), TRP_OK);
    cr_assert_eq(fclose(stream), 0);
    cr_assert_str_eq(listing, "a/lib.so: a plugin's file is named troupe-\n"
                              "a/troupe-good.so: a sample\n"
                              "a/troupe-incomplete.so: its table has no 'bind'\n"
                              "b/troupe-good.so: device 'good' already comes from\n");
}

static void *open_cpu(void *out)
{
    return trp_registry_open(registry, "cpu", out, NULL) == TRP_OK ? out : NULL;
}

Test(registry, threads_share_one_device)
{
    pthread_t threads[4];
    const trp_device *devices[4];
    for (size_t i = 0; i < TRP_COUNTOF(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, open_cpu, &devices[i]), 0);
    for (size_t i = 0; i < TRP_COUNTOF(threads); i++) {
        void *result;
        cr_assert(pthread_join(threads[i], &result) == 0 && result && devices[i] == devices[0]);
    }
}

Test(registry, survives_each_failed_allocation)
{
    copy_file(SAMPLE_PLUGIN, "a/troupe-good.so");
    for (size_t n = 1;; n++) {
        counting_heap failing;
        counting_heap_init(&failing, n);
        trp_registry *made;
        const trp_device *cpu;
        trp_status status =
            trp_registry_create(&(trp_host){sizeof host, &failing.allocator}, &pool, &made, NULL);
        if (status == TRP_OK)
            status = trp_registry_add_dir(made, "a", NULL);
        if (status == TRP_OK)
            status = trp_registry_open(made, "cpu", &cpu, NULL);
        if (status == TRP_OK)
            status = trp_registry_each(made, list_plugin, NULL, NULL);
        trp_registry_destroy(made);
        cr_assert_eq(failing.live, 0, "leak at %zu", n);
        cr_assert_eq(status, failing.calls >= n ? TRP_ERR_NOMEM : TRP_OK, "at %zu", n);
        if (status == TRP_OK)
            break;
    }
}
