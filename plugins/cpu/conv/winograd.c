/* Plans and runs a 3x3 conv by Winograd's method. A task is a block of tiles by one panel. */
#include "denormals.h"
#include "gemm/dense.h"
#include "tuning.h"

#include <stdlib.h>
#include <string.h>

enum {
    OUTPUTS = TRP_WINOGRAD_OUTPUTS,
    POINTS = TRP_WINOGRAD_POINTS,
};

/* The start of a worker's scratch: what it holds the transformed inputs of. */
typedef struct held_block {
    _Alignas(TRP_CACHE_LINE) int64_t number; /* From 1. */
    bool is_direct[TRP_WINOGRAD_MAX_BLOCK_TILES];
    trp_winograd_tile tiles[TRP_WINOGRAD_MAX_BLOCK_TILES];
    _Alignas(TRP_CACHE_LINE) float padding[]; /* A pixel of zeros. */
} held_block;

/* For one tile of a block of the least size. */
static double tile_cycles(const trp_cpu_device *device, int64_t channels, int64_t columns)
{
    double inputs = (double)trp_cpu_ceil_div(channels, device->isa->routines->lanes);
    double outputs = (double)trp_cpu_ceil_div(columns, device->isa->routines->lanes);
    return (double)channels * outputs *
               (TRP_WINOGRAD_FMA_CYCLES * POINTS +
                (double)TRP_WINOGRAD_WEIGHT_CYCLES / TRP_WINOGRAD_MIN_BLOCK_TILES) +
           inputs * TRP_WINOGRAD_INPUT_CYCLES + outputs * TRP_WINOGRAD_OUTPUT_CYCLES;
}

static bool suits(const trp_window *window)
{
    for (int i = 0; i < window->rank; i++)
        if (window->sizes[i] != 3 || window->strides[i] != 1 || window->dilations[i] != 1)
            return false;
    return window->rank == 2 && window->groups == 1;
}

bool trp_winograd_pays(const trp_cpu_device *device, const trp_window *window, int64_t channels,
                       int64_t columns)
{
    double vectors = (double)trp_cpu_ceil_div(columns, device->isa->routines->lanes);
    double direct = OUTPUTS * OUTPUTS * 9 * (double)channels * vectors / 2;
    return suits(window) && tile_cycles(device, channels, columns) < TRP_WINOGRAD_MARGIN * direct;
}

/* ---- Weights in 16 bits ---- */

#define ROUNDED_FORM UINT64_C(0x77696e6f00000000)
/* Not a layout: the host keeps the figure, as it does a packed form, for later variants. */
#define LARGEST_SUM_FORM UINT64_C(0x73756d7300000000)

typedef struct rounding {
    const trp_packing *packing;
    const void *packed, *elements;
    void *rounded;
} rounding;

static int64_t rounded_panel_columns(const trp_packing *packing)
{
    return packing->lanes * trp_even_part(trp_cpu_ceil_div(packing->columns, packing->lanes),
                                          packing->microkernel->panel_vectors);
}

static int64_t rounded_column_bytes(const trp_packing *packing)
{
    return POINTS * 4 * (1 + trp_cpu_ceil_div(packing->channels, 2));
}

static void round_vector(void *context, size_t vector, size_t worker)
{
    (void)worker;
    const rounding *job = context;
    const trp_packing *packing = job->packing;
    const int64_t column = (int64_t)vector * packing->lanes, width = rounded_panel_columns(packing);
    const int64_t first = column / width * width;
    const trp_dense_routines *routines = packing->device->isa->routines;
    const int64_t vectors =
        trp_cpu_ceil_div(TRP_MIN(packing->columns - first, width), packing->lanes);
    void *to =
        trp_offset_by(job->rounded, first * rounded_column_bytes(packing) + (column - first) * 4);
    if (packing->dtype == TRP_I8)
        routines->winograd_widen_filters(
            packing, trp_offset_by(job->elements, column * packing->column_stride),
            TRP_MIN(packing->columns - column, packing->lanes), vectors, to);
    else
        routines->winograd_round_filters(
            trp_offset_by(job->packed, trp_panel_offset(packing, 0, column)), packing->channels,
            vectors, to);
}

/* A trp_pack_fn. Floats are read from the packed weights, which have columns along the lanes. */
static void round_weights(void *context, const void *elements, void *rounded)
{
    rounding *job = context;
    job->elements = elements;
    job->rounded = rounded;
    trp_cpu_parallel_for(job->packing->device,
                         (size_t)trp_cpu_ceil_div(job->packing->columns, job->packing->lanes),
                         round_vector, job);
}

