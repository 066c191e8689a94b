/* Pooling: by vectors for floats and for the largest of bytes, else an element at a time. */
#include "gemm/dense.h"
#include "tuning.h"

#include <math.h>

static bool supports(const trp_launch *launch)
{
    if (launch->primitive != TRP_PRIM_POOL)
        return false;
    return launch->operands[0].dtype == launch->operands[1].dtype &&
           (launch->combine == TRP_OP_MAX || launch->combine == TRP_OP_ADD);
}

static bool has_vectors(const trp_launch *launch)
{
    return trp_accumulator_of(launch->operands[0].dtype) == TRP_F32;
}

static bool has_byte_vectors(const trp_cpu_device *device, const trp_launch *launch)
{
    const trp_operand *x = &launch->operands[0], *y = &launch->operands[1];
    return launch->combine == TRP_OP_MAX && (x->dtype == TRP_U8 || x->dtype == TRP_I8) &&
           x->dims[1] / 4 >= device->isa->routines->lanes && x->strides[1] == 1 &&
           y->strides[1] == 1;
}

/* The launch, with an epilogue that stores f32 results to y. */
static trp_launch with_epilogue(const trp_launch *launch, trp_instruction code[3])
{
    const trp_operand *y = &launch->operands[1];
    int32_t length = 0;
    code[length++] = (trp_instruction){TRP_OP_RESULT, TRP_F32};
    if (y->dtype != TRP_F32)
        code[length++] = (trp_instruction){TRP_OP_CAST, y->dtype, {0}};
    code[length] = (trp_instruction){TRP_OP_STORE, y->dtype, {length - 1}, 1};
    trp_launch storing = *launch;
    storing.area = (trp_area){code, length + 1, y->rank, 0, y->dims};
    return storing;
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t count, trp_prepared *out, trp_error *error)
{
    (void)count;
    trp_instruction code[3];
    trp_launch launch = with_epilogue(launches[0], code);
    if (!has_vectors(&launch))
        launch.area.length = 0;
    if (has_byte_vectors(device, &launch))
        out->method = "int8";
    return trp_dense_prepare(device, &launch, 1, NULL, out, error);
}

/* The part of one output's window that is inside the input. Strides are in elements. */
typedef struct patch {
    int64_t counts[TRP_MAX_WINDOW_RANK], strides[TRP_MAX_WINDOW_RANK];
    bool adds;
} patch;

typedef void reduce_fn(const patch *window, const void *first, void *result);

/* X(dtype, stored type, type of the running value, its lowest) */
#define EACH_TYPE(X)                    \
    X(F64, double, double, -INFINITY)   \
    X(BOOL, bool, uint64_t, 0)          \
    X(U8, uint8_t, uint64_t, 0)         \
    X(U16, uint16_t, uint64_t, 0)       \
    X(U32, uint32_t, uint64_t, 0)       \
    X(U64, uint64_t, uint64_t, 0)       \
    X(I8, int8_t, int64_t, INT8_MIN)    \
    X(I16, int16_t, int64_t, INT16_MIN) \
    X(I32, int32_t, int64_t, INT32_MIN) \
    X(I64, int64_t, int64_t, INT64_MIN)

/* Integers add as unsigned ones, so that they wrap. */
#define WRAPPING(value) _Generic(value, int64_t : (uint64_t)(value), default : (value))

#define DEFINE_REDUCE(dtype, stored, wide, lowest)                                     \
    static void reduce_##dtype(const patch *window, const void *first, void *result)   \
    {                                                                                  \
        const int64_t *counts = window->counts, *strides = window->strides;            \
        wide total = window->adds ? 0 : (lowest);                                      \
        for (int64_t z = 0; z < counts[0]; z++) {                                      \
            for (int64_t y = 0; y < counts[1]; y++) {                                  \
                for (int64_t x = 0; x < counts[2]; x++) {                              \
                    int64_t offset = z * strides[0] + y * strides[1] + x * strides[2]; \
                    wide value = (wide)((const stored *)first)[offset];                \
                    if (window->adds)                                                  \
                        total = (wide)(WRAPPING(total) + WRAPPING(value));             \
                    else                                                               \
                        total = value > total || isnan((double)value) ? value : total; \
                }                                                                      \
            }                                                                          \
        }                                                                              \
        *(stored *)result = (stored)total;                                             \
    }
EACH_TYPE(DEFINE_REDUCE)

#define LIST_REDUCE(dtype, ...) [TRP_##dtype] = reduce_##dtype,
static reduce_fn *const reducers[] = {EACH_TYPE(LIST_REDUCE)};

