/* If: one branch where sizes decide, else both and a join of their results. */
#include "graph/graph.h"

#include <string.h>

#define TINY_POINTS 128
#define TINY_BRANCH 4

typedef struct branch_job {
    trp_branch_fn *build;
    void *context;
    bool side;
    size_t count;
    trp_value *results;
} branch_job;

static trp_value dense_result(trp_value x)
{
    if (!x || x->kind != TRP_VALUE_SEQUENCE)
        return x && x->kind == TRP_VALUE_TENSOR ? trp_make_dense(trp_widened(x)) : x;
    x = trp_itemized(x);
    trp_value *items = TRP_COPY(x->graph->region, x->items, x->item_count);
    for (size_t i = 0; i < x->item_count; i++)
        items[i] = dense_result(items[i]);
    return trp_sequence(x->graph, x->dtype, items, x->item_count);
}

static void build_results(void *context)
{
    branch_job *job = context;
    job->build(job->context, job->side, job->results);
    for (size_t i = 0; i < job->count; i++)
        job->results[i] = dense_result(job->results[i]);
}

/* The branch's results; or NULL, and a block that only fails, if it is invalid for these inputs. */
static trp_value *build_branch(trp_graph *graph, trp_block *block, branch_job job, trp_error *error)
{
    const trp_op_node *origin = graph->origin;
    job.results = TRP_NEW_ARRAY(graph->region, trp_value, job.count);
    trp_enter_block(graph, block);
    trp_status status = trp_region_try(graph->region, build_results, &job, error);
    if (status != TRP_OK && status != TRP_ERR_SHAPE && status != TRP_ERR_RANGE &&
        status != TRP_ERR_FORMAT)
        trp_raise(graph->region, status, "%s", error->message);
    trp_leave_block(graph, block);
    if (status != TRP_OK) {
        trp_condition *failure = TRP_NEW(graph->region, trp_condition);
        *failure = (trp_condition){TRP_SYM(0), status, graph->origin,
                                   trp_region_printf(graph->region, "%s", error->message)};
        trp_node *check = trp_new_node(graph, TRP_NODE_CHECK);
        check->condition = failure;
        block->nodes.count = 0;
        TRP_PUSH(graph->region, block->nodes, check);
        graph->skipped_code = true;
    }
    graph->origin = origin;
    return status == TRP_OK ? job.results : NULL;
}

static void add_join(trp_graph *graph, trp_node *choice, int side, trp_node *node)
{
    node->joins = true;
    TRP_PUSH(graph->region, choice->blocks.items[side]->nodes, node);
}

static trp_value join_tensors(trp_node *choice, const trp_value sides[2], trp_value a, trp_value b)
{
    trp_graph *graph = a->graph;
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = 0; axis < a->rank; axis++) {
        dims[axis] = a->dims[axis];
        if (trp_sym_same(a->dims[axis], b->dims[axis]))
            continue;
        trp_binder *size = trp_size_variable(graph);
        dims[axis] = size->variable;
        for (int side = 0; side < 2; side++) {
            trp_node *assignment = trp_new_node(graph, TRP_NODE_ASSIGN);
            trp_add_assignment(graph, assignment, size, sides[side]->dims[axis]);
            add_join(graph, choice, side, assignment);
        }
    }
    trp_value joined = trp_with_dtype(
        trp_new_tensor(graph, TRP_STORAGE_FORWARDED, a->storage->dtype, a->rank, dims, NULL),
        a->dtype);
    for (int side = 0; side < 2; side++)
        if (sides[side])
            add_join(graph, choice, side, trp_forward_node(sides[side], joined));
    return joined;
}

