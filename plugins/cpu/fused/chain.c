/* Merges a conv in narrow groups, or a pool, with the convs on either side of it. They run
 * together, a band of lines at a time, so the large tensors between them only ever exist in part,
 * and in cache. If those turn out small, the stages take turns instead, and pass them on in the
 * workspace. */
#include "fused/merging.h"
#include "tuning.h"

#include <string.h>

#define MAX_STAGES TRP_MAX_MEMBERS

/* The stages' own bindings follow. */
typedef struct chain_binding {
    bool is_sequential;
    int64_t image_bands, tasks, shares; /* A task is a band of the last stage's output. */
    /* In a worker's scratch; or, when taking turns, of the whole tensors in the workspace. */
    int64_t band_offsets[MAX_STAGES - 1];
    int64_t element_bytes[MAX_STAGES]; /* Of each stage's input. */
    int64_t stage_offset, worker_bytes;
} chain_binding;

/* At the start of a worker's scratch: the lines that its bands hold, counted over all images. A
 * worker mostly takes neighbouring tasks, so it computes the lines that they share once. */
typedef trp_range held_lines[MAX_STAGES - 1];

static const trp_cpu_family *family_of(const trp_launch *launch)
{
    return launch->primitive == TRP_PRIM_POOL ? &trp_pool_family : &trp_conv_family;
}

static bool supports(const trp_launch *launch)
{
    if (!family_of(launch)->supports(launch) || launch->window.rank != 2)
        return false;
    const trp_operand *second = &launch->operands[1];
    if (launch->primitive == TRP_PRIM_POOL)
        return second->dtype == TRP_F32;
    return second->dtype != TRP_F64 && (second->flags & TRP_OPERAND_CONSTANT) &&
           trp_operand_is_known(second, 0);
}

static bool slides(const trp_cpu_device *device, const trp_launch *launch)
{
    return launch->primitive == TRP_PRIM_POOL ||
           trp_conv_slides(trp_conv_method_of(device, launch)) ||
           trp_microkernel_for(device, launch, false)->is_depthwise;
}

static bool has_one_tap(const trp_launch *launch)
{
    return launch->window.sizes[0] == 1 && launch->window.sizes[1] == 1;
}

/* Whether the tensor between two stages is large enough for bands to pay, and has lines enough. */
static bool is_worth_bands(const trp_cpu_device *device, const trp_operand *between)
{
    const int64_t workers = (int64_t)device->pool.workers, *dims = between->dims;
    return dims[1] * dims[2] * dims[3] >=
               workers * device->block_bytes / 2 / trp_cpu_dtype_size(between->dtype) &&
           (dims[0] == TRP_UNKNOWN || dims[0] * dims[2] >= 4 * workers);
}

static bool can_link(const trp_cpu_device *device, const trp_launch *producer,
                     const trp_launch *consumer)
{
    const trp_operand *between = &consumer->operands[0];
    if (!supports(consumer) || !trp_launch_feeds(producer, consumer, 0) ||
        between->dtype != trp_accumulator_of(between->dtype) || between->strides[1] != 1 ||
        (trp_operand_is_known(between, 1) && !is_worth_bands(device, between)))
        return false;
    if (slides(device, consumer))
        return slides(device, producer) ||
               trp_conv_method_of(device, producer) != TRP_CONV_WINOGRAD;
    return slides(device, producer) && has_one_tap(consumer);
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t offered, trp_prepared *out, trp_error *error)
{
    size_t count = 1;
    for (int operands = launches[0]->operand_count; count < TRP_MIN(offered, MAX_STAGES); count++) {
        operands += launches[count]->operand_count;
        if (operands > TRP_MAX_MERGED_OPERANDS ||
            !can_link(device, launches[count - 1], launches[count]))
            break;
    }
    if (count == 1)
        return TRP_OK;
    trp_merged *kernel = trp_cpu_alloc(device, sizeof *kernel);
    if (!kernel)
        return trp_cpu_fail_nomem(error);
    kernel->base.device = device;
    out->binding_size = sizeof(chain_binding);
    for (int i = 0, operand = 0; i < (int)count; operand += launches[i++]->operand_count) {
        trp_status status =
            trp_merged_add(kernel, family_of(launches[i]), launches[i], operand, out, error);
        if (status != TRP_OK)
            return status;
        if (i > 0)
            out->unused_operands |= UINT64_C(1) << operand;
        if (i < (int)count - 1)
            out->unused_operands |= UINT64_C(1) << (operand + kernel->members[i].stored_operand);
    }
    out->kernel = kernel;
    out->launch_count = kernel->count;
    out->method = "chain";
    return TRP_OK;
}

