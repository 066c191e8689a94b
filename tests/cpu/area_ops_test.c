/* Every op on every type, with awkward values, and the errors that docs/cpu.md states. */
#include "area_case.h"
#include "base/common.h"

#include <criterion/criterion.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const trp_dtype dtypes[] = {TRP_F32, TRP_F64, TRP_F16, TRP_BF16, TRP_BOOL, TRP_U8, TRP_I8,
                                   TRP_U16, TRP_I16, TRP_U32, TRP_I32,  TRP_U64,  TRP_I64};
static const double reals[] = {
    0,  -0.0, 1,    -1,    0.5,   -0.5,  1.5, 2.5,   -2.5,    2,       3,   4,        -7,       0.1,
    20, -100, 6e-8, 65519, 65520, 1e-40, 3e9, -1e30, 0x1p127, 8388609, NAN, INFINITY, -INFINITY};
static const int64_t integers[] = {
    0,  1,   -1,   2,   -2,   3,    -5,  7,   8,     15,     16,        31,        32,       63,
    64, 127, -128, 255, 1000, -999, 256, 257, 32767, -32768, INT32_MIN, INT64_MAX, INT64_MIN};
#define VALUES ((int)TRP_COUNTOF(reals))
_Static_assert(VALUES == TRP_COUNTOF(integers), "the lists pair up");

static test_host hosts[TEST_ISA_COUNT];

static void open_hosts(void)
{
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++)
        test_host_open(&hosts[isa], isa, 1);
}

static void close_hosts(void)
{
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++)
        test_host_close(&hosts[isa]);
}

TestSuite(cpu_ops, .init = open_hosts, .fini = close_hosts);

/* In units of the last place of `want`. */
static double error_of(trp_dtype dtype, double got, double want)
{
    double rounded = case_fit(dtype, (case_value){.real = want}).real;
    if (isnan(want) || isnan(got))
        return isnan(want) && isnan(got) ? 0 : INFINITY;
    if (isinf(rounded) || isinf(got))
        return got == rounded ? 0 : INFINITY;
    int digits = dtype == TRP_F64 ? 52 : dtype == TRP_F32 ? 23 : dtype == TRP_F16 ? 10 : 7;
    int least = dtype == TRP_F64 ? -1022 : dtype == TRP_F16 ? -14 : -126;
    return fabs(got - want) / ldexp(1, TRP_MAX(ilogb(want), least) - digits);
}

/* The area's last operand is its output. */
static void expect_reference(area_case *c, double ulps, bool signed_zeros)
{
    const int out = c->operand_count - 1;
    const trp_dtype dtype = c->operands[out].dtype;
    case_run_reference(c);
    char *wanted = memcpy(malloc(c->sizes[out]), c->memory[out], c->sizes[out]);
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
        memset(c->memory[out], 0x55, c->sizes[out]);
        case_run(c, &hosts[isa], false);
        for (size_t at = 0; at < c->sizes[out]; at += case_dtype_size(dtype)) {
            case_value got = case_read(dtype, c->memory[out] + at),
                       want = case_read(dtype, wanted + at);
            bool right = got.integer == want.integer;
            if (!right && trp_dtype_is_float(dtype))
                right = error_of(dtype, got.real, want.real) <= ulps &&
                        !(signed_zeros && got.real == 0 && want.real == 0);
            if (!right)
                cr_assert_fail("isa %d, op %d from type %d to %d, element %zu: %lx, not %lx", isa,
                               c->code[c->length - 2].op, c->code[0].dtype, dtype,
                               at / case_dtype_size(dtype), got.integer, want.integer);
        }
    }
    free(wanted);
    case_free(c);
}

static case_value awkward(trp_dtype dtype, int index)
{
    return case_fit(dtype, trp_dtype_is_float(dtype) ? (case_value){.real = reals[index]}
                                                     : (case_value){.integer = integers[index]});
}

