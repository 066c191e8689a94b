/* Loop and Scan. If is part of the sweep. */
#include "ops/formulas.h"
#include "ops/scope.h"

#include <string.h>

/* So few trips are better unrolled, which keeps the sizes of what they append known. */
#define FEW_TRIPS 64

typedef struct loop {
    const trp_node_args *args;
    const trp_op_graph *body;
    size_t carried_count;
} loop;

static trp_value *new_values(const trp_node_args *args, size_t count)
{
    return TRP_NEW_ARRAY(args->region, trp_value, count);
}

static void expect_tensor(const trp_node_args *args, trp_value result)
{
    if (result->kind != TRP_VALUE_TENSOR)
        TRP_REFUSE(args, "the body's condition and states must be tensors of one rank");
}

/* Some exporters declare the trip number and the condition as vectors of one. */
static trp_value as_declared(trp_value scalar, const trp_port *input)
{
    return input->rank == 1 ? trp_insert_axis(scalar, 0) : scalar;
}

static void loop_body(void *context, trp_value trip, const trp_value *carried, trp_value *results)
{
    const loop *self = context;
    const trp_node_args *args = self->args;
    trp_value *inputs = new_values(args, 2 + self->carried_count);
    inputs[0] = as_declared(trip, &self->body->inputs.items[0]);
    inputs[1] = as_declared(trp_integer(args->graph, TRP_BOOL, 1), &self->body->inputs.items[1]);
    for (size_t i = 0; i < self->carried_count; i++)
        inputs[2 + i] = carried[i];
    trp_lower_body(args, self->body, inputs, results);
    expect_tensor(args, results[0]);
}

/* ---- Sequences that a Loop only appends to: each trip starts them empty, and what it adds is
 * stacked as a scan output is ---- */

typedef struct appending {
    loop loop;
    const trp_loop_spec *plain;
    const size_t *appends; /* For each carried value; 0 for one that is truly carried. */
    /* If each sequence is only concatenated afterwards, the axis for each carried value. The loop
     * then does that itself, so the tensors may differ in length. Else NULL. */
    const int64_t *join_axes;
} appending;

static void appending_body(void *context, trp_value trip, const trp_value *carried,
                           trp_value *results)
{
    const appending *self = context;
    const trp_node_args *args = self->loop.args;
    size_t count = self->plain->carried_count, scans = self->plain->scan_count;
    trp_value *inputs = new_values(args, count), *made = new_values(args, 1 + count + scans);
    for (size_t i = 0; i < count; i++)
        inputs[i] = self->appends[i]
                        ? trp_sequence(args->graph, self->plain->initial[i]->dtype, inputs, 0)
                        : *carried++;
    loop_body((void *)&self->loop, trip, inputs, made);
    *results++ = *made++;
    for (size_t i = 0; i < count + scans; i++)
        if (i >= count || !self->appends[i])
            *results++ = made[i];
    for (size_t i = 0; i < count; i++) {
        if (self->appends[i] && self->join_axes) {
            trp_value *items = new_values(args, self->appends[i]);
            for (size_t item = 0; item < self->appends[i]; item++) {
                trp_value x = made[i]->items[item];
                items[item] = trp_move_axis(x, trp_axis(args, self->join_axes[i], x->rank), 0);
                if (x->rank != items[0]->rank)
                    TRP_MISFIT(args, "cannot join tensors of rank %d and %d", items[0]->rank,
                               x->rank);
            }
            *results++ = trp_concat(items, self->appends[i], 0);
            continue;
        }
        for (size_t item = 0; item < self->appends[i]; item++)
            *results++ = made[i]->items[item];
    }
}

static const int64_t *find_join_axes(const trp_node_args *args, const size_t *appends, size_t count)
{
    int64_t *axes = TRP_NEW_ARRAY(args->region, int64_t, count);
    for (size_t i = 0; i < count; i++) {
        if (!appends[i])
            continue;
        const trp_op_node *reader = trp_only_reader(args, i);
        if (!reader || !trp_is_op(&reader->op, "", "ConcatFromSequence"))
            return NULL;
        for (size_t n = 0; n < reader->op.attribute_count; n++) {
            const trp_attribute *given = &reader->op.attributes[n];
            const bool is_axis = strcmp(given->name, "axis") == 0;
            if (given->kind != TRP_ATTRIBUTE_INTS || given->count != 1 ||
                (!is_axis && given->ints[0]))
                return NULL;
            axes[i] = is_axis ? given->ints[0] : axes[i];
        }
    }
    return axes;
}

