/* Winograd's method along the width alone, for the convs that the method in two dimensions does not
 * take. It reads the weights as they are packed for the direct product, so binding can choose.
 *
 * A tile is a few outputs of one line, a dilation apart. */
#include "denormals.h"
#include "gemm/dense.h"
#include "tuning.h"

#include <string.h>

enum {
    POINTS = TRP_WINOGRAD_INPUTS,
    MAX_TAPS = POINTS - 1,
    MAX_LINES = 64, /* Of the window. */
    /* The transforms magnify the errors of the sums, so their blocks are short. */
    MAX_BLOCK_DEPTH = 96,
};

typedef struct block {
    int64_t group;
    trp_range tiles, columns;
    float *weights, *sums, *inputs; /* The last two are [point][tile][...]. */
    float *padding;                 /* A pixel of zeros. */
    const float *next_inputs;       /* Where the next block starts on its last line; or NULL. */
    /* The tiles that the guard refused. Their inputs are pixels, not points. */
    bool is_direct[TRP_LINE_MAX_BLOCK_TILES];
} block;

/* Where a tile starts. */
typedef struct place {
    int64_t line, x;
} place;

static place place_of(const trp_dense_binding *binding, int64_t tile)
{
    const trp_winograd_line *plan = &binding->line;
    const int64_t dilation = binding->geometry.axes[TRP_WIDTH].dilation;
    const int64_t within = tile % plan->line_tiles;
    return (place){tile / plan->line_tiles,
                   within / dilation * dilation * plan->outputs + within % dilation};
}

/* The input under one line of the window, at position 0 of the width; NULL if it is padding. */
static const float *input_line(const trp_dense_run *run, int64_t group, int64_t line, int64_t tap)
{
    const trp_cpu_geometry *geometry = &run->binding->geometry;
    int64_t offset = group * run->binding->packing.channels;
    for (int i = TRP_HEIGHT; i >= TRP_DEPTH; i--) {
        const trp_window_axis *axis = &geometry->axes[i];
        const int64_t position =
            line % axis->outputs * axis->stride + tap % axis->taps * axis->dilation - axis->pad;
        if (position < 0 || position >= axis->inputs)
            return NULL;
        offset += position * axis->step;
        line /= axis->outputs;
        tap /= axis->taps;
    }
    return (const float *)run->input + offset + trp_axes_offset(&geometry->images, line);
}

static uint32_t points_inside(const trp_window_axis *width, int64_t x)
{
    uint32_t inside = 0;
    for (int i = 0; i < POINTS; i++) {
        const int64_t position = x + i * width->dilation - width->pad;
        inside |= (uint32_t)(position >= 0 && position < width->inputs) << i;
    }
    return inside;
}

/* The place of the tile after the one at `at`. */
static place next_place(const trp_dense_binding *binding, place at)
{
    const int64_t dilation = binding->geometry.axes[TRP_WIDTH].dilation;
    const bool ends_group = dilation == 1 || (at.x + 1) % dilation == 0;
    at.x += ends_group ? dilation * (binding->line.outputs - 1) + 1 : 1;
    return at.x < binding->line.line_tiles * binding->line.outputs ? at : (place){at.line + 1, 0};
}

/* The rows of a finish are the pixels of one tile after another. */
typedef struct pixels {
    int64_t first, count; /* Without a dilation, they are a range of the output. */
    int64_t of_tile[TRP_LINE_MAX_BLOCK_TILES];
    int64_t target_rows[TRP_LINE_MAX_BLOCK_TILES * MAX_TAPS],
        residual_rows[TRP_LINE_MAX_BLOCK_TILES * MAX_TAPS];
} pixels;

static void transform_inputs(const trp_dense_run *run, block *b, const pixels *found)
{
    const trp_winograd_line *plan = &run->binding->line;
    const trp_window_axis *width = &run->binding->geometry.axes[TRP_WIDTH];
    const float *lines[MAX_LINES];
    trp_line_tile tile = {.lines = lines,
                          .padding =
                              memset(b->padding, 0, 4 * (size_t)run->binding->packing.channels),
                          .line_count = plan->lines,
                          .channels = run->binding->packing.channels,
                          .step = width->step * width->dilation,
                          .taps = width->taps,
                          .marks = trp_marks_of(&run->binding->packing, run->weights, b->group),
                          .point_stride = b->tiles.count * plan->row_stride};
    /* With fewer outputs to a tile, the last transform magnifies less. */
    tile.error = trp_winograd_error(plan->depth, plan->block_depth) * (tile.taps == 2 ? 1 : 0.55F);
    place at = place_of(run->binding, b->tiles.first);
    for (int64_t i = 0; i < b->tiles.count; i++, at = next_place(run->binding, at)) {
        for (int64_t tap = 0; (i == 0 || at.x == 0) && tap < plan->lines; tap++)
            lines[tap] = input_line(run, b->group, at.line, tap);
        tile.offset = (at.x - width->pad) * width->step;
        tile.inside = points_inside(width, at.x);
        tile.outputs = found->of_tile[i];
        tile.points = b->inputs + i * plan->row_stride;
        b->is_direct[i] = !run->routines->line->transform_input(&tile);
    }
}

