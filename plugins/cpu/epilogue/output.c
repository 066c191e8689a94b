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

trp_byte_finish trp_output_byte_finish(const trp_output *output, const trp_buffer *buffers,
                                       int64_t first_row)
{
    const trp_requantizer *how = &output->requantizer;
    const trp_row_operand bytes = how->roundings[0].bytes;
    return (trp_byte_finish){
        .offsets = how->offsets.operand ? trp_cpu_address(buffers[how->offsets.operand]) : NULL,
        .scales = how->scales.operand ? trp_cpu_address(buffers[how->scales.operand]) : NULL,
        .biases = how->biases.operand ? trp_cpu_address(buffers[how->biases.operand]) : NULL,
        .scale = how->scale,
        .rounding = &how->roundings[0],
        .bytes =
            trp_offset_by(trp_cpu_address(buffers[bytes.operand]), first_row * bytes.row_stride),
        .row_stride = bytes.row_stride};
}
