/* The stream actor: it runs its tasks in order, each once the stores that it uses are free. */
#include "actors/eager/eager.h"
#include "tensor/tensor.h"

#define MAX_TASKS 1024
/* A caller usually reads its result next, and then does the work itself, in less time than a
 * sleeping worker takes to wake. So new work waits this long for that. */
#define LINGER_NS 200000

typedef struct task_operand {
    trp_binding binding;
    uint64_t ticket;
    trp_tensor tensor; /* Only its address is used. */
} task_operand;

typedef struct trp_task {
    struct trp_task *next;
    trp_stream *stream;
    trp_latch *fence; /* If set, the task only tells a waiter that it was reached. */
    trp_call_cache *cache;
    trp_program *program;
    trp_frame *frame;
    trp_run run;
    trp_error error;
    size_t read_count, count;
    task_operand *operands;
    const trp_tensor **inputs;
} trp_task;

static void fail_result(trp_stream *stream, trp_store *store, const trp_error *error)
{
    trp_fail_store(stream->eager, store, error);
    if (stream->failure.status == TRP_OK)
        stream->failure = *error;
}

void trp_fail_job(trp_stream *stream, const trp_job *job, const trp_error *error)
{
    for (size_t i = job->read_count; i < job->count; i++)
        fail_result(stream, job->operands[i].store, error);
}

/* False, with the error, if the store has failed or gets no memory. */
static bool find_elements(trp_eager *eager, trp_stream *own, trp_binding binding,
                          trp_tensor *tensor, trp_error *error)
{
    if (binding.store->failure)
        *error = *binding.store->failure;
    else if (!trp_allocate_store(eager, own, binding.store))
        trp_fail(error, TRP_ERR_NOMEM, "out of memory for an array of %zu bytes",
                 binding.store->size);
    else
        return (tensor->data = binding.store->data + binding.byte_offset) != NULL;
    return false;
}

bool trp_try_job_here(trp_stream *stream, const trp_job *job)
{
    if (stream->first)
        return false;
    for (size_t i = 0; i < job->count; i++)
        if (job->operands[i].store->uses != job->operands[i].store->uses_done)
            return false;
    trp_tensor tensors[job->count];
    const trp_tensor *inputs[job->count];
    trp_error error;
    bool found = true;
    for (size_t i = 0; found && i < job->count; i++) {
        found = find_elements(stream->eager, stream, job->operands[i], &tensors[i], &error);
        inputs[i] = &tensors[i];
    }
    trp_frame *frame = found ? trp_take_frame(stream->eager, job->program, &error) : NULL;
    if (!frame || trp_frame_run_here(frame, &(trp_run){inputs, .error = &error}) != TRP_OK)
        trp_fail_job(stream, job, &error);
    for (size_t i = job->read_count; i < job->count; i++)
        trp_set_settled(job->operands[i].store, !job->operands[i].store->failure);
    if (frame)
        trp_put_frame(job->program, frame);
    return true;
}

static void add_task(trp_stream *stream, trp_task *task)
{
    task->stream = stream;
    for (size_t i = 0; i < task->count; i++) {
        trp_store *store = task->operands[i].binding.store;
        task->operands[i].ticket = i < task->read_count ? store->writes : store->uses;
    }
    /* Apart from the tickets, so that a task which reads what it writes does not wait for itself.
     */
    for (size_t i = 0; i < task->count; i++) {
        trp_store *store = task->operands[i].binding.store;
        store->references++;
        store->uses++;
        if (i >= task->read_count) {
            store->writes++;
            trp_set_settled(store, false);
        }
    }
    *stream->end = task;
    stream->end = &task->next;
    stream->task_count++;
}

void trp_enqueue(trp_stream *stream, const trp_job *job)
{
    size_t each = sizeof(task_operand) + sizeof(trp_tensor *);
    trp_task *task = trp_calloc(stream->eager->engine->heap, 1, sizeof *task + job->count * each);
    if (!task) {
        trp_fail_job(stream, job, &stream->eager->no_memory_error);
        return;
    }
    task->cache = job->cache;
    task->cache->references++;
    task->program = job->program;
    task->read_count = job->read_count;
    task->count = job->count;
    task->operands = (task_operand *)(task + 1);
    task->inputs = (const trp_tensor **)(task->operands + job->count);
    for (size_t i = 0; i < job->count; i++) {
        task->operands[i].binding = job->operands[i];
        task->inputs[i] = &task->operands[i].tensor;
    }
    add_task(stream, task);
}

static bool needs_kick(const trp_stream *stream)
{
    return stream->first && !stream->is_kicked && !stream->is_running && !stream->is_blocked;
}

static void kick(trp_stream *stream)
{
    if (needs_kick(stream)) {
        stream->is_kicked = true;
        trp_send(stream->eager->engine->runtime, stream->actor, &stream->kick);
    }
}

