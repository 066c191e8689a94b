/* Outputs that are sequences. A plan delivers their parts as tensors, which are put together when
 * the run ends. */
#include "actors/run/frame.h"

#include <string.h>

/* The contents of a sequence's block. */
typedef struct sequence {
    size_t part_count;
    trp_tensor **parts; /* It owns them. */
    void (*give_block)(trp_tensor *tensor);
    trp_tensor views[]; /* One for each item. Then pointers to them, and `parts`. */
} sequence;

static void leave_to_sequence(trp_tensor *item)
{
    (void)item;
}

static void destroy(trp_tensor *tensor)
{
    const sequence *self = tensor->owner;
    for (size_t i = 0; i < self->part_count; i++)
        trp_tensor_release(self->parts[i]);
    self->give_block(tensor);
}

static trp_tensor slice_of(const trp_tensor *stack, size_t index)
{
    trp_tensor slice = {stack->dtype, stack->rank - 1, stack->count / (size_t)stack->dims[0]};
    slice.data = (char *)stack->data + index * trp_tensor_bytes(&slice);
    memcpy(slice.dims, stack->dims + 1, slice.rank * sizeof *slice.dims);
    return slice;
}

static trp_status assemble(trp_frame *frame, const trp_plan_sequence *plan, trp_error *error)
{
    trp_tensor **parts = frame->parts + plan->first_part;
    const size_t whole = plan->part_count - plan->ends_in_stack;
    const size_t count = whole + (plan->ends_in_stack ? (size_t)parts[whole]->dims[0] : 0);
    trp_memory_block *block = NULL;
    trp_status status = trp_frame_reserve(frame, &block,
                                          sizeof(sequence) + count * sizeof(trp_tensor) +
                                              (count + plan->part_count) * sizeof(trp_tensor *),
                                          0, error);
    if (status != TRP_OK)
        return status;
    sequence *self = (sequence *)block->data;
    trp_tensor **items = (trp_tensor **)(self->views + count);
    for (size_t i = 0; i < count; i++) {
        self->views[i] = i < whole ? *parts[i] : slice_of(parts[whole], i - whole);
        self->views[i].destroy = leave_to_sequence;
        items[i] = &self->views[i];
    }
    trp_tensor *tensor =
        trp_block_as_tensor(block, TRP_SEQUENCE, 1, &(int64_t){(int64_t)count}, count);
    *self = (sequence){plan->part_count, items + count, tensor->destroy};
    for (size_t i = 0; i < plan->part_count; i++) {
        self->parts[i] = parts[i];
        parts[i] = NULL;
    }
    tensor->data = (void *)items;
    tensor->owner = self;
    tensor->destroy = destroy;
    frame->run->outputs[plan->output] = tensor;
    return TRP_OK;
}

void trp_assemble_sequences(trp_frame *frame)
{
    trp_error error;
    TRP_EACH (plan, frame->plan->sequences)
        if (frame->status == TRP_OK && plan->output < frame->run->output_count &&
            assemble(frame, plan, &error) != TRP_OK)
            trp_frame_fail(frame, &error);
    for (size_t i = 0; i < frame->plan->part_count; i++) {
        trp_tensor_release(frame->parts[i]);
        frame->parts[i] = NULL;
    }
}
