/* The engine's store: interned nodes, scopes, and walks over an expression. */
#include "symbol/node.h"

#include <string.h>

trp_symbols *trp_symbols_create(trp_region *region)
{
    trp_symbols *symbols = TRP_NEW(region, trp_symbols);
    symbols->region = region;
    symbols->epoch = 1;
    return symbols;
}

static trp_sym_node *new_node(trp_symbols *symbols, trp_sym_kind kind, int count)
{
    trp_sym_node *node =
        trp_region_alloc(symbols->region, 1, sizeof *node + (size_t)count * sizeof(trp_sym));
    node->symbols = symbols;
    node->state = TRP_NEW(symbols->region, trp_sym_state);
    node->state->facts.bounds = TRP_UNBOUNDED;
    node->kind = kind;
    node->count = count;
    node->id = symbols->node_count++;
    return node;
}

trp_sym trp_sym_variable(trp_symbols *symbols, const trp_variable *variable)
{
    trp_variable *copy = TRP_COPY(symbols->region, variable, 1);
    copy->name = trp_region_printf(symbols->region, "%s", variable->name ? variable->name : "?");
    trp_sym_node *node = new_node(symbols, TRP_SYM_VARIABLE, 0);
    node->variable = copy;
    node->late = variable->late;
    node->hinted = variable->hinted;
    node->hint = variable->hint;
    node->newest = node->id;
    return trp_sym_of(node);
}

/* The same steps, in the same order, as the node's code in a shape program. */
static int64_t evaluate_polynomial(trp_sym a, int64_t (*value_of)(const trp_sym_node *))
{
    trp_wide_sum sum = trp_start_sum(a.value);
    int64_t total = a.value;
    for (int i = 0; i < trp_term_count(a.node); i++) {
        const trp_sym term = trp_term(a.node, i);
        for (int j = 0; j < trp_factor_count(term.node); j++)
            trp_multiply_term(&sum, value_of(trp_factor(term.node, j)));
        trp_multiply_term(&sum, term.value);
        total = trp_add_term(&sum);
    }
    return total;
}

static int64_t evaluate(const trp_sym_node *node, int64_t (*value_of)(const trp_sym_node *))
{
    if (node->kind == TRP_SYM_SUM || node->kind == TRP_SYM_PRODUCT)
        return evaluate_polynomial(trp_sym_of(node), value_of);
    int64_t operands[3] = {0};
    for (int i = 0; i < node->count; i++)
        operands[i] = evaluate_polynomial(node->args[i], value_of);
    return trp_sym_apply(node->kind, operands[0], operands[1], operands[2]);
}

static int64_t hint_of(const trp_sym_node *node)
{
    return node->hint;
}

int64_t trp_hinted_value(trp_sym a)
{
    return evaluate_polynomial(a, hint_of);
}

static void inherit_from_args(trp_sym_node *node)
{
    node->hinted = true;
    for (int i = 0; i < node->count; i++) {
        const trp_sym_node *arg = node->args[i].node;
        if (!arg)
            continue;
        node->late |= arg->late;
        node->hinted &= arg->hinted;
        node->newest = TRP_MAX(node->newest, arg->newest);
        if (node->kind != TRP_SYM_COPY)
            node->depth = TRP_MAX(node->depth, arg->depth + 1);
    }
    node->hint = evaluate(node, hint_of);
}

const trp_sym_node *trp_sym_intern(trp_sym_kind kind, const trp_sym *args, int count)
{
    const trp_sym *symbolic = args;
    while (!symbolic->node)
        symbolic++;
    trp_symbols *symbols = symbolic->node->symbols;

    size_t size = (size_t)count * sizeof *args;
    unsigned char key[TRP_MAX_TERMS * sizeof *args + 1];
    memcpy(key, args, size);
    key[size] = (unsigned char)kind;
    void **slot = trp_map_slot(symbols->region, &symbols->nodes, key, size + 1);
    if (!*slot) {
        trp_sym_node *node = new_node(symbols, kind, count);
        memcpy(node->args, args, size);
        inherit_from_args(node);
        *slot = node;
    }
    return *slot;
}

