/* Matmul and direct conv by pairs, in f32 or 16-bit integers: see scaled.h. A paired tile reads its
 * weights too fast for the second-level cache, so all the rows meet one small block of them at a
 * time. */
#include "gemm/kernels/scaled.h"

#include <math.h>

#ifdef TRP_PAIRS
/* How many units of k are summed from zero. That bounds the error in f32, here in roundings of
 * 2^-24 of the row's length times the column's. The terms add up, in magnitude, to at most 2.06
 * times that, and a sum has two additions for each step of a block, and one for each block. The
 * row's correction adds the next figure, and the scaling and the sums within pairs add 10.
 *
 *     16 blocks of 192:  (128 + 16) * 2.06 + 23 + 10 = 330
 *     43 blocks of 144:   (96 + 43) * 2.06 + 33 + 10 = 329
 *
 * The promise allows 335. */
#define BLOCK 192
#define MOST_BLOCKS 16
#define DEEP_BLOCK 144
_Static_assert(TRP_PAIRED_MOST_DEPTH <= 43 * DEEP_BLOCK, "the error is within the promise");

#define STEP_VECTORS (STEP_UNITS * TRP_PAIRED_VECTORS)
/* Weights are widened so many steps before their use, which then need not wait. */
#define STEPS_AHEAD 4
#define AHEAD_VECTORS (STEPS_AHEAD * STEP_VECTORS)

/* f16 has too small a range to be stored scaled. */
typedef struct narrow_weights {
    vf factors[TRP_PAIRED_VECTORS];
    const void *weights;
    vf *widened;
    trp_dtype dtype;
} narrow_weights;

TRP_INLINE vf widen(const narrow_weights *narrow, int64_t index, int64_t vector)
{
    const void *from = trp_offset_by(narrow->weights, index * TRP_VECTOR_BYTES / 2);
    return (narrow->dtype == TRP_F16 ? load_widened(from, TRP_F16) : load_widened(from, TRP_BF16)) *
           narrow->factors[vector];
}

/* As add_unit, for two units. Between its rows it widens a later step's weights, if they are
 * given: all at once, they would take twice as long. */
TRP_INLINE void add_paired_units(int rows, int vectors, arithmetic kind, vf *sums,
                                 const char *const *a, int64_t offset, const vf *b,
                                 const narrow_weights *next)
{
    vf weights[2 * TRP_PAIRED_VECTORS];
    load_units(2 * vectors, b, weights);
    UNROLLED(r, rows) {
        vf first = splat_unit(a[r], offset), second = splat_unit(a[r], offset + 4);
        SETTLE(first);
        SETTLE(second);
        UNROLLED(i, STEP_VECTORS) {
            if (next && i * rows / STEP_VECTORS == r) {
                vf wide = widen(next, AHEAD_VECTORS + i, i % vectors);
                SETTLE(wide);
                next->widened[AHEAD_VECTORS + i] = wide;
            }
        }
        add_pair(vectors, kind, sums + r * vectors, first, second, weights);
    }
}

/* Those of the next panel, and their residuals. Panels are too narrow for the processor to see a
 * stream. */
static void fetch_next_results(const trp_strip *strip, trp_range rows)
{
    const trp_finish *finish = strip->finish;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        UNROLLED(v, TRP_PAIRED_VECTORS) {
            const int64_t column = strip->first_column + strip->columns + v * TRP_LANES;
            prefetch(trp_offset_by(finish->target, 4 * (finish->target_rows[row] + column)));
            if (finish->residual)
                prefetch(
                    trp_offset_by(finish->residual, 4 * (finish->residual_rows[row] + column)));
        }
    }
}

/* One block of k. Offsets are into a row, in bytes. */
typedef struct block_job {
    const trp_strip *strip;
    const vf *b;
    const float *corrections; /* Of the columns; NULL if the rows are not paired. */
    int64_t first, pairs_end, end;
    bool is_last;
    const char *upcoming; /* Each tile fetches the next part. */
    int64_t upcoming_step;
    narrow_weights narrow; /* If it has weights, the next tile is to widen them into `b`. */
} block_job;

TRP_INLINE void add_step(int rows, int vectors, arithmetic kind, vf *sums, tile_cursor *at,
                         const narrow_weights *next)
{
    add_paired_units(rows, vectors, kind, sums, at->a, at->offset, at->b, next);
    add_unit(rows, vectors, kind, sums, at->a, at->offset + 8, at->b + 2 * vectors);
    pass_units(STEP_UNITS, vectors, 1, at);
}