/* Transforms some rows of a panel at one point. */
static void transform_weights(const trp_dense_run *run, const float *panel, int64_t width,
                              int point, trp_range rows, float *to)
{
    const int64_t taps = run->binding->geometry.axes[TRP_WIDTH].taps;
    const int64_t channels = run->binding->packing.channels;
    for (int64_t done = 0, count; done < rows.count; done += count) {
        const int64_t line = (rows.first + done) / channels, c = (rows.first + done) % channels;
        count = TRP_MIN(channels - c, rows.count - done);
        run->routines->line->transform_weights(point, (int)taps,
                                               panel + (line * taps * channels + c) * width,
                                               channels * width, count * width, to + done * width);
    }
}

/* What one point's product fetches: a tap of the next rows of weights, if those do not stay in
 * cache; or else its share of the inputs that the next block adds. */
static void choose_prefetch(const trp_dense_run *run, const block *b, const float *panel, int point,
                            trp_strip *strip)
{
    const trp_winograd_line *plan = &run->binding->line;
    const trp_packing *packing = &run->binding->packing;
    const trp_window_axis *width = &run->binding->geometry.axes[TRP_WIDTH];
    const trp_segment *rows = strip->segments;
    const int64_t passes = trp_cpu_ceil_div(strip->rows, TRP_TILE_ROWS);
    if (trp_packing_bytes(packing) > packing->device->block_bytes) {
        const int64_t k = (rows->a_offset + rows->length) % plan->depth;
        const int64_t tap = k / packing->channels * width->taps + point % width->taps;
        strip->upcoming = trp_offset_by(
            panel, 4 * (tap * packing->channels + k % packing->channels) * strip->b_stride);
        strip->upcoming_step = trp_cpu_ceil_div(4 * strip->b_stride, passes);
    } else if (b->next_inputs) {
        const int64_t steps = packing->groups * plan->depth * POINTS * passes;
        strip->upcoming_step =
            trp_cpu_ceil_div(4 * strip->rows * plan->outputs * width->step, steps);
        const int64_t done =
            (b->group * plan->depth + rows->a_offset) * POINTS + point * rows->length;
        strip->upcoming = trp_offset_by(b->next_inputs, done * passes * strip->upcoming_step);
    }
}

static void multiply_points(const trp_dense_run *run, const block *b, const float *panel,
                            int64_t columns)
{
    const trp_winograd_line *plan = &run->binding->line;
    const int64_t width = trp_cpu_round_up(columns, run->routines->lanes);
    const int64_t depth = plan->depth, tiles = b->tiles.count;
    int64_t a_rows[TRP_LINE_MAX_BLOCK_TILES];
    for (int64_t i = 0; i < tiles; i++)
        a_rows[i] = i * plan->row_stride;
    trp_segment segment;
    trp_strip strip = {.a_rows = a_rows,
                       .rows = tiles,
                       .segments = &segment,
                       .segment_count = 1,
                       .b = b->weights,
                       .b_stride = width,
                       .columns = columns,
                       .b_dtype = TRP_F32,
                       .sums_stride = width,
                       .upcoming = b->weights,
                       .upcoming_gap = TRP_CACHE_LINE};
    for (int64_t k = 0; k < depth; k += segment.length) {
        segment = (trp_segment){k, 0, TRP_MIN(depth - k, plan->block_depth)};
        strip.resumes = k > 0;
        for (int point = 0; point < POINTS; point++) {
            transform_weights(run, panel, width, point, (trp_range){k, segment.length}, b->weights);
            strip.a = b->inputs + point * tiles * plan->row_stride;
            choose_prefetch(run, b, panel, point, &strip);
            strip.sums = b->sums + point * tiles * width;
            run->binding->packing.microkernel->multiply(&strip);
        }
    }
}

