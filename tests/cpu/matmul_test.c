#include "dense_support.h"

#include <criterion/criterion.h>
#include <float.h>
#include <math.h>

/* Either operand may be broadcast along any batch axis. */
static void make_operand(dense_tensor *tensor, uint64_t *seed, trp_dtype dtype, int rank,
                         const int64_t *batch, int64_t rows, int64_t columns)
{
    int64_t dims[DENSE_RANK], stored[DENSE_RANK];
    for (int axis = 0; axis < rank - 2; axis++) {
        dims[axis] = batch[axis];
        stored[axis] = test_below(seed, 2) ? batch[axis] : 1;
    }
    dims[rank - 2] = stored[rank - 2] = rows;
    dims[rank - 1] = stored[rank - 1] = columns;
    dense_tensor_init(tensor, seed, dtype, rank, stored,
                      test_below(seed, 2) ? ROW_MAJOR : SCATTERED);
    dense_broadcast(tensor, dims);
}

static void check_random(uint64_t seed, int cases, trp_dtype dtype, int batch_rank, int64_t max_m,
                         int64_t max_k, int64_t max_n)
{
    for (int number = 0; number < cases; number++) {
        dense_case c = {.primitive = TRP_PRIM_MATMUL,
                        .layout = test_below(&seed, 4) ? ROW_MAJOR : SCATTERED,
                        .epilogue = (dense_epilogue)test_below(&seed, EPILOGUE_COUNT),
                        .constant_weights = test_below(&seed, 2)};
        int rank = 2 + (int)test_below(&seed, batch_rank + 1);
        for (int axis = 0; axis < rank - 2; axis++)
            c.dims[axis] = 1 + test_below(&seed, 3);
        int64_t m = c.dims[rank - 2] = test_below(&seed, max_m + 1);
        int64_t n = c.dims[rank - 1] = test_below(&seed, max_n + 1);
        int64_t k = test_below(&seed, max_k + 1);
        bool narrow = dtype == TRP_F16 || dtype == TRP_BF16;
        make_operand(&c.input, &seed, narrow && number % 2 ? TRP_F32 : dtype, rank, c.dims, m, k);
        make_operand(&c.weights, &seed, dtype, rank, c.dims, k, n);
        dense_check(&c, &seed, number);
    }
}

Test(matmul, tiny_and_empty_shapes)
{
    check_random(1, 150, TRP_F32, 3, 3, 3, 3);
}

/* These skip the driver, and several of their rows may share a vector in the epilogue. */
Test(matmul, a_few_narrow_rows)
{
    check_random(41, 400, TRP_F32, 0, 13, 20, 9);
}

/* Every shape whose input and sums each fit in the widest vector. */
Test(matmul, within_one_vector)
{
    uint64_t seed = 42;
    for (int64_t m = 1, number = 0; m <= 8; m++) {
        for (int64_t k = 1; m * k <= 16; k++) {
            for (int64_t n = 1; m * n <= 16; n++, number++) {
                dense_case c = {.primitive = TRP_PRIM_MATMUL,
                                .dims = {m, n},
                                .epilogue = TIMES_RESIDUAL,
                                .constant_weights = true};
                const trp_dtype dtype = number % 5 ? TRP_F32 : TRP_F64;
                dense_tensor_init(&c.input, &seed, dtype, 2, (int64_t[]){m, k}, ROW_MAJOR);
                dense_tensor_init(&c.weights, &seed, dtype, 2, (int64_t[]){k, n}, ROW_MAJOR);
                dense_check(&c, &seed, (int)number);
            }
        }
    }
}

Test(matmul, every_tile_shape_in_batches)
{
    check_random(2, 150, TRP_F32, 2, 14, 40, 80);
}

Test(matmul, blocks_along_each_axis)
{
    check_random(3, 8, TRP_F32, 1, 400, 24, 100);
    check_random(4, 8, TRP_F32, 0, 14, 5000, 70);
    check_random(12, 40, TRP_F32, 1, 3, 50, 1300);
    check_random(13, 6, TRP_F32, 0, 600, 250, 200);
    check_random(5, 8, TRP_F32, 1, 30, 80, 900);
}

Test(matmul, long_dot_products)
{
    check_random(9, 40, TRP_F32, 1, 40, 300, 4);
    check_random(10, 40, TRP_F32, 1, 3, 300, 70);
    check_random(11, 6, TRP_F32, 0, 2, 150000, 2);
}

