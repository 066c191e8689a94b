#include "import/onnx_tensor.h"

#include "graph/literal.h"
#include "import/assemble.h"
#include "import/wire.h"
#include "tensor/dtype.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    ENTRY_KEY = 1,
    ENTRY_VALUE = 2,
    SPARSE_VALUES = 1,
    SPARSE_INDICES = 2,
    SPARSE_DIMS = 3,
};

/* A model may have a file for each tensor, and a process few descriptors. */
#define MOST_OPEN_FILES 8

typedef struct external_data {
    const char *location, *offset, *length;
} external_data;

const char *trp_onnx_dtype_refusal(trp_region *region, const char *name, int64_t number)
{
    static const char *const unsupported[] = {
        [0] = "undefined", [14] = "complex64", [15] = "complex128"};
    if ((uint64_t)number > TRP_F6E3M2)
        return trp_region_printf(region, "tensor '%s' has the unknown element type %lld", name,
                                 (long long)number);
    if ((uint64_t)number < TRP_COUNTOF(unsupported) && unsupported[number])
        return trp_region_printf(region, "tensor '%s' has the unsupported element type %s", name,
                                 unsupported[number]);
    return NULL;
}

static void check_size(trp_region *region, const char *name, const trp_literal *literal,
                       size_t size)
{
    if (size != literal->size)
        trp_raise(region, TRP_ERR_FORMAT, "tensor '%s' holds %zu bytes, but %s %s needs %zu", name,
                  size, trp_dtype_name(literal->dtype),
                  trp_format_dims((size_t)literal->rank, literal->dims).text, literal->size);
}

static void use_part_of_file(trp_region *region, trp_literal *literal, const trp_input_file *file,
                             size_t offset)
{
    literal->home = TRP_LITERAL_IN_FILE;
    literal->file = file;
    literal->offset = offset;
    if (literal->size <= TRP_SMALL_LITERAL_BYTES || literal->dtype == TRP_BOOL)
        trp_own_elements(region, literal);
}

static void use_raw_data(trp_tensor_reader *reader, const char *name, trp_literal *literal,
                         trp_bytes raw)
{
    const trp_onnx_file *model = reader->model;
    check_size(reader->region, name, literal, raw.size);
    if (model && raw.size >= TRP_LEAST_LEFT_IN_FILE) {
        use_part_of_file(reader->region, literal, model->file,
                         (size_t)(raw.data - model->image.data));
    } else if (raw.size <= TRP_SMALL_LITERAL_BYTES || literal->dtype == TRP_BOOL) {
        trp_copy_elements(reader->region, literal, raw.data);
    } else {
        literal->data = raw.data;
        literal->home = TRP_LITERAL_BORROWED;
    }
}

/* ---- Elements as lists of numbers ---- */

typedef struct typed_field {
    uint32_t tag;
    pb_wire_type_t type;
} typed_field;

static typed_field typed_field_for(trp_dtype dtype)
{
    switch (dtype) {
    case TRP_F32:
        return (typed_field){TENSOR_FLOAT_DATA, PB_WT_32BIT};
    case TRP_F64:
        return (typed_field){TENSOR_DOUBLE_DATA, PB_WT_64BIT};
    case TRP_I64:
        return (typed_field){TENSOR_INT64_DATA, PB_WT_VARINT};
    case TRP_U32:
    case TRP_U64:
        return (typed_field){TENSOR_UINT64_DATA, PB_WT_VARINT};
    default: /* Floats of 16 bits or fewer are there as their bits. */
        return (typed_field){TENSOR_INT32_DATA, PB_WT_VARINT};
    }
}

