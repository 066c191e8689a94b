/* ONNX's TypeProto and ValueInfoProto. These raise in the region. */
#pragma once

#include "graph/source.h"
#include "import/file.h"

/* A type that troupe lacks. Reading goes on, so that the user can hear of all that is missing. */
typedef struct trp_type_refusal {
    const char *message; /* NULL if there is nothing to refuse. */
    int64_t type;        /* A TensorProto.DataType, or one of those below. */
} trp_type_refusal;

enum {
    TRP_ONNX_MAP = -1,
    TRP_ONNX_OPAQUE = -2,
    TRP_ONNX_NESTED = -3
};

/* `name` becomes the port's, and stands in messages. */
trp_port trp_read_onnx_type(trp_region *region, const char *name, trp_bytes message,
                            trp_type_refusal *refused);
trp_port trp_read_onnx_declaration(trp_region *region, trp_bytes message,
                                   trp_type_refusal *refused);
