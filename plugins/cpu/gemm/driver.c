/* The blocked matrix product behind matmul and direct conv. A task is a block of rows by a block of
 * columns. How a sum is cut along k follows from its depth alone, so no choice of tasks changes its
 * bits. */
#include "gemm/driver.h"
#include "tuning.h"

#include "denormals.h"
#include "prefetch.h"

#include <string.h>

typedef struct block {
    int64_t batch, group;
    trp_range rows, columns; /* Rows count from the first batch; columns, from the group's. */
} block;

/* The start of a worker's scratch: what its last task left. */
typedef struct held_block {
    const trp_dense_binding *packed_for; /* NULL if the scratch holds no packed rows. */
    int64_t first_row, group;
    const char *next_weights; /* These were prefetched. A stale address costs only time. */
} held_block;

/* How far a dot product has got. */
typedef struct cursor {
    int64_t segment, done;
} cursor;

/* Lists the segments that hold the next `most` terms of the sum, or as many as are left. Returns
 * the number of terms. */
static int64_t take_segments(const trp_gemm *product, int64_t count, int64_t most, cursor *at,
                             trp_segment *segments, int64_t *out_taken)
{
    int64_t depth = 0, taken = 0;
    while (at->segment < count && depth < most && taken < TRP_MAX_SEGMENTS) {
        int64_t length = TRP_MIN(product->segment_length - at->done, most - depth);
        segments[taken++] = (trp_segment){
            trp_axes_offset(&product->a_segments, at->segment) + at->done,
            trp_axes_offset(&product->b_segments, at->segment) + at->done + product->first_b_row,
            length};
        depth += length;
        at->done += length;
        if (at->done == product->segment_length)
            *at = (cursor){at->segment + 1, 0};
    }
    *out_taken = taken;
    return depth;
}

static bool rows_are_dense(const trp_axes *rows, int64_t columns)
{
    return rows->rank == 1 && rows->strides[0] == columns;
}

/* Has the kernel prefetch where the next block of rows will store its results, and that block's
 * residual; each panel takes a part. False unless results are dense, and outweigh the inputs. */
static bool prefetch_results(const trp_dense_run *run, const block *b, int64_t column,
                             int64_t depth, trp_strip *strip)
{
    const trp_output *output = &run->binding->output;
    const int64_t columns = b->columns.count;
    if (!output->in_registers || depth >= columns || !rows_are_dense(&output->target_rows, columns))
        return false;
    const trp_buffer *buffers = run->buffers;
    const char *target = trp_cpu_address(buffers[output->target]);
    strip->upcoming = trp_offset_by(
        target, ((b->rows.first + b->rows.count) * columns + column * b->rows.count) * 4);
    strip->upcoming_step = trp_cpu_ceil_div(TRP_TILE_ROWS * strip->columns * 4, depth);
    if (output->residual != TRP_NO_OPERAND && rows_are_dense(&output->residual_rows, columns))
        strip->upcoming_gap =
            (int64_t)((uintptr_t)trp_cpu_address(buffers[output->residual]) - (uintptr_t)target);
    return true;
}

/* Chooses what the kernel prefetches as it multiplies. Mostly that is the next block of weights, of
 * which each tile of rows takes a part. If all of the weights stay in cache, it is the next results
 * or the next rows of A, whichever are larger. */
static void choose_prefetch(const trp_dense_run *run, const block *b, int64_t column, int64_t depth,
                            trp_strip *strip)
{
    const trp_packing *packing = &run->binding->packing;
    const int64_t tiles = trp_cpu_ceil_div(strip->rows, TRP_TILE_ROWS);
    const int64_t row_bytes = strip->b_stride * trp_packing_unit_bytes(packing);
    strip->upcoming = strip->b;
    if (depth == 0 || strip->rows == 1 || (tiles == 1 && !packing->stays_narrow))
        return; /* The processor follows a plain stream by itself. */
    if (run->binding->product.weights_stay_cached && tiles > 1 && packing->taps == 1 &&
        depth == packing->channels) {
        if (prefetch_results(run, b, column, depth, strip))
            return;
        if (column == b->columns.first) {
            const int64_t two_tiles = 2 * 4 * (strip->a_rows[TRP_TILE_ROWS] - strip->a_rows[0]);
            strip->upcoming = trp_offset_by(strip->a, 4 * strip->a_rows[0] +
                                                          TRP_MAX(two_tiles, TRP_ROWS_AHEAD_BYTES));
            strip->upcoming_step =
                4 * (strip->columns <= packing->lanes ? TRP_NARROW_TILE_ROWS : TRP_TILE_ROWS);
            return;
        }
    }
    strip->upcoming = trp_offset_by(strip->b, (strip->segments[0].b_row + depth) * row_bytes);
    strip->upcoming_step = trp_cpu_ceil_div(row_bytes, tiles);
}

