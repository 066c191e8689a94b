/* Python's lists and dicts as sequences and maps, and the reverse. */
#include "native.h"

/* A new list of the value's items; for a map, of its keys and its values. */
static PyObject *items_of(const trp_port *port, PyObject *value)
{
    if (port->kind == TRP_PORT_MAP && PyDict_Check(value))
        return Py_BuildValue("[NN]", PyDict_Keys(value), PyDict_Values(value));
    if (port->kind == TRP_PORT_SEQUENCE && (PyList_Check(value) || PyTuple_Check(value)))
        return PySequence_List(value);
    return refuse(TRP_ERR_TYPE, "'%s' %s", port->name,
                  port->kind == TRP_PORT_MAP ? "is a map, and needs a dict"
                                             : "is a sequence, and needs a list of arrays");
}

/* Replaces the item by a pair that keeps its tensor and its elements. */
static trp_tensor *wrap_item(trp_runtime *runtime, const trp_port *port, PyObject *items,
                             Py_ssize_t index)
{
    const trp_dtype dtype =
        port->kind == TRP_PORT_MAP && index == 0 ? port->key_dtype : port->dtype;
    PyObject *array;
    trp_tensor *item = wrap_value(runtime, port->name, dtype, PyList_GetItem(items, index), &array);
    PyObject *pair = item ? Py_BuildValue("NN", tensor_owner(item), array) : NULL;
    return pair && PyList_SetItem(items, index, pair) == 0 ? item : NULL;
}

static trp_tensor *wrap_container(trp_runtime *runtime, const trp_port *port, PyObject *value,
                                  PyObject **out_owner)
{
    PyObject *items = items_of(port, value);
    if (!items)
        return NULL;
    const Py_ssize_t count = PyList_Size(items);
    trp_tensor *sequence;
    trp_error error;
    if (trp_tensor_create(runtime, TRP_SEQUENCE, 1, &(int64_t){count}, &sequence, &error) != TRP_OK)
        raise_error(&error);
    for (Py_ssize_t i = 0; sequence && i < count; i++) {
        trp_tensor **tensors = trp_tensor_data(sequence);
        if (!(tensors[i] = wrap_item(runtime, port, items, i))) {
            trp_tensor_release(sequence);
            sequence = NULL;
        }
    }
    if (sequence)
        *out_owner = items;
    else
        Py_DECREF(items);
    return sequence;
}

trp_tensor *wrap_input(const loaded_model *model, const trp_port *port, const char *name,
                       PyObject *value, PyObject **out_owner)
{
    if (port && port->kind != TRP_PORT_TENSOR)
        return wrap_container(model->runtime, port, value, out_owner);
    return wrap_value(model->runtime, name, port ? port->dtype : TRP_NO_DTYPE, value, out_owner);
}

static PyObject *container_of(const trp_port *port, const trp_tensor *sequence, PyObject *owner)
{
    trp_tensor *const *tensors = trp_tensor_data(sequence);
    const size_t count = trp_tensor_count(sequence);
    PyObject *items = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; items && i < count; i++) {
        PyObject *array = array_of(tensors[i], owner);
        if (!array || PyList_SetItem(items, (Py_ssize_t)i, array) < 0)
            Py_CLEAR(items);
    }
    const bool is_map = port && port->kind == TRP_PORT_MAP && count == 2 &&
                        trp_tensor_rank(tensors[0]) == 1 && trp_tensor_rank(tensors[1]) == 1;
    return items && is_map ? call_support("dict_of", Py_BuildValue("(N)", items)) : items;
}

PyObject *value_of(const trp_port *port, trp_tensor *tensor)
{
    if (!tensor)
        Py_RETURN_NONE;
    PyObject *owner = tensor_owner(tensor);
    if (!owner)
        return NULL;
    PyObject *value = trp_tensor_dtype(tensor) == TRP_SEQUENCE ? container_of(port, tensor, owner)
                                                               : array_of(tensor, owner);
    Py_DECREF(owner);
    return value;
}