/* Loads all the awkward values along one axis of a square. */
static int load_awkward(area_case *c, trp_dtype dtype, int axis)
{
    int operand = case_operand(c, dtype, (int64_t[]){axis == 0, axis == 1}, 0);
    for (int i = 0; i < VALUES; i++)
        case_write(dtype, c->memory[operand] + i * case_dtype_size(dtype), awkward(dtype, i));
    return case_load(c, operand);
}

static bool applies(trp_scalar_op op, trp_dtype dtype)
{
    bool shifts = op == TRP_OP_SHIFT_LEFT || op == TRP_OP_SHIFT_RIGHT;
    if (trp_scalar_op_reduces(op))
        return false;
    if (op == TRP_OP_NOT || (op >= TRP_OP_AND && op <= TRP_OP_XOR) || shifts)
        return !trp_dtype_is_float(dtype) && !(shifts && dtype == TRP_BOOL);
    return trp_dtype_is_float(dtype) || op < TRP_OP_FLOOR || op > TRP_OP_ATANH;
}

/* `constant` picks the second argument, or is -1 for all of them from memory. */
static void check_op(trp_scalar_op op, trp_dtype dtype, int constant)
{
    area_case c = {.rank = 2, .dims = {constant < 0 ? VALUES : 1, VALUES}};
    int a = load_awkward(&c, dtype, 1);
    int b = constant < 0
                ? load_awkward(&c, dtype, 0)
                : case_emit(&c, (trp_instruction){TRP_OP_CONSTANT, dtype,
                                                  .integer = awkward(dtype, constant).integer});
    trp_dtype result = op >= TRP_OP_EQUAL ? TRP_BOOL : dtype;
    case_store(&c, case_operand(&c, result, NULL, 0), case_op(&c, op, result, a, b));
    bool inexact = (op >= TRP_OP_EXP && op <= TRP_OP_ATANH) || op == TRP_OP_POW;
    expect_reference(&c, inexact ? 4 : 0, op != TRP_OP_MAX && op != TRP_OP_MIN);
}

Test(cpu_ops, every_op_on_every_type)
{
    for (trp_scalar_op op = TRP_OP_NEG; op < TRP_OP_SELECT; op++)
        for (size_t i = 0; i < TRP_COUNTOF(dtypes); i++)
            if (applies(op, dtypes[i]))
                check_op(op, dtypes[i], -1);
}

Test(cpu_ops, shortcuts_for_constants_change_nothing)
{
    for (trp_scalar_op op = TRP_OP_ADD; op <= TRP_OP_MIN; op++)
        for (int constant = 0; constant < VALUES; constant++)
            check_op(op, TRP_F32, constant);
}

Test(cpu_ops, every_cast)
{
    for (size_t from = 0; from < TRP_COUNTOF(dtypes); from++) {
        for (size_t to = 0; to < TRP_COUNTOF(dtypes); to++) {
            area_case c = {.rank = 2, .dims = {1, VALUES}};
            int value = load_awkward(&c, dtypes[from], 1);
            /* The result is unspecified for floats that do not fit. */
            if (trp_dtype_is_float(dtypes[from]) && !trp_dtype_is_float(dtypes[to]) &&
                dtypes[to] != TRP_BOOL)
                for (int i = 0; i < VALUES; i++)
                    if (!(fabs(reals[i]) < 1000))
                        memset(c.memory[0] + i * case_dtype_size(dtypes[from]), 0,
                               case_dtype_size(dtypes[from]));
            value = case_op(&c, TRP_OP_CAST, dtypes[to], value, 0);
            case_store(&c, case_operand(&c, dtypes[to], NULL, 0), value);
            expect_reference(&c, 0, true);
        }
    }
}

