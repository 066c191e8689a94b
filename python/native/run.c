/* Blocking runs, and started runs that end in a queue. */
#include "native.h"

#include <time.h>

#define CALL_CAPSULE "troupe.call"
#define QUEUE_CAPSULE "trp_queue"

/* One run's arguments, and the Python objects whose memory they point to. */
typedef struct call {
    PyObject *model_capsule;
    const loaded_model *model;
    trp_run_options options;
    size_t input_count, output_count, held_count;
    trp_input *inputs;
    trp_tensor **outputs, **buffers;
    PyObject **held;
    trp_pending *pending; /* From its start until its result is taken. */
    void *space[];        /* For the four lists. */
} call;

static void free_call(call *self)
{
    for (size_t i = 0; i < self->input_count; i++)
        trp_tensor_release((trp_tensor *)self->inputs[i].tensor);
    for (size_t i = 0; i < self->output_count; i++) {
        trp_tensor_release(self->outputs[i]);
        trp_tensor_release(self->buffers[i]);
    }
    for (size_t i = 0; i < self->held_count; i++)
        Py_XDECREF(self->held[i]);
    Py_DECREF(self->model_capsule);
    PyMem_Free(self);
}

static const char *name_of(PyObject *key)
{
    if (!PyUnicode_Check(key)) {
        PyErr_Format(PyExc_TypeError, "a name must be a str, not %R", key);
        return NULL;
    }
    Py_ssize_t size;
    const char *name = PyUnicode_AsUTF8AndSize(key, &size);
    if (!name || strlen(name) == (size_t)size)
        return name;
    refuse(TRP_ERR_ARGUMENT, "a name holds a null character");
    return NULL;
}

/* Inputs mostly come in the model's order, so the search starts at `likely`. */
static const trp_port *find_input(const trp_model *model, const char *name, size_t likely)
{
    const size_t count = trp_model_input_count(model);
    for (size_t i = 0; i < count; i++) {
        const trp_port *port = trp_model_input(model, (likely + i) % count);
        if (strcmp(port->name, name) == 0)
            return port;
    }
    return NULL;
}

/* Converting a value may run code that changes the dict, so `most` bounds the loop. */
static bool add_inputs(call *self, PyObject *inputs, size_t most)
{
    PyObject *key, *value;
    Py_ssize_t at = 0;
    for (size_t i = 0; i < most && PyDict_Next(inputs, &at, &key, &value); i++) {
        self->held[self->held_count++] = Py_NewRef(key);
        const char *name = name_of(key);
        if (!name)
            return false;
        const trp_port *port = find_input(self->model->model, name, i);
        if (value == Py_None && port && port->is_optional)
            continue;
        Py_INCREF(value);
        trp_tensor *tensor =
            wrap_input(self->model, port, name, value, &self->held[self->held_count++]);
        Py_DECREF(value);
        if (!tensor)
            return false;
        self->inputs[self->input_count++] = (trp_input){name, tensor};
    }
    return true;
}

/* `buffers` is a tuple, with an array or None for each output. */
static bool add_buffers(call *self, PyObject *buffers)
{
    self->options.buffers = self->buffers;
    for (size_t i = 0; i < self->output_count; i++) {
        PyObject *buffer = PyTuple_GetItem(buffers, (Py_ssize_t)i);
        if (buffer == Py_None)
            continue;
        const char *name = trp_model_output(self->model->model, i)->name;
        if (!buffer || !(self->buffers[i] = wrap_buffer(self->model, name, buffer,
                                                        &self->held[self->held_count++])))
            return false;
    }
    return true;
}

static bool set_timeout(call *self, PyObject *timeout)
{
    double nanoseconds = PyFloat_AsDouble(timeout) * 1e9;
    if (PyErr_Occurred())
        return false;
    if (!(nanoseconds >= 0)) {
        refuse(TRP_ERR_ARGUMENT, "the timeout must be 0 or more");
        return false;
    }
    /* To the library, 0 is no limit. */
    self->options.timeout_ns = nanoseconds < 0x1p63 ? (uint64_t)nanoseconds + 1 : 0;
    return true;
}

static bool set_state(call *self, PyObject *capsule)
{
    self->held[self->held_count++] = Py_NewRef(capsule);
    return (self->options.state = PyCapsule_GetPointer(capsule, STATE_CAPSULE));
}

