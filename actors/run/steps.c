/* One step of a plan: a launch, a check, or a move of sizes or addresses. */
#include "actors/run/device_queue.h"
#include "actors/run/state_values.h"
#include "tensor/tensor.h"

#include <string.h>

/* A kernel is fetched twice as far ahead as what it points to. */
#define STEPS_AHEAD 2
#define MOST_FETCHED 2048

static char *address_of(const trp_frame *frame, const trp_access *access)
{
    char *base = frame->addresses[access->place];
    return base ? base + trp_byte_offset(frame, access) : NULL;
}

static trp_memory_block **block_of(trp_frame *frame, int32_t place)
{
    return &frame->blocks[frame->plan->places.items[place].index];
}

/* Most are the conditions of branches and loops. */
static void read_integers(trp_frame *frame, const trp_step *step)
{
    const char *elements = address_of(frame, &step->from);
    for (int32_t i = 0; i < step->count; i++)
        frame->slots[step->targets[i]] =
            step->dtype == TRP_BOOL ? elements[i] != 0 : trp_get_integer(step->dtype, elements, i);
}

static trp_status append(trp_frame *frame, const trp_step *step, trp_error *error)
{
    int64_t start = frame->slots[step->sources], count = frame->slots[step->sources + 1];
    if (start < 0 || count < 0 || count > TRP_MAX_TENSOR_BYTES / step->from.element_size - start)
        return trp_fail(error, TRP_ERR_LIMIT, "a loop's scan output grows too large");
    size_t size = (size_t)(count * step->from.element_size);
    size_t kept = (size_t)(start * step->from.element_size);
    trp_memory_block **block = block_of(frame, step->to);
    trp_status status = trp_frame_reserve(frame, block, kept + size, kept, error);
    if (status != TRP_OK)
        return status;
    frame->addresses[step->to] = (*block)->data;
    if (size)
        memcpy((*block)->data + kept, address_of(frame, &step->from), size);
    return TRP_OK;
}

/* The old value is still being read, so the new one waits in the second of the place's blocks. */
static void deliver_carried(trp_frame *frame, const trp_step *step)
{
    trp_memory_block **own = block_of(frame, step->from.place),
                     **next = block_of(frame, step->to) + 1;
    trp_memory_block *spare = *next;
    *next = *own;
    *own = spare;
    frame->has_next[step->to] = true;
}

static trp_status launch(trp_frame_actor *actor, const trp_step *step, trp_error *error)
{
    const trp_kernel *kernel = step->kernel;
    trp_status status = TRP_OK;
    if (kernel->in_place == TRP_COPIES_PAST &&
        ((status = trp_place_next_value(actor->frame, kernel, error)) != TRP_OK ||
         trp_is_needless(actor->frame, step)))
        return status;
    if (kernel->is_queued)
        status = trp_open_batch(actor, step, error);
    return status == TRP_OK ? trp_launch_kernel(actor, kernel, error) : status;
}

static trp_status do_step(trp_frame_actor *actor, const trp_step *step, trp_error *error)
{
    trp_frame *frame = actor->frame;
    int64_t *slots = frame->slots;
    if (step->symbols.count > 0)
        trp_shape_program_run(&step->symbols, slots);
    switch (step->kind) {
    case TRP_NODE_LAUNCH: {
        trp_status status = launch(actor, step, error);
        if (status != TRP_OK && !*error->message)
            trp_fail(error, status, "device '%s' gave the status '%s', and no reason",
                     step->kernel->device->table.name, trp_status_name(status));
        return status == TRP_OK ? TRP_OK : trp_blame(error, status, step->kernel->origin);
    }
    case TRP_NODE_CHECK:
        return slots[step->check->holds] ? TRP_OK : trp_report_check(step->check, slots, error);
    case TRP_NODE_READ:
        read_integers(frame, step);
        return TRP_OK;
    case TRP_NODE_DRAW:
        slots[step->targets[0]] = trp_next_draw(step->stream);
        return TRP_OK;
    case TRP_NODE_ASSIGN:
        for (int32_t i = 0; i < step->count; i++)
            slots[step->targets[i]] = slots[step->sources + i];
        return TRP_OK;
    case TRP_NODE_FORWARD:
        frame->addresses[step->to] = address_of(frame, &step->from);
        return TRP_OK;
    case TRP_NODE_APPEND:
        return append(frame, step, error);
    default:
        if (step->pair)
            return trp_deliver_to_state(frame, step, error);
        if (step->to < 0)
            return trp_deliver_output(frame, step, error);
        deliver_carried(frame, step);
        return TRP_OK;
    }
}

static void fetch(const void *first, size_t size)
{
    for (size_t at = 0; at < TRP_MIN(size, MOST_FETCHED); at += TRP_CACHE_LINE)
        __builtin_prefetch((const char *)first + at);
}

void trp_fetch_later_steps(const trp_frame_actor *actor, size_t position)
{
    const trp_steps *steps = &actor->plan->steps[0];
    if (position + 2 * STEPS_AHEAD >= steps->count)
        return;
    const trp_kernel *far = steps->items[position + 2 * STEPS_AHEAD].kernel;
    const trp_kernel *near = steps->items[position + STEPS_AHEAD].kernel;
    if (far)
        fetch(far, offsetof(trp_kernel, origin));
    if (near) {
        fetch(near->state, 4 * TRP_CACHE_LINE);
        fetch(near->accesses, (size_t)near->access_count * sizeof *near->accesses);
        fetch(actor->frame->sizing->bindings + near->binding_offset, near->binding_size);
    }
}

void trp_do_step(trp_frame_actor *actor, const trp_step *step)
{
    trp_error error;
    error.message[0] = '\0';
    error.status = do_step(actor, step, &error);
    if (error.status != TRP_OK)
        trp_frame_fail(actor->frame, &error);
}
