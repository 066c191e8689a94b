/* Multiplies packed rows by a panel of codes, which are widened in registers. Each span is summed
 * from zero, and added in order, so a row's bits do not depend on the rows beside it. */
#include "gemm/kernels/encoded.h"

/* With 32 registers, a span's sums and the totals both fit. With 16 the totals spill, which costs
 * little as they change once a span. */
#define MOST_ROWS (TRP_VECTOR_REGISTERS == 32 ? 6 : 4)
#define MOST_SUMS (MOST_ROWS * ENCODED_VECTORS)

typedef enum arithmetic {
    FLOATS,
    HALVES,
    HALVES_VNNI,
    BYTE_PAIRS, /* Summed in 16 bits for a span. */
    BYTE_QUADS
} arithmetic;

typedef int32_t any_word __attribute__((may_alias));

/* Where a tile has got to. */
typedef struct tile_cursor {
    const char *a[MOST_ROWS];
    int64_t k; /* In bytes, along each of those. */
    const char *b;
    const char *upcoming; /* The next weights to fetch. */
    int64_t upcoming_step;
} tile_cursor;

TRP_INLINE void fetch_line(tile_cursor *at)
{
    __builtin_prefetch(at->upcoming);
    at->upcoming = trp_offset_by(at->upcoming, at->upcoming_step);
    KEEP_IN_REGISTER(at->upcoming);
}

TRP_INLINE void load_parameters(const char *from, trp_dtype dtype, vf *out)
{
    UNROLLED(v, ENCODED_VECTORS)
        out[v] = dtype == TRP_BF16  ? load_widened(from + v * TRP_VECTOR_BYTES / 2, TRP_BF16)
                 : dtype == TRP_F16 ? load_widened(from + v * TRP_VECTOR_BYTES / 2, TRP_F16)
                                    : vf_load(from + v * TRP_VECTOR_BYTES);
}

TRP_INLINE vf level_of(const float *levels, vu codes)
{
#if TRP_LANES == 16
    return vf_permute(vf_load(levels), (vi)codes);
#elif TRP_LANES == 8
    return vf_select((vi)codes > 7, vf_permute(vf_load(levels + 8), (vi)codes),
                     vf_permute(vf_load(levels), (vi)codes));
#else
    return (vf){levels[codes[0]], levels[codes[1]], levels[codes[2]], levels[codes[3]]};
#endif
}

TRP_INLINE vf weights_of(const trp_encoding *encoding, bool has_levels, vu codes, vf zero_points,
                         vf scales)
{
    return (has_levels ? level_of(encoding->levels, codes)
                       : __builtin_convertvector((vi)codes, vf) - zero_points) *
           scales;
}

/* `codes` and `inputs` hold as many numbers to a lane as the arithmetic takes at once. */
TRP_INLINE vu add_products(arithmetic kind, vu sums, vu codes, vi inputs)
{
    if (kind == HALVES || kind == HALVES_VNNI)
        return trp_add_products_of_halves(sums, inputs, (vi)codes, kind == HALVES_VNNI);
#ifdef __AVX2__
    typedef __typeof__(TRP_X86(set1_epi16)(0)) native;
    if (kind == BYTE_PAIRS)
        return (vu)TRP_X86(add_epi16)((native)sums,
                                      TRP_X86(maddubs_epi16)((native)codes, (native)inputs));
#endif
    TRP_DOT_BYTES(sums, codes, inputs);
    return sums;
}

/* A block's scales and zero points, and what else a tile must know of the encoding. */
typedef struct block_parameters {
    const trp_encoding *encoding;
    bool has_levels;
    vf scales[ENCODED_VECTORS], zero_points[ENCODED_VECTORS];
} block_parameters;

/* Takes one step of each row, and the codes that are `shift` bits up in the words. */
TRP_INLINE void take_step(arithmetic kind, int rows, int bits, const block_parameters *block,
                          const vu *words, int shift, tile_cursor *at, vu *sums)
{
    const uint32_t ones = kind == FLOATS ? 1 : kind < BYTE_PAIRS ? 0x00010001 : 0x01010101;
    vu codes[ENCODED_VECTORS];
    UNROLLED(v, ENCODED_VECTORS) {
        codes[v] = words[v] >> shift & ones * ((1U << bits) - 1);
        if (kind == FLOATS)
            codes[v] = (vu)weights_of(block->encoding, block->has_levels, codes[v],
                                      block->zero_points[v], block->scales[v]);
    }
    UNROLLED(r, rows) {
        const vi inputs = (vi){0} + *(const any_word *)(at->a[r] + at->k);
        UNROLLED(v, ENCODED_VECTORS) {
            vu sum = sums[r * ENCODED_VECTORS + v];
            sum = kind == FLOATS ? (vu)vf_fma((vf)inputs, (vf)codes[v], (vf)sum)
                                 : add_products(kind, sum, codes[v], inputs);
            SETTLE(sum);
            sums[r * ENCODED_VECTORS + v] = sum;
        }
    }
    at->k += 4;
}

