#include "actors/run/device_queue.h"

#include "actors/run/state_values.h"
#include "actors/run/tracing.h"
#include "sched/embed.h"

/* More would save few waits, and put off a time limit. */
#define TRIPS_IN_A_BATCH 8

static void discard(trp_memory_block *block)
{
    const trp_device_block *held = (trp_device_block *)block->data;
    trp_trace_block_given(block);
    held->device->table.memory.free(held->device->state, held->address);
    trp_free(held->device->heap, block);
}

trp_status trp_new_device_block(const trp_device *device, size_t capacity, const void *contents,
                                trp_memory_block **out, trp_error *error)
{
    trp_memory_block *block =
        trp_alloc_aligned(device->heap, sizeof *block + sizeof(trp_device_block), TRP_CACHE_LINE);
    if (!block)
        return trp_fail_nomem(error);
    *block = (trp_memory_block){.capacity = capacity, .discard = discard};
    trp_device_block *made = (trp_device_block *)block->data;
    made->device = device;
    trp_status status =
        device->table.memory.allocate(device->state, capacity, contents, &made->address, error);
    if (status == TRP_OK)
        *out = block;
    else
        trp_free(device->heap, block);
    return status;
}

trp_status trp_reserve_on_device(trp_frame_actor *actor, trp_memory_block **block, size_t size,
                                 trp_error *error)
{
    size_t held = *block ? (*block)->capacity : 0;
    if (*block && size <= held)
        return TRP_OK;
    trp_frame *frame = actor->frame;
    const trp_device *device = frame->plan->device;
    size_t capacity = trp_memory_capacity(size);
    trp_status status =
        trp_memory_charge(frame->engine->memory, &frame->claim, capacity - held, error);
    if (status != TRP_OK)
        return status;
    if (*block) {
        /* Queued launches may still use it. */
        (*block)->next = actor->batch.outgrown;
        actor->batch.outgrown = *block;
        *block = NULL;
    }
    if ((status = trp_new_device_block(device, capacity, NULL, block, error)) == TRP_OK)
        trp_trace_run_took(frame, *block);
    return status;
}

trp_status trp_open_batch(trp_frame_actor *actor, const trp_step *step, trp_error *error)
{
    if (actor->batch.state)
        return TRP_OK;
    const trp_device *device = step->kernel->device;
    actor->batch.first = step;
    return device->table.memory.begin_batch(device->state, &actor->batch.state, error);
}

bool trp_ends_batch(const trp_frame *frame, const trp_step *step)
{
    if (step->kind == TRP_NODE_LOOP)
        return (frame->slots[frame->plan->actors.items[step->to].trip] + 1) % TRIPS_IN_A_BATCH == 0;
    /* These read memory that a queued download may write. */
    return step->kernel ? !step->kernel->is_queued
                        : step->kind == TRP_NODE_READ || step->kind == TRP_NODE_APPEND ||
                              (step->kind == TRP_NODE_DELIVER && step->dtype == TRP_STRING);
}

typedef struct timing {
    trp_frame *frame;
    const trp_step *top;     /* Where a segment that goes round begins. */
    const trp_step *step;    /* From here on, the next kernel is the one being reported. */
    uint64_t origin, latest; /* By the host's clock: the batch's start, and the last end so far. */
} timing;

static void note_time(void *context, uint64_t begin, uint64_t end)
{
    timing *next = context;
    while (!next->step->kernel || trp_is_needless(next->frame, next->step))
        next->step = next->step->kind == TRP_NODE_LOOP ? next->top : next->step + 1;
    const trp_kernel *kernel = next->step++->kernel;
    if (next->frame->run->profile)
        next->frame->run->profile[kernel->index].nanoseconds += end - begin;
    /* A device may overlap launches, and its clock may run fast; a thread's slices may not. */
    uint64_t now = trp_now(), began = TRP_MIN(TRP_MAX(next->origin + begin, next->latest), now);
    next->latest = TRP_MIN(TRP_MAX(next->origin + end, began), now);
    trp_trace_launch(next->frame, kernel, began, next->latest, end - begin);
}

static void finish_batch(trp_notice *done)
{
    trp_frame_actor *actor = TRP_CONTAINER_OF(done, trp_frame_actor, batch.done);
    trp_frame *frame = actor->frame;
    trp_error error = {.message = "the device gave no reason"};
    error.status = frame->plan->device->table.memory.finish_batch(
        actor->batch.state,
        frame->run->profile || trp_tracing(frame->engine->runtime) ? note_time : NULL,
        &(timing){frame, actor->plan->steps[0].items, actor->batch.first, trp_now()}, &error);
    /* That status is kept for a run that must start again. */
    if (error.status == TRP_ERR_FULL)
        error.status = TRP_ERR_DEVICE;
    if (error.status != TRP_OK)
        trp_frame_fail(frame, &error);

    actor->batch.state = NULL;
    for (trp_memory_block *block; (block = actor->batch.outgrown); discard(block))
        actor->batch.outgrown = block->next;
}

void trp_run_batch(trp_frame_actor *actor)
{
    trp_runtime *runtime = actor->frame->engine->runtime;
    if (trp_offload(runtime, finish_batch, actor->name, &actor->batch.done) == TRP_OK)
        return;
    /* With no thread to be had, this one waits. */
    finish_batch(&actor->batch.done);
    trp_send(runtime, actor->name, &actor->batch.done.message);
}
