/* Symbolic integers: sizes and small integer values that are not known until a run.
 *
 * Expressions are kept in a canonical form, so that most equal ones compare equal. A polynomial's
 * value is exact if it fits in int64_t, however large its terms, and else saturates. And dividing
 * by zero gives zero: it never fails, because a branch that is not taken may hold nonsense. Sizes
 * are checked where they are used. */
#pragma once

#include "base/region.h"

/* An engine. It lives in a region, and raises there when memory runs out. */
typedef struct trp_symbols trp_symbols;

/* With no node, the constant `value`; constants need no engine. */
typedef struct trp_sym {
    const struct trp_sym_node *node;
    int64_t value;
} trp_sym;

#define TRP_SYM(constant) ((trp_sym){NULL, (constant)})

trp_symbols *trp_symbols_create(trp_region *region);

typedef struct trp_variable {
    const char *name;
    int64_t min, max;
    bool late;   /* Bound in the middle of a run, not from the inputs before it. */
    bool hinted; /* The run that this compilation is for has the value `hint`. */
    int64_t hint;
    void *origin;  /* For the caller. */
    size_t tensor; /* Equal, and not 0, for the sizes of one tensor. */
} trp_variable;

/* A fresh variable. The description is copied. */
trp_sym trp_sym_variable(trp_symbols *symbols, const trp_variable *variable);

trp_sym trp_sym_add(trp_sym a, trp_sym b);
trp_sym trp_sym_sub(trp_sym a, trp_sym b);
trp_sym trp_sym_mul(trp_sym a, trp_sym b);
trp_sym trp_sym_floor_div(trp_sym a, trp_sym b);
trp_sym trp_sym_ceil_div(trp_sym a, trp_sym b);
trp_sym trp_sym_trunc_div(trp_sym a, trp_sym b);
trp_sym trp_sym_mod(trp_sym a, trp_sym b); /* Has the sign of b. */
trp_sym trp_sym_min(trp_sym a, trp_sym b);
trp_sym trp_sym_max(trp_sym a, trp_sym b);
/* floor(a * factor), multiplied in f32 as ONNX's Resize does; but exactly, for a whole factor or
 * one over a power of two. */
trp_sym trp_sym_scale(trp_sym a, float factor);
trp_sym trp_sym_product(const trp_sym *factors, size_t count);

/* Conditions are 0 or 1, and are constants where the facts decide them. */
trp_sym trp_sym_equal(trp_sym a, trp_sym b);
trp_sym trp_sym_less(trp_sym a, trp_sym b);
trp_sym trp_sym_less_equal(trp_sym a, trp_sym b);
trp_sym trp_sym_not(trp_sym condition);
trp_sym trp_sym_and(trp_sym a, trp_sym b);
trp_sym trp_sym_or(trp_sym a, trp_sym b);
trp_sym trp_sym_select(trp_sym condition, trp_sym yes, trp_sym no);

/* Questions take every fact in force into account, also those learned after `a` was made. A false
 * answer means only "not proven". */

/* `a` in the simplest form that the facts allow. */
trp_sym trp_sym_simplify(trp_sym a);
bool trp_sym_constant(trp_sym a, int64_t *out_value);
bool trp_sym_is(trp_sym a, int64_t value);
bool trp_sym_same(trp_sym a, trp_sym b);
/* Whether a = b * quotient for some polynomial, as for 384 * seq and 32 * seq, or 8 * n and 4. */
bool trp_sym_divides(trp_sym a, trp_sym b, trp_sym *out_quotient);
void trp_sym_range(trp_sym a, int64_t *out_min, int64_t *out_max);
/* Whether it is a sum, with small coefficients, of products of one tensor's different sizes. Bounds
 * cannot show that these fit in 63 bits, but the limit on a tensor's bytes does. */
bool trp_sym_is_modest(trp_sym a);
/* As written, like trp_assemble. Simplifying never makes an expression late. */
bool trp_sym_is_late(trp_sym a);
/* Its value in the run being compiled for; false if a variable in it has no hint. */
bool trp_sym_hint(trp_sym a, int64_t *out_value);
/* A rough value for cost models: variables without a hint count as `guess`, within their range. */
int64_t trp_sym_estimate(trp_sym a, int64_t guess);

/* Takes a condition as true from now on: it narrows ranges, sets divisors, and replaces the newer
 * side of an equation with the older. Whoever calls this must see that the condition is checked. */
void trp_sym_learn(trp_sym condition);

/* A sub-graph's engine starts from its caller's facts; those that it learns end with it. */
void trp_symbols_enter(trp_symbols *symbols);
void trp_symbols_leave(trp_symbols *symbols);

/* Calls `visit` for each variable that `a`, as written, depends on; perhaps more than once. */
void trp_sym_each_variable(trp_sym a, void (*visit)(void *context, const trp_variable *variable),
                           void *context);

/* Such as "past + seq" or "(height + 1) / 2". */
const char *trp_sym_text(trp_region *region, trp_sym a);
/* Such as "[batch, past + seq, 64]". */
const char *trp_sym_list_text(trp_region *region, const trp_sym *items, size_t count);
