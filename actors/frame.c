/* Linking a plan into actors, and the beginning and end of a run. */
#include "actors/frame.h"

#include "actors/trace/hooks.h"
#include "base/float_env.h"
#include "sched/embed.h"

#include <string.h>

static void begin(trp_claim *claim);

static bool gives_up(trp_claim *claim)
{
    const trp_frame *frame = TRP_CONTAINER_OF(claim, trp_frame, claim);
    return trp_run_interruption(frame->engine, frame->run, NULL) != TRP_OK;
}

static trp_status spawn_actors(trp_frame *frame)
{
    static const trp_behavior *const behaviors[] = {
        [TRP_ACTOR_KERNEL] = &trp_kernel_actor,
        [TRP_ACTOR_SWITCH] = &trp_switch_actor,
        [TRP_ACTOR_GATHER] = &trp_gather_actor,
        [TRP_ACTOR_LOOP] = &trp_loop_actor,
    };
    trp_status status = TRP_OK;
    for (size_t i = 0; status == TRP_OK && i < frame->plan->actors.count; i++) {
        trp_frame_actor *actor = &frame->actors[i];
        actor->frame = frame;
        actor->plan = &frame->plan->actors.items[i];
        status = trp_spawn_in_group(frame->engine->runtime, behaviors[actor->plan->kind], actor,
                                    frame->group, frame->class, &actor->name);
    }
    return status;
}

trp_status trp_frame_create(trp_engine *engine, const trp_plan *plan, trp_group group,
                            trp_frame **out, trp_error *error)
{
    size_t actors = sizeof(trp_frame);
    size_t arrows = actors + plan->actors.count * sizeof(trp_frame_actor);
    size_t blocks = arrows + plan->arrows.count * sizeof(trp_message);
    size_t addresses = blocks + ((size_t)plan->block_count + 2) * sizeof(void *);
    size_t output_of = addresses + plan->places.count * sizeof(char *);
    size_t has_next = output_of + plan->places.count * sizeof(int32_t);
    size_t size = trp_align_up(has_next + plan->places.count, TRP_CACHE_LINE);
    char *memory = trp_alloc_aligned(engine->heap, size, TRP_CACHE_LINE);
    if (!memory)
        return trp_fail_nomem(error);

    trp_frame *frame = memset(memory, 0, size);
    frame->engine = engine;
    frame->plan = plan;
    frame->group = group;
    frame->class = TRP_CLASS_BLOCKING_RUNS;
    frame->actors = (trp_frame_actor *)(memory + actors);
    frame->arrows = (trp_message *)(memory + arrows);
    frame->blocks = (trp_memory_block **)(memory + blocks);
    frame->addresses = (char **)(memory + addresses);
    frame->output_of = (int32_t *)(memory + output_of);
    frame->has_next = (bool *)(memory + has_next);
    frame->claim.granted = begin;
    frame->claim.gives_up = gives_up;
    frame->holding = (trp_holding){frame->blocks, (size_t)plan->block_count + 1};
    trp_memory_enrol(engine->memory, &frame->holding);
    for (size_t i = 0; i < plan->arrows.count; i++)
        frame->arrows[i].kind = plan->arrows.items[i].port;
    for (size_t i = 0; i < plan->places.count; i++)
        frame->addresses[i] = (char *)plan->places.items[i].address;
    trp_find_output_places(frame);

    trp_status status = spawn_actors(frame);
    if (status != TRP_OK) {
        trp_frame_destroy(frame);
        return trp_fail(error, status, "cannot start a run's actors: %s", trp_status_name(status));
    }
    *out = frame;
    return TRP_OK;
}

void trp_frame_destroy(trp_frame *frame)
{
    /* An idle frame has no message in flight, so its actors never look at their state again. */
    for (size_t i = 0; i < frame->plan->actors.count && frame->actors[i].name; i++)
        trp_stop(frame->engine->runtime, frame->actors[i].name, 0);
    trp_memory_withdraw(frame->engine->memory, &frame->holding);
    trp_release_sizings(&frame->sizings, frame->plan);
    trp_free(frame->engine->heap, frame);
}

trp_status trp_frame_fit(trp_frame *frame, const trp_tensor *const *inputs, bool *out_fits,
                         trp_error *error)
{
    trp_sizing *sizing;
    bool is_new;
    trp_status status =
        trp_find_sizing(&frame->sizings, frame->plan, inputs, &sizing, &is_new, error);
    *out_fits = sizing != NULL;
    if (sizing != frame->sizing || is_new)
        frame->arena_seen = NULL;
    frame->sizing = sizing;
    frame->slots = sizing ? sizing->slots : NULL;
    return status;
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
        atomic_load_explicit(engine->closing, memory_order_relaxed))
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
    trp_trace_block_taken(frame, larger);
    if (larger->capacity > TRP_MOST_KEPT)
        atomic_store_explicit(&frame->holding.has_large, true, memory_order_relaxed);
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
    trp_memory_rest(frame->engine->memory, &frame->holding, !frame->claim.counted);
    if (status != TRP_OK)
        trp_drop_outputs(run);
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
    bool opens_lane = actor->plan->kind == TRP_ACTOR_KERNEL && arrow > 0;
    fire(actor->frame, actor->plan->first_arrow + arrow, opens_lane);
}

static bool set_up(trp_frame *frame)
{
    atomic_store_explicit(&frame->status, TRP_OK, memory_order_relaxed);
    atomic_store_explicit(&frame->scratch_charged, 0, memory_order_relaxed);
    trp_memory_resume(frame->engine->memory, &frame->holding, !frame->claim.counted);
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
    if (set_up(frame))
        fire(frame, 0, false);
    else
        finish(frame);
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
    frame->claim.urgent = run->urgent;
    frame->claim.is_for_handler = run->is_for_handler;
    trp_memory_claim(frame->engine->memory, &frame->claim, frame->sizing->run_bytes);
}

trp_status trp_frame_run_here(trp_frame *frame, trp_run *run)
{
    TRP_USE_DEFAULT_FLOAT_ENV;
    frame->run = run;
    frame->claim.counted = false;
    if (set_up(frame)) {
        trp_frame_scope launches;
        trp_begin_launches(&launches, frame, false);
        trp_follow_habit(frame->engine->runtime, frame->sizing->habits);
        TRP_EACH (step, frame->actors->plan->steps[0])
            if (!trp_frame_must_stop(frame))
                trp_do_step(frame->actors, step);
        trp_leave_habit(frame->status == TRP_OK);
        trp_end_part(&launches.part);
    }
    trp_trace_frame_resting(frame);
    trp_memory_rest(frame->engine->memory, &frame->holding, true);
    return atomic_load_explicit(&frame->status, memory_order_relaxed);
}
