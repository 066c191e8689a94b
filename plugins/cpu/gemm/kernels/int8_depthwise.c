/* Depthwise convs of bytes. A vector of channels is loaded for each of four taps, and these are
 * interleaved into four vectors that have one channel's quad of taps in each lane. Interleaving
 * keeps within each 16 bytes, so those vectors have the channels in the order that to_bytes undoes.
 *
 * For each vector of channels, a panel has their totals and then each quad of weights, all in that
 * order. The packed rows list where each tap reads. */
#include "epilogue/kernels/bytes.h"
#include "gemm/kernels/integer.h"

#define CHANNELS TRP_VECTOR_BYTES

/* Where a channel is, among the lanes of the four vectors. */
TRP_INLINE int64_t lane_of(int64_t channel)
{
    return channel / 4 % 4 * TRP_LANES + channel / 16 * 4 + channel % 4;
}

/* A tap's place among the quads. Each column of a 3x3 window has a quad to itself, so that
 * neighbouring outputs can share it. */
static int64_t place_of(int64_t tap, int64_t taps)
{
    return taps == 9 ? tap % 3 * TRP_QUAD + tap / 3 : tap;
}

void TRP_ISA(int8_depthwise_pack_panel)(const trp_packing *packing, const void *source,
                                        int64_t columns, void *panel)
{
    memset(panel, 0, (size_t)(trp_cpu_round_up(columns, CHANNELS) * packing->column_bytes));
    for (int64_t tap = 0; tap < packing->taps; tap++) {
        const int8_t *from = (const int8_t *)source + trp_axes_offset(&packing->source_rows, tap);
        const int64_t place = place_of(tap, packing->taps);
        for (int64_t column = 0; column < columns; column++) {
            const int8_t weight = from[column * packing->column_stride];
            uint32_t *total =
                trp_offset_by(panel, column / CHANNELS * CHANNELS * packing->column_bytes +
                                         4 * lane_of(column % CHANNELS));
            *total += (uint32_t)weight;
            ((int8_t *)(total + (1 + place / TRP_QUAD) * CHANNELS))[place % TRP_QUAD] = weight;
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
}

/* What an instance is compiled for. */
typedef struct form {
    bool may_be_signed, has_vnni;
} form;

/* All of a strip's rows, in one vector of channels. */
typedef struct pass {
    const uint8_t *const *list;
    int64_t listed_rows;
    trp_range channels;
    const vi *weights;
    const vu *starts;
    const column_finish *how;
    void *target; /* Of the first row's bytes or sums. */
    int64_t row_bytes;
    bool stores_bytes;
    int32_t flip; /* Makes the inputs unsigned. */
} pass;

/* Takes up to four taps of a row, `step` apart. The others have weights of zero. */
TRP_INLINE void load_quads(form f, const pass *p, int64_t row, trp_range taps, int64_t step,
                           vi *quads)
{
    vi x[TRP_QUAD];
    UNROLLED(i, TRP_QUAD) {
        x[i] = (vi){0};
        if (i < taps.count)
            x[i] = load_bytes(p->list[(taps.first + i * step) * p->listed_rows + row] +
                                  p->channels.first,
                              p->channels.count) ^
                   (f.may_be_signed ? p->flip : 0);
    }
    UNROLLED(v, SUMS_A_VECTOR)
        quads[v] = interleave(interleave(x[0], x[1], 1, v / 2), interleave(x[2], x[3], 1, v / 2), 2,
                              v % 2);
}

TRP_INLINE void add_quads(form f, const vu *before, const vi *quads, const vi *weights, vu *sums)
{
    UNROLLED(v, SUMS_A_VECTOR) {
        sums[v] = f.has_vnni ? trp_add_dot_product(before[v], quads[v], weights[v]) : before[v];
        UNROLLED(half, 2 * !f.has_vnni)
            sums[v] += trp_multiply_halves(quads[v] >> 8 * half & 0x00ff00ff,
                                           trp_widen_signed(weights[v], half));
    }
}

TRP_INLINE void store_row(const pass *p, int64_t row, const vu *sums)
{
    void *to = trp_offset_by(p->target, row * p->row_bytes);
#ifdef TRP_X86
    if (p->stores_bytes) {
        vf values[SUMS_A_VECTOR];
        scale_sums(1, SUMS_A_VECTOR, sums, p->how, values);
        if (p->how->divides)
            UNROLLED(v, SUMS_A_VECTOR)
                values[v] /= p->how->divisor;
        vi bytes;
        to_bytes(1, SUMS_A_VECTOR, values, p->how, &bytes);
        store_bytes(to, bytes, p->channels.count, CHANNELS);
        return;
    }
#endif
    UNROLLED(v, SUMS_A_VECTOR) {
        const vu spilled = sums[v];
        UNROLLED(part, TRP_LANES / 4)
            memcpy((int32_t *)to + 16 * part + 4 * v, (const char *)&spilled + 16 * part, 16);
    }
}

TRP_INLINE void multiply_any(form f, const pass *p, int64_t rows, int64_t taps)
{
    for (int64_t row = 0; row < rows; row++) {
        vu sums[SUMS_A_VECTOR];
        UNROLLED(v, SUMS_A_VECTOR)
            sums[v] = p->starts[v];
        for (int64_t tap = 0; tap < taps; tap += TRP_QUAD) {
            vi quads[SUMS_A_VECTOR];
            load_quads(f, p, row, (trp_range){tap, taps - tap}, 1, quads);
            add_quads(f, sums, quads, p->weights + tap, sums);
        }
        store_row(p, row, sums);
    }
}

/* Of a 3x3 window. */
TRP_INLINE void load_column(form f, const pass *p, int64_t row, int64_t column, vi *quads)
{
    load_quads(f, p, row, (trp_range){column, 3}, 3, quads);
}

/* Each of the rows is a window that is one column on from the last, or else two. */
TRP_INLINE void multiply_nine(form f, const pass *p, const vi (*weights)[SUMS_A_VECTOR],
                              trp_range rows, bool skips)
{
    vi quads[SUMS_A_VECTOR];
    vu one[SUMS_A_VECTOR], two[SUMS_A_VECTOR], three[SUMS_A_VECTOR]; /* Columns summed so far. */
    const vu *starts = p->starts;
    load_column(f, p, rows.first, 0, quads);
    add_quads(f, starts, quads, weights[0], one);
    if (!skips) {
        load_column(f, p, rows.first, 1, quads);
        add_quads(f, one, quads, weights[1], two);
        add_quads(f, starts, quads, weights[0], one);
    }
    int64_t row = rows.first;
    do {
        if (skips) {
            load_column(f, p, row, 1, quads);
            add_quads(f, one, quads, weights[1], two);
        }
        load_column(f, p, row, 2, quads);
        add_quads(f, two, quads, weights[2], three);
        if (!skips)
            add_quads(f, one, quads, weights[1], two);
        HOLD_IN_PLACE(starts);
        add_quads(f, starts, quads, weights[0], one);
        store_row(p, row, three);
    } while (++row < rows.first + rows.count);
}

TRP_INLINE void interleave_terms(vf *terms)
{
    float natural[CHANNELS];
    memcpy(natural, terms, sizeof natural);
    UNROLLED(part, CHANNELS / 4)
        memcpy((float *)terms + lane_of(4 * part), natural + 4 * part, 16);
}

TRP_INLINE void multiply_channels(form f, const trp_strip *strip, int64_t column, int64_t count)
{
    const trp_row_block *block = strip->packed_a;
    const trp_packing *packing = &block->binding->packing;
    const vi *panel = trp_offset_by(strip->b, column * packing->column_bytes);
    const trp_byte_finish *finish = strip->byte_finish;
    column_finish terms;
    vu starts[SUMS_A_VECTOR];
    pass p = {block->packed,
              listed_rows(block),
              {strip->first_column + column, count},
              panel + SUMS_A_VECTOR,
              starts,
              &terms,
              (int32_t *)strip->sums + column,
              4 * strip->sums_stride,
              finish,
              trp_has_signed_inputs(block) ? (int32_t)0x80808080 : 0};
    TRP_ISA(begin_columns)(finish, p.channels, &terms);
    interleave_terms(terms.offsets);
    interleave_terms(terms.scales);
    interleave_terms(terms.biases);
    UNROLLED(v, SUMS_A_VECTOR)
        starts[v] = (vu)panel[v] * trp_minus_zero_point(block) + (vu)terms.offsets[v];
#ifdef TRP_X86
    if (finish) {
        p.target = terms.bytes;
        p.row_bytes = terms.bytes_stride;
    }
#endif
    if (packing->taps != 9) {
        multiply_any(f, &p, strip->rows, packing->taps);
        return;
    }
    vi weights[3][SUMS_A_VECTOR];
    EACH_SUM(i, 3, v, SUMS_A_VECTOR)
        weights[i][v] = p.weights[i * SUMS_A_VECTOR + v];
    const trp_window_axis *width = &block->binding->geometry.axes[TRP_WIDTH];
    const int64_t rows = strip->rows;
    if (width->taps == 3 && width->stride == width->dilation) {
        for (int64_t row = 0, end = width->outputs - block->range.first % width->outputs;
             row < rows; row = end, end += width->outputs)
            multiply_nine(f, &p, weights, (trp_range){row, TRP_MIN(end, rows) - row}, false);
        return;
    }
    const int64_t line =
        width->taps == 3 && width->stride == 2 * width->dilation ? width->outputs : 1;
    for (int64_t row = 0, end = line - block->range.first % line; row < rows;
         row = end, end += line)
        multiply_nine(f, &p, weights, (trp_range){row, TRP_MIN(end, rows) - row}, true);
}

/* With AVX-512 a masked access costs no more than a whole one. */
TRP_INLINE void multiply(const trp_strip *strip, form f)
{
    for (int64_t column = 0; column < strip->columns; column += CHANNELS) {
        if (TRP_LANES < 16 && column + CHANNELS <= strip->columns)
            multiply_channels(f, strip, column, CHANNELS);
        else
            multiply_channels(f, strip, column, TRP_MIN(strip->columns - column, CHANNELS));
    }
}

void TRP_ISA(int8_depthwise)(const trp_strip *strip)
{
    multiply(strip, (form){true, false});
}

#ifdef TRP_VNNI
void TRP_ISA(int8_depthwise_vnni)(const trp_strip *strip)
{
    trp_has_signed_inputs(strip->packed_a) ? multiply(strip, (form){true, true})
                                           : multiply(strip, (form){false, true});
}
#endif
