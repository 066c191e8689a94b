/* The forms that exporters write, and the engine's limits. */
#include "symbol/program.h"

#include <criterion/criterion.h>

#define K TRP_SYM
#define assert_text(a, expected) cr_assert_str_eq(text(a), expected)

static trp_region region = {.heap = &trp_system_allocator};
static trp_symbols *symbols;
static trp_sym b, n, seq;

static trp_sym size(const char *name, bool late)
{
    return trp_sym_variable(symbols, &(trp_variable){name, 0, (int64_t)1 << 46, late});
}

static const char *text(trp_sym a)
{
    return trp_sym_text(&region, trp_sym_simplify(a));
}

static trp_sym conv_size(trp_sym x, int64_t extra, int64_t stride)
{
    return trp_sym_add(trp_sym_floor_div(trp_sym_add(x, K(extra)), K(stride)), K(1));
}

static void assert_range(trp_sym a, int64_t min, int64_t max)
{
    int64_t found_min, found_max;
    trp_sym_range(a, &found_min, &found_max);
    cr_assert(found_min == min && found_max == max, "%s is in [%ld, %ld]", text(a), found_min,
              found_max);
}

static void setup(void)
{
    symbols = trp_symbols_create(&region);
    b = size("b", false);
    n = size("n", false);
    seq = size("seq", false);
}

static void teardown(void)
{
    trp_region_release(&region);
}

TestSuite(symbol, .init = setup, .fini = teardown, .timeout = 60);

Test(symbol, constants_saturate_and_never_trap)
{
    cr_assert(trp_sym_is(trp_sym_add(K(INT64_MAX), K(1)), INT64_MAX));
    cr_assert(trp_sym_is(trp_sym_mul(K(INT64_MIN), K(2)), INT64_MIN));
    cr_assert(trp_sym_is(trp_sym_floor_div(K(INT64_MIN), K(-1)), INT64_MAX));
    cr_assert(trp_sym_is(trp_sym_ceil_div(K(INT64_MIN), K(2)), INT64_MIN / 2));
    cr_assert(trp_sym_is(trp_sym_trunc_div(K(-7), K(2)), -3));
    cr_assert(trp_sym_is(trp_sym_mod(K(-5), K(3)), 1));
    cr_assert(trp_sym_is(trp_sym_floor_div(n, K(0)), 0));
}

Test(symbol, slices_and_reshapes_fold)
{
    assert_text(trp_sym_min(seq, K(INT64_MAX)), "seq");
    assert_text(trp_sym_max(K(0), n), "n");
    assert_text(trp_sym_max(trp_sym_add(n, K(INT64_MIN)), K(-1)), "-1");
    assert_text(trp_sym_select(trp_sym_equal(n, K(-1)), K(1), n), "n");
    assert_text(trp_sym_select(trp_sym_equal(n, K(1)), K(1), n), "n");
    assert_text(trp_sym_min(trp_sym_min(n, K(512)), n), "min(n, 512)");
    assert_text(trp_sym_min(trp_sym_ceil_div(n, K(2)), n), "(n + 1) / 2");
    assert_text(trp_sym_scale(n, 2), "2 * n");
    assert_text(trp_sym_scale(n, 0.6f), "floor(n * 0.6)");
    cr_assert_str_eq(trp_sym_list_text(&region, (trp_sym[]){b, trp_sym_add(seq, n), K(64)}, 3),
                     "[b, n + seq, 64]");
}

Test(symbol, convolution_sizes_fold)
{
    assert_text(conv_size(n, 2 - 3, 1), "n");
    assert_text(conv_size(conv_size(conv_size(n, -1, 2), -1, 2), -1, 2), "(n + 7) / 8");
}

Test(symbol, a_divisor_that_may_be_zero_cancels_only_on_request)
{
    trp_sym part = trp_sym_mul(b, K(384)), whole = trp_sym_mul(part, seq), quotient;
    cr_assert(trp_sym_divides(whole, part, &quotient));
    assert_text(quotient, "seq");
    cr_assert_not(trp_sym_divides(part, whole, &quotient));
    cr_assert(trp_sym_divides(trp_sym_mul(trp_sym_add(n, seq), b), trp_sym_add(n, seq), &quotient));
    assert_text(quotient, "b");

    trp_sym floor = trp_sym_floor_div(whole, part);
    cr_assert_not(trp_sym_same(floor, seq));
    trp_sym_learn(trp_sym_not(trp_sym_equal(part, K(0))));
    assert_text(floor, "seq");
}

Test(symbol, an_equal_minimum_bounds_its_operand)
{
    trp_sym clipped = trp_sym_min(seq, K(512));
    trp_sym_learn(trp_sym_equal(clipped, seq));
    assert_range(seq, 0, 512);
    assert_text(clipped, "seq");
}

Test(symbol, a_known_quotient_narrows_its_dividend)
{
    trp_sym frames = conv_size(n, 64 - 256, 128);
    trp_sym_learn(trp_sym_equal(frames, K(1)));
    assert_text(frames, "1");
    assert_range(n, 192, 319);
}

Test(symbol, divisors_are_learned)
{
    trp_sym quotient, rows = trp_sym_mul(b, trp_sym_floor_div(n, K(4)));
    trp_sym_learn(trp_sym_equal(trp_sym_mod(n, K(4)), K(0)));
    assert_text(trp_sym_mod(n, K(2)), "0");
    assert_text(trp_sym_mul(rows, K(4)), "b * n");
    cr_assert(trp_sym_divides(trp_sym_mul(b, n), trp_sym_mul(b, K(4)), &quotient));
    assert_text(quotient, "n / 4");
    cr_assert_not(trp_sym_divides(n, K(8), &quotient));
}

