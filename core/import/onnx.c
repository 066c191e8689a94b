/* The ONNX reader. */
#include "import/steps.h"

#include "import/assemble.h"
#include "import/onnx_type.h"
#include "import/wire.h"

#include <string.h>

/* Field numbers, from onnx.proto. */
enum {
    MODEL_IR_VERSION = 1,
    MODEL_PRODUCER_NAME = 2,
    MODEL_PRODUCER_VERSION = 3,
    MODEL_DOMAIN = 4,
    MODEL_VERSION = 5,
    MODEL_DOC_STRING = 6,
    MODEL_GRAPH = 7,
    MODEL_OPSET_IMPORT = 8,
    MODEL_METADATA_PROPS = 14,
    MODEL_FUNCTIONS = 25,
    PROPERTY_KEY = 1,
    PROPERTY_VALUE = 2,
    OPSET_DOMAIN = 1,
    OPSET_VERSION = 2,
    FUNCTION_NAME = 1,
    FUNCTION_INPUT = 4,
    FUNCTION_OUTPUT = 5,
    FUNCTION_NODE = 7,
    FUNCTION_OPSET_IMPORT = 9,
    FUNCTION_DOMAIN = 10,
    FUNCTION_DEFAULT = 11,
    FUNCTION_OVERLOAD = 13,
    GRAPH_NODE = 1,
    GRAPH_NAME = 2,
    GRAPH_INITIALIZER = 5,
    GRAPH_DOC_STRING = 10,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    GRAPH_SPARSE_INITIALIZER = 15,
    NODE_INPUT = 1,
    NODE_OUTPUT = 2,
    NODE_NAME = 3,
    NODE_OP_TYPE = 4,
    NODE_ATTRIBUTE = 5,
    NODE_DOMAIN = 7,
    NODE_OVERLOAD = 8,
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_FLOAT = 2,
    ATTRIBUTE_INT = 3,
    ATTRIBUTE_STRING = 4,
    ATTRIBUTE_TENSOR = 5,
    ATTRIBUTE_GRAPH = 6,
    ATTRIBUTE_FLOATS = 7,
    ATTRIBUTE_INTS = 8,
    ATTRIBUTE_STRINGS = 9,
    ATTRIBUTE_TYPE_PROTO = 14,
    ATTRIBUTE_TYPE = 20,
    ATTRIBUTE_REFERENCE = 21,
    ATTRIBUTE_SPARSE_TENSOR = 22,
};

typedef struct onnx_reader {
    trp_source *source;
    trp_region *region;
    trp_tensor_reader *tensors;
    int64_t ir_version;
    trp_map model_opsets, function_opsets; /* From a domain to its int64_t version. */
    int depth;
    size_t node_count;
    trp_map refused_types; /* Those that have a message among the source's refusals. */
} onnx_reader;

static void read_graph(onnx_reader *reader, trp_bytes message, trp_op_graph *graph);

static void record(onnx_reader *reader, trp_type_refusal refused)
{
    if (!refused.message)
        return;
    void **seen =
        trp_map_slot(reader->region, &reader->refused_types, &refused.type, sizeof refused.type);
    if (!*seen)
        TRP_PUSH(reader->region, reader->source->refusals, refused.message);
    *seen = reader;
}

/* ---- Attributes ---- */

/* One of a type that troupe lacks is refused, and a byte takes its place. */
static trp_literal *read_literal(onnx_reader *reader, const trp_field *field, bool sparse,
                                 const char **name, trp_type_refusal *refused)
{
    trp_region *region = reader->region;
    const trp_bytes message = trp_field_bytes(field);
    if (sparse)
        return trp_add_literal(reader->source,
                               trp_read_onnx_sparse_tensor(reader->tensors, message, name));
    const int64_t number = trp_find_integer(region, message, TENSOR_DATA_TYPE, 0);
    *refused = (trp_type_refusal){trp_onnx_dtype_refusal(region, *name, number), number};
    return trp_add_literal(reader->source,
                           refused->message ? trp_vector_literal(region, TRP_I8, "", 1)
                                            : trp_read_onnx_tensor(reader->tensors, message, name));
}