Test(cpu_ops, floats_that_do_not_fit_an_integer_saturate)
{
    static const float floats[] = {NAN, INFINITY, -INFINITY, 0x1p31F, -0x1p31F, -1e30F, -1.9F};
    static const int32_t wanted[] = {0, INT32_MAX, INT32_MIN, INT32_MAX, INT32_MIN, INT32_MIN, -1};
    area_case c = {.rank = 1, .dims = {TRP_COUNTOF(floats)}};
    int x = case_load(&c, case_operand(&c, TRP_F32, NULL, 0));
    case_store(&c, case_operand(&c, TRP_I32, NULL, 0), case_op(&c, TRP_OP_CAST, TRP_I32, x, 0));
    memcpy(c.data[0], floats, sizeof floats);
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
        case_run(&c, &hosts[isa], false);
        cr_assert(memcmp(c.data[1], wanted, sizeof wanted) == 0, "isa %d", isa);
    }
    case_free(&c);
}

Test(cpu_ops, large_floats_cast_to_i64)
{
    area_case c = {.rank = 1, .dims = {62}};
    int x = case_load(&c, case_operand(&c, TRP_F32, NULL, 0));
    case_store(&c, case_operand(&c, TRP_I64, NULL, 0), case_op(&c, TRP_OP_CAST, TRP_I64, x, 0));
    for (int i = 0; i < c.dims[0]; i++)
        ((float *)c.data[0])[i] = ldexpf(i % 2 ? 1 : -1.7F, i);
    expect_reference(&c, 0, true);
}

Test(cpu_ops, a_cast_to_a_half_rounds_within_a_chain)
{
    for (int i = 0; i < 2; i++) {
        area_case c = {.rank = 2, .dims = {1, VALUES}};
        int half =
            case_op(&c, TRP_OP_CAST, i ? TRP_F16 : TRP_BF16, load_awkward(&c, TRP_F32, 1), 0);
        case_store(&c, case_operand(&c, TRP_F32, NULL, 0),
                   case_op(&c, TRP_OP_CAST, TRP_F32, half, 0));
        expect_reference(&c, 0, true);
    }
}

Test(cpu_ops, a_nan_in_any_lane_survives_max_and_min)
{
    const int length = 150;
    for (int variant = 0; variant < 8; variant++) {
        trp_dtype dtype = variant & 1 ? TRP_F32 : TRP_F64;
        area_case c = {.rank = 2, .row_rank = 1, .dims = {length, length}};
        int x = case_operand(&c, dtype, variant & 2 ? (int64_t[]){1, length} : NULL, 0);
        for (int i = 0; i < length; i++)
            case_write(dtype, c.memory[x] + i * (length + 1) * case_dtype_size(dtype),
                       (case_value){NAN});
        int total = case_op(&c, variant & 4 ? TRP_OP_REDUCE_MAX : TRP_OP_REDUCE_MIN, dtype,
                            case_load(&c, x), 0);
        case_store(&c, case_operand(&c, dtype, NULL, TRP_OPERAND_PER_ROW), total);
        expect_reference(&c, 0, false);
    }
}

static void store_position(area_case *c, int matches, bool first)
{
    int position = case_emit(c, (trp_instruction){TRP_OP_INDEX, TRP_I64, .index = 1});
    int none = case_emit(
        c, (trp_instruction){TRP_OP_CONSTANT, TRP_I64, .integer = first ? INT64_MAX : -1});
    int chosen = case_emit(c, (trp_instruction){TRP_OP_SELECT, TRP_I64, {matches, position, none}});
    int found = case_op(c, first ? TRP_OP_REDUCE_MIN : TRP_OP_REDUCE_MAX, TRP_I64, chosen, 0);
    case_store(c, case_operand(c, TRP_I64, NULL, TRP_OPERAND_PER_ROW), found);
}

