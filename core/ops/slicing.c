/* Slicing, splitting, joining and padding. */
#include "ops/formulas.h"

trp_value trp_checked_concat(const trp_node_args *args, const trp_value *parts, size_t count,
                             bool stack)
{
    int rank = parts[0]->rank;
    for (size_t i = 1; i < count; i++)
        if (parts[i]->rank != rank)
            TRP_MISFIT(args, "cannot join tensors of rank %d and %d", rank, parts[i]->rank);
    int64_t given =
        args->op.opset < 4 ? trp_attr_int(args, "axis", 1) : trp_required_int(args, "axis");
    int axis = trp_axis(args, given, rank + stack);
    return stack ? trp_stack(parts, count, axis) : trp_concat(parts, count, axis);
}

static void concat(const trp_node_args *args)
{
    args->out[0] = trp_checked_concat(args, trp_ins(args, 0, args->op.input_count),
                                      args->op.input_count, false);
}

void trp_cut(const trp_node_args *args, trp_value x, int axis, trp_syms sizes, trp_value *pieces)
{
    trp_sym end = TRP_SYM(0);
    for (size_t i = 0; i < sizes.count; i++) {
        trp_checked_dims(args, (trp_syms){&sizes.items[i], 1});
        end = trp_sym_add(end, sizes.items[i]);
    }
    TRP_REQUIRE(args->graph, trp_sym_equal(end, x->dims[axis]),
                "the pieces add up to {}, but the axis has size {}", TRP_NUMBER(end),
                TRP_NUMBER(x->dims[axis]));
    trp_sym start = TRP_SYM(0);
    for (size_t i = 0; i < sizes.count; i++) {
        pieces[i] = part(x, axis, start, sizes.items[i]);
        start = trp_sym_add(start, sizes.items[i]);
    }
}

trp_syms trp_even_sizes(trp_region *region, trp_sym length, trp_sym each, size_t count)
{
    trp_sym *sizes = TRP_NEW_ARRAY(region, trp_sym, count);
    for (size_t i = 0; i < count; i++)
        sizes[i] = i + 1 < count ? each : trp_sym_sub(length, sym_times(each, (int64_t)i));
    return (trp_syms){sizes, count};
}

static void split(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    int axis = trp_attr_axis(args, 0, x->rank);
    size_t count = args->op.output_count;
    trp_syms sizes = trp_argument_syms(args, "split", 1);
    if (sizes.count == 0) {
        trp_sym length = x->dims[axis], pieces = TRP_SYM((int64_t)count);
        trp_sym each = args->op.opset < 18 ? trp_exact_quotient(args->graph, length, pieces)
                                           : trp_sym_ceil_div(length, pieces);
        sizes = trp_even_sizes(args->region, length, each, count);
    }
    if (sizes.count != count || trp_attr_int(args, "num_outputs", (int64_t)count) != (int64_t)count)
        TRP_REJECT(args, "the number of pieces is not that of the outputs, %zu", count);
    trp_cut(args, x, axis, sizes, args->out);
}

static trp_sym slice_bound(trp_sym bound, trp_sym length, trp_sym low, trp_sym high)
{
    /* Exporters write "to the end" as a huge number, and no axis is so long. */
    int64_t value;
    if (trp_sym_constant(bound, &value) && value >= TRP_MAX_TENSOR_BYTES)
        return high;
    bound = trp_sym_select(trp_sym_less(bound, TRP_SYM(0)), trp_sym_add(bound, length), bound);
    return trp_sym_min(trp_sym_max(bound, low), high);
}

static trp_value slice_axis(trp_value x, int axis, trp_sym start, trp_sym end, trp_sym step)
{
    trp_sym length = x->dims[axis], zero = TRP_SYM(0);
    TRP_REQUIRE(x->graph, trp_sym_not(trp_sym_equal(step, zero)), "a step is 0");
    trp_sym forward = trp_sym_less(zero, step);
    if (!trp_sym_is_late(forward))
        forward = TRP_SYM(trp_decide(x->graph, forward, true));
    const trp_sym before_first = sym_plus(forward, -1), last = trp_sym_add(length, before_first);
    start = slice_bound(start, length, zero, last);
    end = slice_bound(end, length, before_first, last);
    trp_sym count = trp_sym_max(trp_sym_ceil_div(trp_sym_sub(end, start), step), zero);
    return trp_slice(x, axis, trp_sym_max(start, zero), count, step);
}

