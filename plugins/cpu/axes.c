#include "axes.h"

void trp_axes_append(trp_axes *axes, int64_t dim, int64_t stride)
{
    if (dim == 1)
        return;
    int last = axes->rank - 1;
    if (last >= 0 && axes->strides[last] == dim * stride) {
        axes->dims[last] *= dim;
        axes->strides[last] = stride;
        return;
    }
    axes->dims[axes->rank] = dim;
    axes->strides[axes->rank++] = stride;
}

trp_axes trp_axes_of(const trp_operand *operand, int rank, int skipped)
{
    trp_axes axes = {0};
    for (int axis = 0; axis < rank; axis++)
        if (axis != skipped)
            trp_axes_append(&axes, operand->dims[axis], operand->strides[axis]);
    return axes;
}

int64_t trp_axes_count(const trp_axes *axes)
{
    int64_t count = 1;
    for (int axis = 0; axis < axes->rank; axis++)
        count *= axes->dims[axis];
    return count;
}

bool trp_axes_are_broadcast(const trp_axes *axes)
{
    return axes->rank == 0 || (axes->rank == 1 && axes->strides[0] == 0);
}

int64_t trp_axes_offset(const trp_axes *axes, int64_t position)
{
    int64_t offset = 0;
    for (int axis = axes->rank - 1; axis > 0; axis--) {
        offset += position % axes->dims[axis] * axes->strides[axis];
        position /= axes->dims[axis];
    }
    return offset + position * axes->strides[0];
}

static void fill_line(int64_t *offsets, int64_t count, int64_t offset, int64_t stride)
{
    typedef int64_t pair __attribute__((vector_size(16), aligned(8), may_alias));
    pair low = {offset, offset + stride}, high = low + 2 * stride;
    int64_t i = 0;
    for (; i + 4 <= count; i += 4, low += 4 * stride, high += 4 * stride) {
        *(pair *)(offsets + i) = low;
        *(pair *)(offsets + i + 2) = high;
    }
    for (; i < count; i++)
        offsets[i] = offset + i * stride;
}

void trp_axes_offsets(const trp_axes *axes, int64_t first, int64_t count, int64_t *offsets)
{
    int inner = TRP_MAX(axes->rank - 1, 0);
    int64_t stride = axes->strides[inner];
    for (int64_t done = 0; done < count;) {
        int64_t offset = trp_axes_offset(axes, first + done), end = count;
        if (inner > 0)
            end = TRP_MIN(end, done + axes->dims[inner] - (first + done) % axes->dims[inner]);
        fill_line(offsets + done, end - done, offset, stride);
        done = end;
    }
}

int64_t trp_axes_most_reach(const trp_axes *axes, int64_t count)
{
    int64_t reach = 1, steps = count - 1, inner_length = 0;
    for (int i = axes->rank - 1; i >= 0; i--) {
        reach += steps * TRP_MAX(axes->strides[i] - inner_length, 0);
        inner_length = axes->dims[i] * axes->strides[i];
        steps = trp_cpu_ceil_div(steps, axes->dims[i]);
    }
    return reach;
}
