/* If and Loop: their blocks, and the values that cross into and out of them. */
#include "graph/graph.h"

#include <string.h>

#define MAX_UNROLLED_TRIPS 4096
#define TINY_POINTS 128
#define TINY_BRANCH 4
/* No loop gets this far, and the bound lets arithmetic on the trip number stay symbolic. */
#define MAX_TRIPS ((int64_t)1 << 50)

static void enter(trp_graph *graph, trp_block *block)
{
    if (block->depth > TRP_MAX_NESTING)
        trp_raise(graph->region, TRP_ERR_LIMIT, "branches and loops nest more than %d deep",
                  TRP_MAX_NESTING);
    trp_symbols_enter(graph->symbols);
    graph->block = block;
    block->open = true;
}

/* Also leaves the blocks within, which an error may have left open. */
static void leave(trp_graph *graph, trp_block *block)
{
    while (graph->block != block->parent) {
        graph->block->open = false;
        graph->block = graph->block->parent;
        trp_symbols_leave(graph->symbols);
    }
}

static trp_sym single_number(trp_value x, const char *what)
{
    size_t count;
    TRP_REQUIRE(
        x->graph, trp_sym_equal(trp_sym_product(x->dims, (size_t)x->rank), TRP_SYM(1)),
        trp_region_printf(x->graph->region, "the %s must have one element, not shape {}", what),
        TRP_SHAPE_OF(x));
    return trp_to_syms(trp_reshape(x, 0, NULL), &count)[0];
}

static trp_binder *size_variable(trp_graph *graph)
{
    const char *name = trp_region_printf(graph->region, "size%zu", graph->nodes_built++);
    return trp_late_variable(graph, name, 0, TRP_MAX_TENSOR_BYTES);
}

static void assign(trp_graph *graph, trp_node *assignment, trp_binder *target, trp_sym source)
{
    TRP_PUSH(graph->region, assignment->targets, target);
    TRP_PUSH(graph->region, assignment->sources, source);
}

static trp_node *forward(trp_value from, trp_value to)
{
    trp_node *node = trp_new_node(to->graph, TRP_NODE_FORWARD);
    trp_add_use(node, from, 0);
    trp_add_use(node, to, TRP_OPERAND_WRITTEN);
    return node;
}

trp_value trp_reinterpret(trp_value x, trp_dtype dtype)
{
    if (x->dtype == dtype || (!trp_dtype_is_float(x->dtype) && !trp_dtype_is_float(dtype)))
        return trp_cast(x, dtype);
    trp_value same = trp_new_tensor(x->graph, TRP_STORAGE_FORWARDED, dtype, x->rank, x->dims, NULL);
    trp_append(x->graph, forward(trp_make_dense(x), same));
    return same;
}

/* ---- If ---- */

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
        return x && x->kind == TRP_VALUE_TENSOR ? trp_make_dense(x) : x;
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
    enter(graph, block);
    trp_status status = trp_region_try(graph->region, build_results, &job, error);
    if (status != TRP_OK && status != TRP_ERR_SHAPE && status != TRP_ERR_RANGE &&
        status != TRP_ERR_FORMAT)
        trp_raise(graph->region, status, "%s", error->message);
    leave(graph, block);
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
        trp_binder *size = size_variable(graph);
        dims[axis] = size->variable;
        for (int side = 0; side < 2; side++) {
            trp_node *assignment = trp_new_node(graph, TRP_NODE_ASSIGN);
            assign(graph, assignment, size, sides[side]->dims[axis]);
            add_join(graph, choice, side, assignment);
        }
    }
    trp_value joined = trp_new_tensor(graph, TRP_STORAGE_FORWARDED, a->dtype, a->rank, dims, NULL);
    for (int side = 0; side < 2; side++)
        if (sides[side])
            add_join(graph, choice, side, forward(sides[side], joined));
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
                      "branches that data decides must give sequences of one length");
        if (a->kind == TRP_VALUE_NOTHING)
            return a;
        trp_value *items = TRP_NEW_ARRAY(graph->region, trp_value, a->item_count);
        for (size_t i = 0; i < a->item_count; i++)
            items[i] = join(choice, (trp_value[]){sides[0] ? a->items[i] : NULL,
                                                  sides[1] ? b->items[i] : NULL});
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
            if ((*block)->nodes.count > TINY_BRANCH || node->kind != TRP_NODE_LAUNCH ||
                node->primitive != TRP_PRIM_AREA || !is_tiny(node->rank, node->dims))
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
    trp_sym taken = trp_sym_not(trp_sym_equal(single_number(condition, "condition"), TRP_SYM(0)));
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

