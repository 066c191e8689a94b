#include "import/import.h"

#include "import/steps.h"

typedef struct import {
    trp_source *source;
    trp_region scratch;
    const char *path; /* NULL if the bytes are the caller's. */
    const char *data_dir;
    trp_bytes bytes;
    bool is_json;
} import;

static void read_and_link(void *context)
{
    import *job = context;
    trp_source *source = job->source;
    trp_onnx_file file;
    if (job->path) {
        job->data_dir = trp_parent_dir(&job->scratch, job->path);
        file = trp_read_onnx_file(&source->files, job->path);
        job->bytes = file.image;
    }
    job->is_json = trp_is_json(job->bytes);
    if (job->is_json) {
        trp_json json = trp_parse_json(&job->scratch, job->bytes);
        trp_read_json(source, &json);
    } else {
        trp_tensor_reader tensors = {&source->region, &source->files, job->data_dir,
                                     job->path ? &file : NULL};
        trp_read_onnx(source, &tensors, job->bytes);
    }
    trp_link_source(source, &job->scratch);
    if (source->refusals.count)
        trp_raise(&source->region, TRP_ERR_UNSUPPORTED, "%s", source->refusals.items[0]);
}

static trp_status run_import(import *job, trp_error *error)
{
    trp_region *region = &job->source->region;
    job->source->files.parent = region;
    job->scratch = (trp_region){.heap = region->heap, .parent = region};
    trp_status status = trp_region_try(region, read_and_link, job, error);
    trp_region_release(&job->scratch);

    bool is_malformed = status == TRP_ERR_FORMAT && !job->is_json;
    const char *kind = is_malformed ? trp_guess_file_kind(job->bytes) : NULL;
    if (kind)
        return trp_fail(error, status,
                        "expected an ONNX model or a JSON graph, but this looks like %s", kind);
    return status;
}

trp_status trp_import_file(trp_source *source, const char *path, trp_error *error)
{
    return run_import(&(import){.source = source, .path = path}, error);
}

trp_status trp_import_memory(trp_source *source, const void *bytes, size_t size,
                             const char *data_dir, trp_error *error)
{
    return run_import(&(import){.source = source, .data_dir = data_dir, .bytes = {bytes, size}},
                      error);
}
