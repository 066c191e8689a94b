/* What holds of whole areas: precision, the same bits for any workers, and running in place. */
#include "area_case.h"
#include "base/common.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static int load_random(area_case *c, const int64_t *strides, double low, double high)
{
    uint64_t seed = 1 + c->operand_count;
    int operand = case_operand(c, TRP_F32, strides, 0);
    for (size_t i = 0; i < c->sizes[operand] / sizeof(float); i++)
        ((float *)c->memory[operand])[i] = (float)test_uniform(&seed, low, high);
    return case_load(c, operand);
}

static int op(area_case *c, trp_scalar_op which, int a, int b)
{
    return case_op(c, which, TRP_F32, a, b);
}

static int softmax(area_case *c, int x)
{
    int e = op(c, TRP_OP_EXP, op(c, TRP_OP_SUB, x, op(c, TRP_OP_REDUCE_MAX, x, 0)), 0);
    return op(c, TRP_OP_DIV, e, op(c, TRP_OP_REDUCE_SUM, e, 0));
}

static void run_on(area_case *c, int isa, size_t workers)
{
    test_host host;
    test_host_open(&host, isa, workers);
    case_run(c, &host, true);
    test_host_close(&host);
}

/* Adding a tenth this often, one at a time, is wrong by several percent. */
Test(cpu_rows, long_sums_keep_their_precision)
{
    const int64_t length = 3000000;
    for (int64_t rows = 1; rows <= 16; rows += 15) {
        area_case c = {.rank = 2, .row_rank = 1, .dims = {rows, length}};
        int x = load_random(&c, (int64_t[]){1, rows == 1}, 0.1, 0.1);
        int y = case_operand(&c, TRP_F32, NULL, TRP_OPERAND_PER_ROW);
        case_store(&c, y, op(&c, TRP_OP_REDUCE_SUM, x, 0));
        for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
            run_on(&c, isa, 2);
            double sum = ((float *)c.data[y])[rows - 1];
            cr_expect_leq(fabs(sum / (0.1 * (double)length) - 1), 2e-5, "%ld rows: %f", rows, sum);
        }
        case_free(&c);
    }
}

Test(cpu_rows, bits_do_not_depend_on_the_workers)
{
    static const int64_t shapes[][2] = {{1, 100003}, {3, 40000}, {500, 197},
                                        {20000, 5},  {70, 3000}, {1152, 49}};
    for (size_t variant = 0; variant < 3 * TRP_COUNTOF(shapes); variant++) {
        const int64_t *dims = shapes[variant / 3], turned[] = {1, dims[0]};
        area_case c = {.rank = 2, .row_rank = 1, .dims = {dims[0], dims[1]}};
        const int x = load_random(&c, variant % 3 ? turned : NULL, -5, 5);
        if (variant % 3 == 2)
            case_store(&c, case_operand(&c, TRP_F32, NULL, TRP_OPERAND_PER_ROW),
                       op(&c, TRP_OP_REDUCE_SUM, x, 0));
        else
            case_store(&c, case_operand(&c, TRP_F32, c.strides[0], 0), softmax(&c, x));
        void *alone = malloc(c.sizes[1]);
        for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
            run_on(&c, isa, 1);
            memcpy(alone, c.data[1], c.sizes[1]);
            for (size_t workers = 2; workers < 20; workers *= 3) {
                memset(c.data[1], 0, c.sizes[1]);
                run_on(&c, isa, workers);
                cr_assert(memcmp(alone, c.data[1], c.sizes[1]) == 0, "variant %zu", variant);
            }
        }
        free(alone);
        case_free(&c);
    }
}

Test(cpu_rows, running_in_place_gives_the_same_bits)
{
    static const int64_t shapes[][2] = {{1, 1}, {1, 301}, {21, 50}, {300, 3}, {9, 5000}};
    for (size_t variant = 0; variant < 2 * TEST_ISA_COUNT * TRP_COUNTOF(shapes); variant++) {
        const int64_t *dims = shapes[variant / 2 / TEST_ISA_COUNT];
        area_case c = {.rank = 2, .row_rank = 1, .dims = {dims[0], dims[1]}};
        int x = load_random(&c, NULL, 1, 2), bias = load_random(&c, (int64_t[]){0, 1}, 1, 2);
        int scale = variant % 2 ? op(&c, TRP_OP_REDUCE_SUM, x, 0) : x;
        case_store(&c, case_operand(&c, TRP_F32, NULL, 0),
                   op(&c, TRP_OP_ADD, op(&c, TRP_OP_MUL, x, scale), bias));
        run_on(&c, (int)(variant / 2 % TEST_ISA_COUNT), 2);
        c.data[2] = c.data[0];
        run_on(&c, (int)(variant / 2 % TEST_ISA_COUNT), 2);
        cr_assert(memcmp(c.memory[0], c.memory[2], c.sizes[0]) == 0, "variant %zu", variant);
        case_free(&c);
    }
}

