/* Passing an ended run to its callback, actor or queue. */
#include "actors/serve/serve.h"

static void release_undelivered(trp_message *message)
{
    trp_pending_release(trp_pending_of(message));
}

void trp_call_back(trp_message *message)
{
    trp_pending *pending = trp_pending_of(message);
    pending->completion.callback(pending->completion.context, pending);
}

void trp_complete(trp_pending *pending, trp_actor callbacks)
{
    const trp_completion *completion = &pending->completion;
    trp_runtime *runtime = pending->engine->runtime;
    pending->has_ended = true;
    if (completion->queue) {
        trp_queue_put(completion->queue, pending);
    } else if (completion->callback && pending->ends_in_cancel) {
        trp_call_back(&pending->message);
    } else {
        pending->message = (trp_message){completion->actor ? release_undelivered : trp_call_back,
                                         completion->kind, pending->status};
        pending->message.internal.to = completion->actor ? completion->actor : callbacks;
        trp_deliver(runtime, &pending->message);
    }
}