/* Returns the size of the elements, and decodes them if `elements` is not NULL. */
static size_t decode_typed_data(trp_region *region, trp_bytes message, trp_dtype dtype,
                                uint8_t *elements)
{
    typed_field wanted = typed_field_for(dtype);
    size_t width = trp_dtype_size(dtype);
    size_t size = 0;
    TRP_EACH_FIELD (field, region, message) {
        if (field.tag != wanted.tag)
            continue;
        for (trp_bytes rest = trp_field_numbers(&field, wanted.type); rest.size; size += width) {
            uint64_t bits = trp_take_number(region, &rest, wanted.type);
            if (dtype == TRP_BOOL)
                bits = bits != 0;
            if (elements)
                memcpy(elements + size, &bits, width);
        }
    }
    return size;
}

static void use_typed_data(trp_tensor_reader *reader, const char *name, trp_literal *literal,
                           trp_bytes message)
{
    trp_region *region = reader->region;
    typed_field wanted = typed_field_for(literal->dtype);
    size_t runs = 0;
    trp_bytes run = {0};
    TRP_EACH_FIELD (field, region, message) {
        if (field.tag == wanted.tag) {
            run = trp_field_numbers(&field, wanted.type);
            runs++;
        }
    }
    /* One packed run of floats has the same bytes as raw data. */
    if (runs == 1 && wanted.type != PB_WT_VARINT) {
        use_raw_data(reader, name, literal, run);
        return;
    }
    if (reader->model && message.size >= TRP_LEAST_LEFT_IN_FILE)
        trp_complete_image(region, reader->model, message);
    check_size(region, name, literal, decode_typed_data(region, message, literal->dtype, NULL));
    decode_typed_data(region, message, literal->dtype, trp_allocate_elements(region, literal));
}

static void use_strings(trp_tensor_reader *reader, const char *name, trp_literal *literal,
                        trp_bytes message)
{
    trp_region *region = reader->region;
    if (reader->model && message.size >= TRP_LEAST_LEFT_IN_FILE)
        trp_complete_image(region, reader->model, message);
    TRP_LIST(trp_string) items = {0};
    TRP_EACH_FIELD (field, region, message)
        if (field.tag == TENSOR_STRING_DATA)
            TRP_PUSH(region, items, trp_field_text(&field));
    if (items.count != literal->size / sizeof(trp_string))
        trp_raise(region, TRP_ERR_FORMAT, "tensor '%s' holds %zu strings, but its shape is %s",
                  name, items.count, trp_format_dims((size_t)literal->rank, literal->dims).text);
    trp_copy_elements(region, literal, items.items);
}

/* ---- Elements in another file ---- */

static void read_external_entry(trp_region *region, trp_bytes message, external_data *out)
{
    const char *key = trp_find_string(region, message, ENTRY_KEY);
    const char *value = trp_find_string(region, message, ENTRY_VALUE);
    if (strcmp(key, "location") == 0)
        out->location = value;
    else if (strcmp(key, "offset") == 0)
        out->offset = value;
    else if (strcmp(key, "length") == 0)
        out->length = value;
}

static size_t parse_byte_count(trp_region *region, const char *name, const char *text)
{
    char *end;
    errno = 0;
    unsigned long long count = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno)
        trp_raise(region, TRP_ERR_FORMAT,
                  "tensor '%s' gives '%s' as the offset or length of its external data", name,
                  text);
    return count;
}

/* By spelling alone: model caches link each file to a store outside the model's folder. */
static bool leaves_folder(trp_region *region, const char *location)
{
    return *location == '/' || strstr(trp_region_printf(region, "/%s/", location), "/../");
}