/* Row i matches at two places if i is even, and at none if it is odd. */
Test(cpu_ops, the_first_and_last_matching_positions_are_found)
{
    static const int64_t lengths[] = {0, 1, 5, 150, 9000};
    for (size_t variant = 0; variant < 4 * TRP_COUNTOF(lengths); variant++) {
        const int64_t rows = 20, length = lengths[variant / 4];
        const bool first = variant & 1;
        area_case c = {.rank = 2, .row_rank = 1, .dims = {rows, length}};
        int x = case_operand(&c, TRP_BOOL, variant & 2 ? (int64_t[]){1, rows} : NULL, 0);
        memset(c.memory[x], 0, c.sizes[x]);
        for (int64_t i = 0; length > 0 && i < 2 * rows; i += 2)
            c.memory[x][i % rows * c.strides[x][0] + i * 251 % length * c.strides[x][1]] = 1;
        store_position(&c, case_load(&c, x), first);
        expect_reference(&c, 0, false);
    }
}

/* Tries floats evenly spaced in their bits. TROUPE_TEST_FLOAT_STEP=1 tries every one. */
static void expect_error_within(trp_scalar_op op, double (*exact)(double), double ulps)
{
    const char *setting = getenv("TROUPE_TEST_FLOAT_STEP");
    const uint64_t step = setting ? strtoull(setting, NULL, 10) : 16381, batch = 1 << 16;
    area_case c = {.rank = 1, .dims = {(int64_t)batch}};
    int x = case_load(&c, case_operand(&c, TRP_F32, NULL, 0));
    case_store(&c, case_operand(&c, TRP_F32, NULL, 0), case_op(&c, op, TRP_F32, x, 0));
    const float *in = c.data[0], *out = c.data[1];
    double worst = 0, *wanted = malloc(batch * sizeof *wanted);
    float worst_input = 0;
    for (uint64_t first = 0; first <= UINT32_MAX; first += batch * step) {
        for (uint64_t i = 0; i < batch; i++) {
            memcpy(c.memory[0] + 4 * i, &(uint32_t){(uint32_t)(first + i * step)}, 4);
            wanted[i] = exact(in[i]);
        }
        for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
            case_run(&c, &hosts[isa], false);
            for (uint64_t i = 0; i < batch; i++) {
                double error = out[i] == wanted[i] ? 0 : error_of(TRP_F32, out[i], wanted[i]);
                worst_input = error > worst ? in[i] : worst_input;
                worst = fmax(worst, error);
            }
        }
    }
    if (setting)
        cr_log_warn("op %d: %.2f ulp at %a", op, worst, worst_input);
    cr_expect_leq(worst, ulps, "op %d: %.2f ulp at %a", op, worst, worst_input);
    free(wanted);
    case_free(&c);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

Test(cpu_ops, functions_keep_their_stated_errors)
{
    expect_error_within(TRP_OP_EXP, exp, 1.5);
    expect_error_within(TRP_OP_LOG, log, 1.5);
    expect_error_within(TRP_OP_LOG1P, log1p, 2);
    expect_error_within(TRP_OP_SIGMOID, sigmoid, 3);
    expect_error_within(TRP_OP_TANH, tanh, 3);
    expect_error_within(TRP_OP_ERF, erf, 8);
    expect_error_within(TRP_OP_SIN, sin, 3);
    expect_error_within(TRP_OP_COS, cos, 3);
    expect_error_within(TRP_OP_TAN, tan, 5);
    expect_error_within(TRP_OP_ASIN, asin, 4);
    expect_error_within(TRP_OP_ACOS, acos, 3);
    expect_error_within(TRP_OP_ATAN, atan, 2);
    expect_error_within(TRP_OP_SINH, sinh, 1);
    expect_error_within(TRP_OP_COSH, cosh, 1);
    expect_error_within(TRP_OP_ASINH, asinh, 1);
    expect_error_within(TRP_OP_ACOSH, acosh, 1);
    expect_error_within(TRP_OP_ATANH, atanh, 1);
    expect_error_within(TRP_OP_ROUND, nearbyint, 0);
    expect_error_within(TRP_OP_FLOOR, floor, 0);
    expect_error_within(TRP_OP_CEIL, ceil, 0);
}