/* Copies a block of 16-bit weights to f32, for several rows to share. A single row does without,
 * and widens them in registers. */
static void widen_block(const trp_dense_run *run, trp_segment *segments, trp_strip *strip,
                        float *room)
{
    for (int64_t i = 0, row = 0; i < strip->segment_count; row += segments[i++].length) {
        const trp_matrix_view narrow = {
            trp_offset_by(strip->b, segments[i].b_row * strip->b_stride * 2),
            strip->b_dtype,
            segments[i].length,
            strip->b_stride,
            strip->b_stride,
            1};
        run->routines->copy(&narrow, room + row * strip->b_stride, strip->b_stride);
        segments[i].b_row = row;
    }
    strip->b = room;
    strip->b_dtype = TRP_F32;
}

static void use_packed_b(const trp_dense_run *run, const block *b, int64_t column, int64_t depth,
                         trp_segment *segments, trp_strip *strip, void *room)
{
    const trp_packing *packing = &run->binding->packing;
    strip->b = trp_offset_by(run->weights, trp_panel_offset(packing, b->group, column));
    strip->b_stride = trp_cpu_round_up(strip->columns, packing->lanes);
    if (packing->is_for_dots)
        return;
    if (packing->stays_narrow)
        strip->b_dtype = packing->dtype;
    choose_prefetch(run, b, column, depth, strip);
    if (packing->stays_narrow && strip->rows > 1)
        widen_block(run, segments, strip, room);
}

static bool suits_tiles(const trp_matrix_view *raw, int64_t lanes, int64_t rows)
{
    return raw->dtype == trp_accumulator_of(raw->dtype) && raw->column_stride == 1 &&
           raw->columns % lanes == 0 &&
           (rows < TRP_ROWS_WORTH_PACKING || raw->row_stride == raw->columns);
}

/* For a B that is not packed: reads a block in place if the kernel can, and else packs it into
 * `room`. Only a matmul has such a B, so there is one segment. */
static void use_raw_b(const trp_dense_run *run, const block *b, int64_t column,
                      trp_segment *segment, trp_strip *strip, void *room)
{
    const trp_packing *packing = &run->binding->packing;
    trp_matrix_view raw = {.dtype = packing->dtype,
                           .rows = segment->length,
                           .columns = strip->columns,
                           .row_stride = packing->source_rows.strides[0],
                           .column_stride = packing->column_stride};
    int64_t offset = trp_axes_offset(&run->binding->product.b_batches, b->batch) +
                     segment->b_row * raw.row_stride + column * raw.column_stride;
    raw.elements = trp_offset_by(run->weights, offset * trp_cpu_dtype_size(raw.dtype));
    segment->b_row = 0;
    if (run->binding->product.takes_dots) {
        strip->b = raw.elements;
        strip->b_stride = raw.column_stride;
    } else if (run->binding->product.sweeps || suits_tiles(&raw, packing->lanes, strip->rows)) {
        strip->b = raw.elements;
        strip->b_stride = raw.row_stride;
    } else {
        trp_pack_block(packing, &raw, room);
        strip->b = room;
        strip->b_stride = trp_cpu_round_up(raw.columns, packing->lanes);
    }
    strip->upcoming = strip->b;
}

/* Adds the f32 sums to totals in f64 and clears them, so that a long sum's error stays small.
 * Before the last block, the totals become the sums again, for the kernel to finish. */
static void carry_sums(trp_strip *strip, double *totals, bool is_first, bool is_last)
{
    for (int64_t row = 0; row < strip->rows; row++) {
        float *sums = (float *)strip->sums + row * strip->sums_stride;
        for (int64_t column = 0; column < strip->columns; column++, totals++) {
            *totals = is_first ? sums[column] : *totals + sums[column];
            sums[column] = is_last ? (float)*totals : 0;
        }
    }
}

