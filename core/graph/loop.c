/* Loop: a body built once for all trips where it can be, and else unrolled. */
#include "graph/graph.h"

#define MAX_UNROLLED_TRIPS 4096
/* No loop gets this far, and the bound lets arithmetic on the trip number stay symbolic. */
#define MAX_TRIPS ((int64_t)1 << 50)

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

static bool is_joined(const trp_loop_spec *spec, size_t scan)
{
    return scan + spec->joined_count >= spec->scan_count;
}

typedef struct probe {
    const loop_job *job;
    trp_value *made;
} probe;

static void probe_body(void *context)
{
    probe *self = context;
    self->made = run_body(self->job, TRP_SYM(0), self->job->spec->initial);
}

/* The scans of a loop that makes no trips. A body that is built and thrown away shows their types
 * and shapes; if it does not fit the initial values, the declared types must do. */
static void make_empty_scans(const loop_job *job, trp_value *scans)
{
    trp_graph *graph = job->graph;
    const trp_loop_spec *spec = job->spec;
    const trp_op_node *origin = graph->origin;
    probe trial = {job};
    trp_block *unused = trp_new_block(graph, trp_new_node(graph, TRP_NODE_LOOP));
    trp_enter_block(graph, unused);
    trp_error error;
    if (trp_region_try(graph->region, probe_body, &trial, &error) == TRP_ERR_NOMEM)
        trp_raise(graph->region, TRP_ERR_NOMEM, "%s", error.message);
    trp_leave_block(graph, unused);
    graph->origin = origin;
    for (size_t i = 0; i < spec->scan_count; i++) {
        trp_value element = trial.made ? trial.made[1 + spec->carried_count + i] : NULL;
        const trp_port *declared =
            spec->declared_scans ? &spec->declared_scans[i] : &(trp_port){.rank = -1};
        const trp_dtype dtype = element ? element->dtype : declared->dtype;
        if (!dtype)
            trp_raise(graph->region, error.status, "%s", error.message);
        const int rank = 1 + (element ? element->rank : TRP_MAX(declared->rank, 0));
        trp_check_rank(graph, rank);
        trp_sym dims[TRP_MAX_RANK] = {0};
        for (int axis = 1; axis < rank; axis++)
            if (!element)
                dims[axis] = TRP_SYM(TRP_MAX(declared->dims[axis - 1], 0));
            else if (!trp_sym_is_late(element->dims[axis - 1]))
                dims[axis] = element->dims[axis - 1];
        const int merged = is_joined(spec, i) && rank > 1;
        dims[merged] = TRP_SYM(0);
        scans[i] = trp_expand(trp_integer(graph, dtype, 0), rank - merged, dims + merged);
    }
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
        for (size_t i = 0; i < spec->scan_count; i++) {
            trp_value element = carried[spec->carried_count + i];
            TRP_PUSH(graph->region, scans[i],
                     is_joined(spec, i) ? element : trp_insert_axis(element, 0));
        }
        if (spec->condition && !trp_sym_is(job->limit, trip + 1))
            continues = trp_single_number(made[0], "condition");
    }
    for (size_t i = 0; i < spec->carried_count; i++)
        job->results[i] = carried[i];
    trp_value *stacks = job->results + spec->carried_count;
    if (spec->scan_count > 0 && scans[0].count == 0)
        make_empty_scans(job, stacks);
    for (size_t i = 0; i < spec->scan_count && scans[i].count > 0; i++)
        stacks[i] = trp_concat(scans[i].items, scans[i].count, 0);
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

typedef struct scan_output {
    trp_node *append;
    trp_value element;
    int rank;
    trp_sym dims[TRP_MAX_RANK];
    trp_sym factor; /* Of dims[0], to be applied outside the body. */
} scan_output;

static scan_output append_to_scan(const loop_job *job, trp_sym trip, loop_edges edges,
                                  trp_value element, bool joins)
{
    trp_graph *graph = job->graph;
    /* A stack is a join of elements that have a first axis of size 1. */
    element = joins ? element : trp_insert_axis(element, 0);
    const trp_sym trips = edges.may_stop_early ? trip : job->limit, length = element->dims[0];
    scan_output stack = {
        trp_new_node(graph, TRP_NODE_APPEND), element, element->rank, {trips}, length};
    trp_sym done = trp_sym_mul(trip, length);
    if (trp_sym_is_late(length)) {
        trp_binder *total = trp_size_variable(graph);
        done = stack.dims[0] = total->variable;
        stack.factor = TRP_SYM(1);
        trp_add_assignment(graph, edges.entry, total, TRP_SYM(0));
        trp_add_assignment(graph, edges.back, total, trp_sym_add(done, length));
    }
    for (int axis = 1; axis < element->rank; axis++) {
        stack.dims[axis] = element->dims[axis];
        if (!trp_sym_is_late(element->dims[axis]))
            continue;
        trp_binder *size = trp_size_variable(graph);
        stack.dims[axis] = size->variable;
        TRP_REQUIRE(graph,
                    trp_sym_or(trp_sym_equal(trip, TRP_SYM(0)),
                               trp_sym_equal(size->variable, element->dims[axis])),
                    "a scan output changes its shape to {}",
                    {element->dims + !joins, element->rank - !joins});
        trp_add_assignment(graph, edges.entry, size, TRP_SYM(0));
        trp_add_assignment(graph, edges.back, size, element->dims[axis]);
    }
    trp_add_use(stack.append, trp_make_dense(element), 0);
    TRP_PUSH(graph->region, stack.append->sources,
             trp_sym_mul(done, trp_sym_product(element->dims + 1, (size_t)element->rank - 1)));
    trp_append(graph, stack.append);
    return stack;
}

