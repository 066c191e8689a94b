/* Runtimes: their limits, counters and traces. */
#include "native.h"

static void destroy_runtime(PyObject *capsule)
{
    trp_runtime *runtime = PyCapsule_GetPointer(capsule, RUNTIME_CAPSULE);
    PyThreadState *thread = PyEval_SaveThread();
    trp_runtime_destroy(runtime);
    PyEval_RestoreThread(thread);
}

/* For the format "O&". */
static int to_runtime(PyObject *capsule, void *out)
{
    return (*(trp_runtime **)out = PyCapsule_GetPointer(capsule, RUNTIME_CAPSULE)) != NULL;
}

static int to_size(PyObject *number, void *out)
{
    *(size_t *)out = PyLong_AsSize_t(number);
    return !PyErr_Occurred();
}

static int to_pointer(PyObject *number, void *out)
{
    *(void **)out = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static PyObject *create_runtime(PyObject *Py_UNUSED(module), PyObject *args)
{
    trp_runtime_options options = {sizeof options};
    if (!PyArg_ParseTuple(args, "O&O&", to_size, &options.workers, to_pointer, &options.allocator))
        return NULL;
    trp_runtime *runtime;
    trp_error error;
    if (trp_runtime_create(&options, &runtime, &error) != TRP_OK)
        return raise_error(&error);
    PyObject *capsule = PyCapsule_New(runtime, RUNTIME_CAPSULE, destroy_runtime);
    if (!capsule)
        trp_runtime_destroy(runtime);
    return capsule;
}

static PyObject *add_plugin_dir(PyObject *Py_UNUSED(module), PyObject *args)
{
    trp_runtime *runtime;
    const char *dir;
    trp_error error;
    if (!PyArg_ParseTuple(args, "O&y", to_runtime, &runtime, &dir))
        return NULL;
    return none_or_error(trp_runtime_add_plugin_dir(runtime, dir, &error), &error);
}

static PyObject *set_limit(PyObject *args, trp_status (*set)(trp_runtime *, size_t, trp_error *))
{
    trp_runtime *runtime;
    size_t limit;
    trp_error error;
    if (!PyArg_ParseTuple(args, "O&O&", to_runtime, &runtime, to_size, &limit))
        return NULL;
    return none_or_error(set(runtime, limit, &error), &error);
}

static PyObject *set_memory_limit(PyObject *Py_UNUSED(module), PyObject *args)
{
    return set_limit(args, trp_runtime_set_memory_limit);
}

static PyObject *set_run_limit(PyObject *Py_UNUSED(module), PyObject *args)
{
    return set_limit(args, trp_runtime_set_run_limit);
}

static PyObject *workers(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_runtime *runtime;
    return to_runtime(capsule, &runtime) ? PyLong_FromSize_t(trp_runtime_workers(runtime)) : NULL;
}

static PyObject *memory(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_runtime *runtime;
    trp_memory_counters bytes = {sizeof bytes};
    trp_error error;
    if (!to_runtime(capsule, &runtime))
        return NULL;
    if (trp_runtime_read_memory(runtime, &bytes, &error) != TRP_OK)
        return raise_error(&error);
    return Py_BuildValue("kkkk", bytes.live, bytes.cached, bytes.peak, bytes.peak_in_runs);
}

static PyObject *start_trace(PyObject *Py_UNUSED(module), PyObject *args)
{
    trp_runtime *runtime;
    trp_trace_options options = {sizeof options};
    trp_error error;
    if (!PyArg_ParseTuple(args, "O&yO&k", to_runtime, &runtime, &options.path, to_size,
                          &options.keep_bytes, &options.slow_run_ns))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    trp_status status = trp_trace_start(runtime, &options, &error);
    PyEval_RestoreThread(thread);
    return none_or_error(status, &error);
}

static PyObject *stop_trace(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_runtime *runtime;
    trp_error error;
    if (!to_runtime(capsule, &runtime))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    trp_status status = trp_trace_stop(runtime, &error);
    PyEval_RestoreThread(thread);
    return none_or_error(status, &error);
}

static PyObject *begin_span(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_runtime *runtime;
    return to_runtime(capsule, &runtime)
               ? PyLong_FromUnsignedLongLong(trp_trace_begin_span(runtime))
               : NULL;
}

static PyObject *end_span(PyObject *Py_UNUSED(module), PyObject *args)
{
    trp_runtime *runtime;
    unsigned long long span;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&Ks", to_runtime, &runtime, &span, &name))
        return NULL;
    trp_trace_end_span(runtime, span, name);
    Py_RETURN_NONE;
}

static PyObject *trace_counter(PyObject *Py_UNUSED(module), PyObject *args)
{
    trp_runtime *runtime;
    const char *name;
    double value;
    if (!PyArg_ParseTuple(args, "O&sd", to_runtime, &runtime, &name, &value))
        return NULL;
    trp_trace_counter(runtime, name, value);
    Py_RETURN_NONE;
}

PyMethodDef runtime_functions[] = {
    {"create_runtime", create_runtime, METH_VARARGS},
    {"add_plugin_dir", add_plugin_dir, METH_VARARGS},
    {"set_memory_limit", set_memory_limit, METH_VARARGS},
    {"set_run_limit", set_run_limit, METH_VARARGS},
    {"workers", workers, METH_O},
    {"memory", memory, METH_O},
    {"start_trace", start_trace, METH_VARARGS},
    {"stop_trace", stop_trace, METH_O},
    {"begin_span", begin_span, METH_O},
    {"end_span", end_span, METH_VARARGS},
    {"trace_counter", trace_counter, METH_VARARGS},
    {NULL},
};
