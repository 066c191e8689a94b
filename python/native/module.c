/* The module itself, and what its parts share. */
#include "native.h"

PyObject *decode_text(const char *text)
{
    if (!text)
        Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

PyObject *raise_error(const trp_error *error)
{
    PyObject *errors = PyImport_ImportModule("troupe._errors");
    if (!errors)
        return NULL;
    PyObject *message =
        PyUnicode_DecodeUTF8(error->message, (Py_ssize_t)strlen(error->message), "replace");
    PyObject *exception =
        PyObject_CallMethod(errors, "from_status", "sN", trp_status_name(error->status), message);
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_DECREF(errors);
    return NULL;
}

PyObject *none_or_error(trp_status status, const trp_error *error)
{
    return status == TRP_OK ? Py_NewRef(Py_None) : raise_error(error);
}

static bool find_main_thread(void)
{
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (ident)
        set_main_thread(PyLong_AsUnsignedLong(ident));
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    return !PyErr_Occurred();
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "troupe._native", NULL, -1};
    if (!import_numpy() || !find_main_thread())
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, runtime_functions) < 0 ||
                   PyModule_AddFunctions(module, model_functions) < 0 ||
                   PyModule_AddFunctions(module, run_functions) < 0 ||
                   PyModule_AddFunctions(module, state_functions) < 0 ||
                   PyModule_AddStringConstant(module, "version", trp_version()) < 0))
        Py_CLEAR(module);
    return module;
}
