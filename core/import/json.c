/* The reader of JSON graphs, which docs/json.md describes. */
#include "import/steps.h"

#include "import/assemble.h"
#include "tensor/dtype.h"

#include <math.h>
#include <string.h>

#define FORMAT_VERSION 1
#define DEFAULT_OPSET 21
#define GRAPH_KEYS "name, inputs, constants, nodes, outputs"
#define ANY_TYPE (~0)

typedef struct json_reader {
    trp_source *source;
    trp_region *region;
    const trp_json *json;
    int64_t opset;
    int depth;
} json_reader;

static void read_graph(json_reader *reader, const cJSON *object, trp_op_graph *graph);

static const cJSON *optional(const json_reader *reader, const cJSON *object, const char *key,
                             int types)
{
    return trp_json_member(reader->json, object, key, types, false);
}

static const cJSON *required(const json_reader *reader, const cJSON *object, const char *key,
                             int types)
{
    return trp_json_member(reader->json, object, key, types, true);
}

static const char *keep(const json_reader *reader, const char *text)
{
    return TRP_COPY(reader->region, text, strlen(text) + 1);
}

static const char *read_string(const json_reader *reader, const cJSON *object, const char *key)
{
    return keep(reader, required(reader, object, key, cJSON_String)->valuestring);
}

static int64_t read_size(const json_reader *reader, const cJSON *value)
{
    return trp_json_integer(reader->json, value, "a size", 0, INT64_MAX);
}

static trp_dtype read_dtype(const json_reader *reader, const cJSON *value)
{
    trp_dtype dtype = trp_dtype_from_name(value->valuestring);
    if (dtype == TRP_NO_DTYPE)
        trp_json_reject(reader->json, value,
                        "unknown type \"%s\"; expected float16, bfloat16, float32, float64, "
                        "int8 to int64, uint8 to uint64, or bool",
                        value->valuestring);
    return dtype;
}

/* ---- Inputs and outputs ---- */

static trp_port read_declaration(const json_reader *reader, const cJSON *value)
{
    if (cJSON_IsString(value))
        return (trp_port){keep(reader, value->valuestring), .rank = -1};
    trp_json_check_keys(reader->json, value, "an input or output", "name, type, shape");
    const char *name = read_string(reader, value, "name");
    const cJSON *type = optional(reader, value, "type", cJSON_String);
    const cJSON *shape = optional(reader, value, "shape", cJSON_Array);
    trp_dtype dtype = type ? read_dtype(reader, type) : TRP_NO_DTYPE;
    if (!shape)
        return (trp_port){name, dtype, -1};

    TRP_LIST(int64_t) dims = {0};
    trp_name_list dim_names = {0};
    TRP_EACH_ITEM (dim, shape) {
        bool named = cJSON_IsString(dim);
        bool free = named || cJSON_IsNull(dim) || dim->valuedouble == -1;
        TRP_PUSH(reader->json->region, dims, free ? -1 : read_size(reader, dim));
        TRP_PUSH(reader->json->region, dim_names, named ? keep(reader, dim->valuestring) : NULL);
    }
    return trp_declare_tensor(reader->region, name, dtype, dims.count, dims.items, dim_names.items);
}

/* ---- Constants ---- */

/* The numbers in nested lists, and the lengths that the first list at each depth has. */
typedef struct nested_data {
    TRP_LIST(int64_t) dims;
    TRP_LIST(const cJSON *) elements;
} nested_data;

static void flatten(const json_reader *reader, const cJSON *value, size_t depth, nested_data *data)
{
    bool expects_list = depth < data->dims.count;
    if (expects_list ? !cJSON_IsArray(value) || cJSON_GetArraySize(value) != data->dims.items[depth]
                     : cJSON_IsArray(value))
        trp_json_reject(reader->json, value, "the data's rows must all have the same shape");
    if (expects_list) {
        TRP_EACH_ITEM (item, value)
            flatten(reader, item, depth + 1, data);
    } else {
        TRP_PUSH(reader->json->region, data->elements, value);
    }
}

static nested_data read_nested_data(const json_reader *reader, const cJSON *value)
{
    nested_data data = {0};
    for (const cJSON *list = value; cJSON_IsArray(list); list = list->child)
        TRP_PUSH(reader->json->region, data.dims, cJSON_GetArraySize(list));
    flatten(reader, value, 0, &data);
    return data;
}

static double read_real(const json_reader *reader, const cJSON *value)
{
    const char *word = cJSON_IsString(value) ? value->valuestring : "";
    if (cJSON_IsNumber(value))
        return value->valuedouble;
    if (strcmp(word, "nan") == 0)
        return NAN;
    if (strcmp(word + (*word == '-'), "inf") == 0)
        return *word == '-' ? -INFINITY : INFINITY;
    trp_json_reject(reader->json, value, "expected a number, \"inf\", \"-inf\" or \"nan\"");
}

