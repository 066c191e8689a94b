#include "gemm/dense.h"

#include "area/binding.h"

#include <string.h>

trp_status trp_dense_prepare(const trp_cpu_device *device, const trp_launch *launch,
                             int column_axis, trp_packing *packing, trp_prepared *out,
                             trp_error *error)
{
    trp_dense_kernel *kernel = trp_cpu_alloc(device, sizeof *kernel);
    if (!kernel)
        return trp_cpu_fail_nomem(error);
    trp_status status = TRP_OK;
    if (packing) {
        status = trp_pack_constant(&launch->operands[1], packing, &kernel->packed, error);
        out->unused_operands = 1 << 1;
        kernel->microkernel = packing->microkernel;
        if (packing->microkernel->method)
            out->method = packing->microkernel->method;
    }
    if (status == TRP_OK && launch->area.length > 0)
        status = trp_area_compile(device, launch, &kernel->epilogue, error);
    if (status != TRP_OK) {
        trp_cpu_free(device, kernel);
        return status;
    }
    out->kernel = kernel;
    out->binding_size = sizeof(trp_dense_binding);
    if (kernel->epilogue) {
        kernel->epilogue->column_axis = column_axis;
        out->binding_size += kernel->epilogue->binding_size;
    }
    return TRP_OK;
}

void trp_dense_release(void *opaque)
{
    trp_dense_kernel *kernel = opaque;
    trp_cpu_free(kernel->base.device, kernel->epilogue);
}

bool trp_dense_bind_begin(trp_dense_binding *binding, const int64_t *result_dims, int rank)
{
    memset(binding, 0, sizeof *binding);
    for (int axis = 0; axis < rank; axis++)
        if (result_dims[axis] == 0)
            return false;
    return true;
}

size_t trp_dense_bind_end(const trp_dense_kernel *kernel, const trp_launch *launch,
                          trp_dense_binding *binding)
{
    binding->task_bytes = trp_cpu_round_up(binding->task_bytes, TRP_CACHE_LINE);
    binding->worker_bytes = binding->task_bytes;
    if (kernel->epilogue && !binding->output.in_registers)
        binding->worker_bytes +=
            (int64_t)trp_area_bind_epilogue(kernel->epilogue, launch, (void *)binding->epilogue);
    binding->shares = TRP_MIN(binding->shares, binding->tasks);
    trp_cpu_declare_scratch(kernel->base.device, binding->worker_bytes, binding->shares);
    binding->packed_offset = trp_cpu_round_up(binding->staging.bytes, TRP_CACHE_LINE);
    return (size_t)(binding->packed_offset +
                    (binding->packs ? trp_packing_bytes(&binding->packing) : 0));
}

void trp_dense_apply_epilogue(const trp_dense_run *run, const trp_cpu_tile *tile, char *scratch)
{
    const trp_requantizer *requantizer = &run->binding->output.requantizer;
    if (requantizer->count > 0 && tile->columns >= run->routines->lanes &&
        tile->columns <= TRP_WIDEST_REQUANTIZED)
        run->routines->requantize(requantizer, run->buffers, tile);
    else if (tile->rows > 0 && tile->columns > 0)
        run->kernel->base.device->isa->machine->run_epilogue(
            run->kernel->epilogue, (const void *)run->binding->epilogue, run->buffers, tile,
            scratch + run->binding->task_bytes);
}

void trp_dense_run_share(void *context, size_t share, size_t worker)
{
    (void)worker;
    const trp_dense_run *run = context;
    const trp_dense_binding *binding = run->binding;
    bool is_kept;
    char *scratch =
        trp_cpu_scratch(run->kernel->base.device, share, binding->worker_bytes, &is_kept);
    if (!scratch)
        return;
    if (binding->clears_scratch && !is_kept)
        *(int64_t *)scratch = 0;
    const trp_range tasks = trp_share_of(binding->tasks, binding->shares, (int64_t)share);
    for (int64_t i = 0; i < tasks.count && !trp_dense_must_stop(run, 0); i++)
        binding->run_task(run, tasks.first + i, scratch);
}

trp_dense_run trp_dense_run_of(const trp_call *call)
{
    const trp_dense_kernel *kernel = call->kernel;
    return (trp_dense_run){.kernel = kernel,
                           .binding = call->binding,
                           .routines = kernel->base.device->isa->routines,
                           .buffers = call->buffers,
                           .input = trp_cpu_address(call->buffers[0]),
                           .weights =
                               kernel->packed ? kernel->packed : trp_cpu_address(call->buffers[1])};
}

trp_dense_run trp_dense_start(const trp_call *call)
{
    trp_dense_run run = trp_dense_run_of(call);
    const trp_dense_binding *binding = run.binding;
    const trp_cpu_device *device = run.kernel->base.device;
    if (binding->stages) {
        void *staged = trp_cpu_address(call->workspace);
        trp_stage(device, &binding->staging, run.input, staged);
        run.input = staged;
    }
    if (binding->packs) {
        void *packed = trp_offset_by(trp_cpu_address(call->workspace), binding->packed_offset);
        trp_pack((void *)&binding->packing, run.weights, packed);
        run.weights = packed;
    }
    return run;
}

trp_status trp_dense_launch(const trp_call *call)
{
    trp_dense_run run = trp_dense_start(call);
    trp_cpu_parallel_for(run.kernel->base.device, (size_t)run.binding->shares, trp_dense_run_share,
                         &run);
    return TRP_OK;
}
