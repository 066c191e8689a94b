/* NumPy's arrays as tensors, and tensors as arrays. No other file knows NumPy. */
#include "native.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#define TENSOR_CAPSULE "trp_tensor"

_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "dims are passed as they are");

static const struct {
    trp_dtype dtype;
    int numpy_type;
} types[] = {
    {TRP_F32, NPY_FLOAT32},  {TRP_I64, NPY_INT64},     {TRP_I32, NPY_INT32},  {TRP_BOOL, NPY_BOOL},
    {TRP_F16, NPY_FLOAT16},  {TRP_F64, NPY_FLOAT64},   {TRP_U8, NPY_UINT8},   {TRP_I8, NPY_INT8},
    {TRP_U16, NPY_UINT16},   {TRP_I16, NPY_INT16},     {TRP_U32, NPY_UINT32}, {TRP_U64, NPY_UINT64},
    {TRP_I64, NPY_LONGLONG}, {TRP_U64, NPY_ULONGLONG},
};
#define TYPE_COUNT (sizeof types / sizeof *types)

bool import_numpy(void)
{
    return _import_array() >= 0;
}

static PyArray_Descr *descr_of(trp_dtype dtype)
{
    for (size_t i = 0; i < TYPE_COUNT; i++)
        if (types[i].dtype == dtype)
            return PyArray_DescrFromType(types[i].numpy_type);
    if (dtype >= TRP_BF16)
        return (PyArray_Descr *)call_support("ml_dtype",
                                             Py_BuildValue("(s)", trp_dtype_name(dtype)));
    PyErr_Format(PyExc_TypeError, "NumPy has no type for %s", trp_dtype_name(dtype));
    return NULL;
}

/* ---- Strings ---- */

static bool holds_strings(PyObject *value)
{
    if (!PyArray_Check(value))
        return false;
    const char kind = PyArray_DESCR((PyArrayObject *)value)->kind;
    return kind == 'O' || kind == 'U' || kind == 'S' || kind == 'T';
}

/* False after raising. */
static bool read_string(const char *name, size_t index, PyObject *object, trp_string *out)
{
    Py_ssize_t size = 0;
    if (object && PyUnicode_Check(object))
        out->data = PyUnicode_AsUTF8AndSize(object, &size);
    else if (object && PyBytes_Check(object))
        PyBytes_AsStringAndSize(object, (char **)&out->data, &size);
    out->size = (size_t)size;
    if (out->data)
        return true;
    PyErr_Clear();
    refuse(TRP_ERR_TYPE,
           "'%s' holds %s as element %zu, where it needs bytes or a str of valid Unicode", name,
           !object || object == Py_None ? "None"
           : PyFloat_Check(object)      ? "a float or NaN"
                                        : "something else",
           index);
    return false;
}

/* The array of objects is a copy, so that no other thread can free a string during the run. */
static trp_tensor *wrap_strings(trp_runtime *runtime, const char *name, PyObject *value,
                                PyObject **out_array)
{
    PyArrayObject *array = (PyArrayObject *)PyArray_FromAny(
        value, PyArray_DescrFromType(NPY_OBJECT), 0, 0,
        NPY_ARRAY_IN_ARRAY | NPY_ARRAY_ENSURECOPY | NPY_ARRAY_FORCECAST, NULL);
    trp_tensor *tensor = NULL;
    trp_error error;
    if (array && trp_tensor_create(runtime, TRP_STRING, (size_t)PyArray_NDIM(array),
                                   PyArray_DIMS(array), &tensor, &error) != TRP_OK)
        raise_error(&error);
    bool is_read = tensor;
    for (size_t i = 0, count = tensor ? trp_tensor_count(tensor) : 0; is_read && i < count; i++)
        is_read = read_string(name, i, ((PyObject **)PyArray_DATA(array))[i],
                              (trp_string *)trp_tensor_data(tensor) + i);
    if (is_read) {
        *out_array = (PyObject *)array;
        return tensor;
    }
    trp_tensor_release(tensor);
    Py_XDECREF((PyObject *)array);
    return NULL;
}

/* A string that is not UTF-8 stays bytes. */
static PyObject *array_of_strings(const trp_tensor *tensor)
{
    const trp_string *strings = trp_tensor_data(tensor);
    PyObject *array =
        PyArray_SimpleNew((int)trp_tensor_rank(tensor), trp_tensor_dims(tensor), NPY_OBJECT);
    for (size_t i = 0; array && i < trp_tensor_count(tensor); i++) {
        const Py_ssize_t size = (Py_ssize_t)strings[i].size;
        PyObject *object = PyUnicode_DecodeUTF8(strings[i].data, size, NULL);
        if (!object && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) {
            PyErr_Clear();
            object = PyBytes_FromStringAndSize(strings[i].data, size);
        }
        ((PyObject **)PyArray_DATA((PyArrayObject *)array))[i] = object;
        if (!object)
            Py_CLEAR(array);
    }
    return array;
}

/* ---- Numbers ---- */

/* TRP_NO_DTYPE after raising. */
static trp_dtype dtype_of(PyArrayObject *array, const char *name)
{
    for (size_t i = 0; i < TYPE_COUNT; i++)
        if (types[i].numpy_type == PyArray_TYPE(array))
            return types[i].dtype;
    PyObject *text = PyObject_Str((PyObject *)PyArray_DESCR(array));
    const char *type = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    trp_dtype dtype = TRP_NO_DTYPE;
    for (trp_dtype each = TRP_BF16; type && trp_dtype_name(each); each++)
        if (strcmp(type, trp_dtype_name(each)) == 0)
            dtype = each;
    if (type && !dtype)
        refuse(TRP_ERR_TYPE, "'%s' has type %.40s, which troupe does not take", name, type);
    Py_XDECREF(text);
    return dtype;
}