/* A loop of no trips cannot know its pieces' other sizes, so it takes those of `like`. */
static trp_value fit_if_empty(trp_value joined, int axis, trp_value like)
{
    if (like->rank != joined->rank)
        return joined;
    const trp_sym is_empty = trp_sym_equal(joined->dims[axis], TRP_SYM(0));
    trp_sym dims[TRP_MAX_RANK];
    for (int i = 0; i < joined->rank; i++)
        dims[i] = i == axis || trp_sym_same(like->dims[i], joined->dims[i])
                      ? joined->dims[i]
                      : trp_sym_select(is_empty, like->dims[i], joined->dims[i]);
    return trp_reshape(joined, joined->rank, dims);
}

/* The sequence, then all that the loop has appended as one tensor, which its reader cannot tell. */
static trp_value with_joined(const trp_node_args *args, trp_value sequence, trp_value added,
                             int64_t join_axis)
{
    trp_value before = trp_itemized(sequence), *items = new_values(args, before->item_count + 1);
    for (size_t item = 0; item < before->item_count; item++)
        items[item] = before->items[item];
    const int axis = trp_axis(args, join_axis, added->rank);
    added = trp_move_axis(added, 0, axis);
    items[before->item_count] = before->item_count ? fit_if_empty(added, axis, items[0]) : added;
    return trp_sequence(args->graph, added->dtype, items, before->item_count + 1);
}

static bool has_late_slices(trp_value stack)
{
    for (int axis = 1; axis < stack->rank; axis++)
        if (trp_sym_is_late(stack->dims[axis]))
            return true;
    return false;
}

/* The sequence, then the stacks' slices in turn. NULL if their shapes may differ, and the loop can
 * be unrolled instead. */
static trp_value extended(trp_value sequence, const trp_value *stacks, size_t count)
{
    if (trp_sym_is(stacks[0]->dims[0], 0))
        return sequence;
    for (size_t i = 0; i < count; i++) {
        bool is_even = stacks[i]->rank == stacks[0]->rank;
        for (int axis = 1; is_even && axis < stacks[0]->rank; axis++)
            is_even = trp_sym_same(stacks[i]->dims[axis], stacks[0]->dims[axis]);
        if (stacks[i]->rank != stacks[0]->rank ||
            ((!is_even || has_late_slices(stacks[i])) && !trp_sym_is_late(stacks[i]->dims[0])))
            return NULL;
    }
    trp_value stack = trp_merge_axes(trp_stack(stacks, count, 1), 0, 2);
    if (sequence->item_count > 0 && sequence->dtype != stack->dtype)
        return NULL;
    return trp_with_stack(trp_itemized(sequence), stack);
}

static bool try_appending(const loop *self, const trp_loop_spec *plain)
{
    const trp_node_args *args = self->args;
    size_t *appends = TRP_NEW_ARRAY(args->region, size_t, plain->carried_count), stacks = 0;
    trp_value *initial = new_values(args, plain->carried_count);
    appending context = {*self, plain, appends};
    trp_loop_spec spec = {plain->trip_count, plain->condition, initial, 0,
                          plain->scan_count, appending_body,   &context};
    for (size_t i = 0; i < plain->carried_count; i++) {
        if (plain->initial[i]->kind == TRP_VALUE_SEQUENCE)
            appends[i] = trp_count_appends(args, self->body, self->body->inputs.items[2 + i].name,
                                           self->body->outputs.items[1 + i].name);
        if (!appends[i] && plain->initial[i]->kind != TRP_VALUE_TENSOR)
            return false;
        if (!appends[i])
            initial[spec.carried_count++] = plain->initial[i];
        stacks += appends[i];
    }
    if (stacks == 0)
        return false;
    int64_t trips = INT64_MAX;
    const bool is_fixed =
        !plain->trip_count || trp_sym_constant(trp_only_sym(plain->trip_count), &trips);
    if (!is_fixed || trips > FEW_TRIPS)
        context.join_axes = find_join_axes(args, appends, plain->carried_count);
    const int64_t *join_axes = context.join_axes;
    if (join_axes) {
        /* With no real bound, a condition on a counter may still end it after a few trips. */
        if (is_fixed && trips >= TRP_MAX_COUNT && trp_try_unroll(args->graph, plain, args->out))
            return true;
        stacks = spec.joined_count = plain->carried_count - spec.carried_count;
    }
    size_t others = spec.carried_count + spec.scan_count;
    spec.scan_count += stacks;
    trp_value *results = new_values(args, others + stacks), *next_stack = results + others;
    trp_loop(args->graph, &spec, results);
    /* A condition on a counter looks like one on data, until it is followed trip by trip. */
    if (!join_axes && trp_sym_is_late(next_stack[0]->dims[0]) &&
        trp_try_unroll(args->graph, plain, args->out))
        return true;
    for (size_t i = 0; i < plain->carried_count + plain->scan_count; i++) {
        size_t count = i < plain->carried_count ? appends[i] : 0;
        args->out[i] = !count      ? *results++
                       : join_axes ? with_joined(args, plain->initial[i], *next_stack, join_axes[i])
                                   : extended(plain->initial[i], next_stack, count);
        next_stack += join_axes ? count > 0 : count;
        if (!args->out[i])
            return false;
    }
    return true;
}

