/* What is known of an expression's value: interval arithmetic, met with the facts in force. */
#include "symbol/node.h"

/* How many atoms of one sum are taken apart to find what cancels. */
enum {
    MAX_SPLITS = 3
};

static bool is_finite(int64_t end)
{
    return end != INT64_MIN && end != INT64_MAX;
}

static trp_bounds exactly(int64_t value)
{
    return (trp_bounds){value, value, trp_gcd(value, 0)};
}

static trp_bounds spanning(int64_t a, int64_t b)
{
    return (trp_bounds){TRP_MIN(a, b), TRP_MAX(a, b), 1};
}

static trp_bounds join(trp_bounds a, trp_bounds b)
{
    return (trp_bounds){TRP_MIN(a.min, b.min), TRP_MAX(a.max, b.max),
                        trp_gcd(a.divisor, b.divisor)};
}

static int64_t divisor_product(int64_t a, int64_t b)
{
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? a : product;
}

trp_bounds trp_bounds_meet(trp_bounds a, trp_bounds b)
{
    int64_t extra = trp_floor_quotient(b.divisor, trp_gcd(a.divisor, b.divisor));
    return (trp_bounds){TRP_MAX(a.min, b.min), TRP_MIN(a.max, b.max),
                        divisor_product(a.divisor, extra)};
}

static int64_t end_product(int64_t a, int64_t b)
{
    int64_t product = trp_saturate((trp_wide)a * b);
    if (product == 0 || (is_finite(a) && is_finite(b)))
        return product;
    return product < 0 ? INT64_MIN : INT64_MAX;
}

/* Past the ends nothing is known, so an expression that overflows is never taken for a constant. */
static trp_bounds left_open(trp_bounds a)
{
    return (trp_bounds){TRP_MIN(a.min, INT64_MAX - 1), TRP_MAX(a.max, INT64_MIN + 2), a.divisor};
}

static trp_bounds multiply(trp_bounds a, trp_bounds b)
{
    trp_bounds result = join(spanning(end_product(a.min, b.min), end_product(a.min, b.max)),
                             spanning(end_product(a.max, b.min), end_product(a.max, b.max)));
    result.divisor = divisor_product(a.divisor, b.divisor);
    return left_open(result);
}

trp_bounds trp_bounds_add(trp_bounds a, int64_t factor, trp_bounds b)
{
    if (factor != 1)
        b = multiply(b, exactly(factor));
    bool no_min = a.min == INT64_MIN || (b.min == INT64_MIN && b.max != b.min);
    bool no_max = a.max == INT64_MAX || (b.max == INT64_MAX && b.max != b.min);
    return (trp_bounds){no_min ? INT64_MIN : trp_saturate((trp_wide)a.min + b.min),
                        no_max ? INT64_MAX : trp_saturate((trp_wide)a.max + b.max),
                        trp_gcd(a.divisor, b.divisor)};
}

static int64_t end_quotient(int64_t a, int64_t b)
{
    return is_finite(a) ? trp_floor_quotient(a, b) : end_product(a, b);
}

trp_bounds trp_bounds_unscale(trp_bounds a, int64_t factor)
{
    int64_t low = factor > 0 ? a.min : a.max, high = factor > 0 ? a.max : a.min;
    bool round_up = is_finite(low) && trp_floor_mod(low, factor) != 0;
    return (trp_bounds){end_quotient(low, factor) + round_up, end_quotient(high, factor),
                        trp_floor_quotient(a.divisor, trp_gcd(a.divisor, factor))};
}

static trp_bounds divide(trp_bounds a, trp_bounds b)
{
    if (b.min > 0 || b.max < 0) {
        trp_bounds result = join(spanning(end_quotient(a.min, b.min), end_quotient(a.min, b.max)),
                                 spanning(end_quotient(a.max, b.min), end_quotient(a.max, b.max)));
        if (b.min == b.max && trp_floor_mod(a.divisor, b.min) == 0)
            result.divisor = trp_gcd(trp_floor_quotient(a.divisor, b.min), 0);
        return result;
    }
    trp_bounds result = join(spanning(a.min, a.max), spanning(0, 0));
    return b.min == 0 ? result : join(result, multiply(result, exactly(-1)));
}

static trp_bounds of_modulo(trp_bounds a, trp_bounds b)
{
    trp_bounds result = {b.min < 0 ? b.min + 1 : 0, b.max > 0 ? b.max - 1 : 0, 1};
    if (a.min >= 0)
        result.max = TRP_MIN(result.max, a.max);
    return result;
}

static trp_bounds of_extreme(trp_sym_kind kind, trp_bounds a, trp_bounds b)
{
    return (trp_bounds){trp_sym_apply(kind, a.min, b.min, 0), trp_sym_apply(kind, a.max, b.max, 0),
                        trp_gcd(a.divisor, b.divisor)};
}