static const trp_op_graph *read_sub_graph(onnx_reader *reader, trp_bytes message)
{
    trp_op_graph *graph = TRP_NEW(reader->region, trp_op_graph);
    trp_check_nesting(reader->region, ++reader->depth);
    read_graph(reader, message, graph);
    reader->depth--;
    return graph;
}

/* Writers may leave out a value that is zero or empty, so only the declared type tells of it. */
static trp_attribute empty_attribute(trp_region *region, const char *name, int64_t type)
{
    static const double zero_float;
    static const int64_t zero_int;
    static const char *const empty_string = "";
    /* By AttributeProto.AttributeType. */
    static const trp_attribute empties[] = {
        [1] = {.kind = TRP_ATTRIBUTE_FLOATS, .count = 1, .floats = &zero_float},
        [2] = {.kind = TRP_ATTRIBUTE_INTS, .count = 1, .ints = &zero_int},
        [3] = {.kind = TRP_ATTRIBUTE_STRINGS, .count = 1, .strings = &empty_string},
        [6] = {.kind = TRP_ATTRIBUTE_FLOATS, .floats = &zero_float},
        [7] = {.kind = TRP_ATTRIBUTE_INTS, .ints = &zero_int},
        [8] = {.kind = TRP_ATTRIBUTE_STRINGS, .strings = &empty_string},
    };
    if ((uint64_t)type >= TRP_COUNTOF(empties) || !empties[type].kind)
        trp_raise(region, TRP_ERR_UNSUPPORTED,
                  "attribute '%s' has no value, or one of an unsupported kind", name);
    trp_attribute attribute = empties[type];
    attribute.name = name;
    return attribute;
}

static double take_float(trp_region *region, trp_bytes *numbers)
{
    union {
        uint32_t bits;
        float value;
    } number = {(uint32_t)trp_take_number(region, numbers, PB_WT_32BIT)};
    return number.value;
}

/* `owner` names the node, for messages. */
static trp_attribute read_attribute(onnx_reader *reader, trp_bytes message, const char *owner)
{
    trp_region *region = reader->region;
    const char *name = trp_find_string(region, message, ATTRIBUTE_NAME);
    TRP_LIST(int64_t) ints = {0};
    TRP_LIST(double) floats = {0};
    trp_name_list strings = {0};
    TRP_LIST(trp_string) texts = {0}; /* The same, in case C's strings cannot hold them. */
    bool has_zero_byte = false;
    trp_type_refusal refused = {0};
    TRP_EACH_FIELD (field, region, message) {
        switch (field.tag) {
        case ATTRIBUTE_INT:
        case ATTRIBUTE_INTS:
            for (trp_bytes rest = trp_field_numbers(&field, PB_WT_VARINT); rest.size;)
                TRP_PUSH(region, ints, (int64_t)trp_take_number(region, &rest, PB_WT_VARINT));
            break;
        case ATTRIBUTE_FLOAT:
        case ATTRIBUTE_FLOATS:
            for (trp_bytes rest = trp_field_numbers(&field, PB_WT_32BIT); rest.size;)
                TRP_PUSH(region, floats, take_float(region, &rest));
            break;
        case ATTRIBUTE_STRING:
        case ATTRIBUTE_STRINGS:
            TRP_PUSH(region, strings, trp_field_string(&field));
            TRP_PUSH(region, texts, trp_field_text(&field));
            has_zero_byte |= strlen(strings.items[strings.count - 1]) < field.payload.size;
            break;
        case ATTRIBUTE_TENSOR:
        case ATTRIBUTE_SPARSE_TENSOR: {
            trp_literal *tensor =
                read_literal(reader, &field, field.tag != ATTRIBUTE_TENSOR, &owner, &refused);
            record(reader, refused);
            return (trp_attribute){name, TRP_ATTRIBUTE_TENSOR, 1, .tensor = tensor};
        }
        case ATTRIBUTE_GRAPH:
            return (trp_attribute){name, TRP_ATTRIBUTE_GRAPH, 1,
                                   .graph = read_sub_graph(reader, trp_field_bytes(&field))};
        case ATTRIBUTE_TYPE_PROTO: {
            trp_port type = trp_read_onnx_type(region, owner, trp_field_bytes(&field), &refused);
            record(reader, refused);
            return (trp_attribute){name, TRP_ATTRIBUTE_TYPE, 1, .type = TRP_COPY(region, &type, 1)};
        }
        case ATTRIBUTE_REFERENCE: {
            const char *target = trp_field_string(&field);
            if (*target)
                return (trp_attribute){name, TRP_ATTRIBUTE_REFERENCE, 1,
                                       .strings = TRP_COPY(region, &target, 1)};
            break;
        }
        default:
            break;
        }
    }
    if (ints.count)
        return (trp_attribute){name, TRP_ATTRIBUTE_INTS, ints.count, .ints = ints.items};
    if (floats.count)
        return (trp_attribute){name, TRP_ATTRIBUTE_FLOATS, floats.count, .floats = floats.items};
    if (has_zero_byte)
        return (trp_attribute){
            name, TRP_ATTRIBUTE_TENSOR, 1,
            .tensor = trp_add_literal(
                reader->source, trp_vector_literal(region, TRP_STRING, texts.items, texts.count))};
    if (strings.count)
        return (trp_attribute){name, TRP_ATTRIBUTE_STRINGS, strings.count,
                               .strings = strings.items};
    return empty_attribute(region, name, trp_find_integer(region, message, ATTRIBUTE_TYPE, 0));
}

