#include "import/tensor_file.h"

#include "import/npy.h"

#include <string.h>

typedef struct transfer {
    trp_region *region;
    trp_region files;
    const char *path;
    const trp_port *port;
    trp_tensor_format format;
    trp_bytes bytes;
    trp_initializer tensor;
} transfer;

static void read_tensor(void *context)
{
    transfer *job = context;
    trp_literal *literal = TRP_NEW(job->region, trp_literal);
    const char *name = trp_region_printf(job->region, "%s", basename(job->path));
    job->bytes = trp_read_file(&job->files, job->path);
    job->format = trp_is_npy(job->bytes) ? TRP_FORMAT_NPY : TRP_FORMAT_PB;
    if (job->format == TRP_FORMAT_NPY) {
        *literal = trp_read_npy(job->region, job->bytes, name);
    } else {
        trp_tensor_reader reader = {job->region, &job->files,
                                    trp_parent_dir(&job->files, job->path)};
        *literal = trp_read_onnx_value(&reader, job->bytes, job->port, &name);
    }
    job->tensor = (trp_initializer){name, literal};
}

trp_status trp_read_tensor_file(trp_region *region, const char *path, const trp_port *port,
                                trp_initializer *out, trp_error *error)
{
    transfer job = {region, {.heap = region->heap, .parent = region}, path, port};
    trp_status status = trp_region_try(region, read_tensor, &job, error);
    if (status != TRP_OK && status != TRP_ERR_NOMEM && job.format == TRP_FORMAT_PB) {
        const char *expected = !port || port->kind == TRP_PORT_TENSOR
                                   ? "expected an .npy file or a TensorProto"
                               : port->kind == TRP_PORT_MAP ? "expected a MapProto"
                                                            : "expected a SequenceProto";
        const char *kind = trp_guess_file_kind(job.bytes);
        status = kind
                     ? trp_fail(error, TRP_ERR_FORMAT, "%s, but this looks like %s", expected, kind)
                     : trp_add_context(error, status, "%s", expected);
    }
    trp_region_release(&job.files);
    *out = job.tensor;
    return status == TRP_OK ? TRP_OK : trp_add_context(error, status, "%s", path);
}

static void write_tensor(void *context)
{
    transfer *job = context;
    const trp_literal *literal = job->tensor.literal;
    trp_bytes parts[2] = {0};
    if (job->format == TRP_FORMAT_NPY) {
        parts[0] = trp_npy_header(job->region, literal);
        parts[1] = trp_npy_elements(job->region, literal);
    } else {
        parts[0] =
            trp_encode_onnx_value(job->region, job->tensor.name, literal, job->port, &parts[1]);
    }
    trp_write_file(job->region, job->path, parts, TRP_COUNTOF(parts));
}

trp_status trp_write_tensor_file(trp_region *region, const char *path, trp_tensor_format format,
                                 const trp_port *port, const trp_initializer *tensor,
                                 trp_error *error)
{
    transfer job = {
        .region = region, .path = path, .port = port, .format = format, .tensor = *tensor};
    trp_status status = trp_region_try(region, write_tensor, &job, error);
    return status == TRP_OK ? TRP_OK : trp_add_context(error, status, "%s", path);
}
