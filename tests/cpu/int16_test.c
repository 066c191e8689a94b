/* Products at the fast precision. */
#include "host.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

/* A conv along one axis, channels last, with a dilation of 2 and padded at both ends. With one tap
 * it is a matmul. With a width and nine taps, it is a padded 3x3 conv of length / width lines. */
typedef struct product {
    int64_t length, taps, channels, filters;
    bool is_transposed; /* The result is, so that its epilogue is not done in registers. */
    float *x, *w;       /* The second is [filter][channel][tap]. */
    int64_t width;
} product;

static size_t bytes_of(int64_t floats)
{
    return (size_t)floats * sizeof(float);
}

static float *random_floats(uint64_t *seed, int64_t count)
{
    float *values = test_guarded_alloc(bytes_of(count));
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)test_uniform(seed, -1, 1);
    return values;
}

static product with_random_operands(uint64_t *seed, product p)
{
    p.x = random_floats(seed, p.length * p.channels);
    p.w = random_floats(seed, p.filters * p.channels * p.taps);
    return p;
}

static float *run(int isa, size_t workers, const product *p)
{
    const int64_t n = p->length, c = p->channels, m = p->filters;
    const int64_t down = p->is_transposed ? 1 : m, across = p->is_transposed ? n : 1;
    struct trp_weight weight = {p->w};
    trp_operand matmul[] = {{TRP_F32, 2, (int64_t[]){n, c}, (int64_t[]){c, 1}},
                            {TRP_F32, 2, (int64_t[]){c, m}, (int64_t[]){1, c}},
                            {TRP_F32, 2, (int64_t[]){n, m}, (int64_t[]){down, across}}};
    trp_operand conv[] = {
        {TRP_F32, 3, (int64_t[]){1, c, n}, (int64_t[]){n * c, 1, c}},
        {TRP_F32, 3, (int64_t[]){m, c, p->taps}, (int64_t[]){c * p->taps, p->taps, 1}},
        {TRP_F32, 3, (int64_t[]){1, m, n}, (int64_t[]){n * m, across, down}}};
    const int64_t w = p->width, h = w ? n / w : 0;
    trp_operand square[] = {
        {TRP_F32, 4, (int64_t[]){1, c, h, w}, (int64_t[]){n * c, 1, w * c, c}},
        {TRP_F32, 4, (int64_t[]){m, c, 3, 3}, (int64_t[]){c * 9, 9, 3, 1}},
        {TRP_F32, 4, (int64_t[]){1, m, h, w}, (int64_t[]){n * m, across, w * down, down}}};
    trp_operand *operands = w ? square : p->taps > 1 ? conv : matmul;
    for (uint32_t i = 0; i < 3; i++)
        operands[i].tensor = i;
    operands[1].flags = TRP_OPERAND_CONSTANT;
    operands[1].weight = &weight;
    operands[2].flags = TRP_OPERAND_WRITTEN;
    const trp_instruction code[] = {{TRP_OP_RESULT, TRP_F32}, {TRP_OP_STORE, TRP_F32, {0}, 2}};
    const trp_area area = {code, 2, operands[2].rank, 0, operands[2].dims};
    const trp_window window = w ? (trp_window){2, 1, {3, 3}, {1, 1}, {1, 1}, {1, 1}}
                                : (trp_window){1, 1, {p->taps}, {1}, {2}, {p->taps - 1}};
    const trp_launch launch = {p->taps > 1 ? TRP_PRIM_CONV : TRP_PRIM_MATMUL,
                               "tested",
                               operands,
                               3,
                               area,
                               window,
                               .precision = TRP_PRECISION_FAST};
    const trp_launch *launches[] = {&launch};
    float *y = test_guarded_alloc(bytes_of(n * m));
    test_host host;
    test_host_open(&host, isa, workers);
    trp_prepared prepared;
    cr_assert_eq(test_host_run_all(&host, NULL, launches, 1, (void *[]){p->x, NULL, y}, &prepared),
                 TRP_OK);
#ifdef __x86_64__
    const bool pairs =
        strstr(host.plugin->describe(host.device), "paired") && m >= 64 && c * p->taps >= 96;
    cr_assert_str_eq(prepared.method, w ? "winograd int16" : pairs ? "paired int16" : "int16");
#endif
    test_weight_free(&weight);
    test_host_close(&host);
    return y;
}

/* Outside the length for padding. */
static int64_t position_of_tap(const product *p, int64_t position, int64_t tap)
{
    if (!p->width)
        return position + 2 * tap - (p->taps - 1);
    const int64_t x = position % p->width + tap % 3 - 1;
    return x < 0 || x == p->width ? -1 : (position / p->width + tap / 3 - 1) * p->width + x;
}

static void check_element(const product *p, int64_t position, int64_t filter, float got)
{
    double sum = 0, inputs = 0, weights = 0;
    for (int64_t tap = 0; tap < p->taps; tap++) {
        const int64_t at = position_of_tap(p, position, tap);
        for (int64_t c = 0; c < p->channels; c++) {
            const double x = at >= 0 && at < p->length ? p->x[at * p->channels + c] : 0;
            const double w = p->w[(filter * p->channels + c) * p->taps + tap];
            sum += x * w;
            inputs += x * x;
            weights += w * w;
        }
    }
    /* Rounding errors are independent, unless all elements are alike. Winograd's last transform
     * magnifies them. */
    const double share = (p->x[0] == p->x[1] ? 1.5 * sqrt((double)p->channels) / INT16_MAX : 1e-4) *
                         (p->width ? 2 : 1);
    const bool agrees = isfinite(sum) ? fabs(got - sum) <= share * sqrt(inputs * weights)
                                      : got == sum || (isnan(sum) && isnan(got));
    if (!agrees)
        cr_assert_fail("[%ld, %ld] is %g, not %g", (long)position, (long)filter, got, sum);
}

