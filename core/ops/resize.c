/* Resize and Upsample, one axis at a time. */
#include "ops/formulas.h"
#include "ops/scope.h"

#include <string.h>

enum mode {
    NEAREST,
    LINEAR,
    CUBIC
};
enum transform {
    HALF_PIXEL,
    SYMMETRIC,
    PYTORCH,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_NEAREST,
    CROP
};
enum rounding {
    PREFER_FLOOR,
    PREFER_CEIL,
    FLOOR,
    CEIL,
    /* Before opset 11: down when enlarging, and up when shrinking. */
    BY_SCALE
};

typedef struct method {
    const trp_node_args *args;
    enum mode mode;
    enum transform transform;
    enum rounding rounding;
    bool antialias, exclude_outside;
    double cubic_coefficient, extrapolation;
} method;

typedef struct stretch {
    int axis;
    trp_sym from, to;
    double scale;         /* 0 for exactly to / from. */
    trp_value start, end; /* Of the crop, as fractions of the axis. */
    trp_value computed;   /* The scale, if it is known only as the run goes. */
} stretch;

trp_value trp_linear_weight(trp_value distance)
{
    return maximum(subtract(number(distance, 1), trp_unary(TRP_OP_ABS, distance)),
                   number(distance, 0));
}

trp_value trp_cubic_weight(trp_value distance, double a)
{
    trp_value d = minimum(trp_unary(TRP_OP_ABS, distance), number(distance, 2));
    trp_value near = plus(multiply(plus(times(d, a + 2), -(a + 3)), square(d)), 1);
    trp_value far = times(multiply(plus(d, -1), square(plus(d, -2))), a);
    return trp_select(at_most(d, number(d, 1)), near, far);
}

static trp_value scale_of(const stretch *along, trp_value like)
{
    return along->computed ? trp_cast(along->computed, like->dtype) : number(like, along->scale);
}

/* A distance along the output, as one along the input. */
static trp_value unscaled(const stretch *along, trp_value distance)
{
    if (along->scale || along->computed)
        return divide(distance, scale_of(along, distance));
    return divide(multiply(distance, sym_number(distance, along->from)),
                  sym_number(distance, along->to));
}

/* Where in the input each output position lies. */
static trp_value source_positions(const method *how, const stretch *along, trp_dtype dtype)
{
    trp_value at = trp_positions(how->args->graph, dtype, along->to, 0);
    trp_value from = sym_number(at, along->from), to = sym_number(at, along->to);
    trp_value unrounded =
        along->scale || along->computed ? multiply(from, scale_of(along, at)) : to;
    trp_value several = less(number(at, 1), to), last = plus(from, -1);
    trp_value centered = plus(unscaled(along, plus(at, 0.5)), -0.5);
    switch (how->transform) {
    case SYMMETRIC:
        return add(centered,
                   multiply(times(from, 0.5), subtract(number(at, 1), divide(to, unrounded))));
    case PYTORCH:
        return zero_unless(several, centered);
    case ALIGN_CORNERS:
        return zero_unless(several, divide(multiply(at, last), plus(to, -1)));
    case ASYMMETRIC:
        return unscaled(along, at);
    case TF_NEAREST:
        return unscaled(along, plus(at, 0.5));
    case CROP: {
        trp_value start = trp_cast(along->start, dtype);
        trp_value span = multiply(subtract(trp_cast(along->end, dtype), start), last);
        return add(multiply(start, last),
                   trp_select(several, divide(multiply(at, span), plus(to, -1)), times(span, 0.5)));
    }
    default:
        return centered;
    }
}

static trp_value take_clamped(trp_value x, int axis, trp_value whole_positions)
{
    trp_value at = trp_cast(whole_positions, TRP_I64);
    return trp_take(x, axis, clamp(at, number(at, 0), sym_number(at, sym_plus(x->dims[axis], -1))));
}

static enum rounding rounding_along(const method *how, const stretch *along)
{
    return how->rounding != BY_SCALE ? how->rounding : along->scale < 1 ? CEIL : FLOOR;
}

