/* Preparing a product of bytes, and dividing it into tasks. */
#include "families.h"
#include "gemm/kernels/integer.h"
#include "tuning.h"

enum {
    INPUT,
    WEIGHTS,
    ZERO_POINT
};
enum {
    /* A tile of sums stays in the first-level cache until its epilogue has run. */
    TILE_COLUMNS = 192,
    FEWEST_ROWS = 24,
    STAGED_BYTES = 32 << 10,
};

_Static_assert(TILE_COLUMNS + TRP_LANES <= TRP_WIDEST_REQUANTIZED, "a tile is too wide");

/* The forms of packed weights, which no other family's have. A conv's groups are added to the
 * first. */
#define PANELS (0x6279000000000000u + ((uint64_t)TRP_BYTE_PANEL << 40))
#define TAPS 0x6278000000000000u

/* A last segment narrower than a vector joins the one before. */
static int64_t next_segment(int64_t left, int64_t most)
{
    return left < most + TRP_LANES ? left : most;
}

static void run_task(void *context, size_t number, size_t worker)
{
    (void)worker;
    const trp_call *call = context;
    const trp_byte_kernel *self = call->kernel;
    const trp_byte_binding *sizes = call->binding;
    char *own = trp_cpu_scratch(self->base.device, number, (int64_t)sizes->worker_bytes, NULL);
    if (!own)
        return;
    const uint8_t zero_point = *(const uint8_t *)trp_cpu_address(call->buffers[ZERO_POINT]);
    const int64_t row = (int64_t)number % sizes->row_blocks * sizes->task_rows;
    const int64_t strip = (int64_t)number / sizes->row_blocks, group = strip / sizes->column_blocks;
    trp_byte_task task = {
        .kernel = self,
        .sizes = sizes,
        .input = trp_offset_by(trp_cpu_address(call->buffers[INPUT]),
                               group * self->channels * sizes->step),
        .zero_point = self->is_signed ? (int8_t)zero_point : zero_point,
        .group = group,
        .tile = {own, sizes->sums_stride, row, TRP_MIN(sizes->task_rows, sizes->rows - row)},
        .sums = (int32_t *)own,
        .staged = own + sizes->sums_bytes,
    };
    (self->is_depthwise ? TRP_ISA(begin_byte_taps) : TRP_ISA(begin_byte_panels))(&task);

    int64_t column = strip % sizes->column_blocks * sizes->task_columns;
    const int64_t end = column + next_segment(self->columns - column, sizes->task_columns);
    for (; column < end; column += task.tile.columns) {
        task.tile.first_column = group * self->columns + column;
        task.tile.columns = next_segment(end - column, TILE_COLUMNS);
        if (trp_cpu_must_stop(self->base.device,
                              task.tile.rows * task.tile.columns * (self->quads + 4) / TRP_LANES))
            return;
        (self->is_depthwise ? TRP_ISA(multiply_byte_taps) : TRP_ISA(multiply_byte_panels))(&task);
        if (sizes->requantizer.count > 0)
            TRP_ISA(requantize)(&sizes->requantizer, call->buffers, &task.tile);
        else
            trp_cpu_epilogue_apply(self->epilogue, sizes->epilogue, call->buffers, &task.tile,
                                   own + sizes->sums_bytes + sizes->staged_bytes);
    }
}

static int64_t task_goal(const trp_byte_kernel *self, int64_t rows)
{
    const double epilogue_cycles = 4, vectors = (double)(self->groups * self->columns) / TRP_LANES;
    const double cycles = self->is_depthwise ? (double)self->taps : (double)self->quads / 2;
    return trp_task_goal(self->base.device, (double)rows * vectors * (cycles + epilogue_cycles));
}

static trp_status launch(const trp_call *call)
{
    const trp_byte_kernel *self = call->kernel;
    const trp_byte_binding *sizes = call->binding;
    const size_t tasks = (size_t)(self->groups * sizes->column_blocks * sizes->row_blocks);
    if (task_goal(self, sizes->rows) > 1)
        trp_cpu_parallel_for(self->base.device, tasks, run_task, (void *)call);
    else
        for (size_t task = 0; task < tasks; task++)
            run_task((void *)call, task, 0);
    return TRP_OK;
}

