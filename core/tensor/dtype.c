#include "tensor/dtype.h"

#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef enum family {
    UNKNOWN,
    BOOLEAN,
    UNSIGNED,
    SIGNED,
    FLOAT
} family;

typedef struct dtype_info {
    const char *name;
    int bits;
    family family;
    trp_float_format format;
} dtype_info;

static const dtype_info dtypes[] = {
    [TRP_BOOL] = {"bool", 8, BOOLEAN},
    [TRP_U2] = {"uint2", 2, UNSIGNED},
    [TRP_U4] = {"uint4", 4, UNSIGNED},
    [TRP_U8] = {"uint8", 8, UNSIGNED},
    [TRP_U16] = {"uint16", 16, UNSIGNED},
    [TRP_U32] = {"uint32", 32, UNSIGNED},
    [TRP_U64] = {"uint64", 64, UNSIGNED},
    [TRP_I2] = {"int2", 2, SIGNED},
    [TRP_I4] = {"int4", 4, SIGNED},
    [TRP_I8] = {"int8", 8, SIGNED},
    [TRP_I16] = {"int16", 16, SIGNED},
    [TRP_I32] = {"int32", 32, SIGNED},
    [TRP_I64] = {"int64", 64, SIGNED},
    [TRP_F4E2M1] = {"float4_e2m1fn", 4, FLOAT, {1, 1, 0x7, 0x7, 0x8}},
    [TRP_F6E2M3] = {"float6_e2m3fn", 6, FLOAT, {3, 1, 0x1f, 0x1f, 0x20}},
    [TRP_F6E3M2] = {"float6_e3m2fn", 6, FLOAT, {2, 3, 0x1f, 0x1f, 0x20}},
    [TRP_F8E4M3FN] = {"float8_e4m3fn", 8, FLOAT, {3, 7, 0x7e, 0x7f, 0x7f}},
    [TRP_F8E4M3FNUZ] = {"float8_e4m3fnuz", 8, FLOAT, {3, 8, 0x7f, 0x80, 0x80, true}},
    [TRP_F8E5M2] = {"float8_e5m2", 8, FLOAT, {2, 15, 0x7b, 0x7c, 0x7e}},
    [TRP_F8E5M2FNUZ] = {"float8_e5m2fnuz", 8, FLOAT, {2, 16, 0x7f, 0x80, 0x80, true}},
    [TRP_F8E8M0] = {"float8_e8m0fnu", 8, FLOAT, {0, 127, 0xfe, 0xff, 0xff}},
    [TRP_F16] = {"float16", 16, FLOAT, {10, 15, 0x7bff, 0x7c00, 0x7e00}},
    [TRP_BF16] = {"bfloat16", 16, FLOAT, {7, 127, 0x7f7f, 0x7f80, 0x7fc0}},
    [TRP_F32] = {"float32", 32, FLOAT},
    [TRP_F64] = {"float64", 64, FLOAT},
    [TRP_STRING] = {"string", 8 * sizeof(trp_string)},
    [TRP_SEQUENCE] = {"sequence", 8 * sizeof(trp_tensor *)},
};

static const dtype_info *info(trp_dtype dtype)
{
    return &dtypes[(size_t)dtype < TRP_COUNTOF(dtypes) ? dtype : TRP_NO_DTYPE];
}

const char *trp_dtype_name(trp_dtype dtype)
{
    return info(dtype)->name;
}

size_t trp_dtype_size(trp_dtype dtype)
{
    return ((size_t)info(dtype)->bits + 7) / 8;
}

int trp_dtype_bits(trp_dtype dtype)
{
    return info(dtype)->bits;
}

const trp_float_format *trp_dtype_format(trp_dtype dtype)
{
    return info(dtype)->format.largest ? &info(dtype)->format : NULL;
}

bool trp_dtype_is_float(trp_dtype dtype)
{
    return info(dtype)->family == FLOAT;
}

bool trp_dtype_is_signed(trp_dtype dtype)
{
    return info(dtype)->family == SIGNED || info(dtype)->family == FLOAT;
}

bool trp_dtype_is_integer(trp_dtype dtype)
{
    return info(dtype)->family == SIGNED || info(dtype)->family == UNSIGNED;
}

trp_dtype trp_dtype_from_name(const char *name)
{
    for (size_t i = 0; i < TRP_COUNTOF(dtypes); i++)
        if (dtypes[i].family != UNKNOWN && strcmp(dtypes[i].name, name) == 0)
            return (trp_dtype)i;
    return TRP_NO_DTYPE;
}

/* ---- Elements ---- */

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element is the low bytes of a word");

typedef union element {
    uint64_t bits;
    float f32;
    double f64;
} element;

static uint64_t all_bits(trp_dtype dtype)
{
    return trp_dtype_bits(dtype) < 64 ? ((uint64_t)1 << trp_dtype_bits(dtype)) - 1 : UINT64_MAX;
}

static element load(trp_dtype dtype, const void *elements, int64_t index)
{
    element x = {0};
    size_t size = trp_dtype_size(dtype);
    memcpy(&x, (const char *)elements + index * (int64_t)size, size);
    x.bits &= all_bits(dtype);
    return x;
}

static void store(trp_dtype dtype, void *elements, int64_t index, element x)
{
    size_t size = trp_dtype_size(dtype);
    x.bits &= all_bits(dtype);
    memcpy((char *)elements + index * (int64_t)size, &x, size);
}