static trp_value nearest(enum rounding rounding, trp_value at)
{
    double offset = rounding == PREFER_FLOOR ? -0.5 : rounding == PREFER_CEIL ? 0.5 : 0;
    return trp_unary(rounding == PREFER_FLOOR || rounding == CEIL ? TRP_OP_CEIL : TRP_OP_FLOOR,
                     plus(at, offset));
}

static trp_value rounded(const method *how, const stretch *along, trp_value at)
{
    if (how->rounding != BY_SCALE || !along->computed)
        return nearest(rounding_along(how, along), at);
    return trp_select(less(scale_of(along, at), number(at, 1)), nearest(CEIL, at),
                      nearest(FLOOR, at));
}

/* How many samples on each side of a position have any weight. */
static trp_sym reach(const method *how, const stretch *along)
{
    int64_t radius = how->mode == CUBIC ? 2 : 1;
    if (!how->antialias)
        return TRP_SYM(radius);
    if (along->computed) {
        trp_value scale = trp_cast(along->computed, TRP_F64);
        trp_value taps = trp_unary(TRP_OP_CEIL, divide(number(scale, (double)radius), scale));
        return trp_sym_max(trp_only_sym(trp_saturate(taps, TRP_I32)), TRP_SYM(radius));
    }
    trp_sym widened =
        along->scale ? TRP_SYM((int64_t)fmin(ceil((double)radius / along->scale), TRP_MAX_COUNT))
                     : trp_sym_ceil_div(sym_times(along->from, radius), along->to);
    return trp_sym_max(widened, TRP_SYM(radius));
}

static trp_value interpolate(const method *how, const stretch *along, trp_value x, trp_value at)
{
    const trp_node_args *args = how->args;
    trp_sym side = reach(how, along);
    trp_value taps = add(trp_positions(args->graph, at->dtype, sym_times(side, 2), 1),
                         subtract(trp_unary(TRP_OP_FLOOR, at), sym_number(at, sym_plus(side, -1))));
    trp_value distance = subtract(taps, at);
    if (how->antialias)
        distance = divide(distance, maximum(unscaled(along, number(at, 1)), number(at, 1)));
    trp_value weights = how->mode == LINEAR ? trp_linear_weight(distance)
                                            : trp_cubic_weight(distance, how->cubic_coefficient);
    if (how->exclude_outside)
        weights = zero_unless(trp_within(taps, along->from), weights);
    if (how->exclude_outside || how->antialias)
        weights = divide(weights, sum(weights, axis_bit(0)));
    int axis = along->axis;
    trp_value samples = take_clamped(x, axis, taps);
    weights = trp_append_axes(weights, x->rank - 1 - axis);
    if (how->antialias)
        return trp_remove_axis(sum(multiply(samples, weights), axis_bit(axis)), axis);
    /* So few terms are faster written out than as the rows of a reduction. */
    trp_value total = NULL;
    for (int64_t tap = 0; tap < 2 * side.value; tap++) {
        trp_value term = multiply(pick(samples, axis, tap), pick(weights, 0, tap));
        total = total ? add(total, term) : term;
    }
    return total;
}

static trp_value resize_axis(const method *how, const stretch *along, trp_value x)
{
    trp_value at = source_positions(how, along, x->dtype == TRP_F64 ? TRP_F64 : TRP_F32);
    trp_value y = how->mode == NEAREST ? take_clamped(x, along->axis, rounded(how, along, at))
                                       : interpolate(how, along, x, at);
    /* An axis that stays as it is must not mix its elements, even with weights of 0. */
    if (along->computed && how->mode != NEAREST && how->transform < TF_NEAREST)
        y = trp_select(equal(along->computed, number(along->computed, 1)),
                       take_clamped(x, along->axis, trp_iota(x->graph, along->to)), y);
    if (how->transform != CROP)
        return y;
    trp_value inside =
        both(at_most(number(at, 0), at), at_most(at, sym_number(at, sym_plus(along->from, -1))));
    return trp_select(trp_append_axes(inside, x->rank - 1 - along->axis), y,
                      number(y, how->extrapolation));
}

