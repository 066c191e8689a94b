#include "fixture.h"

#include <string.h>

EAGER_SUITE(types);

/* One letter for each type, in the order of the tables' columns. '-' is an error. */
static const char letters[] = "?bsilBSILhnfd";
static const trp_dtype dtypes[] = {TRP_BOOL, TRP_I8,  TRP_I16, TRP_I32,  TRP_I64, TRP_U8, TRP_U16,
                                   TRP_U32,  TRP_U64, TRP_F16, TRP_BF16, TRP_F32, TRP_F64};

static void expect_meeting(trp_array *a, trp_array *b, char letter, size_t row, size_t column)
{
    trp_array *met = TRP_ARRAY_OP(s, "Where", trp_array_bool(s, true), a, b);
    if (letter == '-') {
        expect_failure(met, TRP_ERR_TYPE, "no common type");
        return;
    }
    cr_assert_eq(trp_array_dtype(met), dtypes[strchr(letters, letter) - letters], "%zu, %zu", row,
                 column);
    cr_assert_eq(element(s, met, 1), 1);
}

Test(types, tensors_meet_as_the_table_says)
{
    static const char *const table[] = {
        "?bsilBSILhnfd", "bbsils---hnfd", "sssils---hnfd", "iiiili---hnfd", "llllll---hnfd",
        "BssilB---hnfd", "S-----S------", "I------I-----", "L-------L----", "hhhhhh---hffd",
        "nnnnnn---fnfd", "ffffff---fffd", "dddddd---dddd",
    };
    for (size_t row = 0; row < 13; row++)
        for (size_t column = 0; column < 13; column++)
            expect_meeting(arange(s, dtypes[row], 2), arange(s, dtypes[column], 2),
                           table[row][column], row, column);
}

Test(types, scalars_meet_tensors_as_the_table_says_on_either_side)
{
    static const char *const table[] = {"?bsilBSILhnfd", "lbsilBSILhnfd", "ffffff---hnfd"};
    trp_array *scalars[] = {trp_array_bool(s, true), trp_array_int(s, 1), trp_array_float(s, 1)};
    for (size_t row = 0; row < 3; row++) {
        for (size_t column = 0; column < 13; column++) {
            trp_array *tensor = arange(s, dtypes[column], 2);
            expect_meeting(scalars[row], tensor, table[row][column], row, column);
            expect_meeting(tensor, scalars[row], table[row][column], row, column);
        }
    }
}

Test(types, a_scalar_that_does_not_fit_is_refused)
{
    trp_array *bytes = arange(s, TRP_U8, 2);
    cr_assert_eq(element(s, trp_array_add(s, bytes, trp_array_int(s, 254)), 1), 255);
    expect_failure(trp_array_add(s, bytes, trp_array_int(s, 300)), TRP_ERR_RANGE,
                   "300 does not fit in uint8");
    expect_failure(trp_array_add(s, arange(s, TRP_U64, 2), trp_array_int(s, -1)), TRP_ERR_RANGE,
                   "uint64");
}

Test(types, a_float_scalar_keeps_its_precision_beside_float64)
{
    cr_assert_eq(element(s, trp_array_mul(s, arange(s, TRP_F64, 2), trp_array_float(s, 0.1)), 1),
                 0.1);
}

Test(types, a_target_is_never_cast)
{
    trp_array *target = arange(s, TRP_F32, 4);
    trp_error error;
    cr_assert_eq(trp_array_update(s, "Add", target, arange(s, TRP_F64, 4), &error), TRP_ERR_TYPE);
    cr_assert_str_eq(error.message,
                     "Add: the target is float32 and is never cast, but the result is float64");
    cr_assert_eq(trp_array_assign(s, arange(s, TRP_I32, 4), trp_array_float(s, 1), &error),
                 TRP_ERR_TYPE);
    cr_assert_eq(trp_array_update(s, "Add", target, arange(s, TRP_F16, 4), &error), TRP_OK);
    cr_assert_eq(element(s, target, 3), 6);
}

Test(types, precision_scopes_nest_and_spare_sensitive_operators)
{
    trp_array *x = arange(s, TRP_F32, 4), *wide = arange(s, TRP_F64, 4);
    trp_scope outer = trp_scope_begin(s);
    cr_assert_eq(trp_scope_set_precision(s, TRP_F16), TRP_OK);
    cr_assert_eq(trp_array_dtype(trp_array_matmul(s, x, wide)), TRP_F16);
    cr_assert_eq(trp_array_dtype(TRP_ARRAY_OP(s, "Concat axis=0", x, wide, x)), TRP_F16);
    cr_assert_eq(trp_array_dtype(TRP_ARRAY_OP(s, "Softmax", trp_array_add(s, x, x))), TRP_F32);
    cr_assert_eq(trp_array_dtype(TRP_ARRAY_OP(s, "Neg", arange(s, TRP_I32, 4))), TRP_I32);
    cr_assert_eq(trp_array_dtype(trp_array_slice(s, x, 0, 1, 3, 1)), TRP_F32);

    trp_scope inner = trp_scope_begin(s);
    cr_assert_eq(trp_scope_set_precision(s, TRP_BF16), TRP_OK);
    cr_assert_eq(trp_array_dtype(trp_array_mul(s, x, x)), TRP_BF16);
    trp_scope_end(s, inner);
    cr_assert_eq(trp_array_dtype(trp_array_mul(s, x, x)), TRP_F16);
    cr_assert_eq(trp_array_update(s, "Add", x, x, NULL), TRP_OK);
    trp_scope_end(s, outer);
    cr_assert_eq(trp_array_dtype(trp_array_mul(s, x, x)), TRP_F32);
    cr_assert_eq(trp_scope_set_precision(s, TRP_I8), TRP_ERR_ARGUMENT);
}
