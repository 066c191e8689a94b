/* Chooses a conv's method, and describes the direct one as a product. */
#include "gemm/dense.h"
#include "tuning.h"

#include <string.h>

/* Not a layout: the host keeps the count, as it does a packed form, for later variants. */
#define ZERO_COUNT_FORM UINT64_C(0x7a65726f00000000)

static bool supports(const trp_launch *launch)
{
    return launch->primitive == TRP_PRIM_CONV && trp_microkernel_exists(launch);
}

/* The sliding loops need the inputs of one vector of outputs to fit a vector. If they would not,
 * the groups are dealt into equal sets whose outputs do. Returns how many sets that takes. */
static int64_t group_sets(int64_t groups, int64_t channels, int64_t filters, int64_t lanes)
{
    const int64_t groups_met =
        lanes % filters == 0 ? lanes / filters : trp_cpu_ceil_div(lanes - 1, filters) + 1;
    if (groups_met * channels <= lanes)
        return 1;
    int64_t each = lanes / filters;
    while (groups % each != 0)
        each--;
    return groups / each;
}

static trp_conv_method method_in_groups(int64_t groups, int64_t channels, int64_t filters,
                                        int64_t lanes)
{
    if (channels == 0 || filters < channels)
        return TRP_CONV_DIRECT;
    if (filters == channels && lanes % channels == 0)
        return channels == 1 ? TRP_CONV_DEPTHWISE : TRP_CONV_GROUPED;
    return filters < lanes && group_sets(groups, channels, filters, lanes) < groups
               ? TRP_CONV_FANNED
               : TRP_CONV_DIRECT;
}

/* The first conv of most networks: too shallow for tiles, and mostly of planes. */
static bool suits_broadcasts(const trp_window *window, int64_t channels, int64_t filters,
                             int64_t lanes)
{
    const int last = window->rank - 1;
    return window->sizes[last] == 3 && window->strides[last] <= 2 && window->dilations[last] == 1 &&
           window->rank <= 2 && window->sizes[0] <= 3 && channels > 0 &&
           channels <= TRP_BROADCAST_CHANNELS && filters >= TRP_BROADCAST_CHANNELS &&
           filters <= TRP_BROADCAST_VECTORS * lanes;
}

trp_conv_method trp_conv_method_of(const trp_cpu_device *device, const trp_launch *launch)
{
    const trp_operand *w = &launch->operands[1];
    const int64_t groups = launch->window.groups;
    if (trp_accumulator_of(w->dtype) != TRP_F32)
        return TRP_CONV_DIRECT;
    if (groups > 1 || w->dims[0] * w->dims[1] == 1)
        return method_in_groups(groups, w->dims[1], w->dims[0] / groups,
                                device->isa->routines->lanes);
    if (suits_broadcasts(&launch->window, w->dims[1], w->dims[0], device->isa->routines->lanes))
        return TRP_CONV_BROADCAST;
    return trp_winograd_pays(device, &launch->window, w->dims[1], w->dims[0]) ? TRP_CONV_WINOGRAD
                                                                              : TRP_CONV_DIRECT;
}

/* A trp_pack_fn, whose context is the operand. */
static void count_zeros(void *context, const void *elements, void *out)
{
    const trp_operand *w = context;
    const trp_axes filter = trp_axes_of(w, w->rank, 0);
    const int64_t depth = trp_axes_count(&filter), size = trp_cpu_dtype_size(w->dtype);
    const int64_t line = filter.dims[filter.rank - 1], step = filter.strides[filter.rank - 1];
    int64_t most = 0;
    for (int64_t column = 0; column < w->dims[0]; column++) {
        int64_t zeros = 0;
        for (int64_t first = 0; first < depth; first += line) {
            const char *from = trp_offset_by(
                elements, (column * w->strides[0] + trp_axes_offset(&filter, first)) * size);
            for (int64_t i = 0; i < line; i++) {
                uint16_t top, bottom; /* The same, in a 16-bit float. */
                memcpy(&bottom, from + i * step * size, 2);
                memcpy(&top, from + i * step * size + size - 2, 2);
                zeros += (top & 0x7fff) == 0 && (size == 2 || bottom == 0);
            }
        }
        most = zeros < depth ? TRP_MAX(most, zeros) : most;
    }
    *(int64_t *)out = most;
}

/* See trp_packing. Only windows that some form of Winograd's method can take are counted. */
static trp_status find_most_zeros(const trp_cpu_device *device, const trp_launch *launch,
                                  int64_t *out, trp_error *error)
{
    const trp_operand *w = &launch->operands[1];
    const void *count = NULL;
    trp_status status = TRP_OK;
    if ((w->flags & TRP_OPERAND_CONSTANT) && trp_accumulator_of(w->dtype) == TRP_F32 &&
        w->dims[1] > 1 && trp_winograd_line_takes(&launch->window))
        status = device->host->pack(w, ZERO_COUNT_FORM, sizeof *out, count_zeros, (void *)w, &count,
                                    error);
    *out = count ? *(const int64_t *)count : TRP_UNKNOWN;
    return status;
}