static void kick_lingering(trp_eager *eager)
{
    for (; eager->lingering; eager->lingering = eager->lingering->next_lingering) {
        eager->lingering->is_lingering = false;
        kick(eager->lingering);
    }
}

static void start_lingering(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self, (void)message;
    trp_eager *eager = state;
    trp_lock_eager(eager);
    eager->start_is_due = false;
    kick_lingering(eager);
    trp_unlock_eager(eager);
}

/* The runtime is being destroyed, and waits for the streams to fail their tasks. */
static void starter_stopped(trp_runtime *runtime, void *state, int32_t reason)
{
    (void)reason;
    start_lingering(runtime, 0, state, NULL);
}

static void kick_soon(trp_stream *stream)
{
    trp_eager *eager = stream->eager;
    if (*eager->engine->closing)
        kick(stream);
    if (!needs_kick(stream) || stream->is_lingering)
        return;
    stream->is_lingering = true;
    stream->next_lingering = eager->lingering;
    eager->lingering = stream;
    if (!eager->start_is_due)
        trp_send_after(eager->engine->runtime, eager->starter, &eager->start, LINGER_NS);
    eager->start_is_due = true;
}

static bool is_ready(const trp_task *task)
{
    for (size_t i = 0; i < task->count; i++) {
        const trp_store *store = task->operands[i].binding.store;
        if ((i < task->read_count ? store->writes_done : store->uses_done) <
            task->operands[i].ticket)
            return false;
    }
    return true;
}

/* Takes the stream's first task off it. */
static void retire(trp_stream *stream, trp_status status)
{
    trp_eager *eager = stream->eager;
    trp_task *task = stream->first;
    if (!(stream->first = task->next))
        stream->end = &stream->first;
    stream->task_count--;
    for (size_t i = 0; i < task->count; i++) {
        trp_store *store = task->operands[i].binding.store;
        store->uses_done++;
        store->writes_done += i >= task->read_count;
        if (status != TRP_OK && i >= task->read_count)
            fail_result(stream, store, &task->error);
        if (i >= task->read_count && store->writes == store->writes_done && !store->failure)
            trp_set_settled(store, true);
        trp_drop_store(eager, NULL, store);
    }
    if (task->frame)
        trp_put_frame(task->program, task->frame);
    trp_drop_cache(task->cache);
    if (!task->fence)
        trp_free(eager->engine->heap, task);

    for (; eager->blocked; eager->blocked = eager->blocked->next_blocked) {
        eager->blocked->is_blocked = false;
        kick(eager->blocked);
    }
}

static void finished(trp_run *run, trp_status status)
{
    trp_stream *stream = TRP_CONTAINER_OF(run, trp_task, run)->stream;
    trp_eager *eager = stream->eager;
    trp_lock_eager(eager);
    retire(stream, status);
    stream->is_running = false;
    kick(stream);
    trp_unlock_eager(eager);
}

static bool set_up(trp_eager *eager, trp_task *task)
{
    for (task_operand *each = task->operands; each < task->operands + task->count; each++)
        if (!find_elements(eager, NULL, each->binding, &each->tensor, &task->error))
            return false;
    task->run = (trp_run){task->inputs, .error = &task->error, .finished = finished};
    task->frame = trp_take_frame(eager, task->program, &task->error);
    return task->frame != NULL;
}

static void receive(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self, (void)message;
    trp_stream *stream = state;
    trp_eager *eager = stream->eager;
    trp_task *task;
    trp_latch *fence = NULL;
    trp_lock_eager(eager);
    stream->is_kicked = false;
    /* The stream's one thread is waiting at a fence, so no task follows that. */
    while (!fence && !stream->is_running && (task = stream->first) && is_ready(task)) {
        if ((fence = task->fence) || !set_up(eager, task))
            retire(stream, task->error.status);
        else
            stream->is_running = true;
    }
    task = stream->is_running ? stream->first : NULL;
    if (stream->first && !task) {
        stream->is_blocked = true;
        stream->next_blocked = eager->blocked;
        eager->blocked = stream;
    }
    trp_unlock_eager(eager);
    if (task)
        trp_frame_start(task->frame, &task->run);
    else if (fence)
        trp_latch_open(runtime, fence);
}

static void add_fence(void *context)
{
    trp_task *task = context;
    trp_stream *stream = task->stream;
    trp_lock_eager(stream->eager);
    /* The stream's actor may have stopped with the runtime since its last task. */
    bool is_reached = !stream->first && task->count == 0;
    if (!is_reached)
        add_task(stream, task);
    kick_lingering(stream->eager);
    kick(stream);
    trp_unlock_eager(stream->eager);
    if (is_reached)
        trp_latch_open(stream->eager->engine->runtime, task->fence);
}

