/* Cheaper ways to do f32 ops. docs/cpu.md lists those that may change the last bit. */
#include "area/nodes.h"

#include <math.h>

static trp_area_node *multiply(lowering *l, trp_area_node *a, trp_area_node *b)
{
    if (a == b)
        return step(l, TRP_STEP_SQUARE, TRP_KIND_F32, a, NULL, NULL);
    return binary(l, TRP_OP_MUL, TRP_KIND_F32, a, b);
}

/* x^0.5 differs from the square root at minus zero and minus infinity. */
static trp_area_node *half_power(lowering *l, trp_area_node *x)
{
    const trp_kind f32 = TRP_KIND_F32;
    trp_area_node *root =
        apply(l, TRP_OP_SQRT, f32, binary(l, TRP_OP_ADD, f32, x, real(l, f32, 0)), NULL, NULL);
    trp_area_node *lowest = binary(l, TRP_OP_EQUAL, f32, x, real(l, f32, -INFINITY));
    return apply(l, TRP_OP_SELECT, f32, lowest, real(l, f32, INFINITY), root);
}

/* NULL unless the exponent is a common one. */
static trp_area_node *constant_power(lowering *l, trp_area_node *x, float exponent)
{
    if (exponent == -1 || exponent == -0.5F)
        return binary(l, TRP_OP_DIV, TRP_KIND_F32, real(l, TRP_KIND_F32, 1),
                      exponent == -1 ? x : half_power(l, x));
    if (exponent == 0.5F)
        return half_power(l, x);
    if (exponent == 1)
        return x;
    if (exponent != 2 && exponent != 3 && exponent != 4)
        return NULL;
    trp_area_node *square = multiply(l, x, x);
    return exponent == 2 ? square : multiply(l, square, exponent == 3 ? x : square);
}

static bool is_number(const trp_area_node *node)
{
    return node->role == TRP_NODE_CONSTANT && !isnan(node->constant.f32);
}

/* Whether a row's divisor has a reciprocal that neither overflows nor underflows: a square root, or
 * a sum of exponentials of which the largest is 1. */
static bool is_norm(const trp_area_node *node)
{
    if (node->level != TRP_LEVEL_ROW || node->stage == 0)
        return false;
    if (node->opcode != TRP_STEP_REDUCE_SUM || node->args[0]->opcode != TRP_STEP_EXP)
        return node->opcode == TRP_STEP_SQRT;
    const trp_area_node *exponent = node->args[0]->args[0];
    return exponent->opcode == TRP_STEP_SUB && exponent->args[1]->opcode == TRP_STEP_REDUCE_MAX &&
           exponent->args[1]->args[0] == exponent->args[0];
}

/* Dividing by a constant as a product may change the last bit, which is allowed if `inexact`. */
static trp_area_node *times_reciprocal(lowering *l, trp_area_node *a, const trp_area_node *b,
                                       bool inexact)
{
    int exponent;
    if (!is_number(b) || !isnormal(b->constant.f32) || !isnormal(1 / b->constant.f32) ||
        (!inexact && fabsf(frexpf(b->constant.f32, &exponent)) != 0.5F))
        return NULL;
    return multiply(l, a, real(l, TRP_KIND_F32, 1 / b->constant.f32));
}

static trp_area_node *negate(lowering *l, trp_area_node *a)
{
    return step(l, TRP_STEP_XOR, TRP_KIND_F32, a, real(l, TRP_KIND_F32, -0.0), NULL);
}

static bool is_negation(const trp_area_node *node)
{
    return node->opcode == TRP_STEP_XOR && node->kind == TRP_KIND_F32 &&
           node->level == TRP_LEVEL_ELEMENT;
}

trp_area_node *trp_area_peephole(lowering *l, trp_scalar_op op, trp_area_node *a, trp_area_node *b)
{
    const trp_kind f32 = TRP_KIND_F32;
    switch (op) {
    case TRP_OP_NEG:
        return negate(l, a);
    case TRP_OP_ABS:
        return step(l, TRP_STEP_AND, f32, a, bits(l, f32, INT32_MAX), NULL);
    case TRP_OP_ADD:
        if (is_negation(a) || is_negation(b))
            return binary(l, TRP_OP_SUB, f32, is_negation(b) ? a : b,
                          (is_negation(b) ? b : a)->args[0]);
        return NULL;
    case TRP_OP_MUL:
        if (is_negation(a) == is_negation(b))
            return multiply(l, a, b);
        /* The sign goes outside, where a sum may take it up. */
        return negate(l, is_negation(a) ? multiply(l, a->args[0], b) : multiply(l, a, b->args[0]));
    case TRP_OP_DIV:
        if (a->level == TRP_LEVEL_ELEMENT && is_norm(b) && !l->exact)
            return multiply(l, a, binary(l, TRP_OP_DIV, f32, real(l, f32, 1), b));
        return times_reciprocal(l, a, b, l->only_scales && a->level == TRP_LEVEL_ELEMENT);
    case TRP_OP_POW:
        return is_number(b) ? constant_power(l, a, b->constant.f32) : NULL;
    case TRP_OP_MAX:
    case TRP_OP_MIN:
        if (!is_number(a) && !is_number(b))
            return NULL;
        return step(l, op == TRP_OP_MAX ? TRP_STEP_AT_LEAST : TRP_STEP_AT_MOST, f32,
                    is_number(b) ? a : b, is_number(b) ? b : a, NULL);
    default:
        return NULL;
    }
}
