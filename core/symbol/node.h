/* Inside the engine: how expressions are stored, and the steps that build them.
 *
 * A trp_sym is node + value. Nodes are interned, so equal forms are equal pointers. A node is a sum
 * of monomials, a monomial is a product of atoms, and an atom is any other kind. A sum of one plain
 * term, or a product of one factor, is stored as that term or factor. */
#pragma once

#include "base/map.h"
#include "symbol/operation.h"
#include "symbol/symbol.h"

/* Past these a result becomes an opaque atom, which bounds time and the depth of recursion. */
enum {
    TRP_MAX_TERMS = 32,
    TRP_MAX_DEGREE = TRP_MAX_RANK,
    TRP_MAX_SYM_DEPTH = 32
};

typedef struct trp_sym_node trp_sym_node;

/* The ends of int64_t stand for infinity. Every value is a multiple of `divisor`. */
typedef struct trp_bounds {
    int64_t min, max, divisor;
} trp_bounds;

#define TRP_UNBOUNDED ((trp_bounds){INT64_MIN, INT64_MAX, 1})

typedef struct trp_facts {
    trp_bounds bounds;
    bool replaced;
    trp_sym replacement;
} trp_facts;

/* What changes while a node's form does not. */
typedef struct trp_sym_state {
    trp_facts facts;
    /* Each answer holds while its stamp equals the engine's epoch. */
    uint64_t simplest_epoch, bounds_epoch;
    trp_sym simplest;
    trp_bounds bounds;
    uint64_t walk;
    int64_t estimate;
} trp_sym_state;

struct trp_sym_node {
    trp_symbols *symbols;
    trp_sym_state *state;
    const trp_variable *variable;
    trp_sym_kind kind;
    int count, depth;
    bool late, hinted;
    int64_t hint;
    size_t id;     /* In order of creation. */
    size_t newest; /* The id of its newest variable. */
    /* A sum's are its terms: here alone, `value` multiplies `node`. */
    trp_sym args[];
};

typedef struct trp_undo {
    const trp_sym_node *node;
    trp_facts facts;
} trp_undo;

struct trp_symbols {
    trp_region *region;
    trp_map nodes;
    size_t node_count;
    uint64_t epoch, walk;
    int nesting;
    TRP_LIST(trp_undo) trail;
    TRP_LIST(size_t) scopes;
    TRP_LIST(const trp_sym_node *) stack;
};

static inline trp_sym trp_sym_of(const trp_sym_node *node)
{
    return (trp_sym){node, 0};
}

static inline bool trp_sym_identical(trp_sym a, trp_sym b)
{
    return a.node == b.node && a.value == b.value;
}

static inline bool trp_sym_has_kind(trp_sym a, trp_sym_kind kind)
{
    return a.node && a.node->kind == kind;
}

/* ---- node.c ---- */

const trp_sym_node *trp_sym_intern(trp_sym_kind kind, const trp_sym *args, int count);
/* The operation as it stands, or its value if every operand is constant. */
trp_sym trp_sym_atom(trp_sym_kind kind, trp_sym a, trp_sym b, trp_sym c);
/* Its value, if all of its variables have hints. */
int64_t trp_hinted_value(trp_sym a);
/* The node's facts, to be changed until the scope ends. */
trp_facts *trp_sym_edit_facts(const trp_sym_node *node);

/* Visits the nodes under `root` that are not done, operands first and without recursion. A visit
 * must make its node done. */
typedef struct trp_sym_walker {
    bool (*is_done)(struct trp_sym_walker *walker, const trp_sym_node *node);
    void (*visit)(struct trp_sym_walker *walker, const trp_sym_node *node);
} trp_sym_walker;
void trp_sym_walk(trp_sym_walker *walker, const trp_sym_node *root);

/* ---- polynomial.c: exact algebra that knows no facts ---- */

/* The terms of a sum, or the factors of a monomial. Any other node is its own only one. */
int trp_term_count(const trp_sym_node *node);
trp_sym trp_term(const trp_sym_node *node, int index);
int trp_factor_count(const trp_sym_node *monomial);
const trp_sym_node *trp_factor(const trp_sym_node *monomial, int index);

/* a + factor * b. */
trp_sym trp_poly_add(trp_sym a, int64_t factor, trp_sym b);
trp_sym trp_poly_scale(trp_sym a, int64_t factor);
trp_sym trp_poly_mul(trp_sym a, trp_sym b);
trp_sym trp_poly_without(trp_sym a, int term);
/* node = content * primitive, whose first coefficient is positive and whose gcd is 1. */
const trp_sym_node *trp_poly_primitive(const trp_sym_node *node, int64_t *out_content);
bool trp_poly_divides(trp_sym a, trp_sym b, trp_sym *out_quotient);

/* ---- bounds.c ---- */

trp_bounds trp_sym_bounds(trp_sym a);
/* Of a + factor * b, and of the integers x for which factor * x is in a. */
trp_bounds trp_bounds_add(trp_bounds a, int64_t factor, trp_bounds b);
trp_bounds trp_bounds_unscale(trp_bounds a, int64_t factor);
trp_bounds trp_bounds_meet(trp_bounds a, trp_bounds b);

/* ---- rewrite.c ---- */

/* The canonical form of an atom's operation on simplified operands. */
trp_sym trp_sym_rewrite(trp_sym_kind kind, trp_sym a, trp_sym b, trp_sym c);
bool trp_sym_exact_quotient(trp_sym a, trp_sym b, trp_sym *out_quotient);