/* A trp_pack_fn, whose context is a packing of bytes. No input can give a larger sum. */
static void find_largest_sum(void *context, const void *elements, void *out)
{
    const trp_packing *packing = context;
    int64_t largest = 0;
    for (int64_t column = 0; column < packing->columns; column++) {
        const int8_t *filter = trp_offset_by(elements, column * packing->column_stride);
        int64_t sum = 0;
        for (int64_t k = 0; k < packing->channels * packing->taps; k++)
            sum += abs(filter[trp_axes_offset(&packing->source_rows, k)]);
        largest = TRP_MAX(largest, sum);
    }
    *(int64_t *)out = UINT8_MAX * largest;
}

/* An image of unknown size is taken to be large. */
static bool has_tiles(const trp_launch *launch, int64_t least)
{
    const int64_t *dims = launch->area.dims + 2;
    if (dims[0] == TRP_UNKNOWN || dims[1] == TRP_UNKNOWN)
        return true;
    return trp_capped_product(trp_cpu_ceil_div(dims[0], OUTPUTS),
                              trp_cpu_ceil_div(dims[1], OUTPUTS)) >= least;
}

static bool pays_in_16_bits(const trp_launch *launch, const trp_packing *packing)
{
    const int64_t filters = packing->channels * packing->columns;
    if (packing->dtype != TRP_I8)
        return filters <= TRP_WINOGRAD_MOST_ROUNDED_FILTERS &&
               trp_microkernel_for(packing->device, launch, true)->precision ==
                   TRP_PRECISION_FAST &&
               has_tiles(launch, TRP_WINOGRAD_TILES_WORTH_ROUNDING);
    const bool has_vnni = packing->microkernel->features != 0;
    return suits(&launch->window) && filters <= TRP_WINOGRAD_MOST_INT8_FILTERS &&
           TRP_MIN(packing->channels, packing->columns) >= TRP_WINOGRAD_INT8_CHANNELS &&
           has_tiles(launch, has_vnni ? TRP_WINOGRAD_TILES_BEATING_VNNI
                                      : TRP_WINOGRAD_TILES_WORTH_ROUNDING);
}

static trp_status pack_in_16_bits(const trp_operand *weights, const trp_packing *packing,
                                  trp_dense_kernel *kernel, trp_error *error)
{
    const trp_host *host = packing->device->host;
    if (packing->dtype == TRP_I8) {
        const void *largest;
        const trp_status status = host->pack(weights, LARGEST_SUM_FORM, sizeof(int64_t),
                                             find_largest_sum, (void *)packing, &largest, error);
        if (status != TRP_OK || *(const int64_t *)largest >= TRP_WINOGRAD_EXACT_SUMS)
            return status;
    }
    const int64_t bytes =
        trp_cpu_round_up(packing->columns, packing->lanes) * rounded_column_bytes(packing);
    return host->pack(weights, ROUNDED_FORM | (uint64_t)packing->lanes, (size_t)bytes,
                      round_weights, &(rounding){packing, kernel->packed}, &kernel->rounded, error);
}

trp_status trp_winograd_prepare(const trp_launch *launch, const trp_packing *packing,
                                trp_dense_kernel *kernel, trp_error *error)
{
    if (!pays_in_16_bits(launch, packing))
        return TRP_OK;
    const trp_status status = pack_in_16_bits(&launch->operands[1], packing, kernel, error);
    /* The host may have dropped the original, if sizes that it saw before had no use for this. */
    return status == TRP_ERR_UNSUPPORTED ? TRP_OK : status;
}

/* ---- Tasks ---- */

/* Tiles are numbered over all images. */
static trp_winograd_tile tile_at(const trp_dense_run *run, int64_t number, int64_t index)
{
    const trp_winograd *plan = &run->binding->winograd;
    const trp_cpu_geometry *geometry = &run->binding->geometry;
    const int64_t line = number / plan->tiles_across, image = line / plan->tiles_down;
    const int64_t y = line % plan->tiles_down * OUTPUTS, x = number % plan->tiles_across * OUTPUTS;
    return (trp_winograd_tile){
        trp_offset_by(run->input,
                      trp_axes_offset(&geometry->images, image) * trp_cpu_dtype_size(plan->dtype)),
        index, y, x,
        (image * geometry->axes[TRP_HEIGHT].outputs + y) * geometry->axes[TRP_WIDTH].outputs + x};
}

