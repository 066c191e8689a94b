/* A plugin that does float32 convs and matmuls with oneDNN 2, as Debian builds it.
 *
 * That build computes on OpenMP's threads, and a plugin may start none. So each call is held to one
 * thread, and troupe's workers share the work: bands of a conv's rows, or blocks of a matmul's. */
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <stdio.h>
#include <string.h>
#include <troupe/plugin.h>

/* Fixed, so that results do not depend on the number of workers. */
#define MAX_BANDS 4
#define MIN_BAND_ROWS 3
#define MATMUL_ROWS 64

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct device {
    const trp_host *host;
    const trp_thread_pool *pool;
    dnnl_engine_t engine;
    dnnl_primitive_attr_t attributes;
} device;

typedef struct kernel {
    const device *owner;
    /* A conv's, as the model keeps them for every size. NULL for a matmul. */
    const void *weights;
    dnnl_memory_desc_t weights_layout;
} kernel;

static trp_status check(dnnl_status_t status, trp_error *error)
{
    if (status == dnnl_success)
        return TRP_OK;
    (void)snprintf(error->message, sizeof error->message, "oneDNN failed with status %d", status);
    return status == dnnl_out_of_memory ? TRP_ERR_NOMEM : TRP_ERR_DEVICE;
}

static void *allocate(const device *owner, size_t size)
{
    const trp_allocator *heap = owner->host->allocator;
    return heap->allocate(heap->context, MAX(size, 1), 64);
}

static void deallocate(const device *owner, void *memory)
{
    if (memory)
        owner->host->allocator->release(owner->host->allocator->context, memory);
}

static float *floats(const trp_call *call, int operand)
{
    return (float *)((char *)call->buffers[operand].handle + call->buffers[operand].offset);
}

/* ---- Calling oneDNN ---- */

/* The setting is the thread's own, and the thread may be the application's: restore it. */
static int use_one_thread(void)
{
    int before = omp_get_max_threads();
    omp_set_num_threads(1);
    return before;
}

typedef struct argument {
    int role;
    const dnnl_memory_desc_t *layout;
    const void *data;
} argument;

static dnnl_status_t execute(const device *owner, dnnl_primitive_t primitive,
                             const argument *arguments, int count)
{
    dnnl_exec_arg_t wrapped[4] = {{0}};
    dnnl_stream_t stream = NULL;
    dnnl_status_t status = dnnl_stream_create(&stream, owner->engine, dnnl_stream_default_flags);
    for (int i = 0; status == dnnl_success && i < count; i++) {
        wrapped[i].arg = arguments[i].role;
        status = dnnl_memory_create(&wrapped[i].memory, arguments[i].layout, owner->engine,
                                    (void *)arguments[i].data);
    }
    if (status == dnnl_success)
        status = dnnl_primitive_execute(primitive, stream, count, wrapped);
    for (int i = 0; i < count; i++)
        dnnl_memory_destroy(wrapped[i].memory);
    dnnl_stream_destroy(stream);
    return status;
}

static dnnl_status_t reorder(const device *owner, const dnnl_memory_desc_t *from_layout,
                             const void *from, const dnnl_memory_desc_t *to_layout, void *to)
{
    dnnl_primitive_desc_t plan = NULL;
    dnnl_primitive_t primitive = NULL;
    dnnl_status_t status = dnnl_reorder_primitive_desc_create(&plan, from_layout, owner->engine,
                                                              to_layout, owner->engine, NULL);
    if (status == dnnl_success)
        status = dnnl_primitive_create(&primitive, plan);
    if (status == dnnl_success)
        status = execute(
            owner, primitive,
            (argument[]){{DNNL_ARG_FROM, from_layout, from}, {DNNL_ARG_TO, to_layout, to}}, 2);
    dnnl_primitive_destroy(primitive);
    dnnl_primitive_desc_destroy(plan);
    return status;
}

/* Copies a view with any strides into row-major order. Returns where the copy ends. */
static float *make_dense(float *to, const char *from, int rank, const int64_t *dims,
                         const int64_t *strides)
{
    if (rank == 0)
        return (float *)memcpy(to, from, sizeof *to) + 1;
    for (int64_t i = 0; i < *dims; i++)
        to = make_dense(to, from + i * *strides * (int64_t)sizeof *to, rank - 1, dims + 1,
                        strides + 1);
    return to;
}

