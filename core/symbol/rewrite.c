/* The canonical form of each kind of atom. */
#include "symbol/node.h"

#define MAX_OFFSET 128

/* Constants are moved about only if they are this small, far from where arithmetic saturates. */
static bool is_small(trp_wide x)
{
    return x > -((int64_t)1 << 31) && x < (int64_t)1 << 31;
}

static trp_sym binary(trp_sym_kind kind, trp_sym a, trp_sym b)
{
    return trp_sym_atom(kind, a, b, TRP_SYM(0));
}

static trp_sym plus(trp_sym a, trp_sym b)
{
    return trp_poly_add(a, 1, b);
}

static trp_sym minus(trp_sym a, trp_sym b)
{
    return trp_poly_add(a, -1, b);
}

static trp_sym negation(trp_sym condition)
{
    return minus(TRP_SYM(1), condition);
}

/* ---- Division ---- */

static bool divides_by_constant(const trp_sym_node *node)
{
    return node->kind == TRP_SYM_FLOOR_DIV && !node->args[1].node && node->args[1].value > 0;
}

/* a = divisor * quotient + rest, with the rest's constant in [0, divisor). */
static trp_sym take_multiples(trp_sym a, int64_t divisor, trp_sym *out_quotient)
{
    trp_sym rest = {a.node, trp_floor_mod(a.value, divisor)};
    *out_quotient = TRP_SYM(trp_floor_quotient(a.value, divisor));
    for (int i = 0; i < trp_term_count(a.node); i++) {
        trp_sym term = trp_term(a.node, i);
        if (term.value % divisor == 0) {
            rest = trp_poly_add(rest, -term.value, trp_sym_of(term.node));
            *out_quotient =
                trp_poly_add(*out_quotient, term.value / divisor, trp_sym_of(term.node));
        }
    }
    return rest;
}

static trp_sym divide_by_constant(trp_sym a, int64_t divisor)
{
    trp_sym whole, rest = take_multiples(a, divisor, &whole);
    if (!rest.node)
        return whole;
    int64_t content;
    const trp_sym_node *primitive = trp_poly_primitive(rest.node, &content);
    int64_t common = trp_gcd(content, divisor);
    rest = trp_poly_add(TRP_SYM(rest.value / common), content / common, trp_sym_of(primitive));
    divisor /= common;

    /* (p / d + q) / c is (p + d * q) / (d * c). */
    const trp_sym_node *inner = rest.node;
    if (divides_by_constant(inner) && is_small((trp_wide)divisor * inner->args[1].value)) {
        rest = trp_poly_add(inner->args[0], inner->args[1].value, TRP_SYM(rest.value));
        divisor *= inner->args[1].value;
    }
    return plus(whole, binary(TRP_SYM_FLOOR_DIV, rest, TRP_SYM(divisor)));
}

bool trp_sym_exact_quotient(trp_sym a, trp_sym b, trp_sym *out_quotient)
{
    if (trp_poly_divides(a, b, out_quotient))
        return true;
    /* Failing that, b's constant factor may be one that the facts show. */
    int64_t content = b.value;
    if (b.node) {
        trp_poly_primitive(b.node, &content);
        content = trp_gcd(content, b.value);
        if (!trp_poly_divides(b, TRP_SYM(content), &b) || !trp_poly_divides(a, b, &a))
            return false;
    }
    if (content == 0 || trp_floor_mod(trp_sym_bounds(a).divisor, content) != 0)
        return false;
    *out_quotient = trp_sym_rewrite(TRP_SYM_FLOOR_DIV, a, TRP_SYM(content), TRP_SYM(0));
    return true;
}

static bool is_proper_fraction(trp_sym a, trp_sym b)
{
    return trp_sym_bounds(a).min >= 0 && trp_sym_bounds(minus(b, a)).min > 0;
}

