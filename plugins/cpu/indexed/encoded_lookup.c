/* Gathers lines of an encoded table. It reads the form that a matmul packs, so a table that is both
 * an embedding and an output layer is held once. */
#include "gemm/dense.h"
#include "indexed/element.h"
#include "tuning.h"

#include <inttypes.h>
#include <stdatomic.h>

enum {
    TABLE,
    VALUES,
    INDEX
};

typedef struct lookup_kernel {
    trp_cpu_kernel base;
    trp_packing packing;
    const void *packed;
} lookup_kernel;

typedef struct lookup_binding {
    trp_axes values, indices; /* Over the lines to be gathered. */
    trp_dtype index_type;
    int64_t lines, value_stride, tasks;
} lookup_binding;

typedef struct lookup_run {
    const trp_call *call;
    atomic_bool failed;
} lookup_run;

static bool supports(const trp_launch *launch)
{
    return launch->primitive == TRP_PRIM_GATHER && launch->operands[TABLE].encoding;
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t count, trp_prepared *out, trp_error *error)
{
    (void)count;
    const trp_operand *table = &launches[0]->operands[TABLE];
    lookup_kernel *kernel = trp_cpu_alloc(device, sizeof *kernel);
    if (!kernel)
        return trp_cpu_fail_nomem(error);
    kernel->packing =
        trp_matrix_packing(device, trp_microkernel_to_unpack(device, table), table, true);
    const trp_status status = trp_pack_constant(table, &kernel->packing, &kernel->packed, error);
    if (status != TRP_OK) {
        trp_cpu_free(device, kernel);
        return status;
    }
    out->kernel = kernel;
    out->binding_size = sizeof(lookup_binding);
    out->unused_operands = 1 << TABLE;
    out->method = "codes";
    return TRP_OK;
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    (void)out_workspace, (void)error;
    const lookup_kernel *kernel = opaque;
    const trp_operand *values = &launches[0]->operands[VALUES], *index = values + 1;
    const int last = values->rank - 1;
    lookup_binding *binding = memory;
    *binding = (lookup_binding){trp_axes_of(values, last, -1), trp_axes_of(index, last, -1),
                                index->dtype, .value_stride = values->strides[last]};
    binding->lines = trp_axes_count(&binding->values);
    const double cycles = (double)binding->lines * (double)values->dims[last] * TRP_UNPACK_CYCLES;
    binding->tasks = TRP_MIN(trp_task_goal(kernel->base.device, cycles), binding->lines);
    return TRP_OK;
}

static void run_task(void *context, size_t task, size_t worker)
{
    (void)worker;
    lookup_run *run = context;
    const trp_call *call = run->call;
    const lookup_kernel *kernel = call->kernel;
    const lookup_binding *binding = call->binding;
    const trp_packing *packing = &kernel->packing;
    const char *indices = trp_cpu_address(call->buffers[INDEX]);
    float *values = trp_cpu_address(call->buffers[VALUES]);
    const trp_range lines = trp_share_of(binding->lines, binding->tasks, (int64_t)task);
    for (int64_t i = lines.first; i < lines.first + lines.count; i++) {
        if (trp_cpu_must_stop(kernel->base.device, packing->channels * TRP_UNPACK_CYCLES))
            return;
        const int64_t offset =
            trp_axes_offset(&binding->indices, i) * trp_cpu_dtype_size(binding->index_type);
        const int64_t index = trp_load_element(binding->index_type, indices + offset).integer;
        const int64_t line = index < 0 ? index + packing->columns : index;
        if (line < 0 || line >= packing->columns) {
            /* Relaxed: the pool's return orders this before the launch reads it. */
            if (!atomic_exchange_explicit(&run->failed, true, memory_order_relaxed))
                trp_cpu_fail(call->error, TRP_ERR_RANGE,
                             "index %" PRId64 " is out of range for a dimension of size %" PRId64,
                             index, packing->columns);
            return;
        }
        const int64_t column = line % packing->panel_columns;
        packing->microkernel->unpack_column(
            packing, trp_offset_by(kernel->packed, trp_panel_offset(packing, 0, line - column)),
            column, values + trp_axes_offset(&binding->values, i), binding->value_stride);
    }
}

static trp_status launch(const trp_call *call)
{
    const lookup_binding *binding = call->binding;
    lookup_run run = {call};
    trp_cpu_parallel_for(((const trp_cpu_kernel *)call->kernel)->device, (size_t)binding->tasks,
                         run_task, &run);
    return atomic_load_explicit(&run.failed, memory_order_relaxed) ? TRP_ERR_RANGE : TRP_OK;
}

const trp_cpu_family trp_encoded_lookup_family = {supports, prepare, NULL, bind, launch};