/* As in decoding, where one query meets many keys. */
Test(matmul, few_rows_by_a_transposed_matrix)
{
    uint64_t seed = 14;
    for (int number = 0; number < 12; number++) {
        const int64_t m = 1 + number % 3, k = 16 + 16 * (number % 4),
                      n = 1 + test_below(&seed, 900);
        dense_case c = {.primitive = TRP_PRIM_MATMUL,
                        .dims = {m, n},
                        .epilogue = (dense_epilogue)(number % EPILOGUE_COUNT)};
        dense_tensor_init(&c.input, &seed, TRP_F32, 2, (int64_t[]){m, k}, ROW_MAJOR);
        dense_tensor_init(&c.weights, &seed, TRP_F32, 2, (int64_t[]){k, n}, ROW_MAJOR);
        c.weights.strides[0] = 1;
        c.weights.strides[1] = k;
        dense_check(&c, &seed, number);
    }
}

Test(matmul, deep_and_wide)
{
    check_random(7, 16, TRP_F32, 0, 80, 500, 330);
}

/* In the cases below, each function gives an element, from a random one. */
typedef double element_fn(int64_t row, int64_t column, double random);

static void reshape_values(dense_tensor *tensor, element_fn *element)
{
    for (int64_t at[2] = {0}, left = dense_count(2, tensor->dims); left > 0; left--) {
        dense_set(tensor, at, element(at[0], at[1], dense_get(tensor, at)));
        dense_advance(2, tensor->dims, at);
    }
}

static void check_values(element_fn *a, element_fn *b, double (*bound)(const int64_t *, double))
{
    uint64_t seed = 8;
    for (int64_t rows = 3; rows < 30; rows += 18) {
        dense_case c = {.primitive = TRP_PRIM_MATMUL,
                        .dims = {rows, 250},
                        .constant_weights = true,
                        .bound = bound};
        dense_tensor_init(&c.input, &seed, TRP_F32, 2, (int64_t[]){rows, 400}, ROW_MAJOR);
        dense_tensor_init(&c.weights, &seed, TRP_F32, 2, (int64_t[]){400, 250}, ROW_MAJOR);
        reshape_values(&c.input, a);
        reshape_values(&c.weights, b);
        dense_check(&c, &seed, (int)rows);
    }
}

static double unit_of(int64_t position)
{
    return position % 7 == 6 ? 0 : pow(1000, (double)(position % 11 - 5));
}

static double rows_in_units(int64_t row, int64_t column, double random)
{
    (void)column;
    return random * unit_of(row);
}

static double columns_in_units(int64_t row, int64_t column, double random)
{
    return rows_in_units(column, row, random);
}

static double bound_in_units(const int64_t *index, double expected)
{
    (void)expected;
    return 5e-4 * unit_of(index[0]) * unit_of(index[1]);
}

Test(matmul, each_row_and_column_keeps_its_own_precision)
{
    check_values(rows_in_units, columns_in_units, bound_in_units);
}

static double one_huge_feature(int64_t row, int64_t column, double random)
{
    return column == 5 && row % 2 ? random * 1e6 : random;
}

static double one_tiny_weight(int64_t row, int64_t column, double random)
{
    (void)column;
    return row == 5 ? random * 1e-6 : random;
}

Test(matmul, a_huge_feature_does_not_drown_the_rest)
{
    check_values(one_huge_feature, one_tiny_weight, NULL);
}

static double some_not_finite(int64_t row, int64_t column, double random)
{
    return row == 1 && column == 70 ? INFINITY : row == 2 && column == 3 ? NAN : random;
}

Test(matmul, nan_and_infinity_stay_in_their_rows_and_columns)
{
    check_values(some_not_finite, some_not_finite, NULL);
}

static double a_byte(int64_t row, int64_t column, double random)
{
    (void)row, (void)column;
    return round(random * 127);
}

static double no_error(const int64_t *index, double expected)
{
    (void)index, (void)expected;
    return 0;
}

Test(matmul, integers_stay_exact)
{
    check_values(a_byte, a_byte, no_error);
}

static double a_spectrum(int64_t row, int64_t column, double random)
{
    (void)row;
    return fabs(random) * pow(0.5, (double)(column % 64));
}

static double a_filter_bank(int64_t row, int64_t column, double random)
{
    return row >= column && row < column + 8 ? fabs(random) : 0;
}

static double relative_error(const int64_t *index, double expected)
{
    (void)index;
    return 1e-6 * expected;
}

Test(matmul, quiet_bands_of_a_spectrum_stay_accurate)
{
    check_values(a_spectrum, a_filter_bank, relative_error);
}

Test(matmul, other_types)
{
    const trp_dtype dtypes[] = {TRP_F16, TRP_BF16, TRP_F64, TRP_I32, TRP_I64};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        check_random(10 + i, 20, dtypes[i], 2, 9, 20, 70);
        check_random(30 + i, 20, dtypes[i], 0, 2, 200, 150);
        check_random(20 + i, 2, dtypes[i], 0, 5, 3000, 40);
    }
}

Test(matmul, leaves_denormals_alive_outside_the_products)
{
    check_random(6, 4, TRP_F32, 0, 8, 8, 8);
    volatile float smallest_normal = FLT_MIN;
    cr_assert_gt(smallest_normal / 2, 0);
}