/* The first five arguments are the model, the inputs, the timeout, whether it is urgent, and the
 * state. */
static call *new_call(PyObject *const *args)
{
    const loaded_model *model = PyCapsule_GetPointer(args[0], MODEL_CAPSULE);
    int urgent = model ? PyObject_IsTrue(args[3]) : -1;
    if (urgent < 0)
        return NULL;
    if (!PyDict_Check(args[1]) && !PyObject_HasAttrString(args[1], "keys")) {
        refuse(TRP_ERR_ARGUMENT, "the inputs must be a dict of names and arrays");
        return NULL;
    }
    PyObject *inputs = PyDict_Check(args[1])
                           ? Py_NewRef(args[1])
                           : PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, args[1], NULL);
    if (!inputs)
        return NULL;
    size_t input_count = (size_t)PyDict_Size(inputs);
    size_t output_count = trp_model_output_count(model->model);
    size_t held_count = 2 * input_count + output_count + 1;
    call *self = PyMem_Calloc(1, sizeof *self + input_count * sizeof(trp_input) +
                                     (2 * output_count + held_count) * sizeof(void *));
    if (!self) {
        Py_DECREF(inputs);
        PyErr_NoMemory();
        return NULL;
    }
    self->model_capsule = Py_NewRef(args[0]);
    self->model = model;
    self->options = (trp_run_options){sizeof self->options, .urgent = urgent};
    self->output_count = output_count;
    self->inputs = (trp_input *)self->space;
    self->outputs = (trp_tensor **)(self->inputs + input_count);
    self->buffers = self->outputs + output_count;
    self->held = (PyObject **)(self->buffers + output_count);
    bool is_ready = add_inputs(self, inputs, input_count) &&
                    (args[2] == Py_None || set_timeout(self, args[2])) &&
                    (args[4] == Py_None || set_state(self, args[4]));
    Py_DECREF(inputs);
    if (is_ready)
        return self;
    free_call(self);
    return NULL;
}

static PyObject *take_outputs(call *self, PyObject *buffers)
{
    PyObject *results = PyDict_New();
    for (size_t i = 0; results && i < self->output_count; i++) {
        const trp_port *port = trp_model_output(self->model->model, i);
        /* The state has kept it. */
        if (!self->buffers[i] && !self->outputs[i] && !port->is_optional)
            continue;
        PyObject *array = self->buffers[i] ? Py_NewRef(PyTuple_GetItem(buffers, (Py_ssize_t)i))
                                           : value_of(port, self->outputs[i]);
        self->outputs[i] = NULL;
        PyObject *name = PyTuple_GetItem(self->model->output_names, (Py_ssize_t)i);
        if (!array || PyDict_SetItem(results, name, array) < 0)
            Py_CLEAR(results);
        Py_XDECREF(array);
    }
    return results;
}

static bool has_arguments(Py_ssize_t count, Py_ssize_t expected)
{
    if (count != expected)
        PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", expected, count);
    return count == expected;
}

/* ---- Blocking runs ---- */

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* If Python's handler of Ctrl-C raises nothing, the run begins again, in the time that is left. */
static PyObject *run_and_wait(call *self, PyObject *buffers, const char *stop_flag)
{
    trp_error error;
    uint64_t deadline = self->options.timeout_ns ? now_ns() + self->options.timeout_ns : 0;
    for (;;) {
        stop_conditions watch;
        begin_watch(&watch, stop_flag, &self->options);
        PyThreadState *thread = PyEval_SaveThread();
        trp_status status =
            trp_model_run_with(self->model->model, &self->options, self->inputs, self->input_count,
                               self->outputs, self->output_count, &error);
        PyEval_RestoreThread(thread);
        bool was_interrupted = end_watch(&watch);
        if (status == TRP_OK)
            return take_outputs(self, buffers);
        if (status != TRP_ERR_CANCELLED || !was_interrupted)
            return raise_error(&error);
        if (PyErr_CheckSignals() < 0)
            return NULL;
        uint64_t now = now_ns();
        if (deadline)
            self->options.timeout_ns = now < deadline ? deadline - now : 1;
    }
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (!has_arguments(count, 7))
        return NULL;
    PyObject *buffers = args[5], *stop = args[6];
    if (stop != Py_None && (!PyByteArray_Check(stop) || PyByteArray_Size(stop) != 1))
        return PyErr_Format(PyExc_TypeError, "the stop flag must be a bytearray of one byte");
    call *self = new_call(args);
    if (!self)
        return NULL;
    /* A view keeps other threads from resizing the flag. */
    Py_buffer flag = {0};
    PyObject *results = NULL;
    if ((stop == Py_None || PyObject_GetBuffer(stop, &flag, PyBUF_SIMPLE) == 0) &&
        (buffers == Py_None || add_buffers(self, buffers)))
        results = run_and_wait(self, buffers, flag.buf);
    PyBuffer_Release(&flag);
    free_call(self);
    return results;
}