static trp_dense_binding *binding_of(const trp_merged *kernel, const void *binding, int index)
{
    return trp_member_binding(&kernel->members[index], binding);
}

/* The input lines that some output lines read, padding included. */
static trp_range lines_read(const trp_window_axis *height, trp_range lines)
{
    return (trp_range){lines.first * height->stride - height->pad,
                       (lines.count - 1) * height->stride + (height->taps - 1) * height->dilation +
                           1};
}

/* Places the bands in a worker's scratch, for tasks of `lines` lines. Returns where they end. */
static int64_t place_bands(const trp_merged *kernel, chain_binding *binding, int64_t lines)
{
    int64_t offset = TRP_CACHE_LINE;
    for (int i = kernel->count - 1; i > 0; i--) {
        const trp_window_axis *height = &binding_of(kernel, binding, i)->geometry.axes[TRP_HEIGHT];
        lines = TRP_MIN(lines_read(height, (trp_range){0, lines}).count, height->inputs);
        binding->band_offsets[i - 1] = offset;
        offset +=
            trp_cpu_round_up(lines * height->step * binding->element_bytes[i], TRP_CACHE_LINE);
    }
    return offset;
}

/* Where two shares meet within an image, both compute the lines that their windows have in common.
 * Returns whether that costs less than the chain saves. */
static bool repays_overlaps(const trp_merged *kernel, const chain_binding *binding, int64_t shares)
{
    double wasted = 0, saved = 0;
    int64_t overlap = 0;
    for (int i = kernel->count - 1; i > 0; i--) {
        const trp_cpu_geometry *geometry = &binding_of(kernel, binding, i)->geometry;
        const trp_packing *producer = &binding_of(kernel, binding, i - 1)->packing;
        const trp_window_axis *height = &geometry->axes[TRP_HEIGHT];
        const int64_t images = trp_axes_count(&geometry->images);
        const int64_t read = lines_read(height, (trp_range){0, overlap}).count;
        overlap = TRP_MIN(TRP_MAX(read, 0), height->inputs);
        const double cycles =
            producer->microkernel ? TRP_FMA_CYCLES * (double)trp_packing_units(producer) : 0;
        if (images % shares != 0)
            wasted += (double)((shares - 1) * overlap) * (double)height->step * cycles;
        saved += (double)(images * height->inputs * height->step) * TRP_CHAIN_SAVED_CYCLES;
    }
    return wasted <= saved;
}

/* Returns the size of the workspace. */
static int64_t plan_bands(const trp_merged *kernel, chain_binding *binding)
{
    int64_t stage_bytes = 0;
    for (int i = 0; i < kernel->count; i++) {
        binding->shares = TRP_MAX(binding->shares, binding_of(kernel, binding, i)->shares);
        stage_bytes = TRP_MAX(stage_bytes, binding_of(kernel, binding, i)->worker_bytes);
    }
    const trp_cpu_geometry *last = &binding_of(kernel, binding, kernel->count - 1)->geometry;
    const int64_t height = last->axes[TRP_HEIGHT].outputs;
    const int64_t workers = (int64_t)kernel->base.device->pool.workers;
    int64_t lines = trp_cpu_ceil_div(height, workers);
    while (lines > TRP_CHAIN_LEAST_LINES &&
           place_bands(kernel, binding, lines) > 2 * kernel->base.device->block_bytes)
        lines -= trp_cpu_ceil_div(lines, 8);
    binding->image_bands = trp_cpu_round_up(trp_cpu_ceil_div(height, lines), workers);
    binding->tasks = trp_axes_count(&last->images) * binding->image_bands;
    binding->shares = TRP_MIN(trp_cpu_round_up(binding->shares, workers), binding->tasks);
    /* Finer shares only even out the workers, so they must waste much less. */
    if (!repays_overlaps(kernel, binding, TRP_TASKS_PER_WORKER * binding->shares))
        binding->shares = TRP_MIN(binding->shares, workers);
    binding->stage_offset = place_bands(kernel, binding, lines);
    binding->worker_bytes = binding->stage_offset + stage_bytes;
    trp_cpu_declare_scratch(kernel->base.device, binding->worker_bytes, binding->shares);
    /* Only the first stage may copy its input. */
    return binding_of(kernel, binding, 0)->staging.bytes;
}

