/* The operations and questions of symbol.h, over the engine's few steps. */
#include "symbol/node.h"

static trp_sym operate(trp_sym_kind kind, trp_sym a, trp_sym b, trp_sym c)
{
    if (!a.node && !b.node && !c.node)
        return TRP_SYM(trp_sym_apply(kind, a.value, b.value, c.value));
    a = trp_sym_simplify(a);
    b = trp_sym_simplify(b);
    c = trp_sym_simplify(c);
    return trp_sym_simplify(trp_sym_rewrite(kind, a, b, c));
}

trp_sym trp_sym_add(trp_sym a, trp_sym b)
{
    return operate(TRP_SYM_MUL_ADD, b, TRP_SYM(1), a);
}

trp_sym trp_sym_sub(trp_sym a, trp_sym b)
{
    return operate(TRP_SYM_MUL_ADD, b, TRP_SYM(-1), a);
}

trp_sym trp_sym_mul(trp_sym a, trp_sym b)
{
    return operate(TRP_SYM_MUL_ADD, a, b, TRP_SYM(0));
}

trp_sym trp_sym_floor_div(trp_sym a, trp_sym b)
{
    return operate(TRP_SYM_FLOOR_DIV, a, b, TRP_SYM(0));
}

trp_sym trp_sym_ceil_div(trp_sym a, trp_sym b)
{
    a = trp_sym_simplify(a);
    b = trp_sym_simplify(b);
    trp_sym zero = TRP_SYM(0), one = TRP_SYM(1);
    if (!a.node && !b.node)
        return TRP_SYM(trp_floor_quotient(a.value, b.value) + !!trp_floor_mod(a.value, b.value));
    /* The form that a convolution's output size has, so that the two compare equal. */
    if (!b.node && b.value > 0 && trp_sym_bounds(a).min > INT64_MIN)
        return trp_sym_add(trp_sym_floor_div(trp_sym_sub(a, one), b), one);
    return trp_sym_sub(zero, trp_sym_floor_div(trp_sym_sub(zero, a), b));
}

trp_sym trp_sym_trunc_div(trp_sym a, trp_sym b)
{
    a = trp_sym_simplify(a);
    b = trp_sym_simplify(b);
    if (trp_sym_bounds(a).min >= 0 && trp_sym_bounds(b).min >= 0)
        return trp_sym_floor_div(a, b);
    trp_sym alike = trp_sym_equal(trp_sym_less(a, TRP_SYM(0)), trp_sym_less(b, TRP_SYM(0)));
    return trp_sym_select(alike, trp_sym_floor_div(a, b), trp_sym_ceil_div(a, b));
}

trp_sym trp_sym_mod(trp_sym a, trp_sym b)
{
    return operate(TRP_SYM_MOD, a, b, TRP_SYM(0));
}

trp_sym trp_sym_min(trp_sym a, trp_sym b)
{
    return operate(TRP_SYM_MIN, a, b, TRP_SYM(0));
}

trp_sym trp_sym_max(trp_sym a, trp_sym b)
{
    return operate(TRP_SYM_MAX, a, b, TRP_SYM(0));
}

trp_sym trp_sym_scale(trp_sym a, float factor)
{
    int exponent;
    if (factor == floorf(factor) && fabsf(factor) <= 0x1p24f)
        return trp_sym_mul(a, TRP_SYM((int64_t)factor));
    if (factor >= 0x1p-24f && factor < 1 && frexpf(factor, &exponent) == 0.5f)
        return trp_sym_floor_div(a, TRP_SYM((int64_t)(1 / factor)));
    return operate(TRP_SYM_SCALE, a, TRP_SYM((trp_scale_bits){factor}.bits), TRP_SYM(0));
}

trp_sym trp_sym_product(const trp_sym *factors, size_t count)
{
    trp_sym product = TRP_SYM(1);
    for (size_t i = 0; i < count; i++)
        product = trp_sym_mul(product, factors[i]);
    return product;
}

trp_sym trp_sym_equal(trp_sym a, trp_sym b)
{
    return trp_sym_identical(a, b) ? TRP_SYM(1) : operate(TRP_SYM_EQUAL, a, b, TRP_SYM(0));
}

trp_sym trp_sym_less(trp_sym a, trp_sym b)
{
    return trp_sym_not(trp_sym_less_equal(b, a));
}

trp_sym trp_sym_less_equal(trp_sym a, trp_sym b)
{
    return operate(TRP_SYM_AT_MOST, a, b, TRP_SYM(0));
}

trp_sym trp_sym_not(trp_sym condition)
{
    return trp_sym_sub(TRP_SYM(1), condition);
}

trp_sym trp_sym_and(trp_sym a, trp_sym b)
{
    return trp_sym_is(trp_sym_add(a, b), 1) ? TRP_SYM(0) : trp_sym_min(a, b);
}

trp_sym trp_sym_or(trp_sym a, trp_sym b)
{
    return trp_sym_is(trp_sym_add(a, b), 1) ? TRP_SYM(1) : trp_sym_max(a, b);
}

trp_sym trp_sym_select(trp_sym condition, trp_sym yes, trp_sym no)
{
    return operate(TRP_SYM_SELECT, condition, yes, no);
}

bool trp_sym_constant(trp_sym a, int64_t *out_value)
{
    a = trp_sym_simplify(a);
    if (!a.node)
        *out_value = a.value;
    return !a.node;
}

bool trp_sym_is(trp_sym a, int64_t value)
{
    return trp_sym_identical(trp_sym_simplify(a), TRP_SYM(value));
}

bool trp_sym_same(trp_sym a, trp_sym b)
{
    return trp_sym_is(trp_sym_equal(a, b), 1);
}

bool trp_sym_divides(trp_sym a, trp_sym b, trp_sym *out_quotient)
{
    trp_sym quotient;
    a = trp_sym_simplify(a);
    if (!trp_sym_exact_quotient(a, trp_sym_simplify(b), &quotient))
        return false;
    *out_quotient = trp_sym_simplify(quotient);
    return true;
}

void trp_sym_range(trp_sym a, int64_t *out_min, int64_t *out_max)
{
    trp_bounds bounds = trp_sym_bounds(trp_sym_simplify(a));
    *out_min = bounds.min;
    *out_max = bounds.max;
}

bool trp_sym_is_modest(trp_sym a)
{
    int64_t room = 1 << 16;
    for (int i = 0; i < trp_term_count(a.node); i++) {
        const trp_sym term = trp_term(a.node, i);
        if (term.value > room || term.value < -room)
            return false;
        room -= TRP_MAX(term.value, -term.value);
        const trp_sym_node *previous = NULL;
        for (int j = 0; j < trp_factor_count(term.node); j++) {
            const trp_sym_node *factor = trp_factor(term.node, j);
            if (!factor->variable || !factor->variable->tensor || factor == previous ||
                (previous && previous->variable->tensor != factor->variable->tensor))
                return false;
            previous = factor;
        }
    }
    return a.value >= INT32_MIN && a.value <= INT32_MAX;
}

bool trp_sym_is_late(trp_sym a)
{
    return a.node && a.node->late;
}

bool trp_sym_hint(trp_sym a, int64_t *out_value)
{
    trp_sym simplest = trp_sym_simplify(a);
    if (!simplest.node || simplest.node->hinted)
        a = simplest;
    if (a.node && !a.node->hinted)
        return false;
    *out_value = trp_hinted_value(a);
    return true;
}
