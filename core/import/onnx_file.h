/* An ONNX file in memory, but for its large tensors' elements. Those are read when they are needed,
 * so that a model's weights and their packed forms are not in memory together. */
#pragma once

#include "base/input_file.h"
#include "import/file.h"

/* Elements of this size or more may have been left out. */
#define TRP_LEAST_LEFT_IN_FILE 4096

typedef struct trp_onnx_file {
    const trp_input_file *file;
    trp_bytes image; /* Zeros stand for what was left out, and take no memory. */
} trp_onnx_file;

/* Valid until the region is released. A file of any other kind is read whole. */
trp_onnx_file trp_read_onnx_file(trp_region *region, const char *path);
/* Reads a part of the image again, with nothing left out. */
void trp_complete_image(trp_region *region, const trp_onnx_file *model, trp_bytes part);
