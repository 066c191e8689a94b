#include "trees/trees.h"

#include "tuning.h"

#include <math.h>
#include <string.h>

/* The nodes are packed first, and tell how large the rest is. */
enum {
    NODES_FORM = 0x74726565,
    INDEX_FORM
};

/* Stands in a tree's first record. */
typedef struct tree_head {
    int32_t extent; /* The number of nodes or, if there are none, the only leaf. */
    int32_t sweep_length;
    int32_t first_target, target_count;
} tree_head;

typedef union packed_record {
    trp_packed_node node;
    tree_head head;
} packed_record;

/* Followed by the records, then the columns. */
typedef struct packed_nodes {
    _Alignas(TRP_CACHE_LINE) trp_tree_counts counts;
} packed_nodes;

typedef struct packing {
    int64_t record_count;
    int lanes;
    int32_t *column_numbers; /* For each feature and side for NaN: 1 + its column, or 0. */
    const packed_nodes *packed;
} packing;

static trp_tree_record read_record(const void *records, int64_t position)
{
    trp_tree_record record;
    memcpy(&record, (const char *)records + position * (int64_t)sizeof record, sizeof record);
    return record;
}

static int32_t threshold_key(float threshold)
{
    int32_t bits;
    memcpy(&bits, &threshold, sizeof bits);
    return isnan(threshold) ? INT32_MIN : TRP_KEY_OF(bits);
}

static int32_t column_of(const packing *job, const trp_tree_node *node, packed_nodes *packed)
{
    trp_tree_column *columns =
        (trp_tree_column *)((packed_record *)(packed + 1) + job->record_count);
    int32_t *number = &job->column_numbers[2 * node->feature + node->missing];
    if (!*number) {
        columns[packed->counts.columns] =
            (trp_tree_column){node->feature, node->missing ? INT32_MAX : INT32_MIN};
        *number = (int32_t)++packed->counts.columns;
    }
    return *number - 1;
}

static void fill_nodes(void *context, const void *elements, void *memory)
{
    const packing *job = context;
    packed_nodes *packed = memory;
    packed_record *records = (packed_record *)(packed + 1);
    packed->counts = (trp_tree_counts){0};
    for (int64_t at = 0; at < job->record_count; packed->counts.trees++) {
        const trp_tree tree = read_record(elements, at).tree;
        const double depth = log2(tree.node_count + 1);
        /* A sweep needs a true tree, in which one path leads to each node and leaf. */
        const bool is_swept = tree.leaf_count == tree.node_count + 1 &&
                              tree.node_count <= TRP_TREE_LONGEST_SWEEP &&
                              tree.node_count < depth * TRP_TREE_STEP_CYCLES * job->lanes / 2;
        records[at++].head =
            (tree_head){tree.node_count ? tree.node_count : ~tree.first_value,
                        is_swept ? tree.node_count : 0, tree.first_target, tree.target_count};
        packed->counts.sweep_nodes += is_swept ? tree.node_count : 0;
        packed->counts.steps += depth + tree.target_count;
        for (const int64_t root = at; at < root + tree.node_count; at++) {
            const trp_tree_node node = read_record(elements, at).node;
            records[at].node =
                (trp_packed_node){column_of(job, &node, packed), threshold_key(node.threshold)};
            for (int side = 0; side < 2; side++)
                records[at].node.next[side] =
                    node.next[side] >= 0
                        ? (int32_t)root + node.next[side]
                        : ~(tree.first_value + ~node.next[side] * tree.target_count);
        }
    }
}

/* From the last node back, so that each finds its children done. */
static void fill_sweep(const packed_record *records, const trp_packed_tree *tree,
                       trp_sweep_node *sweep)
{
    for (int32_t i = tree->sweep_length; i-- > 0;) {
        const trp_packed_node *node = &records[tree->root + i].node;
        int32_t lowest[2];
        for (int side = 0; side < 2; side++)
            lowest[side] =
                node->next[side] < 0 ? node->next[side] : sweep[node->next[side] - tree->root].from;
        sweep[i] = (trp_sweep_node){node->column, node->key, lowest[0], lowest[1]};
    }
}

/* The sweep's nodes, then the trees. */
static void fill_index(void *context, const void *elements, void *memory)
{
    (void)elements;
    const packed_nodes *packed = ((const packing *)context)->packed;
    const packed_record *records = (const packed_record *)(packed + 1);
    trp_sweep_node *sweep = memory;
    trp_packed_tree *trees = (trp_packed_tree *)(sweep + packed->counts.sweep_nodes);
    for (int32_t i = 0, at = 0, swept = 0; i < packed->counts.trees; i++) {
        const tree_head head = records[at++].head;
        trees[i] = (trp_packed_tree){head.extent > 0 ? at : head.extent, head.first_target,
                                     head.target_count, swept, head.sweep_length};
        fill_sweep(records, &trees[i], sweep + swept);
        at += TRP_MAX(head.extent, 0);
        swept += head.sweep_length;
    }
}

trp_status trp_pack_forest(const trp_cpu_device *device, const trp_launch *launch, int lanes,
                           trp_packed_forest *out, trp_error *error)
{
    const trp_operand *records = &launch->operands[TRP_TREES_RECORDS];
    const int64_t count = records->dims[0], sides = 2 * launch->operands[TRP_TREES_X].dims[1];
    packing job = {count, lanes, trp_cpu_alloc(device, (size_t)sides * sizeof(int32_t))};
    if (!job.column_numbers)
        return trp_cpu_fail_nomem(error);
    const size_t size = sizeof(packed_nodes) + (size_t)count * sizeof(packed_record) +
                        (size_t)TRP_MIN(count, sides) * sizeof(trp_tree_column);
    const void *nodes, *index;
    trp_status status =
        device->host->pack(records, NODES_FORM, size, fill_nodes, &job, &nodes, error);
    trp_cpu_free(device, job.column_numbers);
    if (status != TRP_OK)
        return status;

    job.packed = nodes;
    const trp_tree_counts counts = job.packed->counts;
    status = device->host->pack(records, INDEX_FORM,
                                (size_t)counts.sweep_nodes * sizeof(trp_sweep_node) +
                                    (size_t)counts.trees * sizeof(trp_packed_tree),
                                fill_index, &job, &index, error);
    if (status != TRP_OK)
        return status;
    const trp_packed_node *first = (const trp_packed_node *)(job.packed + 1);
    const trp_sweep_node *sweep = index;
    *out = (trp_packed_forest){counts, first, (const trp_packed_tree *)(sweep + counts.sweep_nodes),
                               sweep, (const trp_tree_column *)(first + count)};
    return TRP_OK;
}
