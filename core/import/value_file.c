#include "import/value_file.h"

#include "base/map.h"
#include "import/assemble.h"
#include "import/wire.h"
#include "tensor/dtype.h"

#include <inttypes.h>
#include <math.h>
#include <pb_encode.h>
#include <string.h>

/* Field numbers, from onnx-data.proto. */
enum {
    VALUE_NAME = 1,
    VALUE_ELEMENT_TYPE = 2, /* A map's is the type of its keys. */
    MAP_KEYS = 3,
    MAP_STRING_KEYS = 4,
    MAP_VALUES = 5,
};

/* What a sequence or an optional says that it holds, and the field in which it does. */
static const struct {
    int element_type;
    uint32_t tag;
} contents[] = {[TRP_PORT_TENSOR] = {1, 3}, [TRP_PORT_SEQUENCE] = {3, 5}, [TRP_PORT_MAP] = {4, 6}};

/* ---- Reading ---- */

static void read_name(trp_region *region, trp_bytes message, const char **name)
{
    const char *own = trp_find_string(region, message, VALUE_NAME);
    *name = *own ? own : *name;
}

static trp_literal read_tensor(trp_tensor_reader *reader, trp_bytes message, const char **name)
{
    trp_literal tensor = trp_read_onnx_tensor(reader, message, name);
    trp_own_elements(reader->region, &tensor);
    return tensor;
}

static trp_literal read_sequence(trp_tensor_reader *reader, trp_bytes message, const char **name)
{
    trp_region *region = reader->region;
    TRP_LIST(const trp_literal *) items = {0};
    read_name(region, message, name);
    TRP_EACH_FIELD (field, region, message) {
        if (field.tag > contents[TRP_PORT_TENSOR].tag)
            trp_raise(region, TRP_ERR_UNSUPPORTED, "'%s' is no sequence of tensors", *name);
        if (field.tag != contents[TRP_PORT_TENSOR].tag)
            continue;
        const trp_literal item =
            read_tensor(reader, trp_field_bytes(&field), &(const char *){*name});
        TRP_PUSH(region, items, TRP_COPY(region, &item, 1));
    }
    return trp_vector_literal(region, TRP_SEQUENCE, (const void *)items.items, items.count);
}

static trp_literal read_keys(trp_region *region, trp_bytes message)
{
    const trp_ints numbers = trp_find_integers(region, message, MAP_KEYS);
    TRP_LIST(trp_string) texts = {0};
    TRP_EACH_FIELD (field, region, message)
        if (field.tag == MAP_STRING_KEYS)
            TRP_PUSH(region, texts, trp_field_text(&field));
    return trp_find_integer(region, message, VALUE_ELEMENT_TYPE, 0) == TRP_STRING
               ? trp_vector_literal(region, TRP_STRING, texts.items, texts.count)
               : trp_vector_literal(region, TRP_I64, numbers.items, numbers.count);
}

/* `dtype` is that of the values, if there are none to say so. */
static trp_literal read_map(trp_tensor_reader *reader, trp_bytes message, trp_dtype dtype,
                            const char **name)
{
    trp_region *region = reader->region;
    read_name(region, message, name);
    const trp_literal keys = read_keys(region, message);
    const trp_literal each = read_sequence(reader, trp_find_message(region, message, MAP_VALUES),
                                           &(const char *){*name});
    const size_t count = (size_t)each.dims[0];
    dtype = count ? trp_literal_item(&each, 0)->dtype : dtype ? dtype : TRP_F32;
    const size_t width = trp_dtype_size(dtype);
    char *values = trp_region_alloc(region, count, width);
    bool fits = keys.dims[0] == each.dims[0];
    for (size_t i = 0; fits && i < count; i++) {
        const trp_literal *value = trp_literal_item(&each, i);
        if ((fits = value->dtype == dtype && value->size == width))
            memcpy(values + i * width, value->data, width);
    }
    if (!fits)
        trp_raise(region, TRP_ERR_FORMAT, "map '%s' needs one element of one type for each key",
                  *name);
    const trp_literal listed = trp_vector_literal(region, dtype, values, count);
    const trp_literal *both[] = {TRP_COPY(region, &keys, 1), TRP_COPY(region, &listed, 1)};
    return trp_vector_literal(region, TRP_SEQUENCE, (const void *)both, 2);
}

static trp_string key_text(trp_region *region, const trp_literal *keys, size_t index)
{
    if (keys->dtype == TRP_STRING)
        return ((const trp_string *)keys->data)[index];
    const char *text = trp_region_printf(region, "%" PRId64, ((const int64_t *)keys->data)[index]);
    return (trp_string){text, strlen(text)};
}

