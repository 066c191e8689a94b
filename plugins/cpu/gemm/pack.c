#include "gemm/pack.h"

#include "tuning.h"

#include <string.h>

enum {
    MAX_PANEL_BYTES = 256, /* Of one row. */
    ROWS_AT_ONCE = 64,
};

void trp_packing_choose_panels(trp_packing *packing)
{
    const trp_microkernel *microkernel = packing->microkernel;
    const trp_encoding *encoding = packing->encoding;
    if (encoding) {
        /* Every panel is whole, so that its kernels need only one width. */
        const int parameters = encoding->has_zero_points ? 2 : 1;
        packing->lanes = packing->panel_columns =
            (int64_t)microkernel->lanes * microkernel->panel_vectors;
        packing->column_bytes =
            encoding->blocks * (encoding->block_size * encoding->bits / 8 +
                                (int64_t)parameters * trp_cpu_dtype_size(encoding->parameters));
        return;
    }
    packing->lanes = microkernel->lanes;
    packing->panel_columns =
        packing->lanes * trp_even_part(trp_cpu_ceil_div(packing->columns, packing->lanes),
                                       microkernel->panel_vectors);
    const int64_t units = trp_packing_units(packing);
    /* The narrowest panel has `lanes` columns, so 4 bytes in each hold this many marks. */
    const int64_t marks =
        microkernel->marks_units ? 4 * trp_cpu_ceil_div(units, 32 * microkernel->lanes) : 0;
    packing->column_bytes = microkernel->header_bytes + marks +
                            trp_capped_product(units, trp_packing_unit_bytes(packing));
    /* A header is read in aligned vectors. */
    if (packing->stays_narrow)
        packing->column_bytes = trp_cpu_round_up(packing->column_bytes, 4);
}

void trp_packing_specialise(trp_packing *packing)
{
    if (packing->dtype != TRP_F32 || !packing->microkernel->multiply_dots)
        return;
    const int64_t depth = packing->taps * packing->channels, lanes = packing->lanes;
    const int64_t padded_depth = packing->taps * trp_cpu_round_up(packing->channels, lanes);
    if ((double)packing->columns * trp_dot_cycles(padded_depth, lanes) <
        TRP_FMA_CYCLES * (double)depth) {
        packing->is_for_dots = true;
        packing->lanes = packing->panel_columns = 1;
    }
}

static int64_t marks_bytes(const trp_packing *packing)
{
    const int64_t each = trp_cpu_round_up(packing->channels, packing->lanes);
    return packing->marks_channels ? trp_capped_product(packing->groups * 4, each) : 0;
}

int64_t trp_packing_bytes(const trp_packing *packing)
{
    int64_t columns = packing->groups * trp_cpu_round_up(packing->columns, packing->lanes);
    return trp_capped_product(columns, packing->column_bytes) + marks_bytes(packing);
}

uint64_t trp_packing_form(const trp_packing *packing)
{
    return (uint64_t)packing->microkernel->format << 56 | (uint64_t)packing->groups << 17 |
           (uint64_t)packing->marks_channels << 16 | (uint64_t)packing->panel_columns << 8 |
           (uint64_t)packing->lanes << 2 | (uint64_t)packing->stays_narrow << 1 |
           packing->taps_outermost;
}

void trp_pack_block(const trp_packing *packing, const trp_matrix_view *block, void *panel)
{
    int64_t width = trp_cpu_round_up(block->columns, packing->lanes);
    if (width != block->columns)
        memset(panel, 0, (size_t)(block->rows * width * trp_packing_unit_bytes(packing)));
    packing->device->isa->routines->copy(block, panel, width);
}

typedef struct job {
    const void *plan, *source;
    char *target;
    int64_t units, units_per_task;
} job;

static void run_job(const trp_cpu_device *device, job *work, int64_t bytes, trp_tile_fn *run)
{
    if (bytes == 0)
        return;
    work->units_per_task = trp_cpu_ceil_div(work->units, trp_task_goal(device, (double)bytes / 16));
    trp_cpu_parallel_for(device, (size_t)trp_cpu_ceil_div(work->units, work->units_per_task), run,
                         work);
}

