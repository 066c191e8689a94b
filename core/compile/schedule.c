/* Cutting a graph into actors: a segment for each straight stretch, and others for control flow. */
#include "compile/schedule.h"

int32_t trp_slot_of(trp_scheduler *scheduler, trp_sym a, trp_shape_program *late)
{
    return trp_assemble(scheduler->assembler, trp_sym_simplify(a), late);
}

int32_t trp_slots_of(trp_scheduler *scheduler, const trp_sym *items, size_t count,
                     trp_shape_program *late)
{
    trp_sym *simple = TRP_NEW_ARRAY(scheduler->scratch, trp_sym, count);
    for (size_t i = 0; i < count; i++)
        simple[i] = trp_sym_simplify(items[i]);
    return trp_assemble_list(scheduler->assembler, simple, count, late);
}

/* Unlike other symbols it is assembled as written, since the facts are what it checks. */
static trp_check make_check(trp_scheduler *scheduler, const trp_condition *condition,
                            trp_shape_program *late)
{
    trp_check check = {
        .holds = trp_assemble(scheduler->assembler, condition->holds, late),
        .failure = condition->failure,
        .origin = condition->origin,
        .detail_count = condition->detail_count,
    };
    if (condition->message)
        check.message = trp_region_printf(scheduler->kept, "%s", condition->message);
    for (size_t i = 0; i < condition->detail_count; i++) {
        trp_detail detail = condition->details[i];
        check.details[i].count = detail.count;
        check.details[i].slot = trp_assemble_list(
            scheduler->assembler, detail.items, detail.count < 0 ? 1 : (size_t)detail.count, late);
    }
    return check;
}

static trp_step make_step(trp_scheduler *scheduler, const trp_node *node)
{
    scheduler->clock++;
    trp_step step = {node->kind, .stream = node->stream, .count = (int32_t)node->targets.count};
    int32_t *targets = TRP_NEW_ARRAY(scheduler->kept, int32_t, node->targets.count);
    for (size_t i = 0; i < node->targets.count; i++)
        targets[i] = trp_assemble(scheduler->assembler, node->targets.items[i]->variable, NULL);
    step.targets = targets;

    const trp_use *from = node->uses.items;
    if (node->uses.count > 0) {
        step.from = trp_access_to(scheduler, from, &step.symbols);
        step.dtype = from->storage->dtype;
    }
    if (node->uses.count > 1)
        step.to = trp_place_of(scheduler, from[1].storage);

    if (node->kind == TRP_NODE_CHECK) {
        trp_check check = make_check(scheduler, node->condition, &step.symbols);
        step.check = TRP_COPY(scheduler->kept, &check, 1);
    } else if (node->kind == TRP_NODE_ASSIGN) {
        step.sources =
            trp_slots_of(scheduler, node->sources.items, node->sources.count, &step.symbols);
    } else if (node->kind == TRP_NODE_FORWARD) {
        TRP_PUSH(scheduler->scratch, scheduler->forwardings,
                 (trp_forwarding){from[0].storage, from[1].storage});
    } else if (node->kind == TRP_NODE_APPEND) {
        trp_sym where[] = {node->sources.items[0], trp_sym_product(from->dims, (size_t)from->rank)};
        step.sources = trp_slots_of(scheduler, where, 2, &step.symbols);
    } else if (node->kind == TRP_NODE_DELIVER) {
        const trp_destination *destination = from->storage->destination;
        step.pair = destination->pair;
        if (!step.pair)
            step.to = destination->carried ? destination->carried->place
                                           : -1 - (int32_t)destination->output;
        step.dtype = destination->carried ? step.dtype : destination->dtype;
        step.count = destination->carried ? 0 : from->rank;
        step.sources = trp_slots_of(scheduler, from->dims, (size_t)step.count, &step.symbols);
    }
    return step;
}

/* The end of what has been linked so far: an arrow that points nowhere yet, and the kernel actor
 * that it leaves, if more steps can be added to that. */
typedef struct frontier {
    int32_t arrow;
    int32_t segment;
} frontier;

static trp_plan_actor *actor_at(trp_scheduler *scheduler, int32_t index)
{
    return &scheduler->plan->actors.items[index];
}

static void point(trp_scheduler *scheduler, int32_t arrow, int32_t actor, uint32_t port)
{
    scheduler->plan->arrows.items[arrow] = (trp_arrow){actor, port};
}