static long double long_sigmoid(long double x)
{
    return 1 / (1 + expl(-x));
}

/* Arguments of every size up to `most`, the logarithm's without a sign. */
static void expect_f64_error_within(trp_scalar_op op, long double (*exact)(long double),
                                    double most, double ulps)
{
    area_case c = {.rank = 1, .dims = {20000}};
    int x = case_load(&c, case_operand(&c, TRP_F64, NULL, 0));
    case_store(&c, case_operand(&c, TRP_F64, NULL, 0), case_op(&c, op, TRP_F64, x, 0));
    double *in = c.data[0], *out = c.data[1];
    uint64_t seed = 1;
    for (int i = 0; i < c.dims[0]; i++) {
        const double size = exp2(test_uniform(&seed, i % 4 ? -3 : -1074, i % 2 ? 3 : log2(most)));
        in[i] = op != TRP_OP_LOG && i % 3 == 0 ? -size : size;
    }
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
        case_run(&c, &hosts[isa], false);
        for (int i = 0; i < c.dims[0]; i++) {
            const long double want = exact(in[i]);
            const long double unit = ldexpl(1, TRP_MAX(ilogbl(want), -1022) - 52);
            if (out[i] != (double)want && !(fabsl(out[i] - want) <= ulps * unit))
                cr_assert_fail("isa %d, op %d of %a: %a, not %La", isa, op, in[i], out[i], want);
        }
    }
    case_free(&c);
}

Test(cpu_ops, f64_functions_keep_their_stated_errors)
{
    expect_f64_error_within(TRP_OP_EXP, expl, 800, 1.5);
    expect_f64_error_within(TRP_OP_LOG, logl, 1e308, 1.5);
    expect_f64_error_within(TRP_OP_SIGMOID, long_sigmoid, 800, 3);
    expect_f64_error_within(TRP_OP_TANH, tanhl, 800, 3);
}

/* The results range from denormals to infinity. */
Test(cpu_ops, powers_keep_their_stated_error)
{
    area_case c = {.rank = 1, .dims = {50000}};
    int base = case_load(&c, case_operand(&c, TRP_F32, NULL, 0));
    int exponent = case_load(&c, case_operand(&c, TRP_F32, NULL, 0));
    case_store(&c, case_operand(&c, TRP_F32, NULL, 0),
               case_op(&c, TRP_OP_POW, TRP_F32, base, exponent));
    uint64_t seed = 1;
    for (int i = 0; i < c.dims[0]; i++) {
        const double log = test_uniform(&seed, -1, 1) * (i % 2 ? 149 : 0.6);
        ((float *)c.data[0])[i] = (float)exp2(log);
        ((float *)c.data[1])[i] = (float)(test_uniform(&seed, -155, 130) / log);
    }
    expect_reference(&c, 1, true);
}

/* The first row is all infinite, and the second all zeros of both signs. The others have a few
 * awkward values. */
Test(cpu_ops, the_position_of_an_extreme_is_found)
{
    static const int64_t lengths[] = {0, 1, 5, 23, 150, 301, 9000};
    uint64_t seed = 1;
    for (size_t variant = 0; variant < 16 * TRP_COUNTOF(lengths); variant++) {
        const int64_t length = lengths[variant / 16],
                      rows = variant & 4 && length < 9000 ? VALUES : 3;
        area_case c = {.rank = 2, .row_rank = 1, .dims = {rows, length}};
        int x = case_operand(&c, TRP_F32, variant & 2 ? (int64_t[]){1, rows} : NULL, 0);
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t i = 0; i < length; i++) {
                const bool awkward_one = row > 0 && (row < 2 || test_below(&seed, length) < 4);
                const double usual =
                    row == 0 ? (variant & 8 ? INFINITY : -INFINITY) : test_uniform(&seed, -1, 1);
                ((float *)c.data[x])[row * c.strides[x][0] + i * c.strides[x][1]] =
                    (float)(awkward_one ? reals[test_below(&seed, row < 2 ? 2 : VALUES)] : usual);
            }
        }
        x = case_load(&c, x);
        int extreme =
            case_op(&c, variant & 8 ? TRP_OP_REDUCE_MIN : TRP_OP_REDUCE_MAX, TRP_F32, x, 0);
        int equal = case_op(&c, TRP_OP_EQUAL, TRP_BOOL, x, extreme);
        int nan = case_op(&c, TRP_OP_NOT, TRP_BOOL, case_op(&c, TRP_OP_EQUAL, TRP_BOOL, x, x), 0);
        store_position(&c, case_op(&c, TRP_OP_OR, TRP_BOOL, equal, nan), variant & 1);
        expect_reference(&c, 0, false);
    }
}