/* Reads the source in its own order, where taps are innermost, and deals the rows out by tap. */
void trp_pack_panel(const trp_packing *packing, const void *source, int64_t columns, void *panel)
{
    const trp_axes *rows = &packing->source_rows;
    const int inner = TRP_MAX(rows->rank - 1, 0);
    const int64_t taps = packing->taps, count = taps * packing->channels;
    const int64_t line = rows->rank ? rows->dims[inner] : 1;
    const int64_t row_bytes =
        trp_cpu_round_up(columns, packing->lanes) * trp_packing_unit_bytes(packing);
    trp_matrix_view block = {.dtype = packing->stays_narrow ? TRP_U16 : packing->dtype,
                             .columns = columns,
                             .row_stride = rows->strides[inner],
                             .column_stride = packing->column_stride};
    for (int64_t row = 0;
         row < count && !trp_cpu_must_stop(packing->device, ROWS_AT_ONCE * (columns + 4));
         row += block.rows) {
        block.rows = TRP_MIN(line - row % line, ROWS_AT_ONCE);
        block.elements =
            trp_offset_by(source, trp_axes_offset(rows, row) * trp_cpu_dtype_size(packing->dtype));
        if (!packing->taps_outermost || taps == 1 || packing->channels == 1) {
            trp_pack_block(packing, &block, (char *)panel + row * row_bytes);
            continue;
        }
        _Alignas(TRP_CACHE_LINE) char held[ROWS_AT_ONCE * MAX_PANEL_BYTES];
        trp_pack_block(packing, &block, held);
        for (int64_t i = row; i < row + block.rows; i++)
            memcpy((char *)panel + (i % taps * packing->channels + i / taps) * row_bytes,
                   held + (i - row) * row_bytes, (size_t)row_bytes);
    }
}

void trp_packing_offsets(const trp_packing *packing, trp_range steps, int64_t *offsets)
{
    for (int64_t k = steps.first; k < steps.first + steps.count; k++)
        *offsets++ = trp_axes_offset(&packing->source_rows,
                                     k % packing->channels * packing->taps + k / packing->channels);
}

static void mark_channels(const trp_packing *packing, const float *panel, int64_t columns,
                          uint32_t *marks)
{
    const int64_t width = trp_cpu_round_up(columns, packing->lanes);
    trp_filters filters = {
        .channels = packing->channels,
        .taps = packing->taps,
        .channel_stride = packing->taps_outermost ? width : packing->taps * width,
        .tap_stride = packing->taps_outermost ? packing->channels * width : width,
        .marks_zeros = packing->most_zeros == TRP_UNKNOWN};
    for (filters.weights = panel; filters.weights < panel + width;
         filters.weights += packing->lanes)
        packing->device->isa->routines->mark_channels(&filters, marks);
}

static void pack_panels(void *context, size_t task, size_t worker)
{
    (void)worker;
    const job *work = context;
    const trp_packing *packing = work->plan;
    int64_t first = (int64_t)task * work->units_per_task, panels = work->units / packing->groups;
    for (int64_t unit = first; unit < TRP_MIN(first + work->units_per_task, work->units); unit++) {
        if (trp_cpu_must_stop(packing->device, 0))
            return;
        int64_t group = unit / panels, column = unit % panels * packing->panel_columns;
        int64_t offset = (group * packing->columns + column) * packing->column_stride;
        int64_t columns = TRP_MIN(packing->columns - column, packing->panel_columns);
        void *panel = work->target + trp_panel_offset(packing, group, column);
        if (packing->encoding)
            packing->microkernel->pack_codes(packing, work->source, column, panel);
        else
            packing->microkernel->pack_panel(
                packing, trp_offset_by(work->source, offset * trp_cpu_dtype_size(packing->dtype)),
                columns, panel);
        if (packing->marks_channels)
            mark_channels(packing, panel, columns, trp_channel_marks(packing, work->target, group));
    }
}

void trp_pack(void *context, const void *elements, void *packed)
{
    const trp_packing *packing = context;
    job work = {packing, elements, packed,
                packing->groups * trp_cpu_ceil_div(packing->columns, packing->panel_columns)};
    if (packing->marks_channels)
        memset(trp_channel_marks(packing, packed, 0), 0, (size_t)marks_bytes(packing));
    run_job(packing->device, &work, trp_packing_bytes(packing), pack_panels);
}

trp_status trp_pack_constant(const trp_operand *constant, trp_packing *packing,
                             const void **out_packed, trp_error *error)
{
    const int64_t bytes = trp_packing_bytes(packing);
    return packing->device->host->pack(constant, trp_packing_form(packing),
                                       (size_t)TRP_MAX(bytes, 1), trp_pack, packing, out_packed,
                                       error);
}

