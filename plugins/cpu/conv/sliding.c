/* Plans and runs conv in narrow groups, and f32 pooling. A task is a range of output pixels. */
#include "denormals.h"
#include "gemm/dense.h"
#include "tuning.h"

void trp_sliding_locate(const trp_dense_run *run, int64_t pixel, trp_slide *slide)
{
    const trp_cpu_geometry *geometry = slide->geometry;
    const trp_window_axis *depth = &geometry->axes[TRP_DEPTH], *height = depth + 1,
                          *width = depth + 2;
    const int64_t line = pixel / width->outputs, plane = line / height->outputs;
    const int64_t y = line % height->outputs, z = plane % depth->outputs;
    const trp_range deep = trp_window_axis_taps_inside(depth, z),
                    high = trp_window_axis_taps_inside(height, y);
    slide->depth_taps = high.count ? deep.count : 0;
    slide->height_taps = high.count;
    if (slide->depth_taps == 0)
        return;
    int64_t offset =
        trp_axes_offset(&geometry->images, plane / depth->outputs) +
        (z * depth->stride - depth->pad + deep.first * depth->dilation) * depth->step +
        (y * height->stride - height->pad + high.first * height->dilation) * height->step;
    int64_t tap = (deep.first * height->taps + high.first) * width->taps;
    slide->input = trp_offset_by(run->input, offset * 4);
    slide->weights = trp_offset_by(run->weights, tap * run->routines->lanes * 4);
}

/* The loops read several lines in short runs, which the processor does not see as a stream. So
 * the lines that the next line of outputs adds are fetched in order; or, of a single line, the next
 * piece. */
static void choose_prefetch(const trp_dense_run *run, trp_slide *slide)
{
    const trp_window_axis *height = &slide->geometry->axes[TRP_HEIGHT], *width = height + 1;
    const int64_t strides = TRP_MIN(height->stride, 3) * TRP_MIN(width->stride, 3);
    if (run->input_is_cached || slide->depth_taps == 0 || width->step != slide->columns ||
        trp_capped_product(trp_geometry_pixels(slide->geometry) * strides, width->step) <
            TRP_SLIDING_BLOCKS_WORTH_FETCHING * slide->device->block_bytes / 4)
        return;
    const int64_t ahead = height->inputs > 1
                              ? ((slide->height_taps - 1) * height->dilation + 1) * height->step
                              : TRP_SLIDING_PIECE_PIXELS * strides * width->step;
    slide->upcoming = trp_offset_by(slide->input, 4 * ahead);
    slide->upcoming_ratio = strides;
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
        slide.input = trp_offset_by(whole->input, 4 * first_input * width->step);
        slide.outputs = (trp_range){0, trp_cpu_ceil_div(whole->outputs.count - phase, phases)};
        slide.upcoming =
            trp_offset_by(whole->upcoming, 4 * done * whole->columns * whole->upcoming_ratio);
        for (int64_t i = 0; i < slide.outputs.count; i++, done++) {
            target_rows[i] = whole->finish->target_rows[phase + i * phases];
            if (finish.residual)
                residual_rows[i] = whole->finish->residual_rows[phase + i * phases];
        }
        routines->slide(&slide);
    }
}

static void run_pixels(const trp_dense_run *run, trp_range pixels, char *scratch)
{
    const trp_dense_binding *binding = run->binding;
    const trp_output *output = &binding->output;
    const int64_t width = binding->geometry.axes[TRP_WIDTH].outputs;
    const int64_t channels = binding->sliding.columns, end = pixels.first + pixels.count;
    int64_t target_rows[TRP_SLIDING_PIECE_PIXELS], residual_rows[TRP_SLIDING_PIECE_PIXELS];
    trp_finish finish = {.target = (float *)scratch, .target_rows = target_rows};
    if (output->in_registers)
        finish = trp_output_finish(output, run->buffers, target_rows, residual_rows);
    else
        for (int64_t i = 0; i < TRP_SLIDING_PIECE_PIXELS; i++)
            target_rows[i] = i * channels;

    const int64_t pixel_cycles = trp_cpu_ceil_div(channels, run->routines->lanes) *
                                 TRP_MIN(trp_geometry_taps(&binding->geometry), TRP_SUM_TERMS);
    trp_slide slide = {.op = binding->sliding.op,
                       .device = run->kernel->base.device,
                       .geometry = &binding->geometry,
                       .group_channels = (int32_t)binding->packing.channels,
                       .fan_columns =
                           (int32_t)TRP_MIN(binding->packing.columns, run->routines->lanes),
                       .columns = channels,
                       .finish = &finish};
    for (int64_t pixel = pixels.first; pixel < end; pixel += slide.outputs.count) {
        int64_t x = pixel % width,
                count = TRP_MIN(TRP_MIN(width - x, end - pixel), TRP_SLIDING_PIECE_PIXELS);
        if (trp_dense_must_stop(run, count * (pixel_cycles + 8)))
            return;
        slide.outputs = (trp_range){x, count};
        trp_sliding_locate(run, pixel, &slide);
        if (output->in_registers)
            trp_output_find_rows(output, (trp_range){pixel, count}, target_rows, residual_rows);
        choose_prefetch(run, &slide);
        if (slide.group_channels) {
            uint64_t flags = trp_denormals_flush();
            if (suits_phases(&slide))
                slide_in_phases(run->routines, &slide);
            else
                run->routines->slide(&slide);
            if (output->in_registers)
                trp_dense_activate(run, &finish, (trp_range){0, count}, (trp_range){0, channels});
            trp_denormals_restore(flags);
        } else if (binding->sliding.separable_outputs) {
            run->routines->pool_separably(&slide, (float *)(scratch + binding->sliding.line_offset),
                                          binding->sliding.separable_outputs);
        } else {
            run->routines->slide(&slide);
        }
        if (!output->in_registers)
            trp_dense_apply_epilogue(
                run, &(trp_cpu_tile){scratch, channels, pixel, count, 0, channels}, scratch);
    }
}

static void run_task(const trp_dense_run *run, int64_t task, char *scratch)
{
    int64_t each = run->binding->sliding.task_pixels, first = task * each;
    int64_t left = trp_geometry_pixels(&run->binding->geometry) - first;
    run_pixels(run, (trp_range){first, TRP_MIN(left, each)}, scratch);
}

void trp_sliding_plan(const trp_cpu_device *device, trp_dense_binding *binding, trp_window_op op)
{
    const trp_cpu_geometry *geometry = &binding->geometry;
    const int64_t pixels = trp_geometry_pixels(geometry);
    const int64_t piece = TRP_MIN(geometry->axes[TRP_WIDTH].outputs, TRP_SLIDING_PIECE_PIXELS);
    const int64_t columns =
        TRP_MAX(binding->packing.groups * binding->packing.columns, geometry->channels);
    double vectors = (double)trp_cpu_ceil_div(columns, device->isa->routines->lanes);
    int64_t goal = trp_task_goal(
        device, (double)pixels * vectors *
                    (double)(trp_geometry_taps(geometry) * TRP_MAX(binding->packing.channels, 1)));
    binding->sliding =
        (trp_sliding){op, columns, trp_cpu_round_up(trp_cpu_ceil_div(pixels, goal), piece)};
    binding->tasks = trp_cpu_ceil_div(pixels, binding->sliding.task_pixels);
    binding->shares = goal;
    binding->task_bytes = binding->output.in_registers ? 0 : trp_capped_product(piece * 4, columns);
    binding->run_task = run_task;
    binding->run_pixels = run_pixels;
}
