/* Serving other work from the middle of a launch.
 *
 * A thread inside a launch, or in a handler that waits for a run, cannot return to the scheduler.
 * Nor may it run other handlers on its own stack: they could need a lock that it holds, and would
 * bury it. So it lends its turn to a substitute, which is a spare thread with a worker of its own,
 * and sleeps for a time slice. A substitute whose turn ends in the middle of something queues a
 * task, and whoever runs that task lends it another turn. If the workers have all stalled, perhaps
 * on a lock that the substitute holds, it goes on without them.
 *
 * A substitute's tiles have the index of the primary worker that it belongs to. So it helps with no
 * loop, and that worker helps with none of its loops. tests/sched/substitute.pml models the turns.
 */
#include "sched/scheduler.h"

#include <limits.h>

#define CHECKPOINT_PERIOD (250 * TRP_MICROSECOND)
/* A switch costs two wake-ups and the caches, so a launch goes on for this long first. */
#define PATIENCE_WITH_MESSAGES TRP_MILLISECOND
#define PATIENCE_WITH_RUNS (2 * TRP_MILLISECOND)
#define URGENT_TURN (20 * TRP_MILLISECOND)

#define PROMPT_CLASSES (1u << TRP_CLASS_MESSAGES | 1u << TRP_CLASS_URGENT)

_Thread_local trp_launch_part *trp_current_part;

/* The last tier takes no ordinary runs, or long launches could leave none for the timers. */
unsigned trp_classes_of(const trp_worker *worker)
{
    return worker->index >= TRP_SUBSTITUTES * worker->runtime->worker_count ? PROMPT_CLASSES
                                                                            : TRP_ANY_CLASS;
}

static uint32_t pass_turn(trp_worker *substitute)
{
    uint32_t turn = atomic_fetch_add(&substitute->turn, 1) + 1;
    trp_futex_wake(&substitute->turn, INT_MAX);
    return turn;
}

/* ---- The substitute ---- */

/* False if the deadline comes first. */
static bool await_turn(trp_worker *self, uint64_t deadline)
{
    for (uint32_t turn; (turn = atomic_load(&self->turn)) % 2 == 0;) {
        if (trp_now() >= deadline)
            return false;
        trp_futex_wait(&self->turn, turn, deadline);
    }
    self->turn_end = trp_now() + TRP_LONG_SLICE;
    return true;
}

bool trp_goes_on_urgently(trp_worker *worker, uint64_t now)
{
    return worker->class == TRP_CLASS_URGENT && now < worker->turn_end + URGENT_TURN &&
           !(trp_classes_held_up(worker, now) >> TRP_CLASS_MESSAGES & 1);
}

static void *substitute_main(void *context)
{
    trp_worker *self = context;
    while (await_turn(self, TRP_FOREVER) && !atomic_load(&self->runtime->exiting)) {
        trp_enter_worker(self);
        trp_fire_timers(self->runtime, trp_now());
        /* Reading the clock is left to the messages, as on any worker. */
        while (trp_work(self) && !trp_turn_is_over(self, self->last_look))
            continue;
        trp_leave_worker(self, TRP_WORKER_BUSY);
        pass_turn(self);
        atomic_store(&self->state, TRP_WORKER_FREE);
    }
    return NULL;
}

void trp_wake_substitutes(trp_runtime *runtime)
{
    for (uint32_t i = runtime->worker_count; i < trp_tiered_count(runtime); i++)
        pass_turn(&runtime->workers[i]);
}

/* ---- The lender ---- */

static void lend_turn(trp_worker *lender, trp_worker *substitute)
{
    trp_count(&lender->checkpoints_passed, 1);
    uint32_t turn = pass_turn(substitute);
    uint64_t deadline = trp_now() + TRP_STALL_TIME;
    while (atomic_load(&substitute->turn) == turn && trp_now() < deadline)
        trp_futex_wait(&substitute->turn, turn, deadline);
    lender->overdue = substitute;
    lender->overdue_turn = turn;
    lender->last_look = 0;
}

typedef struct resumption {
    trp_task task;
    trp_worker *substitute;
} resumption;

static void resume(trp_worker *worker, trp_task *task)
{
    lend_turn(worker, TRP_CONTAINER_OF(task, resumption, task)->substitute);
    worker->last_look = trp_now();
}

void trp_end_turn(trp_worker *worker)
{
    trp_share_deque(worker);
    pass_turn(worker);
}

/* False if no worker gets anywhere while the request waits. */
static bool is_lent_a_turn(trp_worker *worker, uint64_t progress)
{
    trp_runtime *runtime = worker->runtime;
    /* A job's own thread may be the one that has to resume it. */
    trp_group group = trp_current_part ? atomic_load(&worker->group) : TRP_SYSTEM_GROUP;
    resumption request = {{group, worker->class, .run = resume}, worker};
    trp_share(runtime, &request.task);
    while (!await_turn(worker, trp_now() + TRP_STALL_TIME)) {
        uint64_t before = progress;
        progress = trp_measure_progress(runtime);
        if (progress == before && trp_shared_withdraw(&runtime->shared, &request.task)) {
            worker->progress_at_stall = progress;
            return false;
        }
    }
    return true;
}

