/* Tensors as the protocol writes them: JSON numbers, or little-endian bytes after the JSON. */
#include "server.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define EXACT_LIMIT 9007199254740991.0 /* cJSON reads numbers as doubles. */

static const char *const datatypes[] = {
    [TRP_BOOL] = "BOOL",  [TRP_U8] = "UINT8",     [TRP_U16] = "UINT16", [TRP_U32] = "UINT32",
    [TRP_U64] = "UINT64", [TRP_I8] = "INT8",      [TRP_I16] = "INT16",  [TRP_I32] = "INT32",
    [TRP_I64] = "INT64",  [TRP_F16] = "FP16",     [TRP_F32] = "FP32",   [TRP_F64] = "FP64",
    [TRP_BF16] = "BF16",  [TRP_STRING] = "BYTES", [TRP_NO_DTYPE] = "",
};

/* Each with its C type, the range that JSON may give it, and its format. */
#define INTEGER_TYPES(X)                              \
    X(TRP_U8, uint8_t, 0, UINT8_MAX, PRIu8)           \
    X(TRP_U16, uint16_t, 0, UINT16_MAX, PRIu16)       \
    X(TRP_U32, uint32_t, 0, UINT32_MAX, PRIu32)       \
    X(TRP_U64, uint64_t, 0, EXACT_LIMIT, PRIu64)      \
    X(TRP_I8, int8_t, INT8_MIN, INT8_MAX, PRId8)      \
    X(TRP_I16, int16_t, INT16_MIN, INT16_MAX, PRId16) \
    X(TRP_I32, int32_t, INT32_MIN, INT32_MAX, PRId32) \
    X(TRP_I64, int64_t, -EXACT_LIMIT, EXACT_LIMIT, PRId64)

static trp_dtype dtype_named(const char *name)
{
    for (size_t dtype = 0; name && dtype < sizeof datatypes / sizeof *datatypes; dtype++)
        if (datatypes[dtype] && strcmp(datatypes[dtype], name) == 0)
            return (trp_dtype)dtype;
    return TRP_NO_DTYPE;
}

bool check_datatype(const char *name, trp_dtype dtype, trp_error *error)
{
    return ((size_t)dtype < sizeof datatypes / sizeof *datatypes && datatypes[dtype]) ||
           fail(error, TRP_ERR_UNSUPPORTED, "'%s' is %s, for which the protocol has no datatype",
                name, dtype == TRP_SEQUENCE ? "a sequence or a map" : trp_dtype_name(dtype));
}

static bool is_whole(const cJSON *item, double least, double most)
{
    double value = cJSON_GetNumberValue(item);
    return value >= least && value <= most && value == floor(value);
}

cJSON *describe_tensor(const char *name, trp_dtype dtype, size_t rank, const int64_t *dims)
{
    cJSON *description = cJSON_CreateObject();
    cJSON_AddStringToObject(description, "name", name);
    cJSON_AddStringToObject(description, "datatype", datatypes[dtype]);
    cJSON *shape = cJSON_AddArrayToObject(description, "shape");
    for (size_t axis = 0; axis < rank; axis++)
        cJSON_AddItemToArray(shape, cJSON_CreateNumber((double)dims[axis]));
    return description;
}

/* Data may be flat or nested. cJSON bounds the depth. */
static size_t count_leaves(const cJSON *item)
{
    if (!cJSON_IsArray(item))
        return 1;
    size_t count = 0;
    for (item = item->child; item; item = item->next)
        count += count_leaves(item);
    return count;
}

static bool store_leaves(const cJSON *item, trp_dtype dtype, char **next)
{
    if (cJSON_IsArray(item)) {
        for (item = item->child; item; item = item->next)
            if (!store_leaves(item, dtype, next))
                return false;
        return true;
    }
    void *element = *next;
    *next += trp_dtype_size(dtype);
    switch (dtype) {
#define STORE(code, type, least, most, format)      \
    case code:                                      \
        if (!is_whole(item, least, most))           \
            return false;                           \
        *(type *)element = (type)item->valuedouble; \
        return true;
        INTEGER_TYPES(STORE)
    case TRP_BOOL:
        *(bool *)element = cJSON_IsTrue(item);
        return cJSON_IsBool(item);
    case TRP_F32:
        *(float *)element = (float)item->valuedouble;
        return cJSON_IsNumber(item);
    case TRP_F64:
        *(double *)element = item->valuedouble;
        return cJSON_IsNumber(item);
    default:
        return false;
    }
}

static void take_bytes(trp_tensor *tensor, struct evbuffer *binary)
{
    uint8_t *bytes = trp_tensor_data(tensor);
    size_t size = trp_tensor_count(tensor) * trp_dtype_size(trp_tensor_dtype(tensor));
    evbuffer_remove(binary, bytes, size);
    if (trp_tensor_dtype(tensor) == TRP_BOOL)
        for (size_t i = 0; i < size; i++)
            bytes[i] = bytes[i] != 0;
}

