/* Packs the rows that scaled.h describes. Each ends with a row_tail. */
#include "denormals.h"
#include "gemm/driver.h"
#include "gemm/kernels/scaled.h"

/* Outside these, a row's squares may have left the range of f32. It then goes plainly. */
#define LEAST_SQUARES 1e-24F
#define MOST_SQUARES 1e30F
/* Such a row of f32 is multiplied by one of these, so that it can meet columns of length 1. */
#define SHORT_ROW_FACTOR 0x1p40F
#define LONG_ROW_FACTOR 0x1p-8F
/* Two more kinds of f32 row go plainly, and are not scaled. One is so long that scaling would lose
 * its small elements. In the other, a few elements make up most of the length, and may meet only
 * tiny weights: its magnitudes add up to less than those of this many equal elements would. */
#define MOST_PAIRED_SQUARES 0x1p54F
#define LEAST_PAIRED_ELEMENTS 16

#define ROWS_AT_ONCE 4
/* A correction is summed in blocks, to bound its error. */
#define CORRECTION_STEPS 16

typedef enum pass {
    MEASURE,
    MEASURE_LARGEST, /* These two find the squares as well. */
    MEASURE_TOTAL,
    ROUND,
    SCALE
} pass;

/* The floats that a block packs. */
typedef struct row_source {
    const float *input;
    const trp_axes *starts, *segments;
    int64_t first, length; /* Of the starts, and of a segment. */
} row_source;

/* A few rows that are measured or written together, to share the cost of the loops. */
typedef struct row_group {
    const float *starts[ROWS_AT_ONCE];
    vf squares[ROWS_AT_ONCE], magnitudes[ROWS_AT_ONCE];
    float factors[ROWS_AT_ONCE];
    char *packed; /* Where the first row has got to. */
    int64_t row_bytes;
} row_group;

/* It writes whole vectors, with zeros past the end. */
TRP_INLINE void take_vector(row_group *group, pass what, int64_t k, int64_t lanes)
{
    UNROLLED(i, ROWS_AT_ONCE) {
        vf x = load_lanes(group->starts[i] + k, lanes);
        LOAD_ONCE(x);
        if (what == ROUND)
            store_rounded(group->packed + i * group->row_bytes, x, group->factors[i]);
        else if (what == SCALE)
            vf_store(group->packed + i * group->row_bytes, x * group->factors[i]);
        else
            group->squares[i] = vf_fma(x, x, group->squares[i]);
        if (what == MEASURE_LARGEST)
            group->magnitudes[i] = vf_above(vf_abs(x), group->magnitudes[i]);
        if (what == MEASURE_TOTAL)
            group->magnitudes[i] += vf_abs(x);
    }
    if (what >= ROUND)
        group->packed += lanes * (what == ROUND ? 2 : 4);
}

TRP_INLINE void take_rows(row_group *group, pass what, const row_source *source,
                          const int64_t *starts)
{
    const trp_axes *segments = source->segments;
    const int64_t length = source->length, tail = length % TRP_LANES;
    const int inner = TRP_MAX(segments->rank - 1, 0);
    const int64_t count = segments->rank ? trp_axes_count(segments) : 1,
                  step = segments->strides[inner] - length + tail;
    const int64_t line = segments->rank > 1 ? segments->dims[inner] : count;
    UNROLLED(i, ROWS_AT_ONCE)
        group->starts[i] = source->input + starts[i];
    for (int64_t first = 0; first < count; first += line) {
        int64_t k = first ? trp_axes_offset(segments, first) : 0;
        for (int64_t s = 0; s < line; s++, k += step) {
            for (const int64_t end = k + length - tail; k < end; k += TRP_LANES)
                take_vector(group, what, k, TRP_LANES);
            if (tail)
                take_vector(group, what, k, tail);
        }
    }
}

static bool is_blank(const row_source *source, int64_t start)
{
    vi is_live = {0};
    for (int64_t s = 0; s < trp_axes_count(source->segments); s++) {
        const float *from = source->input + start + trp_axes_offset(source->segments, s);
        for (int64_t k = 0; k < source->length; k += TRP_LANES)
            is_live |= load_lanes(from + k, TRP_MIN(source->length - k, TRP_LANES)) != 0;
    }
    return !vi_any(is_live);
}

/* Of ROWS_AT_ONCE packed rows; each is still to be summed across its lanes. */
TRP_INLINE void find_corrections(arithmetic kind, const char *rows, int64_t row_bytes, vf *totals)
{
    const int64_t paired = (row_bytes - TRP_SCALED_ROW_TAIL) / STEP_BYTES * STEP_UNITS;
    const int64_t step = TRP_LANES / STEP_UNITS * STEP_UNITS;
    tile_clear(ROWS_AT_ONCE, 1, totals);
    for (int64_t k = 0; k < paired;) {
        vf sums[ROWS_AT_ONCE] = {0};
        for (const int64_t end = TRP_MIN(k + CORRECTION_STEPS * step, paired); k < end; k += step) {
            const vi is_first =
                (vi_iota() % STEP_UNITS == 0) & (vi_iota() < (int32_t)TRP_MIN(end - k, step));
            UNROLLED(i, ROWS_AT_ONCE) {
                const vf units = vf_load_once(rows + i * row_bytes + 4 * k);
                const vf seconds = (vf)((vi)vf_permute(units, vi_iota() + 1) & is_first);
                sums[i] = add_product(kind, sums[i], (vf)((vi)units & is_first), seconds);
            }
        }
        UNROLLED(i, ROWS_AT_ONCE)
            totals[i] = add_sums(kind, totals[i], sums[i]);
    }
}