static const trp_input_file *open_external_file(trp_tensor_reader *reader, const char *name,
                                                const char *location)
{
    trp_region *files = reader->files;
    trp_input_file *file = trp_map_get(&reader->external_files, location, strlen(location));
    if (file)
        return file;
    if (!*location)
        trp_raise(files, TRP_ERR_FORMAT, "tensor '%s' has external data with no location", name);
    if (leaves_folder(files, location))
        trp_raise(files, TRP_ERR_FORMAT,
                  "tensor '%s' has external data at '%s', outside the model's folder", name,
                  location);
    if (!reader->data_dir)
        trp_raise(files, TRP_ERR_ARGUMENT,
                  "tensor '%s' has external data in '%s', but no data_dir was given", name,
                  location);
    const char *path = trp_region_printf(reader->region, "%s/%s", reader->data_dir, location);
    file = trp_open_input_file(files, path, trp_region_printf(files, "external data '%s': ", path),
                               reader->external_files.count < MOST_OPEN_FILES);
    const struct stat *about = &file->about;
    const trp_data_file found = {
        path, about->st_dev, about->st_ino, file->size,
        (int64_t)(about->st_mtim.tv_sec * (uint64_t)1000000000 + about->st_mtim.tv_nsec)};
    TRP_PUSH(reader->region, reader->data_files, found);
    return *trp_map_slot(files, &reader->external_files, location, strlen(location)) = file;
}

static void use_external_data(trp_tensor_reader *reader, const char *name, trp_literal *literal,
                              const external_data *external)
{
    trp_region *region = reader->region;
    const trp_input_file *file = open_external_file(reader, name, external->location);
    size_t offset = parse_byte_count(region, name, external->offset);
    /* ONNX Runtime takes a length of 0 as none. */
    size_t size = external->length ? parse_byte_count(region, name, external->length) : 0;
    size = size ? size : literal->size;
    if (offset > file->size || size > file->size - offset)
        trp_raise(region, TRP_ERR_FORMAT,
                  "external data '%s' is truncated: it has %zu bytes, but tensor '%s' needs %zu "
                  "at offset %zu",
                  external->location, file->size, name, size, offset);
    check_size(region, name, literal, size);
    use_part_of_file(region, literal, file, offset);
}

/* ---- Whole tensors ---- */

size_t trp_onnx_raw_size(const trp_literal *literal)
{
    const size_t bits = (size_t)trp_dtype_bits(literal->dtype);
    return bits < 8 ? (literal->size * bits + 7) / 8 : literal->size;
}

trp_literal trp_read_onnx_tensor(trp_tensor_reader *reader, trp_bytes message, const char **name)
{
    trp_region *region = reader->region;
    external_data external = {.location = "", .offset = "0"};
    TRP_EACH_FIELD (field, region, message) {
        if (field.tag == TENSOR_SEGMENT)
            trp_raise(region, TRP_ERR_UNSUPPORTED,
                      "this is a sequence, an optional or a segmented tensor");
        else if (field.tag == TENSOR_NAME && field.payload.size)
            *name = trp_field_string(&field);
        else if (field.tag == TENSOR_EXTERNAL_DATA)
            read_external_entry(region, trp_field_bytes(&field), &external);
    }
    const trp_ints dims = trp_find_integers(region, message, TENSOR_DIMS);
    const int64_t data_type = trp_find_integer(region, message, TENSOR_DATA_TYPE, 0);
    const trp_bytes raw = trp_find_message(region, message, TENSOR_RAW_DATA);
    const bool is_external = trp_find_integer(region, message, TENSOR_DATA_LOCATION, 0) != 0;
    const char *refusal = trp_onnx_dtype_refusal(region, *name, data_type);
    if (refusal)
        trp_raise(region, TRP_ERR_UNSUPPORTED, "%s", refusal);
    trp_literal whole =
        trp_shape_literal(region, *name, (trp_dtype)data_type, dims.count, dims.items);
    /* A list of numbers has as many whole elements in each as fit in a byte. */
    const int bits = trp_dtype_bits(whole.dtype);
    const bool is_packed = is_external || raw.size ? bits < 8 : bits <= 4;
    trp_literal stored = whole;
    if (is_packed)
        stored = trp_shape_literal(region, *name, TRP_U8, 1,
                                   &(int64_t){(int64_t)trp_onnx_raw_size(&whole)});
    if (whole.dtype == TRP_STRING)
        use_strings(reader, *name, &stored, message);
    else if (is_external && stored.size)
        use_external_data(reader, *name, &stored, &external);
    else if (raw.size)
        use_raw_data(reader, *name, &stored, raw);
    else
        use_typed_data(reader, *name, &stored, message);
    if (!is_packed)
        return stored;
    if (stored.home == TRP_LITERAL_IN_FILE) {
        use_part_of_file(region, &whole, stored.file, stored.offset);
        return whole;
    }
    /* A large one is mostly a weight that is needed only until it is packed for a device. */
    const bool is_large = whole.size > TRP_SMALL_LITERAL_BYTES;
    trp_unpack_bits(stored.data, 0, (size_t)bits, whole.size,
                    trp_allocate_elements(is_large ? reader->files : region, &whole));
    whole.home = is_large ? TRP_LITERAL_BORROWED : TRP_LITERAL_OWNED;
    return whole;
}

