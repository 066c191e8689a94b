/* A block's rows of the input, or a conv's patches, as unsigned bytes side by side. */
#include "gemm/kernels/integer.h"

/* Enough for a line of the window of a network's first conv. */
typedef uint32_t small_run __attribute__((vector_size(32)));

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

static int64_t row_stride(const trp_row_block *block)
{
    return trp_cpu_round_up(block->binding->product.segment_length, TRP_QUAD);
}

static void copy_rows(const trp_row_block *block, uint32_t flip)
{
    const trp_axes *rows = &block->binding->product.a_rows;
    const int64_t depth = block->binding->packing.channels, stride = row_stride(block);
    const trp_range range = block->range;
    const uint8_t *input = block->input;
    uint8_t *to = block->packed;
    if (rows->rank == 1 && rows->strides[0] == stride && depth == stride) {
        copy_run(to, input + range.first * stride, range.count * stride, flip);
        return;
    }
    int64_t offsets[TRP_MAX_BLOCK_ROWS];
    for (int64_t done = 0; done < range.count; done += TRP_MAX_BLOCK_ROWS) {
        const int64_t count = TRP_MIN(range.count - done, TRP_MAX_BLOCK_ROWS);
        trp_axes_offsets(rows, range.first + done, count, offsets);
        for (int64_t i = 0; i < count; i++, to += stride)
            copy_run(to, input + offsets[i], depth, flip);
    }
}

/* What each position on `line` reads from one line of the input, or from padding if NULL. */
static void copy_taps(const trp_row_block *block, const trp_output_line *line,
                      const uint8_t *source, uint8_t *to, uint32_t flip)
{
    const trp_window_axis width = block->binding->geometry.axes[TRP_WIDTH];
    const int64_t channels = block->binding->packing.channels;
    const int64_t stride = row_stride(block);
    const bool taps_adjoin = width.dilation == 1 && width.step == channels;
    const int padding = (uint8_t)((uint32_t)block->zero_point ^ flip);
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
                copy_run(to + tap * channels, source + position * width.step, channels, flip);
            else
                memset(to + tap * channels, padding, (size_t)channels);
        }
    }
}

/* Copies the windows of `count` positions, whose lines are short runs that are all in the input.
 * Whole vectors are stored, in order, so each overwrites what the last had too much. */
TRP_INLINE void copy_small_windows(const trp_row_block *block, const uint8_t *from, uint8_t *to,
                                   int64_t count, uint32_t flip)
{
    const trp_window_axis *height = &block->binding->geometry.axes[TRP_HEIGHT], *width = height + 1;
    const int64_t run = width->taps * width->step, lines = height->taps, stride = row_stride(block);
    const int64_t down = height->dilation * height->step, across = width->stride * width->step;
    for (int64_t i = 0; i < count; i++, from += across, to += stride) {
        for (int64_t h = 0; h < lines; h++) {
            small_run bytes;
            memcpy(&bytes, from + h * down, sizeof bytes);
            bytes ^= flip;
            memcpy(to + h * run, &bytes, sizeof bytes);
        }
    }
}

/* Those of a line's positions that copy_small_windows can take. It must read only that line. */
static trp_range small_windows(const trp_row_block *block, const trp_output_line *line)
{
    const trp_cpu_geometry *geometry = &block->binding->geometry;
    const trp_window_axis *height = &geometry->axes[TRP_HEIGHT], *width = height + 1;
    const int64_t channels = block->binding->packing.channels, size = sizeof(small_run);
    if (geometry->axes[TRP_DEPTH].taps > 1 || width->dilation > 1 || width->step != channels ||
        width->taps * channels > size || !trp_output_line_source(geometry, line, 0, 0) ||
        !trp_output_line_source(geometry, line, 0, height->taps - 1))
        return (trp_range){0};
    const int64_t start = trp_input_position(width, line->at[TRP_WIDTH], 0);
    const int64_t room = width->inputs - trp_cpu_ceil_div(size, channels) - start;
    const int64_t first = trp_cpu_ceil_div(TRP_MAX(-start, 0), width->stride);
    const int64_t end = room < 0 ? 0 : TRP_MIN(room / width->stride + 1, line->count);
    return first < end ? (trp_range){first, end - first} : (trp_range){0};
}

/* Copies the windows of some of a line's positions. `to` is for the line's first. */
static void copy_windows(const trp_row_block *block, trp_output_line line, trp_range part,
                         uint8_t *to, uint32_t flip)
{
    const trp_cpu_geometry *geometry = &block->binding->geometry;
    const int64_t run = geometry->axes[TRP_WIDTH].taps * block->binding->packing.channels;
    line.at[TRP_WIDTH] += part.first;
    line.count = part.count;
    to += part.first * row_stride(block);
    for (int64_t d = 0; part.count > 0 && d < geometry->axes[TRP_DEPTH].taps; d++)
        for (int64_t h = 0; h < geometry->axes[TRP_HEIGHT].taps; h++, to += run)
            copy_taps(block, &line, trp_output_line_source(geometry, &line, d, h), to, flip);
}

static void copy_patches(const trp_row_block *block, uint32_t flip)
{
    const trp_cpu_geometry *geometry = &block->binding->geometry;
    const trp_window_axis *width = &geometry->axes[TRP_WIDTH];
    for (int64_t row = 0; row < block->range.count;) {
        const trp_output_line line = trp_output_line_at(block, row);
        uint8_t *to = (uint8_t *)block->packed + row * row_stride(block);
        const trp_range small = small_windows(block, &line);
        const int64_t rest = small.first + small.count;
        copy_windows(block, line, (trp_range){0, small.first}, to, flip);
        if (small.count > 0)
            copy_small_windows(block,
                               trp_output_line_source(geometry, &line, 0, 0) +
                                   trp_input_position(width, line.at[TRP_WIDTH] + small.first, 0) *
                                       width->step,
                               to + small.first * row_stride(block), small.count, flip);
        copy_windows(block, line, (trp_range){rest, line.count - rest}, to, flip);
        row += line.count;
    }
}

/* What lies past a row's end meets only the weights' zeros. */
void TRP_ISA(int8_copy_rows)(const trp_row_block *block)
{
    const uint32_t flip = trp_has_signed_inputs(block) ? 0x80808080 : 0;
    (block->binding->product.gathers_windows ? copy_patches : copy_rows)(block, flip);
}

void TRP_ISA(int8_pack_rows)(const trp_row_block *block)
{
    if (!trp_rows_stay_in_place(block))
        TRP_ISA(int8_copy_rows)(block);
}
