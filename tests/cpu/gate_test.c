/* Activations after a matmul, in several spellings, against the same steps in f64. */
#include "dense_support.h"

#include "base/common.h"

#include <criterion/criterion.h>
#include <math.h>

/* Instruction 0 is the matmul's result. */
typedef struct spelling {
    int length;
    trp_instruction code[16];
} spelling;

/* clang-format off */
#define X {TRP_OP_RESULT, TRP_F32}
#define C(value) {TRP_OP_CONSTANT, TRP_F32, .real = (float)(value)}
#define OP(op, ...) {TRP_OP_##op, TRP_F32, {__VA_ARGS__}}
#define LESS(a, b) {TRP_OP_LESS, TRP_BOOL, {a, b}}
#define SPELLING(...) {TRP_COUNTOF(((trp_instruction[]){__VA_ARGS__})), {__VA_ARGS__}}

static const spelling spellings[] = {
    SPELLING(X, OP(SIGMOID, 0), OP(MUL, 1, 0)),
    SPELLING(X, C(1.702), OP(MUL, 1, 0), OP(SIGMOID, 2), OP(MUL, 0, 3)),
    SPELLING(X, C(M_SQRT2), OP(DIV, 0, 1), OP(ERF, 2), C(1), OP(ADD, 3, 4), OP(MUL, 0, 5), C(0.5),
             OP(MUL, 6, 7)),
    SPELLING(X, C(0.5), OP(MUL, 0, 1), C(M_SQRT1_2), OP(MUL, 0, 3), OP(ERF, 4), C(1), OP(ADD, 6, 5),
             OP(MUL, 2, 7)),
    SPELLING(X, C(3), OP(ADD, 0, 1), C(0), OP(MAX, 2, 3), C(6), OP(MIN, 4, 5), OP(MUL, 0, 6),
             OP(DIV, 7, 5), C(0.25), OP(SUB, 8, 9)),
    SPELLING(X, C(-1.5), OP(MUL, 0, 1), C(0.3), OP(ADD, 2, 3), C(1), OP(MIN, 4, 5), OP(MUL, 6, 4)),
    SPELLING(X, C(0), LESS(0, 1), C(0.1), OP(MUL, 0, 3), OP(SELECT, 2, 4, 0)),
    SPELLING(X, C(0), LESS(0, 1), C(0.1), OP(MUL, 0, 3), OP(SELECT, 2, 4, 0), C(-0.2),
             OP(MAX, 5, 6)),
    SPELLING(X, OP(SIGMOID, 0), OP(MUL, 1, 0), C(2), OP(MIN, 2, 3), C(0), OP(MAX, 4, 5)),
    SPELLING(X, OP(SIGMOID, 0)),
    SPELLING(X, C(0.5), OP(MUL, 0, 1), OP(TANH, 2), C(-3), OP(MUL, 3, 4), OP(ADD, 5, 1)),
    SPELLING(X, OP(TANH, 0), OP(MUL, 0, 1)),
    SPELLING(X, OP(MUL, 0, 0)),
    /* These only resemble a gate. */
    SPELLING(X, OP(TANH, 0), C(0), OP(MAX, 1, 2), OP(MUL, 0, 3)),
    SPELLING(X, OP(TANH, 0), C(0), OP(MAX, 1, 2), C(2), OP(MUL, 3, 4)),
    SPELLING(X, OP(TANH, 0), C(0.5), OP(MAX, 1, 2), C(0.25), OP(MIN, 3, 4)),
    SPELLING(X, OP(SIGMOID, 0), C(1), OP(ADD, 1, 2), OP(MUL, 0, 3)),
    SPELLING(X, OP(ERF, 0), OP(MUL, 0, 1)),
    SPELLING(X, C(3), OP(SUB, 1, 0), OP(SIGMOID, 2), OP(MUL, 0, 3)),
    SPELLING(X, C(2), OP(MAX, 0, 1), C(1), OP(MIN, 2, 3), OP(MUL, 0, 4)),
    SPELLING(X, C(1), LESS(0, 1), C(0.1), OP(MUL, 0, 3), OP(SELECT, 2, 4, 0)),
    SPELLING(X, C(0), LESS(0, 1), C(0.1), OP(ADD, 0, 3), OP(SELECT, 2, 4, 0)),
    SPELLING(X, OP(SIGMOID, 0), OP(MUL, 1, 0), OP(MUL, 2, 0)),
};
/* clang-format on */