/* A ZipMap's output, a map for each row, as the tensor that the model gives in its place. */
static trp_literal read_labelled_rows(trp_tensor_reader *reader, trp_bytes message,
                                      trp_class_labels labels, const char **name)
{
    trp_region *region = reader->region;
    read_name(region, message, name);
    trp_map columns = {0};
    for (size_t i = 0; i < labels.count; i++)
        *trp_map_slot(region, &columns, labels.texts[i], strlen(labels.texts[i])) =
            TRP_COPY(region, &i, 1);
    TRP_LIST(float) scores = {0};
    TRP_EACH_FIELD (field, region, message) {
        if (field.tag != contents[TRP_PORT_MAP].tag)
            continue;
        const trp_literal map =
            read_map(reader, trp_field_bytes(&field), TRP_F32, &(const char *){*name});
        const trp_literal *keys = trp_literal_item(&map, 0), *values = trp_literal_item(&map, 1);
        if ((size_t)keys->dims[0] != labels.count || !trp_dtype_is_float(values->dtype))
            trp_raise(region, TRP_ERR_FORMAT, "a map in '%s' needs a float for each class", *name);
        for (size_t i = 0; i < labels.count; i++)
            TRP_PUSH(region, scores, NAN);
        for (size_t i = 0; i < labels.count; i++) {
            const trp_string key = key_text(region, keys, i);
            const size_t *column = trp_map_get(&columns, key.data, key.size);
            if (!column)
                trp_raise(region, TRP_ERR_FORMAT, "a key in '%s' is none of the classes", *name);
            scores.items[scores.count - labels.count + *column] =
                (float)trp_get_real(values->dtype, values->data, (int64_t)i);
        }
    }
    const int64_t dims[] = {(int64_t)(scores.count / labels.count), (int64_t)labels.count};
    trp_literal rows = trp_shape_literal(region, *name, TRP_F32, 2, dims);
    trp_copy_elements(region, &rows, scores.items);
    return rows;
}

/* A bare value has some field that an OptionalProto of its kind has not. */
static bool is_optional(trp_region *region, trp_bytes message, trp_port_kind kind)
{
    bool is = true;
    TRP_EACH_FIELD (field, region, message)
        is &= field.tag == VALUE_ELEMENT_TYPE ||
              (field.type == PB_WT_STRING &&
               (field.tag == VALUE_NAME || field.tag == contents[kind].tag));
    return is;
}

trp_literal trp_read_onnx_value(trp_tensor_reader *reader, trp_bytes message, const trp_port *port,
                                const char **name)
{
    const trp_port_kind kind = port ? port->kind : TRP_PORT_TENSOR;
    if (port && port->labels.count &&
        trp_find_integer(reader->region, message, VALUE_ELEMENT_TYPE, 0) ==
            contents[TRP_PORT_MAP].element_type)
        return read_labelled_rows(reader, message, port->labels, name);
    if (port && port->is_optional && is_optional(reader->region, message, kind)) {
        read_name(reader->region, message, name);
        message = trp_find_message(reader->region, message, contents[kind].tag);
        if (!message.data)
            return (trp_literal){TRP_NO_DTYPE};
    }
    return kind == TRP_PORT_MAP        ? read_map(reader, message, port->dtype, name)
           : kind == TRP_PORT_SEQUENCE ? read_sequence(reader, message, name)
                                       : read_tensor(reader, message, name);
}

/* ---- Writing ---- */

typedef struct encoder {
    trp_region *region;
    trp_bytes bytes;
    size_t capacity;
} encoder;

static void put_raw(encoder *out, trp_bytes more)
{
    uint8_t *data = (uint8_t *)out->bytes.data;
    while (out->capacity - out->bytes.size < more.size)
        data = trp_region_grow(out->region, data, &out->capacity, 1);
    if (more.size)
        memcpy(data + out->bytes.size, more.data, more.size);
    out->bytes = (trp_bytes){data, out->bytes.size + more.size};
}

static void put_field(encoder *out, uint32_t tag, pb_wire_type_t type, uint64_t number)
{
    uint8_t field[16];
    pb_ostream_t stream = pb_ostream_from_buffer(field, sizeof field);
    pb_encode_tag(&stream, type, tag);
    pb_encode_varint(&stream, number);
    put_raw(out, (trp_bytes){field, stream.bytes_written});
}

static void put_bytes(encoder *out, uint32_t tag, const void *data, size_t size)
{
    put_field(out, tag, PB_WT_STRING, size);
    put_raw(out, (trp_bytes){data, size});
}

static void put_message(encoder *out, uint32_t tag, trp_bytes message)
{
    put_bytes(out, tag, message.data, message.size);
}

static void put_strings(encoder *out, uint32_t tag, const trp_literal *strings)
{
    const trp_string *items = strings->data;
    for (size_t i = 0; i < strings->size / sizeof *items; i++)
        put_bytes(out, tag, items[i].data, items[i].size);
}

