/* Deciding which launches merge.
 *
 * One sweep visits each area and has it take in its producers, the latest first. The merged launch
 * stands where one of the two stood, and only if nothing between them depends on the order. That
 * rules out cycles with no reachability table, and keeps the sweep linear. */
#include "compile/merge.h"
#include "compile/passes.h"

/* A tensor with more users than this stays in memory, so that no list is searched at length. */
#define MAX_USERS 64
#define MAX_RECOMPUTED_OPS 4

typedef struct fusion {
    trp_region *region;
    trp_block *block;
    trp_draft *draft;
} fusion;

static trp_node *group_of(trp_node *node)
{
    trp_node *group = node;
    while (group->merged_into)
        group = group->merged_into;
    if (group != node)
        node->merged_into = group;
    return group;
}

/* The launch of this block that alone writes the storage, if it has an area; else NULL. */
static trp_node *sole_producer(const trp_block *block, const trp_storage *storage)
{
    if (storage->block != block || storage->writers.count != 1)
        return NULL;
    trp_node *producer = group_of(storage->writers.items[0]);
    return producer->code.count > 0 ? producer : NULL;
}

static const trp_use *store_to(const trp_node *node, const trp_storage *storage)
{
    TRP_EACH (use, node->uses)
        if (trp_use_writes(use) && use->storage == storage)
            return use;
    return NULL;
}

static bool is_read_elsewhere(const trp_storage *storage, const trp_node *producer,
                              const trp_node *consumer)
{
    if (storage->readers.count > MAX_USERS || trp_is_written_for_caller(storage))
        return true;
    TRP_EACH (reader, storage->readers)
        if (group_of(*reader) != producer && group_of(*reader) != consumer)
            return true;
    return false;
}

static bool can_sink(const trp_node *producer, const trp_node *consumer)
{
    TRP_EACH (use, producer->uses) {
        if (!trp_use_writes(use))
            continue;
        if (use->storage->readers.count > MAX_USERS)
            return false;
        TRP_EACH (each, use->storage->readers) {
            const trp_node *reader = group_of(*each);
            if (reader != producer && reader->position < consumer->position)
                return false;
        }
    }
    return true;
}

/* Whether `node` could run right after `earlier`. */
static bool can_hoist(const trp_block *block, const trp_node *node, const trp_node *earlier)
{
    TRP_EACH (use, node->uses) {
        if (trp_use_writes(use) || use->storage->block != block)
            continue;
        if (use->storage->writers.count > MAX_USERS)
            return false;
        TRP_EACH (each, use->storage->writers) {
            const trp_node *writer = group_of(*each);
            if (writer != node && writer->position > earlier->position)
                return false;
        }
    }
    return node->epoch == earlier->epoch;
}

static void add_origins(trp_region *region, trp_node *to, const trp_node *from)
{
    TRP_EACH (origin, from->origins)
        if (to->origins.count == 0 || to->origins.items[to->origins.count - 1] != *origin)
            TRP_PUSH(region, to->origins, *origin);
}

/* An epilogue that took the start of a normalisation would store both it and its input. */
static bool belongs_with_reduction(const trp_node *consumer, const trp_storage *input)
{
    if (input->readers.count < 2)
        return false;
    TRP_EACH (use, consumer->uses)
        if (trp_use_writes(use) &&
            (use->storage->readers.count != 1 || use->storage->readers.items[0]->row_rank == 0))
            return false;
    return true;
}

static bool is_cheap(trp_scalar_op op)
{
    static const bool cheap[TRP_OP_COUNT] = {
        [TRP_OP_LOAD] = true,        [TRP_OP_CONSTANT] = true, [TRP_OP_INDEX] = true,
        [TRP_OP_RESULT] = true,      [TRP_OP_STORE] = true,    [TRP_OP_CAST] = true,
        [TRP_OP_NEG] = true,         [TRP_OP_ABS] = true,      [TRP_OP_NOT] = true,
        [TRP_OP_FLOOR] = true,       [TRP_OP_CEIL] = true,     [TRP_OP_ROUND] = true,
        [TRP_OP_ADD] = true,         [TRP_OP_SUB] = true,      [TRP_OP_MUL] = true,
        [TRP_OP_MAX] = true,         [TRP_OP_MIN] = true,      [TRP_OP_AND] = true,
        [TRP_OP_OR] = true,          [TRP_OP_XOR] = true,      [TRP_OP_SHIFT_LEFT] = true,
        [TRP_OP_SHIFT_RIGHT] = true, [TRP_OP_SELECT] = true,
    };
    return cheap[op] || trp_scalar_op_compares(op);
}

