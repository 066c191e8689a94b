/* Pools one axis after the other, when a line's pixels lie end to end. The lines under the window
 * are first combined into one, as plain runs of floats. Its pixels are then combined in turn. */
#include "gemm/kernels/tile.h"

#include <math.h>

#define AT_ONCE TRP_POOL_BLOCK

TRP_INLINE vf combine(bool adds, vf a, vf b)
{
    return adds ? a + b : vf_max(a, b);
}

TRP_INLINE vf identity(bool adds)
{
    return vf_splat(adds ? 0 : -INFINITY);
}

/* Stores whole vectors. */
TRP_INLINE void fill(bool adds, float *to, int64_t count)
{
    for (int64_t i = 0; i < count; i += TRP_LANES)
        vf_store(to + i, identity(adds));
}

/* Runs of floats to be combined: `count` of them, `step` bytes apart, and that again in depth. */
typedef struct runs {
    int64_t count, step;
    int64_t layers, layer_step;
} runs;

/* A block is either adjacent vectors or the same vector of several pixels. */
TRP_INLINE void combine_block(bool adds, int vectors, int64_t lanes, runs of, const char *from,
                              int64_t apart, vf *results)
{
    UNROLLED(v, vectors)
        results[v] = load_lanes(from + v * apart, lanes);
    const char *next = from;
    for (int64_t layers = of.layers, left = of.count - 1;;) {
        for (; left > 0; left--) {
            next = trp_offset_by(next, of.step);
            KEEP_IN_REGISTER(next);
            UNROLLED(v, vectors)
                results[v] = combine(adds, results[v], load_lanes(next + v * apart, lanes));
        }
        if (--layers == 0)
            return;
        from = trp_offset_by(from, of.layer_step);
        next = trp_offset_by(from, -of.step);
        left = of.count;
    }
}

/* Lines of input to fetch, at the same offsets as those that are read. */
typedef struct upcoming {
    const char *first;
    int64_t lines, step;
} upcoming;

/* Combines `count` floats of each run. `divisor` may be NULL. */
TRP_INLINE void combine_runs(bool adds, runs of, const float *from, float *to, int64_t count,
                             upcoming ahead, const float *divisor)
{
    const vf divisors = vf_splat(divisor ? *divisor : 1);
    vf results[AT_ONCE];
    int64_t i = 0;
    for (; i + AT_ONCE * TRP_LANES <= count; i += AT_ONCE * TRP_LANES) {
        for (int64_t line = 0; line < ahead.lines; line++)
            UNROLLED(j, AT_ONCE * TRP_VECTOR_BYTES / TRP_CACHE_LINE)
                prefetch(
                    trp_offset_by(ahead.first, line * ahead.step + 4 * i + j * TRP_CACHE_LINE));
        combine_block(adds, AT_ONCE, TRP_LANES, of, (const char *)(from + i), TRP_VECTOR_BYTES,
                      results);
        if (adds && divisor)
            UNROLLED(v, AT_ONCE)
                results[v] /= divisors;
        tile_store(1, AT_ONCE, results, to + i, 0);
    }
    for (; i < count; i += TRP_LANES) {
        const int64_t lanes = TRP_MIN(count - i, TRP_LANES);
        combine_block(adds, 1, lanes, of, (const char *)(from + i), 0, results);
        store_lanes(to + i, adds && divisor ? results[0] / divisors : results[0], lanes);
    }
}

/* Writes the positions `wanted` of the combined line, padding included. */
TRP_INLINE void combine_lines(bool adds, const trp_slide *slide, trp_range wanted, float *to)
{
    const trp_window_axis *depth = &slide->geometry->axes[TRP_DEPTH], *height = depth + 1;
    const trp_slide_line *under = slide->lines;
    const int64_t channels = slide->columns, first = TRP_MAX(wanted.first, 0);
    const int64_t inside = TRP_MIN(wanted.first + wanted.count, height[1].inputs) - first;
    if (inside <= 0 || under->depth_taps == 0) {
        fill(adds, to, wanted.count * channels);
        return;
    }
    const int64_t before = first - wanted.first;
    fill(adds, to, before * channels);
    combine_runs(adds,
                 (runs){under->height_taps, 4 * height->dilation * height->step, under->depth_taps,
                        4 * depth->dilation * depth->step},
                 under->input + first * channels, to + before * channels, inside * channels,
                 (upcoming){trp_offset_by(under->upcoming, 4 * first * channels),
                            slide->upcoming_lines, 4 * height->step},
                 NULL);
    fill(adds, to + (before + inside) * channels, (wanted.count - before - inside) * channels);
}

