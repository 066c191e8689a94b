/* Depthwise conv, conv in narrow groups, and pooling, with adjacent channels along the lanes. Taps
 * that fall on padding are skipped. */
#include "gemm/kernels/tile.h"

#include <math.h>

/* Outputs held at once: with the weights of a 7-wide window, they just fit in 16 registers. */
#define PIXELS 7
#define MAX_TAPS 7
#define MAX_VECTORS (TRP_VECTOR_REGISTERS / 16)

/* A window of any other length goes in segments of this many taps, and then a tap at a time. */
#define SEGMENT 4

/* What an instance is compiled for. With `taps` or `stride` 0, it takes any. */
typedef struct form {
    trp_window_op op;
    int taps, stride, vectors;
} form;

typedef double vd __attribute__((vector_size(2 * TRP_VECTOR_BYTES)));

/* Where the sums of a long window move to, a block of terms at a time. */
typedef struct totals {
    const trp_cpu_device *device;
    int64_t terms; /* In the sums now. */
    bool is_used, must_stop;
    vd *values;
} totals;

static __attribute__((noinline)) void carry(vd *values, const vf *sums, bool is_first)
{
    for (int p = 0; p < PIXELS; p++)
        values[p] = (is_first ? (vd){0} : values[p]) + __builtin_convertvector(sums[p], vd);
}

/* One line of the input, under PIXELS outputs. */
typedef struct line {
    const float *input; /* At position 0. */
    int64_t start;      /* The position of the first output's first tap. */
    uint32_t inside;    /* Bit i is clear if position start + i is padding. */
    int64_t lanes;      /* Of the input. */
    const float *weights;
    int64_t vector_weights;
    vi sources; /* For groups and fans: the lane whose input each lane takes. */
} line;

TRP_INLINE bool has_weights(form f)
{
    return f.op != TRP_WINDOW_MAX && f.op != TRP_WINDOW_ADD;
}

TRP_INLINE bool permutes(form f)
{
    return has_weights(f) && f.op != TRP_WINDOW_WEIGH;
}

TRP_INLINE bool takes_only_whole_vectors(form f)
{
    return f.vectors > 1 || (f.stride && TRP_LANES < 16 && f.op != TRP_WINDOW_WEIGH_FANNED);
}

TRP_INLINE vf load_input(form f, const line *l, const float *from)
{
    vf value = load_lanes(from, l->lanes);
    if (permutes(f))
        value = vf_permute(value, l->sources);
    LOAD_ONCE(value);
    return value;
}

TRP_INLINE vf combine(form f, vf sum, vf input, vf weight)
{
    if (has_weights(f))
        return vf_fma(input, weight, sum);
    return f.op == TRP_WINDOW_MAX ? vf_max(sum, input) : sum + input;
}

/* Loads each input once, for all of the outputs that read it. */
TRP_INLINE void combine_known_line(form f, vf *sums, line l, int64_t step)
{
    vf taps[MAX_TAPS][MAX_VECTORS] = {0};
    if (has_weights(f))
        EACH_SUM(k, f.taps, v, f.vectors)
            taps[k][v] = vf_load(l.weights + v * l.vector_weights + k * TRP_LANES);
    const float *input = trp_offset_by(l.input, l.start * step * 4);
    if (!__builtin_constant_p(l.inside))
        KEEP_IN_REGISTER(l.inside);
    UNROLLED(i, (PIXELS - 1) * f.stride + f.taps) {
        if (i % f.stride < f.taps && __builtin_expect(l.inside >> i & 1, 1)) {
            UNROLLED(v, f.vectors) {
                vf value = load_input(f, &l, input + v * TRP_LANES);
                UNROLLED(k, f.taps) {
                    int64_t pixel = (i - k) / f.stride, sum = pixel * f.vectors + v;
                    if (i >= k && (i - k) % f.stride == 0 && pixel < PIXELS)
                        sums[sum] = combine(f, sums[sum], value, taps[k][v]);
                }
            }
        }
        input = trp_offset_by(input, step * 4);
        KEEP_IN_REGISTER(input);
    }
}

