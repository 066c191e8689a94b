/* Checking a caller's tensors against what a model declares. */
#include "actors/model/model.h"

#include "tensor/tensor.h"

#include <inttypes.h>
#include <string.h>

typedef struct phrase {
    char text[400];
} phrase;

/* Such as "int64 [batch, 128]". */
static phrase declared_type(const trp_port *port)
{
    phrase type = {""};
    if (port->kind == TRP_PORT_MAP)
        TRP_APPEND(type.text, "a map from %s to ", trp_dtype_name(port->key_dtype));
    else if (port->kind == TRP_PORT_SEQUENCE)
        TRP_APPEND(type.text, "a sequence of ");
    TRP_APPEND(type.text, "%s", port->dtype ? trp_dtype_name(port->dtype) : "a tensor");
    if (port->rank < 0 || port->kind != TRP_PORT_TENSOR)
        return type;
    TRP_APPEND(type.text, " [");
    for (int axis = 0; axis < port->rank; axis++) {
        TRP_APPEND(type.text, "%s", axis ? ", " : "");
        if (port->dims[axis] >= 0)
            TRP_APPEND(type.text, "%" PRId64, port->dims[axis]);
        else
            TRP_APPEND(type.text, "%s", port->dim_names[axis] ? port->dim_names[axis] : "?");
    }
    TRP_APPEND(type.text, "]");
    return type;
}

static phrase input_names(const trp_model *model)
{
    phrase names = {""};
    for (size_t i = 0; i < trp_model_input_count(model); i++)
        TRP_APPEND(names.text, "%s'%s'", i ? ", " : "", model->inputs[i].name);
    return names.text[0] ? names : (phrase){"none"};
}

static const trp_port *find_port(const trp_model *model, const char *name, size_t position)
{
    const trp_port *port = trp_model_input(model, position);
    if (!name || (port && strcmp(port->name, name) == 0))
        return port;
    return trp_find_input(model, name);
}

/* As in ONNX Runtime, an item may have any shape. */
static trp_status check_items(const trp_port *port, const trp_tensor *sequence, trp_error *error)
{
    const trp_tensor *const *items = sequence->data;
    const bool is_map = port->kind == TRP_PORT_MAP;
    if (sequence->count > TRP_MAX_INPUT_ITEMS)
        return trp_fail(error, TRP_ERR_SHAPE, "input '%s' has %zu items, and the limit is %d",
                        port->name, sequence->count, TRP_MAX_INPUT_ITEMS);
    for (size_t i = 0; i < sequence->count; i++) {
        if (!items[i])
            return trp_fail(error, TRP_ERR_ARGUMENT, "item %zu of input '%s' is NULL", i,
                            port->name);
        const trp_dtype wanted = is_map && i == 0 ? port->key_dtype
                                 : port->dtype    ? port->dtype
                                                  : items[0]->dtype;
        if (items[i]->dtype != wanted || wanted == TRP_SEQUENCE)
            return trp_fail(error, TRP_ERR_TYPE,
                            "item %zu of input '%s' is %s, but the model expects %s", i, port->name,
                            trp_dtype_name(items[i]->dtype), declared_type(port).text);
    }
    if (is_map && (sequence->count != 2 || items[0]->rank != 1 || items[1]->rank != 1 ||
                   items[0]->count != items[1]->count))
        return trp_fail(error, TRP_ERR_SHAPE,
                        "input '%s' is a map, and needs two vectors of one length: keys and values",
                        port->name);
    return TRP_OK;
}

trp_status trp_check_input(const trp_port *port, const trp_tensor *tensor, trp_error *error)
{
    const bool is_sequence = tensor->dtype == TRP_SEQUENCE;
    if (port->kind != TRP_PORT_TENSOR && is_sequence && tensor->rank == 1)
        return check_items(port, tensor, error);
    bool has_type = port->kind == TRP_PORT_TENSOR && !is_sequence &&
                    (!port->dtype || port->dtype == tensor->dtype);
    bool has_shape = port->rank < 0 || (size_t)port->rank == tensor->rank;
    for (int axis = 0; has_shape && axis < port->rank; axis++)
        has_shape = port->dims[axis] < 0 || port->dims[axis] == tensor->dims[axis];
    if (has_type && has_shape)
        return TRP_OK;
    return trp_fail(error, has_type ? TRP_ERR_SHAPE : TRP_ERR_TYPE,
                    "input '%s' is %s %s, but the model expects %s", port->name,
                    trp_dtype_name(tensor->dtype), trp_format_dims(tensor->rank, tensor->dims).text,
                    declared_type(port).text);
}

trp_status trp_place_inputs(const trp_model *model, const trp_input *given, size_t count,
                            const trp_tensor **ordered, trp_error *error)
{
    size_t expected = trp_model_input_count(model);
    for (size_t i = 0; i < expected; i++)
        ordered[i] = NULL;
    for (size_t i = 0; i < count; i++) {
        const trp_port *port = find_port(model, given[i].name, i);
        if (!port && given[i].name)
            return trp_fail(error, TRP_ERR_ARGUMENT,
                            "the model has no input '%s'; its inputs are %s", given[i].name,
                            input_names(model).text);
        if (!port)
            return trp_fail(error, TRP_ERR_ARGUMENT,
                            "%zu inputs were given, and the model has %zu: %s", count, expected,
                            input_names(model).text);
        const trp_tensor **place = &ordered[port - model->inputs];
        if (*place)
            return trp_fail(error, TRP_ERR_ARGUMENT, "input '%s' was given twice", port->name);
        *place = given[i].tensor;
        trp_status status = *place ? trp_check_input(port, *place, error) : TRP_OK;
        if (status != TRP_OK)
            return status;
    }
    return TRP_OK;
}

trp_status trp_check_none_missing(const trp_model *model, const trp_tensor *const *ordered,
                                  trp_error *error)
{
    for (size_t i = 0; i < trp_model_input_count(model); i++)
        if (!ordered[i] && !model->inputs[i].has_default)
            return trp_fail(error, TRP_ERR_ARGUMENT, "input '%s' is missing; the model expects %s",
                            model->inputs[i].name, declared_type(&model->inputs[i]).text);
    return TRP_OK;
}
