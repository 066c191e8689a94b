/* Which kernels multiply by weights, and whether several runs' rows could go through one launch. */
#include "compile/schedule.h"

/* The binding of a joined launch lies on the stack. */
#define MOST_JOINED_BINDING ((size_t)16 << 10)

static bool multiplies_by_weights(const trp_node *node)
{
    return trp_is_launch_of(node, TRP_PRIM_MATMUL) &&
           node->uses.items[1].storage->kind == TRP_STORAGE_CONSTANT;
}

/* Whether each of its rows is a run of adjacent elements, and the next could follow it. */
static bool has_separate_rows(const trp_operand *operand, int axis)
{
    int64_t length = operand->dims[operand->rank - 1], stride = operand->strides[axis];
    return length > 0 && operand->strides[operand->rank - 1] == 1 &&
           (stride == TRP_UNKNOWN || (stride >= length && stride / 4 <= length));
}

static bool can_join_along(const trp_launch *launch, int axis)
{
    for (int32_t i = 0; i < launch->operand_count; i++) {
        const trp_operand *operand = &launch->operands[i];
        bool is_constant = operand->flags & TRP_OPERAND_CONSTANT;
        if (operand->rank != launch->area.rank || (i < 2 && is_constant != (i == 1)))
            return false;
        if (i == 1 && axis == operand->rank - 2)
            continue;
        if (operand->dims[axis] != TRP_UNKNOWN ||
            (is_constant ? operand->strides[axis] != 0 : !has_separate_rows(operand, axis)))
            return false;
    }
    return true;
}

/* Merged launches may pass a tensor between them, which must then be one copy. */
static bool views_agree(trp_node *const *nodes, int32_t count, const trp_use *use)
{
    for (int32_t i = 0; i < count; i++) {
        TRP_EACH (other, nodes[i]->uses)
            if (other->storage == use->storage && !trp_same_view(other, use))
                return false;
        for (int axis = 0; axis + 1 < use->rank; axis++)
            if (trp_use_writes(use) && (nodes[i]->rank != use->rank ||
                                        !trp_sym_same(nodes[i]->dims[axis], use->dims[axis])))
                return false;
    }
    return true;
}

static int find_joined_axis(const trp_kernel *kernel, trp_node *const *nodes)
{
    const trp_area *area = &kernel->launches->launch.area;
    int axis = area->rank - 2;
    while (axis >= 0 && area->dims[axis] != TRP_UNKNOWN)
        axis--;
    if (axis < 0 || area->rank > TRP_MOST_JOINED_RANK || kernel->resizes ||
        kernel->binding_size > MOST_JOINED_BINDING)
        return TRP_NO_AXIS;
    for (int32_t i = 0; i < kernel->launch_count; i++) {
        if (!multiplies_by_weights(nodes[i]) || nodes[i]->rank != area->rank ||
            trp_counts_along(nodes[i], TRP_ANY_AXIS) ||
            !can_join_along(&kernel->launches[i].launch, axis))
            return TRP_NO_AXIS;
        TRP_EACH (use, nodes[i]->uses)
            if (!views_agree(nodes, kernel->launch_count, use))
                return TRP_NO_AXIS;
    }
    return axis;
}

void trp_note_weight_use(trp_scheduler *scheduler, const trp_step *step, trp_kernel *kernel,
                         trp_node *const *nodes)
{
    kernel->joined_axis = TRP_NO_AXIS;
    kernel->reads_weights = scheduler->plan->pairing && multiplies_by_weights(nodes[0]);
    if (!kernel->reads_weights)
        return;
    if (step->symbols.count == 0)
        kernel->joined_axis = find_joined_axis(kernel, nodes);
    scheduler->weight_rows = trp_sym_max(
        scheduler->weight_rows, trp_sym_product(nodes[0]->dims, (size_t)nodes[0]->rank - 1));
}

double trp_count_multiplied_weights(const trp_block *block)
{
    double count = 0;
    TRP_EACH (node, block->nodes) {
        TRP_EACH (inner, (*node)->blocks)
            count += trp_count_multiplied_weights(*inner);
        if (multiplies_by_weights(*node)) {
            const trp_use *b = &(*node)->uses.items[1];
            count += (double)trp_sym_estimate(b->dims[b->rank - 2], 0) *
                     (double)trp_sym_estimate(b->dims[b->rank - 1], 0);
        }
    }
    return count;
}
