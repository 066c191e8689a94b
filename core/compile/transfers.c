/* For a device with memory of its own: which side each tensor lives on, and the copies across.
 *
 * A tensor lives where it is written. The first reader on the other side gets it a mirror, which
 * later readers share, and which is made outside the loops that do not change it. */
#include "compile/passes.h"

typedef struct mirror {
    trp_storage *copy;
    const trp_destination *destination; /* The original's, which may pass to a copy. */
} mirror;

typedef struct crossing {
    trp_graph *graph;
    mirror *mirrors; /* By storage id. */
} crossing;

static bool runs_on_device(const trp_node *node)
{
    return node->kind == TRP_NODE_LAUNCH && trp_has_own_memory(node->device);
}

/* The result of an If, and what a loop carries, are on the device if any of their sources is. */
static void choose_sides(const trp_block *block)
{
    TRP_EACH (each, block->nodes) {
        const trp_node *node = *each;
        const trp_use *uses = node->uses.items;
        TRP_EACH (inner, node->blocks)
            choose_sides(*inner);
        if (node->kind == TRP_NODE_FORWARD)
            uses[1].storage->on_device |= uses[0].storage->on_device;
        if (node->kind == TRP_NODE_DELIVER && uses->storage->destination->carried)
            uses->storage->destination->carried->on_device |= uses->storage->on_device;
        TRP_EACH (use, node->uses)
            if (runs_on_device(node) && trp_use_writes(use))
                use->storage->on_device = use->storage->kind == TRP_STORAGE_COMPUTED;
    }
}

static bool carries(const trp_node *loop, const trp_storage *storage)
{
    TRP_EACH (carried, loop->carried)
        if (*carried == storage)
            return true;
    return false;
}

static trp_block *block_for_copy(trp_block *reader, const trp_storage *storage)
{
    trp_block *chosen = reader;
    for (trp_block *at = reader; at->depth > storage->block->depth; at = at->parent) {
        if (carries(at->owner, storage))
            break;
        if (at->owner->kind == TRP_NODE_LOOP)
            chosen = at->parent;
    }
    return chosen;
}

static trp_use whole(trp_graph *graph, trp_storage *storage, uint32_t flags)
{
    const trp_sym *one = TRP_COPY(graph->region, &TRP_SYM(1), 1);
    return (trp_use){storage, 1, &storage->count, one, TRP_SYM(0), flags};
}

static void add_transfer(trp_graph *graph, trp_block *block, trp_storage *from, trp_storage *to)
{
    trp_node *node = trp_new_node(graph, TRP_NODE_LAUNCH);
    node->primitive = to->on_device ? TRP_PRIM_UPLOAD : TRP_PRIM_DOWNLOAD;
    node->device = trp_find_own_memory(graph->device);
    node->own_uses = 2;
    TRP_PUSH(graph->region, node->uses, whole(graph, from, 0));
    TRP_PUSH(graph->region, node->uses, whole(graph, to, TRP_OPERAND_WRITTEN));

    /* It goes before the latest launches of the side that it feeds. A download so joins the batch
     * that precedes them, and uploads need no barriers between them. */
    TRP_PUSH(graph->region, block->nodes, node);
    trp_node **at = &block->nodes.items[block->nodes.count - 1];
    for (; at > block->nodes.items; at--) {
        if (at[-1]->kind != TRP_NODE_LAUNCH || runs_on_device(at[-1]) != to->on_device)
            break;
        at[0] = at[-1];
    }
    *at = node;
}

static trp_storage *new_mirror(trp_graph *graph, trp_block *block, const trp_storage *storage)
{
    trp_storage *copy =
        trp_new_storage(graph, TRP_STORAGE_COMPUTED, storage->dtype, storage->count);
    copy->on_device = !storage->on_device;
    copy->block = block;
    return copy;
}

static trp_storage *mirror_of(crossing *pass, trp_block *reader, trp_storage *storage)
{
    trp_graph *graph = pass->graph;
    trp_storage **copy = &pass->mirrors[storage->id].copy;
    if (*copy && (*copy)->block->open)
        return *copy;
    if (storage->kind == TRP_STORAGE_CONSTANT) {
        *copy = new_mirror(graph, graph->root, storage);
        (*copy)->kind = TRP_STORAGE_CONSTANT;
        (*copy)->weight = storage->weight;
    } else {
        *copy = new_mirror(graph, block_for_copy(reader, storage), storage);
        add_transfer(graph, (*copy)->block, storage, *copy);
    }
    return *copy;
}

static bool reads_on_device(const crossing *pass, const trp_node *node)
{
    if (node->kind == TRP_NODE_FORWARD)
        return node->uses.items[1].storage->on_device;
    if (node->kind != TRP_NODE_DELIVER)
        return runs_on_device(node);
    const trp_destination *destination = pass->mirrors[node->uses.items->storage->id].destination;
    return destination->carried ? destination->carried->on_device
                                : destination->pair && destination->pair->on_device;
}

static void cross_node(crossing *pass, trp_block *block, trp_node *node)
{
    trp_graph *graph = pass->graph;
    bool on_device = reads_on_device(pass, node);
    /* Memory of the caller's that the launch writes, through a mirror. */
    TRP_LIST(trp_storage *) written_back = {0};
    graph->origin = node->origins.count ? node->origins.items[0] : NULL;
    TRP_EACH (use, node->uses) {
        trp_storage *storage = use->storage;
        bool overwrites = trp_use_writes(use) && node->primitive != TRP_PRIM_SCATTER;
        if (storage->on_device != on_device && overwrites)
            use->storage = pass->mirrors[storage->id].copy = new_mirror(graph, block, storage);
        else if (storage->on_device != on_device)
            use->storage = mirror_of(pass, block, storage);
        if (trp_use_writes(use) && use->storage == storage)
            pass->mirrors[storage->id].copy = NULL;
        else if (trp_use_writes(use))
            TRP_PUSH(graph->region, written_back, storage);
        if (node->kind == TRP_NODE_DELIVER && use->storage != storage) {
            use->storage->destination = pass->mirrors[storage->id].destination;
            storage->destination = NULL;
        }
    }
    TRP_PUSH(graph->region, block->nodes, node);
    TRP_EACH (storage, written_back)
        add_transfer(graph, block, pass->mirrors[(*storage)->id].copy, *storage);
}

static void cross_block(crossing *pass, trp_block *block)
{
    trp_node_list nodes = block->nodes;
    block->nodes = (trp_node_list){0};
    block->open = true;
    TRP_EACH (node, nodes) {
        TRP_EACH (inner, (*node)->blocks)
            cross_block(pass, *inner);
        cross_node(pass, block, *node);
    }
    block->open = !block->parent;
}

void trp_add_transfers(trp_graph *graph)
{
    /* Twice, since a loop's body reads what its end decides. */
    choose_sides(graph->root);
    choose_sides(graph->root);
    crossing pass = {graph, TRP_NEW_ARRAY(graph->region, mirror, graph->storages.count)};
    TRP_EACH (storage, graph->storages)
        pass.mirrors[(*storage)->id].destination = (*storage)->destination;
    cross_block(&pass, graph->root);
    graph->origin = NULL;
}