static void find_tiles(const trp_dense_run *run, trp_range numbers, trp_winograd_tile *tiles)
{
    const int64_t width = run->binding->geometry.axes[TRP_WIDTH].outputs;
    for (int64_t i = 0; i < numbers.count;) {
        trp_winograd_tile tile = tile_at(run, numbers.first + i, i);
        for (; i < numbers.count && tile.x < width; tile.x += OUTPUTS, tile.pixel += OUTPUTS) {
            tile.index = i;
            tiles[i++] = tile;
        }
    }
}

/* Pixels that are evenly spaced, as they nearly always are, need no search. */
static void find_tile_rows(const trp_axes *axes, int64_t pixel, int64_t width, int64_t lines,
                           int64_t pixels, int64_t *rows)
{
    if (axes->rank > 1) {
        for (int64_t y = 0; y < lines; y++)
            trp_axes_offsets(axes, pixel + y * width, pixels, rows + y * OUTPUTS);
        return;
    }
    const int64_t stride = axes->strides[0];
#pragma GCC unroll 16
    for (int64_t i = 0; i < OUTPUTS * OUTPUTS; i++)
        rows[i] = (pixel + i / OUTPUTS * width + i % OUTPUTS) * stride;
}

/* A few tiles are activated together. */
static void finish_in_registers(const trp_dense_run *run, const trp_winograd_block *block,
                                const trp_winograd_tile *tiles)
{
    const trp_output *output = &run->binding->output;
    const int64_t width = block->geometry->axes[TRP_WIDTH].outputs;
    const int64_t height = block->geometry->axes[TRP_HEIGHT].outputs;
    int64_t stored_rows[TRP_WINOGRAD_ACTIVATED_TILES * OUTPUTS * OUTPUTS], stored = 0;
    int64_t residual_rows[OUTPUTS * OUTPUTS];
    trp_finish finish = trp_output_finish(output, run->buffers, stored_rows, residual_rows);
    for (int64_t i = 0; i < block->tiles; i++) {
        const trp_winograd_tile *tile = &tiles[i];
        const int64_t lines = TRP_MIN(height - tile->y, OUTPUTS),
                      pixels = TRP_MIN(width - tile->x, OUTPUTS);
        int64_t *rows = stored_rows + stored;
        find_tile_rows(&output->target_rows, tile->pixel, width, lines, pixels, rows);
        if (finish.residual)
            find_tile_rows(&output->residual_rows, tile->pixel, width, lines, pixels,
                           residual_rows);
        finish.target_rows = rows;
        run->routines->winograd_output(block, tile, &finish);
        if (output->activation.kind == TRP_GATE_NONE)
            continue;
        for (int64_t y = 1; pixels < OUTPUTS && y < lines; y++)
            for (int64_t x = 0; x < pixels; x++)
                rows[y * pixels + x] = rows[y * OUTPUTS + x];
        stored += lines * pixels;
        if ((i + 1) % TRP_WINOGRAD_ACTIVATED_TILES == 0 || i + 1 == block->tiles) {
            finish.target_rows = stored_rows;
            trp_dense_activate(run, &finish, (trp_range){0, stored},
                               (trp_range){block->first_column, block->columns});
            stored = 0;
        }
    }
}

/* Lays the tiles' outputs side by side, so that neighbours form long lines for the epilogue. */
static void finish_into_lines(const trp_dense_run *run, trp_winograd_block block,
                              const trp_winograd_tile *tiles, float *lines)
{
    int64_t rows[OUTPUTS * OUTPUTS];
    for (int64_t i = 0; i < (int64_t)TRP_COUNTOF(rows); i++)
        rows[i] = (i / OUTPUTS * block.tiles * OUTPUTS + i % OUTPUTS) * block.columns;
    block.first_column = 0;
    for (int64_t i = 0; i < block.tiles; i++) {
        const trp_finish finish = {.target = lines + i * OUTPUTS * block.columns,
                                   .target_rows = rows};
        (block.dtype == TRP_F32 ? run->routines->winograd_output
                                : run->routines->winograd_output_sums)(&block, &tiles[i], &finish);
    }
}

