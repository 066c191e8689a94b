/* Started runs, inside.
 *
 * They wait in a queue for each priority, where one runner for each worker takes them in turn. So
 * whole requests run side by side, on a few frames that stay in cache, however many are queued. */
#pragma once

#include "actors/model/state.h"

typedef struct trp_pending_list {
    trp_pending *first, **end;
} trp_pending_list;

struct trp_pending {
    trp_message message;
    atomic_size_t references;
    trp_engine *engine;
    struct trp_dispatcher *dispatcher;
    trp_model *model;
    trp_model_shard *shard; /* A reference, until the run ends. */
    trp_completion completion;
    trp_run run;
    trp_status status;

    /* Guarded by the dispatcher's lock, and after the end by that of its queue. */
    trp_pending *next, **link;
    trp_pending_list *queue; /* Where it waits to begin, or NULL. */
    atomic_bool has_ended;
    bool ends_in_cancel; /* On the thread of the user's call. */

    trp_frame *frame;          /* Leased from the model, or NULL. */
    struct trp_runner *runner; /* It goes on once the run has ended. NULL if it has gone on. */

    trp_pending *members; /* If it is a batch: the runs that it stands for, linked by `next`. */
    bool has_company;     /* As it was taken from its queue. */
    bool was_batched;
    bool goes_alone; /* Its batch failed, or it does not suit a lockstep. */
    trp_error error;
};

/* ---- pending.c ---- */

/* With one reference, room for the model's inputs and outputs, and no list. NULL without memory. */
trp_pending *trp_new_pending(trp_model *model);

static inline void trp_list_append(trp_pending_list *list, trp_pending *pending)
{
    pending->next = NULL;
    pending->link = list->end;
    *list->end = pending;
    list->end = &pending->next;
}

static inline void trp_list_remove(trp_pending_list *list, trp_pending *pending)
{
    if ((*pending->link = pending->next))
        pending->next->link = pending->link;
    else
        list->end = pending->link;
}

/* ---- dispatch.c ---- */

TRP_MUST_USE trp_status trp_submit(trp_pending *pending, trp_error *error);

/* ---- completion.c ---- */

/* `callbacks` is an actor of the user's group that passes its messages to trp_call_back. A callback
 * that blocked inside the actor that ended its run would hold up the next run of that frame. */
void trp_complete(trp_pending *pending, trp_actor callbacks);
/* The message is that of an ended run. */
void trp_call_back(trp_message *message);

/* ---- queue.c ---- */

/* Each run that is bound for a queue holds it open until it is put there, or NULL in its place. */
TRP_MUST_USE trp_status trp_queue_expect(trp_queue *queue, trp_error *error);
void trp_queue_put(trp_queue *queue, trp_pending *pending);

/* ---- batch.c ---- */

bool trp_can_share_batch(const trp_pending *a, const trp_pending *b);
/* A run whose inputs are those of `members`, joined. NULL without memory. */
trp_pending *trp_join_batch(trp_pending *members);
/* Gives each member its share of the outputs; false, and none any, if that cannot be done. */
bool trp_split_batch(const trp_pending *batch);
void trp_release_batch(trp_pending *batch);
