/* The beginning and end of a run. */
#include "actors/run/frame.h"

#include "actors/run/lockstep.h"
#include "actors/run/state_values.h"
#include "actors/run/tracing.h"
#include "sched/embed.h"

static bool gives_up(trp_claim *claim)
{
    const trp_frame *frame = TRP_CONTAINER_OF(claim, trp_frame, claim);
    return trp_run_interruption(frame->engine, frame->run, NULL) != TRP_OK;
}

static bool scope_must_stop(trp_launch_scope *scope)
{
    return trp_frame_must_stop(TRP_CONTAINER_OF(scope, trp_frame_scope, scope)->frame);
}

void trp_begin_launches(trp_frame_scope *launches, trp_frame *frame, bool may_pause)
{
    launches->scope = (trp_launch_scope){may_pause ? scope_must_stop : NULL};
    launches->frame = frame;
    trp_begin_part(&launches->part, &launches->scope);
}

static void set_addresses(trp_frame *frame, char *arena)
{
    const trp_plan *plan = frame->plan;
    TRP_EACH (place, plan->input_places)
        frame->addresses[*place] =
            trp_input_tensor(frame->run->inputs, (size_t)plan->places.items[*place].index)->data;
    if (frame->arena_seen == arena)
        return;
    frame->arena_seen = arena;
    char *memo =
        frame->sizing->keeps_memo ? frame->sizing->memo : arena + frame->sizing->memo_offset;
    for (size_t i = 0; i < plan->places.count; i++) {
        const trp_place *place = &plan->places.items[i];
        if (place->kind == TRP_PLACE_ARENA) {
            frame->addresses[i] = arena + frame->sizing->extents[place->index].offset;
        } else if (place->kind == TRP_PLACE_SLOTS) {
            frame->addresses[i] = (char *)&frame->slots[place->index];
        } else if (place->kind == TRP_PLACE_MEMO && memo) {
            frame->addresses[i] = memo;
            memo += trp_memo_size(place, frame->slots);
        }
    }
}

static void finish(trp_frame *frame)
{
    trp_run *run = frame->run;
    if (frame->plan->sequences.count)
        trp_assemble_sequences(frame);
    trp_end_strings(frame);
    trp_status status = frame->status;
    trp_trace_frame_resting(frame);
    /* Under a limit, what an idle frame kept would not be counted. */
    trp_memory_rest(frame->engine->memory, &frame->block_set, !frame->claim.counted);
    if (status != TRP_OK)
        trp_drop_outputs(run);
    if (run->state && status != TRP_OK)
        trp_drop_next_values(run->state);
    if (run->state)
        trp_hold_state_values(run->state);
    trp_memory_end_claim(frame->engine->memory, &frame->claim);

    if (status == TRP_OK && frame->claim.counted)
        frame->sizing->run_bytes = frame->claim.used;
    /* Others held the room for its growth: it waits for twice what it had reached. */
    if (status == TRP_ERR_FULL)
        trp_memory_claim(frame->engine->memory, &frame->claim, 2 * frame->claim.used);
    else
        run->finished(run, status);
}

static void fire(trp_frame *frame, int32_t arrow, bool is_heavy)
{
    int32_t to = frame->plan->arrows.items[arrow].to;
    if (to < 0)
        finish(frame);
    else
        (is_heavy ? trp_send_heavy : trp_send)(frame->engine->runtime, frame->actors[to].name,
                                               &frame->arrows[arrow]);
}

void trp_fire(const trp_frame_actor *actor, int32_t arrow)
{
    bool opens_path = actor->plan->kind == TRP_ACTOR_KERNEL && arrow > 0;
    fire(actor->frame, actor->plan->first_arrow + arrow, opens_path);
}

bool trp_frame_set_up(trp_frame *frame)
{
    atomic_store_explicit(&frame->status, TRP_OK, memory_order_relaxed);
    atomic_store_explicit(&frame->scratch_charged, 0, memory_order_relaxed);
    trp_memory_resume(frame->engine->memory, &frame->block_set, !frame->claim.counted);
    bool stops = trp_frame_must_stop(frame);
    if (!stops && frame->run->called && (!frame->run->began || frame->claim.waiting_since))
        frame->run->began = trp_now();
    trp_trace_run_admitted(frame);
    if (stops)
        return false;
    trp_memory_block **arena = &frame->blocks[frame->plan->block_count];
    trp_error error;
    trp_status status = trp_frame_reserve(frame, arena, frame->sizing->arena_bytes, 0, &error);
    if (status == TRP_OK)
        set_addresses(frame, (*arena)->data);
    if (status == TRP_OK && frame->plan->strings.region)
        status = trp_begin_strings(frame, &error);
    if (status != TRP_OK)
        trp_frame_fail(frame, &error);
    return status == TRP_OK;
}

static void begin(trp_claim *claim)
{
    trp_frame *frame = TRP_CONTAINER_OF(claim, trp_frame, claim);
    uint32_t outer_run = trp_set_traced_run(frame->run->traced);
    trp_lockstep *lockstep = frame->run->lockstep;
    if (!trp_frame_set_up(frame)) {
        finish(frame);
    } else if (lockstep) {
        lockstep->arriving++;
        trp_send_heavy(frame->engine->runtime, lockstep->name, &frame->actors->resume);
    } else {
        fire(frame, 0, false);
    }
    trp_set_traced_run(outer_run);
}

void trp_frame_start(trp_frame *frame, trp_run *run)
{
    frame->run = run;
    trp_trace_run_started(frame);
    trp_task_class class = run->urgent                              ? TRP_CLASS_URGENT
                           : run->is_blocking || !frame->model_name ? TRP_CLASS_BLOCKING_RUNS
                                                                    : TRP_CLASS_STARTED_RUNS;
    for (size_t i = 0; class != frame->class && i < frame->plan->actors.count; i++)
        trp_set_class(frame->engine->runtime, frame->actors[i].name, class);
    frame->class = class;
    frame->claim.granted = begin;
    frame->claim.gives_up = gives_up;
    frame->claim.urgent = run->urgent;
    frame->claim.is_for_handler = run->is_for_handler;
    trp_memory_claim(frame->engine->memory, &frame->claim, frame->sizing->run_bytes);
}
