/* Parallel branches. A large launch is split among the workers by its plugin, so only runs of
 * small launches gain from actors of their own. */
#include "compile/passes.h"

#define MAX_WINDOW 256
#define MAX_PATHS 8
#define TYPICAL_SIZE 64
/* Rough costs in nanoseconds. */
#define LAUNCH_COST 50.0
#define ELEMENT_COST 0.02
#define MULTIPLY_COST 0.02
#define SPLIT_BY_ITS_PLUGIN 10e3
#define WORTH_A_WORKER 30e3

static double points(const trp_use *use)
{
    double count = 1;
    for (int axis = 0; axis < use->rank; axis++)
        count *= (double)trp_sym_estimate(use->dims[axis], TYPICAL_SIZE);
    return count;
}

static double cost_of(const trp_node *node)
{
    const trp_use *uses = node->uses.items;
    double results = points(&uses[node->uses.count - 1]);
    double depth = 0;
    if (node->primitive == TRP_PRIM_MATMUL)
        depth = (double)trp_sym_estimate(uses[0].dims[node->rank - 1], TYPICAL_SIZE);
    else if (node->primitive == TRP_PRIM_CONV)
        depth =
            points(&uses[1]) / TRP_MAX(1.0, (double)trp_sym_estimate(node->dims[1], TYPICAL_SIZE));
    double passes = node->code.count ? (double)node->code.count : 16;
    return LAUNCH_COST + results * (passes * ELEMENT_COST + depth * MULTIPLY_COST);
}

typedef struct window {
    size_t first, end;     /* Positions in the block. */
    int paths[MAX_WINDOW]; /* Counted back from `end`. */
    double costs[MAX_PATHS];
    int path_count;
} window;

enum {
    NO_PATH = -1,
    SEVERAL_PATHS = -2
};

static int path_of_readers(const window *span, const trp_node *node)
{
    int path = NO_PATH;
    TRP_EACH (use, node->uses) {
        if (!trp_use_writes(use))
            continue;
        if (use->storage->readers.count > MAX_WINDOW)
            return SEVERAL_PATHS;
        TRP_EACH (reader, use->storage->readers) {
            size_t position = (*reader)->position;
            if (position <= node->position || position >= span->end)
                continue;
            int theirs = span->paths[span->end - 1 - position];
            if (path != NO_PATH && path != theirs)
                return SEVERAL_PATHS;
            path = theirs;
        }
    }
    return path;
}

/* Such a storage gets its block at the first write, which two paths would race to make. */
static bool fills_shared_block(const trp_node *node)
{
    TRP_EACH (use, node->uses)
        if (trp_use_writes(use) && use->storage->writers.count > 1 &&
            (use->storage->destination || trp_is_placed_late(use->storage)))
            return true;
    return false;
}

/* Extends the window backwards, to the launch where its paths part. Returns how many are heavy. */
static int trace_back(const trp_block *block, window *span)
{
    for (span->first = span->end; span->first > 0 && span->end - span->first < MAX_WINDOW;) {
        const trp_node *node = block->nodes.items[span->first - 1];
        if (node->kind != TRP_NODE_LAUNCH || trp_has_late_sizes(node) || fills_shared_block(node))
            break;
        int path = path_of_readers(span, node);
        double cost = cost_of(node);
        if (path == SEVERAL_PATHS || cost > SPLIT_BY_ITS_PLUGIN)
            break;
        if (path == NO_PATH && span->path_count == MAX_PATHS)
            break;
        if (path == NO_PATH)
            span->costs[path = span->path_count++] = 0;
        span->costs[path] += cost;
        span->paths[span->end - span->first--] = path;
    }
    int heavy = 0;
    for (int path = 0; path < span->path_count; path++)
        heavy += span->costs[path] >= WORTH_A_WORKER;
    return heavy;
}

static trp_node *make_fork(trp_graph *graph, trp_node *const *nodes, const window *span)
{
    trp_node *fork = trp_new_node(graph, TRP_NODE_FORK);
    trp_block *blocks[MAX_PATHS];
    for (int path = 0; path < span->path_count; path++)
        blocks[path] = span->costs[path] >= WORTH_A_WORKER ? trp_new_block(graph, fork) : NULL;
    for (size_t position = span->first; position < span->end; position++) {
        trp_block *path = blocks[span->paths[span->end - 1 - position]];
        TRP_PUSH(graph->region, (path ? path : fork->blocks.items[0])->nodes, nodes[position]);
    }
    return fork;
}

/* Whether independent work may end just before this node. */
static bool may_join(const trp_node *node)
{
    size_t producers = 0;
    TRP_EACH (use, node->uses)
        producers += trp_use_writes(use) ? 0 : use->storage->writers.count;
    return node->kind != TRP_NODE_LAUNCH || producers > 1;
}

void trp_find_parallel_paths(trp_graph *graph, trp_block *block)
{
    trp_node_list nodes = {0};
    /* From the end, so that the widest join wins. */
    for (size_t end = block->nodes.count; end > 0;) {
        window span;
        span.end = end;
        span.path_count = 0;
        bool joins = end == block->nodes.count || may_join(block->nodes.items[end]);
        bool forks = joins && trace_back(block, &span) >= 2;
        TRP_PUSH(graph->region, nodes,
                 forks ? make_fork(graph, block->nodes.items, &span) : block->nodes.items[end - 1]);
        end = forks ? span.first : end - 1;
    }
    for (size_t i = 0; i < nodes.count; i++)
        block->nodes.items[i] = nodes.items[nodes.count - 1 - i];
    block->nodes.count = nodes.count;
}
