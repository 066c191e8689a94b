#include "tensor/dtype.h"

#include <criterion/criterion.h>
#include <math.h>

static uint16_t narrowed(trp_dtype dtype, double value)
{
    uint16_t bits;
    trp_set_real(dtype, &bits, 0, value);
    return bits;
}

Test(dtype, names_go_both_ways)
{
    cr_assert_str_eq(trp_dtype_name(TRP_BF16), "bfloat16");
    cr_assert_eq(trp_dtype_from_name("uint8"), TRP_U8);
    cr_assert_eq(trp_dtype_from_name("float"), TRP_NO_DTYPE);
    cr_assert(!trp_dtype_name(14) && !trp_dtype_name(-1) && trp_dtype_size(99) == 0);
}

Test(dtype, every_half_survives_and_ties_go_to_even)
{
    cr_assert_eq(narrowed(TRP_F16, 65504), 0x7bff);
    cr_assert_eq(narrowed(TRP_F16, 65520), 0x7c00);
    cr_assert_eq(narrowed(TRP_F16, -0x1p-24), 0x8001);
    cr_assert_eq(narrowed(TRP_BF16, 1.5), 0x3fc0);
    size_t wrong = 0;
    for (uint32_t i = 0; i < 0x20000; i++) {
        trp_dtype dtype = i >> 16 ? TRP_BF16 : TRP_F16;
        uint16_t pair[] = {(uint16_t)i, (uint16_t)(i + 1)}, back;
        double value = trp_get_real(dtype, pair, 0), next = trp_get_real(dtype, pair, 1);
        back = narrowed(dtype, value);
        wrong += isnan(value) ? !isnan(trp_get_real(dtype, &back, 0)) : back != pair[0];
        if (isfinite(value) && isfinite(next)) {
            double tie = (value + next) / 2;
            wrong += narrowed(dtype, tie) != pair[i & 1];
            wrong += narrowed(dtype, nextafter(tie, next)) != pair[1];
        }
    }
    cr_assert_eq(wrong, 0);
}

Test(dtype, floats_saturate_and_integers_wrap)
{
    static const struct {
        trp_dtype dtype;
        double real;
        int64_t expected;
    } cases[] = {{TRP_I8, -2.9, -2},         {TRP_I8, 300, 127},          {TRP_U8, -1, 0},
                 {TRP_I64, 1e30, INT64_MAX}, {TRP_I64, -1e30, INT64_MIN}, {TRP_U64, 1e30, -1},
                 {TRP_I32, NAN, 0},          {TRP_BOOL, 0.1, 1}};
    char unaligned[17];
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++) {
        trp_set_real(cases[i].dtype, unaligned + 1, 1, cases[i].real);
        cr_assert_eq(trp_get_integer(cases[i].dtype, unaligned + 1, 1), cases[i].expected);
    }
    trp_set_integer(TRP_I8, unaligned, 0, 200);
    cr_assert_eq(trp_get_real(TRP_I8, unaligned, 0), -56);
}

Test(dtype, sizes_are_checked_even_when_empty)
{
    size_t bytes;
    cr_assert(trp_contiguous_bytes(TRP_F32, 2, (int64_t[]){2, 3}, &bytes) && bytes == 24);
    cr_assert(trp_contiguous_bytes(TRP_F32, 2, (int64_t[]){0, 3}, &bytes) && bytes == 0);
    cr_assert_not(trp_contiguous_bytes(TRP_F32, 2, (int64_t[]){0, INT64_MAX}, &bytes));
    cr_assert_not(trp_contiguous_bytes(TRP_F32, 1, (int64_t[]){-1}, &bytes));
    trp_dims_text shape = trp_format_dims(2, (int64_t[]){2, 3});
    cr_assert_str_eq(shape.text, "[2, 3]");
}
