/* The beginning and end of a run, and the state that its actors share. */
#include "actors/run/frame.h"

#include "actors/run/lockstep.h"
#include "actors/run/state_values.h"
#include "actors/run/tracing.h"
#include "sched/embed.h"

#include <string.h>

static bool gives_up(trp_claim *claim)
{
    const trp_frame *frame = TRP_CONTAINER_OF(claim, trp_frame, claim);
    return trp_run_interruption(frame->engine, frame->run, NULL) != TRP_OK;
}

void trp_frame_fail(trp_frame *frame, const trp_error *error)
{
    trp_status none = TRP_OK;
    if (atomic_compare_exchange_strong(&frame->status, &none, error->status) && frame->run->error &&
        error->status != TRP_ERR_FULL)
        *frame->run->error = *error;
}

trp_status trp_run_interruption(const trp_engine *engine, const trp_run *run, trp_error *error)
{
    if (atomic_load_explicit(&run->cancelled, memory_order_relaxed) ||
        atomic_load_explicit(engine->closing, memory_order_relaxed) ||
        (run->should_stop && run->should_stop(run->stop_context)))
        return trp_fail(error, TRP_ERR_CANCELLED, "the run was cancelled");
    if (run->deadline && trp_now() >= run->deadline)
        return trp_fail(error, TRP_ERR_TIMEOUT, "the run passed its time limit");
    return TRP_OK;
}

void trp_drop_outputs(trp_run *run)
{
    for (size_t i = 0; i < run->output_count; i++) {
        trp_tensor_release(run->outputs[i]);
        run->outputs[i] = NULL;
    }
}

bool trp_frame_must_stop(trp_frame *frame)
{
    trp_error error;
    if (trp_run_interruption(frame->engine, frame->run, &error) != TRP_OK)
        trp_frame_fail(frame, &error);
    return atomic_load_explicit(&frame->status, memory_order_relaxed) != TRP_OK;
}

static bool scope_must_stop(trp_launch_scope *scope)
{
    return trp_frame_must_stop(TRP_CONTAINER_OF(scope, trp_frame_scope, scope)->frame);
}

trp_status trp_frame_charge_scratch(trp_frame *frame, size_t bytes, trp_error *error)
{
    size_t before = frame->scratch_charged;
    while (before < bytes && !atomic_compare_exchange_weak(&frame->scratch_charged, &before, bytes))
        continue;
    return before < bytes
               ? trp_memory_charge(frame->engine->memory, &frame->claim, bytes - before, error)
               : TRP_OK;
}

void trp_begin_launches(trp_frame_scope *launches, trp_frame *frame, bool may_pause)
{
    launches->scope = (trp_launch_scope){may_pause ? scope_must_stop : NULL};
    launches->frame = frame;
    trp_begin_part(&launches->part, &launches->scope);
}

trp_status trp_frame_reserve(trp_frame *frame, trp_memory_block **block, size_t size, size_t kept,
                             trp_error *error)
{
    size_t held = *block ? (*block)->capacity : 0;
    if (*block && size <= held)
        return TRP_OK;
    trp_memory *memory = frame->engine->memory;
    /* Doubling keeps a loop's appends linear. */
    size = kept ? TRP_MAX(size, 2 * held) : size;
    trp_status status =
        trp_memory_charge(memory, &frame->claim, trp_memory_capacity(size) - held, error);
    if (status != TRP_OK)
        return status;
    /* The first is the workspace, and the last the arena. */
    bool is_brief = block == frame->blocks || block == &frame->blocks[frame->plan->block_count];
    trp_memory_block *larger = (is_brief ? trp_memory_borrow : trp_memory_take)(memory, size);
    if (!larger)
        return trp_fail(error, TRP_ERR_NOMEM, "out of memory: the run needs %zu more bytes", size);
    trp_trace_run_took(frame, larger);
    if (larger->capacity > TRP_MOST_KEPT)
        atomic_store_explicit(&frame->block_set.has_large, true, memory_order_relaxed);
    if (*block && kept)
        memcpy(larger->data, (*block)->data, kept);
    trp_memory_give(*block);
    *block = larger;
    return TRP_OK;
}

static void set_addresses(trp_frame *frame, char *arena)
{
    const trp_plan *plan = frame->plan;
    TRP_EACH (place, plan->input_places)
        frame->addresses[*place] =
            trp_tensor_data(frame->run->inputs[plan->places.items[*place].index]);
    if (frame->arena_seen == arena)
        return;
    frame->arena_seen = arena;
    char *memo =
        frame->sizing->keeps_memo ? frame->sizing->memo : arena + frame->sizing->memo_offset;
    for (size_t i = 0; i < plan->places.count; i++) {
        const trp_place *place = &plan->places.items[i];
        if (place->kind == TRP_PLACE_ARENA) {
            frame->addresses[i] = arena + frame->sizing->spots[place->index].offset;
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
    if (trp_frame_reserve(frame, arena, frame->sizing->arena_bytes, 0, &error) != TRP_OK) {
        trp_frame_fail(frame, &error);
        return false;
    }
    set_addresses(frame, (*arena)->data);
    return true;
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