/* Returns the first of them. */
static int32_t give_arrows(trp_scheduler *scheduler, int32_t actor, int32_t count)
{
    trp_plan *plan = scheduler->plan;
    actor_at(scheduler, actor)->first_arrow = (int32_t)plan->arrows.count;
    actor_at(scheduler, actor)->arrow_count = count;
    for (int32_t i = 0; i < count; i++)
        TRP_PUSH(scheduler->kept, plan->arrows, (trp_arrow){-1});
    return actor_at(scheduler, actor)->first_arrow;
}

static int32_t add_actor(trp_scheduler *scheduler, trp_actor_kind kind, int32_t incoming)
{
    int32_t index = (int32_t)scheduler->plan->actors.count;
    TRP_PUSH(scheduler->kept, scheduler->plan->actors, (trp_plan_actor){kind, .arrivals = 1});
    point(scheduler, incoming, index, 0);
    return index;
}

static frontier in_segment(trp_scheduler *scheduler, frontier end)
{
    if (end.segment >= 0)
        return end;
    int32_t actor = add_actor(scheduler, TRP_ACTOR_KERNEL, end.arrow);
    return (frontier){give_arrows(scheduler, actor, 1), actor};
}

static frontier link_block(trp_scheduler *scheduler, const trp_block *block, frontier end);

static int32_t link_inner(trp_scheduler *scheduler, const trp_block *block, int32_t arrow)
{
    const trp_block *outer = scheduler->home;
    scheduler->home = block;
    arrow = link_block(scheduler, block, (frontier){arrow, -1}).arrow;
    scheduler->home = outer;
    return arrow;
}

static frontier link_if(trp_scheduler *scheduler, const trp_node *node, frontier end)
{
    int32_t chooser = add_actor(scheduler, TRP_ACTOR_SWITCH, end.arrow);
    trp_plan_actor *actor = actor_at(scheduler, chooser);
    actor->condition = trp_slot_of(scheduler, node->sources.items[0], &actor->symbols);
    int32_t first = give_arrows(scheduler, chooser, 2);

    int32_t ends[2];
    trp_steps joins[2] = {0};
    for (int side = 0; side < 2; side++) {
        ends[side] = link_inner(scheduler, node->blocks.items[side], first + side);
        TRP_EACH (inner, node->blocks.items[side]->nodes)
            if ((*inner)->joins)
                TRP_PUSH(scheduler->kept, joins[side], make_step(scheduler, *inner));
    }
    int32_t gather = add_actor(scheduler, TRP_ACTOR_GATHER, ends[0]);
    point(scheduler, ends[1], gather, 1);
    actor_at(scheduler, gather)->steps[0] = joins[0];
    actor_at(scheduler, gather)->steps[1] = joins[1];
    return (frontier){give_arrows(scheduler, gather, 1), -1};
}

static frontier link_loop(trp_scheduler *scheduler, const trp_node *node, frontier end)
{
    int32_t loop = add_actor(scheduler, TRP_ACTOR_LOOP, end.arrow);
    trp_plan_actor *actor = actor_at(scheduler, loop);
    actor->limit = trp_slot_of(scheduler, node->sources.items[0], &actor->symbols);
    actor->trip = trp_assemble(scheduler->assembler, node->targets.items[0]->variable, NULL);
    actor->condition = trp_assemble(scheduler->assembler, node->targets.items[1]->variable, NULL);
    size_t touched = scheduler->touched.count, start = ++scheduler->clock;
    TRP_EACH (carried, node->carried) {
        trp_place_carried(scheduler, *carried);
        TRP_PUSH(scheduler->kept, actor->carried, (*carried)->place);
    }
    int32_t first = give_arrows(scheduler, loop, 2);
    int32_t back = link_inner(scheduler, node->blocks.items[0], first);
    bool is_one_segment = scheduler->plan->actors.count == (size_t)loop + 2;
    point(scheduler, back, loop, is_one_segment ? TRP_LAST_TRIP_ENDED : TRP_TRIP_ENDED);
    if (is_one_segment)
        TRP_PUSH(scheduler->kept, actor_at(scheduler, loop + 1)->steps[0],
                 (trp_step){TRP_NODE_LOOP, .to = loop});
    trp_outlive(scheduler, touched, start, false);
    return (frontier){first + 1, -1};
}