static void slice(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_syms starts = trp_argument_syms(args, "starts", 1),
             ends = trp_argument_syms(args, "ends", 2);
    trp_syms steps = trp_argument_syms(args, "steps", 4);
    trp_ints given = trp_argument_ints(args, "axes", 3);
    if (!starts.items || !ends.items)
        TRP_REJECT(args, "the starts or ends are missing");
    int axes[TRP_MAX_RANK];
    size_t available = trp_axis_list(args, given, x->rank, axes), count = starts.count;
    if (count > available || ends.count != count || (given.items && given.count != count) ||
        (steps.items && steps.count != count))
        TRP_MISFIT(args, "starts, ends, axes and steps must have one length, of at most %d",
                   x->rank);
    for (size_t i = 0; i < count; i++)
        x = slice_axis(x, axes[i], starts.items[i], ends.items[i],
                       steps.items ? steps.items[i] : TRP_SYM(1));
    args->out[0] = x;
}

enum pad_mode {
    CONSTANT,
    REFLECT,
    EDGE,
    WRAP
};

/* From this many elements on, three copies of slices are faster than one gather. */
#define LARGE_PAD 16384
/* Each one triples the copies. */
#define MOST_SLICED_AXES 3

typedef struct padding {
    enum pad_mode mode;
    trp_value value;
    trp_sym before[TRP_MAX_RANK], after[TRP_MAX_RANK];
} padding;

/* Each of these axes' amounts is from 0 to less than its length. The borders of an outer axis are
 * padded by themselves, so that no copy reads another's result. */
static trp_value pad_with_slices(trp_value x, const padding *how, uint32_t axes)
{
    if (!axes)
        return x;
    int axis = __builtin_ctz(axes);
    enum pad_mode mode = how->mode;
    trp_sym before = how->before[axis], length = x->dims[axis], last = sym_plus(length, -1);
    trp_sym step = TRP_SYM(mode == REFLECT ? -1 : mode == WRAP);
    trp_sym head = mode == REFLECT ? before
                   : mode == WRAP  ? trp_sym_sub(length, before)
                                   : TRP_SYM(0);
    trp_sym tail = mode == REFLECT ? sym_plus(last, -1) : mode == WRAP ? TRP_SYM(0) : last;
    trp_value parts[] = {trp_slice(x, axis, head, before, step), x,
                         trp_slice(x, axis, tail, how->after[axis], step)};
    for (size_t i = 0; i < TRP_COUNTOF(parts); i++)
        parts[i] = pad_with_slices(parts[i], how, axes & (axes - 1));
    return trp_concat(parts, TRP_COUNTOF(parts), axis);
}

static bool suits_slices(trp_value x, const padding *how, int axis)
{
    trp_sym last = sym_plus(x->dims[axis], -1);
    trp_sym fits = trp_sym_and(sym_between(how->before[axis], TRP_SYM(0), last),
                               sym_between(how->after[axis], TRP_SYM(0), last));
    return how->mode != CONSTANT && trp_sym_estimate(size_of(x), 16) >= LARGE_PAD &&
           trp_assume(x->graph, fits);
}

static trp_value pad_from_itself(trp_value x, int axis, trp_sym before, trp_sym after,
                                 enum pad_mode mode)
{
    trp_sym length = x->dims[axis], last = sym_plus(length, -1);
    trp_value at = trp_iota(x->graph, trp_sym_add(length, trp_sym_add(before, after)));
    at = subtract(at, sym_number(at, before));
    if (mode == EDGE) {
        at = clamp(at, number(at, 0), sym_number(at, last));
    } else if (mode == WRAP) {
        /* A negative index counts from the end. */
        at = trp_binary(TRP_OP_REM, at, sym_number(at, length));
    } else {
        trp_value period = sym_number(at, sym_times(last, 2));
        at = trp_binary(TRP_OP_REM, trp_unary(TRP_OP_ABS, at), period);
        at = minimum(at, subtract(period, at));
    }
    return trp_take(x, axis, at);
}

/* A negative amount crops. */
static trp_value pad_axis(trp_value x, int axis, trp_sym before, trp_sym after, enum pad_mode mode,
                          trp_value value)
{
    static const char overcropped[] = "pads {} and {} crop more than size {}";
    trp_sym zero = TRP_SYM(0);
    trp_sym start = trp_sym_max(sym_times(before, -1), zero);
    trp_sym kept = trp_sym_add(trp_sym_sub(x->dims[axis], start), trp_sym_min(after, zero));
    trp_sym fits = trp_sym_less_equal(zero, kept);
    /* One end may crop into what the other adds. */
    if (mode == CONSTANT && !trp_assume(x->graph, fits)) {
        const trp_sym length = trp_sym_add(x->dims[axis], trp_sym_add(before, after));
        TRP_REQUIRE(x->graph, trp_sym_less_equal(zero, length), overcropped, TRP_NUMBER(before),
                    TRP_NUMBER(after), TRP_NUMBER(x->dims[axis]));
        kept = trp_sym_max(kept, zero);
        before = trp_sym_min(trp_sym_max(before, zero), length);
        return trp_pad_axis(part(x, axis, trp_sym_min(start, x->dims[axis]), kept), axis, before,
                            trp_sym_sub(length, trp_sym_add(before, kept)), value);
    }
    TRP_REQUIRE(x->graph, fits, overcropped, TRP_NUMBER(before), TRP_NUMBER(after),
                TRP_NUMBER(x->dims[axis]));
    x = part(x, axis, start, kept);
    before = trp_sym_max(before, zero);
    after = trp_sym_max(after, zero);
    if (mode == CONSTANT || trp_sym_is(trp_sym_add(before, after), 0))
        return trp_pad_axis(x, axis, before, after, value);
    return pad_from_itself(x, axis, before, after, mode);
}