/* Outside the body, whose facts about the trip number do not hold once the loop has ended. */
static trp_value finish_scan(trp_graph *graph, scan_output *stack)
{
    stack->dims[0] = trp_sym_mul(stack->dims[0], stack->factor);
    trp_value stacked = trp_new_tensor(graph, TRP_STORAGE_COMPUTED, stack->element->storage->dtype,
                                       stack->rank, stack->dims, NULL);
    stacked->storage->grows = true;
    trp_add_use(stack->append, stacked, TRP_OPERAND_WRITTEN);
    return trp_with_dtype(stacked, stack->element->dtype);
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
                trp_binder *size = trp_size_variable(graph);
                trp_add_assignment(graph, edges.entry, size, dims[axis]);
                dims[axis] = size->variable;
            }
        }
        carried[i] = trp_with_dtype(trp_new_tensor(graph, TRP_STORAGE_FORWARDED,
                                                   trp_computed_dtype(first->dtype), first->rank,
                                                   dims, NULL),
                                    first->dtype);
        TRP_PUSH(graph->region, loop->carried, carried[i]->storage);
    }

    trp_block *body = trp_new_block(graph, loop);
    trp_enter_block(graph, body);
    if (!trp_sym_is(trp_sym_less(trip->variable, job->limit), 0))
        trp_sym_learn(trp_sym_less(trip->variable, job->limit));
    trp_value *made = run_body(job, trip->variable, carried);
    attempt outcome = compare_carried(job, carried, made + 1);
    if (outcome != BUILT) {
        trp_leave_block(graph, body);
        return outcome;
    }
    for (size_t i = 0, next = 0; i < spec->carried_count; i++)
        for (int axis = 0; axis < carried[i]->rank; axis++)
            if (job->changing_axes[i] >> axis & 1)
                trp_add_assignment(graph, edges.back, edges.entry->targets.items[next++],
                                   made[1 + i]->dims[axis]);
    trp_add_assignment(graph, edges.entry, continues, job->enters);
    trp_sym goes_on = spec->condition ? trp_single_number(made[0], "condition") : TRP_SYM(1);
    if (!trp_sym_is(goes_on, 1))
        trp_add_assignment(graph, edges.back, continues, goes_on);
    edges.may_stop_early = !trp_sym_is(goes_on, 1) || !trp_sym_is(job->enters, 1);
    scan_output *scans = TRP_NEW_ARRAY(graph->region, scan_output, spec->scan_count);
    for (size_t i = 0; i < spec->scan_count; i++)
        scans[i] = append_to_scan(job, trip->variable, edges, made[1 + spec->carried_count + i],
                                  is_joined(spec, i));
    for (size_t i = 0; i < spec->carried_count; i++)
        trp_hand_over(made[1 + i],
                      TRP_COPY(graph->region, &(trp_destination){carried[i]->storage}, 1));
    trp_append(graph, edges.back);
    trp_leave_block(graph, body);

    for (size_t i = 0; i < spec->carried_count; i++)
        trp_append(graph,
                   trp_forward_node(trp_make_dense(trp_widened(spec->initial[i])), carried[i]));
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
    return trp_map_value(graph->region, &graph->changing_axes, key, sizeof key,
                         carried_count * sizeof(uint32_t));
}

static loop_job job_for(trp_graph *graph, const trp_loop_spec *spec, trp_value *results)
{
    loop_job job = {graph, spec, TRP_SYM(MAX_TRIPS), TRP_SYM(1), .results = results};
    if (spec->trip_count)
        job.limit = trp_sym_max(trp_single_number(spec->trip_count, "trip count"), TRP_SYM(0));
    if (spec->condition)
        job.enters = trp_single_number(spec->condition, "condition");
    return job;
}

bool trp_try_unroll(trp_graph *graph, const trp_loop_spec *spec, trp_value *results)
{
    loop_job job = job_for(graph, spec, results);
    return unroll(&job);
}

void trp_loop(trp_graph *graph, const trp_loop_spec *spec, trp_value *results)
{
    size_t result_count = spec->carried_count + spec->scan_count;
    loop_job job = job_for(graph, spec, TRP_NEW_ARRAY(graph->region, trp_value, result_count));
    job.changing_axes = changing_axes_of(graph, spec->carried_count);

    /* No loop is needed for one trip or none. */
    bool is_plain = !(trp_sym_is(job.limit, 1) && trp_sym_is(job.enters, 1)) &&
                    !trp_sym_is(job.limit, 0) && !trp_sym_is(job.enters, 0);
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