/* The bits from `first` up to `end`, of 32. */
TRP_INLINE uint32_t bits_between(int64_t first, int64_t end)
{
    first = TRP_MIN(TRP_MAX(first, 0), 32);
    end = TRP_MIN(TRP_MAX(end, first), 32);
    return (uint32_t)((UINT64_C(1) << end) - (UINT64_C(1) << first));
}

/* Comes before `terms` more of a form that takes any number of taps. */
TRP_INLINE bool make_room_for(form f, vf *sums, totals *carried, int64_t terms)
{
    if (__builtin_expect((carried->terms += terms) <= TRP_SUM_TERMS, 1))
        return true;
    if (f.op != TRP_WINDOW_MAX) {
        /* A copy, so that the sums stay in registers. */
        vf full[PIXELS];
        UNROLLED(p, PIXELS) {
            full[p] = sums[p];
            sums[p] = (vf){0};
        }
        carry(carried->values, full, !carried->is_used);
        carried->is_used = true;
    }
    carried->terms = terms;
    return !(carried->must_stop = trp_cpu_must_stop(carried->device, TRP_SUM_TERMS * PIXELS));
}

/* Takes as many whole segments of `f.taps` as there are from tap k on. Returns the next tap. */
TRP_INLINE int64_t combine_segments(form f, vf *sums, totals *carried, line l,
                                    const trp_window_axis *width, int64_t k, bool is_inside)
{
    for (; k + f.taps <= width->taps && make_room_for(f, sums, carried, f.taps); k += f.taps) {
        line segment = l;
        segment.start += k * width->dilation;
        segment.inside =
            is_inside ? UINT32_MAX : bits_between(-segment.start, width->inputs - segment.start);
        segment.weights = trp_offset_by(l.weights, k * TRP_VECTOR_BYTES);
        combine_known_line(f, sums, segment, width->step);
    }
    return k;
}

TRP_INLINE void combine_long_line(form f, vf *sums, totals *carried, line l,
                                  const trp_window_axis *width)
{
    int64_t k = 0;
    if (has_weights(f) && width->dilation == 1)
        k = combine_segments((form){f.op, SEGMENT, f.stride, f.vectors}, sums, carried, l, width, k,
                             false);
    const form single = {f.op, 1, f.stride, f.vectors};
    if (l.start >= 0 &&
        l.start + (width->taps - 1) * width->dilation + PIXELS * f.stride <= width->inputs)
        combine_segments(single, sums, carried, l, width, k, true);
    else
        combine_segments(single, sums, carried, l, width, k, false);
}

TRP_INLINE void combine_any_line(form f, vf *sums, totals *carried, line l,
                                 const trp_window_axis *width)
{
    for (int64_t k = 0; k < width->taps && make_room_for(f, sums, carried, 1); k++) {
        vf weight = has_weights(f) ? vf_load(l.weights + k * TRP_LANES) : (vf){0};
        UNROLLED(p, PIXELS) {
            uint64_t x = (uint64_t)(l.start + k * width->dilation) + p * (uint64_t)width->stride;
            if (x < (uint64_t)width->inputs)
                sums[p] = combine(f, sums[p], load_input(f, &l, l.input + (int64_t)x * width->step),
                                  weight);
        }
    }
}