/* ---- Queues ---- */

static void destroy_queue(PyObject *capsule)
{
    trp_queue_destroy(PyCapsule_GetPointer(capsule, QUEUE_CAPSULE));
}

static PyObject *create_queue(PyObject *Py_UNUSED(module), PyObject *runtime_capsule)
{
    trp_runtime *runtime = PyCapsule_GetPointer(runtime_capsule, RUNTIME_CAPSULE);
    if (!runtime)
        return NULL;
    trp_queue *queue;
    trp_error error;
    if (trp_queue_create(runtime, &queue, &error) != TRP_OK)
        return raise_error(&error);
    PyObject *capsule = PyCapsule_New(queue, QUEUE_CAPSULE, destroy_queue);
    if (capsule)
        return Py_BuildValue("Ni", capsule, trp_queue_fd(queue));
    trp_queue_destroy(queue);
    return NULL;
}

static PyObject *pop(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    trp_queue *queue = PyCapsule_GetPointer(capsule, QUEUE_CAPSULE);
    trp_pending *ended = queue ? trp_queue_pop(queue) : NULL;
    if (!ended)
        return queue ? Py_NewRef(Py_None) : NULL;
    uint64_t tag = trp_pending_tag(ended);
    trp_pending_release(ended);
    return PyLong_FromUnsignedLongLong(tag);
}

/* ---- Started runs ---- */

static void destroy_call(PyObject *capsule)
{
    call *self = PyCapsule_GetPointer(capsule, CALL_CAPSULE);
    if (!self->pending) {
        free_call(self);
        return;
    }
    /* Its event loop went first. The run may still read its inputs, so they are never freed. */
    trp_pending_cancel(self->pending);
    trp_pending_release(self->pending);
}

static PyObject *start(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (!has_arguments(count, 7))
        return NULL;
    trp_completion completion = {sizeof completion,
                                 .queue = PyCapsule_GetPointer(args[5], QUEUE_CAPSULE)};
    uint64_t tag = completion.queue ? PyLong_AsUnsignedLongLong(args[6]) : 0;
    call *self = PyErr_Occurred() ? NULL : new_call(args);
    if (!self)
        return NULL;
    PyObject *capsule = PyCapsule_New(self, CALL_CAPSULE, destroy_call);
    if (!capsule) {
        free_call(self);
        return NULL;
    }
    self->options.tag = tag;
    trp_error error;
    if (trp_model_start(self->model->model, &self->options, self->inputs, self->input_count,
                        &completion, &self->pending, &error) == TRP_OK)
        return capsule;
    self->pending = NULL;
    Py_DECREF(capsule);
    return raise_error(&error);
}

static PyObject *cancel(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const call *self = PyCapsule_GetPointer(capsule, CALL_CAPSULE);
    if (!self)
        return NULL;
    if (self->pending)
        trp_pending_cancel(self->pending);
    Py_RETURN_NONE;
}

/* Once, after its tag has come out of the queue. */
static PyObject *result(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    call *self = PyCapsule_GetPointer(capsule, CALL_CAPSULE);
    if (!self)
        return NULL;
    trp_error error;
    trp_status status =
        trp_pending_result(self->pending, self->outputs, self->output_count, &error);
    trp_pending_release(self->pending);
    self->pending = NULL;
    return status == TRP_OK ? take_outputs(self, NULL) : raise_error(&error);
}

PyMethodDef run_functions[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL},
    {"create_queue", create_queue, METH_O},
    {"pop", pop, METH_O},
    {"start", (PyCFunction)(void (*)(void))start, METH_FASTCALL},
    {"cancel", cancel, METH_O},
    {"result", result, METH_O},
    {NULL},
};