/* Whether the body picks from an outer sequence whose tensors may differ in shape. */
static bool picks_uneven_items(const loop *self)
{
    TRP_EACH (node, self->body->nodes) {
        if (!trp_is_op(&node->op, "", "SequenceAt") || !node->op.input_count)
            continue;
        trp_value list = trp_visible_value(self->args, node->inputs[0]);
        if (list && list->kind == TRP_VALUE_SEQUENCE && list->item_count &&
            !trp_has_one_shape(list))
            return true;
    }
    return false;
}

static void loop_op(const trp_node_args *args)
{
    size_t carried = TRP_MAX(args->op.input_count, 2) - 2, outputs = args->op.output_count;
    if (outputs < carried)
        TRP_REJECT(args, "there are %zu outputs for %zu carried values", outputs, carried);
    loop self = {args, trp_attr_graph(args, "body", 2 + carried, 1 + outputs), carried};
    /* With no condition input, the specification ignores the body's. But onnxscript writes a `for`
     * with a `break` that way, and ONNX Runtime obeys it. */
    trp_loop_spec spec = {.condition = trp_integer(args->graph, TRP_BOOL, 1),
                          .initial = trp_ins(args, 2, carried),
                          .carried_count = carried,
                          .scan_count = outputs - carried,
                          .body = loop_body,
                          .context = &self,
                          .declared_scans = self.body->outputs.items + 1 + carried};
    if (trp_in(args, 0) && trp_expect_type(args, 0, TRP_INDICES))
        spec.trip_count = trp_cast(trp_scalar_input(args, 0), TRP_I64);
    if (trp_in(args, 1) && trp_expect_type(args, 1, TRP_BOOLS))
        spec.condition = trp_scalar_input(args, 1);
    for (size_t i = 0; i < carried; i++)
        if (!spec.initial[i])
            TRP_REJECT(args, "input %zu is missing", 2 + i);
    if (picks_uneven_items(&self) && trp_try_unroll(args->graph, &spec, args->out))
        return;
    if (!try_appending(&self, &spec))
        trp_loop(args->graph, &spec, args->out);
}

typedef struct scan {
    loop loop;
    size_t scanned_count;
    const trp_value *inputs; /* The states, then the tensors to scan along their first axis. */
} scan;

/* Item `index` of a list attribute that has one for each of `count` values; 0 if absent. */
static int64_t setting(const trp_node_args *args, const char *name, size_t index, size_t count)
{
    trp_ints list = trp_attr_ints(args, name);
    if (list.count)
        trp_expect_length(args, name, list.count, count);
    return list.count ? list.items[index] : 0;
}

static void scan_body(void *context, trp_value trip, const trp_value *carried, trp_value *results)
{
    const scan *self = context;
    const trp_node_args *args = self->loop.args;
    size_t states = self->loop.carried_count;
    trp_value *inputs = new_values(args, states + self->scanned_count);
    for (size_t i = 0; i < states + self->scanned_count; i++)
        inputs[i] = i < states ? carried[i] : trp_take(self->inputs[i], 0, trip);
    trp_lower_body(args, self->loop.body, inputs, results + 1);
    for (size_t i = 0; i < states; i++)
        expect_tensor(args, results[1 + i]);
}

