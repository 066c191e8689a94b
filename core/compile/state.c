/* What a graph tells of a state's values, and which of them it can update where they lie. */
#include "compile/passes.h"

/* ---- Choosing each value's form ---- */

static bool is_longer(trp_sym after, trp_sym before)
{
    int64_t least, most;
    trp_sym_range(trp_sym_sub(after, before), &least, &most);
    return least >= 0 && most > 0;
}

/* PyTorch's exporters repeat a cache's heads, and scale its keys, on the way to the matmuls. */
#define MAX_COPIES 4

static bool leads_only_to_matmuls(const trp_node *node, int copies)
{
    if (trp_is_launch_of(node, TRP_PRIM_MATMUL))
        return true;
    if (copies == MAX_COPIES || !trp_is_copy(node, &(const trp_instruction *){NULL}))
        return false;
    const trp_storage *copy = node->uses.items[1].storage;
    TRP_EACH (reader, copy->readers)
        if (!leads_only_to_matmuls(*reader, copies + 1))
            return false;
    return copy->readers.count > 0;
}

static bool only_matmuls_read(const trp_storage *storage)
{
    size_t matmuls = 0;
    TRP_EACH (reader, storage->readers) {
        bool is_matmul = leads_only_to_matmuls(*reader, 0);
        /* An output that is not row-major is copied before it is delivered. */
        bool is_output = (*reader)->kind == TRP_NODE_DELIVER ||
                         ((*reader)->kind == TRP_NODE_LAUNCH && (*reader)->origins.count == 0);
        if (!is_matmul && !is_output)
            return false;
        matmuls += is_matmul;
    }
    return matmuls > 0;
}

void trp_refine_pair(trp_pair *pair, const trp_port *declared, trp_value past, trp_value present)
{
    if (!past || past->rank != declared->rank)
        return;
    for (int axis = 0; axis < past->rank; axis++) {
        int64_t size;
        if (trp_sym_constant(past->dims[axis], &size) && size >= 0)
            pair->first_dims[axis] = size;
    }
    if (!present || pair->is_written_once || present->kind != TRP_VALUE_TENSOR ||
        present->rank != past->rank)
        return;
    pair->takes_spare_room = present->storage->takes_spare_room;
    if (pair->axis != TRP_NO_AXIS &&
        trp_sym_same(present->dims[pair->axis], past->dims[pair->axis]))
        pair->axis = TRP_NO_AXIS;
    for (int axis = 0; axis < past->rank; axis++) {
        if (declared->dims[axis] < 0 && is_longer(present->dims[axis], past->dims[axis])) {
            pair->axis = axis;
            pair->first_dims[axis] = 0;
        }
    }
    if (pair->axis != TRP_NO_AXIS && pair->dtype == TRP_F32 &&
        past->graph->precision == TRP_PRECISION_FAST && only_matmuls_read(present->storage))
        pair->stored = TRP_F16;
}

/* ---- Updates in place ---- */

/* Whether the launch would change nothing if `present` lay where the pair's past does. */
static bool copies_past(const trp_node *node, const trp_pair *pair)
{
    if (!trp_is_launch_of(node, TRP_PRIM_AREA) || node->code.count != 2 || node->uses.count != 2 ||
        trp_has_late_sizes(node))
        return false;
    const trp_use *from = node->uses.items, *to = from + 1;
    return from->storage->kind == TRP_STORAGE_INPUT && from->storage->pair == pair &&
           trp_same_view(from, to) && trp_sym_is(from->offset, 0) &&
           trp_sym_same(from->storage->count, trp_sym_product(from->dims, (size_t)from->rank));
}

/* The launch that copies the past into this storage, if the storage may lie where the past does. */
static trp_node *find_needless_copy(const trp_graph *graph, const trp_storage *present)
{
    const trp_pair *pair = present->destination ? present->destination->pair : NULL;
    if (!pair || present->block != graph->root || trp_sym_is_late(trp_sym_simplify(present->count)))
        return NULL;
    /* A product's epilogue may write the new positions before it. */
    trp_node *copy = NULL;
    TRP_EACH (writer, present->writers)
        copy = !copy && copies_past(*writer, pair) ? *writer : copy;
    if (!copy)
        return NULL;
    const trp_storage *past = copy->uses.items->storage;
    /* A scatter overwrites the past, and only the host can note what a failure must put back. */
    TRP_EACH (writer, present->writers)
        if ((*writer)->kind != TRP_NODE_LAUNCH || (trp_is_launch_of(*writer, TRP_PRIM_SCATTER) &&
                                                   (past->readers.count > 1 || past->on_device)))
            return NULL;
    return copy;
}

void trp_update_state_in_place(trp_graph *graph)
{
    trp_node_list nodes = {0};
    TRP_EACH (storage, graph->storages) {
        trp_node *copy = find_needless_copy(graph, *storage);
        if (!copy)
            continue;
        (*storage)->is_in_state = true;
        copy->in_place = TRP_COPIES_PAST;
        TRP_PUSH(graph->region, nodes, copy);
        TRP_EACH (writer, (*storage)->writers)
            if (trp_is_launch_of(*writer, TRP_PRIM_SCATTER))
                (*writer)->in_place = TRP_OVERWRITES_PAST;
    }
    /* The copies go first, so that they do not stand between launches that a plugin may merge. */
    TRP_EACH (node, graph->root->nodes)
        if ((*node)->in_place != TRP_COPIES_PAST)
            TRP_PUSH(graph->region, nodes, *node);
    graph->root->nodes = nodes;
}