/* All but the last few. To keep the code small, only whole panels of f16 have this loop. */
TRP_INLINE void add_widening_steps(int rows, vf *sums, tile_cursor *at, block_job *job)
{
    narrow_weights next = job->narrow;
    next.dtype = TRP_F16;
    job->narrow.weights = NULL;
    for (const int64_t last = job->pairs_end - STEP_BYTES * STEPS_AHEAD; at->offset < last;) {
        UNROLLED(line, STEP_VECTORS / 2)
            __builtin_prefetch(
                trp_offset_by(next.weights, (3 * AHEAD_VECTORS / 2 + line) * TRP_VECTOR_BYTES));
        add_step(rows, TRP_PAIRED_VECTORS, IN_F32, sums, at, &next);
        next.weights = trp_offset_by(next.weights, STEP_VECTORS * TRP_VECTOR_BYTES / 2);
        next.widened += STEP_VECTORS;
    }
}

TRP_INLINE void multiply_tiles(int rows, int vectors, arithmetic kind, block_job *job, int64_t row,
                               int64_t end)
{
    const trp_strip *strip = job->strip;
    const trp_row_block *block = strip->packed_a;
    const int64_t row_bytes = block->binding->product.row_bytes;
    const vf *column_scales = strip->b;
    tile_cursor at = {.upcoming = job->upcoming, .upcoming_step = job->upcoming_step};
    for (; row < end; row += rows) {
        start_rows(rows, &at, trp_offset_by(block->packed, row * row_bytes), row_bytes);
        if (job->first == 0 && block->binding->product.fetches_results)
            fetch_next_results(strip, (trp_range){row, rows});
        at.offset = job->first;
        at.b = job->b;
        vf sums[TRP_TILE_ROWS * TRP_PAIRED_VECTORS];
        tile_clear(rows, vectors, sums);
        if (kind == IN_F32 && vectors == TRP_PAIRED_VECTORS && job->narrow.weights)
            add_widening_steps(rows, sums, &at, job);
        for (const int64_t pairs_end = job->pairs_end; at.offset < pairs_end;)
            add_step(rows, vectors, kind, sums, &at, NULL);
        add_units_until(rows, vectors, kind, 1, sums, &at, job->end);
        float *totals = (float *)strip->sums + row * strip->sums_stride;
        const int64_t stride = strip->sums_stride;
        if (job->first > 0)
            EACH_SUM(r, rows, v, vectors)
                sums[r * vectors + v] = add_sums(kind, sums[r * vectors + v],
                                                 vf_load(totals + r * stride + v * TRP_LANES));
        if (!job->is_last) {
            tile_store(rows, vectors, sums, totals, stride);
            continue;
        }
        const row_tail *tail = tail_of(block, row);
        if (job->corrections)
            EACH_SUM(r, rows, v, vectors)
                sums[r * vectors + v] =
                    add_sums(kind, sums[r * vectors + v],
                             add_sums(kind, splat_unit(&tail->correction, r * row_bytes),
                                      vf_load(job->corrections + v * TRP_LANES)));
        if (kind != IN_F32)
            unscale_integers(rows, vectors, sums, &tail->scale, row_bytes, column_scales);
        else
            /* The scales meet first, since either alone could take the sum out of range. Adding
             * zero makes a zero positive. */
            EACH_SUM(r, rows, v, vectors)
                sums[r * vectors + v] = vf_fma(
                    sums[r * vectors + v],
                    column_scales[v] * vf_abs(splat_unit(&tail->scale, r * row_bytes)), (vf){0});
        store_tile(rows, vectors, sums, strip, row, 0);
    }
    job->upcoming = at.upcoming;
}

typedef void tiles_fn(block_job *job, int64_t row, int64_t end);

#define DEFINE_TILE(kind, rows, vectors)                                            \
    static void kind##_##rows##x##vectors(block_job *job, int64_t row, int64_t end) \
    {                                                                               \
        multiply_tiles(rows, vectors, kind, job, row, end);                         \
    }
#define LIST_TILE(kind, rows, vectors) [kind][(vectors)-1][(rows)-1] = kind##_##rows##x##vectors,
#define EACH_OF_HEIGHT(X, rows) \
    X(IN_F32, rows, 1) X(IN_F32, rows, 2) X(IN_VNNI, rows, 1) X(IN_VNNI, rows, 2)
#define EACH_TILE(X)     \
    EACH_OF_HEIGHT(X, 1) \
    EACH_OF_HEIGHT(X, 2) \
    EACH_OF_HEIGHT(X, 3) EACH_OF_HEIGHT(X, 4) EACH_OF_HEIGHT(X, 5) EACH_OF_HEIGHT(X, 6)
EACH_TILE(DEFINE_TILE)
static tiles_fn *const tiles[][TRP_PAIRED_VECTORS][TRP_TILE_ROWS] = {EACH_TILE(LIST_TILE)};

TRP_INLINE void widen_vectors(narrow_weights narrow, trp_dtype dtype, int64_t first, int64_t end,
                              vf *to)
{
    narrow.dtype = dtype;
    for (int64_t i = first; i < end; i += 2)
        UNROLLED(v, 2)
            to[i + v] = widen(&narrow, i + v, v);
}