static void pool_pixel(const trp_dense_run *run, int64_t pixel)
{
    const trp_dense_binding *binding = run->binding;
    const trp_cpu_geometry *geometry = &binding->geometry;
    const trp_sliding *plan = &binding->sliding;
    patch window = {.adds = plan->op == TRP_WINDOW_ADD};
    int64_t source = 0, target = trp_axes_offset(&binding->output.target_rows, pixel);
    for (int i = TRP_MAX_WINDOW_RANK - 1; i >= 0; i--) {
        const trp_window_axis *axis = &geometry->axes[i];
        int64_t position = pixel % axis->outputs;
        trp_range taps = trp_window_axis_taps_inside(axis, position);
        window.counts[i] = taps.count;
        window.strides[i] = taps.count > 1 ? axis->dilation * axis->step : 0;
        if (taps.count)
            source +=
                (position * axis->stride - axis->pad + taps.first * axis->dilation) * axis->step;
        pixel /= axis->outputs;
    }
    source += trp_axes_offset(&geometry->images, pixel);
    const int64_t size = trp_cpu_dtype_size(plan->dtype);
    void *results = trp_cpu_address(run->buffers[1]);
    const int64_t cycles = window.counts[0] * window.counts[1] * window.counts[2] + 8;
    for (int64_t c = 0; c < geometry->channels && !trp_dense_must_stop(run, cycles); c++)
        reducers[plan->dtype](
            &window, trp_offset_by(run->input, (source + c * geometry->channel_step) * size),
            trp_offset_by(results, (target + c * plan->target_channel_step) * size));
}

static void pool_scalar(const trp_dense_run *run, int64_t task, char *scratch)
{
    (void)scratch;
    int64_t each = run->binding->sliding.task_pixels;
    int64_t end = TRP_MIN((task + 1) * each, trp_geometry_pixels(&run->binding->geometry));
    for (int64_t pixel = task * each; pixel < end && !trp_dense_must_stop(run, 0); pixel++)
        pool_pixel(run, pixel);
}

static void pool_int8(const trp_dense_run *run, int64_t task, char *scratch)
{
    (void)scratch;
    run->routines->pool_int8_line(run, task);
}

/* A task is a few channels of one image. */
static void pool_planes(const trp_dense_run *run, int64_t task, char *scratch)
{
    const trp_dense_binding *binding = run->binding;
    const trp_cpu_geometry *geometry = &binding->geometry;
    const trp_sliding *plan = &binding->sliding;
    const int64_t blocks = trp_cpu_ceil_div(geometry->channels, TRP_PLANES_AT_ONCE);
    const int64_t channel = task % blocks * TRP_PLANES_AT_ONCE;
    trp_planar planar = {TRP_MIN(geometry->channels - channel, TRP_PLANES_AT_ONCE),
                         (float *)scratch, NULL, plan->line_step, plan->target_channel_step};
    for (int64_t i = 0; i < TRP_PLANES_AT_ONCE * plan->line_step; i++)
        planar.lines[i] = plan->op == TRP_WINDOW_ADD ? 0 : -INFINITY;
    float *results = (float *)trp_cpu_address(run->buffers[1]) + channel * planar.target_step;
    const int64_t first = task / blocks * plan->task_pixels;
    const int64_t line_cycles = plan->line_step * trp_geometry_taps(geometry) / 4;
    for (int64_t pixel = first;
         pixel < first + plan->task_pixels && !trp_dense_must_stop(run, line_cycles);
         pixel += geometry->axes[TRP_WIDTH].outputs) {
        trp_slide slide = {plan->op, geometry};
        trp_sliding_locate(run, pixel, &slide);
        slide.input = trp_offset_by(slide.input, channel * geometry->channel_step * 4);
        planar.target = results + trp_axes_offset(&binding->output.target_rows, pixel);
        run->routines->pool_planar(&slide, &planar);
    }
}

/* Whether the planes are better pooled as they lie than copied to channels last and back. */
static bool suits_planes(const trp_launch *launch, const trp_cpu_geometry *geometry, int64_t lanes)
{
    const trp_window_axis *width = &geometry->axes[TRP_WIDTH];
    const trp_operand *y = &launch->operands[1];
    const trp_axes pixels = trp_axes_of(y, y->rank, 1);
    return y->dtype == TRP_F32 && pixels.rank > 0 && pixels.strides[pixels.rank - 1] == 1 &&
           width->step == 1 && width->stride <= 2 && width->pad >= 0 &&
           width->outputs >= lanes / 2 && trp_window_axis_span(width) <= 2 * width->inputs &&
           trp_geometry_taps(geometry) <= TRP_SUM_TERMS && width->inputs <= TRP_LONGEST_PLANAR_LINE;
}