TRP_INLINE void combine_lines(form f, vf *sums, const trp_slide *slide, line first, int32_t group,
                              int64_t taps)
{
    const trp_window_axis *depth = &slide->geometry->axes[TRP_DEPTH], *height = depth + 1;
    const trp_window_axis *width = height + 1;
    vd values[PIXELS];
    totals carried = {slide->device, .values = values};
    for (int64_t d = 0; d < slide->depth_taps && !carried.must_stop; d++) {
        line l = first;
        l.input = trp_offset_by(l.input, d * depth->dilation * depth->step * 4);
        l.weights = trp_offset_by(l.weights, d * height->taps * width->taps * TRP_VECTOR_BYTES);
        for (int64_t h = 0; h < slide->height_taps && !carried.must_stop; h++) {
            line member = l;
            for (int32_t i = 0; i < group; i++) {
                if (f.taps)
                    combine_known_line(f, sums, member, width->step);
                else if (f.stride)
                    combine_long_line(f, sums, &carried, member, width);
                else
                    combine_any_line(f, sums, &carried, member, width);
                member.weights = trp_offset_by(member.weights, taps * TRP_VECTOR_BYTES);
                member.sources += 1;
            }
            l.input = trp_offset_by(l.input, height->dilation * height->step * 4);
            l.weights = trp_offset_by(l.weights, width->taps * TRP_VECTOR_BYTES);
        }
    }
    if (!f.taps && carried.is_used)
        UNROLLED(p, PIXELS)
            sums[p] = __builtin_convertvector(
                carried.values[p] + __builtin_convertvector(sums[p], vd), vf);
}

/* Aims a line at the few input channels that the outputs from `column` on read. */
TRP_INLINE void fan_out(line *l, const trp_slide *slide, int64_t column)
{
    const int32_t group = slide->group_channels;
    const int64_t fan = slide->columns / (slide->geometry->channels / group);
    const int64_t first = column / fan * group;
    const vf positions = __builtin_convertvector(vi_iota(), vf) + (float)(column % fan) + 0.5F;
    l->sources = __builtin_convertvector(positions / (float)fan, vi) * group;
    l->lanes = l->sources[l->lanes - 1] + group;
    l->input = trp_offset_by(slide->input, first * 4);
}

/* The share of a few vectors of PIXELS outputs, which come after `done` others. */
TRP_INLINE void fetch_upcoming(const trp_slide *slide, int64_t done, int vectors)
{
    const int64_t bytes = PIXELS * vectors * TRP_VECTOR_BYTES;
    const char *from = trp_offset_by(slide->upcoming, 4 * done * slide->upcoming_ratio);
    for (int64_t i = 0; i < slide->upcoming_ratio; i++, from = trp_offset_by(from, bytes))
        UNROLLED(j, (bytes + TRP_CACHE_LINE - 1) / TRP_CACHE_LINE)
            prefetch(trp_offset_by(from, j * TRP_CACHE_LINE));
}

TRP_INLINE void slide_pixels(form f, const trp_slide *slide, int64_t pixel, trp_range channels)
{
    const trp_window_axis *width = &slide->geometry->axes[TRP_WIDTH];
    const int32_t group = permutes(f) ? slide->group_channels : 1;
    const int64_t taps = trp_geometry_taps(slide->geometry), end = channels.first + channels.count;
    const int64_t pixels = TRP_MIN(slide->outputs.count - pixel, PIXELS);
    line l = {.start = (slide->outputs.first + pixel) * width->stride - width->pad,
              .vector_weights = group * taps * TRP_LANES,
              .sources = vi_iota() & -group};
    l.inside = bits_between(-l.start, width->inputs - l.start);

    const int64_t most = f.op == TRP_WINDOW_WEIGH_FANNED ? slide->fan_columns : TRP_LANES;
    l.weights = trp_offset_by(slide->weights, channels.first * group * taps * 4);
    for (int64_t c = channels.first; c < end; c += f.vectors * most) {
        const int64_t lanes = takes_only_whole_vectors(f) ? TRP_LANES : TRP_MIN(end - c, most);
        l.lanes = lanes;
        l.input = trp_offset_by(slide->input, c * 4);
        if (f.op == TRP_WINDOW_WEIGH_FANNED)
            fan_out(&l, slide, c);
        if (f.op == TRP_WINDOW_WEIGH && slide->upcoming_ratio)
            fetch_upcoming(slide, (slide->outputs.first + pixel) * slide->columns + c * PIXELS,
                           f.vectors);
        vf sums[PIXELS * MAX_VECTORS];
        UNROLLED(i, PIXELS * f.vectors)
            sums[i] = vf_splat(f.op == TRP_WINDOW_MAX ? -INFINITY : 0);
        combine_lines(f, sums, slide, l, group, taps);
        l.weights = trp_offset_by(l.weights, f.vectors * l.vector_weights * 4);
        tile_finish(PIXELS, f.vectors, sums, slide->finish, (tile_place){pixel, pixels, c, lanes});
    }
}

