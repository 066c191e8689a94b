/* Admitting started runs, choosing which goes next, and ending them. */
#include "actors/serve/dispatch.h"

#include "actors/serve/serve.h"
#include "sched/tracing.h"

#define DEFAULT_RUN_LIMIT 4096
#define SWEEP_PERIOD_NS 2000000u
/* A paused run gets one launch after this many urgent runs, so that it cannot starve. */
#define MAX_TURNS 64
#define BATCH_SEARCH_FACTOR 4

typedef struct trp_runner {
    struct trp_dispatcher *dispatcher;
    trp_actor actor;
    trp_message go;
    struct trp_runner *next_idle;
} trp_runner;

typedef struct trp_dispatcher {
    trp_engine *engine;
    trp_actor sweeper;
    trp_notice sweep;

    pthread_mutex_t lock;
    trp_pending_list queues[2], running; /* Queues are indexed by `urgent`. */
    size_t open[2], limit;
    trp_runner *idle;
    bool sweep_is_due, is_closed;
    trp_runner runners[];
} trp_dispatcher;

/* ---- These need the lock ---- */

static void enqueue(trp_dispatcher *dispatcher, trp_pending *pending)
{
    trp_runtime *runtime = dispatcher->engine->runtime;
    trp_list_append(&dispatcher->queues[pending->run.urgent], pending);
    pending->is_queued = true;
    if (pending->run.urgent)
        dispatcher->engine->urgent_runs++;
    if (pending->run.deadline && !dispatcher->sweep_is_due) {
        dispatcher->sweep_is_due = true;
        trp_send_after(runtime, dispatcher->sweeper, &dispatcher->sweep, SWEEP_PERIOD_NS);
    }
}

static void dequeue(trp_dispatcher *dispatcher, trp_pending *pending)
{
    trp_list_remove(&dispatcher->queues[pending->run.urgent], pending);
    pending->is_queued = false;
    if (pending->run.urgent)
        dispatcher->engine->urgent_runs--;
}

/* The queue's first run, and linked to it by `next` those that can share its batch. One that
 * is alone counts as running at once. */
static trp_pending *take(trp_dispatcher *dispatcher, bool urgent)
{
    trp_pending *first = dispatcher->queues[urgent].first;
    if (!first)
        return NULL;
    dequeue(dispatcher, first);
    trp_pending *last = first, *other = first->next;
    size_t room = first->model->batching.most_runs;
    for (size_t looks = room * BATCH_SEARCH_FACTOR; other && room > 1 && looks > 0; looks--) {
        trp_pending *next = other->next;
        if (trp_can_share_batch(first, other)) {
            dequeue(dispatcher, other);
            last = last->next = other;
            room--;
        }
        other = next;
    }
    last->next = NULL;
    first->has_company = last != first;
    if (!first->has_company)
        trp_list_append(&dispatcher->running, first);
    return first;
}

/* A batch goes on for as long as one of its runs wants the result. */
static void cancel_if_unwanted(trp_pending *batch)
{
    const trp_pending *member = batch->members;
    while (member && member->run.cancelled)
        member = member->next;
    if (batch->members && !member)
        batch->run.cancelled = true;
}

/* ---- The rest take it themselves ---- */

static void unlock_and_wake(trp_dispatcher *dispatcher)
{
    trp_runner *runner = dispatcher->idle;
    if (runner)
        dispatcher->idle = runner->next_idle;
    pthread_mutex_unlock(&dispatcher->lock);
    if (runner)
        trp_send_heavy(dispatcher->engine->runtime, runner->actor, &runner->go);
}

trp_status trp_submit(trp_pending *pending, trp_error *error)
{
    trp_dispatcher *dispatcher = pending->engine->dispatcher;
    pthread_mutex_lock(&dispatcher->lock);
    size_t open = dispatcher->open[pending->run.urgent];
    bool is_closed = dispatcher->is_closed;
    if (is_closed || open >= dispatcher->limit) {
        pthread_mutex_unlock(&dispatcher->lock);
        return is_closed ? trp_fail(error, TRP_ERR_GONE, "the runtime is being destroyed")
                         : trp_fail(error, TRP_ERR_FULL, "busy: %zu runs have not ended", open);
    }
    dispatcher->open[pending->run.urgent]++;
    enqueue(dispatcher, pending);
    unlock_and_wake(dispatcher);
    return TRP_OK;
}

/* Of a run that no longer counts as open. */
static void conclude(trp_pending *pending, trp_status status)
{
    pending->status = trp_conclude_run(pending->model, &pending->run, pending->was_batched, status);
    trp_leave_desk(pending->model, pending->desk);
    trp_complete(pending);
}

/* Of a run that is in no list. */
static void end(trp_pending *pending, trp_status status)
{
    trp_dispatcher *dispatcher = pending->engine->dispatcher;
    pthread_mutex_lock(&dispatcher->lock);
    dispatcher->open[pending->run.urgent]--;
    pthread_mutex_unlock(&dispatcher->lock);
    conclude(pending, status);
}

