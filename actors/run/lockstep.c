/* The lockstep actor: it stands in for the one kernel actor of several frames.
 *
 * Receives: a frame's `resume` message, when its run is ready for its first step; and its own
 *           `resume`, for as long as it has runs.
 * Sends:    nothing else. It ends each run as the frame's own actor would.
 *
 * The runs that are furthest behind go next. So one that comes a little late catches up, and from
 * then on they share every step. Nothing waits for company. */
#include "actors/run/lockstep.h"

#include "actors/run/tracing.h"
#include "base/float_env.h"

/* A run may join until the others are through this part of the plan. To catch up reads those
 * weights again, so after that it is cheaper to wait for the next round. */
#define OPEN_PART 4

bool trp_suits_lockstep(const trp_frame *frame)
{
    const trp_plan *plan = frame->plan;
    return plan->weight_rows != TRP_NO_SLOT && plan->actors.count == 1 && !plan->device &&
           frame->slots[plan->weight_rows] <= TRP_MOST_ROWS_IN_LOCKSTEP;
}

static const trp_steps *steps_of(const trp_frame *frame)
{
    return &frame->plan->actors.items->steps[0];
}

static void admit(trp_lockstep *group)
{
    for (size_t i = 0; i < group->member_count; i++)
        if (group->members[i]->actors->next_step > steps_of(group->members[i])->count / OPEN_PART)
            return;
    for (; group->waiting && group->member_count < TRP_MOST_IN_LOCKSTEP;
         group->waiting = group->waiting->next)
        group->members[group->member_count++] = group->waiting;
}

static void end_run(trp_frame *frame)
{
    frame->actors->next_step = 0;
    uint32_t outer_run = trp_set_traced_run(frame->run->traced);
    trp_fire(frame->actors, 0);
    trp_set_traced_run(outer_run);
}

static void end_finished_runs(trp_lockstep *group)
{
    size_t kept = 0;
    for (size_t i = 0; i < group->member_count; i++) {
        trp_frame *frame = group->members[i];
        if (frame->actors->next_step == steps_of(frame)->count || trp_frame_must_stop(frame))
            end_run(frame);
        else
            group->members[kept++] = frame;
    }
    group->member_count = kept;
    trp_frame **link = &group->waiting;
    for (trp_frame *frame; (frame = *link);) {
        if (trp_frame_must_stop(frame)) {
            *link = frame->next;
            end_run(frame);
        } else {
            link = &frame->next;
        }
    }
    group->waiting_end = link;
}

/* One product by weights, or all the steps up to the next. */
typedef struct stretch {
    trp_frame *frames[TRP_MOST_IN_LOCKSTEP];
    size_t count, first, end;
    const trp_kernel *product;
    bool is_brief;
} stretch;

static bool reads_weights(const trp_step *step)
{
    return step->kernel && step->kernel->reads_weights;
}

static void find_stretch(const trp_lockstep *group, stretch *next)
{
    next->first = SIZE_MAX;
    for (size_t i = 0; i < group->member_count; i++) {
        size_t position = group->members[i]->actors->next_step;
        if (position < next->first) {
            next->first = position;
            next->count = 0;
        }
        if (position == next->first)
            next->frames[next->count++] = group->members[i];
    }
    const trp_frame *lead = next->frames[0];
    const trp_step *steps = steps_of(lead)->items;
    next->product = reads_weights(&steps[next->first]) ? steps[next->first].kernel : NULL;
    next->is_brief = true;
    for (next->end = next->first + !!next->product;
         !next->product && next->end < steps_of(lead)->count && !reads_weights(&steps[next->end]);
         next->end++)
        if (steps[next->end].kernel)
            next->is_brief &= lead->sizing->kernels[steps[next->end].kernel->index].is_brief;
}

static void take_stretch(void *context, size_t member, size_t worker)
{
    (void)worker;
    const stretch *next = context;
    trp_frame *frame = next->frames[member];
    uint32_t outer_run = trp_set_traced_run(frame->run->traced);
    trp_frame_scope launches;
    trp_begin_launches(&launches, frame, true);
    for (size_t i = next->first; i < next->end && !trp_frame_must_stop(frame); i++) {
        trp_fetch_later_steps(frame->actors, i);
        trp_do_step(frame->actors, &steps_of(frame)->items[i]);
    }
    trp_end_part(&launches.part);
    trp_set_traced_run(outer_run);
}

static void advance(trp_runtime *runtime, trp_lockstep *group)
{
    stretch next = {0};
    find_stretch(group, &next);
    if (!next.product && !next.is_brief) {
        trp_parallel_for(runtime, next.count, take_stretch, &next);
    } else if (!next.product || next.count == 1 ||
               !trp_launch_joined(next.frames, next.count, next.product, &group->room)) {
        /* All but the first find the weights in the cache. */
        for (size_t i = 0; i < next.count; i++)
            take_stretch(&next, i, 0);
    }
    for (size_t i = 0; i < next.count; i++) {
        trp_run *run = next.frames[i]->run;
        next.frames[i]->actors->next_step = next.end;
        if (next.count > 1 && !run->has_shared_steps) {
            run->has_shared_steps = true;
            run->traced_batch = trp_traced_run();
        }
    }
}

/* Until the round ends, or it must yield. */
static void work(trp_runtime *runtime, trp_lockstep *group)
{
    TRP_USE_DEFAULT_FLOAT_ENV;
    do {
        admit(group);
        advance(runtime, group);
        end_finished_runs(group);
    } while (group->member_count > 0 && !group->arriving && !trp_should_yield(runtime));
}

static void receive(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    trp_lockstep *group = state;
    if (message == &group->resume) {
        work(runtime, group);
        group->will_resume = false;
    } else {
        trp_frame *frame = TRP_CONTAINER_OF(message, trp_frame_actor, resume)->frame;
        frame->next = NULL;
        *(group->waiting ? group->waiting_end : &group->waiting) = frame;
        group->waiting_end = &frame->next;
        group->arriving--;
    }
    /* To a trace, a round is a batch that has the number of its first run. */
    const trp_frame *first = group->member_count > 0 ? group->members[0] : group->waiting;
    if (!first) {
        trp_memory_give(group->room);
        group->room = NULL;
    } else if (!group->will_resume) {
        group->will_resume = true;
        trp_send_in_run(runtime, self, &group->resume, first->run->traced);
    }
}

const trp_behavior trp_lockstep_actor = {receive, .kind = "lockstep"};
