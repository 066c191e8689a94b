/* The stream actor: it runs a stream's tasks in order, one at a time.
 *
 * Its one message is `wake`, which says "look at your first task". It is sent only to a stream that
 * has tasks and is not woken, running or blocked: by a caller that waits, by the end of a task, or
 * by the starter actor, which gets a timer 0.2 ms after a call has queued work. The first task
 *
 *   - must wait for another stream: the stream joins the blocked, whom the end of any task wakes;
 *   - is a fence: the actor opens the latch that the stream's thread waits on;
 *   - has a failed operand, or gets no memory: its results fail, and the next task is looked at;
 *   - or else starts in a frame, whose last actor retires it and sends `wake` again.
 *
 * Streams are ordered by tickets. A store counts the uses and the writes that were queued on it,
 * and those that are done. A read waits for the writes before it, and a write for all uses before
 * it.
 *
 * No user's code runs here: a DLPack deleter is sent to an actor of its own, in dlpack.c. */
#include "actors/eager/stream.h"
#include "tensor/tensor.h"

#define MAX_TASKS 1024
/* A caller usually reads its result next, and then does the work itself, in less time than a
 * sleeping worker takes to wake. So new work waits this long for that. */
#define START_DELAY_NS 200000

typedef struct task_operand {
    trp_job_operand at;
    uint64_t ticket;
    trp_tensor tensor; /* Only its address is used. */
} task_operand;

typedef struct trp_stream_task {
    struct trp_stream_task *next;
    trp_stream *stream;
    trp_latch *fence; /* If set, the task only tells a waiter that it was reached. */
    trp_eager_job job;
    trp_frame *frame;
    trp_run run;
    trp_error error;
    task_operand *operands;
    const trp_tensor **inputs;
} trp_stream_task;

void trp_fail_result(trp_stream *stream, trp_store *store, const trp_error *error)
{
    trp_fail_store(stream->eager, store, error);
    if (stream->failure.status == TRP_OK)
        stream->failure = *error;
}

static void append_task(trp_stream *stream, trp_stream_task *task)
{
    task->stream = stream;
    for (size_t i = 0; i < task->job.count; i++) {
        trp_store *store = task->operands[i].at.store;
        task->operands[i].ticket = i < task->job.read_count ? store->writes : store->uses;
    }
    /* In a second pass, so that a task which reads what it writes does not wait for itself. */
    for (size_t i = 0; i < task->job.count; i++) {
        trp_store *store = task->operands[i].at.store;
        store->references++;
        store->uses++;
        if (i >= task->job.read_count) {
            store->writes++;
            trp_set_store_ready(store, false);
        }
    }
    *stream->end = task;
    stream->end = &task->next;
    stream->task_count++;
}

void trp_enqueue_job(trp_stream *stream, const trp_eager_job *job, const trp_job_operand *operands,
                     const trp_error *failure)
{
    size_t size =
        sizeof(trp_stream_task) + job->count * (sizeof(task_operand) + sizeof(trp_tensor *));
    trp_stream_task *task = failure ? NULL : trp_calloc(stream->eager->engine->heap, 1, size);
    if (!task) {
        failure = failure ? failure : &stream->eager->no_memory_error;
        if (job->late)
            job->late->error = *failure;
        for (size_t i = job->read_count; i < job->count; i++)
            trp_fail_result(stream, operands[i].store, failure);
        return;
    }
    task->job = *job;
    job->cache->references++;
    task->operands = (task_operand *)(task + 1);
    task->inputs = (const trp_tensor **)(task->operands + job->count);
    for (size_t i = 0; i < job->count; i++) {
        task->operands[i].at = operands[i];
        task->inputs[i] = &task->operands[i].tensor;
    }
    append_task(stream, task);
}

static bool needs_waking(const trp_stream *stream)
{
    return stream->first && !stream->is_woken && !stream->is_running && !stream->is_blocked;
}

static void wake_stream(trp_stream *stream)
{
    if (needs_waking(stream)) {
        stream->is_woken = true;
        trp_send(stream->eager->engine->runtime, stream->actor, &stream->wake);
    }
}

static void wake_delayed(trp_eager *eager)
{
    for (; eager->delayed; eager->delayed = eager->delayed->next_delayed) {
        eager->delayed->is_delayed = false;
        wake_stream(eager->delayed);
    }
}

static void start_delayed(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self, (void)message;
    trp_eager *eager = state;
    trp_lock_eager(eager);
    eager->start_is_due = false;
    wake_delayed(eager);
    trp_unlock_eager_in_handler(eager);
}

/* The runtime is being destroyed, and waits for the streams to fail their tasks. */
static void starter_stopped(trp_runtime *runtime, void *state, int32_t reason)
{
    (void)reason;
    start_delayed(runtime, 0, state, NULL);
}

static void wake_soon(trp_stream *stream)
{
    trp_eager *eager = stream->eager;
    if (*eager->engine->closing)
        wake_stream(stream);
    if (!needs_waking(stream) || stream->is_delayed)
        return;
    stream->is_delayed = true;
    stream->next_delayed = eager->delayed;
    eager->delayed = stream;
    if (!eager->start_is_due)
        trp_send_after(eager->engine->runtime, eager->starter, &eager->start, START_DELAY_NS);
    eager->start_is_due = true;
}

static bool has_its_turn(const trp_stream_task *task)
{
    for (size_t i = 0; i < task->job.count; i++) {
        const trp_store *store = task->operands[i].at.store;
        if ((i < task->job.read_count ? store->writes_done : store->uses_done) <
            task->operands[i].ticket)
            return false;
    }
    return true;
}