static void end_unstarted(trp_pending *chain)
{
    for (trp_pending *pending = chain, *next; pending; pending = next) {
        next = pending->next;
        end(pending, trp_run_interruption(&pending->run, &pending->error));
    }
}

/* One run's bad input must not fail the others, so each gets a try of its own. */
static void requeue_alone(trp_dispatcher *dispatcher, trp_pending *members)
{
    for (trp_pending *member = members, *next; member; member = next) {
        next = member->next;
        member->goes_alone = true;
        pthread_mutex_lock(&dispatcher->lock);
        enqueue(dispatcher, member);
        unlock_and_wake(dispatcher);
    }
}

static void end_batch(trp_pending *batch, trp_status status)
{
    if (status != TRP_OK || !trp_split_batch(batch)) {
        requeue_alone(batch->engine->dispatcher, batch->members);
    } else {
        batch->members->run.traced = batch->run.traced;
        for (trp_pending *member = batch->members, *next; member; member = next) {
            next = member->next;
            member->run.traced_batch = batch->run.traced;
            member->run.began = batch->run.began;
            member->was_batched = true;
            end(member, trp_run_interruption(&member->run, &member->error));
        }
    }
    trp_release_batch(batch);
}

static void begin(trp_pending *chain, trp_runner *runner, trp_frame_actor *paused, size_t turns);

static trp_pending *take_urgent(trp_dispatcher *dispatcher)
{
    pthread_mutex_lock(&dispatcher->lock);
    trp_pending *chain = take(dispatcher, true);
    pthread_mutex_unlock(&dispatcher->lock);
    return chain;
}

static void go_on(trp_dispatcher *dispatcher, trp_runner *runner, trp_frame_actor *paused,
                  size_t turns)
{
    trp_pending *urgent = paused && turns < MAX_TURNS ? take_urgent(dispatcher) : NULL;
    if (urgent)
        begin(urgent, NULL, paused, turns + 1);
    else if (paused)
        trp_send_in_run(dispatcher->engine->runtime, paused->name, &paused->resume,
                        paused->frame->run->traced);
    else if (runner)
        trp_send_in_run(dispatcher->engine->runtime, runner->actor, &runner->go, 0);
}

static void finished(trp_run *run, trp_status status)
{
    trp_pending *pending = TRP_CONTAINER_OF(run, trp_pending, run);
    trp_dispatcher *dispatcher = pending->engine->dispatcher;
    trp_runner *runner = pending->runner;
    trp_frame_actor *paused = pending->paused;
    size_t turns = pending->turns;
    if (pending->loan.frame)
        trp_return_frame(pending->model, pending->loan);
    pthread_mutex_lock(&dispatcher->lock);
    trp_list_remove(&dispatcher->running, pending);
    dispatcher->open[run->urgent] -= !pending->members;
    pthread_mutex_unlock(&dispatcher->lock);
    if (pending->members)
        end_batch(pending, status);
    else
        conclude(pending, status);
    go_on(dispatcher, runner, paused, turns);
}

static trp_pending *form_batch(trp_pending *chain)
{
    trp_dispatcher *dispatcher = chain->engine->dispatcher;
    trp_pending *pending = trp_join_batch(chain);
    if (!pending) {
        requeue_alone(dispatcher, chain->next);
        pending = chain;
    }
    pthread_mutex_lock(&dispatcher->lock);
    trp_list_append(&dispatcher->running, pending);
    cancel_if_unwanted(pending);
    pthread_mutex_unlock(&dispatcher->lock);
    return pending;
}

static void begin(trp_pending *chain, trp_runner *runner, trp_frame_actor *paused, size_t turns)
{
    trp_pending *pending = chain->has_company ? form_batch(chain) : chain;
    pending->runner = runner;
    pending->paused = paused;
    pending->turns = turns;
    pending->run.finished = finished;
    trp_status status = trp_run_interruption(&pending->run, &pending->error);
    if (status == TRP_OK)
        status =
            trp_borrow_frame(pending->model, pending->run.inputs, &pending->loan, &pending->error);
    if (status == TRP_OK)
        trp_frame_start(pending->loan.frame, &pending->run);
    else
        finished(&pending->run, status);
}

bool trp_start_urgent_run(trp_frame_actor *actor)
{
    trp_pending *urgent = take_urgent(actor->frame->engine->dispatcher);
    /* Under a memory limit the urgent run may have to wait for this one to end. */
    bool pauses = urgent && !actor->frame->claim.counted;
    if (urgent)
        begin(urgent, NULL, pauses ? actor : NULL, 1);
    return pauses;
}

