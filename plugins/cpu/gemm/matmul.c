/* Describes a matmul as a product. */
#include "gemm/driver.h"

static bool supports(const trp_launch *launch)
{
    return launch->primitive == TRP_PRIM_MATMUL && trp_microkernel_exists(launch);
}

/* The number of leading batch axes, after which b stays the same. */
static int varying_batch_rank(const trp_operand *b)
{
    int rank = b->rank - 2;
    while (rank > 0 && (b->strides[rank - 1] == 0 || b->dims[rank - 1] == 1))
        rank--;
    return rank;
}

trp_packing trp_matrix_packing(const trp_cpu_device *device, const trp_microkernel *microkernel,
                               const trp_operand *b, bool packed)
{
    const int k = b->rank - 2, n = k + 1;
    trp_packing packing = {.device = device,
                           .microkernel = microkernel,
                           .encoding = b->encoding,
                           .dtype = b->dtype,
                           .stays_narrow = packed && microkernel->widens &&
                                           b->dtype != trp_accumulator_of(b->dtype),
                           .groups = 1,
                           .columns = b->dims[n],
                           .channels = b->dims[k],
                           .taps = 1,
                           .column_stride = b->dims[n] > 1 ? b->strides[n] : 1};
    trp_axes_append(&packing.source_rows, b->dims[k], b->strides[k]);
    trp_packing_choose_panels(&packing);
    if (packed)
        trp_packing_specialise(&packing);
    return packing;
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t count, trp_prepared *out, trp_error *error)
{
    (void)count;
    const trp_operand *b = &launches[0]->operands[1];
    bool packs = (b->flags & TRP_OPERAND_CONSTANT) && varying_batch_rank(b) == 0 &&
                 trp_operand_is_known(b, b->rank - 2);
    for (int axis = 0; axis < b->rank; axis++)
        packs = packs && b->dims[axis] != 0;
    trp_packing packing;
    if (packs)
        packing =
            trp_matrix_packing(device, trp_microkernel_for(device, launches[0], true), b, true);
    out->method = packs ? "packed" : "strided";
    return trp_dense_prepare(device, launches[0], b->rank - 1, packs ? &packing : NULL, out, error);
}

/* A matrix is a one-dimensional image, whose channels run along k. */
static trp_cpu_geometry geometry_of(const trp_operand *a)
{
    const int m = a->rank - 2, k = m + 1;
    return (trp_cpu_geometry){
        .images = trp_axes_of(a, m, -1),
        .axes = {{.inputs = 1}, {.inputs = 1}, {.inputs = a->dims[m], .step = a->strides[m]}},
        .channels = a->dims[k],
        .channel_step = a->dims[k] > 1 ? a->strides[k] : 1};
}

/* Fills in all that trp_gemm_plan expects. `packs` says whether b is packed on each run. */
static void describe(const trp_dense_kernel *kernel, const trp_launch *launch, bool packs,
                     trp_dense_binding *binding)
{
    const trp_operand *a = &launch->operands[0], *b = &launch->operands[1];
    trp_match_output(launch, b->rank - 1, &binding->output);
    binding->packs = packs;
    const bool packed = kernel->packed || binding->packs;
    binding->packing =
        trp_matrix_packing(kernel->base.device, trp_dense_microkernel(kernel, launch), b, packed);
    binding->geometry = geometry_of(a);
    binding->stages =
        binding->geometry.channel_step != 1 || a->dtype != trp_accumulator_of(a->dtype);
    if (binding->stages)
        binding->staging = trp_staging_plan(&binding->geometry, a->dtype, false);

    trp_gemm *product = &binding->product;
    const trp_window_axis *rows = &binding->geometry.axes[TRP_WIDTH];
    product->a_rows = binding->geometry.images;
    trp_axes_append(&product->a_rows, rows->inputs, rows->step);
    product->segment_length = binding->geometry.channels;
    product->a_dtype = a->dtype;
    product->b_is_raw = !packed;
    product->b_batches = trp_axes_of(b, kernel->packed ? 0 : varying_batch_rank(b), -1);
    product->batches = trp_axes_count(&product->b_batches);
    product->rows = trp_axes_count(&product->a_rows) / product->batches;
}

/* With few rows, workers share out the columns. The lines that one is about to read and write in
 * its epilogue are then often in another's cache, and waiting for each in turn would stall its
 * stream of weights. */
static void list_fetched_operands(const trp_launch *launch, trp_gemm *product)
{
    for (int i = 2; i < launch->operand_count && product->fetched_count < TRP_MAX_FETCHED_OPERANDS;
         i++) {
        const trp_operand *operand = &launch->operands[i];
        const trp_axes rows = trp_axes_of(operand, operand->rank - 1, -1);
        if (operand->dtype == TRP_F32 && operand->strides[operand->rank - 1] == 1 &&
            rows.rank <= 1 && !(operand->flags & TRP_OPERAND_CONSTANT))
            product->fetched[product->fetched_count++] =
                (trp_fetched_operand){i, operand->flags & TRP_OPERAND_WRITTEN, rows.strides[0]};
    }
}

size_t trp_matmul_bind(const trp_dense_kernel *kernel, const trp_launch *launch,
                       trp_dense_binding *binding)
{
    const trp_operand *a = &launch->operands[0], *b = &launch->operands[1];
    if (!trp_dense_bind_begin(binding, launch->area.dims, launch->area.rank))
        return 0;
    const bool packs = !kernel->packed && varying_batch_rank(b) == 0 &&
                       a->dims[a->rank - 2] >= TRP_ROWS_WORTH_PACKING_WHOLE;
    describe(kernel, launch, packs, binding);
    trp_gemm_plan(kernel, binding);
    if (b->encoding && binding->shares > 1 &&
        binding->product.rows * binding->product.block_columns <= TRP_FETCHED_RESULTS)
        list_fetched_operands(launch, &binding->product);
    return trp_dense_bind_end(kernel, launch, binding);
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    (void)error;
    *out_workspace = trp_matmul_bind(opaque, launches[0], memory);
    trp_small_product_plan(opaque, memory);
    return TRP_OK;
}

static trp_status launch(const trp_call *call)
{
    const trp_dense_binding *binding = call->binding;
    return binding->small.multiply ? trp_small_product_launch(call) : trp_dense_launch(call);
}

const trp_cpu_family trp_matmul_family = {supports, prepare, trp_dense_release, bind, launch};