static int column_axis_of(const trp_launch *given)
{
    return given->primitive == TRP_PRIM_CONV ? 1 : given->area.rank - 1;
}

static void describe_rows(const trp_byte_kernel *self, const trp_launch *given,
                          trp_byte_binding *sizes)
{
    const trp_operand *x = &given->operands[INPUT];
    if (given->primitive == TRP_PRIM_MATMUL) {
        sizes->row_offsets = trp_axes_of(x, x->rank - 1, -1);
        sizes->step = x->strides[x->rank - 1];
        sizes->rows = trp_axes_count(&sizes->row_offsets);
        return;
    }
    sizes->geometry = trp_geometry_of(x, &given->window, given->area.dims);
    sizes->step = sizes->geometry.channel_step;
    sizes->rows = trp_geometry_pixels(&sizes->geometry);
    sizes->row_offsets = sizes->geometry.images;
    sizes->has_window = self->taps > 1;
    for (int i = 0; i < TRP_MAX_WINDOW_RANK; i++) {
        const trp_window_axis *axis = &sizes->geometry.axes[i];
        sizes->has_window |= axis->pad != 0 || trp_window_axis_span(axis) > axis->inputs;
        if (!sizes->has_window)
            trp_axes_append(&sizes->row_offsets, axis->outputs, axis->stride * axis->step);
    }
}

/* Workers divide whichever operand is larger, so that each has less to read. */
static void choose_tasks(const trp_byte_kernel *self, trp_byte_binding *sizes, int64_t row_bytes)
{
    const int64_t goal = trp_cpu_ceil_div(task_goal(self, sizes->rows), self->groups);
    const int64_t strips = self->columns > sizes->rows && !self->is_depthwise ? goal : 1;
    sizes->task_columns = trp_cpu_round_up(trp_cpu_ceil_div(self->columns, strips), TRP_BYTE_PANEL);
    sizes->column_blocks =
        TRP_MAX(trp_cpu_ceil_div(self->columns - TRP_LANES + 1, sizes->task_columns), 1);
    sizes->sums_stride =
        trp_cpu_round_up(TRP_MIN(self->columns, TILE_COLUMNS + TRP_LANES), TRP_LANES);

    const int64_t fitting =
        TRP_MIN(FEWEST_ROWS * TILE_COLUMNS / sizes->sums_stride, STAGED_BYTES / row_bytes);
    const int64_t blocks = trp_cpu_round_up(TRP_MAX(sizes->rows / TRP_MAX(fitting, FEWEST_ROWS), 1),
                                            trp_cpu_ceil_div(goal, sizes->column_blocks));
    const int64_t unit = self->is_depthwise ? TRP_BYTE_ROW_UNIT : 2;
    sizes->task_rows = trp_cpu_round_up(TRP_MAX(trp_cpu_ceil_div(sizes->rows, blocks), 1), unit);
    sizes->row_blocks = trp_cpu_ceil_div(sizes->rows, sizes->task_rows);
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    (void)out_workspace, (void)error;
    const trp_byte_kernel *self = opaque;
    trp_byte_binding *sizes = memset(memory, 0, sizeof *sizes);
    describe_rows(self, launches[0], sizes);
    const int64_t row_bytes = self->is_depthwise
                                  ? self->taps * (int64_t)sizeof(void *)
                                  : self->quads * TRP_QUAD * (self->has_dot_product ? 1 : 2);
    choose_tasks(self, sizes, row_bytes);
    if (self->columns >= TRP_LANES)
        trp_match_requantizer(launches[0], column_axis_of(launches[0]), &sizes->requantizer);

    const int64_t rows = trp_cpu_round_up(sizes->task_rows, TRP_BYTE_ROW_UNIT);
    const int64_t staged = self->is_depthwise
                               ? (rows + TRP_BYTE_ROW_UNIT) * row_bytes + self->columns
                               : rows * row_bytes;
    sizes->sums_bytes = (size_t)(rows * sizes->sums_stride) * sizeof(int32_t);
    sizes->staged_bytes = (size_t)trp_cpu_round_up(staged, 2 * (int64_t)TRP_CACHE_LINE);
    sizes->worker_bytes = sizes->sums_bytes + sizes->staged_bytes +
                          trp_cpu_epilogue_bind(self->epilogue, launches[0], sizes->epilogue);
    trp_cpu_declare_scratch(self->base.device, (int64_t)sizes->worker_bytes,
                            task_goal(self, sizes->rows));
    return TRP_OK;
}

