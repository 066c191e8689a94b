/* Merged matmuls, against the same launches one by one. */
#include "dense_support.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#define MAX_LAUNCHES 3
#define MAX_TENSORS 8

/* Operands name their tensors by position. */
typedef struct program {
    uint64_t seed;
    dense_tensor tensors[MAX_TENSORS];
    struct trp_weight constants[MAX_TENSORS];
    int tensor_count;
    trp_launch launches[MAX_LAUNCHES];
    trp_operand operands[MAX_LAUNCHES][4];
    size_t count;
} program;

static int add_tensor(program *p, int rank, const int64_t *dims, dense_layout layout)
{
    dense_tensor_init(&p->tensors[p->tensor_count], &p->seed, TRP_F32, rank, dims, layout);
    p->constants[p->tensor_count].elements = p->tensors[p->tensor_count].first;
    return p->tensor_count++;
}

static trp_operand use(program *p, int tensor, uint32_t flags)
{
    trp_operand operand = dense_operand(&p->tensors[tensor]);
    operand.tensor = (uint32_t)tensor;
    operand.flags = flags;
    operand.weight = &p->constants[tensor];
    return operand;
}

/* The last operand is the result. */
static void add_launch(program *p, trp_primitive primitive, const trp_instruction *code, int length,
                       const trp_operand *operands, int count)
{
    const trp_operand *own =
        memcpy(p->operands[p->count], operands, (size_t)count * sizeof *operands);
    const trp_area area = {code, length, own[count - 1].rank, primitive == TRP_PRIM_AREA,
                           own[count - 1].dims};
    p->launches[p->count++] = (trp_launch){primitive, "tested", own, count, area};
}

static void add_matmul(program *p, trp_operand a, trp_operand b, int result)
{
    static const trp_instruction code[] = {{TRP_OP_RESULT, TRP_F32},
                                           {TRP_OP_STORE, TRP_F32, {0}, 2}};
    add_launch(p, TRP_PRIM_MATMUL, code, 2,
               (trp_operand[]){a, b, use(p, result, TRP_OPERAND_WRITTEN)}, 3);
}

/* An ADD is done in registers, and a MIN on the area machine. */
static void add_matmul_with(program *p, trp_operand a, trp_operand b, trp_scalar_op op,
                            trp_operand other, int result)
{
    static const trp_instruction codes[2][4] = {{{TRP_OP_RESULT, TRP_F32},
                                                 {TRP_OP_LOAD, TRP_F32, .index = 2},
                                                 {TRP_OP_ADD, TRP_F32, {0, 1}},
                                                 {TRP_OP_STORE, TRP_F32, {2}, 3}},
                                                {{TRP_OP_RESULT, TRP_F32},
                                                 {TRP_OP_LOAD, TRP_F32, .index = 2},
                                                 {TRP_OP_MIN, TRP_F32, {0, 1}},
                                                 {TRP_OP_STORE, TRP_F32, {2}, 3}}};
    add_launch(p, TRP_PRIM_MATMUL, codes[op == TRP_OP_MIN], 4,
               (trp_operand[]){a, b, other, use(p, result, TRP_OPERAND_WRITTEN)}, 4);
}

/* Returns a copy of the last tensor. With no `method`, the launches run one by one. */
static float *run(program *p, int isa, size_t workers, const char *method)
{
    const trp_launch *launches[MAX_LAUNCHES];
    void *data[4 * MAX_LAUNCHES], **next = data;
    test_host host;
    test_host_open(&host, isa, workers);
    for (size_t i = 0; i < p->count; i++) {
        launches[i] = &p->launches[i];
        for (int j = 0; j < launches[i]->operand_count; j++) {
            const dense_tensor *tensor = &p->tensors[launches[i]->operands[j].tensor];
            if (launches[i]->operands[j].flags & TRP_OPERAND_WRITTEN)
                memset(tensor->memory, 0x55, tensor->size);
            next[j] = tensor->first;
        }
        if (!method)
            cr_assert_eq(test_host_run(&host, launches[i], next), TRP_OK);
        next += launches[i]->operand_count;
    }
    trp_prepared prepared;
    if (method) {
        cr_assert_eq(test_host_run_all(&host, NULL, launches, p->count, data, &prepared), TRP_OK);
        cr_assert_str_eq(prepared.method, method);
    }
    test_host_close(&host);
    for (int i = 0; i < p->tensor_count; i++)
        test_weight_free(&p->constants[i]);
    const dense_tensor *last = &p->tensors[p->tensor_count - 1];
    return memcpy(test_guarded_alloc(last->size), last->memory, last->size);
}

