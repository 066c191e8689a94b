/* Admitting started runs, choosing which goes next, and ending them. It has three kinds of actor.
 *
 * A runner gets `go` when it is idle and a run is queued, and again when its run has ended. Those
 * of the queue for locksteps only pass runs on, so a long prompt holds up no other conversation.
 * The sweeper gets a timer every 2 ms while a queued run has a deadline.
 * A callback actor gets an ended run, and calls its callback. */
#include "actors/run/lockstep.h"
#include "actors/serve/serve.h"
#include "sched/tracing.h"

#define DEFAULT_RUN_LIMIT 4096
#define SWEEP_PERIOD_NS 2000000u
#define BATCH_SEARCH_FACTOR 4

/* Fewer stay in a core's cache from run to run, so there is nothing to share. */
#define WEIGHTS_WORTH_SHARING 1e6

/* The queues. Counts are indexed by the first two. */
enum {
    ORDINARY,
    URGENT,
    FOR_LOCKSTEPS,
    PARKED, /* Runs that wait for a compilation. It has no runners. */
};

/* There is one for each worker. */
typedef struct lockstep_slot {
    trp_lockstep lockstep;
    const trp_plan *plan;
    size_t runs; /* That were sent to it, and have not ended. */
} lockstep_slot;

typedef struct trp_runner {
    struct trp_dispatcher *dispatcher;
    trp_actor actor;
    trp_actor callbacks; /* For the worker of this number, if it is an ordinary runner. */
    size_t queue;
    trp_message go;
    struct trp_runner *next_idle;
} trp_runner;

typedef struct trp_dispatcher {
    trp_engine *engine;
    trp_actor sweeper;
    trp_notice sweep;

    pthread_mutex_t lock;
    trp_pending_list queues[PARKED + 1], running;
    size_t open[2], limit;
    trp_runner *idle[PARKED];
    lockstep_slot *slots;
    bool sweep_is_due;
    trp_runner runners[]; /* For each queue, one for each worker. */
} trp_dispatcher;

/* ---- These need the lock ---- */

static void enqueue(trp_dispatcher *dispatcher, trp_pending *pending, size_t queue)
{
    trp_runtime *runtime = dispatcher->engine->runtime;
    trp_list_append(pending->queue = &dispatcher->queues[queue], pending);
    if (pending->run.deadline && !dispatcher->sweep_is_due) {
        dispatcher->sweep_is_due = true;
        trp_send_after(runtime, dispatcher->sweeper, &dispatcher->sweep, SWEEP_PERIOD_NS);
    }
}

static void dequeue(trp_pending *pending)
{
    trp_list_remove(pending->queue, pending);
    pending->queue = NULL;
}

/* The queue's first run, and linked to it by `next` those that can share its batch. One that
 * is alone counts as running at once. */