static void apply_to_lines(const trp_dense_run *run, const trp_winograd_block *block,
                           const trp_winograd_tile *tiles, const float *lines, char *scratch)
{
    const int64_t width = block->geometry->axes[TRP_WIDTH].outputs;
    const int64_t height = block->geometry->axes[TRP_HEIGHT].outputs;
    for (int64_t i = 0, pixels; i < block->tiles; i += trp_cpu_ceil_div(pixels, OUTPUTS)) {
        const trp_winograd_tile tile = tiles[i];
        pixels = TRP_MIN(width - tile.x, (block->tiles - i) * OUTPUTS);
        for (int64_t y = 0; y < TRP_MIN(height - tile.y, OUTPUTS); y++) {
            const trp_cpu_tile line = {lines + (y * block->tiles + i) * OUTPUTS * block->columns,
                                       block->columns,
                                       tile.pixel + y * width,
                                       pixels,
                                       block->first_column,
                                       block->columns};
            trp_dense_apply_epilogue(run, &line, scratch);
        }
    }
}

/* Runs that adjoin are joined, and those that do not fit are left out. */
static void list_run(trp_fetch_list *list, const void *base, int64_t offset, int64_t floats)
{
    const uintptr_t first = (uintptr_t)trp_offset_by(base, 4 * offset);
    if (list->count == 0 || list->runs[list->count - 1].end != first) {
        if (list->count == (int64_t)TRP_COUNTOF(list->runs))
            return;
        list->runs[list->count++].first = first;
    }
    list->runs[list->count - 1].end = first + 4 * (uintptr_t)floats;
}

/* The pixels of some tiles, in the input or in a tensor of the output's size. Only a tensor that is
 * large, and whose pixels lie nearly end to end, is listed. */
static void list_tiles(const trp_dense_run *run, trp_range tiles, const void *tensor, int64_t step,
                       bool is_input, trp_fetch_list *list)
{
    const trp_dense_binding *binding = run->binding;
    const trp_winograd *plan = &binding->winograd;
    const trp_window_axis *height = &binding->geometry.axes[TRP_HEIGHT], *width = height + 1;
    const int64_t channels = is_input ? binding->packing.channels : binding->packing.columns;
    if (step < channels || step > 2 * channels ||
        trp_capped_product(plan->tiles * OUTPUTS * OUTPUTS * 4, channels) <
            TRP_WINOGRAD_BLOCKS_WORTH_FETCHING * binding->packing.device->block_bytes)
        return;
    for (int64_t i = 0, count; i < tiles.count; i += count) {
        const trp_winograd_tile tile = tile_at(run, tiles.first + i, i);
        count = TRP_MIN(tiles.count - i, plan->tiles_across - tile.x / OUTPUTS);
        const int64_t pixels =
            TRP_MIN(count * OUTPUTS, (is_input ? width->inputs : width->outputs) - tile.x);
        for (int64_t y = 0; pixels > 0 && y < TRP_MIN(height->outputs - tile.y, OUTPUTS); y++) {
            /* The tiles above have read the first two lines of input. */
            if (is_input)
                list_run(list, tile.image,
                         (tile.y + y + 2 - height->pad) * height->step + tile.x * step,
                         pixels * step);
            else
                list_run(list, tensor, (tile.pixel + y * width->outputs) * step, pixels * step);
        }
    }
}

/* The transforms would wait on memory, which is idle during the products. So these fetch the
 * block's residual and target, and the next block's inputs. */
static void list_upcoming(const trp_dense_run *run, trp_range tiles, trp_fetch_list *list)
{
    const trp_dense_binding *binding = run->binding;
    const trp_output *output = &binding->output;
    const int64_t next = tiles.first + tiles.count;
    if (output->in_registers && output->residual != TRP_NO_OPERAND &&
        output->residual_rows.rank == 1)
        list_tiles(run, tiles, trp_cpu_address(run->buffers[output->residual]),
                   output->residual_rows.strides[0], false, list);
    if (output->in_registers && output->target_rows.rank == 1)
        list_tiles(run, tiles, trp_cpu_address(run->buffers[output->target]),
                   output->target_rows.strides[0], false, list);
    list_tiles(run, (trp_range){next, TRP_MIN(binding->winograd.tiles - next, tiles.count)}, NULL,
               binding->geometry.axes[TRP_WIDTH].step, true, list);
    int64_t bytes = 0;
    for (int64_t i = 0; i < list->count; i++)
        bytes += (int64_t)(list->runs[i].end - list->runs[i].first);
    const int64_t chunks =
        run->kernel->rounded ? 1 : trp_cpu_ceil_div(binding->packing.channels, TRP_WINOGRAD_CHUNK);
    list->step = 1 + bytes / (TRP_CACHE_LINE * POINTS * chunks);
}

