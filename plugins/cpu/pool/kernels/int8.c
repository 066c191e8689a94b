/* The largest bytes in each window, for channels that are adjacent and fill a vector. */
#include "gemm/kernels/integer.h"

typedef uint8_t bytes __attribute__((vector_size(TRP_VECTOR_BYTES)));

TRP_INLINE bytes larger(bytes a, bytes b)
{
#ifdef TRP_X86
    typedef __typeof__(TRP_X86(set1_epi8)(0)) native;
    return (bytes)TRP_X86(max_epu8)((native)a, (native)b);
#else
    return (a & (bytes)(a > b)) | (b & (bytes)(a <= b));
#endif
}

/* `first` is the window's first tap inside the input. */
TRP_INLINE bytes largest(const uint8_t *first, const trp_range taps[3], const int64_t steps[3],
                         uint8_t flip)
{
    bytes best = {0};
    for (int64_t d = 0; d < taps[TRP_DEPTH].count; d++)
        for (int64_t h = 0; h < taps[TRP_HEIGHT].count; h++)
            for (int64_t w = 0; w < taps[TRP_WIDTH].count; w++)
                best = larger(best,
                              (bytes)vf_load(first + d * steps[0] + h * steps[1] + w * steps[2]) ^
                                  flip);
    return best ^ flip;
}

static int64_t first_tap_offset(const trp_window_axis *axis, int64_t output, trp_range taps)
{
    return taps.count
               ? (output * axis->stride + taps.first * axis->dilation - axis->pad) * axis->step
               : 0;
}

void TRP_ISA(pool_int8_line)(const trp_dense_run *run, int64_t line)
{
    const trp_cpu_geometry *geometry = &run->binding->geometry;
    const trp_window_axis *axes = geometry->axes, width = axes[TRP_WIDTH];
    const trp_axes *pixels = &run->binding->output.target_rows;
    const int64_t channels = geometry->channels, result_step = trp_axes_offset(pixels, 1);
    /* Makes signed bytes unsigned, in the same order. */
    const uint8_t flip = run->binding->sliding.dtype == TRP_I8 ? 0x80 : 0;
    const int64_t cycles = trp_geometry_taps(geometry) * channels / TRP_VECTOR_BYTES;
    uint8_t *to = trp_offset_by(trp_cpu_address(run->buffers[1]),
                                trp_axes_offset(pixels, line * width.outputs));
    trp_range taps[TRP_MAX_WINDOW_RANK];
    int64_t steps[TRP_MAX_WINDOW_RANK], offset = 0;
    for (int i = 0; i < TRP_MAX_WINDOW_RANK; i++)
        steps[i] = axes[i].dilation < axes[i].inputs ? axes[i].dilation * axes[i].step : 0;
    for (int i = TRP_HEIGHT; i >= TRP_DEPTH; line /= axes[i--].outputs) {
        taps[i] = trp_window_axis_taps_inside(&axes[i], line % axes[i].outputs);
        offset += first_tap_offset(&axes[i], line % axes[i].outputs, taps[i]);
    }
    offset += trp_axes_offset(&geometry->images, line);
    const void *source = trp_offset_by(run->input, offset);
    for (int64_t output = 0; output < width.outputs; output++, to += result_step) {
        if (output % 16 == 0 && trp_dense_must_stop(run, 16 * cycles))
            return;
        const int64_t start = output * width.stride - width.pad;
        const bool is_inside =
            start >= 0 && start + (width.taps - 1) * width.dilation < width.inputs;
        taps[TRP_WIDTH] =
            is_inside ? (trp_range){0, width.taps} : trp_window_axis_taps_inside(&width, output);
        const int64_t first = first_tap_offset(&width, output, taps[TRP_WIDTH]);
        for (int64_t done = 0; done < channels; done += TRP_VECTOR_BYTES) {
            /* The last vector may overlap the one before. */
            const int64_t channel = TRP_MIN(done, channels - TRP_VECTOR_BYTES);
            vf_store(to + channel,
                     (vf)largest(trp_offset_by(source, first + channel), taps, steps, flip));
        }
    }
}