static trp_pending *take(trp_dispatcher *dispatcher, size_t queue)
{
    trp_pending *first = dispatcher->queues[queue].first;
    if (!first)
        return NULL;
    dequeue(first);
    trp_pending *last = first, *other = first->next;
    size_t room = first->model->batching.most_runs;
    for (size_t looks = room * BATCH_SEARCH_FACTOR; other && room > 1 && looks > 0; looks--) {
        trp_pending *next = other->next;
        if (trp_can_share_batch(first, other)) {
            dequeue(other);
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

/* The fewer there are for one plan, the more runs share each. NULL if all have other plans. */
static lockstep_slot *choose_slot(trp_dispatcher *dispatcher, const trp_plan *plan)
{
    lockstep_slot *idle = NULL, *shortest = NULL;
    for (size_t i = 0; i < dispatcher->engine->pool.workers; i++) {
        lockstep_slot *slot = &dispatcher->slots[i];
        if (slot->runs == 0)
            idle = idle ? idle : slot;
        else if (slot->plan == plan && slot->runs < TRP_MOST_IN_LOCKSTEP)
            return slot;
        else if (slot->plan == plan && (!shortest || slot->runs < shortest->runs))
            shortest = slot;
    }
    return idle ? idle : shortest;
}

/* ---- The rest take it themselves ---- */

static size_t queue_for(const trp_pending *pending)
{
    const trp_model *model = pending->model;
    const trp_pairing *pairing = trp_pairing_of(&pending->run);
    if (pending->run.urgent)
        return URGENT;
    bool may_share = pairing && pairing->multiplied_weights >= WEIGHTS_WORTH_SHARING &&
                     !pending->goes_alone && !(pairing->is_plain && model->batching.most_runs > 1);
    return may_share ? FOR_LOCKSTEPS : ORDINARY;
}

/* Called with the lock held, which it lets go of. */
static void queue_and_wake(trp_dispatcher *dispatcher, trp_pending *pending)
{
    size_t queue = queue_for(pending);
    enqueue(dispatcher, pending, queue);
    trp_runner *runner = dispatcher->idle[queue];
    if (runner)
        dispatcher->idle[queue] = runner->next_idle;
    pthread_mutex_unlock(&dispatcher->lock);
    if (runner)
        trp_send_heavy(dispatcher->engine->runtime, runner->actor, &runner->go);
}

/* Another run is compiling for its model, and a runner that waited would hold up other models. */
static void park(trp_dispatcher *dispatcher, trp_pending *chain)
{
    for (trp_pending *pending = chain, *next; pending; pending = next) {
        next = pending->next;
        pthread_mutex_lock(&dispatcher->lock);
        if (pending->model->is_compiling) {
            enqueue(dispatcher, pending, PARKED);
            pthread_mutex_unlock(&dispatcher->lock);
        } else {
            queue_and_wake(dispatcher, pending);
        }
    }
}

static void resume_parked_runs(trp_engine *engine)
{
    trp_dispatcher *dispatcher = trp_runtime_attached(engine->runtime, TRP_DISPATCHER_SLOT);
    if (!dispatcher)
        return;
    for (;;) {
        pthread_mutex_lock(&dispatcher->lock);
        trp_pending *pending = dispatcher->queues[PARKED].first;
        while (pending && pending->model->is_compiling)
            pending = pending->next;
        if (!pending)
            break;
        dequeue(pending);
        queue_and_wake(dispatcher, pending);
    }
    pthread_mutex_unlock(&dispatcher->lock);
}

static trp_status interruption_of(trp_pending *pending)
{
    return trp_run_interruption(pending->engine, &pending->run, &pending->error);
}

/* Of a run that no longer counts as open. */
static void conclude(trp_pending *pending, trp_status status)
{
    pending->status =
        trp_conclude_run(pending->model, &pending->run,
                         pending->was_batched || pending->run.has_shared_steps, status);
    trp_release_shard(pending->model, pending->shard);
    trp_complete(pending,
                 pending->dispatcher->runners[trp_home_worker(pending->engine->runtime)].callbacks);
}

/* Of a run that is in no list. */
static void end(trp_pending *pending, trp_status status)
{
    trp_dispatcher *dispatcher = pending->dispatcher;
    pthread_mutex_lock(&dispatcher->lock);
    dispatcher->open[pending->run.urgent]--;
    pthread_mutex_unlock(&dispatcher->lock);
    conclude(pending, status);
}

static void end_unstarted(trp_pending *chain)
{
    for (trp_pending *pending = chain, *next; pending; pending = next) {
        next = pending->next;
        end(pending, interruption_of(pending));
    }
}

/* One run's bad input must not fail the others, so each gets a try of its own. */
static void requeue_alone(trp_dispatcher *dispatcher, trp_pending *members)
{
    for (trp_pending *member = members, *next; member; member = next) {
        next = member->next;
        member->goes_alone = true;
        pthread_mutex_lock(&dispatcher->lock);
        queue_and_wake(dispatcher, member);
    }
}

static void end_batch(trp_pending *batch, trp_status status)
{
    if (status == TRP_ERR_FULL) {
        park(batch->dispatcher, batch->members);
    } else if (status != TRP_OK || !trp_split_batch(batch)) {
        requeue_alone(batch->dispatcher, batch->members);
    } else {
        batch->members->run.traced = batch->run.traced;
        for (trp_pending *member = batch->members, *next; member; member = next) {
            next = member->next;
            member->run.traced_batch = batch->run.traced;
            member->run.began = batch->run.began;
            member->was_batched = true;
            end(member, interruption_of(member));
        }
    }
    trp_release_batch(batch);
}

/* TRP_ERR_FULL says that it could not begin yet. */
static void finished(trp_run *run, trp_status status)
{
    trp_pending *pending = TRP_CONTAINER_OF(run, trp_pending, run);
    trp_dispatcher *dispatcher = pending->dispatcher;
    trp_runner *runner = pending->runner;
    if (pending->frame)
        trp_return_frame(pending->model, pending->frame);
    pthread_mutex_lock(&dispatcher->lock);
    trp_list_remove(&dispatcher->running, pending);
    pending->next = NULL;
    dispatcher->open[run->urgent] -= !pending->members && status != TRP_ERR_FULL;
    if (run->lockstep)
        TRP_CONTAINER_OF(run->lockstep, lockstep_slot, lockstep)->runs--;
    pthread_mutex_unlock(&dispatcher->lock);
    /* First, so that the callback, which is sent later, runs sooner. */
    if (runner)
        trp_send_in_run(dispatcher->engine->runtime, runner->actor, &runner->go, 0);
    if (!run->urgent)
        trp_yield_to_blocking_runs(dispatcher->engine->runtime);
    if (pending->members)
        end_batch(pending, status);
    else if (status == TRP_ERR_FULL)
        park(dispatcher, pending);
    else
        conclude(pending, status);
}

static trp_pending *form_batch(trp_pending *chain)
{
    trp_dispatcher *dispatcher = chain->dispatcher;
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

/* Sends a run that has its frame to a lockstep, or else to the ordinary queue. Returns whether its
 * runner is free. */
static bool pass_on(trp_pending *pending)
{
    trp_dispatcher *dispatcher = pending->dispatcher;
    trp_frame *frame = pending->frame;
    pthread_mutex_lock(&dispatcher->lock);
    lockstep_slot *slot = trp_suits_lockstep(frame) ? choose_slot(dispatcher, frame->plan) : NULL;
    if (slot) {
        slot->plan = frame->plan;
        slot->runs++;
        pending->run.lockstep = &slot->lockstep;
    } else {
        trp_list_remove(&dispatcher->running, pending);
    }
    /* Once the next round is full too, the runner waits, and so the rest take no frames yet. */
    bool runner_waits = slot && slot->runs >= (size_t)2 * TRP_MOST_IN_LOCKSTEP;
    pthread_mutex_unlock(&dispatcher->lock);
    if (!runner_waits)
        pending->runner = NULL;
    if (slot) {
        trp_frame_start(frame, &pending->run);
        return !runner_waits;
    }
    trp_return_frame(pending->model, pending->frame);
    pending->frame = NULL;
    pending->next = NULL;
    requeue_alone(dispatcher, pending);
    return true;
}

/* Returns whether the runner is free already. */
static bool begin(trp_pending *chain, trp_runner *runner)
{
    trp_pending *pending = chain->has_company ? form_batch(chain) : chain;
    pending->runner = runner;
    pending->run.finished = finished;
    trp_status status = interruption_of(pending);
    if (status == TRP_OK)
        status = trp_lease_frame(pending->model, pending->run.inputs, trp_pairing_of(&pending->run),
                                 false, &pending->frame, &pending->error);
    /* A runtime that is being destroyed refuses a new frame's actors. */
    if (status == TRP_ERR_GONE)
        status = trp_fail(&pending->error, TRP_ERR_CANCELLED, "the run was cancelled");
    /* Each run's sizes would depend on its company. They go alone, as after any failure. */
    if (status == TRP_OK && pending->members && pending->frame->plan->has_late_outputs)
        status = TRP_ERR_UNSUPPORTED;
    if (status == TRP_OK && runner->queue == FOR_LOCKSTEPS)
        return pass_on(pending);
    if (status == TRP_OK)
        trp_frame_start(pending->frame, &pending->run);
    else
        finished(&pending->run, status);
    return false;
}

static void run_next(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self, (void)message;
    trp_runner *runner = state;
    trp_dispatcher *dispatcher = runner->dispatcher;
    trp_pending *chain;
    do {
        pthread_mutex_lock(&dispatcher->lock);
        chain = take(dispatcher, runner->queue);
        if (!chain) {
            runner->next_idle = dispatcher->idle[runner->queue];
            dispatcher->idle[runner->queue] = runner;
        }
        pthread_mutex_unlock(&dispatcher->lock);
    } while (chain && begin(chain, runner));
}

/* Ends the queued runs whose time is up. */
static void sweep(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)message;
    trp_dispatcher *dispatcher = state;
    trp_pending *expired = NULL;
    bool again = false;
    uint64_t now = trp_now();
    pthread_mutex_lock(&dispatcher->lock);
    for (int queue = 0; queue <= PARKED; queue++) {
        for (trp_pending *pending = dispatcher->queues[queue].first, *next; pending;
             pending = next) {
            next = pending->next;
            if (pending->run.deadline && pending->run.deadline <= now) {
                dequeue(pending);
                pending->next = expired;
                expired = pending;
            } else {
                again |= pending->run.deadline != 0;
            }
        }
    }
    if ((dispatcher->sweep_is_due = again))
        trp_send_after(runtime, self, &dispatcher->sweep, SWEEP_PERIOD_NS);
    pthread_mutex_unlock(&dispatcher->lock);
    end_unstarted(expired);
}

static void call_back(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self, (void)state;
    trp_call_back(message);
}

void trp_pending_cancel(trp_pending *pending)
{
    trp_dispatcher *dispatcher = pending->dispatcher;
    if (trp_runtime_is_forked(pending->engine->runtime))
        return;
    pending->run.cancelled = true;
    pthread_mutex_lock(&dispatcher->lock);
    bool was_queued = pending->queue;
    if (was_queued)
        dequeue(pending);
    for (trp_pending *each = dispatcher->running.first; each; each = each->next)
        cancel_if_unwanted(each);
    pthread_mutex_unlock(&dispatcher->lock);
    if (was_queued) {
        pending->ends_in_cancel = true;
        end(pending, interruption_of(pending));
    }
}

static void destroy(void *object)
{
    trp_dispatcher *dispatcher = object;
    /* They are still there if it is its creation that failed. */
    trp_runtime *runtime = dispatcher->engine->runtime;
    trp_stop(runtime, dispatcher->sweeper, 0);
    for (size_t i = 0; i < PARKED * dispatcher->engine->pool.workers; i++) {
        trp_stop(runtime, dispatcher->runners[i].actor, 0);
        trp_stop(runtime, dispatcher->runners[i].callbacks, 0);
    }
    for (size_t i = 0; i < dispatcher->engine->pool.workers; i++)
        trp_stop(runtime, dispatcher->slots[i].lockstep.name, 0);
    pthread_mutex_destroy(&dispatcher->lock);
    trp_free(dispatcher->engine->heap, dispatcher);
}

static trp_status create(trp_runtime *runtime, void **out, trp_error *error)
{
    static const trp_behavior runner_behavior = {run_next, .kind = "runner"},
                              sweeper_behavior = {sweep, .kind = "sweeper"},
                              callback_behavior = {call_back, .kind = "callback"};
    trp_engine *engine = trp_runtime_attached(runtime, TRP_ENGINE_SLOT);
    size_t workers = engine->pool.workers, count = PARKED * workers;
    trp_dispatcher *dispatcher = *out = trp_calloc(engine->heap, 1,
                                                   sizeof *dispatcher + count * sizeof(trp_runner) +
                                                       workers * sizeof(lockstep_slot));
    if (!dispatcher)
        return trp_fail_nomem(error);
    dispatcher->engine = engine;
    dispatcher->slots = (lockstep_slot *)(dispatcher->runners + count);
    dispatcher->limit = DEFAULT_RUN_LIMIT;
    dispatcher->lock = (pthread_mutex_t)TRP_BRIEF_LOCK;
    dispatcher->running.end = &dispatcher->running.first;
    for (int queue = 0; queue <= PARKED; queue++)
        dispatcher->queues[queue].end = &dispatcher->queues[queue].first;
    trp_status status = trp_spawn_in_group(runtime, &sweeper_behavior, dispatcher, TRP_SYSTEM_GROUP,
                                           TRP_CLASS_MESSAGES, &dispatcher->sweeper);
    for (size_t i = 0; status == TRP_OK && i < count; i++) {
        trp_runner *runner = &dispatcher->runners[i];
        size_t queue = i / workers;
        *runner = (trp_runner){dispatcher, .queue = queue, .next_idle = dispatcher->idle[queue]};
        dispatcher->idle[queue] = runner;
        status = trp_spawn_in_group(runtime, &runner_behavior, runner, TRP_SYSTEM_GROUP,
                                    queue == URGENT ? TRP_CLASS_URGENT : TRP_CLASS_STARTED_RUNS,
                                    &runner->actor);
        if (status == TRP_OK && queue == ORDINARY)
            status = trp_spawn(runtime, &callback_behavior, NULL, &runner->callbacks);
    }
    for (size_t i = 0; status == TRP_OK && i < workers; i++)
        status = trp_spawn_in_group(runtime, &trp_lockstep_actor, &dispatcher->slots[i].lockstep,
                                    TRP_SYSTEM_GROUP, TRP_CLASS_STARTED_RUNS,
                                    &dispatcher->slots[i].lockstep.name);
    if (status != TRP_OK) {
        destroy(dispatcher);
        return trp_fail(error, status, "cannot start the dispatcher: %s", trp_status_name(status));
    }
    engine->compilation_ended = resume_parked_runs;
    return TRP_OK;
}

static trp_status dispatcher_of(trp_engine *engine, trp_dispatcher **out, trp_error *error)
{
    static const trp_attachment_type type = {create, NULL, destroy, TRP_DISPATCHER_SLOT};
    return trp_runtime_attachment(engine->runtime, &type, (void **)out, error);
}

trp_status trp_submit(trp_pending *pending, trp_error *error)
{
    trp_status status = dispatcher_of(pending->engine, &pending->dispatcher, error);
    if (status != TRP_OK)
        return status;
    trp_dispatcher *dispatcher = pending->dispatcher;
    pthread_mutex_lock(&dispatcher->lock);
    size_t open = dispatcher->open[pending->run.urgent];
    if (open >= dispatcher->limit) {
        pthread_mutex_unlock(&dispatcher->lock);
        return trp_fail(error, TRP_ERR_FULL, "busy: %zu runs have not ended", open);
    }
    dispatcher->open[pending->run.urgent]++;
    queue_and_wake(dispatcher, pending);
    return TRP_OK;
}

trp_status trp_runtime_set_run_limit(trp_runtime *runtime, size_t runs, trp_error *error)
{
    trp_engine *engine;
    trp_status status = trp_engine_of(runtime, &engine, error);
    trp_dispatcher *dispatcher;
    if (status != TRP_OK || (status = dispatcher_of(engine, &dispatcher, error)) != TRP_OK)
        return status;
    pthread_mutex_lock(&dispatcher->lock);
    dispatcher->limit = runs;
    pthread_mutex_unlock(&dispatcher->lock);
    return TRP_OK;
}
