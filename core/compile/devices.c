/* Placement: each launch goes to the model's device if that takes it, and else to the CPU. */
#include "compile/stand_in.h"
#include "compile/subgraphs.h"
#include "compile/transfers.h"

typedef struct placement {
    trp_graph *graph;
    bool strict;
} placement;

static bool accepts(const trp_graph *graph, const trp_node *node)
{
    const trp_device *device = graph->device;
    trp_launch launch = trp_describe_launch(graph->region, node);
    return device->table.extra.is_kernel_registered(device->state, &launch);
}

static trp_instruction *result_of(const trp_node *product)
{
    trp_instruction *result = product->code.items;
    while (result->op != TRP_OP_RESULT)
        result++;
    return result;
}

/* A product without its epilogue, if the device takes that; else NULL. */
static trp_node *accepted_bare(trp_graph *graph, const trp_node *node)
{
    if (!trp_is_product(node))
        return NULL;
    const trp_instruction *result = result_of(node);
    trp_node *bare = trp_new_node(graph, TRP_NODE_LAUNCH);
    *bare = *node;
    bare->code.count = bare->code.capacity = 0;
    bare->uses.count = bare->uses.capacity = node->own_uses;
    trp_value sums =
        trp_new_tensor(graph, TRP_STORAGE_COMPUTED, result->dtype, node->rank, node->dims, NULL);
    trp_add_store(bare, trp_add_instruction(graph->region, bare, *result), sums, 0);
    return accepts(graph, bare) ? bare : NULL;
}

/* Leaves only the epilogue in `node`, as an area that reads the bare product's sums. */
static void keep_epilogue(trp_graph *graph, trp_node *node, const trp_node *bare)
{
    trp_use sums = bare->uses.items[bare->own_uses];
    sums.flags = 0;
    *result_of(node) =
        (trp_instruction){TRP_OP_LOAD, sums.storage->dtype, .index = (int32_t)node->uses.count};
    TRP_PUSH(graph->region, node->uses, sums);
    node->primitive = TRP_PRIM_AREA;
    node->window = NULL;
    node->own_uses = 0;
    trp_prune_area(node);
}

static void fall_back(const placement *pass, trp_node *node)
{
    trp_graph *graph = pass->graph;
    const char *name = graph->device->table.name;
    if (pass->strict)
        trp_raise(graph->region, TRP_ERR_DEVICE, "device '%s' declines its %s, and is strict", name,
                  trp_primitive_name(node->primitive));
    node->device = graph->cpu;
    node->fallback = trp_region_printf(graph->region, "%s declines this %s", name,
                                       trp_primitive_name(node->primitive));
}

static void place(const placement *pass, trp_node *node);

static bool try_widened(const placement *pass, const trp_node *node)
{
    trp_graph *graph = pass->graph;
    trp_node *wide = trp_widen(graph, node);
    if (!wide || !(accepts(graph, wide) || accepted_bare(graph, wide)))
        return false;
    trp_node_list afterwards = {0};
    for (size_t i = 0; i < node->uses.count; i++) {
        trp_use *narrow = &node->uses.items[i], *widened = &wide->uses.items[i];
        if (widened->storage == narrow->storage)
            continue;
        if (trp_use_writes(narrow))
            TRP_PUSH(graph->region, afterwards, trp_copy_between(graph, widened, narrow));
        else if (narrow->storage->kind == TRP_STORAGE_CONSTANT)
            *widened = trp_cast_constant(graph, *narrow, widened->storage->dtype);
        else
            place(pass, trp_copy_between(graph, narrow, widened));
    }
    place(pass, wide);
    TRP_EACH (cast, afterwards)
        place(pass, *cast);
    return true;
}

/* A download fills a whole storage, and the gaps in a caller's view are not ours to write. */
static void append_sparing_gaps(trp_graph *graph, trp_node *node)
{
    trp_append(graph, node);
    if (!trp_has_own_memory(node->device) || node->primitive == TRP_PRIM_SCATTER)
        return;
    TRP_EACH (use, node->uses) {
        if (!trp_use_writes(use) || use->storage->kind != TRP_STORAGE_INPUT ||
            trp_covers_storage(graph, use))
            continue;
        trp_use view = *use;
        *use = trp_stand_in(graph, view, view.storage->dtype);
        trp_node *copy = trp_copy_between(graph, use, &view);
        copy->device = graph->cpu;
        trp_append(graph, copy);
    }
}

