/* Rows of bytes times a panel, which is its columns' totals, then [quad][column][4], then
 * perhaps a mark for each quad that could saturate: see TRP_MARKS_QUADS. */
#include "epilogue/kernels/bytes.h"
#include "gemm/kernels/integer.h"

/* In each lane, the four products of a's unsigned bytes and b's signed ones, added in twos. */
TRP_INLINE vi multiply_bytes(vi a, vi b)
{
#if TRP_MARKS_QUADS
    return (vi)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
#else
    (void)a, (void)b;
    __builtin_unreachable();
#endif
}

static void mark_quads(vi *weights, int64_t quads, int64_t vectors)
{
    typedef int16_t halves __attribute__((vector_size(TRP_VECTOR_BYTES)));
    uint64_t *marks = (uint64_t *)(weights + quads * vectors);
    for (int64_t k = 0; k < quads; k++) {
        for (int64_t v = 0; v < vectors; v++) {
            const halves sums = (halves)multiply_bytes((vi){0} + 0x01010101, *weights++);
            marks[k / 64] |= (uint64_t)vi_any((vi)((sums > 128) | (sums < -128)) != 0) << k % 64;
        }
    }
}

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
    if (TRP_MARKS_QUADS && packing->microkernel->marks_units)
        mark_quads((vi *)(totals + width), trp_cpu_ceil_div(length, TRP_QUAD), width / TRP_LANES);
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

/* Without VNNI, bytes are multiplied as 16-bit numbers: so there is a copy of the rows with the
 * even ones, and one with the odd. If quads are marked, those follow the bytes themselves. */
void TRP_ISA(int8_widen_rows)(const trp_row_block *block)
{
    TRP_ISA(int8_copy_rows)(block);
    const int64_t vectors = vectors_of(block);
    vu *bytes = block->packed, *evens = bytes + TRP_MARKS_QUADS * vectors, *odds = evens + vectors;
    for (int64_t i = 0; i < vectors; i++) {
        const vu both = bytes[i];
        odds[i] = both >> 8 & 0x00ff00ff;
        evens[i] = both & 0x00ff00ff;
    }
}

typedef int32_t quad __attribute__((aligned(1), may_alias));

typedef struct panel_pass {
    vu starts[PANEL_VECTORS];
    column_finish how; /* Its offsets have moved to `starts`. */
    const trp_strip *strip;
    const char *rows; /* Quads, or their even bytes. */
    int64_t row_bytes, quads, to_odds;
    int64_t readable_rows;
    const uint64_t *marks; /* If quads go by them. `rows` are then the quads. */
    bool stores_bytes;
    /* A tile in an image's first or last line needs only these quads. The rest are padding. */
    trp_range top_quads, bottom_quads;
    int64_t first_pixel, line_pixels, image_pixels; /* The last is 0 if no tile may skip any. */
} panel_pass;

/* The sums are of the rows `place`, and of the panel's vectors from `first` on. */
TRP_INLINE void finish_reals(const panel_pass *pass, int rows, int vectors, const vu *sums,
                             int64_t first, trp_range place)
{
    const trp_strip *strip = pass->strip;
    vf reals[TRP_TILE_ROWS * PANEL_VECTORS];
    UNROLLED(i, rows * vectors)
        reals[i] = __builtin_convertvector((vi)sums[i], vf) * pass->how.scales[first + i % vectors];
    tile_finish(
        rows, vectors, reals, strip->finish,
        (tile_place){place.first, place.count, strip->first_column + first * TRP_LANES,
                     TRP_MIN(strip->columns - (first + vectors - 1) * TRP_LANES, TRP_LANES)});
}

/* The rows' sums are at the start of the strip's. */
__attribute__((noinline)) static void finish_rows(const panel_pass *pass, trp_range rows)
{
    const trp_strip *strip = pass->strip;
#ifdef TRP_X86
    if (pass->stores_bytes) {
        TRP_ISA(store_rows_of_bytes)(&pass->how, strip->sums, strip->sums_stride, rows);
        return;
    }
#endif
    for (int64_t column = 0; column < strip->columns; column += TRP_LANES) {
        const int32_t *sums = (const int32_t *)strip->sums + column;
        vu some[TRP_TILE_ROWS];
        UNROLLED(row, TRP_TILE_ROWS)
            some[row] = (vu)vf_load(sums + row * strip->sums_stride);
        finish_reals(pass, TRP_TILE_ROWS, 1, some, column / TRP_LANES, rows);
    }
}

