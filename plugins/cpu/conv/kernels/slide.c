/* Depthwise conv, conv in narrow groups or of a few channels, and pooling, with adjacent channels
 * of the output along the lanes. Taps that fall on padding are skipped. */
#include "gemm/kernels/tile.h"

#include <math.h>

#define PIXELS TRP_SLIDING_PIXELS
#define MAX_TAPS 7
#define MAX_VECTORS (TRP_VECTOR_REGISTERS / 16)

/* A window of any other length goes in segments of this many taps, and then a tap at a time. */
#define SEGMENT 4

/* What an instance is compiled for. With `taps` or `stride` 0, it takes any. */
typedef struct form {
    trp_window_op op;
    int taps, stride, vectors;
    uint32_t inside; /* The positions of a line that are known not to be padding. */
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
    return f.op == TRP_WINDOW_WEIGH_GROUPS || f.op == TRP_WINDOW_WEIGH_FANNED;
}

TRP_INLINE bool broadcasts(form f)
{
    return f.op == TRP_WINDOW_WEIGH_ALL;
}

TRP_INLINE bool takes_only_whole_vectors(form f)
{
    return f.vectors > 1 ||
           (f.stride && TRP_LANES < 16 && f.op != TRP_WINDOW_WEIGH_FANNED && !broadcasts(f));
}

TRP_INLINE vf load_input(form f, const line *l, const float *from)
{
    vf value = broadcasts(f) ? vf_splat(*from) : load_lanes(from, l->lanes);
    if (permutes(f))
        value = vf_permute(value, l->sources);
    LOAD_ONCE(value);
    return value;
}

