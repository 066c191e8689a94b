/* Cuts a product into blocks that suit the caches, and into tasks that keep the workers even. */
#include "gemm/driver.h"
#include "tuning.h"

/* Sets the size of a block so that there are about this many each way. Returns how many tasks that
 * makes, one for each block. */
static int64_t cut(trp_dense_binding *binding, int64_t row_blocks, int64_t column_blocks)
{
    trp_gemm *product = &binding->product;
    const trp_packing *packing = &binding->packing;
    product->block_rows = trp_cpu_ceil_div(product->rows, row_blocks);
    if (packing->microkernel->pack_rows)
        product->block_rows =
            trp_cpu_round_up(product->block_rows, packing->microkernel->row_multiple);
    else if (product->block_rows > TRP_ROWS_WORTH_WHOLE_TILES &&
             row_blocks > TRP_BLOCKS_WORTH_WHOLE_TILES)
        product->block_rows = trp_cpu_round_up(product->block_rows, TRP_TILE_ROWS);
    product->block_columns =
        trp_cpu_round_up(trp_cpu_ceil_div(packing->columns, column_blocks), packing->panel_columns);
    product->row_blocks = trp_cpu_ceil_div(product->rows, product->block_rows);
    product->column_blocks = trp_cpu_ceil_div(packing->columns, product->block_columns);
    return product->batches * packing->groups * product->row_blocks * product->column_blocks;
}

/* The share of the time in which all workers are busy. */
static double balance(const trp_dense_binding *binding, int64_t workers)
{
    const trp_gemm *product = &binding->product;
    const trp_packing *packing = &binding->packing;
    double whole = (double)(product->batches * packing->groups * product->rows) *
                   (double)trp_cpu_round_up(packing->columns, packing->lanes);
    double longest = (double)trp_cpu_ceil_div(binding->tasks, workers) *
                     (double)(product->block_rows * product->block_columns);
    return whole / (longest * (double)workers);
}

/* Adds blocks, one at a time, until there are `goal` tasks and the workers would finish together.
 * It cuts the preferred axis for as long as it can, and the other only for the sake of balance. */
static void share_out(trp_dense_binding *binding, int64_t goal, int64_t workers, bool columns_first)
{
    const trp_gemm *product = &binding->product;
    const int64_t panels =
        trp_cpu_ceil_div(binding->packing.columns, binding->packing.panel_columns);
    const int64_t most_rows = trp_cpu_ceil_div(product->rows, TRP_MIN_TASK_ROWS);
    int64_t rows = product->row_blocks, columns = product->column_blocks;
    while (binding->tasks < TRP_MOST_TASKS_PER_WORKER * workers) {
        bool even = balance(binding, workers) > TRP_EVEN_ENOUGH;
        bool can_cut_rows = rows < most_rows, can_cut_columns = columns < panels;
        bool prefers = columns_first ? can_cut_columns : can_cut_rows;
        if ((even && (binding->tasks >= goal || !prefers)) || !(can_cut_rows || can_cut_columns))
            return;
        if (prefers ? columns_first : can_cut_columns)
            columns++;
        else
            rows++;
        binding->tasks = cut(binding, rows, columns);
    }
}

/* Whether to put k along the lanes. A B that is read in place allows that if its columns are
 * contiguous, and it then saves the transposing that a tile would need. */
static bool takes_dots(const trp_gemm *product, const trp_packing *packing)
{
    if (!product->b_is_raw)
        return packing->is_for_dots;
    if (packing->dtype != TRP_F32 || packing->source_rows.strides[0] != 1)
        return false;
    const double rows = (double)product->rows, depth = (double)product->segment_length;
    const double vectors = (double)trp_cpu_ceil_div(packing->columns, packing->lanes);
    return rows * (double)packing->columns *
               trp_dot_cycles(product->segment_length, packing->lanes) <
           vectors * depth * (TRP_FMA_CYCLES * rows + TRP_TRANSPOSE_CYCLES);
}

/* Bytes that are finished a tile at a time leave no sums in the cache. Their blocks are as high as
 * they may be, since each must start on every panel, and read all of the weights. */
