#include "epilogue/output.h"

static float *address_of(const trp_buffer *buffers, int operand)
{
    return operand == TRP_NO_OPERAND ? NULL : trp_cpu_address(buffers[operand]);
}

trp_finish trp_output_finish(const trp_output *output, const trp_buffer *buffers,
                             int64_t *target_rows, int64_t *residual_rows)
{
    trp_finish finish = output->finish;
    finish.bias = address_of(buffers, output->bias);
    finish.residual = address_of(buffers, output->residual);
    finish.target = address_of(buffers, output->target);
    finish.target_rows = target_rows;
    finish.residual_rows = residual_rows;
    return finish;
}

void trp_output_find_rows(const trp_output *output, trp_range rows, int64_t *target_rows,
                          int64_t *residual_rows)
{
    trp_axes_offsets(&output->target_rows, rows.first, rows.count, target_rows);
    if (output->residual != TRP_NO_OPERAND)
        trp_axes_offsets(&output->residual_rows, rows.first, rows.count, residual_rows);
}
