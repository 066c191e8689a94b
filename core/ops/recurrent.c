/* RNN, GRU and LSTM: one product for the inputs of all steps, then a loop for the states. */
#include "ops/formulas.h"

#include <math.h>
#include <strings.h>

/* Each is also its number of gates. */
enum cell {
    RNN = 1,
    GRU = 3,
    LSTM = 4
};
enum input {
    X,
    WEIGHTS,
    RECURRENT_WEIGHTS,
    BIASES,
    LENGTHS,
    INITIAL_HIDDEN,
    INITIAL_CELL,
    PEEPHOLES
};
#define MAX_ACTIVATIONS 3

typedef struct activation {
    trp_activation_kind kind;
    double alpha, beta;
} activation;

/* One direction of one node. */
typedef struct layer {
    const trp_node_args *args;
    trp_sym width;
    const activation *activations;
    trp_value projected; /* [step, batch, gates * width], in the order of the trips. */
    trp_value times;     /* [step]: each trip's time. */
    trp_value weights;   /* [width, gates * width] */
    trp_value late_bias; /* GRU's recurrent bias for the candidate, if the reset gate scales it. */
    trp_value peepholes;
    double clip;
    bool couples_gates, resets_last;
} layer;

static trp_activation_kind find_activation(const trp_node_args *args, const char *name)
{
    for (int kind = 0; kind < TRP_ACTIVATION_COUNT; kind++)
        if (strcasecmp(trp_activations[kind].name, name) == 0)
            return (trp_activation_kind)kind;
    TRP_REJECT(args, "'%s' is not an activation", name);
}

static double next_parameter(trp_reals *list, double absent)
{
    if (list->count == 0)
        return absent;
    list->count--;
    return *list->items++;
}

static void read_activations(const trp_node_args *args, size_t each, size_t directions,
                             activation *out)
{
    const trp_attribute *names = trp_attr(args, "activations", TRP_ATTRIBUTE_STRINGS);
    size_t given = names ? names->count : 0;
    if (given && given < each * directions)
        TRP_REJECT(args, "there are %zu activations, not %zu", given, each * directions);
    trp_reals alphas = trp_attr_reals(args, "activation_alpha");
    trp_reals betas = trp_attr_reals(args, "activation_beta");
    for (size_t i = 0; i < each * directions; i++) {
        trp_activation_kind kind = each > 1 && i % each == 0 ? TRP_SIGMOID : TRP_TANH;
        if (given)
            kind = find_activation(args, names->strings[i]);
        const trp_activation_def *def = &trp_activations[kind];
        out[i] =
            (activation){kind, def->parameter_count > 0 ? next_parameter(&alphas, def->alpha) : 0,
                         def->parameter_count > 1 ? next_parameter(&betas, def->beta) : 0};
    }
}

static trp_value apply(const activation *function, trp_value x)
{
    return trp_activate(function->kind, x, function->alpha, function->beta);
}

static trp_value activate_gate(const layer *self, int which, trp_value x)
{
    if (self->clip < INFINITY)
        x = clamp(x, number(x, -self->clip), number(x, self->clip));
    return apply(&self->activations[which], x);
}

/* Gates lie side by side along the last axis. */
static trp_value gates(const layer *self, trp_value all, int first, int count)
{
    return part(all, all->rank - 1, sym_times(self->width, first), sym_times(self->width, count));
}

static trp_value lstm_gate(const layer *self, trp_value sums, int which, trp_value cell)
{
    trp_value x = gates(self, sums, which, 1);
    if (self->peepholes)
        x = add(x, multiply(gates(self, self->peepholes, which, 1), cell));
    return activate_gate(self, 0, x);
}

static void lstm_step(const layer *self, trp_value x, const trp_value *state, trp_value *next)
{
    enum {
        INPUT,
        OUTPUT,
        FORGET,
        CANDIDATE
    };
    trp_value sums = add(trp_matmul(state[0], self->weights), x);
    trp_value input = lstm_gate(self, sums, INPUT, state[1]);
    trp_value forget = self->couples_gates ? subtract(number(input, 1), input)
                                           : lstm_gate(self, sums, FORGET, state[1]);
    trp_value candidate = activate_gate(self, 1, gates(self, sums, CANDIDATE, 1));
    next[1] = add(multiply(forget, state[1]), multiply(input, candidate));
    next[0] =
        multiply(lstm_gate(self, sums, OUTPUT, next[1]), apply(&self->activations[2], next[1]));
}

