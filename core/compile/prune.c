/* Dead code, and who uses what. */
#include "compile/passes.h"

void trp_each_block(trp_graph *graph, trp_block *block, trp_block_pass *pass)
{
    TRP_EACH (node, block->nodes)
        TRP_EACH (inner, (*node)->blocks)
            trp_each_block(graph, *inner, pass);
    graph->block = block;
    pass(graph, block);
}

bool trp_same_view(const trp_use *a, const trp_use *b)
{
    bool same = a->rank == b->rank && trp_sym_same(a->offset, b->offset);
    for (int axis = 0; same && axis < a->rank; axis++)
        same = trp_sym_same(a->dims[axis], b->dims[axis]) &&
               (trp_sym_is(a->dims[axis], 1) || trp_sym_same(a->strides[axis], b->strides[axis]));
    return same;
}

const trp_use *trp_only_store(const trp_node *node)
{
    const trp_use *store = NULL;
    TRP_EACH (use, node->uses) {
        if (trp_use_writes(use) && store)
            return NULL;
        store = trp_use_writes(use) ? use : store;
    }
    return store;
}

bool trp_counts_along(const trp_node *node, int axis)
{
    TRP_EACH (instruction, node->code)
        if (instruction->op == TRP_OP_INDEX && (axis == TRP_ANY_AXIS || instruction->index == axis))
            return true;
    return false;
}

static bool any_late(const trp_sym *items, int count)
{
    for (int i = 0; i < count; i++)
        if (items[i].node && trp_sym_is_late(trp_sym_simplify(items[i])))
            return true;
    return false;
}

bool trp_has_late_sizes(const trp_node *node)
{
    TRP_EACH (use, node->uses)
        if (any_late(use->dims, use->rank) || any_late(use->strides, use->rank))
            return true;
    return node->window && any_late(node->window->pads, node->window->fixed.rank);
}

static bool names_operand(const trp_instruction *instruction)
{
    return instruction->op == TRP_OP_LOAD || instruction->op == TRP_OP_STORE;
}

void trp_prune_area(trp_node *node)
{
    if (node->code.count == 0)
        return;
    trp_instruction *code = node->code.items;
    int32_t renamed[node->code.count], operands[node->uses.count + 1];
    for (size_t i = 0; i < node->code.count; i++)
        renamed[i] = code[i].op == TRP_OP_STORE && node->uses.items[code[i].index].storage;
    for (size_t i = 0; i < node->uses.count; i++)
        operands[i] = i < node->own_uses;
    bool reduces = false;
    for (size_t i = node->code.count; i-- > 0;) {
        for (int j = 0; renamed[i] && j < trp_scalar_op_arity(code[i].op); j++)
            renamed[code[i].args[j]] = true;
        if (renamed[i] && names_operand(&code[i]))
            operands[code[i].index] = true;
        reduces |= renamed[i] && trp_scalar_op_reduces(code[i].op);
    }

    size_t count = 0;
    for (size_t i = 0; i < node->uses.count; i++) {
        if (operands[i]) {
            reduces |= (node->uses.items[i].flags & TRP_OPERAND_PER_ROW) != 0;
            node->uses.items[count] = node->uses.items[i];
            operands[i] = (int32_t)count++;
        }
    }
    node->uses.count = count;
    if (!reduces)
        node->row_rank = 0;

    count = 0;
    for (size_t i = 0; i < node->code.count; i++) {
        if (!renamed[i])
            continue;
        for (int j = 0; j < trp_scalar_op_arity(code[i].op); j++)
            code[i].args[j] = renamed[code[i].args[j]];
        if (names_operand(&code[i]))
            code[i].index = operands[code[i].index];
        code[count] = code[i];
        renamed[i] = (int32_t)count++;
    }
    node->code.count = count;
}

/* ---- Liveness, from the outputs backwards ---- */

static void need_variable(void *context, const trp_variable *variable)
{
    (void)context;
    ((trp_binder *)variable->origin)->needed = true;
}

static void need_syms(const trp_sym *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (items[i].node && trp_sym_is_late(items[i]))
            trp_sym_each_variable(items[i], need_variable, NULL);
}

