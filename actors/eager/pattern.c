#include "actors/eager/pattern.h"

#include <stdlib.h>
#include <string.h>

/* The first variable's code. Lower numbers stand for themselves. */
#define FIRST_VARIABLE 2
/* Comes before a number that gets no variable. */
#define LITERAL 127

typedef struct view_codes {
    size_t size;
    char bytes[(2 * TRP_MAX_RANK + 1) * (2 + sizeof(int64_t))];
} view_codes;

static void add_code(view_codes *codes, int code)
{
    codes->bytes[codes->size++] = (char)code;
}

static size_t index_of_value(const trp_pattern *pattern, int64_t magnitude)
{
    size_t index = 0;
    while (index < pattern->value_count && pattern->values[index] != magnitude)
        index++;
    return index;
}

static void encode_number(trp_pattern *pattern, view_codes *codes, int64_t number)
{
    int64_t magnitude = llabs(number), code = magnitude;
    if (magnitude >= FIRST_VARIABLE) {
        size_t index = index_of_value(pattern, magnitude);
        if (index == TRP_MAX_PLAN_SIZES || magnitude > TRP_MAX_TENSOR_BYTES) {
            pattern->is_exact = true;
            add_code(codes, LITERAL);
            memcpy(codes->bytes + codes->size, &number, sizeof number);
            codes->size += sizeof number;
            return;
        }
        if (index == pattern->value_count)
            pattern->values[pattern->value_count++] = magnitude;
        code = FIRST_VARIABLE + (int64_t)index;
    }
    add_code(codes, (int)(number < 0 ? -code : code));
}

/* The axis whose whole length is this one's stride, or -1. Its own stride is a smaller one. */
static int stepped_over(const trp_array_layout *layout, int axis)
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
static int64_t own_stride(const trp_array_layout *layout, int axis)
{
    return layout->dims[axis] > 1 ? layout->strides[axis] : 1;
}

/* The compiler's choices rest on the order of the strides and the rough number of elements. They
 * are in the key, so that a call's plan is the same whichever sizes came first. */
void trp_pattern_add_view(trp_pattern *pattern, trp_region *region, trp_key *key, int64_t offset,
                          const trp_array_layout *layout)
{
    view_codes codes;
    codes.size = 0;
    uint64_t count = 1;
    add_code(&codes, layout->rank);
    encode_number(pattern, &codes, offset);
    for (int axis = 0; axis < layout->rank; axis++) {
        int inner = stepped_over(layout, axis), smaller = 0;
        for (int other = 0; other < layout->rank; other++)
            smaller += llabs(own_stride(layout, other)) < llabs(own_stride(layout, axis));
        add_code(&codes, smaller);
        encode_number(pattern, &codes, layout->dims[axis]);
        if (inner >= 0)
            add_code(&codes, FIRST_VARIABLE + TRP_MAX_PLAN_SIZES + 1 + inner);
        else
            encode_number(pattern, &codes, own_stride(layout, axis));
        count *= (uint64_t)layout->dims[axis];
    }
    add_code(&codes, __builtin_clzll(count | 0xff) / 4);
    trp_key_add(region, key, codes.bytes, codes.size);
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

static trp_sym symbolic_number(const trp_pattern *pattern, int64_t number)
{
    if (pattern->is_exact || llabs(number) < FIRST_VARIABLE)
        return TRP_SYM(number);
    return trp_sym_mul(pattern->variables[index_of_value(pattern, llabs(number))],
                       TRP_SYM(number < 0 ? -1 : 1));
}

static trp_sym symbolic_stride(const trp_pattern *pattern, const trp_array_layout *layout, int axis)
{
    int inner = stepped_over(layout, axis);
    if (inner < 0)
        return symbolic_number(pattern, own_stride(layout, axis));
    return trp_sym_mul(symbolic_number(pattern, layout->dims[inner]),
                       symbolic_stride(pattern, layout, inner));
}

static void symbolic_layout(const trp_pattern *pattern, const trp_array_layout *layout,
                            trp_sym *dims, trp_sym *strides)
{
    for (int axis = 0; axis < layout->rank; axis++) {
        dims[axis] = symbolic_number(pattern, layout->dims[axis]);
        strides[axis] = symbolic_stride(pattern, layout, axis);
    }
}

trp_value trp_pattern_view(const trp_pattern *pattern, trp_value base, int64_t offset,
                           const trp_array_layout *layout)
{
    trp_sym dims[TRP_MAX_RANK], strides[TRP_MAX_RANK];
    symbolic_layout(pattern, layout, dims, strides);
    return trp_view(base, layout->rank, dims, strides,
                    trp_sym_add(base->offset, symbolic_number(pattern, offset)));
}

trp_value trp_pattern_input(const trp_pattern *pattern, trp_graph *graph, size_t input,
                            const trp_array_layout *layout)
{
    trp_sym dims[TRP_MAX_RANK], strides[TRP_MAX_RANK], count = TRP_SYM(1), first = TRP_SYM(0);
    symbolic_layout(pattern, layout, dims, strides);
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