static int64_t packed_row_blocks(const trp_dense_binding *binding)
{
    const trp_gemm *product = &binding->product;
    const trp_packing *packing = &binding->packing;
    const int64_t near_rows = TRP_PACKED_ROWS_BYTES / product->row_bytes;
    const int64_t sums_bytes =
        4 *
        trp_cpu_round_up(TRP_MIN(packing->columns, TRP_PACKED_EPILOGUE_COLUMNS), packing->lanes);
    int64_t fitting = TRP_MIN(TRP_PACKED_SUMS_BYTES / sums_bytes, near_rows),
            most = TRP_MAX_BLOCK_ROWS;
    if (product->stores_bytes)
        most =
            TRP_MAX(most, TRP_MIN(TRP_PACKED_ROWS_BYTES / (product->row_bytes + packing->columns),
                                  TRP_MAX_BYTE_BLOCK_ROWS));
    if (product->stores_bytes || (binding->output.in_registers && binding->output.scales_sums))
        fitting = packing->device->block_bytes / product->row_bytes;
    if (product->pixel_step)
        fitting = TRP_PIXEL_BLOCK_ROWS;
    if (packing->microkernel->blocks_depth)
        fitting = TRP_MIN(TRP_PAIRED_BLOCK_ROWS,
                          TRP_INPUT_BLOCKS * packing->device->block_bytes / product->row_bytes);
    return TRP_MAX(product->rows / TRP_MAX(fitting, TRP_MIN_PACKED_ROWS),
                   trp_cpu_ceil_div(product->rows, most));
}

static void cut_for_caches(trp_dense_binding *binding, int64_t row_parts)
{
    const trp_gemm *product = &binding->product;
    const trp_packing *packing = &binding->packing;
    if (packing->microkernel->pack_rows) {
        /* A block takes all of the columns, so that its rows are packed once. */
        const int64_t blocks = packed_row_blocks(binding);
        binding->tasks = cut(binding, trp_cpu_round_up(blocks, row_parts), 1);
        return;
    }
    const int64_t size = trp_cpu_dtype_size(packing->microkernel->sums);
    const int64_t depth = TRP_MAX(trp_gemm_depth(product), 1);
    /* A conv's windows overlap, so each adds only one pixel's channels to what must be cached. */
    const int64_t row_bytes = size * TRP_MAX(packing->channels, 1);
    int64_t rows = TRP_MIN(
        TRP_MAX(TRP_INPUT_BLOCKS * packing->device->block_bytes / row_bytes, TRP_MIN_BLOCK_ROWS),
        TRP_MAX_BLOCK_ROWS);
    int64_t row_blocks = trp_cpu_round_up(trp_cpu_ceil_div(product->rows, rows), row_parts);
    int64_t columns =
        binding->output.in_registers
            ? TRP_MAX(binding->packing.device->block_bytes / (depth * size), packing->panel_columns)
            : TRP_EPILOGUE_COLUMNS;
    binding->tasks = cut(binding, row_blocks, trp_cpu_ceil_div(packing->columns, columns));
}

static int64_t most_pixels_under(const trp_gemm *product, int64_t rows)
{
    return trp_axes_most_reach(&product->window_starts, rows) + trp_gemm_window_reach(product);
}

/* Sets `pixel_step` if that pays. It changes the bits, so it must not depend on the cut. */
static void describe_pixels(trp_dense_binding *binding)
{
    trp_gemm *product = &binding->product;
    const trp_cpu_geometry *geometry = &binding->geometry;
    const trp_packing *packing = &binding->packing;
    if (!packing->microkernel->packs_pixels || packing->taps < 2 ||
        packing->taps > TRP_MAX_SEGMENTS || packing->channels < TRP_CHANNELS_WORTH_A_SCALE ||
        packing->channels % packing->microkernel->unit_depth != 0)
        return;
    trp_axes pixels = geometry->images;
    for (const trp_window_axis *axis = geometry->axes; axis <= &geometry->axes[TRP_WIDTH]; axis++)
        trp_axes_append(&pixels, axis->inputs, axis->step);
    const int64_t step = pixels.strides[0];
    if (pixels.rank != 1 || step <= 0)
        return;
    /* It is judged by one image, so that a batch gives the bits of its items. */
    for (const trp_window_axis *axis = geometry->axes; axis <= &geometry->axes[TRP_WIDTH]; axis++) {
        trp_axes_append(&product->window_starts, axis->outputs, axis->stride * axis->step / step);
        trp_axes_append(&product->window_taps, axis->taps, axis->dilation * axis->step / step);
    }
    const int64_t rows = TRP_MIN(trp_axes_count(&product->window_starts), TRP_PIXEL_BLOCK_ROWS);
    if (most_pixels_under(product, rows) * TRP_USES_WORTH_A_SCALE > rows * packing->taps)
        return;
    product->window_starts = product->a_rows;
    for (int i = 0; i < product->a_rows.rank; i++)
        product->window_starts.strides[i] /= step;
    product->pixel_step = step;
}