/* Takes the reference to the array, which may be NULL after raising. */
static trp_tensor *wrap(trp_runtime *runtime, const char *name, PyObject *object,
                        PyObject **out_array)
{
    PyArrayObject *array = (PyArrayObject *)object;
    trp_dtype dtype = array ? dtype_of(array, name) : TRP_NO_DTYPE;
    trp_tensor *tensor = NULL;
    trp_error error;
    if (dtype != TRP_NO_DTYPE &&
        trp_tensor_wrap(runtime, dtype, (size_t)PyArray_NDIM(array), PyArray_DIMS(array),
                        PyArray_DATA(array), &tensor, &error) != TRP_OK)
        raise_error(&error);
    if (tensor)
        *out_array = object;
    else
        Py_XDECREF(object);
    return tensor;
}

/* Booleans, integers and floats, in that order. Each converts to those from its own on. */
static int kind_order(int numpy_type)
{
    return numpy_type == NPY_BOOL                                             ? 0
           : PyTypeNum_ISINTEGER(numpy_type)                                  ? 1
           : PyTypeNum_ISFLOAT(numpy_type) || PyTypeNum_ISUSERDEF(numpy_type) ? 2
                                                                              : 3;
}

static bool is_narrow_integer(trp_dtype dtype)
{
    return dtype == TRP_I4 || dtype == TRP_U4 || dtype == TRP_I2 || dtype == TRP_U2;
}

/* False after raising. */
static bool check_kind(const char *name, PyObject *value, trp_dtype dtype, int numpy_type)
{
    PyArrayObject *inferred = (PyArrayObject *)PyArray_FromAny(value, NULL, 0, 0, 0, NULL);
    if (!inferred)
        return false;
    if (is_narrow_integer(dtype))
        numpy_type = NPY_INT8;
    bool fits =
        PyArray_SIZE(inferred) == 0 || kind_order(PyArray_TYPE(inferred)) <= kind_order(numpy_type);
    Py_DECREF(inferred);
    if (!fits)
        refuse(TRP_ERR_TYPE, "'%s' is %s, but was given values of another kind", name,
               trp_dtype_name(dtype));
    return fits;
}

/* Python's own numbers and lists have no element type, so they take the model's. */
static PyObject *dense_array(const char *name, trp_dtype declared, PyObject *value)
{
    if (PyArray_Check(value) && PyArray_ISCARRAY_RO((PyArrayObject *)value))
        return Py_NewRef(value);
    bool is_untyped = PyList_Check(value) || PyTuple_Check(value) || PyLong_Check(value) ||
                      PyFloat_CheckExact(value);
    trp_dtype dtype = is_untyped ? declared : TRP_NO_DTYPE;
    PyArray_Descr *descr = dtype != TRP_NO_DTYPE ? descr_of(dtype) : NULL;
    if (dtype != TRP_NO_DTYPE && !descr)
        return NULL;
    if (descr && !check_kind(name, value, dtype, descr->type_num)) {
        Py_DECREF(descr);
        return NULL;
    }
    PyObject *array =
        PyArray_CheckFromAny(value, descr, 0, 0, NPY_ARRAY_IN_ARRAY | NPY_ARRAY_NOTSWAPPED, NULL);
    if (array && dtype >= TRP_F8E4M3FN && dtype <= TRP_F6E3M2)
        return call_support("check_range", Py_BuildValue("NON", decode_text(name), value, array));
    return array;
}

trp_tensor *wrap_value(trp_runtime *runtime, const char *name, trp_dtype declared, PyObject *value,
                       PyObject **out_array)
{
    if (holds_strings(value) ? declared == TRP_STRING || declared == TRP_NO_DTYPE
                             : declared == TRP_STRING && !PyArray_Check(value))
        return wrap_strings(runtime, name, value, out_array);
    PyObject *array = dense_array(name, declared, value);
    /* NumPy's own complaints do not say which input is meant. */
    if (!array &&
        (PyErr_Occurred() == PyExc_ValueError || PyErr_Occurred() == PyExc_OverflowError)) {
        PyErr_Clear();
        refuse(TRP_ERR_ARGUMENT, "'%s' is ragged, or has a value that its type cannot hold", name);
    }
    return wrap(runtime, name, array, out_array);
}

trp_tensor *wrap_buffer(const loaded_model *model, const char *name, PyObject *value,
                        PyObject **out_array)
{
    if (PyArray_Check(value) && PyArray_ISCARRAY((PyArrayObject *)value))
        return wrap(model->runtime, name, Py_NewRef(value), out_array);
    refuse(TRP_ERR_ARGUMENT, "'%s' can be written only to a writable, C-contiguous array", name);
    return NULL;
}

static void release_tensor(PyObject *capsule)
{
    trp_tensor_release(PyCapsule_GetPointer(capsule, TENSOR_CAPSULE));
}

PyObject *tensor_owner(trp_tensor *tensor)
{
    PyObject *owner = PyCapsule_New(tensor, TENSOR_CAPSULE, release_tensor);
    if (!owner)
        trp_tensor_release(tensor);
    return owner;
}

PyObject *array_of(const trp_tensor *tensor, PyObject *owner)
{
    if (trp_tensor_dtype(tensor) == TRP_STRING)
        return array_of_strings(tensor);
    PyArray_Descr *descr = descr_of(trp_tensor_dtype(tensor));
    PyObject *array = descr
                          ? PyArray_NewFromDescr(&PyArray_Type, descr, (int)trp_tensor_rank(tensor),
                                                 trp_tensor_dims(tensor), NULL,
                                                 trp_tensor_data(tensor), NPY_ARRAY_CARRAY, NULL)
                          : NULL;
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0)
        Py_CLEAR(array);
    return array;
}