static bool is_sparse(const trp_packing *packing)
{
    return packing->most_zeros > packing->taps * packing->channels / TRP_WINOGRAD_MOST_ZEROS_IN;
}

/* Weights that stay in cache gain nothing from being narrow, and would be widened many times. */
static bool is_worth_narrow_weights(const trp_cpu_device *device, const trp_operand *w)
{
    const trp_axes weights = trp_axes_of(w, w->rank, -1);
    return trp_axes_count(&weights) > device->block_bytes / 4;
}

static trp_packing packing_of(const trp_cpu_device *device, const trp_microkernel *microkernel,
                              const trp_launch *launch, trp_conv_method chosen, bool packed,
                              int64_t most_zeros)
{
    const trp_operand *w = &launch->operands[1];
    int64_t groups = launch->window.groups;
    if (chosen == TRP_CONV_FANNED)
        groups = group_sets(groups, w->dims[1], w->dims[0] / groups, microkernel->lanes);
    else if (chosen != TRP_CONV_DIRECT || microkernel->is_depthwise)
        groups = 1;
    trp_packing packing = {.device = device,
                           .microkernel = microkernel,
                           .dtype = w->dtype,
                           .stays_narrow = chosen == TRP_CONV_DIRECT && microkernel->widens &&
                                           w->dtype != trp_accumulator_of(w->dtype) &&
                                           is_worth_narrow_weights(device, w),
                           .groups = groups,
                           .columns = w->dims[0] / groups,
                           .channels = w->dims[1],
                           .taps = 1,
                           .source_rows = trp_axes_of(w, w->rank, 0),
                           .column_stride = w->strides[0],
                           .taps_outermost = chosen == TRP_CONV_DIRECT,
                           .most_zeros = most_zeros};
    for (int axis = 2; axis < w->rank; axis++)
        packing.taps *= w->dims[axis];
    trp_packing_choose_panels(&packing);
    if (chosen != TRP_CONV_DIRECT)
        packing.panel_columns = packing.lanes;
    else if (packed)
        trp_packing_specialise(&packing);
    packing.marks_channels =
        chosen == TRP_CONV_WINOGRAD || (chosen == TRP_CONV_DIRECT && !is_sparse(&packing) &&
                                        trp_winograd_line_suits(&launch->window, &packing));
    return packing;
}

static bool is_too_small_for_tiles(const trp_cpu_device *device, const trp_launch *launch)
{
    const int64_t most = TRP_MAX(trp_microkernel_for(device, launch, true)->pixels_beating_winograd,
                                 TRP_WINOGRAD_TILE_PIXELS);
    const int64_t *dims = launch->area.dims + 2;
    /* On a single line, the direct method drops the taps that meet only padding. */
    if (launch->operands[0].dims[2] == 1 || launch->operands[0].dims[3] == 1)
        return true;
    return dims[0] != TRP_UNKNOWN && dims[1] != TRP_UNKNOWN &&
           trp_capped_product(dims[0], dims[1]) <= most;
}

/* Whether binding will choose Winograd's method along the width. If a size is unknown: whether it
 * will for large inputs. */
static bool expects_line_method(const trp_launch *launch, const trp_packing *packing)
{
    const int64_t large = 256;
    trp_operand x = launch->operands[0];
    int64_t x_dims[TRP_MAX_RANK], y_dims[TRP_MAX_RANK], no_strides[TRP_MAX_RANK] = {0};
    for (int axis = 0; axis < x.rank; axis++) {
        x_dims[axis] = x.dims[axis] == TRP_UNKNOWN ? large : x.dims[axis];
        y_dims[axis] = launch->area.dims[axis] == TRP_UNKNOWN ? large : launch->area.dims[axis];
        if (y_dims[axis] == 0)
            return false;
    }
    x.dims = x_dims;
    x.strides = no_strides;
    trp_dense_binding binding = {.geometry = trp_geometry_of(&x, &launch->window, y_dims),
                                 .packing = *packing,
                                 .output = {.in_registers = true, .residual = TRP_NO_OPERAND}};
    bool is_known = true;
    for (int i = 0; i < launch->operand_count; i++)
        is_known &= trp_operand_is_known(&launch->operands[i], 0);
    if (is_known)
        trp_match_output(launch, 1, &binding.output);
    return trp_winograd_line_pays(&binding);
}

