/* The matcher's step for activations: sigmoid, tanh, and those that multiply a value by a gate of
 * itself, such as SiLU, GELU, hard swish, leaky ReLU and the square. It goes by algebra, so
 * spelling and scaling on either side do not matter. */
#include "epilogue/match.h"

#include <math.h>

typedef struct line {
    double slope, shift;
} line;

typedef enum shape {
    UNKNOWN,
    CONSTANT,    /* outer.shift */
    LINE,        /* outer(x) */
    IS_NEGATIVE, /* argument(x) < 0 */
    FUNCTION,    /* outer(function(argument(x))) */
    GATED,       /* outer(factor(x) * gate(argument(x))) */
    BOUNDED,     /* The same, between `floor` and `ceiling` */
} shape;

/* What an instruction computes from x. */
typedef struct value {
    shape shape;
    trp_gate_kind kind;
    line outer, argument, factor;
    double low, high;
    double floor, ceiling;
    bool has_factor;
} value;

static const line identity = {1, 0};
static const value unknown = {UNKNOWN};

static value then_line(value v, double slope, double shift)
{
    v.outer = (line){v.outer.slope * slope, v.outer.shift * slope + shift};
    return v.shape == LINE || v.shape == FUNCTION || v.shape == GATED ? v : unknown;
}

static value function_of(value v, trp_gate_kind kind)
{
    const value function = {FUNCTION, kind, identity, v.outer, .low = -INFINITY, .high = INFINITY};
    return v.shape == LINE ? function : unknown;
}

/* A whole activation, as yet without bounds. */
static value activation_of(value v)
{
    if (v.shape == BOUNDED)
        return v;
    if (v.shape == FUNCTION && (v.kind == TRP_GATE_SIGMOID || v.kind == TRP_GATE_TANH))
        v.factor = (line){0, 1};
    else if (v.shape != GATED)
        return unknown;
    v.has_factor = v.shape == GATED;
    v.shape = BOUNDED;
    v.floor = -INFINITY;
    v.ceiling = INFINITY;
    return v;
}

static value bounded(value v, double low, double high)
{
    value whole = activation_of(v);
    if (whole.shape == BOUNDED) {
        whole.floor = fmax(whole.floor, low);
        whole.ceiling = fmin(whole.ceiling, high);
        return whole.floor < whole.ceiling ? whole : unknown;
    }
    if (v.shape == LINE)
        v = function_of(v, TRP_GATE_CLAMP);
    if (v.shape != FUNCTION || v.kind != TRP_GATE_CLAMP || v.outer.slope != 1 || v.outer.shift != 0)
        return unknown;
    v.low = fmax(v.low, low);
    v.high = fmin(v.high, high);
    return v.low < v.high ? v : unknown;
}

static value with_constant(trp_scalar_op op, value v, double constant)
{
    switch (op) {
    case TRP_OP_ADD:
        return then_line(v, 1, constant);
    case TRP_OP_SUB:
        return then_line(v, 1, -constant);
    case TRP_OP_MUL:
        return then_line(v, constant, 0);
    case TRP_OP_DIV:
        return then_line(v, 1 / constant, 0);
    case TRP_OP_MAX:
        return bounded(v, constant, INFINITY);
    case TRP_OP_MIN:
        return bounded(v, -INFINITY, constant);
    case TRP_OP_LESS:
        return v.shape == LINE && constant == 0 ? (value){IS_NEGATIVE, .argument = v.outer}
                                                : unknown;
    default:
        return unknown;
    }
}

static value product_of(value factor, value gate)
{
    if (gate.shape == LINE)
        gate = function_of(gate, TRP_GATE_CLAMP);
    const double shift = gate.kind == TRP_GATE_ERF ? gate.outer.slope : 0;
    if (factor.shape != LINE || gate.shape != FUNCTION || gate.outer.shift != shift)
        return unknown;
    gate.shape = GATED;
    gate.factor = factor.outer;
    gate.outer.shift = 0;
    return gate;
}

static value choice_of(value condition, value yes, value no)
{
    if (condition.shape != IS_NEGATIVE || yes.shape != LINE || no.shape != LINE ||
        yes.outer.shift != 0 || no.outer.shift != 0)
        return unknown;
    return (value){GATED,    TRP_GATE_STEP,   identity,      condition.argument,
                   identity, yes.outer.slope, no.outer.slope};
}

static value evaluate(const trp_instruction *instruction, const value *values)
{
    const trp_scalar_op op = instruction->op;
    if (instruction->dtype != (op == TRP_OP_LESS ? TRP_BOOL : TRP_F32))
        return unknown;
    if (op == TRP_OP_CONSTANT && isfinite((float)instruction->real))
        return (value){CONSTANT, .outer.shift = (float)instruction->real};
    value args[3] = {0};
    for (int i = 0; i < trp_scalar_op_arity(op); i++)
        args[i] = values[instruction->args[i]];
    if (op == TRP_OP_SIGMOID || op == TRP_OP_ERF)
        return function_of(args[0], op == TRP_OP_ERF ? TRP_GATE_ERF : TRP_GATE_SIGMOID);
    if (op == TRP_OP_TANH)
        return function_of(args[0], TRP_GATE_TANH);
    if (op == TRP_OP_SELECT)
        return choice_of(args[0], args[1], args[2]);
    const bool commutes =
        op == TRP_OP_ADD || op == TRP_OP_MUL || op == TRP_OP_MAX || op == TRP_OP_MIN;
    const int first = commutes && (args[0].shape == CONSTANT ||
                                   (args[0].shape == FUNCTION && args[1].shape == LINE));
    if (args[!first].shape == CONSTANT)
        return with_constant(op, args[first], args[!first].outer.shift);
    return op == TRP_OP_MUL ? product_of(args[first], args[!first]) : unknown;
}

/* Constants that were multiplied together may have left the range of f32. */
static bool narrow(line wide, trp_affine *out)
{
    /* Adding -0 changes nothing, not even the sign of a zero. */
    *out = (trp_affine){(float)wide.slope, wide.shift == 0 ? -0.0F : (float)wide.shift};
    return isnormal(out->slope) && isfinite(out->shift);
}

bool trp_match_activation(const trp_area *area, int x, trp_activation *out)
{
    enum {
        MAX_LENGTH = 32
    };
    const trp_instruction *store = &area->code[area->length - 1];
    if (area->length > MAX_LENGTH || store->op != TRP_OP_STORE)
        return false;
    value values[MAX_LENGTH];
    for (int i = 0; i < area->length - 1; i++) {
        values[i] = i == x ? (value){LINE, .outer = identity} : evaluate(&area->code[i], values);
        if (i > x && values[i].shape == UNKNOWN)
            return false;
    }
    const value v = activation_of(values[store->args[0]]);
    const line factor = {v.factor.slope * v.outer.slope, v.factor.shift * v.outer.slope};
    trp_activation gate = {v.kind, .low = (float)v.low, .high = (float)v.high,
                           .floor = (float)v.floor, .ceiling = (float)v.ceiling};
    trp_affine outer;
    if (v.shape != BOUNDED || !(narrow(factor, &gate.factor) || !v.has_factor) ||
        !narrow(v.argument, &gate.argument) || !narrow(v.outer, &outer))
        return false;
    gate.shift = outer.shift;
    *out = gate;
    return true;
}