static trp_value gru_step(const layer *self, trp_value x, trp_value hidden)
{
    enum {
        UPDATE,
        RESET,
        CANDIDATE
    };
    bool reset_last = self->resets_last;
    trp_value sums = trp_matmul(hidden, gates(self, self->weights, 0, reset_last ? 3 : 2));
    trp_value update =
        activate_gate(self, 0, add(gates(self, sums, UPDATE, 1), gates(self, x, UPDATE, 1)));
    trp_value reset =
        activate_gate(self, 0, add(gates(self, sums, RESET, 1), gates(self, x, RESET, 1)));
    trp_value memory;
    if (reset_last) {
        memory = gates(self, sums, CANDIDATE, 1);
        memory = multiply(reset, self->late_bias ? add(memory, self->late_bias) : memory);
    } else {
        memory = trp_matmul(multiply(reset, hidden), gates(self, self->weights, CANDIDATE, 1));
    }
    trp_value candidate = activate_gate(self, 1, add(memory, gates(self, x, CANDIDATE, 1)));
    return add(multiply(subtract(number(update, 1), update), candidate), multiply(update, hidden));
}

static size_t state_count(const trp_node_args *args)
{
    return args->def->variant == LSTM ? 2 : 1;
}

static void step(void *context, trp_value trip, const trp_value *state, trp_value *results)
{
    const layer *self = context;
    const trp_node_args *args = self->args;
    trp_value x = trp_take(self->projected, 0, trip), *next = results + 1;
    if (args->def->variant == LSTM)
        lstm_step(self, x, state, next);
    else if (args->def->variant == GRU)
        next[0] = gru_step(self, x, state[0]);
    else
        next[0] = activate_gate(self, 0, add(trp_matmul(state[0], self->weights), x));
    trp_value output = next[0];
    if (trp_in(args, LENGTHS)) {
        trp_value lengths = trp_insert_axis(trp_cast(trp_in(args, LENGTHS), TRP_I64), 1);
        trp_value running = less(trp_take(self->times, 0, trip), lengths);
        output = zero_unless(running, output);
        for (size_t i = 0; i < state_count(args); i++)
            next[i] = trp_select(running, next[i], state[i]);
    }
    if (trp_wants(args, 0))
        next[state_count(args)] = output;
}

/* The results are the last states, and then every step's output. */
static void run_steps(layer *self, const trp_value *initial, trp_value *results)
{
    const trp_node_args *args = self->args;
    const trp_sym steps = self->times->dims[0];
    const size_t states = state_count(args);
    if (!trp_sym_is(steps, 0)) {
        trp_loop(args->graph,
                 &(trp_loop_spec){trp_from_sym(args->graph, steps), NULL, initial, states,
                                  trp_wants(args, 0), step, self},
                 results);
        return;
    }
    for (size_t i = 0; i < states; i++)
        results[i] = initial[i];
    results[states] = gates(self, self->projected, 0, 1);
}

static void project_inputs(layer *self, trp_value x, int direction)
{
    const trp_node_args *args = self->args;
    self->clip = trp_attr_real(args, "clip", INFINITY);
    self->couples_gates = args->def->variant == LSTM && trp_attr_flag(args, "input_forget", false);
    self->resets_last =
        args->def->variant == GRU && trp_attr_flag(args, "linear_before_reset", false);
    self->projected = trp_matmul(x, trp_flip_matrix(pick(trp_in(args, WEIGHTS), 0, direction)));
    if (!trp_in(args, BIASES))
        return;
    trp_value biases = pick(trp_in(args, BIASES), 0, direction);
    trp_value recurrent = gates(self, biases, args->def->variant, args->def->variant);
    if (self->resets_last) {
        self->late_bias = gates(self, recurrent, 2, 1);
        recurrent =
            trp_pad_axis(gates(self, recurrent, 0, 2), 0, TRP_SYM(0), self->width, number(x, 0));
    }
    self->projected =
        add(self->projected, add(gates(self, biases, 0, args->def->variant), recurrent));
}