TRP_INLINE runs taps_of(const trp_slide *slide)
{
    return (runs){slide->geometry->axes[TRP_WIDTH].taps, 4 * slide->columns, 1};
}

/* With no stride, outputs that lie end to end are one run too, so any channels fill the lanes. A
 * run ends where the divisor changes. */
TRP_INLINE void combine_along(bool adds, const trp_slide *slide, const float *line,
                              trp_range outputs)
{
    const int64_t channels = slide->columns, step = slide->divisor_step;
    float *to = slide->finish->target + slide->finish->target_rows[outputs.first];
    for (int64_t first = 0, end; first < outputs.count; first = end) {
        const float *divisor = trp_offset_by(slide->divisors, 4 * (outputs.first + first) * step);
        end = adds && step ? first + 1 : outputs.count;
        while (end < outputs.count && divisor[(end - first) * step] == *divisor)
            end++;
        combine_runs(adds, taps_of(slide), line + first * channels, to + first * channels,
                     (end - first) * channels, (upcoming){0}, divisor);
    }
}

/* The line has room for the inputs of whole blocks of outputs. */
TRP_INLINE void combine_across(bool adds, const trp_slide *slide, const float *line,
                               trp_range outputs)
{
    const int64_t channels = slide->columns;
    const int64_t apart = slide->geometry->axes[TRP_WIDTH].stride * channels;
    const runs taps = taps_of(slide);
    const bool divides = adds && slide->divisors;
    for (int64_t first = 0; first < outputs.count; first += AT_ONCE) {
        const int64_t count = outputs.count - first;
        float *to[AT_ONCE];
        vf divisors[AT_ONCE], results[AT_ONCE];
        UNROLLED(i, AT_ONCE) {
            const int64_t output = outputs.first + first + TRP_MIN(i, count - 1);
            to[i] = slide->finish->target + slide->finish->target_rows[output];
            divisors[i] = vf_splat(divides ? slide->divisors[output * slide->divisor_step] : 1);
        }
        for (int64_t c = 0; c < channels; c += TRP_LANES) {
            combine_block(adds, AT_ONCE, TRP_LANES, taps, (const char *)(line + first * apart + c),
                          4 * apart, results);
            UNROLLED(i, AT_ONCE)
                if (i < count)
                    store_lanes(to[i] + c, divides ? results[i] / divisors[i] : results[i],
                                TRP_MIN(channels - c, TRP_LANES));
        }
    }
}

TRP_INLINE void pool(bool adds, const trp_slide *slide, float *line, int64_t most_outputs)
{
    const trp_window_axis *width = &slide->geometry->axes[TRP_WIDTH];
    for (int64_t done = 0; done < slide->outputs.count; done += most_outputs) {
        const int64_t count = TRP_MIN(slide->outputs.count - done, most_outputs);
        combine_lines(adds, slide,
                      (trp_range){(slide->outputs.first + done) * width->stride - width->pad,
                                  (count - 1) * width->stride + width->taps},
                      line);
        const int64_t *rows = slide->finish->target_rows + done;
        if (width->stride == 1 && count > 1 && rows[1] - rows[0] == slide->columns)
            combine_along(adds, slide, line, (trp_range){done, count});
        else
            combine_across(adds, slide, line, (trp_range){done, count});
    }
}

void TRP_ISA(pool_separably)(const trp_slide *slide, float *line, int64_t most_outputs)
{
    if (slide->op == TRP_WINDOW_ADD)
        pool(true, slide, line, most_outputs);
    else
        pool(false, slide, line, most_outputs);
}