Test(symbol, facts_end_with_their_scope)
{
    trp_symbols_enter(symbols);
    trp_sym_learn(trp_sym_and(trp_sym_equal(seq, n), trp_sym_less(b, K(9))));
    assert_text(seq, "n");
    assert_range(b, 0, 8);
    trp_symbols_leave(symbols);
    assert_text(seq, "seq");
    assert_range(b, 0, (int64_t)1 << 46);
}

Test(symbol, earlier_facts_follow_a_replacement)
{
    trp_sym_learn(trp_sym_less_equal(trp_sym_mul(b, seq), K(100)));
    trp_sym_learn(trp_sym_equal(seq, n));
    assert_range(trp_sym_mul(b, n), 0, 100);
}

Test(symbol, a_late_variable_never_replaces_an_early_one)
{
    trp_sym found = size("found", true), later = size("later", false);
    trp_sym_learn(trp_sym_equal(found, later));
    assert_text(found, "later");
}

Test(symbol, integer_inputs_compare_exactly_at_the_ends)
{
    trp_sym x = trp_sym_variable(symbols, &(trp_variable){"x", INT64_MIN, INT64_MAX});
    trp_sym start = trp_sym_select(trp_sym_less(x, K(0)), trp_sym_add(x, n), x);
    trp_sym items[] = {trp_sym_min(trp_sym_max(start, K(0)), n), trp_sym_equal(x, K(INT64_MAX)),
                       trp_sym_equal(x, K(INT64_MIN))};
    trp_shape_program program = {0};
    trp_assembler *assembler = trp_assembler_create(&region, &region, &program);
    int32_t first = trp_assemble_list(assembler, items, 3, NULL);
    int64_t *slots = TRP_NEW_ARRAY(&region, int64_t, trp_assembler_slot_count(assembler));
    static const int64_t cases[][4] = {
        {INT64_MAX, 7, 1, 0}, {INT64_MAX - 1, 7, 0, 0}, {INT64_MIN, 0, 0, 1}, {-2, 5, 0, 0}};
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++) {
        slots[trp_assembled_slot(assembler, x)] = cases[i][0];
        slots[trp_assembled_slot(assembler, n)] = 7;
        trp_shape_program_run(&program, slots);
        cr_assert_arr_eq(slots + first, &cases[i][1], 3 * sizeof *slots, "case %zu", i);
    }
    cr_assert_eq(trp_assembled_slot(assembler, seq), -1);
}

Test(symbol, late_programs_write_slots_of_their_own)
{
    trp_sym found = size("found", true), total = trp_sym_mul(found, trp_sym_add(n, K(1)));
    trp_shape_program early = {0}, late[2] = {0};
    trp_assembler *assembler = trp_assembler_create(&region, &region, &early);
    int32_t first = trp_assemble(assembler, total, &late[0]);
    int32_t second = trp_assemble(assembler, total, &late[1]);
    int64_t *slots = TRP_NEW_ARRAY(&region, int64_t, trp_assembler_slot_count(assembler));
    slots[trp_assembled_slot(assembler, n)] = 4;
    trp_shape_program_run(&early, slots);
    slots[trp_assembled_slot(assembler, found)] = 3;
    trp_shape_program_run(&late[1], slots);
    cr_assert(slots[second] == 15 && slots[first] == 0);
}

Test(symbol, estimates_use_hints_and_ranges)
{
    trp_sym hinted = trp_sym_variable(symbols, &(trp_variable){"h", 0, 99, false, true, 7});
    int64_t value;
    cr_assert(trp_sym_hint(trp_sym_mul(hinted, hinted), &value) && value == 49);
    cr_assert_not(trp_sym_hint(trp_sym_mul(hinted, n), &value));
    trp_sym_learn(trp_sym_less_equal(b, K(2)));
    cr_assert_eq(trp_sym_estimate(trp_sym_product((trp_sym[]){hinted, n, b}, 3), 10), 140);
}

Test(symbol, long_chains_stay_cheap_and_right)
{
    trp_sym x = trp_sym_variable(symbols, &(trp_variable){"x", 0, 1000, false, true, 17});
    trp_sym chain = x;
    int64_t expected = 17, hint;
    for (int i = 0; i < 20000; i++) {
        chain = trp_sym_add(trp_sym_mod(trp_sym_mul(chain, trp_sym_add(chain, x)), K(1009)), K(i));
        expected = expected * (expected + 17) % 1009 + i;
    }
    cr_assert(trp_sym_hint(chain, &hint) && hint == expected);
    cr_assert_lt(strlen(text(chain)), 256);

    trp_shape_program program = {0};
    trp_assembler *assembler = trp_assembler_create(&region, &region, &program);
    int32_t slot = trp_assemble(assembler, chain, NULL);
    int64_t *slots = TRP_NEW_ARRAY(&region, int64_t, trp_assembler_slot_count(assembler));
    slots[trp_assembled_slot(assembler, x)] = 17;
    trp_shape_program_run(&program, slots);
    cr_assert_eq(slots[slot], expected);
}

Test(symbol, products_of_many_sums_stay_small)
{
    trp_sym product = K(1);
    for (int i = 0; i < 60; i++) {
        trp_sym x = trp_sym_variable(symbols, &(trp_variable){"x", 0, 9, false, true, 1});
        product = trp_sym_mul(product, trp_sym_add(x, K(1)));
    }
    int64_t hint;
    cr_assert(trp_sym_hint(product, &hint) && hint == (int64_t)1 << 60);
}
