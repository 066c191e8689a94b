/* Pools one axis after the other, when a line's pixels lie end to end. The lines under the window
 * are first combined into one, as plain runs of floats. Its pixels are then combined in turn. */
#include "gemm/kernels/tile.h"

#include <math.h>

#define AT_ONCE 4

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

TRP_INLINE void combine_down(bool adds, int vectors, int64_t lanes, const trp_slide *slide,
                             const float *from, float *to)
{
    const trp_window_axis *depth = &slide->geometry->axes[TRP_DEPTH], *height = depth + 1;
    vf results[AT_ONCE];
    UNROLLED(v, vectors)
        results[v] = load_lanes(from + v * TRP_LANES, lanes);
    for (int64_t d = 0; d < slide->depth_taps; d++) {
        for (int64_t h = d == 0; h < slide->height_taps; h++) {
            const float *line =
                from + d * depth->dilation * depth->step + h * height->dilation * height->step;
            UNROLLED(v, vectors)
                results[v] = combine(adds, results[v], load_lanes(line + v * TRP_LANES, lanes));
        }
    }
    tile_store(1, vectors, results, to, 0);
}

/* Writes the positions `wanted` of the combined line, padding included. */
TRP_INLINE void combine_lines(bool adds, const trp_slide *slide, trp_range wanted, float *to)
{
    const int64_t channels = slide->columns, first = TRP_MAX(wanted.first, 0);
    const int64_t inside =
        TRP_MIN(wanted.first + wanted.count, slide->geometry->axes[TRP_WIDTH].inputs) - first;
    if (inside <= 0 || slide->depth_taps == 0) {
        fill(adds, to, wanted.count * channels);
        return;
    }
    const int64_t before = first - wanted.first, count = inside * channels;
    const float *from = slide->input + first * channels;
    fill(adds, to, before * channels);
    to += before * channels;
    int64_t i = 0;
    const int64_t ratio =
        trp_cpu_ceil_div(slide->upcoming_ratio, slide->geometry->axes[TRP_WIDTH].stride);
    const char *upcoming = trp_offset_by(slide->upcoming, 4 * first * channels * ratio);
    for (; i + AT_ONCE * TRP_LANES <= count; i += AT_ONCE * TRP_LANES) {
        for (int64_t j = 0; j < ratio * AT_ONCE * TRP_VECTOR_BYTES; j += TRP_CACHE_LINE)
            prefetch(trp_offset_by(upcoming, 4 * i * ratio + j));
        combine_down(adds, AT_ONCE, TRP_LANES, slide, from + i, to + i);
    }
    for (; i < count; i += TRP_LANES)
        combine_down(adds, 1, TRP_MIN(count - i, TRP_LANES), slide, from + i, to + i);
    fill(adds, to + count, (wanted.count - before - inside) * channels);
}

TRP_INLINE void combine_along(bool adds, int vectors, int64_t lanes, const trp_slide *slide,
                              const float *from, float *to)
{
    const int64_t channels = slide->columns, taps = slide->geometry->axes[TRP_WIDTH].taps;
    vf results[AT_ONCE];
    UNROLLED(v, vectors)
        results[v] = vf_load(from + v * TRP_LANES);
    for (int64_t k = 1; k < taps; k++)
        UNROLLED(v, vectors)
            results[v] = combine(adds, results[v], vf_load(from + k * channels + v * TRP_LANES));
    UNROLLED(v, vectors)
        store_lanes(to + v * TRP_LANES, results[v], lanes);
}

/* With no stride, outputs that lie end to end are one run too, so any channels fill the lanes. */
TRP_INLINE void combine_run(bool adds, const trp_slide *slide, const float *line, float *to,
                            int64_t count)
{
    int64_t i = 0;
    for (; i + AT_ONCE * TRP_LANES <= count; i += AT_ONCE * TRP_LANES)
        combine_along(adds, AT_ONCE, TRP_LANES, slide, line + i, to + i);
    for (; i < count; i += TRP_LANES)
        combine_along(adds, 1, TRP_MIN(count - i, TRP_LANES), slide, line + i, to + i);
}

/* Past the end, the last of the outputs stands in. */
TRP_INLINE void combine_across(bool adds, const trp_slide *slide, const float *line,
                               trp_range outputs)
{
    const trp_window_axis *width = &slide->geometry->axes[TRP_WIDTH];
    const int64_t channels = slide->columns, end = width->taps * channels;
    for (int64_t first = 0; first < outputs.count; first += AT_ONCE) {
        const float *from[AT_ONCE];
        float *to[AT_ONCE];
        UNROLLED(i, AT_ONCE) {
            const int64_t output = TRP_MIN(first + i, outputs.count - 1);
            from[i] = line + output * width->stride * channels;
            to[i] = slide->finish->target + slide->finish->target_rows[outputs.first + output];
        }
        for (int64_t c = 0; c < channels; c += TRP_LANES) {
            vf results[AT_ONCE];
            UNROLLED(i, AT_ONCE)
                results[i] = vf_load(from[i] + c);
            for (int64_t k = c + channels; k < end; k += channels)
                UNROLLED(i, AT_ONCE)
                    results[i] = combine(adds, results[i], vf_load(from[i] + k));
            UNROLLED(i, AT_ONCE)
                store_lanes(to[i] + c, results[i], TRP_MIN(channels - c, TRP_LANES));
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
            combine_run(adds, slide, line, slide->finish->target + rows[0], count * slide->columns);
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
