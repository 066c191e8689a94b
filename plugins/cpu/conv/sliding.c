/* Plans and runs the convs that slide, and f32 pooling. A task is a range of output pixels. */
#include "denormals.h"
#include "gemm/dense.h"
#include "tuning.h"

/* The loops read several lines in short runs, which the processor does not see as a stream. So they
 * fetch the lines that the next piece down will add; or, of a single line, the next piece. */
static int64_t distance_ahead(const trp_dense_binding *binding, int64_t height_taps)
{
    const trp_window_axis *height = &binding->geometry.axes[TRP_HEIGHT], *width = height + 1;
    const trp_sliding *plan = &binding->sliding;
    if (height->inputs == 1)
        return plan->piece_pixels * width->stride * width->step;
    return ((height_taps - 1) * height->dilation + (plan->piece_lines - 1) * height->stride + 1) *
           height->step;
}

void trp_sliding_locate(const trp_dense_run *run, trp_range lines, trp_slide *slide)
{
    const trp_cpu_geometry *geometry = slide->geometry;
    const trp_window_axis *depth = &geometry->axes[TRP_DEPTH], *height = depth + 1,
                          *width = depth + 2;
    int64_t plane = lines.first / height->outputs, y = lines.first % height->outputs;
    slide->line_count = lines.count;
    for (trp_slide_line *line = slide->lines; line < slide->lines + lines.count; line++, y++) {
        if (y == height->outputs) {
            y = 0;
            plane++;
        }
        const int64_t z = plane % depth->outputs;
        const trp_range deep = trp_window_axis_taps_inside(depth, z),
                        high = trp_window_axis_taps_inside(height, y);
        *line = (trp_slide_line){.depth_taps = high.count ? deep.count : 0, high.count};
        if (line->depth_taps == 0)
            continue;
        const int64_t offset =
            trp_axes_offset(&geometry->images, plane / depth->outputs) +
            (z * depth->stride - depth->pad + deep.first * depth->dilation) * depth->step +
            (y * height->stride - height->pad + high.first * height->dilation) * height->step;
        const int64_t tap = (deep.first * height->taps + high.first) * width->taps;
        line->input = trp_offset_by(run->input, offset * 4);
        line->weights = trp_offset_by(run->weights, tap * run->routines->lanes * 4);
        if (slide->upcoming_lines)
            line->upcoming =
                trp_offset_by(line->input, 4 * distance_ahead(run->binding, high.count));
    }
}

/* Outputs that are a dilation apart share their inputs, as neighbours do in a plain window. So each
 * such phase runs as a plain line. Its sums keep their order, unless they are cut into blocks. */
static bool suits_phases(const trp_slide *slide)
{
    const trp_window_axis *width = &slide->geometry->axes[TRP_WIDTH];
    return width->dilation > 1 && width->stride == 1 && width->taps > 2 &&
           width->dilation <= slide->outputs.count / TRP_SLIDING_PHASE_PIXELS &&
           trp_geometry_taps(slide->geometry) * slide->group_channels <= TRP_SUM_TERMS;
}

static void slide_in_phases(const trp_dense_routines *routines, const trp_slide *whole)
{
    const trp_window_axis *width = &whole->geometry->axes[TRP_WIDTH];
    const int64_t phases = width->dilation;
    int64_t target_rows[TRP_SLIDING_PIECE_PIXELS], residual_rows[TRP_SLIDING_PIECE_PIXELS];
    trp_finish finish = *whole->finish;
    finish.target_rows = target_rows;
    finish.residual_rows = residual_rows;
    trp_cpu_geometry geometry = *whole->geometry;
    trp_window_axis *plain = &geometry.axes[TRP_WIDTH];
    plain->dilation = 1;
    plain->step *= phases;
    trp_slide slide = *whole;
    slide.geometry = &geometry;
    slide.finish = &finish;
    for (int64_t phase = 0, done = whole->outputs.first; phase < phases; phase++) {
        const int64_t start = whole->outputs.first + phase - width->pad;
        const int64_t first_input = (start % phases + phases) % phases;
        plain->inputs = trp_cpu_ceil_div(TRP_MAX(width->inputs - first_input, 0), phases);
        plain->pad = (first_input - start) / phases;
        slide.outputs = (trp_range){0, trp_cpu_ceil_div(whole->outputs.count - phase, phases)};
        for (int64_t line = 0, row = 0; line < whole->line_count; line++) {
            const trp_slide_line *own = &whole->lines[line];
            slide.lines[line].input = trp_offset_by(own->input, 4 * first_input * width->step);
            slide.lines[line].upcoming = trp_offset_by(own->upcoming, 4 * done * whole->columns);
            for (int64_t i = 0; i < slide.outputs.count; i++, row++) {
                const int64_t from = line * whole->outputs.count + phase + i * phases;
                target_rows[row] = whole->finish->target_rows[from];
                if (finish.residual)
                    residual_rows[row] = whole->finish->residual_rows[from];
            }
        }
        done += slide.outputs.count;
        routines->slide(&slide);
    }
}