static void need_inputs(const trp_node *node)
{
    TRP_EACH (use, node->uses) {
        trp_storage *storage = use->storage;
        storage->needed = true;
        need_syms(use->dims, (size_t)use->rank);
        need_syms(use->strides, (size_t)use->rank);
        need_syms(&use->offset, 1);
        need_syms(&storage->count, 1);
        if (storage->kind == TRP_STORAGE_SYMBOLS)
            need_syms(storage->elements, (size_t)storage->count.value);
    }
    need_syms(node->sources.items, node->sources.count);
    if (node->window)
        need_syms(node->window->pads, (size_t)node->window->fixed.rank);
    if (node->condition) {
        need_syms(&node->condition->holds, 1);
        for (size_t i = 0; i < node->condition->detail_count; i++) {
            trp_detail detail = node->condition->details[i];
            need_syms(detail.items, detail.count < 0 ? 1 : (size_t)detail.count);
        }
    }
}

/* Whether something after the node uses what it, or a node within it, gives. */
static bool has_effect(const trp_node *node)
{
    if (node->kind == TRP_NODE_DELIVER) {
        const trp_storage *carried = node->uses.items[0].storage->destination->carried;
        return !carried || carried->needed;
    }
    TRP_EACH (target, node->targets)
        if ((*target)->needed)
            return true;
    TRP_EACH (carried, node->carried)
        if ((*carried)->needed)
            return true;
    TRP_EACH (block, node->blocks)
        TRP_EACH (inner, (*block)->nodes)
            if (has_effect(*inner))
                return true;
    TRP_EACH (use, node->uses)
        if (trp_use_writes(use) && use->storage->needed)
            return true;
    return false;
}

/* A trip depends on the one before, so all that a live loop carries is kept. */
static void need_loop_state(const trp_node *loop)
{
    const trp_node_list *body = &loop->blocks.items[0]->nodes;
    TRP_EACH (carried, loop->carried)
        (*carried)->needed = true;
    TRP_EACH (target, loop->targets)
        (*target)->needed = true;
    if (body->count > 0)
        TRP_EACH (target, body->items[body->count - 1]->targets)
            (*target)->needed = true;
}

static void sweep(trp_block *block)
{
    size_t kept = block->nodes.count;
    for (size_t i = block->nodes.count; i-- > 0;) {
        trp_node *node = block->nodes.items[i];
        if (node->kind != TRP_NODE_CHECK && !has_effect(node))
            continue;
        if (node->code.count > 0) {
            TRP_EACH (use, node->uses)
                if (trp_use_writes(use) && !use->storage->needed)
                    use->storage = NULL;
            trp_prune_area(node);
        }
        if (node->kind == TRP_NODE_LOOP)
            need_loop_state(node);
        TRP_EACH (inner, node->blocks)
            sweep(*inner);
        need_inputs(node);
        block->nodes.items[--kept] = node;
    }
    if (kept > 0) {
        block->nodes.items += kept;
        block->nodes.count -= kept;
        block->nodes.capacity -= kept;
    }
}

/* ---- Writers and readers ---- */

static void list_once(trp_region *region, trp_node_list *list, trp_node *node)
{
    if (list->count == 0 || list->items[list->count - 1] != node)
        TRP_PUSH(region, *list, node);
}

static void list_users(trp_graph *graph, trp_block *block)
{
    size_t position = 0, epoch = 0;
    TRP_EACH (each, block->nodes) {
        trp_node *node = *each;
        epoch += node->kind != TRP_NODE_LAUNCH;
        node->position = position++;
        node->epoch = epoch;
        TRP_EACH (inner, node->blocks)
            list_users(graph, *inner);
        TRP_EACH (use, node->uses) {
            trp_storage *storage = use->storage;
            storage->aliased |= node->kind == TRP_NODE_FORWARD && !trp_use_writes(use);
            trp_node *user = node;
            for (trp_block *at = block; at->depth > storage->block->depth; at = at->parent)
                user = at->owner;
            if (trp_use_writes(use))
                list_once(graph->region, &storage->writers, user);
            /* A scatter updates what was there. */
            if (!trp_use_writes(use) || node->primitive == TRP_PRIM_SCATTER)
                list_once(graph->region, &storage->readers, user);
        }
    }
}

void trp_prune(trp_graph *graph)
{
    TRP_EACH (each, graph->storages) {
        trp_storage *storage = *each;
        storage->needed = trp_is_written_for_caller(storage);
        storage->aliased = false;
        storage->writers.count = storage->readers.count = 0;
    }
    sweep(graph->root);
    list_users(graph, graph->root);
}