static trp_status prepare_method(const trp_cpu_device *device, const trp_launch *launch,
                                 trp_conv_method chosen, trp_prepared *out, trp_error *error)
{
    static const char *const names[] = {"direct",  "depthwise", "fanned",
                                        "grouped", "broadcast", "winograd"};
    const bool packs = launch->operands[1].flags & TRP_OPERAND_CONSTANT;
    int64_t most_zeros;
    trp_status status = find_most_zeros(device, launch, &most_zeros, error);
    if (status != TRP_OK)
        return status;
    /* Winograd's method along a line saves more than pairing does, but less than rounding. */
    const bool may_scale =
        packs && chosen == TRP_CONV_DIRECT &&
        (launch->precision != TRP_PRECISION_FULL || !trp_winograd_line_takes(&launch->window));
    const trp_microkernel *microkernel = trp_microkernel_for(device, launch, may_scale);
    trp_packing packing = packing_of(device, microkernel, launch, chosen, packs, most_zeros);
    if (chosen == TRP_CONV_WINOGRAD && is_sparse(&packing))
        packing =
            packing_of(device, microkernel, launch, chosen = TRP_CONV_DIRECT, packs, most_zeros);
    const bool is_line = chosen == TRP_CONV_DIRECT && expects_line_method(launch, &packing);
    out->method = is_line ? "winograd-1d" : names[chosen];
    status = trp_dense_prepare(device, launch, 1, packs ? &packing : NULL, out, error);
    if (status != TRP_OK)
        return status;
    trp_dense_kernel *kernel = out->kernel;
    kernel->method = chosen;
    kernel->most_zeros = most_zeros;
    if (packs && (chosen == TRP_CONV_WINOGRAD || microkernel->gathers_windows))
        status = trp_winograd_prepare(launch, &packing, kernel, error);
    if (status != TRP_OK) {
        trp_cpu_free(device, kernel->epilogue);
        trp_cpu_free(device, kernel);
        out->kernel = NULL;
    } else if (kernel->rounded) {
        out->method = chosen == TRP_CONV_WINOGRAD ? "winograd int16" : "winograd int8";
    }
    return status;
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t count, trp_prepared *out, trp_error *error)
{
    (void)count;
    const trp_launch *launch = launches[0];
    if (!trp_operand_is_known(&launch->operands[1], 0))
        return trp_dense_prepare(device, launch, 1, NULL, out, error);
    const trp_conv_method chosen = trp_conv_method_of(device, launch);
    if (chosen == TRP_CONV_WINOGRAD && is_too_small_for_tiles(device, launch)) {
        /* If the sizes were unknown at load, the host may have kept only Winograd's form. */
        trp_status status = prepare_method(device, launch, TRP_CONV_DIRECT, out, error);
        if (status != TRP_ERR_UNSUPPORTED)
            return status;
    }
    return prepare_method(device, launch, chosen, out, error);
}

/* Drops the outer taps that only ever meet padding, and returns the first that is left. On inputs
 * as short as the window, that saves much of the reading of weights. */
static int64_t trim_taps(trp_window_axis *axis)
{
    trp_range at_first = trp_window_axis_taps_inside(axis, 0);
    trp_range at_last = trp_window_axis_taps_inside(axis, axis->outputs - 1);
    if (at_first.count == 0 || at_last.count == 0)
        return 0;
    axis->taps = at_first.first + at_first.count - at_last.first;
    axis->pad -= at_last.first * axis->dilation;
    return at_last.first;
}

static bool reads_padding(const trp_cpu_geometry *geometry)
{
    for (const trp_window_axis *axis = geometry->axes; axis <= &geometry->axes[TRP_WIDTH]; axis++)
        if (axis->pad != 0 || trp_window_axis_span(axis) > axis->inputs)
            return true;
    return false;
}

static void stage_if_needed(trp_dense_binding *binding, trp_dtype dtype, bool padded)
{
    binding->stages = binding->geometry.channel_step != 1 || dtype != trp_accumulator_of(dtype) ||
                      (padded && reads_padding(&binding->geometry));
    if (binding->stages)
        binding->staging = trp_staging_plan(&binding->geometry, dtype, padded);
}

/* Whether an image is one dense line, most of whose blocks of rows meet no padding. */
static bool has_long_lines(const trp_dense_binding *binding, trp_dtype dtype)
{
    const trp_cpu_geometry *geometry = &binding->geometry;
    const trp_window_axis *width = &geometry->axes[TRP_WIDTH];
    for (const trp_window_axis *axis = geometry->axes; axis < width; axis++)
        if (axis->inputs != 1 || axis->outputs != 1 || axis->taps != 1 || axis->pad != 0)
            return false;
    return dtype == TRP_F32 && geometry->channel_step == 1 && width->step == geometry->channels &&
           width->step > 0 && width->outputs >= TRP_BLOCKS_IN_A_LONG_LINE * TRP_MAX_BLOCK_ROWS &&
           trp_window_axis_reach(width, TRP_MAX_BLOCK_ROWS) <=
               binding->packing.device->block_bytes / 4 / width->step;
}