static bool only_areas_read(const trp_storage *storage)
{
    TRP_EACH (reader, storage->readers)
        if ((*reader)->kind != TRP_NODE_LAUNCH || group_of(*reader)->primitive != TRP_PRIM_AREA)
            return false;
    return true;
}

/* An epilogue that dequantised would store four times the bytes, for areas that can do it. */
static bool only_dequantizes(const trp_node *consumer, const trp_storage *input)
{
    TRP_EACH (use, consumer->uses) {
        const trp_storage *storage = use->storage;
        if (trp_use_writes(use) ? storage->dtype != TRP_F32 || !only_areas_read(storage) ||
                                      trp_is_written_for_caller(storage)
                                : storage != input && !trp_sym_is(storage->count, 1))
            return false;
    }
    TRP_EACH (instruction, consumer->code)
        if (!is_cheap(instruction->op))
            return false;
    return input->dtype == TRP_U8 || input->dtype == TRP_I8;
}

static trp_node *try_merge(const fusion *pass, trp_node *producer, trp_node *consumer,
                           const trp_use *load)
{
    if (trp_is_product(producer) &&
        (trp_is_product(consumer) || belongs_with_reduction(consumer, load->storage) ||
         only_dequantizes(consumer, load->storage)))
        return NULL;
    bool sinks = can_sink(producer, consumer);
    trp_alignment *alignment = &pass->draft->alignment;
    if ((!sinks && !can_hoist(pass->block, consumer, producer)) ||
        !trp_align(producer, store_to(producer, load->storage), consumer, load, alignment) ||
        alignment->repeats || !trp_draft_merge(pass->draft, producer, consumer, is_read_elsewhere))
        return NULL;

    /* A launch is named after its first origin, which for a matmul or conv is that node. */
    trp_node *group = trp_is_product(consumer) ? consumer : producer;
    trp_node *absorbed = group == consumer ? producer : consumer;
    const trp_node *stays = sinks ? consumer : producer;
    trp_node **nodes = pass->block->nodes.items;
    nodes[producer->position] = nodes[consumer->position] = NULL;
    group->epoch = stays->epoch;
    group->position = stays->position;
    nodes[group->position] = group;
    absorbed->merged_into = group;
    add_origins(pass->region, group, absorbed);
    trp_adopt_draft(pass->region, group, pass->draft);
    return group;
}

/* Whether computing the producer again in each reader costs less than a launch and a pass. */
static bool is_worth_recomputing(const trp_node *producer, const trp_storage *result, bool repeats)
{
    size_t ops = 0, loads = 0;
    bool cheap = true;
    TRP_EACH (instruction, producer->code) {
        ops += instruction->op > TRP_OP_STORE;
        cheap &= is_cheap(instruction->op);
    }
    TRP_EACH (use, producer->uses) {
        if (trp_use_writes(use) && use->storage != result)
            return false;
        loads += !trp_use_writes(use) && !trp_sym_is(use->storage->count, 1);
    }
    if (trp_sym_is(result->count, 1))
        return ops <= 2 * (size_t)MAX_RECOMPUTED_OPS;
    return cheap && ops <= MAX_RECOMPUTED_OPS && loads <= !repeats &&
           result->readers.count <= MAX_RECOMPUTED_OPS && only_areas_read(result);
}

static bool never(const trp_storage *storage, const trp_node *producer, const trp_node *consumer)
{
    (void)storage, (void)producer, (void)consumer;
    return false;
}

/* Copies the producer into the consumer. It stays for its other readers, or is pruned later. */
static bool try_recompute(const fusion *pass, const trp_node *producer, trp_node *consumer,
                          const trp_use *load)
{
    trp_alignment *alignment = &pass->draft->alignment;
    if (producer->primitive != TRP_PRIM_AREA || producer->row_rank > 0 ||
        !trp_align(producer, store_to(producer, load->storage), consumer, load, alignment) ||
        !is_worth_recomputing(producer, load->storage, alignment->repeats) ||
        !trp_draft_merge(pass->draft, producer, consumer, never))
        return false;
    TRP_EACH (use, producer->uses)
        if (!trp_use_writes(use))
            TRP_PUSH(pass->region, use->storage->readers, consumer);
    add_origins(pass->region, consumer, producer);
    trp_adopt_draft(pass->region, consumer, pass->draft);
    return true;
}