static double step(const trp_instruction *instruction, const double *values)
{
    const double a = values[instruction->args[0]], b = values[instruction->args[1]];
    switch (instruction->op) {
    case TRP_OP_CONSTANT:
        return instruction->real;
    case TRP_OP_SIGMOID:
        return 1 / (1 + exp(-a));
    case TRP_OP_TANH:
        return tanh(a);
    case TRP_OP_ERF:
        return erf(a);
    case TRP_OP_ADD:
        return a + b;
    case TRP_OP_SUB:
        return a - b;
    case TRP_OP_MUL:
        return a * b;
    case TRP_OP_DIV:
        return a / b;
    case TRP_OP_MAX:
        return a < b ? b : a;
    case TRP_OP_MIN:
        return a > b ? b : a;
    case TRP_OP_LESS:
        return a < b;
    default:
        return a != 0 ? b : values[instruction->args[2]];
    }
}

enum {
    ROWS = 7,
    COLUMNS = 37
};

/* A column of ones times a row of values. Errors are relative, down to results of size `least`. */
static void check(test_host *host, size_t number, const float *values, double tolerance,
                  double least)
{
    spelling s = spellings[number];
    const float ones[ROWS] = {1, 1, 1, 1, 1, 1, 1};
    float results[ROWS][COLUMNS];
    const trp_operand operands[] = {
        {TRP_F32, 2, (int64_t[]){ROWS, 1}, (int64_t[]){1, 1}},
        {TRP_F32, 2, (int64_t[]){1, COLUMNS}, (int64_t[]){COLUMNS, 1}, .tensor = 1},
        {TRP_F32, 2, (int64_t[]){ROWS, COLUMNS}, (int64_t[]){COLUMNS, 1}, TRP_OPERAND_WRITTEN, 2}};
    s.code[s.length] = (trp_instruction){TRP_OP_STORE, TRP_F32, {s.length - 1}, 2};
    const trp_launch launch = {
        TRP_PRIM_MATMUL, "tested", operands, 3, {s.code, s.length + 1, 2, 0, operands[2].dims}};
    cr_assert_eq(test_host_run(host, &launch, (void *[]){(void *)ones, (void *)values, results}),
                 TRP_OK);
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        double steps[TRP_COUNTOF(s.code)] = {values[i % COLUMNS]};
        for (int at = 1; at < s.length; at++)
            steps[at] = step(&s.code[at], steps);
        const double expected = steps[s.length - 1], got = results[i / COLUMNS][i % COLUMNS];
        cr_assert(got == expected ||
                      fabs(got - expected) <= tolerance * fmax(fabs(expected), least) ||
                      (isnan(got) && isnan(expected)),
                  "spelling %zu of %g: %g, expected %g", number, steps[0], got, expected);
    }
}

Test(gate, spellings_and_near_misses)
{
    uint64_t seed = 1;
    float values[COLUMNS] = {0, NAN, INFINITY, -INFINITY, 200, -200, 1e15F, -1e15F};
    for (int i = 8; i < COLUMNS; i++)
        values[i] = (float)test_uniform(&seed, -5, 5);
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
        test_host host;
        test_host_open(&host, isa, 1);
        for (size_t i = 0; i < TRP_COUNTOF(spellings); i++)
            check(&host, i, values, 1e-6, 1);
        test_host_close(&host);
    }
}

Test(gate, silu_is_within_three_last_places)
{
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
        test_host host;
        test_host_open(&host, isa, 1);
        uint64_t seed = 2;
        for (int round = 0; round < 300; round++) {
            float values[COLUMNS];
            for (int i = 0; i < COLUMNS; i++)
                values[i] = (float)test_uniform(&seed, -88, 88) / (round % 2 ? 1 : 16);
            check(&host, 0, values, 3 * 0x1p-23, 0);
        }
        test_host_close(&host);
    }
}
