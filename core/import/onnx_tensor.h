/* ONNX's TensorProto and SparseTensorProto. These raise in the reader's region. */
#pragma once

#include "base/map.h"
#include "import/assemble.h"
#include "import/onnx_file.h"

#define TRP_MAX_SPARSE_BYTES ((size_t)1 << 30) /* For one model, once expanded. */

/* Field numbers, from onnx.proto. */
enum {
    TENSOR_DIMS = 1,
    TENSOR_DATA_TYPE = 2,
    TENSOR_SEGMENT = 3,
    TENSOR_FLOAT_DATA = 4,
    TENSOR_INT32_DATA = 5,
    TENSOR_STRING_DATA = 6,
    TENSOR_INT64_DATA = 7,
    TENSOR_NAME = 8,
    TENSOR_RAW_DATA = 9,
    TENSOR_DOUBLE_DATA = 10,
    TENSOR_UINT64_DATA = 11,
    TENSOR_EXTERNAL_DATA = 13,
    TENSOR_DATA_LOCATION = 14,
};

typedef struct trp_tensor_reader {
    trp_region *region;
    trp_region *files;          /* Holds the files of external data. */
    const char *data_dir;       /* NULL if there may be no external data. */
    const trp_onnx_file *model; /* What the messages are part of; NULL if they are whole. */
    /* Zero the rest. */
    trp_map external_files;
    TRP_LIST(trp_data_file) data_files; /* In `region`. */
    size_t sparse_bytes;
} trp_tensor_reader;

/* Why tensor `name` cannot have this TensorProto.DataType; or NULL if it is a trp_dtype. */
const char *trp_onnx_dtype_refusal(trp_region *region, const char *name, int64_t number);

/* Large contents stay where they are. `*name` stands in messages until the tensor's own, if it has
 * one, replaces it. */
trp_literal trp_read_onnx_tensor(trp_tensor_reader *reader, trp_bytes message, const char **name);
trp_literal trp_read_onnx_sparse_tensor(trp_tensor_reader *reader, trp_bytes message,
                                        const char **name);

/* Elements of under 8 bits lie in a file as one stream of bits, the lowest first. */
size_t trp_onnx_raw_size(const trp_literal *literal);