static void read_element(const json_reader *reader, const cJSON *value, trp_dtype dtype,
                         void *elements, int64_t index)
{
    if (trp_dtype_is_float(dtype)) {
        trp_set_real(dtype, elements, index, read_real(reader, value));
        if (cJSON_IsNumber(value) && !isfinite(trp_get_real(dtype, elements, index)))
            trp_json_reject(reader->json, value, "this number is too large for %s",
                            trp_dtype_name(dtype));
    } else if (dtype == TRP_BOOL && cJSON_IsBool(value)) {
        trp_set_integer(dtype, elements, index, cJSON_IsTrue(value));
    } else {
        bool is_signed = trp_dtype_is_signed(dtype);
        size_t bits = dtype == TRP_BOOL ? 1 : (size_t)trp_dtype_bits(dtype) - is_signed;
        uint64_t most = UINT64_MAX >> (64 - bits);
        int64_t least = is_signed ? -(int64_t)most - 1 : 0;
        trp_set_integer(dtype, elements, index,
                        trp_json_integer(reader->json, value, trp_dtype_name(dtype), least, most));
    }
}

static trp_literal *read_literal(const json_reader *reader, const cJSON *object, const char *name)
{
    trp_json_check_keys(reader->json, object, "a constant", "name, type, shape, data");
    trp_dtype dtype = read_dtype(reader, required(reader, object, "type", cJSON_String));
    nested_data data = read_nested_data(reader, required(reader, object, "data", ANY_TYPE));
    const cJSON *shape = optional(reader, object, "shape", cJSON_Array);
    TRP_LIST(int64_t) dims = {0};
    TRP_EACH_ITEM (dim, shape)
        TRP_PUSH(reader->json->region, dims, read_size(reader, dim));

    trp_literal literal =
        shape ? trp_shape_literal(reader->region, name, dtype, dims.count, dims.items)
              : trp_shape_literal(reader->region, name, dtype, data.dims.count, data.dims.items);
    size_t count = literal.size / trp_dtype_size(dtype);
    if (data.elements.count != count)
        trp_json_reject(reader->json, object, "constant '%s' has %zu values, but %s needs %zu",
                        name, data.elements.count, trp_format_dims(dims.count, dims.items).text,
                        count);
    bool is_nested = data.dims.count > 1;
    if (is_nested &&
        (data.dims.count != (size_t)literal.rank ||
         memcmp(data.dims.items, literal.dims, data.dims.count * sizeof(int64_t)) != 0))
        trp_json_reject(reader->json, object, "constant '%s' has rows that differ from its shape",
                        name);
    void *elements = trp_allocate_elements(reader->region, &literal);
    for (size_t i = 0; i < count; i++)
        read_element(reader, data.elements.items[i], dtype, elements, (int64_t)i);
    return trp_add_literal(reader->source, literal);
}

/* ---- Nodes and graphs ---- */

static trp_attribute read_object_attribute(json_reader *reader, const cJSON *value,
                                           const char *name)
{
    if (optional(reader, value, "data", ANY_TYPE) || optional(reader, value, "type", ANY_TYPE))
        return (trp_attribute){name, TRP_ATTRIBUTE_TENSOR, 1,
                               .tensor = read_literal(reader, value, name)};
    trp_json_check_keys(reader->json, value, "a sub-graph", GRAPH_KEYS);
    trp_op_graph *graph = TRP_NEW(reader->region, trp_op_graph);
    trp_check_nesting(reader->region, ++reader->depth);
    read_graph(reader, value, graph);
    reader->depth--;
    return (trp_attribute){name, TRP_ATTRIBUTE_GRAPH, 1, .graph = graph};
}

static trp_attribute_kind kind_of_item(const json_reader *reader, const cJSON *item)
{
    if (cJSON_IsBool(item) || trp_json_is_integer(reader->json, item))
        return TRP_ATTRIBUTE_INTS;
    if (!cJSON_IsNumber(item) && !cJSON_IsString(item))
        trp_json_reject(reader->json, item, "expected a number or a string");
    return cJSON_IsNumber(item) ? TRP_ATTRIBUTE_FLOATS : TRP_ATTRIBUTE_STRINGS;
}

