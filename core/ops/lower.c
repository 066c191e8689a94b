#include "ops/lower.h"

#include "graph/name_uses.h"
#include "ops/block_quantized.h"
#include "ops/integer.h"
#include "ops/scope.h"

#include <string.h>

/* Functions and forks lower a node more than once, so a small model could ask for endless work. */
#define MAX_LOWERED_NODES ((size_t)4 * TRP_MAX_NODES)
#define MAX_FORKS 256
/* On one path. Each doubles the rest of the graph. */
#define MAX_SQUEEZE_FORKS 4
#define MAX_DEPTH (3 * TRP_MAX_NESTING)

typedef struct sweep {
    trp_graph *graph;
    trp_region *region;
    const trp_source *source;
    size_t lowered, forks;
} sweep;

typedef struct trp_scope {
    sweep *sweep;
    const struct trp_scope *outer;   /* Whose names are visible here; NULL at a function's top. */
    const trp_op_function *function; /* The one being expanded, and the operator that calls it. */
    const trp_operator *call;
    int depth;
    int squeeze_forks_left;
    const trp_op_graph *ranked; /* A body whose results must have the ranks that it declares. */
    const trp_op_graph *graph;
    trp_map bindings;
    trp_name_uses uses; /* Of `graph`. Filled in when first asked. */
} trp_scope;

typedef struct binding {
    /* NULL for a function's input that the caller leaves out, and for a producer that is lowered
     * only where it is read. */
    trp_value value;
    trp_node_args *producer;
} binding;

/* The nodes after an If, a Squeeze or a call, to be lowered at the end of each of its branches. */
typedef struct continuation {
    trp_scope *scope;
    size_t position; /* Of that node. */
    const struct continuation *next;
} continuation;

static void lower_from(trp_scope *scope, size_t first, const continuation *after,
                       trp_value *results);

static trp_scope inner_scope(const trp_scope *outer)
{
    if (outer->depth >= MAX_DEPTH)
        trp_raise(outer->sweep->region, TRP_ERR_LIMIT,
                  "graphs and functions are nested more than %d deep", MAX_DEPTH);
    return (trp_scope){outer->sweep,     outer,
                       outer->function,  outer->call,
                       outer->depth + 1, outer->squeeze_forks_left,
                       outer->ranked};
}

static void bind(trp_scope *scope, const char *name, trp_value value, trp_node_args *producer)
{
    trp_region *region = scope->sweep->region;
    *trp_map_slot(region, &scope->bindings, name, strlen(name)) =
        TRP_COPY(region, (&(binding){value, producer}), 1);
}

static binding find_binding(const trp_scope *scope, const char *name)
{
    size_t length = strlen(name);
    if (length == 0)
        return (binding){0};
    trp_region *region = scope->sweep->region;
    for (; scope; scope = scope->outer) {
        const binding *found = trp_map_get(&scope->bindings, name, length);
        if (found)
            return *found;
    }
    trp_raise(region, TRP_ERR_FORMAT, "'%s' is used, but nothing before that defines it", name);
}

static trp_value look_up(const trp_scope *scope, const char *name)
{
    binding found = find_binding(scope, name);
    if (found.value || !found.producer)
        return found.value;
    const trp_op_node *reader = trp_graph_set_origin(scope->sweep->graph, found.producer->node);
    trp_apply_op(found.producer);
    trp_graph_set_origin(scope->sweep->graph, reader);
    return found.producer->out[0];
}

/* By nodes, by sub-graphs and as an output. */
static size_t times_read(trp_scope *scope, const char *name)
{
    if (scope->uses.names.count == 0)
        scope->uses = trp_find_name_uses(scope->sweep->region, scope->graph);
    return trp_use_of(&scope->uses, name).reads;
}

const trp_op_node *trp_only_reader(const trp_node_args *args, size_t output)
{
    const char *name = args->node->outputs[output];
    if (!*name || times_read(args->scope, name) != 1)
        return NULL;
    TRP_EACH (node, args->scope->graph->nodes)
        for (size_t i = 0; i < node->op.input_count; i++)
            if (strcmp(node->inputs[i], name) == 0)
                return node;
    return NULL;
}

const trp_node_args *trp_producer(const trp_node_args *args, size_t index)
{
    return find_binding(args->scope, args->node->inputs[index]).producer;
}

const trp_node_args *trp_private_producer(const trp_node_args *args, size_t index)
{
    const char *name = args->node->inputs[index];
    const binding *found = trp_map_get(&args->scope->bindings, name, strlen(name));
    return found && times_read(args->scope, name) == 1 ? found->producer : NULL;
}

