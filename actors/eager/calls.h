/* Carrying out calls and writes. */
#pragma once

#include "actors/eager/op.h"

/* Gives a new reference for each output, unless it fails. It needs no lock.
 *
 * For an assignment, `outputs` holds the target instead, and the lock must be held. */
TRP_MUST_USE trp_status trp_apply_call(trp_stream *stream, const trp_eager_call *call,
                                       trp_array **outputs, trp_error *error);
/* The same, but a failure gives outputs that hold the error, or NULL if memory ran out. */
void trp_apply_or_fail(trp_stream *stream, const trp_eager_call *call, trp_array **outputs);

/* A new reference to a dense copy. It needs the lock. */
trp_array *trp_copy_array(trp_stream *stream, trp_array *array);
/* Gives a reference to the array, or to a copy that can be shared, once it has its elements. */
TRP_MUST_USE trp_status trp_await_elements(trp_stream *stream, trp_array *array, bool must_be_dense,
                                           trp_array **out, trp_error *error);