/* ---- Nodes and graphs ---- */

static trp_map read_opsets(trp_region *region, trp_bytes message, uint32_t tag)
{
    trp_map opsets = {0};
    TRP_EACH_FIELD (field, region, message) {
        if (field.tag != tag)
            continue;
        trp_bytes import = trp_field_bytes(&field);
        const char *domain = trp_canonical_domain(trp_find_string(region, import, OPSET_DOMAIN));
        int64_t version = trp_find_integer(region, import, OPSET_VERSION, 0);
        void **known = trp_map_slot(region, &opsets, domain, strlen(domain));
        if (!*known || version > *(int64_t *)*known)
            *known = TRP_COPY(region, &version, 1);
    }
    return opsets;
}

static int64_t opset_of(const onnx_reader *reader, const trp_unfinished_node *node)
{
    size_t length = strlen(node->domain);
    const int64_t *version = trp_map_get(&reader->function_opsets, node->domain, length);
    if (!version)
        version = trp_map_get(&reader->model_opsets, node->domain, length);
    if (version)
        return *version;
    if (reader->ir_version < 3) /* Before there were imports. */
        return 1;
    trp_raise(reader->region, TRP_ERR_FORMAT,
              "node '%s' (%s) is in the domain '%s', for which the model imports no opset%s",
              trp_name_of_node(node), node->type, length ? node->domain : "ai.onnx",
              reader->model_opsets.count ? "" : "; is the file truncated?");
}

/* Functions that differ only in their overload become different operators. */
static const char *with_overload(trp_region *region, const char *type, const char *overload)
{
    return *overload ? trp_region_printf(region, "%s:%s", type, overload) : type;
}

static trp_op_node read_node(onnx_reader *reader, trp_bytes message)
{
    trp_region *region = reader->region;
    trp_check_node_count(region, ++reader->node_count);
    trp_unfinished_node node = {
        .name = trp_find_string(region, message, NODE_NAME),
        .domain = trp_canonical_domain(trp_find_string(region, message, NODE_DOMAIN)),
        .type = with_overload(region, trp_find_string(region, message, NODE_OP_TYPE),
                              trp_find_string(region, message, NODE_OVERLOAD)),
    };
    TRP_EACH_FIELD (field, region, message) {
        if (field.tag == NODE_INPUT)
            TRP_PUSH(region, node.inputs, trp_field_string(&field));
        else if (field.tag == NODE_OUTPUT)
            TRP_PUSH(region, node.outputs, trp_field_string(&field));
        else if (field.tag == NODE_ATTRIBUTE)
            TRP_PUSH(region, node.attributes,
                     read_attribute(reader, trp_field_bytes(&field), trp_name_of_node(&node)));
    }
    node.opset = opset_of(reader, &node);
    return trp_finish_node(&node);
}

/* Before IR version 4 every weight had to be listed as an input too. */
static void drop_initialized_inputs(trp_region *region, trp_op_graph *graph)
{
    trp_map initialized = {0};
    TRP_EACH (initializer, graph->initializers)
        *trp_map_slot(region, &initialized, initializer->name, strlen(initializer->name)) =
            initializer;
    size_t kept = 0;
    TRP_EACH (input, graph->inputs)
        if (!trp_map_get(&initialized, input->name, strlen(input->name)))
            graph->inputs.items[kept++] = *input;
    graph->inputs.count = kept;
}