/* Rows that are read where they lie meet a panel one block of k at a time. */
static void multiply_in_blocks(const trp_dense_run *run, const block *b, int64_t column,
                               trp_strip *strip, const trp_finish *finish, char *scratch)
{
    const trp_gemm *product = &run->binding->product;
    const trp_microkernel *microkernel = run->binding->packing.microkernel;
    const trp_dtype accumulator = microkernel->sums;
    trp_multiply_fn *multiply = product->takes_dots ? microkernel->multiply_dots
                                : product->sweeps   ? microkernel->multiply_sweeping
                                                    : microkernel->multiply;
    const int64_t count = product->segment_length ? trp_axes_count(&product->a_segments) : 0;
    double *totals = (double *)(scratch + product->sums_bytes);
    void *room = trp_offset_by(totals, product->totals_bytes);
    trp_segment segments[TRP_MAX_SEGMENTS];
    strip->segments = segments;
    cursor at = {0};
    int64_t blocks = 0, cycles;
    do {
        int64_t depth = take_segments(product, count, product->block_depth, &at, segments,
                                      &strip->segment_count);
        const bool is_last = at.segment == count;
        if (product->totals_bytes && blocks >= TRP_SUM_BLOCKS &&
            (blocks % TRP_SUM_BLOCKS == 0 || is_last))
            carry_sums(strip, totals, blocks == TRP_SUM_BLOCKS, is_last);
        strip->resumes = blocks++ > 0;
        strip->b_dtype = accumulator;
        strip->upcoming_gap = TRP_CACHE_LINE;
        strip->upcoming_step = 0;
        if (product->b_is_raw && depth)
            use_raw_b(run, b, column, segments, strip, room);
        else
            use_packed_b(run, b, column, depth, segments, strip, room);
        strip->finish = is_last ? finish : NULL;
        multiply(strip);
        cycles =
            (strip->rows + 4) * (depth + 4) * strip->columns / (accumulator == TRP_F32 ? 16 : 2);
    } while (!trp_dense_must_stop(run, cycles) && at.segment < count);
    strip->segments = NULL;
}

/* The tiles share out the next panel of weights, a step for each unit of k that they pass. If all
 * of those stay in cache, the first panel's tiles fetch rows of A instead. */
static void choose_byte_prefetch(const trp_dense_run *run, const block *b, int64_t column,
                                 trp_strip *strip)
{
    const trp_packing *packing = &run->binding->packing;
    const trp_gemm *product = &run->binding->product;
    const int64_t unit_bytes = packing->panel_columns * packing->microkernel->unit_bytes;
    strip->upcoming = strip->b;
    strip->upcoming_step = 0;
    if (!product->weights_stay_cached) {
        if (run->binding->tasks == run->binding->shares &&
            column + strip->columns == b->columns.first + b->columns.count)
            return; /* The next is another worker's. */
        strip->upcoming = trp_offset_by(strip->b, packing->panel_columns * packing->column_bytes);
        strip->upcoming_step =
            trp_cpu_ceil_div(unit_bytes, TRP_MAX(trp_cpu_ceil_div(strip->rows, TRP_TILE_ROWS), 2));
    } else if (column == b->columns.first && rows_are_dense(&product->a_rows, packing->channels)) {
        strip->upcoming =
            trp_offset_by(strip->a, (b->rows.first + 2 * TRP_TILE_ROWS) * packing->channels);
        strip->upcoming_step = TRP_TILE_ROWS * packing->microkernel->unit_depth;
    }
}

static void multiply_panels(const trp_dense_run *run, const block *b, trp_strip *strip,
                            const trp_finish *finish, char *scratch)
{
    const trp_packing *packing = &run->binding->packing;
    const bool keeps_sums = !finish && !strip->byte_finish;
    const bool flushes = packing->microkernel->sums != TRP_I32;
    const uint64_t flags = flushes ? trp_denormals_flush() : 0;
    for (int64_t done = 0; done < b->columns.count; done += packing->panel_columns) {
        const int64_t column = b->columns.first + done;
        strip->columns = TRP_MIN(b->columns.count - done, packing->panel_columns);
        strip->first_column = b->group * packing->columns + column;
        strip->sums = scratch + TRP_CACHE_LINE +
                      (keeps_sums ? done * trp_cpu_dtype_size(packing->microkernel->sums) : 0);
        if (strip->packed_a) {
            if (trp_dense_must_stop(run, strip->rows * packing->column_bytes))
                break;
            strip->b = trp_offset_by(run->weights, trp_panel_offset(packing, b->group, column));
            strip->finish = finish;
            if (packing->microkernel->scales_sums)
                choose_byte_prefetch(run, b, column, strip);
            packing->microkernel->multiply(strip);
        } else {
            multiply_in_blocks(run, b, column, strip, finish, scratch);
        }
        if (finish)
            trp_dense_activate(run, finish, (trp_range){0, strip->rows},
                               (trp_range){strip->first_column, strip->columns});
    }
    if (flushes)
        trp_denormals_restore(flags);
}