/* Widens a block's weights, except for those that it leaves to the first tile. */
static void begin_widening(block_job *job, int64_t vectors, vf *to)
{
    const int64_t count = (job->end - job->first) / 4 * vectors;
    const int64_t paired = (job->pairs_end - job->first) / 4 * vectors;
    job->narrow.weights = job->b;
    job->b = job->narrow.widened = to;
    if (job->narrow.dtype == TRP_BF16) {
        widen_vectors(job->narrow, TRP_BF16, 0, count, to);
    } else if (vectors < TRP_PAIRED_VECTORS || paired <= AHEAD_VECTORS) {
        widen_vectors(job->narrow, TRP_F16, 0, count, to);
    } else {
        widen_vectors(job->narrow, TRP_F16, 0, AHEAD_VECTORS, to);
        widen_vectors(job->narrow, TRP_F16, paired, count, to);
        return;
    }
    job->narrow.weights = NULL;
}

static void multiply_rows(const trp_strip *strip, arithmetic kind, trp_range rows, bool may_pair)
{
    const trp_dense_binding *binding = strip->packed_a->binding;
    const trp_packing *packing = &binding->packing;
    const int64_t vectors = trp_cpu_ceil_div(strip->columns, TRP_LANES);
    const int64_t length = binding->product.row_bytes - TRP_SCALED_ROW_TAIL;
    const int64_t block_bytes =
        4 * (kind == IN_F32 && length > 4 * BLOCK * MOST_BLOCKS ? DEEP_BLOCK : BLOCK);
    const int64_t spread = vectors * TRP_LANES * trp_packing_unit_bytes(packing) / 4;
    const char *weights = trp_offset_by(strip->b, vectors * TRP_VECTOR_BYTES);
    const float *corrections = trp_offset_by(weights, length * spread);
    const bool pairs = may_pair && (kind != IN_F32 || !isnan(corrections[0]));
    const int64_t tile_count = trp_cpu_ceil_div(rows.count, TRP_TILE_ROWS);
    /* The tiles are as even as can be, since low ones are slow. */
    const bool is_alone = tile_count == 1;
    const int64_t height = is_alone ? rows.count : rows.count / tile_count;
    const int64_t split = rows.first + (rows.count - height * tile_count) * (height + 1);
    tiles_fn *const *of_height = tiles[kind][vectors - 1];
    block_job job;
    job.strip = strip;
    job.corrections = pairs ? corrections : NULL;
    job.narrow.weights = NULL;
    /* A lone tile reads a plain stream, which the processor follows best by itself. */
    job.upcoming_step =
        is_alone ? 0 : TRP_MIN(trp_cpu_ceil_div(4 * spread, tile_count), TRP_CACHE_LINE);
    vf widened[BLOCK * TRP_PAIRED_VECTORS];
    job.narrow.dtype = packing->dtype;
    for (int64_t v = 0; packing->stays_narrow && v < TRP_PAIRED_VECTORS; v++)
        job.narrow.factors[v] = factors_of(((const vf *)strip->b)[v % vectors]);
    for (job.first = 0; job.first < length; job.first = job.end) {
        job.end = TRP_MIN(job.first + block_bytes, length);
        job.is_last = job.end == length;
        job.pairs_end = pairs ? job.end / STEP_BYTES * STEP_BYTES : 0;
        job.b = trp_offset_by(weights, job.first * spread);
        job.upcoming = trp_offset_by(job.b, is_alone ? 0 : TRP_PAIRED_AHEAD_BYTES);
        if (packing->stays_narrow)
            begin_widening(&job, vectors, widened);
        if (split > rows.first)
            of_height[height](&job, rows.first, split);
        of_height[height - 1](&job, split, rows.first + rows.count);
    }
}

static bool goes_plainly(const trp_strip *strip, int64_t row)
{
    return tail_of(strip->packed_a, row)->scale < 0;
}

static void multiply(const trp_strip *strip, arithmetic kind)
{
    for (trp_range rows = {0}; rows.first < strip->rows; rows.first += rows.count) {
        const bool is_plain = goes_plainly(strip, rows.first);
        rows.count = 1;
        while (rows.first + rows.count < strip->rows &&
               goes_plainly(strip, rows.first + rows.count) == is_plain)
            rows.count++;
        if (is_plain && kind != IN_F32)
            TRP_ISA(int16_multiply_plainly)(strip, rows);
        else
            multiply_rows(strip, kind, rows, !is_plain);
    }
}

void TRP_ISA(paired_multiply)(const trp_strip *strip)
{
    multiply(strip, IN_F32);
}

void TRP_ISA(paired_int16_multiply)(const trp_strip *strip)
{
    multiply(strip, IN_VNNI);
}
#endif