/* An initializer, input or output of a type that troupe lacks. Its uses decide what that means. */
typedef struct refused_value {
    uint32_t tag; /* The graph's field that holds it. */
    size_t position;
    trp_type_refusal refused;
} refused_value;

typedef TRP_LIST(refused_value) refused_values;

static void record_used_refusals(onnx_reader *reader, trp_op_graph *graph, refused_values refusals)
{
    trp_region *region = reader->region;
    const trp_name_uses uses = trp_find_name_uses(region, graph);
    trp_map unread = {0};
    TRP_EACH (value, refusals) {
        if (value->tag != GRAPH_INITIALIZER)
            continue;
        const char *name = graph->initializers.items[value->position].name;
        if (trp_use_of(&uses, name).reads == 0)
            *trp_map_slot(region, &unread, name, strlen(name)) = value;
    }
    TRP_EACH (value, refusals) {
        if (value->tag == GRAPH_OUTPUT &&
            !(reader->depth == 0 && value->refused.type == TRP_ONNX_MAP &&
              trp_label_maps(region, &uses, &graph->outputs.items[value->position])))
            record(reader, value->refused);
    }
    TRP_EACH (value, refusals) {
        if (value->tag == GRAPH_OUTPUT)
            continue;
        const char *name = value->tag == GRAPH_INPUT
                               ? graph->inputs.items[value->position].name
                               : graph->initializers.items[value->position].name;
        if (!trp_map_get(&unread, name, strlen(name)))
            record(reader, value->refused);
    }
}

static trp_initializer read_initializer(onnx_reader *reader, const trp_field *field,
                                        trp_type_refusal *refused)
{
    const bool sparse = field->tag != GRAPH_INITIALIZER;
    trp_initializer made = {.name = ""};
    if (!sparse)
        made.name = trp_find_string(reader->region, trp_field_bytes(field), TENSOR_NAME);
    made.literal = read_literal(reader, field, sparse, &made.name, refused);
    return made;
}

/* Weights of 4 bits that are only dequantized become int8, so that they take the paths for bytes.
 */
static void widen_nibbles(onnx_reader *reader, const trp_op_graph *graph)
{
    trp_region *region = reader->region;
    trp_name_uses uses = {0};
    TRP_EACH (initializer, graph->initializers) {
        trp_literal *literal = initializer->literal;
        if (literal->dtype != TRP_I4 && literal->dtype != TRP_U4)
            continue;
        if (uses.names.count == 0)
            uses = trp_find_name_uses(region, graph);
        const trp_name_use use = trp_use_of(&uses, initializer->name);
        if (use.reads == 0 || use.code_reads < use.reads)
            continue;
        if (literal->home == TRP_LITERAL_IN_FILE) {
            trp_own_elements(reader->tensors->files, literal);
            literal->home = TRP_LITERAL_BORROWED;
        }
        int8_t *codes = (int8_t *)literal->data; /* Unpacked, so our own. */
        for (size_t i = 0; literal->dtype == TRP_I4 && i < literal->size; i++)
            codes[i] = (int8_t)((codes[i] ^ 8) - 8);
        literal->dtype = TRP_I8;
    }
}

static void read_graph(onnx_reader *reader, trp_bytes message, trp_op_graph *graph)
{
    trp_region *region = reader->region;
    refused_values refusals = {0};
    TRP_EACH_FIELD (field, region, message) {
        trp_type_refusal refused = {0};
        size_t position = 0;
        switch (field.tag) {
        case GRAPH_NODE:
            TRP_PUSH(region, graph->nodes, read_node(reader, trp_field_bytes(&field)));
            break;
        case GRAPH_INITIALIZER:
        case GRAPH_SPARSE_INITIALIZER:
            position = graph->initializers.count;
            TRP_PUSH(region, graph->initializers, read_initializer(reader, &field, &refused));
            break;
        case GRAPH_INPUT:
            position = graph->inputs.count;
            TRP_PUSH(region, graph->inputs,
                     trp_read_onnx_declaration(region, trp_field_bytes(&field), &refused));
            break;
        case GRAPH_OUTPUT:
            position = graph->outputs.count;
            TRP_PUSH(region, graph->outputs,
                     trp_read_onnx_declaration(region, trp_field_bytes(&field), &refused));
            break;
        default:
            break;
        }
        if (refused.message)
            TRP_PUSH(region, refusals, {field.tag, position, refused});
    }
    if (refusals.count)
        record_used_refusals(reader, graph, refusals);
    widen_nibbles(reader, graph);
    if (reader->ir_version < 4)
        drop_initialized_inputs(region, graph);
}

