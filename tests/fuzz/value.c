/* A libFuzzer target for the files of tensors, sequences, maps and optionals. The first byte
 * chooses the port. What is read must be the same once it has been written and read again. */
#include "import/value_file.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct trial {
    trp_region region;
    trp_port port;
    trp_bytes file;
    bool was_read;
} trial;

static trp_bytes rewritten(trial *run, trp_bytes file)
{
    trp_tensor_reader reader = {&run->region, &run->region};
    const trp_literal value = trp_read_onnx_value(&reader, file, &run->port, &(const char *){""});
    return trp_encode_onnx_value(&run->region, "x", &value, &run->port, NULL);
}

static void read_twice(void *context)
{
    trial *run = context;
    const trp_bytes first = rewritten(run, run->file);
    run->was_read = true;
    const trp_bytes second = rewritten(run, first);
    assert(first.size == second.size && memcmp(first.data, second.data, first.size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const classes[] = {"1", "a"};
    if (size == 0)
        return 0;
    trial run = {{.heap = &trp_system_allocator},
                 {.kind = (trp_port_kind)(*data / 2 % 3), .is_optional = *data % 2},
                 {data + 1, size - 1}};
    if (*data / 6 % 2 && run.port.kind == TRP_PORT_TENSOR)
        run.port.labels = (trp_class_labels){2, classes};
    trp_status status = trp_region_try(&run.region, read_twice, &run, NULL);
    assert(run.was_read == (status == TRP_OK));
    trp_region_release(&run.region);
    return 0;
}