/* How many times the result simply repeats each element; 0 if it does something else. */
static int64_t repeats(const method *how, const stretch *along)
{
    trp_sym quotient;
    int64_t count;
    if (along->computed || how->transform == CROP || how->transform == TF_NEAREST ||
        !trp_sym_divides(along->to, along->from, &quotient) ||
        !trp_sym_constant(quotient, &count) || (along->scale && along->scale != (double)count))
        return 0;
    bool plain = how->transform == ASYMMETRIC
                     ? rounding_along(how, along) == FLOOR
                     : how->transform != ALIGN_CORNERS && how->rounding <= PREFER_CEIL;
    return count == 1 || (how->mode == NEAREST && plain) ? count : 0;
}

static void read_scales(const trp_node_args *args, trp_reals scales, stretch *stretches)
{
    for (size_t i = 0; i < scales.count; i++) {
        double scale = scales.items[i];
        if (!(scale > 0 && scale <= TRP_MAX_COUNT))
            TRP_REJECT(args, "a scale of %g is out of range", scale);
        stretches[i].scale = scale;
        stretches[i].to = scale == floor(scale) ? sym_times(stretches[i].from, (int64_t)scale)
                                                : trp_sym_scale(stretches[i].from, (float)scale);
    }
}

/* The parts of a Concat are read one by one, so that a constant 1 still leaves its axis alone. */
static void read_computed_scales(const trp_node_args *args, size_t input, stretch *stretches,
                                 size_t count)
{
    trp_value whole = TRP_EXPECT_DIMS(args, input, TRP_SYM((int64_t)count));
    const trp_node_args *producer = trp_producer(args, input);
    const bool is_joined = producer && strcmp(producer->def->name, "Concat") == 0;
    const trp_value *parts = is_joined ? producer->inputs : &whole;
    for (stretch *next = stretches; next < stretches + count; parts++) {
        trp_value scales = *parts;
        const int64_t length = trp_pin(args->graph, scales->dims[0]);
        if (length > stretches + count - next)
            TRP_MISFIT(args, "there are more than %zu scales", count);
        if (trp_is_constant(scales)) {
            read_scales(args, trp_to_reals(scales), next);
            next += length;
            continue;
        }
        for (int64_t i = 0; i < length; i++, next++) {
            trp_value scale = next->computed = trp_cast(pick(scales, 0, i), TRP_F32);
            trp_value size = multiply(scale, sym_number(scale, next->from));
            trp_value is_valid =
                both(less(number(scale, 0), scale), at_most(scale, number(scale, TRP_MAX_COUNT)));
            next->to =
                trp_only_sym(trp_saturate(trp_select(is_valid, size, number(size, -1)), TRP_I64));
            TRP_REQUIRE(args->graph, trp_sym_less_equal(TRP_SYM(0), next->to),
                        "the scale for axis {} is out of range", TRP_NUMBER(TRP_SYM(next->axis)));
        }
    }
}

