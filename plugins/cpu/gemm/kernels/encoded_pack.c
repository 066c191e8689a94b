/* The panels and rows that encoded.h describes. */
#include "denormals.h"
#include "gemm/kernels/encoded.h"
#include "half.h"

#include <float.h>

/* A span's scale is found as if its largest element were at least the first, so that it is a normal
 * number. That loses nothing of a row whose own largest is at least the second. */
#define LEAST_IN_SPAN 1e-32F
#define LEAST_IN_ROW 1e-24F

typedef int16_t narrow __attribute__((vector_size(TRP_VECTOR_BYTES / 2), aligned(1), may_alias));

/* ---- Weights ---- */

/* Copies an item from each line to a column of its own. Columns past the last line get zeros. */
TRP_INLINE void *transpose_items(const char *from, int64_t line_bytes, int64_t lines, size_t size,
                                 char *to)
{
    for (int64_t i = 0; i < lines; i++)
        memcpy(to + (size_t)i * size, from + i * line_bytes, size);
    if (lines < ENCODED_COLUMNS)
        memset(to + (size_t)lines * size, 0, (size_t)(ENCODED_COLUMNS - lines) * size);
    return to + ENCODED_COLUMNS * size;
}

static void *pack_parameters(const trp_encoding *encoding, const char *all, int64_t first,
                             int64_t lines, void *to)
{
    return encoding->parameters == TRP_F32
               ? transpose_items(all + first * 4, encoding->blocks * 4, lines, 4, to)
               : transpose_items(all + first * 2, encoding->blocks * 2, lines, 2, to);
}

static vu interleave_codes(vu in_order, int bits)
{
    vu word = {0};
    for (int i = 0; i < 32 / bits; i++)
        word |= (in_order >> i * bits & ((1U << bits) - 1)) << trp_code_shift(bits, i);
    return word;
}

void TRP_ISA(encoded_pack_panel)(const trp_packing *packing, const void *source, int64_t first,
                                 void *panel)
{
    const trp_encoding *encoding = packing->encoding;
    const char *bytes = source;
    const int64_t lines = TRP_MIN(encoding->lines - first, ENCODED_COLUMNS);
    const int64_t block_bytes = encoding->block_size * encoding->bits / 8;
    for (int64_t block = 0; block < encoding->blocks; block++) {
        const int64_t at = first * encoding->blocks + block;
        panel = pack_parameters(encoding, bytes + encoding->scales_offset, at, lines, panel);
        if (encoding->has_zero_points)
            panel =
                pack_parameters(encoding, bytes + encoding->zero_points_offset, at, lines, panel);
        for (int64_t byte = 0; byte < block_bytes; byte += 4) {
            vu *words = panel;
            panel = transpose_items(bytes + at * block_bytes + byte, encoding->blocks * block_bytes,
                                    lines, 4, panel);
            UNROLLED(v, ENCODED_VECTORS)
                words[v] = interleave_codes(words[v], encoding->bits);
        }
    }
}

static float parameter_of(const trp_encoding *encoding, const void *parameters, int64_t column)
{
    if (encoding->parameters == TRP_F32)
        return ((const float *)parameters)[column];
    const uint16_t half = ((const uint16_t *)parameters)[column];
    return encoding->parameters == TRP_F16 ? trp_f16_to_float(half) : trp_bf16_to_float(half);
}

void TRP_ISA(encoded_unpack_column)(const trp_packing *packing, const void *panel, int64_t column,
                                    float *to, int64_t stride)
{
    const trp_encoding *encoding = packing->encoding;
    const int bits = encoding->bits, each = 32 / bits;
    const int64_t block_bytes = packing->column_bytes / encoding->blocks * ENCODED_COLUMNS;
    for (int64_t k = 0; k < encoding->length; panel = trp_offset_by(panel, block_bytes)) {
        const float scale = parameter_of(encoding, panel, column);
        const char *rest = trp_offset_by(panel, trp_parameter_bytes(encoding));
        float zero_point = (float)encoding->zero_point;
        if (encoding->has_zero_points) {
            zero_point = parameter_of(encoding, rest, column);
            rest += trp_parameter_bytes(encoding);
        }
        const int64_t end = TRP_MIN(k + encoding->block_size, encoding->length);
        for (const uint32_t *word = (const uint32_t *)rest + column; k < end;
             word += ENCODED_COLUMNS) {
            for (int i = 0; i < each && k < end; i++, k++) {
                const uint32_t code = *word >> trp_code_shift(bits, i) & ((1U << bits) - 1);
                to[k * stride] =
                    (encoding->has_levels ? encoding->levels[code] : (float)code - zero_point) *
                    scale;
            }
        }
    }
}

/* ---- Rows ---- */

static const float *input_row(const trp_row_block *block, int64_t row)
{
    return (const float *)block->input +
           trp_axes_offset(&block->binding->product.a_rows, block->range.first + row);
}