/* Plain weights can be cut at any vector, so their panels are as even as they can be. */
static trp_range panel_of(const trp_dense_run *run, int64_t panel)
{
    const trp_winograd *plan = &run->binding->winograd;
    const trp_packing *packing = &run->binding->packing;
    const int64_t unit = run->kernel->rounded ? plan->panel_columns : packing->lanes;
    const int64_t units = trp_cpu_ceil_div(packing->columns, unit);
    const int64_t first = panel * units / plan->panels * unit;
    const int64_t end = (panel + 1) * units / plan->panels * unit;
    return (trp_range){first, TRP_MIN(end, packing->columns) - first};
}

static void run_task(const trp_dense_run *run, int64_t task, char *scratch)
{
    const trp_dense_binding *binding = run->binding;
    const trp_winograd *plan = &binding->winograd;
    const trp_packing *packing = &binding->packing;
    const int64_t number = task / plan->panels, first = number * plan->block_tiles;
    const trp_range columns = panel_of(run, task % plan->panels);
    const int64_t column = columns.first;
    const void *rounded = run->kernel->rounded;
    held_block *held = (held_block *)scratch;
    char *weights =
        (char *)(held->padding + trp_cpu_round_up(packing->channels, TRP_WINOGRAD_CHUNK));
    char *sums = weights + plan->weights_bytes;
    char *inputs = sums + plan->sums_bytes;
    float *lines = (float *)(inputs + plan->inputs_bytes);
    const bool has_bytes = plan->dtype != TRP_F32;
    trp_fetch_list upcoming;
    upcoming.count = upcoming.next = upcoming.step = 0;
    const trp_winograd_block block = {
        .geometry = &binding->geometry,
        .tiles = TRP_MIN(plan->tiles - first, plan->block_tiles),
        .is_only_block = plan->tiles <= plan->block_tiles,
        .has_spare_outputs = plan->has_spare_outputs,
        .inputs = (float *)inputs,
        .marks = trp_marks_of(packing, run->weights, 0),
        .is_direct = held->is_direct,
        .padding = has_bytes ? NULL : held->padding,
        .panel = trp_offset_by(run->weights, trp_panel_offset(packing, 0, column)),
        .columns = columns.count,
        .first_column = column,
        .weights = (float *)weights,
        .sums = (float *)sums,
        .upcoming = &upcoming,
        .rounded_panel =
            rounded ? trp_offset_by(rounded, column * rounded_column_bytes(packing)) : NULL,
        .features = packing->device->features,
        .dtype = plan->dtype,
        .zero_point = trp_dense_zero_point(run, plan->dtype)};

    uint64_t flags = trp_denormals_flush();
    if (held->number != number + 1) {
        held->number = number + 1;
        find_tiles(run, (trp_range){first, block.tiles}, held->tiles);
        memset(held->padding, 0, 4 * (size_t)packing->channels);
        for (int64_t i = 0; i < block.tiles; i++)
            (has_bytes ? run->routines->winograd_input_bytes
                       : run->routines->winograd_input)(&block, &held->tiles[i]);
        if (!block.is_only_block && !has_bytes)
            list_upcoming(run, (trp_range){first, block.tiles}, &upcoming);
    }
    if (memchr(held->is_direct, false, (size_t)block.tiles))
        (rounded ? run->routines->winograd_multiply_rounded
                 : run->routines->winograd_multiply)(&block);
    if (binding->output.in_registers)
        finish_in_registers(run, &block, held->tiles);
    else
        finish_into_lines(run, block, held->tiles, lines);
    trp_denormals_restore(flags);
    if (!binding->output.in_registers)
        apply_to_lines(run, &block, held->tiles, lines, scratch);
    trp_dense_must_stop(run, block.tiles * POINTS * (packing->channels + 8));
}

static bool has_spare_outputs(const trp_window_axis *axis)
{
    return axis->outputs > OUTPUTS && axis->outputs < 2 * OUTPUTS;
}

/* Workers that share a block each transform its inputs, and each further block transforms or reads
 * the weights again. Evens out the tasks in the cheaper way, and returns the number of blocks. */
