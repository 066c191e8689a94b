/* Fourier transforms, and the windows and filters that go with them. */
#include "ops/formulas.h"

/* A transform up to this long is one matrix product. A longer one is split into two shorter ones.
 */
#define DIRECT_LENGTH 64

typedef struct complex_value {
    trp_value real, imaginary; /* NULL for no imaginary part. */
} complex_value;

/* e^(sign * 2 pi i * row * column / period), as [rows, columns]. */
static complex_value roots_of_unity(trp_graph *graph, trp_dtype dtype, trp_sym rows,
                                    trp_sym columns, trp_sym period, double sign)
{
    trp_value steps = multiply(trp_positions(graph, TRP_I64, rows, 1), trp_iota(graph, columns));
    steps = trp_cast(trp_binary(TRP_OP_REM, steps, sym_number(steps, period)), TRP_F64);
    trp_value angles = divide(times(steps, sign * 2 * M_PI), sym_number(steps, period));
    /* The rounding of pi would leave 1e-16 where a root lies on an axis. */
    trp_value sines = trp_unary(TRP_OP_SIN, angles), cosines = trp_unary(TRP_OP_COS, angles);
    trp_value tiny = number(angles, 1e-15);
    return (complex_value){
        trp_cast(zero_unless(less(tiny, trp_unary(TRP_OP_ABS, cosines)), cosines), dtype),
        trp_cast(zero_unless(less(tiny, trp_unary(TRP_OP_ABS, sines)), sines), dtype)};
}

static complex_value complex_product(trp_value (*product)(trp_value, trp_value), complex_value a,
                                     complex_value b)
{
    complex_value y = {product(a.real, b.real), product(a.real, b.imaginary)};
    if (!a.imaginary)
        return y;
    return (complex_value){subtract(y.real, product(a.imaginary, b.imaginary)),
                           add(y.imaginary, product(a.imaginary, b.real))};
}

/* The largest factor of a known length that is at most its square root; 1 if it is not to be split.
 */
static int64_t split_factor(trp_sym length)
{
    int64_t n;
    if (!trp_sym_constant(length, &n) || n <= DIRECT_LENGTH)
        return 1;
    int64_t factor = TRP_MIN((int64_t)sqrt((double)n), DIRECT_LENGTH);
    while (n % factor)
        factor--;
    return factor;
}

static trp_value fold(trp_value x, trp_sym outer, trp_sym inner)
{
    return x ? trp_flip_matrix(trp_split_axis(x, x->rank - 1, outer, inner)) : NULL;
}

static trp_value unfold(trp_value x, trp_sym bins)
{
    x = trp_merge_axes(trp_flip_matrix(x), x->rank - 2, x->rank);
    return part(x, x->rank - 1, TRP_SYM(0), bins);
}

/* The first `bins` terms of the transform along the last axis, by Cooley and Tukey's splitting. */
static complex_value split_transform(complex_value x, trp_sym bins, double sign)
{
    trp_graph *graph = x.real->graph;
    trp_sym length = last_dim(x.real), outer = TRP_SYM(split_factor(length));
    if (outer.value == 1)
        return complex_product(trp_matmul, x,
                               roots_of_unity(graph, x.real->dtype, length, bins, length, sign));
    trp_sym inner = trp_sym_floor_div(length, outer);
    x = split_transform(
        (complex_value){fold(x.real, outer, inner), fold(x.imaginary, outer, inner)}, outer, sign);
    x = complex_product(multiply, x,
                        roots_of_unity(graph, x.real->dtype, inner, outer, length, sign));
    x = split_transform((complex_value){trp_flip_matrix(x.real), trp_flip_matrix(x.imaginary)},
                        trp_sym_ceil_div(bins, outer), sign);
    return (complex_value){unfold(x.real, bins), unfold(x.imaginary, bins)};
}

/* Whether each of the first `bins` terms is its own mirror: the first and the middle one are. */
static trp_value is_own_mirror(trp_graph *graph, trp_sym bins, trp_sym length, int trailing)
{
    trp_value twice = times(trp_positions(graph, TRP_I64, bins, trailing), 2);
    return either(equal(twice, number(twice, 0)), equal(twice, sym_number(twice, length)));
}

/* For a real signal those terms are real. Noise or -0 there would turn a phase of pi into -pi. */
static complex_value transform(complex_value x, trp_sym bins, double sign)
{
    complex_value y = split_transform(x, bins, sign);
    if (!x.imaginary)
        y.imaginary = trp_select(is_own_mirror(y.real->graph, bins, last_dim(x.real), 0),
                                 number(y.real, 0), y.imaginary);
    return y;
}

