/* A libFuzzer target that loads a model and runs it on small inputs. */
#include "base/heap.h"
#include "tensor/dtype.h"

#include <assert.h>
#include <troupe/model.h>
#include <troupe/runtime.h>

#define LARGEST_ALLOCATION ((size_t)2 << 20)
#define MOST_PORTS 16
#define TIMEOUT_NS 20000000

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A model may rightly be huge; refusing it keeps each trial short. */
static void *allocate_modestly(void *context, size_t size, size_t alignment)
{
    (void)context;
    return size > LARGEST_ALLOCATION ? NULL
                                     : trp_alloc_aligned(&trp_system_allocator, size, alignment);
}

static trp_runtime *shared_runtime(void)
{
    static trp_runtime *runtime;
    if (!runtime) {
        trp_allocator heap = {allocate_modestly, trp_system_allocator.release};
        trp_runtime_options options = {sizeof options, .workers = 1, .allocator = &heap};
        trp_status status = trp_runtime_create(&options, &runtime, NULL);
        assert(status == TRP_OK);
    }
    return runtime;
}

/* NULL if the port is too large or has no type. */
static trp_tensor *make_input(const trp_port *port, int64_t free_size)
{
    static const trp_string words[] = {{"A b,\303\211 a b", 11}, {"12", 2}, {"a", 1}, {0}};
    size_t rank = (size_t)TRP_MAX(port->rank, 0);
    int64_t dims[TRP_MAX_RANK];
    for (size_t axis = 0; axis < rank; axis++)
        dims[axis] = port->dims[axis] < 0 ? free_size : port->dims[axis];
    trp_tensor *tensor;
    if (trp_tensor_create(shared_runtime(), port->dtype, rank, dims, &tensor, NULL) != TRP_OK)
        return NULL;
    for (size_t i = 0; i < TRP_MIN(trp_tensor_count(tensor), 64); i++)
        if (port->dtype == TRP_STRING)
            ((trp_string *)trp_tensor_data(tensor))[i] = words[i % TRP_COUNTOF(words)];
        else
            trp_set_integer(port->dtype, trp_tensor_data(tensor), (int64_t)i,
                            free_size - (int)i % 3);
    return tensor;
}

/* A map, or a sequence of two. */
static trp_tensor *make_pair(trp_port port, int64_t free_size, trp_tensor *items[2])
{
    items[1] = make_input(&port, free_size);
    port.dtype = port.key_dtype ? port.key_dtype : port.dtype;
    items[0] = make_input(&port, free_size);
    trp_tensor *pair;
    trp_status status = trp_tensor_wrap(shared_runtime(), TRP_SEQUENCE, 1, &(int64_t){2},
                                        (void *)items, &pair, NULL);
    return status == TRP_OK ? pair : NULL;
}

static void run(trp_model *model, int64_t free_size)
{
    trp_input inputs[MOST_PORTS];
    trp_tensor *outputs[MOST_PORTS];
    size_t input_count = TRP_MIN(trp_model_input_count(model), MOST_PORTS);
    size_t output_count = TRP_MIN(trp_model_output_count(model), MOST_PORTS);
    trp_tensor *items[MOST_PORTS][2] = {0};
    for (size_t i = 0; i < input_count; i++) {
        const trp_port *port = trp_model_input(model, i);
        inputs[i] = (trp_input){NULL, port->kind == TRP_PORT_TENSOR
                                          ? make_input(port, free_size)
                                          : make_pair(*port, free_size, items[i])};
    }
    trp_run_options options = {sizeof options, TIMEOUT_NS};
    trp_error error = {0};
    trp_status status =
        trp_model_run_with(model, &options, inputs, input_count, outputs, output_count, &error);
    assert(status == TRP_OK || *error.message);
    for (size_t i = 0; i < output_count; i++)
        trp_tensor_release(outputs[i]);
    for (size_t i = 0; i < input_count; i++) {
        trp_tensor_release((trp_tensor *)inputs[i].tensor);
        trp_tensor_release(items[i][0]);
        trp_tensor_release(items[i][1]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    trp_model *model;
    trp_error error;
    trp_status status = trp_model_load_memory(shared_runtime(), data, size, NULL, &model, &error);
    assert(status != TRP_ERR_DEVICE); /* Without the plugin, nothing would be tested. */
    if (status != TRP_OK)
        return 0;
    run(model, 2);
    run(model, 0);
    trp_model_release(model);
    return 0;
}
