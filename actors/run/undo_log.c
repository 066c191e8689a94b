/* What a scatter overwrites in a state's own memory, so that a failed run can put it back. */
#include "actors/run/state_values.h"

#include <string.h>

enum {
    TABLE,
    UPDATES,
    FIRST_INDEX
};

static char *first_element(const trp_buffer *buffer)
{
    return (char *)buffer->handle + buffer->offset;
}

static int64_t offset_at(const trp_operand *operand, const int64_t *point, int rank)
{
    int64_t offset = 0;
    for (int axis = 0; axis < rank; axis++)
        offset += point[axis] * operand->strides[axis];
    return offset;
}

/* How many leading axes are left once those that make one run of adjacent elements are taken. */
static int outer_rank(const trp_launch *scatter, int64_t *out_run)
{
    const trp_operand *operands = scatter->operands;
    int rank = operands[UPDATES].rank;
    for (*out_run = 1; rank > 0; rank--) {
        bool is_run = operands[TABLE].strides[rank - 1] == *out_run;
        for (int32_t i = FIRST_INDEX; i < scatter->operand_count; i++)
            is_run &= operands[i].strides[rank - 1] == 0;
        if (!is_run && operands[UPDATES].dims[rank - 1] != 1)
            break;
        *out_run *= operands[UPDATES].dims[rank - 1];
    }
    return rank;
}

/* NULL if an index is out of range, which the launch will report. */
static char *target_of(const trp_launch *scatter, const trp_buffer *buffers, const int64_t *point,
                       int rank)
{
    const trp_operand *table = &scatter->operands[TABLE];
    int64_t offset = offset_at(table, point, rank);
    for (int32_t i = FIRST_INDEX; i < scatter->operand_count; i++) {
        const trp_operand *indices = &scatter->operands[i];
        int axis = indices->rank + i - FIRST_INDEX;
        int64_t index = trp_get_integer(indices->dtype, first_element(&buffers[i]),
                                        offset_at(indices, point, rank));
        if (index < -table->dims[axis] || index >= table->dims[axis])
            return NULL;
        offset += (index < 0 ? index + table->dims[axis] : index) * table->strides[axis];
    }
    return first_element(&buffers[TABLE]) + offset * (int64_t)trp_dtype_size(table->dtype);
}

trp_undo_entry trp_read_undo_entry(const trp_state_value *value, size_t *at)
{
    trp_undo_entry end;
    memcpy(&end, value->undo_log->data + *at - sizeof end, sizeof end);
    *at -= end.size + sizeof end;
    return end;
}

trp_status trp_log_overwritten(trp_frame *frame, const trp_kernel *kernel,
                               const trp_buffer *buffers, trp_error *error)
{
    int32_t index = frame->plan->places.items[kernel->accesses[TABLE].place].index;
    trp_state_value *value = &frame->run->state->items[index];
    trp_sized_launches sized;
    trp_size_launches(frame, kernel, &sized);
    const trp_operand *updates = &sized.operands[UPDATES];
    double points = trp_count_points(updates, false);
    if (value->next_block || points == 0)
        return TRP_OK;

    int64_t run, point[TRP_MAX_RANK] = {0};
    int rank = outer_rank(sized.launches, &run);
    trp_undo_entry end = {.size = (size_t)run * trp_dtype_size(sized.operands[TABLE].dtype)};
    size_t entries = (size_t)points / (size_t)run;
    if (entries > (size_t)TRP_MAX_TENSOR_BYTES / (end.size + sizeof end))
        return trp_fail(error, TRP_ERR_LIMIT, "a scatter into a state is too large");
    trp_status status = trp_frame_reserve(frame, &value->undo_log,
                                          value->undo_size + entries * (end.size + sizeof end),
                                          value->undo_size, error);
    for (size_t entry = 0; status == TRP_OK && entry < entries; entry++) {
        if ((end.address = target_of(sized.launches, buffers, point, rank))) {
            char *at = value->undo_log->data + value->undo_size;
            memcpy(mempcpy(at, end.address, end.size), &end, sizeof end);
            value->undo_size += end.size + sizeof end;
        }
        for (int axis = rank - 1; axis >= 0 && ++point[axis] == updates->dims[axis]; axis--)
            point[axis] = 0;
    }
    return status;
}
