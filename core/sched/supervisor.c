/* Supervision.
 *
 * A child is one actor through all its restarts: while it is down its mailbox is paused. It and its
 * supervisor exchange urgent signals. A supervisor is itself a child, whose `stop` suspends its own
 * children and whose `start` starts them, so escalation needs no code of its own. An actor that has
 * no memory for a signal ends. */
#include "base/heap.h"
#include "base/options.h"
#include "sched/scheduler.h"

#include <troupe/service.h>

#define DEFAULT_RESTARTS 5
#define DEFAULT_WINDOW UINT64_C(10000000000)

typedef enum signal_kind {
    /* To a child. */
    START,
    SUSPEND, /* It goes back to its peer, if any, as SUSPENDED. */
    /* To a supervisor. */
    JOIN,
    FAILED,
    SUSPENDED,
    BACKING_OFF, /* From a supervisor below it. */
    RESTART_DUE, /* For its peer, or with none for all. */
} signal_kind;

typedef struct child_signal {
    trp_notice notice; /* The message's kind is a signal_kind, and its status a reason. */
    trp_runtime *runtime;
    trp_actor peer;
    /* Of START, the window; of FAILED, the child's failures in a row; of BACKING_OFF, until when;
     * of RESTART_DUE, the epoch. */
    uint64_t number;
} child_signal;

static trp_actor *address_at(const trp_pruned_array *list, size_t position)
{
    return (trp_actor *)list->entries + position;
}

static bool is_alive(trp_runtime *runtime, void *address)
{
    return trp_is_alive(runtime, *(trp_actor *)address);
}

static bool add_address(trp_runtime *runtime, trp_pruned_array *list, trp_actor address)
{
    if (list->count == list->capacity &&
        !trp_prune_array(runtime, trp_runtime_heap(runtime), list, sizeof address, is_alive))
        return false;
    *address_at(list, list->count++) = address;
    return true;
}

/* ---- Signals ---- */

static void free_signal(child_signal *signal)
{
    trp_free(trp_runtime_heap(signal->runtime), signal);
}

/* A child that has ended counts as suspended, and one whose supervisor has ended must end. */
static void release_signal(trp_message *message)
{
    child_signal *signal = (child_signal *)message;
    if (message->kind == SUSPEND) {
        message->kind = SUSPENDED;
        if (trp_send(signal->runtime, trp_urgent(signal->peer), message) == TRP_OK)
            return;
    } else if (message->kind == JOIN) {
        trp_stop(signal->runtime, signal->peer, TRP_ERR_GONE);
    }
    free_signal(signal);
}

static bool is_signal(const trp_message *message)
{
    return message->release == release_signal;
}

static trp_status send_signal(trp_runtime *runtime, trp_actor to, signal_kind kind, int32_t reason,
                              trp_actor peer, uint64_t number, uint64_t delay)
{
    child_signal *signal = trp_calloc(trp_runtime_heap(runtime), 1, sizeof *signal);
    if (!signal)
        return TRP_ERR_NOMEM;
    *signal = (child_signal){{{release_signal, kind, reason}}, runtime, peer, number};
    trp_status status = delay ? trp_send_after(runtime, trp_urgent(to), &signal->notice, delay)
                              : trp_send(runtime, trp_urgent(to), &signal->notice.message);
    if (status != TRP_OK)
        free_signal(signal);
    return status;
}

/* ---- Children ---- */

typedef struct child {
    trp_behavior wrapper;
    const trp_child_behavior *behavior;
    void *state;
    trp_actor supervisor; /* 0 at the root. */
    /* The actor and its spawner. The last frees this, and calls `release` if the spawn succeeded.
     */
    atomic_int holders;
    bool is_running, was_spawned;
    bool is_counted_down; /* In the runtime's `children_down`. */
    uint64_t started, window, failures;
    trp_pruned_array requests;     /* Received, and perhaps not yet answered. */
    trp_message *held, **held_end; /* Urgent messages that came while it was down. */
    trp_message *unacknowledged;   /* SUSPEND signals, until its own children have stopped. */
} child;

static const trp_child_behavior supervising;
static size_t *suspending_of(void *state);
static uint64_t window_clock(const void *state);

/* A supervisor is not counted as running well while those below it back off. */
static uint64_t running_clock(const child *self)
{
    return self->behavior == &supervising ? window_clock(self->state) : trp_now();
}

static void count_as_down(trp_runtime *runtime, child *self, bool is_down)
{
    if (is_down && !self->is_counted_down)
        atomic_fetch_add(&runtime->children_down, 1);
    else if (!is_down && self->is_counted_down)
        atomic_fetch_sub(&runtime->children_down, 1);
    self->is_counted_down = is_down;
}