static void check(program *p, const char *method, float bound, int number)
{
    const size_t size = p->tensors[p->tensor_count - 1].size;
    const int isa = number % TEST_ISA_COUNT;
    float *results[] = {run(p, isa, 1, NULL), run(p, isa, 1, method), run(p, isa, 3, method)};
    for (size_t i = 0; i < size / sizeof(float); i++) {
        const float expected = results[0][i], got = results[1][i];
        if (!(fabsf(got - expected) <= bound || (isnan(got) && isnan(expected))))
            cr_assert_fail("case %d, element %zu: %g, expected %g", number, i, got, expected);
    }
    cr_assert_eq(memcmp(results[1], results[2], size), 0, "case %d: workers changed bits", number);
    for (int i = 0; i < 3; i++)
        test_guarded_free(results[i], size);
    for (int i = 0; i < p->tensor_count; i++)
        dense_tensor_free(&p->tensors[i]);
}

/* ---- Attention ---- */

#define PASSED (TRP_OPERAND_AS_STORED | TRP_OPERAND_LAST_USE)
#define SOFTMAX                                                                               \
    {TRP_OP_LOAD, TRP_F32}, {TRP_OP_REDUCE_MAX, TRP_F32, {0}}, {TRP_OP_SUB, TRP_F32, {0, 1}}, \
        {TRP_OP_EXP, TRP_F32, {2}}, {TRP_OP_REDUCE_SUM, TRP_F32, {3}},                        \
    {                                                                                         \
        TRP_OP_DIV, TRP_F32,                                                                  \
        {                                                                                     \
            3, 4                                                                              \
        }                                                                                     \
    }

static void add_softmax(program *p, int scores, int weights, bool zeroes_nan)
{
    static const trp_instruction plain[] = {SOFTMAX, {TRP_OP_STORE, TRP_F32, {5}, 1}};
    static const trp_instruction guarded[] = {SOFTMAX,
                                              {TRP_OP_EQUAL, TRP_BOOL, {5, 5}},
                                              {TRP_OP_NOT, TRP_BOOL, {6}},
                                              {TRP_OP_CONSTANT, TRP_F32},
                                              {TRP_OP_SELECT, TRP_F32, {7, 8, 5}},
                                              {TRP_OP_STORE, TRP_F32, {9}, 1}};
    add_launch(p, TRP_PRIM_AREA, zeroes_nan ? guarded : plain, zeroes_nan ? 11 : 7,
               (trp_operand[]){use(p, scores, PASSED), use(p, weights, TRP_OPERAND_WRITTEN)}, 2);
}

/* Heads may share one. */
static int add_keys_or_values(program *p, const int64_t *dims)
{
    const int64_t stored[] = {dims[0], test_below(&p->seed, 3) ? dims[1] : 1, dims[2], dims[3]};
    const int tensor = add_tensor(p, 4, stored, test_below(&p->seed, 2) ? ROW_MAJOR : SCATTERED);
    dense_broadcast(&p->tensors[tensor], dims);
    return tensor;
}

/* Hides some keys from each query, and every key from some. */
static int add_mask(program *p, const int64_t *dims)
{
    const int tensor = add_tensor(p, 4, (int64_t[]){1, 1, dims[2], dims[3]}, ROW_MAJOR);
    dense_tensor *mask = &p->tensors[tensor];
    for (int64_t at[4] = {0}, left = dims[2] * dims[3]; left > 0; left--) {
        if (at[2] % 7 == 5 || test_below(&p->seed, 5) == 0)
            dense_set(mask, at, -INFINITY);
        dense_advance(4, mask->dims, at);
    }
    dense_broadcast(mask, dims);
    return tensor;
}