static void read_sizes(const trp_node_args *args, trp_syms sizes, stretch *stretches)
{
    enum {
        STRETCH,
        NOT_LARGER,
        NOT_SMALLER
    } policy = TRP_CHOICE(args, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller");
    trp_checked_dims(args, sizes);
    double scale = policy == NOT_LARGER ? TRP_MAX_COUNT : 0;
    for (size_t i = 0; i < sizes.count; i++) {
        stretches[i].to = sizes.items[i];
        if (policy == STRETCH)
            continue;
        double ratio = (double)trp_pin(args->graph, sizes.items[i]) /
                       fmax((double)trp_pin(args->graph, stretches[i].from), 1);
        scale = policy == NOT_LARGER ? fmin(scale, ratio) : fmax(scale, ratio);
    }
    for (size_t i = 0; i < sizes.count && policy != STRETCH; i++) {
        double length = round(scale * (double)trp_pin(args->graph, stretches[i].from));
        stretches[i].scale = scale;
        stretches[i].to = TRP_SYM((int64_t)fmin(length, (double)TRP_MAX_TENSOR_BYTES));
    }
}

static size_t read_stretches(const method *how, stretch *stretches)
{
    const trp_node_args *args = how->args;
    trp_value x = trp_in(args, 0);
    int axes[TRP_MAX_RANK];
    size_t count = trp_axis_list(args, trp_attr_ints(args, "axes"), x->rank, axes);
    trp_value crop =
        how->transform == CROP ? TRP_EXPECT_DIMS(args, 1, TRP_SYM(2 * (int64_t)count)) : NULL;
    for (size_t i = 0; i < count; i++)
        stretches[i] =
            (stretch){axes[i], x->dims[axes[i]], .start = crop ? pick(crop, 0, (int64_t)i) : NULL,
                      .end = crop ? pick(crop, 0, (int64_t)(count + i)) : NULL};
    bool old = args->op.opset < 11 || args->def->max_inputs == 2;
    const size_t input = old ? 1 : 2;
    trp_syms sizes = old ? (trp_syms){0} : trp_argument_syms(args, "sizes", 3);
    if (!sizes.count && trp_in(args, input) && !trp_has_known_reals(trp_in(args, input))) {
        read_computed_scales(args, input, stretches, count);
        read_sizes(args, sizes, stretches);
        return count;
    }
    trp_reals scales = trp_argument_reals(args, "scales", input);
    if (scales.count + sizes.count != count || (scales.count && sizes.count))
        TRP_MISFIT(args,
                   "there are %zu scales and %zu sizes; one list must have %zu and the other none",
                   scales.count, sizes.count, count);
    read_scales(args, scales, stretches);
    read_sizes(args, sizes, stretches);
    return count;
}

static void resize(const trp_node_args *args)
{
    method how = {args, TRP_CHOICE(args, "mode", "nearest", "linear", "cubic"), ASYMMETRIC,
                  BY_SCALE};
    if (args->op.opset >= 11 && args->def->max_inputs > 2) {
        how.transform = TRP_CHOICE(args, "coordinate_transformation_mode", "half_pixel",
                                   "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize");
        how.rounding = TRP_CHOICE(args, "nearest_mode", "round_prefer_floor", "round_prefer_ceil",
                                  "floor", "ceil");
        how.antialias = trp_attr_flag(args, "antialias", false);
        how.exclude_outside = trp_attr_flag(args, "exclude_outside", false);
        how.extrapolation = trp_attr_real(args, "extrapolation_value", 0);
    }
    how.cubic_coefficient = trp_attr_real(args, "cubic_coeff_a", -0.75);
    stretch stretches[TRP_MAX_RANK];
    size_t count = read_stretches(&how, stretches);

    trp_value x = trp_in(args, 0);
    bool rounds = how.mode != NEAREST && !trp_dtype_is_float(x->dtype);
    if (how.mode != NEAREST)
        x = rounds ? trp_cast(x, trp_dtype_size(x->dtype) > 2 ? TRP_F64 : TRP_F32) : widen(x);
    int64_t copies[TRP_MAX_RANK] = {0};
    /* Inner axes are the slow ones to gather along, so they go while an enlargement is small. */
    for (size_t i = count; i-- > 0;) {
        int axis = stretches[i].axis;
        copies[axis] = repeats(&how, &stretches[i]);
        if (!copies[axis])
            x = resize_axis(&how, &stretches[i], x);
    }
    int rank = x->rank;
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = rank; axis-- > 0;) {
        dims[axis] = sym_times(x->dims[axis], TRP_MAX(copies[axis], 1));
        if (copies[axis] > 1) {
            x = trp_insert_axis(x, axis + 1);
            x = trp_filled_like(x, axis + 1, TRP_SYM(copies[axis]), x);
        }
    }
    x = trp_reshape(x, rank, dims);
    args->out[0] = rounds ? trp_saturate(trp_unary(TRP_OP_ROUND, x), trp_in(args, 0)->dtype)
                          : trp_cast(x, trp_in(args, 0)->dtype);
}

static const trp_op_def rows[] = {
    {"Resize", 10, 1, 4, 1, TRP_ALL_TYPES, resize, .ignored_inputs = 1 << 1},
    {"Upsample", 7, 1, 2, 1, TRP_ALL_TYPES, resize},
};
TRP_FAMILY(trp_resize_ops, "Resizing", rows);