/* From a last axis of one or two elements. */
static complex_value to_complex(const trp_node_args *args, trp_value x)
{
    int64_t parts = trp_pin(args->graph, last_dim(x));
    if (parts != 1 && parts != 2)
        TRP_MISFIT(args, "the last axis has size %" PRId64 ", not 1 (real) or 2 (complex)", parts);
    x = widen(x);
    return (complex_value){pick(x, x->rank - 1, 0), parts == 2 ? pick(x, x->rank - 1, 1) : NULL};
}

static trp_value from_complex(complex_value x, trp_dtype dtype)
{
    return trp_stack((trp_value[]){trp_cast(x.real, dtype), trp_cast(x.imaginary, dtype)}, 2,
                     x.real->rank);
}

static trp_value cut_or_pad(trp_value x, int axis, trp_sym length)
{
    trp_sym kept = trp_sym_min(x->dims[axis], length);
    x = trp_pad_axis(part(x, axis, TRP_SYM(0), kept), axis, TRP_SYM(0), trp_sym_sub(length, kept),
                     number(x, 0));
    return part(x, axis, TRP_SYM(0), length);
}

static trp_sym one_side(trp_sym length)
{
    return sym_plus(trp_sym_floor_div(length, TRP_SYM(2)), 1);
}

static trp_sym positive(const trp_node_args *args, const char *message, trp_sym length)
{
    TRP_REQUIRE(args->graph, trp_sym_less(TRP_SYM(0), length), message, TRP_NUMBER(length));
    return length;
}

/* Each term of a one-sided spectrum, but the first and the middle, also stands for its mirror. */
static trp_value with_mirrors(trp_value spectrum, int axis, trp_sym length)
{
    spectrum = cut_or_pad(spectrum, axis, one_side(length));
    trp_value alone = is_own_mirror(spectrum->graph, one_side(length), length, 1);
    return trp_select(alone, spectrum, times(spectrum, 2));
}

static void dft(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 2, TRP_MAX_RANK);
    int64_t given = trp_in(args, 2) ? trp_pin(args->graph, trp_sym_input(args, 2))
                                    : trp_attr_int(args, "axis", args->op.opset < 20 ? 1 : -2);
    int axis = trp_axis(args, given, x->rank), last = x->rank - 1;
    if (axis == last)
        TRP_MISFIT(args, "the last axis holds real and imaginary parts, and cannot be transformed");
    bool inverse = trp_attr_flag(args, "inverse", false),
         onesided = trp_attr_flag(args, "onesided", false);
    trp_sym length =
        inverse && onesided ? sym_times(sym_plus(x->dims[axis], -1), 2) : x->dims[axis];
    length = positive(args, "the transform has length {}",
                      trp_in(args, 1) ? trp_sym_input(args, 1) : length);

    /* A matrix product needs an axis before the transformed one. */
    x = trp_insert_axis(trp_move_axis(x, axis, last - 1), 0);
    if (inverse && onesided)
        x = with_mirrors(x, last, length);
    complex_value y = transform(to_complex(args, cut_or_pad(x, last, length)),
                                onesided && !inverse ? one_side(length) : length, inverse ? 1 : -1);
    if (inverse) {
        trp_value count = sym_number(y.real, length);
        y = (complex_value){divide(y.real, count), divide(y.imaginary, count)};
    }
    x = inverse && onesided ? trp_append_axes(trp_cast(y.real, x->dtype), 1)
                            : from_complex(y, x->dtype);
    args->out[0] = trp_move_axis(trp_remove_axis(x, 0), last - 1, axis);
}

static void stft(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 2, 3);
    x = trp_append_axes(x, 3 - x->rank);
    trp_sym step = positive(args, "frame_step is {}", trp_sym_input(args, 1));
    trp_sym length =
        trp_in(args, 3) ? trp_sym_input(args, 3) : trp_expect_rank(args, 2, 1, 1)->dims[0];
    TRP_REQUIRE(args->graph, sym_between(length, TRP_SYM(1), x->dims[1]),
                "frames of length {} do not fit a signal of shape {}", TRP_NUMBER(length),
                TRP_SHAPE_OF(x));
    trp_sym count = sym_plus(trp_sym_floor_div(trp_sym_sub(x->dims[1], length), step), 1);
    trp_value frames = trp_windows(x, 1, count, trp_sym_min(step, x->dims[1]), length, TRP_SYM(1));
    if (trp_in(args, 2))
        frames = multiply(frames, trp_insert_axis(TRP_EXPECT_DIMS(args, 2, length), 1));
    trp_sym bins = trp_attr_flag(args, "onesided", true) ? one_side(length) : length;
    args->out[0] = from_complex(transform(to_complex(args, frames), bins, -1), x->dtype);
}