/* ---- Loop ---- */

typedef struct loop_job {
    trp_graph *graph;
    const trp_loop_spec *spec;
    trp_sym limit, enters;
    uint32_t *changing_axes; /* For each carried value: the sizes seen to change between trips. */
    trp_value *results;
} loop_job;

typedef enum attempt {
    BUILT,
    SIZES_CHANGE,
    KIND_CHANGES
} attempt;

static trp_value *run_body(const loop_job *job, trp_sym trip, const trp_value *carried)
{
    const trp_loop_spec *spec = job->spec;
    trp_value *made =
        TRP_NEW_ARRAY(job->graph->region, trp_value, 1 + spec->carried_count + spec->scan_count);
    spec->body(spec->context, trp_from_sym(job->graph, trip), carried, made);
    for (size_t i = 1 + spec->carried_count; i <= spec->carried_count + spec->scan_count; i++)
        if (made[i]->kind != TRP_VALUE_TENSOR)
            trp_raise(job->graph->region, TRP_ERR_UNSUPPORTED,
                      "a scan output must be a tensor of one rank");
    return made;
}

static bool unroll(const loop_job *job)
{
    trp_graph *graph = job->graph;
    const trp_loop_spec *spec = job->spec;
    const trp_value *carried = spec->initial;
    TRP_LIST(trp_value) *scans = trp_region_alloc(graph->region, spec->scan_count, sizeof *scans);
    trp_sym continues = job->enters;
    for (int64_t trip = 0;; trip++) {
        trp_sym goes = trp_sym_and(trp_sym_less(TRP_SYM(trip), job->limit), continues);
        if (trp_sym_is_late(goes) || trip > MAX_UNROLLED_TRIPS)
            return false;
        if (!trp_pin(graph, goes))
            break;
        trp_value *made = run_body(job, TRP_SYM(trip), carried);
        carried = made + 1;
        for (size_t i = 0; i < spec->scan_count; i++)
            TRP_PUSH(graph->region, scans[i], trp_insert_axis(carried[spec->carried_count + i], 0));
        if (spec->condition && !trp_sym_is(job->limit, trip + 1))
            continues = single_number(made[0], "condition");
    }
    for (size_t i = 0; i < spec->carried_count; i++)
        job->results[i] = carried[i];
    for (size_t i = 0; i < spec->scan_count; i++)
        job->results[spec->carried_count + i] =
            scans[i].count ? trp_concat(scans[i].items, scans[i].count, 0)
                           : trp_constant(graph, TRP_F32, 1, (int64_t[]){0}, NULL);
    return true;
}

static attempt compare_carried(const loop_job *job, const trp_value *before, const trp_value *after)
{
    attempt outcome = BUILT;
    for (size_t i = 0; i < job->spec->carried_count; i++) {
        if (after[i]->kind != TRP_VALUE_TENSOR || after[i]->rank != before[i]->rank)
            return KIND_CHANGES;
        trp_require_same_type(before[i], after[i]);
        for (int axis = 0; axis < before[i]->rank; axis++) {
            if (!(job->changing_axes[i] >> axis & 1) &&
                !trp_sym_same(before[i]->dims[axis], after[i]->dims[axis])) {
                job->changing_axes[i] |= 1u << axis;
                outcome = SIZES_CHANGE;
            }
        }
    }
    return outcome;
}