TRP_INLINE void take_word(arithmetic kind, int rows, int bits, const block_parameters *block,
                          tile_cursor *at, vu *sums)
{
    const int steps_in_field = kind == FLOATS ? 4 : kind < BYTE_PAIRS ? 2 : 1;
    vu words[ENCODED_VECTORS];
    UNROLLED(v, ENCODED_VECTORS) {
        words[v] = ((const vu *)at->b)[v];
        LOAD_ONCE(words[v]);
        if (v == 0 || TRP_VECTOR_BYTES == TRP_CACHE_LINE)
            fetch_line(at);
    }
    at->b += ENCODED_VECTORS * TRP_VECTOR_BYTES;
    if (__builtin_constant_p(bits)) {
        UNROLLED(field, 8 / bits)
            UNROLLED(step, steps_in_field)
                take_step(kind, rows, bits, block, words, (int)(field * bits + 8 * step), at, sums);
        return;
    }
    for (int field = 0; field < 8; field += bits)
        UNROLLED(step, steps_in_field)
            take_step(kind, rows, bits, block, words, field + 8 * (int)step, at, sums);
}

TRP_INLINE void add_span(arithmetic kind, int rows, int bits, int64_t span, bool has_zero_points,
                         const block_parameters *block, tile_cursor *at, vf *totals)
{
    const int64_t end = at->k + span * (kind == FLOATS ? 4 : kind < BYTE_PAIRS ? 2 : 1);
    vu sums[MOST_SUMS];
    EACH_SUM(r, rows, v, ENCODED_VECTORS)
        sums[r * ENCODED_VECTORS + v] =
            (vu){0} + (kind == FLOATS || kind == BYTE_PAIRS
                           ? 0
                           : (uint32_t)((const trp_span_tail *)(at->a[r] + end))->start);
    if (__builtin_constant_p(span) && __builtin_constant_p(bits)) {
        UNROLLED(word, span * bits / 32)
            take_word(kind, rows, bits, block, at, sums);
    } else {
        do
            take_word(kind, rows, bits, block, at, sums);
        while (at->k != end);
    }
    if (kind == FLOATS) {
        UNROLLED(i, rows * ENCODED_VECTORS)
            totals[i] += (vf)sums[i];
        return;
    }
    EACH_SUM(r, rows, v, ENCODED_VECTORS) {
        const trp_span_tail *tail = (const trp_span_tail *)(at->a[r] + end);
        vu sum = sums[r * ENCODED_VECTORS + v];
        if (kind == BYTE_PAIRS)
            sum = trp_multiply_halves((vi)sum, (vi){0} + 0x00010001) + (uint32_t)tail->start;
        vf steps = __builtin_convertvector((vi)sum, vf);
        if (has_zero_points)
            steps = vf_fma(vf_splat(-tail->sum), block->zero_points[v], steps);
        totals[r * ENCODED_VECTORS + v] =
            vf_fma(steps, block->scales[v] * tail->scale, totals[r * ENCODED_VECTORS + v]);
    }
    at->k += (int64_t)sizeof(trp_span_tail);
    KEEP_IN_REGISTER(at->k);
}

/* The usual encoding has 4 bits in blocks of 32, and one zero point. */
TRP_INLINE void add_blocks(arithmetic kind, int rows, bool is_usual, const trp_packing *packing,
                           int64_t count, tile_cursor *at, vf *totals)
{
    const trp_encoding *encoding = packing->encoding;
    const int bits = is_usual ? 4 : encoding->bits;
    const int64_t span = is_usual             ? 32
                         : kind == BYTE_PAIRS ? trp_packing_span(packing)
                                              : encoding->block_size;
    const int64_t spans = is_usual || kind != BYTE_PAIRS ? 1 : encoding->block_size / span;
    const bool has_zero_points = !is_usual && encoding->has_zero_points;
    const trp_dtype dtype = encoding->parameters;
    const int64_t parameter_bytes = trp_parameter_bytes(encoding);
    block_parameters block = {encoding, !is_usual && encoding->has_levels};
    UNROLLED(v, ENCODED_VECTORS)
        block.zero_points[v] = vf_splat((float)encoding->zero_point);
    for (; count > 0; count--) {
        load_parameters(at->b, dtype, block.scales);
        at->b += parameter_bytes;
        if (has_zero_points) {
            load_parameters(at->b, dtype, block.zero_points);
            at->b += parameter_bytes;
        }
        fetch_line(at);
        for (int64_t i = 0; i < spans; i++) {
            if (has_zero_points)
                add_span(kind, rows, bits, span, true, &block, at, totals);
            else
                add_span(kind, rows, bits, span, false, &block, at, totals);
        }
    }
}