/* Without an epilogue in registers, the results go to scratch, a panel's width apart. */
static void find_pixels(const trp_dense_binding *binding, trp_range tiles, pixels *found)
{
    const trp_window_axis *width = &binding->geometry.axes[TRP_WIDTH];
    const int64_t outputs = binding->line.outputs, dilation = width->dilation;
    const trp_output *output = &binding->output;
    const int64_t target_step = output->target_rows.strides[0];
    const int64_t residual_step = output->residual_rows.strides[0];
    place at = place_of(binding, tiles.first);
    int64_t row = 0;
    found->first = at.line * width->outputs + at.x;
    for (int64_t tile = 0; tile < tiles.count; tile++, at = next_place(binding, at)) {
        int64_t j = 0;
        for (; j < outputs && at.x + j * dilation < width->outputs; j++, row++) {
            const int64_t pixel = at.line * width->outputs + at.x + j * dilation;
            found->target_rows[row] =
                output->in_registers ? pixel * target_step : row * binding->packing.panel_columns;
            found->residual_rows[row] = pixel * residual_step;
        }
        found->of_tile[tile] = j;
    }
    found->count = row;
}

/* The outputs of the direct tiles are the rows of one plain product. */
static void convolve_directly(const trp_dense_run *run, const block *b, const pixels *found,
                              trp_strip strip, trp_finish finish)
{
    const trp_winograd_line *plan = &run->binding->line;
    const int64_t taps = run->binding->geometry.axes[TRP_WIDTH].taps;
    const int64_t channels = run->binding->packing.channels;
    const int64_t point_stride = b->tiles.count * plan->row_stride;
    pixels direct;
    int64_t a_rows[TRP_COUNTOF(direct.target_rows)];
    for (int64_t tile = 0, row = 0; tile < b->tiles.count; row += found->of_tile[tile++]) {
        for (int64_t j = 0; b->is_direct[tile] && j < found->of_tile[tile]; j++, strip.rows++) {
            a_rows[strip.rows] = j * point_stride + tile * plan->row_stride;
            direct.target_rows[strip.rows] = found->target_rows[row + j];
            direct.residual_rows[strip.rows] = found->residual_rows[row + j];
        }
    }
    finish.target_rows = direct.target_rows;
    finish.residual_rows = direct.residual_rows;
    trp_segment segments[MAX_TAPS];
    strip.a_rows = a_rows;
    strip.segments = segments;
    strip.segment_count = taps;
    for (int64_t k = 0, length; k < plan->depth; k += length) {
        const int64_t line = k / channels, c = k % channels;
        length = TRP_MIN(channels - c, plan->block_depth);
        for (int64_t tap = 0; tap < taps; tap++)
            segments[tap] =
                (trp_segment){tap * point_stride + k, (line * taps + tap) * channels + c, length};
        strip.resumes = k > 0;
        strip.finish = k + length == plan->depth ? &finish : NULL;
        run->binding->packing.microkernel->multiply(&strip);
    }
}

static void run_panel(const trp_dense_run *run, const block *b, const pixels *found,
                      trp_range columns, const trp_finish *finish)
{
    const trp_packing *packing = &run->binding->packing;
    const bool in_registers = run->binding->output.in_registers;
    const float *panel =
        trp_offset_by(run->weights, trp_panel_offset(packing, b->group, columns.first));
    const int64_t width = trp_cpu_round_up(columns.count, packing->lanes);
    const trp_line_output output = {
        .sums = b->sums,
        .point_stride = b->tiles.count * width,
        .tiles = b->tiles.count,
        .outputs = run->binding->line.outputs,
        .pixels = found->of_tile,
        .is_direct = b->is_direct,
        .first_column = in_registers ? b->group * packing->columns + columns.first : 0,
        .columns = columns.count};
    if (memchr(b->is_direct, false, (size_t)b->tiles.count)) {
        multiply_points(run, b, panel, columns.count);
        run->routines->line->transform_output(&output, finish);
    }
    if (memchr(b->is_direct, true, (size_t)b->tiles.count))
        convolve_directly(run, b, found,
                          (trp_strip){.a = b->inputs,
                                      .b = panel,
                                      .b_stride = width,
                                      .columns = columns.count,
                                      .b_dtype = TRP_F32,
                                      .sums = b->sums,
                                      .sums_stride = width,
                                      .first_column = output.first_column,
                                      .upcoming = panel},
                          *finish);
    if (in_registers)
        trp_dense_activate(run, finish, (trp_range){0, found->count},
                           (trp_range){output.first_column, columns.count});
}

