/* Random programs over random layouts. Their floats stay small integers, so every order of
 * summation gives the same result and outputs can be compared exactly. */
#include "area_case.h"
#include "base/common.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const trp_dtype dtypes[] = {TRP_F32, TRP_F64, TRP_F16, TRP_BF16, TRP_BOOL, TRP_U8, TRP_I8,
                                   TRP_U16, TRP_I16, TRP_U32, TRP_I32,  TRP_U64,  TRP_I64};

typedef struct generator {
    area_case c;
    uint64_t seed;
    bool mixed; /* Has types other than f32. */
    double row_length;
    double bounds[TRP_MAX_INSTRUCTIONS]; /* On the size of each value. */
    bool per_row[TRP_MAX_INSTRUCTIONS];
} generator;

static int below(generator *g, int limit)
{
    return (int)test_below(&g->seed, limit);
}

static trp_dtype any_dtype(generator *g)
{
    return g->mixed && below(g, 3) ? dtypes[below(g, TRP_COUNTOF(dtypes))] : TRP_F32;
}

static case_value small_value(generator *g, trp_dtype dtype)
{
    int value = below(g, 9) - 4;
    return trp_dtype_is_float(dtype) ? (case_value){.real = value}
                                     : case_fit(dtype, (case_value){.integer = value});
}

static void choose_shape(generator *g, int64_t most)
{
    static const int sizes[] = {1,  1,  2,  3,  3,   4,   5,   7,   8,   9,    15,   16,   17,
                                31, 32, 49, 64, 100, 128, 131, 256, 300, 1030, 4200, 9000, 20000};
    area_case *c = &g->c;
    const bool deep = !below(g, 20);
    c->rank = deep ? TRP_MAX_RANK - below(g, 2) : below(g, 5);
    c->row_rank = below(g, 2) ? below(g, c->rank + 1) : 0;
    int64_t elements;
    do {
        elements = 1;
        for (int axis = 0; axis < c->rank; axis++)
            elements *= c->dims[axis] = sizes[below(g, deep ? 4 : TRP_COUNTOF(sizes))];
    } while (elements > most);
    if (c->rank && !below(g, 15))
        c->dims[below(g, c->rank)] = 0;
    g->row_length = 1;
    for (int axis = c->rank - c->row_rank; axis < c->rank; axis++)
        g->row_length *= (double)c->dims[axis];
}