/* Another store may wrap the same memory, and its tickets are its own. */
static bool is_yet_to_be_written(const trp_stream *stream, const trp_store *store)
{
    bool found = store->writes != store->writes_done;
    for (const trp_task *task = stream->first; task && !found; task = task->next)
        for (size_t i = task->read_count; i < task->count; i++)
            found |= trp_may_overlap(task->operands[i].binding.store, store);
    return found;
}

void trp_await(trp_stream *stream, trp_store *store)
{
    if (store)
        trp_force(stream, store);
    if (store ? !is_yet_to_be_written(stream, store) : !stream->first) {
        kick_soon(stream);
        return;
    }
    trp_latch reached = {0};
    task_operand operand = {{store}};
    size_t count = store != NULL;
    trp_task fence = {.stream = stream,
                      .fence = &reached,
                      .read_count = count,
                      .count = count,
                      .operands = &operand};
    trp_unlock_eager(stream->eager);
    trp_wait_for_job(stream->eager->engine->runtime,
                     &(trp_job_wait){add_fence, &fence, &reached, stream->eager->group});
    trp_lock_eager(stream->eager);
}

void trp_leave_stream(trp_stream *stream)
{
    if (stream->task_count < MAX_TASKS)
        kick_soon(stream);
    else
        trp_await(stream, NULL);
    trp_unlock_eager(stream->eager);
}

trp_status trp_stream_wait(trp_stream *stream, trp_error *error)
{
    trp_eager *eager = stream->eager;
    trp_status status = trp_check_usable(eager->engine->runtime, error);
    if (status != TRP_OK)
        return status;
    trp_lock_eager(eager);
    for (trp_store *store = eager->deferred; store;) {
        bool is_ours = store->stream == stream;
        if (is_ours)
            trp_force(stream, store);
        store = is_ours ? eager->deferred : store->next;
    }
    trp_await(stream, NULL);
    if (stream->failure.status != TRP_OK)
        status = trp_fail(error, stream->failure.status, "%s", stream->failure.message);
    stream->failure.status = TRP_OK;
    trp_unlock_eager(eager);
    return status;
}

trp_status trp_stream_create(trp_runtime *runtime, const char *device, trp_stream **out,
                             trp_error *error)
{
    static const trp_behavior behavior = {receive, .kind = "stream"};
    static const trp_behavior starter = {start_lingering, starter_stopped,
                                         .kind = "stream starter"};
    *out = NULL;
    trp_engine *engine;
    const trp_device *cpu, *chosen;
    trp_status status = trp_engine_of(runtime, &engine, error);
    trp_eager *eager;
    if (status == TRP_OK)
        status = trp_eager_of(engine, &eager, error);
    if (status == TRP_OK)
        status = trp_registry_open(engine->registry, "cpu", &cpu, error);
    if (status == TRP_OK)
        status = trp_registry_open(engine->registry, device ? device : "cpu", &chosen, error);
    if (status != TRP_OK)
        return status;
    trp_stream *stream = trp_calloc(engine->heap, 1, sizeof *stream);
    if (!stream)
        return trp_fail_nomem(error);
    stream->eager = eager;
    stream->cpu = cpu;
    stream->device = chosen;
    stream->end = &stream->first;
    trp_lock_eager(stream->eager);
    if (!stream->eager->starter)
        status = trp_spawn(runtime, &starter, stream->eager, &stream->eager->starter);
    trp_unlock_eager(stream->eager);
    if (status != TRP_OK ||
        (status = trp_spawn_in_group(runtime, &behavior, stream, stream->eager->group,
                                     TRP_CLASS_BLOCKING_RUNS, &stream->actor)) != TRP_OK) {
        trp_free(engine->heap, stream);
        return trp_fail(error, status, "cannot start the stream: %s", trp_status_name(status));
    }
    trp_runtime_retain(runtime);
    *out = stream;
    return TRP_OK;
}

void trp_stream_destroy(trp_stream *stream)
{
    if (!stream || trp_runtime_is_forked(stream->eager->engine->runtime))
        return;
    trp_engine *engine = stream->eager->engine;
    trp_scope_end(stream, 0);
    trp_status ignored = trp_stream_wait(stream, NULL);
    (void)ignored;
    trp_lock_eager(stream->eager);
    /* That wait is refused while the runtime is being destroyed, but tasks may still be failing. */
    trp_await(stream, NULL);
    kick_lingering(stream->eager);
    trp_forget_shortcuts(stream);
    trp_drop_spares(stream);
    trp_unlock_eager(stream->eager);
    trp_stop(engine->runtime, stream->actor, 0);
    trp_free(engine->heap, stream);
    trp_runtime_release(engine->runtime);
}
