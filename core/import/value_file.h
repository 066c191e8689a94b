/* ONNX's SequenceProto, MapProto and OptionalProto. These raise in the reader's region.
 *
 * A sequence is a literal of TRP_SEQUENCE, whose elements are `const trp_literal *`. A map is the
 * sequence of its keys and its values. An empty optional has no type. */
#pragma once

#include "import/onnx_tensor.h"

static inline const trp_literal *trp_literal_item(const trp_literal *sequence, size_t index)
{
    return ((const trp_literal *const *)sequence->data)[index];
}

/* The messages cannot be told apart, so the port says which this is; NULL stands for a tensor. An
 * optional port takes a bare value too. The result owns its elements. */
trp_literal trp_read_onnx_value(trp_tensor_reader *reader, trp_bytes message, const trp_port *port,
                                const char **name);
/* For an optional port the message is an OptionalProto. If `rest` is not NULL, a bare tensor's
 * elements are not copied: they end the message, and are left there. */
trp_bytes trp_encode_onnx_value(trp_region *region, const char *name, const trp_literal *value,
                                const trp_port *port, trp_bytes *rest);
