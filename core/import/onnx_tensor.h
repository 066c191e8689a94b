/* ONNX's TensorProto and SparseTensorProto. These raise in the reader's region. */
#pragma once

#include "base/map.h"
#include "graph/source.h"
#include "import/onnx_file.h"

#define TRP_MAX_SPARSE_BYTES ((size_t)1 << 30) /* For one model, once expanded. */

typedef struct trp_tensor_reader {
    trp_region *region;
    trp_region *files;          /* Holds the files of external data. */
    const char *data_dir;       /* NULL if there may be no external data. */
    const trp_onnx_file *model; /* What the messages are part of; NULL if they are whole. */
    /* Zero the rest. */
    trp_map external_files;
    size_t sparse_bytes;
} trp_tensor_reader;

/* Why tensor `name` cannot have this TensorProto.DataType; or NULL if it is a trp_dtype. */
const char *trp_onnx_dtype_refusal(trp_region *region, const char *name, int64_t number);

/* Large contents stay where they are. `*name` stands in messages until the tensor's own, if it has
 * one, replaces it. */
trp_literal trp_read_onnx_tensor(trp_tensor_reader *reader, trp_bytes message, const char **name);
trp_literal trp_read_onnx_sparse_tensor(trp_tensor_reader *reader, trp_bytes message,
                                        const char **name);

/* The bytes of a TensorProto that come before its elements, and the rest. */
trp_bytes trp_onnx_tensor_header(trp_region *region, const char *name, const trp_literal *literal);
trp_bytes trp_onnx_tensor_elements(trp_region *region, const trp_literal *literal);