trp_value trp_visible_value(const trp_node_args *args, const char *name)
{
    const binding *found = NULL;
    for (const trp_scope *scope = args->scope; scope && !found; scope = scope->outer)
        found = trp_map_get(&scope->bindings, name, strlen(name));
    return found ? found->value : NULL;
}

size_t trp_count_appends(const trp_node_args *args, const trp_op_graph *graph, const char *input,
                         const char *output)
{
    trp_scope scope = {args->scope->sweep, .graph = graph};
    size_t appends = 0;
    TRP_EACH (node, graph->nodes) {
        const trp_operator *op = &node->op;
        if (op->input_count == 0 || strcmp(node->inputs[0], input) != 0)
            continue;
        bool inserts =
            trp_is_op(op, "", "SequenceInsert") && (op->input_count < 3 || !*node->inputs[2]);
        if (op->output_count != 1 || times_read(&scope, input) != 1 ||
            (!inserts && !trp_is_op(op, "", "Identity")))
            return 0;
        appends += inserts;
        input = node->outputs[0];
    }
    return strcmp(input, output) == 0 && times_read(&scope, input) == 1 ? appends : 0;
}

static void bind_outputs(trp_scope *scope, const trp_op_node *node, const trp_value *values,
                         trp_node_args *producer)
{
    for (size_t i = 0; i < node->op.output_count; i++) {
        if (!*node->outputs[i] || (!values[i] && !trp_may_stay_coded(producer) &&
                                   times_read(scope, node->outputs[i]) == 0))
            continue;
        if (!values[i] && !trp_may_stay_coded(producer))
            trp_raise(scope->sweep->region, TRP_ERR_UNSUPPORTED,
                      "output %zu ('%s') is not supported with these attributes", i,
                      node->outputs[i]);
        bind(scope, node->outputs[i], values[i], producer);
    }
}

/* `inputs` has `count` values; the graph's other inputs, and NULL ones, take their defaults. */
static void lower_graph(trp_scope *scope, const trp_op_graph *graph, const trp_value *inputs,
                        size_t count, const continuation *after, trp_value *results)
{
    scope->graph = graph;
    TRP_EACH (input, graph->inputs)
        bind(scope, input->name, input->is_optional ? trp_nothing(scope->sweep->graph) : NULL,
             NULL);
    TRP_EACH (initializer, graph->initializers)
        bind(scope, initializer->name, trp_from_literal(scope->sweep->graph, initializer->literal),
             NULL);
    for (size_t i = 0; i < count; i++)
        if (inputs[i])
            bind(scope, graph->inputs.items[i].name, inputs[i], NULL);
    lower_from(scope, 0, after, results);
}

const trp_op_graph *trp_attr_graph(const trp_node_args *args, const char *name, size_t input_count,
                                   size_t output_count)
{
    const trp_op_graph *graph = trp_required_attr(args, name, TRP_ATTRIBUTE_GRAPH)->graph;
    if (graph->inputs.count != input_count || graph->outputs.count != output_count)
        TRP_REJECT(args, "graph '%s' has %zu inputs and %zu outputs, but must have %zu and %zu",
                   name, graph->inputs.count, graph->outputs.count, input_count, output_count);
    return graph;
}

/* ---- The body of a loop, whose results have one rank in every trip ---- */

typedef struct body_attempt {
    trp_scope scope;
    const trp_op_graph *body;
    const trp_value *inputs;
    trp_value *results;
} body_attempt;

static void attempt_body(void *context)
{
    body_attempt *job = context;
    lower_graph(&job->scope, job->body, job->inputs, job->body->inputs.count, NULL, job->results);
}

static bool has_open_rank(const trp_value *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i]->kind == TRP_VALUE_ANY_RANK)
            return true;
    return false;
}

/* A Squeeze that data decides forks the rest of the body. If the forks' results differ in rank,
 * only those with the declared ranks are valid. If that does not settle it, its sizes must not
 * be 1. */
void trp_lower_body(const trp_node_args *args, const trp_op_graph *body, const trp_value *inputs,
                    trp_value *results)
{
    const sweep *state = args->scope->sweep;
    body_attempt job = {inner_scope(args->scope), body, inputs, results};
    /* An unrolled loop must leave some forks for the rest of the model. */
    for (int attempt = 0; attempt < 2 && state->forks < MAX_FORKS / 2; attempt++) {
        body_attempt forking = job;
        forking.scope.squeeze_forks_left = MAX_SQUEEZE_FORKS;
        forking.scope.ranked = attempt ? body : NULL;
        const size_t forks = state->forks;
        trp_error error;
        const trp_status status = trp_try_build(args->graph, attempt_body, &forking, &error);
        if (status == TRP_OK &&
            (state->forks == forks || !has_open_rank(results, body->outputs.count)))
            return;
        if (status != TRP_OK && (state->forks == forks || status == TRP_ERR_NOMEM))
            trp_raise(args->region, status, "%s", error.message);
        trp_graph_set_origin(args->graph, args->node);
    }
    job.scope.squeeze_forks_left = 0;
    attempt_body(&job);
}

