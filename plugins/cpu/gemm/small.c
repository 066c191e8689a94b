/* A product of one block: a few rows by one panel of packed f32 weights. Finding its way through
 * the driver would take longer than multiplying, so all is worked out when it is bound. The
 * microkernel and the epilogue are the driver's, and so are the bits. */
#include "area/binding.h"
#include "denormals.h"
#include "gemm/driver.h"

static bool is_tiny(const trp_dense_kernel *kernel, const trp_dense_binding *binding)
{
    const trp_small_product *small = &binding->small;
    const trp_area_binding *area = (const void *)binding->epilogue;
    const int64_t lanes = kernel->base.device->isa->machine->lanes, depth = small->segment.length;
    if (binding->output.in_registers || binding->product.takes_dots || small->b_stride != lanes ||
        small->rows * depth > lanes || small->rows > area->vector_rows)
        return false;
    for (int64_t row = 0; row < small->rows; row++)
        if (small->a_rows[row] != row * depth)
            return false;
    return trp_is_tiny(kernel->epilogue, area, small->rows, small->columns, lanes,
                       area->vector_rows);
}

void trp_small_product_plan(const trp_dense_kernel *kernel, trp_dense_binding *binding)
{
    const trp_gemm *product = &binding->product;
    const trp_packing *packing = &binding->packing;
    const trp_microkernel *microkernel = packing->microkernel;
    const int64_t depth = product->segment_length;
    if (binding->tasks != 1 || !kernel->packed || microkernel->pack_rows ||
        packing->dtype != TRP_F32 || binding->stages || product->rows > TRP_SMALL_PRODUCT_ROWS ||
        packing->columns > packing->panel_columns || depth > product->block_depth)
        return;
    trp_small_product *small = &binding->small;
    *small = (trp_small_product){.multiply = product->takes_dots ? microkernel->multiply_dots
                                                                 : microkernel->multiply,
                                 .segment.length = depth,
                                 .rows = product->rows,
                                 .columns = packing->columns,
                                 .b_stride = trp_cpu_round_up(packing->columns, packing->lanes)};
    trp_axes_offsets(&product->a_rows, 0, product->rows, small->a_rows);
    if (is_tiny(kernel, binding))
        small->tiny = (trp_tiny_product){
            {.rows = small->rows, .columns = small->columns}, kernel->packed, (int)depth};
}

/* Apart from the launch, so that a tiny product does not pay for this one's stack frame. */
__attribute__((noinline)) static void run_strip(const trp_call *call)
{
    const trp_dense_kernel *kernel = call->kernel;
    const trp_dense_binding *binding = call->binding;
    const trp_small_product *small = &binding->small;
    const trp_cpu_device *device = kernel->base.device;
    char *scratch = trp_cpu_scratch(device, 0, binding->worker_bytes, NULL);
    if (!scratch)
        return;
    /* With a member left out, the compiler would clear them all first, and slowly. */
    trp_strip strip = {.a = trp_cpu_address(call->buffers[0]),
                       .a_rows = small->a_rows,
                       .rows = small->rows,
                       .segments = &small->segment,
                       .segment_count = 1,
                       .packed_a = NULL,
                       .b = kernel->packed,
                       .b_stride = small->b_stride,
                       .columns = small->columns,
                       .b_dtype = TRP_F32,
                       .sums = scratch,
                       .sums_stride = small->b_stride,
                       .resumes = false,
                       .finish = NULL,
                       .byte_finish = NULL,
                       .first_column = 0,
                       .upcoming = kernel->packed,
                       .upcoming_gap = 0,
                       .upcoming_step = 0};
    const uint64_t flags = trp_denormals_flush();
    if (binding->output.in_registers) {
        const trp_range rows = {0, small->rows};
        int64_t target_rows[TRP_SMALL_PRODUCT_ROWS], residual_rows[TRP_SMALL_PRODUCT_ROWS];
        const trp_finish finish =
            trp_output_finish(&binding->output, call->buffers, target_rows, residual_rows);
        trp_output_find_rows(&binding->output, rows, target_rows, residual_rows);
        strip.finish = &finish;
        small->multiply(&strip);
        const trp_dense_run run = {.binding = binding, .routines = device->isa->routines};
        trp_dense_activate(&run, &finish, rows, (trp_range){0, small->columns});
        trp_denormals_restore(flags);
    } else {
        small->multiply(&strip);
        trp_denormals_restore(flags);
        const trp_cpu_tile tile = {scratch, small->b_stride, 0, small->rows, 0, small->columns};
        device->isa->machine->run_epilogue(kernel->epilogue, (const void *)binding->epilogue,
                                           call->buffers, &tile, scratch + binding->task_bytes);
    }
}

trp_status trp_small_product_launch(const trp_call *call)
{
    const trp_dense_kernel *kernel = call->kernel;
    const trp_dense_binding *binding = call->binding;
    if (binding->small.tiny.b)
        kernel->base.device->isa->machine->run_tiny_product(
            kernel->epilogue, (const void *)binding->epilogue, call->buffers, &binding->small.tiny);
    else
        run_strip(call);
    return TRP_OK;
}