static void plan_planes(trp_dense_binding *binding, int64_t lanes)
{
    const trp_cpu_geometry *geometry = &binding->geometry;
    const int64_t images = trp_axes_count(&geometry->images);
    binding->sliding.task_pixels = trp_geometry_pixels(geometry) / images;
    /* The last outputs' vectors are read whole. */
    binding->sliding.line_step =
        trp_cpu_round_up(trp_window_axis_span(&geometry->axes[TRP_WIDTH]), lanes) + 2 * lanes;
    binding->task_bytes = TRP_PLANES_AT_ONCE * binding->sliding.line_step * 4;
    binding->tasks = images * trp_cpu_ceil_div(geometry->channels, TRP_PLANES_AT_ONCE);
    binding->run_task = pool_planes;
}

/* Each of its two sums may have half of the terms that one block does. */
static bool is_separable(const trp_cpu_geometry *geometry)
{
    const trp_window_axis *width = &geometry->axes[TRP_WIDTH];
    return width->step == geometry->channels && width->dilation == 1 &&
           width->stride <= width->taps && width->taps <= TRP_SUM_TERMS / 2 &&
           trp_geometry_taps(geometry) / width->taps <= TRP_SUM_TERMS / 2;
}

/* The combined line stays in the nearest cache, unless the overlap of its parts would cost more. */
static void plan_separable(trp_dense_binding *binding, int64_t lanes)
{
    const trp_window_axis *width = &binding->geometry.axes[TRP_WIDTH];
    trp_sliding *plan = &binding->sliding;
    const int64_t fitting = TRP_NEAR_BYTES / 4 / width->step / width->stride;
    plan->separable_outputs = trp_even_part(
        TRP_MIN(width->outputs, TRP_SLIDING_PIECE_PIXELS),
        TRP_MAX(fitting, TRP_SEPARABLE_OVERLAPS * trp_cpu_ceil_div(width->taps, width->stride)));
    plan->line_offset = trp_cpu_round_up(binding->task_bytes, TRP_CACHE_LINE);
    const int64_t pixels = plan->separable_outputs * width->stride + width->taps;
    binding->task_bytes =
        plan->line_offset + trp_capped_product(4 * pixels, width->step) + 4 * lanes;
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    (void)error;
    const trp_dense_kernel *kernel = opaque;
    trp_instruction code[3];
    const trp_launch storing = with_epilogue(launches[0], code), *launch = &storing;
    const trp_operand *x = &launch->operands[0], *y = &launch->operands[1];
    trp_dense_binding *binding = memory;
    if (!trp_dense_bind_begin(binding, y->dims, y->rank))
        return TRP_OK;
    trp_match_output(launch, 1, &binding->output);
    binding->geometry = trp_geometry_of(x, &launch->window, y->dims);
    trp_sliding_plan(kernel->base.device, binding,
                     launch->combine == TRP_OP_MAX ? TRP_WINDOW_MAX : TRP_WINDOW_ADD);
    const int64_t lanes = kernel->base.device->isa->routines->lanes;
    if (!has_vectors(launch) || suits_planes(launch, &binding->geometry, lanes)) {
        binding->output.target_rows = trp_axes_of(y, y->rank, 1);
        binding->sliding.dtype = x->dtype;
        binding->sliding.target_channel_step = y->strides[1];
        binding->task_bytes = 0;
        binding->run_task = pool_scalar;
        binding->run_pixels = NULL;
        if (has_vectors(launch))
            plan_planes(binding, lanes);
        if (has_byte_vectors(kernel->base.device, launch)) {
            binding->tasks =
                trp_geometry_pixels(&binding->geometry) / binding->geometry.axes[TRP_WIDTH].outputs;
            binding->run_task = pool_int8;
        }
    } else {
        binding->stages = binding->geometry.channel_step != 1 || x->dtype != TRP_F32;
        if (binding->stages)
            binding->staging = trp_staging_plan(&binding->geometry, x->dtype, false);
        if (is_separable(&binding->geometry))
            plan_separable(binding, lanes);
    }
    *out_workspace = trp_dense_bind_end(kernel, launch, binding);
    return TRP_OK;
}

const trp_cpu_family trp_pool_family = {supports, prepare, trp_dense_release, bind,
                                        trp_dense_launch};