/* Indices are [count] positions, or [count, rank] coordinates. Returns -1 if out of range. */
static int64_t sparse_position(const trp_literal *dense, const trp_literal *indices, int64_t item)
{
    int64_t count = (int64_t)(dense->size / trp_dtype_size(dense->dtype));
    int rank = indices->rank == 1 ? 1 : dense->rank;
    const int64_t *dims = indices->rank == 1 ? &count : dense->dims;
    int64_t position = 0;
    for (int axis = 0; axis < rank; axis++) {
        int64_t index = trp_get_integer(indices->dtype, indices->data, item * rank + axis);
        if (index < 0 || index >= dims[axis])
            return -1;
        position = position * dims[axis] + index;
    }
    return position;
}

static bool indices_fit(const trp_literal *dense, const trp_literal *indices, int64_t count)
{
    return trp_dtype_is_integer(indices->dtype) &&
           (indices->rank == 1 || (indices->rank == 2 && indices->dims[1] == dense->rank)) &&
           indices->dims[0] == count;
}

trp_literal trp_read_onnx_sparse_tensor(trp_tensor_reader *reader, trp_bytes message,
                                        const char **name)
{
    trp_region *region = reader->region;
    const trp_ints dims = trp_find_integers(region, message, SPARSE_DIMS);
    trp_literal values = {0};
    trp_literal indices = {0};
    TRP_EACH_FIELD (field, region, message) {
        if (field.tag == SPARSE_VALUES)
            values = trp_read_onnx_tensor(reader, trp_field_bytes(&field), name);
        else if (field.tag == SPARSE_INDICES)
            indices = trp_read_onnx_tensor(reader, trp_field_bytes(&field), &(const char *){*name});
    }
    if (values.rank != 1)
        trp_raise(region, TRP_ERR_FORMAT, "sparse tensor '%s' has no list of values", *name);
    trp_literal dense = trp_shape_literal(region, *name, values.dtype, dims.count, dims.items);
    if (values.dims[0] && !indices_fit(&dense, &indices, values.dims[0]))
        trp_raise(region, TRP_ERR_FORMAT, "sparse tensor '%s' needs one index for each value",
                  *name);
    reader->sparse_bytes += dense.size;
    if (reader->sparse_bytes > TRP_MAX_SPARSE_BYTES)
        trp_raise(region, TRP_ERR_LIMIT, "sparse tensor '%s' expands past the limit of %zu bytes",
                  *name, TRP_MAX_SPARSE_BYTES);

    trp_own_elements(region, &values);
    trp_own_elements(region, &indices);
    uint8_t *elements = trp_allocate_elements(region, &dense);
    size_t width = trp_dtype_size(dense.dtype);
    for (int64_t i = 0; i < values.dims[0]; i++) {
        int64_t position = sparse_position(&dense, &indices, i);
        if (position < 0)
            trp_raise(region, TRP_ERR_FORMAT, "sparse tensor '%s' has an index outside %s", *name,
                      trp_format_dims(dims.count, dims.items).text);
        memcpy(elements + position * width, (const uint8_t *)values.data + i * width, width);
    }
    return dense;
}
