/* Pooling: by vectors for floats and for the largest of bytes, else an element at a time. */
#include "fused/merging.h"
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

/* ---- The division of an average, which is the next launch ---- */

#define MOST_OPERANDS 5 /* The pool's two, and the division's sums, divisors and result. */

typedef struct division {
    const trp_instruction *sums, *divisor, *store;
} division;

/* Whether the area only divides one operand by a constant, or by what is the same in each channel.
 */
static bool match_division(const trp_launch *launch, division *out)
{
    const trp_instruction *code = launch->area.code;
    if (launch->primitive != TRP_PRIM_AREA || launch->area.length != 4 || launch->area.row_rank ||
        code[2].op != TRP_OP_DIV || code[2].dtype != TRP_F32 || code[3].op != TRP_OP_STORE ||
        code[3].args[0] != 2 || launch->operand_count > MOST_OPERANDS - 2 || launch->area.rank < 3)
        return false;
    *out = (division){&code[code[2].args[0]], &code[code[2].args[1]], &code[3]};
    return out->sums->op == TRP_OP_LOAD && out->sums != out->divisor &&
           (out->divisor->op == TRP_OP_CONSTANT ||
            (out->divisor->op == TRP_OP_LOAD &&
             launch->operands[out->divisor->index].strides[1] == 0));
}

/* Planes are pooled where they lie, which leaves no room for an epilogue. */
static bool averages(const trp_launch *pool, const trp_launch *next, division *out)
{
    const trp_operand *x = &pool->operands[0];
    return pool->combine == TRP_OP_ADD && x->dtype == TRP_F32 && x->strides[1] == 1 &&
           match_division(next, out) && trp_launch_feeds(pool, next, out->sums->index);
}

/* The pool as one launch, with an epilogue that stores its f32 results. */
typedef struct whole_launch {
    trp_launch launch;
    trp_operand operands[MOST_OPERANDS];
    trp_instruction code[4];
} whole_launch;

/* `next` is the division, or NULL. Unless the epilogue `divides`, it only stores to that one's
 * result. */
static const trp_launch *with_epilogue(const trp_launch *pool, const trp_launch *next, bool divides,
                                       whole_launch *out)
{
    const trp_operand *y = &pool->operands[1];
    trp_instruction *code = out->code;
    int32_t length = 0, target = 1;
    out->launch = *pool;
    code[length++] = (trp_instruction){TRP_OP_RESULT, TRP_F32};
    division parts;
    if (next && match_division(next, &parts)) {
        for (int i = 0; i < 2 + next->operand_count; i++)
            out->operands[i] = i < 2 ? pool->operands[i] : next->operands[i - 2];
        out->launch.operands = out->operands;
        out->launch.operand_count += next->operand_count;
        target = 2 + parts.store->index;
        if (divides) {
            code[length] = *parts.divisor;
            if (code[length].op == TRP_OP_LOAD)
                code[length].index += 2;
            code[length + 1] = (trp_instruction){TRP_OP_DIV, TRP_F32, {0, length}};
            length += 2;
        }
    } else if (y->dtype != TRP_F32) {
        code[length++] = (trp_instruction){TRP_OP_CAST, y->dtype, {0}};
    }
    code[length] = (trp_instruction){TRP_OP_STORE, y->dtype, {length - 1}, target};
    out->launch.area = (trp_area){code, length + 1, y->rank, 0, y->dims};
    return &out->launch;
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t count, trp_prepared *out, trp_error *error)
{
    division parts;
    const bool merges = count > 1 && averages(launches[0], launches[1], &parts);
    whole_launch whole;
    const trp_launch *launch =
        with_epilogue(launches[0], merges ? launches[1] : NULL, true, &whole);
    if (!has_vectors(launch))
        whole.launch.area.length = 0;
    if (has_byte_vectors(device, launch))
        out->method = "int8";
    const trp_status status = trp_dense_prepare(device, launch, 1, NULL, out, error);
    if (status == TRP_OK && merges) {
        ((trp_dense_kernel *)out->kernel)->averages = true;
        out->launch_count = 2;
        out->unused_operands = 1U << 1 | 1U << (2 + parts.sums->index);
    }
    return status;
}

/* ---- Tasks ---- */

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
        trp_sliding_locate(run, (trp_range){pixel / geometry->axes[TRP_WIDTH].outputs, 1}, &slide);
        slide.lines->input =
            trp_offset_by(slide.lines->input, channel * geometry->channel_step * 4);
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
    const int64_t fitting = TRP_POOLED_LINE_BYTES / 4 / width->step / width->stride;
    plan->separable_outputs = trp_even_part(
        plan->piece_pixels,
        TRP_MAX(fitting, TRP_POOLED_LINE_OVERLAPS * trp_cpu_ceil_div(width->taps, width->stride)));
    plan->line_offset = trp_cpu_round_up(binding->task_bytes, TRP_CACHE_LINE);
    const int64_t pixels = (plan->separable_outputs + TRP_POOL_BLOCK) * width->stride + width->taps;
    binding->task_bytes =
        plan->line_offset + trp_capped_product(4 * pixels, width->step) + 4 * lanes;
}

/* The separable loop divides as it stores, so it needs only the plain output, if that has one. */
static bool takes_division(const trp_launch *const *launches, trp_dense_binding *binding)
{
    whole_launch storing;
    trp_output output;
    trp_match_output(with_epilogue(launches[0], launches[1], false, &storing), 1, &output);
    if (output.in_registers)
        binding->output = output;
    return output.in_registers;
}

static void plan_division(const trp_launch *launch, trp_sliding *plan)
{
    const trp_instruction *divisor = &launch->area.code[1];
    plan->divides = true;
    if (divisor->op == TRP_OP_CONSTANT) {
        plan->divisors = TRP_NO_OPERAND;
        plan->divisor = (float)divisor->real;
    } else {
        const trp_operand *operand = &launch->operands[divisor->index];
        plan->divisors = divisor->index;
        plan->divisor_rows = trp_axes_of(operand, operand->rank, 1);
    }
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    (void)error;
    const trp_dense_kernel *kernel = opaque;
    whole_launch whole;
    const trp_launch *next = kernel->averages ? launches[1] : NULL;
    const trp_launch *launch = with_epilogue(launches[0], next, true, &whole);
    const trp_operand *x = &launch->operands[0], *y = &launch->operands[1];
    trp_dense_binding *binding = memory;
    if (!trp_dense_bind_begin(binding, y->dims, y->rank))
        return TRP_OK;
    trp_match_output(launch, 1, &binding->output);
    binding->geometry = trp_geometry_of(x, &launch->window, y->dims);
    const bool divides =
        next && is_separable(&binding->geometry) && takes_division(launches, binding);
    trp_sliding_plan(kernel->base.device, binding,
                     launch->combine == TRP_OP_MAX ? TRP_WINDOW_MAX : TRP_WINDOW_ADD);
    const int64_t lanes = kernel->base.device->isa->routines->lanes;
    if (!has_vectors(launch) || (!next && suits_planes(launch, &binding->geometry, lanes))) {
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
        if (divides)
            plan_division(launch, &binding->sliding);
    }
    *out_workspace = trp_dense_bind_end(kernel, launch, binding);
    return TRP_OK;
}

const trp_cpu_family trp_pool_family = {supports, prepare, trp_dense_release, bind,
                                        trp_dense_launch};
