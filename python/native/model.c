/* Loading models, and what they say of themselves. */
#include "native.h"

/* A tuple of item(source, index), for each index below `count`. */
static PyObject *make_tuple(size_t count, PyObject *(*item)(const void *, size_t),
                            const void *source)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *made = item(source, i);
        if (!made || PyTuple_SetItem(tuple, (Py_ssize_t)i, made) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* For the format "O&". */
static int to_model(PyObject *capsule, void *out)
{
    const loaded_model *loaded = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    *(trp_model **)out = loaded ? loaded->model : NULL;
    return loaded != NULL;
}

/* ---- Loading ---- */

static void free_model(loaded_model *loaded)
{
    trp_model_release(loaded->model);
    Py_XDECREF(loaded->output_names);
    Py_DECREF(loaded->runtime_capsule);
    PyMem_Free(loaded);
}

static void destroy_model(PyObject *capsule)
{
    free_model(PyCapsule_GetPointer(capsule, MODEL_CAPSULE));
}

static PyObject *output_name(const void *model, size_t index)
{
    return decode_text(trp_model_output(model, index)->name);
}

static PyObject *model_capsule(trp_model *model, trp_runtime *runtime, PyObject *runtime_capsule)
{
    loaded_model *loaded = PyMem_Malloc(sizeof *loaded);
    if (!loaded) {
        trp_model_release(model);
        return PyErr_NoMemory();
    }
    *loaded = (loaded_model){model, runtime, Py_NewRef(runtime_capsule),
                             make_tuple(trp_model_output_count(model), output_name, model)};
    PyObject *capsule =
        loaded->output_names ? PyCapsule_New(loaded, MODEL_CAPSULE, destroy_model) : NULL;
    if (!capsule)
        free_model(loaded);
    return capsule;
}

/* The texts belong to the tuple. Free the list with PyMem_Free. */
static const char **list_names(PyObject *tuple, size_t count)
{
    const char **names = (const char **)PyMem_Calloc(count + 1, sizeof *names);
    if (!names)
        PyErr_NoMemory();
    for (size_t i = 0; names && i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, (Py_ssize_t)i), "s", &names[i])) {
            PyMem_Free((void *)names);
            return NULL;
        }
    }
    return names;
}

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *runtime_capsule, *outputs;
    const char *source, *precision;
    Py_ssize_t size;
    int is_path, strict_device, fuse, last_position;
    trp_model_options options = {sizeof options};
    if (!PyArg_ParseTuple(args, "Oy#pzzpppzzO!", &runtime_capsule, &source, &size, &is_path,
                          &precision, &options.device, &strict_device, &fuse, &last_position,
                          &options.data_dir, &options.name, &PyTuple_Type, &outputs))
        return NULL;
    trp_error error;
    if (precision && trp_set_precision(&options, precision, &error) != TRP_OK)
        return raise_error(&error);
    options.strict_device = strict_device;
    options.no_fuse = !fuse;
    options.last_position = last_position;
    options.output_count = (size_t)PyTuple_Size(outputs);
    trp_runtime *runtime = PyCapsule_GetPointer(runtime_capsule, RUNTIME_CAPSULE);
    if (!runtime || !(options.outputs = list_names(outputs, options.output_count)))
        return NULL;

    trp_model *model;
    PyThreadState *thread = PyEval_SaveThread();
    trp_status status =
        is_path ? trp_model_load(runtime, source, &options, &model, &error)
                : trp_model_load_memory(runtime, source, (size_t)size, &options, &model, &error);
    PyEval_RestoreThread(thread);
    PyMem_Free((void *)options.outputs);
    return status == TRP_OK ? model_capsule(model, runtime, runtime_capsule) : raise_error(&error);
}

/* ---- Describing ---- */

static PyObject *describe_dim(const void *source, size_t axis)
{
    const trp_port *port = source;
    return port->dims[axis] >= 0 ? PyLong_FromLongLong(port->dims[axis])
                                 : decode_text(port->dim_names[axis]);
}

static PyObject *describe_label(const void *source, size_t index)
{
    const trp_class_labels *labels = source;
    return labels->numbers ? PyLong_FromLongLong(labels->numbers[index])
                           : decode_text(labels->texts[index]);
}