/* The assignments before the first trip and after each one. */
typedef struct loop_edges {
    trp_node *entry, *back;
    bool may_stop_early;
} loop_edges;

typedef struct scan {
    trp_node *append;
    trp_dtype dtype;
    int rank;
    trp_sym dims[TRP_MAX_RANK];
} scan;

static scan append_to_scan(const loop_job *job, trp_sym trip, loop_edges edges, trp_value element)
{
    trp_graph *graph = job->graph;
    trp_check_rank(graph, element->rank + 1);
    scan stack = {trp_new_node(graph, TRP_NODE_APPEND),
                  element->dtype,
                  element->rank + 1,
                  {edges.may_stop_early ? trip : job->limit}};
    for (int axis = 0; axis < element->rank; axis++) {
        stack.dims[1 + axis] = element->dims[axis];
        if (!trp_sym_is_late(element->dims[axis]))
            continue;
        trp_binder *size = size_variable(graph);
        stack.dims[1 + axis] = size->variable;
        TRP_REQUIRE(graph,
                    trp_sym_or(trp_sym_equal(trip, TRP_SYM(0)),
                               trp_sym_equal(size->variable, element->dims[axis])),
                    "a scan output changes its shape to {}", TRP_SHAPE_OF(element));
        assign(graph, edges.entry, size, TRP_SYM(0));
        assign(graph, edges.back, size, element->dims[axis]);
    }
    trp_add_use(stack.append, trp_make_dense(element), 0);
    TRP_PUSH(graph->region, stack.append->sources, trip);
    trp_append(graph, stack.append);
    return stack;
}

/* Outside the body, whose facts about the trip number do not hold once the loop has ended. */
static trp_value finish_scan(trp_graph *graph, const scan *stack)
{
    trp_value stacked =
        trp_new_tensor(graph, TRP_STORAGE_COMPUTED, stack->dtype, stack->rank, stack->dims, NULL);
    stacked->storage->grows = true;
    trp_add_use(stack->append, stacked, TRP_OPERAND_WRITTEN);
    return stacked;
}

static attempt build_loop(const loop_job *job)
{
    trp_graph *graph = job->graph;
    const trp_loop_spec *spec = job->spec;
    trp_node *loop = trp_new_node(graph, TRP_NODE_LOOP);
    loop_edges edges = {trp_new_node(graph, TRP_NODE_ASSIGN), trp_new_node(graph, TRP_NODE_ASSIGN)};
    trp_binder *trip = trp_late_variable(graph, "trip", 0, MAX_TRIPS);
    trp_binder *continues = trp_late_variable(graph, "continues", 0, 1);
    TRP_PUSH(graph->region, loop->targets, trip);
    TRP_PUSH(graph->region, loop->targets, continues);
    TRP_PUSH(graph->region, loop->sources, job->limit);

    trp_value *carried = job->results;
    for (size_t i = 0; i < spec->carried_count; i++) {
        trp_value first = spec->initial[i];
        trp_sym dims[TRP_MAX_RANK];
        for (int axis = 0; axis < first->rank; axis++) {
            dims[axis] = first->dims[axis];
            if (job->changing_axes[i] >> axis & 1) {
                trp_binder *size = size_variable(graph);
                assign(graph, edges.entry, size, dims[axis]);
                dims[axis] = size->variable;
            }
        }
        carried[i] =
            trp_new_tensor(graph, TRP_STORAGE_FORWARDED, first->dtype, first->rank, dims, NULL);
        TRP_PUSH(graph->region, loop->carried, carried[i]->storage);
    }

    trp_block *body = trp_new_block(graph, loop);
    enter(graph, body);
    if (!trp_sym_is(trp_sym_less(trip->variable, job->limit), 0))
        trp_sym_learn(trp_sym_less(trip->variable, job->limit));
    trp_value *made = run_body(job, trip->variable, carried);
    attempt outcome = compare_carried(job, carried, made + 1);
    if (outcome != BUILT) {
        leave(graph, body);
        return outcome;
    }
    for (size_t i = 0, next = 0; i < spec->carried_count; i++)
        for (int axis = 0; axis < carried[i]->rank; axis++)
            if (job->changing_axes[i] >> axis & 1)
                assign(graph, edges.back, edges.entry->targets.items[next++],
                       made[1 + i]->dims[axis]);
    assign(graph, edges.entry, continues, job->enters);
    trp_sym goes_on = spec->condition ? single_number(made[0], "condition") : TRP_SYM(1);
    if (!trp_sym_is(goes_on, 1))
        assign(graph, edges.back, continues, goes_on);
    edges.may_stop_early = !trp_sym_is(goes_on, 1) || !trp_sym_is(job->enters, 1);
    scan *scans = TRP_NEW_ARRAY(graph->region, scan, spec->scan_count);
    for (size_t i = 0; i < spec->scan_count; i++)
        scans[i] = append_to_scan(job, trip->variable, edges, made[1 + spec->carried_count + i]);
    for (size_t i = 0; i < spec->carried_count; i++)
        trp_hand_over(made[1 + i],
                      TRP_COPY(graph->region, &(trp_destination){carried[i]->storage}, 1));
    trp_append(graph, edges.back);
    leave(graph, body);

    for (size_t i = 0; i < spec->carried_count; i++)
        trp_append(graph, forward(trp_make_dense(spec->initial[i]), carried[i]));
    for (size_t i = 0; i < spec->scan_count; i++)
        job->results[spec->carried_count + i] = finish_scan(graph, &scans[i]);
    trp_append(graph, edges.entry);
    trp_append(graph, loop);
    return BUILT;
}