/* ---- If ---- */

typedef struct branches {
    const trp_node_args *args;
    const trp_op_graph *when_true, *when_false;
    const continuation *after;
} branches;

static void lower_branch(void *context, bool taken_if, trp_value *results)
{
    const branches *choice = context;
    trp_scope scope = inner_scope(choice->args->scope);
    lower_graph(&scope, taken_if ? choice->when_true : choice->when_false, NULL, 0, choice->after,
                results);
}

static void lower_branches(const trp_node_args *args, const continuation *after, size_t count,
                           trp_value *results)
{
    branches choice = {args, trp_attr_graph(args, "then_branch", 0, args->op.output_count),
                       trp_attr_graph(args, "else_branch", 0, args->op.output_count), after};
    trp_if(trp_scalar_input(args, 0), lower_branch, &choice, count, results);
}

void trp_lower_if(const trp_node_args *args)
{
    lower_branches(args, NULL, args->op.output_count, args->out);
}

/* Whether later nodes need a result on whose rank the branches disagree. */
static bool must_fork(const trp_node_args *args, const continuation *rest)
{
    for (size_t i = 0; i < args->op.output_count; i++) {
        const char *name = args->node->outputs[i];
        if (!*name || args->out[i]->kind != TRP_VALUE_ANY_RANK)
            continue;
        size_t reads = times_read(args->scope, name);
        TRP_EACH (output, args->scope->graph->outputs)
            reads -= !rest->next && strcmp(output->name, name) == 0;
        if (reads)
            return true;
    }
    return false;
}

/* Returns the number of its results. */
static size_t begin_fork(const trp_node_args *args, const continuation *rest)
{
    if (++args->scope->sweep->forks > MAX_FORKS)
        trp_raise(args->region, TRP_ERR_LIMIT,
                  "the ranks that computed data chooses make more than %d cases", MAX_FORKS);
    const continuation *last = rest;
    while (last->next)
        last = last->next;
    return last->scope->graph->outputs.count;
}

/* `values` are the outputs of the node that `after` follows. */
static void resume(const trp_scope *scope, const continuation *after, const trp_value *values,
                   trp_value *results)
{
    trp_scope resumed = inner_scope(scope);
    resumed.outer = after->scope;
    resumed.graph = after->scope->graph;
    resumed.function = after->scope->function;
    resumed.call = after->scope->call;
    bind_outputs(&resumed, &resumed.graph->nodes.items[after->position], values, NULL);
    lower_from(&resumed, after->position + 1, after->next, results);
}

/* ---- A Squeeze with no axes, of sizes that data decides ---- */

typedef struct squeezing {
    const trp_node_args *args;
    const continuation *rest;
    trp_value x;
    int axis; /* Those after it are done. */
    int forks_left;
} squeezing;

static trp_sym is_unit(trp_value x, int axis)
{
    return trp_sym_equal(x->dims[axis], TRP_SYM(1));
}

static bool squeezes_by_data(const trp_node_args *args)
{
    const trp_operator *op = &args->op;
    if (args->scope->squeeze_forks_left == 0 || !trp_is_op(op, "", "Squeeze") ||
        op->attribute_count || op->output_count != 1 || op->input_count == 0 ||
        trp_outgrown_opset(op))
        return false;
    trp_value x = args->inputs[0], axes = op->input_count > 1 ? args->inputs[1] : NULL;
    if (axes &&
        (axes->kind != TRP_VALUE_TENSOR || axes->rank != 1 || !trp_sym_is(axes->dims[0], 0)))
        return false;
    for (int axis = 0; x && x->kind == TRP_VALUE_TENSOR && axis < x->rank; axis++)
        if (trp_sym_is_late(is_unit(x, axis)))
            return true;
    return false;
}

static void squeeze_rest(squeezing state, trp_value *results);

static void squeeze_branch(void *context, bool taken_if, trp_value *results)
{
    squeezing state = *(const squeezing *)context;
    state.x = taken_if ? trp_remove_axis(state.x, state.axis) : state.x;
    state.axis--;
    state.forks_left--;
    squeeze_rest(state, results);
}

