/* Splitting an area along the concat that it reads. Each piece can then fuse with the part that
 * feeds it, and the concat is never written. */
#include "compile/passes.h"

#define MAX_PIECES 4

typedef struct piece {
    trp_use *store;
    trp_sym start;
} piece;

static bool is_plain_area(const trp_node *node)
{
    return trp_is_launch_of(node, TRP_PRIM_AREA) && node->row_rank == 0 &&
           !trp_counts_along(node, TRP_ANY_AXIS);
}

/* The one axis along which the store is a stretch of what is loaded, or -1. */
static int find_stretch(const trp_use *load, piece *part)
{
    const trp_use *store = part->store;
    int cut = -1;
    for (int axis = 0; store->rank == load->rank && axis < load->rank; axis++) {
        bool is_cut = !trp_sym_same(store->dims[axis], load->dims[axis]);
        if ((is_cut && cut >= 0) || (!trp_sym_is(store->dims[axis], 1) &&
                                     !trp_sym_same(store->strides[axis], load->strides[axis])))
            return -1;
        cut = is_cut ? axis : cut;
    }
    if (cut < 0 || trp_sym_is(load->strides[cut], 0))
        return -1;
    return trp_sym_divides(trp_sym_sub(store->offset, load->offset), load->strides[cut],
                           &part->start)
               ? cut
               : -1;
}

/* The axis along which plain areas write exactly what `load` reads, one after the other; or -1. */
static int find_pieces(const trp_block *block, const trp_node *node, const trp_use *load,
                       piece *pieces)
{
    const trp_storage *storage = load->storage;
    size_t loads = 0;
    TRP_EACH (use, node->uses)
        loads += use->storage == storage;
    if (trp_use_writes(load) || storage->block != block || storage->kind != TRP_STORAGE_COMPUTED ||
        loads != 1 || storage->readers.count != 1 || storage->writers.count < 2 ||
        storage->writers.count > MAX_PIECES)
        return -1;
    int axis = -1;
    for (size_t i = 0; i < storage->writers.count; i++) {
        const trp_node *writer = storage->writers.items[i];
        size_t stores = 0;
        TRP_EACH (use, writer->uses) {
            if (use->storage == storage) {
                pieces[i].store = use;
                stores++;
            }
        }
        int cut = is_plain_area(writer) && stores == 1 ? find_stretch(load, &pieces[i]) : -1;
        if (cut < 0 || (i > 0 && cut != axis))
            return -1;
        axis = cut;
    }
    trp_sym end = TRP_SYM(0);
    for (size_t found = 0; found < storage->writers.count; found++) {
        size_t i = 0;
        while (i < storage->writers.count && !trp_sym_same(pieces[i].start, end))
            i++;
        if (i == storage->writers.count)
            return -1;
        end = trp_sym_add(end, pieces[i].store->dims[axis]);
    }
    return trp_sym_same(end, load->dims[axis]) ? axis : -1;
}

static void append_piece(trp_graph *graph, const trp_node *node, const trp_use *load, int axis,
                         piece part)
{
    trp_value between = trp_new_tensor(graph, TRP_STORAGE_COMPUTED, load->storage->dtype,
                                       load->rank, part.store->dims, NULL);
    trp_use passed = {between->storage, between->rank, between->dims, between->strides};
    trp_node *clone = trp_new_node(graph, TRP_NODE_LAUNCH);
    clone->rank = node->rank;
    clone->dims = between->dims;
    TRP_EACH (origin, node->origins)
        TRP_PUSH(graph->region, clone->origins, *origin);
    TRP_EACH (instruction, node->code)
        TRP_PUSH(graph->region, clone->code, *instruction);
    TRP_EACH (each, node->uses) {
        trp_use use = *each;
        use.dims = clone->dims;
        use.offset = trp_sym_add(use.offset, trp_sym_mul(part.start, use.strides[axis]));
        TRP_PUSH(graph->region, clone->uses, each == load ? passed : use);
    }
    passed.flags = TRP_OPERAND_WRITTEN;
    *part.store = passed;
    trp_append(graph, clone);
}

static bool try_split(trp_graph *graph, const trp_node *node)
{
    TRP_EACH (load, node->uses) {
        piece pieces[MAX_PIECES];
        int axis = find_pieces(graph->block, node, load, pieces);
        for (size_t i = 0; axis >= 0 && i < load->storage->writers.count; i++)
            append_piece(graph, node, load, axis, pieces[i]);
        if (axis >= 0)
            return true;
    }
    return false;
}

void trp_split_along_concats(trp_graph *graph, trp_block *block)
{
    trp_node_list nodes = block->nodes;
    block->nodes = (trp_node_list){0};
    TRP_EACH (node, nodes) {
        /* Lists of writers still name one that was split, and must not take it for a part. */
        if (is_plain_area(*node) && try_split(graph, *node))
            (*node)->uses.count = 0;
        else
            trp_append(graph, *node);
    }
}
