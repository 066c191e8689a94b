/* The lock that streams share. */
#include "actors/eager/state.h"

void trp_lock_eager(trp_eager *eager)
{
    pthread_mutex_lock(&eager->lock);
    eager->lock_depth++;
}

void trp_unlock_eager(trp_eager *eager)
{
    trp_store *released = --eager->lock_depth ? NULL : eager->released;
    if (released)
        eager->released = NULL;
    pthread_mutex_unlock(&eager->lock);
    for (trp_store *next; released; released = next) {
        next = released->next;
        released->release(released->owner);
        trp_free(eager->engine->heap, released);
    }
}

/* A runtime that is being destroyed has stopped the deleter actor, so a release would call the
 * user's deleter from here. The list is left to the next unlock, at the latest that in
 * trp_stream_destroy. */
void trp_unlock_eager_in_handler(trp_eager *eager)
{
    if (*eager->engine->closing) {
        eager->lock_depth--;
        pthread_mutex_unlock(&eager->lock);
    } else {
        trp_unlock_eager(eager);
    }
}
