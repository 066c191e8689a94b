#include "actors/eager/state.h"

#include "actors/eager/eager.h"

trp_eager *trp_eager_create(trp_engine *engine)
{
    trp_eager *eager = trp_calloc(engine->heap, 1, sizeof *eager);
    if (!eager)
        return NULL;
    eager->engine = engine;
    eager->group = trp_new_group(engine->runtime);
    eager->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    trp_fail_nomem(&eager->no_memory_error);
    eager->no_memory_store = (trp_store){.references = 1, .failure = &eager->no_memory_error};
    eager->no_memory = (trp_array){eager, .ref = {&eager->no_memory_store}};
    return eager;
}

void trp_eager_destroy(trp_eager *eager)
{
    if (!eager)
        return;
    const trp_allocator *heap = eager->engine->heap;
    trp_drop_cache(eager->cache);
    pthread_mutex_destroy(&eager->lock);
    trp_free(heap, eager);
}