static trp_bytes raw_data(trp_region *region, const trp_literal *tensor)
{
    const uint8_t *elements = tensor->data;
    const size_t bits = (size_t)trp_dtype_bits(tensor->dtype), size = trp_onnx_raw_size(tensor);
    if (bits >= 8)
        return (trp_bytes){elements, size};
    uint8_t *bytes = TRP_NEW_ARRAY(region, uint8_t, size + 1);
    for (size_t i = 0, at = 0; i < tensor->size; i++, at += bits) {
        const unsigned pair = (elements[i] & ((1U << bits) - 1)) << at % 8;
        bytes[at / 8] |= (uint8_t)pair;
        bytes[at / 8 + 1] |= (uint8_t)(pair >> 8);
    }
    return (trp_bytes){bytes, size};
}

/* With `apart`, the raw data that would end the message is left there, and not copied. */
static trp_bytes encode_tensor(trp_region *region, const char *name, const trp_literal *tensor,
                               trp_bytes *apart)
{
    encoder out = {region};
    for (int axis = 0; axis < tensor->rank; axis++)
        put_field(&out, TENSOR_DIMS, PB_WT_VARINT, (uint64_t)tensor->dims[axis]);
    put_field(&out, TENSOR_DATA_TYPE, PB_WT_VARINT, tensor->dtype);
    if (tensor->dtype == TRP_STRING)
        put_strings(&out, TENSOR_STRING_DATA, tensor);
    put_bytes(&out, TENSOR_NAME, name, strlen(name));
    if (tensor->dtype == TRP_STRING)
        return out.bytes;
    const trp_bytes raw = raw_data(region, tensor);
    put_field(&out, TENSOR_RAW_DATA, PB_WT_STRING, raw.size);
    if (apart)
        *apart = raw;
    else
        put_raw(&out, raw);
    return out.bytes;
}

static encoder begin_container(trp_region *region, const char *name, int element_type)
{
    encoder out = {region};
    put_bytes(&out, VALUE_NAME, name, strlen(name));
    put_field(&out, VALUE_ELEMENT_TYPE, PB_WT_VARINT, (uint64_t)element_type);
    return out;
}

static trp_bytes encode_sequence(trp_region *region, const char *name, const trp_literal *sequence)
{
    encoder out = begin_container(region, name, contents[TRP_PORT_TENSOR].element_type);
    for (size_t i = 0; i < (size_t)sequence->dims[0]; i++)
        put_message(&out, contents[TRP_PORT_TENSOR].tag,
                    encode_tensor(region, "", trp_literal_item(sequence, i), NULL));
    return out.bytes;
}

static trp_bytes encode_map(trp_region *region, const char *name, const trp_literal *keys,
                            const trp_literal *values)
{
    encoder out = begin_container(region, name, (int)keys->dtype);
    encoder each = begin_container(region, "", contents[TRP_PORT_TENSOR].element_type);
    if (keys->dtype == TRP_STRING)
        put_strings(&out, MAP_STRING_KEYS, keys);
    for (int64_t i = 0; keys->dtype != TRP_STRING && i < keys->dims[0]; i++)
        put_field(&out, MAP_KEYS, PB_WT_VARINT,
                  (uint64_t)trp_get_integer(keys->dtype, keys->data, i));
    const size_t width = trp_dtype_size(values->dtype);
    for (size_t at = 0; at < values->size; at += width) {
        const trp_literal value = {values->dtype, 0, NULL, (const char *)values->data + at, width};
        put_message(&each, contents[TRP_PORT_TENSOR].tag, encode_tensor(region, "", &value, NULL));
    }
    put_message(&out, MAP_VALUES, each.bytes);
    return out.bytes;
}

static bool is_map(const trp_literal *value, const trp_port *port)
{
    return port && port->kind == TRP_PORT_MAP && value->dims[0] == 2 &&
           trp_literal_item(value, 0)->rank == 1;
}

trp_bytes trp_encode_onnx_value(trp_region *region, const char *name, const trp_literal *value,
                                const trp_port *port, trp_bytes *rest)
{
    if (value->dtype == TRP_NO_DTYPE)
        return begin_container(region, name, 0).bytes;
    const bool is_wrapped = port && port->is_optional;
    const trp_port_kind kind = value->dtype != TRP_SEQUENCE ? TRP_PORT_TENSOR
                               : is_map(value, port)        ? TRP_PORT_MAP
                                                            : TRP_PORT_SEQUENCE;
    const trp_bytes bare =
        kind == TRP_PORT_MAP
            ? encode_map(region, name, trp_literal_item(value, 0), trp_literal_item(value, 1))
        : kind == TRP_PORT_SEQUENCE ? encode_sequence(region, name, value)
                                    : encode_tensor(region, name, value, is_wrapped ? NULL : rest);
    if (!is_wrapped)
        return bare;
    encoder out = begin_container(region, name, contents[kind].element_type);
    put_message(&out, contents[kind].tag, bare);
    return out.bytes;
}