TRP_INLINE vf combine(form f, vf sum, vf input, vf weight)
{
    if (has_weights(f))
        return vf_accumulate(sum, input, weight);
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
    if (f.inside != UINT32_MAX)
        HOLD_IN_PLACE(l.inside);
    UNROLLED(i, (PIXELS - 1) * f.stride + f.taps) {
        if (i % f.stride < f.taps &&
            (f.inside >> i & 1 || __builtin_expect(l.inside >> i & 1, 1))) {
            vf value = {0};
            UNROLLED(v, f.vectors) {
                if (v == 0 || !broadcasts(f))
                    value = load_input(f, &l, input + v * TRP_LANES);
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
        segment.inside = bits_between(-segment.start, width->inputs - segment.start);
        f.inside = is_inside ? UINT32_MAX : 0;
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

/* The steps between the parts of a window, in bytes. They are found once, as the compiler must
 * assume that any store changes the geometry. */
typedef struct steps {
    trp_window_axis width;
    int64_t input_down, input_deep, input_channel;
    int64_t weights_down, weights_deep, weights_channel;
    int32_t group;
} steps;

TRP_INLINE steps steps_of(form f, const trp_slide *slide)
{
    const trp_window_axis *depth = &slide->geometry->axes[TRP_DEPTH], *height = depth + 1;
    const int64_t down = (f.taps ? f.taps : height[1].taps) * TRP_VECTOR_BYTES;
    return (steps){height[1],
                   height->dilation * height->step * 4,
                   depth->dilation * depth->step * 4,
                   slide->geometry->channel_step * 4,
                   down,
                   down * height->taps,
                   down * height->taps * depth->taps,
                   permutes(f) || broadcasts(f) ? slide->group_channels : 1};
}

TRP_INLINE void combine_lines(form f, vf *sums, const trp_slide *slide, const trp_slide_line *under,
                              line first, const steps *by)
{
    vd values[PIXELS];
    totals carried = {slide->device, .values = values};
    for (int64_t d = under->depth_taps; d > 0 && !carried.must_stop; d--) {
        line l = first;
        for (int64_t h = under->height_taps; h > 0 && !carried.must_stop; h--) {
            line member = l;
            for (int32_t i = 0; i < by->group; i++) {
                if (broadcasts(f))
                    __builtin_prefetch(trp_offset_by(member.input, 4 * l.start * by->width.step +
                                                                       TRP_BROADCAST_AHEAD_BYTES));
                if (f.taps)
                    combine_known_line(f, sums, member, by->width.step);
                else if (f.stride)
                    combine_long_line(f, sums, &carried, member, &by->width);
                else
                    combine_any_line(f, sums, &carried, member, &by->width);
                member.weights = trp_offset_by(member.weights, by->weights_channel);
                member.sources += 1;
                if (broadcasts(f))
                    member.input = trp_offset_by(member.input, by->input_channel);
            }
            l.input = trp_offset_by(l.input, by->input_down);
            l.weights = trp_offset_by(l.weights, by->weights_down);
        }
        first.input = trp_offset_by(first.input, by->input_deep);
        first.weights = trp_offset_by(first.weights, by->weights_deep);
    }
    if (!f.taps && carried.is_used)
        UNROLLED(p, PIXELS)
            sums[p] = __builtin_convertvector(
                carried.values[p] + __builtin_convertvector(sums[p], vd), vf);
}

/* Aims a line at the few input channels that the outputs from `column` on read. Returns the first.
 */
TRP_INLINE int64_t fan_out(line *l, const trp_slide *slide, int64_t column)
{
    const int32_t group = slide->group_channels;
    const int64_t fan = slide->columns / (slide->geometry->channels / group);
    const vf positions = __builtin_convertvector(vi_iota(), vf) + (float)(column % fan) + 0.5F;
    l->sources = __builtin_convertvector(positions / (float)fan, vi) * group;
    l->lanes = l->sources[l->lanes - 1] + group;
    return column / fan * group;
}

/* The share of a few vectors of PIXELS outputs, which come after `done` others on their line. */
TRP_INLINE void fetch_upcoming(form f, const trp_slide *slide, const trp_slide_line *under,
                               int64_t done)
{
    const int64_t bytes = PIXELS * f.vectors * f.stride * TRP_VECTOR_BYTES;
    const char *from = trp_offset_by(under->upcoming, 4 * done * f.stride);
    for (int64_t left = slide->upcoming_lines; left > 0; left--) {
        KEEP_IN_REGISTER(from);
        UNROLLED(j, (bytes + TRP_CACHE_LINE - 1) / TRP_CACHE_LINE)
            prefetch(trp_offset_by(from, j * TRP_CACHE_LINE));
        from = trp_offset_by(from, 4 * slide->geometry->axes[TRP_HEIGHT].step);
    }
}

/* Likewise for a few channels, of which each has less than a cache line in a step. */
TRP_INLINE void fetch_channels(const trp_slide *slide, const trp_slide_line *under, const steps *by,
                               int64_t start)
{
    const int64_t apart = by->input_channel == 4 ? TRP_CACHE_LINE : by->input_channel;
    const char *from = trp_offset_by(under->upcoming, 4 * start * by->width.step);
    for (int64_t left = slide->upcoming_lines; left > 0; left--) {
        for (int32_t i = 0; i < by->group; i++)
            prefetch(trp_offset_by(from, i * apart));
        from = trp_offset_by(from, 4 * slide->geometry->axes[TRP_HEIGHT].step);
    }
}

TRP_INLINE void slide_pixels(form f, const trp_slide *slide, const steps *by, int64_t pixel,
                             trp_range channels)
{
    const int64_t end = channels.first + channels.count;
    const int64_t pixels = TRP_MIN(slide->outputs.count - pixel, PIXELS);
    line l = {.start = (slide->outputs.first + pixel) * by->width.stride - by->width.pad,
              .vector_weights = by->group * by->weights_channel / 4,
              .sources = vi_iota() & -by->group};
    l.inside = bits_between(-l.start, by->width.inputs - l.start);
    /* A branch for each input costs as much as a short window's products. Mostly, only the first
     * and the last few can be padding. */
    form usual = f;
    if (TRP_LANES >= 8 && f.taps && f.taps * f.vectors <= 10 * f.stride && !permutes(f))
        usual.inside = bits_between(f.taps / 2, (PIXELS - 1) * f.stride + f.taps - f.taps / 2);

    const int64_t most = f.op == TRP_WINDOW_WEIGH_FANNED ? slide->fan_columns : TRP_LANES;
    int64_t weights = channels.first / TRP_LANES * l.vector_weights;
    for (int64_t c = channels.first; c < end; c += f.vectors * most) {
        const int64_t lanes = takes_only_whole_vectors(f) ? TRP_LANES : TRP_MIN(end - c, most);
        l.lanes = lanes;
        const int64_t channel = f.op == TRP_WINDOW_WEIGH_FANNED ? fan_out(&l, slide, c)
                                : broadcasts(f)                 ? 0
                                                                : c;
        const int64_t done = (slide->outputs.first + pixel) * slide->columns + c * PIXELS;
        const trp_slide_line *under = slide->lines, *last = under + slide->line_count;
        for (int64_t row = pixel; under < last; under++, row += slide->outputs.count) {
            KEEP_IN_REGISTER(row);
            l.input = trp_offset_by(under->input, 4 * channel);
            l.weights = trp_offset_by(under->weights, 4 * weights);
            if (f.op == TRP_WINDOW_WEIGH && f.stride)
                fetch_upcoming(f, slide, under, done);
            if (broadcasts(f) && c == 0)
                fetch_channels(slide, under, by, l.start);
            vf sums[PIXELS * MAX_VECTORS];
            UNROLLED(i, PIXELS * f.vectors)
                sums[i] = vf_splat(f.op == TRP_WINDOW_MAX ? -INFINITY : 0);
            if (usual.inside && (l.inside & usual.inside) == usual.inside)
                combine_lines(usual, sums, slide, under, l, by);
            else
                combine_lines(f, sums, slide, under, l, by);
            tile_finish(PIXELS, f.vectors, sums, slide->finish,
                        (tile_place){row, pixels, c, lanes});
        }
        weights += f.vectors * l.vector_weights;
    }
}

TRP_INLINE void slide_piece(form f, const trp_slide *slide, trp_range channels)
{
    const steps by = steps_of(f, slide);
    for (int64_t pixel = 0; pixel < slide->outputs.count; pixel += PIXELS)
        slide_pixels(f, slide, &by, pixel, channels);
}

/* Each form takes what channels it can of those that the forms before it left. The first few repay
 * their size only with 32 registers. */
/* clang-format off */
#if MAX_VECTORS > 1
#define EACH_WIDE_FORM(X) \
    X(WEIGH, 3, 1, 2) X(WEIGH, 3, 2, 2) X(WEIGH, 5, 1, 2) X(WEIGH_GROUPS, 3, 1, 2) \
    X(WEIGH_FANNED, 3, 2, 1) X(WEIGH_ALL, 3, 1, 2) X(WEIGH_ALL, 3, 2, 2) X(WEIGH, 2, 1, 2) \
    X(WEIGH, 2, 2, 2)
#else
#define EACH_WIDE_FORM(X)
#endif
#define EACH_FORM(X) \
    EACH_WIDE_FORM(X) \
    X(WEIGH, 3, 1, 1) X(WEIGH, 3, 2, 1) X(WEIGH, 5, 1, 1) X(WEIGH, 5, 2, 1) X(WEIGH, 7, 1, 1) \
    X(WEIGH_GROUPS, 3, 1, 1) X(WEIGH_GROUPS, 3, 2, 1) X(WEIGH, 7, 2, 1) \
    X(WEIGH_FANNED, 3, 1, 1) X(WEIGH, 0, 1, 1) X(WEIGH, 0, 2, 1) X(WEIGH_FANNED, 0, 1, 1) \
    X(WEIGH_FANNED, 0, 2, 1) X(WEIGH, 0, 0, 1) X(WEIGH_GROUPS, 0, 0, 1) X(WEIGH_FANNED, 0, 0, 1) \
    X(WEIGH_ALL, 3, 1, 1) X(WEIGH_ALL, 3, 2, 1) X(MAX, 0, 0, 1) X(ADD, 0, 0, 1)
/* clang-format on */

#define DEFINE_FORM(op, taps, stride, vectors)                                        \
    static void slide_##op##_##taps##_##stride##_##vectors(const trp_slide *slide,    \
                                                           trp_range channels)        \
    {                                                                                 \
        slide_piece((form){TRP_WINDOW_##op, taps, stride, vectors}, slide, channels); \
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
