/* Arrays over elements that come from outside. None of these needs the lock. */
#pragma once

#include "actors/eager/state.h"

/* These two give a new reference, or NULL if memory ran out. They take the elements even if they
 * fail. `release(owner)` may be called on any thread, and in the runtime's own handlers. */
trp_array *trp_external_array(trp_stream *stream, trp_dtype dtype, size_t rank, const int64_t *dims,
                              const int64_t *strides, void *data, void (*release)(void *),
                              void *owner);
trp_array *trp_array_of_tensor(trp_stream *stream, trp_tensor *tensor);

/* An array in the stream's scope that holds this error. */
trp_array *trp_refused_array(trp_stream *stream, trp_status status, const char *message);
TRP_MUST_USE trp_status trp_convert_scalar(const trp_array *scalar, trp_dtype dtype, void *out,
                                           trp_error *error);

/* Defined in dlpack.c. */
extern const trp_behavior trp_deleter_actor;