/* Returns the grown launch, or NULL if it can take in no producer. */
static trp_node *grow(const fusion *pass, trp_node *consumer)
{
    const trp_use *loads[TRP_MAX_OPERANDS];
    trp_node *producers[TRP_MAX_OPERANDS];
    size_t count = 0;
    for (size_t i = consumer->own_uses; i < consumer->uses.count; i++) {
        const trp_use *load = &consumer->uses.items[i];
        trp_node *producer =
            trp_use_writes(load) ? NULL : sole_producer(pass->block, load->storage);
        if (!producer)
            continue;
        size_t at = count++;
        for (; at > 0 && producers[at - 1]->position < producer->position; at--) {
            producers[at] = producers[at - 1];
            loads[at] = loads[at - 1];
        }
        producers[at] = producer;
        loads[at] = load;
    }
    for (size_t i = 0; i < count; i++) {
        trp_node *group = try_merge(pass, producers[i], consumer, loads[i]);
        if (group)
            return group;
    }
    for (size_t i = 0; i < count; i++)
        if (try_recompute(pass, producers[i], consumer, loads[i]))
            return consumer;
    return NULL;
}

static void close_gaps(trp_block *block)
{
    size_t count = 0;
    TRP_EACH (node, block->nodes)
        if (*node)
            block->nodes.items[count++] = *node;
    block->nodes.count = count;
}

void trp_fuse(trp_graph *graph, trp_block *block)
{
    trp_draft draft;
    const fusion pass = {graph->region, block, &draft};
    TRP_EACH (node, block->nodes)
        for (trp_node *group = *node; group && group->code.count > 0;)
            group = grow(&pass, group);
    close_gaps(block);
}

static bool always(const trp_storage *storage, const trp_node *producer, const trp_node *consumer)
{
    (void)storage, (void)producer, (void)consumer;
    return true;
}

/* Whether both are areas over one space, which write one storage and read one view. */
static bool are_twins(const trp_node *a, const trp_node *b)
{
    bool alike = a->code.count > 0 && b->code.count > 0 && a->primitive == TRP_PRIM_AREA &&
                 b->primitive == TRP_PRIM_AREA && a->rank == b->rank && a->epoch == b->epoch &&
                 a->row_rank == 0 && b->row_rank == 0;
    for (int axis = 0; alike && axis < a->rank; axis++)
        alike = trp_sym_same(a->dims[axis], b->dims[axis]);
    if (!alike)
        return false;
    bool write = false, read = false;
    TRP_EACH (mine, a->uses) {
        TRP_EACH (theirs, b->uses) {
            if (mine->storage != theirs->storage)
                continue;
            if (trp_use_writes(mine) != trp_use_writes(theirs))
                return false;
            write |= trp_use_writes(mine);
            read |= !trp_use_writes(mine) && trp_same_view(mine, theirs);
        }
    }
    return write && read;
}

void trp_join_pieces(trp_graph *graph, trp_block *block)
{
    trp_draft draft;
    trp_node *last = NULL;
    TRP_EACH (node, block->nodes) {
        if (last && are_twins(last, *node)) {
            trp_align_alike(last, &draft.alignment);
            if (trp_draft_merge(&draft, last, *node, always)) {
                add_origins(graph->region, last, *node);
                trp_adopt_draft(graph->region, last, &draft);
                *node = NULL;
                continue;
            }
        }
        last = *node;
    }
    close_gaps(block);
}

/* The earlier matmul that reads the same first operand, if `node` could run right after it. */
static trp_node *leading_sibling(const trp_block *block, const trp_node *node)
{
    const trp_use *a = &node->uses.items[0];
    if (node->primitive != TRP_PRIM_MATMUL || a->storage->block != block ||
        a->storage->readers.count > MAX_USERS)
        return NULL;
    TRP_EACH (reader, a->storage->readers) {
        trp_node *first = *reader;
        if (first->position < node->position && first->primitive == TRP_PRIM_MATMUL &&
            first->uses.items[0].storage == a->storage && trp_same_view(first->uses.items, a))
            return can_hoist(block, node, first) ? first : NULL;
    }
    return NULL;
}

void trp_group_matmuls(trp_graph *graph, trp_block *block)
{
    trp_node_list *followers = TRP_NEW_ARRAY(graph->region, trp_node_list, block->nodes.count);
    TRP_EACH (each, block->nodes) {
        trp_node *first = (*each)->kind == TRP_NODE_LAUNCH ? leading_sibling(block, *each) : NULL;
        TRP_PUSH(graph->region, followers[(first ? first : *each)->position], *each);
    }
    size_t count = 0;
    for (size_t i = 0; i < block->nodes.count; i++)
        TRP_EACH (node, followers[i])
            block->nodes.items[count++] = *node;
}