static trp_sym floor_div(trp_sym a, trp_sym b)
{
    if (!b.node && b.value == 0)
        return b;
    if (!b.node && is_small(b.value))
        return divide_by_constant(trp_poly_scale(a, b.value < 0 ? -1 : 1), trp_gcd(b.value, 0));
    trp_bounds divisor = trp_sym_bounds(b);
    trp_sym quotient;
    if (b.node && (divisor.min > 0 || divisor.max < 0) && trp_sym_exact_quotient(a, b, &quotient))
        return quotient;
    return is_proper_fraction(a, b) ? TRP_SYM(0) : binary(TRP_SYM_FLOOR_DIV, a, b);
}

static trp_sym modulo(trp_sym a, trp_sym b)
{
    trp_sym quotient;
    if ((!b.node && b.value == 0) || trp_sym_exact_quotient(a, b, &quotient))
        return TRP_SYM(0);
    if (b.node || b.value < 0 || !is_small(b.value))
        return is_proper_fraction(a, b) ? a : binary(TRP_SYM_MOD, a, b);
    a = take_multiples(a, b.value, &quotient);
    if (trp_sym_bounds(trp_sym_of(a.node)).divisor % b.value == 0)
        return TRP_SYM(a.value);
    trp_bounds whole = trp_sym_bounds(binary(TRP_SYM_FLOOR_DIV, a, b));
    if (whole.min == whole.max)
        return trp_poly_add(a, -b.value, TRP_SYM(whole.min));
    return binary(TRP_SYM_MOD, a, b);
}

/* ---- Comparisons. An atom compares a primitive polynomial with a constant ---- */

static trp_sym compare(trp_sym_kind kind, trp_sym a, trp_sym b);

static trp_sym at_most(const trp_sym_node *node, trp_wide limit)
{
    trp_bounds bounds = trp_sym_bounds(trp_sym_of(node));
    if (limit >= bounds.max || limit < bounds.min)
        return TRP_SYM(limit >= bounds.max);
    if (bounds.min == 0 && bounds.max == 1)
        return negation(trp_sym_of(node));
    if (divides_by_constant(node) && is_small(limit) && is_small(node->args[1].value))
        return compare(TRP_SYM_AT_MOST, node->args[0],
                       TRP_SYM(((int64_t)limit + 1) * node->args[1].value - 1));
    return binary(TRP_SYM_AT_MOST, trp_sym_of(node), TRP_SYM((int64_t)limit));
}

/* min(a, b) == a is a <= b, and likewise for max. */
static bool equals_an_operand(trp_sym difference, trp_sym *out_condition)
{
    for (int i = 0; i < trp_term_count(difference.node); i++) {
        trp_sym term = trp_term(difference.node, i);
        if (term.node->kind != TRP_SYM_MIN && term.node->kind != TRP_SYM_MAX)
            continue;
        const trp_sym *args = term.node->args;
        trp_sym rest = trp_poly_without(difference, i);
        for (int side = 0; side < 2; side++) {
            if (trp_sym_identical(trp_poly_add(rest, term.value, args[side]), TRP_SYM(0))) {
                int lower = term.node->kind == TRP_SYM_MIN ? side : !side;
                *out_condition = compare(TRP_SYM_AT_MOST, args[lower], args[!lower]);
                return true;
            }
        }
    }
    return false;
}

static trp_sym equal_to(const trp_sym_node *node, trp_wide value)
{
    trp_bounds bounds = trp_sym_bounds(trp_sym_of(node));
    if (value < bounds.min || value > bounds.max ||
        trp_floor_mod((int64_t)value, bounds.divisor) != 0)
        return TRP_SYM(0);
    trp_sym condition;
    if (is_small(value) && equals_an_operand((trp_sym){node, (int64_t)-value}, &condition))
        return condition;
    if (value == bounds.min)
        return at_most(node, value);
    if (value == bounds.max)
        return negation(at_most(node, value - 1));
    return binary(TRP_SYM_EQUAL, trp_sym_of(node), TRP_SYM((int64_t)value));
}