static void place(const placement *pass, trp_node *node)
{
    trp_graph *graph = pass->graph;
    node->device = graph->device;
    graph->origin = node->origins.count ? node->origins.items[0] : NULL;
    bool is_offered = node->kind == TRP_NODE_LAUNCH && graph->device != graph->cpu &&
                      node->primitive != TRP_PRIM_CUSTOM;
    if (is_offered && !accepts(graph, node)) {
        trp_node *bare = accepted_bare(graph, node);
        if (bare) {
            trp_append(graph, bare);
            keep_epilogue(graph, node, bare);
            place(pass, node);
            return;
        }
        if (try_widened(pass, node))
            return;
        fall_back(pass, node);
    }
    append_sparing_gaps(graph, node);
}

static void place_block(void *context, trp_block *block)
{
    const placement *pass = context;
    trp_node_list nodes = block->nodes;
    block->nodes = (trp_node_list){0};
    pass->graph->block = block;
    TRP_EACH (node, nodes)
        place(pass, *node);
    pass->graph->origin = NULL;
}

/* ---- For a device with memory of its own ---- */

static bool is_on_cpu(const trp_graph *graph, const trp_node *node)
{
    return node->kind == TRP_NODE_LAUNCH && node->device == graph->cpu;
}

/* A tensor lives on one side, so all of its writers must run there. */
static bool shares_result_with_cpu(const trp_graph *graph, const trp_node *node)
{
    TRP_EACH (use, node->uses)
        TRP_EACH (writer, use->storage->writers)
            if (trp_use_writes(use) && use->storage->kind == TRP_STORAGE_COMPUTED &&
                is_on_cpu(graph, *writer))
                return true;
    return false;
}

/* Whether it is an area that the host feeds and drains, next to a launch on the CPU. */
static bool is_not_worth_the_trip(const trp_graph *graph, const trp_node *node)
{
    bool touches_cpu = false;
    TRP_EACH (use, node->uses) {
        const trp_storage *storage = use->storage;
        if (storage->kind == TRP_STORAGE_FORWARDED)
            return false;
        const trp_node_list *others = trp_use_writes(use) ? &storage->readers : &storage->writers;
        TRP_EACH (other, *others) {
            touches_cpu |= is_on_cpu(graph, *other);
            bool is_output = (*other)->kind == TRP_NODE_DELIVER && !storage->destination->carried;
            if (!is_on_cpu(graph, *other) && !is_output && (*other)->kind != TRP_NODE_READ)
                return false;
        }
    }
    return touches_cpu && node->primitive == TRP_PRIM_AREA;
}

static void follow_neighbours(void *context, trp_block *block)
{
    const trp_graph *graph = context;
    for (bool moved = true; moved;) {
        moved = false;
        TRP_EACH (each, block->nodes) {
            trp_node *node = *each;
            if (node->kind != TRP_NODE_LAUNCH || node->device == graph->cpu)
                continue;
            if (shares_result_with_cpu(graph, node))
                node->fallback = "it fills one tensor with a launch on the cpu";
            else if (is_not_worth_the_trip(graph, node))
                node->fallback = "its neighbours are on the cpu, so this saves two copies";
            else
                continue;
            node->device = graph->cpu;
            moved = true;
        }
    }
}

void trp_choose_devices(trp_graph *graph, bool strict)
{
    if (graph->device->table.takes_subgraphs)
        trp_merge_subgraphs(graph);
    trp_each_block(graph->root, place_block, &(placement){graph, strict});
    if (trp_has_own_memory(graph->device)) {
        trp_prune(graph);
        trp_each_block(graph->root, follow_neighbours, graph);
        trp_add_transfers(graph);
    }
}

const char *trp_primitive_name(trp_primitive primitive)
{
    static const char *const names[] = {
        [TRP_PRIM_AREA] = "area",         [TRP_PRIM_MATMUL] = "matmul",
        [TRP_PRIM_CONV] = "conv",         [TRP_PRIM_POOL] = "pool",
        [TRP_PRIM_GATHER] = "gather",     [TRP_PRIM_SCATTER] = "scatter",
        [TRP_PRIM_SORT] = "sort",         [TRP_PRIM_SCAN] = "scan",
        [TRP_PRIM_CUSTOM] = "custom",     [TRP_PRIM_UPLOAD] = "upload",
        [TRP_PRIM_DOWNLOAD] = "download", [TRP_PRIM_SUPPRESS] = "suppression",
    };
    return names[primitive];
}