/* The tensors go after the stages' own workspace, which ends at `offset`. Returns where they end.
 */
static int64_t plan_sequence(const trp_merged *kernel, const trp_launch *const *launches,
                             chain_binding *binding, int64_t offset)
{
    for (int i = 1; i < kernel->count; i++) {
        const trp_operand *between = &launches[i]->operands[0];
        int64_t before = 0, after = 1;
        for (int axis = 0; axis < between->rank; axis++) {
            const int64_t reach = TRP_MAX(between->dims[axis] - 1, 0) * between->strides[axis];
            *(reach < 0 ? &before : &after) += reach < 0 ? -reach : reach;
        }
        binding->band_offsets[i - 1] =
            trp_cpu_round_up(offset + binding->element_bytes[i] * before, TRP_CACHE_LINE);
        offset = binding->band_offsets[i - 1] + binding->element_bytes[i] * after;
    }
    return offset;
}

static bool has_dense_lines(const trp_operand *operand)
{
    return operand->dims[3] > 1 && operand->strides[3] == operand->dims[1] &&
           operand->strides[2] == operand->dims[3] * operand->dims[1];
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    const trp_merged *kernel = opaque;
    chain_binding *binding = memory;
    *binding = (chain_binding){0};
    size_t most_workspace = 0;
    bool pays = false;
    for (int i = 0; i < kernel->count; i++) {
        trp_dense_binding *own = binding_of(kernel, binding, i);
        size_t workspace = 0;
        trp_status status =
            family_of(launches[i])
                ->bind(kernel->members[i].kernel, launches + i, own, &workspace, error);
        if (status != TRP_OK)
            return status;
        most_workspace = TRP_MAX(most_workspace, workspace);
        const trp_operand *input = &launches[i]->operands[0];
        binding->element_bytes[i] = trp_cpu_dtype_size(input->dtype);
        binding->is_sequential |=
            !own->run_pixels || (i > 0 && (own->stages || !has_dense_lines(input)));
        pays |= i > 0 && is_worth_bands(kernel->base.device, input);
    }
    binding->is_sequential =
        binding->is_sequential || !pays ||
        !repays_overlaps(kernel, binding, (int64_t)kernel->base.device->pool.workers);
    *out_workspace = (size_t)(binding->is_sequential ? plan_sequence(kernel, launches, binding,
                                                                     (int64_t)most_workspace)
                                                     : plan_bands(kernel, binding));
    return TRP_OK;
}

typedef struct chain_run {
    const trp_merged *kernel;
    const chain_binding *binding;
    trp_dense_run stages[MAX_STAGES];
} chain_run;

/* Keeps the lines of a band that are still wanted, moved to its start. Returns the rest. */
static trp_range advance_band(char *band, int64_t line_bytes, trp_range *held, trp_range wanted)
{
    int64_t dropped = wanted.first - held->first;
    int64_t kept = dropped < 0 ? 0 : TRP_MIN(TRP_MAX(held->count - dropped, 0), wanted.count);
    if (kept > 0)
        memmove(band, band + dropped * line_bytes, (size_t)(kept * line_bytes));
    *held = wanted;
    return (trp_range){wanted.first + kept, wanted.count - kept};
}