/* Each form takes what channels it can of those that the forms before it left. The first few repay
 * their size only with 32 registers. */
/* clang-format off */
#if MAX_VECTORS > 1
#define EACH_WIDE_FORM(X) \
    X(WEIGH, 3, 1, 2) X(WEIGH, 3, 2, 2) X(WEIGH, 5, 1, 2) X(WEIGH_GROUPS, 3, 1, 2) \
    X(WEIGH_FANNED, 3, 2, 1)
#else
#define EACH_WIDE_FORM(X)
#endif
#define EACH_FORM(X) \
    EACH_WIDE_FORM(X) \
    X(WEIGH, 3, 1, 1) X(WEIGH, 3, 2, 1) X(WEIGH, 5, 1, 1) X(WEIGH, 5, 2, 1) X(WEIGH, 7, 1, 1) \
    X(WEIGH_GROUPS, 3, 1, 1) X(WEIGH_GROUPS, 3, 2, 1) X(WEIGH, 7, 2, 1) \
    X(WEIGH_FANNED, 3, 1, 1) X(WEIGH, 0, 1, 1) X(WEIGH, 0, 2, 1) X(WEIGH_FANNED, 0, 1, 1) \
    X(WEIGH_FANNED, 0, 2, 1) X(WEIGH, 0, 0, 1) X(WEIGH_GROUPS, 0, 0, 1) X(WEIGH_FANNED, 0, 0, 1) \
    X(MAX, 0, 0, 1) X(ADD, 0, 0, 1)
/* clang-format on */

#define DEFINE_FORM(op, taps, stride, vectors)                                                    \
    static void slide_##op##_##taps##_##stride##_##vectors(const trp_slide *slide,                \
                                                           trp_range channels)                    \
    {                                                                                             \
        for (int64_t pixel = 0; pixel < slide->outputs.count; pixel += PIXELS)                    \
            slide_pixels((form){TRP_WINDOW_##op, taps, stride, vectors}, slide, pixel, channels); \
    }
EACH_FORM(DEFINE_FORM)

#define LIST_FORM(op, taps, stride, vectors) \
    {{TRP_WINDOW_##op, taps, stride, vectors}, slide_##op##_##taps##_##stride##_##vectors},
static const struct {
    form form;
    void (*run)(const trp_slide *slide, trp_range channels);
} instances[] = {EACH_FORM(LIST_FORM)};

void TRP_ISA(slide)(const trp_slide *slide)
{
    const trp_window_axis *width = &slide->geometry->axes[TRP_WIDTH];
    const bool is_long =
        trp_geometry_taps(slide->geometry) * TRP_MAX(slide->group_channels, 1) > TRP_SUM_TERMS;
    trp_range left = {0, slide->columns};
    for (size_t i = 0; left.count > 0; i++) {
        const form *f = &instances[i].form;
        if (f->op != slide->op || (f->stride && f->stride != width->stride) ||
            (f->taps && (f->taps != width->taps || width->dilation != 1 || is_long)))
            continue;
        int64_t count =
            takes_only_whole_vectors(*f) ? left.count & -(f->vectors * TRP_LANES) : left.count;
        if (count > 0)
            instances[i].run(slide, (trp_range){left.first, count});
        left = (trp_range){left.first + count, left.count - count};
    }
}
