/* Making the nodes of a lowered area. */
#pragma once

#include "area/lower.h"

typedef struct lowering {
    const trp_lanewise_table *lanewise;
    const trp_launch *launch;
    trp_lowered *out;
    bool exact;       /* Every product and quotient is rounded as written. */
    bool only_scales; /* No user of this instruction can magnify a change in its last bit. */
    bool single;      /* The area is one element, so hoisting would only add a pass. */
} lowering;

static inline trp_area_node *add_node(lowering *l, trp_area_node node)
{
    for (; node.arity < 3 && node.args[node.arity]; node.arity++) {
        const trp_area_node *arg = node.args[node.arity];
        node.level = TRP_MAX(node.level, arg->level);
        node.stage = TRP_MAX(node.stage, arg->stage);
        node.depth = TRP_MAX(node.depth, arg->depth + 1);
    }
    *l->out->end = node;
    return l->out->end++;
}

static inline trp_area_node *bits(lowering *l, trp_kind kind, uint64_t value)
{
    trp_area_node *node = add_node(l, (trp_area_node){.role = TRP_NODE_CONSTANT, .kind = kind});
    if (trp_kind_width(kind) == 8)
        node->constant.bits64 = value;
    else
        node->constant.bits32 = (uint32_t)value;
    return node;
}

static inline trp_area_node *real(lowering *l, trp_kind kind, double value)
{
    trp_area_node *node = bits(l, kind, 0);
    if (kind == TRP_KIND_F64)
        node->constant.f64 = value;
    else
        node->constant.f32 = (float)value;
    return node;
}

static inline trp_area_node *step(lowering *l, trp_opcode opcode, trp_kind kind, trp_area_node *a,
                                  trp_area_node *b, trp_area_node *c)
{
    return add_node(
        l, (trp_area_node){
               .role = TRP_NODE_COMPUTE, .kind = kind, .opcode = opcode, .args = {a, b, c}});
}

static inline trp_area_node *call(lowering *l, trp_lanewise_fn *function, trp_kind kind,
                                  trp_area_node *a, trp_area_node *b, trp_area_node *c)
{
    trp_area_node *node = step(l, TRP_STEP_LANEWISE, kind, a, b, c);
    node->function = function;
    return node;
}

static inline trp_lanewise_fn *function_for(const lowering *l, trp_kind kind, trp_scalar_op op)
{
    trp_lanewise_fn *function = l->lanewise->ops[kind][op];
    return function ? function : l->lanewise->ops[TRP_KIND_I64][op];
}

/* Applies an op to arguments of one kind, in the accumulator if the machine can. */
static inline trp_area_node *apply(lowering *l, trp_scalar_op op, trp_kind kind, trp_area_node *a,
                                   trp_area_node *b, trp_area_node *c)
{
    static const uint8_t opcodes[TRP_KIND_COUNT][TRP_OP_COUNT] = {
        [TRP_KIND_F32] = {[TRP_OP_FLOOR] = TRP_STEP_FLOOR,
                          [TRP_OP_CEIL] = TRP_STEP_CEIL,
                          [TRP_OP_ROUND] = TRP_STEP_ROUND,
                          [TRP_OP_SQRT] = TRP_STEP_SQRT,
                          [TRP_OP_EXP] = TRP_STEP_EXP,
                          [TRP_OP_LOG] = TRP_STEP_LOG,
                          [TRP_OP_LOG1P] = TRP_STEP_LOG1P,
                          [TRP_OP_SIGMOID] = TRP_STEP_SIGMOID,
                          [TRP_OP_TANH] = TRP_STEP_TANH,
                          [TRP_OP_ERF] = TRP_STEP_ERF,
                          [TRP_OP_ADD] = TRP_STEP_ADD,
                          [TRP_OP_SUB] = TRP_STEP_SUB,
                          [TRP_OP_MUL] = TRP_STEP_MUL,
                          [TRP_OP_DIV] = TRP_STEP_DIV,
                          [TRP_OP_MAX] = TRP_STEP_MAX,
                          [TRP_OP_MIN] = TRP_STEP_MIN,
                          [TRP_OP_EQUAL] = TRP_STEP_EQUAL,
                          [TRP_OP_LESS] = TRP_STEP_LESS,
                          [TRP_OP_LESS_EQUAL] = TRP_STEP_LESS_EQUAL,
                          [TRP_OP_SELECT] = TRP_STEP_SELECT},
        [TRP_KIND_I32] = {[TRP_OP_AND] = TRP_STEP_AND,
                          [TRP_OP_OR] = TRP_STEP_OR,
                          [TRP_OP_XOR] = TRP_STEP_XOR,
                          [TRP_OP_ADD] = TRP_STEP_I32_ADD,
                          [TRP_OP_SUB] = TRP_STEP_I32_SUB,
                          [TRP_OP_MUL] = TRP_STEP_I32_MUL,
                          [TRP_OP_MAX] = TRP_STEP_I32_MAX,
                          [TRP_OP_MIN] = TRP_STEP_I32_MIN,
                          [TRP_OP_LESS] = TRP_STEP_I32_LESS,
                          [TRP_OP_EQUAL] = TRP_STEP_SAME_BITS,
                          [TRP_OP_SELECT] = TRP_STEP_SELECT},
    };
    trp_kind result = op >= TRP_OP_EQUAL && op <= TRP_OP_LESS_EQUAL ? TRP_KIND_I32 : kind;
    if (kind == TRP_KIND_I32 && op == TRP_OP_LESS_EQUAL)
        return step(l, TRP_STEP_XOR, kind, step(l, TRP_STEP_I32_LESS, kind, b, a, NULL),
                    bits(l, kind, 1), NULL);
    if (opcodes[kind][op])
        return step(l, opcodes[kind][op], result, a, b, c);
    return call(l, function_for(l, kind, op), result, a, b, c);
}

static inline trp_area_node *binary(lowering *l, trp_scalar_op op, trp_kind kind, trp_area_node *a,
                                    trp_area_node *b)
{
    return apply(l, op, kind, a, b, NULL);
}

/* A cheaper way to do an f32 op, or NULL. */
trp_area_node *trp_area_peephole(lowering *l, trp_scalar_op op, trp_area_node *a, trp_area_node *b);