static void size_scratch(trp_dense_binding *binding)
{
    trp_gemm *product = &binding->product;
    const trp_packing *packing = &binding->packing;
    const trp_microkernel *microkernel = packing->microkernel;
    const int64_t size = trp_cpu_dtype_size(microkernel->sums), width = packing->panel_columns;
    int64_t rows = product->block_rows, columns = product->block_columns;
    if (microkernel->pack_rows) {
        rows = trp_cpu_round_up(rows, TRP_ROW_PADDING);
        columns = TRP_MIN(columns, TRP_PACKED_EPILOGUE_COLUMNS / width * width);
    }
    product->sums_columns = binding->output.in_registers ? width : columns;
    const int64_t sums = (product->stores_bytes ? TRP_TILE_ROWS : rows) * product->sums_columns;
    /* One more line, as the last sums are read in whole vectors. */
    product->sums_bytes = 2 * TRP_CACHE_LINE + trp_cpu_round_up(sums * size, TRP_CACHE_LINE);
    if (microkernel->pack_rows) {
        if (product->pixel_step)
            rows = most_pixels_under(product, rows);
        /* Spare rows for whole vectors to spill into, and a depthwise conv's pixel of padding. */
        binding->task_bytes = product->sums_bytes + (rows + TRP_ROW_PADDING) * product->row_bytes +
                              2 * TRP_CACHE_LINE +
                              (microkernel->is_depthwise ? packing->columns : 0);
        return;
    }
    const int64_t blocks = TRP_MAX(trp_gemm_depth(product) / product->block_depth,
                                   trp_axes_count(&product->a_segments) / TRP_MAX_SEGMENTS);
    if (microkernel->sums == TRP_F32 && blocks > TRP_SUM_BLOCKS)
        product->totals_bytes =
            trp_cpu_round_up(rows * width * (int64_t)sizeof(double), TRP_CACHE_LINE);
    const bool copies_b =
        (product->b_is_raw && !product->takes_dots && !product->sweeps) || packing->stays_narrow;
    binding->task_bytes = product->sums_bytes + product->totals_bytes +
                          (copies_b ? product->block_depth * width * size : 0);
}

static int64_t small_input_bytes(const trp_gemm *product)
{
    const int64_t segments = trp_axes_count(&product->a_segments);
    if (product->batches > 1 || product->rows > TRP_TILE_ROWS || segments == 0 ||
        product->gathers_windows)
        return 0;
    const int64_t span = trp_axes_offset(&product->a_rows, product->rows - 1) +
                         trp_axes_offset(&product->a_segments, segments - 1) +
                         product->segment_length;
    const int64_t size = trp_accumulator_size(product->a_dtype);
    return span <= TRP_SMALL_INPUT_BYTES / size ? size * span : 0;
}

static int64_t packed_row_bytes(const trp_packing *packing, int64_t units)
{
    const trp_microkernel *microkernel = packing->microkernel;
    if (!packing->encoding)
        return microkernel->row_header_bytes + units * microkernel->row_unit_bytes;
    const int64_t span_units = trp_packing_span(packing) / microkernel->unit_depth;
    return microkernel->row_header_bytes +
           trp_packing_spans(packing) *
               (span_units * microkernel->row_unit_bytes + microkernel->row_span_bytes);
}

