/* The module itself, and what its parts share. */
#include "native.h"

PyObject *decode_text(const char *text)
{
    if (!text)
        Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

PyObject *call_support(const char *function, PyObject *arguments)
{
    PyObject *module = arguments ? PyImport_ImportModule("troupe._support") : NULL;
    PyObject *result = module ? PyObject_CallMethod(module, function, "O", arguments) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(arguments);
    return result;
}

PyObject *raise_error(const trp_error *error)
{
    return call_support("fail",
                        Py_BuildValue("sy", trp_status_name(error->status), error->message));
}

PyObject *refuse(trp_status status, const char *format, ...)
{
    trp_error error = {status};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    return raise_error(&error);
}

PyObject *none_or_error(trp_status status, const trp_error *error)
{
    return status == TRP_OK ? Py_NewRef(Py_None) : raise_error(error);
}

static bool find_main_thread(void)
{
    PyObject *ident = call_support("main_thread", PyTuple_New(0));
    if (ident)
        set_main_thread(PyLong_AsUnsignedLong(ident));
    Py_XDECREF(ident);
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
