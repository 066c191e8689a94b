/* What the families write their formulas with. */
#pragma once

#include "ops/node_args.h"

#include <math.h>

/* ---- Elements ---- */

#define TRP_SHORTHAND(name, op)                            \
    static inline trp_value name(trp_value a, trp_value b) \
    {                                                      \
        return trp_binary(op, a, b);                       \
    }
TRP_SHORTHAND(add, TRP_OP_ADD)
TRP_SHORTHAND(subtract, TRP_OP_SUB)
TRP_SHORTHAND(multiply, TRP_OP_MUL)
TRP_SHORTHAND(divide, TRP_OP_DIV)
TRP_SHORTHAND(maximum, TRP_OP_MAX)
TRP_SHORTHAND(minimum, TRP_OP_MIN)
TRP_SHORTHAND(equal, TRP_OP_EQUAL)
TRP_SHORTHAND(less, TRP_OP_LESS)
TRP_SHORTHAND(at_most, TRP_OP_LESS_EQUAL)
TRP_SHORTHAND(both, TRP_OP_AND)
TRP_SHORTHAND(either, TRP_OP_OR)
#undef TRP_SHORTHAND

/* A scalar of `like`'s type. */
static inline trp_value number(trp_value like, double value)
{
    return trp_real(like->graph, like->dtype, value);
}

static inline trp_value sym_number(trp_value like, trp_sym value)
{
    return trp_cast(trp_from_sym(like->graph, value), like->dtype);
}

static inline trp_value plus(trp_value x, double term)
{
    return term == 0 ? x : add(x, number(x, term));
}

static inline trp_value times(trp_value x, double factor)
{
    return factor == 1 ? x : multiply(x, number(x, factor));
}

static inline trp_value square(trp_value x)
{
    return multiply(x, x);
}

static inline trp_value reciprocal(trp_value x)
{
    return divide(number(x, 1), x);
}

static inline trp_value clamp(trp_value x, trp_value low, trp_value high)
{
    return minimum(maximum(x, low), high);
}

static inline trp_value is_nan(trp_value x)
{
    return trp_unary(TRP_OP_NOT, equal(x, x));
}

static inline trp_value zero_unless(trp_value condition, trp_value x)
{
    return trp_select(condition, x, number(x, 0));
}

static inline trp_value widen(trp_value x)
{
    return trp_cast(x, trp_computed_dtype(x->dtype));
}

/* Narrow floats as f32, and other types as they are. */
static inline trp_value computable(trp_value x)
{
    return TRP_NARROW_FLOATS >> x->dtype & 1 ? trp_cast(x, TRP_F32) : x;
}

/* Floats as they are, and integers as f64. */
static inline trp_value as_real(trp_value x)
{
    return trp_dtype_is_float(x->dtype) ? x : trp_cast(x, TRP_F64);
}

/* The remainder with the sign of b. */
trp_value trp_floor_mod(trp_value a, trp_value b);
trp_value trp_power(trp_value x, double exponent);
/* From floats, to the nearest value that an integer type has. */
trp_value trp_saturate(trp_value x, trp_dtype dtype);
/* Whether 0 <= position < length. */
trp_value trp_within(trp_value position, trp_sym length);

/* ---- Sizes and axes ---- */

static inline trp_sym sym_plus(trp_sym a, int64_t term)
{
    return trp_sym_add(a, TRP_SYM(term));
}

static inline trp_sym sym_times(trp_sym a, int64_t factor)
{
    return trp_sym_mul(a, TRP_SYM(factor));
}

static inline trp_sym sym_between(trp_sym a, trp_sym low, trp_sym high)
{
    return trp_sym_and(trp_sym_less_equal(low, a), trp_sym_less_equal(a, high));
}

static inline trp_sym size_of(trp_value x)
{
    return trp_sym_product(x->dims, (size_t)x->rank);
}

static inline trp_sym last_dim(trp_value x)
{
    return x->dims[x->rank - 1];
}

static inline uint32_t axis_bit(int axis)
{
    return (uint32_t)1 << axis;
}

/* Axes first, first + 1, ..., end - 1. */
static inline uint32_t axis_span(int first, int end)
{
    return axis_bit(end) - axis_bit(first);
}

/* Requires that `divisor` divides `size`. */
trp_sym trp_exact_quotient(trp_graph *graph, trp_sym size, trp_sym divisor);
/* The number of elements along these axes. */
trp_sym trp_extent(trp_value x, uint32_t axes);
/* The element of an integer or bool tensor that has exactly one. */
trp_sym trp_only_sym(trp_value x);

/* ---- Views ---- */

#define TRP_RESHAPE(x, ...) trp_reshape(x, TRP_DIMS(__VA_ARGS__))
#define TRP_TRANSPOSE(x, ...) trp_transpose(x, (const int[]){__VA_ARGS__})

static inline trp_value part(trp_value x, int axis, trp_sym start, trp_sym length)
{
    return trp_slice(x, axis, start, length, TRP_SYM(1));
}

/* One position along an axis, without that axis. */
static inline trp_value pick(trp_value x, int axis, int64_t position)
{
    return trp_remove_axis(part(x, axis, TRP_SYM(position), TRP_SYM(1)), axis);
}

static inline trp_value flatten(trp_value x)
{
    return TRP_RESHAPE(x, size_of(x));
}

static inline trp_value expand_like(trp_value x, trp_value like)
{
    return trp_expand(x, like->rank, like->dims);
}