static PyObject *describe_port(const trp_port *port)
{
    static const char *const kinds[] = {"tensor", "sequence", "map"};
    PyObject *shape =
        port->rank < 0 ? Py_NewRef(Py_None) : make_tuple((size_t)port->rank, describe_dim, port);
    return Py_BuildValue("NzNNNszN", decode_text(port->name), trp_dtype_name(port->dtype), shape,
                         PyBool_FromLong(port->has_default),
                         make_tuple(port->labels.count, describe_label, &port->labels),
                         kinds[port->kind], trp_dtype_name(port->key_dtype),
                         PyBool_FromLong(port->is_optional));
}

static PyObject *describe_input(const void *model, size_t index)
{
    return describe_port(trp_model_input(model, index));
}

static PyObject *describe_output(const void *model, size_t index)
{
    return describe_port(trp_model_output(model, index));
}

static PyObject *ports(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_model *model;
    if (!to_model(capsule, &model))
        return NULL;
    return Py_BuildValue("NN", make_tuple(trp_model_input_count(model), describe_input, model),
                         make_tuple(trp_model_output_count(model), describe_output, model));
}

static PyObject *describe_property(const void *properties, size_t index)
{
    const trp_property *property = (const trp_property *)properties + index;
    return Py_BuildValue("NN", decode_text(property->key), decode_text(property->value));
}

static PyObject *describe_file(const void *files, size_t index)
{
    const trp_data_file *file = (const trp_data_file *)files + index;
    return Py_BuildValue("N(kkkl)", PyUnicode_DecodeFSDefault(file->path), file->device,
                         file->inode, file->size, file->modified_ns);
}

static PyObject *metadata(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_model *model;
    if (!to_model(capsule, &model))
        return NULL;
    const trp_metadata *about = trp_model_metadata(model);
    return Py_BuildValue("(NNNNNNl)NN", decode_text(about->producer),
                         decode_text(about->producer_version), decode_text(about->domain),
                         decode_text(about->description), decode_text(about->graph_name),
                         decode_text(about->graph_description), about->version,
                         make_tuple(about->property_count, describe_property, about->properties),
                         make_tuple(about->data_file_count, describe_file, about->data_files));
}

static PyObject *name(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_model *model;
    return to_model(capsule, &model) ? decode_text(trp_model_name(model)) : NULL;
}

static PyObject *placement(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_model *model;
    if (!to_model(capsule, &model))
        return NULL;
    trp_placement found = {sizeof found};
    trp_model_read_placement(model, &found);
    return Py_BuildValue("Nkk", decode_text(found.device), found.launches, found.fallback_launches);
}

/* ---- Serving ---- */

static PyObject *describe_bucket(const void *counts, size_t index)
{
    return PyLong_FromUnsignedLongLong(((const uint64_t *)counts)[index]);
}

static PyObject *describe_histogram(const trp_histogram *histogram)
{
    return Py_BuildValue("Nd",
                         make_tuple(TRP_HISTOGRAM_BUCKETS, describe_bucket, histogram->counts),
                         (double)histogram->total_ns / 1e9);
}

static PyObject *counters(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_model *model;
    if (!to_model(capsule, &model))
        return NULL;
    trp_model_counters runs = {sizeof runs};
    trp_model_read_counters(model, &runs);
    return Py_BuildValue("kkkNN", runs.succeeded, runs.failed, runs.batched,
                         describe_histogram(&runs.queued), describe_histogram(&runs.running));
}

/* `axes` holds C ints: one for each input, then one for each output. */
static PyObject *enable_batching(PyObject *Py_UNUSED(module), PyObject *args)
{
    trp_model *model;
    const char *axes;
    Py_ssize_t size, most_runs;
    if (!PyArg_ParseTuple(args, "O&y#n", to_model, &model, &axes, &size, &most_runs))
        return NULL;
    size_t inputs = trp_model_input_count(model);
    if (most_runs < 0 || (size_t)size != (inputs + trp_model_output_count(model)) * sizeof(int))
        return refuse(TRP_ERR_ARGUMENT, "the batch's size or axes are wrong");
    const int *input_axes = (const int *)axes;
    trp_error error;
    trp_status status = trp_model_enable_batching(model, input_axes, input_axes + inputs,
                                                  (size_t)most_runs, &error);
    return none_or_error(status, &error);
}

PyMethodDef model_functions[] = {
    {"load", load, METH_VARARGS},
    {"ports", ports, METH_O},
    {"metadata", metadata, METH_O},
    {"name", name, METH_O},
    {"placement", placement, METH_O},
    {"counters", counters, METH_O},
    {"enable_batching", enable_batching, METH_VARARGS},
    {NULL},
};