static int64_t share_out(const trp_dense_kernel *kernel, trp_dense_binding *binding, int64_t blocks)
{
    trp_winograd *plan = &binding->winograd;
    const trp_packing *packing = &binding->packing;
    const int64_t workers = (int64_t)kernel->base.device->pool.workers;
    const int64_t enough = 2 * TRP_TASKS_PER_WORKER * workers;
    const int64_t vectors = trp_cpu_ceil_div(packing->columns, packing->lanes);
    const int64_t whole = trp_cpu_round_up(blocks, workers);
    if (plan->tiles / whole >= TRP_TILE_ROWS && blocks < enough &&
        (whole - blocks) * packing->columns * TRP_WINOGRAD_WEIGHT_CYCLES <=
            (workers - 1) * plan->tiles / blocks * TRP_WINOGRAD_SHARED_TILE_CYCLES)
        return whole;
    const int64_t panels = trp_cpu_round_up(plan->panels, workers);
    if (!kernel->rounded && blocks * plan->panels % workers != 0 && panels <= vectors)
        plan->panels = panels;
    while (blocks * plan->panels % workers != 0 && blocks * plan->panels < enough &&
           plan->tiles / (blocks + 1) >= TRP_TILE_ROWS)
        blocks++;
    return blocks;
}

void trp_winograd_plan(const trp_dense_kernel *kernel, trp_dtype dtype, trp_dense_binding *binding)
{
    const trp_cpu_device *device = kernel->base.device;
    trp_winograd *plan = &binding->winograd;
    const trp_cpu_geometry *geometry = &binding->geometry;
    const int64_t columns = binding->packing.columns, lanes = binding->packing.lanes;
    const int64_t width =
        kernel->rounded ? rounded_panel_columns(&binding->packing) : lanes * TRP_WINOGRAD_VECTORS;
    const int64_t channels = trp_cpu_round_up(geometry->channels, TRP_WINOGRAD_CHUNK);
    const int64_t images = trp_axes_count(&geometry->images);
    plan->dtype = dtype;
    plan->tiles_down = trp_cpu_ceil_div(geometry->axes[TRP_HEIGHT].outputs, OUTPUTS);
    plan->tiles_across = trp_cpu_ceil_div(geometry->axes[TRP_WIDTH].outputs, OUTPUTS);
    plan->tiles = images * plan->tiles_down * plan->tiles_across;
    plan->has_spare_outputs = images == 1 && has_spare_outputs(&geometry->axes[TRP_HEIGHT]) &&
                              has_spare_outputs(&geometry->axes[TRP_WIDTH]);
    plan->panel_columns = width;
    plan->panels = trp_cpu_ceil_div(columns, width);
    binding->shares = trp_task_goal(device, (double)plan->tiles *
                                                tile_cycles(device, geometry->channels, columns));

    /* Rounded weights stay in cache beside the block, or pass through it. */
    const int64_t tile_bytes =
        kernel->rounded ? trp_winograd_rounded_bytes(channels, lanes) : POINTS * 4 * channels;
    int64_t fitting =
        (kernel->rounded ? 2 : 3) * device->block_bytes / (tile_bytes + POINTS * width * 4);
    if (dtype != TRP_F32)
        fitting = TRP_WINOGRAD_BYTE_BLOCK_TILES;
    int64_t blocks =
        trp_cpu_ceil_div(plan->tiles, TRP_MIN(TRP_MAX(fitting, TRP_WINOGRAD_MIN_BLOCK_TILES),
                                              TRP_WINOGRAD_MAX_BLOCK_TILES));
    if (binding->shares > 1)
        blocks = share_out(kernel, binding, blocks);
    plan->block_tiles = trp_cpu_ceil_div(plan->tiles, blocks);

    plan->weights_bytes = 4 * (kernel->rounded ? POINTS * channels
                                               : width * TRP_WINOGRAD_INPUTS * TRP_WINOGRAD_CHUNK);
    plan->sums_bytes = plan->block_tiles * POINTS * width * 4;
    plan->inputs_bytes = trp_capped_product(plan->block_tiles, tile_bytes);
    int64_t lines_bytes =
        binding->output.in_registers ? 0 : plan->block_tiles * OUTPUTS * OUTPUTS * width * 4;
    binding->task_bytes = (int64_t)sizeof(held_block) + 4 * channels + plan->weights_bytes +
                          plan->sums_bytes + plan->inputs_bytes + lines_bytes;
    binding->tasks = trp_cpu_ceil_div(plan->tiles, plan->block_tiles) * plan->panels;
    binding->clears_scratch = true;
    binding->run_task = run_task;
}