/* Dense, or with axes permuted, spread out, reversed and (in an input) broadcast. */
static int add_operand(generator *g, trp_dtype dtype, bool input, bool per_row)
{
    area_case *c = &g->c;
    int order[TRP_MAX_RANK];
    bool permutes = !below(g, 3), spreads = !below(g, 4), broadcasts = input && below(g, 2);
    for (int i = 0; i < c->rank; i++) {
        int other = permutes ? below(g, i + 1) : i;
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
    int64_t strides[TRP_MAX_RANK] = {0}, next = 1;
    for (int i = c->rank; i-- > 0;) {
        int axis = order[i];
        if ((broadcasts && below(g, 2)) || (per_row && axis >= c->rank - c->row_rank))
            continue;
        next += spreads ? below(g, 2) : 0;
        strides[axis] = spreads && !below(g, 4) ? -next : next;
        next *= TRP_MAX(c->dims[axis], 1);
    }
    return case_operand(c, dtype, strides, per_row ? TRP_OPERAND_PER_ROW : 0);
}

static void add_source(generator *g)
{
    area_case *c = &g->c;
    trp_dtype dtype = any_dtype(g);
    int choice = below(g, 8), at = c->length;
    g->bounds[at] = trp_dtype_is_float(dtype) ? 4 : INFINITY;
    if (choice == 0 && c->rank > 0 && g->mixed) {
        int axis = below(g, c->rank);
        case_emit(c, (trp_instruction){TRP_OP_INDEX, TRP_I64, .index = axis});
        g->bounds[at] = (double)c->dims[axis];
        g->per_row[at] = axis < c->rank - c->row_rank;
    } else if (choice < 3 || c->operand_count >= TRP_MAX_OPERANDS - 4) {
        case_emit(
            c, (trp_instruction){TRP_OP_CONSTANT, dtype, .integer = small_value(g, dtype).integer});
        g->per_row[at] = true;
    } else {
        g->per_row[at] = c->row_rank > 0 && choice == 3;
        int operand = add_operand(g, dtype, true, g->per_row[at]);
        for (size_t i = 0; i < c->sizes[operand]; i += case_dtype_size(dtype))
            case_write(dtype, c->memory[operand] + i, small_value(g, dtype));
        case_load(c, operand);
    }
}

/* Mostly a recent value. -1 if there is none of the type. */
static int pick(generator *g, trp_dtype dtype)
{
    for (int tries = 0; tries < 20; tries++) {
        int at = g->c.length - 1 - below(g, below(g, 2) ? g->c.length : TRP_MIN(g->c.length, 3));
        if (dtype == TRP_NO_DTYPE || g->c.code[at].dtype == dtype)
            return at;
    }
    return -1;
}

static double bound_of(const generator *g, const trp_instruction *op)
{
    double a = g->bounds[op->args[0]], b = g->bounds[op->args[1]];
    switch (op->op) {
    case TRP_OP_CAST: {
        trp_dtype from = g->c.code[op->args[0]].dtype;
        return trp_dtype_is_float(from) ? a : fmin(a, ldexp(1, 8 * case_dtype_size(from)));
    }
    case TRP_OP_ADD:
    case TRP_OP_SUB:
        return a + b;
    case TRP_OP_MUL:
        return a * b;
    case TRP_OP_REDUCE_SUM:
        return a * g->row_length;
    case TRP_OP_REDUCE_PRODUCT:
        return pow(fmax(a, 1), g->row_length);
    case TRP_OP_REDUCE_MAX:
    case TRP_OP_REDUCE_MIN:
        return g->row_length > 0 ? a : INFINITY;
    default:
        return fmax(a, fmax(b, g->bounds[op->args[2]]));
    }
}

static void add_op(generator *g)
{
    static const trp_scalar_op ops[] = {
        TRP_OP_ADD,        TRP_OP_ADD,        TRP_OP_SUB,           TRP_OP_SUB,
        TRP_OP_MUL,        TRP_OP_MUL,        TRP_OP_MUL,           TRP_OP_NEG,
        TRP_OP_ABS,        TRP_OP_MAX,        TRP_OP_MIN,           TRP_OP_LESS,
        TRP_OP_LESS_EQUAL, TRP_OP_EQUAL,      TRP_OP_SELECT,        TRP_OP_SELECT,
        TRP_OP_CAST,       TRP_OP_CAST,       TRP_OP_REDUCE_SUM,    TRP_OP_REDUCE_SUM,
        TRP_OP_REDUCE_MAX, TRP_OP_REDUCE_MIN, TRP_OP_REDUCE_PRODUCT};
    area_case *c = &g->c;
    int a = pick(g, TRP_NO_DTYPE);
    trp_instruction op = {ops[below(g, TRP_COUNTOF(ops))], c->code[a].dtype, {a, a, a}};
    int arity = trp_scalar_op_arity(op.op);
    if (arity > 1)
        op.args[1] = pick(g, op.dtype);
    if (op.op == TRP_OP_SELECT)
        op.args[0] = pick(g, TRP_BOOL);
    if (op.args[0] < 0 || op.args[1] < 0 || (trp_scalar_op_reduces(op.op) && c->row_rank == 0))
        return;
    if (op.op == TRP_OP_CAST)
        op.dtype = any_dtype(g);
    else if (op.op >= TRP_OP_EQUAL && op.op <= TRP_OP_LESS_EQUAL)
        op.dtype = TRP_BOOL;

    double bound = op.dtype == TRP_BOOL           ? 1
                   : trp_dtype_is_float(op.dtype) ? bound_of(g, &op)
                                                  : INFINITY;
    if (trp_dtype_is_float(op.dtype) && !(bound <= (case_dtype_size(op.dtype) == 2 ? 256 : 1e7)))
        return;
    g->bounds[c->length] = bound;
    g->per_row[c->length] = trp_scalar_op_reduces(op.op) ||
                            (g->per_row[a] && g->per_row[op.args[0]] && g->per_row[op.args[1]]);
    case_emit(c, op);
}

static void generate(generator *g, uint64_t seed, int64_t most)
{
    *g = (generator){.seed = seed};
    area_case *c = &g->c;
    choose_shape(g, most);
    g->mixed = below(g, 2);
    int length = 1 + below(g, below(g, 12) || most > 10000 ? 16 : 240);
    for (add_source(g); c->length < length;)
        if (below(g, 4))
            add_op(g);
        else
            add_source(g);
    int stores = 1 + below(g, 4), values[4] = {c->length - 1};
    for (int i = 1; i < stores; i++)
        values[i] = pick(g, TRP_NO_DTYPE);
    for (int i = 0; i < stores; i++) {
        bool per_row = c->row_rank > 0 && g->per_row[values[i]] && below(g, 4);
        case_store(c, add_operand(g, c->code[values[i]].dtype, false, per_row), values[i]);
    }
}

/* Every byte of every operand, so that a stray write shows too. */
static void expect_same(const area_case *got, const area_case *want, uint64_t seed, int isa)
{
    for (int i = 0; i < got->operand_count; i++) {
        trp_dtype dtype = got->operands[i].dtype;
        if (memcmp(got->memory[i], want->memory[i], got->sizes[i]) == 0)
            continue;
        for (size_t at = 0; at < got->sizes[i]; at += case_dtype_size(dtype)) {
            case_value a = case_read(dtype, got->memory[i] + at);
            case_value b = case_read(dtype, want->memory[i] + at);
            if (trp_dtype_is_float(dtype) ? a.real != b.real : a.integer != b.integer)
                cr_assert_fail("seed %lu, isa %d: operand %d differs at byte %zu", seed, isa, i,
                               at);
        }
    }
}

static void check_seeds(uint64_t first, int count, int64_t most)
{
    test_host hosts[TEST_ISA_COUNT];
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++)
        test_host_open(&hosts[isa], isa, 3);
    generator *got = malloc(sizeof *got), *want = malloc(sizeof *want);
    for (uint64_t seed = first; seed < first + count; seed++) {
        generate(want, seed, most);
        case_run_reference(&want->c);
        for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
            generate(got, seed, most);
            case_run(&got->c, &hosts[isa], (seed + isa) % 2);
            expect_same(&got->c, &want->c, seed, isa);
            case_free(&got->c);
        }
        case_free(&want->c);
    }
    free(got);
    free(want);
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++)
        test_host_close(&hosts[isa]);
}

Test(cpu_area, tiny_random_programs_match_the_reference)
{
    check_seeds(200000, 1000, 32);
}

Test(cpu_area, small_random_programs_match_the_reference)
{
    check_seeds(1, 2000, 1500);
}

Test(cpu_area, large_random_programs_match_the_reference)
{
    check_seeds(100000, 200, 100000);
}
