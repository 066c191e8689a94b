/* A task's rows of the input, or a conv's patches, as unsigned bytes side by side. */
#include "gemm/kernels/integer.h"

/* The last piece may overlap the one before, so that nothing outside the run is touched. */
#define COPY_IN_PIECES(type, mask)                                 \
    for (int64_t done = 0; done < count; done += sizeof(type)) {   \
        int64_t at = TRP_MIN(done, count - (int64_t)sizeof(type)); \
        type piece;                                                \
        memcpy(&piece, from + at, sizeof piece);                   \
        piece ^= (mask);                                           \
        memcpy(to + at, &piece, sizeof piece);                     \
    }

/* `flip` has the top bit of each byte, to add 128 to signed ones; or is 0. */
TRP_INLINE void copy_short_run(uint8_t *to, const uint8_t *from, int64_t count, uint32_t flip)
{
#ifdef __AVX512BW__
    const __mmask64 lanes = ((uint64_t)1 << count) - 1;
    _mm512_mask_storeu_epi8(to, lanes, (__m512i)((vu)_mm512_maskz_loadu_epi8(lanes, from) ^ flip));
#else
    typedef uint32_t sixteen_bytes __attribute__((vector_size(16)));
    if (TRP_VECTOR_BYTES > 16 && count >= 16)
        COPY_IN_PIECES(sixteen_bytes, flip)
    else if (count >= 4)
        COPY_IN_PIECES(uint32_t, flip)
    else
        COPY_IN_PIECES(uint8_t, (uint8_t)flip)
#endif
}

TRP_INLINE void copy_run(uint8_t *to, const uint8_t *from, int64_t count, uint32_t flip)
{
    if (count >= TRP_VECTOR_BYTES)
        COPY_IN_PIECES(vu, flip)
    else
        copy_short_run(to, from, count, flip);
}

/* Apart, so that the choice of pieces is made once for all the runs. */
__attribute__((noinline)) static void copy_runs(uint8_t *to, int64_t to_step, const uint8_t *from,
                                                int64_t from_step, int64_t runs, int64_t count,
                                                uint32_t flip)
{
    if (count < TRP_VECTOR_BYTES)
        for (int64_t run = 0; run < runs; run++)
            copy_short_run(to + run * to_step, from + run * from_step, count, flip);
    else
        for (int64_t run = 0; run < runs; run++)
            copy_run(to + run * to_step, from + run * from_step, count, flip);
}

TRP_INLINE void copy_channels(uint8_t *to, const uint8_t *from, int64_t count, int64_t step,
                              uint32_t flip)
{
    if (step == 1)
        copy_run(to, from, count, flip);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = from[i * step] ^ (uint8_t)flip;
}

static void stage_rows(const trp_byte_task *task, uint32_t flip)
{
    const trp_axes *rows = &task->sizes->row_offsets;
    const int64_t depth = task->kernel->channels, stride = task->kernel->quads * TRP_QUAD;
    const int64_t step = task->sizes->step, first = task->tile.first_row;
    uint8_t *to = task->staged;
    if (rows->rank == 1 && rows->strides[0] == stride && depth == stride && step == 1) {
        copy_run(to, task->input + first * stride, task->tile.rows * stride, flip);
        return;
    }
    int64_t offsets[32];
    for (int64_t row = 0; row < task->tile.rows; row += TRP_COUNTOF(offsets)) {
        int64_t count = TRP_MIN(task->tile.rows - row, (int64_t)TRP_COUNTOF(offsets));
        trp_axes_offsets(rows, first + row, count, offsets);
        for (int64_t i = 0; i < count; i++, to += stride)
            copy_channels(to, task->input + offsets[i], depth, step, flip);
    }
}

/* What each position on `line` reads from one line of the input, or from padding if NULL. */
static void stage_taps(const trp_byte_task *task, const trp_byte_line *line, const uint8_t *source,
                       uint8_t *to, uint32_t flip)
{
    const trp_window_axis width = task->sizes->geometry.axes[TRP_WIDTH];
    const int64_t channels = task->kernel->channels, step = task->sizes->step;
    const int64_t stride = task->kernel->quads * TRP_QUAD;
    const bool taps_adjoin = step == 1 && width.dilation == 1 && width.step == channels;
    const int padding = (uint8_t)((uint32_t)task->zero_point ^ flip);
    int64_t start = trp_input_position(&width, line->at[TRP_WIDTH], 0);
    for (int64_t left = line->count; left > 0; left--, to += stride, start += width.stride) {
        if (source && taps_adjoin && start >= 0 && start + width.taps <= width.inputs) {
            const int64_t inside =
                TRP_MIN(left, (width.inputs - width.taps - start) / width.stride + 1);
            copy_runs(to, stride, source + start * channels, width.stride * channels, inside,
                      width.taps * channels, flip);
            left -= inside - 1;
            to += (inside - 1) * stride;
            start += (inside - 1) * width.stride;
            continue;
        }
        for (int64_t tap = 0; tap < width.taps; tap++) {
            int64_t position = start + tap * width.dilation;
            if (source && trp_is_input(&width, position))
                copy_channels(to + tap * channels, source + position * width.step, channels, step,
                              flip);
            else
                memset(to + tap * channels, padding, (size_t)channels);
        }
    }
}

static void stage_patches(const trp_byte_task *task, uint32_t flip)
{
    const trp_cpu_geometry *geometry = &task->sizes->geometry;
    const int64_t run = geometry->axes[TRP_WIDTH].taps * task->kernel->channels;
    for (int64_t row = 0; row < task->tile.rows;) {
        const trp_byte_line line = trp_byte_line_at(task, row);
        uint8_t *to = (uint8_t *)task->staged + row * task->kernel->quads * TRP_QUAD;
        for (int64_t d = 0; d < geometry->axes[TRP_DEPTH].taps; d++)
            for (int64_t h = 0; h < geometry->axes[TRP_HEIGHT].taps; h++, to += run)
                stage_taps(task, &line, trp_byte_line_source(geometry, &line, d, h), to, flip);
        row += line.count;
    }
}

/* What lies past a row's end meets only the weights' zeros. */
void TRP_ISA(stage_bytes)(const trp_byte_task *task)
{
    (task->sizes->has_window ? stage_patches
                             : stage_rows)(task, task->kernel->is_signed ? 0x80808080 : 0);
}
