/* Matmul and direct conv in 16-bit integers, unpaired. */
#include "gemm/driver.h"
#include "gemm/kernels/scaled.h"

#include <string.h>

static void multiply_row_in_f32(const trp_strip *strip, int64_t row)
{
    const trp_row_block *block = strip->packed_a;
    const trp_gemm *product = &block->binding->product;
    const int64_t vectors = trp_cpu_ceil_div(strip->columns, TRP_LANES);
    const int64_t segments = trp_axes_count(&product->a_segments);
    const float *start =
        (const float *)block->input + trp_axes_offset(&product->a_rows, block->range.first + row);
    for (int64_t v = 0; v < vectors; v++) {
        const vf scales = ((const vf *)strip->b)[v];
        vf sum = {0};
        for (int64_t s = 0, k = 0; s < segments; s++) {
            const float *a = start + trp_axes_offset(&product->a_segments, s);
            for (int64_t i = 0; i < product->segment_length; i++, k++) {
                const vu pairs = ((const vu *)strip->b)[(1 + k / 2) * vectors + v];
                const vi weights = (vi)(k % 2 ? pairs : pairs << 16) >> 16;
                sum = vf_fma(vf_splat(a[i]),
                             __builtin_convertvector(weights, vf) * scales * lowering_of(scales),
                             sum);
            }
        }
        store_tile(1, 1, &sum, strip, row, v * TRP_LANES);
    }
}

void TRP_ISA(int16_multiply_plainly)(const trp_strip *strip, trp_range rows)
{
    for (int64_t i = 0; i < rows.count; i++)
        multiply_row_in_f32(strip, rows.first + i);
}

/* A row is one packed row, or a packed pixel for each tap. Offsets count packed rows. */
typedef struct strip_job {
    const trp_strip *strip;
    const char *packed;
    int64_t row_bytes, tap_count;
    const char *upcoming; /* Each tile fetches its share of the next panel. */
    int64_t upcoming_step;
    int64_t starts[TRP_MAX_BLOCK_ROWS], taps[TRP_MAX_SEGMENTS];
} strip_job;

/* Returns false, with nothing stored, if one of the rows must go plainly. */
TRP_INLINE bool multiply_tile(int rows, int vectors, arithmetic kind, strip_job *job, int64_t row)
{
    const trp_strip *strip = job->strip;
    const int64_t row_bytes = job->row_bytes;
    tile_cursor at = {.b = (const vf *)strip->b + vectors,
                      .upcoming = job->upcoming,
                      .upcoming_step = job->upcoming_step};
    UNROLLED(r, rows) {
        at.a[r] = trp_offset_by(job->packed, job->starts[row + r] * row_bytes);
        KEEP_IN_REGISTER(at.a[r]);
    }
    vf sums[TRP_TILE_ROWS * PANEL_VECTORS], totals[TRP_TILE_ROWS * PANEL_VECTORS];
    int32_t signs = 0;
    for (int64_t tap = 0;;) {
        at.offset = job->taps[tap] * row_bytes;
        tile_clear(rows, vectors, sums);
        add_units_until(rows, vectors, kind, 1, sums, &at,
                        at.offset + TRP_MAX(row_bytes - TRP_SCALED_ROW_TAIL, 1));
        UNROLLED(r, rows) {
            const row_tail *tail =
                (const row_tail *)(at.a[r] + at.offset + TRP_SCALED_ROW_TAIL) - 1;
            int32_t bits;
            memcpy(&bits, &tail->scale, sizeof bits);
            signs |= bits;
            const vf scale = splat_unit(&tail->scale, 0);
            UNROLLED(v, vectors)
                sums[r * vectors + v] =
                    __builtin_convertvector((vi)sums[r * vectors + v], vf) * scale;
        }
        if (tap > 0)
            tile_add(rows, vectors, sums, (float *)totals, vectors * TRP_LANES);
        if (++tap == job->tap_count)
            break;
        tile_store(rows, vectors, sums, (float *)totals, vectors * TRP_LANES);
    }
    job->upcoming = at.upcoming;
    if (signs < 0)
        return false;
    unscale_columns(rows, vectors, sums, strip->b);
    store_tile(rows, vectors, sums, strip, row, 0);
    return true;
}

typedef bool tile_fn(strip_job *job, int64_t row);
typedef tile_fn *const tile_table[PANEL_VECTORS][TRP_TILE_ROWS];

static void multiply(const trp_strip *strip, tile_table tiles)
{
    const trp_row_block *block = strip->packed_a;
    const trp_gemm *product = &block->binding->product;
    const int64_t vectors = trp_cpu_ceil_div(strip->columns, TRP_LANES);
    strip_job job;
    job.strip = strip;
    job.row_bytes = product->row_bytes;
    job.upcoming =
        trp_offset_by(strip->b, vectors * TRP_LANES * block->binding->packing.column_bytes);
    job.upcoming_step = TRP_MIN(
        trp_cpu_ceil_div(vectors * TRP_VECTOR_BYTES * TRP_TILE_ROWS, strip->rows), TRP_CACHE_LINE);
    if (product->pixel_step) {
        job.tap_count = block->binding->packing.taps;
        trp_axes_offsets(&product->window_taps, 0, job.tap_count, job.taps);
        trp_axes_offsets(&product->window_starts, block->range.first, strip->rows, job.starts);
    } else {
        job.tap_count = 1;
        job.taps[0] = 0;
        for (int64_t row = 0; row < strip->rows; row++)
            job.starts[row] = row;
    }
    job.packed = trp_offset_by(block->packed, -job.starts[0] * job.row_bytes);
    tile_fn *const *of_height = tiles[vectors - 1];
    for (int64_t row = 0, rows; row < strip->rows; row += rows) {
        rows = next_tile_rows(strip->rows - row);
        if (!of_height[rows - 1](&job, row))
            for (int64_t i = row; i < row + rows; i++)
                if (!of_height[0](&job, i))
                    multiply_row_in_f32(strip, i);
    }
}

#define DEFINE_TILE(name, kind, rows, vectors)                         \
    static bool name##_##rows##x##vectors(strip_job *job, int64_t row) \
    {                                                                  \
        return multiply_tile(rows, vectors, kind, job, row);           \
    }

#define DEFINE_PLAIN(rows, vectors) DEFINE_TILE(plain, IN_INT16, rows, vectors)
#define LIST_PLAIN(rows, vectors) [(vectors)-1][(rows)-1] = plain_##rows##x##vectors,
EACH_TILE_SHAPE(DEFINE_PLAIN)

void TRP_ISA(int16_multiply)(const trp_strip *strip)
{
    static tile_table tiles = {EACH_TILE_SHAPE(LIST_PLAIN)};
    multiply(strip, tiles);
}

#ifdef TRP_VNNI
#define DEFINE_VNNI(rows, vectors) DEFINE_TILE(vnni, IN_VNNI, rows, vectors)
#define LIST_VNNI(rows, vectors) [(vectors)-1][(rows)-1] = vnni_##rows##x##vectors,
EACH_TILE_SHAPE(DEFINE_VNNI)

void TRP_ISA(int16_multiply_vnni)(const trp_strip *strip)
{
    static tile_table tiles = {EACH_TILE_SHAPE(LIST_VNNI)};
    multiply(strip, tiles);
}
#endif