void TRP_ISA(encoded_copy_rows)(const trp_row_block *block)
{
    const trp_gemm *product = &block->binding->product;
    const size_t size = (size_t)product->segment_length * sizeof(float);
    for (int64_t row = 0; row < block->range.count; row++) {
        trp_row_header *header = trp_offset_by(block->packed, row * product->row_bytes);
        header->needs_floats = false;
        memcpy(header + 1, input_row(block, row), size);
        memset((char *)(header + 1) + size, 0, (size_t)product->row_bytes - sizeof *header - size);
    }
}

typedef struct row_rounding {
    int64_t depth, span, spans;
    int32_t zero_point;
} row_rounding;

/* Zeros past the end. */
TRP_INLINE vf load_inputs(const float *row, int64_t k, int64_t depth, bool is_inside)
{
    return is_inside ? vf_load(row + k)
                     : vf_load_part(trp_offset_by(row, k * 4),
                                    (int)TRP_MAX(TRP_MIN(depth - k, TRP_LANES), 0));
}

/* Magnitudes compare as integers do, and NaN is then the largest. */
TRP_INLINE vf larger_magnitude(vf a, vf b)
{
#ifdef __AVX2__
    typedef __typeof__(TRP_X86(set1_epi32)(0)) native;
    return (vf)TRP_X86(max_epi32)((native)a, (native)b);
#else
    return vf_select((vi)a > (vi)b, a, b);
#endif
}

/* Takes a span for each lane, so that their scales and sums are found together. Returns the largest
 * magnitude in each. Elements have `size` bytes. */
TRP_INLINE vf round_spans(int size, int64_t span, bool is_inside, const row_rounding *how,
                          const float *row, int64_t first, char *to)
{
    const int64_t count = TRP_MIN(how->spans - first, TRP_LANES), depth = how->depth;
    const int64_t span_bytes = span * size + (int64_t)sizeof(trp_span_tail);
    vf partial[TRP_LANES];
    UNROLLED(i, TRP_LANES)
        partial[i] = (vf){0};
    for (int64_t i = 0; i < count; i++) {
        vf most = {0};
        for (int64_t k = 0; k < span; k += TRP_LANES)
            most = larger_magnitude(
                vf_abs(load_inputs(row, (first + i) * span + k, depth, is_inside)), most);
        partial[i] = most;
    }
    const vf largest = fold_lanes(partial, larger_magnitude);
    const float limit = size == 1 ? INT8_MAX : INT16_MAX;
    const vf range = vf_above(largest, vf_splat(LEAST_IN_SPAN));
    const vf factors = limit / range, scales = range / limit;

    /* A lane of codes gives those of bytes 0 and 2 together, and then those of 1 and 3. */
    const vi pairs = (vi_iota() & ~3) | (vi_iota() & 1) << 1 | (vi_iota() & 2) >> 1;
    to += first * span_bytes;
    for (int64_t i = 0; i < count; i++) {
        vf sum = {0};
        for (int64_t k = 0; k < span; k += TRP_LANES) {
            const vf steps = vf_fma(load_inputs(row, (first + i) * span + k, depth, is_inside),
                                    vf_splat(factors[i]), vf_splat(ROUNDING_SHIFT));
            sum += steps - ROUNDING_SHIFT;
            void *elements = to + i * span_bytes + k * size;
            if (size == 1)
                vi_store_bytes(elements, (vi)steps);
            else
                *(narrow *)elements = __builtin_convertvector((vi)vf_permute(steps, pairs), narrow);
        }
        partial[i] = sum;
    }
    const vf sums = fold_lanes(partial, vf_add);
    const vu starts =
        ((vu)vf_splat(ROUNDING_SHIFT) - (vu)(sums + ROUNDING_SHIFT)) * (uint32_t)how->zero_point;
    for (int64_t i = 0; i < count; i++)
        *(trp_span_tail *)(to + i * span_bytes + span * size) =
            (trp_span_tail){scales[i], sums[i], (int32_t)starts[i]};
    return largest;
}

TRP_INLINE void round_rows(int size, const trp_row_block *block)
{
    const trp_packing *packing = &block->binding->packing;
    const int64_t span = trp_packing_span(packing);
    const row_rounding how = {packing->channels, span, trp_packing_spans(packing),
                              packing->encoding->zero_point};
    const bool is_usual = span == 32 && how.depth == how.spans * span;
    const uint64_t flags = trp_denormals_flush();
    for (int64_t row = 0; row < block->range.count; row++) {
        trp_row_header *header =
            trp_offset_by(block->packed, row * block->binding->product.row_bytes);
        const float *from = input_row(block, row);
        char *to = (char *)(header + 1);
        vf largest = {0};
        for (int64_t first = 0; first < how.spans; first += TRP_LANES)
            largest =
                larger_magnitude(is_usual ? round_spans(size, 32, true, &how, from, first, to)
                                          : round_spans(size, span, false, &how, from, first, to),
                                 largest);
        header->needs_floats = vi_any(~(largest <= FLT_MAX)) ||
                               (!vi_any(largest >= LEAST_IN_ROW) && vi_any(largest > 0));
    }
    trp_denormals_restore(flags);
}

void TRP_ISA(encoded_int16_rows)(const trp_row_block *block)
{
    round_rows(2, block);
}

void TRP_ISA(encoded_int8_rows)(const trp_row_block *block)
{
    round_rows(1, block);
}