/* Kernels prefetch the block of weights after their own, so a task's first block is cold, and is
 * asked for here all at once. It is skipped if this worker's last task ended just where this one
 * starts. */
static void fetch_first_weights(const trp_dense_run *run, const block *b, char *scratch)
{
    const trp_packing *packing = &run->binding->packing;
    const trp_gemm *product = &run->binding->product;
    if (product->b_is_raw || product->weights_stay_cached || b->rows.count <= TRP_TILE_ROWS)
        return;
    const char **fetched = &((held_block *)scratch)->next_weights;
    const char *first =
        trp_offset_by(run->weights, trp_panel_offset(packing, b->group, b->columns.first));
    const int64_t bytes =
        product->block_depth * packing->panel_columns * trp_packing_unit_bytes(packing);
    for (int64_t offset = 0; *fetched != first && offset < bytes; offset += TRP_CACHE_LINE)
        __builtin_prefetch(trp_offset_by(first, offset), 0, 2);
    *fetched = trp_offset_by(
        run->weights, trp_panel_offset(packing, b->group, b->columns.first + b->columns.count));
}

/* A small input was mostly just written by another worker. Asked for at once, its lines take little
 * longer to come than one does. */
static void fetch_small_input(const trp_dense_run *run)
{
    for (int64_t offset = 0; offset < run->binding->product.small_input_bytes;
         offset += TRP_CACHE_LINE)
        __builtin_prefetch(trp_offset_by(run->input, offset));
}

/* A stream of codes is fetched well ahead. Its start comes while the rows are packed. */
static void fetch_first_codes(const trp_dense_run *run, const block *b)
{
    const trp_packing *packing = &run->binding->packing;
    const char *first = trp_offset_by(run->weights, trp_panel_offset(packing, 0, b->columns.first));
    const int64_t bytes =
        packing->encoding ? TRP_MIN(b->columns.count * packing->column_bytes, TRP_CODES_AHEAD_BYTES)
                          : 0;
    for (int64_t offset = 0; offset < bytes; offset += TRP_CACHE_LINE)
        __builtin_prefetch(first + offset, 0, 2);
}

static void fetch_epilogue_operands(const trp_dense_run *run, const block *b)
{
    const trp_gemm *product = &run->binding->product;
    for (int i = 0; i < product->fetched_count; i++) {
        const trp_fetched_operand *operand = &product->fetched[i];
        const void *first = trp_cpu_address(run->buffers[operand->index]);
        for (int64_t row = b->rows.first; row < b->rows.first + b->rows.count; row++) {
            const char *start =
                trp_offset_by(first, (row * operand->row_stride + b->columns.first) * 4);
            for (int64_t offset = 0; offset < b->columns.count * 4; offset += TRP_CACHE_LINE) {
                if (operand->is_written)
                    trp_cpu_prefetch_to_write(trp_offset_by(start, offset));
                else
                    __builtin_prefetch(trp_offset_by(start, offset));
            }
        }
    }
}

/* The address that the block's rows are offsets from. */
static const void *input_of(const trp_dense_run *run, const block *b, char *scratch)
{
    const trp_gemm *product = &run->binding->product;
    if (!product->pads_blocks)
        return run->input;
    const trp_window_axis *width = &run->binding->geometry.axes[TRP_WIDTH];
    const int64_t pixel_bytes = 4 * width->step, row = b->rows.first - b->batch * product->rows;
    const int64_t first = row * width->stride - width->pad;
    const int64_t count = trp_window_axis_reach(width, b->rows.count);
    const void *origin = trp_offset_by(run->input, -width->pad * pixel_bytes);
    if (first >= 0 && first + count <= width->inputs)
        return origin;
    const int64_t start = 4 * trp_axes_offset(&product->a_rows, b->rows.first);
    const int64_t before = TRP_MAX(-first, 0), end = TRP_MIN(count, width->inputs - first);
    char *padded = memset(scratch + product->padded_offset, 0, (size_t)(count * pixel_bytes));
    if (before < end)
        memcpy(padded + before * pixel_bytes, trp_offset_by(origin, start + before * pixel_bytes),
               (size_t)((end - before) * pixel_bytes));
    return trp_offset_by(padded, -start);
}

