#include "actors/run/engine.h"

#include <string.h>
#include <troupe/extend.h>

#include "graph/weights.h"

/* The CPU plugin's trp_plugin_query. Only the static library has it: see Makefile.am. */
__attribute__((weak, visibility("hidden"))) const trp_plugin *trp_builtin_cpu(uint32_t abi_version);

static void destroy_engine(void *object)
{
    trp_engine *engine = object;
    trp_memory_destroy(engine->memory);
    if (engine->registry)
        trp_registry_destroy(engine->registry);
    trp_free(engine->heap, engine);
}

static bool reclaim(void *engine)
{
    return trp_memory_reclaim(((trp_engine *)engine)->memory);
}

static void give_scratch(void *block)
{
    trp_memory_give_scratch(block);
}

static void declare_scratch(trp_runtime *runtime, size_t size, size_t tiles)
{
    trp_launch_scope *scope = trp_current_part ? trp_current_part->scope : &(trp_launch_scope){0};
    scope->declared_scratch = TRP_MAX(scope->declared_scratch, size);
    scope->scratch_workers =
        TRP_MAX(scope->scratch_workers, TRP_MIN(tiles, trp_runtime_workers(runtime)));
}

static void *find_scratch(trp_runtime *runtime, size_t size, bool *out_is_kept)
{
    trp_launch_part *part = trp_current_part;
    trp_memory_block *block = part->scratch;
    if (!block || block->capacity < size) {
        trp_engine *engine = trp_runtime_attached(runtime, TRP_ENGINE_SLOT);
        if (block)
            trp_memory_give_scratch(block);
        part->scratch = block = trp_memory_take_scratch(engine->memory, size);
        part->release_scratch = give_scratch;
        part->scratch_is_kept = false;
    }
    *out_is_kept = part->scratch_is_kept;
    part->scratch_is_kept = true;
    if (!block)
        part->scope->lacks_scratch = part->scope->has_stopped = true;
    return block ? block->data : NULL;
}

static trp_status create_engine(trp_runtime *runtime, void **out, trp_error *error)
{
    const trp_allocator *heap = trp_runtime_heap(runtime);
    trp_engine *engine = trp_calloc(heap, 1, sizeof *engine);
    if (!engine)
        return trp_fail_nomem(error);
    *engine = (trp_engine){runtime,
                           heap,
                           trp_runtime_closing(runtime),
                           {runtime, trp_runtime_workers(runtime), trp_parallel_for, trp_checkpoint,
                            declare_scratch, find_scratch}};
    trp_host host = trp_weights_host(heap);
    trp_status status = trp_registry_create(&host, &engine->pool, &engine->registry, error);
    if (status == TRP_OK && trp_builtin_cpu)
        status = trp_registry_add_plugin(engine->registry, trp_builtin_cpu(TRP_PLUGIN_ABI), error);
    if (status == TRP_OK && (status = trp_memory_create(runtime, &engine->memory)) != TRP_OK)
        trp_fail(error, status, "cannot start the memory manager: %s", trp_status_name(status));
    if (status == TRP_OK)
        *out = engine;
    else
        destroy_engine(engine);
    return status;
}

trp_status trp_engine_of(trp_runtime *runtime, trp_engine **out, trp_error *error)
{
    static const trp_attachment_type type = {create_engine, reclaim, destroy_engine,
                                             TRP_ENGINE_SLOT};
    void *engine = NULL;
    trp_status status = runtime ? trp_runtime_attachment(runtime, &type, &engine, error)
                                : trp_fail(error, TRP_ERR_ARGUMENT, "the runtime is NULL");
    *out = engine;
    return status;
}

trp_status trp_runtime_registry(trp_runtime *runtime, trp_registry **out, trp_error *error)
{
    trp_engine *engine;
    trp_status status = trp_engine_of(runtime, &engine, error);
    *out = status == TRP_OK ? engine->registry : NULL;
    return status;
}

trp_status trp_runtime_add_plugin_dir(trp_runtime *runtime, const char *dir, trp_error *error)
{
    trp_registry *registry;
    trp_status status = trp_runtime_registry(runtime, &registry, error);
    return status == TRP_OK ? trp_registry_add_dir(registry, dir, error) : status;
}

trp_status trp_runtime_add_plugin(trp_runtime *runtime, const trp_plugin *plugin, trp_error *error)
{
    trp_registry *registry;
    trp_status status = trp_runtime_registry(runtime, &registry, error);
    return status == TRP_OK ? trp_registry_add_plugin(registry, plugin, error) : status;
}

trp_status trp_runtime_add_operator(trp_runtime *runtime, const char *device,
                                    const trp_custom_operator *op, trp_error *error)
{
    trp_registry *registry;
    trp_status status = trp_runtime_registry(runtime, &registry, error);
    return status == TRP_OK ? trp_registry_add_operator(registry, device, op, error) : status;
}

trp_status trp_runtime_set_memory_limit(trp_runtime *runtime, size_t bytes, trp_error *error)
{
    trp_engine *engine;
    trp_status status = trp_engine_of(runtime, &engine, error);
    if (status == TRP_OK)
        trp_memory_set_limit(engine->memory, bytes);
    return status;
}

trp_status trp_runtime_read_memory(trp_runtime *runtime, trp_memory_counters *counters,
                                   trp_error *error)
{
    trp_engine *engine;
    trp_status status = trp_engine_of(runtime, &engine, error);
    if (status != TRP_OK)
        return status;
    trp_memory_counters all = trp_memory_read(engine->memory);
    all.size = counters->size;
    memcpy(counters, &all, TRP_MIN(counters->size, sizeof all));
    return TRP_OK;
}
