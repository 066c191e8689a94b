/* Facts about element types, and single elements on the host. */
#pragma once

#include "base/common.h"

#include <troupe/tensor.h>

static inline bool trp_dtype_is_half(trp_dtype dtype)
{
    return dtype == TRP_F16 || dtype == TRP_BF16;
}

/* Whether its elements point to other memory. */
static inline bool trp_dtype_is_indirect(trp_dtype dtype)
{
    return dtype == TRP_STRING || dtype == TRP_SEQUENCE;
}

/* The type in which arithmetic on this one is done. */
static inline trp_dtype trp_computed_dtype(trp_dtype dtype)
{
    return trp_dtype_is_half(dtype) ? TRP_F32 : dtype == TRP_STRING ? TRP_I64 : dtype;
}

/* The floats under 16 bits, and the integers under 8. See graph/narrow.c. */
static inline bool trp_dtype_is_narrow(trp_dtype dtype)
{
    return dtype >= TRP_F8E4M3FN && dtype <= TRP_F6E3M2;
}

/* What plugins see of this type in memory. For strings, see graph/strings.h. */
static inline trp_dtype trp_stored_dtype(trp_dtype dtype)
{
    return trp_dtype_is_narrow(dtype) ? TRP_U8 : dtype == TRP_STRING ? TRP_I64 : dtype;
}

/* A float of at most 16 bits: a sign, an exponent and a fraction. TRP_F8E8M0 is only an exponent.
 */
typedef struct trp_float_format {
    int fraction_bits, bias;
    /* The codes of the largest finite number, and of what a larger one and NaN turn into. */
    int largest, overflow, nan;
    bool lacks_negative_zero; /* That code is its NaN. */
} trp_float_format;

/* NULL for other types. */
const trp_float_format *trp_dtype_format(trp_dtype dtype);
/* Those that hold the value. */
int trp_dtype_bits(trp_dtype dtype);
bool trp_dtype_is_float(trp_dtype dtype);
bool trp_dtype_is_signed(trp_dtype dtype);  /* Floats are. */
bool trp_dtype_is_integer(trp_dtype dtype); /* bool is not. */
/* TRP_NO_DTYPE unless `name` is one that trp_dtype_name gives to numbers or bools. */
trp_dtype trp_dtype_from_name(const char *name);

/* Element `index` of an array that need not be aligned. Conversions round to nearest even between
 * floats, wrap between integers, and truncate and saturate from floats to integers. */
double trp_get_real(trp_dtype dtype, const void *elements, int64_t index);
int64_t trp_get_integer(trp_dtype dtype, const void *elements, int64_t index);
void trp_set_real(trp_dtype dtype, void *elements, int64_t index, double value);
void trp_set_integer(trp_dtype dtype, void *elements, int64_t index, int64_t value);

#define TRP_MAX_TENSOR_BYTES ((int64_t)1 << 46)

/* False if a dimension is negative, or the non-zero ones make more than TRP_MAX_TENSOR_BYTES. */
bool trp_contiguous_bytes(trp_dtype dtype, size_t rank, const int64_t *dims, size_t *out_bytes);

typedef struct trp_dims_text {
    char text[TRP_MAX_RANK * 22 + 3];
} trp_dims_text;

/* Such as "[2, 3]". */
trp_dims_text trp_format_dims(size_t rank, const int64_t *dims);
