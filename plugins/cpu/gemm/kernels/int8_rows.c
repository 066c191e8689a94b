/* A block's rows of the input, or a conv's patches, as unsigned bytes side by side. */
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
    trp_axes_offsets(rows, range.first, range.count, offsets);
    for (int64_t i = 0; i < range.count; i++, to += stride)
        copy_run(to, input + offsets[i], depth, flip);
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

static void copy_patches(const trp_row_block *block, uint32_t flip)
{
    const trp_cpu_geometry *geometry = &block->binding->geometry;
    const int64_t run = geometry->axes[TRP_WIDTH].taps * block->binding->packing.channels;
    for (int64_t row = 0; row < block->range.count;) {
        const trp_output_line line = trp_output_line_at(block, row);
        uint8_t *to = (uint8_t *)block->packed + row * row_stride(block);
        for (int64_t d = 0; d < geometry->axes[TRP_DEPTH].taps; d++)
            for (int64_t h = 0; h < geometry->axes[TRP_HEIGHT].taps; h++, to += run)
                copy_taps(block, &line, trp_output_line_source(geometry, &line, d, h), to, flip);
        row += line.count;
    }
}

/* What lies past a row's end meets only the weights' zeros. */
void TRP_ISA(int8_pack_rows)(const trp_row_block *block)
{
    const uint32_t flip = trp_has_signed_inputs(block) ? 0x80808080 : 0;
    (block->binding->product.gathers_windows ? copy_patches : copy_rows)(block, flip);
}