static void acknowledge(child *self)
{
    while (self->unacknowledged) {
        trp_message *signal = self->unacknowledged;
        self->unacknowledged = signal->internal.next;
        release_signal(signal);
    }
}

static void stop_running(trp_runtime *runtime, child *self, int32_t reason)
{
    if (self->is_running && self->behavior->stop)
        self->behavior->stop(runtime, self->state, reason);
    self->is_running = false;
    for (size_t i = 0; i < self->requests.count; i++)
        trp_refuse(runtime, *address_at(&self->requests, i), reason);
    self->requests.count = 0;
}

static void go_down(trp_runtime *runtime, trp_actor actor, child *self, int32_t reason)
{
    trp_pause_as(runtime, actor, TRP_PAUSED_UNTIL_RESTART);
    count_as_down(runtime, self, true);
    stop_running(runtime, self, reason);
}

static void fail(trp_runtime *runtime, trp_actor actor, child *self, int32_t reason)
{
    go_down(runtime, actor, self, reason);
    self->failures = running_clock(self) - self->started < self->window ? self->failures + 1 : 1;
    if (send_signal(runtime, self->supervisor, FAILED, reason, actor, self->failures, 0) != TRP_OK)
        trp_stop(runtime, actor, reason);
}

static void handle(trp_runtime *runtime, trp_actor actor, child *self, trp_message *message)
{
    if (message->reply_to && trp_is_awaited(runtime, message->reply_to) &&
        !add_address(runtime, &self->requests, message->reply_to)) {
        trp_discard_and_refuse(runtime, message, TRP_ERR_NOMEM);
        return;
    }
    int32_t reason = self->behavior->receive(runtime, actor, self->state, message);
    if (reason)
        fail(runtime, actor, self, reason);
}

static trp_message *take_held(child *self)
{
    trp_message *message = self->held;
    if (!(self->held = message->internal.next))
        self->held_end = &self->held;
    return message;
}

static void start_running(trp_runtime *runtime, trp_actor actor, child *self)
{
    self->is_running = true;
    count_as_down(runtime, self, false);
    self->started = running_clock(self);
    trp_resume(runtime, actor);
    int32_t reason = self->behavior->start ? self->behavior->start(runtime, actor, self->state) : 0;
    if (reason)
        fail(runtime, actor, self, reason);
    while (self->held && self->is_running && trp_is_alive(runtime, actor))
        handle(runtime, actor, self, take_held(self));
}

static void child_receive(trp_runtime *runtime, trp_actor actor, void *state, trp_message *message)
{
    child *self = state;
    if (is_signal(message) && message->kind == START) {
        self->window = ((child_signal *)message)->number;
        release_signal(message);
        if (!self->is_running)
            start_running(runtime, actor, self);
    } else if (is_signal(message) && message->kind == SUSPEND) {
        go_down(runtime, actor, self, message->status);
        message->internal.next = self->unacknowledged;
        self->unacknowledged = message;
    } else if (is_signal(message) && self->behavior != &supervising) {
        release_signal(message);
    } else if (self->is_running) {
        handle(runtime, actor, self, message);
    } else if (is_signal(message) && message->kind == SUSPENDED) {
        --*suspending_of(self->state);
        release_signal(message);
    } else {
        message->internal.next = NULL;
        *self->held_end = message;
        self->held_end = &message->internal.next;
    }
    if (self->behavior != &supervising || !*suspending_of(self->state))
        acknowledge(self);
}

bool trp_is_supervised(const trp_behavior *behavior)
{
    return behavior->receive == child_receive;
}

static void drop_child(trp_runtime *runtime, child *self)
{
    if (atomic_fetch_sub(&self->holders, 1) > 1)
        return;
    if (self->was_spawned && self->behavior->release)
        self->behavior->release(runtime, self->state);
    trp_free(trp_runtime_heap(runtime), self->requests.entries);
    trp_free(trp_runtime_heap(runtime), self);
}

static void child_stopped(trp_runtime *runtime, void *state, int32_t reason)
{
    child *self = state;
    while (self->held)
        trp_discard_and_refuse(runtime, take_held(self), reason);
    acknowledge(self);
    stop_running(runtime, self, reason);
    count_as_down(runtime, self, false);
    drop_child(runtime, self);
}

/* All supervisors share it, so that any thread can tell one. */
static const trp_behavior supervisor_wrapper = {child_receive, child_stopped, .kind = "supervisor"};