static void run_block(const trp_dense_run *run, block b, char *scratch)
{
    const trp_winograd_line *plan = &run->binding->line;
    const trp_output *output = &run->binding->output;
    const int64_t width = run->binding->packing.panel_columns;
    b.padding = (float *)scratch;
    b.weights = b.padding + plan->row_stride;
    b.sums = b.weights + plan->block_depth * width;
    b.inputs = b.sums + POINTS * plan->block_tiles * width;
    if (b.tiles.first + b.tiles.count < plan->tiles) {
        const place next = place_of(run->binding, b.tiles.first + b.tiles.count);
        const float *line = input_line(run, 0, next.line, plan->lines - 1);
        const int64_t step = run->binding->geometry.axes[TRP_WIDTH].step;
        b.next_inputs = line ? trp_offset_by(line, 4 * next.x * step) : NULL;
    }
    pixels found;
    find_pixels(run->binding, b.tiles, &found);
    trp_finish finish = {.target = b.inputs + POINTS * plan->block_tiles * plan->row_stride,
                         .target_rows = found.target_rows,
                         .residual_rows = found.residual_rows};
    if (output->in_registers)
        finish = trp_output_finish(output, run->buffers, found.target_rows, found.residual_rows);
    for (int64_t done = 0; done < b.columns.count; done += width) {
        const trp_range columns = {b.columns.first + done, TRP_MIN(b.columns.count - done, width)};
        if (trp_dense_must_stop(run, b.tiles.count * POINTS * (plan->depth + 8)))
            return;
        const uint64_t flags = trp_denormals_flush();
        if (done == 0)
            transform_inputs(run, &b, &found);
        run_panel(run, &b, &found, columns, &finish);
        trp_denormals_restore(flags);
        const int64_t column = b.group * run->binding->packing.columns + columns.first;
        if (!output->in_registers)
            trp_dense_apply_epilogue(run,
                                     &(trp_cpu_tile){finish.target, width, found.first, found.count,
                                                     column, columns.count},
                                     scratch);
    }
}

static void run_task(const trp_dense_run *run, int64_t task, char *scratch)
{
    const trp_winograd_line *plan = &run->binding->line;
    const trp_packing *packing = &run->binding->packing;
    const int64_t parts = trp_cpu_ceil_div(packing->columns, plan->block_columns);
    const int64_t column = task % parts * plan->block_columns;
    run_block(run,
              (block){task / parts % packing->groups,
                      trp_share_of(plan->tiles, plan->blocks, task / parts / packing->groups),
                      {column, TRP_MIN(packing->columns - column, plan->block_columns)}},
              scratch);
}

/* The range is of whole lines. */
static void run_pixels(const trp_dense_run *run, trp_range range, char *scratch)
{
    const trp_winograd_line *plan = &run->binding->line;
    const trp_packing *packing = &run->binding->packing;
    const int64_t width = run->binding->geometry.axes[TRP_WIDTH].outputs;
    const int64_t tiles = range.count / width * plan->line_tiles;
    const int64_t blocks = trp_cpu_ceil_div(tiles, plan->block_tiles);
    for (int64_t i = 0; i < blocks * packing->groups && !trp_dense_must_stop(run, 0); i++) {
        block b = {i % packing->groups,
                   trp_share_of(tiles, blocks, i / packing->groups),
                   {0, packing->columns}};
        b.tiles.first += range.first / width * plan->line_tiles;
        run_block(run, b, scratch);
    }
}

/* ---- Planning ---- */

/* A window of one column counts, since a column of pixels is seen as a line. */
static int line_axis(const trp_window *window)
{
    const int last = window->rank - 1;
    return last > 0 && window->sizes[last] == 1 ? last - 1 : last;
}

bool trp_winograd_line_takes(const trp_window *window)
{
    const int axis = line_axis(window);
    return window->sizes[axis] >= 2 && window->sizes[axis] <= MAX_TAPS &&
           window->strides[axis] == 1;
}

bool trp_winograd_line_suits(const trp_window *window, const trp_packing *packing)
{
    return trp_winograd_line_takes(window) &&
           packing->taps / window->sizes[line_axis(window)] <= MAX_LINES &&
           packing->microkernel->sums == TRP_F32 && !packing->stays_narrow &&
           !packing->is_for_dots && !packing->microkernel->pack_rows && packing->channels > 0;
}

static bool applies(const trp_dense_binding *binding)
{
    const trp_window_axis *width = &binding->geometry.axes[TRP_WIDTH], *height = width - 1;
    const trp_output *output = &binding->output;
    const bool has_even_rows =
        output->target_rows.rank <= 1 &&
        (output->residual == TRP_NO_OPERAND || output->residual_rows.rank <= 1);
    return binding->packing.marks_channels && width->taps > 1 &&
           width->dilation <= width->outputs && height->taps <= height->inputs &&
           (output->in_registers ? has_even_rows : width->dilation == 1);
}