static void pool_piece(const trp_dense_run *run, trp_slide *slide, int64_t pixel, char *scratch)
{
    const trp_sliding *plan = &run->binding->sliding;
    if (!plan->separable_outputs) {
        run->routines->slide(slide);
        return;
    }
    if (plan->divides && plan->divisors == TRP_NO_OPERAND) {
        slide->divisors = &plan->divisor;
    } else if (plan->divides) {
        const trp_axes *rows = &plan->divisor_rows;
        slide->divisors = (const float *)trp_cpu_address(run->buffers[plan->divisors]) +
                          trp_axes_offset(rows, pixel);
        slide->divisor_step = rows->strides[TRP_MAX(rows->rank - 1, 0)];
    }
    run->routines->pool_separably(slide, (float *)(scratch + plan->line_offset),
                                  plan->separable_outputs);
}

/* `pixel` is the first of the slide's outputs. */
static void run_piece(const trp_dense_run *run, trp_slide *slide, int64_t pixel, char *scratch)
{
    const trp_output *output = &run->binding->output;
    const int64_t width = slide->geometry->axes[TRP_WIDTH].outputs;
    const int64_t count = slide->outputs.count, channels = slide->columns;
    int64_t target_rows[TRP_SLIDING_PIECE_PIXELS], residual_rows[TRP_SLIDING_PIECE_PIXELS];
    trp_finish finish = {.target = (float *)scratch, .target_rows = target_rows};
    if (output->in_registers) {
        finish = trp_output_finish(output, run->buffers, target_rows, residual_rows);
        const int64_t runs = count == width ? 1 : slide->line_count;
        for (int64_t i = 0; i < runs; i++)
            trp_output_find_rows(
                output,
                (trp_range){pixel + i * width, runs == 1 ? slide->line_count * count : count},
                target_rows + i * count, residual_rows + i * count);
    } else {
        for (int64_t i = 0; i < slide->line_count * count; i++)
            target_rows[i] = i * channels;
    }
    slide->finish = &finish;
    if (slide->group_channels) {
        const uint64_t flags = trp_denormals_flush();
        if (suits_phases(slide))
            slide_in_phases(run->routines, slide);
        else
            run->routines->slide(slide);
        if (output->in_registers)
            trp_dense_activate(run, &finish, (trp_range){0, slide->line_count * count},
                               (trp_range){0, channels});
        trp_denormals_restore(flags);
    } else {
        pool_piece(run, slide, pixel, scratch);
    }
    slide->finish = NULL;
    /* Such a piece has several lines only if they are whole. */
    if (!output->in_registers)
        trp_dense_apply_epilogue(
            run, &(trp_cpu_tile){scratch, channels, pixel, slide->line_count * count, 0, channels},
            scratch);
}

/* The same positions along the width, of some lines. */
static void run_strip(const trp_dense_run *run, trp_range lines, trp_range across, char *scratch)
{
    const trp_dense_binding *binding = run->binding;
    const trp_sliding *plan = &binding->sliding;
    const int64_t width = binding->geometry.axes[TRP_WIDTH].outputs;
    const int64_t lanes = run->routines->lanes;
    const int64_t pixel_cycles = trp_cpu_ceil_div(plan->columns, lanes) *
                                 TRP_MIN(trp_geometry_taps(&binding->geometry), TRP_SUM_TERMS);
    trp_slide slide = {.op = plan->op,
                       .device = run->kernel->base.device,
                       .geometry = &binding->geometry,
                       .group_channels = (int32_t)binding->packing.channels,
                       .fan_columns = (int32_t)TRP_MIN(binding->packing.columns, lanes),
                       .columns = plan->columns,
                       .upcoming_lines = run->input_is_cached ? 0 : plan->upcoming_lines};
    const int64_t last = lines.first + lines.count, end = across.first + across.count;
    for (int64_t line = lines.first; line < last; line += plan->piece_lines) {
        trp_sliding_locate(run, (trp_range){line, TRP_MIN(last - line, plan->piece_lines)}, &slide);
        for (int64_t x = across.first; x < end; x += plan->piece_pixels) {
            slide.outputs = (trp_range){x, TRP_MIN(end - x, plan->piece_pixels)};
            if (trp_dense_must_stop(run,
                                    slide.line_count * slide.outputs.count * (pixel_cycles + 8)))
                return;
            run_piece(run, &slide, line * width + x, scratch);
        }
    }
}

static void run_pixels(const trp_dense_run *run, trp_range pixels, char *scratch)
{
    const int64_t width = run->binding->geometry.axes[TRP_WIDTH].outputs;
    const int64_t strip = run->binding->sliding.strip_pixels;
    /* The rest of a line, whole lines, and the start of one more. */
    for (int64_t pixel = pixels.first, left = pixels.count; left > 0;) {
        const int64_t x = pixel % width, end = TRP_MIN(x + left, width);
        const trp_range lines = {pixel / width, end - x == width ? left / width : 1};
        for (int64_t at = x; at < end && !trp_dense_must_stop(run, 0); at += strip)
            run_strip(run, lines, (trp_range){at, TRP_MIN(end - at, strip)}, scratch);
        pixel += lines.count * (end - x);
        left -= lines.count * (end - x);
    }
}

