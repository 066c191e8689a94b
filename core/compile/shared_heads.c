/* Letting attention read its keys and values where they lie.
 *
 * PyTorch's exporters repeat each key head for the query heads that share it, and scale the keys.
 * Either copies the whole cache for every token. Instead, the axis of heads is split in all three
 * of attention's launches, so that a stride of 0 does the repeating, and the scores are scaled. */
#include "compile/passes.h"

/* A matmul's second operand, as a view of what it was copied from. */
typedef struct original {
    trp_use use;
    int axis; /* Along which each element stands for a group, or -1. */
    trp_sym group;
    const trp_instruction *scale; /* Or NULL. */
} original;

/* The launch that alone reads a node's result, if it is of this kind. */
static trp_node *next_of(const trp_node *node, trp_primitive primitive)
{
    const trp_use *store = trp_only_store(node);
    trp_node *next =
        store && store->storage->readers.count == 1 ? store->storage->readers.items[0] : NULL;
    if (!next || !trp_is_launch_of(next, primitive) || next->rank != node->rank ||
        next->uses.items[0].storage != store->storage)
        return NULL;
    return trp_same_view(next->uses.items, store) ? next : NULL;
}

bool trp_is_copy(const trp_node *node, const trp_instruction **out_scale)
{
    if (!trp_is_launch_of(node, TRP_PRIM_AREA) || node->row_rank > 0 || node->uses.count != 2)
        return false;
    const trp_instruction *code = node->code.items;
    const trp_instruction *at = &code[code[node->code.count - 1].args[0]];
    for (int side = 0; side < 2 && at->op == TRP_OP_MUL && at->dtype == TRP_F32; side++) {
        if (code[at->args[side]].op == TRP_OP_CONSTANT) {
            *out_scale = &code[at->args[side]];
            at = &code[at->args[!side]];
            break;
        }
    }
    if (at->op == TRP_OP_CAST && at->dtype == TRP_F32)
        at = &code[at->args[0]];
    return at->op == TRP_OP_LOAD && at->index == 0 && trp_computed_dtype(at->dtype) == TRP_F32;
}

static int axis_with_stride(const trp_use *use, trp_sym stride)
{
    for (int axis = 0; axis < use->rank; axis++)
        if (!trp_sym_is(use->dims[axis], 1) && trp_sym_same(use->strides[axis], stride))
            return axis;
    return -1;
}

static bool find_original(trp_region *region, const trp_use *b, original *out)
{
    *out = (original){*b, -1};
    const trp_storage *copied = b->storage;
    if (copied->kind != TRP_STORAGE_COMPUTED || copied->writers.count != 1 ||
        copied->readers.count != 1 || !trp_is_copy(copied->writers.items[0], &out->scale))
        return false;
    const trp_use *from = copied->writers.items[0]->uses.items, *to = from + 1;
    if (from->storage->weight || !trp_sym_same(to->offset, b->offset))
        return false;
    trp_sym *strides = TRP_NEW_ARRAY(region, trp_sym, (size_t)b->rank);
    for (int axis = 0; axis < b->rank; axis++) {
        if (trp_sym_is(b->dims[axis], 1) || trp_sym_is(b->strides[axis], 0))
            continue;
        int own = axis_with_stride(to, b->strides[axis]);
        trp_sym size = own < 0 ? TRP_SYM(0) : to->dims[own];
        if (own >= 0 && !trp_sym_same(size, b->dims[axis]) && axis < b->rank - 2 && out->axis < 0 &&
            trp_sym_is(from->strides[own], 0)) {
            out->axis = axis;
            out->group = size;
            own = axis_with_stride(to, trp_sym_mul(b->strides[axis], size));
            size = own < 0 ? size : trp_sym_mul(size, to->dims[own]);
        }
        if (own < 0 || !trp_sym_same(size, b->dims[axis]))
            return false;
        strides[axis] = from->strides[own];
    }
    out->use = (trp_use){from->storage, b->rank, b->dims, strides, from->offset};
    return true;
}