static void check_inputs(const trp_node_args *args, trp_value x, trp_sym directions, trp_sym width)
{
    trp_sym rows = sym_times(width, args->def->variant);
    TRP_EXPECT_DIMS(args, WEIGHTS, directions, rows, x->dims[2]);
    TRP_EXPECT_DIMS(args, RECURRENT_WEIGHTS, directions, rows, width);
    if (trp_in(args, BIASES))
        TRP_EXPECT_DIMS(args, BIASES, directions, sym_times(rows, 2));
    if (trp_in(args, LENGTHS))
        TRP_EXPECT_DIMS(args, LENGTHS, x->dims[1]);
    if (args->def->variant == LSTM && trp_in(args, PEEPHOLES))
        TRP_EXPECT_DIMS(args, PEEPHOLES, directions, sym_times(width, 3));
    bool batch_first = trp_attr_flag(args, "layout", false);
    for (size_t i = INITIAL_HIDDEN; i < INITIAL_HIDDEN + state_count(args); i++)
        if (trp_in(args, i))
            TRP_EXPECT_DIMS(args, i, batch_first ? x->dims[1] : directions,
                            batch_first ? directions : x->dims[1], width);
}

/* A sequence of no steps ends in a state of zeros, as in ONNX Runtime. */
static trp_value has_steps(const trp_node_args *args, trp_value x)
{
    trp_value lengths = trp_in(args, LENGTHS) ? trp_insert_axis(trp_in(args, LENGTHS), 1)
                                              : trp_from_sym(args->graph, x->dims[0]);
    return less(number(lengths, 0), lengths);
}

static void recurrent(const trp_node_args *args)
{
    enum {
        FORWARD,
        REVERSE,
        BOTH
    } order = TRP_CHOICE(args, "direction", "forward", "reverse", "bidirectional");
    int directions = order == BOTH ? 2 : 1, batch_first = trp_attr_flag(args, "layout", false);
    size_t states = state_count(args),
           each = args->def->variant == RNN ? 1 : (size_t)args->def->variant - 1;
    trp_value x = trp_move_axis(trp_expect_rank(args, X, 3, 3), batch_first, 0);
    trp_sym width = trp_has_attr(args, "hidden_size")
                        ? TRP_SYM(trp_attr_count(args, "hidden_size", 0))
                        : last_dim(trp_expect_rank(args, RECURRENT_WEIGHTS, 3, 3));
    check_inputs(args, x, TRP_SYM(directions), width);
    activation activations[2 * MAX_ACTIVATIONS];
    read_activations(args, each, (size_t)directions, activations);

    trp_value outputs[3][2];
    for (int direction = 0; direction < directions; direction++) {
        layer self = {args, width, &activations[(size_t)direction * each],
                      .times = trp_iota(args->graph, x->dims[0]),
                      .weights =
                          trp_flip_matrix(pick(trp_in(args, RECURRENT_WEIGHTS), 0, direction))};
        if (args->def->variant == LSTM && trp_in(args, PEEPHOLES))
            self.peepholes = pick(trp_in(args, PEEPHOLES), 0, direction);
        project_inputs(&self, x, direction);
        bool backward = order == REVERSE || direction == 1;
        if (backward) {
            self.projected = trp_reverse(self.projected, 0);
            self.times = trp_reverse(self.times, 0);
        }
        trp_value initial[2], results[3];
        for (size_t i = 0; i < states; i++) {
            trp_value given = trp_in(args, INITIAL_HIDDEN + i);
            initial[i] = given ? pick(given, batch_first, direction)
                               : trp_expand(number(x, 0), TRP_DIMS(x->dims[1], width));
        }
        run_steps(&self, initial, results);
        if (trp_wants(args, 0))
            outputs[0][direction] = backward ? trp_reverse(results[states], 0) : results[states];
        for (size_t i = 0; i < states; i++)
            outputs[1 + i][direction] = zero_unless(has_steps(args, x), results[i]);
    }
    if (trp_wants(args, 0))
        args->out[0] =
            trp_move_axis(trp_stack(outputs[0], (size_t)directions, 1), 2, batch_first ? 0 : 2);
    for (size_t i = 1; i <= states; i++)
        if (trp_wants(args, i))
            args->out[i] = trp_stack(outputs[i], (size_t)directions, batch_first);
}

static const trp_op_def rows[] = {
    {"GRU", 1, 3, 6, 2, TRP_FLOATS, recurrent, TRP_IN_F32, GRU, .ignored = "output_sequence"},
    {"LSTM", 1, 3, 8, 3, TRP_FLOATS, recurrent, TRP_IN_F32, LSTM, .ignored = "output_sequence"},
    {"RNN", 1, 3, 6, 2, TRP_FLOATS, recurrent, TRP_IN_F32, RNN, .ignored = "output_sequence"},
};
TRP_FAMILY(trp_recurrent_ops, "Recurrent layers", rows);
