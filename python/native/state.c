/* States. */
#include "native.h"

static void destroy_state(PyObject *capsule)
{
    trp_state_release(PyCapsule_GetPointer(capsule, STATE_CAPSULE));
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

/* It keeps the model's capsule, and so the runtime, alive. */
static PyObject *state_capsule(trp_state *state, PyObject *model_capsule)
{
    PyObject *capsule = PyCapsule_New(state, STATE_CAPSULE, destroy_state);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(model_capsule));
    else
        trp_state_release(state);
    return capsule;
}

/* `names` is a tuple of (output, input). */
static PyObject *create_state(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *model_capsule, *names;
    if (!PyArg_ParseTuple(args, "OO!", &model_capsule, &PyTuple_Type, &names))
        return NULL;
    const loaded_model *model = PyCapsule_GetPointer(model_capsule, MODEL_CAPSULE);
    if (!model)
        return NULL;
    size_t count = (size_t)PyTuple_Size(names);
    trp_state_pair *pairs = PyMem_Calloc(count + 1, sizeof *pairs);
    if (!pairs)
        return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(names, (Py_ssize_t)i), "ss", &pairs[i].output,
                              &pairs[i].input)) {
            PyMem_Free(pairs);
            return NULL;
        }
    }
    trp_state *state;
    trp_error error;
    PyThreadState *thread = PyEval_SaveThread();
    trp_status status = trp_state_create(model->model, pairs, count, &state, &error);
    PyEval_RestoreThread(thread);
    PyMem_Free(pairs);
    return status == TRP_OK ? state_capsule(state, model_capsule) : raise_error(&error);
}

static PyObject *clone_state(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_state *state = PyCapsule_GetPointer(capsule, STATE_CAPSULE), *clone;
    if (!state)
        return NULL;
    trp_error error;
    return trp_state_clone(state, &clone, &error) == TRP_OK
               ? state_capsule(clone, PyCapsule_GetContext(capsule))
               : raise_error(&error);
}

static PyObject *truncate_state(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    Py_ssize_t length;
    trp_state *state = PyArg_ParseTuple(args, "On", &capsule, &length)
                           ? PyCapsule_GetPointer(capsule, STATE_CAPSULE)
                           : NULL;
    trp_error error;
    return state ? none_or_error(trp_state_truncate(state, (size_t)length, &error), &error) : NULL;
}

static PyObject *reset_state(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_state *state = PyCapsule_GetPointer(capsule, STATE_CAPSULE);
    trp_error error;
    return state ? none_or_error(trp_state_reset(state, &error), &error) : NULL;
}

static PyObject *state_length(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const trp_state *state = PyCapsule_GetPointer(capsule, STATE_CAPSULE);
    return state ? PyLong_FromSize_t(trp_state_length(state)) : NULL;
}

/* False after raising. */
static bool add_value(PyObject *values, trp_state *state, const char *input)
{
    trp_tensor *tensor;
    trp_error error;
    PyThreadState *thread = PyEval_SaveThread();
    trp_status status = trp_state_read(state, input, &tensor, &error);
    PyEval_RestoreThread(thread);
    if (status != TRP_OK)
        return raise_error(&error) != NULL;
    if (!tensor)
        return true;
    PyObject *array = value_of(NULL, tensor), *name = array ? decode_text(input) : NULL;
    bool is_added = name && PyDict_SetItem(values, name, array) == 0;
    Py_XDECREF(array);
    Py_XDECREF(name);
    return is_added;
}

static PyObject *state_values(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_state *state = PyCapsule_GetPointer(capsule, STATE_CAPSULE);
    PyObject *values = state ? PyDict_New() : NULL;
    for (size_t i = 0; values && trp_state_pair_at(state, i).input; i++)
        if (!add_value(values, state, trp_state_pair_at(state, i).input))
            Py_CLEAR(values);
    return values;
}

PyMethodDef state_functions[] = {
    {"create_state", create_state, METH_VARARGS},
    {"clone_state", clone_state, METH_O},
    {"truncate_state", truncate_state, METH_VARARGS},
    {"reset_state", reset_state, METH_O},
    {"state_length", state_length, METH_O},
    {"state_values", state_values, METH_O},
    {NULL},
};
