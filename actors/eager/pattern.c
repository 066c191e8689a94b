#include "actors/eager/pattern.h"

#include <stdlib.h>
#include <string.h>

/* The first variable's code. Lower numbers stand for themselves. */
#define FIRST_VARIABLE 2

void trp_pattern_begin(trp_pattern *pattern, bool is_exact)
{
    pattern->is_exact = is_exact;
    pattern->value_count = pattern->key_size = 0;
}

void trp_pattern_add_bytes(trp_pattern *pattern, const void *bytes, size_t size)
{
    memcpy(pattern->key + pattern->key_size, bytes, size);
    pattern->key_size += size;
}

static void add_code(trp_pattern *pattern, int code)
{
    pattern->key[pattern->key_size++] = (char)code;
}

static size_t find_value(const trp_pattern *pattern, int64_t magnitude)
{
    size_t index = 0;
    while (index < pattern->value_count && pattern->values[index] != magnitude)
        index++;
    return index;
}

static void add_number(trp_pattern *pattern, int64_t number)
{
    int64_t magnitude = llabs(number), code = magnitude;
    if (magnitude >= FIRST_VARIABLE) {
        size_t index = find_value(pattern, magnitude);
        if (index == TRP_MAX_PATTERN_VALUES || magnitude > TRP_MAX_TENSOR_BYTES)
            pattern->is_exact = true;
        else if (index == pattern->value_count)
            pattern->values[pattern->value_count++] = magnitude;
        code = FIRST_VARIABLE + (int64_t)index;
    }
    add_code(pattern, (int)(number < 0 ? -code : code));
}

/* The axis whose whole length is this one's stride, or -1. Its own stride is a smaller one. */
static int stepped_over(const trp_layout *layout, int axis)
{
    int64_t length;
    for (int inner = layout->rank; layout->strides[axis] != 0 && inner-- > 0;)
        if (layout->dims[inner] > 1 &&
            !__builtin_mul_overflow(layout->dims[inner], layout->strides[inner], &length) &&
            length == layout->strides[axis])
            return inner;
    return -1;
}

/* Nothing moves along an axis of one element, so its stride needs no variable. */
static int64_t own_stride(const trp_layout *layout, int axis)
{
    return layout->dims[axis] > 1 ? layout->strides[axis] : 1;
}

/* The compiler's choices rest on the order of the strides and the rough number of elements. They
 * are in the key, so that a call's plan is the same whichever sizes came first. */
void trp_pattern_add_view(trp_pattern *pattern, int64_t offset, const trp_layout *layout)
{
    uint64_t count = 1;
    add_code(pattern, layout->rank);
    add_number(pattern, offset);
    for (int axis = 0; axis < layout->rank; axis++) {
        int inner = stepped_over(layout, axis), smaller = 0;
        for (int other = 0; other < layout->rank; other++)
            smaller += llabs(own_stride(layout, other)) < llabs(own_stride(layout, axis));
        add_code(pattern, smaller);
        add_number(pattern, layout->dims[axis]);
        if (inner >= 0)
            add_code(pattern, FIRST_VARIABLE + TRP_MAX_PATTERN_VALUES + 1 + inner);
        else
            add_number(pattern, own_stride(layout, axis));
        count *= (uint64_t)layout->dims[axis];
    }
    add_code(pattern, __builtin_clzll(count | 0xff) / 4);
}

void trp_pattern_declare(trp_pattern *pattern, trp_graph *graph)
{
    for (int i = 0; !pattern->is_exact && i < (int)pattern->value_count; i++) {
        trp_binder source = {.index = i, .reads = TRP_BIND_INTEGER};
        trp_sym size = pattern->variables[i] = trp_early_variable(graph, source, "size")->variable;
        trp_sym_learn(trp_sym_less_equal(TRP_SYM(FIRST_VARIABLE), size));
        trp_sym_learn(trp_sym_less_equal(size, TRP_SYM(TRP_MAX_TENSOR_BYTES)));
    }
}

static trp_sym number_of(const trp_pattern *pattern, int64_t number)
{
    if (pattern->is_exact || llabs(number) < FIRST_VARIABLE)
        return TRP_SYM(number);
    return trp_sym_mul(pattern->variables[find_value(pattern, llabs(number))],
                       TRP_SYM(number < 0 ? -1 : 1));
}

static trp_sym stride_of(const trp_pattern *pattern, const trp_layout *layout, int axis)
{
    int inner = stepped_over(layout, axis);
    if (inner < 0)
        return number_of(pattern, own_stride(layout, axis));
    return trp_sym_mul(number_of(pattern, layout->dims[inner]), stride_of(pattern, layout, inner));
}

static void spell_out(const trp_pattern *pattern, const trp_layout *layout, trp_sym *dims,
                      trp_sym *strides)
{
    for (int axis = 0; axis < layout->rank; axis++) {
        dims[axis] = number_of(pattern, layout->dims[axis]);
        strides[axis] = stride_of(pattern, layout, axis);
    }
}

trp_value trp_pattern_view(const trp_pattern *pattern, trp_value base, int64_t offset,
                           const trp_layout *layout)
{
    trp_sym dims[TRP_MAX_RANK], strides[TRP_MAX_RANK];
    spell_out(pattern, layout, dims, strides);
    return trp_view(base, layout->rank, dims, strides,
                    trp_sym_add(base->offset, number_of(pattern, offset)));
}

trp_value trp_pattern_input(const trp_pattern *pattern, trp_graph *graph, size_t input,
                            const trp_layout *layout)
{
    trp_sym dims[TRP_MAX_RANK], strides[TRP_MAX_RANK], count = TRP_SYM(1), first = TRP_SYM(0);
    spell_out(pattern, layout, dims, strides);
    for (int axis = 0; axis < layout->rank; axis++) {
        if (layout->dims[axis] == 0) {
            count = first = TRP_SYM(0);
            break;
        }
        trp_sym span = trp_sym_mul(trp_sym_sub(dims[axis], TRP_SYM(1)), strides[axis]);
        if (layout->strides[axis] < 0)
            first = trp_sym_sub(first, span);
        count = (layout->strides[axis] < 0 ? trp_sym_sub : trp_sym_add)(count, span);
    }
    trp_value all = trp_new_tensor(graph, TRP_STORAGE_INPUT, layout->dtype, 1, &count, NULL);
    all->storage->input = input;
    return trp_view(all, layout->rank, dims, strides, first);
}