static void squeeze_rest(squeezing state, trp_value *results)
{
    trp_graph *graph = state.args->graph;
    for (; state.axis >= 0; state.axis--) {
        const trp_sym goes = is_unit(state.x, state.axis);
        if (trp_sym_is_late(goes) && state.forks_left) {
            trp_if(trp_cast(trp_from_sym(graph, goes), TRP_BOOL), squeeze_branch, &state,
                   begin_fork(state.args, state.rest), results);
            return;
        }
        if (trp_squeezes_axis(state.x, state.axis))
            state.x = trp_remove_axis(state.x, state.axis);
    }
    trp_scope scope = inner_scope(state.args->scope);
    scope.squeeze_forks_left = state.forks_left;
    resume(&scope, state.rest, &state.x, results);
}

/* ---- Functions ---- */

/* `results` are those of the function, unless there is a continuation. */
static void call_function(const trp_node_args *args, const trp_op_function *function,
                          const continuation *after, trp_value *results)
{
    const trp_op_graph *body = &function->body;
    if (args->op.input_count > body->inputs.count || args->op.output_count > body->outputs.count)
        TRP_REJECT(args, "function %s has %zu inputs and %zu outputs, not %zu and %zu",
                   function->type, body->inputs.count, body->outputs.count, args->op.input_count,
                   args->op.output_count);
    trp_scope scope = inner_scope(args->scope);
    scope.outer = NULL;
    scope.function = function;
    scope.call = &args->op;
    lower_graph(&scope, body, args->inputs, args->op.input_count, after, results);
}

/* A reference to an attribute that has neither a value nor a default is dropped. */
static trp_operator resolve_references(const trp_scope *scope, trp_operator op)
{
    if (!scope->function)
        return op;
    trp_attribute *resolved =
        TRP_NEW_ARRAY(scope->sweep->region, trp_attribute, op.attribute_count);
    size_t count = 0;
    for (size_t i = 0; i < op.attribute_count; i++) {
        const trp_attribute *value = &op.attributes[i];
        if (value->kind == TRP_ATTRIBUTE_REFERENCE) {
            const char *name = value->strings[0];
            value = trp_find_attribute(scope->call->attributes, scope->call->attribute_count, name);
            if (!value)
                value = trp_find_attribute(scope->function->defaults.items,
                                           scope->function->defaults.count, name);
        }
        if (value) {
            resolved[count] = *value;
            resolved[count++].name = op.attributes[i].name;
        }
    }
    op.attributes = resolved;
    op.attribute_count = count;
    return op;
}

/* ---- The sweep ---- */

static trp_node_args *make_args(trp_scope *scope, const trp_op_node *node)
{
    sweep *state = scope->sweep;
    if (++state->lowered > MAX_LOWERED_NODES)
        trp_raise(state->region, TRP_ERR_LIMIT, "the model expands to more than %zu nodes",
                  MAX_LOWERED_NODES);
    trp_node_args args = {
        .graph = state->graph,
        .region = state->region,
        .node = node,
        .op = resolve_references(scope, node->op),
        .inputs = TRP_NEW_ARRAY(state->region, trp_value, node->op.input_count),
        .out = TRP_NEW_ARRAY(state->region, trp_value, node->op.output_count),
        .attribute_read = TRP_NEW_ARRAY(state->region, bool, node->op.attribute_count),
        .scope = scope,
    };
    /* These inputs are taken from before their DequantizeLinear, unless a device may claim the
     * operator: it must be offered the model's own. */
    size_t first_coded = 0, coded = 0;
    if (!trp_find_function(state->source, &args.op) &&
        !trp_may_be_claimed(state->graph, &args.op)) {
        trp_primitive product = strcmp(args.op.type, "Conv") == 0 ? TRP_PRIM_CONV : TRP_PRIM_MATMUL;
        if ((args.def = trp_blockwise_form(&args, &first_coded)))
            coded = 1;
        /* A device that takes no bytes is better off with its floats than with the CPU's bytes. */
        else if (trp_device_takes_bytes(state->graph, product) &&
                 (args.def = trp_coded_form(&args)))
            first_coded = 0, coded = 2;
    }
    for (size_t i = 0; i < node->op.input_count; i++)
        args.inputs[i] = i >= first_coded && i < first_coded + coded
                             ? trp_producer(&args, i)->inputs[0]
                             : look_up(scope, node->inputs[i]);
    return TRP_COPY(state->region, &args, 1);
}