/* Computes some lines of a stage's output. A stage is given the addresses that its whole tensors
 * would have if the bands were part of them. `target` is NULL for the last. */
static void produce(const chain_run *whole, int index, int64_t image, trp_range lines, void *target,
                    char *scratch)
{
    if (lines.count <= 0)
        return;
    trp_dense_run run = whole->stages[index];
    const trp_cpu_geometry *geometry = &run.binding->geometry;
    const trp_window_axis *height = &geometry->axes[TRP_HEIGHT];
    if (index > 0) {
        trp_range read = lines_read(height, lines);
        int64_t first = TRP_MAX(read.first, 0), image_start = image * height->inputs;
        int64_t count = TRP_MAX(TRP_MIN(read.first + read.count, height->inputs) - first, 0);
        const int64_t size = whole->binding->element_bytes[index];
        char *band = scratch + whole->binding->band_offsets[index - 1];
        trp_range missing =
            advance_band(band, height->step * size, (trp_range *)scratch + index - 1,
                         (trp_range){image_start + first, count});
        missing.first -= image_start;
        void *tensor = trp_offset_by(
            band, -size * (trp_axes_offset(&geometry->images, image) + first * height->step));
        produce(whole, index - 1, image, missing, tensor, scratch);
        run.input = tensor;
        run.input_is_cached = true;
    }
    trp_buffer buffers[TRP_MAX_OPERANDS];
    if (target)
        run.buffers =
            trp_member_redirect(&whole->kernel->members[index], run.buffers, target, buffers);
    const int64_t width = geometry->axes[TRP_WIDTH].outputs;
    run.binding->run_pixels(
        &run, (trp_range){(image * height->outputs + lines.first) * width, lines.count * width},
        scratch + whole->binding->stage_offset);
}

static void run_share(void *context, size_t share, size_t worker)
{
    (void)worker;
    const chain_run *run = context;
    const chain_binding *binding = run->binding;
    const int last = run->kernel->count - 1;
    const int64_t height = run->stages[last].binding->geometry.axes[TRP_HEIGHT].outputs;
    const trp_range tasks = trp_share_of(binding->tasks, binding->shares, (int64_t)share);
    const trp_cpu_device *device = run->kernel->base.device;
    bool is_kept;
    char *scratch = trp_cpu_scratch(device, share, binding->worker_bytes, &is_kept);
    if (!scratch)
        return;
    if (!is_kept)
        memset(scratch, 0, sizeof(held_lines));
    for (int64_t task = tasks.first;
         task < tasks.first + tasks.count && !trp_cpu_must_stop(device, 0); task++) {
        int64_t band = task % binding->image_bands, first = band * height / binding->image_bands;
        produce(run, last, task / binding->image_bands,
                (trp_range){first, (band + 1) * height / binding->image_bands - first}, NULL,
                scratch);
    }
}

static void launch_in_sequence(const trp_call *call)
{
    const trp_merged *kernel = call->kernel;
    const chain_binding *binding = call->binding;
    void *input = NULL;
    for (int i = 0; i < kernel->count; i++) {
        void *target = i < kernel->count - 1 ? trp_offset_by(trp_cpu_address(call->workspace),
                                                             binding->band_offsets[i])
                                             : NULL;
        trp_member_launch(&kernel->members[i], call, input, target);
        input = target;
    }
}

static trp_status launch(const trp_call *call)
{
    const trp_merged *kernel = call->kernel;
    const chain_binding *binding = call->binding;
    if (binding->is_sequential) {
        launch_in_sequence(call);
        return TRP_OK;
    }
    chain_run run = {kernel, binding};
    for (int i = 0; i < kernel->count; i++) {
        const trp_call part = trp_member_call(&kernel->members[i], call, 0);
        run.stages[i] = trp_dense_start(&part);
    }
    trp_cpu_parallel_for(kernel->base.device, (size_t)binding->shares, run_share, &run);
    return TRP_OK;
}

const trp_cpu_family trp_chain_family = {supports, prepare, trp_merged_release, bind, launch};