/* Each output pixel is a row of A, and each tap a segment of it, read where it lies. */
static void describe_product(trp_dense_binding *binding, trp_dtype dtype)
{
    trp_gemm *product = &binding->product;
    trp_cpu_geometry *geometry = &binding->geometry;
    const int64_t channels = binding->packing.channels;
    const trp_microkernel *microkernel = binding->packing.microkernel;
    *product = (trp_gemm){.batches = 1,
                          .rows = trp_geometry_pixels(geometry),
                          .a_group_stride = channels,
                          .a_dtype = dtype};
    if (microkernel->gathers_windows &&
        (binding->packing.taps > 1 || reads_padding(geometry) || microkernel->is_depthwise)) {
        stage_if_needed(binding, dtype, false);
        product->gathers_windows = true;
        product->segment_length = binding->packing.taps * channels;
        return;
    }
    int64_t b_steps[TRP_MAX_WINDOW_RANK], b_step = channels;
    for (int i = TRP_MAX_WINDOW_RANK - 1; i >= 0; i--) {
        b_steps[i] = b_step;
        b_step *= geometry->axes[i].taps;
        if (!microkernel->pack_rows)
            product->first_b_row += trim_taps(&geometry->axes[i]) * b_steps[i];
    }
    product->pads_blocks = has_long_lines(binding, dtype) && reads_padding(geometry);
    if (product->pads_blocks) {
        product->batches = trp_axes_count(&geometry->images);
        product->rows = geometry->axes[TRP_WIDTH].outputs;
    } else {
        stage_if_needed(binding, dtype, true);
    }

    product->a_rows = geometry->images;
    product->segment_length = channels;
    for (int i = 0; i < TRP_MAX_WINDOW_RANK; i++) {
        const trp_window_axis *axis = &geometry->axes[i];
        int64_t tap_step = axis->step * axis->dilation;
        trp_axes_append(&product->a_rows, axis->outputs, axis->step * axis->stride);
        if (i == TRP_WIDTH && tap_step == channels) {
            product->segment_length *= axis->taps;
        } else {
            trp_axes_append(&product->a_segments, axis->taps, tap_step);
            trp_axes_append(&product->b_segments, axis->taps, b_steps[i]);
        }
    }
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    (void)error;
    const trp_dense_kernel *kernel = opaque;
    const trp_cpu_device *device = kernel->base.device;
    const trp_launch *launch = launches[0];
    const trp_operand *x = &launch->operands[0];
    trp_dense_binding *binding = memory;
    if (!trp_dense_bind_begin(binding, launch->area.dims, launch->area.rank))
        return TRP_OK;
    trp_match_output(launch, 1, &binding->output);
    binding->geometry = trp_geometry_of(x, &launch->window, launch->area.dims);
    trp_conv_method chosen = kernel->packed ? kernel->method : trp_conv_method_of(device, launch);
    if (!kernel->packed && chosen == TRP_CONV_WINOGRAD && is_too_small_for_tiles(device, launch))
        chosen = TRP_CONV_DIRECT;
    binding->packing =
        packing_of(device, trp_dense_microkernel(kernel, launch), launch, chosen, kernel->packed,
                   kernel->packed ? kernel->most_zeros : TRP_UNKNOWN);
    binding->packs = !kernel->packed;
    if (trp_conv_slides(chosen)) {
        static const trp_window_op ops[] = {[TRP_CONV_DEPTHWISE] = TRP_WINDOW_WEIGH,
                                            [TRP_CONV_FANNED] = TRP_WINDOW_WEIGH_FANNED,
                                            [TRP_CONV_GROUPED] = TRP_WINDOW_WEIGH_GROUPS,
                                            [TRP_CONV_BROADCAST] = TRP_WINDOW_WEIGH_ALL};
        if (chosen != TRP_CONV_BROADCAST || x->dtype != TRP_F32)
            stage_if_needed(binding, x->dtype, false);
        trp_sliding_plan(device, binding, ops[chosen]);
    } else if (chosen == TRP_CONV_WINOGRAD || kernel->rounded) {
        stage_if_needed(binding, x->dtype, false);
        trp_winograd_plan(kernel, trp_accumulator_of(x->dtype), binding);
    } else if (trp_winograd_line_pays(binding)) {
        stage_if_needed(binding, x->dtype, false);
        trp_winograd_line_plan(device, binding);
    } else {
        describe_product(binding, x->dtype);
        trp_gemm_plan(kernel, binding);
    }
    *out_workspace = trp_dense_bind_end(kernel, launch, binding);
    return TRP_OK;
}

const trp_cpu_family trp_conv_family = {supports, prepare, trp_dense_release, bind,
                                        trp_dense_launch};