static void run_task(const trp_dense_run *run, int64_t task, char *scratch)
{
    int64_t each = run->binding->sliding.task_pixels, first = task * each;
    int64_t left = trp_geometry_pixels(&run->binding->geometry) - first;
    run_pixels(run, (trp_range){first, TRP_MIN(left, each)}, scratch);
}

/* The size of each of the fewest even parts of up to `most`, in whole units if that is possible. */
static int64_t even_part_in_units(int64_t count, int64_t most, int64_t unit)
{
    if (count <= most || unit > most)
        return trp_even_part(count, most);
    return unit * trp_even_part(trp_cpu_ceil_div(count, unit), most / unit);
}

static void plan_pieces(const trp_cpu_device *device, trp_dense_binding *binding)
{
    const trp_cpu_geometry *geometry = &binding->geometry;
    const trp_window_axis *height = &geometry->axes[TRP_HEIGHT], *width = height + 1;
    trp_sliding *plan = &binding->sliding;
    const bool has_weights = binding->packing.channels > 0;
    const int64_t most =
        binding->output.in_registers ? TRP_SLIDING_PIECE_PIXELS : TRP_SLIDING_STAGED_PIXELS;
    /* Each phase of a dilated line needs a step of the loop, so its pieces are long. */
    const int64_t unit = TRP_SLIDING_PIXELS * TRP_MIN(width->dilation, most / TRP_SLIDING_PIXELS);
    plan->piece_lines = has_weights && height->outputs > 1 ? TRP_SLIDING_LINES : 1;
    if (width->dilation > 1 || !binding->output.in_registers)
        plan->piece_lines = TRP_MAX(TRP_MIN(plan->piece_lines, most / width->outputs), 1);

    /* What one output along the width adds to the lines that should stay in cache. */
    const int64_t lines = trp_window_axis_reach(height, 2 * plan->piece_lines);
    const int64_t bytes = trp_capped_product(trp_capped_product(lines, 4 * width->stride),
                                             TRP_MAX(geometry->channels, 1));
    const int64_t least = TRP_SLIDING_OVERLAPS * TRP_MIN(trp_window_axis_reach(width, 1), most);
    const int64_t fitting = TRP_MAX(TRP_SLIDING_INPUT_BLOCKS * device->block_bytes / bytes, least);
    plan->strip_pixels = height->outputs > 1 && height->taps > 1 && binding->output.in_registers
                             ? even_part_in_units(width->outputs, TRP_MAX(fitting, unit), unit)
                             : width->outputs;

    /* An activation should find the results in the nearest cache. */
    int64_t piece = most / plan->piece_lines;
    if (has_weights && plan->piece_lines == 1)
        piece = TRP_MIN(piece, TRP_MAX(TRP_NEAR_BYTES / 8 / plan->columns, 2 * unit));
    plan->piece_pixels = binding->output.in_registers
                             ? even_part_in_units(plan->strip_pixels, piece, unit)
                             : TRP_MIN(width->outputs, most);

    const int64_t read = trp_capped_product(trp_geometry_pixels(geometry), 4 * geometry->channels);
    const int64_t blocks =
        has_weights ? TRP_SLIDING_BLOCKS_WORTH_FETCHING : TRP_POOL_BLOCKS_WORTH_FETCHING;
    if ((width->step == plan->columns || plan->op == TRP_WINDOW_WEIGH_ALL) && height->stride <= 3 &&
        width->stride <= 3 && read * height->stride * width->stride >= blocks * device->block_bytes)
        plan->upcoming_lines = height->stride;
}

void trp_sliding_plan(const trp_cpu_device *device, trp_dense_binding *binding, trp_window_op op)
{
    const trp_cpu_geometry *geometry = &binding->geometry;
    const int64_t pixels = trp_geometry_pixels(geometry), width = geometry->axes[TRP_WIDTH].outputs;
    const int64_t columns =
        TRP_MAX(binding->packing.groups * binding->packing.columns, geometry->channels);
    const double vectors = (double)trp_cpu_ceil_div(columns, device->isa->routines->lanes);
    const double cycles =
        (double)(trp_geometry_taps(geometry) * TRP_MAX(binding->packing.channels, 1)) +
        (binding->output.activation.kind != TRP_GATE_NONE ? TRP_ACTIVATION_CYCLES : 0);
    const int64_t goal = trp_task_goal(device, (double)pixels * vectors * cycles);
    const int64_t each = trp_cpu_ceil_div(pixels, goal);
    trp_sliding *plan = &binding->sliding;
    *plan = (trp_sliding){
        op, columns,
        trp_cpu_round_up(each, each >= TRP_SLIDING_LINES * width ? width : TRP_SLIDING_PIXELS)};
    plan_pieces(device, binding);
    binding->tasks = trp_cpu_ceil_div(pixels, plan->task_pixels);
    binding->shares = goal;
    if (!binding->output.in_registers)
        binding->task_bytes =
            trp_capped_product(4 * plan->piece_lines * plan->piece_pixels, columns);
    binding->run_task = run_task;
    binding->run_pixels = run_pixels;
}
