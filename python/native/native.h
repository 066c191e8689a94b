/* troupe._native: the C API as plain functions on capsules. The classes are written in Python, and
 * _native.pyi gives each function's signature. */
#pragma once

/* The stable ABI, as of Python 3.11. */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdio.h>
#include <string.h>
#include <troupe/troupe.h>

#define RUNTIME_CAPSULE "trp_runtime"
#define MODEL_CAPSULE "trp_model"
#define STATE_CAPSULE "trp_state"

typedef struct loaded_model {
    trp_model *model;
    trp_runtime *runtime;
    PyObject *runtime_capsule; /* Keeps the runtime alive. */
    PyObject *output_names;    /* A tuple. */
} loaded_model;

/* ---- module.c ---- */

/* Raises the exception for the error's status, and returns NULL. */
PyObject *raise_error(const trp_error *error);
/* Likewise, with a message as from printf. */
__attribute__((format(printf, 2, 3))) PyObject *refuse(trp_status status, const char *format, ...);
/* None after TRP_OK; otherwise as raise_error. */
PyObject *none_or_error(trp_status status, const trp_error *error);
/* Bytes that are not UTF-8 become lone surrogates, as in a file's name. NULL becomes None. */
PyObject *decode_text(const char *text);
/* Calls a function of troupe._support. Takes the tuple, which is NULL after raising. */
PyObject *call_support(const char *function, PyObject *arguments);

/* ---- arrays.c ---- */

bool import_numpy(void);
/* A tensor over the value's elements, which are copied only if they are not dense. `*out_array`
 * owns them, and must outlive the tensor. Returns NULL after raising. */
trp_tensor *wrap_value(trp_runtime *runtime, const char *name, trp_dtype declared, PyObject *value,
                       PyObject **out_array);
/* Likewise, but it must be a dense array that can be written to. */
trp_tensor *wrap_buffer(const loaded_model *model, const char *name, PyObject *value,
                        PyObject **out_array);
/* An object that releases the tensor. It takes the tensor, even if it fails. */
PyObject *tensor_owner(trp_tensor *tensor);
/* An array over the tensor's elements, which keeps their owner alive. Strings are copied. */
PyObject *array_of(const trp_tensor *tensor, PyObject *owner);

/* ---- containers.c ---- */

/* As wrap_value, but also for a sequence or a map. `port` is NULL if the model has no such input.
 */
trp_tensor *wrap_input(const loaded_model *model, const trp_port *port, const char *name,
                       PyObject *value, PyObject **out_owner);
/* An array, a list of them, a dict, or None for no tensor. It takes the tensor, even if it fails.
 */
PyObject *value_of(const trp_port *port, trp_tensor *tensor);

/* ---- interrupt.c ---- */

/* What may stop a blocking run: Ctrl-C, or a flag that another thread sets. */
typedef struct stop_conditions {
    const char *flag; /* Or NULL. */
    bool is_on_main_thread;
    int64_t began_ns;
} stop_conditions;

void set_main_thread(unsigned long thread);
void begin_watch(stop_conditions *watch, const char *flag, trp_run_options *options);
/* Whether Ctrl-C was pressed. */
bool end_watch(const stop_conditions *watch);

/* ---- Each file's functions for Python ---- */

extern PyMethodDef runtime_functions[], model_functions[], run_functions[], state_functions[];
