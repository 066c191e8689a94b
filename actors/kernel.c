/* The kernel actor: it does a segment's steps in order. */
#include "actors/batch.h"
#include "actors/control.h"
#include "actors/trace/hooks.h"
#include "base/float_env.h"
#include "sched/embed.h"
#include "tensor/tensor.h"

#include <string.h>

/* How many brief steps pass between looks at the clock. */
#define BRIEF_STEPS 64

static char *address_of(const trp_frame *frame, const trp_access *access)
{
    char *base = frame->addresses[access->place];
    return base ? base + trp_byte_offset(frame, access) : NULL;
}

static trp_memory_block **block_of(trp_frame *frame, int32_t place)
{
    return &frame->blocks[frame->plan->places.items[place].index];
}

static trp_status append(trp_frame *frame, const trp_step *step, trp_error *error)
{
    int64_t position = frame->slots[step->sources], count = frame->slots[step->sources + 1];
    if (count < 0 || count > TRP_MAX_TENSOR_BYTES / step->from.element_size / (position + 1))
        return trp_fail(error, TRP_ERR_LIMIT, "a loop's scan output grows too large");
    size_t size = (size_t)(count * step->from.element_size), kept = size * (size_t)position;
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

static trp_status do_step(trp_frame_actor *actor, const trp_step *step, trp_error *error)
{
    trp_frame *frame = actor->frame;
    int64_t *slots = frame->slots;
    if (step->symbols.count > 0)
        trp_shape_program_run(&step->symbols, slots);
    switch (step->kind) {
    case TRP_NODE_LAUNCH: {
        trp_status status = step->kernel->is_queued ? trp_open_batch(actor, step, error) : TRP_OK;
        if (status == TRP_OK)
            status = trp_launch_kernel(actor, step->kernel, error);
        return status == TRP_OK ? TRP_OK : trp_blame(error, status, step->kernel->origin);
    }
    case TRP_NODE_CHECK:
        return slots[step->check->holds] ? TRP_OK : trp_report_check(step->check, slots, error);
    case TRP_NODE_READ:
        for (int32_t i = 0; i < step->count; i++)
            slots[step->targets[i]] =
                trp_get_integer(step->dtype, address_of(frame, &step->from), i);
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
        if (step->to < 0)
            return trp_deliver_output(frame, step, error);
        deliver_carried(frame, step);
        return TRP_OK;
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

/* Returns how many brief steps it counts as. */
static size_t take_step(trp_frame_actor *actor, const trp_step *step)
{
    trp_frame *frame = actor->frame;
    actor->next_step++;
    if (step->kind != TRP_NODE_LOOP)
        trp_do_step(actor, step);
    else if (trp_end_trip(frame, &frame->plan->actors.items[step->to]))
        actor->next_step = 0;
    return !step->kernel || frame->sizing->kernels[step->kernel->index].is_brief ? 1 : BRIEF_STEPS;
}

/* False if the actor is to be resumed later. */
static bool take_steps(trp_runtime *runtime, trp_frame_actor *actor)
{
    TRP_USE_DEFAULT_FLOAT_ENV;
    const trp_steps *steps = &actor->plan->steps[0];
    size_t taken = 0, looked = 0;
    while (actor->next_step < steps->count) {
        const trp_step *step = &steps->items[actor->next_step];
        if (trp_frame_must_stop(actor->frame) ||
            (actor->batch.state && trp_ends_batch(actor->frame, step)))
            break;
        /* A loop may be endless, so it goes through the scheduler even if no other work waits. */
        bool yields = step->kind == TRP_NODE_LOOP && taken >= BRIEF_STEPS;
        if (step->kernel && taken - looked >= BRIEF_STEPS) {
            looked = taken;
            yields = trp_should_yield(runtime);
        }
        if (yields) {
            trp_send(runtime, actor->name, &actor->resume);
            return false;
        }
        taken += take_step(actor, step);
    }
    return true;
}

static void receive(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self;
    trp_frame_actor *actor = state;
    const trp_plan_actor *plan = actor->plan;
    bool resumes = message == &actor->resume || message == &actor->batch.done.message;
    if (!resumes && ++actor->arrived < plan->arrivals)
        return;
    actor->arrived = 0;

    trp_frame *frame = actor->frame;
    trp_follow_habit(runtime, &frame->sizing->habits[actor - frame->actors]);
    trp_frame_scope launches;
    trp_begin_launches(&launches, frame, true);
    bool finished = take_steps(runtime, actor);
    trp_end_part(&launches.part);
    trp_leave_habit(finished && frame->status == TRP_OK);
    if (!finished)
        return;
    if (actor->batch.state) {
        trp_run_batch(actor);
        return;
    }
    actor->next_step = 0;
    for (int32_t arrow = plan->arrow_count; arrow-- > 0;)
        trp_fire(actor, arrow);
}

const trp_behavior trp_kernel_actor = {receive, .kind = "kernel", .name = trp_frame_actor_name};
