/* Numbers as text, as ONNX Runtime writes them; and text as numbers. */
#include "ops/text.h"

#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void restore_locale(void *before)
{
    freelocale(uselocale(before));
}

/* The application's may have a decimal comma. */
static void use_plain_locale(trp_region *scratch)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        trp_raise(scratch, TRP_ERR_NOMEM, "out of memory");
    trp_region_defer(scratch, restore_locale, uselocale(plain));
}

static int print_number(char *text, size_t size, trp_dtype dtype, const void *data, int64_t index)
{
    if (dtype == TRP_U64)
        return snprintf(text, size, "%" PRIu64, ((const uint64_t *)data)[index]);
    if (!trp_dtype_is_float(dtype))
        return snprintf(text, size, "%" PRId64, trp_get_integer(dtype, data, index));
    const double x = trp_get_real(dtype, data, index);
    return isfinite(x) ? snprintf(text, size, "%.8g", x)
                       : snprintf(text, size, "%s",
                                  isnan(x) ? "NaN"
                                  : x < 0  ? "-INF"
                                           : "INF");
}

static void print_each(trp_host_call *call)
{
    use_plain_locale(call->scratch);
    int64_t *out = call->data[1];
    for (int64_t i = 0; i < call->count; i++) {
        char text[32];
        const int size = print_number(text, sizeof text, call->operands->dtype, call->data[0], i);
        out[i] = trp_intern_copy(call->strings, (trp_string){text, (size_t)size});
        trp_note_work(call, sizeof text);
    }
}

static bool is_blank(const char *from, const char *end)
{
    return from + strspn(from, " \t\r\n") == end;
}

/* False for NaN too. */
static bool can_hold(trp_dtype dtype, double whole)
{
    const bool is_signed = trp_dtype_is_signed(dtype);
    const double limit = ldexp(1, trp_dtype_bits(dtype) - is_signed);
    return whole >= (is_signed ? -limit : 0) && whole < limit;
}

/* A whole number keeps every digit. Others are converted as a float64 is. An integer must fit. */
static bool parse_number(const char *text, const char *end, trp_dtype dtype, void *out,
                         int64_t index)
{
    char *stop;
    const bool is_integer = trp_dtype_is_integer(dtype);
    if (is_integer) {
        errno = 0;
        const int64_t whole =
            dtype == TRP_U64 ? (int64_t)strtoull(text, &stop, 10) : strtoll(text, &stop, 10);
        trp_set_integer(dtype, out, index, whole);
        if (stop != text && is_blank(stop, end))
            return errno == 0 && (dtype == TRP_U64 ? whole == 0 || !strchr(text, '-')
                                                   : trp_get_integer(dtype, out, index) == whole);
    }
    const double real = dtype == TRP_F32 ? strtof(text, &stop) : strtod(text, &stop);
    trp_set_real(dtype, out, index, real);
    return stop != text && is_blank(stop, end) && (!is_integer || can_hold(dtype, trunc(real)));
}

static void parse_each(trp_host_call *call)
{
    use_plain_locale(call->scratch);
    const trp_dtype dtype = call->operands[1].dtype;
    size_t longest = 0;
    for (int64_t i = 0; i < call->count; i++) {
        const size_t size = trp_host_string(call, 0, i).size;
        longest = TRP_MAX(longest, size);
    }
    char *copy = TRP_NEW_ARRAY(call->scratch, char, longest + 1);
    for (int64_t i = 0; i < call->count; i++) {
        const trp_string text = trp_host_string(call, 0, i);
        char *end = mempcpy(copy, text.data, text.size);
        *end = '\0';
        if (!parse_number(copy, end, dtype, call->data[1], i))
            trp_raise(call->scratch, TRP_ERR_RANGE, "element %" PRId64 " is no number of type %s",
                      i, trp_dtype_name(dtype));
    }
}

trp_value trp_cast_text(trp_value x, trp_dtype dtype)
{
    if (x->dtype == dtype)
        return x;
    const trp_dtype numbers = dtype == TRP_STRING ? x->dtype : dtype;
    if (!(TRP_ALL_TYPES >> numbers & 1))
        trp_raise(trp_graph_region(x->graph), TRP_ERR_UNSUPPORTED,
                  "casts between strings and %s are not supported", trp_dtype_name(numbers));
    return trp_map_on_host(dtype == TRP_STRING ? print_each : parse_each, NULL, dtype, x);
}
