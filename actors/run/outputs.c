/* Where a run's outputs are computed, and handing them over. */
#include "actors/run/frame.h"
#include "tensor/tensor.h"

#include <string.h>

/* Looking for an overlap with one other tensor costs about as much as copying this many bytes. */
#define BYTES_PER_CHECK 16

void trp_find_output_places(trp_frame *frame)
{
    TRP_EACH (actor, frame->plan->actors)
        for (int side = 0; side < 2; side++)
            TRP_EACH (step, actor->steps[side])
                if (step->kind == TRP_NODE_DELIVER && step->to < 0)
                    frame->output_of[step->from.place] = -step->to;
}

static bool overlaps(const trp_tensor *a, const trp_tensor *b)
{
    uintptr_t p = (uintptr_t)a->data, q = b ? (uintptr_t)b->data : 0;
    /* What it points to may lie anywhere. */
    if (b && trp_dtype_is_indirect(b->dtype))
        return true;
    return b && p < q + trp_tensor_bytes(b) && q < p + trp_tensor_bytes(a);
}

static trp_tensor *buffer_of(const trp_run *run, size_t output)
{
    return run->buffers && output < run->output_count ? run->buffers[output] : NULL;
}

char *trp_callers_buffer(const trp_frame *frame, const trp_access *access, size_t bytes)
{
    const trp_run *run = frame->run;
    size_t output = (size_t)frame->output_of[access->place] - 1;
    const trp_tensor *buffer = buffer_of(run, output);
    if (!buffer || trp_tensor_bytes(buffer) != bytes || trp_dtype_is_indirect(buffer->dtype) ||
        (uintptr_t)buffer->data % (uintptr_t)access->element_size ||
        bytes < BYTES_PER_CHECK * (run->input_count + run->output_count))
        return NULL;
    for (size_t i = 0; i < run->input_count; i++)
        if (overlaps(buffer, run->inputs[i]))
            return NULL;
    for (size_t i = 0; i < run->output_count; i++)
        if (i != output && overlaps(buffer, run->buffers[i]))
            return NULL;
    return buffer->data;
}

/* NULL if the caller does not want it. */
static trp_tensor **place_of_output(const trp_frame *frame, size_t index)
{
    const trp_plan *plan = frame->plan;
    if (plan->part_count && index >= plan->output_count)
        return &frame->parts[index - plan->output_count];
    return index < frame->run->output_count ? &frame->run->outputs[index] : NULL;
}

trp_status trp_deliver_output(trp_frame *frame, const trp_step *step, trp_error *error)
{
    size_t index = (size_t)(-1 - step->to), rank = (size_t)step->count, bytes;
    trp_tensor **output = place_of_output(frame, index);
    if (!output)
        return TRP_OK;
    const int64_t *dims = rank ? &frame->slots[step->sources] : NULL;
    if (!trp_contiguous_bytes(step->dtype, rank, dims, &bytes))
        return trp_fail(error, TRP_ERR_SHAPE, "output %zu has the impossible shape %s", index,
                        trp_format_dims(rank, dims).text);
    const size_t count = bytes / trp_dtype_size(step->dtype);
    if (step->dtype == TRP_STRING) {
        trp_memory_block *text;
        trp_status status =
            trp_spell_out_strings(frame, frame->addresses[step->from.place], count, &text, error);
        if (status == TRP_OK)
            *output = trp_block_as_tensor(text, TRP_STRING, rank, dims, count);
        return status;
    }
    const trp_tensor *buffer = buffer_of(frame->run, index);
    bool is_in_buffer = buffer && frame->addresses[step->from.place] == buffer->data;
    if (is_in_buffer && buffer->dtype == step->dtype && buffer->rank == rank &&
        (rank == 0 || memcmp(buffer->dims, dims, rank * sizeof *dims) == 0))
        return TRP_OK;

    /* It has no block if it is empty, or lies in a buffer of another shape, which is an error. */
    trp_memory_block **block = &frame->blocks[frame->plan->places.items[step->from.place].index];
    if (!*block && !(*block = trp_memory_take(frame->engine->memory, 0)))
        return trp_fail_nomem(error);
    *output = trp_block_as_tensor(*block, step->dtype, rank, dims, count);
    *block = NULL;
    return TRP_OK;
}