/* The sums of some rows, to which their bias and the rest are still to be applied. */
typedef struct tile_result {
    vf sums[MOST_SUMS];
} tile_result;

TRP_INLINE void multiply_tile(arithmetic kind, int rows, bool is_usual, const trp_packing *packing,
                              int64_t blocks, tile_cursor *cursor, tile_result *out)
{
    tile_cursor at = *cursor;
    vf totals[MOST_SUMS];
    tile_clear(rows, ENCODED_VECTORS, totals);
    add_blocks(kind, rows, is_usual, packing, blocks, &at, totals);
    UNROLLED(i, rows * ENCODED_VECTORS)
        out->sums[i] = totals[i];
    cursor->k = at.k;
    cursor->b = at.b;
    cursor->upcoming = at.upcoming;
}

typedef void tile_fn(const trp_packing *packing, int64_t blocks, tile_cursor *at, tile_result *out);
/* By whether the encoding is the usual one, and by rows. */
typedef tile_fn *const tile_table[2][MOST_ROWS];

/* In a very long sum, those of so many blocks move to doubles. See TRP_SUM_TERMS. */
static void multiply_deep_tile(tile_fn *tile, const trp_packing *packing, int64_t rows,
                               tile_cursor *at, tile_result *out)
{
    double totals[MOST_SUMS][TRP_LANES] = {0};
    for (int64_t left = packing->encoding->blocks; left > 0; left -= TRP_SUM_TERMS / 2) {
        tile(packing, TRP_MIN(left, TRP_SUM_TERMS / 2), at, out);
        for (int64_t i = 0; i < rows * ENCODED_VECTORS; i++)
            for (int lane = 0; lane < TRP_LANES; lane++)
                out->sums[i][lane] = (float)(totals[i][lane] += out->sums[i][lane]);
    }
}

/* For a row that integers cannot hold. It is read where it lies. */
static void multiply_row_in_f32(const trp_strip *strip, int64_t row, tile_result *out)
{
    const trp_row_block *rows = strip->packed_a;
    const trp_packing *packing = &rows->binding->packing;
    const trp_encoding *encoding = packing->encoding;
    const float *from = (const float *)rows->input +
                        trp_axes_offset(&rows->binding->product.a_rows, rows->range.first + row);
    tile_cursor at = {.b = strip->b, .upcoming = strip->b};
    tile_clear(1, ENCODED_VECTORS, out->sums);
    for (int64_t k = 0; k < encoding->length; k += encoding->block_size) {
        float padded[TRP_MAX_ENCODED_BLOCK] = {0};
        memcpy(padded, from + k, (size_t)TRP_MIN(encoding->length - k, encoding->block_size) * 4);
        at.a[0] = (const char *)padded;
        at.k = 0;
        add_blocks(FLOATS, 1, false, packing, 1, &at, out->sums);
    }
}

static void store_rows(const trp_strip *strip, int64_t first, int64_t count, tile_result *result)
{
    const int64_t last_lanes = (strip->columns - 1) % TRP_LANES + 1;
    const trp_finish *finish = strip->finish;
    for (int64_t row = first; row < first + count; row++) {
        vf sums[ENCODED_VECTORS];
        UNROLLED(v, ENCODED_VECTORS)
            sums[v] = result->sums[(row - first) * ENCODED_VECTORS + v];
        const tile_place place = {row, 1, strip->first_column, last_lanes};
        if (!finish)
            tile_store(1, ENCODED_VECTORS, sums, (float *)strip->sums + row * strip->sums_stride,
                       0);
        else if (strip->columns > TRP_LANES)
            tile_finish(1, ENCODED_VECTORS, sums, finish, place);
        else
            tile_finish(1, 1, sums, finish, place);
    }
}

static const trp_row_header *packed_row(const trp_strip *strip, int64_t row)
{
    return trp_offset_by(strip->packed_a->packed,
                         row * strip->packed_a->binding->product.row_bytes);
}