/* Large enough to be written past the caches, if aligned, which follows from the size. */
Test(cpu_rows, memory_sized_outputs_are_complete)
{
    static const int64_t shapes[][2] = {{1024, 4096}, {1024, 4097}, {131072, 32}};
    for (size_t variant = 0; variant < 2 * TRP_COUNTOF(shapes); variant++) {
        const int64_t rows = shapes[variant / 2][0], columns = shapes[variant / 2][1];
        area_case c = {.rank = 2, .row_rank = 1, .dims = {rows, columns}};
        int down = load_random(&c, (int64_t[]){1, 0}, 0, 1);
        int sum = op(&c, TRP_OP_ADD, down, load_random(&c, (int64_t[]){0, 1}, 0, 1));
        int less = variant % 2 ? op(&c, TRP_OP_REDUCE_MAX, sum, 0) : down;
        case_store(&c, case_operand(&c, TRP_F32, NULL, 0), sum);
        case_store(&c, case_operand(&c, TRP_F32, NULL, 0), op(&c, TRP_OP_SUB, sum, less));
        run_on(&c, (int)(variant % TEST_ISA_COUNT), 2);

        const float *left = c.data[0], *top = c.data[1], *sums = c.data[2], *rests = c.data[3];
        float highest = 0;
        for (int64_t column = 0; column < columns; column++)
            highest = fmaxf(highest, top[column]);
        int64_t wrong = 0;
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = 0; column < columns; column++, sums++, rests++)
                wrong += *sums != left[row] + top[column] ||
                         *rests != *sums - (left[row] + (variant % 2 ? highest : 0));
        }
        cr_assert_eq(wrong, 0, "variant %zu", variant);
        case_free(&c);
    }
}

/* The second row's sum is a denormal, whose reciprocal would be infinite. */
Test(cpu_rows, dividing_by_a_row_total_stays_finite)
{
    for (int variant = 0; variant < 2; variant++) {
        area_case c = {.rank = 2, .row_rank = 1, .dims = {2, 4}};
        int x = load_random(&c, NULL, 0, 0), e = op(&c, TRP_OP_EXP, x, 0);
        memcpy(c.data[0], (float[]){1, 1, 1, 1, -100, -100, -100, -100}, c.sizes[0]);
        int share =
            variant ? softmax(&c, x) : op(&c, TRP_OP_DIV, e, op(&c, TRP_OP_REDUCE_SUM, e, 0));
        case_store(&c, case_operand(&c, TRP_F32, NULL, 0), share);
        run_on(&c, TEST_ISA_COUNT - 1, 1);
        for (int i = 0; i < 8; i++)
            cr_expect_eq(((float *)c.data[1])[i], 0.25F);
        case_free(&c);
    }
}

Test(cpu_rows, prepare_survives_each_failed_allocation)
{
    area_case c = {.rank = 1, .row_rank = 1, .dims = {10}};
    int result = softmax(&c, load_random(&c, NULL, 0, 1));
    case_store(&c, case_operand(&c, TRP_F32, NULL, 0), result);
    const trp_launch launch = {.operands = c.operands,
                               .operand_count = c.operand_count,
                               .area = {c.code, c.length, c.rank, c.row_rank, c.dims}},
                     *launches = &launch;
    test_host host;
    test_host_open(&host, 0, 1);
    trp_prepared prepared = {0};
    size_t failures = 0;
    for (; !prepared.kernel; failures++) {
        host.heap.failing_call = host.heap.calls + failures + 1;
        trp_status status = host.plugin->prepare(host.device, &launches, 1, &prepared, NULL);
        cr_assert_eq(status, prepared.kernel ? TRP_OK : TRP_ERR_NOMEM);
    }
    cr_assert_gt(failures, 1, "no fault was injected");
    host.plugin->release(host.device, prepared.kernel);
    test_host_close(&host);
    case_free(&c);
}