/* ---- Convs. "Rows" are positions along the first spatial axis ---- */

/* Some rows of one image's result, with the rows of the input that they read. */
typedef struct band {
    dnnl_primitive_t primitive; /* NULL if it reads only padding. */
    dnnl_memory_desc_t x, y, scratch;
    int64_t x_start, y_start, y_count; /* In elements. */
} band;

typedef struct conv_binding {
    int64_t images, x_image, y_image;
    int band_count;
    band bands[MAX_BANDS];
    dnnl_memory_desc_t weights_layout;
    void *own_weights; /* If these sizes call for another layout than the kernel's. */
} conv_binding;

static int64_t reach_of(const trp_window *window, int axis)
{
    return (window->sizes[axis] - 1) * window->dilations[axis] + 1;
}

static dnnl_memory_desc_t describe_weights(const trp_launch *conv, bool is_row_major)
{
    const trp_operand *w = &conv->operands[1];
    int grouped = conv->window.groups > 1;
    dnnl_dims_t dims = {conv->window.groups};
    memcpy(dims + grouped, w->dims, (size_t)w->rank * sizeof *dims);
    dims[grouped] /= conv->window.groups;
    dnnl_memory_desc_t layout;
    if (is_row_major)
        dnnl_memory_desc_init_by_strides(&layout, w->rank + grouped, dims, dnnl_f32, NULL);
    else
        dnnl_memory_desc_init_by_tag(&layout, w->rank + grouped, dims, dnnl_f32,
                                     dnnl_format_tag_any);
    return layout;
}