/* The same items, but with two for the one at `axis`. */
static const trp_sym *split(trp_region *region, const trp_sym *items, int rank, int axis,
                            trp_sym outer, trp_sym inner)
{
    trp_sym *longer = TRP_NEW_ARRAY(region, trp_sym, (size_t)rank + 1);
    for (int i = 0; i < rank; i++)
        longer[i + (i > axis)] = items[i];
    longer[axis] = outer;
    longer[axis + 1] = inner;
    return longer;
}

/* A matmul's second operand already steps from group to group. */
static void split_heads(trp_region *region, trp_node *node, int axis, trp_sym group)
{
    trp_sym groups;
    trp_sym_divides(node->dims[axis], group, &groups);
    node->dims = split(region, node->dims, node->rank++, axis, groups, group);
    TRP_EACH (use, node->uses) {
        const bool is_shared = node->own_uses > 0 && use == node->uses.items + 1;
        const trp_sym stride = use->strides[axis];
        use->strides = is_shared ? split(region, use->strides, use->rank, axis, stride, TRP_SYM(0))
                                 : split(region, use->strides, use->rank, axis,
                                         trp_sym_mul(stride, group), stride);
        use->dims = split(region, use->dims, use->rank++, axis, groups, group);
    }
    TRP_EACH (instruction, node->code)
        instruction->index += instruction->op == TRP_OP_INDEX && instruction->index > axis;
}

static void scale_result(trp_region *region, trp_node *node, trp_instruction scale)
{
    trp_node scaled = {0};
    int32_t renamed[TRP_MAX_INSTRUCTIONS];
    for (size_t i = 0; i < node->code.count; i++) {
        trp_instruction instruction = node->code.items[i];
        for (int j = 0; j < trp_scalar_op_arity(instruction.op); j++)
            instruction.args[j] = renamed[instruction.args[j]];
        renamed[i] = trp_add_instruction(region, &scaled, instruction);
        if (instruction.op != TRP_OP_RESULT)
            continue;
        const int32_t factor = trp_add_instruction(region, &scaled, scale);
        renamed[i] = trp_add_instruction(
            region, &scaled, (trp_instruction){TRP_OP_MUL, TRP_F32, {renamed[i], factor}});
    }
    node->code = scaled.code;
}

static void read_originals(trp_region *region, trp_node *const stages[3])
{
    original keys, values;
    bool takes_keys = find_original(region, &stages[0]->uses.items[1], &keys) &&
                      stages[0]->code.count + 2 <= TRP_MAX_INSTRUCTIONS;
    bool takes_values = find_original(region, &stages[2]->uses.items[1], &values) && !values.scale;
    bool splits = takes_keys && takes_values && keys.axis >= 0 && keys.axis == values.axis &&
                  trp_sym_same(keys.group, values.group) && stages[0]->rank < TRP_MAX_RANK;
    for (int i = 0; splits && i < 3; i++)
        splits = !trp_counts_along(stages[i], keys.axis);
    if (takes_keys && (splits || keys.axis < 0)) {
        stages[0]->uses.items[1] = keys.use;
        if (keys.scale)
            scale_result(region, stages[0], *keys.scale);
    }
    if (takes_values && (splits || values.axis < 0))
        stages[2]->uses.items[1] = values.use;
    for (int i = 0; splits && i < 3; i++)
        split_heads(region, stages[i], keys.axis, keys.group);
}

void trp_share_heads(trp_graph *graph, trp_block *block)
{
    TRP_EACH (node, block->nodes) {
        if (!trp_is_launch_of(*node, TRP_PRIM_MATMUL))
            continue;
        trp_node *softmax = next_of(*node, TRP_PRIM_AREA);
        trp_node *mixture =
            softmax && softmax->row_rank == 1 ? next_of(softmax, TRP_PRIM_MATMUL) : NULL;
        if (mixture && (*node)->own_uses == 2 && mixture->own_uses == 2)
            read_originals(graph->region, (trp_node *[]){*node, softmax, mixture});
    }
}
