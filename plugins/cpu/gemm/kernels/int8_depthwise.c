/* Depthwise convs of bytes, with a lane for each channel. A panel is its channels' totals, then
 * [tap][channel], each in the low half of a lane. Its packed rows list where each tap reads. */
#include "gemm/kernels/integer.h"

/* A last vector that is not full takes the channels before it too, with weights of zero, so that it
 * reads nothing past the input. */
void TRP_ISA(int8_depthwise_pack_panel)(const trp_packing *packing, const void *source,
                                        int64_t columns, void *panel)
{
    const int64_t width = trp_cpu_round_up(columns, TRP_LANES);
    uint32_t *totals = memset(panel, 0, (size_t)(width * packing->column_bytes));
    for (int64_t tap = 0; tap < packing->taps; tap++) {
        const int8_t *from = (const int8_t *)source + trp_axes_offset(&packing->source_rows, tap);
        for (int64_t column = 0; column < columns; column++) {
            const int64_t lane = column + (column >= width - TRP_LANES ? width - columns : 0);
            totals[(tap + 1) * width + lane] = (uint16_t)from[column * packing->column_stride];
            totals[lane] += (uint32_t)from[column * packing->column_stride];
        }
    }
}

/* Each tap's list has room for a vector too many. */
static int64_t listed_rows(const trp_row_block *block)
{
    return trp_cpu_round_up(block->range.count, TRP_ROW_PADDING) + TRP_ROW_PADDING;
}

TRP_INLINE void list_sources(trp_window_axis width, const trp_output_line *line, int64_t tap,
                             const uint8_t *source, const uint8_t *padding, const uint8_t **list)
{
    typedef uintptr_t addresses __attribute__((vector_size(TRP_VECTOR_BYTES)));
    const int64_t lanes = sizeof(addresses) / sizeof(uintptr_t), count = line->count;
    const uintptr_t inputs = source ? (uintptr_t)width.inputs : 0;
    addresses positions;
    TRP_UNROLL
    for (int lane = 0; lane < lanes; lane++)
        positions[lane] = (uintptr_t)lane;
    positions = positions * (uintptr_t)width.stride +
                (uintptr_t)trp_input_position(&width, line->at[TRP_WIDTH], tap);
    const uintptr_t advance = (uintptr_t)(lanes * width.stride);
    addresses places = positions * (uintptr_t)width.step + (uintptr_t)source;
    for (int64_t i = 0; i < count;
         i += lanes, positions += advance, places += advance * (uintptr_t)width.step) {
        addresses inside = (addresses)(positions < inputs);
        vf_store(list + i, (vf)((places & inside) | ((uintptr_t)padding & ~inside)));
    }
}

/* The list is [tap][row], and a position's worth of padding follows it. */
void TRP_ISA(int8_list_taps)(const trp_row_block *block)
{
    const trp_cpu_geometry *geometry = &block->binding->geometry;
    const trp_window_axis *axes = geometry->axes;
    const int64_t rows = listed_rows(block), taps = block->binding->packing.taps;
    const uint8_t **list = block->packed;
    const uint8_t *padding =
        memset(list + taps * rows, block->zero_point, (size_t)block->binding->packing.columns);
    for (int64_t row = 0; row < block->range.count;) {
        const trp_output_line line = trp_output_line_at(block, row);
        const uint8_t **next = list + row;
        for (int64_t d = 0; d < axes[TRP_DEPTH].taps; d++) {
            for (int64_t h = 0; h < axes[TRP_HEIGHT].taps; h++) {
                const uint8_t *source = trp_output_line_source(geometry, &line, d, h);
                for (int64_t w = 0; w < axes[TRP_WIDTH].taps; w++, next += rows)
                    list_sources(axes[TRP_WIDTH], &line, w, source, padding, next);
            }
        }
        row += line.count;
    }
    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t row = block->range.count; row % TRP_ROW_PADDING != 0; row++)
            list[tap * rows + row] = padding;
}

TRP_INLINE vi load_bytes(const uint8_t *from, bool is_signed)
{
#ifdef __AVX2__
    __m128i bytes =
        TRP_LANES == 16 ? _mm_loadu_si128((const void *)from) : _mm_loadl_epi64((const void *)from);
    return (vi)(is_signed ? TRP_X86(cvtepi8_epi32)(bytes) : TRP_X86(cvtepu8_epi32)(bytes));
#else
    vi lanes;
    TRP_UNROLL
    for (int lane = 0; lane < TRP_LANES; lane++)
        lanes[lane] = is_signed ? (int8_t)from[lane] : from[lane];
    return lanes;
#endif
}

TRP_INLINE void multiply_taps(const trp_strip *strip, bool is_signed, bool has_vnni)
{
    const trp_row_block *block = strip->packed_a;
    const int64_t rows = listed_rows(block), taps = block->binding->packing.taps;
    const int64_t width = trp_cpu_round_up(strip->columns, TRP_LANES), stride = strip->sums_stride;
    const uint32_t minus_zero = (uint32_t)-block->zero_point;
    for (int64_t column = 0; column < width; column += TRP_LANES) {
        const int32_t overlap = (int32_t)TRP_MAX(column + TRP_LANES - strip->columns, 0);
        const int64_t channel = strip->first_column + column - overlap;
        const int32_t *weights = (const int32_t *)strip->b + column;
        const vu start = (vu)vf_load(weights) * minus_zero;
        for (int64_t row = 0, end = strip->rows; row < end; row += TRP_ROW_PADDING) {
            const uint8_t *const *list = (const uint8_t *const *)block->packed + row;
            vu sums[TRP_ROW_PADDING];
            UNROLLED(i, TRP_ROW_PADDING)
                sums[i] = start;
            for (int64_t tap = 1; tap <= taps; tap++, list += rows) {
                const vi weight = (vi)vf_load(weights + tap * width);
                UNROLLED(i, TRP_ROW_PADDING)
                    sums[i] = trp_add_products_of_halves(
                        sums[i], load_bytes(list[i] + channel, is_signed), weight, has_vnni);
            }
            if (overlap)
                UNROLLED(i, TRP_ROW_PADDING)
                    sums[i] = (vu)vf_permute((vf)sums[i], vi_iota() + overlap);
            int32_t *to = (int32_t *)strip->sums + row * stride + column;
            UNROLLED(i, TRP_ROW_PADDING)
                vf_store(to + i * stride, (vf)sums[i]);
        }
    }
}

void TRP_ISA(int8_depthwise)(const trp_strip *strip)
{
    trp_has_signed_inputs(strip->packed_a) ? multiply_taps(strip, true, false)
                                           : multiply_taps(strip, false, false);
}

#ifdef TRP_VNNI
void TRP_ISA(int8_depthwise_vnni)(const trp_strip *strip)
{
    trp_has_signed_inputs(strip->packed_a) ? multiply_taps(strip, true, true)
                                           : multiply_taps(strip, false, true);
}
#endif
