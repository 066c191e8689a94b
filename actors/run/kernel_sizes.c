/* A kernel's launches at a run's sizes, and the work that they stand for. */
#include "actors/run/frame.h"

void trp_size_launches(const trp_frame *frame, const trp_kernel *kernel, trp_sized_launches *sized)
{
    const int64_t *slots = frame->slots;
    const trp_access *access = kernel->accesses;
    trp_operand *operand = sized->operands;
    for (int32_t i = 0; i < kernel->launch_count; i++) {
        const trp_plan_launch *planned = &kernel->launches[i];
        trp_launch *launch = &sized->launches[i];
        sized->list[i] = launch;
        *launch = planned->launch;
        launch->operands = operand;
        if (planned->area_dims != TRP_NO_SLOT)
            launch->area.dims = &slots[planned->area_dims];
        for (int axis = 0; planned->pads != TRP_NO_SLOT && axis < launch->window.rank; axis++)
            launch->window.pads[axis] = slots[planned->pads + axis];
        for (int32_t j = 0; j < launch->operand_count; j++, operand++, access++) {
            *operand = planned->launch.operands[j];
            if (access->dims != TRP_NO_SLOT)
                operand->dims = &slots[access->dims];
            if (access->strides != TRP_NO_SLOT)
                operand->strides = &slots[access->strides];
            if (access->offset_slot != TRP_NO_SLOT)
                operand->offset = slots[access->offset_slot];
        }
    }
}

double trp_count_points(const trp_operand *operand, bool distinct)
{
    double points = 1;
    for (int axis = 0; axis < operand->rank; axis++)
        if (!distinct || operand->strides[axis] != 0)
            points *= (double)operand->dims[axis];
    return points;
}

void trp_count_work(const trp_launch *launch, trp_launch_facts *report)
{
    const trp_operand *operands = launch->operands;
    const trp_operand *last = &operands[launch->operand_count - 1];
    double results = trp_count_points(last, false), flops = 0;
    for (int32_t i = 0; i < launch->area.length; i++)
        flops += launch->area.code[i].op > TRP_OP_CAST;
    if (launch->primitive == TRP_PRIM_MATMUL)
        flops += 2.0 * (double)operands[0].dims[operands[0].rank - 1];
    else if (launch->primitive == TRP_PRIM_CONV && results > 0)
        flops += 2 * trp_count_points(&operands[1], false) / (double)operands[1].dims[0];
    report->flops += results * flops;

    bool is_indexed = launch->primitive == TRP_PRIM_GATHER || launch->primitive == TRP_PRIM_SCATTER;
    for (int32_t i = 0; i < launch->operand_count; i++) {
        double bytes = trp_count_points(&operands[is_indexed && i == 0 ? 1 : i], true) *
                       (double)trp_dtype_size(operands[i].dtype);
        if (operands[i].encoding && !is_indexed)
            bytes = (double)operands[i].encoding->size;
        report->bytes += bytes;
        report->constant_bytes += operands[i].flags & TRP_OPERAND_CONSTANT ? bytes : 0;
    }
}