static void multiply_block(const trp_dense_run *run, const block *b, char *scratch)
{
    const trp_dense_binding *binding = run->binding;
    const trp_gemm *product = &binding->product;
    const trp_packing *packing = &binding->packing;
    int64_t a_rows[TRP_MAX_BLOCK_ROWS];
    trp_strip strip = {
        .a = trp_offset_by(input_of(run, b, scratch), b->group * product->a_group_stride *
                                                          trp_accumulator_size(product->a_dtype)),
        .a_rows = a_rows,
        .rows = b->rows.count,
        .sums_stride = product->sums_columns};
    const trp_row_block rows = {binding, strip.a, b->rows,
                                trp_dense_zero_point(run, product->a_dtype),
                                scratch + product->sums_bytes};
    held_block *held = (held_block *)scratch;
    if (packing->microkernel->pack_rows) {
        fetch_first_codes(run, b);
        if (held->packed_for != binding || held->first_row != b->rows.first ||
            held->group != b->group)
            packing->microkernel->pack_rows(&rows);
        *held = (held_block){binding, b->rows.first, b->group};
        fetch_epilogue_operands(run, b);
        strip.packed_a = &rows;
    } else {
        trp_axes_offsets(&product->a_rows, b->rows.first, b->rows.count, a_rows);
        held->packed_for = NULL;
        fetch_first_weights(run, b, scratch);
    }

    const trp_byte_finish byte_finish = {&binding->output.requantizer, run->buffers, b->rows.first,
                                         product->segment_length};
    if (binding->output.in_registers) {
        strip.byte_finish = &byte_finish;
        int64_t target_rows[TRP_MAX_BLOCK_ROWS], residual_rows[TRP_MAX_BLOCK_ROWS];
        const trp_finish finish =
            trp_output_finish(&binding->output, run->buffers, target_rows, residual_rows);
        trp_output_find_rows(&binding->output, b->rows, target_rows, residual_rows);
        multiply_panels(run, b, &strip, &finish, scratch);
        return;
    }
    if (product->stores_bytes) {
        strip.byte_finish = &byte_finish;
        multiply_panels(run, b, &strip, NULL, scratch);
        return;
    }
    block part = *b;
    for (int64_t left = b->columns.count; left > 0 && !trp_dense_must_stop(run, 0);
         left -= part.columns.count) {
        part.columns.count = TRP_MIN(left, product->sums_columns);
        multiply_panels(run, &part, &strip, NULL, scratch);
        const trp_cpu_tile tile = {scratch + TRP_CACHE_LINE,
                                   strip.sums_stride,
                                   b->rows.first,
                                   b->rows.count,
                                   b->group * packing->columns + part.columns.first,
                                   part.columns.count};
        trp_dense_apply_epilogue(run, &tile, scratch);
        part.columns.first += part.columns.count;
    }
}

void trp_gemm_run_task(const trp_dense_run *run, int64_t task, char *scratch)
{
    const trp_gemm *product = &run->binding->product;
    const trp_packing *packing = &run->binding->packing;
    fetch_small_input(run);
    const int64_t across = packing->groups * product->column_blocks, down = product->row_blocks;
    const int64_t batch = task / (across * down), within = task % (across * down);
    const int64_t x = product->columns_outermost ? within / down : within % across;
    const int64_t y = product->columns_outermost ? within % down : within / across;
    const int64_t row = y * product->block_rows;
    const int64_t column = x % product->column_blocks * product->block_columns;
    const block b = {
        batch,
        x / product->column_blocks,
        {batch * product->rows + row, TRP_MIN(product->rows - row, product->block_rows)},
        {column, TRP_MIN(packing->columns - column, product->block_columns)}};
    multiply_block(run, &b, scratch);
}

void trp_gemm_run_rows(const trp_dense_run *run, trp_range rows, char *scratch)
{
    const trp_gemm *product = &run->binding->product;
    const trp_packing *packing = &run->binding->packing;
    ((held_block *)scratch)->packed_for = NULL;
    for (int64_t row = 0; row < rows.count && !trp_dense_must_stop(run, 0);
         row += product->block_rows) {
        block b = {.rows = {rows.first + row, TRP_MIN(rows.count - row, product->block_rows)}};
        for (; b.group < packing->groups; b.group++) {
            for (int64_t column = 0; column < packing->columns && !trp_dense_must_stop(run, 0);
                 column += product->block_columns) {
                b.columns =
                    (trp_range){column, TRP_MIN(packing->columns - column, product->block_columns)};
                multiply_block(run, &b, scratch);
            }
        }
    }
}
