#include "gemm/microkernel.h"

extern const trp_cpu_isa trp_baseline_isa;

static bool is_depthwise(const trp_launch *launch, int64_t least_channels)
{
    const int64_t *dims = launch->operands[1].dims, groups = launch->window.groups;
    return launch->primitive == TRP_PRIM_CONV && dims[0] == groups && dims[1] == 1 &&
           groups >= least_channels;
}

/* From the weights alone, since their packed form must not depend on the input's sizes. */
static bool is_worth_scaling(const trp_launch *launch, const trp_scaling_range *range)
{
    const trp_operand *b = &launch->operands[1];
    int64_t depth = b->dims[b->rank - 2], columns = b->dims[b->rank - 1];
    if (launch->primitive == TRP_PRIM_CONV) {
        const trp_axes filter = trp_axes_of(b, b->rank, 0);
        depth = trp_axes_count(&filter);
        columns = b->dims[0] / launch->window.groups;
    }
    return columns >= range->least_columns && depth >= range->least_depth &&
           columns * depth >= range->least_weights && depth <= range->most_depth;
}

static bool reads(const trp_microkernel *row, const trp_encoding *encoding)
{
    if (!encoding)
        return !row->code_bits;
    return (row->code_bits & encoding->bits) && (row->takes_levels || !encoding->has_levels);
}

static const trp_microkernel *find(const trp_cpu_isa *isa, uint32_t features,
                                   const trp_launch *launch, bool may_scale)
{
    const trp_precision precision = may_scale ? launch->precision : TRP_PRECISION_FULL;
    const trp_operand *a = &launch->operands[0], *b = &launch->operands[1];
    for (const trp_microkernel *row = isa->microkernels; row->multiply; row++)
        if ((row->inputs & TRP_DTYPE_BIT(a->dtype)) && (row->weights & TRP_DTYPE_BIT(b->dtype)) &&
            !(row->features & ~features) && reads(row, b->encoding) &&
            row->precision <= precision &&
            (!row->scaling.most_depth || (may_scale && is_worth_scaling(launch, &row->scaling))) &&
            (!row->pack_rows || (b->flags & TRP_OPERAND_CONSTANT)) &&
            (!row->is_depthwise || is_depthwise(launch, isa->routines->lanes)))
            return row;
    return NULL;
}

const trp_microkernel *trp_microkernel_for(const trp_cpu_device *device, const trp_launch *launch,
                                           bool may_scale)
{
    return find(device->isa, device->features, launch, may_scale);
}

const trp_microkernel *trp_microkernel_to_unpack(const trp_cpu_device *device,
                                                 const trp_operand *encoded)
{
    const trp_microkernel *row = device->isa->microkernels;
    while (!reads(row, encoded->encoding))
        row++;
    return row;
}

bool trp_microkernel_exists(const trp_launch *launch)
{
    return find(&trp_baseline_isa, 0, launch, false) != NULL;
}