static void run_next(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self, (void)message;
    trp_runner *runner = state;
    trp_dispatcher *dispatcher = runner->dispatcher;
    pthread_mutex_lock(&dispatcher->lock);
    trp_pending *chain = take(dispatcher, dispatcher->queues[true].first != NULL);
    if (!chain) {
        runner->next_idle = dispatcher->idle;
        dispatcher->idle = runner;
    }
    pthread_mutex_unlock(&dispatcher->lock);
    if (chain)
        begin(chain, runner, NULL, 0);
}

/* Ends the queued runs whose time is up, or with `all` every one. */
static void expire(trp_dispatcher *dispatcher, bool all)
{
    trp_pending *expired = NULL;
    bool again = false;
    uint64_t now = trp_now();
    pthread_mutex_lock(&dispatcher->lock);
    for (int urgent = 0; urgent < 2; urgent++) {
        for (trp_pending *pending = dispatcher->queues[urgent].first, *next; pending;
             pending = next) {
            next = pending->next;
            if (all)
                pending->run.cancelled = true;
            if (all || (pending->run.deadline && pending->run.deadline <= now)) {
                dequeue(dispatcher, pending);
                pending->next = expired;
                expired = pending;
            } else {
                again |= pending->run.deadline != 0;
            }
        }
    }
    if ((dispatcher->sweep_is_due = again))
        trp_send_after(dispatcher->engine->runtime, dispatcher->sweeper, &dispatcher->sweep,
                       SWEEP_PERIOD_NS);
    pthread_mutex_unlock(&dispatcher->lock);
    end_unstarted(expired);
}

static void sweep(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self, (void)message;
    expire(state, false);
}

void trp_pending_cancel(trp_pending *pending)
{
    trp_dispatcher *dispatcher = pending->engine->dispatcher;
    pending->run.cancelled = true;
    pthread_mutex_lock(&dispatcher->lock);
    bool was_queued = pending->is_queued;
    if (was_queued)
        dequeue(dispatcher, pending);
    for (trp_pending *each = dispatcher->running.first; each; each = each->next)
        cancel_if_unwanted(each);
    pthread_mutex_unlock(&dispatcher->lock);
    if (was_queued)
        end(pending, trp_run_interruption(&pending->run, &pending->error));
}

trp_status trp_runtime_set_run_limit(trp_runtime *runtime, size_t runs, trp_error *error)
{
    trp_engine *engine;
    trp_status status = trp_engine_of(runtime, &engine, error);
    if (status != TRP_OK)
        return status;
    pthread_mutex_lock(&engine->dispatcher->lock);
    engine->dispatcher->limit = runs;
    pthread_mutex_unlock(&engine->dispatcher->lock);
    return TRP_OK;
}

trp_status trp_dispatcher_create(trp_engine *engine, trp_dispatcher **out)
{
    static const trp_behavior runner_behavior = {run_next, .kind = "runner"},
                              sweeper_behavior = {sweep, .kind = "sweeper"};
    size_t count = engine->pool.workers;
    trp_dispatcher *dispatcher = *out =
        trp_calloc(engine->heap, 1, sizeof *dispatcher + count * sizeof(trp_runner));
    if (!dispatcher)
        return TRP_ERR_NOMEM;
    dispatcher->engine = engine;
    dispatcher->limit = DEFAULT_RUN_LIMIT;
    dispatcher->lock = (pthread_mutex_t)TRP_BRIEF_LOCK;
    dispatcher->running.end = &dispatcher->running.first;
    for (int urgent = 0; urgent < 2; urgent++)
        dispatcher->queues[urgent].end = &dispatcher->queues[urgent].first;
    trp_status status =
        trp_spawn(engine->runtime, &sweeper_behavior, dispatcher, &dispatcher->sweeper);
    for (trp_runner *runner = dispatcher->runners; status == TRP_OK && count-- > 0; runner++) {
        *runner = (trp_runner){dispatcher, .next_idle = dispatcher->idle};
        dispatcher->idle = runner;
        status = trp_spawn(engine->runtime, &runner_behavior, runner, &runner->actor);
    }
    return status;
}

void trp_dispatcher_destroy(trp_dispatcher *dispatcher)
{
    if (!dispatcher)
        return;
    trp_runtime *runtime = dispatcher->engine->runtime;
    dispatcher->is_closed = true;
    for (trp_pending *pending; (pending = dispatcher->running.first);) {
        pending->run.cancelled = true;
        pending->runner = NULL;
        pending->paused = NULL;
        trp_frame_abandon(pending->loan.frame);
    }
    expire(dispatcher, true);
    /* They are still there if it is the engine's creation that failed. */
    trp_stop(runtime, dispatcher->sweeper, 0);
    for (size_t i = 0; i < dispatcher->engine->pool.workers; i++)
        trp_stop(runtime, dispatcher->runners[i].actor, 0);
    pthread_mutex_destroy(&dispatcher->lock);
    trp_free(dispatcher->engine->heap, dispatcher);
}