trp_staging trp_staging_plan(trp_cpu_geometry *geometry, trp_dtype dtype, bool padded)
{
    trp_staging staging = {.dtype = dtype, .source = *geometry};
    int64_t step = geometry->channels, images = trp_axes_count(&geometry->images);
    for (int i = TRP_MAX_WINDOW_RANK - 1; i >= 0; i--) {
        trp_window_axis *axis = &geometry->axes[i];
        staging.kept[i] = padded ? (trp_range){-axis->pad, trp_window_axis_span(axis)}
                                 : (trp_range){0, axis->inputs};
        axis->pad += staging.kept[i].first;
        axis->inputs = staging.kept[i].count;
        axis->step = step;
        step = trp_capped_product(step, axis->inputs);
    }
    geometry->channel_step = 1;
    geometry->images = (trp_axes){0};
    trp_axes_append(&geometry->images, images, step);
    staging.bytes =
        trp_capped_product(trp_capped_product(images, step), trp_accumulator_size(dtype));
    return staging;
}

typedef struct stage_plan {
    const trp_cpu_device *device;
    const trp_staging *staging;
    int64_t pixel_bytes, piece_pixels, line_pieces;
} stage_plan;

/* Fills the positions `wanted` of one line along the width. */
static void stage_piece(const stage_plan *plan, const void *source, int64_t line, trp_range wanted,
                        char *to)
{
    const trp_staging *staging = plan->staging;
    const trp_window_axis *width = &staging->source.axes[TRP_WIDTH];
    int64_t first = TRP_MAX(wanted.first, 0), offset = 0;
    int64_t count = TRP_MIN(wanted.first + wanted.count, width->inputs) - first;
    for (int i = TRP_HEIGHT; i >= TRP_DEPTH && count > 0; i--) {
        int64_t position = staging->kept[i].first + line % staging->kept[i].count;
        line /= staging->kept[i].count;
        if (position >= 0 && position < staging->source.axes[i].inputs)
            offset += position * staging->source.axes[i].step;
        else
            count = 0;
    }
    if (count <= 0) {
        memset(to, 0, (size_t)(wanted.count * plan->pixel_bytes));
        return;
    }
    offset += trp_axes_offset(&staging->source.images, line) + first * width->step;
    const trp_matrix_view block = {
        trp_offset_by(source, offset * trp_cpu_dtype_size(staging->dtype)),
        staging->dtype,
        count,
        staging->source.channels,
        width->step,
        staging->source.channel_step};
    int64_t before = first - wanted.first, after = wanted.count - before - count;
    memset(to, 0, (size_t)(before * plan->pixel_bytes));
    plan->device->isa->routines->copy(&block, to + before * plan->pixel_bytes, block.columns);
    memset(to + (before + count) * plan->pixel_bytes, 0, (size_t)(after * plan->pixel_bytes));
}

static void stage_pieces(void *context, size_t task, size_t worker)
{
    (void)worker;
    const job *work = context;
    const stage_plan *plan = work->plan;
    const trp_range kept = plan->staging->kept[TRP_WIDTH];
    int64_t first = (int64_t)task * work->units_per_task;
    for (int64_t unit = first; unit < TRP_MIN(first + work->units_per_task, work->units); unit++) {
        if (trp_cpu_must_stop(plan->device,
                              TRP_MIN(kept.count, plan->piece_pixels) * plan->pixel_bytes / 4))
            return;
        int64_t line = unit / plan->line_pieces, x = unit % plan->line_pieces * plan->piece_pixels;
        stage_piece(plan, work->source, line,
                    (trp_range){kept.first + x, TRP_MIN(kept.count - x, plan->piece_pixels)},
                    work->target + (line * kept.count + x) * plan->pixel_bytes);
    }
}

void trp_stage(const trp_cpu_device *device, const trp_staging *staging, const void *source,
               void *copy)
{
    if (staging->bytes == 0)
        return;
    const trp_dense_routines *routines = device->isa->routines;
    stage_plan plan = {device, staging,
                       staging->source.channels * trp_accumulator_size(staging->dtype)};
    int64_t pixels = staging->kept[TRP_WIDTH].count;
    plan.piece_pixels = trp_cpu_round_up(
        trp_cpu_ceil_div(TRP_STAGED_BYTES_AT_ONCE, plan.pixel_bytes), routines->lanes);
    plan.line_pieces = trp_cpu_ceil_div(pixels, plan.piece_pixels);
    job work = {&plan, source, copy,
                staging->bytes / (pixels * plan.pixel_bytes) * plan.line_pieces};
    run_job(device, &work, staging->bytes, stage_pieces);
}