static trp_bounds of_sum(trp_sym sum, int splits);

/* Bounds of rest + factor * atom that see what the atom's operands share with `rest`: they show
 * that neither n - min(n, 8) nor n - n / 2 is negative. */
static trp_bounds of_split(trp_sym rest, int64_t factor, const trp_sym_node *atom, int splits)
{
    const trp_sym *args = atom->args + (atom->kind == TRP_SYM_SELECT);
    if (atom->kind == TRP_SYM_FLOOR_DIV) {
        int64_t divisor = args[1].value;
        trp_bounds scaled =
            of_sum(trp_poly_add(trp_poly_scale(rest, divisor), factor, args[0]), splits);
        return trp_bounds_unscale(trp_bounds_add(scaled, -factor, spanning(0, divisor - 1)),
                                  divisor);
    }
    trp_bounds a = of_sum(trp_poly_add(rest, factor, args[0]), splits);
    trp_bounds b = of_sum(trp_poly_add(rest, factor, args[1]), splits);
    if (atom->kind == TRP_SYM_SELECT)
        return join(a, b);
    return of_extreme((atom->kind == TRP_SYM_MIN) == (factor > 0) ? TRP_SYM_MIN : TRP_SYM_MAX, a,
                      b);
}

static bool can_split(const trp_sym_node *atom)
{
    if (atom->kind == TRP_SYM_FLOOR_DIV)
        return !atom->args[1].node && atom->args[1].value > 0;
    return atom->kind == TRP_SYM_MIN || atom->kind == TRP_SYM_MAX || atom->kind == TRP_SYM_SELECT;
}

static trp_bounds of_sum(trp_sym sum, int splits)
{
    if (!trp_sym_has_kind(sum, TRP_SYM_SUM))
        return trp_sym_bounds(sum);
    const trp_sym_node *node = sum.node;
    trp_bounds result = exactly(0);
    int newest = -1;
    for (int i = 0; i < node->count; i++) {
        trp_sym term = node->args[i];
        result = trp_bounds_add(result, term.value, trp_sym_bounds(trp_sym_of(term.node)));
        if (can_split(term.node))
            newest = i;
    }
    int64_t content;
    trp_bounds learned = trp_poly_primitive(node, &content)->state->facts.bounds;
    result = trp_bounds_meet(result, multiply(learned, exactly(content)));
    if (splits > 0 && newest >= 0 && node->count > 1) {
        trp_sym term = node->args[newest], rest = trp_poly_without(trp_sym_of(node), newest);
        result = trp_bounds_meet(result, of_split(rest, term.value, term.node, splits - 1));
    }
    return trp_bounds_add(result, 1, exactly(sum.value));
}

static trp_bounds of_product(const trp_sym_node *node)
{
    trp_bounds result = exactly(1);
    for (int i = 0; i < node->count; i++)
        result = multiply(result, trp_sym_bounds(node->args[i]));
    return result;
}

static trp_bounds of_atom(const trp_sym_node *node)
{
    trp_bounds a = trp_sym_bounds(node->args[0]), b = trp_sym_bounds(node->args[1]);
    switch (node->kind) {
    case TRP_SYM_MUL_ADD:
        return trp_bounds_add(multiply(a, b), 1, trp_sym_bounds(node->args[2]));
    case TRP_SYM_FLOOR_DIV:
        return divide(a, b);
    case TRP_SYM_MOD:
        return of_modulo(a, b);
    case TRP_SYM_SCALE:
        return spanning(trp_scale_f32(a.min, b.min), trp_scale_f32(a.max, b.min));
    case TRP_SYM_SELECT:
        return join(b, trp_sym_bounds(node->args[2]));
    case TRP_SYM_MIN:
    case TRP_SYM_MAX:
        return of_extreme(node->kind, a, b);
    default:
        return spanning(0, 1);
    }
}

static trp_bounds of_form(const trp_sym_node *node)
{
    switch (node->kind) {
    case TRP_SYM_VARIABLE:
        return spanning(node->variable->min, node->variable->max);
    case TRP_SYM_SUM:
        return of_sum(trp_sym_of(node), MAX_SPLITS);
    case TRP_SYM_PRODUCT:
        return of_product(node);
    case TRP_SYM_COPY:
        return TRP_UNBOUNDED;
    default:
        return of_atom(node);
    }
}

trp_bounds trp_sym_bounds(trp_sym a)
{
    if (!a.node)
        return exactly(a.value);
    trp_sym_state *state = a.node->state;
    if (state->bounds_epoch != a.node->symbols->epoch) {
        state->bounds = trp_bounds_meet(left_open(of_form(a.node)), state->facts.bounds);
        state->bounds_epoch = a.node->symbols->epoch;
    }
    return a.value ? trp_bounds_add(state->bounds, 1, exactly(a.value)) : state->bounds;
}