/* For one image, with these spatial sizes and leading pads. */
static dnnl_status_t plan_conv(const device *owner, const trp_launch *conv, const int64_t *x_sizes,
                               const int64_t *y_sizes, const int64_t *pads,
                               const dnnl_memory_desc_t *weights, dnnl_primitive_desc_t *out)
{
    static const dnnl_format_tag_t channels_last[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
    const trp_window *window = &conv->window;
    const int64_t *w = conv->operands[1].dims;
    dnnl_dims_t x_dims = {1, w[1] * window->groups}, y_dims = {1, w[0]};
    dnnl_dims_t strides, gaps, before, after;
    for (int i = 0; i < window->rank; i++) {
        x_dims[2 + i] = x_sizes[i];
        y_dims[2 + i] = y_sizes[i];
        strides[i] = window->strides[i];
        gaps[i] = window->dilations[i] - 1;
        before[i] = pads[i];
        after[i] = (y_sizes[i] - 1) * strides[i] + reach_of(window, i) - pads[i] - x_sizes[i];
        after[i] = MAX(after[i], 0);
    }
    dnnl_memory_desc_t x, y;
    dnnl_format_tag_t order = channels_last[window->rank - 1];
    dnnl_memory_desc_init_by_tag(&x, 2 + window->rank, x_dims, dnnl_f32, order);
    dnnl_memory_desc_init_by_tag(&y, 2 + window->rank, y_dims, dnnl_f32, order);
    dnnl_convolution_desc_t description;
    dnnl_status_t status = dnnl_dilated_convolution_forward_desc_init(
        &description, dnnl_forward_inference, dnnl_convolution_direct, &x, weights, NULL, &y,
        strides, gaps, before, after);
    if (status != dnnl_success)
        return status;
    return dnnl_primitive_desc_create(out, &description, owner->attributes, owner->engine, NULL);
}

typedef struct packing {
    const kernel *made;
    const trp_launch *conv;
} packing;

static trp_status pack_weights(void *context, const void *elements, void *packed, trp_error *error)
{
    const packing *job = context;
    const device *owner = job->made->owner;
    const trp_operand *w = &job->conv->operands[1];
    dnnl_memory_desc_t plain = describe_weights(job->conv, true);
    float *dense = allocate(owner, dnnl_memory_desc_get_size(&plain));
    if (!dense)
        return check(dnnl_out_of_memory, error);
    make_dense(dense, elements, w->rank, w->dims, w->strides);
    dnnl_status_t status = reorder(owner, &plain, dense, &job->made->weights_layout, packed);
    deallocate(owner, dense);
    return check(status, error);
}

/* The image's size may not be known yet, so the weights are laid out for a typical one. */
static trp_status prepare_conv(kernel *made, const trp_launch *conv, trp_error *error)
{
    const trp_window *window = &conv->window;
    int64_t x_sizes[TRP_MAX_WINDOW_RANK] = {0}, y_sizes[] = {28, 28, 28}, pads[] = {0, 0, 0};
    uint64_t form = (uint64_t)window->groups;
    for (int i = 0; i < window->rank; i++) {
        x_sizes[i] = (y_sizes[i] - 1) * window->strides[i] + reach_of(window, i);
        form = (form * 1000003 + (uint64_t)window->strides[i]) * 1000003 +
               (uint64_t)window->dilations[i];
    }
    dnnl_memory_desc_t any = describe_weights(conv, false);
    dnnl_primitive_desc_t plan;
    trp_status status =
        check(plan_conv(made->owner, conv, x_sizes, y_sizes, pads, &any, &plan), error);
    if (status != TRP_OK)
        return status;
    made->weights_layout = *dnnl_primitive_desc_query_md(plan, dnnl_query_weights_md, 0);
    dnnl_primitive_desc_destroy(plan);
    return made->owner->host->try_pack(&conv->operands[1], form,
                                       dnnl_memory_desc_get_size(&made->weights_layout),
                                       pack_weights, &(packing){made, conv}, &made->weights, error);
}

/* The first band to be planned chooses the weights' layout, and the others follow it. */
static dnnl_status_t bind_band(const device *owner, const trp_launch *conv, conv_binding *sized,
                               int number)
{
    const trp_window *window = &conv->window;
    const trp_operand *x = &conv->operands[0], *y = &conv->operands[2];
    int64_t x_sizes[TRP_MAX_WINDOW_RANK], y_sizes[TRP_MAX_WINDOW_RANK], pads[TRP_MAX_WINDOW_RANK];
    int64_t x_row = x->dims[1], y_row = y->dims[1];
    for (int i = 0; i < window->rank; i++) {
        x_row *= i ? x->dims[2 + i] : 1;
        y_row *= i ? y->dims[2 + i] : 1;
        x_sizes[i] = x->dims[2 + i];
        y_sizes[i] = y->dims[2 + i];
        pads[i] = window->pads[i];
    }
    sized->x_image = x->dims[2] * x_row;
    sized->y_image = y->dims[2] * y_row;

    int64_t top = y->dims[2] * number / sized->band_count;
    y_sizes[0] = y->dims[2] * (number + 1) / sized->band_count - top;
    int64_t first = top * window->strides[0] - window->pads[0];
    int64_t end = first + (y_sizes[0] - 1) * window->strides[0] + reach_of(window, 0);
    pads[0] = MAX(-first, 0);
    x_sizes[0] = MIN(end, x->dims[2]) - MAX(first, 0);
    band *own = &sized->bands[number];
    own->x_start = MAX(first, 0) * x_row;
    own->y_start = top * y_row;
    own->y_count = y_sizes[0] * y_row;
    if (x_sizes[0] <= 0 || x_row == 0)
        return dnnl_success;

    dnnl_primitive_desc_t plan;
    dnnl_status_t status =
        plan_conv(owner, conv, x_sizes, y_sizes, pads, &sized->weights_layout, &plan);
    if (status != dnnl_success)
        return status;
    sized->weights_layout = *dnnl_primitive_desc_query_md(plan, dnnl_query_weights_md, 0);
    own->x = *dnnl_primitive_desc_query_md(plan, dnnl_query_src_md, 0);
    own->y = *dnnl_primitive_desc_query_md(plan, dnnl_query_dst_md, 0);
    own->scratch = *dnnl_primitive_desc_query_md(plan, dnnl_query_scratchpad_md, 0);
    status = dnnl_primitive_create(&own->primitive, plan);
    dnnl_primitive_desc_destroy(plan);
    return status;
}

static void unbind(void *opaque, void *memory)
{
    const kernel *made = opaque;
    const conv_binding *sized = memory;
    if (!made->weights)
        return;
    for (int i = 0; i < sized->band_count; i++)
        dnnl_primitive_destroy(sized->bands[i].primitive);
    deallocate(made->owner, sized->own_weights);
}

static dnnl_status_t bind_conv(const kernel *made, const trp_launch *conv, conv_binding *sized)
{
    const trp_operand *y = &conv->operands[2];
    *sized = (conv_binding){.weights_layout = describe_weights(conv, false)};
    for (int axis = 0; axis < y->rank; axis++)
        if (y->dims[axis] == 0)
            return dnnl_success;
    sized->images = y->dims[0];
    sized->band_count = (int)MAX(MIN(y->dims[2] / MIN_BAND_ROWS, MAX_BANDS), 1);
    const trp_thread_pool *pool = made->owner->pool;
    for (int i = 0; i < sized->band_count; i++) {
        dnnl_status_t status = bind_band(made->owner, conv, sized, i);
        if (status != dnnl_success)
            return status;
        pool->declare_scratch(pool->runtime, dnnl_memory_desc_get_size(&sized->bands[i].scratch),
                              (size_t)(sized->images * sized->band_count));
    }
    const dnnl_memory_desc_t *layout = &sized->weights_layout;
    if (layout->format_kind == dnnl_format_kind_any ||
        dnnl_memory_desc_equal(layout, &made->weights_layout))
        return dnnl_success;
    if (!(sized->own_weights = allocate(made->owner, dnnl_memory_desc_get_size(layout))))
        return dnnl_out_of_memory;
    return reorder(made->owner, &made->weights_layout, made->weights, layout, sized->own_weights);
}

/* What the tiles of one launch share. */
typedef struct job {
    const trp_call *call;
    const float *a, *b; /* A matmul's factors. */
    _Atomic dnnl_status_t status;
} job;

static void convolve_band(void *context, size_t tile, size_t worker)
{
    (void)worker;
    job *shared = context;
    const kernel *made = shared->call->kernel;
    const conv_binding *sized = shared->call->binding;
    const band *own = &sized->bands[tile % (size_t)sized->band_count];
    int64_t image = (int64_t)tile / sized->band_count;
    float *y = floats(shared->call, 2) + image * sized->y_image + own->y_start;
    if (!own->primitive) {
        memset(y, 0, (size_t)own->y_count * sizeof *y);
        return;
    }
    const trp_thread_pool *pool = made->owner->pool;
    size_t scratch_size = dnnl_memory_desc_get_size(&own->scratch);
    void *scratch = scratch_size ? pool->scratch(pool->runtime, scratch_size, &(bool){0}) : NULL;
    if (scratch_size && !scratch)
        return;
    const argument arguments[] = {
        {DNNL_ARG_SRC, &own->x, floats(shared->call, 0) + image * sized->x_image + own->x_start},
        {DNNL_ARG_WEIGHTS, &sized->weights_layout,
         sized->own_weights ? sized->own_weights : made->weights},
        {DNNL_ARG_DST, &own->y, y},
        {DNNL_ARG_SCRATCHPAD, &own->scratch, scratch},
    };
    int threads = use_one_thread();
    dnnl_status_t status = execute(made->owner, own->primitive, arguments, scratch ? 4 : 3);
    omp_set_num_threads(threads);
    if (status != dnnl_success)
        shared->status = status;
}

/* ---- Matmuls ---- */

typedef struct matrices {
    int64_t dims[TRP_MAX_RANK], strides[TRP_MAX_RANK];
    /* If oneDNN cannot read the rows as they lie: where a dense copy goes, and what it copies. */
    int64_t copy_at, source_dims[TRP_MAX_RANK], source_strides[TRP_MAX_RANK];
    bool is_copied;
} matrices;

typedef struct matmul_binding {
    int rank;
    matrices a, b, y;
    int64_t batches, blocks; /* The second are of rows, in each batch. */
} matmul_binding;

/* Returns how many elements of workspace are then taken. */
static int64_t bind_matrices(matrices *own, const trp_operand *view, int64_t taken)
{
    int rank = view->rank;
    *own = (matrices){.copy_at = taken};
    own->is_copied = view->strides[rank - 1] != 1 || view->strides[rank - 2] < view->dims[rank - 1];
    int64_t count = 1;
    for (int axis = rank; axis-- > 0;) {
        bool repeats = axis < rank - 2 && view->strides[axis] == 0;
        own->dims[axis] = view->dims[axis];
        own->source_dims[axis] = repeats ? MIN(view->dims[axis], 1) : view->dims[axis];
        own->source_strides[axis] = view->strides[axis];
        own->strides[axis] = own->is_copied && !repeats ? count : view->strides[axis];
        count *= own->source_dims[axis];
    }
    return taken + (own->is_copied ? count : 0);
}

static size_t bind_matmul(const trp_launch *matmul, matmul_binding *sized)
{
    const trp_operand *y = &matmul->operands[2];
    sized->rank = y->rank;
    int64_t taken = bind_matrices(&sized->a, &matmul->operands[0], 0);
    taken = bind_matrices(&sized->b, &matmul->operands[1], taken);
    memcpy(sized->y.dims, y->dims, (size_t)y->rank * sizeof *y->dims);
    memcpy(sized->y.strides, y->strides, (size_t)y->rank * sizeof *y->strides);
    sized->blocks = (y->dims[y->rank - 2] + MATMUL_ROWS - 1) / MATMUL_ROWS;
    sized->batches = y->dims[y->rank - 1] > 0;
    for (int axis = 0; axis < y->rank - 2; axis++)
        sized->batches *= y->dims[axis];
    return (size_t)taken * sizeof(float);
}

static const float *readable(const trp_call *call, int operand, const matrices *own, int rank)
{
    if (!own->is_copied || !call->workspace.handle)
        return floats(call, operand);
    float *copy = (float *)call->workspace.handle + own->copy_at;
    make_dense(copy, (const char *)floats(call, operand), rank, own->source_dims,
               own->source_strides);
    return copy;
}

static int64_t start_of(const matrices *own, int rank, int64_t batch, int64_t row)
{
    int64_t start = row * own->strides[rank - 2];
    for (int axis = rank - 2; axis-- > 0; batch /= own->dims[axis])
        start += batch % own->dims[axis] * own->strides[axis];
    return start;
}

static void multiply_block(void *context, size_t tile, size_t worker)
{
    (void)worker;
    job *shared = context;
    const matmul_binding *sized = shared->call->binding;
    int rank = sized->rank;
    int64_t batch = (int64_t)tile / sized->blocks;
    int64_t top = (int64_t)tile % sized->blocks * MATMUL_ROWS;
    int64_t rows = MIN(sized->y.dims[rank - 2] - top, MATMUL_ROWS);
    int64_t n = sized->y.dims[rank - 1], k = sized->a.dims[rank - 1];
    int64_t y_step = sized->y.strides[rank - 2];
    /* The result's rows may run backwards, or overlap nothing because there is only one. */
    int64_t at_once = k > 0 && y_step >= n ? rows : 1;
    int threads = use_one_thread();
    for (int64_t row = top; row < top + rows; row += at_once) {
        float *y = floats(shared->call, 2) + start_of(&sized->y, rank, batch, row);
        dnnl_status_t status = dnnl_success;
        if (k == 0)
            memset(y, 0, (size_t)n * sizeof *y);
        else
            status = dnnl_sgemm(
                'N', 'N', at_once, n, k, 1, shared->a + start_of(&sized->a, rank, batch, row),
                sized->a.strides[rank - 2], shared->b + start_of(&sized->b, rank, batch, 0),
                sized->b.strides[rank - 2], 0, y, MAX(y_step, n));
        if (status != dnnl_success)
            shared->status = status;
    }
    omp_set_num_threads(threads);
}

/* ---- The table ---- */

static const char *why_declined(void *opaque, const trp_launch *launch)
{
    (void)opaque;
    const trp_operand *operands = launch->operands;
    if (launch->primitive != TRP_PRIM_CONV && launch->primitive != TRP_PRIM_MATMUL)
        return "it does only convs and matmuls";
    if (launch->area.length != 2)
        return "it has no epilogues";
    for (int i = 0; i < 3; i++)
        if (operands[i].dtype != TRP_F32)
            return "it does only float32";
    if (launch->primitive == TRP_PRIM_MATMUL)
        return operands[2].strides[operands[2].rank - 1] == 1 ? NULL
                                                              : "the result's rows have gaps";
    if (!(operands[1].flags & TRP_OPERAND_CONSTANT))
        return "the weights are not constant";
    for (int axis = 0; axis < operands[1].rank; axis++)
        if (operands[1].dims[axis] <= 0)
            return "the weights are empty";
    for (int i = 1; i < launch->window.rank; i++)
        if (launch->window.pads[i] < 0 && launch->window.pads[i] != TRP_UNKNOWN)
            return "a pad is negative";
    return NULL;
}

static bool is_kernel_registered(void *opaque, const trp_launch *launch)
{
    return !why_declined(opaque, launch);
}

static void release(void *opaque, void *made)
{
    deallocate(opaque, made);
}

static trp_status prepare(void *opaque, const trp_launch *const *launches, size_t count,
                          trp_prepared *out, trp_error *error)
{
    (void)count;
    kernel *made = allocate(opaque, sizeof *made);
    if (!made)
        return check(dnnl_out_of_memory, error);
    *made = (kernel){.owner = opaque};
    *out =
        (trp_prepared){.kernel = made, .launch_count = 1, .binding_size = sizeof(matmul_binding)};
    if (launches[0]->primitive == TRP_PRIM_MATMUL)
        return TRP_OK;
    out->binding_size = sizeof(conv_binding);
    out->unused_operands = 1 << 1;
    int threads = use_one_thread();
    trp_status status = prepare_conv(made, launches[0], error);
    omp_set_num_threads(threads);
    if (status != TRP_OK)
        release(opaque, made);
    return status;
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    const kernel *made = opaque;
    *out_workspace = made->weights ? 0 : bind_matmul(launches[0], memory);
    if (!made->weights)
        return TRP_OK;
    int threads = use_one_thread();
    trp_status status = check(bind_conv(made, launches[0], memory), error);
    omp_set_num_threads(threads);
    if (status != TRP_OK)
        unbind(opaque, memory); /* The host does so only for a bind that succeeded. */
    return status;
}

static trp_status launch(const trp_call *call)
{
    const kernel *made = call->kernel;
    const trp_thread_pool *pool = made->owner->pool;
    job shared = {.call = call};
    if (made->weights) {
        const conv_binding *sized = call->binding;
        pool->parallel_for(pool->runtime, (size_t)(sized->images * sized->band_count),
                           convolve_band, &shared);
    } else {
        const matmul_binding *sized = call->binding;
        shared.a = readable(call, 0, &sized->a, sized->rank);
        shared.b = readable(call, 1, &sized->b, sized->rank);
        pool->parallel_for(pool->runtime, (size_t)(sized->batches * sized->blocks), multiply_block,
                           &shared);
    }
    return check(shared.status, call->error);
}

static void close_device(void *opaque)
{
    device *own = opaque;
    dnnl_primitive_attr_destroy(own->attributes);
    dnnl_engine_destroy(own->engine);
    deallocate(own, own);
}

static trp_status open_device(const trp_host *host, void **out_device, trp_error *error)
{
    device *own = allocate(&(device){.host = host}, sizeof *own);
    if (!own)
        return check(dnnl_out_of_memory, error);
    *own = (device){.host = host};
    dnnl_status_t status = dnnl_engine_create(&own->engine, dnnl_cpu, 0);
    if (status == dnnl_success)
        status = dnnl_primitive_attr_create(&own->attributes);
    /* With scratch memory from the caller, several threads may run one primitive at once. */
    if (status == dnnl_success)
        status =
            dnnl_primitive_attr_set_scratchpad_mode(own->attributes, dnnl_scratchpad_mode_user);
    if (status == dnnl_success)
        *out_device = own;
    else
        close_device(own);
    return check(status, error);
}

static const char *describe(void *opaque)
{
    (void)opaque;
    return "oneDNN, on troupe's workers";
}

static void set_thread_pool(void *opaque, const trp_thread_pool *pool)
{
    ((device *)opaque)->pool = pool;
}

const trp_plugin *trp_plugin_query(uint32_t host_abi_version)
{
    static const trp_plugin plugin = {
        .abi_version = TRP_PLUGIN_ABI,
        .size = sizeof plugin,
        .name = "onednn",
        .open = open_device,
        .close = close_device,
        .describe = describe,
        .prepare = prepare,
        .release = release,
        .bind = bind,
        .launch = launch,
        .extra = {.set_thread_pool = set_thread_pool,
                  .is_kernel_registered = is_kernel_registered,
                  .why_declined = why_declined},
        .is_interruptible = true,
        .conv_layout = TRP_CHANNELS_LAST,
        .unbind = unbind,
    };
    return host_abi_version == TRP_PLUGIN_ABI ? &plugin : NULL;
}