typedef struct packing {
    const trp_byte_kernel *kernel;
    trp_axes columns, depth;
} packing;

static void pack(void *context, const void *elements, void *packed)
{
    const packing *job = context;
    (job->kernel->is_depthwise ? TRP_ISA(pack_byte_taps) : TRP_ISA(pack_byte_panels))(
        job->kernel, elements, &job->columns, &job->depth, packed);
}

static trp_status pack_weights(const trp_cpu_device *device, const trp_launch *given,
                               trp_byte_kernel *made, trp_error *error)
{
    const trp_operand *w = &given->operands[WEIGHTS];
    const bool is_conv = given->primitive == TRP_PRIM_CONV;
    const int column_axis = is_conv ? 0 : w->rank - 1, channel_axis = is_conv ? 1 : w->rank - 2;
    packing job = {made};
    trp_axes_append(&job.columns, w->dims[column_axis], w->strides[column_axis]);
    for (int axis = 2; is_conv && axis < w->rank; axis++)
        trp_axes_append(&job.depth, w->dims[axis], w->strides[axis]);
    made->taps = trp_axes_count(&job.depth);
    made->channels = w->dims[channel_axis];
    trp_axes_append(&job.depth, made->channels, w->strides[channel_axis]);
    made->quads = trp_cpu_ceil_div(made->taps * made->channels, TRP_QUAD);

    made->groups = is_conv ? given->window.groups : 1;
    made->is_depthwise =
        made->channels == 1 && w->dims[column_axis] == made->groups && made->groups >= TRP_LANES;
    made->groups = made->is_depthwise ? 1 : made->groups;
    made->columns = w->dims[column_axis] / made->groups;
    const uint64_t form =
        made->is_depthwise ? TAPS : PANELS + (uint64_t)(is_conv ? made->groups : 0);
    const size_t size =
        made->is_depthwise ? TRP_ISA(byte_taps_size)(made) : TRP_ISA(byte_panels_size)(made);
    return device->host->pack(w, form, size, pack, &job, (const void **)&made->weights, error);
}

static void release(void *opaque)
{
    trp_byte_kernel *self = opaque;
    trp_cpu_free(self->base.device, self->epilogue);
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t count, trp_prepared *out, trp_error *error)
{
    (void)count;
    const trp_launch *given = launches[0];
    trp_byte_kernel made = {.is_signed = given->operands[INPUT].dtype == TRP_I8,
                            .has_dot_product =
                                device->features & (TRP_CPU_AVX_VNNI | TRP_CPU_AVX512_VNNI)};
    trp_status status = pack_weights(device, given, &made, error);
    if (status == TRP_OK)
        status =
            trp_cpu_epilogue_prepare(device, given, column_axis_of(given), &made.epilogue, error);
    if (status != TRP_OK)
        return status;
    out->kernel = trp_cpu_alloc(device, sizeof made);
    if (!out->kernel) {
        trp_cpu_free(device, made.epilogue);
        return trp_cpu_fail_nomem(error);
    }
    *(trp_byte_kernel *)out->kernel = made;
    out->binding_size = sizeof(trp_byte_binding) + trp_cpu_epilogue_binding_size(made.epilogue);
    out->unused_operands = 1 << WEIGHTS;
    out->method = made.is_depthwise ? "depthwise bytes" : "bytes";
    return TRP_OK;
}

static bool supports(const trp_launch *offered)
{
    return (offered->primitive == TRP_PRIM_MATMUL || offered->primitive == TRP_PRIM_CONV) &&
           offered->operands[WEIGHTS].dtype == TRP_I8 &&
           (offered->operands[WEIGHTS].flags & TRP_OPERAND_CONSTANT);
}

const trp_cpu_family TRP_ISA(byte_matmul_family) = {supports, prepare, release, bind, launch};