static padding read_padding(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    padding how = {TRP_CHOICE(args, "mode", "constant", "reflect", "edge", "wrap"),
                   trp_in(args, 2) ? trp_scalar_input(args, 2)
                                   : number(x, trp_attr_real(args, "value", 0))};
    trp_syms pads = trp_argument_syms(args, args->op.opset < 2 ? "paddings" : "pads", 1);
    int axes[TRP_MAX_RANK];
    size_t count = trp_axis_list(args, trp_argument_ints(args, "axes", 3), x->rank, axes);
    if (pads.count != 2 * count)
        TRP_MISFIT(args, "there are %zu pads for %zu axes", pads.count, count);
    for (size_t i = 0; i < count; i++) {
        how.before[axes[i]] = pads.items[i];
        how.after[axes[i]] = pads.items[count + i];
    }
    return how;
}

static void pad(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    padding how = read_padding(args);
    uint32_t sliced = 0;
    for (int axis = x->rank; axis-- > 0;) {
        trp_sym before = how.before[axis], after = how.after[axis];
        /* Pads that come as an input are mostly 0, and each that is not costs a copy. */
        trp_sym none =
            trp_sym_and(trp_sym_equal(before, TRP_SYM(0)), trp_sym_equal(after, TRP_SYM(0)));
        if (!trp_sym_is_late(none) && trp_decide(args->graph, none, false))
            continue;
        if (__builtin_popcount(sliced) < MOST_SLICED_AXES && suits_slices(x, &how, axis))
            sliced |= axis_bit(axis);
        else
            x = pad_axis(x, axis, before, after, how.mode, how.value);
    }
    args->out[0] = pad_with_slices(x, &how, sliced);
}

bool trp_pads_image_with_zeros(const trp_node_args *args, trp_sym *before, trp_sym *after)
{
    if (args->def->lower != pad || (trp_in(args, 1) && !trp_is_constant(trp_in(args, 1))))
        return false;
    padding how = read_padding(args);
    if (how.mode != CONSTANT || !trp_is_constant(how.value) ||
        trp_to_reals(how.value).items[0] != 0)
        return false;
    for (int axis = 0; axis < trp_in(args, 0)->rank; axis++) {
        int64_t least = TRP_MIN(how.before[axis].value, how.after[axis].value);
        int64_t most = TRP_MAX(how.before[axis].value, how.after[axis].value);
        if (least < 0 || most > (axis < 2 ? 0 : TRP_MAX_COUNT))
            return false;
        before[axis] = how.before[axis];
        after[axis] = how.after[axis];
    }
    return true;
}

static void center_crop_pad(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    trp_syms sizes = trp_argument_syms(args, "shape", 1);
    int axes[TRP_MAX_RANK];
    size_t count = trp_axis_list(args, trp_attr_ints(args, "axes"), x->rank, axes);
    if ((size_t)trp_checked_dims(args, sizes) != count)
        TRP_MISFIT(args, "there are %zu sizes for %zu axes", sizes.count, count);
    for (size_t i = 0; i < count; i++) {
        trp_sym growth = trp_sym_sub(sizes.items[i], x->dims[axes[i]]);
        trp_sym before = trp_sym_trunc_div(growth, TRP_SYM(2));
        x = pad_axis(x, axes[i], before, trp_sym_sub(growth, before), CONSTANT, number(x, 0));
    }
    args->out[0] = x;
}

static const trp_op_def rows[] = {
    {"CenterCropPad", 18, 2, 2, 1, TRP_ALL_TYPES, center_crop_pad},
    {"Concat", 1, 1, TRP_MANY, 1, TRP_EVERY_TYPE, concat},
    {"Pad", 1, 1, 4, 1, TRP_EVERY_TYPE, pad},
    {"Slice", 1, 1, 5, 1, TRP_EVERY_TYPE, slice},
    {"Split", 1, 1, 2, TRP_MANY, TRP_EVERY_TYPE, split},
};
TRP_FAMILY(trp_slicing_ops, "Slicing, joining and padding", rows);
