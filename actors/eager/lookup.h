/* Finding the sized op for a call. */
#pragma once

#include "actors/eager/op.h"

/* In the cache that all streams share, adding it if need be. It needs the lock. The op is in
 * `stream->eager->cache`; NULL after an error. */
trp_sized_op *trp_find_shared_op(trp_stream *stream, const trp_eager_call *call, trp_error *error);

/* In the stream's inline cache, or else as above, for which it takes the lock. The op, and the
 * frame that a tiny one comes with, last until the stream's next lookup. */
trp_inline_entry trp_look_up_call(trp_stream *stream, const trp_eager_call *call, trp_error *error);
/* It needs the lock. */
void trp_clear_inline_cache(trp_stream *stream);
