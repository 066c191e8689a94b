#include "host.h"

#include "base/common.h"
#include "tools/plugin_check/reference.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *dirty_alloc(size_t size)
{
    void *memory = NULL;
    cr_assert_eq(posix_memalign(&memory, TRP_CACHE_LINE, TRP_MAX(size, 1)), 0);
    return memset(memory, 0xff, size);
}

static trp_status pack(const trp_operand *constant, uint64_t form, size_t size, trp_pack_fn *fill,
                       void *context, const void **out_packed, trp_error *error)
{
    (void)error;
    struct trp_weight *weight = (struct trp_weight *)constant->weight;
    size_t slot = 0;
    while (weight->packed[slot] && weight->forms[slot] != form)
        cr_assert_lt(++slot, TRP_COUNTOF(weight->packed));
    if (!weight->packed[slot]) {
        weight->forms[slot] = form;
        weight->packed[slot] = dirty_alloc(size);
        fill(context, weight->elements, weight->packed[slot]);
    }
    *out_packed = weight->packed[slot];
    return TRP_OK;
}

void test_weight_free(struct trp_weight *weight)
{
    for (size_t slot = 0; slot < TRP_COUNTOF(weight->packed); slot++) {
        free(weight->packed[slot]);
        weight->packed[slot] = NULL;
    }
}

static void drop_scratch(test_host *host)
{
    for (size_t i = 0; i < TRP_COUNTOF(host->scratch); i++) {
        free(host->scratch[i].bytes);
        host->scratch[i].bytes = NULL;
    }
}

static void parallel_for(struct trp_runtime *runtime, size_t tiles, trp_tile_fn *run, void *context)
{
    test_host *host = (test_host *)runtime;
    size_t caller = host->worker;
    if (host->depth++ == 0)
        drop_scratch(host);
    while (tiles--) {
        host->worker = tiles % host->pool.workers;
        run(context, tiles, host->worker);
    }
    host->depth--;
    host->worker = caller;
}

static bool checkpoint(struct trp_runtime *runtime)
{
    (void)runtime;
    return false;
}

static void declare_scratch(struct trp_runtime *runtime, size_t size, size_t tiles)
{
    (void)tiles;
    test_host *host = (test_host *)runtime;
    host->declared_scratch = TRP_MAX(host->declared_scratch, size);
}

static void *scratch(struct trp_runtime *runtime, size_t size, bool *out_is_kept)
{
    test_host *host = (test_host *)runtime;
    cr_assert_leq(size, host->declared_scratch);
    __typeof__(*host->scratch) *own = &host->scratch[host->worker];
    if (!(*out_is_kept = own->bytes && own->size == size)) {
        free(own->bytes);
        own->bytes = dirty_alloc(own->size = size);
    }
    return own->bytes;
}

void test_host_open(test_host *host, int isa, size_t workers)
{
    static const char *const names[] = {"baseline",  "avx2",        "avx512",
                                        "avx2-vnni", "avx512-vnni", "avx512-paired"};
    setenv("TROUPE_CPU_ISA", TEST_ISA_COUNT > 1 ? names[isa] : "", 1);
    *host = (test_host){0};
    void *library = dlopen(CPU_PLUGIN, RTLD_NOW);
    cr_assert_not_null(library, "%s", dlerror());
    __typeof__(trp_plugin_query) *query = dlsym(library, "trp_plugin_query");
    host->plugin = query(TRP_PLUGIN_ABI);
    counting_heap_init(&host->heap, 0);
    host->services =
        (trp_host){.size = sizeof(trp_host), .allocator = &host->heap.allocator, .pack = pack};
    cr_assert_leq(workers, TRP_COUNTOF(host->scratch));
    host->pool = (trp_thread_pool){
        (struct trp_runtime *)host, workers, parallel_for, checkpoint, declare_scratch, scratch};
    trp_error error;
    cr_assert_eq(host->plugin->open(&host->services, &host->device, &error), TRP_OK, "%s",
                 error.message);
    host->plugin->extra.set_thread_pool(host->device, &host->pool);
}

void test_host_close(test_host *host)
{
    host->plugin->close(host->device);
    cr_assert_eq(host->heap.live, 0);
}

trp_status test_host_run_all(test_host *host, const trp_launch *const *declared,
                             const trp_launch *const *launches, size_t count, void *const *data,
                             trp_prepared *out_prepared)
{
    const trp_plugin *plugin = host->plugin;
    trp_error error = {0};
    trp_prepared prepared = {0};
    declared = declared ? declared : launches;
    cr_assert(plugin->extra.is_kernel_registered(host->device, declared[0]));
    cr_assert_eq(plugin->prepare(host->device, declared, count, &prepared, &error), TRP_OK, "%s",
                 error.message);
    cr_assert_eq((size_t)prepared.launch_count, count);

    void *binding = dirty_alloc(prepared.binding_size);
    size_t workspace_size = host->declared_scratch = 0;
    cr_assert_eq(plugin->bind(prepared.kernel, launches, binding, &workspace_size, &error), TRP_OK,
                 "%s", error.message);

    trp_buffer buffers[4 * TRP_MAX_OPERANDS];
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += (size_t)launches[i]->operand_count;
    cr_assert_leq(total, TRP_COUNTOF(buffers));
    for (size_t i = 0; i < total; i++) {
        bool unused = i < 64 && (prepared.unused_operands >> i & 1);
        buffers[i] = (trp_buffer){.handle = unused ? NULL : data[i]};
    }
    const trp_call call = {.kernel = prepared.kernel,
                           .binding = binding,
                           .buffers = buffers,
                           .workspace.handle = dirty_alloc(workspace_size),
                           .error = &error};
    trp_status status = plugin->launch(&call);

    drop_scratch(host);
    free(call.workspace.handle);
    free(binding);
    plugin->release(host->device, prepared.kernel);
    if (out_prepared)
        *out_prepared = prepared;
    return status;
}

trp_status test_host_run(test_host *host, const trp_launch *launch, void *const *data)
{
    return test_host_run_all(host, NULL, &launch, 1, data, NULL);
}

trp_status test_run_reference(const trp_launch *launch, void *const *data)
{
    trp_region region = {&trp_system_allocator};
    sample made = {&region, .launch = *launch};
    for (int i = 0; i < launch->operand_count; i++) {
        made.operands[i] = launch->operands[i];
        made.operands[i].tensor = (uint32_t)i;
        made.memory[i].bytes = data[i];
    }
    trp_status status = run_reference(&made);
    trp_region_release(&region);
    return status;
}

void *test_guarded_alloc(size_t size)
{
    size_t page = (size_t)getpagesize(), usable = trp_align_up(size, page);
    char *start =
        mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert(start != MAP_FAILED && mprotect(start + usable, page, PROT_NONE) == 0);
    return start + usable - size;
}

void test_guarded_free(void *memory, size_t size)
{
    size_t page = (size_t)getpagesize(), usable = trp_align_up(size, page);
    munmap((char *)memory + size - usable, usable + page);
}

/* SplitMix64. */
uint64_t test_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

int64_t test_below(uint64_t *state, int64_t limit)
{
    return (int64_t)(test_random(state) % (uint64_t)limit);
}

double test_uniform(uint64_t *state, double low, double high)
{
    return low + (high - low) * (double)(test_random(state) >> 11) * 0x1p-53;
}
