/* The largest bytes in each window, for channels that are adjacent and fill a vector. */
#include "conv/geometry.h"
#include "families.h"
#include "tuning.h"
#include "vector.h"

typedef uint8_t bytes __attribute__((vector_size(TRP_VECTOR_BYTES)));

typedef struct pooling {
    trp_cpu_geometry geometry;
    trp_axes line_offsets; /* In the result. */
    int64_t result_step, tasks;
    uint8_t flip; /* Makes signed bytes unsigned, in the same order. */
} pooling;

TRP_INLINE bytes larger(bytes a, bytes b)
{
#ifdef TRP_X86
    typedef __typeof__(TRP_X86(set1_epi8)(0)) native;
    return (bytes)TRP_X86(max_epu8)((native)a, (native)b);
#else
    return (a & (bytes)(a > b)) | (b & (bytes)(a <= b));
#endif
}

/* `first` is the window's first tap inside the input. */
TRP_INLINE bytes largest(const uint8_t *first, const trp_range taps[3], const int64_t steps[3],
                         uint8_t flip)
{
    bytes best = {0};
    for (int64_t d = 0; d < taps[TRP_DEPTH].count; d++)
        for (int64_t h = 0; h < taps[TRP_HEIGHT].count; h++)
            for (int64_t w = 0; w < taps[TRP_WIDTH].count; w++)
                best = larger(best,
                              (bytes)vf_load(first + d * steps[0] + h * steps[1] + w * steps[2]) ^
                                  flip);
    return best ^ flip;
}

static int64_t first_tap_offset(const trp_window_axis *axis, int64_t output, trp_range taps)
{
    return taps.count
               ? (output * axis->stride + taps.first * axis->dilation - axis->pad) * axis->step
               : 0;
}

static void pool_line(const trp_call *call, int64_t line)
{
    const pooling *plan = call->binding;
    const trp_window_axis *axes = plan->geometry.axes, width = axes[TRP_WIDTH];
    const int64_t channels = plan->geometry.channels, result_step = plan->result_step;
    const uint8_t flip = plan->flip;
    const trp_cpu_device *device = ((const trp_cpu_kernel *)call->kernel)->device;
    const int64_t cycles = trp_geometry_taps(&plan->geometry) * channels / TRP_VECTOR_BYTES;
    uint8_t *to = trp_offset_by(trp_cpu_address(call->buffers[1]),
                                trp_axes_offset(&plan->line_offsets, line));
    trp_range taps[TRP_MAX_WINDOW_RANK];
    int64_t steps[TRP_MAX_WINDOW_RANK], offset = 0;
    for (int i = 0; i < TRP_MAX_WINDOW_RANK; i++)
        steps[i] = axes[i].dilation < axes[i].inputs ? axes[i].dilation * axes[i].step : 0;
    for (int i = TRP_HEIGHT; i >= TRP_DEPTH; line /= axes[i--].outputs) {
        taps[i] = trp_window_axis_taps_inside(&axes[i], line % axes[i].outputs);
        offset += first_tap_offset(&axes[i], line % axes[i].outputs, taps[i]);
    }
    offset += trp_axes_offset(&plan->geometry.images, line);
    const void *source = trp_offset_by(trp_cpu_address(call->buffers[0]), offset);
    for (int64_t output = 0; output < width.outputs; output++, to += result_step) {
        if (output % 16 == 0 && trp_cpu_must_stop(device, 16 * cycles))
            return;
        const int64_t start = output * width.stride - width.pad;
        const bool is_inside =
            start >= 0 && start + (width.taps - 1) * width.dilation < width.inputs;
        taps[TRP_WIDTH] =
            is_inside ? (trp_range){0, width.taps} : trp_window_axis_taps_inside(&width, output);
        const int64_t first = first_tap_offset(&width, output, taps[TRP_WIDTH]);
        for (int64_t done = 0; done < channels; done += TRP_VECTOR_BYTES) {
            /* The last vector may overlap the one before. */
            const int64_t channel = TRP_MIN(done, channels - TRP_VECTOR_BYTES);
            vf_store(to + channel,
                     (vf)largest(trp_offset_by(source, first + channel), taps, steps, flip));
        }
    }
}

static void run_task(void *context, size_t task, size_t worker)
{
    (void)worker;
    const trp_call *call = context;
    const pooling *plan = call->binding;
    const trp_range lines =
        trp_share_of(trp_axes_count(&plan->line_offsets), plan->tasks, (int64_t)task);
    const trp_cpu_device *device = ((const trp_cpu_kernel *)call->kernel)->device;
    for (int64_t i = 0; i < lines.count && !trp_cpu_must_stop(device, 0); i++)
        pool_line(call, lines.first + i);
}

static trp_status launch(const trp_call *call)
{
    const pooling *plan = call->binding;
    trp_cpu_parallel_for(((const trp_cpu_kernel *)call->kernel)->device, (size_t)plan->tasks,
                         run_task, (void *)call);
    return TRP_OK;
}

static trp_status bind(void *kernel, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *error)
{
    (void)out_workspace, (void)error;
    const trp_operand *x = &launches[0]->operands[0], *y = &launches[0]->operands[1];
    pooling *plan = binding;
    *plan =
        (pooling){trp_geometry_of(x, &launches[0]->window, y->dims), trp_axes_of(y, y->rank - 1, 1),
                  y->strides[y->rank - 1], .flip = x->dtype == TRP_I8 ? 0x80 : 0};
    const double cycles = (double)trp_geometry_pixels(&plan->geometry) * (double)y->dims[1] *
                          (double)trp_geometry_taps(&plan->geometry) / TRP_VECTOR_BYTES;
    plan->tasks = cycles > 0 ? trp_task_goal(((trp_cpu_kernel *)kernel)->device, cycles) : 0;
    return TRP_OK;
}

static bool supports(const trp_launch *offered)
{
    const trp_operand *x = &offered->operands[0], *y = &offered->operands[1];
    return offered->primitive == TRP_PRIM_POOL && offered->combine == TRP_OP_MAX &&
           (x->dtype == TRP_U8 || x->dtype == TRP_I8) && y->dtype == x->dtype &&
           x->dims[1] >= TRP_VECTOR_BYTES && x->strides[1] == 1 && y->strides[1] == 1;
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t count, trp_prepared *out, trp_error *error)
{
    (void)launches, (void)count;
    out->kernel = trp_cpu_alloc(device, sizeof(trp_cpu_kernel));
    out->binding_size = sizeof(pooling);
    out->method = "int8";
    return out->kernel ? TRP_OK : trp_cpu_fail_nomem(error);
}

const trp_cpu_family TRP_ISA(int8_pool_family) = {supports, prepare, NULL, bind, launch};