/* On each instruction set, and for the same bits from several workers. Frees the operands. */
static void check(product p)
{
    const int64_t n = p.length, m = p.filters;
    for (int isa = 0; isa < TEST_INTEGER_ISA_COUNT; isa++) {
        float *y = run(isa, 1, &p), *shared = run(isa, 3, &p);
        cr_assert_eq(memcmp((void *)y, (void *)shared, bytes_of(n * m)), 0);
        for (int64_t i = 0; i < n * m; i++)
            check_element(&p, i / m, i % m, y[p.is_transposed ? i % m * n + i / m : i]);
        test_guarded_free(y, bytes_of(n * m));
        test_guarded_free(shared, bytes_of(n * m));
    }
    test_guarded_free(p.x, bytes_of(n * p.channels));
    test_guarded_free(p.w, bytes_of(m * p.channels * p.taps));
}

Test(int16, errors_are_small_beside_the_lengths)
{
    uint64_t seed = 1;
    for (int number = 0; number < 12; number++) {
        const int64_t n = 1 + test_below(&seed, 70), taps = number % 3 ? 1 : 3;
        const int64_t c = 48 + test_below(&seed, 60), m = 48 + test_below(&seed, 200);
        check(with_random_operands(&seed, (product){n, taps, c, m, number % 2}));
    }
}

Test(int16, rows_keep_the_range_of_f32_and_what_is_not_finite)
{
    static const float factors[] = {1, 0, 1e-30F, 1e-12F, 1e14F, 1, 1, 1, 1e35F, 1};
    uint64_t seed = 2;
    for (int number = 0; number < 4; number++) {
        const product p =
            with_random_operands(&seed, (product){40, number < 2 ? 1 : 3, 101, 70, number % 2});
        for (int64_t i = 0; i < 10 * p.channels; i++)
            p.x[i] *= factors[i / p.channels];
        p.x[16 * p.channels + 7] = INFINITY;
        p.x[23 * p.channels] = -INFINITY;
        p.x[40 * p.channels - 1] = NAN;
        p.w[7 * p.taps] = 1e-9F; /* Far below a step, but it must not meet the infinity as zero. */
        p.w[p.taps * (p.channels + 7)] = 0;
        check(p);
    }
}

Test(int16, overlapping_windows_share_their_rounded_pixels)
{
    uint64_t seed = 7;
    for (int number = 0; number < 6; number++) {
        const int64_t n = 200 + test_below(&seed, 300), taps = 6 + test_below(&seed, 6);
        const int64_t c = 16 + 2 * test_below(&seed, 20), m = 24 + test_below(&seed, 60);
        const product p = with_random_operands(&seed, (product){n, taps, c, m, number % 2});
        const float factors[] = {0, 1e-30F, 1e-6F, 1e6F, 1e25F};
        for (int64_t i = 0; i < 5 * c; i++)
            p.x[(i / c + 1) * 30 * c + i % c] *= factors[i / c];
        p.x[10 * c + 3] = INFINITY;
        p.x[n * c - 1] = NAN;
        check(p);
    }
}

Test(int16, the_largest_sums_do_not_wrap)
{
    uint64_t seed = 3;
    const int64_t depths[] = {48, 1 << 16};
    for (size_t d = 0; d < sizeof depths / sizeof *depths; d++) {
        const product p = with_random_operands(&seed, (product){1, 1, depths[d], 64});
        for (int64_t i = 0; i < p.filters * p.channels; i++)
            p.x[i % p.channels] = p.w[i] = -3;
        check(p);
    }
}

Test(int16, the_largest_input_and_weight_fit_a_pair)
{
    uint64_t seed = 6;
    for (int sign = -1; sign <= 1; sign += 2) {
        const product p = with_random_operands(&seed, (product){100, 1, 100, 100});
        for (int64_t i = 0; i < 100; i++)
            p.x[i * 101] = p.w[i * 101] = (float)sign * 8;
        check(p);
    }
}

Test(int16, winograd_rounds_after_its_transforms)
{
    uint64_t seed = 4;
    for (int number = 0; number < 6; number++) {
        const int64_t width = 9 + test_below(&seed, 8), n = width * (9 + test_below(&seed, 20));
        const int64_t c = 17 + test_below(&seed, 24), m = 24 + test_below(&seed, 70);
        check(with_random_operands(&seed, (product){n, 9, c, m, number % 2, .width = width}));
    }
}

Test(int16, winograd_keeps_outliers_and_silence_in_place)
{
    static const float factors[] = {1, 1e-14F, 1e13F, 1e-25F};
    uint64_t seed = 5;
    for (size_t f = 0; f < sizeof factors / sizeof *factors; f++) {
        const product p = with_random_operands(&seed, (product){16 * 20, 9, 20, 24, .width = 16});
        for (int64_t i = 0; i < p.length * p.channels; i++)
            p.x[i] *= i / p.channels < 16 * 13 ? factors[f] : 0;
        p.x[17 * p.channels] *= 1e6F;
        p.x[30 * p.channels + 19] = INFINITY;
        p.x[130 * p.channels + 3] = NAN;
        check(p);
    }
}