static trp_status spawn_child(trp_runtime *runtime, trp_actor supervisor,
                              const trp_child_behavior *behavior, void *state, trp_actor *out_actor)
{
    if (supervisor && !trp_has_behavior(runtime, supervisor, &supervisor_wrapper))
        return trp_is_alive(runtime, supervisor) ? TRP_ERR_ARGUMENT : TRP_ERR_GONE;
    child *self = trp_calloc(trp_runtime_heap(runtime), 1, sizeof *self);
    if (!self)
        return TRP_ERR_NOMEM;
    *self = (child){{child_receive, child_stopped, behavior->capacity, behavior->kind},
                    behavior,
                    state,
                    supervisor,
                    .holders = 2,
                    .held_end = &self->held};
    trp_status status = trp_spawn(
        runtime, behavior == &supervising ? &supervisor_wrapper : &self->wrapper, self, out_actor);
    if (status != TRP_OK) {
        trp_free(trp_runtime_heap(runtime), self);
        return status;
    }
    /* It is paused before any message can reach it, until its supervisor starts it. */
    trp_actor actor = *out_actor;
    status = send_signal(runtime, actor, supervisor ? SUSPEND : START, 0, 0, 0, 0);
    if (status == TRP_OK && supervisor)
        status = send_signal(runtime, supervisor, JOIN, 0, actor, 0, 0);
    self->was_spawned = status == TRP_OK;
    if (status != TRP_OK) {
        trp_stop(runtime, actor, (int32_t)status);
        *out_actor = 0;
    }
    drop_child(runtime, self);
    return status;
}

trp_status trp_spawn_child(trp_runtime *runtime, trp_actor supervisor,
                           const trp_child_behavior *behavior, void *state, trp_actor *out_actor)
{
    *out_actor = 0;
    trp_status status = trp_check_usable(runtime, NULL);
    if (status != TRP_OK)
        return status;
    if (!supervisor || !behavior || !behavior->receive)
        return TRP_ERR_ARGUMENT;
    return spawn_child(runtime, supervisor, behavior, state, out_actor);
}

/* ---- Supervisors ---- */

typedef struct supervisor {
    trp_supervisor_options options;
    trp_actor self;
    trp_pruned_array children;
    bool all_are_down; /* From the suspension of all, until their start. */
    size_t suspending;
    uint64_t epoch; /* Counts those suspensions, which void the restarts that were planned. */
    uint64_t delay; /* Before all start. */
    int32_t last_reason;
    /* When the last back-off ends, its own or one below it, and how long they have all lasted. */
    uint64_t backoff_end, backed_off;
    uint64_t restarts;    /* Since it started. */
    uint64_t restarted[]; /* The times of the last `most_restarts`, in a ring. */
} supervisor;

static size_t *suspending_of(void *state)
{
    return &((supervisor *)state)->suspending;
}

/* It stands still during back-offs. */
static uint64_t window_clock(const void *state)
{
    const supervisor *self = state;
    uint64_t now = trp_now();
    return TRP_MAX(now, self->backoff_end) - self->backed_off;
}

/* And that of each supervisor above: the back-offs of a subtree that keeps failing would otherwise
 * spread its failures over more than their windows. */
static void stop_clock_until(trp_runtime *runtime, supervisor *self, uint64_t due)
{
    uint64_t from = window_clock(self) + self->backed_off;
    if (due <= from)
        return;
    self->backed_off += due - from;
    self->backoff_end = due;
    /* Without memory for this, an escalation only comes later. */
    if (self->options.parent)
        send_signal(runtime, self->options.parent, BACKING_OFF, 0, 0, due, 0);
}

static void start_child(trp_runtime *runtime, const supervisor *self, trp_actor actor)
{
    if (send_signal(runtime, actor, START, 0, 0, self->options.window_ns, 0) != TRP_OK)
        trp_stop(runtime, actor, TRP_ERR_NOMEM);
}

static void suspend_all(trp_runtime *runtime, void *state, int32_t reason)
{
    supervisor *self = state;
    self->all_are_down = true;
    self->epoch++;
    self->delay = 0;
    self->last_reason = reason;
    for (size_t i = 0; i < self->children.count; i++) {
        trp_actor actor = *address_at(&self->children, i);
        if (send_signal(runtime, actor, SUSPEND, reason, self->self, 0, 0) == TRP_OK)
            self->suspending++;
        else
            trp_stop(runtime, actor, TRP_ERR_NOMEM);
    }
}