void trp_request_turn(trp_worker *worker)
{
    uint64_t progress = trp_measure_progress(worker->runtime);
    if (progress == worker->progress_at_stall || !is_lent_a_turn(worker, progress)) {
        pass_turn(worker);
        await_turn(worker, TRP_FOREVER);
    }
}

/* NULL if each one that could serve these classes is in the middle of something. */
static trp_worker *claim_substitute(trp_worker *primary, unsigned classes)
{
    trp_runtime *runtime = primary->runtime;
    uint32_t tiers = classes & PROMPT_CLASSES ? TRP_SUBSTITUTES : TRP_SUBSTITUTES - 1;
    for (uint32_t tier = 1; tier <= tiers; tier++) {
        uint32_t index = tier * runtime->worker_count + primary->index;
        if (index >= trp_tiered_count(runtime)) {
            pthread_mutex_lock(&runtime->tier_lock);
            bool exists = index < trp_tiered_count(runtime) || trp_add_tier(runtime);
            pthread_mutex_unlock(&runtime->tier_lock);
            if (!exists)
                return NULL;
        }
        trp_worker *substitute = &runtime->workers[index];
        if (atomic_load(&substitute->state) != TRP_WORKER_FREE)
            continue;
        if (!runtime->threads[index] &&
            !trp_thread_start(&runtime->threads[index], substitute_main, substitute))
            return NULL;
        atomic_store(&substitute->state, TRP_WORKER_BUSY);
        return substitute;
    }
    return NULL;
}

bool trp_give_way(trp_worker *worker, unsigned classes)
{
    if (worker->kind == TRP_SUBSTITUTE_WORKER) {
        trp_end_turn(worker);
        trp_request_turn(worker);
        return true;
    }
    if (!classes || worker->kind == TRP_GUEST_WORKER || trp_has_no_workers(worker->runtime) ||
        (worker->overdue && atomic_load(&worker->overdue->turn) == worker->overdue_turn))
        return false;
    trp_worker *substitute = claim_substitute(worker, classes);
    if (substitute)
        lend_turn(worker, substitute);
    return substitute;
}

/* ---- Checkpoints ---- */

/* Tasks of other jobs that were queued behind this one would not be seen by a substitute. */
static void share_other_jobs(trp_worker *worker)
{
    trp_task *task;
    for (int32_t left = trp_deque_size(&worker->deque);
         left > 0 && trp_deque_steal(&worker->deque, &task, 1); left--)
        if (task->group != atomic_load(&worker->group) || !trp_deque_push(&worker->deque, task))
            trp_share(worker->runtime, task);
}

static uint64_t patience_with(const trp_worker *worker, unsigned classes)
{
    if (classes >> TRP_CLASS_URGENT && worker->class != TRP_CLASS_URGENT)
        return CHECKPOINT_PERIOD;
    if (classes >> TRP_CLASS_MESSAGES & 1)
        return PATIENCE_WITH_MESSAGES;
    return worker->class == TRP_CLASS_URGENT ? URGENT_TURN : PATIENCE_WITH_RUNS;
}

void trp_pass_checkpoint(trp_worker *worker, trp_launch_part *part, uint64_t now)
{
    if (!part->busy_since) {
        part->busy_since = now;
        part->next_checkpoint = now + CHECKPOINT_PERIOD;
    }
    if (now < part->next_checkpoint)
        return;
    trp_count(&worker->checkpoints_passed, 1);
    if (part->scope->must_stop(part->scope))
        atomic_store(&part->scope->has_stopped, true);
    if (worker->class != TRP_CLASS_URGENT && trp_host_is_expected(worker->runtime))
        trp_let_host_run(worker, now);
    share_other_jobs(worker);
    unsigned classes = trp_classes_held_up(worker, now);
    bool is_due = worker->kind == TRP_SUBSTITUTE_WORKER
                      ? trp_turn_is_over(worker, now)
                      : now - part->busy_since >= patience_with(worker, classes);
    if (is_due && trp_give_way(worker, classes))
        part->busy_since = now = trp_now();
    part->next_checkpoint = now + CHECKPOINT_PERIOD;
}

bool trp_checkpoint(trp_runtime *runtime)
{
    trp_worker *worker = trp_current_worker(runtime);
    trp_launch_part *part = trp_current_part;
    if (part && worker && part->scope->must_stop)
        trp_pass_checkpoint(worker, part, trp_now());
    return part && atomic_load(&part->scope->has_stopped);
}
