/* Supervision, on the public actor calls.
 *
 * A child is one actor through all its restarts: while it is down its mailbox is paused. It and its
 * supervisor exchange urgent signals. A supervisor is itself a child, whose `stop` suspends its own
 * children and whose `start` starts them, so escalation needs no code of its own. An actor that has
 * no memory for a signal ends. */
#include "base/heap.h"
#include "sched/embed.h"

#include <string.h>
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
    RESTART_DUE, /* For its peer, or with none for all. */
} signal_kind;

typedef struct child_signal {
    trp_notice notice; /* The message's kind is a signal_kind, and its status a reason. */
    trp_runtime *runtime;
    trp_actor peer;
    uint64_t number; /* Of FAILED, the child's failures in a row; of RESTART_DUE, the epoch. */
} child_signal;

typedef struct address_list {
    trp_actor *addresses;
    size_t count, capacity;
} address_list;

/* When the list is full, it first drops those that `is_wanted` no longer. */
static bool add_address(trp_runtime *runtime, address_list *list, trp_actor address,
                        bool (*is_wanted)(trp_runtime *, trp_actor))
{
    if (list->count == list->capacity) {
        size_t kept = 0;
        for (size_t i = 0; i < list->count; i++)
            if (is_wanted(runtime, list->addresses[i]))
                list->addresses[kept++] = list->addresses[i];
        list->count = kept;
        if (2 * kept >= list->capacity) {
            size_t capacity = 2 * list->capacity + 8;
            trp_actor *grown = trp_calloc(trp_runtime_heap(runtime), capacity, sizeof *grown);
            if (!grown)
                return false;
            for (size_t i = 0; i < kept; i++)
                grown[i] = list->addresses[i];
            trp_free(trp_runtime_heap(runtime), list->addresses);
            *list = (address_list){grown, kept, capacity};
        }
    }
    list->addresses[list->count++] = address;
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

static void release_message(trp_message *message)
{
    if (message->release)
        message->release(message);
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
    uint64_t started, window, failures;
    address_list requests;         /* Received, and perhaps not yet answered. */
    trp_message *held, **held_end; /* Urgent messages that came while it was down. */
} child;

static void stop_running(trp_runtime *runtime, child *self, int32_t reason)
{
    if (self->is_running && self->behavior->stop)
        self->behavior->stop(runtime, self->state, reason);
    self->is_running = false;
    for (size_t i = 0; i < self->requests.count; i++)
        trp_refuse(runtime, self->requests.addresses[i], reason);
    self->requests.count = 0;
}

static void fail(trp_runtime *runtime, trp_actor actor, child *self, int32_t reason)
{
    trp_pause(runtime, actor);
    stop_running(runtime, self, reason);
    self->failures = trp_now() - self->started < self->window ? self->failures + 1 : 1;
    if (send_signal(runtime, self->supervisor, FAILED, reason, actor, self->failures, 0) != TRP_OK)
        trp_stop(runtime, actor, reason);
}

static void handle(trp_runtime *runtime, trp_actor actor, child *self, trp_message *message)
{
    if (message->reply_to && trp_is_awaited(runtime, message->reply_to) &&
        !add_address(runtime, &self->requests, message->reply_to, trp_is_awaited)) {
        trp_actor reply_to = message->reply_to;
        release_message(message);
        trp_refuse(runtime, reply_to, TRP_ERR_NOMEM);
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
    self->started = trp_now();
    trp_resume(runtime, actor);
    int32_t reason = self->behavior->start ? self->behavior->start(runtime, actor, self->state) : 0;
    if (reason)
        fail(runtime, actor, self, reason);
    while (self->held && self->is_running && trp_is_alive(runtime, actor))
        handle(runtime, actor, self, take_held(self));
}

static const trp_child_behavior supervising;

static void child_receive(trp_runtime *runtime, trp_actor actor, void *state, trp_message *message)
{
    child *self = state;
    if (is_signal(message) && message->kind == START) {
        self->window = ((child_signal *)message)->number;
        release_signal(message);
        if (!self->is_running)
            start_running(runtime, actor, self);
    } else if (is_signal(message) && message->kind == SUSPEND) {
        trp_pause(runtime, actor);
        stop_running(runtime, self, message->status);
        release_signal(message);
    } else if (is_signal(message) && self->behavior != &supervising) {
        release_signal(message);
    } else if (self->is_running) {
        handle(runtime, actor, self, message);
    } else {
        message->internal.next = NULL;
        *self->held_end = message;
        self->held_end = &message->internal.next;
    }
}

static void drop_child(trp_runtime *runtime, child *self)
{
    if (atomic_fetch_sub(&self->holders, 1) > 1)
        return;
    if (self->was_spawned && self->behavior->release)
        self->behavior->release(runtime, self->state);
    trp_free(trp_runtime_heap(runtime), self->requests.addresses);
    trp_free(trp_runtime_heap(runtime), self);
}

static void child_stopped(trp_runtime *runtime, void *state, int32_t reason)
{
    child *self = state;
    while (self->held)
        release_message(take_held(self));
    stop_running(runtime, self, reason);
    drop_child(runtime, self);
}

static trp_status spawn_child(trp_runtime *runtime, trp_actor supervisor,
                              const trp_child_behavior *behavior, void *state, trp_actor *out_actor)
{
    child *self = trp_calloc(trp_runtime_heap(runtime), 1, sizeof *self);
    if (!self)
        return TRP_ERR_NOMEM;
    *self = (child){{child_receive, child_stopped, behavior->capacity, behavior->kind},
                    behavior,
                    state,
                    supervisor,
                    .holders = 2,
                    .held_end = &self->held};
    trp_status status = trp_spawn(runtime, &self->wrapper, self, out_actor);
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
    address_list children;
    bool all_are_down; /* From the suspension of all, until their start. */
    size_t suspending;
    uint64_t epoch; /* Counts those suspensions, which void the restarts that were planned. */
    uint64_t delay; /* Before all start. */
    int32_t last_reason;
    uint64_t restarts;    /* Since it started. */
    uint64_t restarted[]; /* The times of the last `most_restarts`, in a ring. */
} supervisor;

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
        trp_actor actor = self->children.addresses[i];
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
    uint64_t now = trp_now(), *oldest = &self->restarted[self->restarts % options->most_restarts];
    if (self->restarts++ >= options->most_restarts && now - *oldest < options->window_ns)
        return reason;
    *oldest = now;
    uint64_t delay = backoff(options, failure->number);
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
        release_message(message);
        return 0;
    }
    child_signal signal = *(child_signal *)message;
    free_signal((child_signal *)message);
    switch (signal.notice.message.kind) {
    case JOIN:
        if (!add_address(runtime, &self->children, signal.peer, trp_is_alive))
            trp_stop(runtime, signal.peer, TRP_ERR_NOMEM);
        else if (!self->all_are_down)
            start_child(runtime, self, signal.peer);
        return 0;
    case FAILED:
        return self->all_are_down ? 0 : restart(runtime, self, &signal);
    case SUSPENDED:
        self->suspending--;
        return start_all_when_suspended(runtime, self);
    default:
        if (signal.number != self->epoch)
            return 0;
        self->all_are_down = false;
        if (signal.peer)
            start_child(runtime, self, signal.peer);
        for (size_t i = 0; !signal.peer && i < self->children.count; i++)
            start_child(runtime, self, self->children.addresses[i]);
        return 0;
    }
}

static void end_supervising(trp_runtime *runtime, void *state)
{
    supervisor *self = state;
    for (size_t i = 0; i < self->children.count; i++)
        trp_stop(runtime, self->children.addresses[i], self->last_reason);
    trp_free(trp_runtime_heap(runtime), self->children.addresses);
    trp_free(trp_runtime_heap(runtime), self);
}

static const trp_child_behavior supervising = {supervise, start_supervising, suspend_all,
                                               end_supervising, .kind = "supervisor"};

trp_status trp_spawn_supervisor(trp_runtime *runtime, const trp_supervisor_options *options,
                                trp_actor *out_supervisor)
{
    *out_supervisor = 0;
    trp_status status = trp_check_usable(runtime, NULL);
    if (status != TRP_OK)
        return status;
    trp_supervisor_options chosen = {0};
    if (options && options->size < sizeof options->size)
        return TRP_ERR_ARGUMENT;
    if (options)
        memcpy(&chosen, options, TRP_MIN(options->size, sizeof chosen));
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