/* Kept from one building of a loop to the next. Otherwise each loop around it, which is built again
 * when its own sizes change, would double the work. */
static uint32_t *changing_axes_of(trp_graph *graph, size_t carried_count)
{
    uintptr_t key[] = {(uintptr_t)graph->origin, carried_count};
    void **known = trp_map_slot(graph->region, &graph->changing_axes, key, sizeof key);
    if (!*known)
        *known = TRP_NEW_ARRAY(graph->region, uint32_t, carried_count);
    return *known;
}

static loop_job job_for(trp_graph *graph, const trp_loop_spec *spec)
{
    loop_job job = {graph, spec, TRP_SYM(MAX_TRIPS), TRP_SYM(1)};
    if (spec->trip_count)
        job.limit = trp_sym_max(single_number(spec->trip_count, "trip count"), TRP_SYM(0));
    if (spec->condition)
        job.enters = single_number(spec->condition, "condition");
    return job;
}

bool trp_try_unroll(trp_graph *graph, const trp_loop_spec *spec, trp_value *results)
{
    loop_job job = job_for(graph, spec);
    job.results = results;
    return unroll(&job);
}

void trp_loop(trp_graph *graph, const trp_loop_spec *spec, trp_value *results)
{
    loop_job job = job_for(graph, spec);
    size_t result_count = spec->carried_count + spec->scan_count;
    job.changing_axes = changing_axes_of(graph, spec->carried_count);
    job.results = TRP_NEW_ARRAY(graph->region, trp_value, result_count);

    bool is_plain = !(trp_sym_is(job.limit, 1) && trp_sym_is(job.enters, 1));
    for (size_t i = 0; i < spec->carried_count; i++)
        is_plain &= spec->initial[i]->kind == TRP_VALUE_TENSOR;
    attempt outcome = is_plain ? SIZES_CHANGE : KIND_CHANGES;
    while (outcome == SIZES_CHANGE)
        outcome = build_loop(&job);
    if (outcome == KIND_CHANGES && !unroll(&job))
        trp_raise(graph->region, TRP_ERR_UNSUPPORTED,
                  "a loop that changes a rank, or does more to a sequence than append to it, needs "
                  "a trip count of at most %d that computed data does not decide",
                  MAX_UNROLLED_TRIPS);
    for (size_t i = 0; i < result_count; i++)
        results[i] = job.results[i];
}