trp_sym trp_sym_atom(trp_sym_kind kind, trp_sym a, trp_sym b, trp_sym c)
{
    if (!a.node && !b.node && !c.node)
        return TRP_SYM(trp_sym_apply(kind, a.value, b.value, c.value));
    trp_sym atom = trp_sym_of(trp_sym_intern(kind, (trp_sym[]){a, b, c}, 3));
    if (atom.node->depth <= TRP_MAX_SYM_DEPTH)
        return atom;
    /* Nothing looks inside a copy, so its bounds are recorded as a fact. */
    trp_bounds bounds = trp_sym_bounds(atom);
    const trp_sym_node *copy = trp_sym_intern(TRP_SYM_COPY, &atom, 1);
    bounds = trp_bounds_meet(bounds, copy->state->facts.bounds);
    if (memcmp(&bounds, &copy->state->facts.bounds, sizeof bounds) != 0)
        trp_sym_edit_facts(copy)->bounds = bounds;
    return trp_sym_of(copy);
}

trp_facts *trp_sym_edit_facts(const trp_sym_node *node)
{
    trp_symbols *symbols = node->symbols;
    TRP_PUSH(symbols->region, symbols->trail, (trp_undo){node, node->state->facts});
    symbols->epoch++;
    return &node->state->facts;
}

void trp_symbols_enter(trp_symbols *symbols)
{
    TRP_PUSH(symbols->region, symbols->scopes, symbols->trail.count);
}

void trp_symbols_leave(trp_symbols *symbols)
{
    size_t kept = symbols->scopes.items[--symbols->scopes.count];
    while (symbols->trail.count > kept) {
        const trp_undo *undo = &symbols->trail.items[--symbols->trail.count];
        undo->node->state->facts = undo->facts;
        symbols->epoch++;
    }
}

void trp_sym_walk(trp_sym_walker *walker, const trp_sym_node *root)
{
    trp_symbols *symbols = root->symbols;
    size_t base = symbols->stack.count;
    TRP_PUSH(symbols->region, symbols->stack, root);
    while (symbols->stack.count > base) {
        size_t height = symbols->stack.count;
        const trp_sym_node *node = symbols->stack.items[height - 1];
        if (walker->is_done(walker, node)) {
            symbols->stack.count--;
            continue;
        }
        for (int i = node->count; i-- > 0;)
            if (node->args[i].node && !walker->is_done(walker, node->args[i].node))
                TRP_PUSH(symbols->region, symbols->stack, node->args[i].node);
        if (symbols->stack.count == height) {
            symbols->stack.count--;
            walker->visit(walker, node);
        }
    }
}

/* A walk that marks the nodes themselves. */
typedef struct marking_walk {
    trp_sym_walker walker;
    uint64_t mark;
    int64_t guess;
    void (*visit)(void *context, const trp_variable *variable);
    void *context;
} marking_walk;

static bool is_marked(trp_sym_walker *walker, const trp_sym_node *node)
{
    return node->state->walk == TRP_CONTAINER_OF(walker, marking_walk, walker)->mark;
}

static void report_variable(trp_sym_walker *walker, const trp_sym_node *node)
{
    const marking_walk *self = TRP_CONTAINER_OF(walker, marking_walk, walker);
    if (node->variable)
        self->visit(self->context, node->variable);
    node->state->walk = self->mark;
}

void trp_sym_each_variable(trp_sym a, void (*visit)(void *context, const trp_variable *variable),
                           void *context)
{
    if (!a.node)
        return;
    marking_walk self = {{is_marked, report_variable}, ++a.node->symbols->walk, 0, visit, context};
    trp_sym_walk(&self.walker, a.node);
}

static int64_t estimate_of(const trp_sym_node *node)
{
    return node->hinted ? node->hint : node->state->estimate;
}

/* A hidden expression is guessed like a variable, so that an estimate takes bounded time. */
static bool is_estimated(trp_sym_walker *walker, const trp_sym_node *node)
{
    if (node->variable || node->kind == TRP_SYM_COPY) {
        int64_t guess = TRP_CONTAINER_OF(walker, marking_walk, walker)->guess;
        trp_bounds bounds = trp_sym_bounds(trp_sym_of(node));
        node->state->estimate = TRP_MIN(TRP_MAX(guess, bounds.min), bounds.max);
        return true;
    }
    return node->hinted || is_marked(walker, node);
}

static void estimate_node(trp_sym_walker *walker, const trp_sym_node *node)
{
    node->state->estimate = evaluate(node, estimate_of);
    node->state->walk = TRP_CONTAINER_OF(walker, marking_walk, walker)->mark;
}

int64_t trp_sym_estimate(trp_sym a, int64_t guess)
{
    a = trp_sym_simplify(a);
    if (!a.node)
        return a.value;
    marking_walk self = {{is_estimated, estimate_node}, ++a.node->symbols->walk, guess};
    trp_sym_walk(&self.walker, a.node);
    return trp_saturate((trp_wide)estimate_of(a.node) + a.value);
}
