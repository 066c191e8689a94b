/* A stream's own direct-mapped cache of views and tiny calls. Each tiny call keeps a frame in it,
 * so that repeating one takes no lock, and threads on their own streams do not slow each other. */
#include "actors/eager/plans.h"

#include <string.h>

static uint64_t rotate_and_add(uint64_t state, uint64_t word)
{
    return (state << 5 | state >> 59) + word;
}

static trp_inline_entry *inline_entry_of(trp_stream *stream, const trp_eager_call *call)
{
    uint64_t state = 0;
    for (const char *letter = call->text; *letter; letter++)
        state = rotate_and_add(state, (unsigned char)*letter);
    for (size_t i = 0; i < call->input_count; i++) {
        const trp_array *input = call->inputs[i];
        if (!input)
            continue;
        state = rotate_and_add(state, input->layout.dtype);
        for (int axis = 0; axis < input->layout.rank; axis++)
            state = rotate_and_add(state, (uint64_t)input->layout.dims[axis]);
        for (int64_t j = 0; input->kind == TRP_ARRAY_LIST && j < input->layout.dims[0]; j++)
            state = rotate_and_add(state, (uint64_t)((const int64_t *)input->ref.store->data)[j]);
    }
    return &stream->inline_cache[state * 0x9e3779b97f4a7c15u >> (64 - TRP_INLINE_CACHE_BITS)];
}

static bool matches_input(const trp_array *array, const trp_op_input *input)
{
    if (!array || input->kind == TRP_INPUT_ABSENT)
        return !array && input->kind == TRP_INPUT_ABSENT;
    if (array->layout.dtype != input->given ||
        (array->kind == TRP_ARRAY_TENSOR) != (input->kind == TRP_INPUT_TENSOR))
        return false;
    if (input->kind == TRP_INPUT_SCALAR)
        return array->kind == TRP_ARRAY_SCALAR;
    return trp_same_layout(&array->layout, &input->layout) &&
           (!input->constant ||
            memcmp(array->ref.store->data, input->constant, array->ref.store->size) == 0);
}

/* A few letters cost less than a call to strcmp. */
static bool is_same_short_text(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    return *a == *b;
}

static bool matches_call(const trp_eager_call *call, const trp_sized_op *op)
{
    if (op->input_count != call->input_count || op->output_count != call->output_count ||
        op->precision != call->precision || !is_same_short_text(op->text, call->text))
        return false;
    if (call->target ? !op->is_assignment || !trp_same_layout(call->target, &op->outputs[0].layout)
                     : op->is_assignment)
        return false;
    for (size_t i = 0; i < call->input_count; i++)
        if (!matches_input(call->inputs[i], &op->inputs[i]))
            return false;
    return true;
}

static void evict_entry(trp_inline_entry *entry)
{
    if (entry->frame)
        trp_put_op_frame(&entry->op->plan, entry->frame);
    *entry = (trp_inline_entry){0};
}

void trp_clear_inline_cache(trp_stream *stream)
{
    for (size_t i = 0; i < TRP_COUNTOF(stream->inline_cache); i++)
        evict_entry(&stream->inline_cache[i]);
    trp_drop_op_cache(stream->cache);
    stream->cache = NULL;
}

/* Out of line, so that a hit saves no registers. */
__attribute__((noinline)) static trp_inline_entry refill_entry(trp_stream *stream,
                                                               const trp_eager_call *call,
                                                               trp_inline_entry *entry,
                                                               trp_error *error)
{
    trp_lock_eager(stream->eager);
    trp_sized_op *op = trp_find_shared_op(stream, call, error);
    trp_inline_entry found = {op};
    if (op && stream->cache != op->cache) {
        trp_clear_inline_cache(stream);
        stream->cache = op->cache;
        stream->cache->references++;
    }
    if (op && (op->is_tiny || op->only_views)) {
        /* Sizes that come only once then share one frame, and evict nothing that recurs. */
        if (!op->was_used)
            entry = &stream->inline_cache[1 << TRP_INLINE_CACHE_BITS];
        op->was_used = true;
        evict_entry(entry);
        /* A call that gets no frame is queued, and its task reports the error. */
        if (op->only_views || (found.frame = trp_take_op_frame(&op->plan, NULL)))
            *entry = found;
    }
    trp_unlock_eager(stream->eager);
    return found;
}

trp_inline_entry trp_look_up_call(trp_stream *stream, const trp_eager_call *call, trp_error *error)
{
    trp_inline_entry *entry = inline_entry_of(stream, call);
    if (entry->op && matches_call(call, entry->op))
        return *entry;
    return refill_entry(stream, call, entry, error);
}