enum {
    BLACKMAN,
    HAMMING,
    HANN
};

static void window(const trp_node_args *args)
{
    static const double cosine_terms[][3] = {
        [BLACKMAN] = {0.42, -0.5, 0.08}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [HANN] = {0.5, -0.5}};
    const double *terms = cosine_terms[args->def->variant];
    double chosen[3] = {0};
    if (args->def->variant == HAMMING && args->op.opset >= 29) {
        chosen[0] = trp_attr_real(args, "alpha", 0.54);
        chosen[1] = -trp_attr_real(args, "beta", 0.46);
        terms = chosen;
    }
    trp_sym size = positive(args, "the window has size {}", trp_sym_input(args, 0));
    trp_sym period =
        trp_sym_max(sym_plus(size, trp_attr_flag(args, "periodic", true) - 1), TRP_SYM(1));
    trp_value cosines = roots_of_unity(args->graph, TRP_F64, TRP_SYM(3), size, period, 1).real;
    trp_value y = add(times(pick(cosines, 0, 1), terms[1]), times(pick(cosines, 0, 2), terms[2]));
    args->out[0] = trp_cast(plus(y, terms[0]), trp_attr_dtype(args, "output_datatype", TRP_F32));
}

static trp_value real_input(const trp_node_args *args, size_t index)
{
    return trp_cast(trp_scalar_input(args, index), TRP_F64);
}

/* The mel scale, but for a factor that cancels. */
static trp_value to_mel(trp_value hertz)
{
    return trp_unary(TRP_OP_LOG1P, times(hertz, 1.0 / 700));
}

static void mel_weight_matrix(const trp_node_args *args)
{
    trp_sym bands = positive(args, "num_mel_bins is {}", trp_sym_input(args, 0));
    trp_sym length = positive(args, "dft_length is {}", trp_sym_input(args, 1));
    trp_value low = to_mel(real_input(args, 3)), high = to_mel(real_input(args, 4));
    trp_value step = divide(subtract(high, low), sym_number(low, sym_plus(bands, 2)));
    trp_value mels =
        add(multiply(trp_positions(args->graph, TRP_F64, sym_plus(bands, 2), 0), step), low);
    trp_value hertz = times(plus(trp_unary(TRP_OP_EXP, mels), -1), 700);
    trp_value edges =
        trp_unary(TRP_OP_FLOOR, divide(multiply(hertz, sym_number(hertz, sym_plus(length, 1))),
                                       real_input(args, 2)));
    trp_value left = part(edges, 0, TRP_SYM(0), bands), peak = part(edges, 0, TRP_SYM(1), bands);
    trp_value right = part(edges, 0, TRP_SYM(2), bands);
    trp_value bin = trp_positions(args->graph, TRP_F64, one_side(length), 1);
    trp_value foot = trp_select(less(bin, peak), left, right);
    trp_value slope = divide(subtract(bin, foot), subtract(peak, foot));
    trp_value y = trp_select(equal(bin, peak), number(bin, 1),
                             zero_unless(both(less(left, bin), less(bin, right)), slope));
    args->out[0] = trp_cast(y, trp_attr_dtype(args, "output_datatype", TRP_F32));
}

#define FOURIER_LIMITS .limits = "Quadratic in a length that is prime, or not fixed by the model."

static const trp_op_def rows[] = {
    {"BlackmanWindow", 17, 1, 1, 1, TRP_INDICES, window, 0, BLACKMAN},
    {"DFT", 17, 1, 3, 1, TRP_FLOATS, dft, FOURIER_LIMITS},
    {"HammingWindow", 17, 1, 1, 1, TRP_INDICES, window, 0, HAMMING},
    {"HannWindow", 17, 1, 1, 1, TRP_INDICES, window, 0, HANN},
    {"MelWeightMatrix", 17, 5, 5, 1, TRP_INDICES, mel_weight_matrix},
    {"STFT", 17, 2, 4, 1, TRP_FLOATS, stft, FOURIER_LIMITS},
};
TRP_FAMILY(trp_signal_ops, "Signal processing", rows);