/* Takes the stream's first task off it. */
static void retire_task(trp_stream *stream, trp_status status)
{
    trp_eager *eager = stream->eager;
    trp_stream_task *task = stream->first;
    if (!(stream->first = task->next))
        stream->end = &stream->first;
    stream->task_count--;
    for (size_t i = 0; i < task->job.count; i++) {
        trp_store *store = task->operands[i].at.store;
        store->uses_done++;
        store->writes_done += i >= task->job.read_count;
        if (status != TRP_OK && i >= task->job.read_count)
            trp_fail_result(stream, store, &task->error);
        if (i >= task->job.read_count && store->writes == store->writes_done && !store->failure)
            trp_set_store_ready(store, true);
        trp_drop_store(eager, NULL, store);
    }
    if (task->job.late && status != TRP_OK)
        task->job.late->error = task->error;
    if (task->frame)
        trp_put_op_frame(&task->job.plan, task->frame);
    trp_drop_op_cache(task->job.cache);
    if (!task->fence)
        trp_free(eager->engine->heap, task);

    for (; eager->blocked; eager->blocked = eager->blocked->next_blocked) {
        eager->blocked->is_blocked = false;
        wake_stream(eager->blocked);
    }
}

static void task_finished(trp_run *run, trp_status status)
{
    trp_stream *stream = TRP_CONTAINER_OF(run, trp_stream_task, run)->stream;
    trp_eager *eager = stream->eager;
    trp_lock_eager(eager);
    retire_task(stream, status);
    stream->is_running = false;
    wake_stream(stream);
    trp_unlock_eager_in_handler(eager);
}

/* Finds the operands' memory, and a frame. */
static trp_status set_up_task(trp_eager *eager, trp_stream_task *task)
{
    for (task_operand *each = task->operands; each < task->operands + task->job.count; each++) {
        trp_store *store = each->at.store;
        if (store->failure)
            return (task->error = *store->failure).status;
        if (!trp_allocate_store(eager, NULL, store))
            return trp_fail(&task->error, TRP_ERR_NOMEM, "out of memory for an array of %zu bytes",
                            store->size);
        each->tensor.data = store->data + each->at.byte_offset;
    }
    task->run = (trp_run){task->inputs, .error = &task->error, .finished = task_finished};
    if (task->job.late) {
        task->run.outputs = task->job.late->tensors;
        task->run.output_count = task->job.late->count;
    }
    task->frame = trp_take_op_frame(&task->job.plan, &task->error);
    return task->frame ? TRP_OK : task->error.status;
}

static void run_first_task(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self, (void)message;
    trp_stream *stream = state;
    trp_eager *eager = stream->eager;
    trp_stream_task *task;
    trp_latch *fence = NULL;
    trp_lock_eager(eager);
    stream->is_woken = false;
    /* The stream's one thread is waiting at a fence, so no task follows that. */
    while (!fence && !stream->is_running && (task = stream->first) && has_its_turn(task)) {
        if ((fence = task->fence) || set_up_task(eager, task) != TRP_OK)
            retire_task(stream, task->error.status);
        else
            stream->is_running = true;
    }
    task = stream->is_running ? stream->first : NULL;
    if (stream->first && !task) {
        stream->is_blocked = true;
        stream->next_blocked = eager->blocked;
        eager->blocked = stream;
    }
    trp_unlock_eager_in_handler(eager);
    if (task)
        trp_frame_start(task->frame, &task->run);
    else if (fence)
        trp_latch_open(fence);
}

const trp_behavior trp_stream_actor = {run_first_task, .kind = "stream"};
const trp_behavior trp_stream_starter_actor = {start_delayed, starter_stopped,
                                               .kind = "stream starter"};

static void add_fence(void *context)
{
    trp_stream_task *task = context;
    trp_stream *stream = task->stream;
    trp_lock_eager(stream->eager);
    /* The stream's actor may have stopped with the runtime since its last task. */
    bool is_reached = !stream->first && task->job.count == 0;
    if (!is_reached)
        append_task(stream, task);
    wake_delayed(stream->eager);
    wake_stream(stream);
    trp_unlock_eager_in_handler(stream->eager);
    if (is_reached)
        trp_latch_open(task->fence);
}

/* Another store may wrap the same memory, and its tickets are its own. */
static bool is_yet_to_be_written(const trp_stream *stream, const trp_store *store)
{
    bool found = store->writes != store->writes_done;
    for (const trp_stream_task *task = stream->first; task && !found; task = task->next)
        for (size_t i = task->job.read_count; i < task->job.count; i++)
            found |= trp_may_overlap(task->operands[i].at.store, store);
    return found;
}

void trp_await_stream(trp_stream *stream, trp_store *store)
{
    if (store ? !is_yet_to_be_written(stream, store) : !stream->first) {
        wake_soon(stream);
        return;
    }
    trp_latch reached = {0};
    task_operand operand = {{store}};
    trp_stream_task fence = {.stream = stream, .fence = &reached, .operands = &operand};
    fence.job.read_count = fence.job.count = store != NULL;
    trp_unlock_eager(stream->eager);
    trp_wait_for_job(stream->eager->engine->runtime,
                     &(trp_job_wait){add_fence, &fence, &reached, stream->eager->group});
    trp_lock_eager(stream->eager);
}

void trp_leave_stream(trp_stream *stream)
{
    if (stream->task_count < MAX_TASKS || stream->eager->lock_depth > 1)
        wake_soon(stream);
    else
        trp_await_stream(stream, NULL);
    trp_unlock_eager(stream->eager);
}

void trp_finish_stream(trp_stream *stream)
{
    trp_await_stream(stream, NULL);
    wake_delayed(stream->eager);
}
