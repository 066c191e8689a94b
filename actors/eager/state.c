/* What a runtime's streams share. */
#include "actors/eager/eager.h"

static trp_status create(trp_engine *engine, void **out)
{
    trp_eager *eager = *out = trp_calloc(engine->heap, 1, sizeof *eager);
    if (!eager)
        return TRP_ERR_NOMEM;
    eager->engine = engine;
    eager->group = trp_new_group(engine->runtime);
    eager->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    trp_fail_nomem(&eager->no_memory_error);
    eager->no_memory_store = (trp_store){.references = 1, .failure = &eager->no_memory_error};
    eager->no_memory = (trp_array){eager, .ref = {&eager->no_memory_store}};
    return TRP_OK;
}

static void destroy(void *object)
{
    trp_eager *eager = object;
    trp_drop_cache(eager->cache);
    pthread_mutex_destroy(&eager->lock);
    trp_free(eager->engine->heap, eager);
}

trp_status trp_eager_of(trp_engine *engine, trp_eager **out, trp_error *error)
{
    return trp_engine_part(engine, TRP_EAGER_PART, create, destroy, (void **)out, error);
}