TRP_INLINE void add_quad(vu *sums, const quad *const *a, int64_t k, int64_t to_odds,
                         const vi *panel, int rows, int vectors, bool has_vnni)
{
    UNROLLED(half, 2 - has_vnni) {
        int64_t at = half * to_odds + k;
        if (!has_vnni) {
            KEEP_IN_REGISTER(at);
            HOLD_IN_PLACE(panel); /* There is no register to keep the bytes for the second half. */
        }
        vi b[PANEL_VECTORS];
        UNROLLED(v, vectors) {
            b[v] = has_vnni ? panel[v] : trp_widen_signed(panel[v], half);
            LOAD_ONCE(b[v]);
        }
        UNROLLED(row, rows) {
            const vi inputs = (vi){0} + a[row][at];
            UNROLLED(v, vectors) {
                vu sum = sums[row * vectors + v];
                sum = has_vnni ? trp_add_dot_product(sum, inputs, b[v])
                               : trp_add_products_of_halves(sum, inputs, b[v], false);
                SETTLE(sum);
                sums[row * vectors + v] = sum;
            }
        }
    }
}

/* For a quad that is not marked. */
TRP_INLINE void add_small_quad(vu *sums, const quad *const *a, int64_t k, const vi *panel, int rows,
                               int vectors)
{
    const vi ones = (vi){0} + 0x00010001;
    vi b[PANEL_VECTORS];
    UNROLLED(v, vectors) {
        b[v] = panel[v];
        LOAD_ONCE(b[v]);
    }
    UNROLLED(row, rows) {
        const vi inputs = (vi){0} + a[row][k];
        UNROLLED(v, vectors) {
            vu sum = trp_add_products_of_halves(sums[row * vectors + v],
                                                multiply_bytes(inputs, b[v]), ones, false);
            SETTLE(sum);
            sums[row * vectors + v] = sum;
        }
    }
}

/* Of every 64 quads it takes the unmarked and then the marked, so that few branches are missed.
 * Returns what is to be fetched next. */
TRP_INLINE const char *add_quads_by_mark(const panel_pass *pass, vu *sums, const quad *const *a,
                                         trp_range quads, const char *upcoming, int rows,
                                         int vectors)
{
    const vi *panel = (const vi *)pass->strip->b + vectors;
    const int64_t step = pass->strip->upcoming_step, end = quads.first + quads.count;
    for (int64_t first = quads.first, count; first < end; first += count) {
        count = TRP_MIN(64 - first % 64, end - first);
        const uint64_t all = UINT64_MAX >> (64 - count),
                       marked = pass->marks[first / 64] >> first % 64 & all;
        for (uint64_t left = all ^ marked; left; left &= left - 1) {
            int64_t k = first + __builtin_ctzll(left);
            KEEP_IN_REGISTER(k);
            add_small_quad(sums, a, k, panel + k * vectors, rows, vectors);
            prefetch(upcoming);
            upcoming = trp_offset_by(upcoming, step);
        }
        for (uint64_t left = marked; left; left &= left - 1) {
            const int64_t k = first + __builtin_ctzll(left);
            add_quad(sums, a, k + pass->to_odds, pass->to_odds, panel + k * vectors, rows, vectors,
                     false);
            prefetch(upcoming);
            upcoming = trp_offset_by(upcoming, step);
        }
    }
    return upcoming;
}

TRP_INLINE const char *add_quads(const panel_pass *pass, vu *sums, const quad *const *a,
                                 trp_range quads, const char *upcoming, int rows, int vectors,
                                 bool has_vnni)
{
    const vi *panel = (const vi *)pass->strip->b + quads.first * vectors;
    const int64_t step = pass->strip->upcoming_step, to_odds = pass->to_odds;
    int64_t k = quads.first;
    do {
        add_quad(sums, a, k, to_odds, panel += vectors, rows, vectors, has_vnni);
        UNROLLED(line, (vectors * TRP_VECTOR_BYTES + 127) / 128)
            prefetch(trp_offset_by(upcoming, line * TRP_CACHE_LINE));
        upcoming = trp_offset_by(upcoming, step);
    } while (++k < quads.first + quads.count);
    return upcoming;
}