/* `inputs` are as the node gives them, and are rearranged in place. */
static void run_scan(scan self, trp_value *inputs, trp_value *results)
{
    const trp_node_args *args = self.loop.args;
    size_t states = self.loop.carried_count, scans = args->op.output_count - states;
    const char *directions = args->op.opset < 9 ? "directions" : "scan_input_directions";
    for (size_t i = 0; i < self.scanned_count; i++) {
        trp_value x = inputs[states + i];
        int axis = trp_axis(args, setting(args, "scan_input_axes", i, self.scanned_count), x->rank);
        x = trp_move_axis(x, axis, 0);
        inputs[states + i] =
            setting(args, directions, i, self.scanned_count) ? trp_reverse(x, 0) : x;
        TRP_REQUIRE(args->graph, trp_sym_equal(x->dims[0], inputs[states]->dims[0]),
                    "scanned inputs have lengths {} and {}", TRP_NUMBER(inputs[states]->dims[0]),
                    TRP_NUMBER(x->dims[0]));
    }
    self.inputs = inputs;
    trp_value trips = trp_from_sym(args->graph, inputs[states]->dims[0]);
    trp_loop(args->graph,
             &(trp_loop_spec){trips, NULL, inputs, states, scans, scan_body, &self,
                              self.loop.body->outputs.items + states},
             results);
    for (size_t i = 0; i < scans; i++) {
        trp_value y = results[states + i];
        if (setting(args, "scan_output_directions", i, scans))
            y = trp_reverse(y, 0);
        results[states + i] = trp_move_axis(
            y, 0, trp_axis(args, setting(args, "scan_output_axes", i, scans), y->rank));
    }
}

/* In opset 8 every input and output has a batch axis first. */
static void scan_one_of_batch(void *context, trp_value trip, const trp_value *carried,
                              trp_value *results)
{
    (void)carried;
    const scan *self = context;
    size_t count = self->loop.carried_count + self->scanned_count;
    trp_value *inputs = new_values(self->loop.args, count);
    for (size_t i = 0; i < count; i++)
        inputs[i] = trp_take(self->inputs[i], 0, trip);
    run_scan(*self, inputs, results + 1);
}

static void scan_op(const trp_node_args *args)
{
    size_t first = args->op.opset < 9, outputs = args->op.output_count;
    size_t scanned = (size_t)trp_attr_count(args, "num_scan_inputs", 0);
    if (first + scanned > args->op.input_count || args->op.input_count - first - scanned > outputs)
        TRP_REJECT(args, "num_scan_inputs does not fit the number of inputs and outputs");
    size_t count = args->op.input_count - first;
    for (size_t i = first; i < args->op.input_count; i++)
        trp_expect_rank(args, i, (int)first, TRP_MAX_RANK);
    trp_value *inputs = trp_ins(args, first, count);
    scan self = {
        {args, trp_attr_graph(args, "body", count, outputs), count - scanned}, scanned, inputs};
    if (!first) {
        run_scan(self, inputs, args->out);
        return;
    }
    trp_value batch = trp_from_sym(args->graph, self.inputs[0]->dims[0]);
    trp_loop(args->graph, &(trp_loop_spec){batch, NULL, NULL, 0, outputs, scan_one_of_batch, &self},
             args->out);
}

static const trp_op_def rows[] = {
    {"If", 1, 1, 1, TRP_MANY, TRP_BOOLS, trp_lower_if,
     .limits = "Where data decides, sequences need one length and the same ranks in both branches, "
               "and an optional must be empty in both or neither."},
    {"Loop", 1, 0, TRP_MANY, TRP_MANY, TRP_INDICES, loop_op, TRP_ANY_KIND,
     .limits = "Where data decides the trips, a sequence can only be appended to: in one shape, "
               "unless it is then concatenated."},
    {"Scan", 8, 0, TRP_MANY, TRP_MANY, TRP_EVERY_TYPE, scan_op, TRP_ANY_KIND,
     .limits = "No sequence_lens in opset 8."},
};
TRP_FAMILY(trp_control_ops, "Control flow", rows);