static trp_attribute read_attribute(json_reader *reader, const cJSON *value)
{
    const char *name = keep(reader, value->string);
    if (cJSON_IsObject(value))
        return read_object_attribute(reader, value, name);
    const cJSON *first = cJSON_IsArray(value) ? value->child : value;
    size_t count = cJSON_IsArray(value) ? (size_t)cJSON_GetArraySize(value) : 1;

    trp_attribute attribute = {name, TRP_ATTRIBUTE_INTS, count};
    const cJSON *item = first;
    for (size_t i = 0; i < count; i++, item = item->next) {
        trp_attribute_kind kind = kind_of_item(reader, item);
        if (cJSON_IsString(item) != cJSON_IsString(first))
            trp_json_reject(reader->json, item, "attribute \"%s\" mixes numbers and strings", name);
        if (kind != TRP_ATTRIBUTE_INTS)
            attribute.kind = kind;
    }
    /* Integers, floats and pointers to strings are all eight bytes. */
    void *items = TRP_NEW_ARRAY(reader->region, int64_t, count);
    item = first;
    for (size_t i = 0; i < count; i++, item = item->next) {
        if (attribute.kind == TRP_ATTRIBUTE_STRINGS)
            ((const char **)items)[i] = keep(reader, item->valuestring);
        else if (attribute.kind == TRP_ATTRIBUTE_FLOATS)
            read_element(reader, item, TRP_F64, items, (int64_t)i);
        else if (cJSON_IsBool(item))
            ((int64_t *)items)[i] = cJSON_IsTrue(item);
        else
            read_element(reader, item, TRP_I64, items, (int64_t)i);
    }
    attribute.ints = items;
    return attribute;
}

static trp_name_list read_names(const json_reader *reader, const cJSON *list)
{
    trp_name_list names = {0};
    TRP_EACH_ITEM (item, list) {
        if (!cJSON_IsString(item) && !cJSON_IsNull(item))
            trp_json_reject(reader->json, item,
                            "\"%s\" must hold names; put values under \"constants\"", list->string);
        TRP_PUSH(reader->region, names, cJSON_IsNull(item) ? "" : keep(reader, item->valuestring));
    }
    return names;
}

static int64_t read_opset(const json_reader *reader, const cJSON *object, int64_t otherwise)
{
    const cJSON *opset = optional(reader, object, "opset", cJSON_Number);
    return opset ? trp_json_integer(reader->json, opset, "\"opset\"", 1, INT32_MAX) : otherwise;
}

static trp_op_node read_node(json_reader *reader, const cJSON *object)
{
    trp_json_check_keys(reader->json, object, "a node",
                        "op, inputs, outputs, attributes, name, domain, opset");
    trp_unfinished_node node = {.domain = "", .type = read_string(reader, object, "op")};
    if (optional(reader, object, "name", cJSON_String))
        node.name = read_string(reader, object, "name");
    if (optional(reader, object, "domain", cJSON_String))
        node.domain = trp_canonical_domain(read_string(reader, object, "domain"));
    node.opset = read_opset(reader, object, *node.domain ? 1 : reader->opset);
    node.inputs = read_names(reader, optional(reader, object, "inputs", cJSON_Array));
    node.outputs = read_names(reader, required(reader, object, "outputs", cJSON_Array));
    TRP_EACH_ITEM (attribute, optional(reader, object, "attributes", cJSON_Object))
        TRP_PUSH(reader->region, node.attributes, read_attribute(reader, attribute));
    return trp_finish_node(&node);
}

static void read_graph(json_reader *reader, const cJSON *object, trp_op_graph *graph)
{
    trp_region *region = reader->region;
    TRP_EACH_ITEM (input, optional(reader, object, "inputs", cJSON_Array))
        TRP_PUSH(region, graph->inputs, read_declaration(reader, input));
    TRP_EACH_ITEM (constant, optional(reader, object, "constants", cJSON_Array)) {
        const char *name = read_string(reader, constant, "name");
        TRP_PUSH(region, graph->initializers, {name, read_literal(reader, constant, name)});
    }
    TRP_EACH_ITEM (node, optional(reader, object, "nodes", cJSON_Array))
        TRP_PUSH(region, graph->nodes, read_node(reader, node));
    TRP_EACH_ITEM (output, required(reader, object, "outputs", cJSON_Array))
        TRP_PUSH(region, graph->outputs, read_declaration(reader, output));
}

void trp_read_json(trp_source *source, const trp_json *json)
{
    json_reader reader = {source, &source->region, json};
    const cJSON *version = optional(&reader, json->root, "troupe", cJSON_Number);
    if (!version)
        trp_json_reject(json, json->root,
                        "this is JSON, but not a graph, which has the key \"troupe\": %d",
                        FORMAT_VERSION);
    if (version->valuedouble != FORMAT_VERSION)
        trp_json_reject(json, version, "this version of the graph format is unknown; expected %d",
                        FORMAT_VERSION);
    trp_json_check_keys(json, json->root, "a graph", "troupe, opset, " GRAPH_KEYS);
    reader.opset = read_opset(&reader, json->root, DEFAULT_OPSET);
    read_graph(&reader, json->root, &source->graph);
}