TRP_INLINE trp_range quads_needed(const panel_pass *pass, int64_t first, int rows)
{
    if (pass->image_pixels) {
        const int64_t pixel = (pass->first_pixel + first) % pass->image_pixels;
        const int64_t left = pass->image_pixels - pixel;
        if (pixel + rows <= pass->line_pixels)
            return pass->top_quads;
        if (left >= rows && left <= pass->line_pixels)
            return pass->bottom_quads;
    }
    return (trp_range){0, pass->quads};
}

/* Returns the tile's first row. The last tile may overlap the one before. */
TRP_INLINE int64_t begin_tile(const panel_pass *pass, int64_t first, int rows, int vectors,
                              const quad **a, vu *sums)
{
    first = TRP_MIN(first, pass->readable_rows - rows);
    UNROLLED(row, rows) {
        a[row] = (const quad *)(pass->rows + (first + row) * pass->row_bytes);
        KEEP_IN_REGISTER(a[row]);
    }
    UNROLLED(i, rows * vectors)
        sums[i] = pass->starts[i % vectors];
    return first;
}

TRP_INLINE void end_tile(const panel_pass *pass, int64_t first, int rows, int vectors,
                         const vu *sums)
{
    const trp_strip *strip = pass->strip;
    const int64_t stride = strip->sums_stride, count = TRP_MIN(strip->rows - first, rows);
#ifdef TRP_X86
    if (pass->stores_bytes && rows > 2 && count == rows) {
        store_tile_of_bytes(rows, vectors, sums, &pass->how, first);
        return;
    }
#endif
    if (strip->finish && rows == TRP_TILE_ROWS && vectors == PANEL_VECTORS && count == rows) {
        finish_reals(pass, rows, vectors, sums, 0, (trp_range){first, rows});
        return;
    }
    int32_t *to = (int32_t *)strip->sums + (strip->byte_finish ? 0 : first * stride);
    UNROLLED(row, rows) {
        UNROLLED(v, vectors)
            vf_store(to + v * TRP_LANES, (vf)sums[row * vectors + v]);
        to += stride;
        KEEP_IN_REGISTER(to);
    }
    if (strip->byte_finish)
        finish_rows(pass, (trp_range){first, count});
}

/* Returns what is to be fetched next. */
TRP_INLINE const char *multiply_tile(const panel_pass *pass, int64_t first, const char *upcoming,
                                     int rows, int vectors, bool has_vnni, bool by_mark)
{
    HOLD_IN_PLACE(pass); /* The sums need the registers. */
    const quad *a[TRP_TILE_ROWS];
    vu sums[TRP_TILE_ROWS * PANEL_VECTORS];
    first = begin_tile(pass, first, rows, vectors, a, sums);
#ifdef TRP_X86
    if (pass->stores_bytes)
        fetch_rows_of_bytes(rows, &pass->how, first + rows);
#endif
    const trp_range quads = quads_needed(pass, first, rows);
    upcoming = by_mark ? add_quads_by_mark(pass, sums, a, quads, upcoming, rows, vectors)
                       : add_quads(pass, sums, a, quads, upcoming, rows, vectors, has_vnni);
    /* Without this, GCC keeps a second copy of each sum in the loop. */
    UNROLLED(i, rows * vectors) {
        vu sum = sums[i];
        SETTLE(sum);
        sums[i] = sum;
    }
    HOLD_IN_PLACE(pass); /* The sums need the registers. */
    end_tile(pass, first, rows, vectors, sums);
    return upcoming;
}

TRP_INLINE void multiply_panel(const panel_pass *pass, int vectors, bool has_vnni, bool by_mark)
{
    const int most = has_vnni ? TRP_TILE_ROWS : 4;
    const char *upcoming = pass->strip->upcoming;
    const int64_t count = pass->strip->rows;
    int64_t first = 0;
    for (; count - first >= most - 1; first += most)
        upcoming = multiply_tile(pass, first, upcoming, most, vectors, has_vnni, by_mark);
    for (; first < count; first += 2)
        upcoming = multiply_tile(pass, first, upcoming, 2, vectors, has_vnni, by_mark);
}

/* Apart, so that each has all of the registers. */
#define DEFINE_PANEL(has_vnni, vectors)                              \
    static void panel_##has_vnni##_##vectors(const panel_pass *pass) \
    {                                                                \
        if (TRP_MARKS_QUADS && !(has_vnni) && pass->marks)           \
            multiply_panel(pass, vectors, has_vnni, true);           \
        else                                                         \
            multiply_panel(pass, vectors, has_vnni, false);          \
    }
#define LIST_PANEL(has_vnni, vectors) panel_##has_vnni##_##vectors,
typedef void (*const panel_table[PANEL_VECTORS])(const panel_pass *pass);