static void check_attention(int cases, int64_t most_queries, int64_t most_keys, int64_t most_depth)
{
    for (int number = 0; number < cases; number++) {
        program p = {.seed = (uint64_t)(most_keys * 1000 + number)};
        const int64_t b = 1 + test_below(&p.seed, 2), h = 1 + test_below(&p.seed, 3);
        const int64_t m = test_below(&p.seed, most_queries + 1);
        const int64_t n = test_below(&p.seed, most_keys + 1);
        const int64_t d = 1 + test_below(&p.seed, most_depth), e = test_below(&p.seed, most_depth);
        const int queries = add_tensor(&p, 4, (int64_t[]){b, h, m, d}, ROW_MAJOR);
        const int keys = add_keys_or_values(&p, (int64_t[]){b, h, d, n});
        const int values = add_keys_or_values(&p, (int64_t[]){b, h, n, e});
        const int mask = add_mask(&p, (int64_t[]){b, h, m, n});
        const int scores = add_tensor(&p, 4, (int64_t[]){b, h, m, n}, ROW_MAJOR);
        const int weights = add_tensor(&p, 4, (int64_t[]){b, h, m, n}, ROW_MAJOR);
        const int mixed = add_tensor(&p, 4, (int64_t[]){b, h, m, e},
                                     test_below(&p.seed, 2) ? ROW_MAJOR : SCATTERED);
        add_matmul_with(&p, use(&p, queries, 0), use(&p, keys, 0),
                        test_below(&p.seed, 3) ? TRP_OP_ADD : TRP_OP_MIN, use(&p, mask, 0), scores);
        add_softmax(&p, scores, weights, test_below(&p.seed, 2));
        add_matmul(&p, use(&p, weights, PASSED), use(&p, values, 0), mixed);
        check(&p, "attention", 4e-5F, number);
    }
}

Test(attention, tiny_and_empty)
{
    check_attention(80, 3, 3, 3);
}

Test(attention, one_block_of_queries)
{
    check_attention(40, 20, 70, 40);
    check_attention(12, 2, 600, 70);
}

Test(attention, many_blocks_of_queries)
{
    check_attention(12, 160, 300, 40);
}

Test(attention, deep_heads)
{
    check_attention(8, 30, 40, 600);
}

/* ---- Siblings ---- */

/* The second adds the first's result, which it may read transposed. */
Test(siblings, sum_of_two_products)
{
    for (int number = 0; number < 24; number++) {
        program p = {.seed = (uint64_t)number};
        const bool transposes = number % 3 == 0;
        const int64_t n = 1 + test_below(&p.seed, transposes ? 90 : 500);
        const int64_t m = transposes ? n : 1 + test_below(&p.seed, number % 2 ? 3 : 70);
        trp_operand a[2], b[2];
        for (int i = 0; i < 2; i++) {
            const int64_t k = 1 + test_below(&p.seed, 200);
            a[i] = use(&p, add_tensor(&p, 2, (int64_t[]){m, k}, ROW_MAJOR), 0);
            b[i] = use(&p, add_tensor(&p, 2, (int64_t[]){k, n}, ROW_MAJOR), TRP_OPERAND_CONSTANT);
        }
        const int first = add_tensor(&p, 2, (int64_t[]){m, n}, ROW_MAJOR);
        const int second = add_tensor(&p, 2, (int64_t[]){m, n}, ROW_MAJOR);
        trp_operand addend = use(&p, first, 0);
        const int64_t across[] = {1, n};
        addend.strides = transposes ? across : addend.strides;
        add_matmul(&p, a[0], b[0], first);
        add_matmul_with(&p, a[1], b[1], TRP_OP_ADD, addend, second);
        check(&p, "siblings", 0, number);
    }
}