static int32_t plan_restart(trp_runtime *runtime, supervisor *self, trp_actor actor, uint64_t delay)
{
    return (int32_t)send_signal(runtime, self->self, RESTART_DUE, 0, actor, self->epoch, delay);
}

static int32_t start_all_when_suspended(trp_runtime *runtime, supervisor *self)
{
    return self->all_are_down && !self->suspending ? plan_restart(runtime, self, 0, self->delay)
                                                   : 0;
}

static int32_t start_supervising(trp_runtime *runtime, trp_actor actor, void *state)
{
    supervisor *self = state;
    self->self = actor;
    self->restarts = 0;
    return start_all_when_suspended(runtime, self);
}

static uint64_t backoff(const trp_supervisor_options *options, uint64_t failures)
{
    uint64_t delay = options->backoff_ns, most = TRP_MAX(delay, options->window_ns);
    while (delay && delay < most && failures-- > 1)
        delay += TRP_MIN(delay, most - delay);
    return delay;
}

static int32_t restart(trp_runtime *runtime, supervisor *self, const child_signal *failure)
{
    const trp_supervisor_options *options = &self->options;
    int32_t reason = failure->notice.message.status;
    uint64_t now = window_clock(self);
    uint64_t *oldest = &self->restarted[self->restarts % options->most_restarts];
    if (self->restarts++ >= options->most_restarts && now - *oldest < options->window_ns)
        return reason;
    *oldest = now;
    uint64_t delay = backoff(options, failure->number);
    if (delay)
        stop_clock_until(runtime, self, trp_deadline_after(delay));
    if (!options->one_for_all)
        return plan_restart(runtime, self, failure->peer, delay);
    suspend_all(runtime, self, reason);
    self->delay = delay;
    return start_all_when_suspended(runtime, self);
}

static int32_t supervise(trp_runtime *runtime, trp_actor actor, void *state, trp_message *message)
{
    (void)actor;
    supervisor *self = state;
    if (!is_signal(message)) {
        trp_discard(message);
        return 0;
    }
    child_signal signal = *(child_signal *)message;
    free_signal((child_signal *)message);
    switch (signal.notice.message.kind) {
    case JOIN:
        if (!add_address(runtime, &self->children, signal.peer))
            trp_stop(runtime, signal.peer, TRP_ERR_NOMEM);
        else if (!self->all_are_down)
            start_child(runtime, self, signal.peer);
        return 0;
    case FAILED:
        return self->all_are_down ? 0 : restart(runtime, self, &signal);
    case SUSPENDED:
        self->suspending--;
        return start_all_when_suspended(runtime, self);
    case BACKING_OFF:
        stop_clock_until(runtime, self, signal.number);
        return 0;
    default:
        if (signal.number != self->epoch)
            return 0;
        self->all_are_down = false;
        if (signal.peer)
            start_child(runtime, self, signal.peer);
        for (size_t i = 0; !signal.peer && i < self->children.count; i++)
            start_child(runtime, self, *address_at(&self->children, i));
        return 0;
    }
}

static void end_supervising(trp_runtime *runtime, void *state)
{
    supervisor *self = state;
    for (size_t i = 0; i < self->children.count; i++)
        trp_stop(runtime, *address_at(&self->children, i), self->last_reason);
    trp_free(trp_runtime_heap(runtime), self->children.entries);
    trp_free(trp_runtime_heap(runtime), self);
}

static const trp_child_behavior supervising = {supervise, start_supervising, suspend_all,
                                               end_supervising};

trp_status trp_spawn_supervisor(trp_runtime *runtime, const trp_supervisor_options *options,
                                trp_actor *out_supervisor)
{
    *out_supervisor = 0;
    trp_supervisor_options chosen;
    trp_status status = trp_check_usable(runtime, NULL);
    if (status != TRP_OK ||
        (status = trp_copy_options(&chosen, sizeof chosen, options, NULL)) != TRP_OK)
        return status;
    chosen.most_restarts = chosen.most_restarts ? chosen.most_restarts : DEFAULT_RESTARTS;
    chosen.window_ns = chosen.window_ns ? chosen.window_ns : DEFAULT_WINDOW;
    supervisor *self = trp_calloc(trp_runtime_heap(runtime), 1,
                                  sizeof *self + chosen.most_restarts * sizeof *self->restarted);
    if (!self)
        return TRP_ERR_NOMEM;
    self->options = chosen;
    status = spawn_child(runtime, chosen.parent, &supervising, self, out_supervisor);
    if (status != TRP_OK)
        trp_free(trp_runtime_heap(runtime), self);
    return status;
}
