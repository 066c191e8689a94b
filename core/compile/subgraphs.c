/* Handing a device whole sub-graphs. */
#include "compile/passes.h"

static bool joins_subgraph(const trp_node *node, const trp_node *first)
{
    return trp_is_launch_of(node, TRP_PRIM_CUSTOM) && node->device->table.takes_subgraphs &&
           node->device == first->device;
}

static bool is_within(const trp_node *node, trp_node *const *nodes, size_t count)
{
    size_t position = node->position - nodes[0]->position;
    return position < count && nodes[position] == node;
}

static bool crosses_boundary(const trp_use *use, trp_node *const *nodes, size_t count)
{
    const trp_storage *storage = use->storage;
    if (storage->kind == TRP_STORAGE_CONSTANT)
        return false;
    if (trp_use_writes(use) && storage->destination)
        return true;
    const trp_node_list *others = trp_use_writes(use) ? &storage->readers : &storage->writers;
    TRP_EACH (other, *others)
        if (!is_within(*other, nodes, count))
            return true;
    return !trp_use_writes(use) && others->count == 0;
}

/* Adds the inputs, or the outputs, of the whole. Stops once there are too many. */
static void add_boundary(trp_graph *graph, trp_node *whole, trp_node *const *nodes, size_t count,
                         bool outputs)
{
    for (size_t i = 0; i < count && whole->uses.count <= TRP_MAX_OPERANDS; i++) {
        TRP_EACH (use, nodes[i]->uses) {
            bool is_new = trp_use_writes(use) == outputs && crosses_boundary(use, nodes, count);
            TRP_EACH (known, whole->uses)
                is_new &= known->storage != use->storage || !trp_same_view(known, use);
            if (is_new)
                TRP_PUSH(graph->region, whole->uses, *use);
        }
    }
}

static void merge(trp_graph *graph, trp_node *const *nodes, size_t count)
{
    trp_node *whole = trp_new_node(graph, TRP_NODE_LAUNCH);
    add_boundary(graph, whole, nodes, count, false);
    size_t input_count = whole->uses.count;
    add_boundary(graph, whole, nodes, count, true);
    if (whole->uses.count > TRP_MAX_OPERANDS) {
        merge(graph, nodes, count / 2);
        merge(graph, nodes + count / 2, count - count / 2);
        return;
    }

    trp_region *kept = &graph->plan_weights->region;
    trp_launch *parts = TRP_NEW_ARRAY(kept, trp_launch, count);
    for (size_t i = 0; i < count; i++) {
        parts[i] = trp_describe_launch(kept, nodes[i]);
        TRP_EACH (origin, nodes[i]->origins)
            TRP_PUSH(graph->region, whole->origins, *origin);
    }
    trp_operator op = {.domain = "troupe",
                       .type = "Subgraph",
                       .input_count = input_count,
                       .output_count = whole->uses.count - input_count,
                       .parts = parts,
                       .part_count = count};
    whole->primitive = TRP_PRIM_CUSTOM;
    whole->custom = TRP_COPY(kept, &op, 1);
    whole->own_uses = whole->uses.count;
    whole->device = nodes[0]->device;
    trp_append(graph, whole);
}

void trp_merge_subgraphs(trp_graph *graph, trp_block *block)
{
    trp_node_list nodes = block->nodes;
    block->nodes = (trp_node_list){0};
    for (size_t first = 0, count; first < nodes.count; first += TRP_MAX(count, 1)) {
        for (count = 0; first + count < nodes.count &&
                        joins_subgraph(nodes.items[first + count], nodes.items[first]);)
            count++;
        if (count)
            merge(graph, nodes.items + first, count);
        else
            trp_append(graph, nodes.items[first]);
    }
}
