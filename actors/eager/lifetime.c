/* Creating, waiting for and destroying streams, and the state that they share. */
#include "actors/eager/import.h"
#include "actors/eager/stream.h"

static trp_status create_eager(trp_runtime *runtime, void **out, trp_error *error)
{
    trp_engine *engine = trp_runtime_attached(runtime, TRP_ENGINE_SLOT);
    trp_eager *eager = *out = trp_calloc(engine->heap, 1, sizeof *eager);
    if (!eager)
        return trp_fail_nomem(error);
    eager->engine = engine;
    eager->group = trp_new_group(engine->runtime);
    eager->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    trp_fail_nomem(&eager->no_memory_error);
    eager->no_memory_store = (trp_store){.references = 1, .failure = &eager->no_memory_error};
    eager->no_memory = (trp_array){eager, .ref = {&eager->no_memory_store}};
    trp_status status = trp_spawn(runtime, &trp_deleter_actor, NULL, &eager->deleter);
    if (status == TRP_OK)
        status = trp_spawn(runtime, &trp_stream_starter_actor, eager, &eager->starter);
    if (status != TRP_OK) {
        trp_stop(runtime, eager->deleter, 0);
        trp_free(engine->heap, eager);
        trp_fail(error, status, "cannot start the actors for eager calls: %s",
                 trp_status_name(status));
    }
    return status;
}

static void destroy_eager(void *object)
{
    trp_eager *eager = object;
    trp_drop_op_cache(eager->cache);
    pthread_mutex_destroy(&eager->lock);
    trp_free(eager->engine->heap, eager);
}

trp_status trp_stream_wait(trp_stream *stream, trp_error *error)
{
    trp_eager *eager = stream->eager;
    trp_status status = trp_check_usable(eager->engine->runtime, error);
    if (status != TRP_OK)
        return status;
    trp_lock_eager(eager);
    for (trp_store *store = eager->deferred; store;) {
        bool is_ours = store->stream == stream;
        if (is_ours)
            trp_force_store(stream, store);
        store = is_ours ? eager->deferred : store->next;
    }
    trp_await_stream(stream, NULL);
    if (stream->failure.status != TRP_OK)
        status = trp_fail(error, stream->failure.status, "%s", stream->failure.message);
    stream->failure.status = TRP_OK;
    trp_unlock_eager(eager);
    return status;
}

trp_status trp_stream_create(trp_runtime *runtime, const char *device, trp_stream **out,
                             trp_error *error)
{
    static const trp_attachment_type type = {create_eager, NULL, destroy_eager, TRP_EAGER_SLOT};
    *out = NULL;
    trp_engine *engine;
    const trp_device *cpu, *chosen;
    trp_status status = trp_engine_of(runtime, &engine, error);
    trp_eager *eager;
    if (status == TRP_OK)
        status = trp_runtime_attachment(runtime, &type, (void **)&eager, error);
    if (status == TRP_OK)
        status = trp_registry_open(engine->registry, "cpu", &cpu, error);
    if (status == TRP_OK)
        status = trp_registry_open(engine->registry, device ? device : "cpu", &chosen, error);
    if (status != TRP_OK)
        return status;
    trp_stream *stream = trp_calloc(engine->heap, 1, sizeof *stream);
    if (!stream)
        return trp_fail_nomem(error);
    stream->eager = eager;
    stream->cpu = cpu;
    stream->device = chosen;
    stream->end = &stream->first;
    status = trp_spawn_in_group(runtime, &trp_stream_actor, stream, eager->group,
                                TRP_CLASS_BLOCKING_RUNS, &stream->actor);
    if (status != TRP_OK) {
        trp_free(engine->heap, stream);
        return trp_fail(error, status, "cannot start the stream: %s", trp_status_name(status));
    }
    trp_runtime_retain(runtime);
    *out = stream;
    return TRP_OK;
}

void trp_stream_destroy(trp_stream *stream)
{
    if (!stream || trp_runtime_is_forked(stream->eager->engine->runtime))
        return;
    trp_engine *engine = stream->eager->engine;
    trp_scope_end(stream, 0);
    trp_status ignored = trp_stream_wait(stream, NULL);
    (void)ignored;
    trp_lock_eager(stream->eager);
    /* That wait is refused while the runtime is being destroyed, but tasks may still be failing. */
    trp_finish_stream(stream);
    trp_clear_inline_cache(stream);
    trp_drop_spares(stream);
    trp_unlock_eager(stream->eager);
    trp_stop(engine->runtime, stream->actor, 0);
    trp_free(engine->heap, stream);
    trp_runtime_release(engine->runtime);
}