/* The model and the device come from different hands, and callers trust the model's word. */
static void check_claimed_types(const trp_node_args *args)
{
    TRP_EACH (output, args->scope->graph->outputs)
        for (size_t i = 0; output->dtype && i < args->op.output_count; i++)
            if (output->dtype != args->out[i]->dtype &&
                strcmp(output->name, args->node->outputs[i]) == 0)
                trp_raise(args->region, TRP_ERR_TYPE,
                          "its device gives '%s' as %s, but the model declares %s", output->name,
                          trp_dtype_name(args->out[i]->dtype), trp_dtype_name(output->dtype));
}

static void lower_args(trp_node_args *args)
{
    if (!args->def && trp_try_custom(args->graph, &args->op, args->inputs, args->out)) {
        check_claimed_types(args);
        return;
    }
    const trp_op_function *function = trp_find_function(args->scope->sweep->source, &args->op);
    if (function) {
        trp_value *results = TRP_NEW_ARRAY(args->region, trp_value, function->body.outputs.count);
        call_function(args, function, NULL, results);
        memcpy(args->out, results, args->op.output_count * sizeof(trp_value));
        return;
    }
    const int newest = trp_outgrown_opset(&args->op);
    if (newest)
        TRP_REFUSE(
            args,
            "the model's opset %" PRId64 " of %s is newer than %d, the newest that troupe %s "
            "knows; upgrade troupe, or export for an older opset",
            args->op.opset, *args->op.domain ? args->op.domain : "ai.onnx", newest, trp_version());
    if (!args->def)
        args->def = trp_find_op(args->op.domain, args->op.type);
    if (!args->def)
        TRP_REFUSE(args, "operator %s%s%s is not supported%s", args->op.domain,
                   *args->op.domain ? "." : "", args->op.type,
                   trp_why_unclaimed(args->graph, &args->op, args->inputs));
    trp_check_op(args);
    if (!trp_may_stay_coded(args))
        trp_apply_op(args);
    trp_refuse_unread(args);
}

static void finish(const trp_scope *scope, const continuation *after, trp_value *results)
{
    trp_region *region = scope->sweep->region;
    const trp_op_graph *graph = scope->graph;
    trp_value *values = after ? TRP_NEW_ARRAY(region, trp_value, graph->outputs.count) : results;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        values[i] = look_up(scope, graph->outputs.items[i].name);
        if (!values[i])
            trp_raise(region, TRP_ERR_FORMAT, "output '%s' has no value",
                      graph->outputs.items[i].name);
        const trp_port *output = &graph->outputs.items[i];
        if (graph == scope->ranked && values[i]->kind == TRP_VALUE_TENSOR && output->rank >= 0 &&
            output->rank != values[i]->rank && output->kind == TRP_PORT_TENSOR)
            trp_raise(region, TRP_ERR_SHAPE, "the body gives '%s' rank %d, but declares rank %d",
                      output->name, values[i]->rank, output->rank);
    }
    if (after)
        resume(scope, after, values, results);
}

/* Returns whether it has lowered the rest too, in each of the node's branches. */
static bool lower_node(trp_node_args *args, const continuation *rest, trp_value *results)
{
    if (squeezes_by_data(args)) {
        trp_value x = args->inputs[0];
        squeeze_rest((squeezing){args, rest, x, x->rank - 1, args->scope->squeeze_forks_left},
                     results);
        return true;
    }
    lower_args(args);
    if (args->def && args->def->lower == trp_lower_if && must_fork(args, rest)) {
        lower_branches(args, rest, begin_fork(args, rest), results);
        return true;
    }
    const trp_op_function *function = trp_find_function(args->scope->sweep->source, &args->op);
    if (function && must_fork(args, rest)) {
        begin_fork(args, rest);
        call_function(args, function, rest, results);
        return true;
    }
    bind_outputs(args->scope, args->node, args->out, args->def ? args : NULL);
    return false;
}

static void lower_from(trp_scope *scope, size_t first, const continuation *after,
                       trp_value *results)
{
    for (size_t position = first; position < scope->graph->nodes.count; position++) {
        const trp_op_node *node = &scope->graph->nodes.items[position];
        const trp_op_node *enclosing = trp_graph_set_origin(scope->sweep->graph, node);
        const bool forks =
            lower_node(make_args(scope, node), &(continuation){scope, position, after}, results);
        trp_graph_set_origin(scope->sweep->graph, enclosing);
        if (forks)
            return;
    }
    finish(scope, after, results);
}

void trp_lower(trp_graph *graph, const trp_source *source, const trp_value *inputs,
               trp_value *outputs)
{
    trp_region *region = trp_graph_region(graph);
    sweep state = {graph, region, source};
    trp_scope scope = {.sweep = &state, .squeeze_forks_left = MAX_SQUEEZE_FORKS};
    lower_graph(&scope, &source->graph, inputs, source->graph.inputs.count, NULL, outputs);
}