static trp_sym compare(trp_sym_kind kind, trp_sym a, trp_sym b)
{
    trp_bounds left = trp_sym_bounds(a), right = trp_sym_bounds(b);
    if (left.min > right.max || (kind == TRP_SYM_AT_MOST && left.max <= right.min))
        return TRP_SYM(left.min <= right.max);
    trp_sym difference = minus(trp_sym_of(a.node), trp_sym_of(b.node));
    trp_wide limit = (trp_wide)b.value - a.value;
    if (!difference.node)
        return TRP_SYM(kind == TRP_SYM_EQUAL ? limit == 0 : limit >= 0);

    int64_t content;
    const trp_sym_node *node = trp_poly_primitive(difference.node, &content);
    if (kind == TRP_SYM_EQUAL)
        return limit % content ? TRP_SYM(0) : equal_to(node, limit / content);
    int64_t size = trp_gcd(content, 0);
    limit = limit / size - (limit % size < 0);
    return content > 0 ? at_most(node, limit) : negation(at_most(node, -limit - 1));
}

/* ---- Choices ---- */

static trp_sym extreme(trp_sym_kind kind, trp_sym a, trp_sym b)
{
    if (!a.node || (b.node && b.node->id < a.node->id))
        return extreme(kind, b, a);
    if (trp_sym_identical(trp_sym_simplify(compare(TRP_SYM_AT_MOST, a, b)), TRP_SYM(1)))
        return kind == TRP_SYM_MIN ? a : b;
    if (trp_sym_identical(trp_sym_simplify(compare(TRP_SYM_AT_MOST, b, a)), TRP_SYM(1)))
        return kind == TRP_SYM_MIN ? b : a;
    /* A large offset would cancel against the atom, and overflow in a product of sizes. */
    bool is_near = a.value > -MAX_OFFSET && a.value < MAX_OFFSET && is_small(b.value);
    int64_t offset = is_near ? a.value : 0;
    a.value -= offset;
    b.value -= offset;
    /* Of two constant limits, the inner one has just been found the looser. */
    if (!b.node && a.value == 0 && a.node->kind == kind && !a.node->args[1].node)
        a = a.node->args[0];
    return plus(binary(kind, a, b), TRP_SYM(offset));
}

static trp_sym choose(trp_sym condition, trp_sym yes, trp_sym no)
{
    if (!condition.node || trp_sym_identical(yes, no))
        return condition.value ? yes : no;
    if (yes.node == no.node && is_small(yes.value) && is_small(no.value))
        return trp_poly_add(no, yes.value - no.value, condition);
    trp_sym same = compare(TRP_SYM_EQUAL, yes, no), opposite = negation(condition);
    if (trp_sym_identical(same, condition) || trp_sym_identical(same, opposite))
        return trp_sym_identical(same, condition) ? no : yes;
    if (trp_term(condition.node, 0).value < 0)
        return trp_sym_atom(TRP_SYM_SELECT, opposite, no, yes);
    return trp_sym_atom(TRP_SYM_SELECT, condition, yes, no);
}

trp_sym trp_sym_rewrite(trp_sym_kind kind, trp_sym a, trp_sym b, trp_sym c)
{
    if (!a.node && !b.node && !c.node)
        return trp_sym_atom(kind, a, b, c);
    switch (kind) {
    case TRP_SYM_MUL_ADD:
        return b.node ? plus(c, trp_poly_mul(a, b)) : trp_poly_add(c, b.value, a);
    case TRP_SYM_FLOOR_DIV:
        return floor_div(a, b);
    case TRP_SYM_MOD:
        return modulo(a, b);
    case TRP_SYM_MIN:
    case TRP_SYM_MAX:
        return extreme(kind, a, b);
    case TRP_SYM_EQUAL:
    case TRP_SYM_AT_MOST:
        return compare(kind, a, b);
    case TRP_SYM_SELECT:
        return choose(a, b, c);
    default:
        return trp_sym_atom(kind, a, b, c);
    }
}