/* Those that hold the taps which are inside the input, for a line of outputs. At least one. */
static trp_range quads_inside(const trp_row_block *block, int64_t line)
{
    const trp_window_axis *height = &block->binding->geometry.axes[TRP_HEIGHT];
    const trp_range taps = trp_window_axis_taps_inside(height, line);
    const int64_t tap_bytes = block->binding->product.segment_length / height->taps;
    const int64_t first = taps.first * tap_bytes / TRP_QUAD;
    const int64_t end = trp_cpu_ceil_div((taps.first + taps.count) * tap_bytes, TRP_QUAD);
    return taps.count ? (trp_range){first, end - first} : (trp_range){0, 1};
}

/* Padding adds nothing to the sums if it reads as zero. */
static void find_padding(const trp_row_block *block, panel_pass *pass)
{
    const trp_window_axis *axes = block->binding->geometry.axes;
    pass->image_pixels = 0;
    if (pass->quads < TRP_QUADS_WORTH_SKIPPING || !block->binding->product.gathers_windows ||
        trp_minus_zero_point(block) != 0 || axes[TRP_DEPTH].taps > 1)
        return;
    pass->first_pixel = block->range.first;
    pass->line_pixels = axes[TRP_WIDTH].outputs;
    pass->image_pixels = axes[TRP_HEIGHT].outputs * pass->line_pixels;
    pass->top_quads = quads_inside(block, 0);
    pass->bottom_quads = quads_inside(block, axes[TRP_HEIGHT].outputs - 1);
}

static void begin_pass(const trp_strip *strip, bool may_read_in_place, panel_pass *pass)
{
    const trp_row_block *block = strip->packed_a;
    TRP_ISA(begin_columns)
    (strip->byte_finish, (trp_range){strip->first_column, strip->columns}, &pass->how);
    for (int64_t v = 0; v * TRP_LANES < strip->columns; v++) {
        pass->starts[v] =
            ((const vu *)strip->b)[v] * trp_minus_zero_point(block) + (vu)pass->how.offsets[v];
        pass->how.offsets[v] = (vf){0};
    }
    pass->strip = strip;
    pass->stores_bytes = strip->byte_finish && !strip->finish;
    pass->quads = quads_of(block);
    find_padding(block, pass);
    pass->to_odds = vectors_of(block) * TRP_LANES;
    if (may_read_in_place && trp_rows_stay_in_place(block)) {
        pass->row_bytes = block->binding->product.a_rows.strides[0];
        pass->rows = trp_offset_by(block->input, block->range.first * pass->row_bytes);
        pass->readable_rows = strip->rows;
    } else {
        pass->row_bytes = pass->quads * TRP_QUAD;
        pass->rows = block->packed;
        pass->readable_rows = strip->rows < TRP_TILE_ROWS ? strip->rows + 1 : strip->rows;
    }
}

static void find_marks(panel_pass *pass)
{
    const int64_t vectors = trp_cpu_ceil_div(pass->strip->columns, TRP_LANES);
    pass->marks = (const uint64_t *)((const vi *)pass->strip->b + (1 + pass->quads) * vectors);
    int64_t marked = 0;
    for (int64_t k = 0; k < pass->quads; k += 64)
        marked += __builtin_popcountll(pass->marks[k / 64]);
    if (marked * 100 > pass->quads * TRP_MOST_MARKED_PERCENT) {
        pass->marks = NULL;
        pass->rows += pass->to_odds * TRP_QUAD;
    }
}

EACH_TILE_WIDTH(DEFINE_PANEL, 0)

void TRP_ISA(int8_multiply)(const trp_strip *strip)
{
    static panel_table of_width = {EACH_TILE_WIDTH(LIST_PANEL, 0)};
    panel_pass pass;
    begin_pass(strip, false, &pass);
    if (TRP_MARKS_QUADS)
        find_marks(&pass);
    of_width[(strip->columns - 1) / TRP_LANES](&pass);
}

#ifdef TRP_VNNI
EACH_TILE_WIDTH(DEFINE_PANEL, 1)

void TRP_ISA(int8_multiply_vnni)(const trp_strip *strip)
{
    static panel_table of_width = {EACH_TILE_WIDTH(LIST_PANEL, 1)};
    panel_pass pass;
    begin_pass(strip, true, &pass);
    of_width[(strip->columns - 1) / TRP_LANES](&pass);
}
#endif