/* Between them, the tiles fetch as many bytes as the panel has, from further on. */
static tile_cursor start_fetching(const trp_strip *strip, const trp_packing *packing)
{
    const trp_encoding *encoding = packing->encoding;
    const int64_t panel_bytes = ENCODED_COLUMNS * packing->column_bytes;
    const int64_t tiles = trp_cpu_ceil_div(strip->rows, MOST_ROWS);
    const int64_t words = encoding->block_size * encoding->bits / 32;
    const int64_t fetches =
        encoding->blocks * (1 + words * (TRP_VECTOR_BYTES == TRP_CACHE_LINE ? 2 : 1));
    return (tile_cursor){
        .upcoming = trp_offset_by(strip->b, tiles > 1 ? panel_bytes : TRP_CODES_AHEAD_BYTES),
        .upcoming_step = trp_cpu_ceil_div(panel_bytes, fetches * tiles)};
}

/* Low tiles are slow, so the last two share their rows, in pairs. */
static int64_t even_tile_rows(int64_t left)
{
    if (left <= MOST_ROWS)
        return left;
    return left < 2 * MOST_ROWS ? (left + 3) / 4 * 2 : MOST_ROWS;
}

static void multiply(const trp_strip *strip, tile_table tiles)
{
    const trp_packing *packing = &strip->packed_a->binding->packing;
    const trp_encoding *encoding = packing->encoding;
    const bool is_usual = encoding->bits == 4 && encoding->block_size == 32 &&
                          !encoding->has_zero_points && !encoding->has_levels;
    tile_cursor at = start_fetching(strip, packing);
    for (int64_t row = 0, rows; row < strip->rows; row += rows) {
        const int64_t most = even_tile_rows(strip->rows - row);
        for (rows = 0; rows < most && !packed_row(strip, row + rows)->needs_floats;)
            rows++;
        tile_result result;
        if (rows == 0) {
            multiply_row_in_f32(strip, row, &result);
            rows = 1;
        } else {
            /* Where a tile has rows to spare, the last stands in. */
            UNROLLED(r, MOST_ROWS)
                at.a[r] = (const char *)(packed_row(strip, row + TRP_MIN(r, rows - 1)) + 1);
            at.k = 0;
            at.b = strip->b;
            tile_fn *tile = tiles[is_usual][rows - 1];
            if (encoding->blocks > TRP_SUM_TERMS / 2)
                multiply_deep_tile(tile, packing, rows, &at, &result);
            else
                tile(packing, encoding->blocks, &at, &result);
        }
        store_rows(strip, row, rows, &result);
    }
}

#define DEFINE_TILE(name, kind, rows, is_usual)                                   \
    static void name(const trp_packing *packing, int64_t blocks, tile_cursor *at, \
                     tile_result *out)                                            \
    {                                                                             \
        multiply_tile(kind, rows, is_usual, packing, blocks, at, out);            \
    }

#define DEFINE_LOW_TILES(name, kind, is_usual) \
    DEFINE_TILE(name##_1, kind, 1, is_usual)   \
    DEFINE_TILE(name##_2, kind, 2, is_usual)   \
    DEFINE_TILE(name##_4, kind, 4, is_usual)
#define LIST_LOW_TILES(name) name##_1, name##_2, name##_4, name##_4

#if MOST_ROWS == 6
#define DEFINE_TILES(name, kind, is_usual) \
    DEFINE_LOW_TILES(name, kind, is_usual) \
    DEFINE_TILE(name##_6, kind, 6, is_usual)
#define LIST_TILES(name) LIST_LOW_TILES(name), name##_6, name##_6
#else
#define DEFINE_TILES DEFINE_LOW_TILES
#define LIST_TILES LIST_LOW_TILES
#endif

#define DEFINE_MULTIPLY(name, kind)                                                       \
    DEFINE_TILES(name##_any, kind, false)                                                 \
    DEFINE_TILES(name##_usual, kind, true)                                                \
    void TRP_ISA(name)(const trp_strip *strip)                                            \
    {                                                                                     \
        static tile_table tiles = {{LIST_TILES(name##_any)}, {LIST_TILES(name##_usual)}}; \
        multiply(strip, tiles);                                                           \
    }

DEFINE_MULTIPLY(encoded_f32, FLOATS)
#ifdef TRP_HAS_FAST_HALVES
DEFINE_MULTIPLY(encoded_int16, HALVES)
#endif
#ifdef TRP_VNNI
DEFINE_MULTIPLY(encoded_int16_vnni, HALVES_VNNI)
DEFINE_MULTIPLY(encoded_int8, BYTE_PAIRS)
#endif
#ifdef TRP_BYTE_DOTS
DEFINE_MULTIPLY(encoded_int8_dot, BYTE_QUADS)
#endif
