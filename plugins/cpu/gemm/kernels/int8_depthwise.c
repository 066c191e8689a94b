/* Depthwise convs, with a lane for each channel. Weights are their channels' totals, then
 * [tap][channel], each in the low half of a lane. A task lists where each of its taps reads. */
#include "gemm/kernels/integer.h"

size_t TRP_ISA(byte_taps_size)(const trp_byte_kernel *kernel)
{
    return (size_t)((kernel->taps + 1) * kernel->columns) * sizeof(int32_t);
}

void TRP_ISA(pack_byte_taps)(const trp_byte_kernel *kernel, const int8_t *elements,
                             const trp_axes *columns, const trp_axes *depth, int32_t *packed)
{
    for (int64_t column = 0; column < kernel->columns; column++) {
        uint32_t total = 0;
        for (int64_t tap = 0; tap < kernel->taps; tap++) {
            int8_t weight =
                elements[trp_axes_offset(columns, column) + trp_axes_offset(depth, tap)];
            packed[(tap + 1) * kernel->columns + column] = (uint16_t)weight;
            total += (uint32_t)weight;
        }
        packed[column] = (int32_t)total;
    }
}

/* Each tap's list has room for a vector too many. */
static int64_t listed_rows(const trp_byte_task *task)
{
    return trp_cpu_round_up(task->tile.rows, TRP_BYTE_ROW_UNIT) + TRP_BYTE_ROW_UNIT;
}

TRP_INLINE void list_sources(trp_window_axis width, const trp_byte_line *line, int64_t tap,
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
void TRP_ISA(begin_byte_taps)(const trp_byte_task *task)
{
    const trp_cpu_geometry *geometry = &task->sizes->geometry;
    const trp_window_axis *axes = geometry->axes;
    const int64_t rows = listed_rows(task), taps = task->kernel->taps;
    const uint8_t **list = task->staged;
    const uint8_t *padding =
        memset(list + taps * rows, task->zero_point, (size_t)task->kernel->columns);
    for (int64_t row = 0; row < task->tile.rows;) {
        const trp_byte_line line = trp_byte_line_at(task, row);
        const uint8_t **next = list + row;
        for (int64_t d = 0; d < axes[TRP_DEPTH].taps; d++) {
            for (int64_t h = 0; h < axes[TRP_HEIGHT].taps; h++) {
                const uint8_t *source = trp_byte_line_source(geometry, &line, d, h);
                for (int64_t w = 0; w < axes[TRP_WIDTH].taps; w++, next += rows)
                    list_sources(axes[TRP_WIDTH], &line, w, source, padding, next);
            }
        }
        row += line.count;
    }
    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t row = task->tile.rows; row % TRP_BYTE_ROW_UNIT != 0; row++)
            list[tap * rows + row] = padding;
}

TRP_INLINE vi load_widened(const uint8_t *from, bool is_signed)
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

TRP_INLINE vu add_product(vu sums, vi a, vi b, bool has_dot_product)
{
    if (!has_dot_product)
        return sums + trp_multiply_halves(a, b);
    TRP_DOT_PRODUCT("vpdpwssd", sums, a, b);
    return sums;
}

TRP_INLINE void multiply_taps(const trp_byte_task *task, bool is_signed, bool has_dot_product)
{
    const int64_t rows = listed_rows(task), taps = task->kernel->taps;
    const int64_t channels = task->kernel->columns, stride = task->tile.row_stride;
    const uint32_t minus_zero = (uint32_t)-task->zero_point;
    for (int64_t done = 0; done < task->tile.columns; done += TRP_LANES) {
        /* The last vector may overlap the one before. */
        const int64_t column = TRP_MIN(done, task->tile.columns - TRP_LANES);
        const int64_t channel = task->tile.first_column + column;
        const int32_t *weights = task->kernel->weights + channel;
        const vu start = (vu)vf_load(weights) * minus_zero;
        for (int64_t row = 0; row < task->tile.rows; row += TRP_BYTE_ROW_UNIT) {
            const uint8_t *const *list = (const uint8_t *const *)task->staged + row;
            vu sums[TRP_BYTE_ROW_UNIT];
            TRP_UNROLL
            for (int i = 0; i < TRP_BYTE_ROW_UNIT; i++)
                sums[i] = start;
            for (int64_t tap = 1; tap <= taps; tap++, list += rows) {
                const vi weight = (vi)vf_load(weights + tap * channels);
                TRP_UNROLL
                for (int i = 0; i < TRP_BYTE_ROW_UNIT; i++)
                    sums[i] = add_product(sums[i], load_widened(list[i] + channel, is_signed),
                                          weight, has_dot_product);
            }
            int32_t *to = task->sums + row * stride + column;
            TRP_UNROLL
            for (int i = 0; i < TRP_BYTE_ROW_UNIT; i++)
                vf_store(to + i * stride, (vf)sums[i]);
        }
    }
}

void TRP_ISA(multiply_byte_taps)(const trp_byte_task *task)
{
    const bool is_signed = task->kernel->is_signed;
    if (TRP_LANES > 4 && task->kernel->has_dot_product)
        is_signed ? multiply_taps(task, true, true) : multiply_taps(task, false, true);
    else
        is_signed ? multiply_taps(task, true, false) : multiply_taps(task, false, false);
}
