#include "gemm/microkernel.h"

extern const trp_cpu_isa trp_baseline_isa;

static bool is_depthwise(const trp_launch *launch, int64_t least_channels)
{
    const int64_t *dims = launch->operands[1].dims, groups = launch->window.groups;
    return launch->primitive == TRP_PRIM_CONV && dims[0] == groups && dims[1] == 1 &&
           groups >= least_channels;
}

/* From the weights alone, since their packed form must not depend on the input's sizes. */
static bool is_worth_rounding(const trp_launch *launch, int64_t most_depth)
{
    const trp_operand *b = &launch->operands[1];
    int64_t depth = b->dims[b->rank - 2], columns = b->dims[b->rank - 1];
    if (launch->primitive == TRP_PRIM_CONV) {
        const trp_axes filter = trp_axes_of(b, b->rank, 0);
        depth = trp_axes_count(&filter);
        columns = b->dims[0] / launch->window.groups;
    }
    return columns >= TRP_COLUMNS_WORTH_ROUNDING && depth >= TRP_DEPTH_WORTH_ROUNDING &&
           columns * depth >= TRP_WEIGHTS_WORTH_ROUNDING && depth <= most_depth;
}

static bool reads(const trp_microkernel *row, const trp_encoding *encoding)
{
    if (!encoding)
        return !row->code_bits;
    return (row->code_bits & encoding->bits) && (row->takes_levels || !encoding->has_levels);
}

static const trp_microkernel *find(const trp_cpu_isa *isa, uint32_t features,
                                   const trp_launch *launch, trp_precision precision)
{
    const trp_operand *a = &launch->operands[0], *b = &launch->operands[1];
    for (const trp_microkernel *row = isa->microkernels; row->multiply; row++)
        if ((row->inputs & TRP_DTYPE_BIT(a->dtype)) && (row->weights & TRP_DTYPE_BIT(b->dtype)) &&
            !(row->features & ~features) && reads(row, b->encoding) &&
            row->precision <= precision &&
            (row->precision == TRP_PRECISION_FULL || b->encoding ||
             is_worth_rounding(launch, row->most_depth)) &&
            (!row->pack_rows || (b->flags & TRP_OPERAND_CONSTANT)) &&
            (!row->is_depthwise || is_depthwise(launch, isa->routines->lanes)))
            return row;
    return NULL;
}

const trp_microkernel *trp_microkernel_for(const trp_cpu_device *device, const trp_launch *launch,
                                           trp_precision precision)
{
    return find(device->isa, device->features, launch, precision);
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
    return find(&trp_baseline_isa, 0, launch, TRP_PRECISION_FULL) != NULL;
}