Test(cpu_ops, quantising_rounds_clamps_and_makes_nan_zero)
{
    for (int variant = 0; variant < 2; variant++) {
        const trp_dtype dtype = variant ? TRP_I8 : TRP_U8;
        static const trp_scalar_op ops[] = {TRP_OP_DIV, TRP_OP_ROUND, TRP_OP_ADD, TRP_OP_MAX,
                                            TRP_OP_MIN};
        const double constants[] = {0.2F, 0, 3, variant ? -128 : 0, variant ? 127 : 255};
        area_case c = {.rank = 2, .dims = {20, VALUES}};
        int x = load_awkward(&c, TRP_F32, 1);
        for (size_t i = 0; i < TRP_COUNTOF(ops); i++)
            x = case_op(
                &c, ops[i], TRP_F32, x,
                case_emit(&c, (trp_instruction){TRP_OP_CONSTANT, TRP_F32, .real = constants[i]}));
        case_store(&c, case_operand(&c, dtype, NULL, 0), case_op(&c, TRP_OP_CAST, dtype, x, 0));
        for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
            case_run(&c, &hosts[isa], false);
            for (int i = 0; i < 20 * VALUES; i++) {
                const float steps = nearbyintf((float)reals[i % VALUES] / 0.2F) + 3;
                const double want =
                    isnan(steps) ? 0 : fmin(fmax(steps, constants[3]), constants[4]);
                cr_assert_eq(case_read(dtype, c.memory[1] + i).integer, (int64_t)want, "isa %d, %d",
                             isa, i);
            }
        }
        case_free(&c);
    }
}

Test(cpu_ops, transposing_halves_keeps_every_bit)
{
    area_case c = {.rank = 2, .dims = {256, 256}};
    int x = case_load(&c, case_operand(&c, TRP_F16, (int64_t[]){1, 256}, 0));
    case_store(&c, case_operand(&c, TRP_F16, NULL, 0), x);
    for (int i = 0; i <= UINT16_MAX; i++)
        ((uint16_t *)c.data[0])[i % 256 * 256 + i / 256] = (uint16_t)i;
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
        case_run(&c, &hosts[isa], false);
        for (int i = 0; i <= UINT16_MAX; i++)
            if (((uint16_t *)c.data[1])[i] != i)
                cr_assert_fail("isa %d changed %x", isa, i);
    }
    case_free(&c);
}

/* GELU multiplies what is left of 1 + erf(x) by x. */
Test(cpu_ops, erf_and_tanh_reach_exactly_one)
{
    for (int i = 0; i < 2; i++) {
        area_case c = {.rank = 1, .dims = {4}};
        int x = case_load(&c, case_operand(&c, TRP_F32, NULL, 0));
        memcpy(c.data[0], (float[]){-FLT_MAX, -10, 10, 1e4F}, c.sizes[0]);
        case_store(&c, case_operand(&c, TRP_F32, NULL, 0),
                   case_op(&c, i ? TRP_OP_ERF : TRP_OP_TANH, TRP_F32, x, 0));
        expect_reference(&c, 0, true);
    }
}