static frontier link_fork(trp_scheduler *scheduler, const trp_node *node, frontier end)
{
    int32_t paths = (int32_t)node->blocks.count;
    int32_t first = give_arrows(scheduler, in_segment(scheduler, end).segment, paths);
    size_t touched = scheduler->touched.count;
    scheduler->fork_start = ++scheduler->clock;
    int32_t join = -1;
    for (int32_t i = 0; i < paths; i++) {
        scheduler->path = node->blocks.items[i];
        frontier path = link_block(scheduler, scheduler->path, (frontier){first + i, -1});
        actor_at(scheduler, path.segment)->workspace = i ? scheduler->plan->block_count++ : 0;
        if (i == 0)
            join = add_actor(scheduler, TRP_ACTOR_KERNEL, path.arrow);
        point(scheduler, path.arrow, join, 0);
    }
    scheduler->path = NULL;
    trp_outlive(scheduler, touched, scheduler->fork_start, true);
    actor_at(scheduler, join)->arrivals = paths;
    return (frontier){give_arrows(scheduler, join, 1), join};
}

static frontier link_block(trp_scheduler *scheduler, const trp_block *block, frontier end)
{
    trp_node *const *nodes = block->nodes.items;
    for (size_t i = 0, count; i < block->nodes.count; i += count) {
        count = 1;
        if (nodes[i]->kind == TRP_NODE_IF) {
            end = link_if(scheduler, nodes[i], end);
        } else if (nodes[i]->kind == TRP_NODE_LOOP) {
            end = link_loop(scheduler, nodes[i], end);
        } else if (nodes[i]->kind == TRP_NODE_FORK && scheduler->plan->device) {
            /* One batch serves better: the device overlaps what is independent. */
            TRP_EACH (path, nodes[i]->blocks)
                end = link_block(scheduler, *path, end);
        } else if (nodes[i]->kind == TRP_NODE_FORK) {
            end = link_fork(scheduler, nodes[i], end);
        } else if (nodes[i]->kind == TRP_NODE_LAUNCH) {
            while (i + count < block->nodes.count && nodes[i + count]->kind == TRP_NODE_LAUNCH)
                count++;
            end = in_segment(scheduler, end);
            trp_add_kernels(scheduler, nodes + i, count, (size_t)end.segment);
        } else if (!nodes[i]->joins) {
            end = in_segment(scheduler, end);
            trp_step step = make_step(scheduler, nodes[i]);
            TRP_PUSH(scheduler->kept, actor_at(scheduler, end.segment)->steps[0], step);
        }
    }
    return end;
}

void trp_schedule_plan(trp_graph *graph, trp_plan *plan)
{
    trp_scheduler scheduler = {
        .graph = graph,
        .plan = plan,
        .scratch = graph->region,
        .kept = &plan->weights.region,
        .assembler = trp_assembler_create(graph->region, &plan->weights.region, &plan->symbols),
        .home = graph->root,
        .lifetime_of = TRP_NEW_ARRAY(graph->region, int32_t, graph->storages.count),
    };
    TRP_EACH (guard, graph->guards)
        TRP_PUSH(scheduler.kept, plan->guards, make_check(&scheduler, guard, NULL));

    plan->block_count = 1; /* The workspace. */
    if ((plan->device = trp_find_own_memory(graph->device))) {
        plan->device_arena_block = plan->block_count++;
        plan->device_workspace_block = plan->block_count++;
    }
    TRP_PUSH(scheduler.kept, plan->arrows, (trp_arrow){-1});
    link_block(&scheduler, graph->root, (frontier){0, -1});
    trp_finish_places(&scheduler);
    plan->weight_rows =
        trp_sym_is(scheduler.weight_rows, 0) || trp_sym_is_late(scheduler.weight_rows)
            ? TRP_NO_SLOT
            : trp_slot_of(&scheduler, scheduler.weight_rows, NULL);

    TRP_EACH (binder, graph->early_variables) {
        int32_t slot = trp_assembled_slot(scheduler.assembler, (*binder)->variable);
        if (slot >= 0)
            TRP_PUSH(scheduler.kept, plan->variables, (trp_plan_variable){**binder, slot});
    }
    plan->slot_count = trp_assembler_slot_count(scheduler.assembler);
}
