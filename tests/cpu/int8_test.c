/* Matmul and conv of bytes, which must be exact. */
#include "host.h"

#include <criterion/criterion.h>

/* A conv along one axis, channels last and padded at both ends. With one tap it can be a matmul. */
typedef struct product {
    trp_primitive primitive;
    trp_dtype dtype;
    int64_t length, taps, groups, channels, filters; /* The last two are for each group. */
    uint8_t *x, zero;
    int8_t *w; /* [filter][channel][tap] */
} product;

static void *random_bytes(uint64_t *seed, int64_t count)
{
    uint8_t *bytes = test_guarded_alloc((size_t)count);
    for (int64_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)test_below(seed, 256);
    return bytes;
}

static void run(test_host *host, product *p, int32_t *sums, int32_t *expected)
{
    const int64_t n = p->length, c = p->groups * p->channels, m = p->groups * p->filters;
    struct trp_weight weight = {p->w};
    trp_operand matmul[] = {{p->dtype, 2, (int64_t[]){n, c}, (int64_t[]){c, 1}},
                            {TRP_I8, 2, (int64_t[]){c, m}, (int64_t[]){1, c}},
                            {p->dtype},
                            {TRP_I32, 2, (int64_t[]){n, m}, (int64_t[]){m, 1}}};
    trp_operand conv[] = {{p->dtype, 3, (int64_t[]){1, c, n}, (int64_t[]){n * c, 1, c}},
                          {TRP_I8, 3, (int64_t[]){m, p->channels, p->taps},
                           (int64_t[]){p->channels * p->taps, p->taps, 1}},
                          {p->dtype},
                          {TRP_I32, 3, (int64_t[]){1, m, n}, (int64_t[]){n * m, 1, m}}};
    trp_operand *operands = p->primitive == TRP_PRIM_CONV ? conv : matmul;
    for (uint32_t i = 0; i < 4; i++)
        operands[i].tensor = i;
    operands[1].flags = TRP_OPERAND_CONSTANT;
    operands[1].weight = &weight;
    operands[3].flags = TRP_OPERAND_WRITTEN;
    const trp_instruction code[] = {{TRP_OP_RESULT, TRP_I32}, {TRP_OP_STORE, TRP_I32, {0}, 3}};
    const trp_area area = {code, 2, operands[3].rank, 0, operands[3].dims};
    const trp_window window = {1, p->groups, {p->taps}, {1}, {1}, {p->taps / 2}};
    const trp_launch launch = {p->primitive, "tested", operands, 4, area, window};
    cr_assert_eq(test_host_run(host, &launch, (void *[]){p->x, NULL, &p->zero, sums}), TRP_OK);
    cr_assert_eq(test_run_reference(&launch, (void *[]){p->x, p->w, &p->zero, expected}), TRP_OK);
    test_weight_free(&weight);
}

static void check(test_host *host, uint64_t *seed, product p)
{
    const int64_t columns = p.groups * p.filters, count = p.length * columns;
    const int64_t inputs = p.length * p.groups * p.channels,
                  weights = columns * p.channels * p.taps;
    p.dtype = test_below(seed, 2) ? TRP_U8 : TRP_I8;
    p.x = random_bytes(seed, inputs);
    p.w = random_bytes(seed, weights);
    p.zero = (uint8_t)test_below(seed, 256);
    int32_t *sums = random_bytes(seed, 4 * count),
            *expected = test_guarded_alloc((size_t)(4 * count));
    run(host, &p, sums, expected);
    for (int64_t i = 0; i < count; i++)
        if (sums[i] != expected[i])
            cr_assert_fail("primitive %d, %ld groups, element %ld", p.primitive, (long)p.groups,
                           (long)i);
    test_guarded_free(p.x, (size_t)inputs);
    test_guarded_free(p.w, (size_t)weights);
    test_guarded_free(expected, (size_t)(4 * count));
    test_guarded_free(sums, (size_t)(4 * count));
}

Test(int8, matmul_conv_and_depthwise_are_exact)
{
    for (int isa = 0; isa < TEST_INTEGER_ISA_COUNT; isa++) {
        test_host host;
        test_host_open(&host, isa, 3);
        uint64_t seed = 1;
        for (int number = 0; number < 20; number++) {
            const int64_t n = 1 + test_below(&seed, 30), taps = 1 + 2 * test_below(&seed, 3);
            const int64_t c = 1 + test_below(&seed, 70), m = 1 + test_below(&seed, 90);
            check(&host, &seed, (product){TRP_PRIM_MATMUL, 0, n, 1, 1, c, m});
            check(&host, &seed, (product){TRP_PRIM_CONV, 0, n, taps, 1, c, m});
            check(&host, &seed, (product){TRP_PRIM_CONV, 0, n, taps, m, 1, 1});
        }
        test_host_close(&host);
    }
}