/* One of the two is NULL if its branch always fails. */
static trp_value join(trp_node *choice, const trp_value sides[2])
{
    trp_value a = sides[0] ? sides[0] : sides[1];
    trp_value b = sides[1] ? sides[1] : sides[0];
    if (!a)
        return NULL;
    trp_graph *graph = a->graph;
    bool a_is_tensor = a->kind == TRP_VALUE_TENSOR || a->kind == TRP_VALUE_ANY_RANK;
    bool b_is_tensor = b->kind == TRP_VALUE_TENSOR || b->kind == TRP_VALUE_ANY_RANK;
    if (!a_is_tensor || !b_is_tensor) {
        if (a->kind != b->kind || a->item_count != b->item_count)
            trp_raise(graph->region, TRP_ERR_UNSUPPORTED,
                      "branches that data decides must give sequences of one length, and optionals "
                      "that are both empty or both not");
        if (a->kind == TRP_VALUE_NOTHING)
            return a;
        trp_value *items = TRP_NEW_ARRAY(graph->region, trp_value, a->item_count);
        for (size_t i = 0; i < a->item_count; i++) {
            if (a->items[i]->rank != b->items[i]->rank)
                trp_raise(graph->region, TRP_ERR_UNSUPPORTED,
                          "branches that data decides must give sequences of the same ranks");
            items[i] = join(choice, (trp_value[]){sides[0] ? a->items[i] : NULL,
                                                  sides[1] ? b->items[i] : NULL});
        }
        return trp_sequence(graph, a->dtype, items, a->item_count);
    }

    trp_require_same_type(a, b);
    trp_value joined;
    if (a->kind == TRP_VALUE_TENSOR && b->kind == TRP_VALUE_TENSOR && a->rank == b->rank) {
        joined = join_tensors(choice, sides, a, b);
    } else {
        struct trp_value_fields *open = TRP_NEW(graph->region, struct trp_value_fields);
        *open = (struct trp_value_fields){graph, TRP_VALUE_ANY_RANK, a->dtype};
        open->storage = trp_new_storage(graph, TRP_STORAGE_FORWARDED, a->dtype, TRP_SYM(0));
        joined = open;
    }
    joined->storage->choice = choice;
    joined->storage->joined = joined;
    memcpy(joined->storage->alternatives, sides, sizeof joined->storage->alternatives);
    return joined;
}

static bool is_tiny(int rank, const trp_sym *dims)
{
    int64_t points;
    return trp_sym_constant(trp_sym_product(dims, (size_t)rank), &points) && points <= TINY_POINTS;
}

/* Whether computing both sides costs less than the messages that would choose one. Areas cannot
 * fail, so the untaken side does no harm. */
static bool is_cheaper_than_a_switch(const trp_node *choice, trp_value *const sides[2],
                                     size_t count)
{
    if (!sides[0] || !sides[1] || count > TINY_BRANCH)
        return false;
    for (size_t i = 0; i < count; i++) {
        trp_value a = sides[0][i], b = sides[1][i];
        if (!a || !b || a->kind != TRP_VALUE_TENSOR || b->kind != TRP_VALUE_TENSOR ||
            !trp_same_dims(a, b) || !is_tiny(a->rank, a->dims))
            return false;
    }
    TRP_EACH (block, choice->blocks) {
        TRP_EACH (each, (*block)->nodes) {
            const trp_node *node = *each;
            if ((*block)->nodes.count > TINY_BRANCH || !trp_is_launch_of(node, TRP_PRIM_AREA) ||
                !is_tiny(node->rank, node->dims))
                return false;
        }
    }
    return true;
}

static void select_results(trp_value condition, const trp_node *choice, trp_value *const sides[2],
                           size_t count, trp_value *results)
{
    trp_graph *graph = condition->graph;
    TRP_EACH (block, choice->blocks) {
        TRP_EACH (node, (*block)->nodes) {
            TRP_EACH (use, (*node)->uses)
                if (use->storage->block == *block)
                    use->storage->block = graph->block;
            trp_append(graph, *node);
        }
    }
    condition = trp_cast(trp_reshape(condition, 0, NULL), TRP_BOOL);
    for (size_t i = 0; i < count; i++)
        results[i] = trp_select(condition, sides[1][i], sides[0][i]);
}

void trp_if(trp_value condition, trp_branch_fn *branch, void *context, size_t result_count,
            trp_value *results)
{
    trp_graph *graph = condition->graph;
    trp_sym taken =
        trp_sym_not(trp_sym_equal(trp_single_number(condition, "condition"), TRP_SYM(0)));
    if (!trp_sym_is_late(taken)) {
        graph->skipped_code |= taken.node != NULL || graph->guards.count > 0;
        branch(context, trp_decide(graph, taken, true), results);
        return;
    }

    trp_node *node = trp_new_node(graph, TRP_NODE_IF);
    TRP_PUSH(graph->region, node->sources, taken);
    trp_value *sides[2];
    trp_error error;
    for (int side = 0; side < 2; side++)
        sides[side] = build_branch(graph, trp_new_block(graph, node),
                                   (branch_job){branch, context, side, result_count}, &error);
    if (!sides[0] && !sides[1])
        trp_raise(graph->region, error.status, "both branches fail: %s", error.message);
    if (!graph->no_fuse && is_cheaper_than_a_switch(node, sides, result_count)) {
        select_results(condition, node, sides, result_count, results);
        return;
    }
    trp_append(graph, node);
    for (size_t i = 0; i < result_count; i++)
        results[i] =
            join(node, (trp_value[]){sides[0] ? sides[0][i] : NULL, sides[1] ? sides[1][i] : NULL});
}
