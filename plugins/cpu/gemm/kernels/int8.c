/* Packed rows of bytes times a panel, which is its columns' totals, then [quad][column][4]. */
#include "epilogue/kernels/bytes.h"
#include "gemm/kernels/integer.h"

/* Blocks of k keep what is written in cache. */
void TRP_ISA(int8_pack_panel)(const trp_packing *packing, const void *source, int64_t columns,
                              void *panel)
{
    const int64_t width = trp_cpu_round_up(columns, TRP_LANES);
    const int64_t length = packing->taps * packing->channels;
    uint32_t *totals = memset(panel, 0, (size_t)(width * packing->column_bytes));
    int64_t offsets[64];
    for (int64_t first = 0; first < length; first += TRP_COUNTOF(offsets)) {
        const int64_t block = TRP_MIN(length - first, (int64_t)TRP_COUNTOF(offsets));
        trp_packing_offsets(packing, (trp_range){first, block}, offsets);
        for (int64_t column = 0; column < columns; column++) {
            const int8_t *from = (const int8_t *)source + column * packing->column_stride;
            int8_t *to = (int8_t *)(totals + (1 + first / TRP_QUAD) * width + column);
            uint32_t total = 0;
            for (int64_t k = 0; k < block; k += TRP_QUAD, to += width * TRP_QUAD)
                UNROLLED(i, TRP_QUAD)
                    if (k + i < block)
                        total += (uint32_t)(to[i] = from[offsets[k + i]]);
            totals[column] += total;
        }
    }
}

static int64_t quads_of(const trp_row_block *block)
{
    return trp_cpu_ceil_div(block->binding->product.segment_length, TRP_QUAD);
}

/* Of packed rows, with the one more that a tile may read. */
static int64_t vectors_of(const trp_row_block *block)
{
    return trp_cpu_ceil_div((block->range.count + 1) * quads_of(block), TRP_LANES);
}

/* Without VNNI, bytes are multiplied as 16-bit numbers: the instruction that takes them directly
 * would saturate. So the odd ones move to a second copy of the rows. */
void TRP_ISA(int8_widen_rows)(const trp_row_block *block)
{
    TRP_ISA(int8_pack_rows)(block);
    const int64_t vectors = vectors_of(block);
    vu *evens = block->packed, *odds = evens + vectors;
    for (int64_t i = 0; i < vectors; i++) {
        odds[i] = evens[i] >> 8 & 0x00ff00ff;
        evens[i] &= 0x00ff00ff;
    }
}

typedef struct tile {
    const int32_t *a; /* Quads, or their even bytes. */
    const vi *panel;
    int32_t *sums;
    int64_t quads, to_odds, sums_stride;
    const vu *starts;
    /* If the bytes are stored here: */
    uint8_t *bytes;
    int64_t bytes_stride, columns;
    const column_terms *terms;
#ifdef TRP_X86
    const byte_limits *limits;
#endif
} tile;

TRP_INLINE void multiply_tile(tile at, int64_t left, int rows, int vectors, bool has_vnni)
{
    vu sums[TRP_TILE_ROWS][PANEL_VECTORS];
    UNROLLED(i, rows * vectors)
        sums[i / vectors][i % vectors] = at.starts[i % vectors];
    for (int64_t quad = 0; quad < at.quads; quad++) {
        at.panel += vectors;
        UNROLLED(half, 2 - has_vnni) {
            vi b[PANEL_VECTORS];
            UNROLLED(v, vectors)
                b[v] = has_vnni ? at.panel[v] : trp_widen_signed(at.panel[v], half);
            UNROLLED(row, rows) {
                vi a = (vi){0} + at.a[half * at.to_odds + row * at.quads + quad];
                UNROLLED(v, vectors) {
                    if (has_vnni)
                        sums[row][v] = trp_add_dot_product(sums[row][v], a, b[v]);
                    else
                        sums[row][v] += trp_multiply_halves(a, b[v]);
                }
            }
        }
    }
#ifdef TRP_X86
    if (at.bytes) {
        const byte_limits limits = *at.limits;
        UNROLLED(row, rows)
            if (row < rows - 1 || row < left)
                store_bytes(at.bytes + row * at.bytes_stride,
                            in_column_order(to_bytes(vectors, sums[row], at.terms, &limits)),
                            at.columns, (size_t)vectors * TRP_LANES);
        return;
    }
#else
    (void)left;
#endif
    UNROLLED(i, rows * vectors)
        ((vu *)(at.sums + i / vectors * at.sums_stride))[i % vectors] =
            sums[i / vectors][i % vectors];
}

TRP_INLINE void multiply_panel(tile at, int64_t rows, int vectors, bool has_vnni)
{
    const int most = has_vnni ? TRP_TILE_ROWS : 4;
    while (rows > 0) {
        const int taken = rows >= most - 1 ? most : 2;
        if (taken == most)
            multiply_tile(at, rows, most, vectors, has_vnni);
        else
            multiply_tile(at, rows, 2, vectors, has_vnni);
        rows -= taken;
        at.a += taken * at.quads;
        at.sums = trp_offset_by(at.sums, 4 * taken * at.sums_stride);
        at.bytes = trp_offset_by(at.bytes, taken * at.bytes_stride);
    }
}

TRP_INLINE void multiply(const trp_strip *strip, bool has_vnni)
{
    const trp_row_block *block = strip->packed_a;
    const trp_byte_finish *finish = strip->byte_finish;
    column_terms terms;
    load_terms(finish, (trp_range){strip->first_column, strip->columns}, &terms);
    vu starts[PANEL_VECTORS];
    for (int64_t v = 0; v * TRP_LANES < strip->columns; v++)
        starts[v] = ((const vu *)strip->b)[v] * trp_minus_zero_point(block) + (vu)terms.offsets[v];
    tile at = {.a = block->packed,
               .panel = strip->b,
               .sums = strip->sums,
               .quads = quads_of(block),
               .to_odds = vectors_of(block) * TRP_LANES,
               .sums_stride = strip->sums_stride,
               .starts = starts,
               .columns = strip->columns,
               .terms = &terms};
#ifdef TRP_X86
    byte_limits limits;
    if (finish) {
        limits = limits_of(finish);
        at.limits = &limits;
        at.bytes = finish->bytes + strip->first_column;
        at.bytes_stride = finish->row_stride;
    }
#endif
    UNROLLED(v, PANEL_VECTORS)
        if (v == (strip->columns - 1) / TRP_LANES)
            multiply_panel(at, strip->rows, (int)v + 1, has_vnni);
}

void TRP_ISA(int8_multiply)(const trp_strip *strip)
{
    multiply(strip, false);
}

#ifdef TRP_VNNI
void TRP_ISA(int8_multiply_vnni)(const trp_strip *strip)
{
    multiply(strip, true);
}
#endif
