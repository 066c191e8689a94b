#include "import/onnx_type.h"

#include "import/assemble.h"
#include "import/onnx_tensor.h"
#include "import/wire.h"

/* Field numbers, from onnx.proto. */
enum {
    VALUE_NAME = 1,
    VALUE_TYPE = 2,
    TYPE_TENSOR = 1,
    TYPE_SEQUENCE = 4,
    TYPE_MAP = 5,
    TYPE_OPAQUE = 7,
    TYPE_SPARSE_TENSOR = 8,
    TYPE_OPTIONAL = 9,
    CONTAINER_ELEMENT = 1,
    MAP_KEY_TYPE = 1,
    MAP_VALUE_TYPE = 2,
    TENSOR_TYPE_ELEMENT = 1,
    TENSOR_TYPE_SHAPE = 2,
    SHAPE_DIM = 1,
    DIM_VALUE = 1,
    DIM_PARAM = 2,
};

static trp_port read_tensor_type(trp_region *region, const char *name, trp_bytes message,
                                 trp_type_refusal *refused)
{
    int64_t number = trp_find_integer(region, message, TENSOR_TYPE_ELEMENT, 0);
    *refused =
        (trp_type_refusal){number ? trp_onnx_dtype_refusal(region, name, number) : NULL, number};
    trp_dtype dtype = refused->message ? TRP_NO_DTYPE : (trp_dtype)number;
    trp_bytes shape = trp_find_message(region, message, TENSOR_TYPE_SHAPE);
    if (!shape.data)
        return (trp_port){name, dtype, -1};

    int64_t dims[TRP_MAX_RANK];
    const char *dim_names[TRP_MAX_RANK];
    size_t rank = 0;
    TRP_EACH_FIELD (field, region, shape) {
        if (field.tag == SHAPE_DIM && rank++ < TRP_MAX_RANK) {
            dims[rank - 1] = trp_find_integer(region, trp_field_bytes(&field), DIM_VALUE, -1);
            dim_names[rank - 1] = trp_find_string(region, trp_field_bytes(&field), DIM_PARAM);
        }
    }
    return trp_declare_tensor(region, name, dtype, rank, dims, dim_names);
}

/* False unless it maps int64 or strings to the elements of tensors. */
static bool read_map_type(trp_region *region, const char *name, trp_bytes message, trp_port *out)
{
    const int64_t key = trp_find_integer(region, message, MAP_KEY_TYPE, 0);
    const trp_bytes values =
        trp_find_message(region, trp_find_message(region, message, MAP_VALUE_TYPE), TYPE_TENSOR);
    const int64_t value = trp_find_integer(region, values, TENSOR_TYPE_ELEMENT, 0);
    if ((key != TRP_I64 && key != TRP_STRING) || trp_onnx_dtype_refusal(region, name, value))
        return false;
    *out =
        trp_declare_tensor(region, name, (trp_dtype)value, 1, &(int64_t){-1}, &(const char *){0});
    out->key_dtype = (trp_dtype)key;
    return true;
}

trp_port trp_read_onnx_type(trp_region *region, const char *name, trp_bytes message,
                            trp_type_refusal *refused)
{
    trp_bytes optional = trp_find_message(region, message, TYPE_OPTIONAL);
    if (optional.data)
        message = trp_find_message(region, optional, CONTAINER_ELEMENT);
    trp_bytes sequence = trp_find_message(region, message, TYPE_SEQUENCE);
    if (sequence.data)
        message = trp_find_message(region, sequence, CONTAINER_ELEMENT);

    trp_port type = {name, .rank = -1};
    TRP_EACH_FIELD (field, region, message) {
        if (field.tag == TYPE_TENSOR || field.tag == TYPE_SPARSE_TENSOR)
            type = read_tensor_type(region, name, trp_field_bytes(&field), refused);
        else if (field.tag == TYPE_OPAQUE ||
                 (field.tag == TYPE_MAP &&
                  (sequence.data || !read_map_type(region, name, trp_field_bytes(&field), &type))))
            *refused = (trp_type_refusal){
                trp_region_printf(region, "'%s' has the unsupported type %s", name,
                                  field.tag == TYPE_MAP ? "map" : "opaque"),
                field.tag == TYPE_MAP ? TRP_ONNX_MAP : TRP_ONNX_OPAQUE};
        else if (field.tag == TYPE_SEQUENCE || field.tag == TYPE_OPTIONAL)
            *refused = (trp_type_refusal){
                trp_region_printf(
                    region, "'%s' has an unsupported type: nested sequences or optionals", name),
                TRP_ONNX_NESTED};
    }
    type.is_optional = optional.data;
    type.kind = type.key_dtype ? TRP_PORT_MAP : sequence.data ? TRP_PORT_SEQUENCE : TRP_PORT_TENSOR;
    return type;
}

trp_port trp_read_onnx_declaration(trp_region *region, trp_bytes message, trp_type_refusal *refused)
{
    return trp_read_onnx_type(region, trp_find_string(region, message, VALUE_NAME),
                              trp_find_message(region, message, VALUE_TYPE), refused);
}