TRP_INLINE vf larger_of(vf a, vf b)
{
    return vf_above(a, b);
}

/* From each row's measures, which are still spread over its lanes. */
TRP_INLINE vf scales_of(pass measure, vf *partial_squares, vf *magnitudes)
{
    const vf squares = fold_lanes(partial_squares, vf_add), length = vf_sqrt(squares);
    vf scales = length * (1.0F / ROW_LENGTH);
    if (measure == MEASURE_LARGEST)
        scales = vf_above(scales, fold_lanes(magnitudes, larger_of) * (1.0F / MOST_PAIRED_INPUT));
    if (measure == MEASURE_TOTAL) {
        const vf total = fold_lanes(magnitudes, vf_add);
        const vi may_pair =
            (squares <= MOST_PAIRED_SQUARES) & (total * total >= LEAST_PAIRED_ELEMENTS * squares);
        scales = vf_select(may_pair, nearest_power_of_two(length), vf_splat(-1));
    }
    const vf out_of_range =
        vf_select(squares < 1, vf_splat(-1 / SHORT_ROW_FACTOR), vf_splat(-1 / LONG_ROW_FACTOR));
    return vf_select((squares >= LEAST_SQUARES) & (squares <= MOST_SQUARES), scales, out_of_range);
}

/* Takes a row for each lane, so that their scales are found together. The last row stands in for
 * the block's padding. */
TRP_INLINE void pack_some_rows(arithmetic kind, bool pairs, const trp_row_block *block,
                               const row_source *source, int64_t first, int64_t count)
{
    const trp_gemm *product = &block->binding->product;
    const pass measure = !pairs ? MEASURE : kind == IN_F32 ? MEASURE_TOTAL : MEASURE_LARGEST;
    int64_t starts[TRP_LANES];
    trp_axes_offsets(source->starts, source->first + first, count, starts);
    for (int64_t i = count; i % ROWS_AT_ONCE != 0; i++)
        starts[i] = starts[i - 1];
    vf sums[TRP_LANES], magnitudes[TRP_LANES];
    for (int64_t row = 0; row < TRP_LANES; row += ROWS_AT_ONCE) {
        row_group group;
        tile_clear(ROWS_AT_ONCE, 1, group.squares);
        tile_clear(ROWS_AT_ONCE, 1, group.magnitudes);
        if (row < count)
            take_rows(&group, measure, source, starts + row);
        UNROLLED(i, ROWS_AT_ONCE) {
            sums[row + i] = group.squares[i];
            magnitudes[row + i] = group.magnitudes[i];
        }
    }
    const vf scales = scales_of(measure, sums, magnitudes);
    float factors[TRP_LANES];
    vf_store(factors, 1 / vf_abs(scales));
    for (int64_t row = 0; row < TRP_LANES; row += ROWS_AT_ONCE) {
        char *packed = trp_offset_by(block->packed, (first + row) * product->row_bytes);
        row_group group;
        group.row_bytes = product->row_bytes;
        group.packed = packed;
        UNROLLED(i, ROWS_AT_ONCE)
            group.factors[i] = factors[row + i];
        if (row < count)
            take_rows(&group, kind == IN_F32 ? SCALE : ROUND, source, starts + row);
    }
    for (int64_t row = 0; pairs && row < TRP_LANES; row += ROWS_AT_ONCE) {
        vf partial[ROWS_AT_ONCE] = {0};
        if (row < count)
            find_corrections(kind, trp_offset_by(block->packed, (first + row) * product->row_bytes),
                             product->row_bytes, partial);
        UNROLLED(i, ROWS_AT_ONCE)
            sums[row + i] = partial[i];
    }
    const vf corrections = !pairs           ? (vf){0}
                           : kind == IN_F32 ? -fold_lanes(sums, vf_add)
                                            : (vf) - (vu)fold_lanes(sums, add_integers);
    for (int64_t i = 0; i < count; i++)
        *tail_of(block, first + i) = (row_tail){
            corrections[i],
            scales[i] == -1 / SHORT_ROW_FACTOR && is_blank(source, starts[i]) ? 0 : scales[i]};
}

TRP_INLINE void pack_rows(arithmetic kind, bool pairs, const trp_row_block *block)
{
    const trp_gemm *product = &block->binding->product;
    row_source source = {block->input, &product->a_rows, &product->a_segments, block->range.first,
                         product->segment_length};
    int64_t count = block->range.count;
    trp_axes pixels;
    if (!pairs && product->pixel_step) {
        static const trp_axes one_segment;
        const int64_t first = trp_axes_offset(&product->window_starts, source.first);
        const int64_t end = trp_axes_offset(&product->window_starts, source.first + count - 1) +
                            trp_gemm_window_reach(product) + 1;
        pixels = (trp_axes){1, {end}, {product->pixel_step}};
        source = (row_source){block->input, &pixels, &one_segment, first,
                              block->binding->packing.channels};
        count = end - first;
    }
    const uint64_t flags = trp_denormals_flush();
    for (int64_t row = 0; row < count; row += TRP_LANES)
        pack_some_rows(kind, pairs, block, &source, row, TRP_MIN(count - row, TRP_LANES));
    trp_denormals_restore(flags);
}

void TRP_ISA(int16_pack_rows)(const trp_row_block *block)
{
    pack_rows(IN_INT16, false, block);
}

#ifdef TRP_PAIRS
void TRP_ISA(paired_int16_pack_rows)(const trp_row_block *block)
{
    pack_rows(IN_VNNI, true, block);
}

void TRP_ISA(paired_pack_rows)(const trp_row_block *block)
{
    pack_rows(IN_F32, true, block);
}
#endif
