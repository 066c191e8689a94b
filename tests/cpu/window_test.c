/* Conv and pool. */
#include "dense_support.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

/* Each is an upper limit, unless it is negative: then it is the value itself. */
typedef struct limits {
    int64_t rank, size, taps, stride, dilation;
    int64_t groups, channels, filters; /* The last two are for each group. */
} limits;

static int64_t draw(uint64_t *seed, int64_t limit)
{
    return limit < 0 ? -limit : 1 + test_below(seed, limit);
}

/* Outputs may be empty, stop short of the input's end, or run past it. */
static trp_window draw_window(uint64_t *seed, const limits *l, int64_t *x_dims, int64_t *y_dims)
{
    trp_window window = {(int32_t)draw(seed, l->rank), draw(seed, l->groups)};
    x_dims[0] = y_dims[0] = draw(seed, 2);
    for (int i = 0; i < window.rank; i++) {
        window.sizes[i] = draw(seed, l->taps);
        window.strides[i] = draw(seed, l->stride);
        window.dilations[i] = draw(seed, l->dilation);
        int64_t reach = (window.sizes[i] - 1) * window.dilations[i] + 1;
        window.pads[i] = test_below(seed, 3) ? test_below(seed, reach + 1) : 0;
        x_dims[2 + i] = draw(seed, l->size) - (l->size > 0 && test_below(seed, 8) == 0);
        int64_t room = x_dims[2 + i] + window.pads[i] + test_below(seed, reach) - reach;
        y_dims[2 + i] = room < 0 ? 0 : room / window.strides[i] + 1;
    }
    return window;
}

static dense_layout draw_layout(uint64_t *seed)
{
    return test_below(seed, 2) ? CHANNELS_LAST : (dense_layout)test_below(seed, SCATTERED + 1);
}

static dense_case draw_conv(uint64_t *seed, trp_dtype dtype, const limits *l)
{
    dense_case c = {.primitive = TRP_PRIM_CONV,
                    .layout = draw_layout(seed),
                    .epilogue = (dense_epilogue)test_below(seed, EPILOGUE_COUNT),
                    .constant_weights = test_below(seed, 3)};
    int64_t x_dims[DENSE_RANK], w_dims[DENSE_RANK];
    c.window = draw_window(seed, l, x_dims, c.dims);
    c.dims[1] = w_dims[0] = c.window.groups * draw(seed, l->filters);
    w_dims[1] = draw(seed, l->channels) - (l->channels > 0 && test_below(seed, 8) == 0);
    x_dims[1] = c.window.groups * w_dims[1];
    for (int i = 0; i < c.window.rank; i++)
        w_dims[2 + i] = c.window.sizes[i];
    dense_tensor_init(&c.input, seed, dtype, c.window.rank + 2, x_dims, draw_layout(seed));
    dense_tensor_init(&c.weights, seed, dtype, c.window.rank + 2, w_dims,
                      test_below(seed, 3) ? ROW_MAJOR : SCATTERED);
    return c;
}

/* Returns how many of the cases took the method. */
static int check_convs(uint64_t seed, int cases, trp_dtype dtype, limits l, const char *method)
{
    int taken = 0;
    for (int number = 0; number < cases; number++) {
        dense_case c = draw_conv(&seed, dtype, &l);
        taken += strcmp(dense_check(&c, &seed, number), method) == 0;
    }
    return taken;
}

Test(conv, any_window)
{
    cr_assert_gt(check_convs(1, 250, TRP_F32, (limits){3, 6, 3, 3, 2, 3, 5, 20}, "direct"), 140);
}

Test(conv, wide_and_long)
{
    check_convs(2, 10, TRP_F32, (limits){-2, 30, 7, 2, 1, 1, 3, 70}, "direct");
    check_convs(9, 8, TRP_F32, (limits){-2, -37, 3, 2, 1, 1, -3, 20}, "direct");
    check_convs(3, 10, TRP_F32, (limits){-2, 9, 3, 2, 1, 1, 150, 80}, "direct");
    check_convs(11, 6, TRP_F32, (limits){-2, 12, -3, -2, 1, 1, -50, -150}, "direct");
    check_convs(12, 12, TRP_F32, (limits){2, 12, 5, 2, 2, 2, 70, 3}, "direct");
    check_convs(4, 10, TRP_F32, (limits){-1, 900, 256, 128, 2, 1, -1, 80}, "direct");
    check_convs(5, 10, TRP_F32, (limits){-2, 30, -1, 2, 1, 2, 20, 100}, "direct");
}

Test(conv, long_lines_are_padded_by_blocks)
{
    for (uint64_t seed = 90; seed < 100; seed++) {
        uint64_t state = seed;
        dense_case c = draw_conv(&state, TRP_F32, &(limits){-1, -1300, 9, 2, 30, 1, -1, 20});
        dense_check(&c, &state, (int)seed);
        c = draw_conv(&state, TRP_F32, &(limits){-1, -1300, 7, 2, 30, 2, -5, -6});
        dense_check(&c, &state, (int)seed);
    }
}

