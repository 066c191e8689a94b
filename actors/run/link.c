/* Linking a plan into a frame of actors. */
#include "actors/run/frame.h"

#include <string.h>

static trp_status spawn_actors(trp_frame *frame)
{
    static const trp_frame_behavior *const behaviors[] = {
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
        actor->behavior = behaviors[actor->plan->kind];
        trp_find_successors(actor);
        status = trp_spawn_in_group(frame->engine->runtime, &actor->behavior->base, actor,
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
    size_t parts = addresses + plan->places.count * sizeof(char *);
    size_t output_of = parts + plan->part_count * sizeof(trp_tensor *);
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
    frame->parts = (trp_tensor **)(memory + parts);
    frame->output_of = (int32_t *)(memory + output_of);
    frame->has_next = (bool *)(memory + has_next);
    frame->block_set = (trp_block_set){frame->blocks, (size_t)plan->block_count + 1};
    trp_memory_register(engine->memory, &frame->block_set);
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
    trp_memory_withdraw(frame->engine->memory, &frame->block_set);
    trp_release_sizings(frame);
    trp_free(frame->engine->heap, frame);
}