static double decode_float(trp_dtype dtype, int code)
{
    const trp_float_format *format = trp_dtype_format(dtype);
    if (dtype == TRP_F8E8M0)
        return code == format->nan ? NAN : ldexp(1, code - format->bias);
    const int sign = 1 << (trp_dtype_bits(dtype) - 1), one = 1 << format->fraction_bits;
    const int size = code & (sign - 1), exponent = size / one;
    double magnitude = ldexp(size % one + (exponent ? one : 0),
                             TRP_MAX(exponent, 1) - format->bias - format->fraction_bits);
    if (size > format->largest || (format->lacks_negative_zero && code == sign))
        magnitude = size == format->overflow && size != format->nan ? INFINITY : NAN;
    return code & sign ? -magnitude : magnitude;
}

/* Straight from a double, since going through float would round twice. */
static uint64_t encode_float(trp_dtype dtype, double value)
{
    const trp_float_format *format = trp_dtype_format(dtype);
    const int bias = format->bias;
    if (dtype == TRP_F8E8M0) {
        if (!(value >= ldexp(1, -bias) && value <= ldexp(1, bias)))
            return (uint64_t)format->nan;
        return (uint64_t)bias + (uint64_t)(ilogb(value) + (ldexp(value, -ilogb(value)) >= 1.5));
    }
    const uint64_t sign = signbit(value) ? (uint64_t)1 << (trp_dtype_bits(dtype) - 1) : 0;
    if (!isfinite(value))
        return sign | (uint64_t)(isnan(value) ? format->nan : format->overflow);
    int exponent = value == 0 ? 1 - bias : TRP_MAX(ilogb(value), 1 - bias);
    /* The leading one, and any carry from rounding, add themselves to the exponent. */
    uint64_t size = ((uint64_t)(exponent + bias - 1) << format->fraction_bits) +
                    (uint64_t)nearbyint(ldexp(fabs(value), format->fraction_bits - exponent));
    if (size == 0 && format->lacks_negative_zero)
        return 0;
    return sign | TRP_MIN(size, (uint64_t)format->overflow);
}

static uint64_t truncate_to(trp_dtype dtype, double value)
{
    bool is_signed = trp_dtype_is_signed(dtype);
    uint64_t max = all_bits(dtype) >> is_signed;
    int64_t min = is_signed ? -(int64_t)max - 1 : 0;
    if (isnan(value))
        return 0;
    if (value <= (double)min)
        return (uint64_t)min;
    if (value >= (double)max)
        return max;
    return is_signed ? (uint64_t)(int64_t)value : (uint64_t)value;
}

double trp_get_real(trp_dtype dtype, const void *elements, int64_t index)
{
    element x = load(dtype, elements, index);
    if (trp_dtype_format(dtype))
        return decode_float(dtype, (int)x.bits);
    if (trp_dtype_is_float(dtype))
        return dtype == TRP_F32 ? x.f32 : x.f64;
    return dtype == TRP_U64 ? (double)x.bits : (double)trp_get_integer(dtype, elements, index);
}

int64_t trp_get_integer(trp_dtype dtype, const void *elements, int64_t index)
{
    if (trp_dtype_is_float(dtype))
        return (int64_t)truncate_to(TRP_I64, trp_get_real(dtype, elements, index));
    uint64_t bits = load(dtype, elements, index).bits;
    if (info(dtype)->family != SIGNED)
        return dtype == TRP_BOOL ? bits != 0 : (int64_t)bits;
    int spare = 64 - trp_dtype_bits(dtype);
    return (int64_t)(bits << spare) >> spare;
}

void trp_set_real(trp_dtype dtype, void *elements, int64_t index, double value)
{
    element x = {.f64 = value};
    if (trp_dtype_format(dtype))
        x.bits = encode_float(dtype, value);
    else if (dtype == TRP_F32)
        x.f32 = (float)value;
    else if (dtype == TRP_BOOL)
        x.bits = value != 0;
    else if (trp_dtype_is_integer(dtype))
        x.bits = truncate_to(dtype, value);
    store(dtype, elements, index, x);
}

void trp_set_integer(trp_dtype dtype, void *elements, int64_t index, int64_t value)
{
    if (dtype == TRP_F32)
        store(dtype, elements, index, (element){.f32 = (float)value});
    else if (trp_dtype_is_integer(dtype))
        store(dtype, elements, index, (element){(uint64_t)value});
    else
        trp_set_real(dtype, elements, index, (double)value);
}

/* ---- Shapes ---- */

bool trp_contiguous_bytes(trp_dtype dtype, size_t rank, const int64_t *dims, size_t *out_bytes)
{
    int64_t bytes = (int64_t)trp_dtype_size(dtype);
    bool empty = false;
    for (size_t axis = 0; axis < rank; axis++) {
        empty |= dims[axis] == 0;
        if (dims[axis] < 0 || __builtin_mul_overflow(bytes, TRP_MAX(dims[axis], 1), &bytes) ||
            bytes > TRP_MAX_TENSOR_BYTES)
            return false;
    }
    *out_bytes = empty ? 0 : (size_t)bytes;
    return true;
}

trp_dims_text trp_format_dims(size_t rank, const int64_t *dims)
{
    trp_dims_text out = {"["};
    for (size_t axis = 0; axis < TRP_MIN(rank, TRP_MAX_RANK); axis++)
        TRP_APPEND(out.text, "%s%" PRId64, axis ? ", " : "", dims[axis]);
    TRP_APPEND(out.text, "]");
    return out;
}