Test(conv, depthwise)
{
    const limits shapes[] = {{3, 8, 4, 3, 2, 40, -1, -1},    {-2, 20, -3, 2, 1, 70, -1, -1},
                             {-2, 20, -5, 2, 1, 40, -1, -1}, {2, 20, -7, 1, 1, 40, -1, -1},
                             {-1, 300, 5, 2, 1, 70, -1, -1}, {-1, 90, 40, 2, 2, 40, -1, -1}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        cr_assert_gt(check_convs(10 + i, 20, TRP_F32, shapes[i], "depthwise"), 15);
}

Test(conv, long_lines_go_in_strips)
{
    cr_assert_eq(
        check_convs(90, 3, TRP_F32, (limits){-2, -30, -3, 2, 1, -600, -1, -1}, "depthwise"), 3);
}

Test(conv, few_channels_are_broadcast)
{
    cr_assert_gt(check_convs(91, 30, TRP_F32, (limits){2, 40, -3, 2, 1, 1, 4, -7}, "broadcast"),
                 20);
    check_convs(92, 20, TRP_F32, (limits){2, 40, -3, 2, 1, 1, 3, 32}, "broadcast");
    check_convs(93, 6, TRP_F16, (limits){-2, 20, -3, 2, 1, 1, -3, -32}, "broadcast");
}

Test(conv, several_filters_for_each_channel)
{
    cr_assert_gt(check_convs(60, 30, TRP_F32, (limits){3, 8, 4, 3, 2, 20, -1, -3}, "fanned"), 25);
    cr_assert_gt(check_convs(61, 30, TRP_F32, (limits){-1, 40, 12, 2, 1, 30, -1, -2}, "fanned"),
                 25);
    check_convs(63, 30, TRP_F32, (limits){2, 9, 3, 2, 1, 12, 5, 15}, "fanned");
    check_convs(62, 20, TRP_F32, (limits){-2, 12, -3, 1, 1, 9, -1, 18}, "fanned");
}

Test(conv, groups_that_do_not_divide_a_vector)
{
    int fanned = check_convs(64, 20, TRP_F32, (limits){-2, 12, -3, 2, 1, -14, -3, -3}, "fanned");
    /* Four lanes hold only one such group, so a build with no wider vectors goes direct. */
    cr_assert(fanned > 0 || TEST_ISA_COUNT == 1);
    for (int64_t width = 3; width <= 7; width++)
        check_convs(65 + width, 9, TRP_F32, (limits){2, 9, 3, 2, 2, 12, -width, -width}, "fanned");
}

Test(conv, dilated_lines_slide_in_phases)
{
    const limits shapes[] = {{-1, 150, 9, 1, 9, 40, -1, -1},
                             {-2, 30, -3, 1, 4, 20, -1, -1},
                             {-1, 90, -3, 1, 5, 9, -2, -2},
                             {-1, 90, -3, 1, 5, 9, -1, -3}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        cr_assert_lt(check_convs(80 + i, 12, TRP_F32, shapes[i], "direct"), 4);
}

Test(conv, narrow_groups)
{
    for (int64_t width = 2; width <= 4; width *= 2) {
        const limits any = {3, 6, 3, 2, 2, -5, -width, -width};
        const limits common = {-2, 16, -3, 2, 1, 20, -width, -width};
        cr_assert_eq(check_convs(50, 15, TRP_F32, any, "grouped"), 15);
        cr_assert_gt(check_convs(51, 15, TRP_F32, common, "grouped"), 10);
    }
    check_convs(52, 6, TRP_F32, (limits){-2, 10, -3, 2, 1, 7, -8, -8}, "grouped");
    check_convs(53, 6, TRP_F32, (limits){-2, 10, -3, 2, 1, 3, -16, -16}, "grouped");
}

Test(conv, winograd)
{
    cr_assert_gt(check_convs(13, 24, TRP_F32, (limits){-2, -6, -3, 1, 1, 1, -70, -20}, "winograd"),
                 20);
    cr_assert_gt(check_convs(6, 20, TRP_F32, (limits){-2, 18, -3, 1, 1, 1, 70, 90}, "winograd"), 8);
    cr_assert_gt(check_convs(7, 4, TRP_F32, (limits){-2, -50, -3, 1, 1, 1, -20, 20}, "winograd"),
                 2);
}

Test(conv, winograd_keeps_nan_and_infinity_in_place)
{
    uint64_t seed = 8;
    for (int number = 0; number < 4; number++) {
        dense_case c = draw_conv(&seed, TRP_F32, &(limits){-2, -14, -3, 1, 1, 1, -32, -24});
        dense_set(&c.input, (int64_t[]){0, 3, 2, 5}, NAN);
        dense_set(&c.input, (int64_t[]){0, 30, 13, 9}, INFINITY);
        cr_assert_str_eq(dense_check(&c, &seed, number), "winograd");
    }
}

/* Wide enough for Winograd's method along the width: dilated, grouped, in several axes, and deep.
 */
static const limits long_lines[] = {
    {-1, -200, 5, 1, 7, 2, -40, -40}, {-1, -150, -3, 1, 1, 1, -30, -70},
    {-2, -16, -4, 1, 1, 1, -30, -20}, {-2, -16, -3, 1, 1, -2, -24, -24},
    {-3, -8, -3, 1, 1, 1, -20, -30},  {-1, -130, -3, 1, 1, 1, -130, -100}};

Test(conv, winograd_along_the_width)
{
    for (size_t i = 0; i < sizeof long_lines / sizeof *long_lines; i++) {
        uint64_t seed = 70 + i;
        for (int number = 0; number < (i < 2 ? 6 : 2); number++) {
            dense_case c = draw_conv(&seed, TRP_F32, &long_lines[i]);
            c.layout = CHANNELS_LAST;
            if (number % 2) {
                dense_set(&c.input, (int64_t[]){0, 2, 0, 5, 1}, NAN);
                dense_set(&c.input, (int64_t[]){0, 1, 7, 6, 3}, INFINITY);
            }
            dense_check(&c, &seed, number);
        }
    }
}

Test(conv, other_types)
{
    const trp_dtype dtypes[] = {TRP_F16, TRP_BF16, TRP_F64};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        check_convs(20 + i, 20, dtypes[i], (limits){3, 6, 3, 2, 2, 2, 5, 40}, "direct");
        check_convs(30 + i, 5, dtypes[i], (limits){2, 9, 3, 2, 1, 20, -1, -1}, "depthwise");
        check_convs(40 + i, 2, dtypes[i], (limits){-2, -12, -3, 1, 1, 1, -32, 40}, "winograd");
    }
}

static void check_pool(test_host *host, uint64_t *seed, trp_dtype dtype, const limits *l)
{
    int64_t x_dims[DENSE_RANK], y_dims[DENSE_RANK], index[DENSE_RANK] = {0};
    trp_launch launch = {.primitive = TRP_PRIM_POOL,
                         .operand_count = 2,
                         .window = draw_window(seed, l, x_dims, y_dims),
                         .combine = test_below(seed, 2) ? TRP_OP_MAX : TRP_OP_ADD};
    const int rank = launch.window.rank + 2;
    x_dims[1] = y_dims[1] = draw(seed, l->channels);
    dense_tensor x, y;
    const bool planar = test_below(seed, 3) == 0;
    dense_tensor_init(&x, seed, dtype, rank, x_dims, planar ? ROW_MAJOR : draw_layout(seed));
    dense_tensor_init(&y, seed, dtype, rank, y_dims, planar ? ROW_MAJOR : draw_layout(seed));
    if (dtype != TRP_I8 && x.size)
        dense_set(&x, index, NAN);
    trp_operand operands[] = {dense_operand(&x), dense_operand(&y)};
    operands[1].flags = TRP_OPERAND_WRITTEN;
    launch.operands = operands;
    cr_assert_eq(test_host_run(host, &launch, (void *[]){x.first, y.first}), TRP_OK);

    dense_tensor wanted = dense_like(&y);
    operands[1] = dense_operand(&wanted);
    cr_assert_eq(test_run_reference(&launch, (void *[]){x.first, wanted.first}), TRP_OK);

    const double bound = launch.combine == TRP_OP_MAX ? 0 : dtype == TRP_F16 ? 1e-2 : 1e-5;
    for (int64_t i = 0; i < dense_count(rank, y_dims); i++) {
        double got = dense_get(&y, index), expected = dense_get(&wanted, index);
        if (!(got == expected || fabs(got - expected) <= bound || (isnan(got) && isnan(expected))))
            cr_assert_fail("type %d, element %ld: %g, expected %g", dtype, (long)i, got, expected);
        dense_advance(rank, y_dims, index);
    }
    dense_tensor_free(&x);
    dense_tensor_free(&y);
    dense_tensor_free(&wanted);
}

Test(pool, any_window_and_type)
{
    const trp_dtype dtypes[] = {TRP_F32, TRP_F32, TRP_F32, TRP_F16, TRP_F64, TRP_I8};
    const limits any = {3, 9, 3, 3, 2, 1, 40}, common = {-2, 40, -3, -2, 1, 1, 70};
    const limits wide = {2, 45, 4, 2, 2, 1, 6};
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
        test_host host;
        test_host_open(&host, isa, 3);
        uint64_t seed = 9;
        for (int number = 0; number < 180; number++)
            check_pool(&host, &seed, dtypes[number % 6], number < 160 ? &any : &common);
        for (int number = 0; number < 120; number++)
            check_pool(&host, &seed, TRP_F32, &wide);
        test_host_close(&host);
    }
}
