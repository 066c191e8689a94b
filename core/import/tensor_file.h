/* Files that hold one value: NumPy's .npy, ONNX's TensorProto, and what value_file.h lists.
 * Messages start with the path. `port` is what the value is for, or NULL for a tensor. */
#pragma once

#include "import/value_file.h"

typedef enum trp_tensor_format {
    TRP_FORMAT_NPY,
    TRP_FORMAT_PB,
} trp_tensor_format;

/* Tells the format by content. The elements are an aligned copy in the region. `name` is the one
 * that a TensorProto gives, else the file's. */
TRP_MUST_USE trp_status trp_read_tensor_file(trp_region *region, const char *path,
                                             const trp_port *port, trp_initializer *out,
                                             trp_error *error);

/* Writes the whole file, or leaves what was there. The region is for scratch. */
TRP_MUST_USE trp_status trp_write_tensor_file(trp_region *region, const char *path,
                                              trp_tensor_format format, const trp_port *port,
                                              const trp_initializer *tensor, trp_error *error);