bool read_tensor(inference *job, const cJSON *description, trp_tensor **out)
{
    trp_runtime *runtime = job->server->runtime;
    struct evbuffer *binary = job->body;
    trp_error *error = &job->error;
    const char *name = cJSON_GetStringValue(member(description, "name"));
    const cJSON *shape = member(description, "shape"), *data = member(description, "data");
    const cJSON *byte_count = parameter(description, "binary_data_size");
    trp_dtype dtype = dtype_named(cJSON_GetStringValue(member(description, "datatype")));
    if (!name)
        return fail(error, TRP_ERR_FORMAT, "an input has no name");
    if (!dtype)
        return fail(error, TRP_ERR_TYPE, "input '%s' needs a numeric, BOOL or BYTES datatype",
                    name);
    if (!cJSON_IsArray(shape) || cJSON_GetArraySize(shape) > TRP_MAX_RANK)
        return fail(error, TRP_ERR_SHAPE, "input '%s' needs a shape of at most %d sizes", name,
                    TRP_MAX_RANK);

    int64_t dims[TRP_MAX_RANK];
    size_t rank = 0;
    double count = 1; /* Cannot wrap, and is exact for anything that a body can hold. */
    for (const cJSON *size = shape->child; size; size = size->next) {
        if (!is_whole(size, 0, EXACT_LIMIT))
            return fail(error, TRP_ERR_SHAPE, "input '%s' has a size that is no count", name);
        dims[rank++] = (int64_t)size->valuedouble;
        count *= size->valuedouble;
    }

    /* The elements must be there before their memory is asked for. */
    const bool is_text = dtype == TRP_STRING;
    double bytes = count * (double)(is_text ? sizeof(uint32_t) : trp_dtype_size(dtype));
    const double present = (double)evbuffer_get_length(binary);
    if (byte_count && !is_whole(byte_count, bytes, is_text ? present : fmin(bytes, present)))
        return fail(error, TRP_ERR_SHAPE, "input '%s' needs %.0f bytes for its shape%s", name,
                    bytes, is_text ? ", and then its text" : "");
    if (!byte_count && (!data || (double)count_leaves(data) != count))
        return fail(error, TRP_ERR_SHAPE, "input '%s' needs %.0f values for its shape", name,
                    count);
    if (trp_tensor_create(runtime, dtype, rank, dims, out, error) != TRP_OK)
        return false;
    if (is_text && byte_count)
        return read_binary_strings(binary, (size_t)byte_count->valuedouble, *out, job->text) ||
               fail(error, TRP_ERR_FORMAT, "the lengths of input '%s' do not fit its bytes", name);
    if (byte_count)
        take_bytes(*out, binary);
    else if (is_text ? !read_json_strings(data, *out, job->text)
                     : !store_leaves(data, dtype, &(char *){trp_tensor_data(*out)}))
        return fail(error, TRP_ERR_TYPE, "input '%s' has a value that JSON cannot give as %s", name,
                    datatypes[dtype]);
    return true;
}

/* cJSON would round large integers and doubles, so numbers are written here. */
static bool print_element(struct evbuffer *text, trp_dtype dtype, const void *data, size_t i)
{
    switch (dtype) {
#define PRINT(code, type, least, most, format) \
    case code:                                 \
        return evbuffer_add_printf(text, "%" format, ((const type *)data)[i]) > 0;
        INTEGER_TYPES(PRINT)
    case TRP_STRING:
        return print_string(text, ((const trp_string *)data)[i]);
    case TRP_BOOL:
        return evbuffer_add_printf(text, "%s", ((const bool *)data)[i] ? "true" : "false") > 0;
    case TRP_F32:
    case TRP_F64: {
        double value = dtype == TRP_F32 ? ((const float *)data)[i] : ((const double *)data)[i];
        int digits = dtype == TRP_F32 ? 9 : 17;
        return isfinite(value) && evbuffer_add_printf(text, "%.*g", digits, value) > 0;
    }
    default:
        return false;
    }
}

static bool print_elements(const trp_tensor *tensor, struct evbuffer *text)
{
    bool printed = evbuffer_add(text, "[", 1) == 0;
    for (size_t i = 0; printed && i < trp_tensor_count(tensor); i++)
        printed = evbuffer_add(text, ",", i > 0) == 0 &&
                  print_element(text, trp_tensor_dtype(tensor), trp_tensor_data(tensor), i);
    return printed && evbuffer_add(text, "]", sizeof "]") == 0;
}

bool write_tensor(const trp_tensor *tensor, cJSON *description, struct evbuffer *binary,
                  trp_error *error)
{
    if (binary) {
        const trp_dtype dtype = trp_tensor_dtype(tensor);
        const size_t before = evbuffer_get_length(binary);
        const size_t size = trp_tensor_count(tensor) * trp_dtype_size(dtype);
        const bool added =
            dtype == TRP_STRING
                ? write_binary_strings(tensor, binary)
                : size == 0 || evbuffer_add(binary, trp_tensor_data(tensor), size) == 0;
        cJSON *parameters = cJSON_AddObjectToObject(description, "parameters");
        return (added && cJSON_AddNumberToObject(parameters, "binary_data_size",
                                                 (double)(evbuffer_get_length(binary) - before))) ||
               fail(error, TRP_ERR_NOMEM, "out of memory");
    }
    struct evbuffer *text = evbuffer_new();
    if (!text)
        return fail(error, TRP_ERR_NOMEM, "out of memory");
    bool written = print_elements(tensor, text) &&
                   cJSON_AddRawToObject(description, "data", (char *)evbuffer_pullup(text, -1));
    evbuffer_free(text);
    return written || fail(error, TRP_ERR_TYPE,
                           "output '%s' holds NaN, infinity, 16-bit floats or bytes that are not "
                           "UTF-8, which JSON cannot: ask for binary data",
                           cJSON_GetStringValue(member(description, "name")));
}