static trp_op_function read_function(onnx_reader *reader, trp_bytes message)
{
    trp_region *region = reader->region;
    trp_op_function function = {
        .domain = trp_canonical_domain(trp_find_string(region, message, FUNCTION_DOMAIN)),
        .type = with_overload(region, trp_find_string(region, message, FUNCTION_NAME),
                              trp_find_string(region, message, FUNCTION_OVERLOAD)),
    };
    reader->function_opsets = read_opsets(region, message, FUNCTION_OPSET_IMPORT);
    TRP_EACH_FIELD (field, region, message) {
        switch (field.tag) {
        case FUNCTION_INPUT:
            TRP_PUSH(region, function.body.inputs, {trp_field_string(&field), .rank = -1});
            break;
        case FUNCTION_OUTPUT:
            TRP_PUSH(region, function.body.outputs, {trp_field_string(&field), .rank = -1});
            break;
        case FUNCTION_NODE:
            TRP_PUSH(region, function.body.nodes, read_node(reader, trp_field_bytes(&field)));
            break;
        case FUNCTION_DEFAULT:
            TRP_PUSH(region, function.defaults,
                     read_attribute(reader, trp_field_bytes(&field), function.type));
            break;
        default:
            break;
        }
    }
    return function;
}

static const trp_metadata *read_metadata(trp_region *region, trp_bytes model, trp_bytes graph,
                                         const trp_tensor_reader *tensors)
{
    TRP_LIST(trp_property) properties = {0};
    TRP_EACH_FIELD (field, region, model)
        if (field.tag == MODEL_METADATA_PROPS)
            TRP_PUSH(region, properties,
                     {trp_find_string(region, trp_field_bytes(&field), PROPERTY_KEY),
                      trp_find_string(region, trp_field_bytes(&field), PROPERTY_VALUE)});
    trp_metadata metadata = {
        .producer = trp_find_string(region, model, MODEL_PRODUCER_NAME),
        .producer_version = trp_find_string(region, model, MODEL_PRODUCER_VERSION),
        .domain = trp_find_string(region, model, MODEL_DOMAIN),
        .description = trp_find_string(region, model, MODEL_DOC_STRING),
        .graph_name = trp_find_string(region, graph, GRAPH_NAME),
        .graph_description = trp_find_string(region, graph, GRAPH_DOC_STRING),
        .version = trp_find_integer(region, model, MODEL_VERSION, 0),
        .properties = properties.items,
        .property_count = properties.count,
        .data_files = tensors->data_files.items,
        .data_file_count = tensors->data_files.count,
    };
    return TRP_COPY(region, &metadata, 1);
}

void trp_read_onnx(trp_source *source, trp_tensor_reader *tensors, trp_bytes model)
{
    trp_region *region = &source->region;
    trp_bytes graph = trp_find_message(region, model, MODEL_GRAPH);
    if (!graph.data)
        trp_raise(region, TRP_ERR_FORMAT,
                  "the file holds no graph: it is truncated, or is a tensor and not a model");
    onnx_reader reader = {
        .source = source,
        .region = region,
        .tensors = tensors,
        .ir_version = trp_find_integer(region, model, MODEL_IR_VERSION, INT64_MAX),
        .model_opsets = read_opsets(region, model, MODEL_OPSET_IMPORT),
    };
    read_graph(&reader, graph, &source->graph);
    TRP_EACH_FIELD (field, region, model)
        if (field.tag == MODEL_FUNCTIONS)
            TRP_PUSH(region, source->functions, read_function(&reader, trp_field_bytes(&field)));
    source->metadata = read_metadata(region, model, graph, tensors);
}