/* Fills in what follows from the shapes alone, and returns the cycles that the method takes. */
static double describe(const trp_dense_binding *binding, trp_winograd_line *plan)
{
    const trp_packing *packing = &binding->packing;
    const trp_window_axis *width = &binding->geometry.axes[TRP_WIDTH];
    const int64_t input_vectors = trp_cpu_ceil_div(packing->channels, packing->lanes);
    plan->outputs = POINTS + 1 - width->taps;
    plan->lines = packing->taps / width->taps;
    plan->depth = plan->lines * packing->channels;
    plan->line_tiles =
        trp_cpu_ceil_div(width->outputs, plan->outputs * width->dilation) * width->dilation;
    plan->tiles = trp_geometry_pixels(&binding->geometry) / width->outputs * plan->line_tiles;
    /* A transform stores whole vectors. */
    plan->row_stride = trp_cpu_round_up(plan->depth - packing->channels, packing->lanes) +
                       input_vectors * packing->lanes;
    const int64_t fitting = 2 * packing->device->block_bytes / (POINTS * 4 * plan->row_stride);
    plan->block_tiles =
        TRP_MIN(TRP_MAX(fitting, TRP_WINOGRAD_MIN_BLOCK_TILES), TRP_LINE_MAX_BLOCK_TILES);

    const double vectors = (double)trp_cpu_ceil_div(packing->columns, packing->lanes);
    const double sharing = (double)TRP_MIN(plan->block_tiles, trp_cpu_ceil_div(plan->tiles, 2));
    return (double)packing->groups * (double)plan->tiles *
           ((double)(plan->lines * input_vectors * TRP_LINE_INPUT_CYCLES + TRP_LINE_GUARD_CYCLES) +
            vectors * ((double)plan->depth *
                           (TRP_FMA_CYCLES * POINTS + TRP_LINE_WEIGHT_CYCLES / sharing) +
                       TRP_LINE_OUTPUT_CYCLES));
}

bool trp_winograd_line_pays(const trp_dense_binding *binding)
{
    const trp_packing *packing = &binding->packing;
    const int64_t vectors = packing->groups * trp_cpu_ceil_div(packing->columns, packing->lanes);
    const double direct = (double)trp_geometry_pixels(&binding->geometry) * (double)vectors *
                          (double)(packing->taps * packing->channels) * TRP_FMA_CYCLES;
    return applies(binding) &&
           describe(binding, &(trp_winograd_line){0}) < TRP_LINE_MARGIN * direct;
}

void trp_winograd_line_plan(const trp_cpu_device *device, trp_dense_binding *binding)
{
    trp_winograd_line *plan = &binding->line;
    const trp_packing *packing = &binding->packing;
    const int64_t width = packing->panel_columns;
    binding->shares = trp_task_goal(device, describe(binding, plan));

    /* Even blocks for the workers, or where tiles are too few for that, parts of the columns. */
    const int64_t workers = TRP_MIN((int64_t)device->pool.workers, binding->shares);
    const int64_t least_blocks = trp_cpu_ceil_div(plan->tiles, plan->block_tiles);
    const int64_t least_tiles =
        packing->columns > width ? TRP_WINOGRAD_MIN_BLOCK_TILES : TRP_TILE_ROWS;
    plan->blocks = TRP_MAX(
        TRP_MIN(trp_cpu_round_up(least_blocks, workers), plan->tiles / least_tiles), least_blocks);
    const int64_t whole_tasks = plan->blocks * packing->groups;
    const int64_t parts =
        whole_tasks % workers == 0 ? 1 : trp_cpu_ceil_div(2 * workers, whole_tasks);
    plan->block_columns = trp_cpu_round_up(trp_cpu_ceil_div(packing->columns, parts), width);
    plan->block_depth =
        trp_even_part(plan->depth, TRP_MIN(TRP_NEAR_BYTES / 4 / width, MAX_BLOCK_DEPTH));
    binding->tasks = whole_tasks * trp_cpu_ceil_div(packing->columns, plan->block_columns);
    const int64_t results = binding->output.in_registers ? 0 : plan->outputs * width;
    binding->task_bytes = 4 * (plan->row_stride + plan->block_depth * width +
                               plan->block_tiles * (POINTS * (width + plan->row_stride) + results));
    binding->run_task = run_task;
    binding->run_pixels = run_pixels;
}