void trp_gemm_plan(const trp_dense_kernel *kernel, trp_dense_binding *binding)
{
    const trp_cpu_device *device = kernel->base.device;
    trp_gemm *product = &binding->product;
    const trp_packing *packing = &binding->packing;
    const trp_microkernel *microkernel = packing->microkernel;
    const int64_t depth = trp_gemm_depth(product),
                  units = trp_cpu_ceil_div(depth, microkernel->unit_depth);
    describe_pixels(binding);
    product->row_bytes =
        packed_row_bytes(packing, product->pixel_step ? units / packing->taps : units);
    const trp_requantizer *how = &binding->output.requantizer;
    product->stores_bytes =
        microkernel->stores_bytes && how->is_all_bytes &&
        (!microkernel->is_depthwise || (how->count == 1 && !how->roundings[0].residual.operand));
    binding->output.in_registers |= microkernel->scales_sums && binding->output.scales_sums;
    product->takes_dots = takes_dots(product, packing);
    product->sweeps = product->b_is_raw && product->rows <= TRP_SWEEP_ROWS && depth > 0 &&
                      packing->dtype == TRP_F32 && packing->column_stride == 1 &&
                      packing->columns > TRP_PANELS_WORTH_SWEEPING * packing->panel_columns;
    if (product->sweeps) {
        int64_t shared = trp_cpu_ceil_div(packing->columns, (int64_t)device->pool.workers);
        binding->packing.panel_columns = trp_cpu_round_up(
            trp_even_part(TRP_MAX(shared, packing->panel_columns), TRP_SWEEP_COLUMNS),
            packing->lanes);
    }

    /* The cost in multiply-adds of vectors, which decides how many tasks to aim for. A depthwise
     * one counts twice, since it has a load of its own. */
    const int64_t steps = units * (microkernel->is_depthwise ? 2 : 1) +
                          (microkernel->pack_rows ? TRP_PACKED_EPILOGUE_STEPS : TRP_EPILOGUE_STEPS);
    double vectors =
        (double)(product->batches * packing->groups * (1 + kernel->siblings)) *
        (double)trp_cpu_ceil_div(packing->columns, TRP_MIN(packing->lanes, microkernel->lanes));
    int64_t goal = trp_task_goal(
        device, vectors * (double)steps *
                    (double)TRP_MAX(product->rows, TRP_ROWS_AS_LONG_AS_STREAMING) * TRP_FMA_CYCLES);
    if (packing->is_for_dots)
        goal = trp_task_goal(device, vectors * (double)product->rows *
                                         trp_dot_cycles(depth, device->isa->routines->lanes));
    const int64_t workers = TRP_MIN((int64_t)device->pool.workers, goal);
    binding->shares = goal;

    /* Workers take rows if they can: then each mostly reads what it wrote in the launch before.
     * Finer tasks go along the columns, where they reuse the rows. */
    const int64_t weight_bytes = trp_packing_bytes(packing);
    const int64_t least_rows = weight_bytes > TRP_CACHED_WEIGHT_BLOCKS * device->block_bytes
                                   ? TRP_ROWS_WORTH_A_WORKER_FROM_MEMORY
                                   : TRP_ROWS_WORTH_A_WORKER;
    const bool by_rows = product->batches == 1 && product->rows >= workers * least_rows;
    const bool weights_are_larger =
        !microkernel->is_depthwise && packing->columns * packing->taps > product->rows;
    cut_for_caches(binding, by_rows ? workers : 1);
    if (by_rows)
        binding->tasks =
            cut(binding, product->row_blocks,
                TRP_MAX(product->column_blocks, goal / (product->row_blocks * packing->groups)));
    else if (goal > 1)
        share_out(binding, goal, workers, weights_are_larger);
    product->columns_outermost = weights_are_larger && !by_rows;
    product->weights_stay_cached =
        !weights_are_larger && weight_bytes <= binding->packing.device->block_bytes;

    /* Each lane of a dot product has a sum of its own. */
    product->block_depth = trp_even_part(
        depth, TRP_SUM_TERMS * (product->takes_dots ? device->isa->routines->lanes : 1));
    product->small_input_bytes = device->pool.workers > 1 ? small_input_bytes(product) : 0;
    size_scratch(binding);
    binding->clears_scratch = true;
    product->fetches_results =
        binding->output.in_registers &&
        trp_capped_product(4 * product->rows, packing->columns) > workers * device->block_bytes;
    binding->run_task = trp_gemm_run_task;
    binding->run_pixels = product->pads_blocks ? NULL : trp_gemm_run_rows;
    if (product->pads_blocks) {
        const trp_window_axis *width = &binding->geometry.axes[TRP_WIDTH];
        product->padded_offset = trp_cpu_round_up(binding->task_bytes, TRP_CACHE_LINE);
        binding->task_bytes = product->padded_offset +
                              4 * trp_window_axis_reach(width, product->block_rows) * width->step;
    }
}