trp_value trp_as_scalar(trp_value x);
trp_value trp_reverse(trp_value x, int axis);
trp_value trp_move_axis(trp_value x, int from, int to);
/* Swaps the last two axes. */
trp_value trp_flip_matrix(trp_value x);
/* Adds `count` axes of size 1. */
trp_value trp_insert_axes(trp_value x, int axis, int count);
trp_value trp_append_axes(trp_value x, int count);
trp_value trp_remove_axes(trp_value x, uint32_t axes);
/* Turns one axis into [outer, inner]. */
trp_value trp_split_axis(trp_value x, int axis, trp_sym outer, trp_sym inner);
/* Turns axes first, ..., end - 1 into one. */
trp_value trp_merge_axes(trp_value x, int first, int end);
/* x's type and dims, with another size along one axis, and every element `value`. */
trp_value trp_filled_like(trp_value x, int axis, trp_sym length, trp_value value);
/* 0, 1, 2, ... along an axis that `trailing` axes of size 1 follow. */
trp_value trp_positions(trp_graph *graph, trp_dtype dtype, trp_sym length, int trailing);

/* ---- Composites that several families use ---- */

trp_value trp_join(trp_value a, trp_value b, int axis);
/* Joins along a new axis. */
trp_value trp_stack(const trp_value *parts, size_t count, int axis);
/* Both amounts are at least 0. */
trp_value trp_pad_axis(trp_value x, int axis, trp_sym before, trp_sym after, trp_value value);
/* ONNX's Gather: the indices' dims take the place of `axis`. */
trp_value trp_take(trp_value x, int axis, trp_value indices);
/* ONNX's GatherElements, where the indices broadcast with x's other axes. */
trp_value trp_take_along(trp_value x, int axis, trp_value indices);
/* Where that reads, if the indices may cover less than x. */
trp_selection trp_selection_along(int axis, trp_value indices);
/* A copy of x, updated there. */
trp_value trp_put_along(trp_scalar_op combine, trp_value x, int axis, trp_value indices,
                        trp_value updates);
/* The positions at which a bool vector is true. */
trp_value trp_true_positions(trp_value mask);

/* In these, reduced axes stay, with size 1. */
static inline trp_value sum(trp_value x, uint32_t axes)
{
    return trp_reduce(TRP_OP_REDUCE_SUM, x, axes);
}

trp_value trp_mean(trp_value x, uint32_t axes);
trp_value trp_any(trp_value mask, uint32_t axes);
/* The position of the first (or last) extreme, which `op` is the reduction for. */
trp_value trp_position_of(trp_scalar_op op, trp_value x, int axis, bool last);
trp_value trp_softmax(trp_value x, uint32_t axes);
trp_value trp_log_softmax(trp_value x, uint32_t axes);

typedef enum trp_activation_kind {
    TRP_AFFINE,
    TRP_CELU,
    TRP_ELU,
    TRP_HARD_SIGMOID,
    TRP_HARD_SWISH,
    TRP_LEAKY_RELU,
    TRP_MISH,
    TRP_RELU,
    TRP_SCALED_TANH,
    TRP_SIGMOID,
    TRP_SOFTPLUS,
    TRP_SOFTSIGN,
    TRP_SWISH,
    TRP_TANH,
    TRP_THRESHOLDED_RELU,
    TRP_ACTIVATION_COUNT
} trp_activation_kind;

typedef struct trp_activation_def {
    const char *name;
    int parameter_count;
    double alpha, beta; /* The defaults. */
} trp_activation_def;

extern const trp_activation_def trp_activations[TRP_ACTIVATION_COUNT];

trp_value trp_activate(trp_activation_kind kind, trp_value x, double alpha, double beta);

/* Whether the sequence has tensors, and they are known to have the same dims. */
bool trp_has_one_shape(trp_value list);
/* Cuts x into consecutive pieces, whose sizes must add up to the axis. */
void trp_cut(const trp_node_args *args, trp_value x, int axis, trp_syms sizes, trp_value *pieces);
/* Whether the node is a Pad that only adds fixed amounts of zeros after axis 1; and those amounts.
 */
bool trp_pads_image_with_zeros(const trp_node_args *args, trp_sym *before, trp_sym *after);
/* Pieces of size `each` that cover `length`: the last one takes what is left. */
trp_syms trp_even_sizes(trp_region *region, trp_sym length, trp_sym each, size_t count);
/* Concatenates tensors that must have one rank; along a new axis if `stack`. */
trp_value trp_checked_concat(const trp_node_args *args, const trp_value *parts, size_t count,
                             bool stack);
/* As NumPy's matmul: an operand may be a vector, and of any numeric type. */
trp_value trp_product(const trp_node_args *args, trp_value a, trp_value b);
/* From [batch, time, heads * size] to [batch, heads, time, size], and back. */
trp_value trp_split_heads(trp_value x, int64_t heads);
trp_value trp_merge_heads(trp_value x);
/* A Gemm's first input, transposed if it asks for that. */
trp_value trp_gemm_input(const trp_node_args *args);
/* Applies a Gemm's alpha, beta and third input. */
trp_value trp_finish_gemm(const trp_node_args *args, trp_value product);
/* The weight of a sample at this distance, for linear or for Keys' cubic interpolation. */
trp_value trp_linear_weight(trp_value distance);
trp_value trp_cubic_weight(trp_value distance, double a);
